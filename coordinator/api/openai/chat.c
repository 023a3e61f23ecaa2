/* chat.c: /v1/chat/completions. With tools, a choice's text is parsed twice: for its content, and for its
 * calls. */
#include <stdio.h>

#include "coordinator/api/conversation.h"
#include "coordinator/api/logprobs.h"
#include "coordinator/api/openai/routes.h"

/* The content */

static pl_tool_parser *content_parser(const pl_answer *a) {
    return &a->parsers[a->choice_parsers];
}

static void begin_content(pl_answer *a) {
    if (!a->stream) pl_json_put_text(&a->json, "role", "assistant");
    if (a->parsers) *content_parser(a) = *pl_answer_parser(a);
}

/* The string begins only with its first text, since a message that has nothing but calls has null there. */
static void put_content(void *answer, pl_slice text) {
    pl_answer *a = answer;
    if (text.size == 0) return;
    if (!a->value_begun) pl_json_begin_string(&a->json, "content");
    a->value_begun = true;
    pl_json_extend_string(&a->json, text);
}

static void skip_prose(void *answer, pl_slice text) {
    (void)answer, (void)text;
}

static void skip_call(void *answer, uint32_t number, pl_slice text) {
    (void)answer, (void)number, (void)text;
}

static void parse(pl_answer *a, pl_tool_parser *parser, const pl_reply *reply,
                  const pl_tool_callbacks *callbacks) {
    if (parser->format == PL_NO_TOOLS) {
        parser->format = a->tools.format;
        pl_tool_parser_feed(parser, pl_slice_of(a->tools.opening), callbacks);
    }
    pl_tool_parser_feed(parser, reply->text, callbacks);
    if (reply->finish != PL_UNFINISHED) pl_tool_parser_finish(parser, callbacks);
}

static void write_content(pl_answer *a, const pl_reply *reply) {
    if (a->parsers) {
        parse(a, content_parser(a), reply,
              &(pl_tool_callbacks){
                  .prose = put_content, .call = skip_call, .arguments = skip_call, .context = a});
    } else {
        put_content(a, reply->text);
    }
}

static void end_content(pl_answer *a) {
    if (a->value_begun) {
        pl_json_end_string(&a->json);
    } else {
        bool called = a->parsers && content_parser(a)->calls > 0;
        pl_json_put_text(&a->json, "content", called ? NULL : "");
    }
}

/* Tool calls */

static void end_call(pl_answer *a) {
    if (!a->open_call) return;
    a->open_call = 0;
    pl_json_end_string(&a->json);
    pl_json_end_object(&a->json);
    if (!a->tools.as_function_call) pl_json_end_object(&a->json);
}

static void begin_listed_call(pl_answer *a, uint32_t number, bool with_id) {
    if (!a->value_begun) pl_json_begin_array(&a->json, "tool_calls");
    a->value_begun = true;
    pl_json_begin_object(&a->json, NULL);
    if (a->stream) pl_json_put_integer(&a->json, "index", number);
    if (!with_id) return;
    char id[64];
    snprintf(id, sizeof id, "call_%.20s_%u_%u", strchr(a->id, '-') + 1, a->choice, number);
    pl_json_put_text(&a->json, "id", id);
    pl_json_put_text(&a->json, "type", "function");
}

/* Writes up to the text of the arguments. `name` is NULL where an event carries on a call that an earlier
 * event has named, and then the call has no id either. */
static void begin_call(pl_answer *a, uint32_t number, const pl_slice *name) {
    end_call(a);
    a->open_call = number + 1;
    if (!a->tools.as_function_call) begin_listed_call(a, number, name != NULL);
    pl_json_begin_object(&a->json, a->tools.as_function_call ? "function_call" : "function");
    if (name) pl_json_put_string(&a->json, "name", *name);
    pl_json_begin_string(&a->json, "arguments");
}

static void put_call(void *answer, uint32_t number, pl_slice name) {
    pl_answer *a = answer;
    if (!a->tools.only_first || number == 0) begin_call(a, number, &name);
}

static void put_arguments(void *answer, uint32_t number, pl_slice json) {
    pl_answer *a = answer;
    if (a->tools.only_first && number > 0) return;
    if (a->open_call != number + 1) begin_call(a, number, NULL);
    pl_json_extend_string(&a->json, json);
}

static void write_calls(pl_answer *a, const pl_reply *reply) {
    parse(a, pl_answer_parser(a), reply,
          &(pl_tool_callbacks){
              .prose = skip_prose, .call = put_call, .arguments = put_arguments, .context = a});
}

static void end_calls(pl_answer *a) {
    end_call(a);
    if (a->value_begun) pl_json_end_array(&a->json);
}

/* Logprobs */

static void put_token_members(pl_answer *a, int32_t token, float logprob) {
    pl_put_token(&a->json, "token", a->engine, token, a->tokens_as_ids);
    pl_put_logprob(&a->json, "logprob", logprob);
    pl_slice bytes = pl_engine_token_bytes(a->engine, token);
    pl_json_begin_array(&a->json, "bytes");
    for (size_t i = 0; i < bytes.size; i++) pl_json_put_integer(&a->json, NULL, (uint8_t)bytes.data[i]);
    pl_json_end_array(&a->json);
}

static void write_logprobs(pl_answer *a, const pl_reply *reply) {
    for (size_t i = 0; i < reply->token_count; i++) {
        const pl_score *score = &reply->logprobs[i];
        pl_json_begin_object(&a->json, NULL);
        put_token_members(a, score->token, score->logprob);
        pl_json_begin_array(&a->json, "top_logprobs");
        for (uint32_t j = 0; j < reply->logprob_alternatives; j++) {
            pl_json_begin_object(&a->json, NULL);
            put_token_members(a, score->top_tokens[j], score->top_logprobs[j]);
            pl_json_end_object(&a->json);
        }
        pl_json_end_array(&a->json);
        pl_json_end_object(&a->json);
    }
}

/* The fields */

/* A choice's first event holds only its role, since OpenAI's client would count anything else twice. */
static void put_role(pl_answer *a) {
    pl_json_put_text(&a->json, "role", "assistant");
    pl_json_put_text(&a->json, "content", "");
}

static void begin_prompt_text(pl_answer *a) {
    a->unwritten_text = pl_call_rendered_chat(a->call);
}

static const pl_answer_object message = {.key = "message", .stream_key = "delta"};
static const pl_answer_field role_field = {.parent = &message, .begin = put_role};
static const pl_answer_field content_field = {
    .parent = &message, .begin = begin_content, .write = write_content, .end = end_content};
static const pl_answer_field calls_field = {.parent = &message, .write = write_calls, .end = end_calls};

static const pl_answer_object logprobs = {.key = "logprobs", .stream_key = "logprobs"};
static const pl_answer_field logprobs_field = {
    .parent = &logprobs, .key = "content", .kind = PL_LIST_FIELD, .write = write_logprobs};

static const pl_answer_field prompt_text_field = {
    .key = "prompt_text", .kind = PL_STRING_FIELD, .begin = begin_prompt_text, .once = true};

/* The request */

/* Here `logprobs` is a flag, and `top_logprobs` has the number that other APIs give in it. */
static void read_sampling(pl_form *f, pl_sampling_params *p) {
    bool wants_logprobs = false;
    pl_form_flag(f, "logprobs", &wants_logprobs);
    pl_form_sampling(f, PL_CHAT_API, p);
    p->has_logprobs = wants_logprobs;
    if (p->logprobs != 0 && !wants_logprobs) pl_form_refuse(f, "logprobs", "true with top_logprobs");
    const pl_sampling_option *o = pl_sampling_find("logprobs");
    if (!pl_sampling_in_range(o, (double)p->logprobs))
        pl_form_refuse(f, "top_logprobs", pl_sampling_range_text(o).text);
}

static void read_options(pl_form *f, const pl_answer *a, const pl_conversation *c, pl_request *r) {
    r->prompts = &c->prompt;
    r->prompt_count = 1;
    r->add_special_tokens = c->add_special_tokens;
    pl_form_flag(f, "echo", &r->echo);
    r->echo &= c->own_content.size > 0;
    if (r->echo) r->chat_echo = c->own_content;
    if (r->echo && a->tools.opening[0]) pl_form_refuse(f, "echo", "false when a tool call is forced");
    pl_form_flag(f, "return_prompt_text", &r->keeps_rendered_chat);
}

static void submit(pl_answer *a, pl_request *r) {
    a->object = a->stream ? "chat.completion.chunk" : "chat.completion";
    pl_answer_add(&a->fields, &content_field);
    if (a->tools.format != PL_NO_TOOLS) pl_answer_add(&a->fields, &calls_field);
    pl_answer_add(&a->fields, r->sampling.has_logprobs ? &logprobs_field : &pl_no_logprobs_field);
    if (r->sampling.has_prompt_logprobs) pl_answer_add(&a->outer_fields, &pl_prompt_logprobs_field);
    if (a->token_ids) pl_answer_add(&a->outer_fields, &pl_prompt_token_ids_field);
    if (r->keeps_rendered_chat) pl_answer_add(&a->outer_fields, &prompt_text_field);
    pl_answer_add(&a->opening_fields, &role_field);
    pl_answer_add(&a->opening_fields, &pl_no_logprobs_field);
    /* The tags of the Hermes format may be special tokens, and the parser must see them. */
    if (a->tools.format == PL_HERMES_TOOLS) r->sampling.skip_special_tokens = false;
    pl_answer_submit(a, r);
}

void pl_openai_chat(pl_exchange *x) {
    json_t *body = pl_exchange_parse(x, pl_exchange_body(x));
    if (!body) return;
    pl_status st = {0};
    pl_form f = pl_form_open(body, false, pl_exchange_scratch(x), &st);
    pl_request r;
    pl_conversation conversation = {0};
    pl_answer *a = pl_answer_open(x, &f, "chatcmpl", &r);
    if (a) {
        read_sampling(&f, &r.sampling);
        conversation = pl_read_conversation(&f, a->engine, &a->tools);
        read_options(&f, a, &conversation, &r);
    }
    if (!pl_form_close(&f)) {
        pl_exchange_fail(x, &st);
    } else if (a) {
        submit(a, &r);
    }
    pl_buffer_free(&conversation.text);
}
