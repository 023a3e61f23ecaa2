/* fp8.cu: rounds a product's inputs to E4M3, with a scale for each row or for each 128 columns of it.
 * Layout: a block for each row, which stays in registers.
 * Bytes:  2 read and 1 written for each element.
 * Bound:  memory bandwidth in prefill, launch latency in decode.
 * Order:  a row's codes and scales depend on that row alone. */
#include "kernels/cuda/device/narrow.cuh"

namespace {

constexpr uint32_t KEPT = 4; /* octets for each thread */
constexpr uint32_t MAX_THREADS = 1024;

template <typename T>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    narrow_kernel(const void *in, uint32_t width, pl_cuda_fp8_rows to) {
    pl_release_next();
    pl_await_inputs();
    const uint4 *row = static_cast<const uint4 *>(in) + (size_t)blockIdx.x * width / 8;
    pl_narrow_row<T, KEPT>(to, blockIdx.x, width, [row](uint32_t col) { return row[col / 8]; });
}

} // namespace

void pl_cuda_narrow(const pl_cuda_queue *q, const void *in, uint32_t rows, uint32_t width,
                    const pl_cuda_fp8_rows *to) {
    pl_launch_early(q->early, PL_FOR_DTYPE(q->shape.dtype, narrow_kernel), rows,
                    pl_threads_for(pl_cover(width, 8 * KEPT), MAX_THREADS), PL_WARP * sizeof(uint32_t),
                    q->stream, in, width, *to);
}
