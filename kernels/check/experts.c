/* experts.c: routing and a mixture of experts, with even routing and with the most lopsided. */
#include <math.h>

#include "common/base/size.h"
#include "kernels/check/checks.h"

#define EPSILON 0.25F
#define FP8_UNIT 0x1p-4
#define FP8_SUM_UNIT 0x1p-12 /* Hopper's fp8 tensor cores keep about 14 bits between their fp32 additions */

/* The matrices are given as their values, with columns in the order of the inputs. */
typedef struct {
    const float *in, *router, *up, *down, *before;
    pl_router route;
    pl_experts_args args;
    bool takes_fp8; /* the products may round their inputs to it */
} mixture;

static estimate routing_weight(double value) {
    return (estimate){value, 1e-5 * value}; /* exp, and a sum of some dozens */
}

/* The first product's inputs are drawn so that rounding them loses nothing. */
static estimate first_product(const mixture *m, const float *in, const float *weights, size_t count) {
    estimate sum = ref_dot(in, weights, count);
    for (size_t i = 0; m->takes_fp8 && i < count; i++) sum.slack += FP8_SUM_UNIT * fabsf(in[i] * weights[i]);
    return sum;
}

/* How far each of the second product's inputs may be rounded: to fp8, or by the CPU to 8-bit integers. */
static void find_roundings(const rig *r, const mixture *m, const estimate *inner, double *roundings) {
    bool integers = r->shape.device == PL_CPU && r->shape.dtype != PL_F32 && m->args.down.coding.bits == 4;
    double largest = 0;
    for (size_t i = 0; i < r->experts.width; i++)
        largest = fmax(largest, fabs(inner[i].value) + inner[i].slack);
    for (size_t i = 0; i < r->experts.width; i++)
        roundings[i] = m->takes_fp8 ? FP8_UNIT * fmax(fabs(inner[i].value), largest * 0x1p-6 / 448)
                       : integers   ? largest / 254
                                    : 0;
}

/* Those errors are independent, so four times the root sum of their bounds' squares is seven standard
 * deviations. */
static estimate second_product(const mixture *m, const estimate *x, const double *roundings,
                               const float *weights, size_t count) {
    estimate sum = {0, 0};
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        estimate term = ref_multiply(x[i], (estimate){weights[i], 0});
        if (m->takes_fp8) term.slack += FP8_SUM_UNIT * fabs(term.value);
        sum = ref_add(sum, term);
        squares += roundings[i] * weights[i] * roundings[i] * weights[i];
    }
    sum.slack += 4 * sqrt(squares);
    return sum;
}

static void add_expert(rig *r, const mixture *m, const float *in, pl_routed_expert route, estimate *out) {
    size_t hidden = r->shape.hidden, width = r->experts.width, expert = route.expert;
    estimate inner[256];
    double roundings[PL_COUNT(inner)];
    PL_ASSERT(width <= PL_COUNT(inner));
    for (size_t i = 0; i < width; i++) {
        const float *gate = m->up + (expert * width + i) * 2 * hidden;
        estimate activated = ref_activate(m->args.activation, first_product(m, in, gate, hidden));
        inner[i] =
            ref_stored(ref_multiply(activated, first_product(m, in, gate + hidden, hidden)), r->working);
    }
    find_roundings(r, m, inner, roundings);
    for (size_t i = 0; i < hidden; i++) {
        estimate result = second_product(m, inner, roundings, m->down + (expert * hidden + i) * width, width);
        out[i] =
            ref_add(out[i], ref_multiply(ref_stored(result, r->activation), (estimate){route.weight, 0}));
    }
}

static void expect_routes(rig *r, const mixture *m, size_t rows, const pl_routed_expert *routes) {
    size_t hidden = r->shape.hidden, count = r->experts.count, used = r->experts.used;
    ref_candidate *ranked = rig_host(r, count, sizeof *ranked);
    for (size_t row = 0; row < rows; row++, routes += used) {
        double total = 0, kept = 0;
        for (size_t e = 0; e < count; e++) {
            ranked[e] = (ref_candidate){(int32_t)e,
                                        ref_dot(m->in + row * hidden, m->router + e * hidden, hidden).value};
            total += exp(ranked[e].logit);
        }
        ref_sort(ranked, count);
        for (size_t n = 0; n < used; n++) kept += exp(ranked[n].logit) / total;
        for (size_t n = 0; n < used; n++) {
            estimate weight = routing_weight(exp(ranked[n].logit) / total /
                                             (m->route.routing.renormalises ? kept + EPSILON : 1));
            rig_expect_equal(r, routes[n].expert, ranked[n].token);
            rig_expect(r, "an expert's weight", &routes[n].weight, &weight, 1, 1);
        }
    }
}

static const pl_routed_expert *read_routes(rig *r, const mixture *m, size_t rows) {
    return rig_download(r, m->args.routes, rows * r->experts.used, sizeof(pl_routed_expert));
}

/* Checks the routes if they were chosen, and then what their experts made. */
static void expect_mixture(rig *r, const mixture *m, size_t rows) {
    size_t hidden = r->shape.hidden, used = r->experts.used;
    const pl_routed_expert *routes = read_routes(r, m, rows);
    if (m->args.router) expect_routes(r, m, rows, routes);
    estimate *wanted = rig_host(r, rows * hidden, sizeof *wanted);
    for (size_t i = 0; !m->args.first && i < rows * hidden; i++) wanted[i].value = m->before[i];
    for (size_t i = 0; i < rows * used; i++)
        add_expert(r, m, m->in + i / used * hidden, routes[i], wanted + i / used * hidden);
    for (size_t i = 0; i < rows * hidden; i++) wanted[i] = ref_stored(wanted[i], r->activation);
    rig_expect(r, "out", rig_read(r, m->args.out, r->activation, rows * hidden), wanted, rows, hidden);
}

static void set_rows(rig *r, const mixture *m, uint32_t rows) {
    rig_set_rows(r, (void *)m->args.in, m->in, rows, r->shape.hidden);
    rig_set_rows(r, m->args.out, m->before, m->args.first ? 0 : rows, r->shape.hidden);
}

static void check_rows(rig *r, mixture *m, uint32_t rows) {
    m->takes_fp8 = r->shape.gpu.fp8_products && rows > PL_FP8_PRODUCT_ROWS &&
                   pl_fp8_scaling_of(&m->args.up) != PL_FP8_NEVER;
    set_rows(r, m, rows);
    op->experts(r->device, rig_prompt(r, rows), &m->args);
    expect_mixture(r, m, rows);
}

/* A row that is not finite stays so, still takes real experts, and leaves those before it alone. */
static void check_spoilt_row(rig *r, const mixture *m, uint32_t row) {
    size_t hidden = r->shape.hidden, used = r->experts.used;
    set_rows(r, m, row);
    op->experts(r->device, rig_prompt(r, row + 1), &m->args);
    const pl_routed_expert *spoilt = read_routes(r, m, row + 1) + row * used;
    for (size_t n = 0; n < used; n++)
        rig_require(r, spoilt[n].expert < r->experts.count && isnan(spoilt[n].weight));
    const float *out = rig_read(r, m->args.out, r->activation, (row + 1) * hidden);
    for (size_t i = 0; i < (row + 1) * hidden; i++)
        rig_require(r, i < row * hidden ? isfinite(out[i]) : isnan(out[i]));
}

static void set_router(rig *r, mixture *m, const float *values) {
    const pl_shape *s = &r->shape;
    pl_matrix *to = &m->route.matrix;
    *to = (pl_matrix){
        .dtype = PL_F32, .rows = (uint32_t)pl_round_up(r->experts.count, PL_MATRIX_UNIT), .cols = s->hidden};
    to->data = rig_take(r, to->rows, to->cols * sizeof(float));
    op->fill(r->device, to->data, 0, sizeof(float) * to->rows * to->cols);
    op->place_matrix(r->device, to,
                     &(pl_piece){.host_data = values,
                                 .dtype = PL_F32,
                                 .row_stride = s->hidden,
                                 .col_stride = 1,
                                 .rows = r->experts.count,
                                 .cols = s->hidden,
                                 .row_step = 1});
    m->router = values;
}

/* Inputs and the router lie on a grid, so that logits are exact in any order, and often tie. */
static void draw_router(rig *r, mixture *m, float step) {
    set_router(r, m, rig_grid(r, (size_t)r->experts.count * r->shape.hidden, 1, step));
}

/* It still lacks its matrices. */
static void start_mixture(rig *r, mixture *m) {
    const pl_shape *s = &r->shape;
    size_t elements = (size_t)s->max_rows * s->hidden, slots = (size_t)s->max_rows * r->experts.used;
    *m = (mixture){.in = rig_grid(r, elements, 2, 0.5F),
                   .before = rig_normal(r, elements, 1, r->activation),
                   .route.routing.epsilon = EPSILON,
                   .args = {.shape = r->experts, .router = &m->route, .first = true}};
    m->args.in = rig_take_rows(r, s->hidden);
    m->args.routes = rig_take(r, slots, sizeof(pl_routed_expert));
    m->args.out = rig_take_rows(r, s->hidden);
}

static void start_dense_mixture(rig *r, mixture *m) {
    const pl_shape *s = &r->shape;
    size_t weights = (size_t)r->experts.count * r->experts.width * s->hidden;
    start_mixture(r, m);
    m->up = rig_normal(r, 2 * weights, 1 / sqrt(s->hidden), s->dtype);
    m->down = rig_normal(r, weights, 0.2, s->dtype);
    m->args.up = rig_matrix(r, m->up, r->experts.count * 2 * r->experts.width, s->hidden);
    m->args.down = rig_matrix(r, m->down, r->experts.count * s->hidden, r->experts.width);
}

/* With a router of zeros, every row chooses alike, and the other experts are empty. */
void experts_are_chosen_and_mixed(rig *r) {
    uint32_t most = r->shape.max_rows;
    const uint32_t counts[] = {1, most, 9, most, 2, most / 3, most * 2 / 3};
    mixture m;
    start_dense_mixture(r, &m);
    for (size_t n = 0; n < PL_COUNT(counts); n++) {
        draw_router(r, &m, n == 3 ? 0 : 0.5F);
        m.args.first = n % 2 == 0;
        m.route.routing.renormalises = n >= 2;
        check_rows(r, &m, counts[n]);
    }
    check_spoilt_row(r, &m, 1);
}

/* Most rows take the last experts, so that the first have few slots or none. */
void experts_follow_given_routes(rig *r) {
    uint32_t count = r->experts.count, used = r->experts.used, rows = r->shape.max_rows;
    mixture m;
    start_dense_mixture(r, &m);
    m.args.router = NULL;
    pl_routed_expert *routes = rig_host(r, (size_t)rows * used, sizeof *routes);
    for (uint32_t row = 0; row < rows; row++) {
        uint32_t first = row % 5 == 1 ? rig_below(r, count) : count - used;
        for (uint32_t n = 0; n < used; n++)
            routes[row * used + n] = (pl_routed_expert){(first + n) % count, (float)rig_below(r, 8) / 4};
    }
    rig_upload(r, m.args.routes, routes, sizeof *routes * rows * used);
    check_rows(r, &m, 3);
    check_rows(r, &m, rows);
    rig_expect_bytes(r, "the routes", read_routes(r, &m, rows), routes, sizeof *routes * rows * used);
}

/* Each row picks out one column of the router, in which the experts differ only in the last bits of fp32. */
void the_router_keeps_all_of_its_bits(rig *r) {
    size_t hidden = r->shape.hidden, rows = r->shape.max_rows;
    mixture m;
    start_dense_mixture(r, &m);
    float *in = rig_host(r, rows * hidden, sizeof *in);
    float *router = rig_host(r, r->experts.count * hidden, sizeof *router);
    for (size_t row = 0; row < rows; row++) in[row * hidden + rig_below(r, r->shape.hidden)] = 1;
    for (size_t col = 0; col < hidden; col++) {
        uint32_t mantissa = (1U << 23) + rig_below(r, (1U << 23) - 4);
        float unit = ldexpf(col % 2 ? -1 : 1, -21 - (int)rig_below(r, 16));
        for (size_t e = 0; e < r->experts.count; e++)
            router[e * hidden + col] = (float)(mantissa + rig_below(r, 4)) * unit;
    }
    m.in = in;
    set_router(r, &m, router);
    check_rows(r, &m, r->shape.max_rows);
}

typedef struct {
    rig *rig;
    const mixture *mixture;
} recording;

static void ask_for_experts(void *context) {
    const recording *step = context;
    op->experts(step->rig->device, &step->rig->batch, &step->mixture->args);
}

/* The row that pads the recorded step holds NaN, which any expert would pass on. */
void padding_rows_take_no_experts(rig *r) {
    uint32_t rows = r->shape.max_spans - 1;
    mixture m;
    start_dense_mixture(r, &m);
    draw_router(r, &m, 0.5F);
    pl_status st = {0};
    rig_must(r, op->record(r->device, &r->batch, 1, ask_for_experts, &(recording){r, &m}, &st), &st);
    /* Recording belongs to the start, and these graphs are not the size of their stand-ins. */
    rig_must(r, op->free_bytes(r->device, &r->free_bytes_at_start, &st), &st);
    set_rows(r, &m, rows);
    rig_new_step(r);
    for (uint32_t span = 0; span < rows; span++) {
        rig_add_span(r, 0, 1, NULL);
        rig_add_sampler(r, span);
    }
    rig_require(r, op->replay(r->device, rig_send_step(r)));
    expect_mixture(r, &m, rows);
    size_t live = (size_t)rows * r->shape.hidden;
    const float *padding = rig_read(r, m.args.out, r->activation, live + r->shape.hidden) + live;
    for (size_t i = 0; i < r->shape.hidden; i++) rig_require(r, padding[i] == 0);
}

/* Each of the stacked matrices has an order of its own, as GPTQ's act-order gives them. */
static void draw_orders(rig *r, pl_matrix *m, uint32_t stacked) {
    m->order = rig_host(r, (size_t)stacked * m->cols, sizeof *m->order);
    m->group_ids = rig_host(r, (size_t)stacked * m->cols, sizeof *m->group_ids);
    for (size_t i = 0; i < stacked; i++)
        memcpy(m->order + i * m->cols, rig_shuffled(r, m->cols), m->cols * sizeof *m->order);
    for (size_t i = 0; i < (size_t)stacked * m->cols; i++)
        m->group_ids[i] = (uint16_t)(i % m->cols / m->coding.group);
}

/* Scales are powers of two that differ widely, so that weights are exact in any type, and a scale from the
 * wrong row or group shows. No weight is above 1. */
static void draw_codes(rig *r, const pl_matrix *m) {
    bool fp8 = m->coding.form == PL_FLOAT8;
    uint8_t *bytes = m->data;
    for (size_t i = 0; i < m->rows / PL_CODE_LANES * pl_bytes_per_panel(m); i++)
        bytes[i] = (uint8_t)(fp8 ? rig_below(r, 2) << 7 | (0x60 + rig_below(r, 0x1F)) : rig_below(r, 256));
    for (uint32_t row = 0; row < m->rows; row++)
        for (uint32_t group = 0; group < m->groups; group++)
            pl_dtype_store(pl_scale_place(m, row, group), (pl_dtype)m->coding.scale_dtype, 0,
                           ldexpf(1, (fp8 ? -9 : -3) - (int)rig_below(r, 4)));
}

static pl_matrix draw_coded(rig *r, pl_coding coding, uint32_t stacked, uint32_t rows, uint32_t cols,
                            const float **values) {
    pl_matrix m = {.dtype = r->shape.dtype,
                   .rows = stacked * rows,
                   .cols = cols,
                   .coding = coding,
                   .groups = (uint32_t)pl_ceil_div(cols, coding.group),
                   .group_shift = cols <= coding.group ? 31 : (uint32_t)__builtin_ctz(coding.group)};
    pl_arrange_codes(&m, r->shape.device);
    m.data = rig_host(r, m.rows / PL_CODE_LANES, pl_bytes_per_panel(&m));
    draw_codes(r, &m);
    if (coding.reordered) draw_orders(r, &m, stacked);
    float *weights = rig_host(r, (size_t)m.rows * cols, sizeof *weights);
    for (uint32_t row = 0; row < m.rows; row++) {
        const uint32_t *order = pl_with_tables_of(m, row / rows).order;
        for (uint32_t col = 0; col < cols; col++)
            weights[(size_t)row * cols + (order ? order[col] : col)] =
                pl_decode(coding, pl_load_factors(&m, row, pl_group_of_column(&m, col)),
                          pl_code_in(pl_load_codes(&m, row, col / 8 * 8), col % 8));
    }
    *values = weights;
    m.data = rig_copy(r, m.data, m.rows / PL_CODE_LANES, pl_bytes_per_panel(&m));
    m.group_ids = rig_copy(r, m.group_ids, (size_t)stacked * cols, sizeof *m.group_ids);
    m.order = rig_copy(r, m.order, (size_t)stacked * cols, sizeof *m.order);
    return m;
}

/* All that share a scale have one magnitude or are 0, so that rounding to 8 bits loses nothing. The
 * magnitudes differ from row to row, and if `by_blocks` from block to block. */
static const float *draw_exact_inputs(rig *r, bool by_blocks) {
    size_t hidden = r->shape.hidden;
    float *in = rig_grid(r, r->shape.max_rows * hidden, 1, 1);
    for (size_t i = 0; i < r->shape.max_rows * hidden; i++)
        in[i] = ldexpf(in[i], -(int)((i / hidden + (by_blocks ? 2 * (i % hidden / PL_FP8_BLOCK) : 0)) % 3));
    return in;
}

/* The router is quantised too, as some checkpoints have it. */
static void check_coding(rig *r, pl_coding coding) {
    const pl_experts_shape *s = &r->experts;
    uint32_t hidden = r->shape.hidden;
    mixture m;
    start_mixture(r, &m);
    m.in = draw_exact_inputs(r, coding.group == PL_FP8_BLOCK);
    m.route.matrix =
        draw_coded(r, coding, 1, (uint32_t)pl_round_up(s->count, PL_MATRIX_UNIT), hidden, &m.router);
    m.args.up = draw_coded(r, coding, s->count, 2 * s->width, hidden, &m.up);
    m.args.down = draw_coded(r, coding, s->count, hidden, s->width, &m.down);
    const uint32_t counts[] = {1 + rig_below(r, PL_FP8_PRODUCT_ROWS), PL_FP8_PRODUCT_ROWS + 1,
                               r->shape.max_rows};
    for (size_t n = 0; n < PL_COUNT(counts); n++) check_rows(r, &m, counts[n]);
    if (coding.form == PL_FLOAT8) check_spoilt_row(r, &m, PL_FP8_PRODUCT_ROWS + 1);
}

void quantised_experts_are_mixed(rig *r) {
    check_coding(r, (pl_coding){.bits = 4, .form = PL_CENTRED, .scale_dtype = PL_F16, .group = 32});
    check_coding(
        r, (pl_coding){.bits = 4, .form = PL_CENTRED, .scale_dtype = PL_F16, .reordered = true, .group = 32});
}

void fp8_experts_are_mixed(rig *r) {
    check_coding(r, (pl_coding){.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = PL_FP8_BLOCK});
    check_coding(r, (pl_coding){.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = 1024});
}
