#include "coordinator/api/message.h"

#include <grpc/byte_buffer_reader.h>
#include <grpc/slice.h>

#include "common/base/size.h"

static void *take(void *scratch, size_t bytes) {
    return pl_scratch_take(scratch, 1, bytes);
}

static void keep(void *scratch, void *piece) {
    (void)scratch;
    (void)piece;
}

void *pl_message_parse(const ProtobufCMessageDescriptor *type, ProtobufCBinaryData bytes, pl_scratch *scratch,
                       pl_status *st) {
    ProtobufCAllocator allocator = {.alloc = take, .free = keep, .allocator_data = scratch};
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

void *pl_message_unpack(const ProtobufCMessageDescriptor *type, grpc_byte_buffer *buffer, pl_scratch *scratch,
                        pl_status *st) {
    grpc_byte_buffer_reader reader;
    if (!grpc_byte_buffer_reader_init(&reader, buffer)) {
        pl_fail(st, PL_INVALID, "the message cannot be read; send it without compression");
        return NULL;
    }
    grpc_slice whole = grpc_byte_buffer_reader_readall(&reader);
    grpc_byte_buffer_reader_destroy(&reader);
    ProtobufCBinaryData bytes = {GRPC_SLICE_LENGTH(whole), GRPC_SLICE_START_PTR(whole)};
    void *message = pl_message_parse(type, bytes, scratch, st);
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

bool pl_message_check_known(const ProtobufCMessage *message, pl_status *st) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (message->n_unknown_fields > 0)
        return pl_fail(st, PL_INVALID,
                       "this server's %s has no field number %u; leave it unset, or upgrade the server",
                       type->name, message->unknown_fields[0].tag);
    for (unsigned f = 0; f < type->n_fields; f++) {
        ProtobufCMessage *const *children = NULL;
        size_t count = field_messages(message, &type->fields[f], &children);
        for (size_t i = 0; i < count; i++)
            if (!pl_message_check_known(children[i], st)) return false;
    }
    return true;
}

void *pl_message_array(const ProtobufCMessageDescriptor *type, size_t count, pl_scratch *scratch) {
    void **pointers = pl_scratch_take(scratch, count, sizeof *pointers);
    char *messages = pl_scratch_take(scratch, count, type->sizeof_message);
    if (!pointers || !messages) return NULL;
    for (size_t i = 0; i < count; i++) {
        pointers[i] = messages + i * type->sizeof_message;
        protobuf_c_message_init(type, pointers[i]);
    }
    return pointers;
}

grpc_byte_buffer *pl_message_pack(const ProtobufCMessage *message) {
    grpc_slice bytes = grpc_slice_malloc(protobuf_c_message_get_packed_size(message));
    protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(bytes));
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(&bytes, 1);
    grpc_slice_unref(bytes);
    return buffer;
}
