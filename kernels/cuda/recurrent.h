/* recurrent.h: the kernels of `recur`, as the back end's C code starts them. launch.h has the rules. */
#pragma once

#include "kernels/cuda/launch.h"

PL_BEGIN_C

/* Each loads the kernels of the launcher below it. */

/* recurrent_decode.cu: all that the spans of one row need. */
cudaError_t pl_cuda_load_recurrent_decode(const pl_cuda_queue *q);
void pl_cuda_recur_single_rows(const pl_cuda_queue *q, const pl_batch *b, const pl_recur_args *a);

/* recurrent_chunks.cu: for the longer spans, what does not depend on the state. It fills scratch.work. */
cudaError_t pl_cuda_load_recurrent_chunks(const pl_cuda_queue *q);
void pl_cuda_prepare_chunks(const pl_cuda_queue *q, const pl_batch *b, const pl_recur_args *a);

/* recurrent_scan.cu: the rest. */
cudaError_t pl_cuda_load_recurrent_scan(const pl_cuda_queue *q);
void pl_cuda_scan_chunks(const pl_cuda_queue *q, const pl_batch *b, const pl_recur_args *a);

PL_END_C
