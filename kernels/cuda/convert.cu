/* convert.cu: moves part of a checkpoint from scratch to its place, changing its type or transposing it.
 * Layout: a thread for each element. Reads are contiguous; writes are too, unless it transposes.
 * Bound:  the copy from the host that comes before it. */
#include "kernels/cuda/launch.h"
#include "kernels/cuda/numbers.cuh"

namespace {

__device__ float load(const void *array, pl_dtype dtype, size_t index) {
    if (dtype == PL_F32) return static_cast<const float *>(array)[index];
    uint16_t bits = static_cast<const uint16_t *>(array)[index];
    return dtype == PL_BF16 ? pl_unpack<__nv_bfloat16>(bits).x : pl_unpack<__half>(bits).x;
}

__device__ void store(void *array, pl_dtype dtype, size_t index, float value) {
    if (dtype == PL_F32) {
        static_cast<float *>(array)[index] = value;
    } else {
        uint32_t pair = dtype == PL_BF16 ? pl_pack<__nv_bfloat16>(value, 0) : pl_pack<__half>(value, 0);
        static_cast<uint16_t *>(array)[index] = (uint16_t)pair;
    }
}

__global__ void convert_kernel(pl_cuda_conversion c) {
    for (uint32_t i = pl_thread_in_grid(); i < c.lines * c.items; i += gridDim.x * blockDim.x)
        store(c.to, c.to_dtype, i / c.items * c.line_step + i % c.items * c.item_step,
              load(c.from, c.from_dtype, i));
}

} // namespace

void pl_cuda_convert(const pl_cuda_queue *q, const pl_cuda_conversion *c) {
    constexpr uint32_t THREAD_ELEMENTS = 16;
    uint32_t wanted = pl_cover(c->lines * c->items, THREAD_ELEMENTS), threads = pl_threads_for(wanted, 256);
    PL_LAUNCH(convert_kernel, pl_cover(wanted, threads), threads, 0, q->stream, *c);
}
