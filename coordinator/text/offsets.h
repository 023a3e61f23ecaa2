/* offsets.h: finds where each token of a text starts in that text. Tokens do not spell it exactly: a
 * tokenizer may put a space before a piece, let a special token swallow white space, compose characters, or
 * have no token for one. So the text and the tokens' characters are walked side by side, in linear time.
 *     pl_offset_mapper m = pl_offset_mapper_start(tokenizer, text);
 *     for (each token) offsets[i] = pl_offset_mapper_next(&m, token, &scratch);
 * Leave out the tokens that the post-processor added. A mapper is plain data that borrows the text. */
#pragma once

#include "coordinator/text/decoder.h"

typedef struct { /* private */
    pl_decoder decoder;
    pl_slice rest;         /* of the text */
    size_t past_skippable; /* the bytes that follow the last run of white space and marks seen ahead */
    uint32_t characters;   /* before `rest` */
    bool after_unknown;    /* the last token stood for characters that it does not spell */
} pl_offset_mapper;

pl_offset_mapper pl_offset_mapper_start(const pl_tokenizer *t, pl_slice text); /* `text` is valid UTF-8 */

/* Returns the offset in characters. A token that is part of a character has that character's offset.
 * `scratch` is emptied before and after; check its `failed`. */
uint32_t pl_offset_mapper_next(pl_offset_mapper *m, int32_t token, pl_buffer *scratch);

/* Returns the offset of the first character that no token has covered yet. */
static inline uint32_t pl_offset_mapper_position(const pl_offset_mapper *m) {
    return m->characters;
}
