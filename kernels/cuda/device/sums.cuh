/* sums.cuh: a product's finished sums, as a kernel that applies the epilogue afterwards reads them. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/launch.h"

template <typename T>
__device__ __forceinline__ pl_octet pl_load_sums(const pl_cuda_product &p, const void *sums, size_t row,
                                                 uint32_t output) {
    if (p.epilogue == PL_CUDA_STORE_LOGITS)
        return pl_load_octet(static_cast<const float *>(sums) + row * p.out_stride + output);
    if (!p.unscaled_sums) return pl_load_octet(static_cast<const T *>(sums) + row * p.outputs + output);
    pl_octet o = pl_load_octet(static_cast<const __nv_bfloat16 *>(sums) + row * p.outputs + output);
    pl_octet scales = pl_load_octet(pl_row_major_scales(&p.weights) + output);
#pragma unroll
    for (int i = 0; i < 8; i++) o.v[i] *= scales.v[i] * p.fp8_in.scales[row];
    return o;
}
