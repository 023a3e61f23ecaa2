/* fp8_product.c: where cuBLASLt has no scale modes, it still takes matrices with one scale in a row, and the
 * kernel that finishes the sums applies the scales.
 *
 * It is given a whole bucket of rows. Those past the step's hold anything, codes and scales alike, and that
 * stays in their own rows of the result. */
#include "kernels/cuda/host/fp8_product.h"

#include "kernels/cuda/host/fp8_inputs.h"

const pl_cuda_gemm_plan *pl_cuda_find_fp8_plan(const pl_device *d, const pl_cuda_product *p) {
    if (!p->fp8_in.codes) return NULL;
    PL_ASSERT(p->weights.scale_stride == p->outputs);
    bool blocks = pl_cuda_scales_blocks(&p->fp8_in);
    pl_cuda_gemm gemm = {.rows = pl_cuda_fp8_bucket(p->rows, d->queue.shape.max_rows),
                         .outputs = p->outputs,
                         .depth = p->depth,
                         .out_stride = p->outputs,
                         .kind = blocks ? PL_CUDA_GEMM_FP8_BY_BLOCK : PL_CUDA_GEMM_FP8_BY_ROW};
    const pl_cuda_gemm_plan *plan = pl_cuda_blas_find(&d->blas, &gemm);
    gemm.kind = PL_CUDA_GEMM_FP8_UNSCALED;
    return plan || blocks ? plan : pl_cuda_blas_find(&d->blas, &gemm);
}

/* An activation is rounded for the next product in the same pass. That overwrites this product's inputs, but
 * of those it still needs only unscaled sums' scales, and each row's is read before it is replaced. */
static void finish(pl_device *d, const pl_cuda_product *p, const void *sums) {
    const pl_cuda_narrowing next = pl_cuda_narrowing_for(&d->queue, &p->consumer, p->rows);
    if (!next.to.codes || p->out_stride > PL_CUDA_MAX_NARROWED_ACTIVATION) {
        pl_cuda_finish_product(&d->queue, p, sums);
        return;
    }
    pl_cuda_activate_narrow(&d->queue, p, sums, &next);
    pl_cuda_note_narrowed(d, &p->consumer, p->out, &next);
}

void pl_cuda_multiply_in_fp8(pl_device *d, pl_cuda_product *p, const pl_cuda_gemm_plan *plan) {
    const pl_cuda_queue *q = &d->queue;
    p->unscaled_sums = plan->gemm.kind == PL_CUDA_GEMM_FP8_UNSCALED;
    bool finished = p->epilogue == PL_CUDA_STORE && !p->bias && !p->unscaled_sums;
    const pl_cuda_operands operands = {.in = p->fp8_in.codes,
                                       .weights = p->weights.data,
                                       .out = finished ? p->out : q->scratch.work,
                                       .workspace = q->scratch.blas,
                                       .in_scales = p->fp8_in.scales,
                                       .weight_scales = pl_row_major_scales(&p->weights)};
    if (pl_cuda_blas_run(&d->blas, plan, &operands, q->stream, &d->failure) && !finished)
        finish(d, p, operands.out);
}
