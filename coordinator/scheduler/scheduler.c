/* Creates the scheduler, and forms and retires steps. state.h says where the policies are. */
#include <stdlib.h>

#include "coordinator/scheduler/state.h"

/* Fills in `s`, and returns the address in the arena to which it must then be copied. */
static pl_scheduler *lay_out(pl_arena *a, const pl_sched_config *config, pl_scheduler *s) {
    pl_scheduler *address = pl_take(a, 1, sizeof *address);
    *s = (pl_scheduler){.config = *config};
    pl_pools_carve(a, config, &s->pools);
    for (size_t i = 0; i < PL_COUNT(s->steps); i++) {
        s->steps[i].limit = pl_batch_limit(config->max_rows, config->max_spans, config->max_model_len,
                                           pl_pools_in_use(config->page_counts));
        s->steps[i].chunks = pl_take(a, config->max_spans, sizeof(pl_step_chunk));
    }
    s->bytes = a->used;
    return address;
}

size_t pl_sched_bytes(const pl_sched_config *config) {
    pl_arena count = {0};
    lay_out(&count, config, &(pl_scheduler){0});
    return count.used;
}

pl_scheduler *pl_sched_create(const pl_sched_config *config) {
    PL_ASSERT(config->max_spans > 0 && config->max_spans <= config->max_rows);
    PL_ASSERT(config->max_model_len <= (uint64_t)config->page_counts[PL_MAIN_POOL] * PL_PAGE_TOKENS);
    PL_ASSERT(config->page_counts[PL_STATE_POOL] == 0 ||
              config->page_counts[PL_STATE_POOL] > PL_SPARE_STATES);
    pl_arena block = {.size = pl_sched_bytes(config)};
    block.base = aligned_alloc(PL_ARENA_ALIGN, block.size);
    if (!block.base) return NULL;
    pl_scheduler draft;
    pl_scheduler *s = lay_out(&block, config, &draft);
    *s = draft;
    TAILQ_INIT(&s->running);
    TAILQ_INIT(&s->suspended);
    TAILQ_INIT(&s->queue);
    return s;
}

void pl_sched_destroy(pl_scheduler *s) {
    if (!s) return;
    pl_arena_forget(s, s->bytes);
    free(s);
}

void pl_sched_add(pl_scheduler *s, pl_sequence *seq, uint32_t horizon) {
    uint32_t first_yield = seq->prompt_logprobs >= 0 ? 1 : seq->prompt_tokens;
    PL_ASSERT(seq->progress.state == PL_SEQUENCE_OUT && seq->prompt_tokens > 0 && seq->call);
    PL_ASSERT(first_yield < pl_sequence_end(seq) && pl_sequence_end(seq) <= s->config.max_model_len);
    PL_ASSERT(seq->biases.count <= PL_MAX_BIASES && seq->early_biases.count <= PL_MAX_BIASES);
    seq->progress = (pl_sequence_progress){.ticket = PL_NO_TICKET,
                                           .horizon = horizon,
                                           .scheduled = first_yield,
                                           .received = first_yield,
                                           .slots = PL_NO_SLOTS,
                                           .paused_at = PL_NEVER};
    pl_unseat(s, seq);
}

void pl_sched_allow(pl_scheduler *s, pl_sequence *seq, uint32_t horizon) {
    seq->progress.horizon = PL_MAX(seq->progress.horizon, horizon);
    pl_unpause(s, seq);
}

void pl_sched_remove(pl_scheduler *s, pl_sequence *seq) {
    if (seq->progress.state == PL_SEQUENCE_OUT) return;
    pl_sequence_merge(seq, &s->pools);
    pl_saving_settle(seq, &s->pools);
    pl_step_forget(seq);
    pl_clear_failed_rows(seq);
    pl_move(s, seq, PL_SEQUENCE_OUT);
}

static void start_read_timeout(const pl_scheduler *s, pl_sequence_progress *p) {
    if (p->received >= p->horizon && p->paused_at == PL_NEVER) p->paused_at = s->now + s->config.read_timeout;
}

/* Brings the running sequences up to date before a step. One whose last step is in flight needs its seat
 * no longer. */
static void update_running(pl_scheduler *s) {
    for (pl_sequence *seq = TAILQ_FIRST(&s->running), *next; seq; seq = next) {
        next = TAILQ_NEXT(seq, progress.link);
        pl_sequence_progress *p = &seq->progress;
        pl_sequence_merge(seq, &s->pools);
        pl_saving_settle(seq, &s->pools);
        pl_windows_catch_up(seq, &s->pools);
        if (p->scheduled == pl_sequence_end(seq)) {
            pl_move(s, seq, PL_SEQUENCE_PARKED);
        } else if (p->rope != pl_sequence_rope(seq, s->config.short_rope_tokens)) {
            pl_unseat(s, seq);
        } else {
            start_read_timeout(s, p);
        }
    }
    pl_sequence *suspended;
    PL_FOR_EACH_SUSPENDED(suspended, s) start_read_timeout(s, &suspended->progress);
}

static bool may_form_step(const pl_scheduler *s) {
    return pl_steps_in_flight(s) < (s->after_isolated_step ? 1 : PL_STEPS_IN_FLIGHT);
}

/* Isolated steps alternate with ordinary ones, so that calls that are not suspect keep going. */
static void fill(pl_scheduler *s, pl_step *step) {
    bool may_seat = pl_arrange_seats(s);
    if (s->after_isolated_step || !pl_next_to_isolate(s)) pl_fill_step(s, step, may_seat);
    const pl_sequence *suspect = step->chunk_count == 0 ? pl_next_to_isolate(s) : NULL;
    s->after_isolated_step = suspect && pl_steps_in_flight(s) == 0;
    if (s->after_isolated_step) pl_fill_isolated_step(s, step, suspect->call);
}

bool pl_sched_next(pl_scheduler *s, int64_t now, pl_batch *batch) {
    if (!may_form_step(s)) return false;
    s->now = now;
    s->rounds++;
    update_running(s);
    pl_step *step = &s->steps[s->steps_formed % PL_STEPS_IN_FLIGHT];
    pl_step_begin(step, s->steps_formed);
    fill(s, step);
    if (step->chunk_count == 0) return false;
    pl_saving_save_progress(&s->pools, step);
    pl_step_write(step, &s->pools, batch);
    s->steps_formed++;
    if (!s->after_isolated_step) pl_watch_oldest(s);
    return true;
}

int64_t pl_sched_retry_at(const pl_scheduler *s) {
    int64_t earliest = PL_NEVER;
    if (!may_form_step(s)) return earliest;
    const pl_sequence *seq;
    PL_FOR_EACH_RUNNING(seq, s) {
        if (seq->progress.paused_at > s->now) earliest = PL_MIN(earliest, seq->progress.paused_at);
    }
    return earliest;
}

bool pl_sched_next_mask(pl_scheduler *s, pl_batch *batch, pl_wanted_mask *wanted) {
    PL_ASSERT(s->steps_retired < s->steps_formed);
    return pl_step_next_mask(&s->steps[s->steps_retired % PL_STEPS_IN_FLIGHT], batch, wanted);
}

bool pl_sched_take_result(pl_scheduler *s, const pl_batch *done, pl_result *result) {
    PL_ASSERT(s->steps_retired < s->steps_formed);
    if (!pl_step_take_result(&s->steps[s->steps_retired % PL_STEPS_IN_FLIGHT], done, result)) {
        s->steps_retired++;
        return false;
    }
    pl_sequence *seq = result->sequence;
    result->last = result->score->token == PL_NO_TOKEN || seq->progress.received == pl_sequence_end(seq);
    if (result->last) pl_sched_remove(s, seq);
    return true;
}

pl_sched_stats pl_sched_statistics(const pl_scheduler *s) {
    const pl_slots *states = &s->pools.states;
    return (pl_sched_stats){.waiting = s->waiting_count + s->suspended_count,
                            .running = s->running_count,
                            .pages_held = s->pools.main.count - s->pools.main.free_count,
                            .slots_held = states->count - states->free_count,
                            .saved_states = states->saved_count,
                            .steps = s->steps_formed,
                            .preemptions = s->preemptions};
}
