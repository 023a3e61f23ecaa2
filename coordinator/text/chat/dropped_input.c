#include "coordinator/text/chat/dropped_input.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/utf8.h"
#include "coordinator/text/chat/fitting.h"
#include "coordinator/text/chat/messages.h"
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/util/json.h"

/* Sentinels are digits, which no trimming, escaping or change of case alters. */
#define TOOL_SENTINEL "58204719361"
#define ROLE_SENTINEL "58204719362"
#define DOCUMENT_SENTINEL "58204719363"
#define PART_SENTINEL "58204719364" /* followed by the part's number in the whole conversation */
#define PART_DIGITS 9

#define REMEDY "or start the server with another --chat-template"
#define MAX_QUOTED_BYTES 60

typedef struct {
    const pl_jinja *template;
    const pl_habits *habits;
    const json_t *variables, *messages;
    bool hides_unusual_roles;
} outline;

/* A message's parts are its tool calls, or else its content alone. */
static const json_t *calls_of(const json_t *message) {
    const json_t *calls = json_object_get(message, "tool_calls");
    return json_array_size(calls) > 0 ? calls : NULL;
}

static size_t part_count(const json_t *message) {
    return calls_of(message) ? json_array_size(calls_of(message)) : 1;
}

/* Returns the text that the outline replaces. An empty one cannot be lost, so it gets no sentinel. */
static pl_slice part_text(const json_t *message, size_t part) {
    if (!calls_of(message)) return pl_slice_of_json(json_object_get(message, "content"));
    const json_t *function = json_object_get(json_array_get(calls_of(message), part), "function");
    return pl_slice_of_json(json_object_get(function, "name"));
}

static pl_slice role_of(const json_t *message) {
    return pl_slice_of_json(json_object_get(message, "role"));
}

static bool has_unusual_role(const json_t *message) {
    return role_of(message).size > 0 &&
           pl_word_index("system user assistant tool", role_of(message)) == SIZE_MAX;
}

/* Making the outline */

static pl_value *function_name(pl_sandbox *s, const pl_value *call_or_tool) {
    return pl_message_field(s, pl_message_field(s, call_or_tool, "function"), "name");
}

static void replace(pl_sandbox *s, pl_value *value, const char *text) {
    if (!value) return;
    size_t start = s->text_end;
    pl_sandbox_write_text(s, text);
    *value = pl_value_string(pl_sandbox_written(s, start));
}

static void mark_message(pl_sandbox *s, const json_t *original, size_t first_part, const pl_value *message) {
    for (size_t part = 0; part < part_count(original); part++) {
        if (part_text(original, part).size == 0) continue;
        pl_value *text = calls_of(original)
                             ? function_name(s, &pl_message_field(s, message, "tool_calls")->list.items[part])
                             : pl_message_field(s, message, "content");
        char sentinel[64];
        snprintf(sentinel, sizeof sentinel, PART_SENTINEL "%0*zu", PART_DIGITS, first_part + part);
        replace(s, text, sentinel);
    }
}

/* Templates do not agree on the names of a document's fields, so each of its texts is marked. */
static void mark_document(pl_sandbox *s, pl_value *document) {
    if (document->kind == PL_VALUE_STRING) replace(s, document, DOCUMENT_SENTINEL);
    for (size_t i = 0; document->kind == PL_VALUE_DICT && i < document->dict.count; i++) {
        pl_value *field = &document->dict.pairs[i].value;
        if (field->kind == PL_VALUE_STRING) replace(s, field, DOCUMENT_SENTINEL);
    }
}

static void make_outline(pl_sandbox *s, const pl_value *variables, void *context) {
    const outline *o = context;
    pl_value_list messages = pl_messages_normalize(s, variables);
    for (size_t i = 0, first_part = 0; i < messages.count; i++) {
        const json_t *original = json_array_get(o->messages, i);
        mark_message(s, original, first_part, &messages.items[i]);
        first_part += part_count(original);
        if (o->hides_unusual_roles && has_unusual_role(original))
            replace(s, pl_message_field(s, &messages.items[i], "role"), ROLE_SENTINEL);
    }
    pl_value_list tools = pl_message_list(s, variables, "tools"),
                  documents = pl_message_list(s, variables, "documents");
    for (size_t i = 0; i < tools.count; i++) replace(s, function_name(s, &tools.items[i]), TOOL_SENTINEL);
    for (size_t i = 0; i < documents.count; i++) mark_document(s, &documents.items[i]);
    pl_fit_chat(s, o->habits, variables);
}

static bool render_outline(outline o, size_t max_bytes, pl_taint_buffer *out) {
    pl_jinja_editor editor = {.edit = make_outline, .context = &o};
    return pl_jinja_render_edited(o.template, o.variables, editor, max_bytes, out, &(pl_status){0});
}

/* Checking what was rendered */

static pl_slice excerpt(pl_slice text) {
    text.size = PL_MIN(text.size, MAX_QUOTED_BYTES);
    return pl_slice_between(text, 0, pl_utf8_valid_size(text));
}

static bool fail_part(const json_t *message, size_t index, size_t part, pl_status *st) {
    pl_slice name = excerpt(calls_of(message) ? part_text(message, part) : role_of(message));
    if (calls_of(message))
        return pl_fail(
            st, PL_INVALID,
            "the chat template would leave out the call of \"%.*s\" in messages[%zu]; write it in the "
            "content instead, " REMEDY,
            (int)name.size, name.data, index);
    return pl_fail(st, PL_INVALID,
                   "the chat template would leave out messages[%zu], whose role is \"%.*s\"; %s, " REMEDY,
                   index, (int)name.size, name.data,
                   has_unusual_role(message) ? "use the role system, user, assistant or tool"
                                             : "move its text into another message");
}

/* A template may write the parts in any order, so one pass collects them all. */
static void find_parts(pl_slice rendered, bool *written, size_t count) {
    pl_slice sentinel = pl_slice_of(PART_SENTINEL);
    for (size_t at = 0; (at = pl_slice_find(rendered, at, sentinel)) != SIZE_MAX;) {
        at += sentinel.size;
        char digits[PART_DIGITS + 1] = {0};
        memcpy(digits, rendered.data + at, PL_MIN(rendered.size - at, PART_DIGITS));
        size_t part = strtoul(digits, NULL, 10);
        if (part < count) written[part] = true;
    }
}

static bool check_parts(const json_t *messages, const bool *written, pl_status *st) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        for (size_t part = 0; part < part_count(message); part++, written++)
            if (!*written && part_text(message, part).size > 0) return fail_part(message, i, part, st);
    }
    return true;
}

/* The flags need no room of their own in the plan: the rendering has just freed a value for each part. */
static bool check_messages(const json_t *messages, pl_slice rendered, pl_status *st) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(messages); i++) count += part_count(json_array_get(messages, i));
    if (count == 0) return true;
    bool *written = calloc(count, sizeof *written);
    if (!written) return pl_fail_memory(st);
    find_parts(rendered, written, count);
    bool ok = check_parts(messages, written, st);
    free(written);
    return ok;
}

static bool has_text(json_t *document) {
    const char *name;
    json_t *field;
    json_object_foreach(document, name, field) {
        if (json_is_string(field)) return true;
    }
    return json_is_string(document);
}

static bool check_documents(const json_t *documents, pl_slice rendered, pl_status *st) {
    return !has_text(json_array_get(documents, 0)) ||
           pl_slice_find(rendered, 0, pl_slice_of(DOCUMENT_SENTINEL)) != SIZE_MAX ||
           pl_fail(st, PL_INVALID,
                   "the chat template would leave out the documents, so the model could not see them; put "
                   "their text in a message, " REMEDY);
}

/* One tool is enough, since some templates hold back those that are marked to be loaded later. */
static bool check_tools(const json_t *tools, pl_slice rendered, pl_status *st) {
    bool has_sentinel = json_object_get(json_object_get(json_array_get(tools, 0), "function"), "name");
    return !has_sentinel || pl_slice_find(rendered, 0, pl_slice_of(TOOL_SENTINEL)) != SIZE_MAX ||
           pl_fail(st, PL_INVALID,
                   "the chat template would leave out the tools, so the model could not see them; send "
                   "none, " REMEDY);
}

/* A template whose `else` takes every role that it does not know keeps such a message, but as another
 * speaker's. To detect that, the outline is rendered again with a made-up role. If nothing changes, the role
 * was lost. */
static bool check_roles(outline o, size_t max_bytes, pl_taint_buffer *scratch, size_t start, pl_status *st) {
    const json_t *messages = o.messages;
    o.hides_unusual_roles = true;
    size_t first = 0, end = scratch->text.size;
    while (first < json_array_size(messages) && !has_unusual_role(json_array_get(messages, first))) first++;
    if (first == json_array_size(messages) || !render_outline(o, max_bytes - (end - start), scratch))
        return true;
    pl_slice both = pl_slice_of_buffer(&scratch->text),
             role = excerpt(role_of(json_array_get(messages, first)));
    return !pl_slice_equal(pl_slice_between(both, start, end), pl_slice_between(both, end, both.size)) ||
           pl_fail(st, PL_INVALID,
                   "the chat template would leave out the role \"%.*s\" of messages[%zu], which it does not "
                   "know; use the role system, user, assistant or tool, " REMEDY,
                   (int)role.size, role.data, first);
}

bool pl_check_nothing_dropped(const pl_jinja *t, const pl_habits *habits, const json_t *variables,
                              size_t max_bytes, pl_taint_buffer *scratch, pl_status *st) {
    size_t start = scratch->text.size;
    outline o = {.template = t,
                 .habits = habits,
                 .variables = variables,
                 .messages = json_object_get(variables, "messages")};
    if (!render_outline(o, max_bytes, scratch)) return true;
    pl_slice rendered = pl_slice_between(pl_slice_of_buffer(&scratch->text), start, scratch->text.size);
    bool ok = check_tools(json_object_get(variables, "tools"), rendered, st) &&
              check_documents(json_object_get(variables, "documents"), rendered, st) &&
              check_messages(o.messages, rendered, st) && check_roles(o, max_bytes, scratch, start, st);
    pl_buffer_truncate(&scratch->text, start);
    return ok;
}
