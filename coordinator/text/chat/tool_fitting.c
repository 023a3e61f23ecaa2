#include "coordinator/text/chat/tool_fitting.h"

#include "coordinator/text/chat/messages.h"

static void supply(pl_sandbox *s, pl_value *dict, const char *name, pl_value value) {
    const pl_value *given = pl_message_field(s, dict, name);
    if (!given || given->kind == PL_VALUE_NONE) pl_message_set(s, dict, name, value);
}

static void complete_tool(pl_sandbox *s, const pl_value *tool) {
    pl_value *function = pl_message_field(s, tool, "function");
    supply(s, function, "description", pl_value_string(pl_slice_of("")));
    supply(s, function, "parameters", (pl_value){.kind = PL_VALUE_DICT});
    pl_value *parameters = pl_message_field(s, function, "parameters");
    supply(s, parameters, "type", pl_value_string(pl_slice_of("object")));
    supply(s, parameters, "properties", (pl_value){.kind = PL_VALUE_DICT});
}

static void write_default_as_text(pl_sandbox *s, const pl_value *schema) {
    pl_value *value = pl_message_field(s, schema, "default");
    if (!value || value->kind == PL_VALUE_STRING) return;
    if (!pl_message_field(s, schema, "enum") && !pl_message_field(s, schema, "oneOf")) return;
    size_t start = s->text_end;
    pl_message_write_json(s, *value);
    *value = pl_value_string(pl_sandbox_written(s, start));
}

static void write_types_as_branches(pl_sandbox *s, const pl_value *schema) {
    pl_value_list types = pl_message_list(s, schema, "type");
    if (types.count == 0 || pl_message_field(s, schema, "anyOf")) return;
    for (size_t i = 0; i < types.count; i++) {
        pl_value branch = {.kind = PL_VALUE_DICT};
        pl_message_set(s, &branch, "type", types.items[i]);
        types.items[i] = branch;
    }
    for (size_t i = 0; i < schema->dict.count; i++) {
        pl_value *key = &schema->dict.pairs[i].key;
        if (pl_slice_is(key->text, "type")) key->text = pl_slice_of("anyOf");
    }
}

static void fit_tool(pl_sandbox *s, const pl_habits *h, const pl_value *tool) {
    if (h->needs_whole_tools) complete_tool(s, tool);
    const pl_value *parameters = pl_message_field(s, pl_message_field(s, tool, "function"), "parameters");
    const pl_value *properties = pl_message_field(s, parameters, "properties");
    for (size_t i = 0; properties && properties->kind == PL_VALUE_DICT && i < properties->dict.count; i++) {
        pl_value *schema = &properties->dict.pairs[i].value;
        if (h->needs_described_parameters) supply(s, schema, "description", pl_value_string(pl_slice_of("")));
        if (h->needs_text_defaults) write_default_as_text(s, schema);
        if (h->needs_single_types) write_types_as_branches(s, schema);
    }
}

void pl_fit_tools(pl_sandbox *s, const pl_habits *h, const pl_value *variables) {
    pl_value *tools = pl_message_field(s, variables, "tools");
    if (h->needs_tool_list && tools->kind == PL_VALUE_NONE) *tools = (pl_value){.kind = PL_VALUE_LIST};
    for (size_t i = 0; tools->kind == PL_VALUE_LIST && i < tools->list.count; i++)
        fit_tool(s, h, &tools->list.items[i]);
}
