#include "coordinator/scheduler/window.h"

#include "common/base/status.h"

void pl_pools_carve(pl_arena *a, const pl_sched_config *config, pl_pools *pools) {
    *pools = (pl_pools){0};
    pl_pages_carve(a, config->page_count, config->hash_seed, &pools->main);
    if (config->window_page_count == 0) return;
    pl_pages_carve(a, config->window_page_count, config->hash_seed, &pools->windows);
    pools->window = config->window;
    pools->share = pl_window_share(config->window);
    PL_ASSERT(config->window_page_count >= pools->share + pl_window_slack(config->max_rows));
    pools->free_shares = config->window_page_count - pl_window_slack(config->max_rows);
}

static pl_page_key key_for(const pl_pools *pools, uint32_t main_page) {
    return (pl_page_key){.scope.words = {pl_pages_serial(&pools->main, main_page)}, .parent = PL_NO_PAGE};
}

static uint32_t find(const pl_pools *pools, uint32_t main_page) {
    pl_page_key key = key_for(pools, main_page);
    return pl_pages_find(&pools->windows, &key);
}

bool pl_window_is_cached(const pl_pools *pools, uint32_t main_page) {
    return pools->window == 0 || find(pools, main_page) != PL_NO_PAGE;
}

static void drop_before(pl_sequence *seq, pl_pools *pools, uint32_t first) {
    pl_progress *p = &seq->progress;
    for (uint32_t i = p->window_first; i < PL_MIN(first, p->window_end); i++)
        pl_pages_drop(&pools->windows, seq->window_pages[i]);
    p->window_first = first;
    p->window_end = PL_MAX(p->window_end, first);
}

void pl_window_catch_up(pl_sequence *seq, pl_pools *pools) {
    pl_progress *p = &seq->progress;
    if (pools->window == 0) return;
    drop_before(seq, pools, pl_window_first_page(pools, p->computed));
    for (; p->window_end * PL_PAGE_TOKENS < p->computed; p->window_end++) {
        uint32_t page = seq->window_pages[p->window_end] = find(pools, seq->pages[p->window_end]);
        PL_ASSERT(page != PL_NO_PAGE);
        pl_pages_hold(&pools->windows, page);
        uint64_t ready_step = pl_pages_ready_step(&pools->windows, page);
        p->ready_step = PL_MAX(p->ready_step, ready_step);
    }
}

void pl_window_rewind(pl_sequence *seq, pl_pools *pools) {
    pl_progress *p = &seq->progress;
    while (p->window_end > PL_MAX(p->window_first, p->computed / PL_PAGE_TOKENS))
        pl_pages_drop(&pools->windows, seq->window_pages[--p->window_end]);
}

void pl_window_extend(pl_sequence *seq, pl_pools *pools) {
    pl_progress *p = &seq->progress;
    while (pools->window > 0 && p->window_end * PL_PAGE_TOKENS < p->computed)
        seq->window_pages[p->window_end++] = pl_pages_take(&pools->windows);
}

void pl_window_publish(const pl_sequence *seq, pl_pools *pools, uint32_t index, uint64_t ready_step) {
    if (index < seq->progress.window_first || pl_window_is_cached(pools, seq->pages[index])) return;
    pl_page_key key = key_for(pools, seq->pages[index]);
    pl_pages_publish(&pools->windows, seq->window_pages[index], &key, ready_step);
}

void pl_window_drop(pl_sequence *seq, pl_pools *pools) {
    drop_before(seq, pools, seq->progress.window_end);
    seq->progress.window_first = seq->progress.window_end = 0;
}
