#include "coordinator/engine/tokenize.h"

#include "coordinator/text/chat_template.h"
#include "coordinator/util/json_request.h"

enum { MARKUP_BYTES_PER_MESSAGE = 32 };

size_t pl_prompt_rendered_bytes(const pl_prompt *prompt) {
    size_t messages = prompt->kind == PL_PROMPT_MESSAGES ? prompt->count : 0;
    return pl_prompt_text_bytes(prompt) + messages * MARKUP_BYTES_PER_MESSAGE;
}

static pl_slice or_empty(pl_slice text) {
    return text.data ? text : pl_slice_of("");
}

static bool encode_text(const pl_served_model *served, pl_slice text, bool add_special_tokens,
                        pl_buffer *tokens, pl_status *st) {
    /* There is no limit on the tokens, so that a refusal can give the prompt's true size. */
    return pl_tokenizer_encode(served->text.tokenizer, text.data, text.size, add_special_tokens, SIZE_MAX,
                               tokens, st);
}

/* An empty text encodes to just the added tokens. Comparing those with a one-letter text's tokens shows how
 * many of them come before the text. */
bool pl_count_added_tokens(pl_served_model *served, pl_status *st) {
    if (!served->text.tokenizer) return true;
    pl_buffer added = {0}, around = {0};
    bool ok = encode_text(served, pl_slice_of(""), true, &added, st) &&
              encode_text(served, pl_slice_of("a"), true, &around, st);
    size_t count = ok ? PL_MIN(added.size, around.size) / sizeof(int32_t) : 0, leading = 0;
    while (leading < count &&
           ((const int32_t *)added.data)[leading] == ((const int32_t *)around.data)[leading])
        leading++;
    served->leading_tokens = leading;
    served->trailing_tokens = count - leading;
    pl_buffer_free(&added);
    pl_buffer_free(&around);
    return ok;
}

/* A chat that passes the limit would do so again, so its code must not invite a retry. */
static bool render(const pl_served_model *served, const pl_chat *chat, pl_taint_buffer *text, pl_status *st) {
    size_t limit = pl_prompt_byte_limit(&served->settings);
    if (pl_chat_template_render(served->text.chat_template, chat, limit, text, st)) return true;
    if (st->code == PL_EXHAUSTED) st->code = PL_INVALID;
    return false;
}

static bool render_messages(const pl_served_model *served, const pl_prompt *prompt, pl_taint_buffer *text,
                            pl_status *st) {
    json_t *messages = json_array();
    bool ok = messages || pl_fail_memory(st);
    for (size_t i = 0; ok && i < prompt->count; i++) {
        const pl_message *m = &prompt->messages[i];
        ok = pl_chat_add_message(messages, or_empty(m->role), or_empty(m->content), st);
    }
    ok = ok && render(served, &(pl_chat){.messages = messages, .add_generation_prompt = true}, text, st);
    json_decref(messages);
    return ok;
}

/* The most that a chat of this much text may take as JSON values. */
static size_t tree_bytes(size_t text_bytes) {
    return PL_MIN(text_bytes * PL_JSON_BYTES_PER_BYTE,
                  3 * text_bytes + (size_t)PL_MAX_MESSAGES * PL_JSON_BYTES_PER_MESSAGE);
}

static bool render_conversation(const pl_served_model *served, pl_slice given, pl_taint_buffer *text,
                                pl_status *st) {
    json_t *root =
        pl_json_parse_request(given.data, given.size, tree_bytes(given.size), "the conversation", st);
    pl_chat chat = pl_chat_from_json(root);
    bool ok = root && render(served, &chat, text, st);
    json_decref(root);
    return ok;
}

/* The template writes its own BOS, so plain messages never get the tokenizer's. */
static bool encode_chat(const pl_served_model *served, const pl_encoding *encoding, pl_buffer *tokens,
                        pl_status *st) {
    const pl_prompt *prompt = encoding->prompt;
    pl_taint_buffer text = {0};
    bool plain = prompt->kind == PL_PROMPT_MESSAGES;
    bool ok = (plain ? render_messages(served, prompt, &text, st)
                     : render_conversation(served, prompt->text, &text, st)) &&
              pl_chat_template_encode(served->text.chat_template, served->text.tokenizer, &text,
                                      encoding->add_special_tokens && !plain, tokens, st);
    if (ok && encoding->start)
        *encoding->start = pl_reply_start_of(served->text.format, pl_taint_view(&text));
    if (encoding->rendered) {
        pl_buffer_free(encoding->rendered);
        *encoding->rendered = text.text;
        text.text = (pl_buffer){0};
    }
    pl_taint_buffer_free(&text);
    return ok;
}

static bool encode(const pl_served_model *served, const pl_encoding *encoding, pl_buffer *tokens,
                   pl_status *st) {
    if (pl_is_chat(encoding->prompt->kind)) return encode_chat(served, encoding, tokens, st);
    pl_slice text = or_empty(encoding->prompt->text);
    if (encoding->suffix.size == 0)
        return encode_text(served, text, encoding->add_special_tokens, tokens, st);
    return pl_infill_encode(served->text.infill, text, encoding->suffix, encoding->add_special_tokens, tokens,
                            st);
}

bool pl_prompt_encode(pl_engine *e, const pl_encoding *encoding, pl_buffer *tokens, pl_status *st) {
    bool is_long = pl_prompt_rendered_bytes(encoding->prompt) + encoding->suffix.size > PL_SHORT_TEXT_BYTES;
    if (is_long) pthread_mutex_lock(&e->long_text);
    bool ok = encode(&e->served, encoding, tokens, st);
    if (is_long) pthread_mutex_unlock(&e->long_text);
    return ok;
}

/* Of all that rendering takes, only its text, with its origins, is left when tokenizing begins. */
static size_t one_encoding_bytes(size_t text_bytes) {
    size_t rendering = tree_bytes(text_bytes) + pl_chat_template_render_bytes(text_bytes);
    size_t tokenizing =
        pl_taint_buffer_max_bytes(text_bytes) + pl_tokenizer_encode_bytes(text_bytes, text_bytes);
    return PL_MAX(rendering, tokenizing);
}

size_t pl_long_prompt_bytes(const pl_settings *settings) {
    return one_encoding_bytes(pl_prompt_byte_limit(settings));
}

/* Only one long prompt is encoded at a time. Short ones may be encoded beside it on three threads: the other
 * intake's, the HTTP server's and the gRPC server's. */
size_t pl_prompt_encode_bytes(const pl_settings *settings) {
    return pl_long_prompt_bytes(settings) + 3 * one_encoding_bytes(2 * PL_SHORT_TEXT_BYTES);
}

bool pl_engine_tokenize(pl_engine *e, const pl_prompt *prompt, bool add_special_tokens, pl_buffer *tokens,
                        pl_status *st) {
    if (!pl_engine_is_serving(e, st) || !pl_validate_prompt(prompt, &e->served, st)) return false;
    if (prompt->kind != PL_PROMPT_TOKENS)
        return pl_prompt_encode(e, &(pl_encoding){.prompt = prompt, .add_special_tokens = add_special_tokens},
                                tokens, st);
    if (!pl_validate_ids("the prompt", prompt->tokens, prompt->count, e->served.settings.model.vocab, st))
        return false;
    pl_buffer_append(tokens, prompt->tokens, prompt->count * sizeof *prompt->tokens);
    return !tokens->failed || pl_fail_memory(st);
}

bool pl_engine_detokenize(pl_engine *e, const int32_t *tokens, size_t count, bool skip_special_tokens,
                          pl_buffer *text, pl_status *st) {
    if (!pl_engine_is_serving(e, st) || !pl_validate_tokenizer("detokenizing", &e->served, st)) return false;
    const pl_tokenizer *tokenizer = e->served.text.tokenizer;
    uint32_t id_count = pl_tokenizer_id_count(tokenizer);
    if (!pl_validate_ids("the list", tokens, count, PL_MAX(id_count, e->served.settings.model.vocab), st))
        return false;
    pl_decoder d =
        pl_decoder_start(tokenizer, (pl_decoder_options){.skip_special_tokens = skip_special_tokens});
    for (size_t i = 0; i < count; i++) pl_decoder_push(&d, tokens[i], false, text);
    pl_decoder_finish(&d, text);
    return !text->failed || pl_fail_memory(st);
}

pl_slice pl_engine_token_bytes(pl_engine *e, int32_t token) {
    pl_slice bytes = {"", 0};
    if (e->started && e->served.text.tokenizer)
        bytes.data = pl_tokenizer_token_bytes(e->served.text.tokenizer, token, &bytes.size);
    return bytes;
}
