/* forward.c: the embedding, the angles, and a dense layer's products. */
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/products.h"

void pl_cuda_op_embed(pl_device *d, const pl_batch *b, const pl_embed_args *a) {
    if (!pl_cuda_has_work(d, b->header.count.rows)) return;
    pl_cuda_embed(&d->queue, b, a);
    pl_cuda_check_launches(&d->failure);
}

void pl_cuda_op_angles(pl_device *d, const pl_batch *b, const pl_angles_args *a) {
    if (!pl_cuda_has_work(d, b->header.count.rows) || a->pairs == 0) return;
    pl_cuda_angles(&d->queue, b, a);
    pl_cuda_check_launches(&d->failure);
}

void pl_cuda_op_expand(pl_device *d, const pl_batch *b, const pl_expand_args *a) {
    if (!pl_cuda_has_work(d, b->header.count.rows) || a->shape.width == 0) return;
    pl_cuda_product p =
        pl_cuda_product_of(a->in, b->header.count.rows, &a->weights,
                           a->shape.gated ? PL_CUDA_GATE : PL_CUDA_ACTIVATE, a->out, a->shape.width);
    p.activation = a->activation;
    p.limit = a->limit;
    p.consumer = a->consumer;
    pl_cuda_multiply(d, &p, d->queue.shape.max_rows);
}

void pl_cuda_op_project(pl_device *d, const pl_batch *b, const pl_project_args *a) {
    const pl_shape *s = &d->queue.shape;
    uint32_t rows = b->header.count.rows;
    if (!pl_cuda_has_work(d, rows)) return;
    if (a->matrix.cols == 0) {
        if (!a->adds)
            pl_cuda_op_fill(d, a->out, 0, pl_cuda_sizes.matrix_bytes(s->dtype, rows, a->matrix.rows));
        return;
    }
    pl_cuda_product p = pl_cuda_product_of(a->in, rows, &(pl_linear){a->matrix, (float *)a->bias},
                                           a->adds ? PL_CUDA_ADD : PL_CUDA_STORE, a->out, a->matrix.rows);
    pl_cuda_multiply(d, &p, s->max_rows);
}
