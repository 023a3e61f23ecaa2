/* input.c: rewrites a request's instructions and input items as the messages of a chat. */
#include "coordinator/api/responses/routes.h"

/* What {"input": TEXT} takes, beside the text, which it shares with the request. */
#define WRAPPED_INPUT_BYTES 512

static void read_part(pl_draft *d, const json_t *part) {
    pl_slice type = pl_member_text(part, "type");
    bool is_refusal = pl_slice_is(type, "refusal");
    if (is_refusal || type.size == 0 || pl_slice_ends_with(type, pl_slice_of("text"))) {
        const char *name = is_refusal ? "refusal" : "text";
        pl_draft_text(d, pl_slice_of_json(pl_required_string(d->form, part, "a part of a content", name)));
    } else {
        pl_refuse_part(d->form, "part", type);
    }
}

static void read_content(pl_draft *d, const char *name, const json_t *content) {
    if (!json_is_string(content) && !json_is_array(content))
        pl_form_refuse(d->form, name, "a string or a list of text parts");
    pl_draft_text(d, pl_slice_of_json(content));
    for (size_t i = 0; i < json_array_size(content) && pl_form_ok(d->form); i++)
        read_part(d, json_array_get(content, i));
}

static void read_message(pl_draft *d, const json_t *item) {
    pl_slice role = pl_member_text(item, "role");
    pl_speaker speaker = pl_speaker_named(pl_slice_is(role, "developer") ? pl_slice_of("system") : role);
    if (speaker == PL_NOBODY)
        pl_form_refuse(d->form, "a message's role", "user, assistant, system or developer");
    pl_draft_turn(d, speaker);
    read_content(d, "a message's content", json_object_get(item, "content"));
}

/* Returns whether there were any. */
static bool read_reasoning_parts(pl_draft *d, const json_t *parts) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *text =
            pl_required_string(d->form, json_array_get(parts, i), "a part of reasoning", "text");
        pl_draft_reasoning(d, pl_slice_of_json(text));
    }
    return json_array_size(parts) > 0;
}

/* Clients differ in which field they send back, and some other servers put all reasoning in the summary. */
static void read_reasoning(pl_draft *d, const json_t *item) {
    pl_slice sealed = pl_unseal(json_object_get(item, "encrypted_content"));
    pl_draft_reasoning(d, sealed);
    if (sealed.size == 0 && !read_reasoning_parts(d, json_object_get(item, "content")))
        read_reasoning_parts(d, json_object_get(item, "summary"));
}

static void read_call(pl_draft *d, const json_t *item, bool custom) {
    static const char owner[] = "a tool call";
    pl_tool_alias alias = pl_responses_alias_of(d->form, item, owner);
    json_t *id = pl_required_string(d->form, item, owner, "call_id");
    json_t *text = pl_required_string(d->form, item, owner, custom ? "input" : "arguments");
    if (!pl_draft_charge(d, custom ? WRAPPED_INPUT_BYTES : 0)) return;
    json_t *arguments = custom ? json_pack("{sO}", PL_CUSTOM_INPUT_KEY, text) : json_incref(text);
    pl_draft_call(d, id, pl_alias_text(&alias), arguments);
    json_decref(arguments);
}

static void read_result(pl_draft *d, const json_t *item) {
    pl_draft_result(d, pl_required_string(d->form, item, "a tool call's output", "call_id"));
    read_content(d, "a tool call's output", json_object_get(item, "output"));
}

/* A message and a reference may each leave their type out. */
static pl_slice type_of(const json_t *item) {
    if (pl_member_value(item, "type")) return pl_member_text(item, "type");
    bool is_reference = pl_member_value(item, "id") && !pl_member_value(item, "role");
    return pl_slice_of(is_reference ? "item_reference" : "message");
}

static void read_item(pl_responses *s, pl_draft *d, const json_t *item) {
    pl_slice type = type_of(item);
    if (pl_slice_is(type, "message")) {
        read_message(d, item);
    } else if (pl_slice_is(type, "reasoning")) {
        read_reasoning(d, item);
    } else if (pl_slice_is(type, "function_call") || pl_slice_is(type, "custom_tool_call")) {
        read_call(d, item, pl_slice_is(type, "custom_tool_call"));
    } else if (pl_slice_is(type, "function_call_output") || pl_slice_is(type, "custom_tool_call_output")) {
        read_result(d, item);
    } else if (pl_slice_is(type, "additional_tools")) {
        pl_responses_offer(s, d, pl_member_value(item, "tools"));
    } else if (pl_slice_is(type, "item_reference")) {
        pl_fail(d->form->st, PL_INVALID, "item_reference is not supported: " PL_NO_STORED_RESPONSES);
    } else {
        pl_fail(
            d->form->st, PL_INVALID,
            "input has an item of type \"%.*s\", but only messages, reasoning, and the calls and outputs of "
            "function and custom tools are supported; leave it out",
            PL_QUOTE(type));
    }
}

void pl_responses_read_input(pl_responses *s, pl_draft *d) {
    pl_slice instructions = {"", 0};
    pl_form_text(d->form, "instructions", &instructions);
    if (instructions.size > 0) pl_draft_turn(d, PL_SYSTEM_SPEAKS);
    pl_draft_text(d, instructions);

    const json_t *input = pl_form_value(d->form, "input");
    if (json_is_string(input)) pl_draft_turn(d, PL_USER_SPEAKS);
    pl_draft_text(d, pl_slice_of_json(input));
    for (size_t i = 0; i < json_array_size(input) && pl_form_ok(d->form); i++)
        read_item(s, d, json_array_get(input, i));
    if (d->speaker == PL_NOBODY || (input && !json_is_string(input) && !json_is_array(input)))
        pl_form_refuse(d->form, "input", "a string, or a list of items with at least one message");
}
