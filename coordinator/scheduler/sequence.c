#include "coordinator/scheduler/sequence.h"

#include "common/base/size.h"

static pl_page_key key_of(const pl_sequence *seq, uint32_t index, uint32_t parent) {
    pl_page_key key = {.scope = seq->cache_scope, .rope = seq->progress.rope, .parent = parent};
    for (uint32_t i = 0; i < PL_PAGE_TOKENS; i++)
        key.tokens[i] = pl_sequence_token(seq, index * PL_PAGE_TOKENS + i);
    return key;
}

static pl_page_key first_private_key(const pl_sequence *seq) {
    uint32_t index = seq->progress.shared_pages;
    return key_of(seq, index, index > 0 ? seq->pages[PL_MAIN_POOL][index - 1] : PL_NO_PAGE);
}

/* The row before position `scheduled` must run, and a page can be looked up only if its tokens are known. */
static uint32_t skippable_pages(const pl_sequence *seq) {
    uint32_t known = pl_sequence_known_tokens(seq);
    return PL_MIN(seq->progress.scheduled - 1, known) / PL_PAGE_TOKENS;
}

static uint32_t full_pages(const pl_sequence *seq) {
    uint32_t known = pl_sequence_known_tokens(seq);
    return PL_MIN(seq->progress.computed, known) / PL_PAGE_TOKENS;
}

uint32_t pl_sequence_missing_pages(const pl_sequence *seq) {
    return (uint32_t)pl_ceil_div(pl_sequence_rows(seq), PL_PAGE_TOKENS) - seq->progress.page_count;
}

uint32_t pl_sequence_missing_share(const pl_sequence *seq, const pl_window_pool *pool) {
    uint32_t pages = seq->progress.page_count;
    return pl_window_share_for(pool, pages + pl_sequence_missing_pages(seq)) -
           pl_window_share_for(pool, pages);
}

uint32_t pl_sequence_cached_page(const pl_sequence *seq, const pl_pools *pools, uint32_t index) {
    uint32_t shared = seq->progress.shared_pages;
    if (index < shared) return seq->pages[PL_MAIN_POOL][index];
    if (index >= pl_sequence_known_tokens(seq) / PL_PAGE_TOKENS) return PL_NO_PAGE;
    pl_page_key key = first_private_key(seq);
    uint32_t page = pl_pages_find(&pools->main, &key);
    for (uint32_t i = shared + 1; i <= index && page != PL_NO_PAGE; i++) {
        key = key_of(seq, i, page);
        page = pl_pages_find(&pools->main, &key);
    }
    return page;
}

/* To start after a page, the cache must have all those up to it that the sequence lacks in the main pool, the
 * window that ends there in each window's pool, and the state after it. */
static pl_cache_match match_cache(const pl_sequence *seq, const pl_pools *pools) {
    uint32_t shared = seq->progress.shared_pages;
    pl_cache_match match = {.pages = shared, .usable = shared};
    uint32_t page = shared > 0 ? seq->pages[PL_MAIN_POOL][shared - 1] : PL_NO_PAGE;
    uint32_t unbroken_from[PL_MAX_POOLS]; /* where each pool's present run of cached pages starts */
    PL_FOR_EACH_WINDOW(pool, pools) unbroken_from[pool->index] = seq->progress.held[pool->index].first;
    for (uint32_t i = shared; i < skippable_pages(seq); i++) {
        pl_page_key key = key_of(seq, i, page);
        page = pl_pages_find(&pools->main, &key);
        if (page == PL_NO_PAGE) break;
        match.pages = i + 1;
        match.parts = pl_pages_has_child(&pools->main, page);
        bool is_usable = pools->states.count == 0 || pl_slots_find(&pools->states, page) != PL_NO_SLOT;
        PL_FOR_EACH_WINDOW(pool, pools) {
            if (!pl_window_is_cached(pools, pool, page)) unbroken_from[pool->index] = i + 1;
            is_usable &= unbroken_from[pool->index] <= pl_window_first_page(pool, (i + 1) * PL_PAGE_TOKENS);
        }
        if (is_usable) match.usable = i + 1;
    }
    return match;
}

uint32_t pl_sequence_admission_pages(const pl_sequence *seq, const pl_pools *pools) {
    uint32_t needed = pl_sequence_missing_pages(seq);
    uint32_t page = PL_NO_PAGE;
    for (uint32_t i = 0, cached = match_cache(seq, pools).usable; i < cached; i++) {
        pl_page_key key = key_of(seq, i, page);
        page = pl_pages_find(&pools->main, &key);
        if (pl_pages_holders(&pools->main, page) == 0) break;
        needed--;
    }
    return needed;
}

uint32_t pl_sequence_uncached_rows(const pl_sequence *seq, const pl_pools *pools) {
    return pl_sequence_rows(seq) - match_cache(seq, pools).usable * PL_PAGE_TOKENS;
}

/* Whoever holds a page holds those before it, so the pages with other holders come first. */
uint32_t pl_sequence_common_pages(const pl_sequence *seq, const pl_pools *pools) {
    uint32_t low = 0, high = seq->progress.shared_pages;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (pl_pages_holders(&pools->main, seq->pages[PL_MAIN_POOL][middle]) > 1) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static void set_page_count(pl_sequence *seq, pl_pools *pools, uint32_t count) {
    PL_FOR_EACH_WINDOW(pool, pools) {
        pool->free_shares +=
            pl_window_share_for(pool, seq->progress.page_count) - pl_window_share_for(pool, count);
    }
    seq->progress.page_count = count;
}

void pl_sequence_take_pages(pl_sequence *seq, pl_pools *pools) {
    uint32_t first = seq->progress.page_count;
    set_page_count(seq, pools, first + pl_sequence_missing_pages(seq));
    for (uint32_t i = first; i < seq->progress.page_count; i++) {
        seq->pages[PL_MAIN_POOL][i] = pl_pages_take(&pools->main);
        pl_slots_forget_page(&pools->states, seq->pages[PL_MAIN_POOL][i]);
    }
    if (pl_sequence_lacks_slot(seq, pools))
        seq->progress.slots.own = pl_slots_take(&pools->states, PL_UNSAVED_STATE);
}

void pl_sequence_drop_pages(pl_sequence *seq, pl_pools *pools) {
    pl_sequence_progress *p = &seq->progress;
    pl_windows_drop(seq, pools);
    pl_drop_slot(pools, &p->slots.source);
    pl_drop_slot(pools, &p->slots.saved);
    pl_drop_slot(pools, &p->slots.own);
    p->slots = PL_NO_SLOTS;
    for (uint32_t i = p->page_count; i-- > 0;) pl_pages_drop(&pools->main, seq->pages[PL_MAIN_POOL][i]);
    set_page_count(seq, pools, 0);
    p->shared_pages = 0;
    p->computed = 0;
}

/* Puts the cache's page in place of the sequence's first private one, if the cache has it. */
static bool adopt_cached_page(pl_sequence *seq, pl_pools *pools) {
    pl_sequence_progress *p = &seq->progress;
    pl_page_key key = first_private_key(seq);
    uint32_t page = pl_pages_find(&pools->main, &key);
    if (page == PL_NO_PAGE) return false;
    pl_pages_hold(&pools->main, page);
    if (p->shared_pages < p->page_count) {
        pl_pages_drop(&pools->main, seq->pages[PL_MAIN_POOL][p->shared_pages]);
    } else {
        set_page_count(seq, pools, p->page_count + 1);
    }
    seq->pages[PL_MAIN_POOL][p->shared_pages++] = page;
    uint64_t ready_step = pl_pages_ready_step(&pools->main, page);
    p->ready_step = PL_MAX(p->ready_step, ready_step);
    return true;
}

static void adopt_saved_state(pl_sequence *seq, pl_pools *pools) {
    pl_sequence_progress *p = &seq->progress;
    pl_drop_slot(pools, &p->slots.source);
    p->slots.source = pl_slots_find(&pools->states, seq->pages[PL_MAIN_POOL][p->shared_pages - 1]);
    pl_slots_hold(&pools->states, p->slots.source);
    p->ready_step = PL_MAX(p->ready_step, pools->states.slots[p->slots.source].ready_step);
}

pl_cache_match pl_sequence_skip_cached(pl_sequence *seq, pl_pools *pools) {
    pl_sequence_progress *p = &seq->progress;
    if (p->computed / PL_PAGE_TOKENS != p->shared_pages) return (pl_cache_match){0};
    pl_cache_match match = match_cache(seq, pools);
    match.skipped = match.usable > p->shared_pages;
    if (!match.skipped) return match;
    pl_windows_rewind(seq, pools);
    while (p->shared_pages < match.usable && adopt_cached_page(seq, pools))
        p->computed = p->shared_pages * PL_PAGE_TOKENS;
    pl_windows_catch_up(seq, pools);
    if (pools->states.count > 0) adopt_saved_state(seq, pools);
    return match;
}

void pl_sequence_publish(pl_sequence *seq, pl_pools *pools, uint64_t ready_step) {
    pl_sequence_progress *p = &seq->progress;
    while (p->shared_pages < full_pages(seq)) {
        pl_page_key key = first_private_key(seq);
        if (pl_pages_find(&pools->main, &key) != PL_NO_PAGE) return;
        pl_pages_publish(&pools->main, seq->pages[PL_MAIN_POOL][p->shared_pages], &key, ready_step);
        pl_windows_publish(seq, pools, p->shared_pages++, ready_step);
    }
}

void pl_sequence_merge(pl_sequence *seq, pl_pools *pools) {
    pl_sequence_progress *p = &seq->progress;
    for (;;) {
        pl_sequence_publish(seq, pools, 0);
        if (p->shared_pages >= full_pages(seq) || !adopt_cached_page(seq, pools)) return;
        pl_windows_publish(seq, pools, p->shared_pages - 1, 0);
    }
}
