/* candidates.h: the other ways to do an operation. The baseline is our own kernels and plain NCCL, and can do
 * every call. An operation says which candidates could do the call at hand, and is told which to use.
 *     pl_cuda_site site = {.operation = PL_CUDA_PRODUCT, .rows = rows, .outputs = n, .depth = k};
 *     if (planned) pl_cuda_offer(&site, PL_CUDA_CUBLASLT, rows > 64);
 *     if (pl_cuda_choose(d, &site) == PL_CUDA_CUBLASLT) ...
 * A candidate changes only the speed and the order of sums. It never changes the precision or the plan. */
#pragma once

#include "common/tensor/weights.h"

typedef enum {
    PL_CUDA_BASELINE,
    PL_CUDA_STREAMED,          /* dense weights go straight to registers, for a few rows */
    PL_CUDA_CUBLASLT,          /* dense weights */
    PL_CUDA_CUBLASLT_FP8,      /* fp8 weights and inputs */
    PL_CUDA_DECODED_SLAB,      /* quantised weights are decoded a slab at a time, for cuBLASLt */
    PL_CUDA_CUTLASS_EXPERTS,   /* Hopper's grouped products */
    PL_CUDA_CUTLASS_ATTENTION, /* Hopper's attention for prompts */
    PL_CUDA_CUSTOM_ALL_REDUCE, /* through memory that the ranks have mapped from one another */
    PL_CUDA_SYMMETRIC_WINDOWS, /* NCCL's kernels for registered memory */
    PL_CUDA_SCATTERED_NORM,    /* a reduce-scatter and an all-gather around the norm */
    PL_CUDA_DEPENDENT_LAUNCH,  /* a kernel starts on its weights while the one before it ends */
    PL_CUDA_CANDIDATES,
} pl_cuda_candidate;

typedef enum { PL_CUDA_PRODUCT, PL_CUDA_EXPERTS, PL_CUDA_ATTENTION, PL_CUDA_REDUCE_NORM } pl_cuda_operation;

/* A call, as far as the choice depends on it. */
typedef struct {
    pl_cuda_operation operation;
    uint32_t rows; /* of the step, or for attention those of its prompts */
    /* Of the matrix, or of one expert's first. Attention gives its queries' width and its head stride. */
    uint32_t outputs, depth;
    pl_coding coding;
    uint32_t
        variant; /* whatever else tells two calls apart: an epilogue, or a count of KV heads or experts */

    uint32_t offered;            /* a bit for each candidate that can do the call */
    pl_cuda_candidate likeliest; /* to be the fastest, by reasoning alone */
} pl_cuda_site;

static inline void pl_cuda_offer(pl_cuda_site *site, pl_cuda_candidate candidate, bool likeliest) {
    site->offered |= 1U << candidate;
    if (likeliest) site->likeliest = candidate;
}
