/* fp8_inputs.h: whether a product's inputs are rounded to fp8, and by whom. Shapes and flags alone decide the
 * first. The kernel that makes the inputs rounds them if it can, and otherwise the product has it done.
 *     pl_cuda_narrowing n = pl_cuda_narrowing_for(q, &a->consumer, rows);   // the operation before
 *     launch(..., &n);
 *     pl_cuda_note_narrowed(d, &a->consumer, a->out, &n);
 *     p.fp8_in = pl_cuda_narrowed_inputs(d, p.in, &p.weights, rows);        // the product */
#pragma once

#include "kernels/cuda/fp8.h"
#include "kernels/cuda/host/device.h"

/* PL_FP8_NEVER if a product in a step of so many rows multiplies in 16 bits. */
pl_fp8_scaling pl_cuda_input_scaling(const pl_shape *s, const pl_matrix *m, uint32_t rows);

/* The rows that cuBLASLt is given in place of `rows`. The stride of the inputs' scales follows from it. */
uint32_t pl_cuda_fp8_bucket(uint32_t rows, uint32_t limit);

/* What the consumer would like done. It is all zeros if that multiplies in 16 bits. */
pl_cuda_narrowing pl_cuda_narrowing_for(const pl_cuda_queue *q, const pl_consumer *consumer, uint32_t rows);
/* Says that a queued kernel does it, for the rows of `out`. */
void pl_cuda_note_narrowed(pl_device *d, const pl_consumer *consumer, const void *out,
                           const pl_cuda_narrowing *done);

/* The rows of `in` as the matrix takes them, or no codes if that is in 16 bits. Unless they have been noted,
 * it queues a kernel to round them. They are in scratch.fp8, and last until the next are rounded. */
pl_cuda_fp8_rows pl_cuda_narrowed_inputs(pl_device *d, const void *in, const pl_matrix *m, uint32_t rows);
