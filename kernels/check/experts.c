/* experts.c: routing and a mixture of experts, with even routing and with the most lopsided. */
#include <math.h>

#include "common/base/size.h"
#include "kernels/check/checks.h"
#include "kernels/check/routes.h"

#define EPSILON 0.25F
#define LIMIT 0.75F /* of PL_CLAMPED_SWIGLU, which many sums exceed */
#define FP8_UNIT 0x1p-4
#define FP8_SUM_UNIT 0x1p-12 /* Hopper's fp8 tensor cores keep about 14 bits between their fp32 additions */

/* The matrices are given as their values, with columns in the order of the inputs. */
typedef struct {
    const float *in, *up, *down, *up_bias, *down_bias, *before;
    host_router router;
    pl_router route;
    pl_experts_args args;
    bool takes_fp8; /* the products may round their inputs to it */
} mixture;

static size_t size_of(const rig *r) {
    return pl_expert_size(&r->experts, r->shape.hidden);
}

/* The first product's inputs are drawn so that rounding them loses nothing. */
static estimate first_product(const rig *r, const mixture *m, const float *in, size_t output) {
    size_t count = size_of(r);
    const float *weights = m->up + output * count;
    estimate sum = ref_dot(in, weights, count);
    for (size_t i = 0; m->takes_fp8 && i < count; i++) sum.slack += FP8_SUM_UNIT * fabsf(in[i] * weights[i]);
    return m->up_bias ? ref_add(sum, (estimate){m->up_bias[output], 0}) : sum;
}

static bool takes_integers(const rig *r, const pl_matrix *m) {
    return r->shape.device == PL_CPU && r->shape.dtype != PL_F32 && m->coding.bits == 4;
}

/* How far each of the second product's inputs may be rounded: to fp8, or by the CPU to 8-bit integers. */
static void find_roundings(const rig *r, const mixture *m, const estimate *inner, double *roundings) {
    bool integers = takes_integers(r, &m->args.down);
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
    size_t size = size_of(r), width = r->experts.width, expert = route.expert;
    estimate inner[256];
    double roundings[PL_COUNT(inner)];
    PL_ASSERT(width <= PL_COUNT(inner));
    for (size_t i = 0, output = expert * width; i < width; i++, output++) {
        estimate activated =
            r->experts.ungated
                ? ref_activate(m->args.activation, first_product(r, m, in, output))
                : ref_gate(m->args.activation, m->args.limit, first_product(r, m, in, 2 * output),
                           first_product(r, m, in, 2 * output + 1));
        inner[i] = ref_stored(activated, r->working);
    }
    find_roundings(r, m, inner, roundings);
    for (size_t i = 0, output = expert * size; i < size; i++, output++) {
        estimate result = second_product(m, inner, roundings, m->down + output * width, width);
        if (m->down_bias) result = ref_add(result, (estimate){m->down_bias[output], 0});
        out[i] =
            ref_add(out[i], ref_multiply(ref_stored(result, r->activation), (estimate){route.weight, 0}));
    }
}

static const pl_routed_expert *read_routes(rig *r, const mixture *m, size_t rows) {
    return rig_download(r, m->args.routes, rows * r->experts.used, sizeof(pl_routed_expert));
}

/* Checks the routes if they were chosen, and then what their experts made. */
static void expect_mixture(rig *r, const mixture *m, size_t rows) {
    size_t size = size_of(r), used = r->experts.used;
    const pl_routed_expert *routes = read_routes(r, m, rows);
    if (m->args.router) expect_routes(r, &m->router, rows, routes);
    estimate *wanted = rig_host(r, rows * size, sizeof *wanted);
    for (size_t row = 0; !m->args.first && row < rows; row++) {
        const estimate weight = shared_weight(r, &m->router, row);
        for (size_t i = row * size; i < (row + 1) * size; i++)
            wanted[i] = ref_multiply((estimate){m->before[i], 0}, weight);
    }
    for (size_t i = 0; i < rows * used && r->experts.width > 0; i++)
        add_expert(r, m, m->in + i / used * size, routes[i], wanted + i / used * size);
    for (size_t i = 0; i < rows * size; i++) wanted[i] = ref_stored(wanted[i], r->activation);
    rig_expect(r, "out", rig_read(r, m->args.out, r->activation, rows * size), wanted, rows, size);
}

static void set_rows(rig *r, const mixture *m, uint32_t rows) {
    rig_set_rows(r, (void *)m->args.in, m->in, rows, size_of(r));
    if (m->route.in) rig_set_rows(r, (void *)m->route.in, m->router.in, rows, r->shape.hidden);
    rig_set_rows(r, m->args.out, m->before, m->args.first ? 0 : rows, size_of(r));
}

static void set_routing(mixture *m, pl_routing routing) {
    m->router.routing = m->route.routing = routing;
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
    size_t size = size_of(r), used = r->experts.used;
    set_rows(r, m, row);
    op->experts(r->device, rig_prompt(r, row + 1), &m->args);
    const pl_routed_expert *spoilt = read_routes(r, m, row + 1) + row * used;
    for (size_t n = 0; n < used; n++)
        rig_require(r, spoilt[n].expert < r->experts.count && isnan(spoilt[n].weight));
    const float *out = rig_read(r, m->args.out, r->activation, (row + 1) * size);
    for (size_t i = 0; i < (row + 1) * size; i++)
        rig_require(r, i < row * size ? isfinite(out[i]) : isnan(out[i]));
}

static void place_rows(rig *r, const pl_matrix *to, const float *values, uint32_t first_row, uint32_t rows) {
    op->place_matrix(r->device, to,
                     &(pl_piece){.host_data = values,
                                 .dtype = PL_F32,
                                 .row_stride = to->cols,
                                 .col_stride = 1,
                                 .rows = rows,
                                 .cols = to->cols,
                                 .first_row = first_row,
                                 .row_step = 1});
}

static uint32_t padded_count(const rig *r) {
    return (uint32_t)pl_round_up(r->experts.count, PL_MATRIX_UNIT);
}

static void set_router(rig *r, mixture *m, const float *values) {
    pl_matrix *to = &m->route.matrix;
    m->route.gates_shared = m->router.shared_gate;
    *to = (pl_matrix){.dtype = PL_F32,
                      .rows = padded_count(r) + (m->route.gates_shared ? PL_MATRIX_UNIT : 0),
                      .cols = r->shape.hidden};
    to->data = rig_take(r, to->rows, to->cols * sizeof(float));
    op->fill(r->device, to->data, 0, sizeof(float) * to->rows * to->cols);
    place_rows(r, to, values, 0, r->experts.count);
    if (m->route.gates_shared) place_rows(r, to, m->router.shared_gate, padded_count(r), 1);
    m->router.weights = values;
}

/* Inputs and the router lie on a grid, so that logits are exact in any order, and often tie. */
static void draw_router(rig *r, mixture *m, float step) {
    set_router(r, m, rig_grid(r, (size_t)r->experts.count * r->shape.hidden, 1, step));
}

static void give_router_own_inputs(rig *r, mixture *m) {
    m->router.in = rig_grid(r, (size_t)r->shape.max_rows * r->shape.hidden, 1, 1);
    m->route.in = rig_take_rows(r, r->shape.hidden);
}

static void set_inputs(mixture *m, const float *in) {
    m->in = in;
    if (!m->route.in) m->router.in = in;
}

/* It still lacks its matrices. */
static void start_mixture(rig *r, mixture *m) {
    size_t rows = r->shape.max_rows, size = size_of(r);
    *m = (mixture){.args = {.shape = r->experts,
                            .router = &m->route,
                            .activation = r->experts.ungated ? PL_SQUARED_RELU : PL_SILU,
                            .first = true,
                            .limit = LIMIT}};
    if (r->experts.latent) give_router_own_inputs(r, m);
    set_inputs(m, rig_grid(r, rows * size, 2, 0.5F));
    m->before = rig_normal(r, rows * size, 1, r->activation);
    m->args.in = rig_take_rows(r, size);
    m->args.routes = rig_take(r, rows * r->experts.used, sizeof(pl_routed_expert));
    m->args.out = rig_take_rows(r, size);
}

static void start_dense_mixture(rig *r, mixture *m) {
    const pl_experts_shape *s = &r->experts;
    uint32_t size = (uint32_t)size_of(r), up_rows = s->count * pl_expert_up_width(s);
    start_mixture(r, m);
    if (s->width == 0) return;
    m->up = rig_normal(r, (size_t)up_rows * size, 1 / sqrt(size), r->shape.dtype);
    m->down = rig_normal(r, (size_t)s->count * size * s->width, 0.2, r->shape.dtype);
    m->args.up = rig_matrix(r, m->up, up_rows, size);
    m->args.down = rig_matrix(r, m->down, s->count * size, s->width);
}

/* Draws a vector for the host, and returns the device's copy. */
static const float *draw_vector(rig *r, const float **host, size_t count, double deviation) {
    *host = rig_normal(r, count, deviation, PL_F32);
    return rig_copy(r, *host, count, sizeof(float));
}

/* Biases everywhere, and with a gate the clamped activation. */
static void add_biases(rig *r, mixture *m) {
    const pl_experts_shape *s = &r->experts;
    m->route.bias = draw_vector(r, &m->router.bias, padded_count(r), 1);
    m->args.up_bias = draw_vector(r, &m->up_bias, (size_t)s->count * pl_expert_up_width(s), 0.5);
    m->args.down_bias = draw_vector(r, &m->down_bias, s->count * size_of(r), 1);
    if (!s->ungated) m->args.activation = PL_CLAMPED_SWIGLU;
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
        set_routing(&m, (pl_routing){.renormalises = n >= 2, .epsilon = EPSILON});
        check_rows(r, &m, counts[n]);
    }
    check_spoilt_row(r, &m, 1);
}

/* The most groups, up to 8, that divide the experts, of which a row keeps as few as it can, or one more. */
static pl_routing with_groups(rig *r, pl_routing routing) {
    const pl_experts_shape *s = &r->experts;
    routing.groups = PL_MAX(PL_MIN(s->count / 2, 8U), 1U);
    while (s->count % routing.groups != 0) routing.groups--;
    uint32_t fewest = (uint32_t)pl_ceil_div(s->used, s->count / routing.groups);
    routing.groups_used = fewest + (fewest + 1 < routing.groups ? rig_below(r, 2) : 0);
    return routing;
}

typedef enum { SIGMOID, GROUPS, TIED_GROUPS, BIASES, OWN_INPUTS, GATED_SHARED, VARIANTS } variant;

/* The router's step keeps logits within a few units, where a sigmoid still tells them apart. */
static void vary(rig *r, mixture *m, variant v) {
    const pl_routing renormalised = {.renormalises = true, .epsilon = EPSILON};
    float step = ldexpf(1, -ilogb(r->shape.hidden) / 2 + 1);
    set_routing(m, renormalised);
    m->args.first = v % 2 == 0;
    if (v == SIGMOID || v == GROUPS)
        m->route.choice_biases = draw_vector(r, &m->router.choice_biases, padded_count(r), 0.2);
    if (v == SIGMOID) set_routing(m, (pl_routing){.sigmoid = true, .factor = 2.5F});
    if (v == GROUPS)
        set_routing(m, with_groups(r, (pl_routing){.sigmoid = true, .renormalises = true, .factor = 0.75F}));
    if (v == TIED_GROUPS) set_routing(m, with_groups(r, renormalised));
    if (v == BIASES) add_biases(r, m);
    if (v == OWN_INPUTS) {
        give_router_own_inputs(r, m);
        m->route.expert_scales = draw_vector(r, &m->router.expert_scales, padded_count(r), 1);
        if (!r->experts.ungated) m->args.activation = PL_GELU_TANH;
    }
    if (v == GATED_SHARED) m->router.shared_gate = rig_grid(r, r->shape.hidden, 1, step);
    draw_router(r, m, v == TIED_GROUPS ? 0 : step);
}

void experts_are_routed_in_every_way(rig *r) {
    mixture plain;
    start_dense_mixture(r, &plain);
    for (variant v = 0; v < VARIANTS; v++) {
        mixture m = plain;
        m.args.router = &m.route;
        vary(r, &m, v);
        check_rows(r, &m, 1 + v);
        if (v != TIED_GROUPS) check_rows(r, &m, r->shape.max_rows - v);
        if (v == GROUPS && r->experts.width > 0) check_spoilt_row(r, &m, 1);
    }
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
    set_inputs(&m, in);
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
    for (uint32_t row = 0; row < m->rows; row++) {
        if (m->coding.form == PL_ROW_SCALED) *pl_row_scale_place(m, row) = ldexpf(1, -(int)rig_below(r, 2));
        for (uint32_t group = 0; group < m->groups; group++)
            pl_store_scale(m, row, group, ldexpf(1, (fp8 ? -9 : -3) - (int)rig_below(r, 4)));
    }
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
    size_t size = size_of(r);
    float *in = rig_grid(r, r->shape.max_rows * size, 1, 1);
    for (size_t i = 0; i < r->shape.max_rows * size; i++)
        in[i] = ldexpf(in[i], -(int)((i / size + (by_blocks ? 2 * (i % size / PL_FP8_BLOCK) : 0)) % 3));
    return in;
}

/* The router is quantised too, as some checkpoints have it. */
static void check_coding(rig *r, pl_coding coding) {
    const pl_experts_shape *s = &r->experts;
    uint32_t size = (uint32_t)size_of(r);
    mixture m;
    start_mixture(r, &m);
    set_inputs(&m, draw_exact_inputs(r, coding.group == PL_FP8_BLOCK));
    m.route.matrix = draw_coded(r, coding, 1, padded_count(r), r->shape.hidden, &m.router.weights);
    m.router.rounds_logits = takes_integers(r, &m.route.matrix);
    m.args.up = draw_coded(r, coding, s->count, pl_expert_up_width(s), size, &m.up);
    m.args.down = draw_coded(r, coding, s->count, size, s->width, &m.down);
    const uint32_t counts[] = {1 + rig_below(r, PL_FP8_PRODUCT_ROWS), PL_FP8_PRODUCT_ROWS + 1,
                               r->shape.max_rows};
    for (size_t n = 0; n < PL_COUNT(counts); n++) check_rows(r, &m, counts[n]);
    add_biases(r, &m);
    check_rows(r, &m, PL_FP8_PRODUCT_ROWS + 3);
    if (coding.form == PL_FLOAT8) check_spoilt_row(r, &m, PL_FP8_PRODUCT_ROWS + 1);
}

void quantised_experts_are_mixed(rig *r) {
    check_coding(r, (pl_coding){.bits = 4, .form = PL_CENTRED, .scale_dtype = PL_F16, .group = 32});
    check_coding(
        r, (pl_coding){.bits = 4, .form = PL_CENTRED, .scale_dtype = PL_F16, .reordered = true, .group = 32});
}

/* MXFP4 and NVFP4. */
void fp4_experts_are_mixed(rig *r) {
    check_coding(
        r, (pl_coding){
               .bits = 4, .form = PL_CENTRED, .table = PL_E2M1_TABLE, .scale_dtype = PL_E8M0, .group = 32});
    check_coding(
        r,
        (pl_coding){
            .bits = 4, .form = PL_ROW_SCALED, .table = PL_E2M1_TABLE, .scale_dtype = PL_E4M3, .group = 16});
}

void fp8_experts_are_mixed(rig *r) {
    check_coding(r, (pl_coding){.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = PL_FP8_BLOCK});
    check_coding(r, (pl_coding){.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = 1024});
}
