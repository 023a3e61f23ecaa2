/* path.h: file names, built without being cut short and checked before they are trusted.
 *     char path[PATH_MAX];
 *     if (!pl_path_format(path, st, "%s/config.json", folder)) return false; */
#pragma once

#include <limits.h>

#include "common/base/status.h"

bool pl_path_format(char path[PATH_MAX], pl_status *st, const char *format, ...) PL_PRINTF(3, 4);

/* Whether a name, joined to a folder, lies under it: relative, with no empty, "." or ".." part. */
bool pl_path_stays_inside(const char *name);

bool pl_path_ends_with(const char *name, const char *suffix);
