/* factors.h: reads a vector's lanes of a quantised panel: their factors, their codes, and the codes' levels.
 */
#pragma once

#include "common/tensor/codes.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/simd/vec.h"

typedef struct {
    vec zero, scale, shift;
} lane_factors;

INLINE vec_u32 load_bytes(const void *from) {
#if LANES == 16
    return (vec_u32)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
#elif LANES == 8
    return (vec_u32)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
#else
    return __builtin_convertvector(extend_bytes(from), vec_u32) & 0xFFU;
#endif
}

INLINE vec from_whole(vec_u32 numbers) {
    return __builtin_convertvector((vec_mask)numbers, vec);
}

INLINE vec load_reals(const void *from, pl_dtype dtype) {
    switch (dtype) {
    case PL_F32: return load(from);
    case PL_F16: return from_f16(load_halves(from));
    case PL_E4M3: return load_e4m3(from) * PL_TILE_E4M3_DIVISOR;
    case PL_E8M0: return (vec)(load_bytes(from) << 23);
    default: return from_bf16(load_halves(from));
    }
}

/* As pl_load_factors. */
INLINE lane_factors load_factors(const pl_matrix *m, uint32_t row, uint32_t group) {
    const pl_coding c = m->coding;
    const char *scale = pl_panel_scale_place(m, row, group), *extra = pl_extra_place(m, row, group);
    lane_factors f = {.zero = splat(pl_fixed_zero(c))};
    if (pl_is_nested(c)) {
        const uint16_t *base = pl_base_place(m, row, group);
        const bool nibbles = c.form == PL_NESTED_NIBBLES;
        f.scale =
            load_reals(base, PL_F16) * (nibbles ? from_whole(load_bytes(scale) & 15U) : load_int8(scale));
        if (c.form != PL_NESTED)
            f.shift = -load_reals(base + PL_CODE_LANES, PL_F16) *
                      (nibbles ? from_whole(load_bytes(scale) >> 4) : load_int8(extra));
        return f;
    }
    f.scale = load_reals(scale, c.scale_dtype);
    if (c.table) f.scale *= pl_table_unit(c.table);
    if (c.form == PL_ROW_SCALED) f.scale *= load(pl_row_scale_place(m, row));
    if (c.form == PL_ZEROED) f.zero = from_whole(load_bytes(extra));
    if (c.form == PL_SHIFTED) f.shift = load_reals(extra, PL_F16);
    return f;
}

INLINE vec_u32 load_words(const uint32_t *chunk, uint32_t array, uint32_t lane) {
    return (vec_u32)load(chunk + (array * PL_CODE_LANES + lane));
}

INLINE vec_u32 move_bits(vec_u32 words, uint32_t from, uint32_t to) {
    return from < to ? words << (to - from) : words >> (from - to);
}

/* The codes of four columns of a chunk, a byte for each. */
INLINE vec_u32 load_quad(const uint32_t *chunk, uint32_t bits, uint32_t lane, uint32_t quad) {
    if (bits == 8) return load_words(chunk, quad, lane);
    vec_u32 low = bits < 4 ? load_words(chunk, 0, lane) >> 2 * quad & 0x03030303U
                           : load_words(chunk, quad / 2, lane) >> quad % 2 * 4 & 0x0F0F0F0FU;
    if (bits == 6) return low | (move_bits(load_words(chunk, 2, lane), 2 * quad, 4) & 0x30303030U);
    if (bits % 2 == 0) return low;
    vec_u32 tops = widen_halves(load_halves(pl_top_bits_place(chunk, bits) + lane));
    return low | (move_bits(tops | tops << 12, quad, bits - 1) & 0x01010101U << (bits - 1));
}

/* Tables */

typedef uint8_t vec_bytes __attribute__((vector_size(4 * LANES)));
typedef uint64_t vec_u64 __attribute__((vector_size(4 * LANES)));

/* A table's levels plus `offset`, in every 16 bytes. */
INLINE vec_bytes load_levels(uint32_t table, uint8_t offset) {
    vec_u64 levels = {0};
    UNROLLED for (size_t i = 0; i < LANES / 2; i++) levels[i] = pl_table_levels(table, i % 2);
    return (vec_bytes)levels + offset;
}

/* Each byte of `codes` is below 16. */
INLINE vec_u32 look_up(vec_bytes levels, vec_u32 codes) {
#ifdef NATIVE
    return (vec_u32)NATIVE(shuffle_epi8)((native_integers)levels, (native_integers)codes);
#elif defined(__aarch64__)
    return (vec_u32)vqtbl1q_u8(levels, (uint8x16_t)codes);
#else
    vec_bytes found = {0};
    UNROLLED for (uint8_t code = 0; code < 16; code++) found |=
        (vec_bytes)((vec_bytes)codes == code) & levels[code];
    return (vec_u32)found;
#endif
}
