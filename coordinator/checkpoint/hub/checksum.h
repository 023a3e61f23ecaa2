/* checksum.h: checks a download against its ETag, which on the hub is the SHA-256 of a large file and the Git
 * id of a small one. Some mirrors give a file's plain SHA-1 instead. An ETag of any other form always
 * matches. */
#pragma once

#include <stddef.h>

#include "common/base/status.h"

/* Reads the file, and leaves none of it in the page cache. `*matches` is set if it returns true. */
bool pl_checksum_compare(const char *path, const char *etag, bool *matches, pl_status *st);
