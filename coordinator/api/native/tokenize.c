/* tokenize.c: the methods Tokenize and Detokenize. */
#include "coordinator/api/native/methods.h"
#include "coordinator/api/native/request.h"

static void send_tokens(pl_rpc *rpc, const pl_request *request) {
    pl_status st = {0};
    pl_buffer tokens = {0};
    if (pl_engine_tokenize(pl_rpc_engine(rpc), request->prompts, request->add_special_tokens, &tokens, &st)) {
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

void pl_native_tokenize(pl_rpc *rpc, const void *message) {
    const Plimsoll__V1__TokenizeRequest *in = message;
    Plimsoll__V1__Prompt only = PL_PROMPT_FIELDS(in), *items = &only;
    pl_native_prompts given = {
        .items = &items, .count = 1, .chat_options = in->chat_options, .choices = "prompt and messages"};
    pl_request request = pl_request_defaults();
    if (PL_HAS(in, add_special_tokens)) request.add_special_tokens = in->add_special_tokens;
    json_t *held = NULL;
    if (pl_native_check_model(rpc, in->model) && pl_native_read_prompts(rpc, given, &request, &held))
        send_tokens(rpc, &request);
    json_decref(held);
}

void pl_native_detokenize(pl_rpc *rpc, const void *message) {
    const Plimsoll__V1__DetokenizeRequest *request = message;
    if (!pl_native_check_model(rpc, request->model)) return;
    pl_status st = {0};
    pl_buffer text = {0};
    if (pl_frontend_detokenize(pl_rpc_frontend(rpc), request->token_ids, request->n_token_ids,
                               request->skip_special_tokens, &text, &st)) {
        Plimsoll__V1__DetokenizeReply reply = PLIMSOLL__V1__DETOKENIZE_REPLY__INIT;
        reply.text = pl_text_field((pl_slice){text.data, text.size});
        pl_rpc_reply(rpc, &reply.base);
    } else {
        pl_rpc_fail(rpc, &st);
    }
    pl_buffer_free(&text);
}
