#include "coordinator/text/chat/markers.h"

#include "coordinator/text/chat/allowlist.h"

#define MAX_SAMPLE_BYTES (2 * PL_JINJA_MAX_SOURCE_BYTES)

/* Returns the variables of four chats, each of which has one message whose role is the string `role`.
 * Templates reject many orders, such as a system message that is not first. So that message stands alone,
 * before a question, after a question, and after a tool call. */
/* clang-format off */
static json_t *make_samples(json_t *role) {
    json_t *message = json_pack("{sO ss ss ss}", "role", role, "content", "a", "name", "f",
                                "tool_call_id", "123456789");
    json_t *question = json_pack("{ss ss}", "role", "user", "content", "a");
    json_t *call = json_pack("{ss ss ss ss s[{ss ss s{ss s{ss}}}]}", "role", "assistant", "content", "",
                             "reasoning_content", "a", "thinking", "a",
                             "tool_calls", "id", "123456789", "type", "function",
                                           "function", "name", "f", "arguments", "a", "a");
    json_t *tools = json_pack("[{ss s{ss ss s{ss s{s{ss ss}}}}}]", "type", "function",
                              "function", "name", "f", "description", "a",
                              "parameters", "type", "object",
                              "properties", "a", "type", "string", "description", "a");
    json_t *samples = json_pack("[{s[O]} {s[OO]} {s[OO]} {s[OoO] so}]",
                                "messages", message,
                                "messages", message, question,
                                "messages", question, message,
                                "messages", question, call, message, "tools", tools);
    json_decref(message);
    json_decref(question);
    return samples;
}
/* clang-format on */

/* A sample that the template rejects is skipped. Running out of memory is a failure, since markers could be
 * missed. */
static bool render_sample(const pl_jinja *t, const json_t *defaults, json_t *sample, pl_taint_buffer *out,
                          pl_status *st) {
    json_t *variables = json_pack("{sb}", "add_generation_prompt", true);
    bool ok =
        json_object_update(variables, (json_t *)defaults) == 0 && json_object_update(variables, sample) == 0;
    pl_buffer_truncate(&out->text, 0);
    if (ok) pl_jinja_render(t, variables, MAX_SAMPLE_BYTES, out, &(pl_status){0});
    json_decref(variables);
    return (ok && !out->text.failed) || pl_fail_memory(st);
}

bool pl_find_markers(const pl_jinja *t, const json_t *defaults, const pl_tokenizer *tokenizer,
                     pl_controls *controls, pl_status *st) {
    json_t *role = json_string(""), *samples = make_samples(role);
    pl_taint_buffer out = {0};
    bool ok = (samples || pl_fail_memory(st)) &&
              pl_tokenizer_add_controls(tokenizer, pl_jinja_literal_text(t), controls, st);
    for (const char *const *name = pl_ordinary_roles; ok && *name; name++) {
        ok = json_string_set(role, *name) == 0 || pl_fail_memory(st);
        for (size_t i = 0; ok && i < json_array_size(samples); i++)
            ok = render_sample(t, defaults, json_array_get(samples, i), &out, st) &&
                 pl_tokenizer_add_controls(tokenizer, pl_slice_of_buffer(&out.text), controls, st);
    }
    pl_taint_buffer_free(&out);
    json_decref(samples);
    json_decref(role);
    return ok;
}
