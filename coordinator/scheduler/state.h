/* state.h: what the scheduler's files share. Private to the scheduler.
 * line.c keeps the order of sequences, seating.c decides who holds seats and pages, rows.c shares a step's
 * rows among those, and recovery.c carries on after steps have failed. */
#pragma once

#include "common/base/size.h"
#include "common/base/status.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/step.h"

struct pl_scheduler {
    pl_sched_config config;
    size_t bytes;
    pl_pools pools;
    int64_t now;

    struct pl_sequence_list running, benched; /* in order of precedence */
    TAILQ_HEAD(pl_party_list, pl_party) line; /* parties with a sequence that waits, by its precedence */
    uint32_t running_count, benched_count, waiting_count;
    uint64_t tickets;
    uint64_t preemptions;

    uint32_t arrears;        /* how long the eldest sequence has been held up; see pl_watch_eldest */
    pl_sequence *privileged; /* the eldest, while that is being made up to it; or NULL */

    pl_step steps[PL_STEPS_IN_FLIGHT];
    uint64_t steps_formed, steps_retired;
    uint64_t rounds;           /* attempts to fill a step */
    pl_sequence *first_decode; /* the first that the last step had no room for, or NULL */
    bool after_trial;          /* the last step that was formed is a trial */
};

#define PL_FOR_EACH_RUNNING(seq, s) TAILQ_FOREACH(seq, &(s)->running, progress.link)
#define PL_FOR_EACH_BENCHED(seq, s) TAILQ_FOREACH(seq, &(s)->benched, progress.link)

static inline uint64_t pl_steps_in_flight(const pl_scheduler *s) {
    return s->steps_formed - s->steps_retired;
}

/* line.c */

bool pl_precedes(const pl_sequence *a, const pl_sequence *b); /* by priority, and then by ticket */
/* A sequence keeps its pages only between the states of running and benched. */
void pl_move(pl_scheduler *s, pl_sequence *seq, pl_sequence_state state);
void pl_unseat(pl_scheduler *s, pl_sequence *seq); /* it waits, or is parked */
void pl_resume(pl_scheduler *s, pl_sequence *seq); /* ends its pause, if it has a result to yield */

/* seating.c */

/* Settles who may run in the next step, before any row is placed, so that no victim is in the step. False if
 * a running sequence has to go without a page. */
bool pl_arrange_seats(pl_scheduler *s);
/* Seats the head of the line and returns it, if that displaces only paused sequences. */
pl_sequence *pl_seat_next(pl_scheduler *s);
void pl_watch_eldest(pl_scheduler *s); /* after each step is formed */

/* rows.c */

void pl_fill_step(pl_scheduler *s, pl_step *step, bool may_seat);
/* A running sequence whose next rows must run in a trial, or NULL. */
const pl_sequence *pl_next_on_trial(const pl_scheduler *s);
void pl_fill_trial(pl_scheduler *s, pl_step *step, const pl_party *party);

/* recovery.c */

void pl_lift_doubt(pl_sequence *seq);                          /* it needs no more trials */
void pl_note_advance(const pl_scheduler *s, pl_sequence *seq); /* it has been given rows that it never ran */
