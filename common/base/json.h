/* json.h: reads the small files that describe a model, as text or as JSON. It is a library of its own
 * (pl_json), so that workers do not link jansson.
 *     json_t *config = pl_json_read_object(path, 16 * PL_MIB, st);
 *     if (!config) return false;      // the status names the file, the line and the remedy
 *     json_decref(config);
 * A file that is missing, a folder, too large, a Git LFS pointer or damaged is PL_INVALID. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/base/buffer.h"
#include "common/base/status.h"

/* False only if nothing has that name. A dangling link exists, so that reading it says what is wrong. */
bool pl_file_exists(const char *path);

/* Fails with the cause and the remedy for the errno that opening `path` has just left. */
bool pl_file_fail_to_open(const char *path, pl_status *st);

/* Fills an empty buffer with a file's text. A byte-order mark is dropped, and UTF-16 becomes UTF-8. The
 * caller frees the buffer, whatever the result. */
bool pl_file_read_text(const char *path, size_t max_bytes, pl_buffer *text, pl_status *st);
bool pl_file_read_bytes(const char *path, size_t max_bytes, pl_buffer *bytes,
                        pl_status *st); /* as they are */

/* Use this, and not jansson's own loaders, which cannot be trusted when memory runs out. */
json_t *pl_json_load(const char *text, size_t size, size_t flags, json_error_t *error, bool *out_of_memory);

/* Strings may hold NUL, so take their lengths from jansson. Python's bare NaN, Infinity and -Infinity are
 * read as null. Of two equal keys the last wins. `name` is what errors call the text. */
json_t *pl_json_parse_object(const char *text, size_t size, const char *name, pl_status *st);
json_t *pl_json_read_object(const char *path, size_t max_bytes, pl_status *st);

/* Takes the item's reference. A NULL one stands for a failed allocation, and makes the list NULL too. */
void pl_json_append(json_t **list, json_t *item);
