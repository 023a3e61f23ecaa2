#include "coordinator/text/chat/fitting.h"

#include <stdio.h>

#include "common/base/size.h"
#include "coordinator/text/chat/messages.h"
#include "coordinator/text/chat/tool_fitting.h"

#define MISTRAL_ID_SIZE 9

static const char alphanumerics[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

static pl_slice text_field(pl_sandbox *s, const pl_value *dict, const char *name) {
    const pl_value *field = pl_message_field(s, dict, name);
    return field && field->kind == PL_VALUE_STRING ? field->text : pl_slice_of("");
}

static bool has_role(pl_sandbox *s, const pl_value *message, const char *role) {
    return pl_slice_is(text_field(s, message, "role"), role);
}

static pl_value paragraphs(pl_sandbox *s, pl_slice first, pl_slice second) {
    return pl_value_string(pl_sandbox_join(s, pl_sandbox_join(s, first, pl_slice_of("\n\n")), second));
}

/* Ids */

static bool suits_mistral(pl_slice id) {
    bool suits = id.size == MISTRAL_ID_SIZE;
    for (size_t i = 0; suits && i < id.size; i++) suits = id.data[i] && strchr(alphanumerics, id.data[i]);
    return suits;
}

/* A digest (FNV-1a) gives a call the same id in every turn, so that the prompt's prefix stays cached. */
static void write_nine_characters(pl_sandbox *s, pl_slice id, size_t number) {
    pl_sandbox_spend_on(s, id);
    uint64_t digest = 0xcbf29ce484222325;
    for (size_t i = 0; i < id.size; i++) digest = (digest ^ (uint8_t)id.data[i]) * 0x100000001b3;
    if (id.size == 0) digest += number;
    for (int i = 0; i < MISTRAL_ID_SIZE; i++, digest /= sizeof alphanumerics - 1)
        pl_sandbox_write_character(s, alphanumerics[digest % (sizeof alphanumerics - 1)]);
}

static pl_slice name_of_call(pl_sandbox *s, const pl_value *call) {
    return text_field(s, pl_message_field(s, call, "function"), "name");
}

/* `number` counts the calls of the whole conversation, from 0. */
static pl_value fitted_id(pl_sandbox *s, pl_call_id_form form, const pl_value *call, size_t number) {
    pl_slice id = text_field(s, call, "id"), name = name_of_call(s, call);
    if (form == PL_NINE_CHARACTER_IDS && suits_mistral(id)) return pl_value_string(id);
    size_t start = s->text_end;
    if (form == PL_NINE_CHARACTER_IDS) {
        write_nine_characters(s, id, number);
    } else {
        char ending[32];
        snprintf(ending, sizeof ending, ":%zu", number);
        pl_sandbox_write_text(s, "functions.");
        pl_sandbox_write(s, name);
        pl_sandbox_write_text(s, ending);
    }
    return pl_value_string(pl_sandbox_written(s, start));
}

/* Calls and results */

/* The calls of the latest message that has any. They keep the client's ids until their results are over. */
typedef struct {
    pl_value_list calls;
    size_t first_number;
    size_t next; /* the one that a result is likeliest to answer */
} open_calls;

/* Returns the position of the call, or SIZE_MAX. The older `function` messages have no id. */
static size_t find_call(pl_sandbox *s, const open_calls *open, const pl_value *result) {
    pl_value id = pl_value_string(text_field(s, result, "tool_call_id"));
    if (id.text.size == 0) return open->next < open->calls.count ? open->next : SIZE_MAX;
    for (size_t tried = 0; tried < open->calls.count; tried++) {
        size_t at = (open->next + tried) % open->calls.count;
        pl_sandbox_spend(s, 1);
        if (pl_value_equal(s, id, pl_value_string(text_field(s, &open->calls.items[at], "id")))) return at;
    }
    return SIZE_MAX;
}

static void fit_result(pl_sandbox *s, pl_call_id_form form, open_calls *open, pl_value *result) {
    size_t at = find_call(s, open, result);
    if (at == SIZE_MAX) return;
    open->next = at + 1;
    const pl_value *call = &open->calls.items[at];
    if (!pl_message_field(s, result, "name"))
        pl_message_set(s, result, "name", pl_value_string(name_of_call(s, call)));
    if (form != PL_ANY_CALL_IDS)
        pl_message_set(s, result, "tool_call_id", fitted_id(s, form, call, open->first_number + at));
}

static void fit_calls(pl_sandbox *s, pl_call_id_form form, const open_calls *open) {
    for (size_t i = 0; form != PL_ANY_CALL_IDS && i < open->calls.count; i++) {
        pl_value *call = &open->calls.items[i];
        pl_message_set(s, call, "id", fitted_id(s, form, call, open->first_number + i));
    }
}

static void fit_calls_and_results(pl_sandbox *s, pl_call_id_form form, pl_value_list messages) {
    open_calls open = {0};
    for (size_t i = 0; i < messages.count; i++) {
        pl_value *message = &messages.items[i];
        if (has_role(s, message, "tool")) fit_result(s, form, &open, message);
        pl_value_list calls = pl_message_list(s, message, "tool_calls");
        if (calls.count == 0) continue;
        fit_calls(s, form, &open);
        open = (open_calls){.calls = calls, .first_number = open.first_number + open.calls.count};
    }
    fit_calls(s, form, &open);
}

static void write_marker(pl_sandbox *s, const char *marker) {
    size_t start = s->text_end;
    pl_sandbox_write_text(s, marker);
    pl_sandbox_trust(s, pl_sandbox_written(s, start));
}

/* The content becomes what the model wrote. Only the tags are trusted. */
static void write_calls_in_content(pl_sandbox *s, pl_value *message) {
    pl_value_list calls = pl_message_list(s, message, "tool_calls");
    if (calls.count == 0) return;
    size_t start = s->text_end;
    pl_sandbox_write(s, text_field(s, message, "content"));
    for (size_t i = 0; i < calls.count; i++) {
        const pl_value *arguments =
            pl_message_field(s, pl_message_field(s, &calls.items[i], "function"), "arguments");
        if (s->text_end > start) pl_sandbox_write_text(s, "\n");
        write_marker(s, "<tool_call>");
        pl_sandbox_write_text(s, "\n{\"name\": ");
        pl_message_write_json(s, pl_value_string(name_of_call(s, &calls.items[i])));
        pl_sandbox_write_text(s, ", \"arguments\": ");
        pl_message_write_json(s, arguments ? *arguments : (pl_value){.kind = PL_VALUE_DICT});
        pl_sandbox_write_text(s, "}\n");
        write_marker(s, "</tool_call>");
    }
    pl_message_set(s, message, "content", pl_value_string(pl_sandbox_written(s, start)));
}

/* Arguments that are no object are most often the model's own, cut short. It gets to see what it wrote. */
static void wrap_arguments(pl_sandbox *s, const pl_value *message) {
    pl_value_list calls = pl_message_list(s, message, "tool_calls");
    for (size_t i = 0; i < calls.count; i++) {
        pl_value *function = pl_message_field(s, &calls.items[i], "function");
        const pl_value *arguments = pl_message_field(s, function, "arguments");
        if (arguments && arguments->kind == PL_VALUE_DICT) continue;
        pl_value wrapper = {.kind = PL_VALUE_DICT};
        if (arguments && pl_value_is_given(*arguments))
            pl_message_set(s, &wrapper, "invalid_arguments", *arguments);
        pl_message_set(s, function, "arguments", wrapper);
    }
}

static void join_reasoning_to_prose(pl_sandbox *s, pl_value *message) {
    pl_slice reasoning = text_field(s, message, "reasoning_content");
    if (reasoning.size == 0 || !pl_message_has_prose_beside_calls(s, message)) return;
    pl_message_set(s, message, "content", paragraphs(s, reasoning, text_field(s, message, "content")));
    pl_message_set(s, message, "thinking", pl_value_string(pl_slice_of("")));
}

/* Turns */

static pl_value empty_answer(pl_sandbox *s) {
    size_t start = s->text_end;
    write_marker(s, "assistant");
    pl_value role = pl_value_string(pl_sandbox_written(s, start)), message = {.kind = PL_VALUE_DICT};
    pl_message_set(s, &message, "role", role);
    pl_message_set(s, &message, "content", pl_value_string(pl_slice_of("")));
    return message;
}

/* The first of the messages that share out the calls keeps the prose and the reasoning. */
static void add_lone_call(pl_sandbox *s, pl_value **original, pl_value *call, pl_value_list *out) {
    pl_value message = *original ? **original : empty_answer(s);
    pl_message_set(s, &message, "tool_calls", pl_value_sequence(s, PL_VALUE_LIST, (pl_value_list){call, 1}));
    out->items[out->count++] = message;
    *original = NULL;
}

/* Puts each call before its result, since such templates take a result to answer the latest call. A result
 * whose id names no call is taken to answer the next one. */
static void interleave(pl_sandbox *s, pl_value *message, pl_value_list results, pl_value_list *out) {
    open_calls open = {.calls = pl_message_list(s, message, "tool_calls")};
    bool *added = pl_sandbox_take(s, open.calls.count, sizeof *added);
    for (size_t i = 0; i < results.count; i++) {
        size_t at = find_call(s, &open, &results.items[i]);
        if (at == SIZE_MAX) at = open.next % open.calls.count;
        if (!added[at]) add_lone_call(s, &message, &open.calls.items[at], out);
        added[at] = true;
        open.next = at + 1;
        out->items[out->count++] = results.items[i];
    }
    for (size_t at = 0; at < open.calls.count; at++)
        if (!added[at]) add_lone_call(s, &message, &open.calls.items[at], out);
}

static pl_value_list with_lone_calls(pl_sandbox *s, pl_value_list messages) {
    size_t calls = 0;
    for (size_t i = 0; i < messages.count; i++)
        calls += pl_sub(pl_message_list(s, &messages.items[i], "tool_calls").count, 1);
    if (calls == 0) return messages;
    pl_value_list out = pl_value_reserve(s, messages.count + calls);
    for (size_t i = 0; i < messages.count;) {
        pl_value *message = &messages.items[i++];
        if (pl_message_list(s, message, "tool_calls").count < 2) {
            out.items[out.count++] = *message;
            continue;
        }
        pl_value_list results = {.items = message + 1};
        for (; i < messages.count && has_role(s, &messages.items[i], "tool"); i++) results.count++;
        interleave(s, message, results, &out);
    }
    return out;
}

/* The prose and the reasoning stay where they are, and the calls move to a message that follows. */
static pl_value_list with_prose_before_calls(pl_sandbox *s, pl_value_list messages) {
    pl_value_list out = pl_value_reserve(s, messages.count + messages.count / 2);
    for (size_t i = 0; i < messages.count; i++) {
        out.items[out.count++] = messages.items[i];
        if (i + 1 == messages.count || !has_role(s, &messages.items[i + 1], "tool")) continue;
        if (has_role(s, &messages.items[i], "tool") ||
            !pl_message_has_prose_beside_calls(s, &messages.items[i]))
            continue;
        pl_value *calls = pl_message_field(s, &messages.items[i], "tool_calls"), second = empty_answer(s);
        pl_message_set(s, &second, "tool_calls", *calls);
        calls->list.count = 0;
        out.items[out.count++] = second;
    }
    return out;
}

static pl_value_list with_answers_after_results(pl_sandbox *s, pl_value_list messages) {
    pl_value_list out = pl_value_reserve(s, messages.count + messages.count / 2);
    for (size_t i = 0; i < messages.count; i++) {
        if (i > 0 && has_role(s, &messages.items[i - 1], "tool") && has_role(s, &messages.items[i], "user"))
            out.items[out.count++] = empty_answer(s);
        out.items[out.count++] = messages.items[i];
    }
    return out;
}

/* System messages */

/* The last message is left alone, since it may be the one that is continued. */
static void join_opening_systems(pl_sandbox *s, pl_value_list *messages) {
    size_t count = 0;
    while (count + 1 < messages->count && has_role(s, &messages->items[count], "system")) count++;
    if (count < 2) return;
    size_t start = s->text_end;
    for (size_t i = 0; i < count; i++) {
        if (i > 0) pl_sandbox_write_text(s, "\n\n");
        pl_sandbox_write(s, text_field(s, &messages->items[i], "content"));
    }
    messages->items += count - 1;
    messages->count -= count - 1;
    pl_message_set(s, &messages->items[0], "content", pl_value_string(pl_sandbox_written(s, start)));
}

static void join_system_to_question(pl_sandbox *s, pl_value_list *messages) {
    size_t last = messages->count - 1;
    if (!has_role(s, &messages->items[0], "system") || has_role(s, &messages->items[last], "user")) return;
    while (last > 0 && !has_role(s, &messages->items[last], "user")) last--;
    if (last == 0) return;
    pl_value *question = &messages->items[last];
    pl_message_set(
        s, question, "content",
        paragraphs(s, text_field(s, &messages->items[0], "content"), text_field(s, question, "content")));
    messages->items++;
    messages->count--;
}

void pl_fit_chat(pl_sandbox *s, const pl_habits *h, const pl_value *variables) {
    pl_value_list *messages = &pl_message_field(s, variables, "messages")->list;
    fit_calls_and_results(s, h->call_ids, *messages);
    for (size_t i = 0; i < messages->count; i++) {
        if (h->needs_calls_in_content) write_calls_in_content(s, &messages->items[i]);
        if (h->needs_argument_objects) wrap_arguments(s, &messages->items[i]);
        if (h->takes_prose_for_reasoning) join_reasoning_to_prose(s, &messages->items[i]);
    }
    if (h->writes_prose_after_results) *messages = with_prose_before_calls(s, *messages);
    if (h->takes_one_call) *messages = with_lone_calls(s, *messages);
    if (h->needs_answer_after_results) *messages = with_answers_after_results(s, *messages);
    if (h->takes_one_system) join_opening_systems(s, messages);
    if (h->loses_system_after_results) join_system_to_question(s, messages);
    pl_fit_tools(s, h, variables);
}
