/* decode.h: turns chunks of a quantised panel into a PL_F32 panel, for the tiles to read from the cache.
 * It serves the matrices that integers.h does not. Work: for each vector of weights, a
 * shift, a mask, a subtraction, a multiply-add and a store. */
#pragma once

#include "kernels/cpu/simd/factors.h"

/* A code in the low bits of this float's pattern adds itself to it, which saves a conversion. */
#define CODE_BIAS 0x1p23F

INLINE lane_factors load_raised_factors(const pl_matrix *m, uint32_t row, uint32_t group) {
    lane_factors f = load_factors(m, row, group);
    f.zero += CODE_BIAS;
    return f;
}

INLINE vec_u32 load_codes(const uint32_t *chunk, uint32_t bits, uint32_t lane, uint32_t col) {
    if (bits == 8) return load_words(chunk, col / 4, lane) >> col % 4 * 8 & 0xFFU;
    vec_u32 low = load_words(chunk, col / 8, lane) >> pl_nibble_shift(col) & 15U;
    if (bits == 4) return low;
    vec_u32 tops = load_tops(chunk, bits, lane);
    uint32_t shift = pl_top_shift(bits, col);
    return low | ((shift >= 4 ? tops >> (shift - 4) : tops << (4 - shift)) & (bits == 6 ? 0x30U : 0x10U));
}

/* As pl_fp8_to_f32. */
INLINE vec from_fp8(vec_u32 codes) {
    vec normal = (vec)(((codes & 0x7FU) << 20) + (120U << 23));
    return (vec)((vec_u32)smaller(normal, normal + normal - 0x1p-6F) | (codes & 0x80U) << 24);
}

INLINE vec decode_column(const uint32_t *chunk, uint32_t bits, bool fp8, const lane_factors *f, uint32_t lane,
                         uint32_t col) {
    vec_u32 codes = load_codes(chunk, bits, lane, col);
    return fp8 ? from_fp8(codes) * f->scale
               : multiply_add((vec)(codes | (vec_u32)splat(CODE_BIAS)) - f->zero, f->scale, f->shift);
}

/* This is the slow way, for the few chunks in which a group ends. */
static void decode_mixed_chunk(float *to, const pl_matrix *m, uint32_t row, uint32_t chunk) {
    for (uint32_t col = 0; col < PL_CODE_CHUNK; col++) {
        lane_factors f = load_raised_factors(m, row, pl_group_of_column(m, chunk * PL_CODE_CHUNK + col));
        store(to + (size_t)col * PL_CODE_LANES,
              decode_column(pl_chunk_place(m, row, chunk), m->coding.bits, m->coding.form == PL_FLOAT8, &f,
                            row % PL_CODE_LANES, col));
    }
}

INLINE void decode_lanes(float *restrict to, const pl_matrix *m, uint32_t bits, bool fp8, uint32_t row,
                         uint32_t first, uint32_t chunks) {
    lane_factors f = {0};
    const uint32_t *words = pl_chunk_place(m, row, first);
    for (uint32_t chunk = first, loaded = UINT32_MAX; chunk < first + chunks; chunk++) {
        uint32_t group = pl_group_of_column(m, chunk * PL_CODE_CHUNK);
        if (m->group_ids && m->group_ids[(chunk + 1) * PL_CODE_CHUNK - 1] != group) {
            decode_mixed_chunk(to, m, row, chunk);
        } else {
            if (group != loaded) f = load_raised_factors(m, row, loaded = group);
            UNROLLED for (uint32_t col = 0; col < PL_CODE_CHUNK; col++)
                store(to + (size_t)col * PL_CODE_LANES,
                      decode_column(words, bits, fp8, &f, row % PL_CODE_LANES, col));
        }
        to += (size_t)PL_CODE_CHUNK * PL_CODE_LANES;
        words += (size_t)bits * (PL_CODE_LANES * PL_CODE_CHUNK / 32);
    }
}

static void decode_chunks(float *to, const pl_matrix *matrix, uint32_t panel, uint32_t first,
                          uint32_t chunks) {
    const pl_matrix m = *matrix; /* a copy, so that the compiler knows no store changes it */
    for (uint32_t lane = 0; lane < PL_CODE_LANES; lane += LANES) {
        uint32_t row = panel * PL_CODE_LANES + lane;
        switch (m.coding.form == PL_FLOAT8 ? 0 : m.coding.bits) {
        case 4: decode_lanes(to + lane, &m, 4, false, row, first, chunks); break;
        case 5: decode_lanes(to + lane, &m, 5, false, row, first, chunks); break;
        case 6: decode_lanes(to + lane, &m, 6, false, row, first, chunks); break;
        case 8: decode_lanes(to + lane, &m, 8, false, row, first, chunks); break;
        default: decode_lanes(to + lane, &m, 8, true, row, first, chunks);
        }
    }
}
