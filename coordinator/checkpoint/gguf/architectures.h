/* architectures.h: the values of general.architecture that are supported. Each names a family, whose row has
 * the features that no key states, and says what llama.cpp's converter has done to that family's tensors. */
#pragma once

#include "common/model/family.h"
#include "coordinator/checkpoint/gguf/keys.h"

typedef struct {
    const char *name;
    const char *model_type; /* of its family */
    bool has_experts;       /* a name may have a row with them and one without */
    bool adjacent_rope;     /* the rows of Q and K are reordered, so that a rotary pair's are neighbours */
    bool sections_in_turn;  /* multimodal RoPE deals out the pairs one by one, and not in runs */
    bool tiled_heads;       /* as in pl_recurrent_hparams */
} pl_gguf_architecture;

/* Finds the row for a section of the model's keys. Returns NULL with a failure if there is none. */
const pl_gguf_architecture *pl_gguf_find_architecture(const pl_gguf_section *s, pl_status *st);

const pl_family *pl_gguf_family(const pl_gguf_architecture *a);
