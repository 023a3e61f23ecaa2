/* fairness.h: how many seats and pages each call holds, and which call must therefore make way for
 * another. It is private to the scheduler. It changes no sequence's state, and a count is stale once a
 * sequence has changed state.
 *     pl_usage usage = pl_usage_count(s, seq->call->priority);
 *     if (pl_may_skip_queue(&usage, seq)) ... pl_seat_victim(&usage, seq) ...
 * A call is heavy if it holds over an eighth of the pages, and otherwise light. Where no call is heavy and
 * none is far larger than another, none makes way, so an even load runs in order of arrival and loses no
 * work. */
#pragma once

#include "coordinator/scheduler/state.h"

/* These figures cover the calls of one priority, except where a field says otherwise. */
typedef struct {
    pl_scheduler *scheduler;
    const pl_sched_call *most_seats;    /* the call with the most seats, or NULL */
    const pl_sched_call *heaviest;      /* the call with the most pages, if it is heavy; or NULL */
    uint32_t light_pages;               /* held by light calls together */
    uint32_t low_priority_pages;        /* held by calls of a lower priority */
    uint32_t largest_backlog;           /* the most rows that one call has left to prefill */
    uint32_t most_steps_left;           /* the most steps that one running sequence still needs */
    uint32_t lender_rows, lender_steps; /* the most work left to a sequence that may lend its seat */
    uint32_t displaced;                 /* suspended sequences whose call has no seat */
    uint32_t borrowers;                 /* running sequences at their first tokens, in a seat that was lent */
} pl_usage;

pl_usage pl_usage_count(pl_scheduler *s, int64_t priority);

/* The next four take the first waiting sequence of a call. This one says whether it may be seated before
 * its place in the queue comes up. */
bool pl_may_skip_queue(const pl_usage *usage, pl_sequence *seq);
/* Whether it may be seated before `head`, which waits for pages and whose call has no seat. */
bool pl_may_overtake(const pl_usage *usage, const pl_sequence *seq, const pl_sequence *head);
/* Whether it may join another choice that has computed their prompt, so that those pages are not evicted. */
bool pl_may_follow(const pl_usage *usage, const pl_sequence *seq);
/* The running sequence that must give it a seat, or NULL. */
pl_sequence *pl_seat_victim(const pl_usage *usage, pl_sequence *seq);

/* Whether newer sequences run ahead of the head of the queue, while older ones leave rows that it could
 * use. */
bool pl_was_overtaken(const pl_scheduler *s, const pl_sequence *head);

/* The sequence that must give up its pages for `seq`, which may be waiting or running; or NULL. */
pl_sequence *pl_page_victim(const pl_usage *usage, const pl_sequence *seq);

/* The running sequence that is last in order. pl_last_holder prefers the last suspended one, if there is
 * any. Neither returns the boosted sequence. */
pl_sequence *pl_last_running(const pl_scheduler *s);
pl_sequence *pl_last_holder(const pl_scheduler *s);
