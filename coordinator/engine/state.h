/* state.h: what the engine's files share. Private to the engine.
 * A call is validated and copied on the submitter's thread (intake.c), tokenized on a lane's thread
 * (intake.c, prompt.c), run by the step thread (loop.c) and read on its client's thread (call.c). One lock
 * guards all that changes, and nobody holds it for longer than it takes to form or take in a step. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/engine/group.h"

/* Up to this much text takes about a millisecond to tokenize, and never waits behind more. */
#define PL_SHORT_TEXT_BYTES (16 * PL_KIB)

#define PL_TURN_MS 1000 /* the longest that the step thread sleeps */

TAILQ_HEAD(pl_call_list, pl_call);

typedef struct {
    pthread_t id;
    bool exists;
} pl_thread;

/* A thread that tokenizes, and the calls that wait for it. */
typedef struct {
    pl_engine *engine;
    pl_thread thread;
    struct pl_call_list calls;
    pthread_cond_t changed;
} pl_lane;

enum { PL_SHORT_LANE, PL_LONG_LANE, PL_LANE_COUNT };

/* The memory that calls hold, within max_queued_bytes. queue.c has the rules. */
typedef struct {
    size_t bytes;
    size_t grown_bytes;   /* of those, the blocks that choices have moved to */
    size_t claimed_bytes; /* the calls' claims together */
    size_t reserve_bytes; /* the largest claim */
    pl_group *drawer;     /* a group that is using the reserve, or NULL */
} pl_queue;

struct pl_engine {
    pl_engine_config config;
    int nudge_fd; /* an eventfd that wakes the step thread */

    pthread_mutex_t lifecycle; /* held while starting and stopping; taken before `lock` */
    pl_thread stepper;
    atomic_int_fast64_t turned_ns; /* when the step thread last went round its loop; 0 while there is none */
    atomic_int_fast64_t missed_ns; /* when a probe first found that too long ago */
    atomic_bool overdue;           /* the step at hand, as the ranks judge it */

    atomic_bool started; /* from then on, these two never change */
    pl_plan plan;
    pl_served served;
    pl_ranks *ranks; /* the step thread's */

    pthread_mutex_t long_text; /* held while tokenizing a long prompt, so that one at a time takes memory */

    pthread_mutex_t lock; /* guards the rest, and the calls */
    pl_status refusal;    /* why it takes no more calls, once it has stopped */
    pl_status outage;     /* how the ranks failed, from then until it restarts */
    bool wants_work;      /* the step thread sleeps with room for another step */
    pl_runner runner;
    pl_lane lanes[PL_LANE_COUNT];
    struct pl_call_list calls;
    uint32_t call_count;
    uint64_t calls_ever;
    pl_queue queue;
    pl_random nonces;
};

struct pl_call {
    pl_engine *engine;
    TAILQ_ENTRY(pl_call) in_engine, in_lane;
    pl_lane *lane; /* the one that it waits in, or NULL */
    bool in_hand;  /* a lane's thread is working on it, and will free it if it is released meanwhile */
    bool released;
    pl_job *job;
    pl_status failure;

    pl_wake *wake;
    void *context;
    bool wake_due; /* its reader has been told to wait, or has yet to ask */

    size_t bytes;       /* its charge against the queue, apart from groups */
    size_t group_room;  /* charged for groups at all times, so that any one of them can be opened */
    size_t group_bytes; /* of its open groups */
    size_t claim;       /* the most that its output may take beyond that, at one time */
    bool prepared;
    pl_sched_call sched_call;
    TAILQ_HEAD(, pl_group) groups; /* the next to be read comes first */
    size_t group_count, next_prompt;
    size_t running_groups; /* those that hold a place in the window */
    pl_group *sought;      /* of a `whole` call, once it has run */

    uint64_t number; /* for the log, as are these */
    uint64_t prompt_tokens, generated_tokens;
    int64_t first_token_ns;
    pl_reply_room room;
    pl_score scores[];
};

/* These need the lock. */
bool pl_engine_accepts(const pl_engine *e, pl_status *st);
void pl_engine_refuse_all(pl_engine *e, const pl_status *cause); /* with no cause, it is shutting down */
void pl_engine_nudge(pl_engine *e);                              /* there may be a step to form */

/* Counts a call and `bytes` against the queue's bounds. It has no job yet. */
pl_call *pl_call_create(pl_engine *e, const pl_request *r, size_t bytes, pl_status *st);
bool pl_call_charge(pl_call *call, size_t bytes, pl_status *st);
/* Starts a call whose prompts are all tokens, with room for its largest group, or for all if it is
 * `whole`, and a claim likewise. */
bool pl_call_begin(pl_call *call, size_t group_room, size_t claim, pl_status *st);
void pl_call_accept(const pl_result *result);
void pl_call_fail(pl_call *call, const pl_status *cause); /* unless it has ended */
void pl_call_free(pl_call *call);

/* Takes `more` bytes for a call that has `held` already. */
bool pl_queue_take(pl_engine *e, size_t held, size_t more, pl_status *st);
bool pl_queue_admit(pl_call *call, size_t group_room, size_t claim, pl_status *st);
bool pl_queue_may_lend(const pl_call *call, size_t group_bytes); /* for a group beyond its group_room */
void pl_queue_add_group(pl_call *call, const pl_group *g);
void pl_queue_remove_group(pl_call *call, const pl_group *g);
void pl_queue_leave(pl_call *call);       /* once it has no groups */
void pl_queue_grow_choices(pl_engine *e); /* gives room to those that are cramped, as far as it can */

/* The threads' bodies. */
void *pl_run_lane(void *lane);
void *pl_run_steps(void *engine);

bool pl_count_added_tokens(pl_served *served, pl_status *st); /* sets its leading and trailing tokens */
size_t pl_prompt_rendered_bytes(const pl_prompt *prompt);     /* roughly; 0 for token ids */
/* Appends the tokens of a valid prompt of text or messages. Called without the lock. An empty `rendered`, if
 * one is given, receives a chat's text. */
bool pl_prompt_encode(pl_engine *e, const pl_prompt *prompt, bool add_special_tokens, pl_buffer *tokens,
                      pl_buffer *rendered, pl_status *st);
size_t pl_prompt_encode_bytes(const pl_settings *settings); /* the most that all such calls take together */
