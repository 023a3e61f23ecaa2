/* request.c: from a request's model and prompt to the engine's. */
#include "coordinator/api/native/request.h"

bool pl_native_check_model(pl_rpc *rpc, ProtobufCBinaryData name) {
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

bool pl_native_read_prompt(pl_rpc *rpc, const Plimsoll__V1__Prompt *given, const char *choices,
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
