/* attend.c: decides whose kernel takes attention. */
#include "kernels/cuda/attention.h"
#include "kernels/cuda/host/fp8_inputs.h"
#include "kernels/cuda/host/operations.h"

void pl_cuda_op_attend(pl_device *d, const pl_batch *b, const pl_attend_args *a) {
    if (!pl_cuda_has_work(d, b->header.count.rows) || a->shape.heads == 0) return;
    const pl_cuda_narrowing narrowing = pl_cuda_narrowing_for(&d->queue, &a->consumer, b->header.count.rows);
    pl_cuda_attend(&d->queue, b, a, &narrowing);
    pl_cuda_note_narrowed(d, &a->consumer, a->out, &narrowing);
    pl_cuda_check_launches(&d->failure);
}
