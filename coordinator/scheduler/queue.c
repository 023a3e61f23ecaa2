/* The states of sequences, and their order. Only a call's first waiting sequence stands in the queue, and
 * the next takes a ticket when it comes to the front of its call. So a batch of prompts goes to the back
 * of the queue after each prompt. */
#include "coordinator/scheduler/state.h"

void pl_sched_call_start(pl_sched_call *call, int64_t priority, void *owner) {
    *call = (pl_sched_call){.priority = priority, .owner = owner};
    TAILQ_INIT(&call->waiting);
}

bool pl_precedes(const pl_sequence *a, const pl_sequence *b) {
    if (a->call->priority != b->call->priority) return a->call->priority < b->call->priority;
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

static void join_queue(pl_scheduler *s, pl_sched_call *call) {
    pl_sequence *first = TAILQ_FIRST(&call->waiting);
    if (first->progress.ticket == PL_NO_TICKET) give_tickets(s, first);
    pl_sched_call *before = TAILQ_LAST(&s->queue, pl_sched_call_list);
    while (before && pl_precedes(first, TAILQ_FIRST(&before->waiting)))
        before = TAILQ_PREV(before, pl_sched_call_list, link);
    if (before) {
        TAILQ_INSERT_AFTER(&s->queue, before, call, link);
    } else {
        TAILQ_INSERT_HEAD(&s->queue, call, link);
    }
}

static void start_waiting(pl_scheduler *s, pl_sequence *seq) {
    pl_sched_call *call = seq->call;
    const pl_sequence *first = TAILQ_FIRST(&call->waiting);
    if (first && seq->progress.ticket == PL_NO_TICKET && goes_with(s, first, seq))
        seq->progress.ticket = ++s->tickets;
    insert_in_order(&call->waiting, seq);
    call->waiting_count++;
    s->waiting_count++;
    if (TAILQ_FIRST(&call->waiting) != seq) return;
    if (first) TAILQ_REMOVE(&s->queue, call, link);
    join_queue(s, call);
}

static void stop_waiting(pl_scheduler *s, pl_sequence *seq) {
    pl_sched_call *call = seq->call;
    bool was_first = TAILQ_FIRST(&call->waiting) == seq;
    TAILQ_REMOVE(&call->waiting, seq, progress.link);
    call->waiting_count--;
    s->waiting_count--;
    seq->progress.pages_lacked = seq->progress.uncached_rows = 0;
    if (!was_first) return;
    TAILQ_REMOVE(&s->queue, call, link);
    if (!TAILQ_EMPTY(&call->waiting)) join_queue(s, call);
}

static void leave(pl_scheduler *s, pl_sequence *seq) {
    switch (seq->progress.state) {
    case PL_SEQUENCE_WAITING: stop_waiting(s, seq); break;
    case PL_SEQUENCE_RUNNING:
        TAILQ_REMOVE(&s->running, seq, progress.link);
        s->running_count--;
        seq->call->seats--;
        if (s->first_decode == seq) s->first_decode = NULL;
        break;
    case PL_SEQUENCE_SUSPENDED:
        TAILQ_REMOVE(&s->suspended, seq, progress.link);
        s->suspended_count--;
        seq->call->suspended--;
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
        seq->call->seats++;
        seq->progress.seated_step = s->steps_formed;
    } else if (state == PL_SEQUENCE_SUSPENDED) {
        insert_in_order(&s->suspended, seq);
        s->suspended_count++;
        seq->call->suspended++;
    } else {
        pl_sequence_drop_pages(seq, &s->pools);
        seq->progress.rope = pl_sequence_rope(seq, s->config.short_rope_tokens);
        if (state == PL_SEQUENCE_WAITING) start_waiting(s, seq);
        if (s->boosted == seq) s->boosted = NULL;
    }
}

void pl_unseat(pl_scheduler *s, pl_sequence *seq) {
    pl_move(s, seq, pl_sequence_may_yield(seq) ? PL_SEQUENCE_WAITING : PL_SEQUENCE_PARKED);
}

void pl_unpause(pl_scheduler *s, pl_sequence *seq) {
    if (!pl_sequence_may_yield(seq)) return;
    seq->progress.paused_at = PL_NEVER;
    if (seq->progress.state == PL_SEQUENCE_PARKED) pl_move(s, seq, PL_SEQUENCE_WAITING);
}
