/* json_request.h: parses JSON that a client sent, in bounded memory.
 *     json_t *body = pl_json_parse_request(text, size, 8 * PL_MIB, "the request", st); */
#pragma once

#include "common/base/status.h"
#include "coordinator/util/json_tree.h"

#define PL_JSON_REQUEST_DEPTH 64 /* how deeply a client may nest objects and arrays */

/* Parses any value that Python's json module writes; json.h says what that allows. Text that is not JSON,
 * repeats a key, nests too deeply or would take more than `max_bytes` is PL_INVALID. Errors refer to the text
 * as `name`. */
json_t *pl_json_parse_request(const char *text, size_t size, size_t max_bytes, const char *name,
                              pl_status *st);

/* The same, for a caller that shares one budget among several texts, or that needs to tell the failures
 * apart. */
pl_json_tree pl_json_build_request(const char *text, size_t size, size_t max_bytes, const char *name,
                                   pl_status *st);
