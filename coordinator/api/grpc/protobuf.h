/* protobuf.h: converts protobuf messages to and from gRPC's buffers. In the generated types every string is
 * counted bytes, so it may hold NUL, and nothing checks that it is UTF-8.
 *     const Request *request = pl_protobuf_unpack(&request_descriptor, buffer, &scratch, st);
 *     grpc_byte_buffer *buffer = pl_protobuf_pack(&reply.base); */
#pragma once

#include <grpc/byte_buffer.h>
#include <jansson.h>
#include <protobuf-c/protobuf-c.h>
#include <string.h>

#include "coordinator/api/scratch.h"
#include "coordinator/engine/engine.h"

/* The message lives in `scratch`. PL_INVALID if it is malformed, PL_EXHAUSTED if it outgrows the scratch.
 * protobuf-c recurses without a limit, so a type that clients send must not contain itself. */
void *pl_protobuf_parse(const ProtobufCMessageDescriptor *type, ProtobufCBinaryData bytes,
                        pl_scratch *scratch, pl_status *st);
void *pl_protobuf_unpack(const ProtobufCMessageDescriptor *type, grpc_byte_buffer *buffer,
                         pl_scratch *scratch, pl_status *st);
/* PL_INVALID if the message, or one inside it, has a field that its type lacks. */
bool pl_protobuf_check_known(const ProtobufCMessage *message, pl_status *st);

/* The value of a repeated field: an array of pointers to `count` empty messages. NULL if `scratch` fails. */
void *pl_protobuf_array(const ProtobufCMessageDescriptor *type, size_t count, pl_scratch *scratch);
/* Builds a message from a JSON object whose keys are its fields' names, and whose enums are given by name.
 * The message borrows the object's strings. */
void *pl_protobuf_from_json(const ProtobufCMessageDescriptor *type, const json_t *fields,
                            pl_scratch *scratch);
grpc_byte_buffer *pl_protobuf_pack(const ProtobufCMessage *message);

/* Replaces each byte that is not UTF-8 with '?'. An error may quote a request, which need not be UTF-8, but
 * clients require that a status's text is. */
void pl_replace_invalid_bytes(char *text);

/* The results of these three point into their arguments. */
static inline pl_slice pl_field_text(ProtobufCBinaryData field) {
    return (pl_slice){field.data ? (const char *)field.data : "", field.len};
}

static inline ProtobufCBinaryData pl_text_field(pl_slice text) {
    return (ProtobufCBinaryData){text.size, (uint8_t *)text.data};
}

static inline ProtobufCBinaryData pl_string_field(const char *string) {
    return pl_text_field((pl_slice){string, strlen(string)});
}

static inline bool pl_field_equals(ProtobufCBinaryData field, const char *string) {
    return field.len == strlen(string) && memcmp(pl_field_text(field).data, string, field.len) == 0;
}

/* For quoting the start of a field in a message: printf("%.*s", PL_QUOTE_FIELD(name)). */
#define PL_QUOTE_FIELD(field) (int)PL_MIN((field).len, (size_t)100), pl_field_text(field).data
