/* json.h: reads the JSON files that describe a model.
 *     json_t *config = pl_json_read_object(path, 16 * PL_MIB, st);
 *     if (!config) return false;      // the status names the file, the line and the remedy
 *     json_decref(config); */
#pragma once

#include <jansson.h>

#include "common/base/size.h"
#include "common/base/slice.h"
#include "coordinator/util/small_file.h"

/* These read whatever Python's json module writes. Strings and keys may hold NUL, so take their lengths from
 * jansson, and a number may be a wide one (json_number.h). Of two equal keys the last wins. Errors refer to
 * the text as `name`. */
json_t *pl_json_parse_object(const char *text, size_t size, const char *name, pl_status *st);
json_t *pl_json_read_object(const char *path, size_t max_bytes, pl_status *st);

/* Takes the item's reference. A NULL item stands for a failed allocation, and then the list is freed and set
 * to NULL. */
void pl_json_append(json_t **list, json_t *item);

/* Sizes saturate at SIZE_MAX, which is more than a JSON integer of ours holds. */
static inline json_int_t pl_json_size(size_t size) {
    return (json_int_t)PL_MIN(size, (size_t)INT64_MAX);
}

/* Returns a string's bytes, or an empty slice for any other value. */
static inline pl_slice pl_slice_of_json(const json_t *string) {
    return json_is_string(string) ? (pl_slice){json_string_value(string), json_string_length(string)}
                                  : pl_slice_of("");
}
