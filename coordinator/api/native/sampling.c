/* sampling.c: finds each sampling option in a message through protobuf-c's descriptors. */
#include "coordinator/api/native/sampling.h"

#include "common/base/size.h"
#include "coordinator/sampling/table.h"

/* One field of one message. */
typedef struct {
    const ProtobufCFieldDescriptor *type;
    const void *value;
    const void *quantifier; /* a repeated field's count, or a oneof's case */
} field;

static field find_field(const ProtobufCMessage *message, const char *name) {
    const ProtobufCFieldDescriptor *type =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    PL_ASSERT(type);
    return (field){.type = type,
                   .value = (const char *)message + type->offset,
                   .quantifier = (const char *)message + type->quantifier_offset};
}

static const void *value_of(field f, ProtobufCType type) {
    PL_ASSERT(f.type->type == type);
    return f.value;
}

static int64_t integer_of(field f) {
    if (f.type->type == PROTOBUF_C_TYPE_INT32) return *(const int32_t *)f.value;
    return *(const int64_t *)value_of(f, PROTOBUF_C_TYPE_INT64);
}

static double real_of(field f) {
    if (f.type->type == PROTOBUF_C_TYPE_FLOAT) return *(const float *)f.value;
    return *(const double *)value_of(f, PROTOBUF_C_TYPE_DOUBLE);
}

static bool flag_of(field f) {
    return *(const protobuf_c_boolean *)value_of(f, PROTOBUF_C_TYPE_BOOL);
}

static pl_slice text_of(field f) {
    return pl_field_text(*(const ProtobufCBinaryData *)value_of(f, PROTOBUF_C_TYPE_BYTES));
}

static size_t count_of(field f) {
    return *(const size_t *)f.quantifier;
}

/* The build turns an `optional` field into a oneof. Any other field is unset while it is zero or empty. */
static bool is_set(field f) {
    if (f.type->label == PROTOBUF_C_LABEL_REPEATED) return count_of(f) > 0;
    if (f.type->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) return *(const uint32_t *)f.quantifier == f.type->id;
    switch (f.type->type) {
    case PROTOBUF_C_TYPE_BOOL: return flag_of(f);
    case PROTOBUF_C_TYPE_BYTES: return text_of(f).size > 0;
    case PROTOBUF_C_TYPE_FLOAT:
    case PROTOBUF_C_TYPE_DOUBLE: return real_of(f) != 0;
    default: return integer_of(f) != 0;
    }
}

static bool add_strings(field f, pl_sampling_strings *list, pl_scratch *scratch, pl_status *st) {
    const ProtobufCBinaryData *given = *(ProtobufCBinaryData *const *)value_of(f, PROTOBUF_C_TYPE_BYTES);
    pl_slice *items = pl_scratch_take(scratch, list->count + count_of(f), sizeof *items);
    if (!items) return pl_scratch_fail(scratch, PL_EXHAUSTED, st);
    for (size_t i = 0; i < list->count; i++) items[i] = list->items[i];
    for (size_t i = 0; i < count_of(f); i++) items[list->count++] = pl_field_text(given[i]);
    list->items = items;
    return true;
}

static pl_sampling_tokens tokens_of(field f) {
    return (pl_sampling_tokens){*(int32_t *const *)value_of(f, PROTOBUF_C_TYPE_INT32), count_of(f)};
}

/* A map is a repeated message of a key and a value. */
static bool read_biases(field f, pl_sampling_biases *list, pl_scratch *scratch, pl_status *st) {
    ProtobufCMessage *const *entries = *(ProtobufCMessage * *const *)value_of(f, PROTOBUF_C_TYPE_MESSAGE);
    pl_bias *items = pl_scratch_take(scratch, count_of(f), sizeof *items);
    if (!items) return pl_scratch_fail(scratch, PL_EXHAUSTED, st);
    for (size_t i = 0; i < count_of(f); i++)
        items[i] = (pl_bias){.token = (int32_t)integer_of(find_field(entries[i], "key")),
                             .value = (float)real_of(find_field(entries[i], "value"))};
    *list = (pl_sampling_biases){items, count_of(f)};
    return true;
}

static bool read_option(field f, const pl_sampling_option *o, pl_sampling_params *p, pl_scratch *scratch,
                        pl_status *st) {
    void *to = pl_sampling_field(p, o);
    switch (o->kind) {
    case PL_SAMPLING_FLAG: pl_sampling_set_flag(p, o, flag_of(f)); break;
    case PL_SAMPLING_INTEGER: pl_sampling_set_integer(p, o, integer_of(f)); break;
    case PL_SAMPLING_REAL: pl_sampling_set_real(p, o, real_of(f)); break;
    case PL_SAMPLING_WORD: return pl_sampling_set_word(p, o, text_of(f), st);
    case PL_SAMPLING_TEXT: *(pl_slice *)to = text_of(f); break;
    case PL_SAMPLING_STRINGS: return add_strings(f, to, scratch, st);
    case PL_SAMPLING_TOKENS: *(pl_sampling_tokens *)to = tokens_of(f); break;
    case PL_SAMPLING_BIASES: return read_biases(f, to, scratch, st);
    }
    return true;
}

bool pl_native_read_sampling(const ProtobufCMessage *message, pl_sampling_params *p, pl_scratch *scratch,
                             pl_status *st) {
    PL_EACH_SAMPLING_OPTION(o) {
        field f = find_field(message, o->name);
        if (is_set(f) && !read_option(f, o, p, scratch, st)) return false;
    }
    return true;
}
