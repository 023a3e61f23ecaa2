/* state.h: what the scheduler's files share. It is private to the scheduler. queue.c keeps the order of
 * sequences, seating.c decides which hold seats and pages, rows.c divides a step's rows among those, and
 * recovery.c carries on after steps have failed. */
#pragma once

#include "common/base/size.h"
#include "common/base/status.h"
#include "coordinator/scheduler/saving.h"

struct pl_scheduler {
    pl_sched_config config;
    size_t bytes;
    pl_pools pools;
    int64_t now;

    struct pl_sequence_list running, suspended; /* in the order of pl_precedes */
    /* calls with a sequence that waits, in that sequence's order */
    TAILQ_HEAD(pl_sched_call_list, pl_sched_call) queue;
    uint32_t running_count, suspended_count, waiting_count;
    uint64_t tickets;
    uint64_t preemptions;

    uint32_t starvation;  /* how long the oldest sequence has been held up; see pl_watch_oldest */
    pl_sequence *boosted; /* the oldest sequence, while it makes up for that time; or NULL */

    pl_step steps[PL_STEPS_IN_FLIGHT];
    uint64_t steps_formed, steps_retired;
    uint64_t rounds;           /* attempts to fill a step */
    pl_sequence *first_decode; /* the first that the last step had no room for, or NULL */
    bool after_isolated_step;  /* the last step that was formed is an isolated one */
};

#define PL_FOR_EACH_RUNNING(seq, s) TAILQ_FOREACH(seq, &(s)->running, progress.link)
#define PL_FOR_EACH_SUSPENDED(seq, s) TAILQ_FOREACH(seq, &(s)->suspended, progress.link)

static inline uint64_t pl_steps_in_flight(const pl_scheduler *s) {
    return s->steps_formed - s->steps_retired;
}

/* queue.c */

bool pl_precedes(const pl_sequence *a, const pl_sequence *b); /* by priority, and then by ticket */
/* A sequence keeps its pages only between the states of running and suspended. */
void pl_move(pl_scheduler *s, pl_sequence *seq, pl_sequence_state state);
void pl_unseat(pl_scheduler *s, pl_sequence *seq);  /* it waits, or is parked */
void pl_unpause(pl_scheduler *s, pl_sequence *seq); /* ends its pause, if it has a result to yield */

/* seating.c */

/* Decides which sequences may run in the next step. This comes before any row is placed, so that no victim
 * is in the step. It returns false if a running sequence has to wait for a page. */
bool pl_arrange_seats(pl_scheduler *s);
/* Seats the head of the queue and returns it, if that displaces only paused sequences. */
pl_sequence *pl_seat_next(pl_scheduler *s);
void pl_watch_oldest(pl_scheduler *s); /* after each step is formed */

/* rows.c */

void pl_fill_step(pl_scheduler *s, pl_step *step, bool may_seat);
/* A running sequence whose next rows must run in an isolated step, or NULL. */
const pl_sequence *pl_next_to_isolate(const pl_scheduler *s);
void pl_fill_isolated_step(pl_scheduler *s, pl_step *step, const pl_sched_call *call);

/* recovery.c */

void pl_clear_failed_rows(pl_sequence *seq); /* its rows need no more isolation */
/* it has been given rows for the first time */
void pl_note_advance(const pl_scheduler *s, pl_sequence *seq);
