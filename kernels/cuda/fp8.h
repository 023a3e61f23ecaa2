/* fp8.h: the kernels that round a product's inputs to fp8. device/narrow.cuh has the arithmetic, for other
 * kernels to do on their way, and host/fp8_inputs.h decides who does it. */
#pragma once

#include "kernels/cuda/launch.h"

PL_BEGIN_C

/* What a kernel is to do for the product that reads its output. All zeros ask for nothing. */
typedef struct {
    pl_cuda_fp8_rows to;
    bool instead; /* of writing the output in the model's type */
} pl_cuda_narrowing;

PL_INLINE bool pl_cuda_scales_blocks(const pl_cuda_fp8_rows *rows) {
    return rows->group_shift == PL_FP8_BLOCK_SHIFT;
}

/* Rounds in[rows, width], of the model's type. */
void pl_cuda_narrow(const pl_cuda_queue *q, const void *in, uint32_t rows, uint32_t width,
                    const pl_cuda_fp8_rows *to);

#define PL_CUDA_MAX_NARROWED_ACTIVATION 28672 /* a row stays in one block's registers */

/* Does what pl_cuda_finish_product does for PL_CUDA_ACTIVATE or PL_CUDA_GATE, and rounds the result. */
void pl_cuda_activate_narrow(const pl_cuda_queue *q, const pl_cuda_product *p, const void *sums,
                             const pl_cuda_narrowing *n);

PL_END_C
