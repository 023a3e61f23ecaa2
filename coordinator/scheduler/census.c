#include "coordinator/scheduler/census.h"

enum {
    PARTS = 8,    /* over one such part of the seats or pages is a lot; one such part of another's, little */
    QUARTERS = 4, /* pages are plentiful while at most one is held; a short prompt takes one of a step */
    DWARFING = 4, /* one amount of work dwarfs another if it is this many times as large */
};

static bool dwarfs(uint64_t large, uint64_t small) {
    return large >= DWARFING * small;
}

static uint32_t light_limit(const pl_scheduler *s) {
    return PL_MAX(s->pools.main.count / PARTS, 1U);
}

/* A window's shares may run out before the main pages do. This is the largest part of any pool's shares that
 * a sequence of so many pages takes, expressed in main pages. */
static uint32_t window_weight(const pl_scheduler *s, uint32_t pages) {
    uint64_t most = 0;
    PL_FOR_EACH_WINDOW(pool, &s->pools) {
        uint64_t weight = (uint64_t)pl_window_share_for(pool, pages) * s->pools.main.count / pool->all_shares;
        most = PL_MAX(most, weight);
    }
    return (uint32_t)most;
}

static uint32_t weight_wanted(const pl_scheduler *s, const pl_sequence *seq) {
    if (seq->progress.state != PL_SEQUENCE_WAITING) return 0;
    uint32_t pages = pl_sequence_missing_pages(seq);
    return PL_MAX(pages, window_weight(s, pages));
}

static bool is_starting(const pl_sequence *seq) {
    return seq->progress.scheduled < seq->prompt_tokens + PL_TURN_STEPS;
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
    pl_holdings *h = &seq->party->holdings;
    uint32_t pages = seq->progress.page_count, common = pl_sequence_common_pages(seq, &s->pools);
    uint32_t part =
        common ? common / pl_pages_holders(&s->pools.main, seq->pages[PL_MAIN_POOL][common - 1]) : 0;
    if (h->pages > 0) h->spare_pages += PL_MAX(pages - common, window_weight(s, pages));
    h->pages += PL_MAX(pages - common + part, window_weight(s, pages));
    h->backlog += rows_to_prefill(seq);
}

static void count_party(pl_census *c, pl_party *party, int64_t priority) {
    pl_holdings *h = &party->holdings;
    if (h->counted || party->priority < priority) return;
    h->counted = true;
    if (party->priority > priority) {
        c->outranked_pages += h->pages;
        return;
    }
    if (!c->richest || party->seats >= c->richest->seats) c->richest = party;
    if (party->seats > 0) c->largest_backlog = PL_MAX(c->largest_backlog, h->backlog);
    if (h->pages <= light_limit(c->scheduler)) {
        c->light_pages += h->pages;
    } else if (!c->heaviest || h->pages >= c->heaviest->holdings.pages) {
        c->heaviest = party;
    }
}

/* The first is spared, if there is another seat. */
static bool may_lend(const pl_scheduler *s, const pl_sequence *seq) {
    return seq != s->privileged && (s->config.max_spans == 1 || seq != TAILQ_FIRST(&s->running));
}

static void count_work(pl_census *c, const pl_sequence *seq) {
    c->borrowers += seq->progress.borrowed && is_starting(seq);
    uint32_t rows = rows_to_prefill(seq), steps = steps_left(c->scheduler, seq, rows);
    c->most_steps_left = PL_MAX(c->most_steps_left, steps);
    if (!may_lend(c->scheduler, seq)) return;
    c->lender_rows = PL_MAX(c->lender_rows, rows);
    c->lender_steps = PL_MAX(c->lender_steps, steps);
}

pl_census pl_census_take(pl_scheduler *s, int64_t priority) {
    pl_census c = {.scheduler = s};
    const pl_sequence *seq;
    PL_FOR_EACH_RUNNING(seq, s) seq->party->holdings = (pl_holdings){0};
    PL_FOR_EACH_BENCHED(seq, s) seq->party->holdings = (pl_holdings){0};
    PL_FOR_EACH_RUNNING(seq, s) weigh(s, seq);
    PL_FOR_EACH_BENCHED(seq, s) weigh(s, seq);
    PL_FOR_EACH_RUNNING(seq, s) {
        count_party(&c, seq->party, priority);
        if (seq->party->priority == priority) count_work(&c, seq);
    }
    PL_FOR_EACH_BENCHED(seq, s) {
        count_party(&c, seq->party, priority);
        c.sidelined += seq->party->priority == priority && seq->party->seats == 0;
    }
    return c;
}

static pl_holdings holdings_of(const pl_party *party) {
    return party->seats + party->benched > 0 ? party->holdings : (pl_holdings){0};
}

/* Of `party`, or of any if that is NULL. */
static pl_sequence *last_in(const pl_scheduler *s, const struct pl_sequence_list *list,
                            const pl_party *party) {
    pl_sequence *seq;
    TAILQ_FOREACH_REVERSE(seq, list, pl_sequence_list, progress.link) {
        if (seq != s->privileged && (!party || seq->party == party)) break;
    }
    return seq;
}

static pl_sequence *last_holder_of(const pl_scheduler *s, const pl_party *party) {
    pl_sequence *benched = last_in(s, &s->benched, party);
    return benched ? benched : last_in(s, &s->running, party);
}

pl_sequence *pl_last_running(const pl_scheduler *s) {
    return last_in(s, &s->running, NULL);
}

pl_sequence *pl_last_holder(const pl_scheduler *s) {
    return last_holder_of(s, NULL);
}

/* What its party would hold with it and with the others that wait, if that leaves the party light; otherwise
 * 0. Those others may share its prompt's pages, but not those of their first tokens or a share of the window
 * pool. */
static uint32_t light_weight(const pl_census *c, const pl_sequence *seq) {
    uint32_t others = seq->party->waiting_count - (seq->progress.state == PL_SEQUENCE_WAITING);
    uint32_t own_pages = 1 + PL_MIN(seq->max_tokens, (uint32_t)PL_TURN_STEPS) / PL_PAGE_TOKENS;
    uint64_t each = PL_MAX(window_weight(c->scheduler, pl_sequence_missing_pages(seq)), own_pages);
    uint64_t weight = holdings_of(seq->party).pages + weight_wanted(c->scheduler, seq) + others * each;
    return weight <= light_limit(c->scheduler) ? PL_MAX((uint32_t)weight, 1U) : 0;
}

/* A guest may hold up the whole of a heavy party. That can cost both sides some KV, so it is only for a light
 * party's first tokens, and not when light parties are themselves a large load. */
static bool is_guest(const pl_census *c, const pl_sequence *seq) {
    const pl_scheduler *s = c->scheduler;
    return is_starting(seq) && light_weight(c, seq) > 0 &&
           c->light_pages + weight_wanted(s, seq) <= light_limit(s);
}

static bool outweighs(const pl_census *c, uint32_t pages, const pl_sequence *seq) {
    uint32_t weight = light_weight(c, seq);
    return pages > light_limit(c->scheduler) && weight > 0 && pages >= (uint64_t)PARTS * weight;
}

static bool is_outweighed(const pl_census *c, const pl_sequence *seq) {
    return c->heaviest && outweighs(c, c->heaviest->holdings.pages, seq);
}

bool pl_may_pass(const pl_census *c, const pl_sequence *seq, const pl_sequence *head) {
    return is_guest(c, seq) &&
           (is_outweighed(c, seq) || outweighs(c, weight_wanted(c->scheduler, head), seq));
}

pl_sequence *pl_page_giver(const pl_census *c, const pl_sequence *seq) {
    const pl_scheduler *s = c->scheduler;
    uint32_t wanted = weight_wanted(s, seq);
    pl_sequence *last = c->outranked_pages > 0 ? pl_last_holder(s) : NULL;
    if (last && last->party->priority > seq->party->priority &&
        c->outranked_pages + s->pools.main.free_count >= wanted)
        return last;
    if (!is_outweighed(c, seq)) return NULL;
    /* A few choices of one prompt free little apart, and may have to compute it again. */
    bool has_spare = c->heaviest->holdings.spare_pages >= PL_MAX(wanted, light_limit(s));
    /* Where several calls fill a small cache, one of them will end sooner than it pays to stop another. */
    uint32_t held = c->heaviest->holdings.pages;
    bool dominates = held > s->pools.main.count / 2 || held / (PARTS * PARTS) >= light_weight(c, seq);
    return has_spare || (dominates && is_guest(c, seq)) ? last_holder_of(s, c->heaviest) : NULL;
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

static uint32_t size_of(const pl_party *party) {
    return party->seats + party->benched + party->waiting_count;
}

static bool pages_are_plentiful(const pl_scheduler *s) {
    PL_FOR_EACH_WINDOW(pool, &s->pools) {
        if (pool->free_shares < pool->all_shares - pool->all_shares / QUARTERS) return false;
    }
    return s->pools.main.free_count >= s->pools.main.count - s->pools.main.count / QUARTERS;
}

/* The choices of a prompt do best together, since as many different prompts would hold and read far more
 * pages. So a party gives up seats to one of at most half its size, or to let a short prompt start. Among
 * equals it keeps a quarter of the seats, and all of its own unless pages are plentiful. */
static bool is_outseated(const pl_census *c, pl_sequence *seq) {
    const pl_scheduler *s = c->scheduler;
    const pl_party *party = seq->party;
    if (!c->richest || c->richest->seats < party->seats + 2) return false;
    if (size_of(c->richest) >= 2 * size_of(party) || (party->seats == 0 && is_short(s, seq))) return true;
    return c->richest->seats > s->config.max_spans / QUARTERS && pages_are_plentiful(s);
}

bool pl_may_follow(const pl_census *c, const pl_sequence *seq) {
    const pl_scheduler *s = c->scheduler;
    const pl_party *party = seq->party;
    if (party->seats == 0 || size_of(party) > s->config.max_spans || pages_are_plentiful(s)) return false;
    const pl_sequence *first;
    PL_FOR_EACH_RUNNING(first, s) {
        if (first->prompt == seq->prompt) break;
    }
    return first && first->progress.computed >= seq->prompt_tokens;
}

/* Whether one with so many rows to prefill, or steps to run, would keep `seq` waiting far too long. The rest
 * of its party will come after it, so their work counts too, unless its prompt is short. */
static bool outlasts(const pl_scheduler *s, uint32_t rows, uint32_t steps, pl_sequence *seq) {
    uint64_t times = is_short(s, seq) ? 1 : size_of(seq->party);
    uint32_t uncached = uncached_rows(s, seq);
    uint64_t own_rows = times * uncached, own_steps = times * steps_left(s, seq, uncached);
    return (rows > s->config.max_rows && dwarfs(rows, own_rows)) ||
           (own_steps <= PL_TURN_STEPS && dwarfs(steps, own_steps));
}

bool pl_may_go_early(const pl_census *c, pl_sequence *seq) {
    const pl_scheduler *s = c->scheduler;
    const pl_party *party = seq->party;
    if (party->benched > 0 || holdings_of(party).backlog > s->config.max_rows / 2) return false;
    return c->outranked_pages > 0 || is_outseated(c, seq) || is_outweighed(c, seq) ||
           (party->seats == 0 && outlasts(s, c->largest_backlog, c->most_steps_left, seq));
}

/* Those that lend their party's only seat take turns. The census says whether there is any, so that a long
 * line does not cost a search of the seats for each who waits. A loan counts even once its lender has another
 * seat, or endless brief calls would come to hold them all. */
static pl_sequence *seat_lender(const pl_census *c, pl_sequence *borrower) {
    const pl_scheduler *s = c->scheduler;
    uint32_t loans = PL_MAX(c->sidelined, c->borrowers);
    if (borrower->party->seats > 0 || loans >= PL_MAX(s->config.max_spans / PARTS, 1U)) return NULL;
    if (!outlasts(s, c->lender_rows, c->lender_steps, borrower)) return NULL;
    pl_sequence *seq, *lender = NULL;
    PL_FOR_EACH_RUNNING(seq, s) {
        uint32_t rows = rows_to_prefill(seq);
        if (may_lend(s, seq) && seq->party->priority == borrower->party->priority &&
            (!lender || seq->progress.seated_step <= lender->progress.seated_step) &&
            outlasts(s, rows, steps_left(s, seq, rows), borrower))
            lender = seq;
    }
    return lender;
}

bool pl_waits_for_juniors(const pl_scheduler *s, const pl_sequence *head) {
    const pl_sequence *seq;
    uint64_t elders_rows = 0;
    PL_FOR_EACH_RUNNING(seq, s) {
        if (pl_precedes(head, seq)) return head->party->seats == 0 && elders_rows < s->config.max_rows / 2;
        elders_rows += rows_to_prefill(seq);
    }
    return false;
}

pl_sequence *pl_seat_giver(const pl_census *c, pl_sequence *seq) {
    const pl_scheduler *s = c->scheduler;
    pl_sequence *last = pl_last_running(s);
    if (last && last->party->priority > seq->party->priority) return last;
    return is_outseated(c, seq) ? last_in(s, &s->running, c->richest) : seat_lender(c, seq);
}
