/* json_request.h: parses JSON that a client sent, in bounded memory. jansson has no limit of its own, and
 * takes up to a hundred bytes for a byte of text, so the text is measured first. Part of pl_json.
 *     json_t *body = pl_json_parse_request(text, size, 8 * PL_MIB, "the request", st); */
#pragma once

#include <jansson.h>

#include "common/base/status.h"

#define PL_JSON_MAX_DEPTH 64
#define PL_JSON_BYTES_PER_BYTE 160 /* no text takes more */

/* The most memory that parsing the text takes, whether or not it is valid. */
size_t pl_json_parsed_bytes(const char *text, size_t size);

/* Any value. Strings may hold NUL. Text that is not strict JSON, repeats a key, nests too deeply or would
 * take more than `max_bytes` is PL_INVALID. Errors call it `name`. */
json_t *pl_json_parse_request(const char *text, size_t size, size_t max_bytes, const char *name,
                              pl_status *st);
