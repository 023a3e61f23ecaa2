#include "kernels/check/routes.h"

#include <math.h>

#define WEIGHT_ERROR 1e-5 /* relative: exp, and a sum of some dozens */
#define KEY_ERROR 2e-6    /* of scores and their biases in fp32, which are about 1, and of sums of two */

typedef struct {
    double *scores;        /* [count] */
    ref_candidate *ranked; /* [count] */
    ref_candidate *groups; /* [count] */
    double margin;         /* by which two keys must differ, if they do, for fp32 to tell their order */
    bool keeps_ties, is_clear;
} ranking;

static estimate weight_of(double value) {
    return (estimate){value, WEIGHT_ERROR * fabs(value)};
}

static double logit_of(const rig *r, const host_router *router, size_t row, const float *weights) {
    return ref_dot(router->in + row * r->shape.hidden, weights, r->shape.hidden).value;
}

/* Sorts, and notes whether the first `judged` are clearly ahead of those that follow each. */
static void sort(ranking *k, ref_candidate *candidates, size_t count, size_t judged) {
    ref_sort(candidates, count);
    for (size_t i = 0; i < judged && i + 1 < count; i++) {
        double gap = candidates[i].logit - candidates[i + 1].logit;
        if (gap == 0 ? !k->keeps_ties : gap < k->margin) k->is_clear = false;
    }
}

static void drop_worst_groups(const pl_routing *routing, ranking *k, size_t count) {
    size_t size = count / routing->groups;
    for (size_t g = 0; g < routing->groups; g++) {
        ref_candidate *members = k->ranked + g * size;
        ref_sort(members, size);
        k->groups[g] = (ref_candidate){(int32_t)g, members[0].logit + members[1].logit};
    }
    sort(k, k->groups, routing->groups, routing->groups_used);
    for (size_t i = routing->groups_used * size; i < count; i++)
        k->ranked[(size_t)k->groups[i / size].token * size + i % size].logit = -INFINITY;
}

static void rank(const rig *r, const host_router *router, size_t row, ranking *k) {
    size_t count = r->experts.count;
    bool grouped = router->routing.groups > 1, by_scores = grouped || router->choice_biases;
    double total = 0;
    for (size_t e = 0; e < count; e++) {
        double logit = logit_of(r, router, row, router->weights + e * r->shape.hidden);
        if (router->bias) logit = (float)(logit + router->bias[e]);
        k->ranked[e] = (ref_candidate){(int32_t)e, logit};
        total += k->scores[e] = exp(logit);
    }
    for (size_t e = 0; e < count; e++) {
        k->scores[e] /= router->routing.sigmoid ? 1 + k->scores[e] : total;
        if (by_scores)
            k->ranked[e].logit = k->scores[e] + (router->choice_biases ? router->choice_biases[e] : 0);
    }
    k->margin = by_scores || router->rounds_logits ? KEY_ERROR : 0;
    k->keeps_ties = !router->rounds_logits;
    k->is_clear = true;
    if (grouped) drop_worst_groups(&router->routing, k, count);
    sort(k, k->ranked, count, r->experts.used);
}

/* A row's experts are not judged if fp32 could rank them otherwise, which must be rare. Their weights are. */
void expect_routes(rig *r, const host_router *router, size_t rows, const pl_routed_expert *routes) {
    const pl_routing *routing = &router->routing;
    size_t count = r->experts.count, used = r->experts.used, unclear = 0;
    ranking k = {.scores = rig_host(r, count, sizeof *k.scores),
                 .ranked = rig_host(r, count, sizeof *k.ranked),
                 .groups = rig_host(r, count, sizeof *k.groups)};
    for (size_t row = 0; row < rows; row++, routes += used) {
        rank(r, router, row, &k);
        unclear += !k.is_clear;
        double kept = routing->epsilon;
        for (size_t n = 0; n < used; n++) {
            if (k.is_clear) rig_expect_equal(r, routes[n].expert, k.ranked[n].token);
            rig_require(r, routes[n].expert < count);
            kept += k.scores[routes[n].expert];
        }
        double factor = (routing->factor != 0 ? routing->factor : 1) / (routing->renormalises ? kept : 1);
        for (size_t n = 0; n < used; n++) {
            uint32_t e = routes[n].expert;
            estimate weight =
                weight_of(k.scores[e] * factor * (router->expert_scales ? router->expert_scales[e] : 1));
            rig_expect(r, "an expert's weight", &routes[n].weight, &weight, 1, 1);
        }
    }
    rig_require(r, unclear <= 2 + rows / 4);
}

estimate shared_weight(const rig *r, const host_router *router, size_t row) {
    if (!router->shared_gate) return (estimate){1, 0};
    return weight_of(1 / (1 + exp(-logit_of(r, router, row, router->shared_gate))));
}
