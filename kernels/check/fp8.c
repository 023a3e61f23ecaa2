/* fp8.c: products of many rows with an fp8 matrix, where the inputs may be rounded to fp8 too. */
#include <math.h>

#include "kernels/check/checks.h"

#define FP8_UNIT 0x1p-4
#define SUM_UNIT 0x1p-12 /* Hopper's fp8 tensor cores keep about 14 bits between their fp32 additions */

/* If `exact`, scales are powers of two, and codes so large that a smaller scale takes none of their bits. */
static pl_matrix draw_matrix(rig *r, uint32_t group_shift, bool exact, float *weights) {
    pl_matrix m = {
        .dtype = r->shape.dtype,
        .rows = r->shape.hidden,
        .cols = r->mlp.width,
        .coding = {.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = 1U << group_shift},
        .groups = ((r->mlp.width - 1) >> group_shift) + 1,
        .group_shift = group_shift};
    pl_arrange_codes(&m, r->shape.device);
    m.data = rig_host(r, m.rows / PL_CODE_LANES, pl_bytes_per_panel(&m));
    for (uint32_t row = 0; row < m.rows; row++) {
        float scale = 0;
        for (uint32_t col = 0; col < m.cols; col++) {
            if (col % m.coding.group == 0) {
                scale = ldexpf(exact ? 1 : 1 + (float)rig_below(r, 100) / 100, -8 - (int)rig_below(r, 4));
                pl_dtype_store(pl_scale_place(&m, row, col >> group_shift), PL_F32, 0, scale);
            }
            uint32_t code = rig_below(r, 2) << 7 | (0x60 + rig_below(r, 0x1F));
            *pl_byte_codes_place(&m, row, col / 4 * 4) |= code << col % 4 * 8;
            weights[(size_t)row * m.cols + col] = pl_fp8_to_f32(code) * scale;
        }
    }
    m.data = rig_copy(r, m.data, m.rows / PL_CODE_LANES, pl_bytes_per_panel(&m));
    return m;
}

/* If `exact`, they are fp8 numbers, the largest among them, times a power of two. */
static float *draw_inputs(rig *r, bool exact) {
    size_t cols = r->mlp.width;
    float *in = rig_normal(r, r->shape.max_rows * cols, 1, r->working);
    for (size_t i = 0; exact && i < r->shape.max_rows * cols; i++)
        in[i] = ldexpf(i % cols == i / cols % cols ? 448 : pl_fp8_to_f32(pl_f32_to_fp8(100 * in[i])),
                       -6 - (int)(i / cols % 3));
    return in;
}

/* Both factors of a term may be rounded. Those errors are independent, so four times the root sum of their
 * bounds' squares is seven standard deviations. */
static estimate product(const float *x, const float *weights, size_t cols, bool exact) {
    estimate sum = ref_dot(x, weights, cols);
    double squares = 0;
    for (size_t i = 0; i < cols; i++) {
        double term = (double)x[i] * weights[i];
        sum.slack += SUM_UNIT * fabs(term);
        squares += 2 * pow(FP8_UNIT * term, 2);
    }
    if (!exact) sum.slack += 4 * sqrt(squares);
    return ref_stored(sum, PL_BF16);
}

void fp8_products_multiply(rig *r) {
    size_t hidden = r->shape.hidden, cols = r->mlp.width;
    float *weights = rig_host(r, hidden * cols, sizeof *weights);
    estimate *wanted = rig_host(r, r->shape.max_rows * hidden, sizeof *wanted);
    void *device_in = rig_take_rows(r, cols), *out = rig_take_rows(r, hidden);
    for (uint32_t n = 0; n < 3; n++) {
        bool exact = n < 2;
        uint32_t rows = n == 1 ? PL_FP8_PRODUCT_ROWS + 1 : r->shape.max_rows;
        pl_matrix m = draw_matrix(r, n == 0 ? 10 : 5, exact, weights);
        const float *in = draw_inputs(r, exact);
        rig_set_rows(r, device_in, in, rows, cols);
        op->project(r->device, rig_prompt(r, rows), &(pl_project_args){device_in, m, out});
        for (size_t i = 0; i < rows * hidden; i++)
            wanted[i] = ref_stored(product(in + i / hidden * cols, weights + i % hidden * cols, cols, exact),
                                   r->activation);
        rig_expect(r, "out", rig_read(r, out, r->activation, rows * hidden), wanted, rows, hidden);
    }
}
