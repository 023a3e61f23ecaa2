/* matcher.h: follows one answer through a grammar, and says which tokens may come next. A matcher is one flat
 * block, which may be copied. All work is done in a workspace, which caches what it learns for all the
 * matchers that use it, within a fixed size. One thread at a time uses a workspace, and nothing allocates.
 *     pl_matcher *m = pl_matcher_start(malloc(pl_matcher_bytes(grammar)), grammar);
 *     while (pl_matcher_fill_mask(m, workspace, mask) == PL_MATCH_OK)
 *         pl_matcher_accept(m, workspace, sample(mask));   // or end, if pl_matcher_may_end(m) */
#pragma once

#include "coordinator/grammar/terms.h"
#include "coordinator/grammar/vocabulary.h"

typedef struct pl_matcher pl_matcher;
typedef struct pl_workspace pl_workspace;

typedef enum {
    PL_MATCH_OK,
    PL_MATCH_REJECTED, /* The grammar does not allow it, or from a mask, allows no token. */
    PL_MATCH_TOO_DEEP, /* The text is nested too deeply, or can be read in too many ways, to be followed. */
} pl_match;

/* The vocabulary is borrowed. It may be NULL if only texts are to be matched. `streams` is how many matchers
 * are expected to take turns, and sets only the size of the caches. */
pl_workspace *pl_workspace_create(const pl_vocabulary *vocabulary, uint32_t streams, pl_status *st);
void pl_workspace_free(pl_workspace *w);
size_t pl_workspace_host_bytes(uint32_t token_count,
                               uint32_t streams); /* all that pl_workspace_create allocates */

size_t pl_matcher_bytes(const pl_grammar *g); /* a multiple of 8, and at most PL_MAX_MATCHER_BYTES */
#define PL_MAX_MATCHER_BYTES ((size_t)64 << 10)
/* `block` is aligned to 8 bytes. The grammar is borrowed. */
pl_matcher *pl_matcher_start(void *block, const pl_grammar *g);

/* These leave the matcher as it was unless they give PL_MATCH_OK. A text stands for ordinary tokens. */
pl_match pl_matcher_accept(pl_matcher *m, pl_workspace *w, int32_t token);
pl_match pl_matcher_accept_text(pl_matcher *m, pl_workspace *w, pl_slice text);

/* Whether the text so far is one of the grammar's. */
bool pl_matcher_may_end(const pl_matcher *m);

/* Writes a bit for each of the vocabulary's ids, the lowest bit of a word first: 1 if the token's text can
 * come next. The bits that fill the last word are 0. End tokens are for the caller to set or clear, by
 * pl_matcher_may_end. PL_MATCH_REJECTED means that every bit is 0. */
pl_match pl_matcher_fill_mask(pl_matcher *m, pl_workspace *w, uint32_t *mask);

/* Some tokenizers take the space off a message's first token. For each ordinary token in the mask `tokens`,
 * this sets the bit in `mask` by the text that it has there (tokenizer.h), which may be empty. */
pl_match pl_matcher_judge_openings(pl_matcher *m, pl_workspace *w, const uint32_t *tokens, uint32_t *mask);
