/* experts.c: a mixture of experts, as routing, two grouped products and a weighted sum. The host never learns
 * the routes. It knows only how many slots there may be, and launches the tiles that any routing could need.
 */
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/fp8_inputs.h"
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/products.h"
#include "kernels/cuda/routing.h"

/* With fewer slots for the mean expert, the products only wait for their weights. */
#define BUSY_EXPERT_SLOTS 32

typedef struct {
    pl_cuda_product up, down;
} grouped_products;

void pl_cuda_load_experts(pl_device *d) {
    const pl_shape *s = &d->queue.shape;
    if (s->experts_shapes == 0) return;
    cudaError_t error = pl_cuda_load_route(s->dtype);
    pl_cuda_check(error ? error : pl_cuda_load_mix(s->dtype), "loading kernels", &d->failure);
}

static uint32_t mean_slots(const pl_experts_shape *s, uint32_t rows) {
    return rows * s->used / s->count;
}

/* An expert is read once for each of its tiles, and a tile's unused rows are skipped. The small tile is the
 * better at reading, so it serves until the mean expert nearly fills it. No expert has more slots than the
 * step has rows. */
static uint32_t own_tile_rows(const pl_experts_shape *s, uint32_t rows) {
    return pl_cuda_tile_rows(PL_MIN(rows, PL_MAX(mean_slots(s, rows) * 4 / 3, PL_RING_FEW_ROWS)));
}

/* The most tiles come of one slot for as many experts as can be chosen, and full tiles for the rest. */
static pl_cuda_tiling tiling_of(const pl_experts_shape *s, uint32_t rows, uint32_t tile_rows) {
    uint32_t slots = rows * s->used, chosen = PL_MIN(slots, s->count);
    uint32_t most_for_one = (rows + tile_rows - 1) / tile_rows;
    return (pl_cuda_tiling){.rows = tile_rows,
                            .count = PL_MIN(chosen + (slots - chosen) / tile_rows, chosen * most_for_one)};
}

/* They still lack their tiling. Whether they take fp8 follows from the step's rows, as for any product. */
static grouped_products products_of(pl_device *d, const pl_experts_args *a, uint32_t rows) {
    const pl_cuda_queue *q = &d->queue;
    const pl_cuda_routing *routing = &q->scratch.routing;
    const pl_linear up = {.matrix = a->up, .bias = (float *)a->up_bias};
    const pl_linear down = {.matrix = a->down, .bias = (float *)a->down_bias};
    grouped_products p = {
        .up = pl_cuda_product_of(a->in, 0, &up, a->shape.ungated ? PL_CUDA_ACTIVATE : PL_CUDA_GATE,
                                 routing->expanded, a->shape.width),
        .down = pl_cuda_product_of(routing->expanded, 0, &down, PL_CUDA_STORE, q->scratch.work,
                                   pl_expert_size(&a->shape, q->shape.hidden))};
    p.up.outputs /= a->shape.count;
    p.down.outputs /= a->shape.count;
    p.up.tiles = p.down.tiles = routing->tiles;
    p.up.slot_rows = routing->slot_rows;
    p.up.activation = a->activation;
    p.up.limit = a->limit;

    p.up.fp8_in = pl_cuda_narrowed_inputs(d, a->in, &a->up, rows);
    const pl_cuda_narrowing wanted = pl_cuda_narrowing_for(q, &(pl_consumer){.matrix = &a->down}, rows);
    if (wanted.to.codes) {
        p.down.fp8_in = routing->narrowed;
        p.down.fp8_in.group_shift = wanted.to.group_shift;
    }
    return p;
}

static pl_cuda_candidate choose(pl_device *d, const pl_experts_args *a, uint32_t rows,
                                const grouped_products *p) {
    pl_cuda_site site = {.operation = PL_CUDA_EXPERTS,
                         .rows = rows,
                         .outputs = p->up.outputs,
                         .depth = p->up.depth,
                         .coding = a->up.coding,
                         .variant = a->shape.count};
    if (d->hopper && pl_hopper_takes_product(&p->up) && pl_hopper_takes_product(&p->down))
        pl_cuda_offer(&site, PL_CUDA_CUTLASS_EXPERTS, mean_slots(&a->shape, rows) >= BUSY_EXPERT_SLOTS);
    return pl_cuda_choose(d, &site);
}

static void route(const pl_cuda_queue *q, const pl_batch *b, pl_experts_args a, pl_cuda_tiling tiling) {
    pl_router router;
    if (a.router) {
        router = *a.router;
        PL_ASSERT(router.routing.groups <= PL_CUDA_MAX_GROUPS);
        pl_cuda_product logits = {.in = router.in ? router.in : a.in,
                                  .weights = router.matrix,
                                  .rows = b->header.count.rows,
                                  .depth = router.matrix.cols};
        pl_cuda_reorder_inputs(q, &logits);
        router.in = logits.in;
        a.router = &router;
    }
    pl_cuda_route(q, b, &a, tiling);
}

static void multiply(const pl_cuda_queue *q, pl_cuda_product *p, pl_cuda_tiling tiling, bool cutlass) {
    p->rows = tiling.rows;
    p->tile_count = tiling.count;
    pl_cuda_reorder_inputs(q, p);
    (cutlass ? pl_hopper_product : pl_cuda_own_product)(q, p);
}

static void route_and_multiply(pl_device *d, const pl_batch *b, const pl_experts_args *a) {
    const pl_cuda_queue *q = &d->queue;
    uint32_t rows = b->header.count.rows;
    grouped_products p = products_of(d, a, rows);
    bool cutlass = choose(d, a, rows, &p) == PL_CUDA_CUTLASS_EXPERTS;
    const pl_cuda_tiling tiling =
        tiling_of(&a->shape, rows, cutlass ? PL_HOPPER_TILE_ROWS : own_tile_rows(&a->shape, rows));

    route(q, b, *a, tiling);
    multiply(q, &p.up, tiling, cutlass);
    /* A scale spans more of a slot's columns than one block of the first product makes. */
    if (p.down.fp8_in.codes)
        pl_cuda_narrow(q, p.down.in, rows * a->shape.used, a->shape.width, &p.down.fp8_in);
    multiply(q, &p.down, tiling, cutlass);
}

/* A rank with none of the experts' columns routes only for the shared expert's weight. */
void pl_cuda_op_experts(pl_device *d, const pl_batch *b, const pl_experts_args *a) {
    uint32_t rows = b->header.count.rows;
    if (!pl_cuda_has_work(d, rows)) return;
    if (a->shape.width > 0) {
        route_and_multiply(d, b, a);
    } else {
        route(&d->queue, b, *a, tiling_of(&a->shape, rows, PL_RING_MANY_ROWS));
    }
    pl_cuda_mix(&d->queue, rows, a);
    pl_cuda_check_launches(&d->failure);
}
