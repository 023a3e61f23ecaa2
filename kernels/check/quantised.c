/* quantised.c: products with quantised matrices of every coding, against their decoded weights. */
#include <math.h>

#include "common/base/size.h"
#include "kernels/check/checks.h"

enum { BLOCK_COLS = 32 };

static const struct {
    pl_coding coding;
    uint32_t phase; /* a rank's columns may start inside a group */
} cases[] = {
    {{.bits = 4, .form = PL_CENTRED, .scale_dtype = PL_F16, .group = 32}, 0},
    {{.bits = 8, .form = PL_CENTRED, .scale_dtype = PL_F16, .group = 32}, 0},
    {{.bits = 8, .form = PL_CENTRED, .scale_dtype = PL_BF16, .group = 32}, 16},
    {{.bits = 5, .form = PL_SHIFTED, .scale_dtype = PL_F16, .group = 32}, 0},
    {{.bits = 4, .form = PL_ZEROED, .scale_dtype = PL_F16, .group = 64}, 32},
    {{.bits = 8, .form = PL_ZEROED, .scale_dtype = PL_F32, .group = 128}, 0},
    {{.bits = 4, .form = PL_NESTED_SHIFTED, .scale_dtype = PL_F16, .group = 32}, 0},
    {{.bits = 5, .form = PL_NESTED_SHIFTED, .scale_dtype = PL_F16, .group = 32}, 48},
    {{.bits = 6, .form = PL_NESTED, .scale_dtype = PL_F16, .group = 16}, 0},
    {{.bits = 4, .form = PL_ZEROED, .scale_dtype = PL_BF16, .group = 1024}, 0},
    {{.bits = 4, .form = PL_CENTRED, .scale_dtype = PL_BF16, .group = 32}, 16},
    {{.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = 128}, 32},
    {{.bits = 4, .form = PL_ZEROED, .scale_dtype = PL_F16, .group = 24}, 4},
    {{.bits = 4, .form = PL_ZEROED, .scale_dtype = PL_F16, .reordered = true, .group = 32}, 0},
    {{.bits = 4, .form = PL_ZEROED, .scale_dtype = PL_F16, .reordered = true, .group = 32}, 12},
    {{.bits = 4, .form = PL_SHIFTED, .scale_dtype = PL_F16, .group = 32}, 0},
    {{.bits = 5, .form = PL_CENTRED, .scale_dtype = PL_F16, .group = 32}, 16},
    {{.bits = 4, .form = PL_CENTRED, .scale_dtype = PL_F32, .group = 16}, 0},
    {{.bits = 4, .form = PL_CENTRED, .table = PL_E2M1_TABLE, .scale_dtype = PL_E8M0, .group = 32}, 0},
    {{.bits = 4, .form = PL_CENTRED, .table = PL_E2M1_TABLE, .scale_dtype = PL_E8M0, .group = 32}, 16},
    {{.bits = 4, .form = PL_ROW_SCALED, .table = PL_E2M1_TABLE, .scale_dtype = PL_E4M3, .group = 16}, 0},
    {{.bits = 4, .form = PL_ROW_SCALED, .table = PL_E2M1_TABLE, .scale_dtype = PL_E4M3, .group = 16}, 8},
    {{.bits = 4, .form = PL_CENTRED, .table = PL_IQ4_TABLE, .scale_dtype = PL_F16, .group = 32}, 0},
    {{.bits = 4, .form = PL_NESTED, .table = PL_IQ4_TABLE, .scale_dtype = PL_F16, .group = 32}, 208},
    {{.bits = 3, .form = PL_NESTED, .scale_dtype = PL_F16, .group = 16}, 240},
    {{.bits = 2, .form = PL_NESTED_NIBBLES, .scale_dtype = PL_F16, .group = 16}, 224},
    {{.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_E8M0, .group = 32}, 16},
    {{.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = 1024}, 0},
};

static void draw_factors(rig *r, const pl_matrix *m, uint32_t row, uint32_t group) {
    float scale = (float)((int)rig_below(r, 200) - 100) / 64 /
                  (float)(m->coding.table == PL_IQ4_TABLE ? 256 : 1U << m->coding.bits);
    if (pl_is_nested(m->coding)) {
        pl_base_place(m, row, group)[0] = pl_f32_to_f16(scale / 64);
        if (pl_has_shifts(m->coding)) pl_base_place(m, row, group)[PL_CODE_LANES] = pl_f32_to_f16(scale / 8);
        if (m->coding.form == PL_NESTED_SHIFTED) *pl_extra_place(m, row, group) &= 63;
        return;
    }
    if (m->coding.form == PL_ROW_SCALED) { /* any of E4M3's magnitudes, subnormals too */
        *pl_row_scale_place(m, row) = fabsf(scale) / 100;
        *pl_scale_place(m, row, group) = (char)rig_below(r, 127);
        return;
    }
    pl_store_scale(m, row, group, m->coding.scale_dtype == PL_E8M0 ? fabsf(scale) : scale);
    if (m->coding.form == PL_SHIFTED) pl_dtype_store(pl_extra_place(m, row, group), PL_F16, 0, -15 * scale);
    if (m->coding.form == PL_ZEROED && m->coding.bits == 4) *pl_extra_place(m, row, group) &= 15;
}

/* Gives the matrix the tables that the loader would, on the host. */
static void draw_tables(rig *r, pl_matrix *m) {
    uint32_t group = m->coding.group;
    bool regular =
        m->groups == 1 || (__builtin_popcount(group) == 1 && (group | m->phase) % PL_CODE_CHUNK == 0);
    if (regular) m->group_shift = m->groups == 1 ? 31 : (uint32_t)__builtin_ctz(group);
    if (regular && !m->coding.reordered) return;
    m->group_ids = rig_host(r, m->cols, sizeof *m->group_ids);
    for (uint32_t col = 0; col < m->cols; col++) m->group_ids[col] = (uint16_t)((col + m->phase) / group);
    if (!m->coding.reordered) return;
    m->order = rig_shuffled(r, m->cols);
}

/* On the host. The first panel has only the largest level, so that an integer sum which can overflow does. */
static pl_matrix draw_matrix(rig *r, pl_coding coding, uint32_t phase, uint32_t cols) {
    pl_matrix m = {.dtype = r->shape.dtype,
                   .rows = r->shape.hidden,
                   .cols = cols,
                   .coding = coding,
                   .groups = (uint32_t)pl_ceil_div(phase + cols, coding.group),
                   .phase = phase};
    draw_tables(r, &m);
    pl_arrange_codes(&m, r->shape.device);
    size_t bytes = (size_t)m.rows / PL_CODE_LANES * pl_bytes_per_panel(&m);
    uint8_t *data = m.data = rig_host(r, bytes, 1);
    for (size_t i = 0; i < bytes; i++)
        data[i] = i >= m.codes_offset && i < m.panel_bytes && coding.form != PL_FLOAT8
                      ? (coding.table == PL_E2M1_TABLE ? 0x77 : 0xFF)
                      : (uint8_t)rig_below(r, 256);
    for (size_t i = 0; i < bytes && coding.form == PL_FLOAT8; i++)
        if ((data[i] & 0x7F) == 0x7F) data[i]--; /* which would be NaN */
    for (uint32_t row = 0; row < m.rows; row++)
        for (uint32_t group = 0; group < m.groups; group++) draw_factors(r, &m, row, group);
    return m;
}

/* Blocks of whole numbers, times a power of two, that 8 bits hold exactly: the largest is 127, as is the
 * largest sum of two neighbours. So the bound needs no allowance for rounded inputs. The blocks take turns
 * in sign: an integer sum never leaves its block, and the bound is not meant for sums that only grow. */
static float *draw_exact_inputs(rig *r, size_t rows, size_t cols) {
    float *in = rig_host(r, rows * cols, sizeof *in);
    for (size_t row = 0; row < rows; row++) {
        float unit = 1;
        for (size_t col = 0; col < cols; col += 2) {
            if (col % BLOCK_COLS == 0)
                unit = ldexpf((row + col / BLOCK_COLS) % 2 ? -1 : 1, -(int)rig_below(r, 4) - 5);
            int first = col % PL_CODE_CHUNK == 6 ? 127 : (int)rig_below(r, 128);
            int second = row % 3 == 0 ? 127 - first : -(int)rig_below(r, 128);
            in[row * cols + col] = (float)first * unit;
            in[row * cols + col + 1] = (float)second * unit;
        }
    }
    return in;
}

/* How far rounding may move each of a row's inputs: half a step, whichever block of 16 or 32 sets the
 * step. */
static double input_slack(const float *row, size_t col, size_t cols, pl_coding coding) {
    const bool bounds_pairs = coding.bits == 8 || coding.table == PL_IQ4_TABLE;
    double largest = 0;
    for (size_t i = col / BLOCK_COLS * BLOCK_COLS; i < PL_MIN(cols, (col / BLOCK_COLS + 1) * BLOCK_COLS);
         i += 2)
        largest = fmax(fmax(largest, bounds_pairs ? fabsf(row[i] + row[i + 1]) : 0),
                       fmaxf(fabsf(row[i]), fabsf(row[i + 1])));
    return largest / 254;
}

static estimate *wanted_products(rig *r, const pl_matrix *m, const float *in, size_t rows, bool exact) {
    estimate *wanted = rig_host(r, rows * m->rows, sizeof *wanted);
    float *weights = rig_host(r, m->cols, sizeof *weights), *extents = rig_host(r, m->cols, sizeof *extents);
    double *slacks = rig_host(r, rows * m->cols, sizeof *slacks);
    bool rounds = !exact && r->shape.device == PL_CPU && r->shape.dtype != PL_F32;
    for (size_t i = 0; rounds && i < rows * m->cols; i++)
        slacks[i] = input_slack(in + i / m->cols * m->cols, i % m->cols, m->cols, m->coding);
    for (uint32_t output = 0; output < m->rows; output++) {
        for (uint32_t col = 0; col < m->cols; col++) {
            pl_factors f = pl_load_factors(m, output, pl_group_of_column(m, col));
            uint32_t code = pl_code_in(pl_load_codes(m, output, col / 8 * 8), col % 8);
            weights[col] = pl_decode(m->coding, f, code);
            /* Parts may be summed apart. */
            extents[col] =
                m->coding.form == PL_FLOAT8
                    ? weights[col]
                    : (fabsf(pl_level(m->coding, code)) + f.zero) * fabsf(f.scale) + fabsf(f.shift);
        }
        for (size_t row = 0; row < rows; row++) {
            const float *x = in + row * m->cols;
            estimate sum = {ref_dot(x, weights, m->cols).value, ref_dot(x, extents, m->cols).slack};
            for (size_t col = 0; col < m->cols; col++)
                sum.slack += fabsf(weights[col]) * slacks[row * m->cols + col] +
                             fabsf(x[col]) * ref_stored((estimate){weights[col], 0}, r->working).slack;
            wanted[row * m->rows + output] = ref_stored(sum, r->activation);
        }
    }
    return wanted;
}

/* `in` is in the order of the matrix's columns. */
static void set_inputs(rig *r, const pl_matrix *host, const pl_project_args *args, const float *in,
                       size_t rows) {
    size_t cols = host->cols;
    float *given = rig_host(r, rows * cols, sizeof *given);
    for (size_t i = 0; i < rows * cols; i++)
        given[host->order ? i / cols * cols + host->order[i % cols] : i] = in[i];
    rig_set_rows(r, (void *)args->in, given, rows, cols);
}

static void check_matrix(rig *r, const pl_matrix *host, pl_project_args args, bool exact) {
    size_t hidden = host->rows, cols = host->cols;
    uint32_t counts[] = {r->shape.max_rows, 1, 2 + rig_below(r, 7), 9 + rig_below(r, 8),
                         17 + rig_below(r, 16)};
    float *in =
        exact ? draw_exact_inputs(r, counts[0], cols) : rig_normal(r, counts[0] * cols, 1, r->working);
    const estimate *wanted = wanted_products(r, host, in, counts[0], exact);
    const float *all = NULL;
    for (size_t n = 0; n < PL_COUNT(counts); n++) {
        set_inputs(r, host, &args, in, counts[n]);
        op->project(r->device, rig_prompt(r, counts[n]), &args);
        const float *out = rig_read(r, args.out, r->activation, counts[n] * hidden);
        rig_expect(r, "out", out, wanted, counts[n], hidden);
        if (n == 0) all = out;
        if (r->shape.device == PL_CPU) rig_expect_same(r, "a row's bits", out, all, counts[n], hidden);
    }
    in[cols - 3] = exact ? NAN : INFINITY;
    set_inputs(r, host, &args, in, 2);
    op->project(r->device, rig_prompt(r, 2), &args);
    const float *out = rig_read(r, args.out, r->activation, 2 * hidden);
    for (size_t i = 0; i < hidden; i++) rig_require(r, !isfinite(out[i]));
    rig_expect(r, "the row beside a spoilt one", out + hidden, wanted + hidden, 1, hidden);
}

static void check_coding(rig *r, pl_project_args args, pl_coding coding, uint32_t phase) {
    for (uint32_t turn = 0, shorter = rig_below(r, 2); turn < (r->setting->thorough ? 2 : 1);
         turn++, shorter ^= 1) {
        pl_matrix host = draw_matrix(r, coding, phase, r->mlp.width - shorter * PL_CODE_CHUNK);
        args.matrix = host;
        args.matrix.data = rig_copy(r, host.data, host.rows / PL_CODE_LANES, pl_bytes_per_panel(&host));
        args.matrix.group_ids = rig_copy(r, host.group_ids, host.cols, sizeof *host.group_ids);
        args.matrix.order = rig_copy(r, host.order, host.cols, sizeof *host.order);
        if (r->shape.device == PL_CPU) check_matrix(r, &host, args, true); /* only it rounds its inputs */
        check_matrix(r, &host, args, false);
    }
}

void quantised_matrices_multiply(rig *r) {
    pl_project_args args = {.in = rig_take_rows(r, r->mlp.width), .out = rig_take_rows(r, r->shape.hidden)};
    const pl_coding *asked = r->setting->codings;
    for (size_t i = 0; asked && asked[i].bits; i++) check_coding(r, args, asked[i], 0);
    for (size_t i = 0; !asked && i < PL_COUNT(cases); i++)
        check_coding(r, args, cases[i].coding, cases[i].phase);
}
