/* attend.c: decides whose kernel takes attention. Spans of one row always go to the baseline's. */
#include "common/base/size.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/fp8_inputs.h"
#include "kernels/cuda/host/operations.h"

#define LONG_PREFIX 1024 /* tokens */

/* Whether a few rows follow a long prefix. Only the baseline shares such a context between blocks. A site
 * does not tell of contexts, so no trial could find this out. */
static bool needs_splitting(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a,
                            uint32_t rows) {
    size_t tasks = pl_ceil_div((size_t)rows * pl_heads_per_kv_head(&a->shape), PL_HOPPER_TILE_QUERIES) *
                   a->shape.kv_heads;
    uint32_t seen = a->window ? PL_MIN(a->window, b->header.longest_context) : b->header.longest_context;
    return 2 * tasks <= q->multiprocessors && seen > rows + LONG_PREFIX;
}

/* Layers that differ in these take different times, or different ways through a kernel. */
static uint32_t variant_of(const pl_attend_args *a) {
    enum { WINDOW = 1 << 16, SINKS = 1 << 17, GATES = 1 << 18 };
    return a->shape.kv_heads | (a->window ? WINDOW : 0) | (a->sinks ? SINKS : 0) | (a->gates ? GATES : 0);
}

/* `rows` are those of the longer spans. */
static pl_cuda_candidate choose(pl_device *d, const pl_batch *b, const pl_attend_args *a, uint32_t rows) {
    if (rows == 0 || needs_splitting(&d->queue, b, a, rows)) return PL_CUDA_BASELINE;
    pl_cuda_site site = {.operation = PL_CUDA_ATTENTION,
                         .rows = rows,
                         .outputs = pl_query_width(&a->shape),
                         .depth = a->shape.head_stride,
                         .variant = variant_of(a)};
    if (d->hopper && pl_hopper_takes_attention(&a->shape))
        pl_cuda_offer(&site, PL_CUDA_CUTLASS_ATTENTION, rows >= PL_HOPPER_TILE_QUERIES);
    return pl_cuda_choose(d, &site);
}

void pl_cuda_op_attend(pl_device *d, const pl_batch *b, const pl_attend_args *a) {
    const pl_cuda_queue *q = &d->queue;
    const uint32_t rows = b->header.count.rows, single_rows = b->header.single_spans;
    if (!pl_cuda_has_work(d, rows) || a->shape.heads == 0) return;
    const pl_cuda_narrowing narrowing = pl_cuda_narrowing_for(q, &a->consumer, rows);
    if (choose(d, b, a, rows - single_rows) == PL_CUDA_CUTLASS_ATTENTION) {
        pl_cuda_attend_single_rows(q, b, a, &narrowing);
        pl_hopper_attend(q, b, a);
        pl_cuda_narrow_attended(q, a, &narrowing, single_rows, rows - single_rows);
    } else {
        pl_cuda_attend(q, b, a, &narrowing);
    }
    pl_cuda_note_narrowed(d, &a->consumer, a->out, &narrowing);
    pl_cuda_check_launches(&d->failure);
}
