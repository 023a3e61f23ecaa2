/* experts.c: a mixture of experts. Each expert that was chosen multiplies all of its rows at once.
 * Bytes: a chosen expert's matrices once for every block of its rows.
 * Order: a row's results are added by ascending expert, so its bits do not depend on the other rows. */
#include <math.h>
#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/product.h"

typedef struct {
    const pl_device *d;
    const pl_experts_args *args;
    uint32_t expert;
} expert_job;

static float *routing_of(const expert_job *j, size_t row) {
    return j->d->scratch.routing + row * j->args->router.rows;
}

/* Turns a row's logits into weights. If one is NaN all are, and the first experts carry that on. */
static void route_row(const void *job, uint32_t row, uint32_t thread) {
    const expert_job *j = job;
    const pl_shape *s = &j->d->shape;
    float *weights = routing_of(j, row), *left = pl_desk_of(j->d, thread);
    memcpy(left, weights, s->experts * sizeof *left);
    for (uint32_t e = 0; e < s->experts; e++) weights[e] = PL_NOT_CHOSEN;
    float largest = j->d->simd->largest(left, s->experts), total = 0, kept = 0;
    for (uint32_t e = 0; e < s->experts; e++) total += expf(left[e] - largest);
    for (uint32_t n = 0; n < s->experts_used; n++) {
        uint32_t best = s->experts;
        for (uint32_t e = 0; e < s->experts; e++)
            if (weights[e] == PL_NOT_CHOSEN && (best == s->experts || left[e] > left[best])) best = e;
        weights[best] = expf(left[best] - largest) / total;
        kept += weights[best];
    }
    for (uint32_t e = 0; e < s->experts && j->args->renormalises; e++)
        if (weights[e] != PL_NOT_CHOSEN) weights[e] /= kept + j->args->epsilon;
}

static void activate_sums(const void *job, uint32_t row, uint32_t first, uint32_t count, float *sums) {
    const expert_job *j = job;
    float *out = j->d->scratch.expert_outputs + (size_t)row * j->d->shape.expert_width + first / 2;
    j->d->simd->activate(out, sums, j->args->activation, true, count / 2);
}

static void add_weighted(const void *job, uint32_t own_row, uint32_t first, uint32_t count, float *sums) {
    const expert_job *j = job;
    size_t row = j->d->scratch.expert_rows[own_row];
    float *out = (float *)j->args->out + row * j->d->shape.hidden + first;
    j->d->simd->blend(out, sums, routing_of(j, row)[j->expert], out, 1, count);
}

static pl_linear weights_of(const expert_job *j, const pl_matrix *all) {
    uint32_t rows = all->rows / j->d->shape.experts;
    return (pl_linear){pl_matrix_rows(pl_with_tables_of(*all, j->expert), j->expert * rows, rows), NULL};
}

static void run_expert(pl_device *d, const expert_job *j, uint32_t rows) {
    pl_product up = {weights_of(j, &j->args->up), .finish = activate_sums, .job = j};
    pl_product down = {weights_of(j, &j->args->down), .finish = add_weighted, .job = j};
    pl_inputs in = pl_pack_inputs(d, j->args->in, d->scratch.expert_rows, rows, &up.weights.matrix);
    pl_multiply(d, &in, &up);
    in = pl_pack_inputs(d, d->scratch.expert_outputs, NULL, rows, &down.weights.matrix);
    pl_multiply(d, &in, &down);
}

void pl_cpu_experts(pl_device *d, const pl_batch *b, const pl_experts_args *a) {
    uint32_t rows = b->header.count.rows;
    expert_job j = {d, a, 0};
    pl_inputs in = pl_pack_inputs(d, a->in, NULL, rows, &a->router);
    pl_multiply_into(d, &in, &(pl_linear){a->router, NULL},
                     (pl_destination){d->scratch.routing, a->router.rows, 0});
    pl_pool_run(d->pool, rows, route_row, &j);
    if (a->first) memset(a->out, 0, sizeof(float) * rows * d->shape.hidden);
    for (; j.expert < d->shape.experts; j.expert++) {
        uint32_t count = 0;
        for (uint32_t row = 0; row < rows; row++)
            if (routing_of(&j, row)[j.expert] != PL_NOT_CHOSEN) d->scratch.expert_rows[count++] = row;
        if (count > 0) run_expert(d, &j, count);
    }
}
