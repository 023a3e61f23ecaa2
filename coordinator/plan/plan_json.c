/* plan_json.c: one function for each member of the plan's JSON that is an object or a list. */
#include "coordinator/plan/plan_json.h"

#include "coordinator/plan/caches.h"
#include "coordinator/util/json.h"
#include "coordinator/util/json_writer.h"

static void put_size(pl_json_writer *w, const char *key, size_t size) {
    pl_json_put_integer(w, key, pl_json_size(size));
}

static void put_part(pl_json_writer *w, const char *name, size_t bytes) {
    pl_json_begin_object(w, NULL);
    pl_json_put_text(w, "name", name);
    put_size(w, "bytes", bytes);
    pl_json_end_object(w);
}

static void put_requests_at_once(pl_json_writer *w, const pl_plan *plan) {
    uint32_t most = plan->settings.max_model_len;
    pl_json_begin_array(w, "requests_at_once");
    for (uint32_t n = 0; plan->fits && (n = pl_next_reported_size(n, PL_LEAST_REPORTED_TOKENS, most));) {
        pl_json_begin_object(w, NULL);
        pl_json_put_integer(w, "tokens", n);
        pl_json_put_integer(w, "requests", pl_plan_concurrency(plan, n));
        pl_json_end_object(w);
    }
    pl_json_end_array(w);
}

static void put_longest_context(pl_json_writer *w, const pl_plan *plan) {
    pl_json_begin_array(w, "longest_context");
    for (uint32_t n = 0;
         plan->fits && (n = pl_next_reported_size(n, 1, pl_most_sequences(&plan->settings)));) {
        pl_json_begin_object(w, NULL);
        pl_json_put_integer(w, "requests", n);
        pl_json_put_integer(w, "tokens", pl_plan_longest_context(plan, n));
        pl_json_end_object(w);
    }
    pl_json_end_array(w);
}

static void put_suggestions(pl_json_writer *w, const pl_plan *plan) {
    pl_json_begin_array(w, "suggestions");
    for (uint32_t i = 0; i < plan->suggestion_count; i++) {
        pl_json_begin_object(w, NULL);
        pl_json_put_text(w, "flags", plan->suggestions[i].flags);
        pl_json_put_text(w, "effect", plan->suggestions[i].effect);
        pl_json_end_object(w);
    }
    pl_json_end_array(w);
}

static void put_limits(pl_json_writer *w, const pl_planner *p) {
    static const pl_port_kind ports[] = {PL_MAIN_PORT, PL_GRPC_PORT, PL_METRICS_PORT};
    const pl_client_limits *limits = &p->limits;
    uint32_t idle_seconds = p->config->clients.idle_seconds;
    pl_json_begin_object(w, "limits");
    pl_json_put_integer(w, "max_queued_requests", limits->max_queued_requests);
    put_size(w, "max_queued_bytes", limits->max_queued_bytes);
    put_size(w, "max_request_bytes", limits->max_request_bytes);
    pl_json_put_integer(w, "max_open_calls", limits->max_open_calls);
    pl_json_begin_object(w, "max_connections");
    for (size_t i = 0; i < PL_COUNT(ports); i++)
        pl_json_put_integer(w, pl_port_name(ports[i]), limits->max_connections[ports[i]]);
    pl_json_end_object(w);
    pl_json_put_integer(w, "wanted_descriptors", limits->wanted_descriptors);
    pl_json_put_integer(w, "greeting_seconds", PL_MIN(PL_GREETING_SECONDS, idle_seconds));
    pl_json_put_integer(w, "idle_seconds", idle_seconds);
    pl_json_end_object(w);
}

static void put_host(pl_json_writer *w, const pl_planner *p, const pl_plan *plan, const pl_host_plan *host) {
    const pl_host_parts parts = pl_planner_host_parts(p, plan, host);
    pl_json_begin_object(w, NULL);
    pl_json_put_integer(w, "first_rank", host->first_rank);
    pl_json_put_integer(w, "rank_count", host->ranks);
    pl_json_begin_array(w, "device_ids");
    for (uint32_t i = 0; i < host->ranks && plan->settings.device == PL_CUDA; i++)
        pl_json_put_integer(w, NULL, pl_planner_device_id(p, host->first_rank + i));
    pl_json_end_array(w);
    put_size(w, "host_bytes", host->bytes);
    pl_json_begin_array(w, "parts");
    for (size_t i = 0; i < PL_HOST_PART_COUNT; i++)
        if (parts.bytes[i] > 0) put_part(w, pl_host_part_names[i], parts.bytes[i]);
    pl_json_end_array(w);
    put_size(w, "shm_bytes", pl_host_shm_bytes(&plan->settings, host->ranks));
    pl_json_end_object(w);
}

static void put_rank(pl_json_writer *w, const pl_model *model, const pl_rank_plan *rank) {
    pl_json_begin_object(w, NULL);
    pl_json_put_text(w, "device_name", rank->device.name);
    put_size(w, "budget_bytes", rank->budget_bytes);
    put_size(w, "reserve_bytes", rank->reserve_bytes);
    put_size(w, "exchange_bytes", rank->exchange_bytes);
    put_size(w, "weights_bytes", rank->weights_bytes);
    put_size(w, "kv_bytes", rank->kv_bytes);
    put_size(w, "state_bytes", rank->state_bytes);
    put_size(w, "workspace_bytes", rank->workspace_bytes);
    put_size(w, "total_bytes", rank->total_bytes);
    put_size(w, "offloaded_bytes", rank->offloaded_bytes);
    pl_json_begin_array(w, "workspaces");
    for (size_t i = 0; i < PL_MAX_WORKSPACES && rank->workspaces[i].name; i++)
        put_part(w, rank->workspaces[i].name, rank->workspaces[i].bytes);
    pl_json_end_array(w);
    pl_json_put_integer(w, "heads", pl_shard_axis_size(model, &rank->shard, PL_HEADS_AXIS));
    pl_json_put_integer(w, "kv_heads", pl_shard_axis_size(model, &rank->shard, PL_KV_HEADS_AXIS));
    pl_json_put_integer(w, "threads", rank->threads);
    pl_json_end_object(w);
}

void pl_plan_write_json(const pl_planner *p, const pl_plan *plan, const char *commit, pl_buffer *out) {
    const pl_settings *s = &plan->settings;
    pl_json_writer *w = &(pl_json_writer){.out = out};
    pl_json_begin_object(w, NULL);
    if (*commit) pl_json_put_text(w, "commit", commit);
    pl_json_put_bool(w, "fits", plan->fits);
    put_size(w, "shortfall_bytes", plan->shortfall_bytes);
    pl_json_put_text(w, "device", s->device == PL_CPU ? "cpu" : "cuda");
    pl_json_put_text(w, "dtype", pl_dtype_name(s->dtype));
    pl_json_put_text(w, "quantization", pl_name_codings(&s->codings, &s->model).text);
    pl_json_put_text(w, "kv_cache_dtype", pl_dtype_name(s->kv_dtype));
    pl_json_put_integer(w, "max_model_len", s->max_model_len);
    put_size(w, "kv_tokens", plan->kv_tokens);
    put_size(w, "window_kv_tokens", pl_plan_window_tokens(plan));
    pl_json_put_integer(w, "state_slots", s->page_counts[PL_STATE_POOL]);
    pl_json_put_integer(w, "max_num_seqs", s->max_spans);
    pl_json_put_integer(w, "max_num_batched_tokens", s->max_rows);
    put_size(w, "host_bytes", plan->host_bytes);
    put_size(w, "staging_bytes", p->staging_bytes);
    /* A tree's real keeps its point, so a slowdown of 1.0 is not read back as an integer. */
    pl_json_put_tree(w, "offload_slowdown", json_real(pl_plan_slowdown(plan)));
    put_requests_at_once(w, plan);
    put_longest_context(w, plan);
    put_suggestions(w, plan);
    put_limits(w, p);
    pl_json_begin_array(w, "hosts");
    for (uint32_t h = 0; h < plan->host_count; h++) put_host(w, p, plan, &plan->hosts[h]);
    pl_json_end_array(w);
    pl_json_begin_array(w, "ranks");
    for (uint32_t r = 0; r < s->ranks; r++) put_rank(w, &s->model, &plan->ranks[r]);
    pl_json_end_array(w);
    pl_json_end_object(w);
}
