/* settings.h: what a folder's small files say of its tokenizer, with transformers' precedence between them.
 * A tokenizer_config.json that has "added_tokens_decoder" is the only file that counts. Without that key the
 * folder is of the older kind, where special_tokens_map.json overrides it and added_tokens.json lists the new
 * tokens.
 *     pl_tokenizer_settings s;
 *     bool ok = pl_tokenizer_settings_read(&s, folder, st) && use(&s);
 *     pl_tokenizer_settings_free(&s);     // after a failure too
 * A token is an object as in tokenizer.json's "added_tokens": its "content", and any flags. */
#pragma once

#include "coordinator/text/tokenizer/classes.h"

#define PL_MAX_VOCABULARY_FILE_BYTES ((size_t)256 << 20)

typedef enum {
    PL_NO_VOCABULARY,
    PL_TOKENIZER_JSON,
    PL_SENTENCEPIECE,
    PL_VOCAB_AND_MERGES
} pl_vocabulary_format;

typedef struct {
    json_t *config;       /* tokenizer_config.json, as pl_folder_tokenizer_config gives it */
    json_t *model_config; /* config.json */
    const pl_tokenizer_class *tokenizer_class;
    pl_vocabulary_format format;
    const char *vocabulary_file; /* its name in the folder */

    json_t *named;  /* special tokens by name, such as "eos_token", in the order in which they get ids */
    json_t *extra;  /* an array of the special tokens that have no name */
    json_t *added;  /* an array of the tokens that are listed with an "id", in its order */
    bool old_style; /* there is no "added_tokens_decoder" */
} pl_tokenizer_settings;

bool pl_tokenizer_settings_read(pl_tokenizer_settings *s, const char *folder, pl_status *st);
void pl_tokenizer_settings_free(pl_tokenizer_settings *s);

/* Returns the folder's tokenizer_config.json, or an empty object if there is none. Under the keys that end in
 * "_token" are the special tokens that transformers would find for the folder, each as a plain string. Any
 * that have other names are in the object "extra_special_tokens". */
json_t *pl_folder_tokenizer_config(const char *folder, pl_status *st);
bool pl_is_special_token_key(const char *key);

/* configured_tokens.c: enters the settings' tokens in the "added_tokens" of `root`, which has the form of
 * tokenizer.json. False: out of memory. */
bool pl_add_configured_tokens(const pl_tokenizer_settings *s, json_t *root);
