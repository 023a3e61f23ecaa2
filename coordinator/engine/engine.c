/* engine.c: creates, starts and stops the engine and its threads, and reports its figures. */
#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "common/base/wait.h"
#include "coordinator/engine/compile.h"
#include "coordinator/engine/health.h"
#include "coordinator/engine/intake.h"
#include "coordinator/engine/step_loop.h"
#include "coordinator/engine/tokenize.h"
#include "coordinator/util/thread.h"

/* How long a sequence keeps its place while it waits for its reader. Losing it may mean computing its KV
 * again, which a reader that is only a moment behind should not cause. */
#define READ_TIMEOUT_NS (100 * PL_MILLISECOND_NS)
#define THREAD_BYTES PL_MIB /* of its stack and its malloc arena, in use */

static pl_sched_config scheduler_config(const pl_settings *s, uint64_t hash_seed) {
    pl_sched_config config = {.max_rows = s->max_rows,
                              .max_spans = s->max_spans,
                              .max_model_len = s->max_model_len,
                              .read_timeout = READ_TIMEOUT_NS,
                              .hash_seed = hash_seed,
                              .short_rope_tokens = pl_short_rope_tokens(&s->model)};
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) {
        config.pools[pool] = s->model.pools[pool];
        config.page_counts[pool] = s->page_counts[pool];
    }
    return config;
}

/* The engine starts after the tokenizer has loaded, so grammars can have the memory that loading gave back.
 */
static size_t grammar_bytes(const pl_engine_config *config, const pl_settings *settings) {
    uint32_t vocab = settings->model.vocab;
    size_t bytes = pl_guidance_host_bytes(settings) + settings->max_spans * sizeof(pl_wanted_mask) +
                   pl_compile_host_bytes(config->max_queued_bytes, settings) +
                   pl_idle_rules_bytes(config->max_queued_bytes);
    return pl_sub(bytes, pl_tokenizer_freed_bytes(vocab));
}

size_t pl_engine_host_bytes(const pl_engine_config *config, const pl_settings *settings) {
    pl_sched_config scheduling = scheduler_config(settings, 0);
    size_t fixed = sizeof(pl_engine) + (PL_INTAKE_COUNT + 1) * THREAD_BYTES + pl_sched_bytes(&scheduling) +
                   pl_prompt_encode_bytes(settings) + grammar_bytes(config, settings);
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
    e->wake_fd = seeded ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
    if (e->wake_fd < 0) {
        pl_fail(st, PL_IO, "cannot create the engine: %s: %s", seeded ? "eventfd" : "getrandom",
                strerror(errno));
        free(e);
        return NULL;
    }
    pthread_mutex_init(&e->lifecycle, NULL);
    pthread_mutex_init(&e->long_text, NULL);
    pthread_mutex_init(&e->lock, NULL);
    TAILQ_INIT(&e->calls);
    TAILQ_INIT(&e->rules.entries);
    TAILQ_INIT(&e->run_context.nearly_full);
    for (pl_intake *intake = e->intakes; intake < e->intakes + PL_INTAKE_COUNT; intake++) {
        intake->engine = e;
        TAILQ_INIT(&intake->calls);
        pthread_cond_init(&intake->changed, NULL);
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

static bool start_thread(pl_engine_thread *thread, const char *name, void *(*body)(void *), void *argument,
                         pl_status *st) {
    if (!pl_thread_start(&thread->id, body, argument, st)) return false;
    thread->exists = true;
    pthread_setname_np(thread->id, name);
    return true;
}

static void join_thread(pl_engine_thread *thread) {
    if (thread->exists) pthread_join(thread->id, NULL);
    thread->exists = false;
}

static bool start_intake(pl_intake *intake, const char *name, pl_status *st) {
    return intake->thread.exists || start_thread(&intake->thread, name, pl_intake_main, intake, st);
}

static bool take_model(pl_engine *e, const pl_plan *plan, const pl_engine_text *text, pl_status *st) {
    e->plan = *plan;
    e->served.settings = plan->settings;
    e->served.text = *text;
    if (!pl_count_added_tokens(&e->served, st)) return false;
    pl_sched_config scheduling = scheduler_config(&plan->settings, pl_random_next(&e->nonces));
    e->run_context.scheduler = pl_sched_create(&scheduling);
    e->masking.wanted = calloc(plan->settings.max_spans, sizeof *e->masking.wanted);
    return (e->run_context.scheduler && e->masking.wanted) || pl_fail_memory(st);
}

static bool start_threads(pl_engine *e, pl_ranks *ranks, pl_status *st) {
    e->ranks = ranks;
    e->ranks_failure = (pl_status){0};
    return start_intake(&e->intakes[PL_SHORT_INTAKE], "short prompts", st) &&
           start_intake(&e->intakes[PL_LONG_INTAKE], "long prompts", st) &&
           start_intake(&e->intakes[PL_LIGHT_COMPILER], "light grammars", st) &&
           start_intake(&e->intakes[PL_HEAVY_COMPILER], "heavy grammars", st) &&
           start_thread(&e->step_thread, "steps", pl_step_loop_main, e, st);
}

/* `text` is NULL for a restart. */
static bool start(pl_engine *e, pl_ranks *ranks, const pl_engine_text *text, pl_status *st) {
    pthread_mutex_lock(&e->lifecycle);
    PL_ASSERT(!e->step_thread.exists && e->started == !text);
    /* This takes a while, and probes need the lock. */
    bool ok = !text || pl_guidance_create(&e->served.guidance, text, &pl_ranks_plan(ranks)->settings, st);
    pthread_mutex_lock(&e->lock);
    ok = ok && pl_engine_check_not_stopped(e, st) &&
         (!text || take_model(e, pl_ranks_plan(ranks), text, st)) && start_threads(e, ranks, st);
    if (ok) e->started = true;
    if (ok && !text) e->run_context.totals.restarts++;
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
    join_thread(&e->step_thread);
    pthread_mutex_unlock(&e->lifecycle);
}

bool pl_engine_restart(pl_engine *e, pl_ranks *ranks, pl_status *st) {
    return start(e, ranks, NULL, st);
}

void pl_engine_fail(pl_engine *e, const pl_status *cause) {
    pthread_mutex_lock(&e->lifecycle);
    pthread_mutex_lock(&e->lock);
    if (e->stop_cause.code == PL_OK)
        pl_engine_refuse_all(e, cause->code == PL_OK ? &e->ranks_failure : cause);
    pthread_mutex_unlock(&e->lock);
    join_thread(&e->step_thread);
    for (int i = 0; i < PL_INTAKE_COUNT; i++) join_thread(&e->intakes[i].thread);
    pthread_mutex_unlock(&e->lifecycle);
}

void pl_engine_stop(pl_engine *e) {
    pl_engine_fail(e, &(pl_status){0});
}

void pl_engine_destroy(pl_engine *e) {
    if (!e) return;
    pl_engine_stop(e);
    PL_ASSERT(TAILQ_EMPTY(&e->calls) && e->queue.bytes == 0);
    pl_sched_destroy(e->run_context.scheduler);
    pl_buffer_free(&e->run_context.scratch);
    pl_rules_cache_trim(&e->rules, 0);
    pl_guidance_free(&e->served.guidance);
    free(e->masking.wanted);
    for (int i = 0; i < PL_INTAKE_COUNT; i++) pthread_cond_destroy(&e->intakes[i].changed);
    pthread_mutex_destroy(&e->lock);
    pthread_mutex_destroy(&e->long_text);
    pthread_mutex_destroy(&e->lifecycle);
    close(e->wake_fd);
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

const pl_chat_template *pl_engine_chat_template(pl_engine *e) {
    return e->started ? e->served.text.chat_template : NULL;
}

pl_abilities pl_engine_abilities(pl_engine *e) {
    if (!e->started || !e->served.text.tokenizer) return (pl_abilities){0};
    const pl_engine_text *text = &e->served.text;
    bool chat = text->chat_template != NULL;
    return (pl_abilities){.format = text->format,
                          .text = true,
                          .chat = chat,
                          .tools = chat && text->format.calls,
                          .reasoning = chat && text->format.reasoning,
                          .constraints = true,
                          .suffix = text->infill && text->infill->name};
}

pl_engine_stats pl_engine_statistics(pl_engine *e) {
    pthread_mutex_lock(&e->lock);
    pl_engine_stats stats = e->run_context.totals;
    if (e->started) {
        pl_sched_stats s = pl_sched_statistics(e->run_context.scheduler);
        stats.open_calls = e->call_count;
        stats.waiting_sequences = s.waiting;
        stats.running_sequences = s.running;
        stats.pages = e->served.settings.page_counts[PL_MAIN_POOL];
        stats.pages_held = s.pages_held;
        stats.slots = e->served.settings.page_counts[PL_STATE_POOL];
        stats.slots_held = s.slots_held;
        stats.saved_states = s.saved_states;
        stats.steps = s.steps;
        stats.preemptions = s.preemptions;
    }
    pthread_mutex_unlock(&e->lock);
    return stats;
}
