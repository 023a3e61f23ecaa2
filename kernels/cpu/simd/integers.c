/* integers.c: compiled once for each instruction set, with its flags and its name in PL_INTEGERS_TABLE.
 * Work:  a run of one or two vectors of lanes is unpacked into registers, and all rows then pass it, with
 *        their sums in the L1 cache. So one loop serves any number of rows, and nothing unpacked goes to
 *        memory.
 * Bound: memory for a few rows; the integer multipliers from about 4. */
#include "kernels/cpu/integers.h"

#include "common/base/status.h"
#include "kernels/cpu/simd/ahead.h"
#include "kernels/cpu/simd/dots.h"
#include "kernels/cpu/simd/factors.h"

#define WIDTH (REGISTERS / 16) /* vectors that are unpacked together */
#define RUN_QUADS (PL_RUN_COLS / 4)
#define ANY_FORM (-1)

static bool has_one_zero(pl_coding c) {
    return c.form == PL_CENTRED || c.form == PL_NESTED;
}

/* Rounding */

typedef int8_t vec_i8 __attribute__((vector_size(LANES)));

INLINE vec magnitude(vec x) {
    return (vec)((vec_u32)x & 0x7FFFFFFFU);
}

/* NaN or infinity makes the total NaN, and so every output. */
INLINE void round_run(pl_rounded_run *to, const float *from, size_t cols, bool bound_pairs,
                      float total_factor) {
    vec largest = splat(0x1p-100F);
    UNROLLED for (size_t i = 0; i < cols; i += LANES) {
        vec x = load(from + i);
        largest = larger(largest, magnitude(x));
        if (bound_pairs) largest = larger(largest, magnitude(evens(x, x) + odds(x, x)));
    }
    const float scale = largest_lane(largest) * (1.0F / INT8_MAX), inverse = 1 / scale;
    const float rounder = 0x1.8p23F; /* adding it leaves a whole number in the lowest bits */
    vec total = splat(0);
    UNROLLED for (size_t i = 0; i < cols; i += LANES) {
        vec raised = multiply_add(load(from + i), splat(inverse), splat(rounder));
        vec_i8 codes = __builtin_convertvector((vec_mask)raised, vec_i8);
        memcpy(to->codes + i, &codes, sizeof codes);
        total += raised - rounder;
    }
    to->scale = scale;
    to->total = sum_of_lanes(total) * scale * total_factor;
}

static void round_row(pl_rounded_run *to, size_t stride, const float *row, const pl_matrix *m,
                      uint32_t run_cols, uint32_t first_col, uint32_t cols) {
    const pl_coding c = m->coding;
    const bool bound_pairs = PAIRS_SATURATE && c.bits == 8;
    const float total_factor = has_one_zero(c) ? (float)CODE_OFFSET(c.bits) - pl_fixed_zero(c) : 1;
    float gathered[PL_RUN_COLS] = {0};
    for (uint32_t col = first_col; col < first_col + cols; col += run_cols, to += stride) {
        for (uint32_t i = 0; m->order && i < run_cols; i++) gathered[i] = row[m->order[col + i]];
        const float *from = m->order ? gathered : row + col;
        if (run_cols == PL_RUN_COLS) {
            round_run(to, from, PL_RUN_COLS, bound_pairs, total_factor);
        } else {
            round_run(to, from, PL_CODE_CHUNK, bound_pairs, total_factor);
        }
    }
}

/* Multiplying */

/* Four columns of a chunk, a byte for each. */
INLINE vec_u32 load_quad(const uint32_t *chunk, uint32_t bits, uint32_t lane, uint32_t quad) {
    if (bits == 8) return load_words(chunk, quad, lane) ^ CODE_OFFSET(8) * 0x01010101U;
    vec_u32 low = load_words(chunk, quad / 2, lane) >> quad % 2 * 4 & 0x0F0F0F0FU;
    if (bits == 4) return low;
    vec_u32 tops = load_tops(chunk, bits, lane);
    if (bits == 6) return low | ((quad < 3 ? tops << (4 - 2 * quad) : tops >> 2) & 0x30303030U);
    return low | ((tops | tops << 12) << (4 - quad) & 0x10101010U);
}

typedef struct {
    vec_u32 codes[RUN_QUADS];
    vec scale;
    vec offset; /* the weight of a code of 0, unless the inputs' totals allow for it */
} unpacked;

INLINE unpacked unpack(const pl_matrix *m, uint32_t row, uint32_t col, uint32_t group, uint32_t bits,
                       size_t quads) {
    const uint32_t *words = pl_chunk_place(m, row, col / PL_CODE_CHUNK);
    const size_t chunk_words = (size_t)bits * (PL_CODE_LANES * PL_CODE_CHUNK / 32);
    lane_factors f = load_factors(m, row, group);
    unpacked u;
    u.scale = f.scale;
    u.offset = multiply_add((float)CODE_OFFSET(bits) - f.zero, f.scale, f.shift);
    UNROLLED for (uint32_t q = 0; q < quads; q++) u.codes[q] =
        load_quad(words + q / 4 * chunk_words, bits, row % PL_CODE_LANES, q % 4);
    return u;
}

INLINE void pass_rows(const pl_run_block *b, const unpacked u[WIDTH], const pl_rounded_run *in, float *sums,
                      uint32_t bits, size_t quads, bool one_zero) {
    const size_t stride = b->sums_stride;
    for (const pl_rounded_run *end = in + b->rows; in < end; in++, sums += stride) {
        const vec scale = splat(in->scale), total = splat(in->total);
        vec dots[WIDTH];
        UNROLLED for (size_t v = 0; v < WIDTH; v++) dots[v] =
            __builtin_convertvector(dot_quads(u[v].codes, in->codes, quads, bits), vec);
        UNROLLED for (size_t v = 0; v < WIDTH; v++) {
            vec sum = load(sums + v * LANES);
            store(sums + v * LANES,
                  one_zero
                      ? multiply_add(multiply_add(dots[v], scale, total), u[v].scale, sum)
                      : multiply_add(dots[v] * scale, u[v].scale, multiply_add(u[v].offset, total, sum)));
        }
    }
}

/* Unless `form` is ANY_FORM, there is one row of inputs, and the factors are in float16. */
INLINE void multiply_runs(const pl_run_block *block, uint32_t bits, uint32_t run_cols, int form) {
    pl_run_block b = *block; /* copies, so that the compiler knows no store changes them */
    pl_matrix m = *b.matrix;
    m.coding.bits = (uint8_t)bits;
    if (form != ANY_FORM) {
        m.coding.form = (uint8_t)form;
        m.coding.scale_dtype = PL_F16;
        b.rows = 1;
    }
    const uint32_t first_row = b.first_panel * PL_CODE_LANES, lanes = b.panels * PL_CODE_LANES;
    const size_t quads = run_cols / 4;
    const pl_rounded_run *in = b.in;
    for (uint32_t col = b.first_col; col < b.first_col + b.cols; col += run_cols, in += b.rows) {
        prefetch_run(&b, &m, col / run_cols, (size_t)run_cols * bits * PL_CODE_LANES / 8);
        const uint32_t group = pl_group_of_column(&m, col);
        for (uint32_t lane = 0; lane < lanes; lane += WIDTH * LANES) {
            unpacked u[WIDTH];
            UNROLLED for (uint32_t v = 0; v < WIDTH; v++) u[v] =
                unpack(&m, first_row + PL_MIN(lane + v * LANES, lanes - LANES), col, group, bits, quads);
            if (has_one_zero(m.coding)) {
                pass_rows(&b, u, in, b.sums + lane, bits, quads, true);
            } else {
                pass_rows(&b, u, in, b.sums + lane, bits, quads, false);
            }
        }
    }
}

/* With one row, unpacking is most of the work, so the usual codings have kernels that test nothing in it. */
// clang-format off
#define EACH_KERNEL(X) \
    X(4, 32, PL_CENTRED) X(4, 32, PL_ZEROED) X(4, 32, PL_NESTED_SHIFTED) X(5, 32, PL_NESTED_SHIFTED) \
    X(6, 16, PL_NESTED) X(8, 32, PL_CENTRED) \
    X(4, 16, ANY_FORM) X(5, 16, ANY_FORM) X(6, 16, ANY_FORM) X(8, 16, ANY_FORM) \
    X(4, 32, ANY_FORM) X(5, 32, ANY_FORM) X(6, 32, ANY_FORM) X(8, 32, ANY_FORM)
// clang-format on
#define DEFINE_KERNEL(bits, run_cols, form)                                                                  \
    static void multiply_##bits##_##run_cols##_##form(const pl_run_block *b) {                               \
        multiply_runs(b, bits, run_cols, form);                                                              \
    }
#define LIST_KERNEL(b, cols, f)                                                                              \
    {.bits = (b), .run_cols = (cols), .form = (f), .run = multiply_##b##_##cols##_##f},

EACH_KERNEL(DEFINE_KERNEL)

static const struct {
    uint32_t bits, run_cols;
    int form;
    void (*run)(const pl_run_block *b);
} kernels[] = {EACH_KERNEL(LIST_KERNEL)};

static void multiply(const pl_run_block *b) {
    const pl_coding c = b->matrix->coding;
    const int form = b->rows == 1 && c.scale_dtype == PL_F16 ? c.form : ANY_FORM;
    for (size_t i = 0; i < PL_COUNT(kernels); i++) {
        if (kernels[i].bits != c.bits || kernels[i].run_cols != b->run_cols) continue;
        if (kernels[i].form != form && kernels[i].form != ANY_FORM) continue;
        kernels[i].run(b);
        return;
    }
    PL_ASSERT(false);
}

const pl_integers PL_INTEGERS_TABLE = {round_row, multiply};
