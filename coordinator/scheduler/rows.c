/* Who gets a step's rows. Every decode has one. Half of the rest go to prompts in order of precedence, so
 * that none starves, and half to the calls with the least to prefill, so that a short one passes a long one.
 * Prompts of one length thus run one after another, which gives their first tokens sooner than equal shares
 * would. Rows that are still free bring sequences in from the line. */
#include "coordinator/scheduler/state.h"

static uint32_t free_rows(const pl_step *step) {
    return step->limit.rows - step->row_count;
}

/* The rows that a running sequence could run in step `number`, given room. */
static uint32_t ready_rows(const pl_sequence *seq, uint64_t number) {
    const pl_sequence_progress *p = &seq->progress;
    const pl_step_chunk *chunk = p->chunks[number % PL_STEPS_IN_FLIGHT];
    if (chunk ? chunk->samples : p->ready_step > number) return 0;
    if (!pl_sequence_may_yield(seq) || pl_sequence_missing_pages(seq) > 0) return 0;
    uint32_t rows = pl_sequence_rows(seq);
    return PL_MIN(rows, p->horizon - 1) - p->computed;
}

/* Those of them that may run in company. */
static uint32_t runnable_rows(const pl_sequence *seq, const pl_step *step) {
    const pl_sequence_progress *p = &seq->progress;
    uint32_t rows = ready_rows(seq, step->number);
    return p->doubted_end > p->computed ? PL_MIN(rows, (uint32_t)pl_sub(p->doubted_first, p->computed))
                                        : rows;
}

static uint32_t place(pl_scheduler *s, pl_step *step, pl_sequence *seq, uint32_t rows) {
    pl_sequence_progress *p = &seq->progress;
    uint32_t first_position = p->computed;
    rows = pl_step_add(step, seq, rows);
    if (rows == 0) return 0;
    pl_windows_extend(seq, &s->pools);
    if (p->furthest == 0) p->cached_tokens = first_position;
    if (p->computed >= p->doubted_end) pl_lift_doubt(seq);
    if (p->computed > p->furthest) {
        p->furthest = p->computed;
        p->advanced_step = step->number + 1;
        pl_note_advance(s, seq);
    }
    pl_sequence_publish(seq, &s->pools, step->number + 1);
    return rows;
}

/* There is a row for every decode, but not always room for its biases. They then take turns. */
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
    if (!seq->progress.chunks[step->number % PL_STEPS_IN_FLIGHT]) pl_sequence_skip_cached(seq, &s->pools);
    uint32_t rows = runnable_rows(seq, step);
    rows = place(s, step, seq, PL_MIN(rows, most_rows));
    seq->party->prefilled_rows += rows;
    return rows;
}

/* An odd row goes to either half in turn. */
static void place_eldest_prefills(pl_scheduler *s, pl_step *step) {
    uint32_t rows = (free_rows(step) + step->number % 2) / 2;
    pl_sequence *seq = s->privileged;
    if (seq && seq->progress.state == PL_SEQUENCE_RUNNING) rows -= place_prefill(s, step, seq, rows);
    PL_FOR_EACH_RUNNING(seq, s) rows -= place_prefill(s, step, seq, rows);
}

/* A call's size includes what it has had, so that a batch of short prompts does not count as short. */
static pl_sequence *shortest_prefill(const pl_scheduler *s, const pl_step *step) {
    pl_sequence *seq, *shortest = NULL;
    uint64_t least = UINT64_MAX;
    PL_FOR_EACH_RUNNING(seq, s) {
        if (shortest && seq->party->priority > shortest->party->priority) break;
        if (seq->progress.offered_round == s->rounds || runnable_rows(seq, step) == 0) continue;
        uint64_t size = seq->party->prefilled_rows + pl_sequence_rows(seq) - seq->progress.computed;
        if (size >= least) continue;
        shortest = seq;
        least = size;
    }
    return shortest;
}

void pl_fill_step(pl_scheduler *s, pl_step *step, bool may_seat) {
    place_decodes(s, step);
    place_eldest_prefills(s, step);
    pl_sequence *seq;
    while (free_rows(step) > 0 && (seq = shortest_prefill(s, step))) {
        place_prefill(s, step, seq, free_rows(step));
        seq->progress.offered_round = s->rounds;
    }
    while (may_seat && free_rows(step) > 0 && (seq = pl_seat_next(s)))
        place_prefill(s, step, seq, free_rows(step));
}

static uint32_t trial_rows(const pl_sequence *seq, uint64_t number) {
    const pl_sequence_progress *p = &seq->progress;
    if (p->computed < p->doubted_first || p->computed >= p->doubted_end) return 0;
    uint32_t rows = ready_rows(seq, number);
    return PL_MIN(rows, p->doubted_end - p->computed);
}

const pl_sequence *pl_next_on_trial(const pl_scheduler *s) {
    const pl_sequence *seq;
    PL_FOR_EACH_RUNNING(seq, s) {
        if (trial_rows(seq, s->steps_formed) > 0) break;
    }
    return seq;
}

void pl_fill_trial(pl_scheduler *s, pl_step *step, const pl_party *party) {
    pl_sequence *seq;
    PL_FOR_EACH_RUNNING(seq, s) {
        if (seq->party == party) place(s, step, seq, trial_rows(seq, step->number));
    }
}
