/* group.h: the ranks' NCCL communicator. Its calls block, since from NCCL 2.23 a non-blocking communicator
 * starts a thread for every collective outside a graph. A call that never returns meets the coordinator's
 * deadline.
 *     pl_cuda_group g = {.rank = 1, .ranks = 2, .stream = stream, .patience_ns = ...};
 *     pl_cuda_group_join(&g, id, st);  pl_cuda_group_sum(&g, ...);  pl_cuda_group_leave(&g, healthy);
 * With one rank there is no communicator, and each call does nothing. */
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include "common/base/device.h"
#include "common/base/status.h"
#include "common/tensor/dtype.h"

typedef struct {
    uint32_t rank, ranks;
    uint32_t capability; /* of this rank's card, which decides the advice on a failure */
    cudaStream_t stream;
    int64_t patience_ns; /* for each wait on the stream */
    ncclComm_t communicator;
} pl_cuda_group;

bool pl_cuda_make_comm_id(uint8_t id[PL_COMM_ID_BYTES], uint32_t ranks, pl_status *st);
bool pl_cuda_group_join(pl_cuda_group *g, const uint8_t id[PL_COMM_ID_BYTES], pl_status *st);
void pl_cuda_group_leave(pl_cuda_group *g, bool healthy);

/* These work in place, and return once the work is on the stream. `parts` is [ranks, part_bytes]. */
bool pl_cuda_group_sum(const pl_cuda_group *g, void *values, size_t count, pl_dtype dtype, pl_status *st);
bool pl_cuda_group_gather(const pl_cuda_group *g, void *parts, size_t part_bytes, pl_status *st);
bool pl_cuda_group_broadcast(const pl_cuda_group *g, void *data, size_t bytes,
                             pl_status *st); /* from rank 0 */

/* False if NCCL has met an error since. Never blocks. */
bool pl_cuda_group_check(const pl_cuda_group *g, pl_status *st);
/* Waits for the stream, within the group's patience. */
bool pl_cuda_group_drain(const pl_cuda_group *g, pl_status *st);
/* Reports a fault of the links between all ranks, with its likely remedy. `what` follows "ranks 0 and 1". */
bool pl_cuda_group_blame(const pl_cuda_group *g, const char *what, pl_status *st);

/* Between two polls of a wait that began at start_ns. */
void pl_cuda_pause(int64_t start_ns);
