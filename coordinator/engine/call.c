#include "coordinator/engine/call.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/wait.h"
#include "coordinator/engine/queue.h"

/* A reply's text may pass its limit by a token and a held-back stop string, and its buffer doubles. */
#define REPLY_TEXT_CHARGE (2 * ((size_t)PL_REPLY_TEXT_BYTES + 2 * (size_t)PL_MAX_STOP_BYTES))

/* The parser may release much of what it held at once, and the stop strings' held text comes on top. */
static size_t parts_charge(const pl_request *r) {
    if (!r->splits_reply) return 0;
    size_t held_bytes = 0;
    for (size_t i = 0; i < r->sampling.stop.count; i++)
        held_bytes = PL_MAX(held_bytes, r->sampling.stop.items[i].size);
    return 2 * (PL_PARSER_GROWTH * (PL_PARSER_HELD_BYTES + held_bytes) +
                2 * sizeof(pl_reply_part) * PL_REPLY_PARTS);
}

const char *pl_finish_name(pl_finish finish) {
    return finish == PL_FINISH_STOP ? "stop" : finish == PL_FINISH_LENGTH ? "length" : "";
}

const char *pl_outcome_name(pl_outcome outcome) {
    static const char *const names[] = {[PL_COMPLETED] = "completed",
                                        [PL_ABANDONED] = "abandoned",
                                        [PL_REFUSED] = "refused",
                                        [PL_FAILED] = "failed"};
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
    bytes = pl_add(bytes, own_bytes + REPLY_TEXT_CHARGE + parts_charge(r));
    if (!pl_queue_take(e, 0, bytes, st)) return NULL;
    pl_call *call = malloc(own_bytes);
    if (!call) {
        e->queue.bytes -= bytes;
        pl_fail_memory(st);
        return NULL;
    }
    *call = (pl_call){.engine = e, .bytes = bytes, .number = ++e->calls_ever, .storage.scores = call->scores};
    pl_sched_call_start(&call->sched_call, r->sampling.priority, call);
    TAILQ_INIT(&call->runs);
    TAILQ_INSERT_TAIL(&e->calls, call, in_engine);
    e->call_count++;
    return call;
}

bool pl_call_charge(pl_call *call, size_t bytes, pl_status *st) {
    if (!pl_queue_take(call->engine, pl_queue_held_bytes(call), bytes, st)) return false;
    call->bytes += bytes;
    return true;
}

static void trim_rules(pl_engine *e) {
    pl_rules_cache_trim(&e->rules, pl_idle_rules_bytes(e->config.max_queued_bytes));
}

bool pl_call_hold_rules(pl_call *call, pl_reply_start start, pl_shared_rules *shared, pl_status *st) {
    pl_engine *e = call->engine;
    if (shared->holders == 0 && !pl_queue_take(e, pl_queue_held_bytes(call), shared->bytes, st)) {
        trim_rules(e);
        return false;
    }
    pl_rules_cache_hold(&e->rules, shared);
    call->rules[start] = shared;
    call->job->rules[start] = shared->rules;
    return true;
}

static void drop_rules(pl_call *call) {
    pl_engine *e = call->engine;
    for (pl_shared_rules **shared = call->rules; shared < call->rules + PL_REPLY_STARTS; shared++) {
        if (!*shared) continue;
        pl_rules_cache_drop(&e->rules, *shared);
        if ((*shared)->holders == 0) e->queue.bytes -= (*shared)->bytes;
    }
    trim_rules(e);
}

/* A batch opens enough prompts to fill the step twice over, so that it runs at full speed. An unstreamed call
 * has paid for all of them already. */
static bool may_open(const pl_call *call, size_t bytes) {
    const pl_engine *e = call->engine;
    if (call->active_runs == 0) return true;
    return call->active_runs * call->job->best_of < 2 * (size_t)e->served.settings.max_spans &&
           (call->job->request.unstreamed || pl_queue_fits_another_run(call, bytes));
}

static bool open_runs(pl_call *call, pl_status *st) {
    for (; call->next_prompt < call->job->request.prompt_count; call->next_prompt++) {
        if (!may_open(call, pl_prompt_run_bytes(call->job, call->next_prompt))) break;
        pl_prompt_run *run =
            pl_prompt_run_open(&call->engine->run_context, call->job, call->next_prompt, &call->sched_call);
        if (!run) return pl_fail_memory(st);
        TAILQ_INSERT_TAIL(&call->runs, run, link);
        call->run_count++;
        /* A run with nothing to generate or to score is finished as soon as it opens. */
        if (!pl_job_keeps_runs(call->job) || !pl_prompt_run_is_finished(run)) call->active_runs++;
        pl_queue_add_run(call, run);
    }
    return true;
}

static void close_run(pl_call *call, pl_prompt_run *run) {
    TAILQ_REMOVE(&call->runs, run, link);
    call->run_count--;
    pl_queue_remove_run(call, run);
    pl_prompt_run_close(run);
}

static void cancel_work(pl_call *call) {
    if (call->intake) TAILQ_REMOVE(&call->intake->calls, call, in_intake);
    call->intake = NULL;
    if (call->run_count > 0) pl_wake_step_thread(call->engine);
    for (pl_prompt_run *run = TAILQ_FIRST(&call->runs), *next; run; run = next) {
        next = TAILQ_NEXT(run, link);
        if (call->pins > 0) {
            pl_prompt_run_cancel(run);
        } else {
            close_run(call, run);
        }
    }
}

static void wake_reader(pl_call *call) {
    if (!call->wake_due) return;
    call->wake_due = false;
    if (call->wake) call->wake(call->context);
}

/* Whether nothing can go wrong any more: a stream has been read to its end, or a call that keeps its runs
 * has all of its results. */
static bool is_complete(const pl_call *call) {
    return call->prepared && call->failure.code == PL_OK && call->active_runs == 0 &&
           call->next_prompt == call->job->request.prompt_count;
}

static void wake_for_reply(pl_call *call, const pl_prompt_run *run) {
    if (call->wake_due && (call->job->request.unstreamed ? is_complete(call) : pl_prompt_run_has_reply(run)))
        wake_reader(call);
}

bool pl_call_begin(pl_call *call, size_t prepaid_bytes, size_t claim, pl_status *st) {
    if (!pl_queue_admit(call, prepaid_bytes, claim, st)) return false;
    call->prepared = true;
    call->engine->run_context.totals.constrained_requests += pl_job_needs_rules(call->job);
    if (!open_runs(call, st)) return false;
    pl_wake_step_thread(call->engine);
    pl_prompt_run *run;
    TAILQ_FOREACH(run, &call->runs, link) wake_for_reply(call, run);
    return true;
}

void pl_call_fail(pl_call *call, const pl_status *cause) {
    if (call->failure.code != PL_OK || is_complete(call)) return;
    call->failure = *cause;
    cancel_work(call);
    wake_reader(call);
}

/* A run is no longer active, so the next prompts may open. */
static bool retire_run(pl_call *call) {
    call->active_runs--;
    return open_runs(call, &call->failure);
}

void pl_call_accept(const pl_result *result) {
    pl_prompt_run *run = pl_prompt_run_of(result->sequence);
    pl_call *call = run->owner;
    uint32_t prompt_tokens = result->sequence->prompt_tokens;
    bool was_counted = run->counted;
    uint64_t generated_before = run->context->totals.generated_tokens;
    bool ok = pl_prompt_run_accept(run, result, &call->failure);
    if (run->counted && !was_counted) call->prompt_tokens += prompt_tokens;
    if (run->context->totals.generated_tokens > generated_before && call->generated_tokens++ == 0)
        call->first_token_ns = run->context->now_ns;
    if (ok && pl_job_keeps_runs(call->job) && pl_prompt_run_is_finished(run)) ok = retire_run(call);
    if (ok) {
        wake_for_reply(call, run);
    } else {
        cancel_work(call);
        wake_reader(call);
    }
}

/* Runs take turns. Returns the one that had a reply, or NULL. */
static pl_prompt_run *read_next_run(pl_call *call, pl_reply *reply) {
    for (size_t i = 0; i < call->run_count; i++) {
        pl_prompt_run *run = TAILQ_FIRST(&call->runs);
        TAILQ_REMOVE(&call->runs, run, link);
        TAILQ_INSERT_TAIL(&call->runs, run, link);
        if (pl_prompt_run_read(run, &call->storage, reply)) return run;
    }
    return NULL;
}

static void seek(pl_call *call, uint32_t index) {
    uint32_t prompt = index / call->job->n;
    if (!call->replayed_run || call->replayed_run->prompt > prompt)
        call->replayed_run = TAILQ_FIRST(&call->runs);
    while (call->replayed_run->prompt < prompt) call->replayed_run = TAILQ_NEXT(call->replayed_run, link);
    pl_prompt_run_seek(call->replayed_run, index % call->job->n);
}

/* A stream that has failed has closed its runs, and its next reply says so. */
void pl_call_seek(pl_call *call, uint32_t index) {
    pthread_mutex_lock(&call->engine->lock);
    if (call->failure.code == PL_OK) {
        PL_ASSERT((is_complete(call) || call->job->request.replayable) &&
                  index / call->job->n < call->run_count);
        seek(call, index);
    }
    pthread_mutex_unlock(&call->engine->lock);
}

static void move_in_replay(pl_call *call, void (*move)(pl_prompt_run *run)) {
    pthread_mutex_lock(&call->engine->lock);
    PL_ASSERT(call->job->request.replayable && call->replayed_run);
    if (call->failure.code == PL_OK) move(call->replayed_run);
    pthread_mutex_unlock(&call->engine->lock);
}

void pl_call_mark(pl_call *call) {
    move_in_replay(call, pl_prompt_run_mark);
}

void pl_call_rewind(pl_call *call) {
    move_in_replay(call, pl_prompt_run_rewind);
}

static pl_call_state next_kept_reply(pl_call *call, pl_reply *reply) {
    if (call->job->request.unstreamed ? !is_complete(call) : !call->prepared) return PL_CALL_WAIT;
    if (!call->replayed_run) seek(call, 0);
    if (!pl_prompt_run_read(call->replayed_run, &call->storage, reply))
        return is_complete(call) ? PL_CALL_DONE : PL_CALL_WAIT;
    return !call->storage.text.failed || pl_fail_memory(&call->failure) ? PL_CALL_REPLY : PL_CALL_FAILED;
}

static pl_call_state next_reply(pl_call *call, pl_reply *reply) {
    if (call->failure.code != PL_OK) return PL_CALL_FAILED;
    if (pl_job_keeps_runs(call->job)) return next_kept_reply(call, reply);
    if (is_complete(call)) return PL_CALL_DONE;
    pl_prompt_run *run = read_next_run(call, reply);
    if (!run) return PL_CALL_WAIT;
    bool ok = !call->storage.text.failed || pl_fail_memory(&call->failure);
    if (ok && pl_prompt_run_is_sent(run)) {
        close_run(call, run);
        ok = retire_run(call);
    }
    if (!ok) cancel_work(call);
    pl_wake_step_thread(call->engine);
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
    cancel_work(call);
    if (!call->released) e->call_count--;
    pl_queue_leave(call);
    drop_rules(call);
    if (!TAILQ_EMPTY(&e->run_context.nearly_full)) pl_wake_step_thread(e);
    TAILQ_REMOVE(&e->calls, call, in_engine);
    pl_job_free(call->job);
    pl_buffer_free(&call->storage.text);
    pl_buffer_free(&call->storage.parts);
    free(call);
}

void pl_call_pin(pl_call *call) {
    call->pins++;
}

bool pl_call_unpin(pl_call *call) {
    bool goes_on = !call->released && call->failure.code == PL_OK;
    if (--call->pins > 0 || goes_on) return goes_on;
    if (call->released) {
        pl_call_free(call);
    } else {
        cancel_work(call);
    }
    return false;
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
    e->run_context.totals.requests[outcome]++;
    e->run_context.totals.queue_refusals += call->failure.code == PL_EXHAUSTED;
    if (outcome == PL_COMPLETED) pl_histogram_add(&e->run_context.totals.duration, duration_ns);
    uint64_t number = call->number, prompt_tokens = call->prompt_tokens, generated = call->generated_tokens;
    int64_t waited_ns = generated ? call->first_token_ns - submitted_ns : duration_ns;
    call->released = true;
    call->wake_due = false;
    e->call_count--;
    if (call->pins > 0) {
        cancel_work(call);
    } else {
        pl_call_free(call);
    }
    pthread_mutex_unlock(&e->lock);
    /* The lock is released first, since a write to standard error may block. */
    if (e->config.log_requests)
        pl_log(PL_INFO,
               "request %" PRIu64 " %s: %" PRIu64 " tokens in, %" PRIu64
               " out, %.3f s to the first, %.3f s in all",
               number, pl_outcome_name(outcome), prompt_tokens, generated, (double)waited_ns / 1e9,
               (double)duration_ns / 1e9);
}
