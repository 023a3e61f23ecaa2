/* habits.c: renders pairs of sample chats that differ in one thing, and notes whether that mattered. */
#include "coordinator/text/chat/habits.h"

#define MAX_SAMPLE_BYTES (2 * PL_JINJA_MAX_SOURCE_BYTES)
/* Digits are not altered by trimming, escaping or a change of case. */
#define SYSTEM_TEXT "58204719365"
#define CALLED_NAME "58204719366"
#define SOUGHT_TEXT "58204719367"
#define RESULT_TEXT "58204719368"
#define CALL_ID "123456789" /* which suits every template */

typedef struct {
    const pl_jinja *template;
    pl_slice source;
    const json_t *defaults;
    bool for_tools;
    pl_taint_buffer prompt, other_prompt;
    bool out_of_memory;
} experiment;

static bool contains(pl_slice text, const char *part) {
    return pl_slice_find(text, 0, pl_slice_of(part)) != SIZE_MAX;
}

/* Samples */

static json_t *say(const char *role, const char *content) {
    return json_pack("{ss ss}", "role", role, "content", content);
}

/* clang-format off */
/* Takes the reference to the schema of the tool's one parameter. */
static json_t *tools_with(json_t *schema) {
    return json_pack("[{ss s{ss ss s{ss s{so}}}}]", "type", "function",
                     "function", "name", "f", "description", "a",
                                 "parameters", "type", "object", "properties", "a", schema);
}

static json_t *whole_tools(void) {
    return tools_with(json_pack("{ss ss}", "type", "string", "description", "a"));
}

static json_t *call_of(const char *id, const char *name, json_t *arguments) {
    return json_pack("{ss ss s{ss so}}", "id", id, "type", "function",
                     "function", "name", name, "arguments", arguments);
}

static json_t *tool_loop(const char *id) {
    return json_pack("{s[oo {ss ss s[o]} {ss ss ss ss}] so}",
                     "messages", say("system", SYSTEM_TEXT), say("user", "a"),
                     "role", "assistant", "content", "",
                     "tool_calls", call_of(id, CALLED_NAME, json_object()),
                     "role", "tool", "content", RESULT_TEXT, "name", "f", "tool_call_id", id,
                     "tools", whole_tools());
}
/* clang-format on */

/* The loop with other `fields` in the assistant's message. Takes their reference. */
static json_t *loop_with(json_t *fields) {
    json_t *loop = tool_loop(CALL_ID);
    bool made = json_object_update_new(json_array_get(json_object_get(loop, "messages"), 2), fields) == 0;
    if (!made) json_decref(loop);
    return made ? loop : NULL;
}

/* The loop with more messages after its result. Takes their reference. */
static json_t *loop_before(json_t *messages) {
    json_t *loop = tool_loop(CALL_ID);
    bool made = json_array_extend(json_object_get(loop, "messages"), messages) == 0;
    json_decref(messages);
    if (!made) json_decref(loop);
    return made ? loop : NULL;
}

/* Renders a question, with `changes` to its variables, and takes their reference. Returns whether the
 * template accepted it. If not, `out` is empty. */
static bool render(experiment *e, json_t *changes, pl_taint_buffer *out) {
    json_t *variables = json_pack("{s[o] sb}", "messages", say("user", "a"), "add_generation_prompt", true);
    bool made = json_object_update(variables, (json_t *)e->defaults) == 0 &&
                (!e->for_tools || json_object_set_new(variables, "tools", whole_tools()) == 0) &&
                json_object_update(variables, changes) == 0;
    pl_buffer_truncate(&out->text, 0);
    bool accepted = made && pl_jinja_render(e->template, variables, MAX_SAMPLE_BYTES, out, &(pl_status){0});
    e->out_of_memory |= !made || out->text.failed;
    json_decref(variables);
    json_decref(changes);
    return accepted;
}

static bool accepts(experiment *e, json_t *changes) {
    return render(e, changes, &e->prompt);
}

static bool prompts_differ(const experiment *e) {
    return !pl_slice_equal(pl_slice_of_buffer(&e->prompt.text), pl_slice_of_buffer(&e->other_prompt.text));
}

/* System messages */

static bool shows_system(experiment *e, json_t *changes) {
    return accepts(e, changes) && contains(pl_slice_of_buffer(&e->prompt.text), SYSTEM_TEXT);
}

static bool shows_lone_system(experiment *e) {
    return shows_system(e, json_pack("{s[oo]}", "messages", say("system", SYSTEM_TEXT), say("user", "a")));
}

static json_t *two_systems(const char *first, const char *second) {
    return json_pack("{s[ooo]}", "messages", say("system", first), say("system", second), say("user", "a"));
}

static bool takes_one_system(experiment *e) {
    return shows_lone_system(e) && !(shows_system(e, two_systems("a", SYSTEM_TEXT)) &&
                                     shows_system(e, two_systems(SYSTEM_TEXT, "a")));
}

/* Tools */

static bool accepts_parameter(experiment *e, json_t *schema) {
    return accepts(e, json_pack("{so}", "tools", tools_with(schema)));
}

static void learn_schema_habits(experiment *e, pl_habits *h) {
    h->needs_whole_tools =
        !accepts(e, json_pack("{s[{ss s{ss}}]}", "tools", "type", "function", "function", "name", "f"));
    h->needs_described_parameters = !accepts_parameter(e, json_pack("{ss}", "type", "string"));
    h->needs_text_defaults = !accepts_parameter(
        e, json_pack("{ss ss s[i] si}", "type", "integer", "description", "a", "enum", 1, "default", 1));
    h->needs_single_types =
        !accepts_parameter(e, json_pack("{s[ss] ss}", "type", "string", "null", "description", "a"));
}

static bool shows_in_loop(experiment *e, json_t *fields) {
    return accepts(e, loop_with(fields)) && contains(pl_slice_of_buffer(&e->prompt.text), SOUGHT_TEXT);
}

/* This is for a template that writes a lone call. */
static void learn_call_habits(experiment *e, pl_habits *h) {
    h->takes_one_call =
        !shows_in_loop(e, json_pack("{s[oo]}", "tool_calls", call_of(CALL_ID, "f", json_object()),
                                    call_of("987654321", SOUGHT_TEXT, json_object())));
    h->needs_argument_objects =
        !shows_in_loop(e, json_pack("{s[o]}", "tool_calls", call_of(CALL_ID, "f", json_string(SOUGHT_TEXT))));
    if (!shows_in_loop(e, json_pack("{ss}", "content", SOUGHT_TEXT))) return;
    pl_slice loop = pl_slice_of_buffer(&e->prompt.text);
    h->writes_prose_after_results =
        pl_slice_find(loop, 0, pl_slice_of(RESULT_TEXT)) < pl_slice_find(loop, 0, pl_slice_of(SOUGHT_TEXT));
    h->takes_prose_for_reasoning =
        !accepts(e, loop_with(json_pack("{ss ss}", "content", "a", "thinking", "a")));
}

static void learn_tool_habits(experiment *e, pl_habits *h) {
    if (!accepts(e, json_pack("{so}", "tools", whole_tools()))) return;
    h->needs_tool_list = !accepts(e, json_object()) && accepts(e, json_pack("{s[]}", "tools"));
    learn_schema_habits(e, h);
    if (!accepts(e, tool_loop(CALL_ID))) return;
    pl_slice loop = pl_slice_of_buffer(&e->prompt.text);
    bool writes_calls = contains(loop, CALLED_NAME);
    h->needs_calls_in_content = !writes_calls && contains(loop, "<tool_call>");
    h->loses_system_after_results = !contains(loop, SYSTEM_TEXT) && shows_lone_system(e);
    if (writes_calls) learn_call_habits(e, h);
    if (!accepts(e, tool_loop("call_1234567890"))) h->call_ids = PL_NINE_CHARACTER_IDS;
    h->needs_answer_after_results =
        !accepts(e, loop_before(json_pack("[o]", say("user", "a")))) &&
        accepts(e, loop_before(json_pack("[oo]", say("assistant", ""), say("user", "a"))));
}

/* Thinking */

static bool reads_switch(experiment *e, const char *name) {
    return contains(e->source, name) && render(e, json_pack("{sb}", name, true), &e->prompt) &&
           render(e, json_pack("{sb}", name, false), &e->other_prompt) && prompts_differ(e);
}

static bool render_effort(experiment *e, const pl_habits *h, const char *word, pl_taint_buffer *out) {
    return render(e,
                  json_pack("{ss sb sO*}", "reasoning_effort", word, "enable_thinking", true, "thinking",
                            h->reads_thinking ? json_true() : NULL),
                  out);
}

static void learn_efforts(experiment *e, pl_habits *h) {
    render_effort(e, h, "unheard", &e->other_prompt);
    for (pl_effort effort = PL_EFFORT_NONE; effort < PL_EFFORT_COUNT; effort++) {
        h->refuses_effort[effort] = !render_effort(e, h, pl_effort_name(effort), &e->prompt);
        h->heeds_effort[effort] = !h->refuses_effort[effort] && prompts_differ(e);
    }
}

bool pl_learn_habits(const pl_jinja *t, pl_slice source, const json_t *defaults, bool for_tools, pl_habits *h,
                     pl_status *st) {
    experiment e = {.template = t, .source = source, .defaults = defaults, .for_tools = for_tools};
    *h = (pl_habits){0};
    h->takes_one_system = contains(source, "system") && takes_one_system(&e);
    if (contains(source, "tool")) learn_tool_habits(&e, h);
    if (contains(source, "<|tool_call_argument_begin|>")) h->call_ids = PL_NAMING_IDS;
    h->reads_enable_thinking = reads_switch(&e, "enable_thinking");
    h->reads_thinking = reads_switch(&e, "thinking");
    h->reads_low_effort = reads_switch(&e, "low_effort");
    if (contains(source, "reasoning_effort")) learn_efforts(&e, h);
    pl_taint_buffer_free(&e.prompt);
    pl_taint_buffer_free(&e.other_prompt);
    return !e.out_of_memory || pl_fail_memory(st);
}
