#include "coordinator/text/offsets.h"

#include <utf8proc.h>

#include "common/base/utf8.h"
#include "coordinator/text/tokenizer/unicode.h"

enum { END_OF_TEXT = -1, SPACE_MARK = 0x2581 /* SentencePiece's, which decodes as a space */ };

pl_offset_mapper pl_offset_mapper_start(const pl_tokenizer *t, pl_slice text) {
    return (pl_offset_mapper){.decoder = pl_decoder_start(t, (pl_decoder_options){.continues = true}),
                              .rest = text,
                              .past_skippable = SIZE_MAX};
}

static int32_t peek(const pl_offset_mapper *m) {
    return m->rest.size > 0 ? pl_utf8_next(m->rest, &(size_t){0}) : END_OF_TEXT;
}

static void advance(pl_offset_mapper *m) {
    if (m->rest.size == 0) return;
    m->rest = pl_slice_between(m->rest, pl_utf8_size((uint8_t)m->rest.data[0]), m->rest.size);
    m->characters++;
}

static bool is_at(const pl_offset_mapper *m, int32_t code) {
    return peek(m) == code || (code == ' ' && peek(m) == SPACE_MARK);
}

/* Whether normalization may join it to the character before: a mark, or a Hangul vowel or final. */
static bool is_combining(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
           (code >= 0x1161 && code <= 0x11C2);
}

/* A tokenizer may add, drop or reorder these: special tokens swallow white space, and normalization sorts
 * marks. Any other character is in both the text and the tokens, if perhaps in another form. */
static bool is_skippable(int32_t code) {
    return pl_unicode_is_space(code) || is_combining(code);
}

static void skip_spaces_and_marks(pl_offset_mapper *m) {
    while (m->rest.size > 0 && is_skippable(peek(m))) advance(m);
}

/* A space never counts, since the vocabulary may have it under SentencePiece's mark. */
static bool is_at_out_of_vocabulary(const pl_offset_mapper *m) {
    if (m->rest.size == 0 || peek(m) == ' ') return false;
    pl_slice character = pl_slice_between(m->rest, 0, pl_utf8_size((uint8_t)m->rest.data[0]));
    return pl_tokenizer_lacks(m->decoder.tokenizer, character);
}

/* An unknown token may stand for several characters, which end where the next token's text starts. Only an
 * added token can start with a character that the vocabulary lacks, and then the text spells all of it. */
static void skip_unknown(pl_offset_mapper *m, pl_slice next) {
    int32_t first = pl_utf8_next(next, &(size_t){0});
    while (m->rest.size > 0 &&
           !(is_at(m, first) && (!is_at_out_of_vocabulary(m) || pl_slice_starts_with(m->rest, next))))
        advance(m);
    m->after_unknown = false;
}

/* Moves past what the tokens' next character stands for, and returns where that starts. */
static uint32_t take_character(pl_offset_mapper *m, int32_t code) {
    bool drops_unknown = pl_tokenizer_unknown_token(m->decoder.tokenizer) < 0;
    while (m->rest.size > 0 && !is_at(m, code) &&
           ((!is_skippable(code) && is_skippable(peek(m))) || (drops_unknown && is_at_out_of_vocabulary(m))))
        advance(m);
    uint32_t offset = m->characters;
    if (is_at(m, code) || !is_skippable(code)) advance(m);
    return offset;
}

/* The result is cached, because each character of a long run may be an unknown token, and would scan the run
 * again. */
static pl_slice rest_past_skippable(pl_offset_mapper *m) {
    if (m->past_skippable > m->rest.size) {
        pl_offset_mapper ahead = *m;
        skip_spaces_and_marks(&ahead);
        m->past_skippable = ahead.rest.size;
    }
    return pl_slice_between(m->rest, m->rest.size - m->past_skippable, m->rest.size);
}

/* The unknown token can also be spelled out, like any special token. */
static bool is_unknown(pl_offset_mapper *m, int32_t token) {
    if (token != pl_tokenizer_unknown_token(m->decoder.tokenizer)) return false;
    pl_slice name;
    name.data = pl_tokenizer_opening_bytes(m->decoder.tokenizer, token, &name.size);
    return !pl_slice_starts_with(m->rest, name) && !pl_slice_starts_with(rest_past_skippable(m), name);
}

static uint32_t take_unknown(pl_offset_mapper *m) {
    while (peek(m) == ' ') advance(m);
    uint32_t offset = m->characters;
    advance(m);
    m->after_unknown = true;
    return offset;
}

uint32_t pl_offset_mapper_next(pl_offset_mapper *m, int32_t token, pl_buffer *scratch) {
    if (is_unknown(m, token)) return take_unknown(m);
    uint32_t offset = m->characters;
    pl_buffer_truncate(scratch, 0);
    pl_decoder_push(&m->decoder, token, false, scratch);
    pl_slice spelled = pl_slice_of_buffer(scratch);
    if (m->after_unknown && spelled.size > 0) skip_unknown(m, spelled);
    for (size_t at = 0; at < spelled.size && !scratch->failed;) {
        bool is_first = at == 0;
        uint32_t start = take_character(m, pl_utf8_next(spelled, &at));
        if (is_first) offset = start;
    }
    pl_buffer_truncate(scratch, 0);
    if (pl_tokenizer_strips_after(m->decoder.tokenizer, token))
        while (m->rest.size > 0 && pl_unicode_is_space(peek(m))) advance(m);
    return offset;
}
