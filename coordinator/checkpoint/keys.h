/* keys.h: reads the keys of a configuration. One that is null counts as absent, as does a NULL key or object.
 * A reader leaves `out` as it is when the key is absent; a requirer fails unless `out` then has a value. */
#pragma once

#include "common/base/buffer.h"
#include "coordinator/checkpoint/checkpoint.h"

typedef struct {
    const char *name; /* NULL ends a list */
    int value;
} pl_key_choice;

json_t *pl_key(const json_t *object, const char *key);
bool pl_is_whole(const json_t *value); /* some tools write 4096 as 4096.0 */

bool pl_read_count(const json_t *object, const char *key, uint32_t least, uint32_t *out, pl_status *st);
bool pl_read_number(const json_t *object, const char *key, double *out, pl_status *st);
bool pl_read_flag(const json_t *object, const char *key, bool *out, pl_status *st);
bool pl_read_choice(const json_t *object, const char *key, const char *what, const pl_key_choice *choices,
                    int *out, pl_status *st);
bool pl_require_count(const json_t *object, const char *key, uint32_t *out, pl_status *st);
bool pl_require_number(const json_t *object, const char *key, double *out, pl_status *st);

/* These return false. The last frees `supported`. */
bool pl_fail_key_type(const char *key, const char *expected, pl_status *st);
bool pl_fail_key_missing(const char *key, pl_status *st);
bool pl_fail_unsupported(const char *what, const char *name, pl_buffer *supported, pl_status *st);

/* config_positions.c: the rotary embedding and the sliding window, once the shape is known. */
bool pl_read_rope(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st);
bool pl_read_window(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st);
bool pl_read_divisors(const json_t *object, const char *key, pl_rope_table table, pl_hparams *h,
                      pl_status *st);
