#include "coordinator/text/chat/allowlist.h"

#include "common/base/size.h"
#include "coordinator/text/chat/messages.h"
#include "coordinator/text/jinja/strings.h"
#include "coordinator/util/json.h"

const char *const pl_ordinary_roles[] = {"system",   "developer", "user",        "assistant", "tool",
                                         "function", "ipython",   "observation", NULL};

static const struct {
    const char *opening, *closing;
} reasoning_markers[] = {
    {.opening = "<think>", .closing = "</think>"},
    {.opening = "[THINK]", .closing = "[/THINK]"},                       /* Mistral */
    {.opening = "<|channel>", .closing = "<channel|>"},                  /* Gemma 4 */
    {.opening = "<mm:think>", .closing = "</mm:think>"},                 /* MiniMax */
    {.opening = "<think:opensource>", .closing = "</think:opensource>"}, /* Hunyuan */
};

/* clang-format off */
static const char *const call_markers[] = {
    "<tool_call>", "</tool_call>",                            /* Hermes, Qwen and many more */
    "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", /* GLM */
    "<|tool_call>", "<tool_call|>", "<|\"|>",                 /* Gemma 4 */
    "<|tool_call|>", "<|/tool_call|>",                        /* Granite and Phi-4 */
    "<minimax:tool_call>", "</minimax:tool_call>",            /* MiniMax */
    "<|tool_calls_section_begin|>", "<|tool_call_begin|>", "<|tool_call_argument_begin|>",
    "<|tool_call_end|>", "<|tool_calls_section_end|>",        /* Kimi */
    "<|python_tag|>",                                         /* Llama 3 */
    "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]",                    /* Mistral */
    "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>",
    "<｜tool▁calls▁end｜>", "<｜DSML｜", "</｜DSML｜",        /* DeepSeek */
};
/* clang-format on */

static size_t size_at_start(pl_slice text, const char *marker) {
    return text.data[0] == marker[0] && pl_slice_starts_with(text, pl_slice_of(marker)) ? strlen(marker) : 0;
}

size_t pl_prefill_marker_size(pl_slice text) {
    size_t size = 0;
    for (size_t i = 0; text.size && !size && i < PL_COUNT(reasoning_markers); i++)
        size = size_at_start(text, reasoning_markers[i].opening) +
               size_at_start(text, reasoning_markers[i].closing);
    for (size_t i = 0; text.size && !size && i < PL_COUNT(call_markers); i++)
        size = size_at_start(text, call_markers[i]);
    return size;
}

/* Only text in the sandbox has taint bits, so a string that is still the request's is first copied there. */
static void trust(pl_sandbox *s, pl_value *string, size_t at, size_t size) {
    if (!pl_taint_covers(pl_sandbox_taint(s), string->text)) {
        size_t start = s->text_end;
        pl_sandbox_write(s, string->text);
        string->text = pl_sandbox_written(s, start);
    }
    pl_sandbox_trust(s, pl_slice_between(string->text, at, at + size));
}

static pl_value *string_field(pl_sandbox *s, const pl_value *dict, const char *name) {
    pl_value *field = pl_message_field(s, dict, name);
    return field && field->kind == PL_VALUE_STRING ? field : NULL;
}

void pl_trust_special_tokens(pl_sandbox *s, const pl_value *variables, const json_t *defaults) {
    const char *name;
    json_t *token;
    json_object_foreach((json_t *)defaults, name, token) {
        pl_value *variable = string_field(s, variables, name);
        if (variable && pl_slice_equal(variable->text, pl_slice_of_json(token)))
            trust(s, variable, 0, variable->text.size);
    }
}

static bool is_ordinary(pl_slice role) {
    for (const char *const *ordinary = pl_ordinary_roles; *ordinary; ordinary++)
        if (pl_slice_is(role, *ordinary)) return true;
    return false;
}

/* The opening marker is missing where the generation prompt had written it, and the closing one where the
 * answer was cut short. */
static void trust_reasoning_markers(pl_sandbox *s, pl_value *content) {
    pl_slice original = content->text, rest = pl_string_strip(s, original, pl_value_none(), PL_STRIP_LEFT);
    for (size_t i = 0; i < PL_COUNT(reasoning_markers); i++) {
        pl_slice opening = pl_slice_of(reasoning_markers[i].opening),
                 closing = pl_slice_of(reasoning_markers[i].closing);
        if (pl_slice_starts_with(rest, opening)) trust(s, content, original.size - rest.size, opening.size);
        size_t end = pl_slice_find(original, 0, closing);
        if (end != SIZE_MAX) trust(s, content, end, closing.size);
    }
}

static void trust_prefill_markers(pl_sandbox *s, pl_value *content) {
    pl_slice original = content->text;
    for (size_t at = 0; at < original.size; at++) {
        size_t size = pl_prefill_marker_size(pl_slice_between(original, at, original.size));
        if (size > 0) trust(s, content, at, size);
    }
}

void pl_trust_allowed_parts(pl_sandbox *s, pl_value_list messages, bool continues) {
    for (size_t i = 0; i < messages.count; i++) {
        const pl_value *message = &messages.items[i];
        pl_value *role = string_field(s, message, "role"), *content = string_field(s, message, "content");
        if (!role || !is_ordinary(role->text)) continue;
        trust(s, role, 0, role->text.size);
        if (!content || !pl_slice_is(role->text, "assistant")) continue;
        const pl_value *reasoning = string_field(s, message, "reasoning_content");
        if (continues && i == messages.count - 1)
            trust_prefill_markers(s, content);
        else if (!reasoning || reasoning->text.size == 0)
            trust_reasoning_markers(s, content);
    }
}
