/* vocabulary.h: a model's tokens, arranged so that masks are quick to make. It is built once, never changes,
 * and serves every grammar and thread.
 *     pl_vocabulary *v = pl_vocabulary_create(tokenizer, controls, model_vocab, st); */
#pragma once

#include "coordinator/text/tokenizer.h"

typedef struct pl_vocabulary pl_vocabulary;

/* Special tokens are control tokens, and so are those in `controls`, which may be zeroed. A mask has a bit
 * for each of `token_count` ids, and never allows one that has no text. The tokenizer is borrowed. */
pl_vocabulary *pl_vocabulary_create(const pl_tokenizer *tokenizer, pl_controls controls, uint32_t token_count,
                                    pl_status *st);
void pl_vocabulary_free(pl_vocabulary *v);
/* For the plan: the most memory that a vocabulary takes, which is while it is built. */
size_t pl_vocabulary_host_bytes(uint32_t token_count);
