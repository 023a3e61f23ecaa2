/* comm.h: collectives between ranks that share memory. Every rank makes the same calls, from thread 0.
 *     pl_cpu_comm comm = pl_cpu_comm_open(config, pool);
 *     pl_cpu_comm_all_reduce(&comm, delta, rows * hidden);
 * A rank writes to its own slot, waits for the others at a barrier, and reads theirs. It has two slots and
 * uses them in turn, so one barrier is enough: nobody can write a slot again before all have reached the next
 * barrier. */
#pragma once

#include "kernels/cpu/layout.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/ops.h"

typedef struct {
    pl_cpu_comm_header *header;
    pl_thread_pool *pool;
    size_t slot_bytes;
    uint32_t rank, ranks;
    uint32_t barriers;
    int64_t deadline_ns; /* PL_FOREVER in steps, which the coordinator watches over */
    bool broken;         /* a barrier missed the deadline; calls now return at once, with any result */
} pl_cpu_comm;

pl_cpu_comm pl_cpu_comm_open(const pl_device_config *config, pl_thread_pool *pool);
bool pl_cpu_comm_check(const pl_cpu_comm *c, pl_status *st); /* fails if `broken` is set */

void pl_cpu_comm_barrier(pl_cpu_comm *c);
/* Sums in the order of the ranks, so that all get the same bits. */
void pl_cpu_comm_all_reduce(pl_cpu_comm *c, float *values, size_t count);
/* `parts` is [ranks, part_bytes], of which the rank has filled its own. */
void pl_cpu_comm_all_gather(pl_cpu_comm *c, void *parts, size_t part_bytes);
void pl_cpu_comm_broadcast(pl_cpu_comm *c, void *data, size_t bytes); /* from rank 0 */

/* Runs each collective over all of the shared memory, and checks the results. */
bool pl_cpu_comm_test(pl_cpu_comm *c, int64_t patience_ns, pl_status *st);
