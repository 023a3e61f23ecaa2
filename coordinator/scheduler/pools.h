/* pools.h: the pages of every cache pool, and the rules for those that keep only a window. Private to the
 * scheduler.
 *
 * The main pool has a page for all of a sequence's tokens, and sequence.h manages those. In any other pool a
 * sequence holds pages only while its window covers them. It reserves a share of that pool as it takes main
 * pages, one for one up to pl_window_share. So taking a window's page never fails, and only the shares can
 * run short. A full page stays in the cache, under the serial of the main page with the same tokens, until it
 * is taken again.
 *
 * The pl_windows functions act on every window's pool, and do nothing if there is none. A sequence with pages
 * also has a slot of the state pool, if there is one, and saving.h has the rules for that. */
#pragma once

#include "common/base/size.h"
#include "coordinator/scheduler/pages.h"
#include "coordinator/scheduler/scheduler.h"

typedef struct {
    uint32_t index; /* among the model's pools */
    pl_pages pages;
    uint32_t window;
    uint32_t share, all_shares, free_shares; /* in pages */
} pl_window_pool;

typedef struct {
    pl_pages main;
    pl_window_pool windows[PL_STATE_POOL - 1];
    uint32_t window_count;
    pl_slots states;
} pl_pools;

#define PL_FOR_EACH_WINDOW(pool, pools)                                                                      \
    for (__typeof__ (&(pools)->windows[0])(pool) = (pools)->windows;                                         \
         (pool) < (pools)->windows + (pools)->window_count; (pool)++)

void pl_pools_carve(pl_arena *a, const pl_sched_config *config, pl_pools *pools);
void pl_pools_forget(pl_pools *pools); /* empties the cache; nobody may hold a page */

/* A template may change so many of a prompt's last tokens when it renders the next turn. */
#define PL_REWRITTEN_TOKENS 16

/* The full pages of its prompt that the conversation's next turn is sure to start with. */
static inline uint32_t pl_lasting_prompt_pages(const pl_sequence *seq) {
    return (uint32_t)pl_sub(seq->prompt_tokens, PL_REWRITTEN_TOKENS) / PL_PAGE_TOKENS;
}

/* Lets go of the slot, if it is one, and leaves PL_NO_SLOT in its place. */
static inline void pl_drop_slot(pl_pools *pools, uint32_t *slot) {
    if (*slot != PL_NO_SLOT) pl_slots_drop(&pools->states, *slot);
    *slot = PL_NO_SLOT;
}

static inline uint32_t pl_window_share_for(const pl_window_pool *pool, uint32_t main_pages) {
    return PL_MIN(main_pages, pool->share);
}

/* The first page that the row at `position` needs. */
static inline uint32_t pl_window_first_page(const pl_window_pool *pool, uint32_t position) {
    return pl_window_start(position, pool->window) / PL_PAGE_TOKENS;
}

/* Whether the pool has the page with the same tokens as a main page. */
bool pl_window_is_cached(const pl_pools *pools, const pl_window_pool *pool, uint32_t main_page);

/* Drops the pages that the next row does not need, and holds those of the cache that it does. */
void pl_windows_catch_up(pl_sequence *seq, pl_pools *pools);
void pl_windows_rewind(pl_sequence *seq, pl_pools *pools); /* drops a page that is not full */
void pl_windows_extend(pl_sequence *seq, pl_pools *pools); /* takes pages for the rows just placed */
/* Publishes the pages at `index`, once the main page there is in the cache. */
void pl_windows_publish(const pl_sequence *seq, pl_pools *pools, uint32_t index, uint64_t ready_step);
void pl_windows_drop(pl_sequence *seq, pl_pools *pools);
