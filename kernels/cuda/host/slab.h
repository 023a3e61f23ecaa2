/* slab.h: a quantised matrix's product with many rows, by cuBLASLt. The matrix is decoded to the model's type
 * a slab of outputs at a time, which costs the same at any number of rows and serves every format. */
#pragma once

#include "kernels/cuda/host/device.h"

/* The part of a product that starts at this output. All but the last have the first's size. */
pl_cuda_gemm pl_cuda_slab_at(const pl_shape *s, const pl_cuda_gemm *whole, uint32_t first);
pl_cuda_gemm pl_cuda_last_slab(const pl_shape *s, const pl_cuda_gemm *whole);

/* `gemm` describes the whole product, with a bucket of rows. */
bool pl_cuda_has_slab_plans(const pl_device *d, const pl_cuda_gemm *gemm);
void pl_cuda_multiply_by_slabs(pl_device *d, const pl_cuda_product *p, const pl_cuda_gemm *gemm, void *sums);
