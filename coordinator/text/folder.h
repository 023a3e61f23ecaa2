/* folder.h: the files of a model's folder that both the tokenizer and the chat template read. */
#pragma once

#include <limits.h>

#include "common/base/slice.h"
#include "coordinator/util/json.h"

/* Returned by value. Two parts of a length that the system accepts are never cut short. */
typedef struct {
    char text[2 * PATH_MAX];
} pl_folder_path;
pl_folder_path pl_folder_file(const char *folder, const char *name);

json_t *pl_folder_json(const char *folder, const char *name,
                       pl_status *st); /* an empty object if there is no such file */

/* tokenizer/settings.c: tokenizer_config.json, or an empty object if there is none. Under the keys that end
 * in "_token" are the special tokens that transformers would find for the folder, each as a plain string.
 * Any that have other names are in the object "extra_special_tokens". */
json_t *pl_folder_tokenizer_config(const char *folder, pl_status *st);
bool pl_is_special_token_key(const char *key);
