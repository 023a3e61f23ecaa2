/* positions.h: what a GGUF file says of positions: the rotary embedding, and which layers have a sliding
 * window. The model's shape must have been read into `h`. */
#pragma once

#include "common/model/family.h"
#include "coordinator/checkpoint/gguf/keys.h"

/* `divisors` maps the names of the rotary embedding's tensors to their values. */
bool pl_gguf_read_rope(const pl_gguf_section *s, const json_t *divisors, const pl_family *f, pl_hparams *h,
                       pl_status *st);
bool pl_gguf_read_window(const pl_gguf_section *s, const pl_family *f, pl_hparams *h, pl_status *st);
