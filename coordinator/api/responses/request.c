/* request.c: reads the options of /v1/responses and /v1/responses/input_tokens. */
#include <float.h>
#include <time.h>

#include "coordinator/api/responses/routes.h"

static void forbid_state(pl_form *f) {
    static const char *const names[] = {"previous_response_id", "conversation", "store"};
    for (size_t i = 0; i < PL_COUNT(names); i++) pl_form_forbid(f, names[i], PL_NO_STORED_RESPONSES);
    static const char no_background[] = "the server keeps no responses; hold the request open, or stream it";
    pl_form_forbid(f, "background", no_background);
    pl_form_forbid(f, "background_options", no_background);
    pl_form_forbid(f, "prompt", "the server keeps no prompts; send the text in instructions");
    pl_form_forbid(f, "context_management",
                   "the server does not compact a conversation; shorten it yourself");
    const json_t *truncation = pl_form_word(f, "truncation", PL_WORDS("auto", "disabled"));
    if (pl_slice_is(pl_slice_of_json(truncation), "auto"))
        pl_form_refuse(f, "truncation",
                       "disabled, since the server drops no items; shorten the input yourself");
    const json_t *prewarm = json_object_get(pl_form_value(f, "prompt_cache_options"), "prewarm");
    if (json_is_true(prewarm))
        pl_form_refuse(f, "prewarm", "false; to fill the cache, send the request with max_output_tokens 1");
}

/* The rest of what may be included comes from hosted tools and images, which a response never has. */
static void read_include(pl_responses *s, pl_form *f) {
    const json_t *include = pl_form_list(f, "include");
    for (size_t i = 0; i < json_array_size(include); i++) {
        json_t *word = json_array_get(include, i);
        pl_slice name = pl_slice_of_json(word);
        s->seals_reasoning |= pl_slice_is(name, "reasoning.encrypted_content");
        s->has_logprobs |= pl_slice_is(name, "message.output_text.logprobs");
        pl_check_word(f, "each of include", word,
                      PL_WORDS("reasoning.encrypted_content", "message.output_text.logprobs",
                               "message.input_image.image_url", "file_search_call.results",
                               "web_search_call.results", "web_search_call.action.sources",
                               "code_interpreter_call.outputs", "computer_call_output.output.image_url"));
    }
}

/* All of the reasoning is in the response, so no summary is made. */
static void read_reasoning(pl_draft *d) {
    pl_form f = pl_subform(d->form, "reasoning", pl_form_value(d->form, "reasoning"));
    pl_draft_effort(
        d, pl_form_word(&f, "effort", PL_WORDS("none", "minimal", "low", "medium", "high", "xhigh", "max")));
    pl_form_word(&f, "summary", PL_WORDS("auto", "concise", "detailed"));
    pl_form_word(&f, "generate_summary", PL_WORDS("auto", "concise", "detailed"));
    pl_form_word(&f, "mode", PL_WORDS("standard"));
    const json_t *context = pl_form_word(&f, "context", PL_WORDS("auto", "current_turn", "all_turns"));
    d->forgets_reasoning = pl_slice_is(pl_slice_of_json(context), "current_turn");
    pl_form_close(&f);
}

/* A chat has a schema's fields one level further down. */
static void read_format(pl_draft *d, json_t *given) {
    pl_form f = pl_subform(d->form, "text.format", given);
    json_t *type = pl_form_kind(&f, "text.format", PL_WORDS("text", "json_object", "json_schema"));
    if (pl_slice_is(pl_slice_of_json(type), "json_schema")) {
        pl_draft_supply(d, "response_format",
                        json_pack("{sO so}", "type", type, "json_schema", json_copy(f.unread)));
        pl_form_accept(&f, PL_WORDS("name", "description", "schema", "strict"));
    } else if (type) {
        pl_draft_supply(d, "response_format", json_incref(given));
    }
    pl_form_close(&f);
}

static void read_text(pl_draft *d) {
    pl_form f = pl_subform(d->form, "text", pl_form_value(d->form, "text"));
    json_t *format = pl_form_value(&f, "format");
    if (format) read_format(d, format);
    pl_form_close(&f);
}

/* These change nothing, but a response repeats them, so they must have their types. max_tool_calls counts
 * only the calls of hosted tools. */
static void read_labels(pl_form *f) {
    static const char *const texts[] = {"prompt_cache_key", "safety_identifier", "user"};
    for (size_t i = 0; i < PL_COUNT(texts); i++) pl_form_text(f, texts[i], &(pl_slice){0});
    pl_form_integer(f, "max_tool_calls", &(int64_t){0});
    json_t *metadata = pl_form_value(f, "metadata");
    bool has_strings = !metadata || json_is_object(metadata);
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at))
        has_strings &= json_is_string(json_object_iter_value(at));
    if (!has_strings) pl_form_refuse(f, "metadata", "an object whose values are strings");
}

static void translate(pl_adapter *a, pl_draft *d, pl_request *r) {
    pl_responses *s = pl_responses_of(a);
    forbid_state(d->form);
    read_labels(d->form);
    pl_form_accept(d->form, PL_WORDS("stream_options", "client_metadata", "access_programs",
                                     "storage_routing", "image"));
    read_include(s, d->form);
    pl_adapter_read_limit(a, d->form, "max_output_tokens", r);
    read_reasoning(d);
    read_text(d);
    pl_responses_offer(s, d, pl_form_value(d->form, "tools"));
    pl_responses_read_tool_choice(d);
    pl_responses_read_input(s, d);
}

static void write_settings(pl_buffer *out, const json_t *body, const pl_sampling_params *p) {
    static const struct {
        const char *name, *otherwise;
    } repeated[] = {
        {"instructions", "null"},        {"max_output_tokens", "null"},
        {"max_tool_calls", "null"},      {"metadata", "{}"},
        {"prompt_cache_key", "null"},    {"reasoning", "null"},
        {"safety_identifier", "null"},   {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"tool_choice", "\"auto\""},     {"tools", "[]"},
        {"parallel_tool_calls", "true"}, {"user", "null"},
    };
    pl_json_writer w = {.out = out};
    pl_json_begin_object(&w, NULL);
    pl_json_put_real(&w, "temperature", p->temperature, DBL_DIG);
    pl_json_put_real(&w, "top_p", p->top_p, DBL_DIG);
    pl_json_put_integer(&w, "top_logprobs", p->logprobs);
    for (size_t i = 0; i < PL_COUNT(repeated); i++) {
        json_t *value = pl_member_value(body, repeated[i].name);
        if (value) {
            pl_json_put_tree(&w, repeated[i].name, json_incref(value));
        } else {
            pl_buffer_printf(out, ",\"%s\":%s", repeated[i].name, repeated[i].otherwise);
        }
    }
    pl_json_end_object(&w);
}

static void review(pl_adapter *a, const json_t *body, pl_request *r, pl_status *st) {
    pl_responses *s = pl_responses_of(a);
    s->created = time(NULL);
    s->has_logprobs |= r->sampling.logprobs != 0;
    r->sampling.has_logprobs = s->has_logprobs;
    write_settings(&s->settings, body, &r->sampling);
    if (s->settings.failed || s->aliases.failed) pl_fail_memory(st);
    r->reader_bytes = s->settings.capacity + s->aliases.capacity;
}

static const pl_dialect dialect = {
    .translate = translate, .review = review, .stencils = &pl_responses_stencils};

void pl_responses_create(pl_exchange *x) {
    pl_adapter_answer(x, &dialect);
}

void pl_responses_count_tokens(pl_exchange *x) {
    pl_adapter_count_tokens(x, &dialect);
}

void pl_responses_release(pl_exchange *x) {
    pl_responses *s = pl_exchange_state(x);
    pl_adapter_release(x);
    pl_buffer_free(&s->aliases);
    pl_buffer_free(&s->settings);
    pl_buffer_free(&s->custom_input.text);
}
