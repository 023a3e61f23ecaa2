/* state.h: the engine's and a call's state, which the engine's files share. A call is validated and copied on
 * the submitter's thread (intake.c), tokenized and compiled on intakes' threads (intake.c, tokenize.c,
 * compile.c), run by the step thread (step_loop.c, masking.c) and read on its client's thread (call.c). One
 * lock guards everything that changes, and nobody holds it for longer than it takes to form a step or to take
 * in its results. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/engine/replies.h"
#include "coordinator/engine/rules_cache.h"

TAILQ_HEAD(pl_call_list, pl_call);

typedef struct {
    pthread_t id;
    bool exists;
} pl_engine_thread;

/* An intake is a thread that tokenizes or compiles, with the calls that wait for it. */
typedef struct {
    pl_engine *engine;
    pl_engine_thread thread;
    struct pl_call_list calls;
    pthread_cond_t changed;
} pl_intake;

enum { PL_SHORT_INTAKE, PL_LONG_INTAKE, PL_LIGHT_COMPILER, PL_HEAVY_COMPILER, PL_INTAKE_COUNT };

/* The memory that calls hold, within max_queued_bytes. queue.h has the rules. */
typedef struct {
    size_t bytes;
    size_t grown_bytes;      /* the part of `bytes` that is in choices' own blocks */
    size_t claimed_bytes;    /* the sum of the calls' claims */
    size_t reserve_bytes;    /* the largest claim */
    pl_prompt_run *borrower; /* the run that is using the reserve, or NULL */
} pl_queue;

typedef struct {
    pl_wanted_mask *wanted;            /* [max_spans] */
    int64_t submitted_ns, duration_ns; /* of the last step's masks */
} pl_masking;

struct pl_engine {
    pl_engine_config config;
    int wake_fd; /* an eventfd that wakes the step thread */

    pthread_mutex_t lifecycle; /* held while starting and stopping; taken before `lock` */
    pl_engine_thread step_thread;
    atomic_int_fast64_t heartbeat_ns; /* when the step loop last began a pass; 0 while it is not running */
    atomic_int_fast64_t heartbeat_missed_ns; /* when a probe first found that heartbeat too old */
    atomic_bool step_overdue;                /* as the ranks last reported */

    atomic_bool started; /* Once this is set, `plan` and `served` never change. */
    pl_plan plan;
    pl_served_model served;
    pl_ranks *ranks;    /* Only the step thread uses them. */
    pl_masking masking; /* likewise */

    pthread_mutex_t long_text; /* held while tokenizing a long prompt, so that one at a time takes memory */

    pthread_mutex_t lock;    /* guards the rest, and the calls */
    pl_status stop_cause;    /* why it takes no more calls, once it has stopped */
    pl_status ranks_failure; /* how the ranks failed, from then until it restarts */
    bool wants_work;         /* The step thread is asleep, and has a free slot for a step. */
    pl_prompt_run_context run_context;
    pl_intake intakes[PL_INTAKE_COUNT];
    struct pl_call_list calls;
    uint32_t call_count;
    uint64_t calls_ever;
    pl_queue queue;
    pl_rules_cache rules;
    pl_random nonces;
};

struct pl_call {
    pl_engine *engine;
    TAILQ_ENTRY(pl_call) in_engine, in_intake;
    pl_intake *intake; /* the one in which it waits, or NULL */
    uint32_t pins;     /* A thread is using it without the lock; see pl_call_pin. */
    bool released;
    pl_job *job;
    pl_shared_rules *rules[PL_REPLY_STARTS]; /* those of its job, which it holds */
    pl_status failure;

    pl_wake *wake;
    void *context;
    bool wake_due; /* Its reader has been told to wait, or has yet to ask. */

    size_t bytes;         /* its charge against the queue, apart from runs and rules */
    size_t prepaid_bytes; /* charged for runs at all times, so that it can always open its next one */
    size_t run_bytes;     /* of its open runs */
    size_t claim;         /* the most that its output may take beyond that, at one time */
    bool prepared;        /* It has been tokenized and admitted. */
    pl_sched_call sched_call;
    TAILQ_HEAD(, pl_prompt_run) runs; /* The next to be read comes first. */
    size_t run_count, next_prompt;
    size_t active_runs;          /* those that are not yet sent or, if it keeps them, not yet finished */
    pl_prompt_run *replayed_run; /* the one that is being read, if it keeps its runs */

    /* These four are for the log. */
    uint64_t number, prompt_tokens, generated_tokens;
    int64_t first_token_ns;

    pl_reply_storage storage;
    pl_score scores[];
};

/* Tells the step thread that there may be a step to form. The caller holds the lock. */
static inline void pl_wake_step_thread(pl_engine *e) {
    if (e->wants_work) eventfd_write(e->wake_fd, 1);
    e->wants_work = false;
}
