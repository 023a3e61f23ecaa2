/* A call's life after intake: its share of the queue's memory, its window of open prompts, and its reader. */
#include <stdlib.h>

#include "coordinator/engine/state.h"

/* A reply's text may overshoot by a token and a held-back stop string, in a buffer that doubles. */
#define REPLY_TEXT_CHARGE (2 * ((size_t)PL_REPLY_TEXT_BYTES + 2 * (size_t)PL_MAX_STOP_BYTES))

const char *pl_finish_name(pl_finish finish) {
    return finish == PL_FINISH_STOP ? "stop" : finish == PL_FINISH_LENGTH ? "length" : "";
}

static bool take_queue_bytes(pl_engine *e, size_t held, size_t more, pl_status *st) {
    size_t limit = e->config.max_queued_bytes;
    size_t needed = pl_add(held, more);
    if (needed > limit)
        return pl_fail(st, PL_INVALID,
                       "the request needs at least %s for its prompts and output, but the server keeps %s "
                       "for all requests; send fewer prompts at once, lower max_tokens, n, best_of or "
                       "logprobs, or start the server with a larger --max-queued-bytes",
                       pl_size_text(needed).text, pl_size_text(limit).text);
    if (more > limit - e->queued_bytes)
        return pl_fail(st, PL_EXHAUSTED,
                       "the queue is full: open requests hold %s of its %s, and this one needs %s more; "
                       "retry later, or start the server with a larger --max-queued-bytes",
                       pl_size_text(e->queued_bytes).text, pl_size_text(limit).text, pl_size_text(more).text);
    e->queued_bytes += more;
    return true;
}

pl_call *pl_call_create(pl_engine *e, const pl_request *r, size_t bytes, pl_status *st) {
    if (e->call_count >= e->config.max_queued_requests) {
        pl_fail(st, PL_EXHAUSTED,
                "the queue is full: %u requests are open; retry later, or start the server with a larger "
                "--max-queued-requests",
                e->call_count);
        return NULL;
    }
    size_t scores = r->has_logprobs || r->has_prompt_logprobs ? PL_REPLY_ENTRIES : 0;
    size_t own_bytes = sizeof(pl_call) + scores * sizeof(pl_score);
    bytes = pl_add(bytes, own_bytes + REPLY_TEXT_CHARGE);
    if (!take_queue_bytes(e, 0, bytes, st)) return NULL;
    pl_call *call = malloc(own_bytes);
    if (!call) {
        e->queued_bytes -= bytes;
        pl_fail_memory(st);
        return NULL;
    }
    *call = (pl_call){.engine = e, .bytes = bytes, .room.scores = call->scores};
    TAILQ_INIT(&call->groups);
    TAILQ_INSERT_TAIL(&e->calls, call, in_engine);
    e->call_count++;
    return call;
}

bool pl_call_charge(pl_call *call, size_t bytes, pl_status *st) {
    if (!take_queue_bytes(call->engine, call->bytes, bytes, st)) return false;
    call->bytes += bytes;
    return true;
}

/* What the queue would hold if the call's open groups took `group_bytes`. */
static size_t queued_bytes_with(const pl_call *call, size_t group_bytes) {
    return call->engine->queued_bytes - PL_MAX(call->group_room, call->group_bytes) +
           PL_MAX(call->group_room, group_bytes);
}

static void set_group_bytes(pl_call *call, size_t group_bytes) {
    call->engine->queued_bytes = queued_bytes_with(call, group_bytes);
    call->group_bytes = group_bytes;
}

/* A batch opens enough prompts to fill the step twice over, so that it runs at full speed while others queue
 * behind only that many. It borrows their memory only from the first half of the queue. */
static bool may_open(const pl_call *call, size_t bytes) {
    const pl_engine *e = call->engine;
    if (call->group_count == 0) return true;
    return call->group_count * call->job->best_of < 2 * (size_t)e->served.settings.max_spans &&
           queued_bytes_with(call, call->group_bytes + bytes) <= e->config.max_queued_bytes / 2;
}

static bool open_groups(pl_call *call, pl_status *st) {
    for (; call->next_prompt < call->job->request.prompt_count; call->next_prompt++) {
        if (!may_open(call, pl_group_bytes(call->job, call->next_prompt))) break;
        pl_group *g = pl_group_open(&call->engine->runner, call->job, call->next_prompt, call);
        if (!g) return pl_fail_memory(st);
        TAILQ_INSERT_TAIL(&call->groups, g, link);
        call->group_count++;
        set_group_bytes(call, call->group_bytes + g->bytes);
    }
    return true;
}

static void close_group(pl_call *call, pl_group *g) {
    TAILQ_REMOVE(&call->groups, g, link);
    call->group_count--;
    set_group_bytes(call, call->group_bytes - g->bytes);
    pl_group_close(g);
}

static void withdraw(pl_call *call) {
    if (call->lane) TAILQ_REMOVE(&call->lane->calls, call, in_lane);
    call->lane = NULL;
    if (call->group_count > 0) pl_engine_nudge(call->engine);
    for (pl_group *g = TAILQ_FIRST(&call->groups), *next; g; g = next) {
        next = TAILQ_NEXT(g, link);
        close_group(call, g);
    }
}

static void wake_reader(pl_call *call) {
    if (!call->wake_due) return;
    call->wake_due = false;
    if (call->wake) call->wake(call->context);
}

bool pl_call_begin(pl_call *call, size_t largest_group_bytes, pl_status *st) {
    if (!take_queue_bytes(call->engine, call->bytes, largest_group_bytes, st)) return false;
    call->group_room = largest_group_bytes;
    call->prepared = true;
    if (!open_groups(call, st)) return false;
    pl_engine_nudge(call->engine);
    pl_group *g;
    TAILQ_FOREACH(g, &call->groups, link) {
        if (pl_group_has_reply(g)) wake_reader(call);
    }
    return true;
}

static bool is_complete(const pl_call *call) {
    return call->prepared && call->group_count == 0 && call->next_prompt == call->job->request.prompt_count;
}

void pl_call_fail(pl_call *call, const pl_status *cause) {
    if (call->failure.code != PL_OK || is_complete(call)) return;
    call->failure = *cause;
    withdraw(call);
    wake_reader(call);
}

void pl_call_accept(const pl_result *result) {
    pl_group *g = pl_group_of(result->sequence);
    pl_call *call = g->owner;
    if (!pl_group_accept(g, result, &call->failure)) {
        withdraw(call);
        wake_reader(call);
    } else if (call->wake_due && pl_group_has_reply(g)) {
        wake_reader(call);
    }
}

/* Groups take turns. Returns the one that had a reply, or NULL. */
static pl_group *read_next_group(pl_call *call, pl_reply *reply) {
    for (size_t i = 0; i < call->group_count; i++) {
        pl_group *g = TAILQ_FIRST(&call->groups);
        TAILQ_REMOVE(&call->groups, g, link);
        TAILQ_INSERT_TAIL(&call->groups, g, link);
        if (pl_group_read(g, &call->room, reply)) return g;
    }
    return NULL;
}

static pl_call_state next_reply(pl_call *call, pl_reply *reply) {
    if (call->failure.code != PL_OK) return PL_CALL_FAILED;
    if (is_complete(call)) return PL_CALL_DONE;
    pl_group *g = read_next_group(call, reply);
    if (!g) return PL_CALL_WAIT;
    bool ok = !call->room.text.failed || pl_fail_memory(&call->failure);
    if (ok && pl_group_is_done(g)) {
        close_group(call, g);
        ok = open_groups(call, &call->failure);
    }
    if (!ok) withdraw(call);
    pl_engine_nudge(call->engine);
    return ok ? PL_CALL_REPLY : PL_CALL_FAILED;
}

pl_call_state pl_call_next(pl_call *call, pl_reply *reply, pl_status *st) {
    pthread_mutex_lock(&call->engine->lock);
    pl_call_state state = next_reply(call, reply);
    call->wake_due = state == PL_CALL_WAIT;
    if (state == PL_CALL_FAILED) pl_fail(st, call->failure.code, "%s", call->failure.text);
    pthread_mutex_unlock(&call->engine->lock);
    return state;
}

void pl_call_free(pl_call *call) {
    pl_engine *e = call->engine;
    withdraw(call);
    if (!call->released) e->call_count--;
    e->queued_bytes -= call->bytes + call->group_room;
    TAILQ_REMOVE(&e->calls, call, in_engine);
    pl_job_free(call->job);
    pl_buffer_free(&call->room.text);
    free(call);
}

void pl_call_release(pl_call *call) {
    if (!call) return;
    pl_engine *e = call->engine;
    pthread_mutex_lock(&e->lock);
    call->released = true;
    call->wake_due = false;
    e->call_count--;
    if (!call->in_hand) pl_call_free(call);
    pthread_mutex_unlock(&e->lock);
}
