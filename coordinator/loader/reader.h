/* reader.h: reads a large file without leaving it in the page cache, which would count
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
} pl_reader;

bool pl_reader_open(pl_reader *r, const char *path, bool try_direct, pl_status *st);

/* The bytes land at buffer + offset % PL_READ_ALIGN. The buffer is aligned to PL_READ_ALIGN, and has room for
 * twice that beyond `bytes`. */
bool pl_reader_read(pl_reader *r, uint64_t offset, size_t bytes, void *buffer, pl_status *st);

/* As pl_file_stamp has it. A write changes it before any byte, so it vouches for the reads before it. */
bool pl_reader_stamp(const pl_reader *r, uint64_t *stamp, pl_status *st);

/* The kernel keeps any large page of the cache that a read covers only in part. This drops those too, once
 * every thread that reads the file has passed `offset`. */
void pl_reader_drop_before(const pl_reader *r, uint64_t offset);

void pl_reader_close(pl_reader *r);
