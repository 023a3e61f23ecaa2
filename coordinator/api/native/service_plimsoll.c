/* service_plimsoll.c: plimsoll.v1.Inference, but for Generate. The engine validates what requests hold; this
 * checks only what the schema cannot say. */
#include "coordinator/api/native/service_plimsoll.h"

bool pl_rpc_check_model(pl_rpc *rpc, ProtobufCBinaryData name) {
    pl_status st = {0};
    return pl_frontend_find_model(pl_rpc_frontend(rpc), pl_field_text(name), &st) ||
           pl_rpc_refuse(rpc, GRPC_STATUS_NOT_FOUND, "%s", st.text);
}

static bool read_messages(pl_rpc *rpc, const Plimsoll__V1__Prompt *given, pl_prompt *prompt) {
    pl_message *messages = pl_rpc_take(rpc, given->n_messages, sizeof *messages);
    if (!messages) return false;
    for (size_t i = 0; i < given->n_messages; i++)
        messages[i] =
            (pl_message){pl_field_text(given->messages[i]->role), pl_field_text(given->messages[i]->content)};
    *prompt = (pl_prompt){.kind = PL_PROMPT_MESSAGES, .messages = messages, .count = given->n_messages};
    return true;
}

bool pl_rpc_read_prompt(pl_rpc *rpc, const Plimsoll__V1__Prompt *given, const char *choices,
                        pl_prompt *prompt) {
    int kinds = PL_HAS(given, prompt) + (given->n_prompt_token_ids > 0) + (given->n_messages > 0);
    if (kinds != 1)
        return pl_rpc_refuse(rpc, GRPC_STATUS_INVALID_ARGUMENT, "%s; set exactly one of %s",
                             kinds == 0 ? "there is no prompt" : "a prompt is given in more than one way",
                             choices);
    if (given->n_messages > 0) return read_messages(rpc, given, prompt);
    if (PL_HAS(given, prompt)) {
        *prompt = (pl_prompt){.kind = PL_PROMPT_TEXT, .text = pl_field_text(given->prompt)};
    } else {
        *prompt = (pl_prompt){
            .kind = PL_PROMPT_TOKENS, .tokens = given->prompt_token_ids, .count = given->n_prompt_token_ids};
    }
    return true;
}

/* Tokenize and Detokenize */

static void tokenize(pl_rpc *rpc, const void *message) {
    const Plimsoll__V1__TokenizeRequest *request = message;
    Plimsoll__V1__Prompt given = PL_PROMPT_FIELDS(request);
    pl_prompt prompt;
    if (!pl_rpc_check_model(rpc, request->model) ||
        !pl_rpc_read_prompt(rpc, &given, "prompt and messages", &prompt))
        return;
    bool add_special_tokens = PL_HAS(request, add_special_tokens) ? request->add_special_tokens
                                                                  : pl_request_defaults().add_special_tokens;

    pl_status st = {0};
    pl_buffer tokens = {0};
    if (pl_engine_tokenize(pl_rpc_engine(rpc), &prompt, add_special_tokens, &tokens, &st)) {
        Plimsoll__V1__TokenizeReply reply = PLIMSOLL__V1__TOKENIZE_REPLY__INIT;
        reply.token_ids = (void *)tokens.data;
        reply.n_token_ids = tokens.size / sizeof *reply.token_ids;
        reply.max_model_len = pl_engine_plan(pl_rpc_engine(rpc))->settings.max_model_len;
        pl_rpc_reply(rpc, &reply.base);
    } else {
        pl_rpc_fail(rpc, &st);
    }
    pl_buffer_free(&tokens);
}

static void detokenize(pl_rpc *rpc, const void *message) {
    const Plimsoll__V1__DetokenizeRequest *request = message;
    if (!pl_rpc_check_model(rpc, request->model)) return;
    pl_status st = {0};
    pl_buffer text = {0};
    if (pl_frontend_detokenize(pl_rpc_frontend(rpc), request->token_ids, request->n_token_ids,
                               request->skip_special_tokens, &text, &st)) {
        Plimsoll__V1__DetokenizeReply reply = PLIMSOLL__V1__DETOKENIZE_REPLY__INIT;
        reply.text = pl_text_field((pl_text){text.data, text.size});
        pl_rpc_reply(rpc, &reply.base);
    } else {
        pl_rpc_fail(rpc, &st);
    }
    pl_buffer_free(&text);
}

/* GetMemory */

static bool describe_rank(pl_rpc *rpc, const pl_rank_plan *rank, Plimsoll__V1__RankMemory *out) {
    out->device_name = pl_string_field(rank->device.name);
    out->budget_bytes = rank->budget_bytes;
    out->reserve_bytes = rank->reserve_bytes;
    out->weights_bytes = rank->weights_bytes;
    out->kv_bytes = rank->kv_bytes;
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
    out.page_tokens = PL_PAGE_TOKENS;
    out.steps = stats.steps;
    out.prompt_tokens = stats.prompt_tokens;
    out.cached_tokens = stats.cached_tokens;
    out.generated_tokens = stats.generated_tokens;
    out.preemptions = stats.preemptions;
    return out;
}

static void get_memory(pl_rpc *rpc, const void *message) {
    const Plimsoll__V1__GetMemoryRequest *request = message;
    if (!pl_rpc_check_model(rpc, request->model)) return;
    const pl_plan *plan = pl_engine_plan(pl_rpc_engine(rpc));
    if (!plan) {
        pl_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, "the model is still loading; retry once it is ready");
        return;
    }
    Plimsoll__V1__Statistics statistics = describe_statistics(pl_engine_statistics(pl_rpc_engine(rpc)));
    Plimsoll__V1__GetMemoryReply reply = PLIMSOLL__V1__GET_MEMORY_REPLY__INIT;
    reply.statistics = &statistics;
    if (describe_plan(rpc, plan, &reply)) pl_rpc_reply(rpc, &reply.base);
}

static const pl_method methods[] = {
    {.name = "Generate",
     .request = &plimsoll__v1__generate_request__descriptor,
     .state_bytes = sizeof(pl_generation),
     .receive = pl_generate_receive,
     .produce = pl_generate_produce,
     .release = pl_generate_release},
    {.name = "Tokenize",
     .request = &plimsoll__v1__tokenize_request__descriptor,
     .slow = true,
     .receive = tokenize},
    {.name = "Detokenize",
     .request = &plimsoll__v1__detokenize_request__descriptor,
     .slow = true,
     .receive = detokenize},
    {.name = "GetMemory",
     .request = &plimsoll__v1__get_memory_request__descriptor,
     .probe = true,
     .ignores_drain = true,
     .receive = get_memory},
};

const pl_service pl_plimsoll_service = {
    .name = "plimsoll.v1.Inference", .methods = methods, .method_count = PL_COUNT(methods), .strict = true};
