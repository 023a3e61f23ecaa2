/* positions.h: what a GGUF file says of positions: the rotary embeddings, and the sliding window.
 * The model's layers must have been read into `h`. */
#pragma once

#include "coordinator/checkpoint/gguf/architectures.h"

/* `divisors` maps the names of the rotary embedding's tensors to their values. */
bool pl_gguf_read_rope(const pl_gguf_section *s, const json_t *divisors, const pl_gguf_architecture *a,
                       pl_hparams *h, pl_status *st);
bool pl_gguf_read_window(const pl_gguf_section *s, const pl_family *f, pl_hparams *h, pl_status *st);
