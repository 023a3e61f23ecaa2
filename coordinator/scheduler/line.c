/* The order of sequences. Only a party's first waiting sequence stands in line, and the next takes a ticket
 * when it gets to the front of its party. So a batch goes to the back of the line after each prompt. */
#include "coordinator/scheduler/state.h"

void pl_party_start(pl_party *party, int64_t priority, void *owner) {
    *party = (pl_party){.priority = priority, .owner = owner};
    TAILQ_INIT(&party->waiting);
}

bool pl_precedes(const pl_sequence *a, const pl_sequence *b) {
    if (a->party->priority != b->party->priority) return a->party->priority < b->party->priority;
    return a->progress.ticket < b->progress.ticket;
}

static void insert_in_order(struct pl_sequence_list *list, pl_sequence *seq) {
    pl_sequence *before = TAILQ_LAST(list, pl_sequence_list);
    while (before && pl_precedes(seq, before)) before = TAILQ_PREV(before, pl_sequence_list, progress.link);
    if (before) {
        TAILQ_INSERT_AFTER(list, before, seq, progress.link);
    } else {
        TAILQ_INSERT_HEAD(list, seq, progress.link);
    }
}

/* The choices of one prompt take their tickets together, as many as a step holds, since apart they would each
 * compute and hold the prompt. */
static bool goes_with(const pl_scheduler *s, const pl_sequence *first, const pl_sequence *seq) {
    return seq->prompt == first->prompt && s->tickets - first->progress.ticket + 1 < s->config.max_spans;
}

static void give_tickets(pl_scheduler *s, pl_sequence *first) {
    first->progress.ticket = ++s->tickets;
    for (pl_sequence *seq = first; (seq = TAILQ_NEXT(seq, progress.link)) && goes_with(s, first, seq);)
        seq->progress.ticket = ++s->tickets;
}

static void join_line(pl_scheduler *s, pl_party *party) {
    pl_sequence *first = TAILQ_FIRST(&party->waiting);
    if (first->progress.ticket == PL_NO_TICKET) give_tickets(s, first);
    pl_party *before = TAILQ_LAST(&s->line, pl_party_list);
    while (before && pl_precedes(first, TAILQ_FIRST(&before->waiting)))
        before = TAILQ_PREV(before, pl_party_list, link);
    if (before) {
        TAILQ_INSERT_AFTER(&s->line, before, party, link);
    } else {
        TAILQ_INSERT_HEAD(&s->line, party, link);
    }
}

static void start_waiting(pl_scheduler *s, pl_sequence *seq) {
    pl_party *party = seq->party;
    const pl_sequence *first = TAILQ_FIRST(&party->waiting);
    if (first && seq->progress.ticket == PL_NO_TICKET && goes_with(s, first, seq))
        seq->progress.ticket = ++s->tickets;
    insert_in_order(&party->waiting, seq);
    party->waiting_count++;
    s->waiting_count++;
    if (TAILQ_FIRST(&party->waiting) != seq) return;
    if (first) TAILQ_REMOVE(&s->line, party, link);
    join_line(s, party);
}

static void stop_waiting(pl_scheduler *s, pl_sequence *seq) {
    pl_party *party = seq->party;
    bool was_first = TAILQ_FIRST(&party->waiting) == seq;
    TAILQ_REMOVE(&party->waiting, seq, progress.link);
    party->waiting_count--;
    s->waiting_count--;
    seq->progress.pages_lacked = seq->progress.uncached_rows = 0;
    if (!was_first) return;
    TAILQ_REMOVE(&s->line, party, link);
    if (!TAILQ_EMPTY(&party->waiting)) join_line(s, party);
}

static void leave(pl_scheduler *s, pl_sequence *seq) {
    switch (seq->progress.state) {
    case PL_SEQUENCE_WAITING: stop_waiting(s, seq); break;
    case PL_SEQUENCE_RUNNING:
        TAILQ_REMOVE(&s->running, seq, progress.link);
        s->running_count--;
        seq->party->seats--;
        if (s->first_decode == seq) s->first_decode = NULL;
        break;
    case PL_SEQUENCE_BENCHED:
        TAILQ_REMOVE(&s->benched, seq, progress.link);
        s->benched_count--;
        seq->party->benched--;
        break;
    default: break;
    }
}

void pl_move(pl_scheduler *s, pl_sequence *seq, pl_sequence_state state) {
    leave(s, seq);
    seq->progress.state = state;
    if (state == PL_SEQUENCE_RUNNING) {
        insert_in_order(&s->running, seq);
        s->running_count++;
        seq->party->seats++;
        seq->progress.seated_step = s->steps_formed;
    } else if (state == PL_SEQUENCE_BENCHED) {
        insert_in_order(&s->benched, seq);
        s->benched_count++;
        seq->party->benched++;
    } else {
        pl_sequence_drop_pages(seq, &s->pools);
        seq->progress.rope = pl_sequence_rope(seq, s->config.short_rope_tokens);
        if (state == PL_SEQUENCE_WAITING) start_waiting(s, seq);
        if (s->privileged == seq) s->privileged = NULL;
    }
}

void pl_unseat(pl_scheduler *s, pl_sequence *seq) {
    pl_move(s, seq, pl_sequence_may_yield(seq) ? PL_SEQUENCE_WAITING : PL_SEQUENCE_PARKED);
}

void pl_resume(pl_scheduler *s, pl_sequence *seq) {
    if (!pl_sequence_may_yield(seq)) return;
    seq->progress.paused_at = PL_NEVER;
    if (seq->progress.state == PL_SEQUENCE_PARKED) pl_move(s, seq, PL_SEQUENCE_WAITING);
}
