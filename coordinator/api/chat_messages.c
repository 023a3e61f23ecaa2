#include "coordinator/api/chat_messages.h"

#include "coordinator/api/frontend.h"
#include "coordinator/util/json.h"
#include "coordinator/util/json_request.h"

#define WRAPPED_CALL_BYTES PL_KIB /* the most that a list with one object of two members takes */
#define ONLY_TEXT "but only text is supported, whatever else the model can take; leave it out"

static pl_slice member_text(const json_t *object, const char *name) {
    return pl_slice_of_json(json_object_get(object, name));
}

static bool set_member(pl_form *f, json_t *object, const char *name, json_t *value) {
    return json_object_set_new(object, name, value) == 0 || pl_fail_memory(f->st);
}

/* The fields in which clients put an image, a sound or a film, in a message or in a part of its content. */
static bool check_no_media(pl_form *f, const json_t *object) {
    static const char *const names[] = {"image", "images", "image_url", "image_embeds",
                                        "audio", "audios", "audio_url", "input_audio",
                                        "video", "videos", "video_url"};
    for (size_t i = 0; i < PL_COUNT(names); i++) {
        const json_t *value = json_object_get(object, names[i]);
        if (value && !json_is_null(value) && !(json_is_array(value) && json_array_size(value) == 0))
            return pl_fail(f->st, PL_INVALID, "a message has \"%s\", " ONLY_TEXT, names[i]);
    }
    return true;
}

/* A part that says that it is something else is refused even if it has a text, such as a caption. */
static const json_t *text_of_part(pl_form *f, const json_t *part) {
    if (json_is_string(part)) return part;
    pl_slice type = member_text(part, "type");
    bool is_refusal = pl_slice_is(type, "refusal");
    const json_t *text = json_object_get(part, is_refusal ? "refusal" : "text");
    if (type.size > 0 && !is_refusal && !pl_slice_ends_with(type, pl_slice_of("text")))
        pl_fail(f->st, PL_INVALID, "a message has a part of type \"%.*s\", " ONLY_TEXT, PL_QUOTE(type));
    else if (check_no_media(f, part) && !json_is_string(text))
        pl_form_refuse(f, "each part of a message's content", "a string, or an object with a text");
    return text;
}

static bool set_text(pl_form *f, json_t *message, const char *name, const pl_buffer *text) {
    return pl_form_ok(f) &&
           set_member(f, message, name,
                      text->failed ? NULL : json_stringn_nocheck(pl_buffer_text(text), text->size));
}

static bool is_reasoning_part(const json_t *part) {
    pl_slice type = member_text(part, "type");
    return pl_slice_is(type, "thinking") || pl_slice_is(type, "reasoning") ||
           pl_slice_is(type, "reasoning.text");
}

/* vLLM, Anthropic, LangChain and OpenRouter each put the text of such a part under a name of their own. */
static void gather_reasoning(const json_t *parts, pl_buffer *text) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        if (!is_reasoning_part(part)) continue;
        pl_slice piece = member_text(part, "thinking");
        if (piece.size == 0) piece = member_text(part, "reasoning");
        if (piece.size == 0) piece = member_text(part, "text");
        if (piece.size > 0 && text->size > 0) pl_buffer_append_text(text, "\n");
        pl_buffer_append_slice(text, piece);
    }
}

/* Reasoning that comes back in a list becomes the field `reasoning`, unless a field already repeats it. */
static bool read_reasoning(pl_form *f, json_t *message) {
    static const char *const fields[] = {"reasoning", "reasoning_content", "thinking"};
    static const char *const lists[] = {"content", "thinking_blocks", "reasoning_details"};
    bool in_field = false;
    for (size_t i = 0; i < PL_COUNT(fields); i++) {
        const json_t *value = json_object_get(message, fields[i]);
        if (value && !json_is_null(value) && !json_is_string(value))
            return pl_fail(f->st, PL_INVALID, "a message's %s must be a string", fields[i]);
        in_field |= json_string_length(value) > 0;
    }
    pl_buffer text = {0};
    for (size_t i = 0; !in_field && text.size == 0 && i < PL_COUNT(lists); i++)
        gather_reasoning(json_object_get(message, lists[i]), &text);
    bool ok = (text.size == 0 && !text.failed) || set_text(f, message, "reasoning", &text);
    pl_buffer_free(&text);
    return ok;
}

/* As in vLLM, text parts are joined by line breaks. */
static bool join_parts(pl_form *f, json_t *message, const json_t *parts) {
    bool may_reason = pl_slice_is(member_text(message, "role"), "assistant");
    pl_buffer text = {0};
    for (size_t i = 0, joined = 0; i < json_array_size(parts) && pl_form_ok(f); i++) {
        const json_t *part = json_array_get(parts, i);
        if (may_reason && is_reasoning_part(part)) continue;
        if (joined++ > 0) pl_buffer_append_text(&text, "\n");
        pl_buffer_append_slice(&text, pl_slice_of_json(text_of_part(f, part)));
    }
    bool ok = set_text(f, message, "content", &text);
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
        json_object_del(function, "parsed_arguments"); /* OpenAI's client adds this copy to what it parses. */
        if (!json_is_string(json_object_get(function, "arguments"))) continue;
        pl_slice text = member_text(function, "arguments");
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

/* Templates know only today's roles and tool calls, so the older spellings of OpenAI's API become those. */
static bool modernise(pl_form *f, json_t *message, size_t *room_bytes) {
    pl_slice role = member_text(message, "role");
    const char *newer = pl_slice_is(role, "developer")  ? "system"
                        : pl_slice_is(role, "function") ? "tool"
                                                        : NULL;
    if (newer && !set_member(f, message, "role", json_string(newer))) return false;
    json_t *call = json_object_get(message, "function_call");
    if (!call || json_is_null(call) || json_array_size(json_object_get(message, "tool_calls")) > 0)
        return true;
    if (*room_bytes < WRAPPED_CALL_BYTES)
        return pl_form_refuse(f, "the conversation's function calls", "fewer");
    *room_bytes -= WRAPPED_CALL_BYTES;
    if (!set_member(f, message, "tool_calls", json_pack("[{ss sO}]", "type", "function", "function", call)))
        return false;
    json_object_del(message, "function_call");
    return true;
}

static bool read_message(pl_form *f, json_t *message, size_t *room_bytes) {
    if (!json_is_string(json_object_get(message, "role")))
        return pl_form_refuse(f, "each of messages", "an object with a role and a content");
    if (!check_no_media(f, message) || !modernise(f, message, room_bytes)) return false;
    if (pl_slice_is(member_text(message, "role"), "assistant") && !read_reasoning(f, message)) return false;

    const json_t *calls = json_object_get(message, "tool_calls");
    if (calls && !json_is_null(calls) && !parse_arguments(f, calls, room_bytes)) return false;
    if (json_array_size(calls) == 0) json_object_del(message, "tool_calls"); /* templates test for the key */

    const json_t *content = json_object_get(message, "content");
    json_t *refusal = json_object_get(message, "refusal");
    if ((!content || json_is_null(content)) && json_is_string(refusal))
        return set_member(f, message, "content", json_incref(refusal));
    if (!content || json_is_null(content) || json_is_array(content)) return join_parts(f, message, content);
    return json_is_string(content) ||
           pl_form_refuse(f, "a message's content", "a string or a list of text parts");
}

json_t *pl_read_messages(pl_form *f) {
    json_t *messages = pl_form_value(f, "messages");
    size_t count = json_array_size(messages);
    /* What the tree gains is counted against the scratch. */
    const size_t most_bytes =
        PL_MIN(f->scratch->limit_bytes / 2, f->scratch->limit_bytes - f->scratch->held_bytes);
    size_t room_bytes = most_bytes;
    if (count == 0) pl_form_refuse(f, "messages", "a list of at least one message");
    if (count > PL_MAX_MESSAGES)
        pl_fail(f->st, PL_INVALID, "messages has %zu entries, but may have at most %d", count,
                PL_MAX_MESSAGES);
    for (size_t i = 0; i < count && pl_form_ok(f); i++)
        read_message(f, json_array_get(messages, i), &room_bytes);
    pl_scratch_charge(f->scratch, most_bytes - room_bytes);
    return messages;
}
