/* tools.c: rewrites a request's tools, and its choice among them, as a chat's functions. A chat has one list
 * of tools, so the model is shown those that are on offer at the conversation's end. */
#include "coordinator/api/anthropic/anthropic.h"

#define CHANGE_BYTES 192 /* what a member of an object takes, beside its key */

/* Changes within the conversation */

static void note(pl_draft *d, json_t **object, const json_t *name, json_t *value) {
    pl_slice key = pl_slice_of_json(name);
    if (!pl_draft_charge(d, CHANGE_BYTES + key.size)) return;
    if (!*object) *object = json_object();
    if (json_object_setn_nocheck(*object, key.data, key.size, value) != 0) pl_fail_memory(d->form->st);
}

void pl_anthropic_load_tool(pl_draft *d, pl_amendments *a, const json_t *name) {
    note(d, &a->offered, name, json_true());
}

void pl_anthropic_change_tool(pl_draft *d, pl_amendments *a, const json_t *tool, bool adds) {
    pl_slice type = pl_member_text(tool, "type");
    json_t *definition =
        adds && pl_slice_is(type, "tool_definition") ? pl_member_value(tool, "definition") : NULL;
    if (!definition && !pl_slice_is(type, "tool_reference"))
        pl_form_refuse(d->form, "the tool of a tool_addition or a tool_removal",
                       "a tool_reference or a tool_definition");
    const json_t *name = pl_required_string(d->form, definition ? definition : tool, "a tool", "name");
    if (definition) note(d, &a->defined, name, definition);
    note(d, &a->offered, name, json_boolean(adds));
}

static json_t *find(const json_t *object, pl_slice name) {
    return json_object_getn(object, name.data, name.size);
}

/* Tools */

static void offer_tool(pl_draft *d, const pl_amendments *a, json_t *given) {
    pl_form f = pl_subform(d->form, "each of tools", given);
    pl_slice type = pl_slice_of("custom");
    pl_form_text(&f, "type", &type);
    if (!pl_slice_is(type, "custom")) pl_refuse_hosted_tool(&f, type);
    pl_draft_tool tool = {.name = pl_slice_of_json(pl_required_string(&f, given, "a tool", "name")),
                          .description = pl_form_value(&f, "description"),
                          .parameters = pl_form_value(&f, "input_schema")};
    if (!json_is_object(tool.parameters)) pl_form_refuse(&f, "a tool's input_schema", "an object");
    json_t *examples = pl_form_list(&f, "input_examples");
    tool.notes[0].label = "Examples of its input: ";
    tool.notes[0].value = json_array_size(examples) > 0 ? examples : NULL;
    bool deferred = false;
    pl_form_flag(&f, "defer_loading", &deferred);
    pl_form_flag(&f, "strict", &tool.strict);
    pl_form_accept(&f, PL_WORDS("name", "cache_control", "eager_input_streaming"));
    pl_check_callers(&f);
    const json_t *offered = find(a->offered, tool.name);
    if (pl_form_close(&f) && (offered ? json_is_true(offered) : !deferred)) pl_draft_offer(d, tool);
}

static void read_tool_choice(pl_draft *d, json_t *given) {
    pl_form f = pl_subform(d->form, "tool_choice", given);
    json_t *type = pl_form_kind(&f, "tool_choice", PL_WORDS("auto", "any", "tool", "none"));
    if (pl_slice_is(pl_slice_of_json(type), "tool")) {
        pl_form_value(&f, "name");
        const json_t *name = pl_required_string(&f, given, "a tool_choice of type tool", "name");
        pl_draft_supply(d, "tool_choice", pl_named_function(pl_slice_of_json(name)));
    } else if (type) {
        bool is_any = pl_slice_is(pl_slice_of_json(type), "any");
        pl_draft_supply(d, "tool_choice", is_any ? json_string("required") : json_incref(type));
    }
    bool single = false;
    pl_form_flag(&f, "disable_parallel_tool_use", &single);
    if (single) pl_draft_supply(d, "parallel_tool_calls", json_false());
    pl_form_close(&f);
}

void pl_anthropic_read_tools(pl_draft *d, const pl_amendments *a) {
    const json_t *tools = pl_form_list(d->form, "tools");
    for (size_t i = 0; i < json_array_size(tools) && pl_form_ok(d->form); i++) {
        json_t *tool = json_array_get(tools, i);
        if (!find(a->defined, pl_member_text(tool, "name"))) offer_tool(d, a, tool);
    }
    for (void *at = json_object_iter(a->defined); at; at = json_object_iter_next(a->defined, at))
        offer_tool(d, a, json_object_iter_value(at));
    json_t *choice = pl_form_value(d->form, "tool_choice");
    if (choice) read_tool_choice(d, choice);
}
