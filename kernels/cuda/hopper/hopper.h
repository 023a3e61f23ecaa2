/* hopper.h: the kernels that use Hopper's own instructions. They exist only in a build that has CUTLASS, and
 * run only on compute capability 9.0. As in launch.h, a call queues work, reads routing and spans on the
 * device, and leaves a failed launch for cudaGetLastError. None needs memory beyond its operands.
 *     if (d->hopper && pl_hopper_takes_product(&p)) pl_hopper_product(q, &p); */
#pragma once

#include "kernels/cuda/launch.h"

PL_BEGIN_C

#define PL_HOPPER_CAPABILITY 90
#define PL_HOPPER_TILE_ROWS 192    /* the most slots in a grouped product's tile */
#define PL_HOPPER_TILE_QUERIES 128 /* a block's share of attention. A query is one head of one row. */

/* Unless this is true, nothing below that queues or loads may be called. */
bool pl_hopper_is_built(void);

/* Each loads the kernels for these arguments, and must come before their first launch. */
cudaError_t pl_hopper_prepare_products(pl_dtype dtype);
cudaError_t pl_hopper_prepare_attention(pl_dtype dtype, uint32_t head_stride);

/* It takes grouped products of dense weights, and of fp8 weights by fp8 inputs. */
static inline bool pl_hopper_takes_product(const pl_cuda_product *p) {
    bool gates = p->epilogue == PL_CUDA_GATE && (p->activation == PL_SILU || p->activation == PL_GELU_TANH ||
                                                 p->activation == PL_CLAMPED_SWIGLU);
    bool squares = p->epilogue == PL_CUDA_ACTIVATE && p->activation == PL_SQUARED_RELU;
    return p->tiles && (gates || squares || p->epilogue == PL_CUDA_STORE) &&
           (p->weights.coding.bits == 0 || p->fp8_in.codes);
}

/* As pl_cuda_own_product. */
void pl_hopper_product(const pl_cuda_queue *q, const pl_cuda_product *p);

/* Smaller heads would leave most of each tile empty, and the sums of larger ones exceed a warp's registers.
 */
static inline bool pl_hopper_takes_attention(const pl_attention_shape *s) {
    return s->heads > 0 && s->head_stride >= 64 && s->head_stride <= 256;
}

/* Attention for the spans of more than one row, of which there must be some. */
void pl_hopper_attend(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a);

PL_END_C
