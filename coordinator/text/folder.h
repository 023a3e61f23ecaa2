/* folder.h: the files of a model's folder that both the tokenizer and the chat template read. */
#pragma once

#include <limits.h>

#include "coordinator/util/json.h"

/* A path that is returned by value. It has room for any folder and any name that the system accepts. */
typedef struct {
    char text[2 * PATH_MAX];
} pl_folder_path;
pl_folder_path pl_folder_file(const char *folder, const char *name);

/* Returns an empty object if there is no such file. */
json_t *pl_folder_json(const char *folder, const char *name, pl_status *st);
