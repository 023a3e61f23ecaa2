/* recurrent.h: the kernels of `recur`, as the back end's C code starts them. launch.h has the rules. */
#pragma once

#include "kernels/cuda/fp8.h"

PL_BEGIN_C

static inline uint32_t pl_cuda_normed_columns(const pl_recurrent_shape *s) {
    return s->rule == PL_DELTA_RULE ? s->value_size : pl_recurrent_width(s) / s->groups;
}

/* Each launcher follows the function that loads its kernels. Those that take `n` do what it asks for their
 * own rows. Its scales must be by blocks, and a norm's columns must be whole blocks. */

/* recurrent_decode.cu: all that the spans of one row need. */
cudaError_t pl_cuda_load_recurrent_decode(const pl_cuda_queue *q);
void pl_cuda_recur_single_rows(const pl_cuda_queue *q, const pl_batch *b, const pl_recur_args *a,
                               const pl_cuda_narrowing *n);

/* recurrent_chunks.cu: for the longer spans, what does not depend on the state. It fills scratch.work. */
cudaError_t pl_cuda_load_recurrent_chunks(const pl_cuda_queue *q);
void pl_cuda_prepare_chunks(const pl_cuda_queue *q, const pl_batch *b, const pl_recur_args *a);

/* recurrent_scan.cu: the rest. */
cudaError_t pl_cuda_load_recurrent_scan(const pl_cuda_queue *q);
void pl_cuda_scan_chunks(const pl_cuda_queue *q, const pl_batch *b, const pl_recur_args *a,
                         const pl_cuda_narrowing *n);

PL_END_C
