/* window.h: the pages of windowed layers, which a sequence holds only while its window covers them. Private
 * to the scheduler.
 *
 * A sequence reserves a share of the pool as it takes main pages, one for one up to a pl_window_share. So
 * taking a window page never fails, and only the shares can run short. A full one stays in the cache, under
 * the serial of the main page with the same tokens, until it is taken again. Without such a pool, nothing
 * here has any effect. */
#pragma once

#include "coordinator/scheduler/pages.h"
#include "coordinator/scheduler/scheduler.h"

typedef struct {
    pl_pages main, windows;
    uint32_t window;
    uint32_t share, free_shares; /* in pages */
} pl_pools;

void pl_pools_carve(pl_arena *a, const pl_sched_config *config, pl_pools *pools);

static inline uint32_t pl_window_share_for(const pl_pools *pools, uint32_t main_pages) {
    return PL_MIN(main_pages, pools->share);
}

/* The first page that the row at `position` needs. */
static inline uint32_t pl_window_first_page(const pl_pools *pools, uint32_t position) {
    return pl_window_start(position, pools->window) / PL_PAGE_TOKENS;
}

bool pl_window_is_cached(const pl_pools *pools, uint32_t main_page);

/* Drops the pages that the next row does not need, and holds those of the cache that it does. */
void pl_window_catch_up(pl_sequence *seq, pl_pools *pools);
void pl_window_rewind(pl_sequence *seq, pl_pools *pools); /* drops a page that is not full */
void pl_window_extend(pl_sequence *seq, pl_pools *pools); /* takes pages for the rows just placed */
/* Once the main page at `index` is in the cache. */
void pl_window_publish(const pl_sequence *seq, pl_pools *pools, uint32_t index, uint64_t ready_step);
void pl_window_drop(pl_sequence *seq, pl_pools *pools);
