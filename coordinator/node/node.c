#include "coordinator/node/node.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/loader/identity.h"
#include "coordinator/node/signals.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/tokenizer.h"

static void on_rank_failure(void *context, const pl_status *cause) {
    pl_node *n = context;
    n->failure = *cause;
    sem_post(&n->news);
}

bool pl_node_renew_engine(pl_node *n, pl_status *st) {
    pl_engine_config config = pl_engine_config_of(n->options);
    config.outlives_ranks = n->options->command == PL_SERVE_COMMAND;
    config.on_failure = on_rank_failure;
    config.context = n;
    pl_engine_destroy(n->engine);
    n->engine = pl_engine_create(&config, st);
    return n->engine != NULL;
}

pl_node *pl_node_create(const pl_options *o, pl_status *st) {
    pl_node *n = calloc(1, sizeof *n);
    if (!n) {
        pl_fail_memory(st);
        return NULL;
    }
    n->options = o;
    sem_init(&n->news, 0, 0);
    if (pl_node_renew_engine(n, st)) return n;
    free(n);
    return NULL;
}

static bool make_plan(pl_node *n, pl_plan *plan, pl_status *st) {
    if (!pl_setup_make(&(pl_plan_inputs){n->options, &n->config, &n->machine}, &n->setup, st)) return false;
    n->setup.commit = n->source.commit;
    return pl_setup_fit(&n->setup, plan, st);
}

static bool listen_for_hosts(pl_node *n, pl_status *st) {
    const pl_options *o = n->options;
    pl_cluster c;
    if (!pl_cluster_read(o, &c, st)) return false;
    if (c.hosts == 1 || n->machine.elsewhere || n->hosts) return true;
    const pl_hosts_config config = {.net = pl_cluster_net_config(o, &c),
                                    .address = *c.address ? c.address : NULL,
                                    .port = c.port,
                                    .count = c.hosts,
                                    .join_seconds = o->join_seconds,
                                    .expected = c.names,
                                    .on_leave = pl_signals_request_stop,
                                    .unwanted = &n->unwanted};
    n->hosts = pl_hosts_open(&config, st);
    return n->hosts != NULL;
}

static bool add_other_hosts(pl_node *n, pl_status *st) {
    if (!n->hosts) return true;
    if (!pl_hosts_gather(n->hosts, st)) return false;
    for (uint32_t h = 1; h < n->hosts->config.count; h++)
        if (!pl_machine_add_host(&n->machine, &n->hosts->seats[h].offer, st)) return false;
    return true;
}

void pl_node_drop_ranks(pl_node *n, const pl_status *cause) {
    pl_hosts_recall(n->hosts, cause);
    pl_ranks_close(n->ranks);
    n->ranks = NULL;
    n->failure = (pl_status){0};
}

bool pl_node_open_ranks(pl_node *n, const pl_plan *plan, pl_status *st) {
    if (n->ranks) pl_node_drop_ranks(n, &(pl_status){0});
    n->setup.ranks.hosts = n->hosts;
    n->setup.ranks.stopped_seconds = n->options->stopped_seconds;
    n->setup.ranks.unwanted = &n->unwanted;
    if (!n->hosts || pl_hosts_gather(n->hosts, st)) n->ranks = pl_ranks_open(&n->setup.ranks, plan, st);
    return n->ranks != NULL;
}

/* Looking for more of a model's files leads to the same configuration, unless the hub has a new commit. */
static bool find_config(pl_node *n, pl_need need, pl_status *st) {
    const pl_options *o = n->options;
    pl_source_options where = {o->revision, o->download_dir, .only_plans = o->command == PL_PLAN_COMMAND};
    pl_source found;
    if (!pl_source_find(o->model, need, &where, &found, st)) return false;
    bool is_known = strcmp(found.config_path, n->source.config_path) == 0;
    n->source = found;
    if (!is_known && !pl_config_read(&n->source, &n->stated_config, st)) return false;
    n->config = n->stated_config;
    return true;
}

static bool read_index(pl_node *n, pl_status *st) {
    pl_tensor_index_free(&n->index);
    if (!pl_tensor_index_read(&n->source, &n->config, &n->index, st)) return false;
    n->index_digest = pl_tensor_index_digest(&n->index);
    return true;
}

/* Only the headers say exactly how each matrix was quantised, and whether the head is tied. Those of a hub
 * model that will be brought up to date are read then, unless the first plan would be far off without them.
 */
static bool read_what_is_here(pl_node *n, pl_need need, pl_status *st) {
    if (!find_config(n, PL_NEED_CONFIG, st)) return false;
    bool can_wait = need == PL_NEED_EVERYTHING && n->source.origin == PL_HUB_MODEL &&
                    n->config.scheme.method == PL_UNQUANTISED;
    return can_wait || !pl_source_weights_at_hand(&n->source) || read_index(n, st);
}

static void forget_text(pl_node *n) {
    pl_chat_template_free(n->chat_template);
    pl_tokenizer_free(n->tokenizer);
    n->chat_template = NULL;
    n->tokenizer = NULL;
    n->no_chat = (pl_status){0};
}

/* What lies beside a lone configuration is not its own, so only flags can give it any text files. */
static bool read_text(pl_node *n, pl_status *st) {
    const pl_options *o = n->options;
    forget_text(n);
    return (n->source.origin == PL_LONE_CONFIG && !o->tokenizer && !o->chat_template) ||
           pl_node_read_text(n, st);
}

/* Downloads whatever is missing, and reads the headers unless they have been read and cannot have changed. */
static bool read_all_headers(pl_node *n, pl_status *st) {
    if (n->index.arrays && (n->source.origin == PL_LOCAL_MODEL || n->source.gguf)) return true;
    /* A model that its small files will refuse is not worth its download. */
    bool must_download = n->source.origin == PL_HUB_MODEL && !pl_source_has_weights(&n->source);
    if (must_download && !(find_config(n, PL_NEED_TEXT, st) && read_text(n, st))) return false;
    if (!find_config(n, PL_NEED_EVERYTHING, st) || !read_index(n, st)) return false;
    n->machine.host = pl_host_memory_read(""); /* a download may have taken hours */
    return true;
}

bool pl_node_read_model(pl_node *n, pl_status *st) {
    pl_node_begin_reading(n);
    if (find_config(n, PL_NEED_CONFIG, st) && read_all_headers(n, st)) read_text(n, st);
    return pl_node_end_reading(n, st);
}

/* Where the estimate alone stands in the way, the GPUs deserve to be measured: plans with no reserve at
 * all. */
static bool could_fit(pl_node *n, pl_plan *plan, pl_status *st) {
    *plan = n->plan;
    if (plan->fits || n->machine.device == PL_CPU || n->machine.elsewhere || pl_budget_was_set(n->options))
        return plan->fits;
    pl_fit_request hopeful = n->setup.request;
    for (uint32_t r = 0; r < hopeful.settings.ranks; r++) hopeful.devices[r].reserve_bytes = 0;
    return pl_fit(&hopeful, plan, st) && plan->fits;
}

/* Opens ranks for `opening`. Then n->plan is the best that those can take, and `opening` the best of all. */
static bool open_and_measure(pl_node *n, pl_plan *opening, pl_status *st) {
    size_t free_bytes[PL_MAX_RANKS];
    if (!pl_node_open_ranks(n, opening, st) || !pl_ranks_free_bytes(n->ranks, free_bytes, st)) return false;
    memset(n->machine.measured, 0, sizeof n->machine.measured);
    for (uint32_t r = 0; r < opening->settings.ranks; r++) {
        n->machine.measured[n->setup.ranks.ordinals[r]] = true;
        n->machine.free_bytes[n->setup.ranks.ordinals[r]] = free_bytes[r];
    }
    n->plan = *opening;
    if (!make_plan(n, opening, st)) return false;
    if (pl_ranks_suit(n->ranks, opening)) {
        n->plan = *opening;
    } else {
        pl_refit(&n->setup.request, &n->plan);
    }
    return true;
}

static bool is_better(const pl_plan *a, const pl_plan *b) {
    if (!a->fits || !b->fits) return a->fits;
    return a->settings.max_model_len > b->settings.max_model_len ||
           a->settings.offloaded_kv_layers < b->settings.offloaded_kv_layers;
}

/* Ranks are warmed for one split and size of step. If what is free calls for others, they start once more. */
static bool plan_on_live_gpus(pl_node *n, pl_plan *best, pl_status *st) {
    if (!open_and_measure(n, best, st)) return false;
    if (is_better(best, &n->plan)) {
        pl_log(PL_INFO, "starting the ranks again, to suit the memory that is free");
        if (!open_and_measure(n, best, st)) return false;
    }
    if (!n->plan.fits && !best->fits) n->plan = *best;
    return true;
}

static bool read_and_plan(pl_node *n, pl_need need, pl_status *st) {
    if (!read_what_is_here(n, need, st) || !add_other_hosts(n, st) || !make_plan(n, &n->plan, st))
        return false;
    /* A model that cannot fit is refused before it is downloaded. */
    pl_plan opening;
    if (need != PL_NEED_CONFIG && could_fit(n, &opening, st) &&
        !(read_all_headers(n, st) && make_plan(n, &n->plan, st)))
        return false;
    bool live_gpus = n->machine.device == PL_CUDA && !n->machine.elsewhere;
    if (live_gpus && could_fit(n, &opening, st) && !plan_on_live_gpus(n, &opening, st)) return false;
    if (!n->plan.fits) pl_suggest(&n->setup, &n->plan);
    return st->code == PL_OK && (!n->plan.fits || read_text(n, st));
}

bool pl_node_plan(pl_node *n, pl_need need, pl_status *st) {
    pl_tensor_index_free(&n->index);
    pl_ledger_free(&n->ledger);
    n->source = (pl_source){0};
    if (!pl_machine_survey(n->options, &n->machine, st) || !listen_for_hosts(n, st)) return false;
    pl_node_begin_reading(n);
    read_and_plan(n, need, st);
    if (!pl_node_end_reading(n, st)) return false;
    if (need == PL_NEED_CONFIG) pl_source_accept(&n->source);
    return true;
}

/* Whatever differs from what the user asked for or would expect. */
static void remark_on_plan(const pl_node *n) {
    const pl_options *o = n->options;
    const pl_settings *s = &n->plan.settings;
    if (!o->max_model_len && s->max_model_len < s->model.max_positions)
        pl_log(PL_WARNING,
               "the context is %u tokens, not the model's %u, to fit %s; --max-model-len insists on a length",
               s->max_model_len, s->model.max_positions, o->kv_tokens ? "--kv-tokens" : "in memory");
    if (!o->dtype && n->config.stored_dtype == PL_BF16 && s->dtype == PL_F16)
        pl_log(PL_WARNING, "the weights become float16, since bfloat16 needs compute capability 8.0");
    if (o->custom_all_reduce && n->plan.host_count > 1)
        pl_log(PL_WARNING, "every all-reduce goes through NCCL, since --custom-all-reduce is for one host");
    if (s->device == PL_CPU && o->offload) pl_log(PL_WARNING, "--offload has nothing to move on the CPU");
    if (s->device == PL_CPU && n->setup.threads > n->machine.topology.usable_threads)
        pl_log(PL_WARNING, "%u threads will take turns on %u cores, which is slow; lower --tp or --threads",
               n->setup.threads, n->machine.topology.usable_threads);
    if (o->threads && n->setup.threads > o->threads)
        pl_log(PL_WARNING, "each of %u ranks needs a thread, so --threads %u is exceeded", s->ranks,
               o->threads);
    for (uint32_t r = 0; r < s->ranks && s->device == PL_CUDA; r++) {
        size_t asked = pl_asked_budget(&n->setup, r);
        if (asked != SIZE_MAX && n->plan.ranks[r].budget_bytes < asked)
            pl_log(PL_WARNING, "rank %u's budget is %s, not %s, since its GPU has no more free", r,
                   pl_size_text(n->plan.ranks[r].budget_bytes).text, pl_size_text(asked).text);
    }
}

static void draw_plan(const pl_node *n) {
    pl_buffer text = {0};
    pl_plan_write_text(&n->setup, &n->plan, &text);
    if (pl_log_settings().format == PL_TEXT_LOG) {
        pl_buffer_append_text(&text, "\n");
        pl_log_drawing(pl_buffer_text(&text));
    } else if (text.data) {
        char *rest = NULL;
        for (char *line = strtok_r(text.data, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
            pl_log(PL_INFO, "%s", line);
    }
    pl_buffer_free(&text);
}

bool pl_node_prepare(pl_node *n, bool show_plan, pl_status *st) {
    if (!n->plan.fits) {
        draw_plan(n);
        return pl_plan_fail_no_fit(&n->setup, &n->plan, st);
    }
    if (!n->ranks && !pl_node_open_ranks(n, &n->plan, st)) return false;
    for (uint32_t r = 0; r < n->plan.settings.ranks; r++)
        n->plan.ranks[r].device = pl_ranks_plan(n->ranks)->ranks[r].device;
    if (show_plan && pl_log_settings().lowest <= PL_INFO) draw_plan(n);
    remark_on_plan(n);
    return true;
}

bool pl_node_start_engine(pl_node *n, pl_status *st) {
    const pl_options *o = n->options;
    if (pl_engine_plan(n->engine)) return pl_engine_restart(n->engine, n->ranks, st);
    pl_node_set_defaults(n);
    pl_tool_format tool_format = o->tool_format;
    if (tool_format == PL_NO_TOOLS && n->chat_template)
        tool_format = pl_chat_template_tool_format(n->chat_template);
    pl_engine_text text = {.tokenizer = n->tokenizer,
                           .chat_template = n->chat_template,
                           .no_chat_reason = n->no_chat.text,
                           .end_tokens = n->config.end_tokens,
                           .end_token_count = n->config.end_token_count,
                           .tool_format = tool_format,
                           .defaults = &n->defaults,
                           .do_sample = o->uses_generation_config && n->config.sampling.do_sample};
    return pl_engine_start(n->engine, n->ranks, &text, st);
}

bool pl_node_watch_ranks(pl_node *n, pl_status *st) {
    while (sem_wait(&n->news) != 0) continue;
    if (n->unwanted) return true;
    pl_engine_pause(n->engine);
    return pl_fail(st, n->failure.code, "%s", n->failure.text);
}

void pl_node_give_up(pl_node *n) {
    n->unwanted = true;
    sem_post(&n->news);
}

bool pl_node_destroy(pl_node *n, pl_status *st) {
    if (!n) return false;
    pl_engine_destroy(n->engine);
    /* It is the cause of whatever the caller saw, unless the caller has had no more use for the ranks. */
    if (n->failure.code != PL_OK && !n->unwanted) *st = n->failure;
    if ((st->code == PL_INVALID || st->code == PL_NO_FIT) && *n->source.older_commit)
        pl_log(PL_WARNING, "commit %s of %s is new; the cache still has the one before it, for --revision %s",
               n->source.commit, n->options->model, n->source.older_commit);
    pl_hosts_dismiss(n->hosts, st);
    if (!pl_ranks_close(n->ranks))
        pl_fail(st, PL_INTERNAL, "a worker did not exit cleanly; look for its messages above");
    pl_hosts_close(n->hosts);
    forget_text(n);
    pl_tensor_index_free(&n->index);
    pl_ledger_free(&n->ledger);
    sem_destroy(&n->news);
    free(n);
    return st->code == PL_OK;
}
