/* chat.c: from ChatMessage and ChatOptions to the fields that conversation.h reads. */
#include "coordinator/api/native/chat.h"

#include "coordinator/api/conversation.h"
#include "coordinator/api/native/request.h"
#include "coordinator/api/native/tree.h"

static void set_string(pl_tree_builder *b, json_t *object, const char *key, const char *name,
                       ProtobufCBinaryData field) {
    pl_tree_set(b, object, key, pl_tree_string(b, name, field));
}

/* Templates test whether a key is there, so an empty field gets none. */
static void set_if_given(pl_tree_builder *b, json_t *object, const char *key, const char *name,
                         ProtobufCBinaryData field) {
    if (field.len > 0) set_string(b, object, key, name, field);
}

/* Makes `object` {"type": "function", "function": {"name": name}}, and returns the inner object. */
static json_t *set_function(pl_tree_builder *b, json_t *object, ProtobufCBinaryData name) {
    set_string(b, object, "type", "a type", pl_string_field("function"));
    json_t *function = pl_tree_set(b, object, "function", pl_tree_object(b));
    set_string(b, function, "name", "a tool's name", name);
    return function;
}

/* The options */

static void add_tool(pl_tree_builder *b, json_t *tools, const Plimsoll__V1__Tool *given) {
    json_t *function = set_function(b, pl_tree_append(b, tools, pl_tree_object(b)), given->name);
    set_if_given(b, function, "description", "a tool's description", given->description);
    if (given->parameters.len > 0)
        pl_tree_set(b, function, "parameters", pl_tree_parse(b, "a tool's parameters", given->parameters));
    if (given->strict) pl_tree_set(b, function, "strict", json_true());
}

static void set_tool_choice(pl_tree_builder *b, json_t *fields, const Plimsoll__V1__ToolChoice *given) {
    static const char *const modes[] = {
        [PLIMSOLL__V1__TOOL_CHOICE__MODE__MODE_UNSPECIFIED] = "auto",
        [PLIMSOLL__V1__TOOL_CHOICE__MODE__MODE_AUTO] = "auto",
        [PLIMSOLL__V1__TOOL_CHOICE__MODE__MODE_NONE] = "none",
        [PLIMSOLL__V1__TOOL_CHOICE__MODE__MODE_REQUIRED] = "required",
    };
    if (given->choice_case == PLIMSOLL__V1__TOOL_CHOICE__CHOICE_NAME) {
        set_function(b, pl_tree_set(b, fields, "tool_choice", pl_tree_object(b)), given->name);
    } else if (given->choice_case == PLIMSOLL__V1__TOOL_CHOICE__CHOICE_MODE) {
        if ((size_t)given->mode < PL_COUNT(modes))
            set_string(b, fields, "tool_choice", "a mode", pl_string_field(modes[given->mode]));
        else if (b->st->code == PL_OK)
            pl_fail(b->st, PL_INVALID,
                    "this server's ToolChoice has no mode %d; use another, or upgrade the server",
                    (int)given->mode);
    }
}

static void set_options(pl_tree_builder *b, json_t *fields, const Plimsoll__V1__ChatOptions *given) {
    json_t *tools = given->n_tools > 0 ? pl_tree_set(b, fields, "tools", pl_tree_array(b)) : NULL;
    for (size_t i = 0; i < given->n_tools && b->st->code == PL_OK; i++) {
        add_tool(b, tools, given->tools[i]);
        if (b->st->code != PL_OK) pl_while(b->st, "reading the tool at index %zu", i);
    }
    if (given->tool_choice) set_tool_choice(b, fields, given->tool_choice);
    if (PL_HAS(given, parallel_tool_calls))
        pl_tree_set(b, fields, "parallel_tool_calls", json_boolean(given->parallel_tool_calls));
    set_if_given(b, fields, "reasoning_effort", "reasoning_effort", given->reasoning_effort);
    if (PL_HAS(given, thinking_token_budget))
        pl_tree_set(b, fields, "thinking_token_budget", json_integer(given->thinking_token_budget));
    if (given->chat_template_kwargs.len > 0)
        pl_tree_set(b, fields, "chat_template_kwargs",
                    pl_tree_parse(b, "chat_template_kwargs", given->chat_template_kwargs));
    if (given->continue_final_message) pl_tree_set(b, fields, "continue_final_message", json_true());
}

json_t *pl_native_read_chat_options(const Plimsoll__V1__ChatOptions *options, pl_scratch *scratch,
                                    pl_status *st) {
    pl_tree_builder b = {.scratch = scratch, .st = st};
    json_t *fields = pl_tree_object(&b);
    if (options) set_options(&b, fields, options);
    if (st->code == PL_OK) return fields;
    json_decref(fields);
    return NULL;
}

/* The messages */

bool pl_native_is_plain_chat(const Plimsoll__V1__Prompt *given) {
    for (size_t i = 0; i < given->n_messages; i++) {
        const Plimsoll__V1__ChatMessage *m = given->messages[i];
        if (m->reasoning.len > 0 || m->n_tool_calls > 0 || m->tool_call_id.len > 0) return false;
    }
    return true;
}

/* Arguments that are not JSON may be the model's own, cut short, so they are passed on as they are. */
static void add_call(pl_tree_builder *b, json_t *calls, const Plimsoll__V1__ToolCall *given) {
    json_t *call = pl_tree_append(b, calls, pl_tree_object(b));
    set_if_given(b, call, "id", "a call's id", given->id);
    json_t *function = set_function(b, call, given->name);
    pl_tree_set(b, function, "arguments",
                given->arguments.len > 0 ? pl_tree_parse_or_string(b, "a call's arguments", given->arguments)
                                         : pl_tree_object(b));
}

static void add_message(pl_tree_builder *b, json_t *messages, const Plimsoll__V1__ChatMessage *given) {
    json_t *message = pl_tree_append(b, messages, pl_tree_object(b));
    set_string(b, message, "role", "a message's role", given->role);
    set_string(b, message, "content", "a message's content", given->content);
    set_if_given(b, message, "reasoning", "a message's reasoning", given->reasoning);
    set_if_given(b, message, "tool_call_id", "a message's tool_call_id", given->tool_call_id);
    json_t *calls = given->n_tool_calls > 0 ? pl_tree_set(b, message, "tool_calls", pl_tree_array(b)) : NULL;
    for (size_t i = 0; i < given->n_tool_calls && b->st->code == PL_OK; i++)
        add_call(b, calls, given->tool_calls[i]);
}

bool pl_native_read_chat(pl_engine *engine, json_t *fields, const Plimsoll__V1__Prompt *given,
                         pl_prompt *prompt, pl_request *request, pl_scratch *scratch, pl_status *st) {
    pl_tree_builder b = {.scratch = scratch, .st = st};
    json_t *messages = pl_tree_set(&b, fields, "messages", pl_tree_array(&b));
    for (size_t i = 0; i < given->n_messages && st->code == PL_OK; i++)
        add_message(&b, messages, given->messages[i]);

    /* The reader makes a request of this chat alone. */
    pl_request alone = *request;
    pl_conversation c = {0};
    pl_form f = pl_form_open(fields, false, scratch, st);
    if (pl_form_ok(&f)) pl_read_chat(&f, engine, &c, &alone);
    pl_form_close(&f);
    alone.prompts = request->prompts;
    alone.prompt_count = request->prompt_count;
    *request = alone;

    json_object_del(fields, "messages");
    *prompt = c.prompt;
    prompt->text = pl_tree_settle(&b, &c.text);
    return st->code == PL_OK;
}
