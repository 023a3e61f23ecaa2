/* pieces.h: SentencePiece's BPE, put in the terms of tokenizer.json. Each function returns a new reference,
 * or NULL with a failure. A vocabulary of pieces is an object, which GGUF files give too:
 *     {"pieces": [text...], "scores": [...], "types": [...], "added_tokens": as in tokenizer.json,
 *      "adds_prefix": bool, "prefix_only_first": bool, "before": [id...], "after": [id...]}
 * Without "added_tokens", the types say which pieces are found whole. "prefix_only_first" is Metaspace's
 * scheme "first". The result has three things that `tokenizers` lacks: a Prepend that is "first_only" or
 * "unless_spaced", an added token's own "normal_form", and a merge whose third item, true, gives it the rank
 * of the one before. */
#pragma once

#include "coordinator/text/tokenizer/fields.h"

/* The items of "types". SentencePiece's files and GGUF have the same numbers. */
typedef enum {
    PL_PIECE_NORMAL = 1,
    PL_PIECE_UNKNOWN = 2,
    PL_PIECE_CONTROL = 3,
    PL_PIECE_USER_DEFINED = 4,
    PL_PIECE_UNUSED = 5,
    PL_PIECE_BYTE = 6,
} pl_piece_type;

json_t *pl_pieces_as_tokenizer(const json_t *vocabulary, pl_status *st);

/* These return sections of a tokenizer.json, or NULL for want of memory. With `prefix`, a space is put before
 * a text and taken off again in decoding. With `legacy`, that is so after each added token too, and even
 * before another space. */
json_t *pl_pieces_normalizer(bool prefix, bool legacy);
json_t *pl_pieces_metaspace(const char *prepend_scheme); /* a pre-tokenizer, which does not split */
json_t *pl_pieces_decoder(bool prefix);
