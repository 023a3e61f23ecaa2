/* node.c: opens and closes a node's ranks and its engine. */
#include "coordinator/node/node.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "coordinator/node/model_defaults.h"

static void on_rank_failure(void *context, const pl_status *cause) {
    pl_node *n = context;
    n->failure = *cause;
    sem_post(&n->wakeup);
}

bool pl_node_renew_engine(pl_node *n, pl_status *st) {
    /* A server lowers these if its plan does, before the engine starts. */
    pl_client_limits limits = pl_client_limits_of(&n->config.planner.clients, PL_FULL_SCALE, SIZE_MAX);
    const pl_engine_config config = {.max_queued_requests = limits.max_queued_requests,
                                     .max_queued_bytes = limits.max_queued_bytes,
                                     .prefix_caching = n->config.prefix_caching,
                                     .log_requests = n->config.log_requests,
                                     .outlives_ranks = n->config.restarts_ranks,
                                     .on_failure = on_rank_failure,
                                     .context = n};
    pl_engine_destroy(n->engine);
    n->engine = pl_engine_create(&config, st);
    return n->engine != NULL;
}

pl_node *pl_node_create(const pl_node_config *config, pl_status *st) {
    pl_node *n = calloc(1, sizeof *n);
    if (!n) {
        pl_fail_memory(st);
        return NULL;
    }
    n->config = *config;
    n->files.wanted = &n->config.model;
    sem_init(&n->wakeup, 0, 0);
    if (pl_node_renew_engine(n, st)) return n;
    free(n);
    return NULL;
}

void pl_node_drop_ranks(pl_node *n, const pl_status *cause) {
    pl_hosts_recall(n->hosts, cause);
    pl_leader_close(n->leader);
    n->leader = NULL;
    n->failure = (pl_status){0};
}

static pl_kernel_checks kernel_checks(const pl_node *n) {
    bool needs_gpu = n->config.checks == PL_CHECK_IN_USE;
    return needs_gpu && n->hardware.device == PL_CPU ? PL_CHECK_NOTHING : n->config.checks;
}

static bool open_ranks_once(pl_node *n, const pl_plan *plan, pl_status *st) {
    if (n->leader) pl_node_drop_ranks(n, &(pl_status){0});
    if (n->hosts && !pl_hosts_gather(n->hosts, st)) return false;
    const pl_hardware_config *workers = &n->config.planner.hardware;
    pl_leader_config config = {.ranks = {.worker_dir = workers->worker_dir,
                                         .startup_seconds = workers->startup_seconds,
                                         .step_seconds = n->config.step_seconds,
                                         .stopped_seconds = n->config.stopped_seconds,
                                         .cancelled = &n->cancelled,
                                         .boards = &n->boards},
                               .checks = kernel_checks(n),
                               .hosts = n->hosts};
    memcpy(config.ranks.placements, n->planner.devices.placements, sizeof config.ranks.placements);
    for (uint32_t r = 0; r < plan->settings.ranks; r++)
        config.ranks.ordinals[r] = pl_planner_device_id(&n->planner, r);
    n->leader = pl_leader_open(&config, plan, st);
    return n->leader != NULL;
}

/* Each start that is given up bars one more candidate, so their number bounds the starts. */
static bool start_past_bars(pl_node *n, const pl_plan *plan, bool chooses, pl_status *st) {
    for (uint32_t starts = 1;; starts++) {
        pl_status outcome = {0};
        bool is_open = chooses && starts == 1;
        if ((is_open || open_ranks_once(n, plan, &outcome)) &&
            (!chooses || pl_leader_choose(n->leader, plan, &outcome)))
            return true;
        if (outcome.code != PL_BARRED || starts == PL_CUDA_CANDIDATES)
            return pl_fail(st, outcome.code == PL_BARRED ? PL_DEVICE : outcome.code, "%s", outcome.text);
        pl_log(PL_WARNING, "%s; starting the ranks again without it", outcome.text);
        pl_node_drop_ranks(n, &outcome);
    }
}

bool pl_node_open_ranks(pl_node *n, const pl_plan *plan, pl_status *st) {
    return start_past_bars(n, plan, false, st);
}

bool pl_node_choose_kernels(pl_node *n, pl_status *st) {
    return start_past_bars(n, &n->plan, true, st);
}

bool pl_node_start_engine(pl_node *n, pl_status *st) {
    pl_ranks *ranks = pl_leader_ranks(n->leader);
    if (pl_engine_plan(n->engine)) return pl_engine_restart(n->engine, ranks, st);
    const pl_config *model = &n->files.config;
    const pl_model_text *text = &n->files.text;
    bool uses_defaults = n->config.model.uses_defaults;
    n->defaults = pl_request_defaults();
    if (uses_defaults) pl_model_defaults_apply(model, &n->defaults, n->default_stops);
    pl_model_text_log_formats(text, n->config.logs_plan ? PL_INFO : PL_DEBUG);
    const pl_engine_text borrowed = {.tokenizer = text->tokenizer,
                                     .chat_template = text->chat_template,
                                     .no_chat_reason = text->no_chat.text,
                                     .end_tokens = model->end_tokens,
                                     .end_token_count = model->end_token_count,
                                     .format = text->format,
                                     .infill = &text->infill,
                                     .defaults = &n->defaults,
                                     .do_sample = uses_defaults && model->sampling.do_sample};
    return pl_engine_start(n->engine, ranks, &borrowed, st);
}

bool pl_node_watch_ranks(pl_node *n, pl_status *st) {
    while (sem_wait(&n->wakeup) != 0) continue;
    if (n->cancelled) return true;
    pl_engine_pause(n->engine);
    return pl_fail(st, n->failure.code, "%s", n->failure.text);
}

void pl_node_cancel(pl_node *n) {
    n->cancelled = true;
    sem_post(&n->wakeup);
}

bool pl_node_destroy(pl_node *n, pl_status *st) {
    if (!n) return false;
    pl_engine_destroy(n->engine);
    /* A rank's failure is the cause of whatever the caller saw, unless the caller had no more use for the
     * ranks. */
    if (n->failure.code != PL_OK && !n->cancelled) *st = n->failure;
    const pl_source *source = &n->files.source;
    if ((st->code == PL_INVALID || st->code == PL_NO_FIT) && *source->older_commit)
        pl_log(PL_WARNING, "commit %s of %s is new; the cache still has the one before it, for --revision %s",
               source->commit, n->config.model.name, source->older_commit);
    pl_hosts_dismiss(n->hosts, st);
    if (!pl_leader_close(n->leader))
        pl_fail(st, PL_INTERNAL, "a worker did not exit cleanly; look for its messages above");
    pl_hosts_close(n->hosts);
    pl_boards_free(&n->boards);
    pl_model_files_free(&n->files);
    sem_destroy(&n->wakeup);
    free(n);
    return st->code == PL_OK;
}
