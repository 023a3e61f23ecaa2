/* tokenize.c: the methods Tokenize and Detokenize. */
#include "coordinator/api/native/methods.h"
#include "coordinator/api/native/request.h"

void pl_native_tokenize(pl_rpc *rpc, const void *message) {
    const Plimsoll__V1__TokenizeRequest *request = message;
    Plimsoll__V1__Prompt given = PL_PROMPT_FIELDS(request);
    pl_prompt prompt;
    if (!pl_native_check_model(rpc, request->model) ||
        !pl_native_read_prompt(rpc, &given, "prompt and messages", &prompt))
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
