/* pickle.c: values are small records that refer to one another by index, so nothing recurses and nothing is
 * freed on the way. A dict keeps no items: those that are tensors are listed as they are set. */
#include "coordinator/checkpoint/formats/pickle.h"

#include <string.h>

#include "common/base/size.h"

#define MAX_LIST_BYTES (64 * PL_MIB) /* of any of the machine's lists */

typedef enum {
    OTHER,
    MARK,
    NUMBER,
    TEXT,
    TUPLE,
    DICT,
    DICT_CLASS,
    TENSOR_MAKER,
    PARAMETER_MAKER,
    STORAGE_CLASS,
    STORAGE,
    TENSOR
} kind;

static const struct {
    const char *module, *name;
    kind kind;
    const char *dtype;
    size_t element_bytes;
} globals[] = {
    {"collections", "OrderedDict", DICT_CLASS, NULL, 0},
    {"torch._utils", "_rebuild_tensor_v2", TENSOR_MAKER, NULL, 0},
    {"torch._utils", "_rebuild_parameter", PARAMETER_MAKER, NULL, 0},
    {"torch", "BFloat16Storage", STORAGE_CLASS, "BF16", 2},
    {"torch", "HalfStorage", STORAGE_CLASS, "F16", 2},
    {"torch", "FloatStorage", STORAGE_CLASS, "F32", 4},
    {"torch", "DoubleStorage", STORAGE_CLASS, "F64", 8},
    {"torch", "LongStorage", STORAGE_CLASS, "I64", 8},
    {"torch", "IntStorage", STORAGE_CLASS, "I32", 4},
    {"torch", "ShortStorage", STORAGE_CLASS, "I16", 2},
    {"torch", "CharStorage", STORAGE_CLASS, "I8", 1},
    {"torch", "ByteStorage", STORAGE_CLASS, "U8", 1},
    {"torch", "BoolStorage", STORAGE_CLASS, "BOOL", 1},
};

/* `at` and `count` give a text's bytes in the pickle, or the items of a tuple, storage or tensor. Otherwise
 * `at` is a number's value, a dict's identity or a global's row. */
typedef struct {
    kind kind;
    uint32_t count;
    int64_t at;
} value;

typedef struct {
    value dict, name, tensor;
} setting;

typedef struct {
    const pl_file *file;
    const char *bytes;
    size_t size, next;
    pl_buffer stack, memo, items; /* of values */
    pl_buffer settings;
    pl_status *st;
} machine;

static bool malformed(machine *m) {
    return m->st->code == PL_OK &&
           pl_file_damaged(m->file, m->st, "its pickle is malformed before byte %zu", m->next);
}

static size_t length_of(const pl_buffer *values) {
    return values->size / sizeof(value);
}

static value value_at(const pl_buffer *values, size_t index) {
    return index < length_of(values) ? ((const value *)values->data)[index] : (value){0};
}

static value item_of(const machine *m, value tuple, uint32_t index) {
    return tuple.kind != TEXT && index < tuple.count ? value_at(&m->items, (size_t)tuple.at + index)
                                                     : (value){0};
}

static bool append(machine *m, pl_buffer *list, const void *item, size_t bytes) {
    if (list->size + bytes > MAX_LIST_BYTES)
        return pl_file_damaged(m->file, m->st, "its pickle holds far more than a state dict would");
    pl_buffer_append(list, item, bytes);
    return !list->failed || pl_fail_memory(m->st);
}

static bool push(machine *m, value v) {
    return append(m, &m->stack, &v, sizeof v);
}

static value top(const machine *m) {
    return value_at(&m->stack, length_of(&m->stack) - 1);
}

static value pop(machine *m) {
    value v = top(m);
    if (m->stack.size == 0) malformed(m);
    pl_buffer_truncate(&m->stack, pl_sub(m->stack.size, sizeof v));
    return v;
}

static value take_bytes(machine *m, uint64_t count) {
    if (count > m->size - m->next) {
        malformed(m);
        count = 0;
    }
    m->next += count;
    return (value){TEXT, (uint32_t)count, (int64_t)(m->next - count)};
}

static uint64_t take_number(machine *m, size_t bytes) {
    value text = take_bytes(m, bytes);
    return pl_little_endian(m->bytes + text.at, PL_MIN(text.count, 8U));
}

static value take_line(machine *m) {
    const char *end = memchr(m->bytes + m->next, '\n', m->size - m->next);
    value line = take_bytes(m, end ? (size_t)(end - m->bytes) - m->next : SIZE_MAX);
    take_bytes(m, 1);
    return line;
}

static bool text_is(const machine *m, value v, const char *text) {
    return v.kind == TEXT && v.count == strlen(text) && memcmp(m->bytes + v.at, text, v.count) == 0;
}

static bool push_global(machine *m, value module, value name) {
    if (module.kind != TEXT || name.kind != TEXT || m->st->code != PL_OK) return malformed(m);
    for (size_t i = 0; i < PL_COUNT(globals); i++)
        if (text_is(m, module, globals[i].module) && text_is(m, name, globals[i].name))
            return push(m, (value){globals[i].kind, 0, (int64_t)i});
    return pl_fail(
        m->st, PL_INVALID,
        "%s names the Python object %.*s.%.*s, which no plain state dict needs and which could run code; use "
        "the model's safetensors, or save only its state_dict()",
        m->file->path, (int)PL_MIN(module.count, 100U), m->bytes + module.at, (int)PL_MIN(name.count, 100U),
        m->bytes + name.at);
}

/* Takes the top `count` values off the stack. */
static value pop_tuple(machine *m, size_t count) {
    value tuple = {TUPLE, (uint32_t)count, (int64_t)length_of(&m->items)};
    if (count > length_of(&m->stack)) malformed(m);
    if (count == 0 || m->st->code != PL_OK) return (value){TUPLE, 0, 0};
    size_t rest_bytes = m->stack.size - count * sizeof(value);
    append(m, &m->items, m->stack.data + rest_bytes, count * sizeof(value));
    pl_buffer_truncate(&m->stack, rest_bytes);
    return tuple;
}

static value pop_to_mark(machine *m) {
    size_t count = 0, length = length_of(&m->stack);
    while (count < length && value_at(&m->stack, length - 1 - count).kind != MARK) count++;
    value tuple = pop_tuple(m, count);
    pop(m);
    return tuple;
}

static bool set_items(machine *m, value pairs) {
    for (uint32_t i = 0; i + 1 < pairs.count; i += 2) {
        setting s = {top(m), item_of(m, pairs, i), item_of(m, pairs, i + 1)};
        if (s.name.kind == TEXT && s.tensor.kind == TENSOR && !append(m, &m->settings, &s, sizeof s))
            return false;
    }
    return true;
}

static bool reduce(machine *m) {
    value arguments = pop(m), maker = pop(m);
    if (arguments.kind != TUPLE) return malformed(m);
    if (maker.kind == DICT_CLASS && arguments.count == 0) return push(m, (value){DICT, 0, (int64_t)m->next});
    if (maker.kind == PARAMETER_MAKER) return push(m, item_of(m, arguments, 0));
    arguments.kind = TENSOR;
    return maker.kind == TENSOR_MAKER ? push(m, arguments) : malformed(m);
}

/* Python numbers its notes in order. */
static bool memorise(machine *m, uint64_t index) {
    value v = top(m);
    if (index >= length_of(&m->memo))
        return index <= length_of(&m->memo) + 1 ? append(m, &m->memo, &v, sizeof v) && memorise(m, index)
                                                : malformed(m);
    ((value *)m->memo.data)[index] = v;
    return true;
}

static bool push_storage(machine *m) {
    value id = pop(m);
    bool known = text_is(m, item_of(m, id, 0), "storage") && item_of(m, id, 1).kind == STORAGE_CLASS &&
                 item_of(m, id, 2).kind == TEXT;
    id.kind = STORAGE;
    return known ? push(m, id) : malformed(m);
}

static bool push_number(machine *m, int64_t number) {
    return push(m, (value){NUMBER, 0, number});
}

/* The names in the comments are those of Python's pickletools. */
static void step(machine *m, uint8_t opcode) {
    value name;
    switch (opcode) {
    case 0x80: take_bytes(m, 1); break; /* PROTO */
    case 0x95: take_bytes(m, 8); break; /* FRAME */
    case '(': push(m, (value){.kind = MARK}); break;
    case 'G': take_bytes(m, 8); __attribute__((fallthrough)); /* BINFLOAT */
    case 'N':
    case ']':
    case 0x88:
    case 0x89: push(m, (value){0}); break; /* None, a list, True and False */
    case 'K': push_number(m, (int64_t)take_number(m, 1)); break;
    case 'M': push_number(m, (int64_t)take_number(m, 2)); break;
    case 'J': push_number(m, (int32_t)take_number(m, 4)); break;
    case 0x8a: push_number(m, (int64_t)take_number(m, take_number(m, 1))); break; /* LONG1 */
    case 'X': push(m, take_bytes(m, take_number(m, 4))); break;                   /* BINUNICODE */
    case 0x8c: push(m, take_bytes(m, take_number(m, 1))); break;
    case ')': push(m, pop_tuple(m, 0)); break;
    case 0x85:
    case 0x86:
    case 0x87: push(m, pop_tuple(m, opcode - 0x84U)); break;
    case 't': push(m, pop_to_mark(m)); break;
    case '}': push(m, (value){DICT, 0, (int64_t)m->next}); break;
    case 's': set_items(m, pop_tuple(m, 2)); break;
    case 'u': set_items(m, pop_to_mark(m)); break;
    case 'a':
    case 'b': pop(m); break;         /* APPEND and BUILD, whose effects nothing reads */
    case 'e': pop_to_mark(m); break; /* APPENDS */
    case 'q': memorise(m, take_number(m, 1)); break;
    case 'r': memorise(m, take_number(m, 4)); break;
    case 0x94: memorise(m, length_of(&m->memo)); break;
    case 'h': push(m, value_at(&m->memo, take_number(m, 1))); break;
    case 'j': push(m, value_at(&m->memo, take_number(m, 4))); break;
    case 'c':
    case 'i': /* GLOBAL; and INST, so that what it names is refused by name */
        name = take_line(m);
        if (push_global(m, name, take_line(m)) && opcode == 'i') malformed(m);
        break;
    case 0x93: /* STACK_GLOBAL */
        name = pop(m);
        push_global(m, pop(m), name);
        break;
    case 'Q': push_storage(m); break; /* BINPERSID */
    case 'R': reduce(m); break;
    default:
        pl_file_damaged(m->file, m->st,
                        "its pickle has the operation 0x%02x, which no plain state dict needs", opcode);
    }
}

static bool is_size(value v) {
    return v.kind == NUMBER && v.at >= 0;
}

/* The maker's arguments begin: storage, offset, shape, strides. */
static bool describe(machine *m, const setting *s, pl_pickled_tensor *t) {
    value storage = item_of(m, s->tensor, 0), offset = item_of(m, s->tensor, 1),
          shape = item_of(m, s->tensor, 2), strides = item_of(m, s->tensor, 3);
    if (storage.kind != STORAGE || !is_size(offset) || shape.kind != TUPLE || shape.count > 64)
        return malformed(m);
    value class = item_of(m, storage, 1), key = item_of(m, storage, 2);
    *t = (pl_pickled_tensor){{m->bytes + s->name.at, s->name.count},
                             {m->bytes + key.at, key.count},
                             globals[class.at].dtype,
                             globals[class.at].element_bytes,
                             (uint64_t)offset.at,
                             .elements = 1,
                             .rank = shape.count};
    for (uint32_t i = shape.count; i-- > 0;) {
        value length = item_of(m, shape, i), stride = item_of(m, strides, i);
        if (!is_size(length) || !is_size(stride)) return malformed(m);
        t->strided |= length.at > 1 && (uint64_t)stride.at != t->elements;
        t->elements = pl_mul(t->elements, (size_t)length.at);
        if (i < PL_COUNT(t->shape)) t->shape[i] = (uint64_t)length.at;
    }
    return true;
}

static bool list_tensors(machine *m, pl_buffer *tensors) {
    value root = top(m);
    for (size_t i = 0; i < m->settings.size / sizeof(setting) && root.kind == DICT; i++) {
        const setting *s = (const setting *)m->settings.data + i;
        pl_pickled_tensor t;
        if (s->dict.kind == DICT && s->dict.at == root.at &&
            !(describe(m, s, &t) && append(m, tensors, &t, sizeof t)))
            return false;
    }
    return tensors->size > 0 || pl_fail(m->st, PL_INVALID,
                                        "%s is not a dict of tensors, and may be a trainer's state; save "
                                        "only the model's state_dict()",
                                        m->file->path);
}

bool pl_pickle_read(const pl_file *file, const char *bytes, size_t size, pl_buffer *tensors, pl_status *st) {
    machine m = {.file = file, .bytes = bytes, .size = size, .st = st};
    for (uint8_t opcode; (opcode = (uint8_t)take_number(&m, 1)) != '.' && st->code == PL_OK;)
        step(&m, opcode);
    bool ok = st->code == PL_OK && list_tensors(&m, tensors);
    pl_buffer_free(&m.stack);
    pl_buffer_free(&m.memo);
    pl_buffer_free(&m.items);
    pl_buffer_free(&m.settings);
    return ok;
}
