#include "coordinator/text/markers.h"

#include "coordinator/text/vouching.h"

#define MAX_SAMPLE_BYTES (2 * PL_JINJA_MAX_SOURCE_BYTES)

/* Templates reject much, such as a system message that is not first, so each role is tried in each place. */
typedef enum { ALONE, BEFORE_A_QUESTION, AFTER_A_QUESTION, AFTER_A_CALL, PLACES } place;

/* clang-format off */
static json_t *sample_messages(const char *role, place where) {
    json_t *message = json_pack("{ss ss ss ss}", "role", role, "content", "a", "name", "f", "tool_call_id", "123456789");
    json_t *question = json_pack("{ss ss}", "role", "user", "content", "a");
    json_t *messages =
        where == ALONE             ? json_pack("[O]", message) :
        where == BEFORE_A_QUESTION ? json_pack("[O O]", message, question) :
        where == AFTER_A_QUESTION  ? json_pack("[O O]", question, message) :
        json_pack("[O {ss ss ss ss s[{ss ss s{ss s{ss}}}]} O]", question,
                  "role", "assistant", "content", "", "reasoning_content", "a", "thinking", "a",
                  "tool_calls", "id", "123456789", "type", "function", "function", "name", "f", "arguments", "a", "a",
                  message);
    json_decref(message);
    json_decref(question);
    return messages;
}

static json_t *sample_tools(void) {
    return json_pack("[{ss s{ss ss s{ss s{s{ss ss}}}}}]", "type", "function", "function",
                     "name", "f", "description", "a", "parameters",
                     "type", "object", "properties", "a", "type", "string", "description", "a");
}
/* clang-format on */

static json_t *sample_variables(const json_t *defaults, const char *role, place where) {
    json_t *variables =
        json_pack("{so so sb}", "messages", sample_messages(role, where), "tools",
                  where == AFTER_A_CALL ? sample_tools() : json_null(), "add_generation_prompt", true);
    if (json_object_update_missing(variables, (json_t *)defaults) == 0) return variables;
    json_decref(variables);
    return NULL;
}

/* A sample that the template rejects shows nothing. One that there is no memory for would hide markers. */
static bool render_sample(const pl_jinja *t, json_t *variables, pl_traced *out, pl_status *st) {
    pl_buffer_truncate(&out->text, 0);
    if (variables) pl_jinja_render(t, variables, MAX_SAMPLE_BYTES, out, &(pl_status){0});
    bool ok = variables && !out->text.failed;
    json_decref(variables);
    return ok || pl_fail_memory(st);
}

bool pl_find_markers(const pl_jinja *t, const json_t *defaults, const pl_tokenizer *tokenizer,
                     pl_controls *controls, pl_status *st) {
    pl_traced sample = {0};
    bool ok = pl_tokenizer_add_controls(tokenizer, pl_jinja_literal_text(t), controls, st);
    for (const char *const *role = pl_ordinary_roles; ok && *role; role++)
        for (place where = ALONE; ok && where < PLACES; where++)
            ok = render_sample(t, sample_variables(defaults, *role, where), &sample, st) &&
                 pl_tokenizer_add_controls(tokenizer, pl_slice_of_buffer(&sample.text), controls, st);
    pl_traced_free(&sample);
    return ok;
}
