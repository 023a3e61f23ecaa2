/* transfer.cu: brings a step's arrays from the pinned ring, and takes its results back there. One kernel does
 * what would be four uploads, so a step never waits for the copy engine, or that engine for a kernel.
 * Layout: a row of blocks for each array. A thread moves 16 bytes, so that a warp asks the bus for 512.
 * Bytes:  96 for a sequence that decodes and 4 for each of its pages; 172 for a result.
 * Bound:  one trip over PCIe, and beyond some 100 KB its bandwidth. */
#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/launch.h"

namespace {

constexpr uint32_t THREADS = 256, MOST_BLOCKS = 64; /* for an array */

/* A spare row attends to one key of the step's first page. Whatever that holds, NaN too, stays in its row.
 * Its span has no slot, so a recurrence leaves it out. */
__device__ __forceinline__ void pad(const pl_batch &b, uint32_t rows) {
    pl_row row = {};
    row.page = PL_CUDA_NO_PAGE;
    pl_span span = {};
    span.row_count = 1;
    span.state.to = PL_CUDA_NO_PAGE;
    pl_sampler greedy = {};
    greedy.top_p = greedy.repetition_penalty = 1.0F;
    greedy.logprobs = -1;
    for (uint32_t i = b.header.count.rows + threadIdx.x; i < rows; i += THREADS) {
#pragma unroll
        for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++)
            if (b.rows[pool]) b.rows[pool][i] = row;
        span.first_row = greedy.row = greedy.span = i;
        b.spans[i] = span;
        b.samplers[i] = greedy;
    }
}

/* It is never launched early, since the work before it still reads or writes all that it touches. */
__global__ void __launch_bounds__(THREADS) transfer_kernel(pl_cuda_transfer t, pl_batch b) {
    pl_release_next();
    const void *from = t.arrays[blockIdx.y].from;
    void *to = t.arrays[blockIdx.y].to;
    size_t words = t.arrays[blockIdx.y].bytes / sizeof(uint32_t), chunks = words / 4;
    size_t thread = blockIdx.x * THREADS + threadIdx.x;
    for (size_t i = thread; i < chunks; i += (size_t)gridDim.x * THREADS)
        static_cast<uint4 *>(to)[i] = static_cast<const uint4 *>(from)[i];
    if (size_t i = 4 * chunks + thread; i < words)
        static_cast<uint32_t *>(to)[i] = static_cast<const uint32_t *>(from)[i];
    if (blockIdx.x == 0 && blockIdx.y == 0) pad(b, t.padded_rows);
}

} // namespace

void pl_cuda_transfer_step(const pl_cuda_queue *q, const pl_batch *b, const pl_cuda_transfer *t) {
    size_t longest = 1;
    for (uint32_t i = 0; i < t->count; i++) longest = PL_MAX(longest, t->arrays[i].bytes);
    auto blocks = (uint32_t)PL_MIN((longest - 1) / (THREADS * sizeof(uint4)) + 1, (size_t)MOST_BLOCKS);
    PL_LAUNCH(transfer_kernel, dim3(blocks, PL_MAX(t->count, 1U)), THREADS, 0, q->stream, *t, *b);
}
