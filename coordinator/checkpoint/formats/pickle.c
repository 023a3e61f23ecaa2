/* pickle.c: a stack machine like Python's unpickler. Values are small records that refer to one another by
 * index, so nothing recurses into a value and nothing is freed until the end. A dict does not keep its items.
 * Instead, each tensor that is put in any dict is added to one list. */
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
    REBUILD_TENSOR,
    REBUILD_PARAMETER,
    STORAGE_CLASS,
    STORAGE,
    TENSOR
} kind;

/* The only globals that a pickle may name. */
static const struct {
    const char *module, *name;
    kind kind;
    const char *dtype;
    size_t element_bytes;
} globals[] = {
    {.module = "collections", .name = "OrderedDict", .kind = DICT_CLASS},
    {.module = "torch._utils", .name = "_rebuild_tensor_v2", .kind = REBUILD_TENSOR},
    {.module = "torch._utils", .name = "_rebuild_parameter", .kind = REBUILD_PARAMETER},
    {.module = "torch",
     .name = "BFloat16Storage",
     .kind = STORAGE_CLASS,
     .dtype = "BF16",
     .element_bytes = 2},
    {.module = "torch", .name = "HalfStorage", .kind = STORAGE_CLASS, .dtype = "F16", .element_bytes = 2},
    {.module = "torch", .name = "FloatStorage", .kind = STORAGE_CLASS, .dtype = "F32", .element_bytes = 4},
    {.module = "torch", .name = "DoubleStorage", .kind = STORAGE_CLASS, .dtype = "F64", .element_bytes = 8},
    {.module = "torch", .name = "LongStorage", .kind = STORAGE_CLASS, .dtype = "I64", .element_bytes = 8},
    {.module = "torch", .name = "IntStorage", .kind = STORAGE_CLASS, .dtype = "I32", .element_bytes = 4},
    {.module = "torch", .name = "ShortStorage", .kind = STORAGE_CLASS, .dtype = "I16", .element_bytes = 2},
    {.module = "torch", .name = "CharStorage", .kind = STORAGE_CLASS, .dtype = "I8", .element_bytes = 1},
    {.module = "torch", .name = "ByteStorage", .kind = STORAGE_CLASS, .dtype = "U8", .element_bytes = 1},
    {.module = "torch", .name = "BoolStorage", .kind = STORAGE_CLASS, .dtype = "BOOL", .element_bytes = 1},
};

/* For a text, `at` and `count` give its bytes in the pickle. For a tuple, a storage or a tensor, they give
 * its values in the machine's `items`. Otherwise `at` is a number's value, a dict's identity or a row of
 * `globals`. */
typedef struct {
    kind kind;
    uint32_t count;
    int64_t at;
} value;

typedef struct {
    value dict, name, tensor;
} dict_item;

typedef struct {
    const pl_file *file;
    const char *bytes;
    size_t size, next;
    pl_buffer stack, memo, items; /* of values */
    pl_buffer dict_items;         /* of dict_item */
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
        dict_item item = {top(m), item_of(m, pairs, i), item_of(m, pairs, i + 1)};
        if (item.name.kind == TEXT && item.tensor.kind == TENSOR &&
            !append(m, &m->dict_items, &item, sizeof item))
            return false;
    }
    return true;
}

static bool reduce(machine *m) {
    value arguments = pop(m), callable = pop(m);
    if (arguments.kind != TUPLE) return malformed(m);
    if (callable.kind == DICT_CLASS && arguments.count == 0)
        return push(m, (value){DICT, 0, (int64_t)m->next});
    if (callable.kind == REBUILD_PARAMETER) return push(m, item_of(m, arguments, 0));
    arguments.kind = TENSOR;
    return callable.kind == REBUILD_TENSOR ? push(m, arguments) : malformed(m);
}

/* Python fills the memo in order, from 0 or from 1. A larger jump is refused, since it could take any amount
 * of memory. */
static bool memoize(machine *m, uint64_t index) {
    value v = top(m);
    if (index > length_of(&m->memo) + 1) return malformed(m);
    while (index >= length_of(&m->memo))
        if (!append(m, &m->memo, &v, sizeof v)) return false;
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

/* The opcodes that a state dict may use, under their names in Python's pickletools. */
enum {
    OP_MARK = '(',
    OP_STOP = '.',
    OP_PROTO = 0x80,
    OP_FRAME = 0x95,
    OP_BINFLOAT = 'G',
    OP_NONE = 'N',
    OP_EMPTY_LIST = ']',
    OP_NEWTRUE = 0x88,
    OP_NEWFALSE = 0x89,
    OP_BININT1 = 'K',
    OP_BININT2 = 'M',
    OP_BININT = 'J',
    OP_LONG1 = 0x8a,
    OP_BINUNICODE = 'X',
    OP_SHORT_BINUNICODE = 0x8c,
    OP_EMPTY_TUPLE = ')',
    OP_TUPLE1 = 0x85,
    OP_TUPLE2 = 0x86,
    OP_TUPLE3 = 0x87,
    OP_TUPLE = 't',
    OP_EMPTY_DICT = '}',
    OP_SETITEM = 's',
    OP_SETITEMS = 'u',
    OP_APPEND = 'a',
    OP_BUILD = 'b',
    OP_APPENDS = 'e',
    OP_BINPUT = 'q',
    OP_LONG_BINPUT = 'r',
    OP_MEMOIZE = 0x94,
    OP_BINGET = 'h',
    OP_LONG_BINGET = 'j',
    OP_GLOBAL = 'c',
    OP_INST = 'i',
    OP_STACK_GLOBAL = 0x93,
    OP_BINPERSID = 'Q',
    OP_REDUCE = 'R',
};

static void execute(machine *m, uint8_t opcode) {
    value name;
    switch (opcode) {
    case OP_PROTO: take_bytes(m, 1); break;
    case OP_FRAME: take_bytes(m, 8); break;
    case OP_MARK: push(m, (value){.kind = MARK}); break;
    case OP_BINFLOAT: take_bytes(m, 8); __attribute__((fallthrough));
    case OP_NONE:
    case OP_EMPTY_LIST:
    case OP_NEWTRUE:
    case OP_NEWFALSE: push(m, (value){0}); break; /* nothing reads these values */
    case OP_BININT1: push_number(m, (int64_t)take_number(m, 1)); break;
    case OP_BININT2: push_number(m, (int64_t)take_number(m, 2)); break;
    case OP_BININT: push_number(m, (int32_t)take_number(m, 4)); break;
    case OP_LONG1: push_number(m, (int64_t)take_number(m, take_number(m, 1))); break;
    case OP_BINUNICODE: push(m, take_bytes(m, take_number(m, 4))); break;
    case OP_SHORT_BINUNICODE: push(m, take_bytes(m, take_number(m, 1))); break;
    case OP_EMPTY_TUPLE: push(m, pop_tuple(m, 0)); break;
    case OP_TUPLE1: push(m, pop_tuple(m, 1)); break;
    case OP_TUPLE2: push(m, pop_tuple(m, 2)); break;
    case OP_TUPLE3: push(m, pop_tuple(m, 3)); break;
    case OP_TUPLE: push(m, pop_to_mark(m)); break;
    case OP_EMPTY_DICT: push(m, (value){DICT, 0, (int64_t)m->next}); break;
    case OP_SETITEM: set_items(m, pop_tuple(m, 2)); break;
    case OP_SETITEMS: set_items(m, pop_to_mark(m)); break;
    case OP_APPEND:
    case OP_BUILD: pop(m); break; /* nothing reads a list's items or an object's state */
    case OP_APPENDS: pop_to_mark(m); break;
    case OP_BINPUT: memoize(m, take_number(m, 1)); break;
    case OP_LONG_BINPUT: memoize(m, take_number(m, 4)); break;
    case OP_MEMOIZE: memoize(m, length_of(&m->memo)); break;
    case OP_BINGET: push(m, value_at(&m->memo, take_number(m, 1))); break;
    case OP_LONG_BINGET: push(m, value_at(&m->memo, take_number(m, 4))); break;
    case OP_GLOBAL:
    case OP_INST: /* it is always refused, but by the name of its class if that is unknown */
        name = take_line(m);
        if (push_global(m, name, take_line(m)) && opcode == OP_INST) malformed(m);
        break;
    case OP_STACK_GLOBAL:
        name = pop(m);
        push_global(m, pop(m), name);
        break;
    case OP_BINPERSID: push_storage(m); break;
    case OP_REDUCE: reduce(m); break;
    default:
        pl_file_damaged(m->file, m->st,
                        "its pickle has the operation 0x%02x, which no plain state dict needs", opcode);
    }
}

static bool is_size(value v) {
    return v.kind == NUMBER && v.at >= 0;
}

/* The first arguments of _rebuild_tensor_v2 are the storage, the offset, the shape and the strides. */
static bool describe_tensor(machine *m, const dict_item *item, pl_pickled_tensor *t) {
    value storage = item_of(m, item->tensor, 0), offset = item_of(m, item->tensor, 1),
          shape = item_of(m, item->tensor, 2), strides = item_of(m, item->tensor, 3);
    if (storage.kind != STORAGE || !is_size(offset) || shape.kind != TUPLE || shape.count > 64)
        return malformed(m);
    value class = item_of(m, storage, 1), key = item_of(m, storage, 2);
    *t = (pl_pickled_tensor){.name = {m->bytes + item->name.at, item->name.count},
                             .storage_key = {m->bytes + key.at, key.count},
                             .dtype = globals[class.at].dtype,
                             .element_bytes = globals[class.at].element_bytes,
                             .first_element = (uint64_t)offset.at,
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

/* Only the tensors of the outermost dict count. */
static bool list_tensors(machine *m, pl_buffer *tensors) {
    value root = top(m);
    for (size_t i = 0; i < m->dict_items.size / sizeof(dict_item) && root.kind == DICT; i++) {
        const dict_item *item = (const dict_item *)m->dict_items.data + i;
        pl_pickled_tensor t;
        if (item->dict.kind == DICT && item->dict.at == root.at &&
            !(describe_tensor(m, item, &t) && append(m, tensors, &t, sizeof t)))
            return false;
    }
    return tensors->size > 0 || pl_fail(m->st, PL_INVALID,
                                        "%s is not a dict of tensors, and may be a trainer's state; save "
                                        "only the model's state_dict()",
                                        m->file->path);
}

bool pl_pickle_read(const pl_file *file, const char *bytes, size_t size, pl_buffer *tensors, pl_status *st) {
    machine m = {.file = file, .bytes = bytes, .size = size, .st = st};
    for (uint8_t opcode; (opcode = (uint8_t)take_number(&m, 1)) != OP_STOP && st->code == PL_OK;)
        execute(&m, opcode);
    bool ok = st->code == PL_OK && list_tensors(&m, tensors);
    pl_buffer_free(&m.stack);
    pl_buffer_free(&m.memo);
    pl_buffer_free(&m.items);
    pl_buffer_free(&m.dict_items);
    return ok;
}
