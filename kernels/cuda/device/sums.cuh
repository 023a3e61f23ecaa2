/* sums.cuh: a product's finished sums, as a kernel that applies the epilogue afterwards reads them. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/launch.h"

/* From eight 16-bit sums. Only unscaled ones use `input_scale`. */
template <typename T>
__device__ __forceinline__ pl_octet pl_unpack_sums(const pl_cuda_product &p, const uint4 &packed,
                                                   float input_scale, uint32_t output) {
    if (!p.unscaled_sums) return pl_unpack_octet<T>(packed);
    pl_octet o = pl_unpack_octet<__nv_bfloat16>(packed);
    pl_octet scales = pl_load_octet(pl_row_major_scales(&p.weights) + output);
#pragma unroll
    for (int i = 0; i < 8; i++) o.v[i] *= scales.v[i] * input_scale;
    return o;
}

static __device__ __forceinline__ float pl_missing_input_scale(const pl_cuda_product &p, size_t row) {
    return p.unscaled_sums ? p.fp8_in.scales[row] : 1.0F;
}

template <typename T>
__device__ __forceinline__ pl_octet pl_load_sums(const pl_cuda_product &p, const void *sums, size_t row,
                                                 uint32_t output) {
    if (p.epilogue == PL_CUDA_STORE_LOGITS)
        return pl_load_octet(static_cast<const float *>(sums) + row * p.out_stride + output);
    return pl_unpack_sums<T>(p, static_cast<const uint4 *>(sums)[(row * p.outputs + output) / 8],
                             pl_missing_input_scale(p, row), output);
}

/* One of a product's 16-bit sums. */
template <typename T>
__device__ __forceinline__ float pl_load_sum(const pl_cuda_product &p, const void *sums, size_t row,
                                             uint32_t output) {
    uint32_t bits = static_cast<const uint16_t *>(sums)[row * p.outputs + output];
    if (!p.unscaled_sums) return pl_unpack<T>(bits).x;
    return pl_unpack<__nv_bfloat16>(bits).x *
           (pl_row_major_scales(&p.weights)[output] * pl_missing_input_scale(p, row));
}
