/* config_positions.h: what config.json says of positions: the rotary embedding, and the
 * sliding window. The model's shape and its layers' kinds must have been read into `h`. */
#pragma once

#include <jansson.h>

#include "common/model/family.h"

bool pl_read_rope(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st);
bool pl_read_window(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st);

/* Reads a list with a divisor for the frequency of each rotated pair, such as LongRoPE's "long_factor". */
bool pl_read_divisors(const json_t *object, const char *key, pl_rope_table table, pl_hparams *h,
                      pl_status *st);
