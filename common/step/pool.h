/* pool.h: the kinds of cache. A pool is a range of page numbers, and a rule for which of a sequence's tokens
 * its pages keep. Each sublayer that caches has its own memory for every page of one pool, so a sequence
 * needs one page table for each pool, however many layers there are. */
#pragma once

#include <stdint.h>

#include "common/base/portable.h"

PL_BEGIN_C

#define PL_PAGE_TOKENS 16 /* tokens in a page */
#define PL_MAX_POOLS 3

/* The main pool keeps every token. It exists even if no sublayer uses it, because its pages name a sequence's
 * prefixes, and record its tokens for the penalties. */
#define PL_MAIN_POOL 0U

/* The state pool's pages are slots, each with all that a sequence's recurrent sublayers remember. A span
 * names its own slots, so a step has no rows or page tables for this pool. */
#define PL_STATE_POOL (PL_MAX_POOLS - 1U)

typedef enum { PL_KEEPS_EVERY_TOKEN, PL_KEEPS_WINDOW, PL_KEEPS_STATE } pl_keeps;

typedef struct {
    pl_keeps keeps;
    uint32_t window; /* the tokens that a row sees, its own included; 0 where every token is kept */
} pl_cache_pool;

/* The first position that a row sees. A window of 0 is none. */
PL_INLINE uint32_t pl_window_start(uint32_t position, uint32_t window) {
    return window > 0 && position >= window ? position + 1 - window : 0;
}

/* The most pages that one sequence holds in a window's pool between steps. */
static inline uint32_t pl_window_share(uint32_t window) {
    return (window + PL_PAGE_TOKENS - 2) / PL_PAGE_TOKENS + 2;
}

/* The pages beyond their shares that the sequences of one step may hold together. */
static inline uint32_t pl_window_slack(uint32_t max_rows) {
    return max_rows / PL_PAGE_TOKENS;
}

/* How many pools need page tables: all up to the last that has pages. */
static inline uint32_t pl_pools_in_use(const uint32_t page_counts[PL_MAX_POOLS]) {
    uint32_t count = PL_STATE_POOL;
    while (count > 1 && page_counts[count - 1] == 0) count--;
    return count;
}

PL_END_C
