/* fp8_product.h: the candidate PL_CUDA_CUBLASLT_FP8. cuBLASLt reads the weights where they lie.
 *     const pl_cuda_gemm_plan *plan = pl_cuda_find_fp8_plan(d, &p);      // p has its fp8_in
 *     if (plan) pl_cuda_multiply_in_fp8(d, &p, plan); */
#pragma once

#include "kernels/cuda/host/device.h"

/* NULL if cuBLASLt cannot take the product. */
const pl_cuda_gemm_plan *pl_cuda_find_fp8_plan(const pl_device *d, const pl_cuda_product *p);
void pl_cuda_multiply_in_fp8(pl_device *d, pl_cuda_product *p, const pl_cuda_gemm_plan *plan);
