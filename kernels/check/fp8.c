/* fp8.c: products that round their inputs to fp8, and the kernels before them, which may do the rounding.
 * The check rounds as they must, so the bound allows only for the sums. Scales differ widely from row to row
 * and from block to block, so that one read from the wrong place cannot pass for rounding. */
#include <math.h>

#include "common/base/size.h"
#include "common/tensor/recode.h"
#include "kernels/check/checks.h"

#define LIMIT 0.25F /* of PL_CLAMPED_SWIGLU, which many sums exceed */

typedef struct {
    pl_linear linear;
    float *weights, *bias; /* on the host */
} fp8_layer;

static const pl_fp8_scaling scalings[] = {PL_FP8_BY_ROW, PL_FP8_BY_BLOCK};

static fp8_layer draw_layer(rig *r, pl_fp8_scaling scaling, uint32_t rows, uint32_t cols, bool biased) {
    uint32_t group = scaling == PL_FP8_BY_ROW ? cols : PL_FP8_BLOCK;
    pl_matrix m = {.dtype = r->shape.dtype,
                   .rows = rows,
                   .cols = cols,
                   .coding = {.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = group},
                   .groups = (uint32_t)pl_ceil_div(cols, group),
                   .group_shift = group < cols ? PL_FP8_BLOCK_SHIFT : 31};
    pl_arrange_codes(&m, r->shape.device);
    uint8_t *codes = m.data = rig_host(r, rows / PL_CODE_LANES, pl_bytes_per_panel(&m));
    fp8_layer l = {.weights = rig_normal(r, (size_t)rows * cols, 100, PL_F32),
                   .bias = biased ? rig_normal(r, rows, 0.25, PL_F32) : NULL};
    for (size_t i = 0; i < (size_t)rows * cols; i++) {
        float *scale = pl_row_major_scales(&m) + (i % cols / group * rows + i / cols);
        if (i % cols % group == 0)
            *scale =
                ldexpf(1 + (float)rig_below(r, 100) / 100, -6 - (int)rig_below(r, 5)) / sqrtf((float)cols);
        codes[i] = pl_f32_to_fp8(l.weights[i]);
        l.weights[i] = pl_fp8_to_f32(codes[i]) * *scale;
    }
    m.data = rig_copy(r, m.data, rows / PL_CODE_LANES, pl_bytes_per_panel(&m));
    l.linear = (pl_linear){.matrix = m, .bias = rig_copy(r, l.bias, rows, sizeof *l.bias)};
    return l;
}

/* The third row is zeros, whose scale has no inverse. */
static float *draw_inputs(rig *r, size_t rows, size_t cols) {
    float *in = rig_normal(r, rows * cols, 1, PL_F32), size = 0;
    for (size_t i = 0; i < rows * cols; i++) {
        if (i % cols % PL_FP8_BLOCK == 0) size = i / cols == 2 ? 0 : ldexpf(1, 1 - (int)rig_below(r, 6));
        in[i] = ref_round(in[i] * size, r->activation);
    }
    return in;
}

static void round_group(float *to, const float *from, size_t count) {
    float largest = 0;
    for (size_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf(from[i]));
    float factor = largest > 0 ? PL_FP8_LARGEST / largest : 0;
    for (size_t i = 0; i < count; i++)
        to[i] = pl_fp8_to_f32(pl_f32_to_fp8(from[i] * factor)) * (largest / PL_FP8_LARGEST);
}

/* Fp8 tensor cores cut each term to 13 bits after the point of the running sum, and cut that sum again after
 * every 32 terms. The terms' losses have their signs, so four times the root sum of the bounds' squares is
 * seven standard deviations. The sum's losses add up. */
static estimate fp8_dot(const float *x, const float *weights, size_t cols) {
    double running = 0, peak = 0;
    for (size_t i = 0; i < cols; i++) {
        double term = (double)x[i] * weights[i];
        running += term;
        peak = PL_MAX(peak, PL_MAX(fabs(term), fabs(running)));
    }
    estimate sum = ref_dot(x, weights, cols);
    sum.slack += 0x1p-13 * peak * (4 * sqrt((double)cols) + (double)cols / 32);
    return ref_stored(sum, PL_BF16); /* in which unscaled sums are kept */
}

/* With few rows, the inputs stay as they are, and each weight may be rounded to their type. */
static estimate wide_dot(const rig *r, const float *x, const float *weights, size_t cols) {
    estimate sum = ref_dot(x, weights, cols);
    for (size_t i = 0; i < cols; i++)
        sum.slack += fabsf(x[i]) * ref_stored((estimate){weights[i], 0}, r->working).slack;
    return sum;
}

/* [rows, outputs], with the bias. Each sum may have been stored once before that. */
static estimate *products(rig *r, const fp8_layer *l, const float *in, size_t rows, size_t outputs) {
    size_t cols = l->linear.matrix.cols, group = l->linear.matrix.coding.group;
    estimate *sums = rig_host(r, rows * outputs, sizeof *sums);
    float *rounded = rig_host(r, cols, sizeof *rounded);
    for (size_t row = 0; row < rows; row++, in += cols) {
        for (size_t col = 0; col < cols; col += group)
            round_group(rounded + col, in + col, PL_MIN(group, cols - col));
        for (size_t i = 0; i < outputs; i++) {
            const float *weights = l->weights + i * cols;
            estimate sum =
                rows > PL_FP8_PRODUCT_ROWS ? fp8_dot(rounded, weights, cols) : wide_dot(r, in, weights, cols);
            sum = ref_stored(sum, r->activation);
            sums[row * outputs + i] = l->bias ? ref_add(sum, (estimate){l->bias[i], 0}) : sum;
        }
    }
    return sums;
}

static float *project(rig *r, const pl_batch *step, const fp8_layer *l, const void *in, void *out) {
    rig_set_rows(r, out, NULL, 0, r->shape.hidden);
    op->project(r->device, step, &(pl_project_args){.in = in, .matrix = l->linear.matrix, .out = out});
    return rig_read(r, out, r->activation, (size_t)step->header.count.rows * r->shape.hidden);
}

static void check_projection(rig *r, pl_fp8_scaling scaling) {
    size_t hidden = r->shape.hidden, cols = r->mlp.width;
    const fp8_layer l = draw_layer(r, scaling, r->shape.hidden, r->mlp.width, false);
    void *device_in = rig_take_rows(r, cols), *out = rig_take_rows(r, hidden);
    const uint32_t counts[] = {PL_FP8_PRODUCT_ROWS, PL_FP8_PRODUCT_ROWS + 1, 33, r->shape.max_rows};
    for (size_t n = 0; n < PL_COUNT(counts); n++) {
        uint32_t rows = PL_MIN(counts[n], r->shape.max_rows);
        float *in = draw_inputs(r, rows, cols);
        const estimate *wanted = products(r, &l, in, rows, hidden);
        /* The last row is spoilt, which must show there and nowhere else. */
        in[rows * cols - 3] = n % 2 ? NAN : INFINITY;
        rig_set_rows(r, device_in, in, rows, cols);
        const float *got = project(r, rig_prompt(r, rows), &l, device_in, out);
        rig_expect(r, "out", got, wanted, rows - 1, hidden);
        for (size_t i = (rows - 1) * hidden; i < rows * hidden; i++) rig_require(r, !isfinite(got[i]));
    }
}

static void check_added_projection(rig *r, pl_fp8_scaling scaling) {
    size_t hidden = r->shape.hidden, cols = r->mlp.width, rows = r->shape.max_rows;
    const fp8_layer l = draw_layer(r, scaling, r->shape.hidden, r->mlp.width, false);
    const float *in = draw_inputs(r, rows, cols), *before = draw_inputs(r, rows, hidden);
    const pl_project_args args = {.in = rig_take_rows(r, cols),
                                  .matrix = l.linear.matrix,
                                  .out = rig_take_rows(r, hidden),
                                  .adds = true};
    rig_set_rows(r, (void *)args.in, in, rows, cols);
    rig_set_rows(r, args.out, before, rows, hidden);
    op->project(r->device, rig_prompt(r, r->shape.max_rows), &args);
    estimate *wanted = products(r, &l, in, rows, hidden);
    for (size_t i = 0; i < rows * hidden; i++)
        wanted[i] = ref_stored(ref_add(wanted[i], (estimate){before[i], 0}), r->activation);
    rig_expect(r, "the sum", rig_read(r, args.out, r->activation, rows * hidden), wanted, rows, hidden);
}

static bool is_used(const rig *r, pl_fp8_scaling scaling) {
    return !r->shape.unused_scalings[scaling];
}

void fp8_products_multiply(rig *r) {
    for (size_t i = 0; i < PL_COUNT(scalings); i++) {
        if (!is_used(r, scalings[i])) continue;
        check_projection(r, scalings[i]);
        check_added_projection(r, scalings[i]);
    }
}

static void expect_activations(rig *r, const float *got, const estimate *sums, size_t rows,
                               pl_activation activation) {
    size_t count = rows * r->mlp.width;
    estimate *wanted = rig_host(r, count, sizeof *wanted);
    for (size_t i = 0; i < count; i++)
        wanted[i] = ref_stored(r->mlp.gated ? ref_gate(activation, LIMIT, sums[2 * i], sums[2 * i + 1])
                                            : ref_activate(activation, sums[i]),
                               r->activation);
    rig_expect(r, "the activation", got, wanted, rows, r->mlp.width);
}

/* An operation runs in three ways: knowing nothing of the next product, knowing it, and free to write only
 * what that needs. The first two are judged from the 16-bit rows between them, and the third by the second.
 */
enum { UNKNOWN, KNOWN, ALONE, WAYS };

static pl_consumer consumer_of(const fp8_layer *l, int way) {
    return (pl_consumer){.matrix = way == UNKNOWN ? NULL : &l->linear.matrix, .alone = way == ALONE};
}

/* Judges the first `outputs` of each row, and gives them. */
static const float *expect_next(rig *r, int way, const fp8_layer *l, const void *between, const float *got,
                                const float *last, size_t rows, size_t outputs) {
    if (way == ALONE) {
        rig_expect_same(r, "the product of rows that only it reads", got, last, rows, outputs);
        return got;
    }
    const float *in = rig_read(r, between, r->activation, rows * l->linear.matrix.cols);
    estimate *wanted = products(r, l, in, rows, outputs);
    for (size_t i = 0; l->bias && i < rows * outputs; i++) wanted[i] = ref_stored(wanted[i], r->activation);
    rig_expect(r, way == KNOWN ? "the product that was announced" : "the next product", got, wanted, rows,
               outputs);
    return got;
}

static void check_mlp(rig *r, pl_fp8_scaling of_up, pl_fp8_scaling of_down, pl_activation activation,
                      uint32_t rows) {
    uint32_t hidden = r->shape.hidden, width = r->mlp.width, outputs = pl_up_width(&r->mlp);
    const fp8_layer up = draw_layer(r, of_up, outputs, hidden, activation != PL_SILU);
    const fp8_layer down = draw_layer(r, of_down, hidden, width, false);
    const float *in = draw_inputs(r, rows, hidden), *last = NULL;
    const estimate *sums = products(r, &up, in, rows, outputs);
    void *device_in = rig_take_rows(r, hidden), *between = rig_take_rows(r, width),
         *out = rig_take_rows(r, hidden);
    rig_set_rows(r, device_in, in, rows, hidden);
    const pl_batch *step = rig_prompt(r, rows);
    for (int way = 0; way < WAYS; way++) {
        rig_set_rows(r, between, NULL, 0, width);
        op->expand(r->device, step,
                   &(pl_expand_args){.shape = r->mlp,
                                     .in = device_in,
                                     .weights = up.linear,
                                     .activation = activation,
                                     .out = between,
                                     .consumer = consumer_of(&down, way),
                                     .limit = LIMIT});
        last = expect_next(r, way, &down, between, project(r, step, &down, between, out), last, rows, hidden);
        if (way != ALONE)
            expect_activations(r, rig_read(r, between, r->activation, (size_t)rows * width), sums, rows,
                               activation);
    }
}

/* The two matrices may be scaled differently. */
void fp8_activations_reach_the_next_product(rig *r) {
    uint32_t kinds = r->mlp.gated ? PL_CLAMPED_SWIGLU + 1 : PL_CLAMPED_SWIGLU;
    for (uint32_t i = 0; i < 4; i++) {
        pl_fp8_scaling of_up = scalings[i / 2], of_down = scalings[i % 2];
        if (!is_used(r, of_up) || !is_used(r, of_down)) continue;
        /* A start checks the activation that nearly every model has. The last kind is always among the rest.
         */
        uint32_t kind = i == 0 ? kinds - 1 : rig_below(r, kinds);
        pl_activation activation = r->setting->codings ? PL_SILU : (pl_activation)kind;
        check_mlp(r, of_up, of_down, activation, r->shape.max_rows - i % 3);
        if (r->setting->thorough) check_mlp(r, of_up, of_down, activation, PL_FP8_PRODUCT_ROWS + i % 2);
    }
}

/* A prompt, or else rows that each begin a sequence. */
static const pl_batch *send_step(rig *r, uint32_t rows, bool prompt) {
    const uint32_t *pages = rig_shuffled(r, rows);
    rig_new_step(r);
    for (uint32_t i = 0; i < (prompt ? 1 : rows); i++) rig_add_span(r, 0, prompt ? rows : 1, pages + i);
    return rig_send_step(r);
}

static void check_attention(rig *r, pl_fp8_scaling scaling, uint32_t rows, bool prompt) {
    uint32_t hidden = r->shape.hidden, width = pl_query_width(&r->attention);
    uint32_t attended = pl_attended_width(&r->attention);
    const fp8_layer qkv = draw_layer(r, scaling, pl_qkv_width(&r->attention), hidden, true);
    const fp8_layer mix = draw_layer(r, scaling, hidden, attended, false);
    const float *delta = draw_inputs(r, rows, hidden), *last = NULL;
    pl_reduce_norm_args norm = {.delta = rig_take_rows(r, hidden),
                                .scale = 1,
                                .residual = rig_take(r, r->shape.max_rows, hidden * sizeof(float)),
                                .first = true,
                                .kind = PL_RMS_NORM,
                                .epsilon = 1e-5F,
                                .norm.gain =
                                    rig_copy(r, rig_normal(r, hidden, 1, PL_F32), hidden, sizeof(float)),
                                .out = rig_take_rows(r, hidden)};
    const pl_qkv_args cache = {.shape = r->attention,
                               .in = norm.out,
                               .weights = qkv.linear,
                               .kv = rig_kv(r, rows),
                               .query = rig_take_rows(r, width)};
    const pl_batch *step = send_step(r, rows, prompt);
    for (int way = 0; way < WAYS; way++) {
        rig_set_rows(r, norm.delta, delta, rows, hidden);
        rig_set_rows(r, norm.out, NULL, 0, hidden);
        rig_set_rows(r, cache.query, NULL, 0, width);
        norm.consumer = consumer_of(&qkv, way);
        op->reduce_norm(r->device, step, &norm);
        op->qkv(r->device, step, &cache);
        last = expect_next(r, way, &qkv, norm.out,
                           rig_read(r, cache.query, r->activation, (size_t)rows * width), last, rows, width);
    }

    void *gates = rig_take_rows(r, attended);
    rig_set_rows(r, gates, rig_normal(r, (size_t)rows * attended, 2, r->activation), rows, attended);
    pl_attend_args attend = {.shape = r->attention,
                             .query = cache.query,
                             .kv = cache.kv,
                             .scale = 0.25F,
                             .out = rig_take_rows(r, attended),
                             .gates = gates};
    for (int way = 0; way < WAYS; way++) {
        rig_set_rows(r, attend.out, NULL, 0, attended);
        attend.consumer = consumer_of(&mix, way);
        op->attend(r->device, step, &attend);
        last = expect_next(r, way, &mix, attend.out, project(r, step, &mix, attend.out, norm.delta), last,
                           rows, hidden);
    }
}

static void check_rescaled(rig *r, pl_fp8_scaling scaling, uint32_t rows) {
    uint32_t hidden = r->shape.hidden;
    const fp8_layer next = draw_layer(r, scaling, hidden, hidden, false);
    pl_rescale_args args = {.in = rig_take_rows(r, hidden),
                            .gain = rig_copy(r, rig_normal(r, hidden, 1, PL_F32), hidden, sizeof(float)),
                            .factor = 1,
                            .out = rig_take_rows(r, hidden)};
    void *out = rig_take_rows(r, hidden);
    const float *last = NULL;
    const pl_batch *step = rig_prompt(r, rows);
    rig_set_rows(r, (void *)args.in, draw_inputs(r, rows, hidden), rows, hidden);
    for (int way = 0; way < WAYS; way++) {
        rig_set_rows(r, args.out, NULL, 0, hidden);
        args.consumer = consumer_of(&next, way);
        op->rescale(r->device, step, &args);
        last =
            expect_next(r, way, &next, args.out, project(r, step, &next, args.out, out), last, rows, hidden);
    }
}

/* The step has spans of one row, and a prompt. Each begins a sequence, so every way finds the same state. */
static void check_recurrence(rig *r, pl_fp8_scaling scaling, const pl_recurrent_shape *s) {
    enum { SINGLES = 3, ROWS = PL_FP8_PRODUCT_ROWS + 2 };
    uint32_t hidden = r->shape.hidden, width = pl_recurrent_width(s), channels = pl_channels(s);
    const fp8_layer next = draw_layer(r, scaling, hidden, width, false);
    size_t taps = (size_t)channels * PL_CONVOLUTION_TAPS;
    const float *numbers = rig_copy(r, rig_normal(r, taps, 1, PL_F32), taps, sizeof(float)), *last = NULL;
    void *in = rig_take_rows(r, channels), *out = rig_take_rows(r, hidden);
    rig_set_rows(r, in, rig_normal(r, (size_t)ROWS * channels, 1, r->activation), ROWS, channels);
    const pl_columns any = {.data = in, .stride = channels};
    pl_recur_args args = {.shape = *s,
                          .queries = any,
                          .keys = any,
                          .values = any,
                          .gates = any,
                          .steps = any,
                          .strengths = any,
                          .taps = numbers,
                          .rates = numbers,
                          .logarithmic_rates = true,
                          .step_biases = numbers,
                          .skips = numbers,
                          .gains = numbers,
                          .epsilon = 1e-5F,
                          .states = {.pages = rig_take(r, SINGLES + 1, pl_state_bytes(s)),
                                     .page_count = SINGLES + 1,
                                     .pool = PL_STATE_POOL},
                          .out = rig_take_rows(r, width)};
    rig_new_step(r);
    for (uint32_t i = 0; i <= SINGLES; i++) {
        rig_add_span(r, 0, i < SINGLES ? 1 : ROWS - SINGLES, NULL);
        r->host.spans[i].state.to = i;
    }
    const pl_batch *step = rig_send_step(r);
    for (int way = 0; way < WAYS; way++) {
        rig_set_rows(r, args.out, NULL, 0, width);
        args.consumer = consumer_of(&next, way);
        op->recur(r->device, step, &args);
        last =
            expect_next(r, way, &next, args.out, project(r, step, &next, args.out, out), last, ROWS, hidden);
    }
}

void fp8_norms_and_attention_reach_the_next_product(rig *r) {
    for (size_t i = 0; i < PL_COUNT(scalings); i++) {
        if (!is_used(r, scalings[i])) continue;
        check_attention(r, scalings[i], r->shape.max_rows - 1, true);
        check_attention(r, scalings[i], r->shape.max_spans, false);
        check_rescaled(r, scalings[i], PL_FP8_PRODUCT_ROWS + 1);
        for (uint32_t n = 0; n < r->shape.recurrent_shapes; n++)
            check_recurrence(r, scalings[i], &r->shape.recurrent[n]);
    }
}
