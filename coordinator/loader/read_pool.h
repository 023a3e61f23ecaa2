/* read_pool.h: threads that read several chunks of files at once, since one read at a time saturates neither
 * NVMe nor a network file system. Reads are taken in the order in which they were submitted.
 *     pl_read_pool *pool = pl_read_pool_start(threads, doorbell, st);
 *     pl_read_pool_submit(pool, &read);                   // at most PL_RING_MAX_SLOTS may be outstanding
 *     if (pl_read_pool_take(pool, &read, st)) use(read);  // otherwise check `st`, and wait for the doorbell
 *     pl_read_pool_stop(pool); */
#pragma once

#include "coordinator/loader/uncached_file.h"

typedef struct pl_read_pool pl_read_pool;

typedef struct {
    const char *path; /* borrowed, and compared by address */
    uint64_t offset;
    size_t bytes;
    void *buffer;                   /* as pl_uncached_file_read requires */
    void (*on_read)(void *context); /* optional; it runs on the pool's thread, once the bytes are there */
    void *context;
    uint64_t stamp; /* a result: the file's stamp just after the read */
} pl_read;

/* `doorbell` is an eventfd, which is written whenever a read ends. */
pl_read_pool *pl_read_pool_start(uint32_t threads, int doorbell, pl_status *st);
void pl_read_pool_submit(pl_read_pool *pool, const pl_read *read);
/* Does not wait. Returns false if the oldest read has not ended, or has failed. */
bool pl_read_pool_take(pl_read_pool *pool, pl_read *read, pl_status *st);
/* Waits only for the reads that have begun. Accepts NULL. */
void pl_read_pool_stop(pl_read_pool *pool);
