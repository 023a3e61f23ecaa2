/* peers.cuh: an all-reduce of a few rows, through memory that the ranks have mapped from one another. Each
 * rank writes its rows into every peer's inbox, and then adds up what is in its own, in the order of the
 * ranks, so that all get the same bits. Blocks are [row, peer], and the last of a row is this rank's own.
 *
 * Every 8 bytes of mail hold 4 of data and the number of the exchange, its epoch. Those arrive whole, so the
 * data needs neither a fence nor a flag that could overtake it. Odd and even epochs have separate inboxes: a
 * rank cannot start epoch n + 2 before it has every peer's n + 1, which each sends only after reading n.
 * A block counts its own epochs on the device, so the launch can be part of a graph. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/launch.h"

/* The block's row in a rank's inbox: [senders, quads], with 16 bytes for four elements. */
static __device__ __forceinline__ uint4 *pl_inbox_row(const pl_cuda_mailboxes &m, uint32_t rank,
                                                      uint32_t epoch, uint32_t quads) {
    void *inbox = m.inboxes[0];
#pragma unroll
    for (uint32_t i = 1; i < PL_CUDA_MAX_PEERS; i++)
        if (i == rank) inbox = m.inboxes[i]; /* an index would copy the arguments to the stack */
    return static_cast<uint4 *>(inbox) + (epoch % 2 * m.rows + blockIdx.x) * m.ranks * quads;
}

/* The sum of four elements. If a peer's part never comes, the host is told and the sum is NaN. */
template <typename T>
__device__ __forceinline__ uint2 pl_receive_quad(const pl_cuda_mailboxes &m, uint32_t epoch,
                                                 const uint4 *mail, uint32_t quads, uint2 own) {
    for (uint64_t since_ns = 0;;) {
        uint4 parts[PL_CUDA_MAX_PEERS];
#pragma unroll
        for (uint32_t rank = 0; rank < PL_CUDA_MAX_PEERS; rank++) {
            parts[rank] = rank == m.rank ? uint4{own.x, epoch, own.y, epoch} : uint4{0, epoch, 0, epoch};
            if (rank < m.ranks && rank != m.rank) parts[rank] = pl_peek(mail + rank * quads);
        }
        float4 sum = {};
        uint32_t missing = 0;
#pragma unroll
        for (uint32_t rank = 0; rank < PL_CUDA_MAX_PEERS; rank++) {
            float2 low = pl_unpack<T>(parts[rank].x), high = pl_unpack<T>(parts[rank].z);
            sum = {sum.x + low.x, sum.y + low.y, sum.z + high.x, sum.w + high.y};
            if (parts[rank].y != epoch || parts[rank].w != epoch) missing = 1 + rank;
        }
        if (missing == 0) return {pl_pack<T>(sum.x, sum.y), pl_pack<T>(sum.z, sum.w)};
        if (pl_keep_waiting(since_ns, m.patience_ns)) continue;
        *static_cast<volatile uint32_t *>(m.missing) = missing;
        return {UINT32_MAX, UINT32_MAX};
    }
}

/* Block-wide. True in the rank's own block, which then has the row's sum in shared memory. */
template <typename T>
__device__ __forceinline__ bool pl_sum_over_peers(const pl_cuda_mailboxes &m, const T *row, uint32_t hidden,
                                                  T *shared_sum) {
    uint32_t *count = m.epochs + (blockIdx.x * m.ranks + blockIdx.y);
    uint32_t epoch = *count + 1, quads = hidden / 4, rank = (m.rank + 1 + blockIdx.y) % m.ranks;
    uint4 *inbox = pl_inbox_row(m, rank, epoch, quads);
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < quads; i += blockDim.x) {
        uint2 own = reinterpret_cast<const uint2 *>(row)[i];
        if (rank == m.rank) {
            reinterpret_cast<uint2 *>(shared_sum)[i] = pl_receive_quad<T>(m, epoch, inbox + i, quads, own);
        } else {
            pl_post(inbox + (m.rank * quads + i), {own.x, epoch, own.y, epoch});
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) *count = epoch;
    return rank == m.rank;
}
