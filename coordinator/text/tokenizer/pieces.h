/* pieces.h: SentencePiece's BPE, put in the terms of tokenizer.json. Each function returns a new reference,
 * or NULL with a failure. A vocabulary of pieces is an object, which GGUF files give too:
 *     {"pieces": [text...], "scores": [...], "types": [...], "added_tokens": as in tokenizer.json,
 *      "adds_prefix": bool, "prefix_only_first": bool, "before": [id...], "after": [id...]}
 * Without "added_tokens", the types say which pieces are found whole. "prefix_only_first" is Metaspace's
 * scheme "first". The result has three things that `tokenizers` lacks: a Prepend that is "first_only", an
 * added token's own "normal_form", and a merge whose third item, true, gives it the rank of the one before.
 */
#pragma once

#include "coordinator/text/tokenizer/fields.h"

/* sentencepiece.c: reads tokenizer.model. */
json_t *pl_pieces_read(const char *path, pl_status *st);

/* pieces.c. `config` is tokenizer_config.json, which may add tokens, and `added` added_tokens.json. Either
 * may be NULL. */
json_t *pl_pieces_as_tokenizer(const json_t *vocabulary, const json_t *config, const json_t *added,
                               pl_status *st);
