#include "kernels/cuda/host/slab.h"

#include "kernels/cuda/host/products.h"

/* The part of a product that starts at this output. All but the last have the first's size. */
static pl_cuda_gemm slab_at(const pl_device *d, const pl_cuda_gemm *whole, uint32_t first) {
    pl_cuda_gemm slab = *whole;
    slab.outputs =
        PL_MIN(pl_cuda_slab_outputs(&d->queue.shape, whole->outputs, whole->depth), whole->outputs - first);
    return slab;
}

static pl_cuda_gemm last_slab(const pl_device *d, const pl_cuda_gemm *whole) {
    uint32_t size = slab_at(d, whole, 0).outputs;
    return slab_at(d, whole, (whole->outputs - 1) / size * size);
}

bool pl_cuda_plan_slabs(pl_device *d, pl_status *st) {
    const pl_cuda_queue *q = &d->queue;
    const pl_cuda_layer_matrices matrices = pl_cuda_list_layer_matrices(&q->shape);
    for (uint32_t i = 0; i < matrices.count && q->scratch.slab_bytes > 0; i++) {
        pl_cuda_gemm whole = {.rows = PL_CUDA_SLAB_ROWS,
                              .outputs = matrices.of[i].outputs,
                              .depth = matrices.of[i].depth,
                              .out_stride = matrices.of[i].outputs,
                              .kind = PL_CUDA_GEMM_PLAIN};
        if (whole.outputs == 0 || whole.depth == 0) continue;
        while ((whole.rows = pl_cuda_next_bucket(whole.rows, q->shape.max_rows)) != 0) {
            const pl_cuda_gemm slabs[] = {slab_at(d, &whole, 0), last_slab(d, &whole)};
            for (size_t n = 0; n < PL_COUNT(slabs); n++)
                if (!pl_cuda_blas_plan(&d->blas, &slabs[n], q->scratch.blas_bytes, q->tuning.algorithms, st))
                    return false;
        }
    }
    return true;
}

bool pl_cuda_has_slab_plans(const pl_device *d, const pl_cuda_gemm *gemm) {
    if (gemm->kind != PL_CUDA_GEMM_PLAIN || gemm->rows <= PL_CUDA_SLAB_ROWS) return false;
    const pl_cuda_gemm first = slab_at(d, gemm, 0), last = last_slab(d, gemm);
    return pl_cuda_sizes.matrix_bytes(d->queue.shape.dtype, first.outputs, first.depth) <=
               d->queue.scratch.slab_bytes &&
           pl_cuda_blas_find(&d->blas, &first) && pl_cuda_blas_find(&d->blas, &last);
}

void pl_cuda_multiply_by_slabs(pl_device *d, const pl_cuda_product *p, const pl_cuda_gemm *gemm, void *sums) {
    const pl_cuda_queue *q = &d->queue;
    for (uint32_t first = 0; first < gemm->outputs && pl_cuda_healthy(d);) {
        const pl_cuda_gemm slab = slab_at(d, gemm, first);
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
