/* tokens.c: vLLM's /tokenize and /detokenize. */
#include "coordinator/api/openai/conversation.h"
#include "coordinator/api/openai/routes.h"
#include "coordinator/api/json_text.h"

/* Returns false, with no form to close, once it has refused the request. */
static bool open_form(pl_exchange *x, pl_form *f, pl_status *st) {
    json_t *body = pl_exchange_parse(x, pl_exchange_body(x));
    if (!body) return false;
    *f = pl_form_open(body, false, pl_exchange_scratch(x), st);
    pl_text model = {"", 0};
    pl_form_text(f, "model", &model);
    if (pl_form_ok(f)) pl_engine_is_serving(pl_exchange_frontend(x)->engine, st);
    if (pl_exchange_find_model(x, model)) return true;
    pl_form_close(f);
    return false;
}

static void put_tokens(pl_exchange *x, const int32_t *tokens, size_t count, bool with_strings) {
    pl_engine *engine = pl_exchange_frontend(x)->engine;
    pl_buffer *out = pl_exchange_respond(x, 200, PL_JSON_TYPE);
    pl_buffer_printf(out, "{\"count\":%zu,\"max_model_len\":%u,\"tokens\":[", count,
                     pl_engine_plan(engine)->settings.max_model_len);
    for (size_t i = 0; i < count && out->size < PL_MAX_REPLY_BYTES; i++)
        pl_buffer_printf(out, i > 0 ? ",%d" : "%d", tokens[i]);
    pl_buffer_append_text(out, with_strings ? "],\"token_strs\":[" : "],\"token_strs\":null}");
    for (size_t i = 0; with_strings && i < count && out->size < PL_MAX_REPLY_BYTES; i++) {
        if (i > 0) pl_buffer_append_text(out, ",");
        pl_put_token(out, engine, tokens[i], false);
    }
    if (with_strings) pl_buffer_append_text(out, "]}");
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
        conversation = pl_read_conversation(&f, engine, NULL);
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
        pl_buffer *out = pl_exchange_respond(x, 200, PL_JSON_TYPE);
        pl_buffer_append_text(out, "{\"prompt\":");
        pl_put_string(out, pl_slice_of_buffer(&text));
        pl_buffer_append_text(out, "}");
    } else {
        if (st.code == PL_EXHAUSTED) st.code = PL_INVALID; /* clients would retry a 429 */
        pl_exchange_fail(x, &st);
    }
    pl_buffer_free(&text);
}
