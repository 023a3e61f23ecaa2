/* tokenize.c: vLLM's /tokenize and /detokenize. */
#include "coordinator/api/conversation.h"
#include "coordinator/api/logprobs.h"
#include "coordinator/api/openai/routes.h"

/* Returns false, with no form to close, once it has refused the request. */
static bool open_form(pl_exchange *x, pl_form *f, pl_status *st) {
    json_t *body = pl_exchange_parse(x, pl_exchange_body(x));
    if (!body) return false;
    *f = pl_form_open(body, false, pl_exchange_scratch(x), st);
    pl_slice model = {"", 0};
    pl_form_text(f, "model", &model);
    if (pl_form_ok(f)) pl_engine_is_serving(pl_exchange_frontend(x)->engine, st);
    if (pl_exchange_find_model(x, model)) return true;
    pl_form_close(f);
    return false;
}

static void put_tokens(pl_exchange *x, const int32_t *tokens, size_t count, bool with_strings) {
    pl_engine *engine = pl_exchange_frontend(x)->engine;
    pl_buffer *out = pl_exchange_respond(x, 200, PL_JSON_TYPE);
    pl_json_writer w = {.out = out};
    pl_json_begin_object(&w, NULL);
    pl_json_put_integer(&w, "count", (int64_t)count);
    pl_json_put_integer(&w, "max_model_len", pl_engine_plan(engine)->settings.max_model_len);
    pl_json_begin_array(&w, "tokens");
    for (size_t i = 0; i < count && out->size < PL_MAX_REPLY_BYTES; i++)
        pl_json_put_integer(&w, NULL, tokens[i]);
    pl_json_end_array(&w);
    if (with_strings) {
        pl_json_begin_array(&w, "token_strs");
        for (size_t i = 0; i < count && out->size < PL_MAX_REPLY_BYTES; i++)
            pl_put_token(&w, NULL, engine, tokens[i], false);
        pl_json_end_array(&w);
    } else {
        pl_json_put_null(&w, "token_strs");
    }
    pl_json_end_object(&w);
    if (out->size >= PL_MAX_REPLY_BYTES)
        pl_exchange_refuse(x, 400, "the reply must stay under %s; send the text in parts",
                           pl_size_text(PL_MAX_REPLY_BYTES).text);
}

void pl_openai_tokenize(pl_exchange *x) {
    pl_status st = {0};
    pl_form f;
    if (!open_form(x, &f, &st)) return;
    pl_engine *engine = pl_exchange_frontend(x)->engine;
    pl_conversation conversation = {0};
    pl_buffer tokens = {0};
    pl_prompt prompt = {.kind = PL_PROMPT_TEXT};
    bool add_special_tokens = true, with_strings = false;
    pl_form_flag(&f, "return_token_strs", &with_strings);
    if (json_object_get(f.unread, "messages")) {
        pl_read_chat(&f, engine, &conversation, &(pl_request){0}); /* so that a chat's body can be counted */
        prompt = conversation.prompt;
        add_special_tokens = conversation.add_special_tokens;
    } else if (pl_form_text(&f, "prompt", &prompt.text)) {
        pl_form_flag(&f, "add_special_tokens", &add_special_tokens);
    } else {
        pl_form_refuse(&f, "prompt or messages", "given");
    }
    if (pl_form_close(&f) && pl_engine_tokenize(engine, &prompt, add_special_tokens, &tokens, &st)) {
        put_tokens(x, (const int32_t *)tokens.data, tokens.size / sizeof(int32_t), with_strings);
    } else {
        pl_exchange_fail(x, &st);
    }
    pl_buffer_free(&conversation.text);
    pl_buffer_free(&tokens);
}

void pl_openai_detokenize(pl_exchange *x) {
    pl_status st = {0};
    pl_form f;
    if (!open_form(x, &f, &st)) return;
    const int32_t *tokens = NULL;
    size_t count = 0;
    bool skip_special_tokens = false;
    pl_form_tokens(&f, "tokens", pl_form_value(&f, "tokens"), &tokens, &count);
    pl_form_flag(&f, "skip_special_tokens", &skip_special_tokens);
    pl_buffer text = {0};
    if (pl_form_close(&f) &&
        pl_frontend_detokenize(pl_exchange_frontend(x), tokens, count, skip_special_tokens, &text, &st)) {
        pl_json_writer w = {.out = pl_exchange_respond(x, 200, PL_JSON_TYPE)};
        pl_json_begin_object(&w, NULL);
        pl_json_put_string(&w, "prompt", pl_slice_of_buffer(&text));
        pl_json_end_object(&w);
    } else {
        if (st.code == PL_EXHAUSTED) st.code = PL_INVALID; /* Clients would retry a 429. */
        pl_exchange_fail(x, &st);
    }
    pl_buffer_free(&text);
}
