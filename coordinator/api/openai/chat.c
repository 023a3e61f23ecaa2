/* chat.c: /v1/chat/completions. Each member of a message picks its own kind of part from the replies. */
#include "coordinator/api/call_id.h"
#include "coordinator/api/conversation.h"
#include "coordinator/api/logprobs.h"
#include "coordinator/api/openai/routes.h"

/* The content and the reasoning */

/* The string begins only with its first text, since a member that has none may be null or absent. */
static void write_parts(pl_answer *a, const pl_reply *reply, pl_part_kind kind, const char *key) {
    for (size_t i = 0; i < reply->part_count; i++) {
        if (reply->parts[i].kind != kind) continue;
        if (!a->value_begun) pl_json_begin_string(&a->json, key);
        a->value_begun = true;
        pl_json_extend_string(&a->json, reply->parts[i].text);
    }
}

static void begin_content(pl_answer *a) {
    if (!a->stream) pl_json_put_text(&a->json, "role", "assistant");
}

/* A message that has only calls has null content. So has an event of reasoning, since some clients take any
 * string there for the end of the reasoning. */
static void write_content(pl_answer *a, const pl_reply *reply) {
    write_parts(a, reply, PL_CONTENT_PART, "content");
    a->lacks_content = reply->calls > 0 || (a->stream && reply->part_count > 0);
}

static void end_content(pl_answer *a) {
    if (a->value_begun) {
        pl_json_end_string(&a->json);
    } else {
        pl_json_put_text(&a->json, "content", a->lacks_content ? NULL : "");
    }
}

static void end_reasoning_under(pl_answer *a, const char *key) {
    if (a->value_begun) {
        pl_json_end_string(&a->json);
    } else if (!a->stream) {
        pl_json_put_null(&a->json, key);
    }
}

/* vLLM and OpenRouter name it `reasoning`, DeepSeek and SGLang `reasoning_content`, and many clients read
 * only one of the two. */
static void write_reasoning(pl_answer *a, const pl_reply *reply) {
    write_parts(a, reply, PL_REASONING_PART, "reasoning");
}

static void end_reasoning(pl_answer *a) {
    end_reasoning_under(a, "reasoning");
}

static void write_reasoning_content(pl_answer *a, const pl_reply *reply) {
    write_parts(a, reply, PL_REASONING_PART, "reasoning_content");
}

static void end_reasoning_content(pl_answer *a) {
    end_reasoning_under(a, "reasoning_content");
}

/* Tool calls */

static void end_call(pl_answer *a) {
    if (!a->open_call) return;
    a->open_call = 0;
    pl_json_end_string(&a->json);
    pl_json_end_object(&a->json);
    if (!a->as_function_call) pl_json_end_object(&a->json);
}

static void begin_listed_call(pl_answer *a, uint32_t number, bool with_id) {
    if (!a->value_begun) pl_json_begin_array(&a->json, "tool_calls");
    a->value_begun = true;
    pl_json_begin_object(&a->json, NULL);
    if (a->stream) pl_json_put_integer(&a->json, "index", number);
    if (!with_id) return;
    pl_json_put_text(&a->json, "id", pl_make_call_id("call_", a->call_id_seed, a->choice, number).text);
    pl_json_put_text(&a->json, "type", "function");
}

/* Writes up to the text of the arguments. `name` is NULL where an event carries on a call that an earlier
 * event has named, and then the call has no id either. */
static void begin_call(pl_answer *a, uint32_t number, const pl_slice *name) {
    end_call(a);
    a->open_call = number + 1;
    if (!a->as_function_call) begin_listed_call(a, number, name != NULL);
    pl_json_begin_object(&a->json, a->as_function_call ? "function_call" : "function");
    if (name) pl_json_put_string(&a->json, "name", *name);
    pl_json_begin_string(&a->json, "arguments");
}

static void write_calls(pl_answer *a, const pl_reply *reply) {
    for (size_t i = 0; i < reply->part_count; i++) {
        const pl_reply_part *part = &reply->parts[i];
        if (part->kind == PL_CALL_PART) begin_call(a, part->call, &part->text);
        if (part->kind != PL_ARGUMENTS_PART) continue;
        if (a->open_call != part->call + 1) begin_call(a, part->call, NULL);
        pl_json_extend_string(&a->json, part->text);
    }
}

static void end_calls(pl_answer *a) {
    end_call(a);
    if (a->value_begun) pl_json_end_array(&a->json);
}

/* Logprobs */

static void write_logprobs(pl_answer *a, const pl_reply *reply) {
    for (size_t i = 0; i < reply->token_count; i++)
        pl_put_token_logprobs(&a->json, a->engine, &reply->logprobs[i], reply->logprob_alternatives,
                              (pl_token_spelling){.as_ids = a->tokens_as_ids});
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
static const pl_answer_field reasoning_field = {
    .parent = &message, .write = write_reasoning, .end = end_reasoning};
static const pl_answer_field reasoning_content_field = {
    .parent = &message, .write = write_reasoning_content, .end = end_reasoning_content};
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

static void read_options(pl_form *f, pl_answer *a, const pl_conversation *c, pl_request *r) {
    a->is_chat = true;
    a->as_function_call = c->as_function_call;
    a->hides_reasoning = c->hides_reasoning || !pl_engine_abilities(a->engine).reasoning;
    pl_form_flag(f, "echo", &r->echo);
    r->echo &= c->own_content.size > 0;
    if (r->echo) r->chat_echo = c->own_content;
    pl_form_flag(f, "return_prompt_text", &r->keeps_rendered_chat);
}

static void submit(pl_answer *a, pl_request *r) {
    a->object = a->stream ? "chat.completion.chunk" : "chat.completion";
    pl_answer_add(&a->fields, &content_field);
    if (!a->hides_reasoning) {
        pl_answer_add(&a->fields, &reasoning_field);
        pl_answer_add(&a->fields, &reasoning_content_field);
    }
    if (r->tool_use.count > 0) {
        a->call_id_seed = pl_call_id_seed();
        pl_answer_add(&a->fields, &calls_field);
    }
    pl_answer_add(&a->fields, r->sampling.has_logprobs ? &logprobs_field : &pl_no_logprobs_field);
    if (r->sampling.has_prompt_logprobs) pl_answer_add(&a->outer_fields, &pl_prompt_logprobs_field);
    if (a->token_ids) pl_answer_add(&a->outer_fields, &pl_prompt_token_ids_field);
    if (r->keeps_rendered_chat) pl_answer_add(&a->outer_fields, &prompt_text_field);
    pl_answer_add(&a->opening_fields, &role_field);
    pl_answer_add(&a->opening_fields, &pl_no_logprobs_field);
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
        pl_read_chat(&f, a->engine, &conversation, &r);
        read_options(&f, a, &conversation, &r);
    }
    if (!pl_form_close(&f)) {
        pl_exchange_fail(x, &st);
    } else if (a) {
        submit(a, &r);
    }
    pl_buffer_free(&conversation.text);
}
