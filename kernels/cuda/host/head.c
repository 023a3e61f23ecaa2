/* head.c: logits, sampling and scoring, over a vocabulary that the ranks divide. */
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/products.h"
#include "kernels/cuda/sample.h"

static bool goes_by_bids(const pl_device *d, const pl_batch *b) {
    return d->comm.ranks > 1 && b->header.sampling != PL_SAMPLES_WHOLE_ROWS;
}

static size_t part_floats(const pl_device *d, const pl_batch *b) {
    return (size_t)b->header.count.samplers * d->queue.shape.vocab_stride;
}

void pl_cuda_op_logits(pl_device *d, const pl_batch *b, const pl_head_args *a, float *logits) {
    const pl_shape *s = &d->queue.shape;
    const pl_batch_size *count = &b->header.count;
    size_t part = part_floats(d, b);
    if (!pl_cuda_has_work(d, count->samplers)) return;
    if (s->vocab_count > 0) {
        bool picks = count->samplers < count->rows; /* samplers are in row order, and no two share a row */
        if (picks) pl_cuda_pick_samplers(&d->queue, b, a->in);
        /* A bucket's spare rows fall in later ranks' parts, which only a gathering fills. */
        pl_cuda_product p =
            pl_cuda_product_of(picks ? d->queue.scratch.picked : a->in, count->samplers, &a->weights,
                               PL_CUDA_STORE_LOGITS, logits + d->comm.rank * part, s->vocab_stride);
        p.cap = a->cap;
        pl_cuda_multiply(d, &p, s->max_spans);
    }
    if (pl_cuda_healthy(d) && !goes_by_bids(d, b))
        pl_cuda_comm_all_gather(&d->comm, logits, part * sizeof(float), &d->failure);
}

/* A draw's noise is added to a logit less the largest, so the ranks agree on that first. */
static void sample_by_bids(pl_device *d, const pl_batch *b, const float *logits, const int32_t *page_tokens) {
    const pl_cuda_queue *q = &d->queue;
    const float *shard = logits + d->comm.rank * part_floats(d, b);
    size_t stride = pl_cuda_bucket(b->header.count.samplers, q->shape.max_spans);
    pl_cuda_bids bids = {0};
    for (size_t round = 0; round < (b->header.sampling == PL_SAMPLES_DRAWS ? 2U : 1U); round++) {
        uint64_t *all = q->scratch.bids + round * d->comm.ranks * stride;
        pl_cuda_bid(q, b, shard, page_tokens, &bids, all + d->comm.rank * stride);
        if (!pl_cuda_check_launches(&d->failure) ||
            !pl_cuda_comm_all_gather(&d->comm, all, stride * sizeof *all, &d->failure))
            return;
        bids = (pl_cuda_bids){.all = all, .ranks = d->comm.ranks, .stride = (uint32_t)stride};
    }
    pl_cuda_award(q, b, &bids);
}

void pl_cuda_op_sample(pl_device *d, const pl_batch *b, const float *logits, const int32_t *page_tokens) {
    if (!pl_cuda_has_work(d, b->header.count.samplers)) return;
    if (goes_by_bids(d, b)) {
        sample_by_bids(d, b, logits, page_tokens);
    } else {
        pl_cuda_sample(&d->queue, b, logits, page_tokens);
    }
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
        pl_cuda_product p = pl_cuda_product_of(q->scratch.picked, t->count, &part, PL_CUDA_STORE_LOGITS,
                                               q->scratch.work, tile);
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
        if (!pl_cuda_comm_all_reduce(&d->comm, q->scratch.target_logits, q->scratch.target_logits, bucket,
                                     PL_F32, &d->failure))
            return;
        tally_vocabulary(d, &t, a);
        if (!pl_cuda_healthy(d) || !pl_cuda_comm_all_gather(&d->comm, q->scratch.tallies,
                                                            bucket * sizeof(pl_cuda_tally), &d->failure))
            return;
        pl_cuda_report_scores(q, &t);
        pl_cuda_check_launches(&d->failure);
    }
}
