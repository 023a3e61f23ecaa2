/* forward.c: the operations of a step. None waits for the device or reads from it, so all can be captured.
 * A dense layer takes 7 launches in decode: four products, attention and two norms. An 8-bit cache or heads'
 * norms add one, as does each reordered matrix. Routing takes two, and experts four. */
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/products.h"

static bool wanted(const pl_device *d, uint32_t count) {
    return count > 0 && pl_cuda_healthy(d);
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
    const pl_cuda_mailboxes *peers = rows <= d->peers.rows ? &d->peers : NULL;
    if (!wanted(d, rows) ||
        (!peers && !pl_cuda_comm_all_reduce(&d->comm, a->delta, count, s->dtype, &d->failure)))
        return;
    pl_cuda_norm(&d->queue, rows, a, peers);
    pl_cuda_check_launches(&d->failure);
}

void pl_cuda_op_qkv(pl_device *d, const pl_batch *b, const pl_qkv_args *a) {
    if (!wanted(d, b->header.count.rows) || a->shape.heads == 0) return;
    pl_cuda_product p = product_of(a->in, b->header.count.rows, &a->weights, PL_CUDA_CACHE, a->query,
                                   pl_query_width(&a->shape));
    p.cache = (pl_cuda_cache_write){.rows = b->rows[a->kv.pool],
                                    .angles = a->angles,
                                    .pairs = a->pairs,
                                    .shape = a->shape,
                                    .pages = a->kv.pages,
                                    .first_head = a->first_head,
                                    .norm = a->norm};
    pl_cuda_multiply(d, &p, d->queue.shape.max_rows);
}

void pl_cuda_op_attend(pl_device *d, const pl_batch *b, const pl_attend_args *a) {
    if (!wanted(d, b->header.count.rows) || a->shape.heads == 0) return;
    pl_cuda_attend(&d->queue, b, a);
    pl_cuda_check_launches(&d->failure);
}

void pl_cuda_op_expand(pl_device *d, const pl_batch *b, const pl_expand_args *a) {
    if (!wanted(d, b->header.count.rows) || a->shape.width == 0) return;
    pl_cuda_product p = product_of(a->in, b->header.count.rows, &a->weights,
                                   a->shape.gated ? PL_CUDA_GATE : PL_CUDA_ACTIVATE, a->out, a->shape.width);
    p.activation = a->activation;
    pl_cuda_multiply(d, &p, d->queue.shape.max_rows);
}

void pl_cuda_op_project(pl_device *d, const pl_batch *b, const pl_project_args *a) {
    const pl_shape *s = &d->queue.shape;
    uint32_t rows = b->header.count.rows;
    if (!wanted(d, rows)) return;
    if (a->matrix.cols == 0) {
        pl_cuda_op_fill(d, a->out, 0, pl_cuda_sizes.matrix_bytes(s->dtype, rows, s->hidden));
        return;
    }
    pl_cuda_product p =
        product_of(a->in, rows, &(pl_linear){a->matrix, NULL}, PL_CUDA_STORE, a->out, s->hidden);
    pl_cuda_multiply(d, &p, s->max_rows);
}

void pl_cuda_op_route(pl_device *d, const pl_batch *b, const pl_route_args *a) {
    if (!wanted(d, b->header.count.rows)) return;
    pl_cuda_route(&d->queue, b->header.count.rows, a);
    pl_cuda_check_launches(&d->failure);
}

/* The host knows only how many slots there are, so it launches the most tiles that any routing could need. */
void pl_cuda_op_experts(pl_device *d, const pl_batch *b, const pl_experts_args *a) {
    const pl_cuda_queue *q = &d->queue;
    const pl_experts_shape *s = &a->shape;
    const pl_cuda_routing *routing = &q->scratch.routing;
    uint32_t rows = b->header.count.rows, slots = rows * s->used, chosen = PL_MIN(slots, s->count);
    if (!wanted(d, rows)) return;
    /* Room for half as many again as the mean, so that most experts are read once. */
    uint32_t tile_rows =
        pl_cuda_tile_rows(q, PL_MIN(rows, slots / chosen * 3 / 2), a->up.coding.bits || a->down.coding.bits);
    pl_cuda_product up =
        product_of(a->in, tile_rows, &(pl_linear){a->up, NULL}, PL_CUDA_GATE, routing->expanded, s->width);
    pl_cuda_product down = product_of(routing->expanded, tile_rows, &(pl_linear){a->down, NULL},
                                      PL_CUDA_STORE, q->scratch.work, q->shape.hidden);
    up.outputs /= s->count;
    down.outputs /= s->count;
    up.tiles = down.tiles = routing->tiles;
    up.tile_count = down.tile_count = chosen + (slots - chosen) / tile_rows;
    up.slot_rows = routing->slot_rows;
    up.activation = a->activation;

    pl_cuda_sort_routes(q, rows, a, &up);
    pl_cuda_reorder_inputs(q, &up);
    pl_cuda_own_product(q, &up);
    pl_cuda_reorder_inputs(q, &down);
    pl_cuda_own_product(q, &down);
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
                                       logits + d->comm.rank * part, s->vocab_stride);
        p.cap = a->cap;
        pl_cuda_multiply(d, &p, s->max_spans);
    }
    if (pl_cuda_healthy(d)) pl_cuda_comm_all_gather(&d->comm, logits, part * sizeof(float), &d->failure);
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
        pl_cuda_multiply(d, &p, q->scratch.score_rows);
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
                             .tallies = q->scratch.tallies + d->comm.rank * bucket,
                             .rank_stride = bucket,
                             .scores = b->scored + first};
        pl_cuda_pick_targets(q, &t, a);
        if (!pl_cuda_comm_all_reduce(&d->comm, q->scratch.target_logits, bucket, PL_F32, &d->failure)) return;
        tally_vocabulary(d, &t, a);
        if (!pl_cuda_healthy(d) || !pl_cuda_comm_all_gather(&d->comm, q->scratch.tallies,
                                                            bucket * sizeof(pl_cuda_tally), &d->failure))
            return;
        pl_cuda_report_scores(q, &t);
        pl_cuda_check_launches(&d->failure);
    }
}
