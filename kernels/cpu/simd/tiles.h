/* tiles.h: the one matrix kernel, behind the projections, the output head and both halves of attention.
 * Shapes: up to 12 rows of inputs by up to 4 panels, with every sum in a register.
 * Work:   for each column, one load and conversion of each panel, and one broadcast of each row.
 * Bound:  memory at one row; the multipliers from about 8.
 * Order:  column after column. */
#pragma once

#include "kernels/cpu/panels.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/simd/vec.h"

#define PANEL_VECTORS (PL_PANEL / LANES)
#define TILE_VECTORS (PL_TILE_PANELS * PANEL_VECTORS)

/* Registers hold the sums, an input, a constant and, if a second row needs it, a column of the panels. */
#define FITS(rows, panels) (((rows) + ((rows) > 1)) * (panels) * PANEL_VECTORS + 2 <= REGISTERS)
#define PANELS_FOR(rows) (FITS(rows, 4) ? 4 : FITS(rows, 2) ? 2 : 1)

#if LANES == 16
#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)
#elif FITS(6, 1)
#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)
#else
#define EACH_HEIGHT(X) X(1) X(2)
#endif

/* Of two columns of a panel. */
INLINE size_t pair_bytes(pl_dtype dtype) {
    return (size_t)2 * PL_PANEL * (dtype == PL_F32 ? 4 : pl_is_8_bit(dtype) ? 1 : 2);
}

/* Vector `part` of the first or second column of a pair. */
INLINE vec load_column(const char *pair, pl_dtype dtype, size_t second, size_t part) {
    size_t index = second * PL_PANEL + part * LANES;
    if (dtype == PL_F32) return load(pair + index * sizeof(float));
    if (dtype == PL_F16) return from_f16(load_halves(pair + index * sizeof(uint16_t)));
    if (dtype == PL_INT8) return load_int8(pair + index);
    if (dtype == PL_E4M3) return load_e4m3(pair + index);
    vec_u32 words = (vec_u32)load(pair + part * sizeof(vec));
    return (vec)(second ? words & 0xFFFF0000U : words << 16);
}

/* Adds two columns' products to the sums. */
INLINE void add_pair(vec sums[][TILE_VECTORS], const float *in, const char *const *panels, size_t offset,
                     pl_dtype dtype, size_t rows, size_t vectors) {
    vec column[TILE_VECTORS];
    UNROLLED for (size_t second = 0; second < 2; second++) {
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            column[v] = load_column(panels[v / PANEL_VECTORS] + offset, dtype, second, v % PANEL_VECTORS);
            sums[0][v] = accumulate(sums[0][v], column[v], splat(in[second]));
        }
        UNROLLED for (size_t r = 1; r < rows; r++) {
            const float *at = &in[r * PL_CHUNK + second];
            const vec x = splat(*at);
            const bool folds = vectors == 2 && r % 2 == 0; /* in every row, that would use up the loads */
            UNROLLED for (size_t v = 0; v < vectors; v++) sums[r][v] =
                folds ? accumulate_from(sums[r][v], column[v], at) : accumulate(sums[r][v], column[v], x);
        }
        __asm__("" ::: "memory"); /* loading the second column early would spill the sums */
    }
}

/* The same for one row in bfloat16, with one load for both columns. Memory is the limit, and a second load of
 * a line would take the place of a load of the next. */
INLINE void add_bf16_pair(vec *sums, const float *in, const char *const *panels, size_t offset,
                          size_t vectors) {
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        vec_u32 words = (vec_u32)load(panels[v / PANEL_VECTORS] + offset + v % PANEL_VECTORS * sizeof(vec));
#ifdef NATIVE
        __asm__("" : "+v"(words));
#endif
        sums[v] = accumulate(sums[v], (vec)(words << 16), splat(in[0]));
        sums[v] = accumulate(sums[v], (vec)(words & 0xFFFF0000U), splat(in[1]));
    }
}

#ifdef __AVX512BF16__
#define MULTIPLIES_BF16 true

INLINE vec accumulate_pairs(vec sum, vec a, vec b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

/* The same where one instruction takes both columns, with the inputs in bfloat16 too. */
INLINE void dot_bf16_pair(vec sums[][TILE_VECTORS], const char *in, const char *const *panels, size_t offset,
                          size_t rows, size_t vectors) {
    vec pairs[TILE_VECTORS];
    UNROLLED for (size_t v = 0; v < vectors; v++) pairs[v] = load(panels[v] + offset);
    UNROLLED for (size_t r = 0; r < rows; r++) {
        uint32_t word = 0;
        memcpy(&word, in + r * PL_CHUNK * sizeof(uint16_t), sizeof word);
        const vec x = (vec)((vec_u32){0} + word);
        UNROLLED for (size_t v = 0; v < vectors; v++) sums[r][v] = accumulate_pairs(sums[r][v], pairs[v], x);
    }
    __asm__("" ::: "memory");
}
#else
#define MULTIPLIES_BF16 false
#endif

INLINE void add_any_pair(vec sums[][TILE_VECTORS], const char *in, const char *const *panels, size_t offset,
                         pl_dtype dtype, size_t rows, size_t vectors) {
#if MULTIPLIES_BF16
    if (dtype == PL_BF16) {
        dot_bf16_pair(sums, in, panels, offset, rows, vectors);
        return;
    }
#endif
    if (rows == 1 && dtype == PL_BF16) {
        add_bf16_pair(sums[0], (const float *)in, panels, offset, vectors);
    } else {
        add_pair(sums, (const float *)in, panels, offset, dtype, rows, vectors);
    }
}

INLINE size_t input_bytes(pl_dtype dtype) {
    return MULTIPLIES_BF16 && dtype == PL_BF16 ? sizeof(uint16_t) : sizeof(float);
}

/* Of the first `bytes` of each panel's chunk, the lines that start at this pair's place. */
INLINE void prefetch_for_pair(const uintptr_t *panels, size_t offset, size_t bytes, size_t pair,
                              pl_dtype dtype, size_t count, bool to_l1) {
    UNROLLED for (size_t at = pair * pair_bytes(dtype); at < (pair + 1) * pair_bytes(dtype);
                  at += LINE_BYTES) {
        if (at % LINE_BYTES != 0 || at >= bytes) continue;
        ask_for_lines(panels, count, offset + at, to_l1);
    }
}

INLINE size_t chunk_offset(const pl_walk *walk, size_t chunk) {
    return walk->offsets ? walk->offsets[chunk] : chunk * walk->chunk_bytes;
}

INLINE void run_tile(const pl_tile *t, pl_dtype dtype, size_t rows, size_t panels) {
    const size_t vectors = panels * PANEL_VECTORS;
    const size_t wanted = (size_t)t->panels * PANEL_VECTORS;
    vec sums[PL_TILE_ROWS][TILE_VECTORS];
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        UNROLLED for (size_t r = 0; r < rows; r++) sums[r][v] = splat(0);
        if (!t->resume || v >= wanted) continue;
        UNROLLED for (size_t r = 0; r < rows; r++) sums[r][v] =
            load(t->sums + r * t->sums_stride + v * LANES);
    }

    const char *weights[PL_TILE_PANELS];
    uintptr_t ahead[PL_TILE_PANELS];
    const bool to_l1 = LANES == 16 && t->to_l1; /* every processor that gains by it has AVX-512 */
    UNROLLED for (size_t p = 0; p < panels; p++) {
        weights[p] = (const char *)t->weights.panels[p];
        ahead[p] = t->ahead.panels[p];
    }
    /* Whole lines are asked for between the pairs: in a burst they would hold up the multipliers, and then
     * leave memory idle. A slab that was widened has too few to matter. */
    const bool paces = (dtype != PL_F32 || rows <= 4) && t->ahead.chunk_bytes % LINE_BYTES == 0;
    const size_t paced_bytes = paces ? t->ahead.chunk_bytes : 0,
                 ahead_bytes = t->ahead.chunk_bytes - paced_bytes;
    for (size_t chunk = 0; chunk < t->chunks; chunk++) {
        const char *in = (const char *)t->in + chunk * rows * PL_CHUNK * input_bytes(dtype);
        size_t offset = chunk_offset(&t->weights, chunk);
        size_t ahead_offset = chunk_offset(&t->ahead, chunk);
        /* The lines that start in this share, which may be less than a line: asking twice would stall. */
        for (size_t line = -(ahead[0] + ahead_offset) % LINE_BYTES; line < ahead_bytes; line += LINE_BYTES) {
            ask_for_lines(ahead, panels, ahead_offset + line, false);
        }
        UNROLLED for (size_t pair = 0; pair < PL_CHUNK / 2; pair++) {
            size_t pair_offset = offset + pair * pair_bytes(dtype);
            prefetch_for_pair(ahead, ahead_offset, paced_bytes, pair, dtype, panels, to_l1);
            add_any_pair(sums, in + 2 * pair * input_bytes(dtype), weights, pair_offset, dtype, rows,
                         vectors);
        }
    }

    float *out = t->sums;
    const size_t stride = t->sums_stride;
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        if (v >= wanted) continue;
        UNROLLED for (size_t r = 0; r < rows; r++) store(out + r * stride + v * LANES, sums[r][v]);
    }
}

#define DEFINE_TILE(name, dtype, rows, panels)                                                               \
    static void name##_##dtype##_##rows(const pl_tile *t) {                                                  \
        run_tile(t, dtype, rows, panels);                                                                    \
    }
#define LIST_TILE(name, dtype, rows, panels) [dtype] = {name##_##dtype##_##rows, panels},
#define EACH_DTYPE(X, name, rows, panels)                                                                    \
    X(name, PL_F32, rows, panels)                                                                            \
    X(name, PL_F16, rows, panels)                                                                            \
    X(name, PL_BF16, rows, panels) X(name, PL_INT8, rows, panels) X(name, PL_E4M3, rows, panels)

#define DEFINE_TILES(rows) EACH_DTYPE(DEFINE_TILE, tile, rows, PANELS_FOR(rows))
#define LIST_TILES(rows) {EACH_DTYPE(LIST_TILE, tile, rows, PANELS_FOR(rows))},
EACH_HEIGHT(DEFINE_TILES)
static const pl_tile_kernel tile_kernels[][PL_E4M3 + 1] = {EACH_HEIGHT(LIST_TILES)};

static pl_tile_kernel tile_kernel(pl_dtype dtype, uint32_t rows) {
    return tile_kernels[rows - 1][dtype];
}

INLINE void widen_pairs(float *to, const char *from, pl_dtype dtype, size_t pairs) {
    for (size_t pair = 0; pair < pairs; pair++, from += pair_bytes(dtype)) {
        UNROLLED for (size_t v = 0; v < (size_t)2 * PANEL_VECTORS; v++, to += LANES)
            store(to, load_column(from, dtype, v / PANEL_VECTORS, v % PANEL_VECTORS));
    }
}

static void widen_chunks(float *to, const void *from, pl_dtype dtype, size_t chunks) {
    if (dtype == PL_BF16) {
        widen_pairs(to, from, PL_BF16, chunks * PL_CHUNK / 2);
    } else {
        widen_pairs(to, from, PL_F16, chunks * PL_CHUNK / 2);
    }
}

static void pack(void *tile, pl_dtype dtype, uint32_t rows, uint32_t row, const float *from, size_t count) {
    const size_t chunk_bytes = PL_CHUNK * input_bytes(dtype);
    char *to = (char *)tile + row * chunk_bytes;
    for (size_t i = 0; i < count; i += PL_CHUNK, to += rows * chunk_bytes) {
#if MULTIPLIES_BF16
        if (dtype == PL_BF16) {
            store_halves(to, (vec_u16)_mm512_cvtneps_pbh(load(from + i)));
            continue;
        }
#endif
        memcpy(to, from + i, PL_CHUNK * sizeof *from);
    }
}
