/* experts.c: a mixture of experts. The routes are sorted by expert, and a chosen expert multiplies all of its
 * rows at once. Experts with few rows go in waves (product.h), so a decode step is usually a single wave.
 * Bytes: a chosen expert's matrices once for every block of its rows.
 * Order: a row's results are added by ascending expert, so its bits do not depend on the other rows. */
#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/product.h"

/* One expert's share of the step. */
typedef struct {
    const pl_device *d;
    const pl_experts_args *args;
    uint32_t expert, count;
    const uint32_t *rows; /* [count] */
    const float *weights; /* [count] */
    float *activations;   /* [count, width] */
} expert_job;

typedef struct {
    expert_job jobs[PL_WAVE_MEMBERS];
    uint32_t count, rows;
} wave;

/* A counting sort, which keeps each expert's rows ascending. */
static void sort_routes(const pl_cpu_scratch *s, const pl_experts_args *a, uint32_t rows) {
    const uint32_t used = a->shape.used;
    uint32_t *ends = memset(s->expert_ends, 0, a->shape.count * sizeof *ends);
    for (size_t i = 0; i < (size_t)rows * used; i++) ends[a->routes[i].expert]++;
    for (uint32_t e = 0, start = 0; e < a->shape.count; e++) {
        uint32_t count = ends[e];
        ends[e] = start; /* it reaches the end as the expert's rows arrive */
        start += count;
    }
    const pl_routed_expert *route = a->routes;
    for (uint32_t row = 0; row < rows; row++) {
        for (uint32_t n = 0; n < used; n++, route++) {
            uint32_t place = ends[route->expert]++;
            s->expert_rows[place] = row;
            s->expert_weights[place] = route->weight;
        }
    }
}

static void activate_sums(const void *job, uint32_t row, uint32_t first, uint32_t count, float *sums) {
    const expert_job *j = job;
    const pl_experts_args *a = j->args;
    uint32_t halve = !a->shape.ungated;
    float *out = j->activations + (size_t)row * a->shape.width + (first >> halve);
    j->d->simd->activate(out, sums, a->activation, a->limit, halve, count >> halve);
}

static void add_weighted(const void *job, uint32_t row, uint32_t first, uint32_t count, float *sums) {
    const expert_job *j = job;
    size_t size = pl_expert_size(&j->args->shape, j->d->shape.hidden);
    float *out = (float *)j->args->out + j->rows[row] * size + first;
    j->d->simd->blend(out, sums, j->weights[row], out, 1, count);
}

static pl_linear weights_of(const expert_job *j, const pl_matrix *all, const float *biases) {
    uint32_t rows = all->rows / j->args->shape.count;
    return (pl_linear){.matrix = pl_matrix_rows(pl_with_tables_of(*all, j->expert), j->expert * rows, rows),
                       .bias = biases ? (float *)biases + (size_t)j->expert * rows : NULL};
}

static void run_wave(pl_device *d, const pl_experts_args *a, const wave *w) {
    pl_wave_member up[PL_WAVE_MEMBERS], down[PL_WAVE_MEMBERS];
    for (uint32_t i = 0; i < w->count; i++) {
        const expert_job *j = &w->jobs[i];
        up[i] = (pl_wave_member){
            .product = {.weights = weights_of(j, &a->up, a->up_bias), .epilogue = activate_sums, .job = j},
            .source = {.rows = a->in, .chosen = j->rows},
            .rows = j->count};
        down[i] = (pl_wave_member){
            .product = {.weights = weights_of(j, &a->down, a->down_bias), .epilogue = add_weighted, .job = j},
            .source = {.rows = j->activations},
            .rows = j->count};
    }
    pl_multiply_wave(d, up, w->count, PL_IN_ANY_ORDER);
    pl_multiply_wave(d, down, w->count, PL_IN_TURN);
}

/* An expert with many rows has work enough for all threads, and goes alone. */
static bool may_join(const pl_device *d, const wave *w, uint32_t rows) {
    return w->count == 0 || (w->count < PL_WAVE_MEMBERS && w->rows + rows <= d->shape.max_rows &&
                             PL_MAX(rows, w->jobs[0].count) <= PL_WAVE_MEMBER_ROWS);
}

void pl_cpu_experts(pl_device *d, const pl_batch *b, const pl_experts_args *a) {
    const pl_cpu_scratch *s = &d->scratch;
    uint32_t rows = b->header.count.rows;
    if (a->router) pl_cpu_route(d, rows, a);
    if (a->first)
        pl_fill_together(d->pool, a->out, 0,
                         sizeof(float) * rows * pl_expert_size(&a->shape, d->shape.hidden));
    if (a->shape.width == 0) return;
    sort_routes(s, a, rows);
    wave w = {0};
    for (uint32_t expert = 0, start = 0; expert < a->shape.count; start = s->expert_ends[expert++]) {
        uint32_t count = s->expert_ends[expert] - start;
        if (count == 0) continue;
        if (!may_join(d, &w, count)) {
            run_wave(d, a, &w);
            w.count = w.rows = 0;
        }
        w.jobs[w.count++] = (expert_job){.d = d,
                                         .args = a,
                                         .expert = expert,
                                         .count = count,
                                         .rows = s->expert_rows + start,
                                         .weights = s->expert_weights + start,
                                         .activations = s->expert_outputs + (size_t)w.rows * a->shape.width};
        w.rows += count;
    }
    if (w.count > 0) run_wave(d, a, &w);
}
