/* tree.c: builds JSON values, each after the scratch has been found to have room for it. */
#include "coordinator/api/native/tree.h"

#include "common/base/utf8.h"
#include "coordinator/util/json_request.h"

/* An object and each of its members take at most this much, without their strings' text. */
#define NODE_BYTES (PL_JSON_BYTES_PER_MESSAGE / 3)
/* A buffer grows by doubling. */
#define BUFFER_BYTES_PER_BYTE 2

static bool charge(pl_tree_builder *b, size_t bytes) {
    if (b->st->code != PL_OK) return false;
    if (!pl_scratch_charge(b->scratch, bytes)) return pl_scratch_fail(b->scratch, PL_EXHAUSTED, b->st);
    b->charged_bytes += bytes;
    return true;
}

static json_t *allocated(pl_tree_builder *b, json_t *value) {
    if (!value) pl_fail_memory(b->st);
    return value;
}

json_t *pl_tree_object(pl_tree_builder *b) {
    return charge(b, NODE_BYTES) ? allocated(b, json_object()) : NULL;
}

json_t *pl_tree_array(pl_tree_builder *b) {
    return charge(b, NODE_BYTES) ? allocated(b, json_array()) : NULL;
}

/* The most that a text takes between JSON's quotes. */
static size_t escaped_bytes(pl_slice text) {
    size_t bytes = text.size;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t c = (uint8_t)text.data[i];
        bytes += c == '"' || c == '\\' || c == '\n' || c == '\t' ? 1 : c < ' ' ? sizeof "u0000" - 1 : 0;
    }
    return bytes;
}

json_t *pl_tree_string(pl_tree_builder *b, const char *name, ProtobufCBinaryData field) {
    pl_slice text = pl_field_text(field);
    if (!charge(b, NODE_BYTES + text.size + BUFFER_BYTES_PER_BYTE * escaped_bytes(text))) return NULL;
    if (pl_utf8_valid_size(text) == text.size)
        return allocated(b, json_stringn_nocheck(text.data, text.size));
    pl_fail(b->st, PL_INVALID, "%s is not valid UTF-8; encode it so", name);
    return NULL;
}

/* A number may be written with more digits than it came with, though in fewer bytes than its node takes. So
 * the tree is charged twice. `why` gets the reason if the field is not JSON. */
static json_t *parse(pl_tree_builder *b, const char *name, ProtobufCBinaryData field, pl_status *why) {
    pl_slice text = pl_field_text(field);
    if (!charge(b, NODE_BYTES + BUFFER_BYTES_PER_BYTE * text.size)) return NULL;
    size_t room_bytes = b->scratch->limit_bytes - b->scratch->held_bytes;
    pl_json_tree tree = pl_json_build_request(text.data, text.size, room_bytes / 2, name, why);
    if (tree.outcome == PL_JSON_TOO_LARGE) pl_scratch_fail(b->scratch, PL_EXHAUSTED, b->st);
    if (tree.outcome == PL_JSON_NO_MEMORY) pl_fail_memory(b->st);
    if (tree.root) charge(b, 2 * tree.bytes);
    return tree.root;
}

json_t *pl_tree_parse(pl_tree_builder *b, const char *name, ProtobufCBinaryData field) {
    pl_status why = {0};
    json_t *value = parse(b, name, field, &why);
    if (b->st->code == PL_OK) *b->st = why;
    return value;
}

json_t *pl_tree_parse_or_string(pl_tree_builder *b, const char *name, ProtobufCBinaryData field) {
    json_t *value = parse(b, name, field, &(pl_status){0});
    return value ? value : pl_tree_string(b, name, field);
}

json_t *pl_tree_set(pl_tree_builder *b, json_t *object, const char *key, json_t *value) {
    if (json_object_set_new_nocheck(object, key, value) == 0) return value;
    if (b->st->code == PL_OK) pl_fail_memory(b->st);
    return NULL;
}

json_t *pl_tree_append(pl_tree_builder *b, json_t *array, json_t *value) {
    if (json_array_append_new(array, value) == 0) return value;
    if (b->st->code == PL_OK) pl_fail_memory(b->st);
    return NULL;
}

static void refund(pl_tree_builder *b) {
    pl_scratch_refund(b->scratch, b->charged_bytes);
    b->charged_bytes = 0;
}

pl_slice pl_tree_settle(pl_tree_builder *b, pl_buffer *text) {
    refund(b);
    if (text->failed && b->st->code == PL_OK) pl_fail_memory(b->st);
    pl_slice kept = pl_slice_of("");
    if (charge(b, text->capacity)) {
        char *copy = pl_scratch_take(b->scratch, text->size, 1);
        if (copy) kept = (pl_slice){memcpy(copy, pl_buffer_text(text), text->size), text->size};
        if (!copy) pl_scratch_fail(b->scratch, PL_EXHAUSTED, b->st);
    }
    pl_buffer_free(text);
    refund(b);
    return kept;
}
