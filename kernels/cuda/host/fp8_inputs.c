#include "kernels/cuda/host/fp8_inputs.h"

#include "common/base/size.h"
#include "kernels/cuda/host/products.h"

pl_fp8_scaling pl_cuda_input_scaling(const pl_shape *s, const pl_matrix *m, uint32_t rows) {
    return s->gpu.fp8_products && rows > PL_FP8_PRODUCT_ROWS ? pl_fp8_scaling_of(m) : PL_FP8_NEVER;
}

uint32_t pl_cuda_fp8_bucket(uint32_t rows, uint32_t limit) {
    return rows <= PL_CUDA_OWN_ROWS ? PL_MIN(PL_CUDA_OWN_ROWS, limit) : pl_cuda_bucket(rows, limit);
}

pl_cuda_narrowing pl_cuda_narrowing_for(const pl_cuda_queue *q, const pl_consumer *consumer, uint32_t rows) {
    const pl_matrix *m = consumer->matrix;
    pl_fp8_scaling scaling = m ? pl_cuda_input_scaling(&q->shape, m, rows) : PL_FP8_NEVER;
    if (scaling == PL_FP8_NEVER) return (pl_cuda_narrowing){0};
    return (pl_cuda_narrowing){
        .to = {.codes = q->scratch.fp8.codes,
               .scales = q->scratch.fp8.scales,
               .group_shift = scaling == PL_FP8_BY_BLOCK ? PL_FP8_BLOCK_SHIFT : 31,
               .scale_stride = (uint32_t)pl_round_up(pl_cuda_fp8_bucket(rows, q->shape.max_rows), 4)},
        .instead = consumer->alone};
}

void pl_cuda_note_narrowed(pl_device *d, const pl_consumer *consumer, const void *out,
                           const pl_cuda_narrowing *done) {
    d->narrowed.in = out;
    d->narrowed.weights = done->to.codes ? consumer->matrix->data : NULL;
}

pl_cuda_fp8_rows pl_cuda_narrowed_inputs(pl_device *d, const void *in, const pl_matrix *m, uint32_t rows) {
    const pl_cuda_fp8_rows narrow = pl_cuda_narrowing_for(&d->queue, &(pl_consumer){.matrix = m}, rows).to;
    if (!narrow.codes) return narrow;
    if (d->narrowed.in != in || d->narrowed.weights != m->data)
        pl_cuda_narrow(&d->queue, in, rows, m->cols, &narrow);
    d->narrowed.weights = NULL;
    return narrow;
}
