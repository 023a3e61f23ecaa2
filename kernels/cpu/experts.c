/* experts.c: a mixture of experts. A chosen expert multiplies all of its rows at once.
 * Bytes: a chosen expert's matrices once for every block of its rows.
 * Order: a row's results are added by ascending expert, so its bits do not depend on the other rows. */
#include <float.h>
#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/product.h"

#define NOT_CHOSEN (-FLT_MAX) /* in place of a weight */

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
    const pl_experts_args *a = j->args;
    uint32_t halve = !a->shape.ungated;
    float *out = j->d->scratch.expert_outputs + (size_t)row * a->shape.width + (first >> halve);
    j->d->simd->activate(out, sums, a->activation, a->limit, halve, count >> halve);
}

static void add_weighted(const void *job, uint32_t own_row, uint32_t first, uint32_t count, float *sums) {
    const expert_job *j = job;
    size_t row = j->d->scratch.expert_rows[own_row];
    float *out = (float *)j->args->out + row * pl_expert_size(&j->args->shape, j->d->shape.hidden) + first;
    j->d->simd->blend(out, sums, routing_of(j, row)[j->expert], out, 1, count);
}

static pl_linear weights_of(const expert_job *j, const pl_matrix *all, const float *biases) {
    uint32_t rows = all->rows / j->args->shape.count;
    return (pl_linear){.matrix = pl_matrix_rows(pl_with_tables_of(*all, j->expert), j->expert * rows, rows),
                       .bias = biases ? (float *)biases + (size_t)j->expert * rows : NULL};
}

static void run_expert(pl_device *d, const expert_job *j, uint32_t rows) {
    pl_product up = {
        .weights = weights_of(j, &j->args->up, j->args->up_bias), .epilogue = activate_sums, .job = j};
    pl_product down = {
        .weights = weights_of(j, &j->args->down, j->args->down_bias), .epilogue = add_weighted, .job = j};
    pl_packed_inputs in = pl_pack_inputs(d, j->args->in, d->scratch.expert_rows, rows, &up.weights.matrix);
    pl_multiply(d, &in, &up);
    in = pl_pack_inputs(d, d->scratch.expert_outputs, NULL, rows, &down.weights.matrix);
    pl_multiply(d, &in, &down);
}

void pl_cpu_experts(pl_device *d, const pl_batch *b, const pl_experts_args *a) {
    uint32_t rows = b->header.count.rows;
    expert_job j = {.d = d, .args = a};
    if (a->router) pl_cpu_route(d, rows, a);
    if (a->first) memset(a->out, 0, sizeof(float) * rows * pl_expert_size(&a->shape, d->shape.hidden));
    if (a->shape.width == 0) return;
    for (uint32_t row = 0; row < rows; row++) spread_routes(&j, row);
    for (; j.expert < a->shape.count; j.expert++) {
        uint32_t count = 0;
        for (uint32_t row = 0; row < rows; row++)
            if (routing_of(&j, row)[j.expert] != NOT_CHOSEN) d->scratch.expert_rows[count++] = row;
        if (count > 0) run_expert(d, &j, count);
    }
}
