/* file.h: reads parts of a large file, such as a weight file's header. Read-ahead is turned off, so that
 * reading a header does not put weights in the page cache.
 *     pl_file f;
 *     if (pl_file_open(&f, path, st)) pl_file_read(&f, offset, out, bytes, st);
 *     pl_file_close(&f);   // whatever the result */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#include "common/base/status.h"

#define PL_FETCH_AGAIN "delete it, and download or copy it again"

typedef struct {
    const char *path; /* borrowed */
    int fd;
    uint64_t bytes;
    uint64_t stamp; /* pl_file_stamp at the time of opening */
} pl_file;

/* Returns a number that changes if the file is replaced, written to or touched. */
uint64_t pl_file_stamp(const struct stat *info);

bool pl_file_open(pl_file *f, const char *path, pl_status *st);
bool pl_file_read(const pl_file *f, uint64_t offset, void *out, size_t bytes, pl_status *st);
void pl_file_close(pl_file *f);

/* Checks that these bytes lie inside the file. If they do not, the failure says that it is truncated. */
bool pl_file_holds(const pl_file *f, uint64_t offset, uint64_t bytes, pl_status *st);
/* Fails, and returns false. `format` follows "PATH is damaged: ". */
bool pl_file_damaged(const pl_file *f, pl_status *st, const char *format, ...) PL_PRINTF(3, 4);

/* From now on, `observer` sees each file that this thread opens, and may fail the opening. NULL ends that. */
typedef bool pl_file_open_observer(const pl_file *f, pl_status *st);
void pl_file_observe_opens(pl_file_open_observer *observer);

/* Reads an unsigned little-endian number of up to 8 bytes, at any alignment. */
static inline uint64_t pl_little_endian(const void *at, size_t bytes) {
    uint64_t value = 0;
    while (bytes-- > 0) value = value << 8 | ((const uint8_t *)at)[bytes];
    return value;
}
