/* supervisor.h: runs this host's worker processes and watches them. Every wait of the coordinator's goes
 * through here, so a worker's death ends the wait at once, a stopped worker ends it within seconds, and a
 * stall ends it at a deadline. Whatever else a wait must not miss is added as a pl_watcher.
 *     pl_supervisor *s = pl_supervisor_create(&config, st);
 *     pl_supervisor_spawn(s, &launch, st);                 // once for each rank
 *     pl_supervisor_send(s, rank, &command, -1, st);
 *     pl_supervisor_await_replies(s, "starting", st);      // then read pl_supervisor_reply(s, rank)
 *     pl_supervisor_destroy(s, false);
 * The first failure is final: every later call that can fail gives the same cause. One thread at a time uses
 * a supervisor, and only the main thread spawns. Ranks are numbered across all hosts. */
#pragma once

#include <stdatomic.h>

#include "common/layout/plan.h"
#include "common/wire/message.h"
#include "coordinator/ranks/spawn.h"
#include "coordinator/ranks/suspects.h"

typedef struct pl_supervisor pl_supervisor;

/* A worker that a signal, a debugger or a frozen cgroup has stopped. */
typedef struct {
    uint32_t rank;
    int32_t pid; /* 0: there is none */
} pl_stopped_worker;

/* Something beside the workers that every wait attends to. Its functions run on the waiting thread, and all
 * but on_wake may be NULL. */
typedef struct {
    void *context;
    int fd; /* ends a wait when it is readable */
    /* Runs after every wait, whether or not `fd` ended it, and must drain `fd`. It reports failures to
     * `cause` with pl_blame. It returns true if it has seen progress, which restarts the deadline. */
    bool (*on_wake)(void *context, pl_status *cause);
    /* Runs once a second, with the first of this host's workers that was found stopped. */
    void (*on_tick)(void *context, pl_stopped_worker stopped);

    /* The rest is for a watcher that stands for ranks that run elsewhere. */
    bool (*owes_reply)(const void *context, uint32_t rank);
    pl_stopped_worker (*find_stopped)(const void *context);
    int64_t latency_ns; /* how much later than its effect on a collective the news of a failure may come */
} pl_watcher;

typedef struct {
    const pl_plan *plan; /* borrowed, to word messages; NULL if the worker is not a rank of any plan */
    uint32_t first_rank;
    uint32_t startup_seconds, step_seconds;
    uint32_t stopped_seconds;     /* how long a worker may be stopped; 0 leaves that to the two deadlines */
    const atomic_bool *cancelled; /* optional; once it is set, pl_supervisor_wait fails within a second */
    pl_watcher watcher;           /* zeroed for none */
    pl_boards *boards;            /* borrowed; needed if the plan's policy for kernels is timed */
} pl_supervisor_config;

pl_supervisor *pl_supervisor_create(const pl_supervisor_config *config, pl_status *st);
/* Starts the worker of the next rank. */
bool pl_supervisor_spawn(pl_supervisor *s, const pl_launch *launch, pl_status *st);

/* Asks the workers to exit, without waiting for them. */
void pl_supervisor_hang_up(pl_supervisor *s);
/* Leaves no process behind. The workers get some seconds to exit, unless `at_once` is set or there has been a
 * failure. Returns false if one that had those seconds did not exit cleanly. Accepts NULL. */
bool pl_supervisor_destroy(pl_supervisor *s, bool at_once);

/* The workers */

typedef struct {
    uint32_t first, end;
} pl_rank_range;

pl_rank_range pl_supervisor_ranks(const pl_supervisor *s);   /* those that have been spawned */
size_t pl_supervisor_resident_bytes(const pl_supervisor *s); /* the workers' PSS, summed */

/* Does not wait for the reply. The descriptor `fd` goes with the command, unless it is negative. */
bool pl_supervisor_send(pl_supervisor *s, uint32_t rank, pl_command *command, int fd, pl_status *st);
const pl_worker_reply *pl_supervisor_reply(const pl_supervisor *s, uint32_t rank); /* the latest */
bool pl_supervisor_is_owed_replies(const pl_supervisor *s);                        /* the watcher's too */

/* Waiting */

/* Waits until no reply is owed, under the startup deadline. `task` completes "rank 1 did not finish ...". */
bool pl_supervisor_await_replies(pl_supervisor *s, const char *task, pl_status *st);

/* Both handle whatever has happened. The first blocks until something has, which takes a second at most. The
 * second is for a caller that polls pl_supervisor_fd itself. */
bool pl_supervisor_wait(pl_supervisor *s, pl_status *st);
bool pl_supervisor_poll(pl_supervisor *s, pl_status *st);
int pl_supervisor_fd(const pl_supervisor *s);

/* An eventfd that ends a wait and counts as progress. The workers write to it when they release a ring's
 * slot, and any thread may. */
int pl_supervisor_doorbell(const pl_supervisor *s);

/* Deadlines count the seconds since the last progress, which is a command, the doorbell, or this call. */
void pl_supervisor_note_progress(pl_supervisor *s);
uint32_t pl_supervisor_quiet_seconds(const pl_supervisor *s);

typedef enum { PL_STARTUP_DEADLINE, PL_STEP_DEADLINE } pl_deadline_kind;
bool pl_supervisor_check_deadline(pl_supervisor *s, pl_deadline_kind kind, const char *task, pl_status *st);

/* Of `cause` and another failure, keeps in `cause` the one that more likely led to the other. `who` is put
 * before the text, unless it is empty. */
void pl_blame(pl_status *cause, pl_code code, const char *who, const char *text);

/* For the plan: a supervisor's own size. */
size_t pl_supervisor_bytes(void);
