/* json.h: reads the JSON files that describe a model. It is a library of its own (pl_json), so that workers
 * do not link jansson.
 *     json_t *config = pl_json_read_object(path, 16 * PL_MIB, st);
 *     if (!config) return false;      // the status names the file, the line and the remedy
 *     json_decref(config); */
#pragma once

#include <jansson.h>

#include "common/base/small_file.h"

/* Use this, and not jansson's own loaders, which cannot be trusted when memory runs out. */
json_t *pl_json_load(const char *text, size_t size, size_t flags, json_error_t *error, bool *out_of_memory);

/* Strings may hold NUL, so take their lengths from jansson. Python's bare NaN, Infinity and -Infinity are
 * read as strings, which a key that needs a number refuses. Of two equal keys the last wins. `name` is what
 * errors call the text. */
json_t *pl_json_parse_object(const char *text, size_t size, const char *name, pl_status *st);
json_t *pl_json_read_object(const char *path, size_t max_bytes, pl_status *st);

/* Takes the item's reference. A NULL one stands for a failed allocation, and makes the list NULL too. */
void pl_json_append(json_t **list, json_t *item);
