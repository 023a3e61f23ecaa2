/* pipeline.h: a tokenizer's stages, in the order that a text meets them. load.c fills them and encode.c runs
 * them. */
#pragma once

#include "coordinator/text/tokenizer.h"
#include "coordinator/text/tokenizer/added.h"
#include "coordinator/text/tokenizer/bpe.h"
#include "coordinator/text/tokenizer/normalizer.h"
#include "coordinator/text/tokenizer/pretokenizer.h"
#include "coordinator/text/tokenizer/token_texts.h"

struct pl_tokenizer {
    pl_added_set added_raw;
    pl_normalizer normalizer;
    pl_added_set added_normalized;
    pl_pretokenizer pretokenizer;
    pl_bpe bpe;
    pl_buffer before, after; /* int32_t: the post-processor's special tokens */

    pl_token_texts texts;
    int32_t end_token;
    bool splits_special_tokens;
    json_t *sections; /* the small parts of tokenizer.json, whose strings the stages borrow */
};
