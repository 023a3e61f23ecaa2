/* attention.h: our own attention kernels, as the back end's C code starts them. launch.h has the rules. */
#pragma once

#include "kernels/cuda/fp8.h"

PL_BEGIN_C

/* This is the first use of a kernel, so it fails if the build has no code for the card. It gives the compute
 * capability that the code was written for. */
cudaError_t pl_cuda_prepare_attention(pl_dtype kv_dtype, uint32_t head_stride, uint32_t *code_capability);

/* The first takes a step's spans of one row, which come first in it, and the second its longer ones. Either
 * does nothing if there are none. Each does what `n` asks for its own rows. */
void pl_cuda_attend_single_rows(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a,
                                const pl_cuda_narrowing *n);
void pl_cuda_attend_longer_spans(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a,
                                 const pl_cuda_narrowing *n);

static inline void pl_cuda_attend(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a,
                                  const pl_cuda_narrowing *n) {
    pl_cuda_attend_single_rows(q, b, a, n);
    pl_cuda_attend_longer_spans(q, b, a, n);
}

/* Does what `n` asks, if anything, for rows of the result that a kernel has left in the model's type. */
void pl_cuda_narrow_attended(const pl_cuda_queue *q, const pl_attend_args *a, const pl_cuda_narrowing *n,
                             uint32_t first_row, uint32_t rows);

/* heads.cu: squares[row] = the sums of the squares of a row's queries and of its keys. A width may be 0. */
typedef struct {
    pl_columns from;
    uint32_t width;
} pl_cuda_squared;
void pl_cuda_sum_squares(const pl_cuda_queue *q, uint32_t rows, const pl_cuda_squared *queries,
                         const pl_cuda_squared *keys, float *squares);

PL_END_C
