/* memory.c: the method GetMemory, which gives the plan and the engine's statistics. */
#include "coordinator/api/native/methods.h"
#include "coordinator/api/native/request.h"

static bool describe_rank(pl_rpc *rpc, const pl_rank_plan *rank, Plimsoll__V1__RankMemory *out) {
    out->device_name = pl_string_field(rank->device.name);
    out->budget_bytes = rank->budget_bytes;
    out->reserve_bytes = rank->reserve_bytes;
    out->weights_bytes = rank->weights_bytes;
    out->kv_bytes = rank->kv_bytes;
    out->state_bytes = rank->state_bytes;
    out->workspace_bytes = rank->workspace_bytes;
    out->total_bytes = rank->total_bytes;
    out->offloaded_bytes = rank->offloaded_bytes;
    out->workspaces = pl_rpc_take_messages(rpc, &plimsoll__v1__workspace__descriptor, PL_MAX_WORKSPACES);
    if (!out->workspaces) return false;
    for (size_t i = 0; i < PL_MAX_WORKSPACES && rank->workspaces[i].name; i++) {
        out->workspaces[i]->name = pl_string_field(rank->workspaces[i].name);
        out->workspaces[i]->bytes = rank->workspaces[i].bytes;
        out->n_workspaces++;
    }
    return true;
}

static bool describe_plan(pl_rpc *rpc, const pl_plan *plan, Plimsoll__V1__GetMemoryReply *out) {
    const pl_settings *settings = &plan->settings;
    out->fits = plan->fits;
    out->max_model_len = settings->max_model_len;
    out->kv_tokens = plan->kv_tokens;
    out->host_bytes = plan->host_bytes;
    out->device = pl_string_field(settings->device == PL_CUDA ? "cuda" : "cpu");
    out->dtype = pl_string_field(pl_dtype_name(settings->dtype));
    out->kv_cache_dtype = pl_string_field(pl_dtype_name(settings->kv_dtype));
    out->max_num_seqs = settings->max_spans;
    out->max_num_batched_tokens = settings->max_rows;

    out->n_suggestions = plan->suggestion_count;
    out->suggestions = pl_rpc_take_messages(rpc, &plimsoll__v1__suggestion__descriptor, out->n_suggestions);
    out->n_ranks = settings->ranks;
    out->ranks = pl_rpc_take_messages(rpc, &plimsoll__v1__rank_memory__descriptor, out->n_ranks);
    if (!out->suggestions || !out->ranks) return false;
    for (size_t i = 0; i < out->n_suggestions; i++) {
        out->suggestions[i]->flags = pl_string_field(plan->suggestions[i].flags);
        out->suggestions[i]->effect = pl_string_field(plan->suggestions[i].effect);
    }
    for (size_t i = 0; i < out->n_ranks; i++)
        if (!describe_rank(rpc, &plan->ranks[i], out->ranks[i])) return false;
    return true;
}

static Plimsoll__V1__Statistics describe_statistics(pl_engine_stats stats) {
    Plimsoll__V1__Statistics out = PLIMSOLL__V1__STATISTICS__INIT;
    out.open_requests = stats.open_calls;
    out.waiting_sequences = stats.waiting_sequences;
    out.running_sequences = stats.running_sequences;
    out.pages = stats.pages;
    out.pages_held = stats.pages_held;
    out.state_slots = stats.slots;
    out.state_slots_held = stats.slots_held;
    out.saved_states = stats.saved_states;
    out.page_tokens = PL_PAGE_TOKENS;
    out.steps = stats.steps;
    out.prompt_tokens = stats.prompt_tokens;
    out.cached_tokens = stats.cached_tokens;
    out.generated_tokens = stats.generated_tokens;
    out.preemptions = stats.preemptions;
    return out;
}

void pl_native_get_memory(pl_rpc *rpc, const void *message) {
    const Plimsoll__V1__GetMemoryRequest *request = message;
    if (!pl_native_check_model(rpc, request->model)) return;
    const pl_plan *plan = pl_native_loaded_plan(rpc);
    if (!plan) return;
    Plimsoll__V1__Statistics statistics = describe_statistics(pl_engine_statistics(pl_rpc_engine(rpc)));
    Plimsoll__V1__GetMemoryReply reply = PLIMSOLL__V1__GET_MEMORY_REPLY__INIT;
    reply.statistics = &statistics;
    if (describe_plan(rpc, plan, &reply)) pl_rpc_reply(rpc, &reply.base);
}
