/* sequence.h: what one sequence has left to do, and how its page table meets the prefix cache. Private to
 * the scheduler. Row p reads token p and yields the result for position p + 1. */
#pragma once

#include "coordinator/scheduler/pools.h"

static inline uint32_t pl_sequence_end(const pl_sequence *seq) {
    return seq->prompt_tokens + seq->max_tokens;
}

static inline uint32_t pl_sequence_known_tokens(const pl_sequence *seq) {
    return PL_MAX(seq->prompt_tokens, seq->progress.received);
}

static inline int32_t pl_sequence_token(const pl_sequence *seq, uint32_t position) {
    return position < seq->prompt_tokens ? seq->prompt[position] : seq->output[position - seq->prompt_tokens];
}

/* The rows, from position 0, whose tokens are known or pending. The last token of all needs none. */
static inline uint32_t pl_sequence_rows(const pl_sequence *seq) {
    uint32_t tokens = PL_MAX(seq->prompt_tokens, seq->progress.scheduled);
    return PL_MIN(tokens, pl_sequence_end(seq) - 1);
}

static inline bool pl_sequence_may_yield(const pl_sequence *seq) {
    return seq->progress.scheduled < PL_MIN(seq->progress.horizon, pl_sequence_end(seq));
}

/* The table for its next result. A prompt is scored with the table for the whole of it. */
static inline uint32_t pl_sequence_rope(const pl_sequence *seq, uint32_t short_rope_tokens) {
    return short_rope_tokens > 0 && PL_MAX(seq->prompt_tokens, seq->progress.scheduled) > short_rope_tokens;
}

static inline const pl_bias_list *pl_sequence_biases(const pl_sequence *seq, uint32_t position) {
    return position - seq->prompt_tokens < seq->min_tokens ? &seq->early_biases : &seq->biases;
}

static inline bool pl_sequence_lacks_slot(const pl_sequence *seq, const pl_pools *pools) {
    return pools->states.count > 0 && seq->progress.slots.own == PL_NO_SLOT;
}

/* How many more pages its rows need. */
uint32_t pl_sequence_missing_pages(const pl_sequence *seq);
/* How much more of a window's pool it must reserve with those. */
uint32_t pl_sequence_missing_share(const pl_sequence *seq, const pl_window_pool *pool);
/* The free pages that a sequence without any would use up, given what the cache holds. */
uint32_t pl_sequence_admission_pages(const pl_sequence *seq, const pl_pools *pools);
uint32_t pl_sequence_uncached_rows(const pl_sequence *seq, const pl_pools *pools); /* likewise, its rows */
uint32_t pl_sequence_common_pages(const pl_sequence *seq, const pl_pools *pools);  /* that others hold too */
/* Takes the missing ones, and with the first of them a slot for its state. They must be free. */
void pl_sequence_take_pages(pl_sequence *seq, pl_pools *pools);
void pl_sequence_drop_pages(pl_sequence *seq, pl_pools *pools);

/* The cache's main page with the same tokens as its page at `index`, or PL_NO_PAGE. */
uint32_t pl_sequence_cached_page(const pl_sequence *seq, const pl_pools *pools, uint32_t index);

/* How far the cache has a sequence's pages. */
typedef struct {
    uint32_t pages;  /* in the main pool */
    uint32_t usable; /* the most of those at whose end the windows and the state are cached too */
    bool parts;      /* the cache goes on from `pages` with other tokens */
    bool skipped;    /* the sequence has now moved on to `usable` */
} pl_cache_match;

/* Passes over the pages that the cache holds, short of any row whose result is still wanted. The
 * sequence must not be in the step that is being formed. */
pl_cache_match pl_sequence_skip_cached(pl_sequence *seq, pl_pools *pools);
/* Publishes its newly full pages, up to one whose contents the cache holds already. */
void pl_sequence_publish(pl_sequence *seq, pl_pools *pools, uint64_t ready_step);
/* Publishes them all, trading each duplicate for the cache's page. Not while a step is being formed,
 * since that step could both fill the duplicate and give it to another sequence. */
void pl_sequence_merge(pl_sequence *seq, pl_pools *pools);
