#include "coordinator/plan/plan_json.h"

#include "coordinator/util/json.h"

static json_t *describe_rank(const pl_model *m, const pl_rank_plan *rank) {
    json_t *workspaces = json_array();
    for (size_t i = 0; i < PL_MAX_WORKSPACES && rank->workspaces[i].name; i++)
        pl_json_append(&workspaces, json_pack("{ss sI}", "name", rank->workspaces[i].name, "bytes",
                                              pl_json_size(rank->workspaces[i].bytes)));
    /* clang-format off */
    return json_pack("{ss sI sI sI sI sI sI sI so si si si}",
                     "device_name", rank->device.name,
                     "budget_bytes", pl_json_size(rank->budget_bytes),
                     "reserve_bytes", pl_json_size(rank->reserve_bytes),
                     "weights_bytes", pl_json_size(rank->weights_bytes),
                     "kv_bytes", pl_json_size(rank->kv_bytes),
                     "workspace_bytes", pl_json_size(rank->workspace_bytes),
                     "total_bytes", pl_json_size(rank->total_bytes),
                     "offloaded_bytes", pl_json_size(rank->offloaded_bytes),
                     "workspaces", workspaces,
                     "heads", (int)pl_shard_axis_size(m, &rank->shard, PL_HEADS_AXIS),
                     "kv_heads", (int)pl_shard_axis_size(m, &rank->shard, PL_KV_HEADS_AXIS),
                     "threads", (int)rank->threads);
    /* clang-format on */
}

static json_t *describe_parts(const pl_host_parts *parts) {
    json_t *list = json_array();
    for (size_t i = 0; i < PL_HOST_PART_COUNT; i++)
        if (parts->bytes[i] > 0)
            pl_json_append(&list, json_pack("{ss sI}", "name", pl_host_part_names[i], "bytes",
                                            pl_json_size(parts->bytes[i])));
    return list;
}

static json_t *describe_limits(const pl_planner *p) {
    const pl_client_limits *limits = &p->limits;
    uint32_t idle_seconds = p->config->clients.idle_seconds;
    /* clang-format off */
    return json_pack("{si sI sI si s{si si si} si si si}",
                     "max_queued_requests", (int)limits->max_queued_requests,
                     "max_queued_bytes", pl_json_size(limits->max_queued_bytes),
                     "max_request_bytes", pl_json_size(limits->max_request_bytes),
                     "max_open_calls", (int)limits->max_open_calls,
                     "max_connections",
                         pl_port_name(PL_MAIN_PORT), (int)limits->max_connections[PL_MAIN_PORT],
                         pl_port_name(PL_GRPC_PORT), (int)limits->max_connections[PL_GRPC_PORT],
                         pl_port_name(PL_METRICS_PORT), (int)limits->max_connections[PL_METRICS_PORT],
                     "wanted_descriptors", (int)limits->wanted_descriptors,
                     "greeting_seconds", (int)PL_MIN(PL_GREETING_SECONDS, idle_seconds),
                     "idle_seconds", (int)idle_seconds);
    /* clang-format on */
}

static json_t *describe_hosts(const pl_planner *p, const pl_plan *plan) {
    json_t *list = json_array();
    for (uint32_t h = 0; h < plan->host_count; h++) {
        const pl_host_plan *host = &plan->hosts[h];
        pl_host_parts parts = pl_planner_host_parts(p, plan, host);
        json_t *ids = json_array();
        for (uint32_t i = 0; i < host->ranks && plan->settings.device == PL_CUDA; i++)
            pl_json_append(&ids, json_integer(pl_planner_device_id(p, host->first_rank + i)));
        pl_json_append(&list,
                       json_pack("{si si so sI so sI}", "first_rank", (int)host->first_rank, "rank_count",
                                 (int)host->ranks, "device_ids", ids, "host_bytes", pl_json_size(host->bytes),
                                 "parts", describe_parts(&parts), "shm_bytes",
                                 pl_json_size(pl_host_shm_bytes(&plan->settings, host->ranks))));
    }
    return list;
}

static json_t *describe_concurrency(const pl_plan *plan) {
    json_t *list = json_array();
    for (uint32_t n = 0;
         plan->fits && (n = pl_next_rung(n, PL_LEAST_RUNG_TOKENS, plan->settings.max_model_len));)
        pl_json_append(&list,
                       json_pack("{si si}", "tokens", (int)n, "requests", (int)pl_plan_concurrency(plan, n)));
    return list;
}

static json_t *describe_longest_contexts(const pl_plan *plan) {
    json_t *list = json_array();
    for (uint32_t n = 0; plan->fits && (n = pl_next_rung(n, 1, plan->settings.max_spans));)
        pl_json_append(
            &list, json_pack("{si si}", "requests", (int)n, "tokens", (int)pl_plan_longest_context(plan, n)));
    return list;
}

json_t *pl_plan_describe(const pl_planner *p, const pl_plan *plan, const char *commit) {
    const pl_settings *s = &plan->settings;
    json_t *ranks = json_array(), *suggestions = json_array();
    for (uint32_t r = 0; r < s->ranks; r++)
        pl_json_append(&ranks, describe_rank(&plan->settings.model, &plan->ranks[r]));
    for (const pl_suggestion *at = plan->suggestions; at < plan->suggestions + plan->suggestion_count; at++)
        pl_json_append(&suggestions, json_pack("{ss ss}", "flags", at->flags, "effect", at->effect));
    /* clang-format off */
    return json_pack("{ss* sb sI ss ss ss ss si sI sI si si sI sI sf so so so so so so}",
                     "commit", *commit ? commit : NULL,
                     "fits", plan->fits,
                     "shortfall_bytes", pl_json_size(plan->shortfall_bytes),
                     "device", s->device == PL_CPU ? "cpu" : "cuda",
                     "dtype", pl_dtype_name(s->dtype),
                     "quantization", pl_name_codings(&s->codings, &s->model).text,
                     "kv_cache_dtype", pl_dtype_name(s->kv_dtype),
                     "max_model_len", (int)s->max_model_len,
                     "kv_tokens", pl_json_size(plan->kv_tokens),
                     "window_kv_tokens", pl_json_size(pl_plan_window_tokens(plan)),
                     "max_num_seqs", (int)s->max_spans,
                     "max_num_batched_tokens", (int)s->max_rows,
                     "host_bytes", pl_json_size(plan->host_bytes),
                     "staging_bytes", pl_json_size(p->staging_bytes),
                     "offload_slowdown", pl_plan_slowdown(plan),
                     "requests_at_once", describe_concurrency(plan),
                     "longest_context", describe_longest_contexts(plan),
                     "suggestions", suggestions,
                     "limits", describe_limits(p),
                     "hosts", describe_hosts(p, plan),
                     "ranks", ranks);
    /* clang-format on */
}
