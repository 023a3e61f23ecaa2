/* json_events.h: parses JSON text into a stream of events, as a SAX parser does. json_tree.c builds trees
 * from them.
 *
 * The grammar is that of Python's json module, which writes the files and the requests that we are given. It
 * has NaN and Infinity, integers of any width, NUL in keys, and halves of surrogate pairs. No C library reads
 * all of those without loss, so the reader is RapidJSON's, and json_events.cpp does no more than instantiate
 * it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/base/portable.h"

PL_BEGIN_C

typedef enum {
    PL_JSON_NULL,
    PL_JSON_FALSE,
    PL_JSON_TRUE,
    PL_JSON_NUMBER, /* its text is the number as it was written */
    PL_JSON_STRING, /* its text is valid UTF-8, in which half of a surrogate pair has become U+FFFD */
    PL_JSON_KEY,    /* likewise */
    PL_JSON_OBJECT,
    PL_JSON_ARRAY,
    PL_JSON_END, /* of the innermost object or array */
} pl_json_event;

/* Returns false to stop the walk, which it must do before objects and arrays nest deeply enough to fill the
 * stack. `text` is followed by a NUL, and lasts until the listener returns. */
typedef bool pl_json_listener(void *context, pl_json_event event, const char *text, size_t size);

typedef struct {
    const char *cause; /* a sentence, or NULL if the whole text was read */
    size_t offset;
} pl_json_fault;

/* `size` must be under 4 GiB. `scratch` has `size` + 1 bytes, of which only as many are touched as the
 * longest string or number has. Nothing is allocated. */
pl_json_fault pl_json_walk(const char *text, size_t size, char *scratch, pl_json_listener *listener,
                           void *context);

PL_END_C
