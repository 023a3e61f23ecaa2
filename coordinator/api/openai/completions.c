/* completions.c: /v1/completions, whose choices have a text and four parallel lists of logprobs. */
#include "coordinator/api/constraint.h"
#include "coordinator/api/logprobs.h"
#include "coordinator/api/openai/routes.h"
#include "coordinator/text/folder.h"

#define DEFAULT_MAX_TOKENS 16

static void write_text(pl_answer *a, const pl_reply *reply) {
    pl_json_extend_string(&a->json, reply->text);
}

typedef void score_writer(pl_answer *a, const pl_score *score, uint32_t alternatives);

/* An echo puts the prompt's positions before the generated ones. */
static void write_scores(pl_answer *a, const pl_reply *reply, score_writer *write) {
    size_t echoed = a->echo ? reply->prompt_logprob_count : 0;
    uint32_t echoed_alternatives = PL_MIN(reply->prompt_logprob_alternatives, reply->logprob_alternatives);
    for (size_t i = 0; i < echoed; i++) write(a, &reply->prompt_logprobs[i], echoed_alternatives);
    for (size_t i = 0; i < reply->token_count; i++)
        write(a, &reply->logprobs[i], reply->logprob_alternatives);
}

static void put_token(pl_answer *a, const pl_score *score, uint32_t alternatives) {
    (void)alternatives;
    pl_put_token(&a->json, NULL, a->engine, score->token, a->tokens_as_ids);
}

static void put_logprob(pl_answer *a, const pl_score *score, uint32_t alternatives) {
    (void)alternatives;
    if (score->rank == 0) {
        pl_json_put_null(&a->json, NULL);
    } else {
        pl_put_logprob(&a->json, NULL, score->logprob);
    }
}

/* Tokens are compared by their names, since two may have the same text and an object's keys must differ. */
static bool is_among(const pl_answer *a, int32_t token, const int32_t *others, size_t count) {
    pl_slice bytes = pl_engine_token_bytes(a->engine, token);
    bool by_text = !a->tokens_as_ids && bytes.size > 0;
    for (size_t i = 0; i < count; i++)
        if (others[i] == token ||
            (by_text && pl_slice_equal(bytes, pl_engine_token_bytes(a->engine, others[i]))))
            return true;
    return false;
}

/* The likeliest tokens, and the actual one if it is not among them. */
static void put_alternatives(pl_answer *a, const pl_score *score, uint32_t alternatives) {
    if (score->rank == 0) {
        pl_json_put_null(&a->json, NULL);
        return;
    }
    pl_json_begin_object(&a->json, NULL);
    for (uint32_t i = 0; i <= alternatives; i++) {
        int32_t token = i < alternatives ? score->top_tokens[i] : score->token;
        if (is_among(a, token, score->top_tokens, i)) continue;
        pl_put_token_as_key(&a->json, a->engine, token, a->tokens_as_ids);
        pl_put_logprob(&a->json, NULL, i < alternatives ? score->top_logprobs[i] : score->logprob);
    }
    pl_json_end_object(&a->json);
}

static void write_tokens(pl_answer *a, const pl_reply *reply) {
    write_scores(a, reply, put_token);
}

static void write_logprobs(pl_answer *a, const pl_reply *reply) {
    write_scores(a, reply, put_logprob);
}

static void write_offsets(pl_answer *a, const pl_reply *reply) {
    size_t count = (a->echo ? reply->prompt_logprob_count : 0) + reply->token_count;
    for (size_t i = 0; i < count; i++) pl_json_put_integer(&a->json, NULL, reply->text_offsets[i]);
}

static void write_alternatives(pl_answer *a, const pl_reply *reply) {
    write_scores(a, reply, put_alternatives);
}

static const pl_answer_field text_field = {.key = "text", .kind = PL_STRING_FIELD, .write = write_text};

static const pl_answer_object logprobs = {.key = "logprobs", .stream_key = "logprobs"};
static const pl_answer_field logprobs_fields[] = {
    {.parent = &logprobs, .key = "tokens", .kind = PL_LIST_FIELD, .write = write_tokens},
    {.parent = &logprobs, .key = "token_logprobs", .kind = PL_LIST_FIELD, .write = write_logprobs},
    {.parent = &logprobs, .key = "text_offset", .kind = PL_LIST_FIELD, .write = write_offsets},
    {.parent = &logprobs, .key = "top_logprobs", .kind = PL_LIST_FIELD, .write = write_alternatives},
};

static bool read_prompt(pl_form *f, const json_t *given, pl_prompt *prompt) {
    *prompt = (pl_prompt){.kind = json_is_string(given) ? PL_PROMPT_TEXT : PL_PROMPT_TOKENS};
    if (json_is_string(given)) prompt->text = pl_slice_of_json(given);
    if (json_is_array(given))
        return pl_form_tokens(f, "a prompt that is not a string", given, &prompt->tokens, &prompt->count);
    return json_is_string(given) ||
           pl_form_refuse(f, "prompt", "a string, a list of token ids, or a list of either");
}

static void read_prompts(pl_form *f, pl_request *r) {
    const json_t *given = pl_form_value(f, "prompt");
    bool batch = json_array_size(given) > 0 && !json_is_number(json_array_get(given, 0));
    r->prompt_count = batch ? json_array_size(given) : 1;
    pl_prompt *prompts = pl_form_take(f, r->prompt_count, sizeof *prompts);
    r->prompts = prompts;
    for (size_t i = 0; prompts && i < r->prompt_count; i++)
        if (!read_prompt(f, batch ? json_array_get(given, i) : given, &prompts[i])) return;
}

static void choose_fields(pl_answer *a, pl_request *r) {
    pl_answer_add(&a->fields, &text_field);
    for (size_t i = 0; r->sampling.has_logprobs && i < PL_COUNT(logprobs_fields); i++)
        pl_answer_add(&a->fields, &logprobs_fields[i]);
    if (!r->sampling.has_logprobs) pl_answer_add(&a->fields, &pl_no_logprobs_field);
    if (r->sampling.has_prompt_logprobs) pl_answer_add(&a->fields, &pl_prompt_logprobs_field);
    if (a->token_ids) {
        pl_answer_add(&a->fields, &pl_prompt_token_ids_field);
        pl_answer_add(&a->opening_fields, &pl_empty_reply_field);
        pl_answer_add(&a->opening_fields, &pl_prompt_token_ids_field);
    }
    r->text_offsets = r->sampling.has_logprobs;
    a->echo = r->echo;
    /* An echo with logprobs scores the prompt too. Unless the request asked for prompt_logprobs itself, those
     * scores appear only in `logprobs`, so this comes after the fields are chosen. */
    if (r->echo && r->sampling.has_logprobs && !r->sampling.has_prompt_logprobs) {
        r->sampling.has_prompt_logprobs = true;
        r->sampling.prompt_logprobs = r->sampling.logprobs;
    }
}

void pl_openai_complete(pl_exchange *x) {
    json_t *body = pl_exchange_parse(x, pl_exchange_body(x));
    if (!body) return;
    pl_status st = {0};
    pl_form f = pl_form_open(body, false, pl_exchange_scratch(x), &st);
    pl_request r;
    pl_answer *a = pl_answer_open(x, &f, "cmpl", &r);
    if (a) {
        a->object = "text_completion";
        r.sampling.default_max_tokens = DEFAULT_MAX_TOKENS;
        pl_form_sampling(&f, PL_COMPLETIONS_API, &r.sampling);
        read_prompts(&f, &r);
        pl_form_text(&f, "suffix", &r.suffix);
        pl_read_constraint(&f, &r.constraint);
        pl_form_flag(&f, "echo", &r.echo);
        pl_form_flag(&f, "add_special_tokens", &r.add_special_tokens);
        if (a->stream && r.echo && r.sampling.has_logprobs && r.sampling.n > 1)
            pl_form_refuse(
                &f, "n", "1 in a stream with echo and logprobs, since a prompt's logprobs are streamed once");
    }
    if (!pl_form_close(&f)) {
        pl_exchange_fail(x, &st);
    } else if (a) {
        choose_fields(a, &r);
        pl_answer_submit(a, &r);
    }
}
