/* norm.cu: residual += scale * delta + bias;
 *         out = (residual - mean) * gain / sqrt(variance + epsilon) + shift. An RMS norm has no mean.
 *         What is added may first pass one or two norms of its own, as pl_reduce_norm_args says.
 * Shapes: delta, out [R, H] in the model's type; residual [R, H] and the vectors [H] in fp32.
 * Layout: a block for each row, which stays in registers.
 * Bytes:  reads 6RH and writes 6RH, or 5RH if the output is rounded to fp8 instead.
 * Bound:  memory bandwidth at large R, latency at small R.
 * Order:  fixed by H, and by whether R is small. */
#include "kernels/cuda/device/norm.cuh"
#include "kernels/cuda/norm.h"

namespace {

constexpr uint32_t HELD = 3; /* octets for each thread */
constexpr uint32_t FEW_ROWS = 64;
constexpr uint32_t MAX_THREADS = PL_CUDA_MAX_HIDDEN / (8 * HELD);

struct whole_block {
    __device__ __forceinline__ uint32_t column(uint32_t octet) const {
        return 8 * (octet * blockDim.x + threadIdx.x);
    }

    template <typename V, typename Join>
    __device__ __forceinline__ V total(V value, Join join) const {
        return pl_block_reduce(value, join, PL_SHARED(V));
    }
};

template <typename T>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    norm_kernel(pl_reduce_norm_args a, pl_cuda_narrowing narrowing, uint32_t hidden) {
    pl_release_next();
    pl_await_inputs();
    whole_block team;
    const T *delta = static_cast<const T *>(a.delta) + (size_t)blockIdx.x * hidden;
    uint4 octets[HELD] = {};
#pragma unroll
    for (uint32_t n = 0; n < HELD; n++)
        if (team.column(n) < hidden) octets[n] = *reinterpret_cast<const uint4 *>(delta + team.column(n));
    pl_norm_row<T, HELD, whole_block>(team, a, blockIdx.x, hidden).finish(octets, narrowing);
}

} // namespace

void pl_cuda_norm(const pl_cuda_queue *q, uint32_t rows, const pl_reduce_norm_args *a,
                  const pl_cuda_narrowing *narrowing) {
    uint32_t hidden = q->shape.hidden;
    /* Few rows cannot fill the card, so each takes all the threads that it can use. */
    uint32_t threads = pl_threads_for(pl_cover(hidden, rows <= FEW_ROWS ? 8 : 8 * HELD), MAX_THREADS);
    pl_launch_early(q->early, PL_FOR_DTYPE(q->shape.dtype, norm_kernel), rows, threads,
                    PL_WARP * sizeof(float), q->stream, *a, *narrowing, hidden);
}
