/* tools.c: checks a chat's tools, and follows its tool_choice. */
#include "coordinator/api/tools.h"

#include <stdio.h>

#include "coordinator/text/folder.h"
#include "coordinator/util/json.h"

#define MAX_TOOL_NAME_BYTES 96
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

static void check_tools(pl_form *f, const json_t *tools, pl_tool_format format) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (tool_name(tool).size == 0)
            pl_form_refuse(f, "each of tools or functions", "a function with a name");
        if (json_is_true(json_object_get(json_object_get(tool, "function"), "strict")))
            pl_form_refuse(f, "a tool's strict", "false, since arguments are not held to their schema");
    }
    if (json_array_size(tools) > 0 && format == PL_NO_TOOLS && pl_form_ok(f))
        pl_fail(f->st, PL_INVALID,
                "tools are not supported with this model, whose chat template uses neither the Hermes nor "
                "the Llama 3 format; leave them out, or start the server with --chat-template and "
                "--tool-call-parser");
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

static bool can_be_forced(const json_t *tools, pl_slice name) {
    bool listed = false;
    for (size_t i = 0; i < json_array_size(tools); i++)
        listed |= pl_slice_equal(tool_name(json_array_get(tools, i)), name);
    for (size_t i = 0; i < name.size; i++)
        listed &= (uint8_t)name.data[i] >= ' ' && name.data[i] != '"' && name.data[i] != '\\';
    return listed && name.size <= MAX_TOOL_NAME_BYTES;
}

/* A call is forced by writing its start for the model. With an empty name, the model picks the tool. */
static void force_call(pl_form *f, pl_slice name, pl_tool_choice *out) {
    pl_buffer opening = {0};
    pl_tool_call_opening(out->format, name, &opening);
    snprintf(out->opening, sizeof out->opening, "%s", pl_buffer_text(&opening));
    if (opening.failed) pl_fail_memory(f->st);
    pl_buffer_free(&opening);
}

/* `field` names the option that `choice` came in. */
static void follow_choice(pl_form *f, const char *field, const json_t *choice, const json_t *tools,
                          pl_tool_choice *out) {
    pl_slice word = pl_slice_of_json(choice);
    pl_slice name = json_object_get(choice, "function") ? tool_name(choice) : name_of(choice);
    if (pl_slice_is(word, "none")) out->format = PL_NO_TOOLS;
    if (!choice || pl_slice_is(word, "none") || pl_slice_is(word, "auto")) return;
    out->only_first |= name.size > 0;
    if (json_array_size(tools) > 0 && (pl_slice_is(word, "required") || can_be_forced(tools, name))) {
        force_call(f, name, out);
    } else {
        pl_form_refuse(f, field, "none, auto, or with tools, required or one of their functions");
    }
}

json_t *pl_read_tools(pl_form *f, pl_tool_format format, pl_tool_choice *out) {
    json_t *given = pl_form_value(f, "tools");
    const json_t *functions = pl_form_value(f, "functions");
    if (given && !json_is_array(given)) pl_form_refuse(f, "tools", "a list");
    if (functions && !json_is_array(functions)) pl_form_refuse(f, "functions", "a list");
    bool as_functions = json_array_size(functions) > 0;
    if (as_functions && json_array_size(given) > 0) pl_form_refuse(f, "functions", "left out beside tools");
    json_t *tools = as_functions ? tools_of_functions(f, functions) : json_incref(given);
    check_tools(f, tools, format);

    const json_t *newer = pl_form_value(f, "tool_choice"), *older = pl_form_value(f, "function_call");
    if (older && (as_functions ? newer != NULL : !json_is_string(older)))
        pl_form_refuse(f, "function_call", "used with functions, and tool_choice with tools");
    const char *field = as_functions && older ? "function_call" : "tool_choice";
    const json_t *choice = as_functions && older ? older : newer;
    const json_t *allowed = json_object_get(choice, "allowed_tools");
    if (allowed) {
        tools = keep_allowed(f, tools, json_object_get(allowed, "tools"));
        choice = json_object_get(allowed, "mode");
    }
    bool parallel = true, has_tools = json_array_size(tools) > 0;
    pl_form_flag(f, "parallel_tool_calls", &parallel);
    pl_tool_choice chosen = {.format = has_tools ? format : PL_NO_TOOLS,
                             .as_function_call = as_functions,
                             .only_first = !parallel || as_functions};
    if (pl_form_ok(f)) follow_choice(f, field, choice, tools, &chosen);
    if (out) *out = chosen;
    if (has_tools) return tools;
    json_decref(tools);
    return NULL;
}
