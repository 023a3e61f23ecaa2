/* path.h: file names, built without being cut short and checked before they are trusted.
 *     char path[PATH_MAX];
 *     if (!pl_path_format(path, st, "%s/config.json", folder)) return false; */
#pragma once

#include <limits.h>
#include <stddef.h>

#include "common/base/status.h"

bool pl_path_format(char path[PATH_MAX], pl_status *st, const char *format, ...) PL_PRINTF(3, 4);

/* Whether a name, joined to a folder, lies under it: relative, with no empty, "." or ".." part. */
bool pl_path_stays_inside(const char *name);

/* Whether the first `length` characters are a name that is safe in any path or address: up to 128 letters,
 * digits, dashes, dots and underscores, starting with neither a dot nor a dash. */
bool pl_path_is_word(const char *text, size_t length);

bool pl_path_ends_with(const char *name, const char *suffix);

/* A GGUF split's parts are called STEM-00001-of-00003.gguf and so on. pl_path_split_stem returns the length
 * of the stem, and sets the number of parts. For any other name it returns the whole length, and sets 0. */
#define PL_SPLIT_FORMAT "%.*s-%05u-of-%05u.gguf"
size_t pl_path_split_stem(const char *name, unsigned *parts);
