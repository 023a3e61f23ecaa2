#include "kernels/cuda/host/slab.h"

pl_cuda_gemm pl_cuda_slab_at(const pl_shape *s, const pl_cuda_gemm *whole, uint32_t first) {
    pl_cuda_gemm slab = *whole;
    slab.outputs = PL_MIN(pl_cuda_slab_outputs(s, whole->outputs, whole->depth), whole->outputs - first);
    return slab;
}

pl_cuda_gemm pl_cuda_last_slab(const pl_shape *s, const pl_cuda_gemm *whole) {
    uint32_t size = pl_cuda_slab_at(s, whole, 0).outputs;
    return pl_cuda_slab_at(s, whole, (whole->outputs - 1) / size * size);
}

bool pl_cuda_has_slab_plans(const pl_device *d, const pl_cuda_gemm *gemm) {
    if (gemm->kind != PL_CUDA_GEMM_PLAIN || gemm->rows <= PL_CUDA_SLAB_ROWS) return false;
    const pl_shape *s = &d->queue.shape;
    const pl_cuda_gemm first = pl_cuda_slab_at(s, gemm, 0), last = pl_cuda_last_slab(s, gemm);
    return pl_cuda_sizes.matrix_bytes(s->dtype, first.outputs, first.depth) <= d->queue.scratch.slab_bytes &&
           pl_cuda_blas_find(&d->blas, &first) && pl_cuda_blas_find(&d->blas, &last);
}

void pl_cuda_multiply_by_slabs(pl_device *d, const pl_cuda_product *p, const pl_cuda_gemm *gemm, void *sums) {
    const pl_cuda_queue *q = &d->queue;
    for (uint32_t first = 0; first < gemm->outputs && pl_cuda_healthy(d);) {
        const pl_cuda_gemm slab = pl_cuda_slab_at(&q->shape, gemm, first);
        const pl_matrix rows = pl_matrix_rows(p->weights, first, slab.outputs);
        const pl_cuda_operands operands = {.in = p->in,
                                           .weights = q->scratch.slab,
                                           .out = (uint16_t *)sums + first,
                                           .workspace = q->scratch.blas};
        pl_cuda_decode_slab(q, &rows);
        pl_cuda_blas_run(&d->blas, pl_cuda_blas_find(&d->blas, &slab), &operands, q->stream, &d->failure);
        first += slab.outputs;
    }
}
