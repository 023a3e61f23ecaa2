/* integers.c: compiled once for each instruction set, with its flags and its name in PL_INTEGERS_TABLE.
 * Work:  a run of one or two vectors of lanes is unpacked into registers, and all rows then pass it, with
 *        their sums in the L1 cache. So one loop serves any number of rows, and nothing unpacked goes to
 *        memory.
 * Bound: memory for a few rows; the integer multipliers from about 4. */
#include "kernels/cpu/integers.h"

#include "common/base/size.h"
#include "common/base/status.h"
#include "kernels/cpu/simd/ahead.h"
#include "kernels/cpu/simd/dots.h"
#include "kernels/cpu/simd/factors.h"

#define WIDTH (REGISTERS / 16) /* vectors that are unpacked together */
#define RUN_QUADS (PL_RUN_COLS / 4)
#define LONG_PANEL_BYTES 32768

INLINE bool has_one_zero(pl_coding c) {
    return c.form == PL_CENTRED || c.form == PL_NESTED || c.form == PL_ROW_SCALED;
}

/* The bits of what is multiplied. A table's levels are raised to be unsigned, which makes them centred codes.
 */
INLINE uint32_t level_bits(pl_coding c) {
    return c.table == PL_IQ4_TABLE ? 8 : c.table == PL_E2M1_TABLE ? 5 : c.bits;
}

/* What a centred coding's zero has become by the time that it is multiplied. */
INLINE uint32_t multiplied_zero(pl_coding c) {
    return (1U << (level_bits(c) - 1)) - CODE_OFFSET(level_bits(c));
}

/* Rounding */

typedef int8_t vec_i8 __attribute__((vector_size(LANES)));

INLINE void store_low_bytes(int8_t *to, vec_u32 words) {
#if LANES == 16 /* GCC 12 would narrow in several steps */
    const vec_i8 bytes = (vec_i8)_mm512_cvtepi32_epi8((__m512i)words);
#else
    const vec_i8 bytes = __builtin_convertvector(words, vec_i8);
#endif
    memcpy(to, &bytes, sizeof bytes);
}

INLINE vec magnitude(vec x) {
    return (vec)((vec_u32)x & 0x7FFFFFFFU);
}

/* Lane i of the result is the largest, or else the sum, of all lanes of vector i. It spoils the vectors. */
INLINE vec reduce_each(vec x[LANES], bool largest) {
    UNROLLED for (size_t left = LANES / 2; left > 0; left /= 2) {
        UNROLLED for (size_t i = 0; i < left; i++) {
            const vec a = evens(x[2 * i], x[2 * i + 1]), b = odds(x[2 * i], x[2 * i + 1]);
            x[i] = largest ? larger(a, b) : a + b;
        }
    }
    return x[0];
}

/* Rounds a vector's worth of runs, so that they share the work of finding their scales and totals. The last
 * of the `count` that exist stands in for any others. NaN or infinity makes a total NaN, and so every output.
 */
INLINE void round_runs(pl_rounded_run *to, size_t stride, const float *from, size_t count, size_t cols,
                       bool bound_pairs, float total_factor) {
    vec each[LANES];
    UNROLLED for (size_t run = 0; run < LANES; run++) {
        each[run] = splat(0x1p-100F);
        UNROLLED for (size_t i = 0; i < cols; i += LANES) {
            vec x = load(from + PL_MIN(run, count - 1) * cols + i);
            each[run] = larger(each[run], magnitude(x));
            if (bound_pairs) each[run] = larger(each[run], magnitude(evens(x, x) + odds(x, x)));
        }
    }
    const vec scales = reduce_each(each, true) * (1.0F / INT8_MAX), inverses = 1 / scales;
    const float rounder = 0x1.8p23F; /* adding it leaves a whole number in the lowest bits */
    for (size_t run = 0; run < count; run++) {
        vec total = splat(0);
        UNROLLED for (size_t i = 0; i < cols; i += LANES) {
            vec raised = multiply_add(load(from + run * cols + i), splat(inverses[run]), splat(rounder));
            store_low_bytes(to[run * stride].codes + i, (vec_u32)raised);
            total += raised - rounder;
        }
        each[run] = total;
    }
    const vec totals = reduce_each(each, false) * scales * total_factor;
    for (size_t run = 0; run < count; run++) {
        to[run * stride].scale = scales[run];
        to[run * stride].total = totals[run];
    }
}

static void round_row(pl_rounded_run *to, size_t stride, const float *row, const pl_matrix *m,
                      uint32_t run_cols, uint32_t first_col, uint32_t cols) {
    const pl_coding c = m->coding;
    const bool bound_pairs = PAIRS_SATURATE && level_bits(c) == 8;
    const float total_factor = has_one_zero(c) ? -(float)multiplied_zero(c) : 1;
    float gathered[LANES * PL_RUN_COLS];
    for (uint32_t col = first_col, left = cols / run_cols; left > 0;) {
        const uint32_t count = PL_MIN(left, LANES);
        for (uint32_t i = 0; m->order && i < count * run_cols; i++) gathered[i] = row[m->order[col + i]];
        const float *from = m->order ? gathered : row + col;
        if (run_cols == PL_RUN_COLS) {
            round_runs(to, stride, from, count, PL_RUN_COLS, bound_pairs, total_factor);
        } else {
            round_runs(to, stride, from, count, PL_CODE_CHUNK, bound_pairs, total_factor);
        }
        to += count * stride;
        col += count * run_cols;
        left -= count;
    }
}

/* Multiplying */

typedef struct {
    vec_u32 codes[RUN_QUADS];
    vec scale;
    vec offset; /* the weight of a code of 0, unless the inputs' totals allow for it */
} unpacked;

INLINE unpacked unpack(const pl_matrix *m, uint32_t row, uint32_t col, uint32_t group, size_t quads) {
    const pl_coding c = m->coding;
    const uint32_t *words = pl_chunk_place(m, row, col / PL_CODE_CHUNK);
    const size_t chunk_words = pl_code_chunk_bytes(c) / sizeof *words;
    lane_factors f = load_factors(m, row, group);
    unpacked u;
    u.scale = f.scale;
    u.offset = c.form == PL_ZEROED || CODE_OFFSET(c.bits)
                   ? multiply_add((float)CODE_OFFSET(c.bits) - f.zero, f.scale, f.shift)
                   : f.shift;
    UNROLLED for (uint32_t q = 0; q < quads; q++) {
        vec_u32 codes = load_quad(words + q / 4 * chunk_words, c.bits, row % PL_CODE_LANES, q % 4);
        u.codes[q] = c.table ? look_up(load_levels(c.table, (uint8_t)multiplied_zero(c)), codes)
                             : codes ^ CODE_OFFSET(c.bits) * 0x01010101U;
    }
    return u;
}

INLINE void pass_rows(const pl_run_block *b, const unpacked u[WIDTH], size_t width, const pl_rounded_run *in,
                      float *sums, uint32_t bits, size_t quads, bool one_zero) {
    const size_t stride = b->sums_stride;
    for (const pl_rounded_run *end = in + b->rows; in < end; in++, sums += stride) {
        const vec scale = splat(in->scale), total = splat(in->total);
        vec dots[WIDTH];
        UNROLLED for (size_t v = 0; v < width; v++) dots[v] =
            __builtin_convertvector(dot_quads(u[v].codes, in->codes, quads, bits), vec);
        UNROLLED for (size_t v = 0; v < width; v++) {
            vec sum = load(sums + v * LANES);
            store(sums + v * LANES,
                  one_zero
                      ? multiply_add(multiply_add(dots[v], scale, total), u[v].scale, sum)
                      : multiply_add(dots[v] * scale, u[v].scale, multiply_add(u[v].offset, total, sum)));
        }
    }
}

/* One run, times the lanes from `lane` on that are unpacked together. The matrix starts at the block. */
INLINE void multiply_lanes(const pl_run_block *b, const pl_matrix *m, const pl_rounded_run *in, uint32_t lane,
                           uint32_t col, uint32_t group, size_t quads, read_ahead *ahead) {
    const size_t width = PL_MIN(WIDTH, ahead->streams * PL_CODE_LANES / LANES);
    const uint32_t last = b->panels * PL_CODE_LANES - LANES;
    unpacked u[WIDTH];
    UNROLLED for (uint32_t v = 0; v < width; v++) u[v] =
        unpack(m, PL_MIN(lane + v * LANES, last), col, group, quads);
    keep_ahead(ahead);
    if (has_one_zero(m->coding)) {
        pass_rows(b, u, width, in, b->sums + lane, level_bits(m->coding), quads, true);
    } else {
        pass_rows(b, u, width, in, b->sums + lane, level_bits(m->coding), quads, false);
    }
}

/* What a kernel is compiled for. Unless it has one row, only the bits and the table of its coding count. */
typedef struct {
    pl_coding coding;
    uint32_t run_cols;
    bool one_row; /* and a whole block of panels */
} kernel_kind;

INLINE void multiply_runs(const pl_run_block *block, kernel_kind kind, uint32_t streams) {
    pl_run_block b = *block; /* copies, so that the compiler knows no store changes them */
    pl_matrix m = *b.matrix;
    m.coding.bits = kind.coding.bits;
    m.coding.table = kind.coding.table;
    if (kind.one_row) {
        m.coding = kind.coding;
        b.rows = 1;
        b.panels = streams;
    }
    m.data = pl_code_panel(&m, b.first_panel * PL_CODE_LANES);
    const uint32_t lanes = b.panels * PL_CODE_LANES;
    const size_t quads = kind.run_cols / 4;
    const pl_rounded_run *in = b.in;
    read_ahead ahead =
        start_reading_ahead(&b, streams, m.cols / kind.run_cols * pl_ceil_div(lanes, (size_t)WIDTH * LANES));
    for (uint32_t col = b.first_col; col < b.first_col + b.cols; col += kind.run_cols, in += b.rows) {
        const uint32_t group = pl_group_of_column(&m, col);
        if (kind.one_row && LANES == 16) { /* narrower vectors would take too many copies */
            UNROLLED for (uint32_t lane = 0; lane < lanes; lane += WIDTH * LANES)
                multiply_lanes(&b, &m, in, lane, col, group, quads, &ahead);
        } else {
            for (uint32_t lane = 0; lane < lanes; lane += WIDTH * LANES)
                multiply_lanes(&b, &m, in, lane, col, group, quads, &ahead);
        }
    }
}

/* The processors that prefetch to the L1 cache, which all have these instructions, read one long stream a
 * tenth faster than four. So there a single row takes long panels one at a time. */
INLINE void multiply_block(const pl_run_block *b, kernel_kind kind) {
    const bool may_stream = kind.one_row && LANES == 16 && !PAIRS_SATURATE;
    if (!may_stream || !b->to_l1 || b->matrix->panel_bytes < LONG_PANEL_BYTES) {
        multiply_runs(b, kind, PL_RUN_PANELS);
        return;
    }
    pl_run_block one = *b;
    for (uint32_t left = PL_RUN_PANELS; left > 0; left--, one.first_panel++, one.sums += PL_CODE_LANES) {
        one.next =
            left > 1 ? (uintptr_t)pl_code_panel(b->matrix, (one.first_panel + 1) * PL_CODE_LANES) : b->next;
        multiply_runs(&one, kind, 1);
    }
}

/* With one row, unpacking is most of the work, so the usual codings have kernels that test nothing in it.
 * A run is a group for them, or a part of one. Only the nested forms read the group's size. */
#define ONE_ROW(b, f, t, scales, cols)                                                                       \
    {.coding = {.bits = (b), .form = (f), .table = (t), .scale_dtype = (scales), .group = (cols)},           \
     .run_cols = (cols),                                                                                     \
     .one_row = true}
#define ANY_ROWS(b, t, cols) {.coding = {.bits = (b), .table = (t)}, .run_cols = (cols)}

// clang-format off
#define EACH_KERNEL(X) \
    X(q2_k, ONE_ROW(2, PL_NESTED_NIBBLES, PL_NO_TABLE, PL_F16, 16)) \
    X(q3_k, ONE_ROW(3, PL_NESTED, PL_NO_TABLE, PL_F16, 16)) \
    X(q4_0, ONE_ROW(4, PL_CENTRED, PL_NO_TABLE, PL_F16, 32)) \
    X(gptq, ONE_ROW(4, PL_ZEROED, PL_NO_TABLE, PL_F16, 32)) \
    X(q4_k, ONE_ROW(4, PL_NESTED_SHIFTED, PL_NO_TABLE, PL_F16, 32)) \
    X(q5_k, ONE_ROW(5, PL_NESTED_SHIFTED, PL_NO_TABLE, PL_F16, 32)) \
    X(q6_k, ONE_ROW(6, PL_NESTED, PL_NO_TABLE, PL_F16, 16)) \
    X(q8_0, ONE_ROW(8, PL_CENTRED, PL_NO_TABLE, PL_F16, 32)) \
    X(mxfp4, ONE_ROW(4, PL_CENTRED, PL_E2M1_TABLE, PL_E8M0, 32)) \
    X(nvfp4, ONE_ROW(4, PL_ROW_SCALED, PL_E2M1_TABLE, PL_E4M3, 16)) \
    X(iq4_nl, ONE_ROW(4, PL_CENTRED, PL_IQ4_TABLE, PL_F16, 32)) \
    X(iq4_xs, ONE_ROW(4, PL_NESTED, PL_IQ4_TABLE, PL_F16, 32)) \
    X(int2_16, ANY_ROWS(2, PL_NO_TABLE, 16)) \
    X(int3_16, ANY_ROWS(3, PL_NO_TABLE, 16)) \
    X(int4_16, ANY_ROWS(4, PL_NO_TABLE, 16)) X(int4_32, ANY_ROWS(4, PL_NO_TABLE, 32)) \
    X(int5_16, ANY_ROWS(5, PL_NO_TABLE, 16)) X(int5_32, ANY_ROWS(5, PL_NO_TABLE, 32)) \
    X(int6_16, ANY_ROWS(6, PL_NO_TABLE, 16)) X(int6_32, ANY_ROWS(6, PL_NO_TABLE, 32)) \
    X(int8_16, ANY_ROWS(8, PL_NO_TABLE, 16)) X(int8_32, ANY_ROWS(8, PL_NO_TABLE, 32)) \
    X(e2m1_16, ANY_ROWS(4, PL_E2M1_TABLE, 16)) X(e2m1_32, ANY_ROWS(4, PL_E2M1_TABLE, 32)) \
    X(iq4_16, ANY_ROWS(4, PL_IQ4_TABLE, 16)) X(iq4_32, ANY_ROWS(4, PL_IQ4_TABLE, 32))
// clang-format on
#define DEFINE_KERNEL(name, ...)                                                                             \
    static void multiply_##name(const pl_run_block *b) {                                                     \
        multiply_block(b, (kernel_kind)__VA_ARGS__);                                                         \
    }
#define LIST_KERNEL(name, ...) {.kind = __VA_ARGS__, .run = multiply_##name},

EACH_KERNEL(DEFINE_KERNEL)

static const struct {
    kernel_kind kind;
    void (*run)(const pl_run_block *b);
} kernels[] = {EACH_KERNEL(LIST_KERNEL)};

static bool suits(const kernel_kind *kind, const pl_run_block *b) {
    const pl_coding c = b->matrix->coding, own = kind->coding;
    if (own.bits != c.bits || own.table != c.table || kind->run_cols != b->run_cols) return false;
    return !kind->one_row || (b->rows == 1 && b->panels == PL_RUN_PANELS && own.form == c.form &&
                              own.scale_dtype == c.scale_dtype && (own.group == c.group || !pl_is_nested(c)));
}

static void multiply(const pl_run_block *b) {
    size_t i = 0;
    while (i < PL_COUNT(kernels) && !suits(&kernels[i].kind, b)) i++;
    PL_ASSERT(i < PL_COUNT(kernels));
    kernels[i].run(b);
}

const pl_integers PL_INTEGERS_TABLE = {round_row, multiply};
