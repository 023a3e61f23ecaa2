/* generate.c: the method Generate. A request becomes the engine's, and the engine's replies are pulled one at
 * a time, as the client takes them. */
#include "coordinator/api/native/methods.h"
#include "coordinator/api/native/request.h"
#include "coordinator/api/native/sampling.h"

typedef Plimsoll__V1__GenerateRequest generate_request;
typedef Plimsoll__V1__GenerateReply generate_reply;

/* The request */

static bool read_prompts(pl_rpc *rpc, const generate_request *in, pl_request *out) {
    static const char all_choices[] = "prompt, prompt_token_ids, messages and prompts";
    out->prompt_count = PL_MAX(in->n_prompts, 1);
    pl_prompt *prompts = pl_rpc_take(rpc, out->prompt_count, sizeof *prompts);
    out->prompts = prompts;
    if (!prompts) return false;
    if (in->n_prompts == 0) {
        Plimsoll__V1__Prompt only = PL_PROMPT_FIELDS(in);
        only.prompt_token_ids = in->prompt_token_ids;
        only.n_prompt_token_ids = in->n_prompt_token_ids;
        return pl_native_read_prompt(rpc, &only, all_choices, prompts);
    }
    if (PL_HAS(in, prompt) || in->n_prompt_token_ids > 0 || in->n_messages > 0)
        return pl_rpc_refuse(rpc, GRPC_STATUS_INVALID_ARGUMENT,
                             "there is both a batch and a single prompt; set exactly one of %s", all_choices);
    for (size_t i = 0; i < in->n_prompts; i++)
        if (!pl_native_read_prompt(rpc, in->prompts[i],
                                   "prompt, prompt_token_ids and messages in each of prompts", &prompts[i]))
            return false;
    return true;
}

void pl_native_generate(pl_rpc *rpc, const void *message) {
    const generate_request *in = message;
    pl_request request = pl_engine_defaults(pl_rpc_engine(rpc));
    request.tenant = pl_rpc_tenant(rpc);
    if (PL_HAS(in, add_special_tokens)) request.add_special_tokens = in->add_special_tokens;
    if (!pl_native_check_model(rpc, in->model) || !read_prompts(rpc, in, &request)) return;
    pl_status st = {0};
    pl_generate_state *g = pl_rpc_state(rpc);
    if (pl_native_read_sampling(&in->base, &request.sampling, pl_rpc_scratch(rpc), &st))
        g->call = pl_engine_submit(pl_rpc_engine(rpc), &request, pl_rpc_wake, rpc, &st);
    if (!g->call) pl_rpc_fail(rpc, &st);
}

void pl_native_generate_release(pl_rpc *rpc) {
    pl_generate_state *g = pl_rpc_state(rpc);
    if (g->call) pl_call_release(g->call);
}

/* The replies */

static ProtobufCBinaryData token_bytes(pl_rpc *rpc, int32_t token) {
    return pl_text_field(pl_engine_token_bytes(pl_rpc_engine(rpc), token));
}

static bool describe_score(pl_rpc *rpc, const pl_score *score, uint32_t alternatives,
                           Plimsoll__V1__TokenLogprob *out) {
    out->token_id = score->token;
    out->token_bytes = token_bytes(rpc, score->token);
    if (score->rank == 0) return true; /* A prompt's first token has no logprob. */

    out->rank = score->rank;
    out->optional_logprob_case = PLIMSOLL__V1__TOKEN_LOGPROB__OPTIONAL_LOGPROB_LOGPROB;
    out->logprob = score->logprob;
    out->top_logprobs = pl_rpc_take_messages(rpc, &plimsoll__v1__top_logprob__descriptor, alternatives);
    if (!out->top_logprobs) return false;
    out->n_top_logprobs = alternatives;
    for (uint32_t i = 0; i < alternatives; i++) {
        Plimsoll__V1__TopLogprob *alternative = out->top_logprobs[i];
        alternative->token_id = score->top_tokens[i];
        alternative->logprob = score->top_logprobs[i];
        alternative->token_bytes = token_bytes(rpc, score->top_tokens[i]);
    }
    return true;
}

/* NULL if the call has failed. */
static Plimsoll__V1__TokenLogprob **describe_scores(pl_rpc *rpc, const pl_score *scores, size_t count,
                                                    uint32_t alternatives) {
    Plimsoll__V1__TokenLogprob **out =
        pl_rpc_take_messages(rpc, &plimsoll__v1__token_logprob__descriptor, count);
    for (size_t i = 0; out && i < count; i++)
        if (!describe_score(rpc, &scores[i], alternatives, out[i])) return NULL;
    return out;
}

static void send_reply(pl_rpc *rpc, const pl_reply *reply) {
    generate_reply out = PLIMSOLL__V1__GENERATE_REPLY__INIT;
    out.index = reply->index;
    out.text = pl_text_field(reply->text);
    out.token_ids = (int32_t *)reply->tokens;
    out.n_token_ids = reply->token_count;
    out.n_logprobs = reply->logprobs ? reply->token_count : 0;
    out.logprobs = describe_scores(rpc, reply->logprobs, out.n_logprobs, reply->logprob_alternatives);
    out.n_prompt_logprobs = reply->prompt_logprob_count;
    out.prompt_logprobs = describe_scores(rpc, reply->prompt_logprobs, out.n_prompt_logprobs,
                                          reply->prompt_logprob_alternatives);

    Plimsoll__V1__Usage usage = PLIMSOLL__V1__USAGE__INIT;
    if (reply->finish != PL_UNFINISHED) {
        usage.prompt_tokens = reply->prompt_tokens;
        usage.completion_tokens = reply->completion_tokens;
        usage.cached_tokens = reply->cached_tokens;
        out.usage = &usage;
        out.finish_reason = pl_string_field(pl_finish_name(reply->finish));
    }
    if (out.logprobs && out.prompt_logprobs) pl_rpc_reply(rpc, &out.base);
}

bool pl_native_generate_produce(pl_rpc *rpc) {
    pl_generate_state *g = pl_rpc_state(rpc);
    pl_reply reply;
    pl_status st = {0};
    pl_call_state state = pl_call_next(g->call, &reply, &st);
    if (state == PL_CALL_FAILED) return pl_rpc_fail(rpc, &st);
    if (state == PL_CALL_REPLY) send_reply(rpc, &reply);
    return state != PL_CALL_DONE;
}
