#include "coordinator/text/chat/thinking.h"

#define MINIMAL_EFFORT_TOKENS 512
#define LOW_EFFORT_TOKENS 2048

/* Returns true, false, or NULL if the variables do not say. */
static json_t *switch_in(const json_t *variables) {
    json_t *first = json_object_get(variables, "enable_thinking");
    json_t *second = json_object_get(variables, "thinking");
    return json_is_boolean(first) ? first : json_is_boolean(second) ? second : NULL;
}

static json_t *requests_switch(pl_thinking_wishes w) {
    json_t *given = switch_in(w.request_variables);
    return given || w.effort == PL_EFFORT_UNSET ? given : json_boolean(w.effort != PL_EFFORT_NONE);
}

static bool is_light(pl_effort effort) {
    return effort == PL_EFFORT_MINIMAL || effort == PL_EFFORT_LOW;
}

/* In place of an effort that it refuses, a template gets the next higher one, or else the next lower. */
static pl_effort accepted_effort(const pl_habits *h, pl_effort asked) {
    for (pl_effort effort = asked; effort < PL_EFFORT_COUNT; effort++)
        if (!h->refuses_effort[effort]) return effort;
    for (pl_effort effort = asked; effort > PL_EFFORT_NONE; effort--)
        if (!h->refuses_effort[effort]) return effort;
    return asked;
}

/* A variable that is given by name stays as it is. */
static bool set_unless_given(json_t *variables, const json_t *given, const char *name, json_t *value) {
    return json_object_get(given, name) || json_object_set(variables, name, value) == 0;
}

static bool set_switches(const pl_habits *h, const json_t *given, json_t *on, json_t *variables) {
    return !on || (set_unless_given(variables, given, "enable_thinking", on) &&
                   (!h->reads_thinking || set_unless_given(variables, given, "thinking", on)));
}

static bool set_effort(const pl_habits *h, pl_thinking_wishes w, json_t *variables) {
    const char *word = pl_effort_name(accepted_effort(h, w.effort));
    return json_object_set_new(variables, "reasoning_effort", json_string(word)) == 0 &&
           (!h->reads_low_effort ||
            set_unless_given(variables, w.request_variables, "low_effort", json_boolean(is_light(w.effort))));
}

bool pl_set_thinking_variables(const pl_habits *h, pl_thinking_wishes w, json_t *variables) {
    json_t *on = requests_switch(w);
    bool ok = on ? set_switches(h, w.request_variables, on, variables)
                 : set_switches(h, variables, switch_in(w.server_variables), variables);
    return ok && (w.effort == PL_EFFORT_UNSET || set_effort(h, w, variables));
}

int64_t pl_thinking_limit(const pl_habits *h, pl_thinking_wishes w) {
    const json_t *on = requests_switch(w) ? requests_switch(w) : switch_in(w.server_variables);
    /* A template's switch is not enough: Gemma 4's leaves the model free to think after a tool's result. */
    if (json_is_false(on))
        return h->reads_thinking && json_is_true(json_object_get(w.request_variables, "thinking")) ? -1 : 0;
    if (!is_light(w.effort)) return -1;
    pl_effort given = accepted_effort(h, w.effort);
    if (h->reads_low_effort || (is_light(given) && h->heeds_effort[given])) return -1;
    return w.effort == PL_EFFORT_MINIMAL ? MINIMAL_EFFORT_TOKENS : LOW_EFFORT_TOKENS;
}
