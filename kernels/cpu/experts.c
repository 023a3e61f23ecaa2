/* experts.c: routing, and a mixture of experts. A chosen expert multiplies all of its rows at once.
 * Bytes: a chosen expert's matrices once for every block of its rows.
 * Order: a row's results are added by ascending expert, so its bits do not depend on the other rows. */
#include <math.h>
#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/product.h"

#define NOT_CHOSEN (-1.0F) /* in place of a weight */

typedef struct {
    const pl_device *d;
    const pl_experts_args *args;
} route_job;

/* If one logit is NaN then all weights are, and the first experts carry that on. */
static void route_row(const void *job, uint32_t row, uint32_t thread) {
    const route_job *j = job;
    const pl_experts_args *a = j->args;
    uint32_t experts = a->shape.count;
    const float *logits = j->d->scratch.routing + (size_t)row * a->router->matrix.rows;
    pl_routed_expert *routes = a->routes + (size_t)row * a->shape.used;
    bool *taken = memset(pl_thread_scratch(j->d, thread), 0, experts * sizeof *taken);
    float largest = j->d->simd->largest(logits, experts), total = 0, kept = 0;
    for (uint32_t e = 0; e < experts; e++) total += expf(logits[e] - largest);
    for (uint32_t n = 0; n < a->shape.used; n++) {
        uint32_t best = experts;
        for (uint32_t e = 0; e < experts; e++)
            if (!taken[e] && (best == experts || logits[e] > logits[best])) best = e;
        taken[best] = true;
        routes[n] = (pl_routed_expert){.expert = best, .weight = expf(logits[best] - largest) / total};
        kept += routes[n].weight;
    }
    for (uint32_t n = 0; n < a->shape.used && a->router->routing.renormalises; n++)
        routes[n].weight /= kept + a->router->routing.epsilon;
}

static void route(pl_device *d, uint32_t rows, const pl_experts_args *a) {
    const pl_matrix *router = &a->router->matrix;
    pl_packed_inputs in = pl_pack_inputs(d, a->in, NULL, rows, router);
    pl_multiply_into(d, &in, &(pl_linear){.matrix = *router},
                     (pl_destination){.out = d->scratch.routing, .stride = router->rows});
    pl_thread_pool_run(d->pool, rows, route_row, &(route_job){d, a});
}

typedef struct {
    const pl_device *d;
    const pl_experts_args *args;
    uint32_t expert;
} expert_job;

/* A row's weight for each expert. */
static float *routing_of(const expert_job *j, size_t row) {
    return j->d->scratch.routing + row * j->args->shape.count;
}

static void spread_routes(const expert_job *j, size_t row) {
    const pl_experts_shape *s = &j->args->shape;
    const pl_routed_expert *routes = j->args->routes + row * s->used;
    float *weights = routing_of(j, row);
    for (uint32_t e = 0; e < s->count; e++) weights[e] = NOT_CHOSEN;
    for (uint32_t n = 0; n < s->used; n++) weights[routes[n].expert] = routes[n].weight;
}

static void activate_sums(const void *job, uint32_t row, uint32_t first, uint32_t count, float *sums) {
    const expert_job *j = job;
    float *out = j->d->scratch.expert_outputs + (size_t)row * j->args->shape.width + first / 2;
    j->d->simd->activate(out, sums, j->args->activation, true, count / 2);
}

static void add_weighted(const void *job, uint32_t own_row, uint32_t first, uint32_t count, float *sums) {
    const expert_job *j = job;
    size_t row = j->d->scratch.expert_rows[own_row];
    float *out = (float *)j->args->out + row * j->d->shape.hidden + first;
    j->d->simd->blend(out, sums, routing_of(j, row)[j->expert], out, 1, count);
}

static pl_linear weights_of(const expert_job *j, const pl_matrix *all) {
    uint32_t rows = all->rows / j->args->shape.count;
    return (pl_linear){.matrix = pl_matrix_rows(pl_with_tables_of(*all, j->expert), j->expert * rows, rows)};
}

static void run_expert(pl_device *d, const expert_job *j, uint32_t rows) {
    pl_product up = {.weights = weights_of(j, &j->args->up), .epilogue = activate_sums, .job = j};
    pl_product down = {.weights = weights_of(j, &j->args->down), .epilogue = add_weighted, .job = j};
    pl_packed_inputs in = pl_pack_inputs(d, j->args->in, d->scratch.expert_rows, rows, &up.weights.matrix);
    pl_multiply(d, &in, &up);
    in = pl_pack_inputs(d, d->scratch.expert_outputs, NULL, rows, &down.weights.matrix);
    pl_multiply(d, &in, &down);
}

void pl_cpu_experts(pl_device *d, const pl_batch *b, const pl_experts_args *a) {
    uint32_t rows = b->header.count.rows;
    expert_job j = {.d = d, .args = a};
    if (a->router) route(d, rows, a);
    for (uint32_t row = 0; row < rows; row++) spread_routes(&j, row);
    if (a->first) memset(a->out, 0, sizeof(float) * rows * d->shape.hidden);
    for (; j.expert < a->shape.count; j.expert++) {
        uint32_t count = 0;
        for (uint32_t row = 0; row < rows; row++)
            if (routing_of(&j, row)[j.expert] != NOT_CHOSEN) d->scratch.expert_rows[count++] = row;
        if (count > 0) run_expert(d, &j, count);
    }
}
