/* conversation.c: puts a chat's messages, tools and variables together as a prompt, and reads what the chat
 * asks of its answer. */
#include "coordinator/api/conversation.h"

#include "coordinator/api/chat_messages.h"
#include "coordinator/api/constraint.h"
#include "coordinator/api/tools.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/util/json.h"
#include "coordinator/util/json_writer.h"

/* Returns a new reference, or NULL if there are none. */
static json_t *read_variables(pl_form *f) {
    json_t *given = pl_form_value(f, "chat_template_kwargs"), *documents = pl_form_value(f, "documents");
    if (given && !json_is_object(given)) pl_form_refuse(f, "chat_template_kwargs", "an object");
    if (documents && !json_is_array(documents)) pl_form_refuse(f, "documents", "a list");
    if (!documents || !pl_form_ok(f)) return json_incref(given);
    json_t *variables = given ? json_incref(given) : json_object();
    if (json_object_set(variables, "documents", documents) != 0) pl_fail_memory(f->st);
    return variables;
}

static pl_effort read_effort(pl_form *f) {
    pl_slice word = {"", 0};
    pl_form_text(f, "reasoning_effort", &word);
    pl_effort effort = pl_effort_named(word);
    if (word.size > 0 && effort == PL_EFFORT_UNSET)
        pl_form_refuse(f, "reasoning_effort", "none, minimal, low, medium, high, xhigh or max");
    return effort;
}

/* `chat` holds references to its tools and variables, which release_chat gives up. */
static pl_chat read_chat(pl_form *f, pl_tool_use *use, pl_conversation *c) {
    pl_chat chat = {.messages = pl_read_messages(f)};
    chat.tools = pl_read_tools(f, use, &c->as_function_call);
    chat.variables = read_variables(f);
    chat.reasoning_effort = read_effort(f);
    pl_form_flag(f, "continue_final_message", &chat.continue_final_message);
    chat.add_generation_prompt = !chat.continue_final_message;
    pl_form_flag(f, "add_generation_prompt", &chat.add_generation_prompt);
    pl_form_flag(f, "add_special_tokens", &c->add_special_tokens);
    if (chat.continue_final_message && chat.add_generation_prompt)
        pl_form_refuse(f, "add_generation_prompt", "false with continue_final_message");
    return chat;
}

static void release_chat(const pl_chat *chat) {
    json_decref((json_t *)chat->tools);
    json_decref((json_t *)chat->variables);
}

static void make_prompt(pl_form *f, const pl_chat *chat, pl_conversation *c) {
    if (pl_form_ok(f)) pl_json_put_tree(&(pl_json_writer){.out = &c->text}, NULL, pl_chat_to_json(chat));
    if (c->text.failed) pl_fail_memory(f->st);

    const json_t *last = json_array_get(chat->messages, json_array_size(chat->messages) - 1);
    if (!chat->add_generation_prompt ||
        pl_slice_is(pl_slice_of_json(json_object_get(last, "role")), "assistant"))
        c->own_content = pl_slice_of_json(json_object_get(last, "content"));
    c->prompt = (pl_prompt){.kind = PL_PROMPT_CONVERSATION,
                            .opens_message = !chat->continue_final_message || c->own_content.size == 0,
                            .text = pl_slice_of_buffer(&c->text)};
}

pl_conversation pl_read_conversation(pl_form *f) {
    pl_conversation c = {0};
    pl_chat chat = read_chat(f, NULL, &c);
    make_prompt(f, &chat, &c);
    release_chat(&chat);
    return c;
}

/* A request's own budget replaces the one that its effort implies, but does not switch thinking back on. */
static void read_thinking_budget(pl_form *f, pl_engine *engine, const pl_chat *chat, pl_request *r) {
    const pl_chat_template *template = pl_engine_chat_template(engine);
    bool reasons = template && pl_engine_abilities(engine).reasoning;
    int64_t implied = reasons ? pl_chat_template_thinking_limit(template, chat) : -1, budget = implied;
    if (pl_form_integer(f, "thinking_token_budget", &budget) && budget < -1)
        pl_form_refuse(f, "thinking_token_budget", "0 or more, or -1 for no limit");
    r->has_thinking_budget = implied == 0 || budget >= 0;
    r->thinking_budget = implied == 0 ? 0 : PL_MAX(budget, 0);
}

void pl_read_chat(pl_form *f, pl_engine *engine, pl_conversation *c, pl_request *r) {
    *c = (pl_conversation){0};
    pl_chat chat = read_chat(f, &r->tool_use, c);
    make_prompt(f, &chat, c);
    read_thinking_budget(f, engine, &chat, r);
    release_chat(&chat);
    pl_read_constraint(f, &r->constraint);
    bool includes_reasoning = true;
    pl_form_flag(f, "include_reasoning", &includes_reasoning);
    c->hides_reasoning = !includes_reasoning;
    r->prompts = &c->prompt;
    r->prompt_count = 1;
    r->add_special_tokens = c->add_special_tokens;
    r->splits_reply = true;
}
