/* cache.h: keeps a rank's choices and bars from one run to the next, in a file that is named after their key.
 * It is only a cache: a file that is missing, damaged or of another kind counts as empty, and is replaced.
 *     char path[PATH_MAX];
 *     if (pl_choice_cache_path(record.key, path)) pl_choice_cache_read(path, &record); */
#pragma once

#include <limits.h>

#include "common/choice/board.h"

/* For keys and checksums. It is not proof against malice. */
uint64_t pl_choice_digest(uint64_t digest, const void *data, size_t bytes);

/* The folder is plimsoll/kernels, under XDG_CACHE_HOME or else ~/.cache. False if there is neither. */
bool pl_choice_cache_path(uint64_t key, char path[PATH_MAX]);

/* False, with the record as it was, unless the file is whole and has the record's key. */
bool pl_choice_cache_read(const char *path, pl_choice_record *record);
/* Makes the folder if need be. Whoever reads or writes meanwhile meets a whole file, the old or the new. */
bool pl_choice_cache_write(const char *path, const pl_choice_record *record, pl_status *st);
