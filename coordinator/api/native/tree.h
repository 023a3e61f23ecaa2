/* tree.h: builds JSON from a request's fields, for the readers that all APIs share. A tree is charged to the
 * call's scratch, both for itself and for the text that it is later written as, so that a small message
 * cannot cost much memory.
 *     pl_tree_builder b = {.scratch = scratch, .st = st};
 *     json_t *tool = pl_tree_object(&b);
 *     pl_tree_set(&b, tool, "name", pl_tree_string(&b, "a tool's name", given->name));
 *     ... json_decref(tool);  pl_slice kept = pl_tree_settle(&b, &text);
 * After a failure every value is NULL and nothing more is done, so a caller checks `st` once, at the end. */
#pragma once

#include "coordinator/api/grpc/protobuf.h"

typedef struct {
    pl_scratch *scratch;
    pl_status *st;
    size_t charged_bytes;
} pl_tree_builder;

json_t *pl_tree_object(pl_tree_builder *b);
json_t *pl_tree_array(pl_tree_builder *b);
/* Errors refer to the field as `name`. A string must be UTF-8. */
json_t *pl_tree_string(pl_tree_builder *b, const char *name, ProtobufCBinaryData field);
json_t *pl_tree_parse(pl_tree_builder *b, const char *name, ProtobufCBinaryData field);
/* The value that the field spells, or else the field as a string. */
json_t *pl_tree_parse_or_string(pl_tree_builder *b, const char *name, ProtobufCBinaryData field);

/* These take the value's reference, and return the value so that it can be filled in. */
json_t *pl_tree_set(pl_tree_builder *b, json_t *object, const char *key, json_t *value);
json_t *pl_tree_append(pl_tree_builder *b, json_t *array, json_t *value);

/* Call it once the trees are freed. It then moves their text into the scratch, and frees the buffer. */
pl_slice pl_tree_settle(pl_tree_builder *b, pl_buffer *text);
