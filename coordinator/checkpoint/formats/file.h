/* file.h: reads the headers of a weight file, without the read-ahead that would put weights in the page
 * cache.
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
    uint64_t stamp; /* when it was opened */
} pl_file;

/* A number that changes if the file is replaced, written to or touched. */
uint64_t pl_file_stamp(const struct stat *info);

/* The file is noted in the ledger that is in use (ledger.h). */
bool pl_file_open(pl_file *f, const char *path, pl_status *st);
bool pl_file_read(const pl_file *f, uint64_t offset, void *out, size_t bytes, pl_status *st);
void pl_file_close(pl_file *f);

/* That these bytes lie inside the file, which is otherwise called truncated. */
bool pl_file_holds(const pl_file *f, uint64_t offset, uint64_t bytes, pl_status *st);
/* Returns false. `format` follows "PATH is damaged: ". */
bool pl_file_damaged(const pl_file *f, pl_status *st, const char *format, ...) PL_PRINTF(3, 4);

/* An unsigned little-endian number of up to 8 bytes, at any alignment. */
static inline uint64_t pl_little_endian(const void *at, size_t bytes) {
    uint64_t value = 0;
    while (bytes-- > 0) value = value << 8 | ((const uint8_t *)at)[bytes];
    return value;
}
