/* slab.h: a quantised matrix's product with many rows, by cuBLASLt. The matrix is decoded to the model's type
 * a slab of outputs at a time, which costs the same at any number of rows and serves every format. */
#pragma once

#include "kernels/cuda/host/device.h"

/* Plans the slabs of the layers' matrices, if the device's scratch has room for one. */
bool pl_cuda_plan_slabs(pl_device *d, pl_status *st);
/* `gemm` describes the whole product, with a bucket of rows. */
bool pl_cuda_has_slab_plans(const pl_device *d, const pl_cuda_gemm *gemm);
void pl_cuda_multiply_by_slabs(pl_device *d, const pl_cuda_product *p, const pl_cuda_gemm *gemm, void *sums);
