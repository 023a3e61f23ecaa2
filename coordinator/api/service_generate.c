/* service_generate.c: Generate. A request becomes the engine's, and the engine's replies are pulled one at a
 * time, as the client takes them. */
#include "coordinator/api/service_inference.h"

typedef Plimsoll__V1__GenerateRequest generate_request;
typedef Plimsoll__V1__GenerateReply generate_reply;

#define LOWEST_LOGPROB (-9999.0F) /* finite, because clients pass logprobs on as JSON */
/* A reply's logprobs are cut into messages of up to this size, which leaves room for its text and tokens. */
#define LOGPROB_BYTES_PER_MESSAGE (PL_RPC_SMALL_BYTES / 2)
#define ENTRY_BYTES 20 /* a TokenLogprob or a TopLogprob on the wire, without the token's own bytes */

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
        return pl_inference_read_prompt(rpc, &only, all_choices, prompts);
    }
    if (PL_HAS(in, prompt) || in->n_prompt_token_ids > 0 || in->n_messages > 0)
        return pl_rpc_refuse(rpc, GRPC_STATUS_INVALID_ARGUMENT,
                             "there is both a batch and a single prompt; set exactly one of %s", all_choices);
    for (size_t i = 0; i < in->n_prompts; i++)
        if (!pl_inference_read_prompt(
                rpc, in->prompts[i], "prompt, prompt_token_ids and messages in each of prompts", &prompts[i]))
            return false;
    return true;
}

static bool read_lists(pl_rpc *rpc, const generate_request *in, pl_request *out) {
    pl_text *stop = pl_rpc_take(rpc, in->n_stop, sizeof *stop);
    pl_bias *biases = pl_rpc_take(rpc, in->n_logit_bias, sizeof *biases);
    if (!stop || !biases) return false;
    for (size_t i = 0; i < in->n_stop; i++) stop[i] = pl_field_text(in->stop[i]);
    for (size_t i = 0; i < in->n_logit_bias; i++)
        biases[i] = (pl_bias){in->logit_bias[i]->key, in->logit_bias[i]->value};
    out->stop = stop;
    out->stop_count = in->n_stop;
    out->logit_bias = biases;
    out->logit_bias_count = in->n_logit_bias;
    out->stop_token_ids = in->stop_token_ids;
    out->stop_token_id_count = in->n_stop_token_ids;
    return true;
}

static pl_request read_options(const generate_request *in) {
    pl_request out = pl_request_defaults();
    out.min_tokens = in->min_tokens;
    out.best_of = in->best_of;
    out.top_k = in->top_k;
    out.min_p = in->min_p;
    out.presence_penalty = in->presence_penalty;
    out.frequency_penalty = in->frequency_penalty;
    out.ignore_eos = in->ignore_eos;

    if (PL_HAS(in, add_special_tokens)) out.add_special_tokens = in->add_special_tokens;
    if (PL_HAS(in, n)) out.n = in->n;
    if (PL_HAS(in, temperature)) out.temperature = in->temperature;
    if (PL_HAS(in, top_p)) out.top_p = in->top_p;
    if (PL_HAS(in, repetition_penalty)) out.repetition_penalty = in->repetition_penalty;
    if (PL_HAS(in, skip_special_tokens)) out.skip_special_tokens = in->skip_special_tokens;

    out.has_max_tokens = PL_HAS(in, max_tokens);
    out.max_tokens = in->max_tokens;
    out.has_seed = PL_HAS(in, seed);
    out.seed = in->seed;
    out.has_logprobs = PL_HAS(in, logprobs);
    out.logprobs = in->logprobs;
    out.has_prompt_logprobs = PL_HAS(in, prompt_logprobs);
    out.prompt_logprobs = in->prompt_logprobs;
    return out;
}

void pl_generate_receive(pl_rpc *rpc, const void *message) {
    const generate_request *in = message;
    pl_request request = read_options(in);
    if (!pl_inference_check_model(rpc, in->model) || !read_prompts(rpc, in, &request) ||
        !read_lists(rpc, in, &request))
        return;
    pl_status st = {0};
    pl_generation *g = pl_rpc_state(rpc);
    g->call = pl_engine_submit(pl_rpc_engine(rpc), &request, pl_rpc_wake, rpc, &st);
    if (!g->call) pl_rpc_fail(rpc, &st);
}

void pl_generate_release(pl_rpc *rpc) {
    pl_generation *g = pl_rpc_state(rpc);
    if (g->call) pl_call_release(g->call);
}

/* The replies */

static ProtobufCBinaryData token_bytes(pl_rpc *rpc, int32_t token) {
    return pl_text_field(pl_engine_token_bytes(pl_rpc_engine(rpc), token));
}

/* Returns about how many bytes the entry takes on the wire, or 0 if the call has failed. */
static size_t describe_score(pl_rpc *rpc, const pl_score *score, uint32_t alternatives,
                             Plimsoll__V1__TokenLogprob *out) {
    out->token_id = score->token;
    out->token_bytes = token_bytes(rpc, score->token);
    size_t bytes = ENTRY_BYTES + out->token_bytes.len;
    if (score->rank == 0) return bytes; /* a prompt's first token */

    out->rank = score->rank;
    out->optional_logprob_case = PLIMSOLL__V1__TOKEN_LOGPROB__OPTIONAL_LOGPROB_LOGPROB;
    out->logprob = PL_MAX(score->logprob, LOWEST_LOGPROB);
    out->top_logprobs = pl_rpc_take_messages(rpc, &plimsoll__v1__top_logprob__descriptor, alternatives);
    if (!out->top_logprobs) return 0;
    out->n_top_logprobs = alternatives;
    for (uint32_t i = 0; i < alternatives; i++) {
        Plimsoll__V1__TopLogprob *alternative = out->top_logprobs[i];
        alternative->token_id = score->top_tokens[i];
        alternative->logprob = PL_MAX(score->top_logprobs[i], LOWEST_LOGPROB);
        alternative->token_bytes = token_bytes(rpc, score->top_tokens[i]);
        bytes += ENTRY_BYTES + alternative->token_bytes.len;
    }
    return bytes;
}

/* Describes as many scores as suit one message, and returns their number: 0 only if the call has failed. */
static size_t describe_scores(pl_rpc *rpc, const pl_score *scores, size_t count, uint32_t alternatives,
                              Plimsoll__V1__TokenLogprob ***out) {
    count = PL_MIN(count, LOGPROB_BYTES_PER_MESSAGE / ENTRY_BYTES / (1 + alternatives));
    *out = pl_rpc_take_messages(rpc, &plimsoll__v1__token_logprob__descriptor, count);
    if (!*out) return 0;
    size_t total_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        size_t bytes = describe_score(rpc, &scores[i], alternatives, (*out)[i]);
        if (bytes == 0) return 0;
        total_bytes += bytes;
        if (i > 0 && total_bytes > LOGPROB_BYTES_PER_MESSAGE) return i;
    }
    return count;
}

static void move_prompt_scores(pl_rpc *rpc, pl_reply *rest, generate_reply *out) {
    out->n_prompt_logprobs = describe_scores(rpc, rest->prompt_logprobs, rest->prompt_logprob_count,
                                             rest->prompt_logprob_alternatives, &out->prompt_logprobs);
    rest->prompt_logprobs += out->n_prompt_logprobs;
    rest->prompt_logprob_count -= out->n_prompt_logprobs;
}

static void move_tokens(pl_rpc *rpc, pl_reply *rest, generate_reply *out) {
    out->token_ids = (int32_t *)rest->tokens;
    out->n_token_ids = rest->token_count;
    if (rest->logprobs) {
        out->n_logprobs = describe_scores(rpc, rest->logprobs, rest->token_count, rest->logprob_alternatives,
                                          &out->logprobs);
        out->n_token_ids = out->n_logprobs;
        rest->logprobs += out->n_logprobs;
    }
    rest->tokens += out->n_token_ids;
    rest->token_count -= out->n_token_ids;
}

/* Sends the front of `rest` and drops it from there. Returns whether any is left. */
static bool send_part(pl_rpc *rpc, pl_reply *rest) {
    generate_reply out = PLIMSOLL__V1__GENERATE_REPLY__INIT;
    out.index = rest->index;
    if (rest->prompt_logprob_count > 0) {
        move_prompt_scores(rpc, rest, &out);
    } else if (rest->token_count > 0) {
        move_tokens(rpc, rest, &out);
    }

    bool last = rest->prompt_logprob_count == 0 && rest->token_count == 0;
    if (last) out.text = pl_text_field(rest->text);
    Plimsoll__V1__Usage usage = PLIMSOLL__V1__USAGE__INIT;
    if (last && rest->finish != PL_UNFINISHED) {
        usage.prompt_tokens = rest->prompt_tokens;
        usage.completion_tokens = rest->completion_tokens;
        usage.cached_tokens = rest->cached_tokens;
        out.usage = &usage;
        out.finish_reason = pl_string_field(pl_finish_name(rest->finish));
    }
    pl_rpc_reply(rpc, &out.base);
    return !last;
}

bool pl_generate_produce(pl_rpc *rpc) {
    pl_generation *g = pl_rpc_state(rpc);
    if (!g->has_rest) {
        pl_status st = {0};
        pl_call_state state = pl_call_next(g->call, &g->rest, &st);
        if (state == PL_CALL_FAILED) return pl_rpc_fail(rpc, &st);
        if (state != PL_CALL_REPLY) return state == PL_CALL_WAIT;
    }
    g->has_rest = send_part(rpc, &g->rest);
    return true;
}
