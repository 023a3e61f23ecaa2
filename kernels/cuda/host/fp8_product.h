/* fp8_product.h: the candidate PL_CUDA_CUBLASLT_FP8. cuBLASLt reads the weights where they lie.
 *     pl_cuda_plan_fp8_products(d, st);                                  // once, at open
 *     const pl_cuda_gemm_plan *plan = pl_cuda_find_fp8_plan(d, &p);      // p has its fp8_in
 *     if (plan) pl_cuda_multiply_in_fp8(d, &p, plan); */
#pragma once

#include "kernels/cuda/host/device.h"

/* Plans the layers' products, with the scalings that the shape uses. */
bool pl_cuda_plan_fp8_products(pl_device *d, pl_status *st);
/* NULL if cuBLASLt cannot take the product. */
const pl_cuda_gemm_plan *pl_cuda_find_fp8_plan(const pl_device *d, const pl_cuda_product *p);
void pl_cuda_multiply_in_fp8(pl_device *d, pl_cuda_product *p, const pl_cuda_gemm_plan *plan);
