/* The queue's memory. A call is charged for what it holds, and for more room as its output grows. The most
 * that it may come to ask for is its claim, and the largest claim of all is always kept free. When the rest
 * runs out, one call at a time draws on that reserve, and so finishes and leaves it to the next. Whoever was
 * accepted therefore finishes, though all of the claims together may be far more than there is.
 * A stream frees each prompt's choices once they are read, so it claims and draws for one prompt at a time.
 * A drawer that waits for its client would hold up all the others, so it moves into the spare room instead.
 */
#include "coordinator/engine/state.h"

/* Only a drawer that gives the reserve back may take this. */
static size_t spare_bytes(const pl_engine *e, size_t claims, size_t reserve) {
    return PL_MIN(claims - reserve, e->config.max_queued_bytes / 16);
}

/* New calls leave the spare room, and more for running ones to grow into, so that those seldom wait. */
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

bool pl_queue_take(pl_engine *e, size_t held, size_t more, pl_status *st) {
    if (!has_room(e, held, more, 0, st)) return false;
    e->queue.bytes += more;
    return true;
}

bool pl_queue_admit(pl_call *call, size_t group_room, size_t claim, pl_status *st) {
    pl_queue *q = &call->engine->queue;
    if (!has_room(call->engine, call->bytes, group_room, claim, st)) return false;
    q->bytes += group_room;
    q->claimed_bytes += claim;
    q->reserve_bytes = PL_MAX(q->reserve_bytes, claim);
    call->group_room = group_room;
    call->claim = claim;
    return true;
}

/* What the queue would hold if the call's open groups took `group_bytes`. */
static size_t bytes_with(const pl_call *call, size_t group_bytes) {
    return call->engine->queue.bytes - PL_MAX(call->group_room, call->group_bytes) +
           PL_MAX(call->group_room, group_bytes);
}

bool pl_queue_may_lend(const pl_call *call, size_t group_bytes) {
    const pl_engine *e = call->engine;
    return bytes_with(call, call->group_bytes + group_bytes) <=
           (e->config.max_queued_bytes - e->queue.reserve_bytes) / 2;
}

static void set_group_bytes(pl_call *call, size_t group_bytes) {
    call->engine->queue.bytes = bytes_with(call, group_bytes);
    call->group_bytes = group_bytes;
}

void pl_queue_add_group(pl_call *call, const pl_group *g) {
    set_group_bytes(call, call->group_bytes + g->bytes);
}

static void set_charge(pl_queue *q, pl_choice *c, size_t bytes) {
    q->bytes = q->bytes - c->charged_bytes + bytes;
    q->grown_bytes = q->grown_bytes - c->charged_bytes + bytes;
    c->charged_bytes = bytes;
}

/* A whole call's groups draw on the reserve as one. */
static bool is_drawing(const pl_queue *q, const pl_group *g) {
    return q->drawer == g || (q->drawer && g->job->request.whole && q->drawer->owner == g->owner);
}

void pl_queue_remove_group(pl_call *call, const pl_group *g) {
    pl_queue *q = &call->engine->queue;
    set_group_bytes(call, call->group_bytes - g->bytes);
    for (uint32_t i = 0; i < g->job->best_of; i++) set_charge(q, &g->choices[i], 0);
    if (is_drawing(q, g)) q->drawer = NULL; /* a whole call's groups all go together */
}

void pl_queue_leave(pl_call *call) {
    pl_engine *e = call->engine;
    pl_queue *q = &e->queue;
    q->bytes -= call->bytes + call->group_room;
    q->claimed_bytes -= call->claim;
    if (call->claim == 0 || call->claim < q->reserve_bytes) return;
    q->reserve_bytes = call->claim = 0;
    const pl_call *other;
    TAILQ_FOREACH(other, &e->calls, in_engine) q->reserve_bytes = PL_MAX(q->reserve_bytes, other->claim);
}

/* The old block is still held while the new one is filled. False only if the allocator fails. */
static bool grow(pl_engine *e, pl_choice *c) {
    pl_queue *q = &e->queue;
    pl_group *g = pl_group_of(&c->sequence);
    uint32_t room = pl_choice_next_room(c);
    size_t bytes = pl_choice_bytes(g->job, g->prompt, room);
    size_t kept_free = q->reserve_bytes + spare_bytes(e, q->claimed_bytes, q->reserve_bytes);
    if (q->bytes + bytes + kept_free > e->config.max_queued_bytes) {
        if (q->drawer && !is_drawing(q, g)) return true;
        q->drawer = g;
        room = c->sequence.max_tokens;
        bytes = 0;
    }
    if (!pl_group_give_room(g, c, room)) return false;
    set_charge(q, c, bytes);
    return true;
}

static bool is_in_reserve(const pl_choice *c) {
    return c->block && c->charged_bytes == 0;
}

/* What the group's choices in the reserve would take outside it. */
static size_t bytes_to_move_out(const pl_group *g) {
    size_t bytes = 0;
    for (const pl_choice *c = g->choices; c < g->choices + g->job->best_of; c++)
        if (is_in_reserve(c)) bytes += pl_choice_bytes(g->job, g->prompt, pl_choice_least_room(c));
    return bytes;
}

static bool move_out(pl_queue *q, pl_group *g) {
    for (pl_choice *c = g->choices; c < g->choices + g->job->best_of; c++) {
        if (!is_in_reserve(c)) continue;
        if (!pl_group_give_room(g, c, pl_choice_least_room(c))) return false;
        set_charge(q, c, pl_choice_bytes(g->job, g->prompt, c->room));
    }
    return true;
}

/* From a drawer that waits for its client, if there is room for what it has made. */
static void take_reserve_back(pl_engine *e) {
    pl_queue *q = &e->queue;
    const pl_call *call = q->drawer->owner;
    if (call->job->request.whole ? call->running_groups > 0 : !pl_group_waits_for_reader(q->drawer)) return;
    size_t bytes = 0;
    pl_group *g;
    TAILQ_FOREACH(g, &call->groups, link) bytes += is_drawing(q, g) ? bytes_to_move_out(g) : 0;
    if (q->bytes + bytes + q->reserve_bytes > e->config.max_queued_bytes) return;
    TAILQ_FOREACH(g, &call->groups, link) {
        if (is_drawing(q, g) && !move_out(q, g)) return;
    }
    q->drawer = NULL;
}

void pl_queue_grow_choices(pl_engine *e) {
    if (e->queue.drawer && !TAILQ_EMPTY(&e->runner.cramped)) take_reserve_back(e);
    for (pl_choice *c = TAILQ_FIRST(&e->runner.cramped), *next; c; c = next) {
        next = TAILQ_NEXT(c, link);
        if (grow(e, c)) continue;
        pl_status st = {0};
        pl_fail_memory(&st);
        pl_call_fail(pl_group_of(&c->sequence)->owner, &st);
        next = TAILQ_FIRST(&e->runner.cramped); /* the call's other choices have gone too */
    }
}
