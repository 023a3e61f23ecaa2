#include "coordinator/util/json_tree.h"

#include <ctype.h>
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/buffer.h"
#include "coordinator/util/json_events.h"
#include "coordinator/util/json_number.h"

typedef struct {
    pl_json_limits limits;
    pl_json_tree tree;
    json_t *open[PL_JSON_TREE_DEPTH]; /* the objects and arrays that have not ended, outermost first */
    size_t depth;
    pl_buffer key; /* of the value that comes next */
    size_t longest_text;
} builder;

/* The first failure is the one that is reported. */
static bool stop(builder *b, pl_json_outcome outcome) {
    if (b->tree.outcome == PL_JSON_BUILT) b->tree.outcome = outcome;
    return false;
}

/* Besides the tree, the builder holds a copy of one key, and the part of the reader's scratch that has been
 * touched. */
static bool fits(builder *b, size_t bytes) {
    size_t held = b->tree.bytes + b->longest_text + b->key.capacity;
    return (held <= b->limits.max_bytes && bytes <= b->limits.max_bytes - held) || stop(b, PL_JSON_TOO_LARGE);
}

/* jansson has no limit of its own, and may take over a hundred bytes for a byte of text. Its allocator is the
 * same for the whole process, so each thread says here which tree, if any, is to be charged. */
static _Thread_local builder *building;

/* What a block really takes: malloc rounds its size up, and puts a header before it. */
static size_t block_bytes(void *block) {
    return block ? malloc_usable_size(block) + sizeof(size_t) : 0;
}

static void *allocate(size_t bytes) {
    if (!building) return malloc(bytes);
    if (!fits(building, bytes)) return NULL; /* first, so that a huge block is never even mapped */
    void *block = malloc(bytes);
    if (!fits(building, block_bytes(block))) {
        free(block);
        return NULL;
    }
    building->tree.bytes += block_bytes(block);
    return block;
}

static void release(void *block) {
    if (building) building->tree.bytes -= block_bytes(block);
    free(block);
}

__attribute__((constructor)) static void install_allocator(void) {
    json_set_alloc_funcs(allocate, release);
}

/* Takes the value's reference. */
static bool attach(builder *b, json_t *value) {
    if (!value) return stop(b, PL_JSON_NO_MEMORY);
    if (b->depth == 0) {
        b->tree.root = value;
        return true;
    }
    json_t *parent = b->open[b->depth - 1];
    int error = json_is_array(parent)
                    ? json_array_append_new(parent, value)
                    : json_object_setn_new_nocheck(parent, pl_buffer_text(&b->key), b->key.size, value);
    return error == 0 || stop(b, PL_JSON_NO_MEMORY);
}

static bool open_container(builder *b, json_t *(*create)(void)) {
    if (b->depth == b->limits.max_depth) return stop(b, PL_JSON_TOO_DEEP);
    json_t *container = create();
    if (!attach(b, container)) return false;
    b->open[b->depth++] = container;
    return true;
}

static bool remember_key(builder *b, const char *text, size_t size) {
    if (b->limits.unique_keys && json_object_getn(b->open[b->depth - 1], text, size)) {
        snprintf(b->tree.detail, sizeof b->tree.detail, "%s", text);
        return stop(b, PL_JSON_REPEATED_KEY);
    }
    if (!fits(b, size)) return false;
    pl_buffer_truncate(&b->key, 0);
    pl_buffer_append(&b->key, text, size);
    return !b->key.failed || stop(b, PL_JSON_NO_MEMORY);
}

/* The reader also lets through words that only resemble Python's, such as Inf. */
static bool is_number(const char *text) {
    const char *digits = text + (text[0] == '-');
    return isdigit((unsigned char)digits[0]) || strcmp(digits, "Infinity") == 0 || strcmp(text, "NaN") == 0;
}

static bool on_event(void *context, pl_json_event event, const char *text, size_t size) {
    builder *b = context;
    b->longest_text = PL_MAX(b->longest_text, size);
    switch (event) {
    case PL_JSON_NULL: return attach(b, json_null());
    case PL_JSON_FALSE: return attach(b, json_false());
    case PL_JSON_TRUE: return attach(b, json_true());
    case PL_JSON_NUMBER:
        if (is_number(text)) return attach(b, pl_json_number(text));
        snprintf(b->tree.detail, sizeof b->tree.detail, "%.20s is not a number", text);
        return stop(b, PL_JSON_MALFORMED);
    case PL_JSON_STRING: return attach(b, json_stringn_nocheck(text, size));
    case PL_JSON_KEY: return remember_key(b, text, size);
    case PL_JSON_OBJECT: return open_container(b, json_object);
    case PL_JSON_ARRAY: return open_container(b, json_array);
    case PL_JSON_END: b->depth--; break;
    }
    return true;
}

/* The reader's causes are whole sentences. Ours go inside one, so they lose the capital and the full stop. */
static void describe(pl_json_tree *tree, const char *sentence) {
    snprintf(tree->detail, sizeof tree->detail, "%c%.*s", tolower((unsigned char)sentence[0]),
             (int)strlen(sentence) - 2, sentence + 1);
}

pl_json_tree pl_json_build(const char *text, size_t size, pl_json_limits limits) {
    if (size >= UINT32_MAX) return (pl_json_tree){.outcome = PL_JSON_TOO_LARGE};
    char *scratch = malloc(size + 1);
    if (!scratch) return (pl_json_tree){.outcome = PL_JSON_NO_MEMORY};
    builder b = {.limits = limits};
    building = &b;
    pl_json_fault fault = pl_json_walk(size ? text : "", size, scratch, on_event, &b);
    building = NULL;
    free(scratch);
    pl_buffer_free(&b.key);
    if (!fault.cause) return b.tree;

    if (b.tree.outcome == PL_JSON_BUILT) {
        b.tree.outcome = PL_JSON_MALFORMED;
        describe(&b.tree, fault.cause);
    }
    json_decref(b.tree.root);
    b.tree.root = NULL;
    b.tree.offset = fault.offset;
    return b.tree;
}
