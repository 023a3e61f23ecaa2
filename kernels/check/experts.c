/* experts.c: routing and a mixture of experts, with even routing and with the most lopsided. */
#include <math.h>

#include "common/base/size.h"
#include "kernels/check/checks.h"

#define EPSILON 0.25F

typedef struct {
    const float *in, *router, *up, *down, *before;
    pl_router route;
    pl_experts_args args;
} mixture;

static estimate dot(const estimate *x, const float *weights, size_t count) {
    estimate sum = {0, 0};
    for (size_t i = 0; i < count; i++) sum = ref_add(sum, ref_multiply(x[i], (estimate){weights[i], 0}));
    return sum;
}

static estimate routing_weight(double value) {
    return (estimate){value, 1e-5 * value}; /* exp, and a sum of some dozens */
}

static void add_expert(rig *r, const mixture *m, const float *in, size_t expert, double weight,
                       estimate *out) {
    size_t hidden = r->shape.hidden, width = r->experts.width;
    estimate inner[256];
    PL_ASSERT(width <= PL_COUNT(inner));
    for (size_t i = 0; i < width; i++) {
        const float *gate = m->up + (expert * width + i) * 2 * hidden;
        inner[i] = ref_stored(ref_multiply(ref_activate(m->args.activation, ref_dot(in, gate, hidden)),
                                           ref_dot(in, gate + hidden, hidden)),
                              r->working);
    }
    for (size_t i = 0; i < hidden; i++) {
        estimate result =
            ref_stored(dot(inner, m->down + (expert * hidden + i) * width, width), r->activation);
        out[i] = ref_add(out[i], ref_multiply(result, routing_weight(weight)));
    }
}

/* Checks the routes that the row was given, and works out what its experts should make. */
static void mix_row(rig *r, const mixture *m, size_t row, const pl_routed_expert *routes, estimate *out) {
    const pl_shape *s = &r->shape;
    const float *in = m->in + row * s->hidden;
    ref_candidate ranked[64];
    PL_ASSERT(r->experts.count <= PL_COUNT(ranked));
    double total = 0, kept = 0;
    for (uint32_t e = 0; e < r->experts.count; e++) {
        ranked[e] =
            (ref_candidate){(int32_t)e, ref_dot(in, m->router + (size_t)e * s->hidden, s->hidden).value};
        total += exp(ranked[e].logit);
    }
    ref_sort(ranked, r->experts.count);
    for (uint32_t n = 0; n < r->experts.used; n++) kept += exp(ranked[n].logit) / total;
    for (size_t i = 0; i < s->hidden; i++)
        out[i] = (estimate){m->args.first ? 0 : m->before[row * s->hidden + i], 0};
    for (uint32_t n = 0; n < r->experts.used; n++) {
        estimate weight =
            routing_weight(exp(ranked[n].logit) / total / (m->route.renormalises ? kept + EPSILON : 1));
        rig_expect_equal(r, routes[n].expert, ranked[n].token);
        rig_expect(r, "an expert's weight", &routes[n].weight, &weight, 1, 1);
        add_expert(r, m, in, (size_t)ranked[n].token, weight.value, out);
    }
    for (size_t i = 0; i < s->hidden; i++) out[i] = ref_stored(out[i], r->activation);
}

static pl_matrix place_router(rig *r, const float *values) {
    const pl_shape *s = &r->shape;
    pl_matrix m = {
        .dtype = PL_F32, .rows = (uint32_t)pl_round_up(r->experts.count, PL_MATRIX_UNIT), .cols = s->hidden};
    m.data = rig_take(r, m.rows, m.cols * sizeof(float));
    op->fill(r->device, m.data, 0, sizeof(float) * m.rows * m.cols);
    op->place_matrix(r->device, &m,
                     &(pl_piece){.host_data = values,
                                 .dtype = PL_F32,
                                 .row_stride = s->hidden,
                                 .col_stride = 1,
                                 .rows = r->experts.count,
                                 .cols = s->hidden,
                                 .row_step = 1});
    return m;
}

static const pl_routed_expert *route_and_mix(rig *r, const mixture *m, uint32_t rows) {
    const pl_batch *b = rig_prompt(r, rows);
    op->experts(r->device, b, &m->args);
    return rig_download(r, m->args.routes, (size_t)rows * r->experts.used, sizeof(pl_routed_expert));
}

/* Inputs and the router lie on a grid, so that logits are exact in any order, and often tie. With a router of
 * zeros, every row chooses alike. */
void experts_are_chosen_and_mixed(rig *r) {
    const pl_shape *s = &r->shape;
    size_t hidden = s->hidden, weights = (size_t)r->experts.count * r->experts.width * hidden;
    mixture m = {.in = rig_grid(r, s->max_rows * hidden, 2, 0.5F),
                 .up = rig_normal(r, 2 * weights, 1 / sqrt(s->hidden), s->dtype),
                 .down = rig_normal(r, weights, 0.2, s->dtype),
                 .before = rig_normal(r, s->max_rows * hidden, 1, r->activation)};
    void *in = rig_take_rows(r, hidden);
    size_t used = r->experts.used;
    m.route.epsilon = EPSILON;
    m.args = (pl_experts_args){.shape = r->experts,
                               .in = in,
                               .router = &m.route,
                               .routes = rig_take(r, s->max_rows * used, sizeof(pl_routed_expert)),
                               .up = rig_matrix(r, m.up, r->experts.count * 2 * r->experts.width, s->hidden),
                               .down = rig_matrix(r, m.down, r->experts.count * s->hidden, r->experts.width),
                               .out = rig_take_rows(r, hidden)};
    const uint32_t counts[] = {1, s->max_rows, 9, s->max_rows, 2, s->max_rows / 3, s->max_rows * 2 / 3};
    for (size_t n = 0; n < PL_COUNT(counts); n++) {
        uint32_t rows = counts[n];
        m.router = rig_grid(r, r->experts.count * hidden, 1, n == 3 ? 0 : 0.5F);
        m.route.matrix = place_router(r, m.router);
        m.args.first = n % 2 == 0;
        m.route.renormalises = n >= 2;
        rig_set_rows(r, in, m.in, rows, hidden);
        rig_set_rows(r, m.args.out, m.before, m.args.first ? 0 : rows, hidden);
        const pl_routed_expert *routes = route_and_mix(r, &m, rows);
        estimate *wanted = rig_host(r, rows * hidden, sizeof *wanted);
        for (size_t row = 0; row < rows; row++)
            mix_row(r, &m, row, routes + row * used, wanted + row * hidden);
        rig_expect(r, "out", rig_read(r, m.args.out, r->activation, rows * hidden), wanted, rows, hidden);
    }

    /* A row that is not finite stays so, and still takes real experts. */
    rig_set_rows(r, in, m.in, 1, hidden);
    const pl_routed_expert *spoilt = route_and_mix(r, &m, 2) + used;
    for (size_t n = 0; n < used; n++)
        rig_require(r, spoilt[n].expert < r->experts.count && isnan(spoilt[n].weight));
    const float *out = rig_read(r, m.args.out, r->activation, 2 * hidden);
    rig_require(r, isfinite(out[0]) && isnan(out[hidden]));
}
