/* prompts.c: reads texts or a chat from the inputs, and keeps a chat's history for the reply. */
#include "coordinator/api/open_inference/prompts.h"

#include "coordinator/api/conversation.h"
#include "coordinator/text/folder.h"

static void begin_history(pl_v2_history *history, json_t *messages, bool continues) {
    pl_json_writer *w = &history->writer;
    *w = (pl_json_writer){.out = &history->json, .spaced = true};
    size_t finished = json_array_size(messages) - continues;
    pl_json_begin_object(w, NULL);
    pl_json_begin_array(w, "generated_text");
    for (size_t i = 0; i < finished; i++) pl_json_put_tree(w, NULL, json_incref(json_array_get(messages, i)));
    const json_t *last = continues ? json_array_get(messages, finished) : NULL;
    pl_json_begin_object(w, NULL);
    pl_json_put_string(w, "role",
                       last ? pl_slice_of_json(json_object_get(last, "role")) : pl_slice_of("assistant"));
    pl_json_begin_string(w, "content");
    pl_json_extend_string(w, pl_slice_of_json(json_object_get(last, "content")));
}

void pl_v2_history_complete(const pl_v2_history *history, pl_slice answer, pl_buffer *out) {
    pl_buffer_append_slice(out, pl_slice_of_buffer(&history->json));
    pl_json_writer w = history->writer;
    w.out = out;
    pl_json_extend_string(&w, answer);
    pl_json_end_string(&w);
    pl_json_end_object(&w);
    pl_json_end_array(&w);
    pl_json_end_object(&w);
}

/* As in the pipeline, a last message of the assistant's is continued unless the request says otherwise. */
static void read_chat(pl_inference *inference, pl_form *f, json_t *messages, pl_request *r, pl_prompt *prompt,
                      pl_buffer *text) {
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    bool continues = pl_slice_is(pl_slice_of_json(json_object_get(last, "role")), "assistant");
    pl_form_flag(f, "continue_final_message", &continues);
    if (!pl_form_supply(f, "messages", messages) ||
        !pl_form_supply(f, "continue_final_message", json_boolean(continues)))
        return;
    pl_conversation c = pl_read_conversation(f);
    *prompt = c.prompt;
    *text = c.text;
    r->add_special_tokens = false;
    bool returns_history = r->echo && !inference->stream;
    if (returns_history && c.text.size >= PL_MAX_REPLY_BYTES)
        pl_form_refuse(f, "return_full_text", "false for a chat that is too long for one reply");
    if (pl_form_ok(f) && returns_history) begin_history(&inference->history, messages, continues);
    if (inference->history.json.failed) pl_fail_memory(f->st);
    r->echo = false;
}

void pl_v2_read_prompts(pl_inference *inference, pl_form *f, pl_request *r, pl_buffer *chat_text) {
    const char *name =
        inference->dialect == PL_MLSERVER_DIALECT ? pl_v2_find_pipeline_input(f->unread) : "text_input";
    json_t *given = name ? pl_form_value(f, name) : NULL;
    if (!given) {
        pl_form_refuse(f, "the input text_input (or MLServer's args, array_inputs or text_inputs)", "given");
        return;
    }
    bool is_chat = inference->dialect == PL_MLSERVER_DIALECT && json_is_object(json_array_get(given, 0));
    bool is_list = json_is_array(given) && !is_chat;
    r->prompt_count = is_list ? json_array_size(given) : 1;
    /* The elements of `args` are the pipeline's arguments, so there a list of one is just a text. */
    inference->list_for_each_prompt = is_list && (r->prompt_count > 1 || strcmp(name, "args") != 0);
    pl_prompt *prompts = pl_form_take(f, r->prompt_count, sizeof *prompts);
    r->prompts = prompts;
    if (prompts && is_chat) read_chat(inference, f, given, r, prompts, chat_text);
    for (size_t k = 0; prompts && !is_chat && k < r->prompt_count; k++) {
        const json_t *text = is_list ? json_array_get(given, k) : given;
        if (!json_is_string(text)) pl_form_refuse(f, name, "a string or a list of strings");
        prompts[k] = (pl_prompt){.kind = PL_PROMPT_TEXT, .text = pl_slice_of_json(text)};
    }
}
