/* metrics.c: /metrics, in Prometheus's text format. Dashboards depend on the names and labels, so one that
 * has been released must keep its meaning. */
#include <stdio.h>

#include "common/base/log.h"
#include "coordinator/api/ops/routes.h"
#include "coordinator/util/progress.h"

typedef struct {
    pl_buffer *out;
    pl_buffer model;  /* the label that every sample has */
    const char *name; /* of the metric whose samples are being written */
} writer;

static void put_label_value(pl_buffer *out, const char *text) {
    for (; *text; text++) {
        if (*text == '\\' || *text == '"' || *text == '\n') pl_buffer_append_text(out, "\\");
        pl_buffer_append(out, *text == '\n' ? "n" : text, 1);
    }
}

static void begin_metric(writer *w, const char *name, const char *type, const char *help) {
    w->name = name;
    pl_buffer_printf(w->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* `labels` is empty, or starts with a comma. */
static void sample(writer *w, const char *suffix, const char *labels, double value) {
    pl_buffer_printf(w->out, "%s%s{model_name=\"%s\"%s} %.15g\n", w->name, suffix, pl_buffer_text(&w->model),
                     labels, value);
}

static void labelled(writer *w, const char *label, const char *text, double value) {
    char labels[64];
    snprintf(labels, sizeof labels, ",%s=\"%s\"", label, text);
    sample(w, "", labels, value);
}

static void gauge(writer *w, const char *name, double value, const char *help) {
    begin_metric(w, name, "gauge", help);
    sample(w, "", "", value);
}

static void counter(writer *w, const char *name, uint64_t value, const char *help) {
    begin_metric(w, name, "counter", help);
    sample(w, "", "", (double)value);
}

static void histogram(writer *w, const char *name, const pl_histogram *h, const char *help) {
    begin_metric(w, name, "histogram", help);
    uint64_t count = 0;
    for (int i = 0; i <= PL_BUCKET_BOUNDS; i++) {
        char bound[32] = ",le=\"+Inf\"";
        if (i < PL_BUCKET_BOUNDS) snprintf(bound, sizeof bound, ",le=\"%g\"", pl_bucket_seconds[i]);
        count += h->counts[i];
        sample(w, "_bucket", bound, (double)count);
    }
    sample(w, "_sum", "", h->sum_seconds);
    sample(w, "_count", "", (double)count);
}

static void write_work(writer *w, const pl_engine_stats *s) {
    begin_metric(w, "plimsoll_requests_total", "counter",
                 "Requests that reached the engine, by how they ended.");
    for (pl_outcome outcome = 0; outcome < PL_OUTCOME_COUNT; outcome++)
        labelled(w, "outcome", pl_outcome_name(outcome), (double)s->requests[outcome]);
    counter(w, "plimsoll_prompt_tokens_total", s->prompt_tokens, "Tokens of prompts, cached or not.");
    counter(w, "plimsoll_prefix_cache_hit_tokens_total", s->cached_tokens,
            "Tokens of prompts that came from the prefix cache.");
    counter(w, "plimsoll_generated_tokens_total", s->generated_tokens, "Tokens generated.");
    counter(w, "plimsoll_preemptions_total", s->preemptions,
            "Times that a running sequence gave up its KV pages.");
    counter(w, "plimsoll_steps_total", s->steps, "Forward passes.");
    counter(w, "plimsoll_restarts_total", s->restarts, "Times that the ranks came back after a failure.");
    histogram(w, "plimsoll_time_to_first_token_seconds", &s->first_token,
              "From a request's arrival to each prompt's first token.");
    histogram(w, "plimsoll_time_per_output_token_seconds", &s->next_token, "Between a choice's tokens.");
    histogram(w, "plimsoll_request_duration_seconds", &s->duration,
              "From a completed request's arrival to its end.");
}

static void write_grammars(writer *w, const pl_engine_stats *s) {
    counter(w, "plimsoll_constrained_requests_total", s->constrained_requests,
            "Requests that ran under a grammar, for a constraint or for tools.");
    counter(w, "plimsoll_grammar_cache_hits_total", s->reused_grammars, "Grammars that were found compiled.");
    histogram(w, "plimsoll_grammar_compile_seconds", &s->compiling, "To compile a grammar, or to refuse it.");
    counter(w, "plimsoll_grammar_dead_ends_total", s->dead_ends,
            "Choices that ended as length because their grammar could not be followed further.");
    counter(w, "plimsoll_masks_total", s->masks, "Tokens that waited for a mask.");
    histogram(w, "plimsoll_step_masks_seconds", &s->masking, "To write all the masks of one step.");
}

static void write_queue(writer *w, const pl_engine_stats *s) {
    double kv_share = s->pages ? (double)s->pages_held / s->pages : 0;
    gauge(w, "plimsoll_open_requests", s->open_calls, "Requests that were accepted and have not ended.");
    gauge(w, "plimsoll_waiting_sequences", s->waiting_sequences,
          "Sequences that wait for a place in a step.");
    gauge(w, "plimsoll_running_sequences", s->running_sequences, "Sequences that have a place.");
    gauge(w, "plimsoll_kv_cache_usage_ratio", kv_share, "The share of KV pages that sequences hold.");
    gauge(w, "plimsoll_state_slots", s->slots, "Slots for recurrent state.");
    gauge(w, "plimsoll_state_slots_held", s->slots_held, "Those that sequences hold.");
    gauge(w, "plimsoll_saved_states", s->saved_states, "Those that have a state of the prefix cache.");
    gauge(w, "vllm:num_requests_waiting", s->waiting_sequences,
          "plimsoll_waiting_sequences, for inference gateways.");
    gauge(w, "vllm:num_requests_running", s->running_sequences,
          "plimsoll_running_sequences, for inference gateways.");
    gauge(w, "vllm:kv_cache_usage_perc", kv_share, "plimsoll_kv_cache_usage_ratio, for inference gateways.");
}

static void write_ports(writer *w, pl_frontend *frontend) {
    pl_port_kind open[PL_PORT_COUNT];
    size_t count = 0;
    for (pl_port_kind kind = 0; kind < PL_PORT_COUNT; kind++)
        if (frontend->config.max_connections[kind] > 0) open[count++] = kind;
    begin_metric(w, "plimsoll_connections", "gauge", "Connections that are open.");
    for (size_t i = 0; i < count; i++)
        labelled(w, "port", pl_port_name(open[i]), frontend->ports[open[i]].connections);
    begin_metric(w, "plimsoll_connections_limit", "gauge", "The most that may be.");
    for (size_t i = 0; i < count; i++)
        labelled(w, "port", pl_port_name(open[i]), frontend->config.max_connections[open[i]]);
    begin_metric(w, "plimsoll_refusals_total", "counter",
                 "Clients that were turned away before the engine, or cut off.");
    for (size_t i = 0; i < count; i++) {
        for (pl_refusal reason = 0; reason < PL_REFUSAL_COUNT; reason++) {
            char labels[64];
            snprintf(labels, sizeof labels, ",port=\"%s\",reason=\"%s\"", pl_port_name(open[i]),
                     pl_refusal_name(reason));
            sample(w, "", labels, (double)frontend->ports[open[i]].refusals[reason]);
        }
    }
}

static void write_identity(writer *w, pl_frontend *frontend) {
    const char *commit = pl_frontend_commit(frontend);
    char labels[128];
    snprintf(labels, sizeof labels, ",version=\"" PL_VERSION "\",commit=\"%s\"", commit ? commit : "");
    begin_metric(w, "plimsoll_info", "gauge",
                 "The server's version, and the commit of a model from the hub.");
    sample(w, "", labels, 1);
}

static void rank_sample(writer *w, uint32_t rank, const char *part, size_t bytes) {
    char labels[64];
    int length = snprintf(labels, sizeof labels, ",rank=\"%u\"", rank);
    if (part) snprintf(labels + length, sizeof labels - (size_t)length, ",part=\"%s\"", part);
    sample(w, "", labels, (double)bytes);
}

/* What a rank's block holds now: its workspace, the weights that have arrived, and the pages and slots in
 * use. */
static size_t rank_used_bytes(const pl_rank_plan *rank, const pl_engine_stats *stats) {
    double weights = (double)rank->weights_bytes * pl_transfer_share(pl_transfer_read(PL_WEIGHTS_TRANSFER));
    double kv = stats->pages ? (double)rank->kv_bytes * stats->pages_held / stats->pages : 0;
    double state = stats->slots ? (double)rank->state_bytes * stats->slots_held / stats->slots : 0;
    return rank->workspace_bytes + (size_t)weights + (size_t)kv + (size_t)state;
}

static void write_memory(writer *w, const pl_plan *plan, const pl_engine_stats *s) {
    uint32_t ranks = plan->settings.ranks;
    gauge(w, "plimsoll_kv_cache_tokens", (double)plan->kv_tokens, "The size of the KV cache.");
    gauge(w, "plimsoll_host_planned_bytes", (double)plan->host_bytes,
          "The most that all processes hold beyond the ranks' blocks.");
    begin_metric(w, "plimsoll_rank_budget_bytes", "gauge", "What a rank may use, its reserve included.");
    for (uint32_t r = 0; r < ranks; r++) rank_sample(w, r, NULL, plan->ranks[r].budget_bytes);
    begin_metric(w, "plimsoll_rank_planned_bytes", "gauge",
                 "The four parts of a rank's block, and its reserve.");
    for (uint32_t r = 0; r < ranks; r++) {
        rank_sample(w, r, "weights", plan->ranks[r].weights_bytes);
        rank_sample(w, r, "kv", plan->ranks[r].kv_bytes);
        rank_sample(w, r, "state", plan->ranks[r].state_bytes);
        rank_sample(w, r, "workspace", plan->ranks[r].workspace_bytes);
        rank_sample(w, r, "reserve", plan->ranks[r].reserve_bytes);
    }
    begin_metric(w, "plimsoll_rank_used_bytes", "gauge",
                 "Of a rank's block: workspace, loaded weights, and KV pages and state slots in use.");
    for (uint32_t r = 0; r < ranks; r++) rank_sample(w, r, NULL, rank_used_bytes(&plan->ranks[r], s));
}

void pl_show_metrics(pl_exchange *x) {
    pl_frontend *frontend = pl_exchange_frontend(x);
    writer w = {.out = pl_exchange_respond(x, 200, "text/plain; version=0.0.4; charset=utf-8")};
    put_label_value(&w.model, frontend->config.model_names[0]);
    pl_engine_stats stats = pl_engine_statistics(frontend->engine);

    write_identity(&w, frontend);
    gauge(&w, "plimsoll_live", pl_frontend_alive(frontend, &(pl_status){0}),
          "0 while a listener is dead or a step is far overdue.");
    gauge(&w, "plimsoll_ready", pl_frontend_ready(frontend, &(pl_status){0}),
          "1 while the server takes work.");
    begin_metric(&w, "plimsoll_load_progress_ratio", "gauge",
                 "The share done of the file being downloaded, and of the weights.");
    labelled(&w, "stage", "download", pl_transfer_share(pl_transfer_read(PL_DOWNLOAD_TRANSFER)));
    labelled(&w, "stage", "weights", pl_transfer_share(pl_transfer_read(PL_WEIGHTS_TRANSFER)));
    write_queue(&w, &stats);
    write_work(&w, &stats);
    write_grammars(&w, &stats);
    write_ports(&w, frontend);
    counter(&w, "plimsoll_log_lines_dropped_total", pl_log_dropped_lines(),
            "Lines that the log's reader was too slow for.");
    const pl_plan *plan = frontend->plan;
    if (plan) write_memory(&w, plan, &stats);
    w.out->failed |= w.model.failed;
    pl_buffer_free(&w.model);
}
