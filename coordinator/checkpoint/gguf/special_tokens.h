/* special_tokens.h: converters have often missed special tokens, or given them the wrong type. So llama.cpp
 * recognises them by their text, and this does the same. */
#pragma once

#include "coordinator/checkpoint/gguf/keys.h"

/* The numbers are those of tokenizer.ggml.token_type. */
typedef enum {
    PL_GGUF_NORMAL = 1,
    PL_GGUF_UNKNOWN = 2,
    PL_GGUF_CONTROL = 3,
    PL_GGUF_USER_DEFINED = 4,
    PL_GGUF_UNUSED = 5,
    PL_GGUF_BYTE = 6,
} pl_gguf_token_type;

/* Corrects `types`, which has one for each token, and appends the ids of end tokens to the array `*ends`. */
void pl_gguf_find_special_tokens(const pl_gguf_section *s, const json_t *ids_by_text, uint8_t *types,
                                 json_t **ends);
