/* tools.c: rewrites a request's tools, and its choice among them, as a chat's functions. */
#include "coordinator/api/responses/responses.h"

#define NAMESPACE_JOINT "__"
#define CUSTOM_SCHEMA_BYTES (2 * PL_KIB) /* what the JSON values of one take, beside its pattern */
#define ALLOWED_TOOL_BYTES (3 * PL_KIB / 2)

/* Aliases */

static void extend(pl_form *f, pl_tool_alias *alias, pl_slice text) {
    if (text.size <= sizeof alias->text - alias->bytes) {
        memcpy(alias->text + alias->bytes, text.data, text.size);
        alias->bytes += text.size;
    } else if (pl_form_ok(f)) {
        pl_fail(f->st, PL_INVALID,
                "a tool's name, with its namespace, may have at most %zu bytes; shorten it",
                sizeof alias->text);
    }
}

static pl_tool_alias alias_in(pl_form *f, pl_slice namespace, const json_t *name) {
    pl_tool_alias alias = {.namespace_bytes = namespace.size};
    extend(f, &alias, namespace);
    if (namespace.size > 0) extend(f, &alias, pl_slice_of(NAMESPACE_JOINT));
    alias.name_start = alias.bytes;
    extend(f, &alias, pl_slice_of_json(name));
    return alias;
}

pl_tool_alias pl_responses_alias_of(pl_form *f, const json_t *object, const char *owner) {
    return alias_in(f, pl_member_text(object, "namespace"), pl_required_string(f, object, owner, "name"));
}

const pl_tool_alias *pl_responses_find_alias(const pl_responses *s, pl_slice function) {
    const pl_tool_alias *aliases = (const pl_tool_alias *)s->aliases.data;
    for (size_t i = 0; i < s->aliases.size / sizeof *aliases; i++)
        if (pl_slice_equal(pl_alias_text(&aliases[i]), function)) return &aliases[i];
    return NULL;
}

/* Tools */

/* Arguments are held to their schema in any case. So without `strict` a schema is enforced as far as it can
 * be, as at OpenAI, and with it one that cannot be enforced is refused. */
static void read_function(pl_form *f, pl_draft_tool *tool) {
    tool->parameters = pl_form_value(f, "parameters");
    pl_form_flag(f, "strict", &tool->strict);
    tool->notes[0].label = "It returns JSON with this schema: ";
    tool->notes[0].value = pl_form_value(f, "output_schema");
}

/* Returns a new reference to a schema for the input. Codex's apply_patch comes with a Lark grammar, which the
 * model can only be shown. That is safe there, since Codex parses a patch and reports its faults. */
static json_t *read_grammar(pl_draft *d, const json_t *format, pl_slice name, pl_draft_tool *tool) {
    json_t *definition = pl_required_string(d->form, format, "a custom tool's grammar", "definition");
    pl_slice syntax = pl_member_text(format, "syntax"), text = pl_slice_of_json(definition);
    if (pl_slice_is(syntax, "regex") && pl_draft_charge(d, 2 * text.size)) {
        tool->strict = true;
        return json_pack("{ss ss+%+}", "type", "string", "pattern", "^(?:", text.data, text.size, ")$");
    }
    if (!pl_slice_is(syntax, "lark") || !pl_slice_is(name, "apply_patch"))
        pl_form_refuse(
            d->form, "the syntax of a custom tool's grammar",
            "regex, since lark cannot be enforced; or use the format text, and describe the input");
    tool->notes[0].label = "The input must follow this Lark grammar:\n";
    tool->notes[0].value = definition;
    return json_pack("{ss}", "type", "string");
}

/* Returns a new reference to the function's parameters. */
static json_t *read_custom(pl_draft *d, const json_t *format, pl_slice name, pl_draft_tool *tool) {
    pl_slice type = format ? pl_member_text(format, "type") : pl_slice_of("text");
    bool is_text = pl_slice_is(type, "text");
    if (!is_text && !pl_slice_is(type, "grammar"))
        pl_form_refuse(d->form, "a custom tool's format", "text or grammar");
    json_t *input = is_text ? json_pack("{ss}", "type", "string") : read_grammar(d, format, name, tool);
    json_t *schema = json_pack("{ss s{so} s[s] sb}", "type", "object", "properties", PL_CUSTOM_INPUT_KEY,
                               input, "required", PL_CUSTOM_INPUT_KEY, "additionalProperties", false);
    if (pl_draft_charge(d, CUSTOM_SCHEMA_BYTES) && !schema) pl_fail_memory(d->form->st);
    return schema;
}

/* `about` describes the namespace, or is NULL. */
static void offer_tool(pl_responses *s, pl_draft *d, json_t *given, pl_slice namespace, json_t *about) {
    pl_slice type = pl_slice_of_json(pl_required_string(d->form, given, "each of tools", "type"));
    bool custom = pl_slice_is(type, "custom");
    if (pl_slice_is(type, "web_search") && pl_member_value(given, "external_web_access"))
        pl_fail(
            d->form->st, PL_INVALID,
            "the tool \"web_search\" is not supported, since the server has no tools of its own; leave it "
            "out, as Codex does with web_search = \"disabled\" in its config.toml");
    if (!custom && !pl_slice_is(type, "function")) pl_refuse_hosted_tool(d->form, type);
    pl_tool_alias alias = alias_in(d->form, namespace, pl_required_string(d->form, given, "a tool", "name"));
    alias.custom = custom;

    pl_form f = pl_subform(d->form, "each of tools", given);
    pl_form_accept(&f, PL_WORDS("type", "name"));
    pl_form_forbid(&f, "async", "the model waits for each call's output; leave it out");
    pl_form_forbid(&f, "defer_loading",
                   "there is no search for tools; leave it out, and the model sees the tool");
    pl_check_callers(&f);
    pl_draft_tool tool = {.name = pl_alias_text(&alias),
                          .description = pl_form_value(&f, "description"),
                          .notes[1] = {"About the tools with the same prefix: ", about}};
    json_t *made =
        custom ? read_custom(d, pl_form_value(&f, "format"), pl_member_text(given, "name"), &tool) : NULL;
    tool.parameters = made;
    if (!custom) read_function(&f, &tool);
    if (pl_form_close(&f)) pl_draft_offer(d, tool);
    json_decref(made);
    if ((custom || namespace.size > 0) && pl_draft_charge(d, 2 * sizeof alias))
        pl_buffer_append(&s->aliases, &alias, sizeof alias);
}

static void offer_namespace(pl_responses *s, pl_draft *d, json_t *given) {
    pl_slice name = pl_slice_of_json(pl_required_string(d->form, given, "a namespace", "name"));
    pl_form f = pl_subform(d->form, "a namespace", given);
    pl_form_accept(&f, PL_WORDS("type", "name"));
    json_t *about = pl_form_value(&f, "description");
    const json_t *tools = pl_form_list(&f, "tools");
    pl_form_close(&f);
    for (size_t i = 0; i < json_array_size(tools) && pl_form_ok(&f); i++)
        offer_tool(s, d, json_array_get(tools, i), name,
                   i == 0 && json_string_length(about) > 0 ? about : NULL);
}

void pl_responses_offer(pl_responses *s, pl_draft *d, const json_t *tools) {
    if (tools && !json_is_array(tools)) pl_form_refuse(d->form, "tools", "a list");
    for (size_t i = 0; i < json_array_size(tools) && pl_form_ok(d->form); i++) {
        json_t *tool = json_array_get(tools, i);
        if (pl_slice_is(pl_member_text(tool, "type"), "namespace")) {
            offer_namespace(s, d, tool);
        } else {
            offer_tool(s, d, tool, pl_slice_of(""), NULL);
        }
    }
}

/* The choice */

/* Returns a new reference. */
static json_t *chosen_function(pl_form *f, const json_t *choice) {
    pl_slice type = pl_slice_of_json(pl_required_string(f, choice, "a tool in tool_choice", "type"));
    if (!pl_slice_is(type, "function") && !pl_slice_is(type, "custom")) pl_refuse_hosted_tool(f, type);
    pl_tool_alias alias = pl_responses_alias_of(f, choice, "a tool in tool_choice");
    return pl_named_function(pl_alias_text(&alias));
}

static json_t *allowed_functions(pl_draft *d, const json_t *choice) {
    const json_t *tools = json_object_get(choice, "tools");
    json_t *functions = json_array();
    for (size_t i = 0; i < json_array_size(tools) && pl_draft_charge(d, ALLOWED_TOOL_BYTES); i++)
        pl_json_append(&functions, chosen_function(d->form, json_array_get(tools, i)));
    return json_pack("{ss s{sO* so}}", "type", "allowed_tools", "allowed_tools", "mode",
                     json_object_get(choice, "mode"), "tools", functions);
}

/* A word means the same as in a chat, so it is left in the form. */
void pl_responses_read_tool_choice(pl_draft *d) {
    if (!json_is_object(json_object_get(d->form->unread, "tool_choice"))) return;
    const json_t *choice = pl_form_value(d->form, "tool_choice");
    bool is_list = pl_slice_is(pl_member_text(choice, "type"), "allowed_tools");
    pl_draft_supply(d, "tool_choice",
                    is_list ? allowed_functions(d, choice) : chosen_function(d->form, choice));
}
