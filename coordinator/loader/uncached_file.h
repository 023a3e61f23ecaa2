/* uncached_file.h: reads a large file without leaving it in the page cache, which would count
 * against a cgroup's limit and push out other programs' pages. It uses direct I/O, and where the file system
 * refuses that, drops the pages that it has read. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/base/status.h"

#define PL_READ_ALIGN ((size_t)4096)

typedef struct {
    const char *path; /* borrowed; NULL while closed */
    int fd;
    bool direct;
} pl_uncached_file;

bool pl_uncached_file_open(pl_uncached_file *file, const char *path, bool try_direct, pl_status *st);

/* The bytes land at buffer + offset % PL_READ_ALIGN. The buffer is aligned to PL_READ_ALIGN, and has room for
 * twice that beyond `bytes`. */
bool pl_uncached_file_read(pl_uncached_file *file, uint64_t offset, size_t bytes, void *buffer,
                           pl_status *st);

/* Gives the file's pl_file_stamp. A write changes the stamp before it changes any byte, so a stamp that is
 * unchanged shows that the reads before it were of the same file. */
bool pl_uncached_file_stamp(const pl_uncached_file *file, uint64_t *stamp, pl_status *st);

/* A read cannot drop a large page of the cache that it covers only in part. This drops such pages too. Call
 * it once every thread that reads the file has passed `offset`. */
void pl_uncached_file_drop_before(const pl_uncached_file *file, uint64_t offset);

void pl_uncached_file_close(pl_uncached_file *file);
