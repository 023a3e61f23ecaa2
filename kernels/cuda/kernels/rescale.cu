/* rescale.cu: out = in * gain * factor, for one or two gains. The first result may be rounded to fp8.
 * Shapes: in, out [R, H] in the model's type; gains [H] in fp32.
 * Layout: a block for each row of each result. The row stays in registers.
 * Bytes:  reads 2RH, from L2 the second time, and writes 2RH for each result, or RH in fp8.
 * Bound:  memory bandwidth at large R, latency at small R. */
#include "kernels/cuda/device/narrow.cuh"
#include "kernels/cuda/norm.h"

namespace {

constexpr uint32_t HELD = 3; /* octets for each thread */
constexpr uint32_t MAX_THREADS = PL_CUDA_MAX_HIDDEN / (8 * HELD);

/* Blocks are [row, result]. */
template <typename T>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    rescale_kernel(pl_rescale_args a, pl_cuda_narrowing narrowing, uint32_t hidden) {
    pl_release_next();
    pl_await_inputs();
    const bool is_first = blockIdx.y == 0;
    const float *gains = is_first ? a.gain : a.second.gain, factor = is_first ? a.factor : a.second.factor;
    const size_t start = (size_t)blockIdx.x * hidden / 8;
    uint4 packed[HELD] = {};
    pl_octet gain[HELD] = {};
#pragma unroll
    for (uint32_t n = 0, octet = threadIdx.x; n < HELD; n++, octet += blockDim.x) {
        if (8 * octet >= hidden) continue;
        packed[n] = static_cast<const uint4 *>(a.in)[start + octet];
        gain[n] = pl_load_octet(gains + 8 * octet);
    }
#pragma unroll
    for (uint32_t n = 0, octet = threadIdx.x; n < HELD; n++, octet += blockDim.x) {
        pl_octet x = pl_unpack_octet<T>(packed[n]);
#pragma unroll
        for (uint32_t i = 0; i < 8; i++) x.v[i] *= gain[n].v[i] * factor;
        packed[n] = pl_pack_octet<T>(x);
        if (8 * octet < hidden && !(is_first && narrowing.instead))
            static_cast<uint4 *>(is_first ? a.out : a.second.out)[start + octet] = packed[n];
    }
    if (is_first && narrowing.to.codes) pl_narrow_held<T>(narrowing.to, blockIdx.x, hidden, packed);
}

} // namespace

void pl_cuda_rescale(const pl_cuda_queue *q, uint32_t rows, const pl_rescale_args *a,
                     const pl_cuda_narrowing *narrowing) {
    uint32_t hidden = q->shape.hidden, threads = pl_threads_for(pl_cover(hidden, 8 * HELD), MAX_THREADS);
    pl_launch_early(q->early, PL_FOR_DTYPE(q->shape.dtype, rescale_kernel),
                    dim3(rows, a->second.gain ? 2 : 1), threads, PL_WARP * sizeof(uint32_t), q->stream, *a,
                    *narrowing, hidden);
}
