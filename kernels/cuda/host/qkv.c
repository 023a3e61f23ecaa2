/* qkv.c: the product that makes the queries and writes the cache. Where its norms span the ranks' heads, the
 * product comes first, then a sum of two numbers for each row over the ranks, and then the epilogue. */
#include "kernels/cuda/attention.h"
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/products.h"

static pl_cuda_product product_of(const pl_batch *b, const pl_qkv_args *a) {
    pl_cuda_product p = pl_cuda_product_of(a->in, b->header.count.rows, &a->weights, PL_CUDA_CACHE, a->query,
                                           pl_query_width(&a->shape));
    p.cache = (pl_cuda_cache_write){.rows = b->rows[a->kv.pool],
                                    .angles = a->angles,
                                    .pairs = a->pairs,
                                    .shape = a->shape,
                                    .pages = a->kv.pages,
                                    .first_column = pl_head_column(&a->shape, a->first_head),
                                    .norm = a->norm,
                                    .scales = a->scales,
                                    .growth = a->growth};
    return p;
}

void pl_cuda_op_qkv(pl_device *d, const pl_batch *b, const pl_qkv_args *a) {
    if (!pl_cuda_has_work(d, b->header.count.rows) || a->shape.heads == 0) return;
    pl_cuda_product p = product_of(b, a);
    pl_cuda_multiply(d, &p, d->queue.shape.max_rows);
}

/* Notes where so many heads from `first` are, if this product has them. */
static void find_heads(const pl_qkv_args *a, uint32_t first, uint32_t count, pl_cuda_squared *found) {
    uint32_t outputs = a->weights.matrix.rows, stride = a->shape.head_stride;
    if (first < a->first_head || (first - a->first_head) * stride >= outputs) return;
    *found =
        (pl_cuda_squared){.from = {.data = (const uint16_t *)a->in + (size_t)(first - a->first_head) * stride,
                                   .stride = outputs},
                          .width = count * stride};
}

/* NCCL sees only buckets of rows, as in reduce.c. Nothing reads the sums of those past the step's. */
static bool sum_over_ranks(pl_device *d, uint32_t rows) {
    void *squares = d->queue.scratch.work;
    size_t count = (size_t)2 * pl_cuda_bucket(rows, d->queue.shape.max_rows);
    return pl_cuda_check_launches(&d->failure) &&
           pl_cuda_comm_all_reduce(&d->comm, squares, squares, count, PL_F32, &d->failure);
}

void pl_cuda_op_finish_qkv(pl_device *d, const pl_batch *b, const pl_finish_qkv_args *a) {
    const pl_cuda_queue *q = &d->queue;
    uint32_t rows = b->header.count.rows;
    if (!pl_cuda_has_work(d, rows)) return;
    pl_cuda_squared queries = {0}, keys = {0};
    for (const pl_qkv_args *part = a->parts; part < a->parts + a->count; part++) {
        find_heads(part, 0, part->shape.heads, &queries);
        if (part->norm.across.counts_keys) find_heads(part, part->shape.heads, part->shape.kv_heads, &keys);
    }
    pl_cuda_sum_squares(q, rows, &queries, &keys, q->scratch.work);
    if (!sum_over_ranks(d, rows)) return;
    for (const pl_qkv_args *part = a->parts; part < a->parts + a->count; part++) {
        pl_cuda_product p = product_of(b, part);
        p.bias = NULL;
        p.cache.squares = q->scratch.work;
        pl_cuda_finish_heads(q, &p, part->in);
    }
    pl_cuda_check_launches(&d->failure);
}

bool pl_cuda_warm_squares(pl_device *d) {
    const pl_cuda_queue *q = &d->queue;
    bool is_used = false;
    for (uint32_t i = 0; i < q->shape.attention_shapes; i++) is_used |= q->shape.attention[i].norms_across;
    if (!is_used) return true;
    pl_cuda_sum_squares(q, 1, &(pl_cuda_squared){0}, &(pl_cuda_squared){0}, q->scratch.work);
    for (uint32_t rows = 1; rows != 0; rows = pl_cuda_next_bucket(rows, q->shape.max_rows))
        if (!sum_over_ranks(d, rows)) return false;
    return pl_cuda_comm_drain(&d->comm, &d->failure);
}
