/* conversation.c: the request's own tree is changed in place, so that a long chat is not copied. */
#include "coordinator/api/openai/conversation.h"

#include <stdio.h>

#include "common/base/json_request.h"
#include "coordinator/api/json_text.h"
#include "coordinator/text/folder.h"

#define MAX_TOOL_NAME_BYTES 96

static pl_text member_text(const json_t *object, const char *name) {
    return pl_slice_of_json(json_object_get(object, name));
}

static bool set_member(pl_form *f, json_t *object, const char *name, json_t *value) {
    return json_object_set_new(object, name, value) == 0 || pl_fail_memory(f->st);
}

/* As in vLLM, text parts are joined by line breaks. */
static bool join_parts(pl_form *f, json_t *message, const json_t *parts) {
    pl_buffer text = {0};
    for (size_t i = 0; i < json_array_size(parts) && pl_form_ok(f); i++) {
        const json_t *part = json_array_get(parts, i);
        const json_t *content = json_is_string(part) ? part : json_object_get(part, "text");
        if (!json_is_string(content))
            pl_fail(f->st, PL_INVALID, "a message has a part of type \"%.*s\", but only text is supported",
                    PL_QUOTE(member_text(part, "type")));
        if (i > 0) pl_buffer_append_text(&text, "\n");
        pl_buffer_append_slice(&text, pl_slice_of_json(content));
    }
    bool ok = pl_form_ok(f) &&
              set_member(f, message, "content",
                         text.failed ? NULL : json_stringn_nocheck(pl_buffer_text(&text), text.size));
    pl_buffer_free(&text);
    return ok;
}

/* Clients send a call's arguments as JSON text, and templates expect the object. Text that is not JSON stays
 * as it is: it may be the model's own, cut short. */
static bool parse_arguments(pl_form *f, const json_t *calls, size_t *room_bytes) {
    if (!json_is_array(calls)) return pl_form_refuse(f, "a message's tool_calls", "a list");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = json_object_get(json_array_get(calls, i), "function");
        if (!json_is_object(function))
            return pl_form_refuse(f, "each of a message's tool_calls", "an object with a function");
        if (!json_is_string(json_object_get(function, "arguments"))) continue;
        pl_text text = member_text(function, "arguments");
        if (text.size == 0) text = pl_slice_of("{}");
        pl_json_tree tree = pl_json_build_request(text.data, text.size, *room_bytes, "", &(pl_status){0});
        if (tree.outcome == PL_JSON_NO_MEMORY) return pl_fail_memory(f->st);
        if (tree.outcome == PL_JSON_TOO_LARGE)
            return pl_form_refuse(f, "the arguments of the conversation's tool calls", "smaller");
        if (!tree.root) continue;
        *room_bytes = pl_sub(*room_bytes, tree.bytes);
        if (!set_member(f, function, "arguments", tree.root)) return false;
    }
    return true;
}

static bool read_message(pl_form *f, json_t *message, size_t *room_bytes) {
    if (!json_is_string(json_object_get(message, "role")))
        return pl_form_refuse(f, "each of messages", "an object with a role and a content");
    if (pl_slice_is(member_text(message, "role"), "developer") &&
        !set_member(f, message, "role", json_string("system")))
        return false;

    const json_t *calls = json_object_get(message, "tool_calls");
    if (calls && !json_is_null(calls) && !parse_arguments(f, calls, room_bytes)) return false;
    if (json_array_size(calls) == 0) json_object_del(message, "tool_calls"); /* templates test for the key */

    const json_t *content = json_object_get(message, "content");
    if (!content || json_is_null(content) || json_is_array(content)) return join_parts(f, message, content);
    return json_is_string(content) ||
           pl_form_refuse(f, "a message's content", "a string or a list of text parts");
}

static json_t *read_messages(pl_form *f) {
    json_t *messages = pl_form_value(f, "messages");
    size_t count = json_array_size(messages), room_bytes = f->scratch->limit_bytes / 2;
    if (count == 0) pl_form_refuse(f, "messages", "a list of at least one message");
    if (count > PL_MAX_MESSAGES)
        pl_fail(f->st, PL_INVALID, "messages has %zu entries, but may have at most %d", count,
                PL_MAX_MESSAGES);
    for (size_t i = 0; i < count && pl_form_ok(f); i++)
        read_message(f, json_array_get(messages, i), &room_bytes);
    return messages;
}

static pl_text tool_name(const json_t *tool) {
    return member_text(json_object_get(tool, "function"), "name");
}

static json_t *read_tools(pl_form *f, pl_tool_format format) {
    json_t *tools = pl_form_value(f, "tools");
    if (tools && !json_is_array(tools)) pl_form_refuse(f, "tools", "a list");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (tool_name(tool).size == 0) pl_form_refuse(f, "each of tools", "a function with a name");
        if (json_is_true(json_object_get(json_object_get(tool, "function"), "strict")))
            pl_form_refuse(f, "a tool's strict", "false, since arguments are not held to their schema");
    }
    if (json_array_size(tools) > 0 && format == PL_NO_TOOLS && pl_form_ok(f))
        pl_fail(f->st, PL_INVALID,
                "tools are not supported with this model, whose chat template uses neither the Hermes nor "
                "the Llama 3 "
                "format; leave them out, or start the server with --chat-template and --tool-call-parser");
    return json_array_size(tools) > 0 ? tools : NULL;
}

static bool is_listed(const json_t *tools, pl_text name) {
    bool listed = false;
    for (size_t i = 0; i < json_array_size(tools); i++)
        listed |= pl_slice_equal(tool_name(json_array_get(tools, i)), name);
    for (size_t i = 0; i < name.size; i++)
        listed &= (uint8_t)name.data[i] >= ' ' && name.data[i] != '"' && name.data[i] != '\\';
    return listed && name.size <= MAX_TOOL_NAME_BYTES;
}

/* A call is forced by writing its start for the model. */
static void read_tool_choice(pl_form *f, const json_t *tools, pl_tool_format format, pl_answer_tools *out) {
    bool parallel = true;
    pl_form_flag(f, "parallel_tool_calls", &parallel);
    const json_t *choice = pl_form_value(f, "tool_choice");
    pl_text word = pl_slice_of_json(choice), name = tool_name(choice);
    *out = (pl_answer_tools){.format = tools && !pl_slice_is(word, "none") ? format : PL_NO_TOOLS,
                             .only_first = !parallel || name.size > 0};
    if (!choice || pl_slice_is(word, "none") || pl_slice_is(word, "auto")) return;
    if (!tools || !(pl_slice_is(word, "required") || is_listed(tools, name))) {
        pl_form_refuse(f, "tool_choice", "none, auto, or with tools, required or one of their functions");
        return;
    }
    pl_buffer opening = {0};
    pl_tool_call_opening(format, name, &opening);
    snprintf(out->opening, sizeof out->opening, "%s", pl_buffer_text(&opening));
    if (opening.failed) pl_fail_memory(f->st);
    pl_buffer_free(&opening);
}

pl_prompt pl_read_conversation(pl_form *f, pl_engine *engine, pl_answer_tools *tools, pl_buffer *text) {
    json_t *messages = read_messages(f), *offered = read_tools(f, pl_engine_tool_format(engine));
    if (tools) read_tool_choice(f, offered, pl_engine_tool_format(engine), tools);
    json_t *variables = pl_form_value(f, "chat_template_kwargs");
    if (variables && !json_is_object(variables)) pl_form_refuse(f, "chat_template_kwargs", "an object");

    bool continues = false, adds_special_tokens = false;
    pl_form_flag(f, "continue_final_message", &continues);
    bool prompts = !continues;
    pl_form_flag(f, "add_generation_prompt", &prompts);
    pl_form_flag(f, "add_special_tokens", &adds_special_tokens);
    if (continues && prompts) pl_form_refuse(f, "add_generation_prompt", "false with continue_final_message");
    if (adds_special_tokens)
        pl_form_refuse(f, "add_special_tokens",
                       "false with messages, since the chat template writes its own");

    if (pl_form_ok(f))
        pl_put_tree(text,
                    json_pack("{sO sO* sO* sb sb ss}", "messages", messages, "tools", offered, "variables",
                              variables, "add_generation_prompt", prompts, "continue_final_message",
                              continues, "opening", tools ? tools->opening : ""));
    if (text->failed) pl_fail_memory(f->st);
    return (pl_prompt){.kind = PL_PROMPT_CONVERSATION, .text = pl_slice_of_buffer(text)};
}
