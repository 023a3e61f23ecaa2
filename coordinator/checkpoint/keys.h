/* keys.h: reads the keys of config.json and its like. A key whose value is null counts as absent, and so does
 * any key if the key or the object is NULL. When a key is absent, pl_read_* leaves `out` as it is, and
 * pl_require_* fails. pl_require_count accepts an absent key if `out` already has a default that is not 0. */
#pragma once

#include "common/base/buffer.h"
#include "coordinator/checkpoint/checkpoint.h"

typedef struct {
    const char *name; /* NULL ends a list */
    int value;
} pl_key_choice;

json_t *pl_key(const json_t *object, const char *key); /* NULL if it is absent */
bool pl_is_whole(const json_t *value);                 /* some tools write 4096 as 4096.0 */

bool pl_read_count(const json_t *object, const char *key, uint32_t least, uint32_t *out, pl_status *st);
bool pl_read_number(const json_t *object, const char *key, double *out, pl_status *st);
bool pl_read_flag(const json_t *object, const char *key, bool *out, pl_status *st);
bool pl_read_choice(const json_t *object, const char *key, const char *what, const pl_key_choice *choices,
                    int *out, pl_status *st);
bool pl_require_count(const json_t *object, const char *key, uint32_t *out, pl_status *st);
bool pl_require_number(const json_t *object, const char *key, double *out, pl_status *st);

/* These fail, and return false. The last frees `supported`. */
bool pl_fail_key_type(const char *key, const char *expected, pl_status *st);
bool pl_fail_key_missing(const char *key, pl_status *st);
bool pl_fail_unsupported(const char *what, const char *name, pl_buffer *supported, pl_status *st);
