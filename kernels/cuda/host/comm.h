/* comm.h: the ranks' NCCL communicator. Its calls block, since from NCCL 2.23 a non-blocking communicator
 * starts a thread for every collective outside a graph. A call that never returns meets the coordinator's
 * deadline.
 *     pl_cuda_comm c = {.rank = 1, .ranks = 2, .stream = stream, .patience_ns = ...};
 *     pl_cuda_comm_join(&c, id, st);  pl_cuda_comm_all_reduce(&c, ...);  pl_cuda_comm_leave(&c, healthy);
 * With one rank there is no communicator, and each call does nothing. */
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include "common/base/device.h"
#include "common/base/status.h"
#include "common/tensor/dtype.h"

typedef struct {
    uint32_t rank, ranks;
    uint32_t capability; /* of this rank's card, which decides the remedy for a failure */
    cudaStream_t stream;
    int64_t patience_ns; /* for each wait on the stream */
    ncclComm_t handle;
} pl_cuda_comm;

bool pl_cuda_make_comm_id(uint8_t id[PL_COMM_ID_BYTES], uint32_t ranks, pl_status *st);
bool pl_cuda_comm_join(pl_cuda_comm *c, const uint8_t id[PL_COMM_ID_BYTES], pl_status *st);
void pl_cuda_comm_leave(pl_cuda_comm *c, bool healthy);

/* These return once the work is on the stream, and all but the first work in place. `parts` has one for each
 * rank, and a broadcast is from rank 0. With one rank, `sum` must be `values`. */
bool pl_cuda_comm_all_reduce(const pl_cuda_comm *c, void *sum, const void *values, size_t count,
                             pl_dtype dtype, pl_status *st);
bool pl_cuda_comm_reduce_scatter(const pl_cuda_comm *c, void *parts, size_t part_count, pl_dtype dtype,
                                 pl_status *st);
bool pl_cuda_comm_all_gather(const pl_cuda_comm *c, void *parts, size_t part_bytes, pl_status *st);
bool pl_cuda_comm_broadcast(const pl_cuda_comm *c, void *data, size_t bytes, pl_status *st);

/* Memory for which NCCL has faster kernels, from 2.27. It takes them for any collective whose buffers both
 * lie in the window, at the same offsets on every rank. Where the machine lacks what they need, registering
 * succeeds and changes nothing. */
typedef struct {
    void *memory;
    size_t bytes; /* the same on every rank */
    bool registered;
    void *handle;
} pl_cuda_window;

bool pl_cuda_has_windows(void); /* in this build, and in the library that it has loaded */
/* A failure of these two leaves the communicator as it was, and its text follows a rank's name. The second is
 * collective. */
bool pl_cuda_window_allocate(pl_cuda_window *w, size_t bytes, pl_status *st);
bool pl_cuda_window_register(const pl_cuda_comm *c, pl_cuda_window *w, pl_status *st);
void pl_cuda_window_deregister(const pl_cuda_comm *c, pl_cuda_window *w);
void pl_cuda_window_free(pl_cuda_window *w); /* unless it is still registered */

/* False if NCCL has met an error since. Never blocks. */
bool pl_cuda_comm_check(const pl_cuda_comm *c, pl_status *st);
/* Waits for the stream, within the communicator's patience. */
bool pl_cuda_comm_drain(const pl_cuda_comm *c, pl_status *st);
/* Reports a fault of the links between all ranks, with its likely remedy. `what` follows "ranks 0 and 1". */
bool pl_cuda_comm_blame(const pl_cuda_comm *c, const char *what, pl_status *st);

/* Pauses between two polls of a wait that began at start_ns. */
void pl_cuda_pause(int64_t start_ns);
