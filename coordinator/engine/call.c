/* A call's life after intake: its window of open prompts, and its reader. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/wait.h"
#include "coordinator/engine/state.h"

/* A reply's text may overshoot by a token and a held-back stop string, in a buffer that doubles. */
#define REPLY_TEXT_CHARGE (2 * ((size_t)PL_REPLY_TEXT_BYTES + 2 * (size_t)PL_MAX_STOP_BYTES))

const char *pl_finish_name(pl_finish finish) {
    return finish == PL_FINISH_STOP ? "stop" : finish == PL_FINISH_LENGTH ? "length" : "";
}

const char *pl_outcome_name(pl_outcome outcome) {
    static const char *const names[] = {"completed", "abandoned", "refused", "failed"};
    return names[outcome];
}

pl_call *pl_call_create(pl_engine *e, const pl_request *r, size_t bytes, pl_status *st) {
    if (e->call_count >= e->config.max_queued_requests) {
        pl_fail(st, PL_EXHAUSTED,
                "the queue is full: %u requests are open; retry later, or start the server with a larger "
                "--max-queued-requests",
                e->call_count);
        return NULL;
    }
    size_t scores = r->sampling.has_logprobs || r->sampling.has_prompt_logprobs ? PL_REPLY_ENTRIES : 0;
    size_t own_bytes = sizeof(pl_call) + scores * sizeof(pl_score);
    bytes = pl_add(bytes, own_bytes + REPLY_TEXT_CHARGE);
    if (!pl_queue_take(e, 0, bytes, st)) return NULL;
    pl_call *call = malloc(own_bytes);
    if (!call) {
        e->queue.bytes -= bytes;
        pl_fail_memory(st);
        return NULL;
    }
    *call = (pl_call){.engine = e, .bytes = bytes, .number = ++e->calls_ever, .room.scores = call->scores};
    pl_sched_call_start(&call->sched_call, r->sampling.priority, call);
    TAILQ_INIT(&call->groups);
    TAILQ_INSERT_TAIL(&e->calls, call, in_engine);
    e->call_count++;
    return call;
}

bool pl_call_charge(pl_call *call, size_t bytes, pl_status *st) {
    if (!pl_queue_take(call->engine, call->bytes, bytes, st)) return false;
    call->bytes += bytes;
    return true;
}

/* A batch opens enough prompts to fill the step twice over, so that it runs at full speed. A stream borrows
 * their memory only from the first half of the queue. */
static bool may_open(const pl_call *call, size_t bytes) {
    const pl_engine *e = call->engine;
    if (call->running_groups == 0) return true;
    return call->running_groups * call->job->best_of < 2 * (size_t)e->served.settings.max_spans &&
           (call->job->request.whole || pl_queue_may_lend(call, bytes));
}

static bool open_groups(pl_call *call, pl_status *st) {
    for (; call->next_prompt < call->job->request.prompt_count; call->next_prompt++) {
        if (!may_open(call, pl_group_bytes(call->job, call->next_prompt))) break;
        pl_group *g = pl_group_open(&call->engine->runner, call->job, call->next_prompt, &call->sched_call);
        if (!g) return pl_fail_memory(st);
        TAILQ_INSERT_TAIL(&call->groups, g, link);
        call->group_count++;
        call->running_groups += !(call->job->request.whole && pl_group_has_run(g));
        pl_queue_add_group(call, g);
    }
    return true;
}

static void close_group(pl_call *call, pl_group *g) {
    TAILQ_REMOVE(&call->groups, g, link);
    call->group_count--;
    pl_queue_remove_group(call, g);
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

/* Whether nothing can go wrong any more: a call has been read to its end, or a `whole` one has run. */
static bool is_complete(const pl_call *call) {
    return call->prepared && call->failure.code == PL_OK && call->running_groups == 0 &&
           call->next_prompt == call->job->request.prompt_count;
}

static void wake_for_reply(pl_call *call, const pl_group *g) {
    if (call->wake_due && (call->job->request.whole ? is_complete(call) : pl_group_has_reply(g)))
        wake_reader(call);
}

bool pl_call_begin(pl_call *call, size_t group_room, size_t claim, pl_status *st) {
    if (!pl_queue_admit(call, group_room, claim, st)) return false;
    call->prepared = true;
    if (!open_groups(call, st)) return false;
    pl_engine_nudge(call->engine);
    pl_group *g;
    TAILQ_FOREACH(g, &call->groups, link) wake_for_reply(call, g);
    return true;
}

void pl_call_fail(pl_call *call, const pl_status *cause) {
    if (call->failure.code != PL_OK || is_complete(call)) return;
    call->failure = *cause;
    withdraw(call);
    wake_reader(call);
}

/* A group has left the window. */
static bool pass_place_on(pl_call *call) {
    call->running_groups--;
    return open_groups(call, &call->failure);
}

void pl_call_accept(const pl_result *result) {
    pl_group *g = pl_group_of(result->sequence);
    pl_call *call = g->owner;
    uint32_t prompt_tokens = result->sequence->prompt_tokens;
    bool was_counted = g->counted;
    bool ok = pl_group_accept(g, result, &call->failure);
    if (g->counted && !was_counted) call->prompt_tokens += prompt_tokens;
    if (result->position >= prompt_tokens && call->generated_tokens++ == 0)
        call->first_token_ns = g->runner->now_ns;
    if (ok && call->job->request.whole && pl_group_has_run(g)) ok = pass_place_on(call);
    if (ok) {
        wake_for_reply(call, g);
    } else {
        withdraw(call);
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

static void seek(pl_call *call, uint32_t index) {
    uint32_t prompt = index / call->job->n;
    if (!call->sought || call->sought->prompt > prompt) call->sought = TAILQ_FIRST(&call->groups);
    while (call->sought->prompt < prompt) call->sought = TAILQ_NEXT(call->sought, link);
    pl_group_seek(call->sought, index % call->job->n);
}

void pl_call_seek(pl_call *call, uint32_t index) {
    pthread_mutex_lock(&call->engine->lock);
    PL_ASSERT(is_complete(call) && index / call->job->n < call->group_count);
    seek(call, index);
    pthread_mutex_unlock(&call->engine->lock);
}

static pl_call_state next_kept_reply(pl_call *call, pl_reply *reply) {
    if (!is_complete(call)) return PL_CALL_WAIT;
    if (!call->sought) seek(call, 0);
    if (!pl_group_read(call->sought, &call->room, reply)) return PL_CALL_DONE;
    return !call->room.text.failed || pl_fail_memory(&call->failure) ? PL_CALL_REPLY : PL_CALL_FAILED;
}

static pl_call_state next_reply(pl_call *call, pl_reply *reply) {
    if (call->failure.code != PL_OK) return PL_CALL_FAILED;
    if (call->job->request.whole) return next_kept_reply(call, reply);
    if (is_complete(call)) return PL_CALL_DONE;
    pl_group *g = read_next_group(call, reply);
    if (!g) return PL_CALL_WAIT;
    bool ok = !call->room.text.failed || pl_fail_memory(&call->failure);
    if (ok && pl_group_is_done(g)) {
        close_group(call, g);
        ok = pass_place_on(call);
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

const int32_t *pl_call_prompt_tokens(const pl_call *call, size_t prompt, size_t *count) {
    PL_ASSERT(prompt < call->job->request.prompt_count &&
              call->job->prompts[prompt].kind == PL_PROMPT_TOKENS);
    *count = call->job->prompts[prompt].count;
    return call->job->prompts[prompt].tokens;
}

pl_slice pl_call_rendered_chat(const pl_call *call) {
    return pl_slice_of_buffer(&call->job->rendered_chat);
}

void pl_call_free(pl_call *call) {
    pl_engine *e = call->engine;
    withdraw(call);
    if (!call->released) e->call_count--;
    pl_queue_leave(call);
    if (!TAILQ_EMPTY(&e->runner.cramped)) pl_engine_nudge(e);
    TAILQ_REMOVE(&e->calls, call, in_engine);
    pl_job_free(call->job);
    pl_buffer_free(&call->room.text);
    free(call);
}

static pl_outcome outcome_of(const pl_call *call) {
    pl_code code = call->failure.code;
    if (code == PL_OK) return is_complete(call) ? PL_COMPLETED : PL_ABANDONED;
    return code == PL_INVALID || code == PL_EXHAUSTED ? PL_REFUSED : PL_FAILED;
}

void pl_call_release(pl_call *call) {
    if (!call) return;
    pl_engine *e = call->engine;
    int64_t submitted_ns = call->job->submitted_ns, duration_ns = pl_now_ns() - submitted_ns;
    pthread_mutex_lock(&e->lock);
    pl_outcome outcome = outcome_of(call);
    e->runner.totals.requests[outcome]++;
    e->runner.totals.queue_refusals += call->failure.code == PL_EXHAUSTED;
    if (outcome == PL_COMPLETED) pl_histogram_add(&e->runner.totals.duration, duration_ns);
    uint64_t number = call->number, prompt_tokens = call->prompt_tokens, generated = call->generated_tokens;
    int64_t waited_ns = generated ? call->first_token_ns - submitted_ns : duration_ns;
    call->released = true;
    call->wake_due = false;
    e->call_count--;
    if (!call->in_hand) pl_call_free(call);
    pthread_mutex_unlock(&e->lock);
    if (e->config.log_requests) /* not under the lock, since standard error may block */
        pl_log(PL_INFO,
               "request %" PRIu64 " %s: %" PRIu64 " tokens in, %" PRIu64
               " out, %.3f s to the first, %.3f s in all",
               number, pl_outcome_name(outcome), prompt_tokens, generated, (double)waited_ns / 1e9,
               (double)duration_ns / 1e9);
}
