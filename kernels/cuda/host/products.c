/* products.c: offers each matrix product to the candidates that could take it, and tells cuBLASLt at start
 * which it may be given. ring.cu is the baseline.
 *
 *     weights               candidate            rows
 *     dense                 stream.cu            up to 16
 *     dense                 cuBLASLt             over 32
 *     fp8, and fp8 inputs   cuBLASLt             over 16
 *     other quantised       a slab for cuBLASLt  over 128 */
#include "kernels/cuda/host/products.h"

#include "common/base/log.h"
#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/fp8_inputs.h"
#include "kernels/cuda/host/fp8_product.h"
#include "kernels/cuda/host/slab.h"

enum { LIKELY_SLAB_ROWS = 192 }; /* above which decoding once should beat decoding for every tile */

/* Plans the product for every bucket of rows above PL_CUDA_OWN_ROWS. `form` has the most that it can have. */
static bool plan_form(pl_device *d, pl_cuda_gemm form, uint32_t *refused, pl_status *st) {
    if (form.outputs == 0 || form.depth == 0) return true;
    for (pl_cuda_gemm gemm = {.rows = PL_CUDA_OWN_ROWS,
                              .outputs = form.outputs,
                              .depth = form.depth,
                              .out_stride = form.out_stride,
                              .kind = form.kind};
         (gemm.rows = pl_cuda_next_bucket(gemm.rows, form.rows)) != 0;) {
        if (!pl_cuda_blas_plan(&d->blas, &gemm, d->queue.scratch.blas_bytes, d->queue.tuning.algorithms, st))
            return false;
        *refused += !pl_cuda_blas_find(&d->blas, &gemm);
    }
    return true;
}

static bool plan_layers(pl_device *d, uint32_t *refused, pl_status *st) {
    if (d->queue.shape.unused_scalings[PL_FP8_NEVER]) return true;
    const pl_cuda_layer_matrices matrices = pl_cuda_list_layer_matrices(&d->queue.shape);
    for (uint32_t i = 0; i < matrices.count; i++) {
        pl_cuda_gemm form = {.rows = d->queue.shape.max_rows,
                             .outputs = matrices.of[i].outputs,
                             .depth = matrices.of[i].depth,
                             .out_stride = matrices.of[i].outputs,
                             .kind = PL_CUDA_GEMM_PLAIN};
        if (!plan_form(d, form, refused, st)) return false;
    }
    return true;
}

/* Sampling multiplies by the whole head, and scoring by a tile of it at a time. */
static bool plan_head(pl_device *d, uint32_t *refused, pl_status *st) {
    const pl_shape *s = &d->queue.shape;
    const pl_cuda_scratch *scratch = &d->queue.scratch;
    pl_cuda_gemm whole = {.rows = s->max_spans,
                          .outputs = pl_cuda_head_width(s),
                          .depth = s->hidden,
                          .out_stride = s->vocab_stride,
                          .kind = PL_CUDA_GEMM_LOGITS};
    pl_cuda_gemm tile = {.rows = scratch->score_rows,
                         .outputs = scratch->score_tokens,
                         .depth = s->hidden,
                         .out_stride = scratch->score_tokens,
                         .kind = PL_CUDA_GEMM_LOGITS};
    pl_cuda_gemm last_tile = tile;
    last_tile.outputs = tile.outputs > 0 ? whole.outputs % tile.outputs : 0;
    return plan_form(d, whole, refused, st) && plan_form(d, tile, refused, st) &&
           plan_form(d, last_tile, refused, st);
}

bool pl_cuda_plan_products(pl_device *d, pl_status *st) {
    uint32_t refused = 0;
    if (!plan_layers(d, &refused, st) || !plan_head(d, &refused, st) || !pl_cuda_plan_slabs(d, st) ||
        !pl_cuda_plan_fp8_products(d, st))
        return false;
    if (refused > 0)
        pl_log(PL_WARNING,
               "cuBLASLt offers no algorithm for %u shapes of product, so prompts will be slower; a newer "
               "cuBLASLt may have them",
               refused);
    return true;
}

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
