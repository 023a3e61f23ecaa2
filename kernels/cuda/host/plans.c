#include "kernels/cuda/host/plans.h"

#include "common/base/log.h"
#include "kernels/cuda/host/fp8_inputs.h"
#include "kernels/cuda/host/slab.h"

/* NVIDIA documents 4 for block scales, and its Transformer Engine insists on 8. Only the last bucket can be
 * neither. */
enum { BLOCK_SCALED_ROWS_UNIT = 8 };

typedef struct {
    pl_device *device;
    pl_status *status;
    bool lacks_algorithm, lacks_block_scales;
} planner;

/* Says whether cuBLASLt has an algorithm for the product. */
static bool plan(planner *p, const pl_cuda_gemm *gemm) {
    pl_cuda_blas *blas = &p->device->blas;
    const pl_cuda_queue *q = &p->device->queue;
    return p->status->code == PL_OK &&
           pl_cuda_blas_plan(blas, gemm, q->scratch.blas_bytes, q->tuning.algorithms, p->status) &&
           pl_cuda_blas_find(blas, gemm);
}

static void plan_bucket(planner *p, pl_cuda_gemm gemm) {
    if (gemm.kind == PL_CUDA_GEMM_FP8_BY_BLOCK) {
        if (gemm.rows % BLOCK_SCALED_ROWS_UNIT == 0) p->lacks_block_scales |= !plan(p, &gemm);
        return;
    }
    if (gemm.kind == PL_CUDA_GEMM_FP8_BY_ROW) {
        if (plan(p, &gemm)) return;
        gemm.kind = PL_CUDA_GEMM_FP8_UNSCALED;
    }
    p->lacks_algorithm |= !plan(p, &gemm);
}

/* Plans the buckets of more than `above` rows. `form` has the most rows that the product can have. Buckets of
 * fp8 products are the others', and one more below them. */
static void plan_buckets(planner *p, pl_cuda_gemm form, pl_cuda_gemm_kind kind, uint32_t above) {
    if (form.outputs == 0 || form.depth == 0) return;
    pl_cuda_gemm gemm = form;
    gemm.kind = kind;
    for (gemm.rows = above; gemm.rows < form.rows;) {
        gemm.rows = pl_cuda_fp8_bucket(gemm.rows + 1, form.rows);
        plan_bucket(p, gemm);
    }
}

/* The shape says which kinds of weights the layers have, but not which matrix has which. */
static void plan_layer_matrix(planner *p, uint32_t outputs, uint32_t depth) {
    if (outputs == 0 || depth == 0) return;
    const pl_cuda_queue *q = &p->device->queue;
    const pl_shape *s = &q->shape;
    const pl_cuda_gemm whole = {
        .rows = s->max_rows, .outputs = outputs, .depth = depth, .out_stride = outputs};
    if (!s->all_layers_coded) plan_buckets(p, whole, PL_CUDA_GEMM_PLAIN, PL_CUDA_OWN_ROWS);
    if (q->scratch.slab_bytes > 0) {
        plan_buckets(p, pl_cuda_slab_at(s, &whole, 0), PL_CUDA_GEMM_PLAIN, PL_CUDA_SLAB_ROWS);
        plan_buckets(p, pl_cuda_last_slab(s, &whole), PL_CUDA_GEMM_PLAIN, PL_CUDA_SLAB_ROWS);
    }
    if (!s->gpu.fp8_products) return;
    if (!s->unused_scalings[PL_FP8_BY_ROW])
        plan_buckets(p, whole, PL_CUDA_GEMM_FP8_BY_ROW, PL_FP8_PRODUCT_ROWS);
    if (!s->unused_scalings[PL_FP8_BY_BLOCK] && depth > PL_FP8_BLOCK)
        plan_buckets(p, whole, PL_CUDA_GEMM_FP8_BY_BLOCK, PL_FP8_PRODUCT_ROWS);
}

/* Sampling multiplies by the whole head, and scoring by a tile of it at a time. */
static void plan_head(planner *p) {
    const pl_shape *s = &p->device->queue.shape;
    const pl_cuda_scratch *scratch = &p->device->queue.scratch;
    const pl_cuda_gemm whole = {.rows = s->max_spans,
                                .outputs = pl_cuda_head_width(s),
                                .depth = s->hidden,
                                .out_stride = s->vocab_stride};
    const pl_cuda_gemm tile = {.rows = scratch->score_rows,
                               .outputs = scratch->score_tokens,
                               .depth = s->hidden,
                               .out_stride = scratch->score_tokens};
    pl_cuda_gemm last_tile = tile;
    last_tile.outputs = tile.outputs > 0 ? whole.outputs % tile.outputs : 0;
    plan_buckets(p, whole, PL_CUDA_GEMM_LOGITS, PL_CUDA_OWN_ROWS);
    plan_buckets(p, tile, PL_CUDA_GEMM_LOGITS, PL_CUDA_OWN_ROWS);
    plan_buckets(p, last_tile, PL_CUDA_GEMM_LOGITS, PL_CUDA_OWN_ROWS);
}

bool pl_cuda_plan_products(pl_device *d, pl_status *st) {
    planner p = {.device = d, .status = st};
    const pl_cuda_layer_matrices matrices = pl_cuda_list_layer_matrices(&d->queue.shape);
    for (uint32_t i = 0; i < matrices.count; i++)
        plan_layer_matrix(&p, matrices.of[i].outputs, matrices.of[i].depth);
    plan_head(&p);
    if (st->code != PL_OK) return false;
    if (p.lacks_algorithm)
        pl_log(PL_WARNING, "cuBLASLt offers no algorithm for some products, so prompts will be slower; a "
                           "newer cuBLASLt may have them");
    if (p.lacks_block_scales)
        pl_log(PL_WARNING, "cuBLASLt takes fp8 with block scales only from version 12.9 and on Hopper, so "
                           "prompts will be slower here than with one scale in each row");
    return true;
}
