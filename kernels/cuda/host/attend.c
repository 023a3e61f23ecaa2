/* attend.c: decides whose kernel takes attention. */
#include "kernels/cuda/host/operations.h"

void pl_cuda_op_attend(pl_device *d, const pl_batch *b, const pl_attend_args *a) {
    if (!pl_cuda_has_work(d, b->header.count.rows) || a->shape.heads == 0) return;
    pl_cuda_attend(&d->queue, b, a);
    pl_cuda_check_launches(&d->failure);
}
