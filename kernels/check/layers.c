/* layers.c: the operations that treat each row alone. */
#include <math.h>

#include "common/base/size.h"
#include "kernels/check/checks.h"

#define EPSILON 1e-5F
#define LIMIT 1.25F /* of PL_CLAMPED_SWIGLU, which many sums exceed */

void embed_finds_tokens_and_positions(rig *r) {
    enum { PAGES = 40, POSITIONS = PAGES * PL_PAGE_TOKENS };
    const pl_shape *s = &r->shape;
    size_t hidden = s->hidden;
    const float *tokens = rig_normal(r, s->vocab * hidden, 1, s->dtype);
    const float *positions = rig_normal(r, POSITIONS * hidden, 1, s->dtype);
    pl_embed_args args = {.tokens =
                              rig_matrix(r, tokens + s->vocab_first * hidden, s->vocab_count, s->hidden),
                          .page_tokens = rig_take(r, POSITIONS, sizeof(int32_t)),
                          .out = rig_take_rows(r, hidden)};
    uint32_t pages[PAGES];
    for (uint32_t i = 0; i < PAGES; i++) pages[i] = i * 7 % PAGES;
    const pl_score sampled[] = {{.token = (int32_t)s->vocab - 1}, {.token = PL_NO_TOKEN}};
    rig_upload(r, r->batch.sampled, sampled, sizeof sampled);

    for (int with_positions = 0; with_positions < 2; with_positions++) {
        if (with_positions) args.positions = rig_matrix(r, positions, POSITIONS, s->hidden);
        uint32_t rows = s->max_rows - (uint32_t)with_positions, first = POSITIONS - rows;
        rig_new_step(r);
        rig_add_span(r, first, rows, pages);
        int32_t *ids = rig_host(r, rows, sizeof *ids);
        for (uint32_t i = 0; i < rows; i++) {
            ids[i] = i == 0 ? sampled[0].token : i == 1 ? 0 : (int32_t)rig_below(r, s->vocab);
            r->host.rows[PL_MAIN_POOL][i].token = i < PL_COUNT(sampled) ? PL_PENDING_TOKEN(i) : ids[i];
        }
        op->fill(r->device, args.page_tokens, 0xFF, POSITIONS * sizeof(int32_t));
        op->embed(r->device, rig_send_step(r), &args);

        estimate *wanted = rig_host(r, rows * hidden, sizeof *wanted);
        int32_t recorded[POSITIONS];
        memset(recorded, 0xFF, sizeof recorded);
        for (size_t i = 0; i < rows; i++) {
            bool own = (uint32_t)ids[i] - s->vocab_first < s->vocab_count;
            for (size_t j = 0; j < hidden; j++) {
                estimate x = {own ? tokens[ids[i] * hidden + j] : 0, 0};
                if (with_positions)
                    x = ref_stored(ref_add(x, (estimate){positions[(first + i) * hidden + j], 0}),
                                   r->activation);
                wanted[i * hidden + j] = x;
            }
            recorded[(size_t)r->host.rows[PL_MAIN_POOL][i].page * PL_PAGE_TOKENS +
                     (first + i) % PL_PAGE_TOKENS] = ids[i];
        }
        rig_expect(r, "out", rig_read(r, args.out, r->activation, rows * hidden), wanted, rows, hidden);
        rig_expect_bytes(r, "the tokens beside the KV", rig_download(r, args.page_tokens, 1, sizeof recorded),
                         recorded, sizeof recorded);
    }
}

void angles_hold_at_far_positions(rig *r) {
    uint32_t pairs = r->attention.head_stride / 2 - 3, rows = r->shape.max_rows;
    size_t width = (size_t)2 * pairs;
    float *frequencies = rig_host(r, pairs, sizeof *frequencies);
    for (uint32_t i = 0; i < pairs; i++) frequencies[i] = (float)pow(500000, -(double)i / pairs);
    pl_angles_args args = {.frequencies = rig_copy(r, frequencies, pairs, sizeof(float)),
                           .pairs = pairs,
                           .angles = rig_take(r, rows * width, sizeof(float)),
                           .magnitude = 1};
    const uint32_t starts[] = {0, 131000, 10000000};
    for (size_t n = 0; n < PL_COUNT(starts); n++) {
        rig_new_step(r);
        rig_add_span(r, starts[n], rows, NULL);
        op->angles(r->device, rig_send_step(r), &args);
        estimate *wanted = rig_host(r, rows * width, sizeof *wanted);
        for (uint32_t row = 0; row < rows; row++)
            for (size_t i = 0; i < width; i++) {
                double angle = (float)(starts[n] + row) * frequencies[i / 2];
                wanted[row * width + i] = (estimate){i % 2 ? sin(angle) : cos(angle), 1e-6};
            }
        rig_expect(r, "angles", rig_read(r, args.angles, PL_F32, rows * width), wanted, rows, width);
    }
}

typedef struct {
    uint32_t rows;
    pl_norm_kind kind;
    const float *deltas;   /* [ranks, rows, hidden] */
    const float *residual; /* or NULL, for the first */
    bool biased;
} norm_case;

static void check_reduce_norm(rig *r, const norm_case *c) {
    size_t hidden = r->shape.hidden, count = c->rows * hidden;
    const float *gain = rig_normal(r, hidden, 1, PL_F32);
    const float *bias = c->biased ? rig_normal(r, hidden, 1, PL_F32) : NULL;
    const float *shift = c->biased ? rig_normal(r, hidden, 1, PL_F32) : NULL;
    pl_reduce_norm_args args = {
        .delta = rig_take_rows(r, hidden),
        .scale = 1,
        .bias = rig_copy(r, bias, hidden, sizeof(float)),
        .residual = rig_take(r, r->shape.max_rows * hidden, sizeof(float)),
        .first = !c->residual,
        .kind = c->kind,
        .epsilon = EPSILON,
        .norm = {rig_copy(r, gain, hidden, sizeof(float)), rig_copy(r, shift, hidden, sizeof(float))},
        .out = rig_take_rows(r, hidden)};
    rig_set_rows(r, args.delta, c->deltas + r->rank * count, c->rows, hidden);
    if (c->residual) rig_write(r, args.residual, PL_F32, c->residual, count);
    op->reduce_norm(r->device, rig_prompt(r, c->rows), &args);

    estimate *wanted = rig_host(r, count, sizeof *wanted);
    for (size_t i = 0; i < count; i++) {
        estimate sum = {0, 0}, magnitudes = {0, 0};
        for (size_t rank = 0; rank < r->shape.ranks; rank++) {
            sum.value += c->deltas[rank * count + i];
            magnitudes.value += fabsf(c->deltas[rank * count + i]);
        }
        sum.slack = (r->shape.ranks - 1) * ref_stored(magnitudes, r->activation).slack; /* one for each hop */
        estimate others = {c->residual ? c->residual[i] : 0, 0};
        wanted[i] = ref_add(sum, ref_add(others, (estimate){bias ? bias[i % hidden] : 0, 0}));
        wanted[i].slack += ref_stored(magnitudes, PL_F32).slack + ref_stored(others, PL_F32).slack;
    }
    const float *residual = rig_read(r, args.residual, PL_F32, count);
    rig_expect(r, "the residual", residual, wanted, c->rows, hidden);

    for (size_t i = 0; i < count; i += hidden)
        ref_norm(wanted + i, residual + i, hidden, c->kind, EPSILON, gain, shift);
    for (size_t i = 0; i < count; i++) wanted[i] = ref_stored(wanted[i], r->activation);
    const float *out = rig_read(r, args.out, r->activation, count);
    rig_expect(r, "out", out, wanted, c->rows, hidden);
    rig_expect_on_all_ranks(r, "residual", residual, count * sizeof *residual);
    rig_expect_on_all_ranks(r, "out", out, count * sizeof *out);
}

void reduce_norm_sums_over_ranks(rig *r) {
    for (uint32_t n = 0; n < 6; n++) {
        uint32_t rows = n < 2 ? r->shape.max_rows : n < 4 ? 1 : 3;
        size_t count = (size_t)rows * r->shape.hidden;
        double size = n == 2 || n == 5 ? 0.003 : 1; /* small enough for epsilon to matter */
        float *residual = rig_normal(r, count, size, PL_F32);
        for (size_t i = 0; i < count && n == 3; i++) residual[i] += 300; /* defeats a one-pass variance */
        check_reduce_norm(r,
                          &(norm_case){.rows = rows,
                                       .kind = n % 2 ? PL_LAYER_NORM : PL_RMS_NORM,
                                       .deltas = rig_normal(r, r->shape.ranks * count, size, r->activation),
                                       .residual = n == 1 || n == 2 ? NULL : residual,
                                       .biased = n == 1 || n == 4});
    }
}

/* 40,000 is added to 40,000, and fp16 ends at 65,504. */
void the_residual_outgrows_fp16(rig *r) {
    size_t hidden = r->shape.hidden;
    float *deltas = rig_normal(r, r->shape.ranks * hidden, 100, r->activation);
    float *residual = rig_normal(r, hidden, 100, PL_F32);
    for (size_t i = 0; i < hidden; i += 5) {
        residual[i] = 40000;
        for (size_t rank = 0; rank < r->shape.ranks; rank++)
            deltas[rank * hidden + i] = ref_round(40000.0 / r->shape.ranks, r->activation);
    }
    check_reduce_norm(r,
                      &(norm_case){.rows = 1, .kind = PL_RMS_NORM, .deltas = deltas, .residual = residual});
    check_reduce_norm(
        r, &(norm_case){
               .rows = 1, .kind = PL_LAYER_NORM, .deltas = deltas, .residual = residual, .biased = true});
}

/* [max_rows, outputs], each of which may have been stored once. */
static estimate *products(rig *r, const float *in, const float *weights, size_t outputs, size_t cols) {
    estimate *sums = rig_host(r, r->shape.max_rows * outputs, sizeof *sums);
    for (size_t row = 0; row < r->shape.max_rows; row++)
        for (size_t i = 0; i < outputs; i++)
            sums[row * outputs + i] =
                ref_stored(ref_dot(in + row * cols, weights + i * cols, cols), r->activation);
    return sums;
}

void expand_activates(rig *r) {
    const pl_shape *s = &r->shape;
    size_t hidden = s->hidden, outputs = pl_up_width(&r->mlp), width = r->mlp.width;
    float *in = rig_normal(r, s->max_rows * hidden, 1, r->working);
    for (size_t i = 0; i < hidden; i++)
        in[hidden + i] *= r->mlp.gated ? 16 : 64; /* overflows a careless exp */
    const float *weights = rig_normal(r, outputs * hidden, 1.5 / sqrt(s->hidden), s->dtype);
    const float *bias = rig_normal(r, outputs, 1, PL_F32);
    const estimate *sums = products(r, in, weights, outputs, hidden);
    pl_linear linear = rig_linear(r, weights, bias, pl_up_width(&r->mlp), s->hidden);
    void *device_in = rig_take_rows(r, hidden), *out = rig_take_rows(r, width);
    estimate *wanted = rig_host(r, s->max_rows * width, sizeof *wanted);

    uint32_t counts[RIG_ROW_COUNTS];
    size_t kinds = r->mlp.gated ? PL_CLAMPED_SWIGLU + 1 : PL_CLAMPED_SWIGLU;
    size_t count = rig_row_counts(r, counts), turn = rig_below(r, (uint32_t)kinds);
    for (size_t n = 0; n < PL_MAX(count, kinds); n++) {
        uint32_t rows = counts[n % count];
        pl_activation activation = (pl_activation)((turn + n) % kinds);
        bool biased = n % 3 != 1;
        /* The large row's squares would overflow float16. */
        bool skips_large = activation == PL_SQUARED_RELU && rows > 1;
        size_t row_bytes = hidden * pl_dtype_bytes(r->activation);
        rig_set_rows(r, device_in, in, rows, hidden);
        if (skips_large) op->fill(r->device, (char *)device_in + row_bytes, 0, row_bytes);
        rig_set_rows(r, out, NULL, 0, width);
        op->expand(r->device, rig_prompt(r, rows),
                   &(pl_expand_args){.shape = r->mlp,
                                     .in = device_in,
                                     .weights = {linear.matrix, biased ? linear.bias : NULL},
                                     .activation = activation,
                                     .out = out,
                                     .limit = LIMIT});
        for (size_t i = 0; i < rows * outputs; i++) {
            estimate x = skips_large && i / outputs == 1 ? (estimate){0, 0} : sums[i];
            if (biased) x = ref_add(x, (estimate){bias[i % outputs], 0});
            if (!r->mlp.gated) wanted[i] = ref_activate(activation, x);
            if (r->mlp.gated) wanted[i / 2] = i % 2 ? ref_gate(activation, LIMIT, wanted[i / 2], x) : x;
        }
        for (size_t i = 0; i < rows * width; i++) wanted[i] = ref_stored(wanted[i], r->activation);
        rig_expect(r, "out", rig_read(r, out, r->activation, rows * width), wanted, rows, width);
    }
}

void project_multiplies(rig *r) {
    const pl_shape *s = &r->shape;
    const uint32_t widths[] = {r->mlp.width, pl_query_width(&r->attention), 0};
    size_t hidden = s->hidden;
    void *out = rig_take_rows(r, hidden);
    for (size_t w = 0; w < PL_COUNT(widths); w++) {
        size_t cols = widths[w];
        const float *in = rig_normal(r, s->max_rows * cols, 1, r->working);
        const float *weights = rig_normal(r, hidden * cols, 0.1, s->dtype);
        const estimate *wanted = products(r, in, weights, hidden, cols);
        void *device_in = rig_take_rows(r, cols);
        pl_project_args args = {
            .in = device_in, .matrix = rig_matrix(r, weights, s->hidden, widths[w]), .out = out};
        uint32_t counts[RIG_ROW_COUNTS];
        for (size_t n = 0, count = rig_row_counts(r, counts); n < count; n++) {
            rig_set_rows(r, device_in, in, counts[n], cols);
            rig_set_rows(r, out, NULL, 0, hidden);
            op->project(r->device, rig_prompt(r, counts[n]), &args);
            rig_expect(r, "out", rig_read(r, out, r->activation, counts[n] * hidden), wanted, counts[n],
                       hidden);
        }
    }
}

void project_adds_to_its_output(rig *r) {
    const pl_shape *s = &r->shape;
    size_t hidden = s->hidden, cols = r->mlp.width, count = s->max_rows * hidden;
    const float *in = rig_normal(r, s->max_rows * cols, 1, r->working);
    const float *weights = rig_normal(r, hidden * cols, 0.1, s->dtype);
    const float *before = rig_normal(r, count, 1, r->activation);
    estimate *wanted = products(r, in, weights, hidden, cols);
    for (size_t i = 0; i < count; i++)
        wanted[i] = ref_stored(ref_add(wanted[i], (estimate){before[i], 0}), r->activation);
    const pl_project_args args = {.in = rig_take_rows(r, cols),
                                  .matrix = rig_matrix(r, weights, s->hidden, r->mlp.width),
                                  .out = rig_take_rows(r, hidden),
                                  .adds = true};
    const uint32_t counts[] = {3, 19, s->max_rows};
    for (size_t n = 0; n < PL_COUNT(counts); n++) {
        rig_set_rows(r, (void *)args.in, in, counts[n], cols);
        rig_set_rows(r, args.out, before, counts[n], hidden);
        op->project(r->device, rig_prompt(r, counts[n]), &args);
        rig_expect(r, "out", rig_read(r, args.out, r->activation, counts[n] * hidden), wanted, counts[n],
                   hidden);
    }
}
