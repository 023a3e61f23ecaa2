/* token_texts.h: the bytes that each id stands for. The "decoder" of tokenizer.json is applied to every token
 * once, at loading, so that decoding is a look-up: ByteLevel, or Replace or Metaspace, ByteFallback, Fuse and
 * Strip. */
#pragma once

#include "coordinator/text/tokenizer/fields.h"

typedef struct {
    uint32_t offset, size; /* in the pool */
} pl_text_range;

typedef struct {
    pl_text_range text, opening; /* in a text, and as its first token */
    bool special;
    bool rstrip; /* an added token that takes the white space after it */
} pl_token_text;

/* Borrows strings from the section that it was read from. */
typedef struct {
    pl_buffer tokens; /* pl_token_text, by id */
    pl_buffer pool;
    int stages; /* a bit for each kind of step that has been read */
    bool byte_level, byte_fallback, fused;
    pl_slice from, to; /* a replacement, if `from` is not empty */
    bool opening_drops_marks;
    pl_slice stripped; /* from the start of the text, once */
} pl_token_texts;

bool pl_token_texts_read(pl_token_texts *t, const json_t *section, pl_status *st);
bool pl_token_texts_set(pl_token_texts *t, int32_t id, pl_slice token, bool special, pl_status *st);
void pl_token_texts_free(pl_token_texts *t);

uint32_t pl_token_texts_count(const pl_token_texts *t);
pl_token_text pl_token_texts_get(const pl_token_texts *t, int32_t id); /* zeroed for an id without text */
