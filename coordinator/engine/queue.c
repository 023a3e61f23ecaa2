#include "coordinator/engine/queue.h"

/* Only a borrower that gives the reserve back may take the spare memory. */
static size_t spare_bytes(const pl_engine *e, size_t claims, size_t reserve) {
    return PL_MIN(claims - reserve, e->config.max_queued_bytes / 16);
}

/* New calls leave the spare memory free, and some more, so that running calls seldom wait to grow. */
static size_t growth_allowance(const pl_engine *e, size_t claims, size_t reserve) {
    size_t spare = spare_bytes(e, claims, reserve);
    size_t growth = PL_MIN(claims - reserve, e->config.max_queued_bytes / 4 - spare);
    return spare + pl_sub(growth, e->queue.grown_bytes);
}

static bool has_room(const pl_engine *e, size_t held, size_t more, size_t claim, pl_status *st) {
    const pl_queue *q = &e->queue;
    size_t limit = e->config.max_queued_bytes;
    size_t needed = pl_add(pl_add(held, more), claim);
    if (needed > limit)
        return pl_fail(st, PL_INVALID,
                       "the request needs at least %s for its prompts and output, but the server keeps %s "
                       "for all requests; send fewer prompts at once, stream the answer, lower max_tokens, "
                       "n, best_of or logprobs, or start the server with a larger --max-queued-bytes",
                       pl_size_text(needed).text, pl_size_text(limit).text);
    size_t reserve = PL_MAX(q->reserve_bytes, claim);
    size_t wanted = q->bytes + more + reserve + growth_allowance(e, q->claimed_bytes + claim, reserve);
    size_t taken = q->bytes + q->reserve_bytes + growth_allowance(e, q->claimed_bytes, q->reserve_bytes);
    return wanted <= limit ||
           pl_fail(st, PL_EXHAUSTED,
                   "the queue is full: open requests hold %s of its %s, and this one needs %s more; "
                   "retry later, or start the server with a larger --max-queued-bytes",
                   pl_size_text(PL_MIN(taken, limit)).text, pl_size_text(limit).text,
                   pl_size_text(wanted - taken).text);
}

size_t pl_queue_held_bytes(const pl_call *call) {
    size_t bytes = call->bytes;
    for (size_t i = 0; i < PL_COUNT(call->rules); i++) bytes += call->rules[i] ? call->rules[i]->bytes : 0;
    return bytes;
}

bool pl_queue_take(pl_engine *e, size_t held, size_t more, pl_status *st) {
    if (!has_room(e, held, more, 0, st)) return false;
    e->queue.bytes += more;
    return true;
}

bool pl_queue_admit(pl_call *call, size_t prepaid_bytes, size_t claim, pl_status *st) {
    pl_queue *q = &call->engine->queue;
    if (!has_room(call->engine, pl_queue_held_bytes(call), prepaid_bytes, claim, st)) return false;
    q->bytes += prepaid_bytes;
    q->claimed_bytes += claim;
    q->reserve_bytes = PL_MAX(q->reserve_bytes, claim);
    call->prepaid_bytes = prepaid_bytes;
    call->claim = claim;
    return true;
}

/* What the queue would hold if the call's open runs took `run_bytes`. */
static size_t bytes_with(const pl_call *call, size_t run_bytes) {
    return call->engine->queue.bytes - PL_MAX(call->prepaid_bytes, call->run_bytes) +
           PL_MAX(call->prepaid_bytes, run_bytes);
}

bool pl_queue_fits_another_run(const pl_call *call, size_t run_bytes) {
    const pl_engine *e = call->engine;
    return bytes_with(call, call->run_bytes + run_bytes) <=
           (e->config.max_queued_bytes - e->queue.reserve_bytes) / 2;
}

static void set_run_bytes(pl_call *call, size_t run_bytes) {
    call->engine->queue.bytes = bytes_with(call, run_bytes);
    call->run_bytes = run_bytes;
}

void pl_queue_add_run(pl_call *call, const pl_prompt_run *run) {
    set_run_bytes(call, call->run_bytes + run->bytes);
}

static void set_charge(pl_queue *q, pl_choice *c, size_t bytes) {
    q->bytes = q->bytes - c->charged_bytes + bytes;
    q->grown_bytes = q->grown_bytes - c->charged_bytes + bytes;
    c->charged_bytes = bytes;
}

/* An unstreamed call's runs borrow the reserve together. */
static bool is_borrowing(const pl_queue *q, const pl_prompt_run *run) {
    return q->borrower == run ||
           (q->borrower && run->job->request.unstreamed && q->borrower->owner == run->owner);
}

void pl_queue_remove_run(pl_call *call, const pl_prompt_run *run) {
    pl_queue *q = &call->engine->queue;
    set_run_bytes(call, call->run_bytes - run->bytes);
    for (uint32_t i = 0; i < run->job->best_of; i++) set_charge(q, &run->choices[i], 0);
    if (is_borrowing(q, run)) q->borrower = NULL; /* An unstreamed call closes all its runs at once. */
}

void pl_queue_leave(pl_call *call) {
    pl_engine *e = call->engine;
    pl_queue *q = &e->queue;
    q->bytes -= call->bytes + call->prepaid_bytes;
    q->claimed_bytes -= call->claim;
    if (call->claim == 0 || call->claim < q->reserve_bytes) return;
    q->reserve_bytes = call->claim = 0;
    const pl_call *other;
    TAILQ_FOREACH(other, &e->calls, in_engine) q->reserve_bytes = PL_MAX(q->reserve_bytes, other->claim);
}

/* The old block is still held while the new one is filled, so both must fit. A borrower's choice grows to its
 * max_tokens at once, and is not charged, since the reserve covers it. */
bool pl_queue_grow_choice(pl_engine *e, pl_choice *c) {
    pl_queue *q = &e->queue;
    pl_prompt_run *run = pl_prompt_run_of(&c->sequence);
    uint32_t capacity = pl_choice_next_capacity(c);
    size_t bytes = pl_choice_bytes(run->job, run->prompt, capacity);
    size_t kept_free = q->reserve_bytes + spare_bytes(e, q->claimed_bytes, q->reserve_bytes);
    if (q->bytes + bytes + kept_free > e->config.max_queued_bytes) {
        if (q->borrower && !is_borrowing(q, run)) return true;
        q->borrower = run;
        capacity = c->sequence.max_tokens;
        bytes = 0;
    }
    if (!pl_prompt_run_resize_choice(run, c, capacity)) return false;
    set_charge(q, c, bytes);
    return true;
}

static bool is_in_reserve(const pl_choice *c) {
    return c->block && c->charged_bytes == 0;
}

/* What the run's choices in the reserve would take outside it. */
static size_t bytes_to_move_out(const pl_prompt_run *run) {
    size_t bytes = 0;
    for (const pl_choice *c = run->choices; c < run->choices + run->job->best_of; c++)
        if (is_in_reserve(c)) bytes += pl_choice_bytes(run->job, run->prompt, pl_choice_least_capacity(c));
    return bytes;
}

static bool move_out(pl_queue *q, pl_prompt_run *run) {
    for (pl_choice *c = run->choices; c < run->choices + run->job->best_of; c++) {
        if (!is_in_reserve(c)) continue;
        if (!pl_prompt_run_resize_choice(run, c, pl_choice_least_capacity(c))) return false;
        set_charge(q, c, pl_choice_bytes(run->job, run->prompt, c->capacity));
    }
    return true;
}

void pl_queue_reclaim_reserve(pl_engine *e) {
    pl_queue *q = &e->queue;
    if (!q->borrower) return;
    const pl_call *call = q->borrower->owner;
    bool waits_for_client =
        call->job->request.unstreamed ? call->active_runs == 0 : pl_prompt_run_waits_for_reader(q->borrower);
    if (!waits_for_client) return;
    size_t bytes = 0;
    pl_prompt_run *run;
    TAILQ_FOREACH(run, &call->runs, link) bytes += is_borrowing(q, run) ? bytes_to_move_out(run) : 0;
    if (q->bytes + bytes + q->reserve_bytes > e->config.max_queued_bytes) return;
    TAILQ_FOREACH(run, &call->runs, link) {
        if (is_borrowing(q, run) && !move_out(q, run)) return;
    }
    q->borrower = NULL;
}
