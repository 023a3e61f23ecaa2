/* link.h: collectives between ranks that share memory. Every rank makes the same calls, from thread 0.
 *     pl_link link = pl_link_open(config, pool);
 *     pl_link_sum(&link, delta, rows * hidden);
 * A rank writes to its own slot, meets the others, and reads theirs. It has two slots and uses them in turn,
 * so one meeting is enough: nobody can write a slot again before all have reached the next meeting. */
#pragma once

#include "kernels/cpu/layout.h"
#include "kernels/cpu/pool.h"
#include "kernels/ops.h"

typedef struct {
    pl_link_header *header;
    pl_pool *pool;
    size_t slot_bytes;
    uint32_t rank, ranks;
    uint32_t meetings;
    int64_t deadline_ns; /* PL_FOREVER in steps, which the coordinator watches over */
    bool broken;         /* a meeting missed the deadline; calls now return at once, with any result */
} pl_link;

pl_link pl_link_open(const pl_device_config *config, pl_pool *pool);
bool pl_link_check(const pl_link *l, pl_status *st); /* fails if the link is broken */

void pl_link_meet(pl_link *l);
void pl_link_sum(pl_link *l, float *values, size_t count);       /* in rank order */
void pl_link_gather(pl_link *l, void *parts, size_t part_bytes); /* [ranks, part_bytes], given its own */
void pl_link_broadcast(pl_link *l, void *data, size_t bytes);    /* from rank 0 */

/* Runs each collective over the whole link, and checks the results. */
bool pl_link_test(pl_link *l, int64_t patience_ns, pl_status *st);
