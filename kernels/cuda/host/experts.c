/* experts.c: routing, and the experts' grouped products. */
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/products.h"
#include "kernels/cuda/routing.h"

void pl_cuda_load_experts(pl_device *d) {
    if (d->queue.shape.experts_shapes > 0)
        pl_cuda_check(pl_cuda_load_routing(d->queue.shape.dtype), "loading kernels", &d->failure);
}

/* The host knows only how many slots there are, so it launches the most tiles that any routing could need. */
void pl_cuda_op_experts(pl_device *d, const pl_batch *b, const pl_experts_args *a) {
    const pl_cuda_queue *q = &d->queue;
    const pl_experts_shape *s = &a->shape;
    const pl_cuda_routing *routing = &q->scratch.routing;
    uint32_t rows = b->header.count.rows, slots = rows * s->used, chosen = PL_MIN(slots, s->count);
    if (!pl_cuda_has_work(d, rows)) return;
    /* Room for half as many again as the mean, so that most experts are read once. */
    uint32_t tile_rows = pl_cuda_tile_rows(PL_MIN(rows, slots / chosen * 3 / 2));
    pl_cuda_product up = pl_cuda_product_of(a->in, tile_rows, &(pl_linear){a->up, NULL}, PL_CUDA_GATE,
                                            routing->expanded, s->width);
    pl_cuda_product down = pl_cuda_product_of(routing->expanded, tile_rows, &(pl_linear){a->down, NULL},
                                              PL_CUDA_STORE, q->scratch.work, q->shape.hidden);
    up.outputs /= s->count;
    down.outputs /= s->count;
    up.tiles = down.tiles = routing->tiles;
    up.tile_count = down.tile_count = chosen + (slots - chosen) / tile_rows;
    up.slot_rows = routing->slot_rows;
    up.activation = a->activation;

    if (a->router) pl_cuda_route(q, rows, a);
    pl_cuda_sort_routes(q, rows, a, &up);
    pl_cuda_reorder_inputs(q, &up);
    pl_cuda_own_product(q, &up);
    pl_cuda_reorder_inputs(q, &down);
    pl_cuda_own_product(q, &down);
    pl_cuda_mix(q, rows, a);
    pl_cuda_check_launches(&d->failure);
}
