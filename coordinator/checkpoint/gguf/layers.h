/* layers.h: which kinds of sublayer each of a GGUF model's layers has, and the sizes and features of each
 * kind. A key may be a list with a number for each layer, but layers of one kind must then agree. */
#pragma once

#include "coordinator/checkpoint/gguf/architectures.h"
#include "coordinator/checkpoint/gguf/tensors.h"

/* `h` must have the family's features and the hidden size. */
bool pl_gguf_read_layers(const pl_gguf_section *s, const pl_gguf_architecture *a, const pl_gguf_tensors *t,
                         pl_hparams *h, pl_status *st);
