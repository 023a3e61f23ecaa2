#include "coordinator/engine/intake.h"

#include "coordinator/engine/call.h"
#include "coordinator/engine/compile.h"
#include "coordinator/engine/health.h"
#include "coordinator/engine/tokenize.h"

enum { MALLOC_OVERHEAD_BYTES = 32 };

static pl_intake *intake_for(pl_engine *e, const pl_request *r) {
    size_t work = 0;
    for (size_t i = 0; i < r->prompt_count; i++)
        work += 1 + pl_prompt_rendered_bytes(&r->prompts[i]) + r->suffix.size;
    return &e->intakes[work <= PL_SHORT_TEXT_BYTES ? PL_SHORT_INTAKE : PL_LONG_INTAKE];
}

/* Calls wait in order of priority, and then of arrival. */
static void enqueue(pl_intake *intake, pl_call *call) {
    pl_call *before = TAILQ_LAST(&intake->calls, pl_call_list);
    while (before && before->sched_call.priority > call->sched_call.priority)
        before = TAILQ_PREV(before, pl_call_list, in_intake);
    if (before) {
        TAILQ_INSERT_AFTER(&intake->calls, before, call, in_intake);
    } else {
        TAILQ_INSERT_HEAD(&intake->calls, call, in_intake);
    }
    call->intake = intake;
    pthread_cond_signal(&intake->changed);
}

/* The queue is charged before the request is copied, so a refusal costs no memory. */
static pl_call *create_call(pl_engine *e, const pl_request *r, uint64_t *nonce, pl_status *st) {
    size_t bytes = pl_add(pl_job_bytes(r, &e->served), r->reader_bytes);
    pthread_mutex_lock(&e->lock);
    pl_call *call = pl_engine_accepts(e, st) ? pl_call_create(e, r, bytes, st) : NULL;
    *nonce = pl_random_next(&e->nonces);
    pthread_mutex_unlock(&e->lock);
    return call;
}

static pl_call *admit(pl_engine *e, const pl_request *request, pl_wake *wake, void *context, pl_status *st) {
    if (!pl_engine_is_serving(e, st) || !pl_validate_request(request, &e->served, st)) return NULL;
    uint64_t nonce;
    pl_call *call = create_call(e, request, &nonce, st);
    if (!call) return NULL;
    pl_job *job = pl_job_create(request, &e->served, nonce, e->config.prefix_caching, st);
    pl_intake *intake = intake_for(e, request);

    pthread_mutex_lock(&e->lock);
    call->job = job;
    /* The engine may have stopped meanwhile. */
    if (call->failure.code != PL_OK) pl_fail(st, call->failure.code, "%s", call->failure.text);
    if (job && call->failure.code == PL_OK && pl_engine_accepts(e, st)) {
        call->wake = wake;
        call->context = context;
        call->wake_due = true;
        enqueue(intake, call);
    } else {
        pl_call_free(call);
        call = NULL;
    }
    pthread_mutex_unlock(&e->lock);
    return call;
}

pl_call *pl_engine_submit(pl_engine *e, const pl_request *request, pl_wake *wake, void *context,
                          pl_status *st) {
    pl_call *call = admit(e, request, wake, context, st);
    if (call) return call;
    pthread_mutex_lock(&e->lock);
    e->run_context.totals.requests[PL_REFUSED]++;
    e->run_context.totals.queue_refusals += st->code == PL_EXHAUSTED;
    pthread_mutex_unlock(&e->lock);
    return NULL;
}

static bool is_wanted(const pl_call *call, pl_status *st) {
    return (!call->released && call->failure.code == PL_OK) ||
           pl_fail(st, PL_CANCELLED, "the request ended before it began");
}

static bool charge_tokens(pl_call *call, size_t bytes, pl_status *st) {
    pthread_mutex_lock(&call->engine->lock);
    bool ok = is_wanted(call, st) && pl_call_charge(call, bytes + MALLOC_OVERHEAD_BYTES, st);
    pthread_mutex_unlock(&call->engine->lock);
    return ok;
}

static bool tokenize_prompt(pl_call *call, size_t index, pl_status *st) {
    pl_job *job = call->job;
    if (job->prompts[index].kind == PL_PROMPT_TOKENS) return true;
    const pl_request *r = &job->request;
    pl_buffer ids = {0};
    pl_reply_start start = PL_IN_CONTENT;
    const pl_encoding encoding = {.prompt = &job->prompts[index],
                                  .suffix = r->suffix,
                                  .add_special_tokens = r->add_special_tokens,
                                  .rendered = r->keeps_rendered_chat ? &job->rendered_chat : NULL,
                                  .start = job->starts ? &start : NULL};
    bool ok = pl_prompt_encode(call->engine, &encoding, &ids, st);
    if (job->starts) job->starts[index] = (uint8_t)start;
    const int32_t *tokens = (const int32_t *)ids.data;
    size_t count = ids.size / sizeof *tokens;
    size_t kept_bytes = pl_kept_tokens(r, count, &job->served->settings) * sizeof *tokens;
    ok = ok && pl_validate_tokens(r, job->prompts[index].kind, tokens, count, job->served, st) &&
         charge_tokens(call, kept_bytes + job->rendered_chat.capacity, st) &&
         pl_job_set_tokens(job, index, tokens, count, st);
    pl_buffer_free(&ids);
    if (!ok) pl_buffer_free(&job->rendered_chat); /* The queue was never charged for it. */
    return ok || pl_while_prompt(st, &job->request, index);
}

/* Every prompt is validated before any runs, so a batch is never refused half-way through its replies. */
static bool tokenize_job(pl_call *call, pl_status *st) {
    for (size_t i = 0; i < call->job->request.prompt_count; i++)
        if (!tokenize_prompt(call, i, st)) return false;
    return true;
}

/* Does an intake's part of the work on a call. `next` receives the intake that has the next part, if any. */
static bool work_on(const pl_intake *intake, pl_call *call, pl_intake **next, pl_status *st) {
    pl_intake *light = &intake->engine->intakes[PL_LIGHT_COMPILER];
    pl_intake *heavy = &intake->engine->intakes[PL_HEAVY_COMPILER];
    if (intake != light && intake != heavy) {
        if (pl_job_needs_rules(call->job)) *next = light;
        return tokenize_job(call, st);
    }
    pl_compile_outcome outcome = pl_compile_call(call, intake == light, st);
    if (outcome == PL_TOO_HEAVY) *next = heavy;
    return outcome != PL_NOT_COMPILED;
}

/* An unstreamed call holds all of its runs at once, while a stream needs only one at a time. */
static size_t with_run(const pl_job *job, size_t bytes, size_t run_bytes) {
    return job->request.unstreamed ? pl_add(bytes, run_bytes) : PL_MAX(bytes, run_bytes);
}

static void measure_runs(const pl_job *job, size_t *prepaid_bytes, size_t *claim) {
    for (size_t i = 0; i < job->request.prompt_count; i++) {
        *prepaid_bytes = with_run(job, *prepaid_bytes, pl_prompt_run_bytes(job, i));
        *claim = with_run(job, *claim, pl_prompt_run_claim(job, i));
    }
}

/* The caller holds the lock, which this releases while it works. */
static void prepare_first(pl_intake *intake) {
    pl_call *call = TAILQ_FIRST(&intake->calls);
    TAILQ_REMOVE(&intake->calls, call, in_intake);
    call->intake = NULL;
    pl_call_pin(call);

    pthread_mutex_unlock(&intake->engine->lock);
    pl_status st = {0};
    pl_intake *next = NULL;
    size_t prepaid_bytes = 0, claim = 0;
    bool ok = work_on(intake, call, &next, &st);
    if (ok && !next) measure_runs(call->job, &prepaid_bytes, &claim);
    pthread_mutex_lock(&intake->engine->lock);

    if (!pl_call_unpin(call)) return;
    if (ok && next) {
        enqueue(next, call);
    } else if (!ok || !pl_call_begin(call, prepaid_bytes, claim, &st)) {
        pl_call_fail(call, &st);
    }
}

void *pl_intake_main(void *intake_address) {
    pl_intake *intake = intake_address;
    pl_engine *e = intake->engine;
    pthread_mutex_lock(&e->lock);
    while (e->stop_cause.code == PL_OK) {
        if (TAILQ_EMPTY(&intake->calls)) {
            pthread_cond_wait(&intake->changed, &e->lock);
        } else {
            prepare_first(intake);
        }
    }
    pthread_mutex_unlock(&e->lock);
    return NULL;
}
