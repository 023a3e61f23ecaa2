/* A state is as large as thousands of tokens of KV, so a sequence saves only where a later request is likely
 * to resume: just before its prompt's end, where its prompt parts from a cached one, a step's rows before its
 * prompt's end, and as far as it has come. docs/scheduling.md says whom each of those serves. */
#include "coordinator/scheduler/saving.h"

#include "common/base/size.h"

enum {
    /* A state is not saved for fewer pages than these since the last one. */
    PROMPT_GAIN_PAGES = 2,
    GAIN_PAGES = 4,
};

typedef struct {
    uint32_t pages; /* after so many of the sequence's pages; 0 for nowhere */
    pl_state_kind kind;
} save_point;

/* The first place after `position` at which it saves a state however its rows are divided among steps. */
static save_point next_point(const pl_sequence *seq, const pl_step *step, uint32_t position) {
    const pl_sequence_slots *h = &seq->progress.slots;
    uint32_t prompt = pl_lasting_prompt_pages(seq), passed = position / PL_PAGE_TOKENS;
    uint32_t early = (uint32_t)pl_sub(prompt, pl_ceil_div(step->limit.rows, PL_PAGE_TOKENS));
    uint32_t covered = PL_MAX(h->start_pages, h->fork_pages);
    if (h->fork_pages > passed) return (save_point){.pages = h->fork_pages, .kind = PL_SHARED_STATE};
    if (early > passed && early >= covered + GAIN_PAGES)
        return (save_point){.pages = early, .kind = PL_PROGRESS_STATE};
    if (prompt > passed && prompt >= covered + PROMPT_GAIN_PAGES)
        return (save_point){.pages = prompt, .kind = PL_PROMPT_STATE};
    return (save_point){0};
}

static uint32_t slot_after(const pl_sequence *seq, const pl_pools *pools, uint32_t pages) {
    return pl_slots_find(&pools->states, pl_sequence_cached_page(seq, pools, pages - 1));
}

static void supersede_progress(pl_sequence *seq, pl_pools *pools) {
    pl_sequence_slots *h = &seq->progress.slots;
    uint32_t slot = h->progress_pages > 0 ? slot_after(seq, pools, h->progress_pages) : PL_NO_SLOT;
    if (slot != PL_NO_SLOT && pools->states.slots[slot].kind == PL_PROGRESS_STATE)
        pl_slots_mark(&pools->states, slot, PL_SUPERSEDED_STATE);
    h->progress_pages = 0;
}

/* Its prompt has a state now, which supersedes those of the conversation's earlier turns in its first
 * `pages`. One is spared while prompts only extend each other, as in a run of tool calls, since the user's
 * next message may make the template rewrite that whole run. */
static void supersede_turns(const pl_sequence *seq, pl_pools *pools, uint32_t pages) {
    bool spares = !seq->progress.slots.rewrites;
    for (uint32_t i = 1; i <= pages; i++) {
        uint32_t slot = slot_after(seq, pools, i);
        pl_state_kind kind = slot == PL_NO_SLOT ? PL_UNSAVED_STATE : pools->states.slots[slot].kind;
        if (kind <= PL_SUPERSEDED_STATE || kind == PL_SHARED_STATE) continue;
        bool opens = spares && kind != PL_PROGRESS_STATE;
        pl_slots_mark(&pools->states, slot, opens ? PL_OPENING_STATE : PL_SUPERSEDED_STATE);
        spares &= !opens;
    }
}

static void start_from(pl_sequence *seq, pl_pools *pools, pl_cache_match match) {
    pl_sequence_slots *h = &seq->progress.slots;
    h->start_pages = match.usable;
    pl_state_kind kind = pools->states.slots[h->source].kind;
    h->rewrites = (kind == PL_PROMPT_STATE || kind == PL_OPENING_STATE) && match.parts &&
                  match.pages < match.usable + GAIN_PAGES;
    if (match.usable > pl_lasting_prompt_pages(seq)) return;
    if (kind == PL_SUPERSEDED_STATE) { /* so this is a second path from there */
        pl_slots_mark(&pools->states, h->source, PL_SHARED_STATE);
    } else if (kind < PL_PROMPT_STATE && match.usable + PROMPT_GAIN_PAGES > pl_lasting_prompt_pages(seq)) {
        pl_slots_mark(&pools->states, h->source, PL_PROMPT_STATE);
        supersede_turns(seq, pools, match.usable - 1);
    }
}

void pl_saving_start_from(pl_sequence *seq, pl_pools *pools, pl_cache_match match) {
    if (pools->states.count == 0) return;
    pl_sequence_slots *h = &seq->progress.slots;
    if (match.skipped) start_from(seq, pools, match);
    if (match.parts && match.pages > match.usable && match.pages >= h->start_pages + GAIN_PAGES &&
        match.pages <= pl_lasting_prompt_pages(seq))
        h->fork_pages = match.pages;
}

static pl_step_chunk *chunk_of(const pl_sequence *seq, const pl_step *step) {
    return seq->progress.chunks[step->number % PL_STEPS_IN_FLIGHT];
}

/* Another choice of its prompt saves a state in this step, which it cannot find until the next. */
static bool awaits_other_choice(const pl_sequence *seq, const pl_step *step) {
    const pl_sched_call *call = seq->call;
    return call->saving_step == step->number + 1 && call->saving_prompt == seq->prompt &&
           seq->progress.computed < pl_lasting_prompt_pages(seq) * PL_PAGE_TOKENS;
}

uint32_t pl_saving_limit_rows(const pl_sequence *seq, const pl_pools *pools, const pl_step *step,
                              uint32_t rows) {
    if (pools->states.count == 0) return rows;
    if (awaits_other_choice(seq, step)) return 0;
    const pl_step_chunk *chunk = chunk_of(seq, step);
    uint32_t computed = seq->progress.computed;
    save_point beyond = next_point(seq, step, computed);
    if (beyond.pages > 0 && !(chunk && chunk->state.saved_rows > 0))
        beyond = next_point(seq, step, beyond.pages * PL_PAGE_TOKENS);
    return beyond.pages > 0 ? PL_MIN(rows, beyond.pages * PL_PAGE_TOKENS - 1 - computed) : rows;
}

/* The cache has a state of that kind after those of its pages. */
static void note_saved(pl_sequence *seq, pl_pools *pools, save_point point, bool is_rolling) {
    pl_sequence_slots *h = &seq->progress.slots;
    supersede_progress(seq, pools);
    if (is_rolling) h->progress_pages = point.pages;
    if (point.kind == PL_PROMPT_STATE) supersede_turns(seq, pools, h->start_pages);
}

/* Another sequence may have saved the same state first, and that one then serves. */
static bool reuse_saved(pl_sequence *seq, pl_pools *pools, save_point point, bool is_rolling) {
    uint32_t slot = slot_after(seq, pools, point.pages);
    if (slot == PL_NO_SLOT) return false;
    pl_slots_mark(&pools->states, slot, PL_MAX(point.kind, pools->states.slots[slot].kind));
    note_saved(seq, pools, point, is_rolling);
    return true;
}

/* Publishes the state that it has saved, once the cache has the page that names it. */
static void publish_saved(pl_sequence *seq, pl_pools *pools, uint64_t ready_step) {
    pl_sequence_slots *h = &seq->progress.slots;
    uint32_t page =
        h->unpublished_pages > 0 ? pl_sequence_cached_page(seq, pools, h->unpublished_pages - 1) : PL_NO_PAGE;
    if (page == PL_NO_PAGE) return;
    save_point point = {.pages = h->unpublished_pages, .kind = pools->states.slots[h->saved].kind};
    h->unpublished_pages = 0;
    if (reuse_saved(seq, pools, point, h->is_rolling)) return;
    pl_slots_publish(&pools->states, h->saved, page, ready_step);
    note_saved(seq, pools, point, h->is_rolling);
}

/* A minor state leaves the slots that a waiting sequence would need. */
static void save(pl_sequence *seq, pl_pools *pools, const pl_step *step, save_point point, bool is_rolling) {
    pl_sequence_slots *h = &seq->progress.slots;
    uint32_t left = point.kind < PL_PROMPT_STATE ? PL_SPARE_STATES : 0;
    if (h->saved != PL_NO_SLOT || reuse_saved(seq, pools, point, is_rolling) ||
        pools->states.free_count <= left)
        return;
    pl_step_chunk *chunk = chunk_of(seq, step);
    chunk->state.saved = h->saved = pl_slots_take(&pools->states, point.kind);
    chunk->state.saved_rows = point.pages * PL_PAGE_TOKENS - chunk->first_position;
    h->unpublished_pages = point.pages;
    h->is_rolling = is_rolling;
    publish_saved(seq, pools, step->number + 1);
    if (h->unpublished_pages == 0 || point.kind != PL_PROMPT_STATE) return;
    seq->call->saving_step = step->number + 1;
    seq->call->saving_prompt = seq->prompt;
}

void pl_saving_note_rows(pl_sequence *seq, pl_pools *pools, const pl_step *step, uint32_t first_position) {
    if (pools->states.count == 0) return;
    const pl_sequence_slots *h = &seq->progress.slots;
    pl_step_chunk *chunk = chunk_of(seq, step);
    chunk->state.from = h->source != PL_NO_SLOT ? h->source : h->own;
    chunk->state.to = h->own;
    save_point point = next_point(seq, step, first_position);
    if (point.pages > 0 && point.pages * PL_PAGE_TOKENS <= seq->progress.computed)
        save(seq, pools, step, point, false);
}

void pl_saving_save_progress(pl_pools *pools, const pl_step *step) {
    for (uint32_t i = 0; i < step->chunk_count && pools->states.count > 0; i++) {
        pl_sequence *seq = step->chunks[i].sequence;
        uint32_t pages = seq->progress.computed / (GAIN_PAGES * PL_PAGE_TOKENS) * GAIN_PAGES;
        if (pages * PL_PAGE_TOKENS > step->chunks[i].first_position)
            save(seq, pools, step, (save_point){.pages = pages, .kind = PL_PROGRESS_STATE}, true);
    }
}

void pl_saving_settle(pl_sequence *seq, pl_pools *pools) {
    if (pools->states.count == 0) return;
    pl_sequence_slots *h = &seq->progress.slots;
    if (seq->progress.computed > h->start_pages * PL_PAGE_TOKENS) pl_drop_slot(pools, &h->source);
    publish_saved(seq, pools, 0);
    if (h->unpublished_pages == 0) pl_drop_slot(pools, &h->saved);
}
