/* infill.h: prompts for filling in the middle of a text. Models mark the text before the gap, the text after
 * it and the gap itself with tokens of their own, and the vocabulary shows which convention a model follows.
 * Once found, an infill never changes, and any number of threads may use it.
 *     pl_infill infill = {0};
 *     bool ok = pl_infill_find(&infill, tokenizer, st) && pl_infill_check(&infill, st) &&
 *               pl_infill_encode(&infill, prefix, suffix, true, &ids, st);
 *     pl_infill_free(&infill); */
#pragma once

#include "coordinator/text/tokenizer.h"

#define PL_INFILL_END_TOKENS 10

typedef struct {
    const char *name; /* of the convention; NULL if the vocabulary has none */
    /* These end the middle, besides the model's own end tokens. Not all of them are special tokens. */
    int32_t end_tokens[PL_INFILL_END_TOKENS];
    size_t end_token_count;

    /* The rest is private. */
    const pl_tokenizer *tokenizer;
    int32_t prefix_token, suffix_token, middle_token; /* The last is -1 in a convention that has none. */
    bool suffix_first;
    bool adds_space; /* The tokenizer puts a space before each text. */
    pl_controls controls;
} pl_infill;

/* `infill` must be zeroed, and borrows the tokenizer. It fails only for want of memory. */
bool pl_infill_find(pl_infill *infill, const pl_tokenizer *tokenizer, pl_status *st);
void pl_infill_free(pl_infill *infill);

/* Fails, in words that are fit for a client, if the model has no such tokens or `infill` is zeroed. */
bool pl_infill_check(const pl_infill *infill, pl_status *st);

/* As pl_tokenizer_encode, with no limit. Both texts stay text, whatever control tokens they spell.
 * `add_special_tokens` adds only the tokens that go before a text, such as BOS. It takes no more memory
 * than the encoding of a rendered chat. */
bool pl_infill_encode(const pl_infill *infill, pl_slice prefix, pl_slice suffix, bool add_special_tokens,
                      pl_buffer *ids, pl_status *st);
