#include "coordinator/text/tokenizer/token_texts.h"

#include <stdlib.h>

#include "coordinator/text/tokenizer/byte_level.h"

/* The kinds of step, as bits. */
enum { RESPELL = 1, FALL_BACK = 2, FUSE = 4, STRIP = 8 };

/* Steps must come in this order, each once, or else a token's text would depend on its neighbours. */
static const int may_precede[] = {
    [RESPELL] = 0, [FALL_BACK] = RESPELL, [FUSE] = RESPELL | FALL_BACK, [STRIP] = RESPELL | FALL_BACK | FUSE};

static bool enter(pl_token_texts *t, int stage, const json_t *step, pl_status *st) {
    /* ChatGLM's file has the first two the other way round. That is the same, since they change different
     * tokens. */
    bool exchanged = stage == RESPELL && t->stages == FALL_BACK && !pl_step_is(step, "ByteLevel");
    if ((t->stages & ~may_precede[stage]) && !exchanged)
        return pl_unsupported(st, "the decoder \"%s\" at this place in a Sequence",
                              pl_field_text(step, "type").data);
    t->stages |= stage;
    return true;
}

static bool read_metaspace(pl_token_texts *t, const json_t *step, pl_status *st) {
    pl_prepend prepend;
    if (!pl_read_metaspace(step, &t->from, &prepend, st)) return false;
    t->to = pl_slice_of(" ");
    t->opening_drops_marks = prepend != PL_PREPEND_NEVER;
    return true;
}

static bool read_strip(pl_token_texts *t, const json_t *step, pl_status *st) {
    t->stripped = pl_field_text(step, "content");
    bool one_from_start = json_integer_value(json_object_get(step, "start")) == 1 &&
                          json_integer_value(json_object_get(step, "stop")) == 0;
    if (t->fused && one_from_start && t->stripped.size == 1 && !t->opening_drops_marks) return true;
    return pl_unsupported(st,
                          "a Strip decoder that does more than take one space from the start of the text");
}

static bool read_step(void *context, const json_t *step, pl_status *st) {
    pl_token_texts *t = context;
    if (pl_step_is(step, "Replace"))
        return enter(t, RESPELL, step, st) && pl_read_replace(step, &t->from, &t->to, st);
    if (pl_step_is(step, "Metaspace")) return enter(t, RESPELL, step, st) && read_metaspace(t, step, st);
    if (pl_step_is(step, "Strip")) return enter(t, STRIP, step, st) && read_strip(t, step, st);
    if (pl_step_is(step, "ByteFallback")) {
        t->byte_fallback = true;
        return enter(t, FALL_BACK, step, st);
    }
    if (pl_step_is(step, "Fuse")) {
        t->fused = true;
        return enter(t, FUSE, step, st);
    }
    if (pl_step_is(step, "ByteLevel")) {
        t->byte_level = t->fused = true;
        return enter(t, RESPELL, step, st) && enter(t, FUSE, step, st);
    }
    return pl_unsupported(st, "the decoder \"%s\"", pl_field_text(step, "type").data);
}

bool pl_token_texts_read(pl_token_texts *t, const json_t *section, pl_status *st) {
    if (!pl_each_step(section, "decoders", read_step, t, st)) return false;
    return t->stages != 0 || pl_unsupported(st, "a tokenizer without a decoder");
}

static bool is_byte_name(pl_slice token) {
    return token.size == strlen("<0x00>") && pl_slice_starts_with(token, pl_slice_of("<0x")) &&
           token.data[5] == '>' && strspn(token.data + 3, "0123456789ABCDEFabcdef") == 2;
}

static pl_text_range add_text(pl_token_texts *t, pl_slice token, pl_slice to) {
    size_t offset = t->pool.size;
    if (t->byte_fallback && is_byte_name(token))
        pl_buffer_append(&t->pool, &(uint8_t){(uint8_t)strtoul(token.data + 3, NULL, 16)}, 1);
    else if (t->from.size)
        pl_append_replaced(&t->pool, token, t->from, to);
    else if (!t->byte_level || !pl_append_byte_level(&t->pool, token))
        pl_buffer_append_slice(&t->pool, token);
    return (pl_text_range){(uint32_t)offset, (uint32_t)(t->pool.size - offset)};
}

bool pl_token_texts_set(pl_token_texts *t, int32_t id, pl_slice token, bool special, pl_status *st) {
    pl_token_text entry = {.text = add_text(t, token, t->to), .special = special};
    entry.opening = t->opening_drops_marks ? add_text(t, token, pl_slice_of("")) : entry.text;
    while (!t->tokens.failed && pl_token_texts_count(t) <= (uint32_t)id)
        pl_buffer_append(&t->tokens, &(pl_token_text){0}, sizeof entry);
    if (t->pool.failed || t->tokens.failed || t->pool.size > UINT32_MAX) return pl_fail_memory(st);
    if (t->stripped.size && entry.text.size && t->pool.data[entry.text.offset] == t->stripped.data[0])
        entry.opening = (pl_text_range){entry.text.offset + 1, entry.text.size - 1};
    ((pl_token_text *)t->tokens.data)[id] = entry;
    return true;
}

void pl_token_texts_free(pl_token_texts *t) {
    pl_buffer_free(&t->tokens);
    pl_buffer_free(&t->pool);
}

uint32_t pl_token_texts_count(const pl_token_texts *t) {
    return (uint32_t)(t->tokens.size / sizeof(pl_token_text));
}

pl_token_text pl_token_texts_get(const pl_token_texts *t, int32_t id) {
    bool known = id >= 0 && (uint32_t)id < pl_token_texts_count(t);
    return known ? ((const pl_token_text *)t->tokens.data)[id] : (pl_token_text){0};
}
