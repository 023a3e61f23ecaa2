/* products.c: offers each matrix product to the candidates that could take it. ring.cu is the baseline.
 *
 *     weights               candidate            rows
 *     dense                 stream.cu            up to 16
 *     dense                 cuBLASLt             over 32
 *     fp8, and fp8 inputs   cuBLASLt             over 16
 *     other quantised       a slab for cuBLASLt  over 128 */
#include "kernels/cuda/host/products.h"

#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/fp8_inputs.h"
#include "kernels/cuda/host/fp8_product.h"
#include "kernels/cuda/host/slab.h"

enum { LIKELY_SLAB_ROWS = 192 }; /* above which decoding once should beat decoding for every tile */

void pl_cuda_reorder_inputs(const pl_cuda_queue *q, pl_cuda_product *p) {
    if (!p->weights.order) return;
    pl_cuda_reorder(q, p);
    p->in = q->scratch.reordered;
    p->slot_rows = NULL;
}

static bool stores_directly(const pl_cuda_product *p) {
    return p->epilogue == PL_CUDA_STORE || p->epilogue == PL_CUDA_STORE_LOGITS;
}

static bool needs_finish(const pl_cuda_product *p) {
    return !stores_directly(p) || p->bias || p->cap != 0;
}

static pl_cuda_gemm gemm_of(const pl_cuda_product *p, uint32_t bucket) {
    return (pl_cuda_gemm){.rows = bucket,
                          .outputs = p->outputs,
                          .depth = p->depth,
                          .out_stride = stores_directly(p) ? p->out_stride : p->outputs,
                          .kind =
                              p->epilogue == PL_CUDA_STORE_LOGITS ? PL_CUDA_GEMM_LOGITS : PL_CUDA_GEMM_PLAIN};
}

/* With few rows, the launch that a fused epilogue saves should outweigh cuBLASLt's faster product. QKV is the
 * smallest product, so that holds for longer there. */
static bool fusing_should_win(const pl_shape *s, const pl_cuda_product *p) {
    return needs_finish(p) && !pl_cuda_needs_heads(s, p) &&
           p->rows <= (p->epilogue == PL_CUDA_CACHE ? 256 : 64);
}

static void multiply_by_library(pl_device *d, const pl_cuda_product *p, const pl_cuda_gemm *gemm) {
    const pl_cuda_queue *q = &d->queue;
    pl_cuda_operands operands = {.in = p->in,
                                 .weights = p->weights.data,
                                 .out = stores_directly(p) ? p->out : q->scratch.work,
                                 .workspace = q->scratch.blas};
    if (p->weights.coding.bits) {
        pl_cuda_multiply_by_slabs(d, p, gemm, operands.out);
    } else {
        pl_cuda_blas_run(&d->blas, pl_cuda_blas_find(&d->blas, gemm), &operands, q->stream, &d->failure);
    }
    if (pl_cuda_healthy(d) && needs_finish(p)) pl_cuda_finish_product(q, p, operands.out);
}

static void multiply_ourselves(const pl_cuda_queue *q, const pl_cuda_product *p,
                               void (*kernel)(const pl_cuda_queue *, const pl_cuda_product *)) {
    if (!pl_cuda_needs_heads(&q->shape, p)) {
        kernel(q, p);
        return;
    }
    pl_cuda_product bare = *p;
    bare.bias = NULL;
    bare.epilogue = PL_CUDA_STORE;
    bare.out = q->scratch.work;
    bare.out_stride = p->outputs;
    kernel(q, &bare);
    pl_cuda_finish_product(q, p, bare.out);
}

void pl_cuda_multiply(pl_device *d, pl_cuda_product *p, uint32_t row_limit) {
    pl_cuda_reorder_inputs(&d->queue, p);
    uint32_t bucket = pl_cuda_bucket(p->rows, row_limit);
    if (p->epilogue != PL_CUDA_STORE_LOGITS)
        p->fp8_in = pl_cuda_narrowed_inputs(d, p->in, &p->weights, p->rows);
    pl_cuda_site site = {.operation = PL_CUDA_PRODUCT,
                         .rows = p->rows,
                         .outputs = p->outputs,
                         .depth = p->depth,
                         .coding = p->weights.coding,
                         .variant = p->epilogue};
    const pl_cuda_gemm gemm = gemm_of(p, bucket);
    bool dense = !p->weights.coding.bits;
    if (dense && p->rows <= PL_CUDA_STREAMED_ROWS) pl_cuda_offer(&site, PL_CUDA_STREAMED, true);
    if (!dense && !p->fp8_in.codes && pl_cuda_has_slab_plans(d, &gemm))
        pl_cuda_offer(&site, PL_CUDA_DECODED_SLAB, p->rows > LIKELY_SLAB_ROWS);
    if (dense && pl_cuda_blas_find(&d->blas, &gemm))
        pl_cuda_offer(&site, PL_CUDA_CUBLASLT, !fusing_should_win(&d->queue.shape, p));
    const pl_cuda_gemm_plan *fp8 = pl_cuda_find_fp8_plan(d, p);
    if (fp8) pl_cuda_offer(&site, PL_CUDA_CUBLASLT_FP8, p->rows > PL_CUDA_OWN_ROWS);

    switch (pl_cuda_choose(d, &site)) {
    case PL_CUDA_CUBLASLT_FP8: pl_cuda_multiply_in_fp8(d, p, fp8); break;
    case PL_CUDA_CUBLASLT:
    case PL_CUDA_DECODED_SLAB: multiply_by_library(d, p, &gemm); break;
    case PL_CUDA_STREAMED: multiply_ourselves(&d->queue, p, pl_cuda_stream_product); break;
    default: multiply_ourselves(&d->queue, p, pl_cuda_own_product);
    }
    pl_cuda_check_launches(&d->failure);
}
