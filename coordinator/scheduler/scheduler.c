/* The policy. Running sequences are served in the order in which they were seated. One that needs a page
 * takes it from paused sequences, and then from the last seated, which queue to recompute their KV. So the
 * first always advances, since it fits in the pool alone. Nobody passes the head of the queue, and arrivals
 * wait behind all who have started, whose work is finite. So every sequence finishes. */
#include "coordinator/scheduler/scheduler.h"

#include <stdlib.h>

#include "common/base/status.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/step.h"

TAILQ_HEAD(sequence_list, pl_sequence);

typedef struct {
    struct sequence_list list;
    uint32_t count;
} line;

struct pl_scheduler {
    pl_sched_config config;
    size_t bytes;
    pl_pools pools;
    line arriving, returning, running;
    pl_step steps[2];
    uint64_t steps_formed, steps_retired;
    int64_t now;
    pl_sequence *first_decode; /* the first that the last step had no room for, or NULL */
    uint64_t preemptions;
};

#define FOR_EACH_RUNNING(seq, s) TAILQ_FOREACH(seq, &(s)->running.list, progress.link)

/* `s` is filled in as a draft of the scheduler that the returned address has room for. */
static pl_scheduler *lay_out(pl_arena *a, const pl_sched_config *config, pl_scheduler *s) {
    pl_scheduler *home = pl_take(a, 1, sizeof *home);
    *s = (pl_scheduler){.config = *config};
    pl_pools_carve(a, config, &s->pools);
    for (size_t i = 0; i < PL_COUNT(s->steps); i++) {
        s->steps[i].limit = pl_batch_limit(config->max_rows, config->max_spans, config->max_model_len);
        s->steps[i].chunks = pl_take(a, config->max_spans, sizeof(pl_chunk));
    }
    s->bytes = a->used;
    return home;
}

size_t pl_sched_bytes(const pl_sched_config *config) {
    pl_arena count = {0};
    lay_out(&count, config, &(pl_scheduler){0});
    return count.used;
}

pl_scheduler *pl_sched_create(const pl_sched_config *config) {
    PL_ASSERT(config->max_spans > 0 && config->max_spans <= config->max_rows);
    PL_ASSERT(config->max_model_len <= (uint64_t)config->page_count * PL_PAGE_TOKENS);
    pl_arena block = {.size = pl_sched_bytes(config)};
    block.base = aligned_alloc(PL_ARENA_ALIGN, block.size);
    if (!block.base) return NULL;
    pl_scheduler draft;
    pl_scheduler *s = lay_out(&block, config, &draft);
    *s = draft;
    TAILQ_INIT(&s->arriving.list);
    TAILQ_INIT(&s->returning.list);
    TAILQ_INIT(&s->running.list);
    return s;
}

void pl_sched_destroy(pl_scheduler *s) {
    if (!s) return;
    pl_arena_forget(s, s->bytes);
    free(s);
}

static line *line_of(pl_scheduler *s, pl_sequence_state state) {
    switch (state) {
    case PL_SEQUENCE_ARRIVING: return &s->arriving;
    case PL_SEQUENCE_RETURNING: return &s->returning;
    case PL_SEQUENCE_RUNNING: return &s->running;
    default: return NULL;
    }
}

/* A sequence that loses its seat loses its pages, and goes to the front of any line that it joins. */
static void move(pl_scheduler *s, pl_sequence *seq, pl_sequence_state state) {
    line *from = line_of(s, seq->progress.state);
    line *to = line_of(s, state);
    if (from) {
        TAILQ_REMOVE(&from->list, seq, progress.link);
        from->count--;
    }
    if (from == &s->running) {
        pl_sequence_drop_pages(seq, &s->pools);
        if (s->first_decode == seq) s->first_decode = NULL;
    }
    seq->progress.state = state;
    if (!to) return;
    if (from == &s->running) {
        TAILQ_INSERT_HEAD(&to->list, seq, progress.link);
    } else {
        TAILQ_INSERT_TAIL(&to->list, seq, progress.link);
    }
    to->count++;
}

/* The table for its next result. A prompt is scored with the table for the whole of it. */
static uint32_t rope_for(const pl_scheduler *s, const pl_sequence *seq) {
    uint32_t limit = s->config.short_rope_tokens;
    return limit > 0 && PL_MAX(seq->prompt_tokens, seq->progress.scheduled) > limit;
}

void pl_sched_add(pl_scheduler *s, pl_sequence *seq, uint32_t horizon) {
    uint32_t first_yield = seq->prompt_logprobs >= 0 ? 1 : seq->prompt_tokens;
    PL_ASSERT(seq->progress.state == PL_SEQUENCE_OUT && seq->prompt_tokens > 0);
    PL_ASSERT(first_yield < pl_sequence_end(seq) && pl_sequence_end(seq) <= s->config.max_model_len);
    PL_ASSERT(seq->biases.count <= PL_MAX_BIASES && seq->early_biases.count <= PL_MAX_BIASES);
    seq->progress = (pl_progress){
        .horizon = horizon, .scheduled = first_yield, .received = first_yield, .paused_at = PL_NEVER};
    seq->progress.rope = rope_for(s, seq);
    move(s, seq, pl_sequence_may_yield(seq) ? PL_SEQUENCE_ARRIVING : PL_SEQUENCE_PARKED);
}

void pl_sched_allow(pl_scheduler *s, pl_sequence *seq, uint32_t horizon) {
    pl_progress *p = &seq->progress;
    p->horizon = PL_MAX(p->horizon, horizon);
    if (!pl_sequence_may_yield(seq)) return;
    p->paused_at = PL_NEVER;
    if (p->state == PL_SEQUENCE_PARKED) move(s, seq, PL_SEQUENCE_RETURNING);
}

void pl_sched_remove(pl_scheduler *s, pl_sequence *seq) {
    pl_sequence_merge(seq, &s->pools);
    pl_step_forget(seq);
    move(s, seq, PL_SEQUENCE_OUT);
}

static void unseat(pl_scheduler *s, pl_sequence *seq) {
    move(s, seq, pl_sequence_may_yield(seq) ? PL_SEQUENCE_RETURNING : PL_SEQUENCE_PARKED);
}

/* Takes stock of the running sequences. One whose last step is in flight needs its seat no longer. */
static void settle(pl_scheduler *s) {
    for (pl_sequence *seq = TAILQ_FIRST(&s->running.list), *next; seq; seq = next) {
        next = TAILQ_NEXT(seq, progress.link);
        pl_progress *p = &seq->progress;
        pl_sequence_merge(seq, &s->pools);
        pl_window_catch_up(seq, &s->pools);
        if (p->scheduled == pl_sequence_end(seq)) {
            move(s, seq, PL_SEQUENCE_PARKED);
        } else if (p->rope != rope_for(s, seq)) {
            unseat(s, seq);
            p->rope = rope_for(s, seq);
        } else if (p->received >= p->horizon && p->paused_at == PL_NEVER) {
            p->paused_at = s->now + s->config.patience;
        }
    }
}

static void preempt(pl_scheduler *s, pl_sequence *seq) {
    unseat(s, seq);
    s->preemptions++;
}

static bool preempt_paused(pl_scheduler *s) {
    pl_sequence *seq;
    FOR_EACH_RUNNING(seq, s) {
        if (seq->progress.paused_at > s->now) continue;
        preempt(s, seq);
        return true;
    }
    return false;
}

/* Gives each running sequence the page for its next token. False if the last must go without. */
static bool grow(pl_scheduler *s) {
    pl_sequence *seq;
    FOR_EACH_RUNNING(seq, s) {
        if (!pl_sequence_may_yield(seq)) continue;
        while (pl_sequence_missing_pages(seq) > s->pools.main.free_count ||
               !pl_sequence_has_window_share(seq, &s->pools, 0)) {
            if (preempt_paused(s)) continue;
            pl_sequence *last = TAILQ_LAST(&s->running.list, sequence_list);
            if (last == seq) return false;
            preempt(s, last);
        }
        pl_sequence_take_pages(seq, &s->pools);
    }
    return true;
}

/* The rows that a running sequence could run in this step, given room. */
static uint32_t runnable_rows(const pl_sequence *seq, const pl_step *step) {
    const pl_progress *p = &seq->progress;
    if (p->ready_step > step->number || !pl_sequence_may_yield(seq)) return 0;
    if (pl_sequence_missing_pages(seq) > 0) return 0;
    uint32_t rows = pl_sequence_rows(seq);
    return PL_MIN(rows, p->horizon - 1) - p->computed;
}

static bool place(pl_scheduler *s, pl_step *step, pl_sequence *seq) {
    uint32_t first_position = seq->progress.computed;
    if (pl_step_add(step, seq, runnable_rows(seq, step)) == 0) return false;
    pl_window_extend(seq, &s->pools);
    if (!seq->progress.has_run) seq->progress.cached_tokens = first_position;
    seq->progress.has_run = true;
    pl_sequence_publish(seq, &s->pools, step->number + 1);
    return true;
}

/* There is a row for every decode, but not always room for its biases. They then take turns. */
static void place_decodes(pl_scheduler *s, pl_step *step) {
    pl_sequence *seq = s->first_decode;
    s->first_decode = NULL;
    for (uint32_t i = 0; i < s->running.count; i++, seq = TAILQ_NEXT(seq, progress.link)) {
        if (!seq) seq = TAILQ_FIRST(&s->running.list);
        if (runnable_rows(seq, step) == 1 && !place(s, step, seq) && !s->first_decode) s->first_decode = seq;
    }
}

static bool has_room(const pl_step *step) {
    return step->row_count < step->limit.rows;
}

/* The cache is asked again for each chunk: an earlier sequence may have computed the same pages since. */
static void place_prefills(pl_scheduler *s, pl_step *step) {
    pl_sequence *seq;
    FOR_EACH_RUNNING(seq, s) {
        if (!has_room(step)) return;
        if (runnable_rows(seq, step) < 2) continue;
        pl_sequence_skip_cached(seq, &s->pools);
        place(s, step, seq);
    }
}

static uint32_t growing_windows(const pl_scheduler *s) {
    uint32_t count = 0;
    const pl_sequence *seq;
    FOR_EACH_RUNNING(seq, s) count += seq->progress.page_count < s->pools.share;
    return count;
}

/* A sequence is seated with pages for all of its tokens so far, and leaves a page for each running one to
 * grow into, so that it is not preempted at once. A long prompt is not looked up anew in every step. */
static bool can_seat(pl_scheduler *s, pl_sequence *seq) {
    if (s->running.count == s->config.max_spans ||
        !pl_sequence_has_window_share(seq, &s->pools, growing_windows(s)))
        return false;
    uint32_t spare = s->pools.main.free_count - PL_MIN(s->pools.main.free_count, s->running.count);
    if (seq->progress.pages_lacked > spare) return false;
    uint32_t needed = pl_sequence_admission_pages(seq, &s->pools);
    seq->progress.pages_lacked = needed > spare ? needed : 0;
    return needed <= spare;
}

static void admit(pl_scheduler *s, pl_step *step) {
    while (has_room(step)) {
        pl_sequence *seq = TAILQ_FIRST(s->returning.count > 0 ? &s->returning.list : &s->arriving.list);
        if (!seq) return;
        while (!can_seat(s, seq))
            if (!preempt_paused(s)) return;
        move(s, seq, PL_SEQUENCE_RUNNING);
        pl_sequence_skip_cached(seq, &s->pools);
        pl_sequence_take_pages(seq, &s->pools);
        place(s, step, seq);
    }
}

bool pl_sched_next(pl_scheduler *s, int64_t now, pl_batch *batch) {
    if (s->steps_formed - s->steps_retired == PL_COUNT(s->steps)) return false;
    s->now = now;
    settle(s);
    /* Preemption by seniority comes before any row is placed, so that no victim is in the step. */
    bool pages_to_spare = grow(s);
    pl_step *step = &s->steps[s->steps_formed % 2];
    pl_step_begin(step, s->steps_formed);
    place_decodes(s, step);
    place_prefills(s, step);
    if (pages_to_spare) admit(s, step);
    if (step->chunk_count == 0) return false;
    pl_step_write(step, batch);
    s->steps_formed++;
    return true;
}

int64_t pl_sched_retry_at(const pl_scheduler *s) {
    int64_t earliest = PL_NEVER;
    if (s->steps_formed - s->steps_retired == PL_COUNT(s->steps)) return earliest;
    const pl_sequence *seq;
    FOR_EACH_RUNNING(seq, s) {
        if (seq->progress.paused_at > s->now) earliest = PL_MIN(earliest, seq->progress.paused_at);
    }
    return earliest;
}

bool pl_sched_take_result(pl_scheduler *s, const pl_batch *done, pl_result *result) {
    PL_ASSERT(s->steps_retired < s->steps_formed);
    if (!pl_step_take_result(&s->steps[s->steps_retired % 2], done, result)) {
        s->steps_retired++;
        return false;
    }
    pl_sequence *seq = result->sequence;
    result->last = result->score->token == PL_NO_TOKEN || seq->progress.received == pl_sequence_end(seq);
    if (result->last) pl_sched_remove(s, seq);
    return true;
}

void pl_sched_reset(pl_scheduler *s) {
    while (s->running.count > 0) unseat(s, TAILQ_LAST(&s->running.list, sequence_list));
    for (; s->steps_retired < s->steps_formed; s->steps_retired++) {
        const pl_step *step = &s->steps[s->steps_retired % 2];
        for (uint32_t i = 0; i < step->chunk_count; i++) {
            pl_sequence *seq = step->chunks[i].sequence;
            if (!seq) continue;
            pl_step_forget(seq);
            seq->progress.scheduled = seq->progress.received;
            seq->progress.rope = rope_for(s, seq);
            pl_sched_allow(s, seq, seq->progress.horizon);
        }
    }
    pl_pages_forget(&s->pools.main);
    pl_pages_forget(&s->pools.windows);
}

pl_sched_stats pl_sched_statistics(const pl_scheduler *s) {
    return (pl_sched_stats){.waiting = s->arriving.count + s->returning.count,
                            .running = s->running.count,
                            .pages_held = s->pools.main.count - s->pools.main.free_count,
                            .steps = s->steps_formed,
                            .preemptions = s->preemptions};
}
