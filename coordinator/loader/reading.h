/* reading.h: threads that read chunks of files at once, since one read at a time fills neither NVMe nor a
 * network file system. Reads are asked for, and taken, in order.
 *     pl_reading *r = pl_reading_start(threads, doorbell, st);
 *     pl_reading_ask(r, &read);                       // at most PL_RING_MAX_SLOTS that have not been taken
 *     if (pl_reading_take(r, &read, st)) use(read);   // else wait for the doorbell, unless `st` has failed
 *     pl_reading_stop(r); */
#pragma once

#include "coordinator/loader/reader.h"
#include "coordinator/loader/staging.h"

typedef struct pl_reading pl_reading;

typedef struct {
    const char *path; /* borrowed; equal paths are one pointer */
    uint64_t offset;
    size_t bytes;
    void *buffer;                   /* as pl_reader_read wants it */
    void (*inspect)(void *context); /* optional; runs on the reading thread, once the bytes are there */
    void *context;
    uint64_t stamp; /* once it is taken: the file's, just after the read */
} pl_read;

/* `doorbell` is an eventfd, which is rung whenever a read ends. */
pl_reading *pl_reading_start(uint32_t threads, int doorbell, pl_status *st);
void pl_reading_ask(pl_reading *r, const pl_read *read);
bool pl_reading_take(pl_reading *r, pl_read *read, pl_status *st);
void pl_reading_stop(pl_reading *r); /* waits only for the reads under way; NULL is fine */
