/* The engine's start, end and figures. */
#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "common/base/wait.h"
#include "coordinator/engine/state.h"

/* How long a sequence keeps its place while it waits for its reader. Losing it may mean computing its KV
 * again, which a reader that is only a moment behind should not cause. */
#define PATIENCE_NS (100 * PL_MILLISECOND_NS)
/* The step thread turns every PL_TURN_MS, unless it is deadlocked or gets no processor. */
#define STUCK_NS (10 * PL_SECOND_NS)
#define STUCK_GRACE_NS (2 * PL_SECOND_NS)
#define THREAD_BYTES PL_MIB /* of its stack and its malloc arena, in use */

static pl_sched_config scheduler_config(const pl_settings *s, uint64_t hash_seed) {
    pl_sched_config config = {.max_rows = s->max_rows,
                              .max_spans = s->max_spans,
                              .max_model_len = s->max_model_len,
                              .read_timeout = PATIENCE_NS,
                              .hash_seed = hash_seed,
                              .short_rope_tokens = pl_short_rope_tokens(&s->model)};
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) {
        config.pools[pool] = s->model.pools[pool];
        config.page_counts[pool] = s->page_counts[pool];
    }
    return config;
}

size_t pl_engine_host_bytes(const pl_engine_config *config, const pl_settings *settings) {
    pl_sched_config scheduling = scheduler_config(settings, 0);
    size_t fixed = sizeof(pl_engine) + (PL_LANE_COUNT + 1) * THREAD_BYTES + pl_sched_bytes(&scheduling) +
                   pl_prompt_encode_bytes(settings);
    size_t heap_slack = config->max_queued_bytes / 4;
    return pl_add(fixed, pl_add(config->max_queued_bytes, heap_slack));
}

pl_engine *pl_engine_create(const pl_engine_config *config, pl_status *st) {
    pl_engine *e = calloc(1, sizeof *e);
    if (!e) {
        pl_fail_memory(st);
        return NULL;
    }
    e->config = *config;
    bool seeded = getrandom(&e->nonces.key, sizeof e->nonces.key, 0) == sizeof e->nonces.key;
    e->nudge_fd = seeded ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
    if (e->nudge_fd < 0) {
        pl_fail(st, PL_IO, "cannot create the engine: %s: %s", seeded ? "eventfd" : "getrandom",
                strerror(errno));
        free(e);
        return NULL;
    }
    pthread_mutex_init(&e->lifecycle, NULL);
    pthread_mutex_init(&e->long_text, NULL);
    pthread_mutex_init(&e->lock, NULL);
    TAILQ_INIT(&e->calls);
    TAILQ_INIT(&e->runner.cramped);
    for (pl_lane *lane = e->lanes; lane < e->lanes + PL_LANE_COUNT; lane++) {
        lane->engine = e;
        TAILQ_INIT(&lane->calls);
        pthread_cond_init(&lane->changed, NULL);
    }
    return e;
}

void pl_engine_set_queue(pl_engine *e, uint32_t max_queued_requests, size_t max_queued_bytes) {
    pthread_mutex_lock(&e->lock);
    PL_ASSERT(!e->started);
    e->config.max_queued_requests = max_queued_requests;
    e->config.max_queued_bytes = max_queued_bytes;
    pthread_mutex_unlock(&e->lock);
}

static bool is_open(const pl_engine *e, pl_status *st) {
    return e->refusal.code == PL_OK || pl_fail(st, e->refusal.code, "%s", e->refusal.text);
}

bool pl_engine_accepts(const pl_engine *e, pl_status *st) {
    return is_open(e, st) &&
           (e->started || pl_fail(st, PL_UNAVAILABLE, "the model is still loading; retry once it is ready"));
}

bool pl_engine_is_serving(pl_engine *e, pl_status *st) {
    pthread_mutex_lock(&e->lock);
    bool accepts = pl_engine_accepts(e, st);
    pthread_mutex_unlock(&e->lock);
    return accepts;
}

bool pl_engine_is_ready(pl_engine *e, pl_status *st) {
    pthread_mutex_lock(&e->lock);
    bool ready = pl_engine_accepts(e, st) &&
                 (e->outage.code == PL_OK ||
                  pl_fail(st, PL_UNAVAILABLE, "the ranks are being restarted: %s", e->outage.text));
    pthread_mutex_unlock(&e->lock);
    return ready;
}

/* After the whole process was suspended, a probe may run before the step thread does. So the thread has a
 * moment's grace from when it is first missed. */
static bool has_stopped_turning(pl_engine *e) {
    int64_t turned_ns = e->turned_ns, now_ns = pl_now_ns();
    if (turned_ns == 0 || now_ns - turned_ns < STUCK_NS) return false;
    if (e->missed_ns < turned_ns) e->missed_ns = now_ns;
    return now_ns - e->missed_ns > STUCK_GRACE_NS;
}

bool pl_engine_is_stuck(pl_engine *e, pl_status *st) {
    const char *fault = e->overdue               ? "a step is far overdue"
                        : has_stopped_turning(e) ? "the thread that runs steps has stopped turning"
                                                 : NULL;
    if (fault) pl_fail(st, PL_UNAVAILABLE, "%s; restart the server if this lasts", fault);
    return fault != NULL;
}

static bool begin(pl_thread *thread, const char *name, void *(*body)(void *), void *argument, pl_status *st) {
    int error = pthread_create(&thread->id, NULL, body, argument);
    if (error != 0)
        return pl_fail(st, PL_IO, "cannot start a thread: %s; raise the limit on processes", strerror(error));
    thread->exists = true;
    pthread_setname_np(thread->id, name);
    return true;
}

static void join(pl_thread *thread) {
    if (thread->exists) pthread_join(thread->id, NULL);
    thread->exists = false;
}

static bool begin_lane(pl_lane *lane, const char *name, pl_status *st) {
    return lane->thread.exists || begin(&lane->thread, name, pl_run_lane, lane, st);
}

static bool take_model(pl_engine *e, const pl_plan *plan, const pl_engine_text *text, pl_status *st) {
    e->plan = *plan;
    e->served = (pl_served){.settings = plan->settings, .text = *text};
    if (!pl_count_added_tokens(&e->served, st)) return false;
    pl_sched_config scheduling = scheduler_config(&plan->settings, pl_random_next(&e->nonces));
    e->runner.scheduler = pl_sched_create(&scheduling);
    return e->runner.scheduler || pl_fail_memory(st);
}

static bool run_on(pl_engine *e, pl_ranks *ranks, pl_status *st) {
    e->ranks = ranks;
    e->outage = (pl_status){0};
    return begin_lane(&e->lanes[PL_SHORT_LANE], "short prompts", st) &&
           begin_lane(&e->lanes[PL_LONG_LANE], "long prompts", st) &&
           begin(&e->stepper, "steps", pl_run_steps, e, st);
}

/* `text` is NULL for a restart. */
static bool start(pl_engine *e, pl_ranks *ranks, const pl_engine_text *text, pl_status *st) {
    pthread_mutex_lock(&e->lifecycle);
    pthread_mutex_lock(&e->lock);
    PL_ASSERT(!e->stepper.exists && e->started == !text);
    bool ok =
        is_open(e, st) && (!text || take_model(e, pl_ranks_plan(ranks), text, st)) && run_on(e, ranks, st);
    if (ok) e->started = true;
    if (ok && !text) e->runner.totals.restarts++;
    pthread_mutex_unlock(&e->lock);
    pthread_mutex_unlock(&e->lifecycle);
    if (!ok) pl_engine_fail(e, st);
    return ok;
}

bool pl_engine_start(pl_engine *e, pl_ranks *ranks, const pl_engine_text *text, pl_status *st) {
    return start(e, ranks, text, st);
}

void pl_engine_pause(pl_engine *e) {
    pthread_mutex_lock(&e->lifecycle);
    join(&e->stepper);
    pthread_mutex_unlock(&e->lifecycle);
}

bool pl_engine_restart(pl_engine *e, pl_ranks *ranks, pl_status *st) {
    return start(e, ranks, NULL, st);
}

void pl_engine_refuse_all(pl_engine *e, const pl_status *cause) {
    if (cause->code == PL_OK) {
        pl_fail(&e->refusal, PL_UNAVAILABLE, "the server is shutting down");
    } else {
        pl_fail(&e->refusal, PL_UNAVAILABLE, "the server has failed: %s", cause->text);
    }
    pl_call *call;
    TAILQ_FOREACH(call, &e->calls, in_engine) pl_call_fail(call, &e->refusal);
    for (int i = 0; i < PL_LANE_COUNT; i++) pthread_cond_signal(&e->lanes[i].changed);
    eventfd_write(e->nudge_fd, 1);
}

void pl_engine_fail(pl_engine *e, const pl_status *cause) {
    pthread_mutex_lock(&e->lifecycle);
    pthread_mutex_lock(&e->lock);
    if (e->refusal.code == PL_OK) pl_engine_refuse_all(e, cause->code == PL_OK ? &e->outage : cause);
    pthread_mutex_unlock(&e->lock);
    join(&e->stepper);
    for (int i = 0; i < PL_LANE_COUNT; i++) join(&e->lanes[i].thread);
    pthread_mutex_unlock(&e->lifecycle);
}

void pl_engine_stop(pl_engine *e) {
    pl_engine_fail(e, &(pl_status){0});
}

void pl_engine_destroy(pl_engine *e) {
    if (!e) return;
    pl_engine_stop(e);
    PL_ASSERT(TAILQ_EMPTY(&e->calls) && e->queue.bytes == 0);
    pl_sched_destroy(e->runner.scheduler);
    pl_buffer_free(&e->runner.scratch);
    for (int i = 0; i < PL_LANE_COUNT; i++) pthread_cond_destroy(&e->lanes[i].changed);
    pthread_mutex_destroy(&e->lock);
    pthread_mutex_destroy(&e->long_text);
    pthread_mutex_destroy(&e->lifecycle);
    close(e->nudge_fd);
    free(e);
}

const pl_plan *pl_engine_plan(pl_engine *e) {
    return e->started ? &e->plan : NULL;
}

pl_request pl_engine_defaults(pl_engine *e) {
    return e->started && e->served.text.defaults ? *e->served.text.defaults : pl_request_defaults();
}

bool pl_engine_do_sample(pl_engine *e) {
    return e->started && e->served.text.do_sample;
}

bool pl_engine_can_chat(pl_engine *e) {
    return e->started && e->served.text.tokenizer && e->served.text.chat_template;
}

pl_tool_format pl_engine_tool_format(pl_engine *e) {
    return e->started ? e->served.text.tool_format : PL_NO_TOOLS;
}

pl_engine_stats pl_engine_statistics(pl_engine *e) {
    pthread_mutex_lock(&e->lock);
    pl_engine_stats stats = e->runner.totals;
    if (e->started) {
        pl_sched_stats s = pl_sched_statistics(e->runner.scheduler);
        stats.open_calls = e->call_count;
        stats.waiting_sequences = s.waiting;
        stats.running_sequences = s.running;
        stats.pages = e->served.settings.page_counts[PL_MAIN_POOL];
        stats.pages_held = s.pages_held;
        stats.steps = s.steps;
        stats.preemptions = s.preemptions;
    }
    pthread_mutex_unlock(&e->lock);
    return stats;
}
