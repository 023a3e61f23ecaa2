/* fp8.cu: readies a product's operands for cuBLASLt in fp8, which takes row-major matrices and leaves their
 * scales to the epilogue.
 * Layout: a block for each row of the inputs, and for each panel of the weights.
 * Bytes:  3 for an input and 2 for a weight.
 * Bound:  memory bandwidth.
 * Order:  a row's scale depends on that row alone. A weight keeps its bits if its group has the row's largest
 *         scale, as it does where there is one group; otherwise it is rounded once more. */
#include "kernels/cuda/device/weights.cuh"
#include "kernels/cuda/launch.h"

namespace {

constexpr uint32_t THREADS = 256;
constexpr float LARGEST_FP8 = 448.0F;

__device__ __forceinline__ uint32_t pack_quad(const float *x, float factor) {
    return pl_pack_fp8(x[0] * factor, x[1] * factor) | pl_pack_fp8(x[2] * factor, x[3] * factor) << 16;
}

/* Magnitudes are compared as bits, so that a NaN reaches the scale. */
__device__ __forceinline__ uint32_t magnitude_of(float x) {
    return __float_as_uint(fabsf(x));
}

template <typename T>
__global__ void narrow_kernel(const void *in, uint32_t depth, pl_cuda_fp8_operands to) {
    const T *row = static_cast<const T *>(in) + (size_t)blockIdx.x * depth;
    uint32_t largest = 0;
    for (uint32_t col = 8 * threadIdx.x; col < depth; col += 8 * blockDim.x) {
        pl_octet o = pl_load_octet(row + col);
#pragma unroll
        for (float x : o.v) largest = max(largest, magnitude_of(x));
    }
    float scale = __uint_as_float(pl_block_reduce(largest, pl_larger{}, PL_SHARED(uint32_t))) / LARGEST_FP8;
    float inverse = scale > 1e-37F ? 1.0F / scale : 0.0F;
    if (threadIdx.x == 0) to.input_scales[blockIdx.x] = scale;
    uint2 *bytes = static_cast<uint2 *>(to.in) + (size_t)blockIdx.x * depth / 8;
    for (uint32_t col = 8 * threadIdx.x; col < depth; col += 8 * blockDim.x) {
        pl_octet o = pl_load_octet(row + col);
        bytes[col / 8] = {pack_quad(o.v, inverse), pack_quad(o.v + 4, inverse)};
    }
}

/* Threads are [row of the panel, chunk], so a warp reads and writes whole sectors. */
__global__ void repack_kernel(pl_matrix m, uint32_t first_row, pl_cuda_fp8_operands to) {
    uint32_t lane = threadIdx.x % PL_CODE_LANES, place = blockIdx.x * PL_CODE_LANES + lane;
    uint32_t row = first_row + place, largest = 0;
    auto scale_of = [&](uint32_t group) {
        return pl_load_real(pl_scale_place(&m, row, group), (pl_dtype)m.coding.scale_dtype);
    };
#pragma unroll 8
    for (uint32_t group = 0; group < m.groups; group++) largest = max(largest, magnitude_of(scale_of(group)));
    float scale = __uint_as_float(largest);
    if (threadIdx.x == lane) to.output_scales[row] = scale;

    uint32_t chunks = m.cols / PL_CODE_CHUNK;
#pragma unroll 4
    for (uint32_t chunk = threadIdx.x / PL_CODE_LANES; chunk < chunks; chunk += blockDim.x / PL_CODE_LANES) {
        uint32_t words[4];
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            words[i] = __ldg(pl_chunk_place(&m, row, chunk) + i * PL_CODE_LANES + lane);
        float own = scale_of(pl_group_of_column(&m, chunk * PL_CODE_CHUNK));
        if (own != scale) {
#pragma unroll
            for (uint32_t &word : words) {
                const float x[4] = {pl_fp8_in(word, 0), pl_fp8_in(word, 1), pl_fp8_in(word, 2),
                                    pl_fp8_in(word, 3)};
                word = pack_quad(x, own / scale);
            }
        }
        static_cast<uint4 *>(to.weights)[(size_t)place * chunks + chunk] = {words[0], words[1], words[2],
                                                                            words[3]};
    }
}

} // namespace

void pl_cuda_narrow_inputs(const pl_cuda_queue *q, const pl_cuda_product *p) {
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, narrow_kernel);
    PL_LAUNCH(kernel, p->rows, pl_threads_for(p->depth / 8, THREADS), PL_WARP * sizeof(uint32_t), q->stream,
              p->in, p->depth, q->scratch.fp8);
}

void pl_cuda_repack_fp8(const pl_cuda_queue *q, const pl_cuda_product *p, uint32_t first, uint32_t count) {
    PL_LAUNCH(repack_kernel, count / PL_CODE_LANES, pl_threads_for(p->depth, 2 * THREADS), 0, q->stream,
              p->weights, first, q->scratch.fp8);
}
