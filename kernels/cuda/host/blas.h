/* blas.h: large products, by cuBLASLt. It loads kernels and takes memory when it first meets a shape, so it
 * is only ever given shapes that were planned: a few forms, with row counts rounded up to buckets.
 *     pl_cuda_blas_plan(blas, &gemm, workspace_bytes, 4, st);   // each bucket, at start
 *     const pl_cuda_gemm_plan *plan = pl_cuda_blas_find(blas, &gemm);
 *     pl_cuda_blas_run(blas, plan, &operands, stream, st); */
#pragma once

#include <cublasLt.h>

#include "common/base/status.h"
#include "common/tensor/dtype.h"
#include "kernels/cuda/tuning.h"

typedef enum {
    PL_CUDA_GEMM_PLAIN,  /* all three have the model's type, and are aligned to 256 bytes */
    PL_CUDA_GEMM_LOGITS, /* `out` is fp32, and aligned to 16 */
    /* From E4M3 to the model's type, with both operands' scales as [groups, rows or outputs]. cuBLASLt has
     * these two from 12.9, for compute capability 9.0. */
    PL_CUDA_GEMM_FP8_BY_ROW,
    PL_CUDA_GEMM_FP8_BY_BLOCK,
    PL_CUDA_GEMM_FP8_UNSCALED, /* from E4M3 to bfloat16, which has the range for unscaled sums */
    PL_CUDA_GEMM_KINDS,
} pl_cuda_gemm_kind;

/* out[rows, outputs] = in[rows, depth] * weights[outputs, depth]', summed in fp32. */
typedef struct {
    uint32_t rows, outputs, depth;
    uint32_t out_stride; /* in elements */
    pl_cuda_gemm_kind kind;
} pl_cuda_gemm;

typedef struct {
    pl_cuda_gemm gemm;
    cublasLtMatrixLayout_t weights, in, out;
    size_t workspace_bytes;
    cublasLtMatmulAlgo_t algorithms[PL_CUDA_MAX_ALGORITHMS]; /* likeliest first */
    uint32_t offered;
} pl_cuda_gemm_plan;

typedef struct {
    pl_dtype dtype;
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operations[PL_CUDA_GEMM_KINDS]; /* NULL until planned, or if the version lacks it */
    pl_cuda_gemm_plan *plans;                            /* in order, for searching */
    size_t plan_count;
    uint32_t algorithm; /* which of their plans' the next products use; the first, where there are too few */
} pl_cuda_blas;

typedef struct {
    const void *in, *weights;
    void *out, *workspace;
    const float *in_scales, *weight_scales; /* aligned to 16 bytes, for the kinds that have them */
} pl_cuda_operands;

/* Closing is safe after a failed open, and on a zeroed struct. */
bool pl_cuda_blas_open(pl_cuda_blas *b, pl_dtype dtype, pl_status *st);
void pl_cuda_blas_close(pl_cuda_blas *b);

/* The plans that were made before may move in memory. */
bool pl_cuda_blas_plan(pl_cuda_blas *b, const pl_cuda_gemm *gemm, size_t workspace_bytes, uint32_t algorithms,
                       pl_status *st);
/* NULL if it was not planned, or if cuBLASLt offered no algorithm. */
const pl_cuda_gemm_plan *pl_cuda_blas_find(const pl_cuda_blas *b, const pl_cuda_gemm *gemm);
bool pl_cuda_blas_run(const pl_cuda_blas *b, const pl_cuda_gemm_plan *plan, const pl_cuda_operands *o,
                      cudaStream_t stream, pl_status *st);
