/* scheduler.h: decides what each step runs. It is a pure state machine, with no I/O, clock or threads, and
 * no allocation after pl_sched_create. Sequences and calls belong to the caller. Forming a step costs a
 * constant for each call that waits, however many sequences it has.
 *     pl_sched_call_start(&call, priority, owner);                    // once for a request's sequences
 *     pl_sched_add(s, &sequence, horizon);
 *     while (pl_sched_next(s, now, batch)) run(batch);                // up to PL_STEPS_IN_FLIGHT at once
 *     while (pl_sched_take_result(s, done, &result)) use(&result);    // for each step, in order
 *     while (pl_sched_next_mask(s, oldest, &wanted)) fill(&wanted);   // if that step has masks
 *     pl_sched_allow(s, &sequence, horizon + what_the_client_read);
 *     pl_sched_remove(s, &sequence);                                  // finished, stopped or cancelled
 * Steps must run in the order in which they were formed, because a page is given away as soon as its
 * holder leaves, even if a step in flight still uses it.
 * A seat is one of the max_spans places for running sequences, which --max-num-seqs sets. As in vLLM, the
 * highest priority is the lowest number.
 * A sequence yields one result for each position: a score while inside its prompt, if it asked for them,
 * and a sampled token after that. It yields none at or past its horizon, which is how the caller bounds
 * unread output. One that stands at its horizon for longer than `read_timeout` is paused: it keeps its
 * pages and its seat only until another sequence needs them.
 * docs/scheduling.md states how calls share seats, pages and rows, and how long a new one can wait. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "common/step/batch.h"
#include "coordinator/scheduler/slots.h"

#define PL_NEVER INT64_MAX
#define PL_NO_TICKET UINT64_MAX

/* The oldest sequence is held up for at most so many steps, and then runs undisturbed for as many. */
#define PL_QUANTUM_STEPS 64
/* The longer bound while sequences of a higher priority hold it up. It is some minutes on a GPU. */
#define PL_LOW_PRIORITY_WAIT_STEPS 16384

/* A sequence is seated only if so many slots of the state pool are free besides its own: one for the state
 * that it starts from, and one for a state that it saves. */
#define PL_SPARE_STATES 2U

#define PL_MASK_SHARES 1024U /* stands for all the time that there is to write a step's masks */

typedef struct pl_scheduler pl_scheduler;

typedef struct {
    uint32_t max_rows;
    uint32_t max_spans;     /* at most max_rows */
    uint32_t max_model_len; /* the main pool holds at least so many tokens */
    pl_cache_pool pools[PL_MAX_POOLS];
    /* A pool with no pages is not used. A window's has at least a pl_window_share and the pl_window_slack,
     * and the state pool has more than PL_SPARE_STATES. */
    uint32_t page_counts[PL_MAX_POOLS];
    int64_t read_timeout; /* in the unit of pl_sched_next's `now` */
    uint64_t hash_seed;   /* unknown to clients, so that they cannot crowd one of the cache's buckets */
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
    PL_SEQUENCE_WAITING,   /* for a seat and pages */
    PL_SEQUENCE_RUNNING,   /* has both */
    PL_SEQUENCE_SUSPENDED, /* has given up its seat, but not its pages, so it has lost no work */
    PL_SEQUENCE_PARKED,    /* has neither, and cannot use them: it is at its horizon or its end */
} pl_sequence_state;

typedef struct pl_sequence pl_sequence;
typedef struct pl_step_chunk pl_step_chunk;

TAILQ_HEAD(pl_sequence_list, pl_sequence);

/* What a call's running and suspended sequences held at the last usage. */
typedef struct {
    uint32_t pages;
    uint32_t spare_pages; /* those that it could give up and still run a sequence */
    uint32_t backlog;     /* rows to prefill */
    bool counted;
} pl_holdings;

/* The sequences of one request, among which fairness does not distinguish. It must outlive them, and must
 * not move. */
typedef struct pl_sched_call {
    int64_t priority; /* lower is sooner */
    void *owner;

    /* The rest is the scheduler's. */
    TAILQ_ENTRY(pl_sched_call) link;
    struct pl_sequence_list waiting;
    uint32_t waiting_count, seats, suspended; /* sequences */
    uint64_t prefilled_rows;
    pl_holdings holdings;
    uint64_t considered_round; /* the last in which it was considered for a seat out of turn */
    uint32_t failed_sequences; /* those with rows that were in a step that failed */
    uint32_t suspect_steps;    /* how many steps it must still complete to be cleared of a failure */
    uint64_t advanced_step;    /* the step after the last that counted towards those */
    /* The step after the last that saved a prompt's state without publishing it yet, and that prompt. */
    uint64_t saving_step;
    const int32_t *saving_prompt;
} pl_sched_call;

void pl_sched_call_start(pl_sched_call *call, int64_t priority, void *owner);

/* A range of entries in a page table. */
typedef struct {
    uint32_t first, end;
} pl_held_pages;

/* A sequence's part in the state pool, for as long as it has pages. A place is a count of its pages. */
typedef struct {
    /* These are the slots that it holds, or PL_NO_SLOT. */
    uint32_t own;
    uint32_t source; /* a saved state, which its next span reads instead of its own */
    uint32_t saved;  /* a state that its last span saved, or that awaits its page's last token */

    uint32_t start_pages;       /* the place of the last source */
    uint32_t fork_pages;        /* where its prompt parts from a cached one, far from any state; or 0 */
    uint32_t progress_pages;    /* the place of the state that its next one supersedes, or 0 */
    uint32_t unpublished_pages; /* the place of `saved`, until that is in the cache; or 0 */
    bool is_rolling;            /* its next state will supersede `saved` */
    bool rewrites;              /* it parts from an earlier request just after that one's prompt state */
} pl_sequence_slots;

#define PL_NO_SLOTS ((pl_sequence_slots){.own = PL_NO_SLOT, .source = PL_NO_SLOT, .saved = PL_NO_SLOT})

/* The scheduler's record of a sequence. The sequence's owner may read it. */
typedef struct {
    pl_sequence_state state;
    TAILQ_ENTRY(pl_sequence) link;
    uint64_t ticket; /* lower is older; PL_NO_TICKET until it comes to the front of its call */
    uint32_t horizon;
    uint32_t computed;      /* positions whose KV is in its pages, once the steps in flight have run */
    uint32_t furthest;      /* the most that `computed` has been after a step of its own */
    uint32_t scheduled;     /* the first position whose result no step has been asked for */
    uint32_t received;      /* the first position whose result has not been taken */
    uint32_t cached_tokens; /* of its prompt, which it found in the cache when it first ran */
    uint32_t page_count;    /* in the main pool */
    uint32_t shared_pages;  /* the first ones, which are in the prefix cache */
    pl_held_pages held[PL_MAX_POOLS]; /* in each window's pool */
    pl_sequence_slots slots;
    uint32_t pages_lacked;             /* the free pages that it needed when last refused a seat */
    uint32_t uncached_rows;            /* that it would have to run, as found once while it waits; or 0 */
    uint32_t failed_first, failed_end; /* rows that were in a step that failed; none if the end is 0 */
    uint32_t sampler;                  /* its index in the last step that sampled for it */
    uint64_t sampled_step;             /* the step after that one */
    uint32_t rope;                     /* the rotary table of its rows and its pages: 0 or 1 */
    uint64_t ready_step;               /* it sits out the steps before this one */
    uint64_t seated_step;              /* the first since it last got a seat */
    uint64_t advanced_step;            /* the step after the last that moved `furthest` */
    uint64_t offered_round;            /* the last in which it was offered all of the free rows */
    bool borrowed;                     /* it has its seat from a call that had no other */
    int64_t paused_at; /* when its read_timeout ends, or PL_NEVER if it is not waiting at its horizon */
    pl_step_chunk *chunks[PL_STEPS_IN_FLIGHT]; /* its part in each step in flight */
} pl_sequence_progress;

/* The owner fills this in, with `progress` zeroed, and keeps it until it is removed. Its arrays need reach
 * only as far as its horizon, and may be replaced by longer copies between any two calls. */
struct pl_sequence {
    const int32_t *prompt; /* [prompt_tokens], at least one */
    uint32_t prompt_tokens;
    uint32_t max_tokens;           /* prompt_tokens + max_tokens is at most max_model_len */
    int32_t prompt_logprobs;       /* alternatives for each score; -1 for no scores */
    int32_t *output;               /* [max_tokens], filled as results are taken */
    uint32_t *pages[PL_MAX_POOLS]; /* [pl_sequence_page_limit]: a page table for each pool that has one */

    /* `key` names its random stream. The scheduler fills in the row, the span, the biases and the mask. */
    pl_sampler sampler;
    pl_bias_list biases;
    pl_bias_list early_biases; /* used instead for the first min_tokens tokens */
    uint32_t min_tokens;
    /* Each of its tokens waits for a mask. The owner may change this at any time, but the steps in flight
     * keep what it was when they were formed. */
    bool masked;
    /* What its mask takes of a step's PL_MASK_SHARES, and at most that. It too may change at any time.
     * Sequences whose masks do not fit in one step take turns. */
    uint32_t mask_share;

    pl_cache_scope cache_scope; /* sequences share pages only within a scope, and with the same rope */
    pl_sched_call *call;
    void *owner;
    pl_sequence_progress progress;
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
 * nothing to run until a step in flight has been retired, or at all. */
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

/* A mask for a sequence's owner to write. Every token of the sequence before `position` has been taken. */
typedef struct {
    pl_sequence *sequence;
    uint32_t position; /* of the token that it is for */
    uint32_t *words;   /* [word_count], in the batch, and undefined. Bits past the vocabulary must be 0 */
    uint32_t word_count;
    uint32_t *in_force; /* it is 1. To allow every token, set it to 0 and leave the words as they are */
} pl_wanted_mask;

/* Gives the next mask that the oldest step in flight waits for. That step was written as `batch`. Call it
 * until it returns false, which completes the step's masks. Sequences may come and go, and steps may be
 * formed, in between. A sequence that has been removed is passed over, and one may be removed in place of
 * writing its mask. A mask that leaves no token, with the biases, yields PL_NO_TOKEN just as NaN does. */
bool pl_sched_next_mask(pl_scheduler *s, pl_batch *batch, pl_wanted_mask *wanted);

/* The steps in flight and all caches are lost. Every sequence goes on from its last result that was taken.
 * Returns the call that is at fault, which the caller should remove, or NULL: one that was in the steps at
 * two failures in a row, the second time alone. */
pl_sched_call *pl_sched_reset(pl_scheduler *s);

typedef struct {
    uint32_t waiting, running; /* sequences; the suspended count as waiting, and the parked as neither */
    uint32_t pages_held;
    uint32_t slots_held, saved_states; /* in the state pool */
    uint64_t steps, preemptions;
} pl_sched_stats;
pl_sched_stats pl_sched_statistics(const pl_scheduler *s);
