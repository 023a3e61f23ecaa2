/* tools.c: checks a chat's tools, and follows its tool_choice. */
#include "coordinator/api/tools.h"

#include "coordinator/api/frontend.h"
#include "coordinator/util/json.h"

#define MAX_COPIED_TOOLS 1024 /* the longest list that is copied into another */

static pl_slice name_of(const json_t *function) {
    return pl_slice_of_json(json_object_get(function, "name"));
}

static pl_slice tool_name(const json_t *tool) {
    return name_of(json_object_get(tool, "function"));
}

static json_t *tools_of_functions(pl_form *f, const json_t *functions) {
    if (json_array_size(functions) > MAX_COPIED_TOOLS) {
        pl_form_refuse(f, "functions", "a list of at most 1024; send more as tools");
        return NULL;
    }
    json_t *tools = json_array();
    for (size_t i = 0; i < json_array_size(functions); i++)
        pl_json_append(&tools,
                       json_pack("{ss sO}", "type", "function", "function", json_array_get(functions, i)));
    if (!tools) pl_fail_memory(f->st);
    return tools;
}

static void check_tool(pl_form *f, const json_t *tool) {
    pl_slice type = pl_slice_of_json(json_object_get(tool, "type"));
    const json_t *strict = json_object_get(json_object_get(tool, "function"), "strict");
    if (tool_name(tool).size == 0 && type.size > 0 && !pl_slice_is(type, "function")) {
        pl_fail(f->st, PL_INVALID, "tools of the type \"%.*s\" are not supported; offer it as a function",
                PL_QUOTE(type));
    } else if (tool_name(tool).size == 0) {
        pl_form_refuse(f, "each of tools or functions",
                       "a function with a name; in tools, that is {\"type\": \"function\", \"function\": "
                       "{\"name\": ...}}");
    } else if (strict && !json_is_null(strict) && !json_is_boolean(strict)) {
        pl_form_refuse(f, "a tool's strict", "true or false");
    }
}

/* Returns an object with those names as its keys. */
static json_t *read_allowed_names(pl_form *f, const json_t *allowed) {
    if (json_array_size(allowed) == 0 || json_array_size(allowed) > MAX_COPIED_TOOLS)
        pl_form_refuse(f, "tool_choice's allowed tools", "a list of 1 to 1024");
    json_t *names = json_object();
    for (size_t i = 0; i < json_array_size(allowed) && pl_form_ok(f); i++) {
        pl_slice name = tool_name(json_array_get(allowed, i));
        if (json_object_setn_new_nocheck(names, name.data, name.size, json_null()) != 0)
            pl_fail_memory(f->st);
    }
    return names;
}

/* The model is shown only the tools that it may call. Takes the reference to `tools`. */
static json_t *keep_allowed(pl_form *f, json_t *tools, const json_t *allowed) {
    json_t *missing = read_allowed_names(f, allowed), *kept = json_array();
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *tool = json_array_get(tools, i);
        pl_slice name = tool_name(tool);
        if (json_object_deln(missing, name.data, name.size) == 0) pl_json_append(&kept, json_incref(tool));
    }
    if (json_object_size(missing) > 0)
        pl_form_refuse(f, "each of tool_choice's allowed tools", "one of the functions in tools");
    if (!kept) pl_fail_memory(f->st);
    json_decref(missing);
    json_decref(tools);
    return kept;
}

/* Returns the position of the first tool of that name, or SIZE_MAX. */
static size_t find_tool(const json_t *tools, pl_slice name) {
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (pl_slice_equal(tool_name(json_array_get(tools, i)), name)) return i;
    return SIZE_MAX;
}

/* The tools that may be called are `count` of those that the model is shown, from `first` on. */
typedef struct {
    size_t first, count;
    bool required, single;
} selection;

/* `field` names the option that `choice` came in. */
static selection follow_choice(pl_form *f, const char *field, const json_t *choice, const json_t *tools) {
    pl_slice word = pl_slice_of_json(choice);
    size_t count = json_array_size(tools);
    if (!choice || pl_slice_is(word, "auto")) return (selection){.count = count};
    if (pl_slice_is(word, "required") && count > 0) return (selection){.count = count, .required = true};
    size_t named =
        find_tool(tools, json_object_get(choice, "function") ? tool_name(choice) : name_of(choice));
    if (named != SIZE_MAX) return (selection){.first = named, .count = 1, .required = true, .single = true};
    if (!pl_slice_is(word, "none"))
        pl_form_refuse(f, field, "none, auto, or with tools, required or one of their functions");
    return (selection){0};
}

static pl_tool_use use_of(pl_form *f, const json_t *tools, selection chosen) {
    pl_tool *callable = chosen.count > 0 ? pl_form_take(f, chosen.count, sizeof *callable) : NULL;
    if (!callable) return (pl_tool_use){0};
    for (size_t i = 0; i < chosen.count && pl_form_ok(f); i++) {
        const json_t *function = json_object_get(json_array_get(tools, chosen.first + i), "function");
        const json_t *parameters = json_object_get(function, "parameters");
        callable[i] =
            (pl_tool){.name = name_of(function), .strict = json_is_true(json_object_get(function, "strict"))};
        if (parameters && !json_is_null(parameters))
            callable[i].parameters = pl_form_json_text(f, parameters);
    }
    return (pl_tool_use){
        .tools = callable, .count = chosen.count, .required = chosen.required, .single = chosen.single};
}

json_t *pl_read_tools(pl_form *f, pl_tool_use *use, bool *as_functions) {
    json_t *given = pl_form_value(f, "tools");
    const json_t *functions = pl_form_value(f, "functions");
    if (given && !json_is_array(given)) pl_form_refuse(f, "tools", "a list");
    if (functions && !json_is_array(functions)) pl_form_refuse(f, "functions", "a list");
    *as_functions = json_array_size(functions) > 0;
    if (*as_functions && json_array_size(given) > 0) pl_form_refuse(f, "functions", "left out beside tools");
    json_t *tools = *as_functions ? tools_of_functions(f, functions) : json_incref(given);
    for (size_t i = 0; i < json_array_size(tools) && pl_form_ok(f); i++)
        check_tool(f, json_array_get(tools, i));

    const json_t *newer = pl_form_value(f, "tool_choice"), *older = pl_form_value(f, "function_call");
    if (older && (*as_functions ? newer != NULL : !json_is_string(older)))
        pl_form_refuse(f, "function_call", "used with functions, and tool_choice with tools");
    const char *field = *as_functions && older ? "function_call" : "tool_choice";
    const json_t *choice = *as_functions && older ? older : newer;
    const json_t *allowed = json_object_get(choice, "allowed_tools");
    if (allowed) {
        tools = keep_allowed(f, tools, json_object_get(allowed, "tools"));
        choice = json_object_get(allowed, "mode");
    }
    bool parallel = true;
    pl_form_flag(f, "parallel_tool_calls", &parallel);
    selection chosen = follow_choice(f, field, choice, tools);
    chosen.single |= !parallel || *as_functions;
    if (use && pl_form_ok(f)) *use = use_of(f, tools, chosen);
    if (json_array_size(tools) > 0) return tools;
    json_decref(tools);
    return NULL;
}
