/* finish.cu: the passes around a product that cannot be part of it: reordering its inputs, and an epilogue
 * that follows cuBLASLt.
 * Bytes:  2 read and at most 2 written for each element.
 * Bound:  memory bandwidth in prefill, launch latency in decode. */
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/sums.cuh"

namespace {

/* Blocks are [row of a tile, tile]. */
__global__ void reorder_kernel(pl_cuda_product p, uint16_t *out) {
    pl_release_next();
    pl_await_inputs();
    pl_cuda_tile tile = pl_tile_of(p, blockIdx.y, gridDim.x);
    if (blockIdx.x >= tile.slots) return;
    uint32_t slot = tile.first_slot + blockIdx.x;
    const uint16_t *in = static_cast<const uint16_t *>(p.in) + (size_t)pl_input_row(p, slot) * p.depth;
    const uint32_t *order = p.weights.order + (size_t)tile.expert * p.depth;
    for (uint32_t col = threadIdx.x; col < p.depth; col += blockDim.x)
        out[(size_t)slot * p.depth + col] = in[order[col]];
}

/* Blocks are [row, part of the row], and a thread takes eight outputs. */
template <typename T>
__global__ void epilogue_kernel(pl_cuda_product p, const void *sums) {
    pl_release_next();
    pl_await_inputs();
    uint32_t output = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
    if (output < p.outputs)
        pl_apply_epilogue<T>(p, blockIdx.x, output, pl_load_sums<T>(p, sums, blockIdx.x, output));
}

} // namespace

void pl_cuda_reorder(const pl_cuda_queue *q, const pl_cuda_product *p) {
    pl_launch_early(q->early, reorder_kernel, dim3(p->rows, p->tiles ? p->tile_count : 1),
                    pl_threads_for(p->depth / 8, 512), 0, q->stream, *p,
                    static_cast<uint16_t *>(q->scratch.reordered));
}

void pl_cuda_finish_product(const pl_cuda_queue *q, const pl_cuda_product *p, const void *sums) {
    if (pl_cuda_needs_heads(&q->shape, p)) return pl_cuda_finish_heads(q, p, sums);
    uint32_t threads = pl_threads_for(p->outputs / 8, 256);
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, epilogue_kernel);
    pl_launch_early(q->early, kernel, dim3(p->rows, pl_cover(p->outputs / 8, threads)), threads, 0, q->stream,
                    *p, sums);
}
