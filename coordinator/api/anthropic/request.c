/* request.c: reads the options of /v1/messages and /v1/messages/count_tokens. */
#include "coordinator/api/anthropic/errors.h"
#include "coordinator/api/anthropic/routes.h"

/* Thinking. The model's is never summarised, so a display that is not "omitted" has all of it. */

static void read_thinking(pl_anthropic *s, pl_draft *d, json_t *given) {
    pl_form f = pl_subform(d->form, "thinking", given);
    pl_slice type =
        pl_slice_of_json(pl_form_kind(&f, "thinking", PL_WORDS("enabled", "adaptive", "disabled")));
    pl_draft_thinking(d, !pl_slice_is(type, "disabled"));
    const json_t *display =
        pl_form_word(&f, "display", PL_WORDS("summarized", "omitted", "updates", "titles"));
    s->omits_thinking = pl_slice_is(pl_slice_of_json(display), "omitted");
    pl_form_value(&f, "block_binding"); /* It concerns the checking of signatures, of which there is none. */
    int64_t budget = 0;
    if (pl_slice_is(type, "enabled") && pl_form_integer(&f, "budget_tokens", &budget)) {
        if (budget < 0) pl_form_refuse(&f, "budget_tokens", "0 or more");
        pl_draft_supply(d, "thinking_token_budget", json_integer(budget));
    }
    pl_form_close(&f);
}

/* By default the edit keeps the thinking of one turn. */
static void read_edit(pl_draft *d, json_t *edit) {
    pl_slice type =
        pl_slice_of_json(pl_required_string(d->form, edit, "an edit of context_management", "type"));
    if (!pl_slice_starts_with(type, pl_slice_of("clear_thinking_")) && pl_form_ok(d->form))
        pl_fail(d->form->st, PL_INVALID,
                "context_management's edit \"%.*s\" is not supported, since only thinking can be cleared; "
                "shorten "
                "the conversation yourself",
                PL_QUOTE(type));
    const json_t *keep = pl_member_value(edit, "keep");
    if (pl_slice_is(pl_slice_of_json(keep), "all") || pl_slice_is(pl_member_text(keep, "type"), "all"))
        return;
    json_int_t turns = keep ? json_integer_value(json_object_get(keep, "value")) : 1;
    if (turns < 1)
        pl_form_refuse(d->form, "an edit's keep", "\"all\", or thinking_turns with a value of 1 or more");
    d->forgets_reasoning = true;
    d->remembered_turns = (size_t)turns;
}

static void read_context_management(pl_draft *d) {
    pl_form f = pl_subform(d->form, "context_management", pl_form_value(d->form, "context_management"));
    const json_t *edits = pl_form_list(&f, "edits");
    for (size_t i = 0; i < json_array_size(edits); i++) read_edit(d, json_array_get(edits, i));
    pl_form_close(&f);
}

/* The output */

static void read_format(pl_draft *d, json_t *given) {
    pl_form f = pl_subform(d->form, "the output's format", given);
    pl_form_kind(&f, "the output's format", PL_WORDS("json_schema"));
    json_t *schema = pl_form_value(&f, "schema");
    if (!json_is_object(schema)) pl_form_refuse(&f, "the schema of the output's format", "an object");
    if (pl_form_close(&f))
        pl_draft_supply(d, "response_format",
                        json_pack("{ss s{ss sO}}", "type", "json_schema", "json_schema", "name", "output",
                                  "schema", schema));
}

/* output_format is the format's older place. */
static void read_output_config(pl_draft *d, json_t *later_effort) {
    pl_form f = pl_subform(d->form, "output_config", pl_form_value(d->form, "output_config"));
    json_t *effort = pl_form_word(&f, "effort", PL_EFFORTS);
    pl_draft_effort(d, later_effort ? later_effort : effort);
    pl_form_forbid(&f, "task_budget", "the model cannot be told of one; use max_tokens and budget_tokens");
    json_t *format = pl_form_value(&f, "format");
    if (!format) format = pl_form_value(d->form, "output_format");
    if (format) read_format(d, format);
    pl_form_close(&f);
}

/* The request */

static void forbid_services(pl_form *f) {
#define NO_STATE "the server keeps nothing between requests; send the whole conversation"
    if (pl_form_value(f, "thread")) pl_fail(f->st, PL_INVALID, PL_THREAD_REFUSAL ": " NO_STATE);
    pl_form_forbid(f, "resumption", NO_STATE);
#undef NO_STATE
    pl_form_forbid(f, "container", "the server runs no code; offer a tool that your program runs");
    pl_form_forbid(f, "mcp_servers",
                   "the server calls no others; list their tools in tools, and call them yourself");
    pl_form_forbid(f, "compaction", "the server does not compact a conversation; shorten it yourself");
    pl_form_forbid(f, "fallbacks", "the server has one model; leave it out");
}

static void translate(pl_adapter *a, pl_draft *d, pl_request *r) {
    pl_anthropic *s = pl_anthropic_of(a);
    pl_form *f = d->form;
    forbid_services(f);
    pl_form_accept(f, PL_WORDS("cache_control", "speed", "inference_geo", "diagnostics", "billing_policy",
                               "fallback_credit_token", "server_timeout_minutes"));
    pl_adapter_read_limit(a, f, "max_tokens", r);
    json_t *stops = pl_form_list(f, "stop_sequences");
    s->has_stop_sequences = json_array_size(stops) > 0;
    if (stops) pl_draft_supply(d, "stop", json_incref(stops));

    json_t *thinking = pl_form_value(f, "thinking");
    if (thinking) read_thinking(s, d, thinking);
    read_context_management(d);

    pl_amendments amendments = {0};
    pl_anthropic_read_history(d, &amendments);
    pl_anthropic_read_tools(d, &amendments);
    read_output_config(d, amendments.effort);
    json_decref(amendments.offered);
    json_decref(amendments.defined);
}

static void review(pl_adapter *a, const json_t *body, pl_request *r, pl_status *st) {
    (void)a, (void)body;
    if (r->sampling.has_logprobs)
        pl_fail(st, PL_INVALID, "a message has no place for logprobs; ask /v1/chat/completions for them");
}

static const pl_dialect dialect = {
    .translate = translate, .review = review, .stencils = &pl_anthropic_stencils};

void pl_anthropic_create(pl_exchange *x) {
    pl_adapter_answer(x, &dialect);
}

void pl_anthropic_count_tokens(pl_exchange *x) {
    pl_adapter_count_tokens(x, &dialect);
}
