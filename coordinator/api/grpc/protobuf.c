#include "coordinator/api/grpc/protobuf.h"

#include <grpc/byte_buffer_reader.h>
#include <grpc/slice.h>

#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/util/json.h"

static void *allocate(void *scratch, size_t bytes) {
    return pl_scratch_take(scratch, 1, bytes);
}

static void ignore_free(void *scratch, void *piece) {
    (void)scratch;
    (void)piece;
}

void *pl_protobuf_parse(const ProtobufCMessageDescriptor *type, ProtobufCBinaryData bytes,
                        pl_scratch *scratch, pl_status *st) {
    ProtobufCAllocator allocator = {.alloc = allocate, .free = ignore_free, .allocator_data = scratch};
    ProtobufCMessage *message = protobuf_c_message_unpack(type, &allocator, bytes.len, bytes.data);
    if (scratch->failed) {
        pl_fail(st, PL_EXHAUSTED, "the message takes more than %s to unpack; send fewer items at a time",
                pl_size_text(scratch->limit_bytes).text);
        return NULL;
    }
    if (!message)
        pl_fail(st, PL_INVALID, "the message is not a valid %s; encode it with that schema", type->name);
    return message;
}

void *pl_protobuf_unpack(const ProtobufCMessageDescriptor *type, grpc_byte_buffer *buffer,
                         pl_scratch *scratch, pl_status *st) {
    grpc_byte_buffer_reader reader;
    if (!grpc_byte_buffer_reader_init(&reader, buffer)) {
        pl_fail(st, PL_INVALID, "the message cannot be read; send it without compression");
        return NULL;
    }
    grpc_slice whole = grpc_byte_buffer_reader_readall(&reader);
    grpc_byte_buffer_reader_destroy(&reader);
    ProtobufCBinaryData bytes = {GRPC_SLICE_LENGTH(whole), GRPC_SLICE_START_PTR(whole)};
    void *message = pl_protobuf_parse(type, bytes, scratch, st);
    grpc_slice_unref(whole);
    return message;
}

/* Points `children` at the messages that a field holds, and returns their number. */
static size_t field_messages(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                             ProtobufCMessage *const **children) {
    if (field->type != PROTOBUF_C_TYPE_MESSAGE) return 0;
    const void *value = (const char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        *children = *(ProtobufCMessage *const *const *)value;
        return *(const size_t *)quantifier;
    }
    if ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) && *(const uint32_t *)quantifier != field->id) return 0;
    *children = value;
    return **children ? 1 : 0;
}

bool pl_protobuf_check_known(const ProtobufCMessage *message, pl_status *st) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (message->n_unknown_fields > 0)
        return pl_fail(st, PL_INVALID,
                       "this server's %s has no field number %u; leave it unset, or upgrade the server",
                       type->name, message->unknown_fields[0].tag);
    for (unsigned f = 0; f < type->n_fields; f++) {
        ProtobufCMessage *const *children = NULL;
        size_t count = field_messages(message, &type->fields[f], &children);
        for (size_t i = 0; i < count; i++)
            if (!pl_protobuf_check_known(children[i], st)) return false;
    }
    return true;
}

void *pl_protobuf_array(const ProtobufCMessageDescriptor *type, size_t count, pl_scratch *scratch) {
    void **pointers = pl_scratch_take(scratch, count, sizeof *pointers);
    char *messages = pl_scratch_take(scratch, count, type->sizeof_message);
    if (!pointers || !messages) return NULL;
    for (size_t i = 0; i < count; i++) {
        pointers[i] = messages + i * type->sizeof_message;
        protobuf_c_message_init(type, pointers[i]);
    }
    return pointers;
}

static size_t value_bytes(ProtobufCType type) {
    if (type == PROTOBUF_C_TYPE_BYTES) return sizeof(ProtobufCBinaryData);
    if (type == PROTOBUF_C_TYPE_MESSAGE) return sizeof(void *);
    return type == PROTOBUF_C_TYPE_INT64 || type == PROTOBUF_C_TYPE_UINT64 ? sizeof(int64_t)
                                                                           : sizeof(int32_t);
}

static bool set_value(const ProtobufCFieldDescriptor *field, const json_t *value, void *to,
                      pl_scratch *scratch) {
    switch (field->type) {
    case PROTOBUF_C_TYPE_BYTES: *(ProtobufCBinaryData *)to = pl_text_field(pl_slice_of_json(value)); break;
    case PROTOBUF_C_TYPE_MESSAGE:
        *(void **)to = pl_protobuf_from_json(field->descriptor, value, scratch);
        break;
    case PROTOBUF_C_TYPE_BOOL: *(protobuf_c_boolean *)to = json_is_true(value); break;
    case PROTOBUF_C_TYPE_ENUM:
        *(int *)to =
            protobuf_c_enum_descriptor_get_value_by_name(field->descriptor, json_string_value(value))->value;
        break;
    case PROTOBUF_C_TYPE_INT32: *(int32_t *)to = (int32_t)json_integer_value(value); break;
    default:
        PL_ASSERT(value_bytes(field->type) == sizeof(int64_t));
        *(int64_t *)to = json_integer_value(value);
    }
    return !scratch->failed;
}

static bool set_list(const ProtobufCFieldDescriptor *field, const json_t *list, char *message,
                     pl_scratch *scratch) {
    size_t count = json_array_size(list), bytes = value_bytes(field->type);
    char *items = pl_scratch_take(scratch, count, bytes);
    *(void **)(message + field->offset) = items;
    *(size_t *)(message + field->quantifier_offset) = count;
    for (size_t i = 0; items && i < count; i++)
        if (!set_value(field, json_array_get(list, i), items + i * bytes, scratch)) return false;
    return items != NULL;
}

void *pl_protobuf_from_json(const ProtobufCMessageDescriptor *type, const json_t *fields,
                            pl_scratch *scratch) {
    char *message = pl_scratch_take(scratch, 1, type->sizeof_message);
    if (!message) return NULL;
    protobuf_c_message_init(type, message);
    for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields;
         field++) {
        const json_t *value = json_object_get(fields, field->name);
        if (!value) continue;
        bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
        if (!(repeated ? set_list(field, value, message, scratch)
                       : set_value(field, value, message + field->offset, scratch)))
            return NULL;
    }
    return message;
}

void pl_replace_invalid_bytes(char *text) {
    for (size_t size = strlen(text), at = 0;
         (at += pl_utf8_valid_size((pl_slice){text + at, size - at})) < size;)
        text[at] = '?';
}

grpc_byte_buffer *pl_protobuf_pack(const ProtobufCMessage *message) {
    grpc_slice bytes = grpc_slice_malloc(protobuf_c_message_get_packed_size(message));
    protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(bytes));
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(&bytes, 1);
    grpc_slice_unref(bytes);
    return buffer;
}
