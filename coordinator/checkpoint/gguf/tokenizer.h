/* tokenizer.h: a GGUF file's vocabulary and chat templates, put in the terms of Hugging Face's files. Each
 * function returns a new reference, or NULL with a failure. */
#pragma once

#include <jansson.h>

#include "common/base/status.h"

/* Returns an object with these keys:
 *     "tokenizer"    as tokenizer.json, or a vocabulary of pieces, or null if the file has none
 *     "config"       as tokenizer_config.json
 *     "end_tokens"   the ids of EOS and of the end tokens that are known by their text */
json_t *pl_gguf_text_files(const char *path, pl_status *st);

/* Returns only the end tokens that are known by their text, for a model that is given another tokenizer. */
json_t *pl_gguf_end_tokens(const char *path, pl_status *st);
