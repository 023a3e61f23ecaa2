/* generate.c: the method Generate. A request becomes the engine's, and the engine's replies are pulled one at
 * a time, as the client takes them. */
#include "coordinator/api/call_id.h"
#include "coordinator/api/native/constraint.h"
#include "coordinator/api/native/methods.h"
#include "coordinator/api/native/request.h"
#include "coordinator/api/native/sampling.h"

typedef Plimsoll__V1__GenerateRequest generate_request;
typedef Plimsoll__V1__GenerateReply generate_reply;

/* The request */

static bool read_prompts(pl_rpc *rpc, const generate_request *in, pl_request *out, json_t **held) {
    static const char all_choices[] = "prompt, prompt_token_ids, messages and prompts";
    if (in->n_prompts == 0) {
        Plimsoll__V1__Prompt only = PL_PROMPT_FIELDS(in), *items = &only;
        only.prompt_token_ids = in->prompt_token_ids;
        only.n_prompt_token_ids = in->n_prompt_token_ids;
        pl_native_prompts given = {
            .items = &items, .count = 1, .chat_options = in->chat_options, .choices = all_choices};
        return pl_native_read_prompts(rpc, given, out, held);
    }
    if (PL_HAS(in, prompt) || in->n_prompt_token_ids > 0 || in->n_messages > 0)
        return pl_rpc_refuse(rpc, GRPC_STATUS_INVALID_ARGUMENT,
                             "there is both a batch and a single prompt; set exactly one of %s", all_choices);
    pl_native_prompts given = {.items = in->prompts,
                               .count = in->n_prompts,
                               .chat_options = in->chat_options,
                               .choices = "prompt, prompt_token_ids and messages in each of prompts"};
    return pl_native_read_prompts(rpc, given, out, held);
}

static void submit(pl_rpc *rpc, const generate_request *in, pl_request *request) {
    pl_status st = {0};
    pl_generate_state *g = pl_rpc_state(rpc);
    if (request->tool_use.count > 0) g->call_id_seed = pl_call_id_seed();
    if (pl_native_read_sampling(&in->base, &request->sampling, pl_rpc_scratch(rpc), &st) &&
        pl_native_read_constraint(in->constraint, &request->constraint, pl_rpc_scratch(rpc), &st))
        g->call = pl_engine_submit(pl_rpc_engine(rpc), request, pl_rpc_wake, rpc, &st);
    if (!g->call) pl_rpc_fail(rpc, &st);
}

void pl_native_generate(pl_rpc *rpc, const void *message) {
    const generate_request *in = message;
    pl_request request = pl_engine_defaults(pl_rpc_engine(rpc));
    request.tenant = pl_rpc_tenant(rpc);
    request.suffix = pl_field_text(in->suffix);
    if (PL_HAS(in, add_special_tokens)) request.add_special_tokens = in->add_special_tokens;
    json_t *held = NULL;
    if (pl_native_check_model(rpc, in->model) && read_prompts(rpc, in, &request, &held))
        submit(rpc, in, &request);
    json_decref(held);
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

/* Puts a part's text at the end of a field. A field of one part borrows it. */
static bool extend(pl_rpc *rpc, ProtobufCBinaryData *field, pl_slice text) {
    if (field->len == 0) {
        *field = pl_text_field(text);
        return true;
    }
    uint8_t *joined = pl_rpc_take(rpc, field->len + text.size, 1);
    if (!joined) return false;
    memcpy(joined, field->data, field->len);
    memcpy(joined + field->len, text.data, text.size);
    *field = (ProtobufCBinaryData){.len = field->len + text.size, .data = joined};
    return true;
}

/* A reply has one piece for each call that it touches. */
static Plimsoll__V1__ToolCallPiece *piece_of(generate_reply *out, uint32_t call) {
    if (out->n_tool_calls == 0 || out->tool_calls[out->n_tool_calls - 1]->index != call)
        out->tool_calls[out->n_tool_calls++]->index = call;
    return out->tool_calls[out->n_tool_calls - 1];
}

static bool begin_call(pl_rpc *rpc, generate_reply *out, const pl_reply_part *part) {
    const pl_generate_state *g = pl_rpc_state(rpc);
    pl_call_id *id = pl_rpc_take(rpc, 1, sizeof *id);
    if (!id) return false;
    *id = pl_make_call_id("call_", g->call_id_seed, out->index, part->call);
    Plimsoll__V1__ToolCallPiece *piece = piece_of(out, part->call);
    piece->id = pl_string_field(id->text);
    piece->name = pl_text_field(part->text);
    return true;
}

static bool describe_parts(pl_rpc *rpc, const pl_reply *reply, generate_reply *out) {
    out->tool_calls =
        pl_rpc_take_messages(rpc, &plimsoll__v1__tool_call_piece__descriptor, reply->part_count);
    bool ok = out->tool_calls != NULL;
    for (size_t i = 0; ok && i < reply->part_count; i++) {
        const pl_reply_part *part = &reply->parts[i];
        switch (part->kind) {
        case PL_CONTENT_PART: ok = extend(rpc, &out->text, part->text); break;
        case PL_REASONING_PART: ok = extend(rpc, &out->reasoning, part->text); break;
        case PL_CALL_PART: ok = begin_call(rpc, out, part); break;
        case PL_ARGUMENTS_PART: ok = extend(rpc, &piece_of(out, part->call)->arguments, part->text); break;
        }
    }
    return ok;
}

/* Only a request with tools gets calls, so no other sees the third reason. */
static const char *finish_reason(const pl_reply *reply) {
    return reply->finish == PL_FINISH_STOP && reply->calls > 0 ? "tool_calls" : pl_finish_name(reply->finish);
}

static void send_reply(pl_rpc *rpc, const pl_reply *reply) {
    generate_reply out = PLIMSOLL__V1__GENERATE_REPLY__INIT;
    out.index = reply->index;
    out.text = pl_text_field(reply->text);
    if (!describe_parts(rpc, reply, &out)) return;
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
        usage.reasoning_tokens = reply->reasoning_tokens;
        out.usage = &usage;
        out.finish_reason = pl_string_field(finish_reason(reply));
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
