/* json_writer.h: writes JSON straight into a buffer, so that a long document needs no tree. The writer places
 * the commas and checks the nesting, and what it writes is valid UTF-8 whatever goes in. It allocates nothing
 * and never reads the buffer, so the buffer may be sent and emptied between any two calls.
 *     pl_json_writer w = {.out = &buffer};
 *     pl_json_begin_object(&w, NULL);
 *     pl_json_put_text(&w, "model", name);
 *     pl_json_begin_array(&w, "tokens");
 *     pl_json_put_integer(&w, NULL, 7);
 *     pl_json_end_array(&w);
 *     pl_json_end_object(&w);             // {"model":"m","tokens":[7]}
 *     if (buffer.failed) return pl_fail_memory(st);
 * A `key` is one of the program's own names, and is not escaped. It is NULL for an element of an array, for
 * the outermost value, and after pl_json_end_key. Outermost values follow each other with no separator. */
#pragma once

#include <jansson.h>

#include "common/base/slice.h"

#define PL_JSON_WRITER_DEPTH 32 /* of open objects and arrays; what a tree holds does not count */

typedef struct {
    pl_buffer *out;
    uint32_t arrays; /* a bit for each open level, innermost lowest: set for an array, clear for an object */
    uint8_t depth;
    bool needs_comma;
    bool spaced; /* A space follows each comma and colon, as in Python's json.dumps, except within a tree. */
} pl_json_writer;

void pl_json_begin_object(pl_json_writer *w, const char *key);
void pl_json_end_object(pl_json_writer *w);
void pl_json_begin_array(pl_json_writer *w, const char *key);
void pl_json_end_array(pl_json_writer *w);

void pl_json_put_null(pl_json_writer *w, const char *key);
void pl_json_put_bool(pl_json_writer *w, const char *key, bool value);
void pl_json_put_integer(pl_json_writer *w, const char *key, int64_t value);
/* With up to `digits` significant digits, at most 17. JSON has no NaN or infinity, so those become null. */
void pl_json_put_real(pl_json_writer *w, const char *key, double value, int digits);
/* A byte that is not UTF-8 becomes U+FFFD. */
void pl_json_put_string(pl_json_writer *w, const char *key, pl_slice text);
void pl_json_put_text(pl_json_writer *w, const char *key, const char *text); /* NULL becomes null */
/* Takes the reference. A NULL tree stands for a failed allocation, and fails the buffer. Wide numbers
 * (json_number.h) are written as they were read. */
void pl_json_put_tree(pl_json_writer *w, const char *key, json_t *tree);

/* A string in pieces, each of whole characters. Ended with pl_json_end_key, it is the key of the next value,
 * which is how to write a key that needs escaping. */
void pl_json_begin_string(pl_json_writer *w, const char *key);
void pl_json_extend_string(pl_json_writer *w, pl_slice text);
void pl_json_end_string(pl_json_writer *w);
void pl_json_end_key(pl_json_writer *w);
