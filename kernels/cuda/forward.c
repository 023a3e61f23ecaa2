/* forward.c: the operations of a step. None waits for the device or reads from it, so all can be captured.
 * A dense layer takes 7 launches in decode: four products, attention and two norms. Splitting a context adds
 * one, as do a reordered matrix, and an 8-bit cache or heads' norms. Experts take six. */
#include "common/base/log.h"
#include "kernels/cuda/device.h"

static bool wanted(const pl_device *d, uint32_t count) {
    return count > 0 && pl_cuda_healthy(d);
}

bool pl_cuda_plan_products(pl_device *d, pl_status *st) {
    const pl_shape *s = &d->queue.shape;
    const pl_cuda_scratch *scratch = &d->queue.scratch;
    uint32_t head_width = pl_cuda_head_width(s), tile = scratch->score_tokens;
    /* Each with the most rows that it can have. */
    const pl_cuda_gemm forms[] = {
        {s->max_rows, pl_qkv_width(s), s->hidden, pl_qkv_width(s), false},
        {s->max_rows, s->hidden, pl_query_width(s), s->hidden, false},
        {s->max_rows, pl_up_width(s), s->hidden, pl_up_width(s), false},
        {s->max_rows, s->hidden, s->mlp_width, s->hidden, false},
        {s->max_spans, head_width, s->hidden, s->vocab_stride, true},
        {scratch->score_rows, tile, s->hidden, tile, true},
        {scratch->score_rows, tile > 0 ? head_width % tile : 0, s->hidden, tile, true},
    };
    uint32_t refused = 0;
    for (const pl_cuda_gemm *form = forms; form < forms + PL_COUNT(forms); form++) {
        if (form->outputs == 0 || form->depth == 0) continue;
        pl_cuda_gemm gemm = *form;
        gemm.rows = PL_CUDA_STREAMED_ROWS;
        while ((gemm.rows = pl_cuda_next_bucket(gemm.rows, form->rows)) != 0) {
            if (!pl_cuda_blas_plan(&d->blas, &gemm, scratch->blas_bytes, st)) return false;
            refused += !pl_cuda_blas_find(&d->blas, &gemm);
        }
    }
    if (refused > 0)
        pl_log(PL_WARNING,
               "cuBLASLt offers no algorithm for %u shapes of product, so prompts will be slower; a newer "
               "cuBLASLt may have them",
               refused);
    return true;
}

static void reorder_inputs(const pl_cuda_queue *q, pl_cuda_product *p) {
    if (!p->weights.order) return;
    pl_cuda_reorder(q, p);
    p->in = q->scratch.reordered;
    p->slot_rows = NULL;
}

/* `in` and `out` have room for row_limit rows. */
static void multiply(pl_device *d, pl_cuda_product *p, uint32_t row_limit) {
    const pl_cuda_queue *q = &d->queue;
    reorder_inputs(q, p);
    bool logits = p->epilogue == PL_CUDA_STORE_LOGITS, plain = logits || p->epilogue == PL_CUDA_STORE;
    void *sums = plain ? p->out : q->scratch.work;
    pl_cuda_gemm gemm = {pl_cuda_bucket(p->rows, row_limit), p->outputs, p->depth,
                         plain ? p->out_stride : p->outputs, logits};
    const pl_cuda_plan *plan = p->weights.coding.bits ? NULL : pl_cuda_blas_find(&d->blas, &gemm);
    if (plan) {
        pl_cuda_operands operands = {p->in, p->weights.data, sums, q->scratch.blas};
        if (!pl_cuda_blas_run(&d->blas, plan, &operands, q->stream, &d->failure)) return;
        if (!plain || p->bias || p->cap > 0) pl_cuda_finish_product(q, p, sums);
    } else if (pl_cuda_needs_heads(&q->shape, p)) {
        pl_cuda_product bare = *p;
        bare.bias = NULL;
        bare.epilogue = PL_CUDA_STORE;
        bare.out = sums;
        bare.out_stride = p->outputs;
        pl_cuda_stream_product(q, &bare);
        pl_cuda_finish_product(q, p, sums);
    } else {
        pl_cuda_stream_product(q, p);
    }
    pl_cuda_check_launches(&d->failure);
}

static pl_cuda_product product_of(const void *in, uint32_t rows, const pl_linear *weights,
                                  pl_cuda_epilogue epilogue, void *out, uint32_t out_stride) {
    return (pl_cuda_product){.in = in,
                             .weights = weights->matrix,
                             .bias = weights->bias,
                             .rows = rows,
                             .outputs = weights->matrix.rows,
                             .depth = weights->matrix.cols,
                             .epilogue = epilogue,
                             .out = out,
                             .out_stride = out_stride};
}

void pl_cuda_op_embed(pl_device *d, const pl_batch *b, const pl_embed_args *a) {
    if (!wanted(d, b->header.count.rows)) return;
    pl_cuda_embed(&d->queue, b, a);
    pl_cuda_check_launches(&d->failure);
}

void pl_cuda_op_angles(pl_device *d, const pl_batch *b, const pl_angles_args *a) {
    if (!wanted(d, b->header.count.rows) || a->pairs == 0) return;
    pl_cuda_angles(&d->queue, b, a);
    pl_cuda_check_launches(&d->failure);
}

void pl_cuda_op_reduce_norm(pl_device *d, const pl_batch *b, const pl_reduce_norm_args *a) {
    const pl_shape *s = &d->queue.shape;
    uint32_t rows = b->header.count.rows;
    /* NCCL picks an algorithm by size, and allocates when it first uses one. */
    size_t count = (size_t)pl_cuda_bucket(rows, s->max_rows) * s->hidden;
    if (!wanted(d, rows) || !pl_cuda_group_sum(&d->group, a->delta, count, s->dtype, &d->failure)) return;
    pl_cuda_norm(&d->queue, rows, a);
    pl_cuda_check_launches(&d->failure);
}

void pl_cuda_op_qkv(pl_device *d, const pl_batch *b, const pl_qkv_args *a) {
    const pl_shape *s = &d->queue.shape;
    if (!wanted(d, b->header.count.rows) || s->heads == 0) return;
    pl_cuda_product p =
        product_of(a->in, b->header.count.rows, &a->weights, PL_CUDA_CACHE, a->query, pl_query_width(s));
    p.cache = (pl_cuda_cache_write){b->rows,        a->angles,   a->pairs,      s->heads, s->kv_heads,
                                    s->head_stride, a->kv.pages, a->first_head, a->norm};
    multiply(d, &p, s->max_rows);
}

void pl_cuda_op_attend(pl_device *d, const pl_batch *b, const pl_attend_args *a) {
    if (!wanted(d, b->header.count.rows) || d->queue.shape.heads == 0) return;
    pl_cuda_attend(&d->queue, b, a);
    pl_cuda_check_launches(&d->failure);
}

void pl_cuda_op_expand(pl_device *d, const pl_batch *b, const pl_expand_args *a) {
    const pl_shape *s = &d->queue.shape;
    if (!wanted(d, b->header.count.rows) || s->mlp_width == 0) return;
    pl_cuda_product p = product_of(a->in, b->header.count.rows, &a->weights,
                                   s->gated ? PL_CUDA_GATE : PL_CUDA_ACTIVATE, a->out, s->mlp_width);
    p.activation = a->activation;
    multiply(d, &p, s->max_rows);
}

void pl_cuda_op_project(pl_device *d, const pl_batch *b, const pl_project_args *a) {
    const pl_shape *s = &d->queue.shape;
    uint32_t rows = b->header.count.rows;
    if (!wanted(d, rows)) return;
    if (a->matrix.cols == 0) {
        pl_backend.fill(d, a->out, 0, pl_cuda_sizes.matrix_bytes(s->dtype, rows, s->hidden));
        return;
    }
    pl_cuda_product p =
        product_of(a->in, rows, &(pl_linear){a->matrix, NULL}, PL_CUDA_STORE, a->out, s->hidden);
    multiply(d, &p, s->max_rows);
}

/* The host knows only how many slots there are, so it launches the most tiles that any routing could need. */
void pl_cuda_op_experts(pl_device *d, const pl_batch *b, const pl_experts_args *a) {
    const pl_cuda_queue *q = &d->queue;
    const pl_shape *s = &q->shape;
    const pl_cuda_routing *routing = &q->scratch.routing;
    uint32_t rows = b->header.count.rows, slots = rows * s->experts_used, chosen = PL_MIN(slots, s->experts);
    if (!wanted(d, rows)) return;
    uint32_t tile_rows = slots <= 8 * chosen ? 8 : PL_CUDA_STREAMED_ROWS;
    pl_cuda_product up = product_of(a->in, tile_rows, &(pl_linear){a->up, NULL}, PL_CUDA_GATE,
                                    routing->expanded, s->expert_width);
    pl_cuda_product down = product_of(routing->expanded, tile_rows, &(pl_linear){a->down, NULL},
                                      PL_CUDA_STORE, q->scratch.work, s->hidden);
    up.outputs /= s->experts;
    down.outputs /= s->experts;
    up.tiles = down.tiles = routing->tiles;
    up.tile_count = down.tile_count = chosen + (slots - chosen) / tile_rows;
    up.slot_rows = routing->slot_rows;
    up.activation = a->activation;

    pl_cuda_route(q, rows, a, &up);
    reorder_inputs(q, &up);
    pl_cuda_stream_product(q, &up);
    reorder_inputs(q, &down);
    pl_cuda_stream_product(q, &down);
    pl_cuda_mix(q, rows, a);
    pl_cuda_check_launches(&d->failure);
}

void pl_cuda_op_logits(pl_device *d, const pl_batch *b, const pl_head_args *a, float *logits) {
    const pl_shape *s = &d->queue.shape;
    uint32_t samplers = b->header.count.samplers;
    size_t part = (size_t)samplers * s->vocab_stride;
    if (!wanted(d, samplers)) return;
    if (s->vocab_count > 0) {
        pl_cuda_pick_samplers(&d->queue, b, a->in);
        /* A bucket's spare rows fall in later ranks' parts, which the gathering then overwrites. */
        pl_cuda_product p = product_of(d->queue.scratch.picked, samplers, &a->weights, PL_CUDA_STORE_LOGITS,
                                       logits + d->group.rank * part, s->vocab_stride);
        p.cap = a->cap;
        multiply(d, &p, s->max_spans);
    }
    if (pl_cuda_healthy(d)) pl_cuda_group_gather(&d->group, logits, part * sizeof(float), &d->failure);
}

void pl_cuda_op_sample(pl_device *d, const pl_batch *b, const float *logits, const int32_t *page_tokens) {
    if (!wanted(d, b->header.count.samplers)) return;
    pl_cuda_sample(&d->queue, b, logits, page_tokens);
    pl_cuda_check_launches(&d->failure);
}

static void tally_vocabulary(pl_device *d, const pl_cuda_targets *t, const pl_head_args *a) {
    const pl_linear *head = &a->weights;
    const pl_cuda_queue *q = &d->queue;
    const pl_shape *s = &q->shape;
    uint32_t tile = q->scratch.score_tokens;
    for (uint32_t first = 0; first < s->vocab_count && pl_cuda_healthy(d); first += tile) {
        pl_linear part = {pl_matrix_rows(head->matrix, first, PL_MIN(tile, head->matrix.rows - first)),
                          head->bias ? head->bias + first : NULL};
        pl_cuda_product p =
            product_of(q->scratch.picked, t->count, &part, PL_CUDA_STORE_LOGITS, q->scratch.work, tile);
        p.cap = a->cap;
        multiply(d, &p, q->scratch.score_rows);
        pl_cuda_tally_tile(q, t, s->vocab_first + first, PL_MIN(tile, s->vocab_count - first));
    }
}

void pl_cuda_op_score(pl_device *d, const pl_batch *b, const pl_head_args *a) {
    const pl_cuda_queue *q = &d->queue;
    uint32_t targets = b->header.count.targets;
    for (uint32_t first = 0; first < targets && pl_cuda_healthy(d); first += q->scratch.score_rows) {
        uint32_t count = PL_MIN(targets - first, q->scratch.score_rows);
        size_t bucket = pl_cuda_bucket(count, q->scratch.score_rows);
        pl_cuda_targets t = {.targets = b->targets + first,
                             .count = count,
                             .tallies = q->scratch.tallies + d->group.rank * bucket,
                             .rank_stride = bucket,
                             .scores = b->scored + first};
        pl_cuda_pick_targets(q, &t, a);
        if (!pl_cuda_group_sum(&d->group, q->scratch.target_logits, bucket, PL_F32, &d->failure)) return;
        tally_vocabulary(d, &t, a);
        if (!pl_cuda_healthy(d) ||
            !pl_cuda_group_gather(&d->group, q->scratch.tallies, bucket * sizeof(pl_cuda_tally), &d->failure))
            return;
        pl_cuda_report_scores(q, &t);
        pl_cuda_check_launches(&d->failure);
    }
}
