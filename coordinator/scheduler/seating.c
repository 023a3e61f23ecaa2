/* Who holds seats and pages. Sequences are seated in the order of the line, and when pages run short the last
 * in that order gives its own up, to compute its KV again later. census.c names the exceptions, which let
 * small calls past large ones. Whatever those allow, the eldest sequence is held up only for so long, and
 * it fits in the pool alone. So every sequence finishes. */
#include "coordinator/scheduler/census.h"

/* What a step without progress adds to the eldest's arrears, and what a step with progress takes off. It adds
 * only 1 while a call of an earlier priority runs. */
enum { STEP_ARREARS = PL_OUTRANKED_STEPS / PL_TURN_STEPS };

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
    pl_sequence_skip_cached(seq, &s->pools);
    pl_sequence_take_pages(seq, &s->pools);
}

static pl_sequence *head_of_line(const pl_scheduler *s) {
    return TAILQ_EMPTY(&s->line) ? NULL : TAILQ_FIRST(&TAILQ_FIRST(&s->line)->waiting);
}

pl_sequence *pl_seat_next(pl_scheduler *s) {
    pl_sequence *seq = head_of_line(s);
    if (!seq) return NULL;
    while (s->running_count + s->benched_count >= s->config.max_spans || !has_pages_for(s, seq, true))
        if (s->benched_count > 0 || !preempt_paused(s)) return NULL;
    seat(s, seq);
    return seq;
}

/* For the first on the bench. Once a privilege has ended, that may outrank one that runs. */
static bool free_a_seat(pl_scheduler *s) {
    if (!seats_are_full(s) || preempt_paused(s)) return true;
    pl_sequence *last = pl_last_running(s);
    if (!last || last->party->priority <= TAILQ_FIRST(&s->benched)->party->priority) return false;
    pl_move(s, last, PL_SEQUENCE_BENCHED);
    return true;
}

/* Benched sequences have their pages already, so they are first for a free seat: those of the party with the
 * fewest, within a priority. */
static void empty_bench(pl_scheduler *s) {
    while (s->benched_count > 0 && free_a_seat(s)) {
        pl_sequence *seq, *first = TAILQ_FIRST(&s->benched);
        PL_FOR_EACH_BENCHED(seq, s) {
            if (seq->party->priority == first->party->priority && seq->party->seats < first->party->seats)
                first = seq;
        }
        pl_move(s, first, PL_SEQUENCE_RUNNING);
    }
}

static void seat_privileged(pl_scheduler *s) {
    pl_sequence *seq = s->privileged;
    if (!seq || seq->progress.state == PL_SEQUENCE_RUNNING) return;
    bool has_pages = seq->progress.state == PL_SEQUENCE_BENCHED;
    while (!has_pages && !has_pages_for(s, seq, false))
        if (!preempt_paused(s)) preempt(s, pl_last_holder(s));
    if (seats_are_full(s) && !preempt_paused(s)) pl_move(s, pl_last_running(s), PL_SEQUENCE_BENCHED);
    if (has_pages) {
        pl_move(s, seq, PL_SEQUENCE_RUNNING);
    } else {
        seat(s, seq);
    }
}

/* The last holder, unless a heavy party has to make way for that one. */
static pl_sequence *victim_of_growth(pl_scheduler *s) {
    pl_sequence *last = pl_last_holder(s);
    if (last->progress.state == PL_SEQUENCE_BENCHED) return last;
    pl_census census = pl_census_take(s, last->party->priority);
    pl_sequence *giver = pl_page_giver(&census, last);
    return giver ? giver : last;
}

/* Gives a running sequence the page for its next token. False if it has to go without, as the next victim. */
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

/* The head of the line, if it waits for pages and its party has nothing else to get on with. */
static const pl_sequence *blocked_head(const pl_scheduler *s) {
    pl_sequence *head = head_of_line(s);
    return head && head->party->seats == 0 && !has_pages_for(s, head, true) ? head : NULL;
}

/* This and seat_early keep the census fresh. Whoever could take pages anyway need leave no margin. */
static bool find_pages(pl_census *c, pl_sequence *seq) {
    pl_scheduler *s = c->scheduler;
    bool margin = true;
    while (!has_pages_for(s, seq, margin)) {
        pl_sequence *giver = pl_page_giver(c, seq);
        if (giver && margin) {
            margin = false;
            continue;
        }
        if (!preempt_paused(s)) {
            if (!giver) return false;
            preempt(s, giver);
        }
        *c = pl_census_take(s, seq->party->priority);
    }
    return true;
}

static bool seat_early(pl_census *c, pl_sequence *seq) {
    pl_scheduler *s = c->scheduler;
    pl_sequence *giver = seats_are_full(s) ? pl_seat_giver(c, seq) : NULL;
    if ((seats_are_full(s) && !giver) || !find_pages(c, seq)) return false;
    bool benches = giver && seats_are_full(s);
    if (benches) pl_move(s, giver, PL_SEQUENCE_BENCHED);
    seat(s, seq);
    seq->progress.borrowed = benches && giver->party->seats == 0;
    *c = pl_census_take(s, seq->party->priority);
    return true;
}

/* Once a choice has computed their prompt, the next leaves the line for a free seat or the bench. It needs
 * few pages, and keeps the prompt's from being taken when the first has ended. */
static bool follow_first_choice(pl_census *c, pl_sequence *seq) {
    pl_scheduler *s = c->scheduler;
    if (!pl_may_follow(c, seq) || !has_pages_for(s, seq, false)) return false;
    bool benches = seats_are_full(s);
    seat(s, seq);
    if (benches) pl_move(s, seq, PL_SEQUENCE_BENCHED);
    *c = pl_census_take(s, seq->party->priority);
    return true;
}

/* Looks down the line, as far as its first priority goes, for those who should not wait for their place. */
static void seat_out_of_turn(pl_scheduler *s) {
    if (TAILQ_EMPTY(&s->line) || s->running_count == 0) return;
    if (seats_are_full(s)) preempt_paused(s);
    int64_t priority = TAILQ_FIRST(&s->line)->priority;
    pl_census census = pl_census_take(s, priority);
    const pl_sequence *head = blocked_head(s);
    for (pl_party *party = TAILQ_FIRST(&s->line), *next; party && party->priority == priority; party = next) {
        next = TAILQ_NEXT(party, link);
        if (party->heard_round == s->rounds) continue; /* seating moves parties about in the line */
        party->heard_round = s->rounds;
        for (pl_sequence *seq; (seq = TAILQ_FIRST(&party->waiting)); head = blocked_head(s)) {
            bool is_entitled = head && head != seq ? party->seats == 0 && pl_may_pass(&census, seq, head)
                                                   : pl_may_go_early(&census, seq);
            if (!(is_entitled && seat_early(&census, seq)) && !follow_first_choice(&census, seq)) break;
        }
    }
}

/* Those who go early could otherwise take every seat that comes free, or every row, for as long as they keep
 * coming. */
static void seat_those_passed(pl_scheduler *s) {
    const pl_sequence *head;
    while ((head = head_of_line(s)) && pl_waits_for_juniors(s, head) && pl_seat_next(s)) continue;
}

bool pl_arrange_seats(pl_scheduler *s) {
    empty_bench(s);
    seat_privileged(s);
    bool all_grew = grow_all(s);
    if (all_grew) seat_those_passed(s);
    seat_out_of_turn(s);
    if (s->benched_count == 0 || seats_are_full(s)) return all_grew;
    empty_bench(s); /* into the seats of those who lost their pages */
    return grow_all(s);
}

static pl_sequence *elder(pl_sequence *eldest, pl_sequence *seq) {
    bool is_elder = !eldest || seq->progress.ticket < eldest->progress.ticket;
    return is_elder && pl_sequence_may_yield(seq) ? seq : eldest;
}

static pl_sequence *find_eldest(const pl_scheduler *s) {
    pl_sequence *seq, *eldest = NULL;
    PL_FOR_EACH_RUNNING(seq, s) eldest = elder(eldest, seq);
    PL_FOR_EACH_BENCHED(seq, s) eldest = elder(eldest, seq);
    const pl_party *party;
    TAILQ_FOREACH(party, &s->line, link) {
        eldest = elder(eldest, TAILQ_FIRST(&party->waiting));
        if (party->priority == TAILQ_LAST(&s->line, pl_party_list)->priority) break;
    }
    return eldest;
}

/* Once the eldest has lost a turn's worth of steps, nothing displaces it until it has gained as many. Rows
 * that it computes again gain nothing. */
void pl_watch_eldest(pl_scheduler *s) {
    pl_sequence *eldest = s->privileged ? s->privileged : find_eldest(s);
    if (!eldest) {
        s->arrears = 0;
        return;
    }
    if (eldest->progress.advanced_step == s->steps_formed) {
        s->arrears = (uint32_t)pl_sub(s->arrears, STEP_ARREARS);
    } else if (!s->privileged) {
        const pl_sequence *first = TAILQ_FIRST(&s->running);
        s->arrears += first && first->party->priority < eldest->party->priority ? 1 : STEP_ARREARS;
    }
    s->arrears = PL_MIN(s->arrears, (uint32_t)PL_OUTRANKED_STEPS);
    if (s->arrears == PL_OUTRANKED_STEPS) s->privileged = eldest;
    if (s->arrears == 0 || !pl_sequence_may_yield(eldest)) s->privileged = NULL;
}
