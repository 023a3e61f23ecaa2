/* float8.h: products with a matrix of E4M3 codes, in fp32 or, like a dense matrix's, in pairs of bfloat16.
 * Work:  a few columns of codes are widened exactly in registers, and all rows then pass them, with their
 *        sums in the L1 cache. Widening 64 codes takes about 12 instructions.
 * Bound: memory for a few rows; the multipliers from about 4.
 * Order: column after column within a group or a stretch, whose sum is then scaled and added to the rest. */
#pragma once

#include "kernels/cpu/simd/ahead.h"
#include "kernels/cpu/simd/factors.h"
#include "kernels/cpu/simd/tiles.h"

#define BLOCK_VECTORS (PL_RUN_PANELS * PANEL_VECTORS)
#define PASS_VECTORS (REGISTERS / 8)      /* four registers of weights for each take half of them all */
#define STEP_BYTES (4 * sizeof(uint32_t)) /* of a row's inputs, which those multiply */

typedef int16_t vec_i16 __attribute__((vector_size(4 * LANES)));

#if LANES == 16
#define LOWER_LANES 0, 1, 2, 3, 4, 5, 6, 7
#define UPPER_LANES 8, 9, 10, 11, 12, 13, 14, 15
#elif LANES == 8
#define LOWER_LANES 0, 1, 2, 3
#define UPPER_LANES 4, 5, 6, 7
#else
#define LOWER_LANES 0, 1
#define UPPER_LANES 2, 3
#endif

/* A word's four columns, over PL_TILE_E4M3_DIVISOR. They go by way of float16, as in load_e4m3. */
INLINE void widen_to_f32(vec columns[4], vec_u32 words) {
    const vec_i16 pairs = __builtin_shufflevector((vec_i16)words, (vec_i16)words, EVEN_LANES, ODD_LANES);
    const vec_i16 raised[2] = {(vec_i16)((vec_u32)pairs << 8 & 0xFF00FF00U), pairs};
    UNROLLED for (size_t second = 0; second < 2; second++) {
        const vec_u32 halves = (vec_u32)(raised[second] >> 1) & 0xBF80BF80U;
        columns[second] = from_f16((vec_u16)__builtin_shufflevector(halves, halves, LOWER_LANES));
        columns[second + 2] = from_f16((vec_u16)__builtin_shufflevector(halves, halves, UPPER_LANES));
    }
}

#if MULTIPLIES_BF16
/* A word's two pairs of columns, over the same divisor. A code's fields move into place, which reads a
 * subnormal as if it had a leading 1. A table by its mantissa has what must then be taken from the bits. */
INLINE void widen_to_bf16(vec pairs[2], vec_u32 words) {
    const __m512i excess =
        _mm512_zextsi128_si512(_mm_setr_epi16(0x3800, 0x110, 0xA0, 0x70, 0x40, 0x30, 0x20, 0x10));
    const vec_u32 first_byte = (vec_u32){EVEN_LANES} * 2 % 16 * 0x01010101U;
    UNROLLED for (uint32_t pair = 0; pair < 2; pair++) {
        const vec_u32 places = first_byte + 0x01010000U + pair * 0x02020202U;
        const __m512i twice =
            _mm512_shuffle_epi8((__m512i)words, (__m512i)places); /* in both bytes of a half */
        const __m512i moved = (__m512i)(((vec_u32)((vec_i16)twice >> 4) & 0x87F087F0U) | 0x38003800U);
        const __mmask32 subnormal = _mm512_testn_epi16_mask(twice, _mm512_set1_epi16(0x7800));
        pairs[pair] =
            (vec)_mm512_mask_sub_epi16(moved, subnormal, moved, _mm512_permutexvar_epi16(twice, excess));
    }
}
#endif

/* Fills four registers from a chunk: with four columns in fp32, or with eight in bfloat16. */
INLINE void widen_step(vec weights[4], const uint32_t *chunk, uint32_t lane, uint32_t step, pl_dtype dtype) {
#if MULTIPLIES_BF16
    if (dtype == PL_BF16) {
        widen_to_bf16(weights, load_words(chunk, 2 * step, lane));
        widen_to_bf16(weights + 2, load_words(chunk, 2 * step + 1, lane));
        return;
    }
#endif
    (void)dtype;
    widen_to_f32(weights, load_words(chunk, step, lane));
}

/* `word` is one input in fp32, or two in bfloat16. */
INLINE vec add_word(vec sum, vec weights, const char *word, pl_dtype dtype) {
    uint32_t bits = 0;
    memcpy(&bits, word, sizeof bits);
    const vec x = (vec)((vec_u32){0} + bits);
#if MULTIPLIES_BF16
    if (dtype == PL_BF16) return accumulate_pairs(sum, weights, x);
#endif
    (void)dtype;
    return accumulate(sum, weights, x);
}

/* Adds the products of one chunk to the unscaled sums. */
INLINE void add_chunk(vec sums[][BLOCK_VECTORS], const uint32_t *const chunks[PL_RUN_PANELS], const char *in,
                      size_t rows, pl_dtype dtype, read_ahead *ahead) {
    const size_t row_bytes = PL_CHUNK * input_bytes(dtype);
    UNROLLED for (uint32_t step = 0; step < row_bytes / STEP_BYTES; step++) {
        keep_ahead(ahead);
        UNROLLED for (uint32_t first = 0; first < BLOCK_VECTORS; first += PASS_VECTORS) {
            vec weights[PASS_VECTORS][4];
            UNROLLED for (uint32_t v = first; v < first + PASS_VECTORS; v++) widen_step(
                weights[v - first], chunks[v / PANEL_VECTORS], v % PANEL_VECTORS * LANES, step, dtype);
            for (size_t r = 0; r < rows; r++) {
                const char *words = in + r * row_bytes + step * STEP_BYTES;
                vec held[PASS_VECTORS];
                UNROLLED for (size_t v = 0; v < PASS_VECTORS; v++) held[v] = sums[r][first + v];
                UNROLLED for (size_t i = 0; i < 4; i++) {
                    UNROLLED for (size_t v = 0; v < PASS_VECTORS; v++) held[v] =
                        add_word(held[v], weights[v][i], words + i * sizeof(uint32_t), dtype);
                }
                UNROLLED for (size_t v = 0; v < PASS_VECTORS; v++) sums[r][first + v] = held[v];
            }
        }
    }
}

/* Moves the unscaled sums of a group into the block's. */
INLINE void scale_sums(const pl_run_block *b, const pl_matrix *m, vec sums[][BLOCK_VECTORS], size_t rows,
                       uint32_t group) {
    UNROLLED for (uint32_t v = 0; v < BLOCK_VECTORS; v++) {
        if (v >= b->panels * PANEL_VECTORS) continue;
        const vec scale =
            load_factors(m, b->first_panel * PL_CODE_LANES + v * LANES, group).scale * PL_TILE_E4M3_DIVISOR;
        for (size_t r = 0; r < rows; r++) {
            float *to = b->sums + r * b->sums_stride + (size_t)v * LANES;
            store(to, multiply_add(sums[r][v], scale, load(to)));
        }
    }
}

INLINE void multiply_chunks(const pl_run_block *block, vec sums[][BLOCK_VECTORS], size_t rows,
                            pl_dtype dtype) {
    const pl_run_block b = *block; /* copies, so that the compiler knows no store changes them */
    pl_matrix m = *b.matrix;
    m.coding.bits = 8;
    m.coding.form = PL_FLOAT8;
    const char *in = b.in;
    read_ahead ahead = start_reading_ahead(&b, PL_RUN_PANELS, m.cols * input_bytes(dtype) / STEP_BYTES);
    for (uint32_t col = b.first_col, end = col + b.cols; col < end;) {
        const uint32_t group = pl_group_of_column(&m, col);
        for (size_t r = 0; r < rows; r++) {
            UNROLLED for (uint32_t v = 0; v < BLOCK_VECTORS; v++) sums[r][v] = splat(0);
        }
        do {
            const uint32_t *chunks[PL_RUN_PANELS]; /* those past the block's repeat its last */
            UNROLLED for (uint32_t p = 0; p < PL_RUN_PANELS; p++) chunks[p] =
                pl_chunk_place(&m, (b.first_panel + PL_MIN(p, b.panels - 1)) * PL_CODE_LANES, col / PL_CHUNK);
            add_chunk(sums, chunks, in, rows, dtype, &ahead);
            in += rows * PL_CHUNK * input_bytes(dtype);
            col += PL_CHUNK;
        } while (col < end && col % PL_RUN_STRETCH != 0 && pl_group_of_column(&m, col) == group);
        scale_sums(&b, &m, sums, rows, group);
    }
}

/* The sums of a single row stay in registers. */
INLINE void multiply_float8_in(const pl_run_block *b, pl_dtype dtype) {
    if (b->rows == 1) {
        vec sums[1][BLOCK_VECTORS];
        multiply_chunks(b, sums, 1, dtype);
    } else {
        vec sums[PL_RUN_ROWS][BLOCK_VECTORS];
        multiply_chunks(b, sums, b->rows, dtype);
    }
}

static void multiply_float8(const pl_run_block *b) {
    if (MULTIPLIES_BF16 && b->matrix->dtype == PL_BF16) {
        multiply_float8_in(b, PL_BF16);
    } else {
        multiply_float8_in(b, PL_F32);
    }
}
