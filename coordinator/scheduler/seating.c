/* Decides which sequences hold seats and pages. Sequences are seated in the order of the queue. When pages
 * run short, the last in that order is preempted, and computes its KV again later. fairness.c has the
 * exceptions, which let small calls overtake large ones. Whatever those allow, the oldest sequence is held
 * up only for a bounded time, and it fits in the pool alone, so every sequence finishes. */
#include "coordinator/scheduler/fairness.h"

/* A step in which the oldest sequence does not advance adds this much to `starvation`, and a step in which
 * it does takes as much off. While a call of a higher priority runs, a step adds only 1. */
enum { STARVATION_PER_STEP = PL_LOW_PRIORITY_WAIT_STEPS / PL_QUANTUM_STEPS };

static bool seats_are_full(const pl_scheduler *s) {
    return s->running_count == s->config.max_spans;
}

static void preempt(pl_scheduler *s, pl_sequence *seq) {
    pl_unseat(s, seq);
    s->preemptions++;
}

static bool preempt_paused(pl_scheduler *s) {
    pl_sequence *seq;
    PL_FOR_EACH_RUNNING(seq, s) {
        if (seq->progress.paused_at > s->now) continue;
        preempt(s, seq);
        return true;
    }
    return false;
}

static uint32_t growing_windows(const pl_scheduler *s, const pl_window_pool *pool) {
    uint32_t count = 0;
    const pl_sequence *seq;
    PL_FOR_EACH_RUNNING(seq, s) count += seq->progress.page_count < pool->share;
    return count;
}

static bool has_shares_for(const pl_scheduler *s, const pl_sequence *seq, bool margin) {
    if (pl_sequence_lacks_slot(seq, &s->pools) && s->pools.states.free_count <= PL_SPARE_STATES) return false;
    PL_FOR_EACH_WINDOW(pool, &s->pools) {
        uint32_t missing = pl_sequence_missing_share(seq, pool);
        if (missing > 0 && missing + (margin ? growing_windows(s, pool) : 0) > pool->free_shares)
            return false;
    }
    return true;
}

/* A sequence is seated with pages for all of its tokens so far. With `margin` it leaves a page for each
 * running one to grow into, so that it is not preempted at once. A long prompt is not looked up anew in every
 * step. */
static bool has_pages_for(const pl_scheduler *s, pl_sequence *seq, bool margin) {
    uint32_t spare = (uint32_t)pl_sub(s->pools.main.free_count, margin ? s->running_count : 0);
    if (seq->progress.pages_lacked > spare || !has_shares_for(s, seq, margin)) return false;
    uint32_t needed = pl_sequence_admission_pages(seq, &s->pools);
    seq->progress.pages_lacked = needed > spare ? needed : 0;
    return needed <= spare;
}

static void seat(pl_scheduler *s, pl_sequence *seq) {
    seq->progress.borrowed = false;
    pl_move(s, seq, PL_SEQUENCE_RUNNING);
    pl_saving_start_from(seq, &s->pools, pl_sequence_skip_cached(seq, &s->pools));
    pl_sequence_take_pages(seq, &s->pools);
}

static pl_sequence *head_of_queue(const pl_scheduler *s) {
    return TAILQ_EMPTY(&s->queue) ? NULL : TAILQ_FIRST(&TAILQ_FIRST(&s->queue)->waiting);
}

pl_sequence *pl_seat_next(pl_scheduler *s) {
    pl_sequence *seq = head_of_queue(s);
    if (!seq) return NULL;
    while (s->running_count + s->suspended_count >= s->config.max_spans || !has_pages_for(s, seq, true))
        if (s->suspended_count > 0 || !preempt_paused(s)) return NULL;
    seat(s, seq);
    return seq;
}

/* Finds a seat for the first suspended sequence. Once a boost has ended, that sequence may have a higher
 * priority than one that runs. */
static bool free_a_seat(pl_scheduler *s) {
    if (!seats_are_full(s) || preempt_paused(s)) return true;
    pl_sequence *last = pl_last_running(s);
    if (!last || last->call->priority <= TAILQ_FIRST(&s->suspended)->call->priority) return false;
    pl_move(s, last, PL_SEQUENCE_SUSPENDED);
    return true;
}

/* Suspended sequences have their pages already, so they come first for a free seat. Within a priority, the
 * call with the fewest seats goes first. */
static void resume_suspended(pl_scheduler *s) {
    while (s->suspended_count > 0 && free_a_seat(s)) {
        pl_sequence *seq, *first = TAILQ_FIRST(&s->suspended);
        PL_FOR_EACH_SUSPENDED(seq, s) {
            if (seq->call->priority == first->call->priority && seq->call->seats < first->call->seats)
                first = seq;
        }
        pl_move(s, first, PL_SEQUENCE_RUNNING);
    }
}

static void seat_boosted(pl_scheduler *s) {
    pl_sequence *seq = s->boosted;
    if (!seq || seq->progress.state == PL_SEQUENCE_RUNNING) return;
    bool has_pages = seq->progress.state == PL_SEQUENCE_SUSPENDED;
    while (!has_pages && !has_pages_for(s, seq, false))
        if (!preempt_paused(s)) preempt(s, pl_last_holder(s));
    if (seats_are_full(s) && !preempt_paused(s)) pl_move(s, pl_last_running(s), PL_SEQUENCE_SUSPENDED);
    if (has_pages) {
        pl_move(s, seq, PL_SEQUENCE_RUNNING);
    } else {
        seat(s, seq);
    }
}

/* The last sequence that holds pages, unless a heavy call has to make way for that one. */
static pl_sequence *victim_of_growth(pl_scheduler *s) {
    pl_sequence *last = pl_last_holder(s);
    if (last->progress.state == PL_SEQUENCE_SUSPENDED) return last;
    pl_usage usage = pl_usage_count(s, last->call->priority);
    pl_sequence *victim = pl_page_victim(&usage, last);
    return victim ? victim : last;
}

/* Gives a running sequence the page for its next token. It returns false if the sequence has to wait for
 * it, because it would itself be the next victim. */
static bool grow(pl_scheduler *s, pl_sequence *seq) {
    while (pl_sequence_missing_pages(seq) > s->pools.main.free_count || !has_shares_for(s, seq, false)) {
        if (preempt_paused(s)) continue;
        pl_sequence *victim = victim_of_growth(s);
        if (victim == seq) return false;
        preempt(s, victim);
    }
    pl_sequence_take_pages(seq, &s->pools);
    return true;
}

static bool grow_all(pl_scheduler *s) {
    bool all_grew = true;
    pl_sequence *seq;
    PL_FOR_EACH_RUNNING(seq, s) all_grew &= !pl_sequence_may_yield(seq) || grow(s, seq);
    return all_grew;
}

/* The head of the queue, if it waits for pages and its call has nothing else to get on with. */
static const pl_sequence *blocked_head(const pl_scheduler *s) {
    pl_sequence *head = head_of_queue(s);
    return head && head->call->seats == 0 && !has_pages_for(s, head, true) ? head : NULL;
}

/* This and seat_early count the usage again after each change. A sequence that may preempt another need
 * leave no margin. */
static bool find_pages(pl_usage *usage, pl_sequence *seq) {
    pl_scheduler *s = usage->scheduler;
    bool margin = true;
    while (!has_pages_for(s, seq, margin)) {
        pl_sequence *victim = pl_page_victim(usage, seq);
        if (victim && margin) {
            margin = false;
            continue;
        }
        if (!preempt_paused(s)) {
            if (!victim) return false;
            preempt(s, victim);
        }
        *usage = pl_usage_count(s, seq->call->priority);
    }
    return true;
}

static bool seat_early(pl_usage *usage, pl_sequence *seq) {
    pl_scheduler *s = usage->scheduler;
    pl_sequence *victim = seats_are_full(s) ? pl_seat_victim(usage, seq) : NULL;
    if ((seats_are_full(s) && !victim) || !find_pages(usage, seq)) return false;
    bool suspends = victim && seats_are_full(s);
    if (suspends) pl_move(s, victim, PL_SEQUENCE_SUSPENDED);
    seat(s, seq);
    seq->progress.borrowed = suspends && victim->call->seats == 0;
    *usage = pl_usage_count(s, seq->call->priority);
    return true;
}

/* Once one choice has computed a prompt, the next leaves the queue, and runs or is suspended. It needs few
 * pages of its own, and keeps the prompt's pages from being evicted when the first choice ends. */
static bool follow_first_choice(pl_usage *usage, pl_sequence *seq) {
    pl_scheduler *s = usage->scheduler;
    if (!pl_may_follow(usage, seq) || !has_pages_for(s, seq, false)) return false;
    bool suspends = seats_are_full(s);
    seat(s, seq);
    if (suspends) pl_move(s, seq, PL_SEQUENCE_SUSPENDED);
    *usage = pl_usage_count(s, seq->call->priority);
    return true;
}

/* Looks through the calls of the highest priority in the queue for those that should not wait for their
 * place. */
static void seat_out_of_turn(pl_scheduler *s) {
    if (TAILQ_EMPTY(&s->queue) || s->running_count == 0) return;
    if (seats_are_full(s)) preempt_paused(s);
    int64_t priority = TAILQ_FIRST(&s->queue)->priority;
    pl_usage usage = pl_usage_count(s, priority);
    const pl_sequence *head = blocked_head(s);
    for (pl_sched_call *call = TAILQ_FIRST(&s->queue), *next; call && call->priority == priority;
         call = next) {
        next = TAILQ_NEXT(call, link);
        if (call->considered_round == s->rounds) continue; /* seating moves calls about in the queue */
        call->considered_round = s->rounds;
        for (pl_sequence *seq; (seq = TAILQ_FIRST(&call->waiting)); head = blocked_head(s)) {
            bool is_entitled = head && head != seq ? call->seats == 0 && pl_may_overtake(&usage, seq, head)
                                                   : pl_may_skip_queue(&usage, seq);
            if (!(is_entitled && seat_early(&usage, seq)) && !follow_first_choice(&usage, seq)) break;
        }
    }
}

/* Without this, calls that skip the queue could take every free seat, or every row, for as long as they
 * keep coming. */
static void seat_overtaken(pl_scheduler *s) {
    const pl_sequence *head;
    while ((head = head_of_queue(s)) && pl_was_overtaken(s, head) && pl_seat_next(s)) continue;
}

bool pl_arrange_seats(pl_scheduler *s) {
    resume_suspended(s);
    seat_boosted(s);
    bool all_grew = grow_all(s);
    if (all_grew) seat_overtaken(s);
    seat_out_of_turn(s);
    if (s->suspended_count == 0 || seats_are_full(s)) return all_grew;
    resume_suspended(s); /* into the seats of sequences that were preempted */
    return grow_all(s);
}

static pl_sequence *older_of(pl_sequence *oldest, pl_sequence *seq) {
    bool is_older = !oldest || seq->progress.ticket < oldest->progress.ticket;
    return is_older && pl_sequence_may_yield(seq) ? seq : oldest;
}

static pl_sequence *find_oldest(const pl_scheduler *s) {
    pl_sequence *seq, *oldest = NULL;
    PL_FOR_EACH_RUNNING(seq, s) oldest = older_of(oldest, seq);
    PL_FOR_EACH_SUSPENDED(seq, s) oldest = older_of(oldest, seq);
    const pl_sched_call *call;
    TAILQ_FOREACH(call, &s->queue, link) {
        oldest = older_of(oldest, TAILQ_FIRST(&call->waiting));
        if (call->priority == TAILQ_LAST(&s->queue, pl_sched_call_list)->priority) break;
    }
    return oldest;
}

/* Once the oldest sequence has been held up for a quantum, it is boosted: nothing displaces it until it
 * has advanced for a quantum. Rows that it computes a second time do not count as advancing. */
void pl_watch_oldest(pl_scheduler *s) {
    pl_sequence *oldest = s->boosted ? s->boosted : find_oldest(s);
    if (!oldest) {
        s->starvation = 0;
        return;
    }
    if (oldest->progress.advanced_step == s->steps_formed) {
        s->starvation = (uint32_t)pl_sub(s->starvation, STARVATION_PER_STEP);
    } else if (!s->boosted) {
        const pl_sequence *first = TAILQ_FIRST(&s->running);
        s->starvation += first && first->call->priority < oldest->call->priority ? 1 : STARVATION_PER_STEP;
    }
    s->starvation = PL_MIN(s->starvation, (uint32_t)PL_LOW_PRIORITY_WAIT_STEPS);
    if (s->starvation == PL_LOW_PRIORITY_WAIT_STEPS) s->boosted = oldest;
    if (s->starvation == 0 || !pl_sequence_may_yield(oldest)) s->boosted = NULL;
}
