/* json_tree.h: builds a jansson tree from JSON text, within limits on its depth and its memory. The memory is
 * not estimated: jansson allocates through a hook here, which charges every block to the tree that the
 * calling thread is building. json.h and json_request.h put the failures into words, for files and for
 * clients. jansson's own loaders are never used, since they refuse things that Python writes every day, and
 * cannot be trusted when memory runs out. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define PL_JSON_TREE_DEPTH 1024 /* Python itself writes nothing deeper */

/* The plan must set memory aside before there is any tree to count. These are the budgets from which it does
 * so. tests/coordinator/util/test_json_tree.c holds each to the hook's count, with the jansson that is
 * installed. */
#define PL_JSON_BYTES_PER_BYTE 160    /* of any text */
#define PL_JSON_BYTES_PER_ELEMENT 128 /* a number or a string in a long array, without the string's text */
#define PL_JSON_BYTES_PER_MESSAGE 768 /* likewise, an object of a role and a content */

typedef struct {
    size_t max_depth; /* at most PL_JSON_TREE_DEPTH */
    size_t max_bytes; /* of memory, with malloc's own headers */
    bool unique_keys; /* otherwise the last of two equal keys wins, as in Python */
} pl_json_limits;

typedef enum {
    PL_JSON_BUILT,
    PL_JSON_MALFORMED,
    PL_JSON_REPEATED_KEY,
    PL_JSON_TOO_DEEP,
    PL_JSON_TOO_LARGE,
    PL_JSON_NO_MEMORY,
} pl_json_outcome;

typedef struct {
    pl_json_outcome outcome;
    json_t *root;     /* NULL unless it was built */
    size_t bytes;     /* the memory that the tree holds, which is never more than `max_bytes` */
    size_t offset;    /* in the text, of a failure */
    char detail[100]; /* why the text is malformed, or the key that it repeats */
} pl_json_tree;

pl_json_tree pl_json_build(const char *text, size_t size, pl_json_limits limits);
