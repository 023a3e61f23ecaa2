/* scheduler.h: decides what each step runs. It is a pure state machine: no I/O, clock or threads, and no
 * allocation after pl_sched_create. Sequences belong to the caller, and a step's cost does not depend on
 * how many of them wait.
 *     pl_sched_add(s, &sequence, horizon);
 *     while (pl_sched_next(s, now, batch)) run(batch);        // up to two steps may be in flight
 *     while (pl_sched_take_result(s, done, &result)) use(&result);   // for each step, in order
 *     pl_sched_allow(s, &sequence, horizon + what_the_client_read);
 *     pl_sched_remove(s, &sequence);                          // finished, stopped or cancelled
 * Steps must run in the order in which they were formed, because a page is given away as soon as its
 * holder leaves, even if a step in flight still uses it.
 *
 * A sequence yields one result for each position: a score while inside its prompt, if it asked for them,
 * and a sampled token after that. It yields none at or past its horizon, which is how the caller bounds
 * unread output. One that stands at its horizon for longer than `patience` is paused: it keeps its pages
 * and its seat only until another sequence needs them. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "common/base/batch.h"

#define PL_NEVER INT64_MAX

typedef struct pl_scheduler pl_scheduler;

typedef struct {
    uint32_t max_rows;
    uint32_t max_spans;     /* at most max_rows */
    uint32_t max_model_len; /* at most page_count * PL_PAGE_TOKENS */
    uint32_t page_count;
    int64_t patience;   /* in the unit of pl_sched_next's `now` */
    uint64_t hash_seed; /* unknown to clients, so that they cannot crowd one of the cache's buckets */
    /* Where windowed layers have pages of their own: at least a pl_window_share and the pl_window_slack. */
    uint32_t window, window_page_count;
    /* A sequence of more tokens than this takes the second rotary table; 0 if there is none. Keys that were
     * cached with the first are then of no use, so one that grows past it is computed again. */
    uint32_t short_rope_tokens;
} pl_sched_config;

typedef struct {
    const pl_bias *entries; /* no token twice */
    uint32_t count;         /* at most PL_MAX_BIASES */
} pl_bias_list;

typedef enum {
    PL_SEQUENCE_OUT,       /* not added, or removed */
    PL_SEQUENCE_ARRIVING,  /* queued, and has never run */
    PL_SEQUENCE_RETURNING, /* queued after preemption or a pause, ahead of the arrivals */
    PL_SEQUENCE_RUNNING,   /* has a seat and pages */
    PL_SEQUENCE_PARKED,    /* has neither, and cannot use them: it is at its horizon or its end */
} pl_sequence_state;

typedef struct pl_sequence pl_sequence;
typedef struct pl_chunk pl_chunk;

/* The scheduler's own notes on a sequence. Its owner may read them. */
typedef struct {
    pl_sequence_state state;
    TAILQ_ENTRY(pl_sequence) link;
    uint32_t horizon;
    uint32_t computed;      /* positions whose KV is in its pages, once the steps in flight have run */
    uint32_t scheduled;     /* the first position whose result no step has been asked for */
    uint32_t received;      /* the first position whose result has not been taken */
    uint32_t cached_tokens; /* of its prompt, which it found in the cache when it first ran */
    uint32_t page_count;
    uint32_t shared_pages;             /* the first ones, which are in the prefix cache */
    uint32_t window_first, window_end; /* the window pages that it holds */
    uint32_t pages_lacked;             /* the free pages that it needed when last refused a seat */
    uint32_t sampler;                  /* its index in the last step that sampled for it */
    uint32_t rope;                     /* the rotary table of its rows and its pages: 0 or 1 */
    bool has_run;
    uint64_t ready_step; /* it sits out the steps before this one */
    int64_t paused_at;   /* when its patience ends, or PL_NEVER if it is not waiting at its horizon */
    pl_chunk *chunks[2]; /* its part in each step in flight */
} pl_progress;

/* The owner fills this in, with `progress` zeroed, and keeps it and its arrays until it is removed. */
struct pl_sequence {
    const int32_t *prompt; /* [prompt_tokens], at least one */
    uint32_t prompt_tokens;
    uint32_t max_tokens;     /* prompt_tokens + max_tokens is at most max_model_len */
    int32_t prompt_logprobs; /* alternatives for each score; -1 for no scores */
    int32_t *output;         /* [max_tokens], filled as results are taken */
    uint32_t *pages;         /* [pl_sequence_page_limit], the scheduler's page table */
    uint32_t *window_pages;  /* likewise, if the configuration has those */

    pl_sampler sampler; /* `key` names its random stream; the scheduler fills in the spans and biases */
    pl_bias_list biases;
    pl_bias_list early_biases; /* used instead for the first min_tokens tokens */
    uint32_t min_tokens;

    uint64_t cache_scope; /* sequences share pages only within a scope, and with the same rope */
    void *owner;
    pl_progress progress;
};

static inline size_t pl_sequence_page_limit(size_t prompt_tokens, size_t max_tokens) {
    return (prompt_tokens + max_tokens + PL_PAGE_TOKENS - 1) / PL_PAGE_TOKENS;
}

size_t pl_sched_bytes(const pl_sched_config *config);         /* all that pl_sched_create allocates */
pl_scheduler *pl_sched_create(const pl_sched_config *config); /* NULL if memory is short */
void pl_sched_destroy(pl_scheduler *s);

/* The sequence must have at least one result to yield. */
void pl_sched_add(pl_scheduler *s, pl_sequence *seq, uint32_t horizon);
void pl_sched_allow(pl_scheduler *s, pl_sequence *seq, uint32_t horizon); /* a horizon never moves back */
/* Frees its pages and discards its results in flight. The sequence may already be out. */
void pl_sched_remove(pl_scheduler *s, pl_sequence *seq);

/* Writes a step, within pl_batch_limit of the configuration, which must then be run. False if there is
 * nothing to run, or two steps are in flight. */
bool pl_sched_next(pl_scheduler *s, int64_t now, pl_batch *batch);
/* When time alone could change pl_sched_next's last answer, or PL_NEVER. */
int64_t pl_sched_retry_at(const pl_scheduler *s);

typedef struct {
    pl_sequence *sequence;
    uint32_t position;
    const pl_score *score; /* in the batch */
    bool last;             /* the sequence has been removed: it is complete, or its token is PL_NO_TOKEN */
} pl_result;

/* Takes the next result of the oldest step in flight, which ran as `done`. Call it until it returns false,
 * which retires the step, before the next pl_sched_next. Sequences may come and go in between. */
bool pl_sched_take_result(pl_scheduler *s, const pl_batch *done, pl_result *result);

/* The steps in flight and all KV are lost. Every sequence goes on from its last result that was taken. */
void pl_sched_reset(pl_scheduler *s);

typedef struct {
    uint32_t waiting, running; /* sequences; those that are parked are neither */
    uint32_t pages_held;
    uint64_t steps, preemptions;
} pl_sched_stats;
pl_sched_stats pl_sched_statistics(const pl_scheduler *s);
