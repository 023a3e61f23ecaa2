/* recur.c: the gated delta rule and Mamba 2. They have no candidates. */
#include "kernels/cuda/host/fp8_inputs.h"
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/recurrent.h"

void pl_cuda_load_recurrence(pl_device *d) {
    const pl_cuda_queue *q = &d->queue;
    if (!pl_cuda_has_work(d, q->shape.recurrent_shapes)) return;
    cudaError_t error = pl_cuda_load_recurrent_decode(q);
    if (!error) error = pl_cuda_load_recurrent_chunks(q);
    if (!error) error = pl_cuda_load_recurrent_scan(q);
    pl_cuda_check(error, "loading kernels", &d->failure);
}

/* No block of the kernels sees a whole row, so any other rounding is left to the next product. */
static pl_cuda_narrowing narrowing_for(const pl_cuda_queue *q, const pl_recur_args *a, uint32_t rows) {
    const pl_cuda_narrowing wanted = pl_cuda_narrowing_for(q, &a->consumer, rows);
    bool suits = pl_cuda_scales_blocks(&wanted.to) && pl_cuda_normed_columns(&a->shape) % PL_FP8_BLOCK == 0;
    return suits ? wanted : (pl_cuda_narrowing){0};
}

void pl_cuda_op_recur(pl_device *d, const pl_batch *b, const pl_recur_args *a) {
    const pl_batch_header *step = &b->header;
    if (!pl_cuda_has_work(d, step->count.rows) || a->shape.heads == 0) return;
    const pl_cuda_narrowing narrowing = narrowing_for(&d->queue, a, step->count.rows);
    if (step->single_spans > 0) pl_cuda_recur_single_rows(&d->queue, b, a, &narrowing);
    if (step->single_spans < step->count.spans) {
        pl_cuda_prepare_chunks(&d->queue, b, a);
        pl_cuda_scan_chunks(&d->queue, b, a, &narrowing);
    }
    pl_cuda_note_narrowed(d, &a->consumer, a->out, &narrowing);
    pl_cuda_check_launches(&d->failure);
}
