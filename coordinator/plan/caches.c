#include "coordinator/plan/caches.h"

#include <math.h>

#include "common/layout/shape.h"

enum {
    ROUND_SEQUENCES = 8,
    IDLE_CONVERSATIONS = 8,    /* whose saved states are worth their room, however few sequences run */
    ASKED_SEQUENCES_PARTS = 3, /* to seat --max-num-seqs, state may take so many times the KV's bytes */
};

size_t pl_pool_page_bytes(const pl_plan *plan, uint32_t pool) {
    const pl_settings *s = &plan->settings;
    const pl_shape shape = {.device = s->device, .kv_dtype = s->kv_dtype};
    size_t bytes = 0;
    for (uint32_t i = 0; i < s->model.sublayer_count; i++) {
        const pl_sublayer *sublayer = &s->model.sublayers[i];
        if (sublayer->pool != pool) continue;
        size_t uses = pl_sublayer_uses(&s->model, sublayer);
        for (const pl_rank_plan *rank = plan->ranks; rank < plan->ranks + s->ranks; rank++)
            bytes =
                pl_add(bytes, pl_mul(uses, pl_sublayer_page_bytes(&shape, sublayer, rank->shard.ranges[i])));
    }
    return bytes;
}

uint32_t pl_cached_layers(const pl_model *m) {
    uint32_t layers = 0;
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) layers += pl_pool_layers(m, pool);
    return layers;
}

/* Short sequences run out of windows or slots, and long ones of main pages. So another pool gets enough for
 * one sequence, and beyond that as many bytes as these main pages have. That serves both loads at least half
 * as well as the best division for either. The main pool's first context is left out, but only half of one
 * that was left open, which could otherwise take all of the memory and leave room for a single request. */
static double matched_pages(const pl_settings *s, const pl_settings *asked) {
    double context = (double)pl_ceil_div(s->max_model_len, PL_PAGE_TOKENS);
    return fmax(s->page_counts[PL_MAIN_POOL] - (asked->max_model_len ? context : context / 2), 0);
}

/* It has at least a window for each context that the main pool holds. If it comes to as many pages as the
 * main pool has, it gets none, and its layers use the main pool. */
uint32_t pl_window_pages(const pl_plan *plan, const pl_settings *asked, uint32_t pool) {
    const pl_settings *s = &plan->settings;
    double share = pl_window_share(s->model.pools[pool].window);
    double contexts = s->page_counts[PL_MAIN_POOL] / (double)pl_ceil_div(s->max_model_len, PL_PAGE_TOKENS);
    double ratio = (double)pl_pool_page_bytes(plan, PL_MAIN_POOL) / (double)pl_pool_page_bytes(plan, pool);
    double shares =
        fmin(fmax(share + ratio * matched_pages(s, asked), share * contexts), share * s->max_spans);
    double pages = shares + pl_window_slack(s->max_rows);
    return pages < s->page_counts[PL_MAIN_POOL] ? (uint32_t)pages : 0;
}

uint32_t pl_least_slots(const pl_settings *s) {
    return pl_model_has_state(&s->model) ? 1 + PL_SPARE_STATES : 0;
}

/* Each running sequence has its own state, and the one that its prompt saved. */
uint32_t pl_useful_slots(const pl_settings *s) {
    return pl_model_has_state(&s->model) ? 2 * s->max_spans + PL_SPARE_STATES + IDLE_CONVERSATIONS : 0;
}

uint32_t pl_balanced_slots(const pl_plan *plan, const pl_settings *asked) {
    const pl_settings *s = &plan->settings;
    if (!pl_model_has_state(&s->model)) return 0;
    double page_bytes = (double)pl_pool_page_bytes(plan, PL_MAIN_POOL) +
                        (double)(s->ranks * sizeof(int32_t[PL_PAGE_TOKENS])); /* its tokens' ids */
    double slots_per_page = page_bytes / (double)pl_pool_page_bytes(plan, PL_STATE_POOL);
    double pages = s->page_counts[PL_MAIN_POOL];
    double more = slots_per_page * matched_pages(s, asked);
    if (asked->max_spans)
        more = fmax(more, fmin(asked->max_spans - 1, ASKED_SEQUENCES_PARTS * slots_per_page * pages));
    return (uint32_t)fmin(pl_least_slots(s) + more, pl_useful_slots(s));
}

uint32_t pl_most_sequences(const pl_settings *s) {
    if (!pl_model_has_state(&s->model)) return s->max_spans;
    return PL_MIN(s->page_counts[PL_STATE_POOL] - PL_SPARE_STATES, s->max_spans);
}

/* Under a full load, a third of the slots are left for saved states and suspended sequences. The number is
 * round, so that a little more or less free memory does not change the step for which kernels were chosen. */
uint32_t pl_comfortable_sequences(const pl_settings *s) {
    if (!pl_model_has_state(&s->model)) return s->max_spans;
    uint32_t sequences = s->page_counts[PL_STATE_POOL] * 2 / 3;
    if (sequences > 2 * ROUND_SEQUENCES) sequences -= sequences % ROUND_SEQUENCES;
    return PL_MIN(sequences, pl_most_sequences(s));
}
