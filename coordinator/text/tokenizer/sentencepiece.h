/* sentencepiece.h: reads SentencePiece's tokenizer.model. Each function returns a new reference, or NULL with
 * a failure. */
#pragma once

#include <jansson.h>

#include "common/base/status.h"

/* Returns a vocabulary of pieces (pieces.h). A setting that would change the tokens, and is not supported, is
 * refused by name. */
json_t *pl_sentencepiece_read(const char *path, pl_status *st);

/* Returns an object with the texts of the file's "unk_token", "bos_token" and "eos_token". */
json_t *pl_sentencepiece_special_tokens(const char *path, pl_status *st);
