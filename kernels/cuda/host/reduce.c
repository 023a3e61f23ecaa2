/* reduce.c: the all-reduce that ends a sublayer, and the norm that follows it. */
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/products.h"

void pl_cuda_op_reduce_norm(pl_device *d, const pl_batch *b, const pl_reduce_norm_args *a) {
    const pl_shape *s = &d->queue.shape;
    uint32_t rows = b->header.count.rows;
    /* NCCL picks an algorithm by size, and allocates when it first uses one. */
    size_t count = (size_t)pl_cuda_bucket(rows, s->max_rows) * s->hidden;
    const pl_cuda_mailboxes *peers = rows <= d->peers.rows ? &d->peers : NULL;
    if (!pl_cuda_has_work(d, rows) ||
        (!peers && !pl_cuda_comm_all_reduce(&d->comm, a->delta, count, s->dtype, &d->failure)))
        return;
    pl_cuda_norm(&d->queue, rows, a, peers);
    pl_cuda_check_launches(&d->failure);
}
