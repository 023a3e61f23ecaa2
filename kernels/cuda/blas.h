/* blas.h: large products, by cuBLASLt. It loads kernels and takes memory when it first meets a shape, so it
 * is only ever given shapes that were planned: a few forms, with row counts rounded up to buckets.
 *     pl_cuda_blas_plan(blas, &gemm, workspace_bytes, st);    // each bucket, at start
 *     const pl_cuda_plan *plan = pl_cuda_blas_find(blas, &gemm);
 *     pl_cuda_blas_run(blas, plan, &operands, stream, st); */
#pragma once

#include <cublasLt.h>

#include "common/base/dtype.h"
#include "common/base/status.h"

/* out[rows, outputs] = in[rows, depth] * weights[outputs, depth]', summed in fp32. */
typedef struct {
    uint32_t rows, outputs, depth;
    uint32_t out_stride; /* in elements */
    bool logits;         /* `out` is fp32 and aligned to 16 bytes; otherwise all three are aligned to 256 */
} pl_cuda_gemm;

typedef struct {
    pl_cuda_gemm gemm;
    cublasLtMatrixLayout_t weights, in, out;
    cublasLtMatmulAlgo_t algorithm;
    size_t workspace_bytes;
    bool offered; /* cuBLASLt has an algorithm for it */
} pl_cuda_plan;

typedef struct {
    pl_dtype dtype;
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    pl_cuda_plan *plans; /* in order, for searching */
    size_t plan_count;
} pl_cuda_blas;

typedef struct {
    const void *in, *weights;
    void *out, *workspace;
} pl_cuda_operands;

/* Closing is safe after a failed open, and on a zeroed struct. */
bool pl_cuda_blas_open(pl_cuda_blas *b, pl_dtype dtype, pl_status *st);
void pl_cuda_blas_close(pl_cuda_blas *b);

/* Moves the plans made before. */
bool pl_cuda_blas_plan(pl_cuda_blas *b, const pl_cuda_gemm *gemm, size_t workspace_bytes, pl_status *st);
/* NULL if it was not planned, or if cuBLASLt offered no algorithm. */
const pl_cuda_plan *pl_cuda_blas_find(const pl_cuda_blas *b, const pl_cuda_gemm *gemm);
bool pl_cuda_blas_run(const pl_cuda_blas *b, const pl_cuda_plan *plan, const pl_cuda_operands *o,
                      cudaStream_t stream, pl_status *st);
