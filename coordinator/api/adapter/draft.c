#include "coordinator/api/adapter/draft.h"

#include "coordinator/api/frontend.h"
#include "coordinator/util/json_writer.h"

/* The most that the JSON values of a message, a call or a tool take, beside their text. */
#define MESSAGE_BYTES PL_KIB
#define CALL_BYTES (3 * PL_KIB / 2)
#define TOOL_BYTES (3 * PL_KIB / 2)

bool pl_draft_charge(pl_draft *d, size_t bytes) {
    pl_form *f = d->form;
    return pl_form_ok(f) &&
           (pl_scratch_charge(f->scratch, bytes) || pl_scratch_fail(f->scratch, PL_INVALID, f->st));
}

/* Takes the item's reference, and makes the list if there is none yet. */
static bool append(pl_draft *d, json_t **list, json_t *item) {
    if (!*list) *list = json_array();
    return json_array_append_new(*list, item) == 0 || pl_fail_memory(d->form->st);
}

static json_t *string_of(const pl_buffer *text) {
    return text->failed ? NULL : json_stringn_nocheck(pl_buffer_text(text), text->size);
}

void pl_draft_supply(pl_draft *d, const char *name, json_t *value) {
    if (!pl_form_ok(d->form)) {
        json_decref(value);
    } else if (append(d, &d->supplied, value)) {
        pl_form_supply(d->form, name, value);
    }
}

/* Messages */

static const char *const roles[] = {[PL_SYSTEM_SPEAKS] = "system",
                                    [PL_USER_SPEAKS] = "user",
                                    [PL_ASSISTANT_SPEAKS] = "assistant",
                                    [PL_TOOL_SPEAKS] = "tool"};

pl_speaker pl_speaker_named(pl_slice role) {
    for (pl_speaker speaker = PL_SYSTEM_SPEAKS; speaker < PL_TOOL_SPEAKS; speaker++)
        if (pl_slice_is(role, roles[speaker])) return speaker;
    return PL_NOBODY;
}

void pl_draft_drop_turn(pl_draft *d) {
    pl_buffer_free(&d->content);
    pl_buffer_free(&d->reasoning);
    json_decref(d->calls);
    d->calls = d->call_id = NULL;
    d->speaker = PL_NOBODY;
}

static void end_message(pl_draft *d) {
    if (d->speaker != PL_NOBODY && pl_draft_charge(d, MESSAGE_BYTES + d->content.size + d->reasoning.size)) {
        json_t *message =
            json_pack("{ss so sO* sO*}", "role", roles[d->speaker], "content", string_of(&d->content),
                      "tool_calls", d->calls, "tool_call_id", d->call_id);
        bool has_reasoning = d->reasoning.size > 0 || d->reasoning.failed;
        if (append(d, &d->messages, message) && has_reasoning &&
            json_object_set_new(message, "reasoning", string_of(&d->reasoning)) != 0)
            pl_fail_memory(d->form->st);
    }
    pl_draft_drop_turn(d);
}

void pl_draft_turn(pl_draft *d, pl_speaker speaker) {
    if (speaker == PL_SYSTEM_SPEAKS && d->speaker != PL_NOBODY && d->speaker != speaker)
        speaker = PL_USER_SPEAKS;
    if (speaker != d->speaker || speaker == PL_TOOL_SPEAKS) end_message(d);
    d->speaker = speaker;
    d->separator = "\n\n";
}

void pl_draft_text(pl_draft *d, pl_slice text) {
    if (text.size == 0 || !pl_form_ok(d->form)) return;
    if (d->content.size > 0) pl_buffer_append_text(&d->content, d->separator);
    pl_buffer_append_slice(&d->content, text);
    d->separator = "\n";
}

void pl_draft_reasoning(pl_draft *d, pl_slice text) {
    if (text.size == 0 || !pl_form_ok(d->form)) return;
    pl_draft_turn(d, PL_ASSISTANT_SPEAKS);
    if (d->reasoning.size > 0) pl_buffer_append_text(&d->reasoning, "\n");
    pl_buffer_append_slice(&d->reasoning, text);
}

void pl_draft_call(pl_draft *d, json_t *id, pl_slice name, json_t *arguments) {
    pl_draft_turn(d, PL_ASSISTANT_SPEAKS);
    if (pl_draft_charge(d, CALL_BYTES + name.size))
        append(d, &d->calls,
               json_pack("{sO ss s{ss% sO}}", "id", id, "type", "function", "function", "name", name.data,
                         name.size, "arguments", arguments));
}

void pl_draft_result(pl_draft *d, json_t *call_id) {
    pl_draft_turn(d, PL_TOOL_SPEAKS);
    d->call_id = call_id;
}

pl_slice pl_unseal(const json_t *seal) {
    pl_slice text = pl_slice_of_json(seal);
    bool is_ours = pl_slice_starts_with(text, pl_slice_of(PL_SEAL));
    return pl_slice_between(text, is_ours ? strlen(PL_SEAL) : text.size, text.size);
}

void pl_refuse_part(pl_form *f, const char *noun, pl_slice type) {
    if (!pl_form_ok(f)) return;
    pl_fail(f->st, PL_INVALID,
            "the conversation has a %s of type \"%.*s\" where only text is supported; send it as text, or "
            "leave it out",
            noun, PL_QUOTE(type));
}

/* A turn lasts until the user speaks, however many tools the assistant calls in it. */
static void forget_reasoning(pl_draft *d) {
    size_t age = 0;
    for (size_t i = json_array_size(d->messages); i-- > 0;) {
        json_t *message = json_array_get(d->messages, i);
        age += pl_slice_is(pl_member_text(message, "role"), "user");
        if (age > d->remembered_turns) json_object_del(message, "reasoning");
    }
}

/* Tools */

static void describe(const pl_draft_tool *tool, pl_buffer *text) {
    pl_buffer_append_slice(text, pl_slice_of_json(tool->description));
    for (size_t i = 0; i < PL_COUNT(tool->notes); i++) {
        json_t *value = tool->notes[i].value;
        if (!value) continue;
        pl_buffer_printf(text, "%s%s", text->size > 0 ? "\n\n" : "", tool->notes[i].label);
        if (json_is_string(value)) {
            pl_buffer_append_slice(text, pl_slice_of_json(value));
        } else {
            pl_json_put_tree(&(pl_json_writer){.out = text}, NULL, json_incref(value));
        }
    }
}

/* Some templates fail on a tool that has no description, so it gets an empty one. */
void pl_draft_offer(pl_draft *d, pl_draft_tool tool) {
    if (tool.description && !json_is_string(tool.description))
        pl_form_refuse(d->form, "a tool's description", "a string");
    pl_buffer description = {0};
    describe(&tool, &description);
    if (pl_draft_charge(d, TOOL_BYTES + tool.name.size + description.size))
        append(d, &d->tools,
               json_pack("{ss s{ss% so sO* sO*}}", "type", "function", "function", "name", tool.name.data,
                         tool.name.size, "description", string_of(&description), "parameters",
                         tool.parameters, "strict", tool.strict ? json_true() : NULL));
    pl_buffer_free(&description);
}

json_t *pl_named_function(pl_slice name) {
    return json_pack("{ss s{ss%}}", "type", "function", "function", "name", name.data, name.size);
}

void pl_check_callers(pl_form *tool) {
    const json_t *callers = pl_form_list(tool, "allowed_callers");
    bool direct = !callers;
    for (size_t i = 0; i < json_array_size(callers); i++)
        direct |= pl_slice_is(pl_slice_of_json(json_array_get(callers, i)), "direct");
    if (!direct)
        pl_form_refuse(tool, "a tool's allowed_callers",
                       "a list with \"direct\", since the server runs no code");
}

void pl_refuse_hosted_tool(pl_form *f, pl_slice type) {
    if (!pl_form_ok(f)) return;
    pl_fail(f->st, PL_INVALID,
            "the tool \"%.*s\" is not supported, since the server has no tools of its own; leave it out, or "
            "offer it with a name and a schema and run it yourself",
            PL_QUOTE(type));
}

/* Reasoning */

void pl_draft_effort(pl_draft *d, json_t *effort) {
    if (effort) pl_draft_supply(d, "reasoning_effort", json_incref(effort));
}

/* A request's own chat_template_kwargs prevail. */
void pl_draft_thinking(pl_draft *d, bool enabled) {
    json_t *given = pl_form_value(d->form, "chat_template_kwargs");
    json_t *variables = given ? json_incref(given) : json_object();
    if (json_is_object(variables) && !json_object_get(variables, "enable_thinking") &&
        json_object_set_new(variables, "enable_thinking", json_boolean(enabled)) != 0)
        pl_fail_memory(d->form->st);
    pl_draft_supply(d, "chat_template_kwargs", variables);
}

/* The end */

void pl_draft_finish(pl_draft *d) {
    end_message(d);
    if (d->forgets_reasoning) forget_reasoning(d);
    if (d->messages) pl_draft_supply(d, "messages", json_incref(d->messages));
    if (d->tools) pl_draft_supply(d, "tools", json_incref(d->tools));
}

void pl_draft_free(pl_draft *d) {
    json_decref(d->messages);
    json_decref(d->tools);
    json_decref(d->supplied);
}
