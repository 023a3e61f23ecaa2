/* routing.c: chooses each row's experts and their weights, as pl_router describes.
 * Order: a row's routes depend on that row alone. */
#include <math.h>

#include "kernels/cpu/product.h"

typedef struct {
    const pl_device *d;
    const pl_experts_args *args;
} route_job;

/* What one thread knows of one row. */
typedef struct {
    uint32_t count;
    float *scores; /* [count] */
    float *keys;   /* [count], by which experts are chosen; NaN for one that can no longer be */
} ranking;

static float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

/* Returns what divides the scores. That is NaN if a logit spoils the row, and so then is every weight. */
static float score(const route_job *j, const float *logits, ranking *r) {
    float total = 0;
    if (j->args->router->routing.sigmoid) {
        for (uint32_t e = 0; e < r->count; e++) {
            r->scores[e] = sigmoid(logits[e]);
            total += 0 * logits[e];
        }
        return 1 + total;
    }
    float largest = j->d->simd->largest(logits, r->count);
    for (uint32_t e = 0; e < r->count; e++) total += r->scores[e] = expf(logits[e] - largest);
    return total;
}

/* The index of the first of the largest, among some that are not all NaN. It becomes NaN. */
static uint32_t take_best(float *keys, uint32_t count) {
    uint32_t best = 0;
    while (isnan(keys[best])) best++;
    for (uint32_t i = best + 1; i < count; i++)
        if (keys[i] > keys[best]) best = i;
    keys[best] = NAN;
    return best;
}

static float sum_of_best_two(const float *keys, uint32_t count) {
    float best = -INFINITY, next = -INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        next = fmaxf(next, fminf(best, keys[i]));
        best = fmaxf(best, keys[i]);
    }
    return fmaxf(best + next, -INFINITY);
}

static void keep_best_groups(const pl_routing *routing, ranking *r) {
    size_t size = r->count / routing->groups;
    float *groups = r->keys + r->count;
    for (uint32_t g = 0; g < routing->groups; g++)
        groups[g] = sum_of_best_two(r->keys + g * size, (uint32_t)size);
    for (uint32_t n = 0; n < routing->groups_used; n++) take_best(groups, routing->groups);
    for (uint32_t e = 0; e < r->count; e++)
        if (!isnan(groups[e / size])) r->keys[e] = NAN;
}

/* Where nothing is added to the scores, the logits rank as they do, and are told apart in all their bits. */
static void rank(const pl_router *router, const float *logits, float total, ranking *r) {
    bool grouped = router->routing.groups > 1;
    for (uint32_t e = 0; e < r->count; e++) {
        float key = grouped || router->choice_biases ? r->scores[e] / total : logits[e];
        r->keys[e] = fmaxf(router->choice_biases ? key + router->choice_biases[e] : key, -INFINITY);
    }
    if (grouped) keep_best_groups(&router->routing, r);
}

static void choose(const pl_experts_args *a, ranking *r, float total, pl_routed_expert *routes) {
    const pl_router *router = a->router;
    float kept = 0;
    for (uint32_t n = 0; n < a->shape.used; n++) {
        uint32_t best = take_best(r->keys, r->count);
        routes[n] = (pl_routed_expert){.expert = best, .weight = r->scores[best] / total};
        kept += routes[n].weight;
    }
    for (pl_routed_expert *route = routes; route < routes + a->shape.used; route++) {
        if (router->routing.renormalises) route->weight /= kept + router->routing.epsilon;
        if (router->routing.factor != 0) route->weight *= router->routing.factor;
        if (router->expert_scales) route->weight *= router->expert_scales[route->expert];
    }
}

static void route_row(const void *job, uint32_t row, uint32_t thread) {
    const route_job *j = job;
    const pl_experts_args *a = j->args;
    const pl_router *router = a->router;
    float *logits = j->d->scratch.routing + (size_t)row * router->matrix.rows;
    float *room = pl_thread_scratch(j->d, thread);
    ranking r = {.count = a->shape.count, .scores = room, .keys = room + a->shape.count};
    for (uint32_t e = 0; router->bias && e < r.count; e++) logits[e] += router->bias[e];
    float total = score(j, logits, &r);
    rank(router, logits, total, &r);
    choose(a, &r, total, a->routes + (size_t)row * a->shape.used);

    if (!router->gates_shared || a->first) return;
    size_t size = pl_expert_size(&a->shape, j->d->shape.hidden);
    float *shared = (float *)a->out + row * size;
    j->d->simd->blend(shared, shared, sigmoid(logits[router->matrix.rows - PL_MATRIX_UNIT]), shared, 0, size);
}

void pl_cpu_route(pl_device *d, uint32_t rows, const pl_experts_args *a) {
    const pl_matrix *matrix = &a->router->matrix;
    pl_packed_inputs in = pl_pack_inputs(d, a->router->in ? a->router->in : a->in, NULL, rows, matrix);
    pl_multiply_into(d, &in, &(pl_linear){.matrix = *matrix},
                     (pl_destination){.out = d->scratch.routing, .stride = matrix->rows});
    pl_thread_pool_run(d->pool, rows, route_row, &(route_job){d, a});
}
