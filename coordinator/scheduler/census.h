/* census.h: who holds how much, and who may therefore be asked to make way. Private to the scheduler. It
 * changes no sequence's state, and is stale once one has moved.
 *     pl_census c = pl_census_take(s, seq->party->priority);
 *     if (pl_may_go_early(&c, seq)) ... pl_seat_giver(&c, seq) ... pl_page_giver(&c, seq) ...
 * A party is heavy if it holds over an eighth of the pages, and otherwise light. Where no party is heavy and
 * none dwarfs another, nobody makes way, so that an even load runs in order and loses no work. */
#pragma once

#include "coordinator/scheduler/state.h"

/* Of the parties with one priority, except where it says otherwise. */
typedef struct {
    pl_scheduler *scheduler;
    const pl_party *richest;            /* in seats, or NULL */
    const pl_party *heaviest;           /* in pages, if it is heavy; or NULL */
    uint32_t light_pages;               /* that light parties hold together */
    uint32_t outranked_pages;           /* that parties of a later priority hold */
    uint32_t largest_backlog;           /* of rows to prefill, in one party */
    uint32_t most_steps_left;           /* to one running sequence */
    uint32_t lender_rows, lender_steps; /* the most that are left to one that may lend its seat */
    uint32_t sidelined;                 /* benched sequences whose party has no seat */
    uint32_t borrowers;                 /* running sequences at their first tokens, in a seat that was lent */
} pl_census;

pl_census pl_census_take(pl_scheduler *s, int64_t priority);

/* For the first waiting sequence of a party: whether it need not wait for its place in line; */
bool pl_may_go_early(const pl_census *c, pl_sequence *seq);
/* whether it may pass `head`, which waits for pages and whose party has no seat; */
bool pl_may_pass(const pl_census *c, const pl_sequence *seq, const pl_sequence *head);
/* whether it may follow a choice that has computed their prompt, to keep that from being lost; */
bool pl_may_follow(const pl_census *c, const pl_sequence *seq);
/* and who must give it a seat, or NULL. */
pl_sequence *pl_seat_giver(const pl_census *c, pl_sequence *seq);

/* Whether the head of the line has been passed, and those before it leave rows that it could use. */
bool pl_waits_for_juniors(const pl_scheduler *s, const pl_sequence *head);

/* Who must give up their pages for a sequence, which may be waiting or running; or NULL. */
pl_sequence *pl_page_giver(const pl_census *c, const pl_sequence *seq);

/* The last in precedence of those that run; or of the benched, if there are any. Neither is the privileged
 * one. */
pl_sequence *pl_last_running(const pl_scheduler *s);
pl_sequence *pl_last_holder(const pl_scheduler *s);
