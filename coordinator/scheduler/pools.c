#include "coordinator/scheduler/pools.h"

#include "common/base/status.h"

void pl_pools_carve(pl_arena *a, const pl_sched_config *config, pl_pools *pools) {
    *pools = (pl_pools){0};
    pl_pages_carve(a, config->page_counts[PL_MAIN_POOL], config->hash_seed, &pools->main);
    pl_slots_carve(a, config->page_counts[PL_STATE_POOL], pools->main.count, &pools->states);
    for (uint32_t index = 0; index < PL_STATE_POOL; index++) {
        uint32_t count = config->page_counts[index], slack = pl_window_slack(config->max_rows);
        if (index == PL_MAIN_POOL || count == 0) continue;
        uint32_t window = config->pools[index].window;
        PL_ASSERT(config->pools[index].keeps == PL_KEEPS_WINDOW && count >= pl_window_share(window) + slack);
        pl_window_pool *pool = &pools->windows[pools->window_count++];
        *pool = (pl_window_pool){.index = index,
                                 .window = window,
                                 .share = pl_window_share(window),
                                 .all_shares = count - slack,
                                 .free_shares = count - slack};
        pl_pages_carve(a, count, config->hash_seed, &pool->pages);
    }
}

void pl_pools_forget(pl_pools *pools) {
    pl_pages_forget(&pools->main);
    pl_slots_forget(&pools->states);
    PL_FOR_EACH_WINDOW(pool, pools) pl_pages_forget(&pool->pages);
}

static pl_page_key key_for(const pl_pools *pools, uint32_t main_page) {
    return (pl_page_key){.scope.words = {pl_pages_serial(&pools->main, main_page)}, .parent = PL_NO_PAGE};
}

static uint32_t find(const pl_pools *pools, const pl_window_pool *pool, uint32_t main_page) {
    pl_page_key key = key_for(pools, main_page);
    return pl_pages_find(&pool->pages, &key);
}

bool pl_window_is_cached(const pl_pools *pools, const pl_window_pool *pool, uint32_t main_page) {
    return find(pools, pool, main_page) != PL_NO_PAGE;
}

/* A later request is likely to resume where this one did, or near the end of its prompt. The windows there
 * must outlast the pages of a long prompt or reply, which would otherwise flush the whole pool. */
static bool is_likely_wanted(const pl_sequence *seq, const pl_window_pool *pool, uint32_t index) {
    uint32_t position = index * PL_PAGE_TOKENS;
    return position < seq->progress.cached_tokens ||
           (position < seq->prompt_tokens &&
            index >= pl_window_first_page(pool, pl_lasting_prompt_pages(seq) * PL_PAGE_TOKENS));
}

static void pass_before(pl_sequence *seq, pl_window_pool *pool, uint32_t first) {
    pl_held_pages *held = &seq->progress.held[pool->index];
    for (uint32_t i = held->first; i < PL_MIN(first, held->end); i++)
        (is_likely_wanted(seq, pool, i) ? pl_pages_drop : pl_pages_pass)(&pool->pages,
                                                                         seq->pages[pool->index][i]);
    held->first = first;
    held->end = PL_MAX(held->end, first);
}

void pl_windows_catch_up(pl_sequence *seq, pl_pools *pools) {
    pl_sequence_progress *p = &seq->progress;
    PL_FOR_EACH_WINDOW(pool, pools) {
        pass_before(seq, pool, pl_window_first_page(pool, p->computed));
        for (pl_held_pages *held = &p->held[pool->index]; held->end * PL_PAGE_TOKENS < p->computed;
             held->end++) {
            uint32_t page = find(pools, pool, seq->pages[PL_MAIN_POOL][held->end]);
            PL_ASSERT(page != PL_NO_PAGE);
            seq->pages[pool->index][held->end] = page;
            pl_pages_hold(&pool->pages, page);
            uint64_t ready_step = pl_pages_ready_step(&pool->pages, page);
            p->ready_step = PL_MAX(p->ready_step, ready_step);
        }
    }
}

void pl_windows_rewind(pl_sequence *seq, pl_pools *pools) {
    PL_FOR_EACH_WINDOW(pool, pools) {
        pl_held_pages *held = &seq->progress.held[pool->index];
        while (held->end > PL_MAX(held->first, seq->progress.computed / PL_PAGE_TOKENS))
            pl_pages_drop(&pool->pages, seq->pages[pool->index][--held->end]);
    }
}

void pl_windows_extend(pl_sequence *seq, pl_pools *pools) {
    PL_FOR_EACH_WINDOW(pool, pools) {
        pl_held_pages *held = &seq->progress.held[pool->index];
        while (held->end * PL_PAGE_TOKENS < seq->progress.computed)
            seq->pages[pool->index][held->end++] = pl_pages_take(&pool->pages);
    }
}

void pl_windows_publish(const pl_sequence *seq, pl_pools *pools, uint32_t index, uint64_t ready_step) {
    uint32_t main_page = seq->pages[PL_MAIN_POOL][index];
    PL_FOR_EACH_WINDOW(pool, pools) {
        if (index < seq->progress.held[pool->index].first || pl_window_is_cached(pools, pool, main_page))
            continue;
        pl_page_key key = key_for(pools, main_page);
        pl_pages_publish(&pool->pages, seq->pages[pool->index][index], &key, ready_step);
    }
}

void pl_windows_drop(pl_sequence *seq, pl_pools *pools) {
    PL_FOR_EACH_WINDOW(pool, pools) {
        pl_held_pages *held = &seq->progress.held[pool->index];
        for (uint32_t i = held->first; i < held->end; i++)
            pl_pages_drop(&pool->pages, seq->pages[pool->index][i]);
        *held = (pl_held_pages){0};
    }
}
