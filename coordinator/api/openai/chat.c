/* chat.c: /v1/chat/completions. With tools, a choice's text is parsed twice: for its content, and for its
 * calls. */
#include "coordinator/api/json_text.h"
#include "coordinator/api/openai/conversation.h"
#include "coordinator/api/openai/routes.h"

/* The message */

static void begin_message(pl_answer *a) {
    pl_buffer_append_text(a->out, a->stream ? ",\"delta\":{\"content\":"
                                            : ",\"message\":{\"role\":\"assistant\",\"content\":");
    if (a->tools.parsers) a->tools.parsers[a->slot_count] = a->tools.parsers[a->slot];
}

static void put_content(void *answer, pl_text text) {
    pl_answer *a = answer;
    if (text.size > 0 && a->items++ == 0) pl_buffer_append_text(a->out, "\"");
    pl_put_escaped(a->out, text);
}

static void skip_prose(void *answer, pl_text text) {
    (void)answer, (void)text;
}

static void skip_call(void *answer, uint32_t number, pl_text text) {
    (void)answer, (void)number, (void)text;
}

static void parse(pl_answer *a, pl_tool_parser *parser, const pl_reply *reply,
                  const pl_tool_callbacks *sink) {
    if (!a->notes[a->slot].begun) {
        *parser = (pl_tool_parser){.format = a->tools.format};
        pl_tool_parser_feed(parser, pl_slice_of(a->tools.opening), sink);
    }
    pl_tool_parser_feed(parser, reply->text, sink);
    if (reply->finish != PL_UNFINISHED) pl_tool_parser_finish(parser, sink);
}

static void write_content(pl_answer *a, const pl_reply *reply) {
    if (a->tools.parsers) {
        parse(a, &a->tools.parsers[a->slot_count], reply,
              &(pl_tool_callbacks){put_content, skip_call, skip_call, a});
    } else {
        put_content(a, reply->text);
    }
}

static void end_content(pl_answer *a) {
    bool called = a->tools.parsers && a->tools.parsers[a->slot_count].calls > 0;
    pl_buffer_append_text(a->out, a->items > 0 ? "\"" : called ? "null" : "\"\"");
}

static void end_call(pl_answer *a) {
    if (a->tools.call_in_hand) pl_buffer_append_text(a->out, a->tools.as_function_call ? "\"}" : "\"}}");
    a->tools.call_in_hand = 0;
}

/* Writes up to the members of the call's function. A call has its id only where it is first named. */
static void open_call(pl_answer *a, uint32_t number, bool with_id) {
    end_call(a);
    a->tools.call_in_hand = number + 1;
    if (a->tools.as_function_call) {
        pl_buffer_append_text(a->out, ",\"function_call\":{");
        return;
    }
    pl_buffer_append_text(a->out, a->items++ == 0 ? ",\"tool_calls\":[{" : ",{");
    if (a->stream) pl_buffer_printf(a->out, "\"index\":%u,", number);
    if (with_id)
        pl_buffer_printf(a->out, "\"id\":\"call_%.20s_%u_%u\",\"type\":\"function\",", strchr(a->id, '-') + 1,
                         a->choice, number);
    pl_buffer_append_text(a->out, "\"function\":{");
}

static void put_call(void *answer, uint32_t number, pl_text name) {
    pl_answer *a = answer;
    if (a->tools.only_first && number > 0) return;
    open_call(a, number, true);
    pl_buffer_append_text(a->out, "\"name\":");
    pl_put_string(a->out, name);
    pl_buffer_append_text(a->out, ",\"arguments\":\"");
}

static void put_arguments(void *answer, uint32_t number, pl_text json) {
    pl_answer *a = answer;
    if (a->tools.only_first && number > 0) return;
    if (a->tools.call_in_hand != number + 1) {
        open_call(a, number, false);
        pl_buffer_append_text(a->out, "\"arguments\":\"");
    }
    pl_put_escaped(a->out, json);
}

static void write_calls(pl_answer *a, const pl_reply *reply) {
    parse(a, &a->tools.parsers[a->slot], reply, &(pl_tool_callbacks){skip_prose, put_call, put_arguments, a});
}

static void end_calls(pl_answer *a) {
    end_call(a);
    if (a->items > 0) pl_buffer_append_text(a->out, "]");
}

/* Logprobs */

static void put_entry(pl_answer *a, int32_t token, float logprob) {
    pl_buffer_append_text(a->out, "{\"token\":");
    pl_put_token(a->out, a->engine, token, a->tokens_as_ids);
    pl_buffer_printf(a->out, ",\"logprob\":%.9g,\"bytes\":[", (double)logprob);
    pl_text bytes = pl_engine_token_bytes(a->engine, token);
    for (size_t i = 0; i < bytes.size; i++)
        pl_buffer_printf(a->out, i > 0 ? ",%u" : "%u", (uint8_t)bytes.data[i]);
    pl_buffer_append_text(a->out, "]");
}

static void write_logprobs(pl_answer *a, const pl_reply *reply) {
    for (size_t i = 0; i < reply->token_count; i++) {
        const pl_score *score = &reply->logprobs[i];
        pl_put_separator(a->out, &a->items);
        put_entry(a, score->token, score->logprob);
        pl_buffer_append_text(a->out, ",\"top_logprobs\":[");
        for (uint32_t j = 0; j < reply->logprob_alternatives; j++) {
            put_entry(a, score->top_tokens[j], score->top_logprobs[j]);
            pl_buffer_append_text(a->out, j + 1 < reply->logprob_alternatives ? "}," : "}");
        }
        pl_buffer_append_text(a->out, "]}");
    }
}

static void begin_prompt_text(pl_answer *a) {
    a->unwritten_text = pl_call_rendered_chat(a->call);
}

/* OpenAI's client counts twice whatever else a choice's first event holds. */
static const pl_answer_field role_field = {
    .opening =
        ",\"delta\":{\"role\":\"assistant\",\"content\":\"\"},\"logprobs\":null,\"finish_reason\":null}]"};
static const pl_answer_field prompt_text_field = {",\"prompt_text\":\"", "\"", .begin = begin_prompt_text,
                                                  .once = true};
static const pl_answer_field content_field = {
    .begin = begin_message, .write = write_content, .end = end_content};
static const pl_answer_field calls_field = {.write = write_calls, .end = end_calls};
static const pl_answer_field logprobs_field = {"},\"logprobs\":{\"content\":[", "]}",
                                               .write = write_logprobs};
static const pl_answer_field no_logprobs_field = {.opening = "},\"logprobs\":null"};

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

static void add_prompt_field(pl_answer *a, const pl_answer_field *field) {
    pl_answer_add(&a->outer_fields, field);
    pl_answer_add(&a->opening_fields, field);
}

static void submit(pl_answer *a, pl_request *r) {
    a->object = a->stream ? "chat.completion.chunk" : "chat.completion";
    a->needs_notes = true;
    pl_answer_add(&a->fields, &content_field);
    if (a->tools.format != PL_NO_TOOLS) pl_answer_add(&a->fields, &calls_field);
    pl_answer_add(&a->fields, r->sampling.has_logprobs ? &logprobs_field : &no_logprobs_field);
    if (r->sampling.has_prompt_logprobs) pl_answer_add(&a->outer_fields, &pl_prompt_logprobs_field);
    pl_answer_add(&a->opening_fields, &role_field);
    if (a->token_ids) add_prompt_field(a, &pl_prompt_token_ids_field);
    if (r->keeps_rendered_chat) add_prompt_field(a, &prompt_text_field);
    if (a->tools.format == PL_HERMES_TOOLS)
        r->sampling.skip_special_tokens = false; /* its tags may be special tokens */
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
