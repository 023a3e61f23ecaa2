#include "coordinator/scheduler/sequence.h"

#include "common/base/size.h"

static pl_page_key key_of(const pl_sequence *seq, uint32_t index, uint32_t parent) {
    pl_page_key key = {.scope = seq->cache_scope, .parent = parent};
    for (uint32_t i = 0; i < PL_PAGE_TOKENS; i++)
        key.tokens[i] = pl_sequence_token(seq, index * PL_PAGE_TOKENS + i);
    return key;
}

static pl_page_key first_private_key(const pl_sequence *seq) {
    uint32_t index = seq->progress.shared_pages;
    return key_of(seq, index, index > 0 ? seq->pages[index - 1] : PL_NO_PAGE);
}

/* The row before position `scheduled` must run, and every token before that row is known. */
static uint32_t skippable_pages(const pl_sequence *seq) {
    return (seq->progress.scheduled - 1) / PL_PAGE_TOKENS;
}

static uint32_t full_pages(const pl_sequence *seq) {
    uint32_t known = pl_sequence_known_tokens(seq);
    return PL_MIN(seq->progress.computed, known) / PL_PAGE_TOKENS;
}

uint32_t pl_sequence_missing_pages(const pl_sequence *seq) {
    return (uint32_t)pl_ceil_div(pl_sequence_rows(seq), PL_PAGE_TOKENS) - seq->progress.page_count;
}

uint32_t pl_sequence_admission_pages(const pl_sequence *seq, const pl_pages *pool) {
    uint32_t needed = pl_sequence_missing_pages(seq);
    uint32_t page = PL_NO_PAGE;
    for (uint32_t i = 0; i < skippable_pages(seq); i++) {
        pl_page_key key = key_of(seq, i, page);
        page = pl_pages_find(pool, &key);
        if (page == PL_NO_PAGE || !pl_pages_is_held(pool, page)) break;
        needed--;
    }
    return needed;
}

void pl_sequence_take_pages(pl_sequence *seq, pl_pages *pool) {
    for (uint32_t n = pl_sequence_missing_pages(seq); n > 0; n--)
        seq->pages[seq->progress.page_count++] = pl_pages_take(pool);
}

void pl_sequence_drop_pages(pl_sequence *seq, pl_pages *pool) {
    pl_progress *p = &seq->progress;
    while (p->page_count > 0) pl_pages_drop(pool, seq->pages[--p->page_count]);
    p->shared_pages = 0;
    p->computed = 0;
}

/* Puts the cache's page in place of the sequence's first private one, if the cache has it. */
static bool adopt_cached_page(pl_sequence *seq, pl_pages *pool) {
    pl_progress *p = &seq->progress;
    pl_page_key key = first_private_key(seq);
    uint32_t page = pl_pages_find(pool, &key);
    if (page == PL_NO_PAGE) return false;
    pl_pages_hold(pool, page);
    if (p->shared_pages < p->page_count) {
        pl_pages_drop(pool, seq->pages[p->shared_pages]);
    } else {
        p->page_count++;
    }
    seq->pages[p->shared_pages++] = page;
    uint64_t ready_step = pl_pages_ready_step(pool, page);
    p->ready_step = PL_MAX(p->ready_step, ready_step);
    return true;
}

void pl_sequence_skip_cached(pl_sequence *seq, pl_pages *pool) {
    pl_progress *p = &seq->progress;
    if (p->computed != p->shared_pages * PL_PAGE_TOKENS) return;
    while (p->shared_pages < skippable_pages(seq) && adopt_cached_page(seq, pool))
        p->computed += PL_PAGE_TOKENS;
}

void pl_sequence_publish(pl_sequence *seq, pl_pages *pool, uint64_t ready_step) {
    pl_progress *p = &seq->progress;
    while (p->shared_pages < full_pages(seq)) {
        pl_page_key key = first_private_key(seq);
        if (pl_pages_find(pool, &key) != PL_NO_PAGE) return;
        pl_pages_publish(pool, seq->pages[p->shared_pages++], &key, ready_step);
    }
}

void pl_sequence_merge(pl_sequence *seq, pl_pages *pool) {
    do {
        pl_sequence_publish(seq, pool, 0);
    } while (seq->progress.shared_pages < full_pages(seq) && adopt_cached_page(seq, pool));
}
