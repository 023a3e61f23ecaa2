/* Divides a step's rows. Every decode gets one. Half of the rest go to prompts in order, so that none
 * starves, and half to the calls with the least to prefill, so that a short prompt overtakes a long one.
 * Prompts of one length thus run one after another, which gives their first tokens sooner than equal
 * shares would. Rows that are still free go to sequences from the queue. */
#include "coordinator/scheduler/state.h"

static uint32_t free_rows(const pl_step *step) {
    return step->limit.rows - step->row_count;
}

/* The rows whose tokens step `number` can name. It can name a token that is still in flight only if the step
 * just before it sampled that token. */
static uint32_t rows_with_tokens(const pl_sequence *seq, uint64_t number) {
    const pl_sequence_progress *p = &seq->progress;
    uint32_t rows = pl_sequence_rows(seq), known = pl_sequence_known_tokens(seq);
    bool reaches_pending = p->sampled_step == number && PL_MAX(known, p->computed) + 1 == p->scheduled;
    return reaches_pending ? rows : PL_MIN(rows, known);
}

/* The rows that a running sequence could run in step `number`, given room. */
static uint32_t ready_rows(const pl_sequence *seq, uint64_t number) {
    const pl_sequence_progress *p = &seq->progress;
    const pl_step_chunk *chunk = p->chunks[number % PL_STEPS_IN_FLIGHT];
    if (chunk ? chunk->samples : p->ready_step > number) return 0;
    if (!pl_sequence_may_yield(seq) || pl_sequence_missing_pages(seq) > 0) return 0;
    uint32_t rows = rows_with_tokens(seq, number);
    return (uint32_t)pl_sub(PL_MIN(rows, p->horizon - 1), p->computed);
}

/* The ready rows that may share a step with other calls, because they were in no step that failed. */
static uint32_t runnable_rows(const pl_sequence *seq, const pl_step *step) {
    const pl_sequence_progress *p = &seq->progress;
    uint32_t rows = ready_rows(seq, step->number);
    return p->failed_end > p->computed ? PL_MIN(rows, (uint32_t)pl_sub(p->failed_first, p->computed)) : rows;
}

static uint32_t place(pl_scheduler *s, pl_step *step, pl_sequence *seq, uint32_t rows) {
    pl_sequence_progress *p = &seq->progress;
    uint32_t first_position = p->computed;
    rows = pl_step_add(step, seq, pl_saving_limit_rows(seq, &s->pools, step, rows));
    if (rows == 0) return 0;
    pl_windows_extend(seq, &s->pools);
    if (p->furthest == 0) p->cached_tokens = first_position;
    if (p->computed >= p->failed_end) pl_clear_failed_rows(seq);
    if (p->computed > p->furthest) {
        p->furthest = p->computed;
        p->advanced_step = step->number + 1;
        pl_note_advance(s, seq);
    }
    pl_sequence_publish(seq, &s->pools, step->number + 1);
    pl_saving_note_rows(seq, &s->pools, step, first_position);
    return rows;
}

/* There is a row for every decode, but not always room for its biases or its mask. They then take turns. */
static void place_decodes(pl_scheduler *s, pl_step *step) {
    pl_sequence *seq = s->first_decode;
    s->first_decode = NULL;
    for (uint32_t i = 0; i < s->running_count; i++, seq = TAILQ_NEXT(seq, progress.link)) {
        if (!seq) seq = TAILQ_FIRST(&s->running);
        if (runnable_rows(seq, step) == 1 && !place(s, step, seq, 1) && !s->first_decode)
            s->first_decode = seq;
    }
}

/* The cache is asked again for each chunk: another sequence may have computed the same pages since. */
static uint32_t place_prefill(pl_scheduler *s, pl_step *step, pl_sequence *seq, uint32_t most_rows) {
    if (most_rows == 0 || runnable_rows(seq, step) == 0) return 0;
    if (!seq->progress.chunks[step->number % PL_STEPS_IN_FLIGHT])
        pl_saving_start_from(seq, &s->pools, pl_sequence_skip_cached(seq, &s->pools));
    uint32_t rows = runnable_rows(seq, step);
    rows = place(s, step, seq, PL_MIN(rows, most_rows));
    seq->call->prefilled_rows += rows;
    return rows;
}

/* An odd row goes to either half in turn. */
static void place_oldest_prefills(pl_scheduler *s, pl_step *step) {
    uint32_t rows = (free_rows(step) + step->number % 2) / 2;
    pl_sequence *seq = s->boosted;
    if (seq && seq->progress.state == PL_SEQUENCE_RUNNING) rows -= place_prefill(s, step, seq, rows);
    PL_FOR_EACH_RUNNING(seq, s) rows -= place_prefill(s, step, seq, rows);
}

/* A call's size includes what it has had, so that a batch of short prompts does not count as short. */
static pl_sequence *shortest_prefill(const pl_scheduler *s, const pl_step *step) {
    pl_sequence *seq, *shortest = NULL;
    uint64_t least = UINT64_MAX;
    PL_FOR_EACH_RUNNING(seq, s) {
        if (shortest && seq->call->priority > shortest->call->priority) break;
        if (seq->progress.offered_round == s->rounds || runnable_rows(seq, step) == 0) continue;
        uint64_t size = seq->call->prefilled_rows + pl_sequence_rows(seq) - seq->progress.computed;
        if (size >= least) continue;
        shortest = seq;
        least = size;
    }
    return shortest;
}

void pl_fill_step(pl_scheduler *s, pl_step *step, bool may_seat) {
    place_decodes(s, step);
    place_oldest_prefills(s, step);
    pl_sequence *seq;
    while (free_rows(step) > 0 && (seq = shortest_prefill(s, step))) {
        place_prefill(s, step, seq, free_rows(step));
        seq->progress.offered_round = s->rounds;
    }
    while (may_seat && free_rows(step) > 0 && (seq = pl_seat_next(s)))
        place_prefill(s, step, seq, free_rows(step));
}

static uint32_t isolated_rows(const pl_sequence *seq, uint64_t number) {
    const pl_sequence_progress *p = &seq->progress;
    if (p->computed < p->failed_first || p->computed >= p->failed_end) return 0;
    uint32_t rows = ready_rows(seq, number);
    return PL_MIN(rows, p->failed_end - p->computed);
}

const pl_sequence *pl_next_to_isolate(const pl_scheduler *s) {
    const pl_sequence *seq;
    PL_FOR_EACH_RUNNING(seq, s) {
        if (isolated_rows(seq, s->steps_formed) > 0) break;
    }
    return seq;
}

void pl_fill_isolated_step(pl_scheduler *s, pl_step *step, const pl_sched_call *call) {
    pl_sequence *seq;
    PL_FOR_EACH_RUNNING(seq, s) {
        if (seq->call == call) place(s, step, seq, isolated_rows(seq, step->number));
    }
}
