#include "coordinator/text/offsets.h"

#include <utf8proc.h>

#include "common/base/utf8.h"
#include "coordinator/text/tokenizer/unicode.h"

enum { END_OF_TEXT = -1, SPACE_MARK = 0x2581 /* SentencePiece's, which decodes as a space */ };

pl_offset_mapper pl_offset_mapper_start(const pl_tokenizer *t, pl_slice text) {
    return (pl_offset_mapper){.decoder = pl_decoder_start(t, (pl_decoder_options){.continues = true}),
                              .rest = text,
                              .past_loose = SIZE_MAX};
}

static int32_t peek(const pl_offset_mapper *a) {
    return a->rest.size > 0 ? pl_utf8_next(a->rest, &(size_t){0}) : END_OF_TEXT;
}

static void advance(pl_offset_mapper *a) {
    if (a->rest.size == 0) return;
    a->rest = pl_slice_between(a->rest, pl_utf8_size((uint8_t)a->rest.data[0]), a->rest.size);
    a->characters++;
}

static bool is_at(const pl_offset_mapper *a, int32_t code) {
    return peek(a) == code || (code == ' ' && peek(a) == SPACE_MARK);
}

/* Whether normalization may join it to the character before: a mark, or a Hangul vowel or final. */
static bool is_combining(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
           (code >= 0x1161 && code <= 0x11C2);
}

/* A tokenizer may add, drop or reorder these: special tokens swallow white space, and normalization sorts
 * marks. Any other character is in both the text and the tokens, if perhaps in another form. */
static bool is_loose(int32_t code) {
    return pl_unicode_is_space(code) || is_combining(code);
}

static void skip_loose(pl_offset_mapper *a) {
    while (a->rest.size > 0 && is_loose(peek(a))) advance(a);
}

/* A space is left aside, since the vocabulary may have it under SentencePiece's mark. */
static bool is_at_lacking(const pl_offset_mapper *a) {
    if (a->rest.size == 0 || peek(a) == ' ') return false;
    pl_slice character = pl_slice_between(a->rest, 0, pl_utf8_size((uint8_t)a->rest.data[0]));
    return pl_tokenizer_lacks(a->decoder.tokenizer, character);
}

/* An unknown token may stand for several characters, which end where the next token's text starts. Only an
 * added token can start with a character that the vocabulary lacks, and then the text spells all of it. */
static void skip_unknown(pl_offset_mapper *a, pl_slice next) {
    int32_t first = pl_utf8_next(next, &(size_t){0});
    while (a->rest.size > 0 &&
           !(is_at(a, first) && (!is_at_lacking(a) || pl_slice_starts_with(a->rest, next))))
        advance(a);
    a->after_unknown = false;
}

/* Moves past what the tokens' next character stands for, and returns where that starts. */
static uint32_t take_character(pl_offset_mapper *a, int32_t code) {
    bool drops_lacking = pl_tokenizer_unknown_token(a->decoder.tokenizer) < 0;
    while (a->rest.size > 0 && !is_at(a, code) &&
           ((!is_loose(code) && is_loose(peek(a))) || (drops_lacking && is_at_lacking(a))))
        advance(a);
    uint32_t offset = a->characters;
    if (is_at(a, code) || !is_loose(code)) advance(a);
    return offset;
}

/* The answer is kept, since each character of a long run may be an unknown token that asks again. */
static pl_slice rest_past_loose(pl_offset_mapper *a) {
    if (a->past_loose > a->rest.size) {
        pl_offset_mapper ahead = *a;
        skip_loose(&ahead);
        a->past_loose = ahead.rest.size;
    }
    return pl_slice_between(a->rest, a->rest.size - a->past_loose, a->rest.size);
}

/* The unknown token can also be spelled out, like any special token. */
static bool is_unknown(pl_offset_mapper *a, int32_t token) {
    if (token != pl_tokenizer_unknown_token(a->decoder.tokenizer)) return false;
    pl_slice name;
    name.data = pl_tokenizer_opening_bytes(a->decoder.tokenizer, token, &name.size);
    return !pl_slice_starts_with(a->rest, name) && !pl_slice_starts_with(rest_past_loose(a), name);
}

static uint32_t take_unknown(pl_offset_mapper *a) {
    while (peek(a) == ' ') advance(a);
    uint32_t offset = a->characters;
    advance(a);
    a->after_unknown = true;
    return offset;
}

uint32_t pl_offset_mapper_next(pl_offset_mapper *a, int32_t token, pl_buffer *scratch) {
    if (is_unknown(a, token)) return take_unknown(a);
    uint32_t offset = a->characters;
    pl_buffer_truncate(scratch, 0);
    pl_decoder_push(&a->decoder, token, false, scratch);
    pl_slice spelled = pl_slice_of_buffer(scratch);
    if (a->after_unknown && spelled.size > 0) skip_unknown(a, spelled);
    for (size_t at = 0; at < spelled.size && !scratch->failed;) {
        bool is_first = at == 0;
        uint32_t start = take_character(a, pl_utf8_next(spelled, &at));
        if (is_first) offset = start;
    }
    pl_buffer_truncate(scratch, 0);
    if (pl_tokenizer_strips_after(a->decoder.tokenizer, token))
        while (a->rest.size > 0 && pl_unicode_is_space(peek(a))) advance(a);
    return offset;
}
