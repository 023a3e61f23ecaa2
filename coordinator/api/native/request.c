/* request.c: from a request's model and prompts to the engine's. */
#include "coordinator/api/native/request.h"

#include "coordinator/api/native/chat.h"

bool pl_native_check_model(pl_rpc *rpc, ProtobufCBinaryData name) {
    pl_status st = {0};
    return pl_frontend_find_model(pl_rpc_frontend(rpc), pl_field_text(name), &st) ||
           pl_rpc_refuse(rpc, GRPC_STATUS_NOT_FOUND, "%s", st.text);
}

const pl_plan *pl_native_loaded_plan(pl_rpc *rpc) {
    const pl_plan *plan = pl_engine_plan(pl_rpc_engine(rpc));
    if (!plan)
        pl_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, "the model is still loading; retry once it is ready");
    return plan;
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

static bool check_one_kind(pl_rpc *rpc, const Plimsoll__V1__Prompt *given, const char *choices) {
    int kinds = PL_HAS(given, prompt) + (given->n_prompt_token_ids > 0) + (given->n_messages > 0);
    return kinds == 1 ||
           pl_rpc_refuse(rpc, GRPC_STATUS_INVALID_ARGUMENT, "%s; set exactly one of %s",
                         kinds == 0 ? "there is no prompt" : "a prompt is given in more than one way",
                         choices);
}

static bool read_plain_prompt(pl_rpc *rpc, const Plimsoll__V1__Prompt *given, pl_prompt *prompt) {
    if (given->n_messages > 0) return read_messages(rpc, given, prompt);
    if (PL_HAS(given, prompt)) {
        *prompt = (pl_prompt){.kind = PL_PROMPT_TEXT, .text = pl_field_text(given->prompt)};
    } else {
        *prompt = (pl_prompt){
            .kind = PL_PROMPT_TOKENS, .tokens = given->prompt_token_ids, .count = given->n_prompt_token_ids};
    }
    return true;
}

static bool read_conversations(pl_rpc *rpc, pl_native_prompts given, pl_prompt *prompts, pl_request *request,
                               json_t **fields) {
    pl_engine *engine = pl_rpc_engine(rpc);
    pl_status st = {0};
    /* What a chat may hold depends on the model, so it must have been loaded. */
    if (pl_engine_is_serving(engine, &st))
        *fields = pl_native_read_chat_options(given.chat_options, pl_rpc_scratch(rpc), &st);
    for (size_t i = 0; i < given.count && st.code == PL_OK; i++)
        if (!pl_native_read_chat(engine, *fields, given.items[i], &prompts[i], request, pl_rpc_scratch(rpc),
                                 &st) &&
            given.count > 1)
            pl_while(&st, "reading the batch's prompt at index %zu", i);
    return st.code == PL_OK || pl_rpc_fail(rpc, &st);
}

bool pl_native_read_prompts(pl_rpc *rpc, pl_native_prompts given, pl_request *request, json_t **held) {
    bool all_chats = true, plain = !given.chat_options;
    for (size_t i = 0; i < given.count; i++) {
        if (!check_one_kind(rpc, given.items[i], given.choices)) return false;
        all_chats &= given.items[i]->n_messages > 0;
        plain &= pl_native_is_plain_chat(given.items[i]);
    }
    if (!plain && !all_chats)
        return pl_rpc_refuse(
            rpc, GRPC_STATUS_INVALID_ARGUMENT,
            "chat_options, and messages with reasoning, calls or results, need every prompt to be "
            "messages; send other prompts in a request of their own");
    pl_prompt *prompts = pl_rpc_take(rpc, given.count, sizeof *prompts);
    if (!prompts) return false;
    request->prompts = prompts;
    request->prompt_count = given.count;
    request->splits_reply = all_chats;
    /* The server's own defaults may limit thinking, which the reader of conversations sees to. */
    if (!plain || (all_chats && pl_engine_abilities(pl_rpc_engine(rpc)).reasoning))
        return read_conversations(rpc, given, prompts, request, held);
    for (size_t i = 0; i < given.count; i++)
        if (!read_plain_prompt(rpc, given.items[i], &prompts[i])) return false;
    return true;
}
