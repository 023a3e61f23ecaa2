/* reduce.c: the all-reduce that ends a sublayer, and the norm that follows it.
 * The offers depend only on the step's rows and on what the ranks agreed at start. So every rank takes the
 * same way, and takes it throughout a step, which the scattered norm needs. */
#include "kernels/cuda/host/reduce.h"

#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/fp8_inputs.h"
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/peers.h"
#include "kernels/cuda/host/products.h"

enum {
    LEAST_SCATTERED_ROWS = PL_CUDA_PEER_ROWS + 1,
    LIKELY_SCATTERED_ROWS = 1024, /* from here on, the norms that it spares outweigh a second collective */
};

/* NCCL picks an algorithm by size, and allocates when it first uses one. So it sees only buckets of rows. */
static uint32_t bucket_of(const pl_device *d, uint32_t rows) {
    return pl_cuda_bucket(rows, d->queue.shape.max_rows);
}

static size_t rows_bytes(const pl_device *d, uint32_t rows) {
    return pl_cuda_sizes.matrix_bytes(d->queue.shape.dtype, rows, d->queue.shape.hidden);
}

static bool sum_into(pl_device *d, void *sum, const void *delta, uint32_t rows) {
    const pl_shape *s = &d->queue.shape;
    return pl_cuda_comm_all_reduce(&d->comm, sum, delta, (size_t)bucket_of(d, rows) * s->hidden, s->dtype,
                                   &d->failure);
}

/* The rows of each rank in a scattered norm. The last ranks' may lie past the step's. */
static uint32_t share_of(const pl_device *d, uint32_t rows) {
    return (bucket_of(d, rows) + d->comm.ranks - 1) / d->comm.ranks;
}

static bool scatter(pl_device *d, uint32_t share) {
    const pl_shape *s = &d->queue.shape;
    return pl_cuda_comm_reduce_scatter(&d->comm, d->shared_rows.delta, (size_t)share * s->hidden, s->dtype,
                                       &d->failure);
}

static bool gather(pl_device *d, uint32_t share) {
    return pl_cuda_comm_all_gather(&d->comm, d->shared_rows.normed, rows_bytes(d, share), &d->failure);
}

/* Each rank keeps the residual of its own rows alone, and so too a first branch's output. A product that
 * wants fp8 rounds the gathered rows itself. */
static void scatter_norm_and_gather(pl_device *d, uint32_t rows, const pl_reduce_norm_args *a) {
    PL_ASSERT(!pl_cuda_writes_norm(a) || a->out == d->shared_rows.normed);
    uint32_t share = share_of(d, rows), first = d->comm.rank * share;
    if (!scatter(d, share)) return;
    if (first < rows) {
        pl_reduce_norm_args own = *a;
        own.delta = (char *)a->delta + rows_bytes(d, first);
        own.residual = a->residual + (size_t)first * d->queue.shape.hidden;
        if (a->branch.gain) own.branch.held += (size_t)first * d->queue.shape.hidden;
        own.out = (char *)d->shared_rows.normed + rows_bytes(d, first);
        pl_cuda_norm(&d->queue, PL_MIN(share, rows - first), &own, &(pl_cuda_narrowing){0});
    }
    if (pl_cuda_check_launches(&d->failure) && pl_cuda_writes_norm(a)) gather(d, share);
}

static void sum_and_norm(pl_device *d, uint32_t rows, const pl_reduce_norm_args *a, pl_cuda_candidate way) {
    const pl_cuda_narrowing narrowing = pl_cuda_narrowing_for(&d->queue, &a->consumer, rows);
    if (way == PL_CUDA_CUSTOM_ALL_REDUCE) {
        pl_cuda_peer_norm(&d->queue, rows, a, &narrowing, &d->peers);
    } else {
        /* NCCL takes its symmetric kernels whenever both buffers lie in a window, so the baseline's sum does
         * not. */
        pl_reduce_norm_args summed = *a;
        if (way == PL_CUDA_BASELINE && d->window.registered) summed.delta = d->queue.scratch.work;
        if (!sum_into(d, summed.delta, a->delta, rows)) return;
        pl_cuda_norm(&d->queue, rows, &summed, &narrowing);
    }
    pl_cuda_note_narrowed(d, &a->consumer, a->out, &narrowing);
    pl_cuda_check_launches(&d->failure);
}

static pl_cuda_candidate choose_way(pl_device *d, uint32_t rows, const pl_reduce_norm_args *a) {
    if (d->comm.ranks == 1) return PL_CUDA_BASELINE;
    pl_cuda_site site = {.operation = PL_CUDA_REDUCE_NORM, .rows = rows, .outputs = d->queue.shape.hidden};
    bool lent = a->delta == d->shared_rows.delta;
    if (lent && d->window.registered) pl_cuda_offer(&site, PL_CUDA_SYMMETRIC_WINDOWS, true);
    if (lent && rows >= LEAST_SCATTERED_ROWS)
        pl_cuda_offer(&site, PL_CUDA_SCATTERED_NORM, rows >= LIKELY_SCATTERED_ROWS);
    if (rows <= d->peers.rows) pl_cuda_offer(&site, PL_CUDA_CUSTOM_ALL_REDUCE, true);
    return pl_cuda_choose(d, &site);
}

void pl_cuda_op_reduce_norm(pl_device *d, const pl_batch *b, const pl_reduce_norm_args *a) {
    uint32_t rows = b->header.count.rows;
    if (!pl_cuda_has_work(d, rows)) return;
    /* A layer norm after two branches would take more than PL_CUDA_ROW_TOTALS. */
    PL_ASSERT(!a->branch.gain || (a->post_gain && a->kind == PL_RMS_NORM));
    pl_cuda_candidate way = choose_way(d, rows, a);
    if (way == PL_CUDA_SCATTERED_NORM) {
        scatter_norm_and_gather(d, rows, a);
    } else {
        sum_and_norm(d, rows, a, way);
    }
}

void pl_cuda_op_rescale(pl_device *d, const pl_batch *b, const pl_rescale_args *a) {
    uint32_t rows = b->header.count.rows;
    if (!pl_cuda_has_work(d, rows)) return;
    const pl_cuda_narrowing narrowing = pl_cuda_narrowing_for(&d->queue, &a->consumer, rows);
    pl_cuda_rescale(&d->queue, rows, a, &narrowing);
    pl_cuda_note_narrowed(d, &a->consumer, a->out, &narrowing);
    pl_cuda_check_launches(&d->failure);
}

static void warm(pl_device *d, pl_cuda_candidate way) {
    if (!pl_cuda_try(d, PL_CUDA_BIT(way))) return;
    bool failed = way == PL_CUDA_CUSTOM_ALL_REDUCE && pl_cuda_peers_stress(d) && !pl_cuda_peers_ready(d);
    const pl_kernel_policy *policy = &d->queue.shape.gpu.kernels;
    if (failed && policy->timed && !(policy->forced & PL_CUDA_BIT(way)))
        pl_cuda_condemn(d, way, "it failed its test of many rounds");
    uint32_t limit = d->queue.shape.max_rows;
    for (uint32_t rows = 1; rows != 0 && pl_cuda_healthy(d); rows = pl_cuda_next_bucket(rows, limit)) {
        if (way == PL_CUDA_SYMMETRIC_WINDOWS) sum_into(d, d->shared_rows.delta, d->shared_rows.delta, rows);
        if (way == PL_CUDA_SCATTERED_NORM && rows >= LEAST_SCATTERED_ROWS && scatter(d, share_of(d, rows)))
            gather(d, share_of(d, rows));
    }
    if (pl_cuda_healthy(d) && pl_cuda_comm_drain(&d->comm, &d->failure)) pl_cuda_tried(d);
}

bool pl_cuda_warm_reductions(pl_device *d) {
    if (pl_cuda_peers_ready(d)) warm(d, PL_CUDA_CUSTOM_ALL_REDUCE);
    if (d->window.registered) warm(d, PL_CUDA_SYMMETRIC_WINDOWS);
    warm(d, PL_CUDA_SCATTERED_NORM);
    return pl_cuda_healthy(d);
}
