#include "coordinator/scheduler/fairness.h"

enum {
    /* over an eighth of the seats or pages is a lot, and an eighth of another call's is little */
    PARTS = 8,
    /* pages are plentiful while at most a quarter is held; a short prompt takes at most a quarter of a
     * step */
    QUARTERS = 4,
    DWARFING = 4, /* one amount of work dwarfs another if it is this many times as large */
};

static bool dwarfs(uint64_t large, uint64_t small) {
    return large >= DWARFING * small;
}

static uint32_t light_limit(const pl_scheduler *s) {
    return PL_MAX(s->pools.main.count / PARTS, 1U);
}

/* A window's shares, or the slots for states, may run out before the main pages do. This is the largest part
 * of any of those that a sequence of so many pages takes, expressed in main pages. */
static uint32_t share_weight(const pl_scheduler *s, uint32_t pages) {
    uint32_t slots = s->pools.states.count;
    uint64_t most = slots > 0 && pages > 0 ? s->pools.main.count / (slots - PL_SPARE_STATES) : 0;
    PL_FOR_EACH_WINDOW(pool, &s->pools) {
        uint64_t weight = (uint64_t)pl_window_share_for(pool, pages) * s->pools.main.count / pool->all_shares;
        most = PL_MAX(most, weight);
    }
    return (uint32_t)most;
}

static uint32_t weight_wanted(const pl_scheduler *s, const pl_sequence *seq) {
    if (seq->progress.state != PL_SEQUENCE_WAITING) return 0;
    uint32_t pages = pl_sequence_missing_pages(seq);
    return PL_MAX(pages, share_weight(s, pages));
}

static bool is_starting(const pl_sequence *seq) {
    return seq->progress.scheduled < seq->prompt_tokens + PL_QUANTUM_STEPS;
}

static uint32_t rows_to_prefill(const pl_sequence *seq) {
    uint32_t rows = pl_sequence_rows(seq) - seq->progress.computed;
    return rows > 1 ? rows : 0;
}

static uint32_t steps_left(const pl_scheduler *s, const pl_sequence *seq, uint32_t rows) {
    uint32_t tokens = pl_sequence_end(seq) - PL_MAX(seq->prompt_tokens, seq->progress.scheduled);
    return rows / s->config.max_rows + PL_MAX(tokens, 1U);
}

/* Pages that are held in common are divided among their holders. */
static void weigh(const pl_scheduler *s, const pl_sequence *seq) {
    pl_holdings *h = &seq->call->holdings;
    uint32_t pages = seq->progress.page_count, common = pl_sequence_common_pages(seq, &s->pools);
    uint32_t part =
        common ? common / pl_pages_holders(&s->pools.main, seq->pages[PL_MAIN_POOL][common - 1]) : 0;
    if (h->pages > 0) h->spare_pages += PL_MAX(pages - common, share_weight(s, pages));
    h->pages += PL_MAX(pages - common + part, share_weight(s, pages));
    h->backlog += rows_to_prefill(seq);
}

static void count_call(pl_usage *usage, pl_sched_call *call, int64_t priority) {
    pl_holdings *h = &call->holdings;
    if (h->counted || call->priority < priority) return;
    h->counted = true;
    if (call->priority > priority) {
        usage->low_priority_pages += h->pages;
        return;
    }
    if (!usage->most_seats || call->seats >= usage->most_seats->seats) usage->most_seats = call;
    if (call->seats > 0) usage->largest_backlog = PL_MAX(usage->largest_backlog, h->backlog);
    if (h->pages <= light_limit(usage->scheduler)) {
        usage->light_pages += h->pages;
    } else if (!usage->heaviest || h->pages >= usage->heaviest->holdings.pages) {
        usage->heaviest = call;
    }
}

/* The first running sequence never lends its seat, unless there is only one seat. */
static bool may_lend(const pl_scheduler *s, const pl_sequence *seq) {
    return seq != s->boosted && (s->config.max_spans == 1 || seq != TAILQ_FIRST(&s->running));
}

static void count_work(pl_usage *usage, const pl_sequence *seq) {
    usage->borrowers += seq->progress.borrowed && is_starting(seq);
    uint32_t rows = rows_to_prefill(seq), steps = steps_left(usage->scheduler, seq, rows);
    usage->most_steps_left = PL_MAX(usage->most_steps_left, steps);
    if (!may_lend(usage->scheduler, seq)) return;
    usage->lender_rows = PL_MAX(usage->lender_rows, rows);
    usage->lender_steps = PL_MAX(usage->lender_steps, steps);
}

pl_usage pl_usage_count(pl_scheduler *s, int64_t priority) {
    pl_usage usage = {.scheduler = s};
    const pl_sequence *seq;
    PL_FOR_EACH_RUNNING(seq, s) seq->call->holdings = (pl_holdings){0};
    PL_FOR_EACH_SUSPENDED(seq, s) seq->call->holdings = (pl_holdings){0};
    PL_FOR_EACH_RUNNING(seq, s) weigh(s, seq);
    PL_FOR_EACH_SUSPENDED(seq, s) weigh(s, seq);
    PL_FOR_EACH_RUNNING(seq, s) {
        count_call(&usage, seq->call, priority);
        if (seq->call->priority == priority) count_work(&usage, seq);
    }
    PL_FOR_EACH_SUSPENDED(seq, s) {
        count_call(&usage, seq->call, priority);
        usage.displaced += seq->call->priority == priority && seq->call->seats == 0;
    }
    return usage;
}

static pl_holdings holdings_of(const pl_sched_call *call) {
    return call->seats + call->suspended > 0 ? call->holdings : (pl_holdings){0};
}

/* The last sequence of `call` in the list, or of any call if that is NULL. */
static pl_sequence *last_in(const pl_scheduler *s, const struct pl_sequence_list *list,
                            const pl_sched_call *call) {
    pl_sequence *seq;
    TAILQ_FOREACH_REVERSE(seq, list, pl_sequence_list, progress.link) {
        if (seq != s->boosted && (!call || seq->call == call)) break;
    }
    return seq;
}

static pl_sequence *last_holder_of(const pl_scheduler *s, const pl_sched_call *call) {
    pl_sequence *suspended = last_in(s, &s->suspended, call);
    return suspended ? suspended : last_in(s, &s->running, call);
}

pl_sequence *pl_last_running(const pl_scheduler *s) {
    return last_in(s, &s->running, NULL);
}

pl_sequence *pl_last_holder(const pl_scheduler *s) {
    return last_holder_of(s, NULL);
}

/* The pages that the sequence's call would hold once all of its waiting sequences ran, or 0 if that would
 * make it heavy. Those sequences may share the prompt's pages, but each needs its own for its first
 * tokens, and its own share of a window's pool. */
static uint32_t light_weight(const pl_usage *usage, const pl_sequence *seq) {
    uint32_t others = seq->call->waiting_count - (seq->progress.state == PL_SEQUENCE_WAITING);
    uint32_t own_pages = 1 + PL_MIN(seq->max_tokens, (uint32_t)PL_QUANTUM_STEPS) / PL_PAGE_TOKENS;
    uint64_t each = PL_MAX(share_weight(usage->scheduler, pl_sequence_missing_pages(seq)), own_pages);
    uint64_t weight = holdings_of(seq->call).pages + weight_wanted(usage->scheduler, seq) + others * each;
    return weight <= light_limit(usage->scheduler) ? PL_MAX((uint32_t)weight, 1U) : 0;
}

/* Stopping the whole of a heavy call can cost both sides some KV. So it is done only for a light call's
 * first tokens, and not when light calls are themselves a large load. */
static bool may_stall_heavy_call(const pl_usage *usage, const pl_sequence *seq) {
    const pl_scheduler *s = usage->scheduler;
    return is_starting(seq) && light_weight(usage, seq) > 0 &&
           usage->light_pages + weight_wanted(s, seq) <= light_limit(s);
}

static bool outweighs(const pl_usage *usage, uint32_t pages, const pl_sequence *seq) {
    uint32_t weight = light_weight(usage, seq);
    return pages > light_limit(usage->scheduler) && weight > 0 && pages >= (uint64_t)PARTS * weight;
}

static bool is_outweighed(const pl_usage *usage, const pl_sequence *seq) {
    return usage->heaviest && outweighs(usage, usage->heaviest->holdings.pages, seq);
}

bool pl_may_overtake(const pl_usage *usage, const pl_sequence *seq, const pl_sequence *head) {
    return may_stall_heavy_call(usage, seq) &&
           (is_outweighed(usage, seq) || outweighs(usage, weight_wanted(usage->scheduler, head), seq));
}

pl_sequence *pl_page_victim(const pl_usage *usage, const pl_sequence *seq) {
    const pl_scheduler *s = usage->scheduler;
    uint32_t wanted = weight_wanted(s, seq);
    pl_sequence *last = usage->low_priority_pages > 0 ? pl_last_holder(s) : NULL;
    if (last && last->call->priority > seq->call->priority &&
        usage->low_priority_pages + s->pools.main.free_count >= wanted)
        return last;
    if (!is_outweighed(usage, seq)) return NULL;
    /* Preempting a few choices of one prompt frees few pages, and they may have to compute the prompt
     * again. */
    bool has_spare = usage->heaviest->holdings.spare_pages >= PL_MAX(wanted, light_limit(s));
    /* Where several calls fill a small cache, one of them will end sooner than it pays to stop another. */
    uint32_t held = usage->heaviest->holdings.pages;
    bool dominates = held > s->pools.main.count / 2 || held / (PARTS * PARTS) >= light_weight(usage, seq);
    return has_spare || (dominates && may_stall_heavy_call(usage, seq)) ? last_holder_of(s, usage->heaviest)
                                                                        : NULL;
}

/* The cache is asked once, and not in every step that the sequence waits. */
static uint32_t uncached_rows(const pl_scheduler *s, pl_sequence *seq) {
    if (seq->progress.uncached_rows == 0)
        seq->progress.uncached_rows = pl_sequence_uncached_rows(seq, &s->pools);
    return seq->progress.uncached_rows;
}

static bool is_short(const pl_scheduler *s, pl_sequence *seq) {
    return uncached_rows(s, seq) <= s->config.max_rows / QUARTERS;
}

static uint32_t sequence_count(const pl_sched_call *call) {
    return call->seats + call->suspended + call->waiting_count;
}

static bool pages_are_plentiful(const pl_scheduler *s) {
    if (s->pools.states.free_count < s->pools.states.count / QUARTERS) return false;
    PL_FOR_EACH_WINDOW(pool, &s->pools) {
        if (pool->free_shares < pool->all_shares - pool->all_shares / QUARTERS) return false;
    }
    return s->pools.main.free_count >= s->pools.main.count - s->pools.main.count / QUARTERS;
}

/* The choices of one prompt are best run together, since as many different prompts would hold and read far
 * more pages. So a call gives up seats to a call of at most half its size, or to let a short prompt start.
 * Against a call of its own size it keeps a quarter of the seats, and it keeps all that it has unless
 * pages are plentiful. */
static bool deserves_more_seats(const pl_usage *usage, pl_sequence *seq) {
    const pl_scheduler *s = usage->scheduler;
    const pl_sched_call *call = seq->call;
    if (!usage->most_seats || usage->most_seats->seats < call->seats + 2) return false;
    if (sequence_count(usage->most_seats) >= 2 * sequence_count(call) ||
        (call->seats == 0 && is_short(s, seq)))
        return true;
    return usage->most_seats->seats > s->config.max_spans / QUARTERS && pages_are_plentiful(s);
}

bool pl_may_follow(const pl_usage *usage, const pl_sequence *seq) {
    const pl_scheduler *s = usage->scheduler;
    const pl_sched_call *call = seq->call;
    if (call->seats == 0 || sequence_count(call) > s->config.max_spans || pages_are_plentiful(s))
        return false;
    const pl_sequence *first;
    PL_FOR_EACH_RUNNING(first, s) {
        if (first->prompt == seq->prompt) break;
    }
    return first && first->progress.computed >= seq->prompt_tokens;
}

/* Whether a sequence with so many rows to prefill, or steps to run, would keep `seq` waiting far longer
 * than `seq` itself takes. The rest of its call will come after it, so their work counts too, unless its
 * prompt is short. */
static bool would_delay(const pl_scheduler *s, uint32_t rows, uint32_t steps, pl_sequence *seq) {
    uint64_t times = is_short(s, seq) ? 1 : sequence_count(seq->call);
    uint32_t uncached = uncached_rows(s, seq);
    uint64_t own_rows = times * uncached, own_steps = times * steps_left(s, seq, uncached);
    return (rows > s->config.max_rows && dwarfs(rows, own_rows)) ||
           (own_steps <= PL_QUANTUM_STEPS && dwarfs(steps, own_steps));
}

bool pl_may_skip_queue(const pl_usage *usage, pl_sequence *seq) {
    const pl_scheduler *s = usage->scheduler;
    const pl_sched_call *call = seq->call;
    if (call->suspended > 0 || holdings_of(call).backlog > s->config.max_rows / 2) return false;
    return usage->low_priority_pages > 0 || deserves_more_seats(usage, seq) || is_outweighed(usage, seq) ||
           (call->seats == 0 && would_delay(s, usage->largest_backlog, usage->most_steps_left, seq));
}

/* Finds a sequence that can lend its seat, even if that is its call's only one. Lenders take turns. The
 * usage says whether there is any, so that a long queue does not cost a search of the seats for each
 * waiting call. A loan still counts once its lender has another seat, or a stream of brief calls would
 * come to hold every seat. */
static pl_sequence *seat_lender(const pl_usage *usage, pl_sequence *borrower) {
    const pl_scheduler *s = usage->scheduler;
    uint32_t loans = PL_MAX(usage->displaced, usage->borrowers);
    if (borrower->call->seats > 0 || loans >= PL_MAX(s->config.max_spans / PARTS, 1U)) return NULL;
    if (!would_delay(s, usage->lender_rows, usage->lender_steps, borrower)) return NULL;
    pl_sequence *seq, *lender = NULL;
    PL_FOR_EACH_RUNNING(seq, s) {
        uint32_t rows = rows_to_prefill(seq);
        if (may_lend(s, seq) && seq->call->priority == borrower->call->priority &&
            (!lender || seq->progress.seated_step <= lender->progress.seated_step) &&
            would_delay(s, rows, steps_left(s, seq, rows), borrower))
            lender = seq;
    }
    return lender;
}

bool pl_was_overtaken(const pl_scheduler *s, const pl_sequence *head) {
    const pl_sequence *seq;
    uint64_t older_rows = 0;
    PL_FOR_EACH_RUNNING(seq, s) {
        if (pl_precedes(head, seq)) return head->call->seats == 0 && older_rows < s->config.max_rows / 2;
        older_rows += rows_to_prefill(seq);
    }
    return false;
}

pl_sequence *pl_seat_victim(const pl_usage *usage, pl_sequence *seq) {
    const pl_scheduler *s = usage->scheduler;
    pl_sequence *last = pl_last_running(s);
    if (last && last->call->priority > seq->call->priority) return last;
    return deserves_more_seats(usage, seq) ? last_in(s, &s->running, usage->most_seats)
                                           : seat_lender(usage, seq);
}
