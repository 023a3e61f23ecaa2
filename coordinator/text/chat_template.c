#include "coordinator/text/chat_template.h"

#include <ctype.h>
#include <stdlib.h>

#include "coordinator/text/folder.h"
#include "coordinator/text/jinja/jinja.h"
#include "coordinator/text/utf8.h"

struct pl_chat_template {
    pl_jinja *plain;
    pl_jinja *with_tools; /* or NULL */
    json_t *defaults; /* the variables that a request may override; never changed, so threads may share it */
    pl_tool_format tool_format;
};

static bool mentions(pl_slice source, const char *text) {
    return pl_slice_find(source, 0, pl_slice_of(text)) != SIZE_MAX;
}

/* Some templates put XML or bare names between Hermes's tags, so the tags alone do not tell. */
static bool compile(pl_chat_template *t, pl_slice source, pl_jinja **compiled, pl_status *st) {
    if (mentions(source, "<tool_call>") && !mentions(source, "<function=") &&
        !mentions(source, "<arg_key>")) {
        t->tool_format = PL_HERMES_TOOLS;
    } else if (mentions(source, "ipython") && mentions(source, "\"parameters\"")) {
        t->tool_format = PL_LLAMA3_TOOLS;
    }
    *compiled = pl_jinja_compile(source, st);
    return *compiled != NULL;
}

pl_tool_format pl_chat_template_tool_format(const pl_chat_template *t) {
    return t->tool_format;
}

static bool compile_file(pl_chat_template *t, const char *path, pl_jinja **compiled, pl_status *st) {
    pl_buffer source = {0};
    if (pl_file_read_text(path, PL_JINJA_MAX_SOURCE_BYTES, &source, st))
        compile(t, pl_slice_of_buffer(&source), compiled, st);
    pl_buffer_free(&source);
    return *compiled != NULL;
}

/* In tokenizer_config.json the default template may stand alone, or all are in a list of {name, template}. */
static const json_t *configured(const json_t *config, const char *name) {
    const json_t *templates = json_object_get(config, "chat_template");
    if (json_is_string(templates)) return strcmp(name, "default") == 0 ? templates : NULL;
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *entry = json_array_get(templates, i);
        if (pl_slice_is(pl_slice_of_json(json_object_get(entry, "name")), name))
            return json_object_get(entry, "template");
    }
    return NULL;
}

static bool has_file(const char *folder, const char *name) {
    return folder && pl_file_exists(pl_folder_file(folder, name).text);
}

/* Leaves `compiled` NULL if the model has no template of this name. */
static bool compile_named(pl_chat_template *t, const char *folder, const char *file, const json_t *config,
                          const char *name, pl_jinja **compiled, pl_status *st) {
    if (has_file(folder, file)) return compile_file(t, pl_folder_file(folder, file).text, compiled, st);
    const json_t *source = configured(config, name);
    return !json_is_string(source) || compile(t, pl_slice_of_json(source), compiled, st);
}

static bool compile_models_own(pl_chat_template *t, const char *folder, const json_t *config, pl_status *st) {
    static const char file[] = "chat_template.jinja";
    if (has_file(folder, file)) config = NULL; /* files replace all that it has */
    if (!compile_named(t, folder, file, config, "default", &t->plain, st) ||
        !compile_named(t, folder, "additional_chat_templates/tool_use.jinja", config, "tool_use",
                       &t->with_tools, st))
        return false;
    return t->plain || pl_fail(st, PL_INVALID,
                               "the model has no chat template; send a prompt instead of messages, or start "
                               "the server with --chat-template");
}

static bool read_defaults(pl_chat_template *t, json_t *config, pl_status *st) {
    t->defaults = json_pack("{s:n, s:n}", "tools", "documents");
    if (!t->defaults) return pl_fail_memory(st);
    const char *key;
    json_t *value;
    json_object_foreach(config, key, value) {
        if (pl_is_special_token_key(key) && json_is_string(value) &&
            json_object_set(t->defaults, key, value) != 0)
            return pl_fail_memory(st);
    }
    return true;
}

static pl_chat_template *load(const char *folder, json_t *config, const char *file, pl_status *st) {
    pl_chat_template *t = calloc(1, sizeof *t);
    if (!t) pl_fail_memory(st);
    if (t && read_defaults(t, config, st) &&
        (file ? compile_file(t, file, &t->plain, st) : compile_models_own(t, folder, config, st)))
        return t;
    pl_chat_template_free(t);
    return NULL;
}

pl_chat_template *pl_chat_template_load(const char *folder, const char *file, pl_status *st) {
    json_t *config = pl_folder_tokenizer_config(folder, st);
    pl_chat_template *t = config ? load(folder, config, file, st) : NULL;
    json_decref(config);
    return t;
}

pl_chat_template *pl_chat_template_from_json(json_t *config, const char *file, pl_status *st) {
    return load(NULL, config, file, st);
}

bool pl_chat_template_present(const char *folder) {
    json_t *config = pl_folder_tokenizer_config(folder, &(pl_status){0});
    bool present = configured(config, "default") || has_file(folder, "chat_template.jinja");
    json_decref(config);
    return present;
}

void pl_chat_template_free(pl_chat_template *t) {
    if (!t) return;
    pl_jinja_free(t->plain);
    pl_jinja_free(t->with_tools);
    json_decref(t->defaults);
    free(t);
}

static bool set_text(json_t *message, const char *key, pl_slice text, pl_status *st) {
    size_t valid = pl_utf8_valid_size(text);
    if (valid < text.size)
        return pl_fail(st, PL_INVALID, "a message's %s is not valid UTF-8 at byte %zu; convert it to UTF-8",
                       key, valid);
    return json_object_set_new(message, key, json_stringn_nocheck(text.size ? text.data : "", text.size)) ==
               0 ||
           pl_fail_memory(st);
}

bool pl_chat_add_message(json_t *messages, pl_slice role, pl_slice content, pl_status *st) {
    json_t *message = json_object();
    bool ok = set_text(message, "role", role, st) && set_text(message, "content", content, st) &&
              (json_array_append(messages, message) == 0 || pl_fail_memory(st));
    json_decref(message);
    return ok;
}

static json_t *reasoning_in(const json_t *message) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    for (size_t i = 0; i < PL_COUNT(names); i++) {
        json_t *reasoning = json_object_get(message, names[i]);
        if (reasoning && !json_is_null(reasoning)) return reasoning;
    }
    return NULL;
}

/* A message as transformers shows it to a template: without its null fields, and with its reasoning under
 * both of the names that templates read. Most need no change, and are not copied. NULL: out of memory. */
static json_t *normal_form(json_t *message) {
    json_t *reasoning = reasoning_in(message), *value;
    const char *key;
    bool has_null = false;
    json_object_foreach(message, key, value) has_null = has_null || json_is_null(value);
    if (!reasoning && !has_null) return json_incref(message);

    json_t *copy = json_object();
    bool ok = copy && (!reasoning || json_object_set(copy, "thinking", reasoning) == 0);
    json_object_foreach(message, key, value) ok =
        ok && (json_is_null(value) || json_object_set(copy, key, value) == 0);
    if (ok && (!reasoning || json_object_set(copy, "reasoning_content", reasoning) == 0)) return copy;
    json_decref(copy);
    return NULL;
}

static bool set_messages(json_t *variables, const json_t *messages, pl_status *st) {
    if (json_array_size(messages) == 0)
        return pl_fail(st, PL_INVALID, "the conversation is empty; send at least one message");
    json_t *list = json_array();
    if (json_object_set_new(variables, "messages", list) != 0) return pl_fail_memory(st);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        if (!json_is_object(message))
            return pl_fail(st, PL_INVALID, "message %zu is not an object; give it a role and a content", i);
        if (json_array_append_new(list, normal_form(message)) != 0) return pl_fail_memory(st);
    }
    return true;
}

/* jansson counts references atomically, so borrowing these values is safe from any thread. */
static bool set_variables(json_t *variables, const pl_chat_template *t, const pl_chat *chat, pl_status *st) {
    if (chat->tools && !json_is_array(chat->tools))
        return pl_fail(st, PL_INVALID, "the tools must be a list");
    if (chat->variables && !json_is_object(chat->variables))
        return pl_fail(st, PL_INVALID, "the chat template's variables must be an object");
    if (json_object_update(variables, t->defaults) != 0 ||
        (chat->variables && json_object_update(variables, (json_t *)chat->variables) != 0) ||
        (chat->tools && json_object_set(variables, "tools", (json_t *)chat->tools) != 0) ||
        json_object_set_new(variables, "add_generation_prompt", json_boolean(chat->add_generation_prompt)) !=
            0)
        return pl_fail_memory(st);
    return set_messages(variables, chat->messages, st);
}

pl_chat pl_chat_from_json(const json_t *fields) {
    return (pl_chat){.messages = json_object_get(fields, "messages"),
                     .tools = json_object_get(fields, "tools"),
                     .variables = json_object_get(fields, "variables"),
                     .add_generation_prompt = json_is_true(json_object_get(fields, "add_generation_prompt")),
                     .continue_final_message =
                         json_is_true(json_object_get(fields, "continue_final_message")),
                     .opening = pl_slice_of_json(json_object_get(fields, "opening"))};
}

/* Templates may trim a message, so it is sought without its outer spaces. Those at its end stay if they
 * did. */
static bool cut_after_final_message(const json_t *messages, pl_buffer *prompt, size_t start, pl_status *st) {
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    pl_slice whole = pl_slice_of_json(json_object_get(last, "content"));
    while (whole.size > 0 && isspace((unsigned char)whole.data[0]))
        whole = pl_slice_between(whole, 1, whole.size);
    pl_slice core = whole, text = pl_slice_of_buffer(prompt);
    while (core.size > 0 && isspace((unsigned char)core.data[core.size - 1])) core.size--;
    size_t found = SIZE_MAX;
    for (size_t at = start; core.size > 0 && (at = pl_slice_find(text, at, core)) != SIZE_MAX;
         at += core.size)
        found = at;
    if (found == SIZE_MAX) {
        pl_buffer_truncate(prompt, start);
        return pl_fail(st, PL_INVALID,
                       "the last message cannot be continued, since it is empty or the chat template changes "
                       "it; leave out continue_final_message");
    }
    bool untrimmed = pl_slice_starts_with(pl_slice_between(text, found, text.size), whole);
    pl_buffer_truncate(prompt, found + (untrimmed ? whole.size : core.size));
    return true;
}

bool pl_chat_template_render(const pl_chat_template *t, const pl_chat *chat, size_t max_bytes,
                             pl_buffer *prompt, pl_status *st) {
    const pl_jinja *chosen = chat->tools && t->with_tools ? t->with_tools : t->plain;
    json_t *variables = json_object();
    size_t start = prompt->size;
    bool ok = set_variables(variables, t, chat, st) &&
              pl_jinja_render(chosen, variables, pl_sub(max_bytes, chat->opening.size), prompt, st) &&
              (!chat->continue_final_message || cut_after_final_message(chat->messages, prompt, start, st));
    json_decref(variables);
    if (ok && chat->opening.size > 0) pl_buffer_append_slice(prompt, chat->opening);
    return ok && (!prompt->failed || pl_fail_memory(st));
}

size_t pl_chat_template_render_bytes(size_t max_bytes) {
    return pl_add(pl_jinja_working_bytes(max_bytes), pl_mul(max_bytes, 2)); /* buffers double */
}
