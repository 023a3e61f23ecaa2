/* prompts.c: a request's prompts. They are texts, but MLServer's pipeline also takes a chat, as a list of
 * messages, and then gives the whole conversation back. */
#include "coordinator/api/open_inference/inference.h"
#include "coordinator/api/openai/conversation.h"
#include "coordinator/text/folder.h"
#include "coordinator/api/json_text.h"

/* The conversation as JSON, up to where the answer's text goes. */
static void write_history(json_t *messages, bool continues, pl_buffer *out) {
    size_t whole = json_array_size(messages) - continues;
    pl_buffer_append_text(out, "[");
    for (size_t i = 0; i < whole; i++) {
        pl_put_tree(out, json_incref(json_array_get(messages, i)));
        pl_buffer_append_text(out, ", ");
    }
    const json_t *last = continues ? json_array_get(messages, whole) : NULL;
    pl_buffer_append_text(out, "{\"role\": ");
    pl_put_string(out, last ? pl_slice_of_json(json_object_get(last, "role")) : pl_slice_of("assistant"));
    pl_buffer_append_text(out, ", \"content\": \"");
    pl_put_escaped(out, pl_slice_of_json(json_object_get(last, "content")));
}

/* As in the pipeline, a last message of the assistant's is continued unless the request says otherwise. */
static void read_chat(pl_inference *i, pl_form *f, json_t *messages, pl_request *r, pl_prompt *prompt,
                      pl_buffer *text) {
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    bool continues = pl_slice_is(pl_slice_of_json(json_object_get(last, "role")), "assistant");
    pl_form_flag(f, "continue_final_message", &continues);
    if (!pl_form_supply(f, "messages", messages) ||
        !pl_form_supply(f, "continue_final_message", json_boolean(continues)))
        return;
    pl_conversation c = pl_read_conversation(f, i->engine, NULL);
    *prompt = c.prompt;
    *text = c.text;
    r->add_special_tokens = false;
    bool returns_history = r->echo && !i->stream;
    if (returns_history && c.text.size >= PL_MAX_REPLY_BYTES)
        pl_form_refuse(f, "return_full_text", "false for a chat that is too long for one reply");
    if (pl_form_ok(f) && returns_history) write_history(messages, continues, &i->history);
    if (i->history.failed) pl_fail_memory(f->st);
    r->echo = false;
}

void pl_inference_read_prompts(pl_inference *i, pl_form *f, pl_request *r, pl_buffer *chat_text) {
    const char *name = i->dialect == PL_MLSERVER_DIALECT ? pl_find_pipeline_input(f->unread) : "text_input";
    json_t *given = name ? pl_form_value(f, name) : NULL;
    if (!given) {
        pl_form_refuse(f, "the input text_input (or MLServer's args, array_inputs or text_inputs)", "given");
        return;
    }
    bool is_chat = i->dialect == PL_MLSERVER_DIALECT && json_is_object(json_array_get(given, 0));
    bool is_list = json_is_array(given) && !is_chat;
    r->prompt_count = is_list ? json_array_size(given) : 1;
    /* The elements of `args` are the pipeline's arguments, so there a list of one is just a text. */
    i->list_for_each_prompt = is_list && (r->prompt_count > 1 || strcmp(name, "args") != 0);
    pl_prompt *prompts = pl_form_take(f, r->prompt_count, sizeof *prompts);
    r->prompts = prompts;
    if (prompts && is_chat) read_chat(i, f, given, r, prompts, chat_text);
    for (size_t k = 0; prompts && !is_chat && k < r->prompt_count; k++) {
        const json_t *text = is_list ? json_array_get(given, k) : given;
        if (!json_is_string(text)) pl_form_refuse(f, name, "a string or a list of strings");
        prompts[k] = (pl_prompt){.kind = PL_PROMPT_TEXT, .text = pl_slice_of_json(text)};
    }
}
