/* decode.h: turns chunks of a quantised panel into a PL_F32 panel, for the tiles to read from the cache.
 * It serves the matrices that have no runs (blocks.h). Work: for each vector of weights, a
 * shift, a mask, a subtraction, a multiply-add and a store. */
#pragma once

#include "kernels/cpu/simd/factors.h"

/* A code in the low bits of this float's pattern adds itself to it, which saves a conversion. */
#define CODE_BIAS 0x1p23F
#define LEVEL_OFFSET 128 /* makes a table's levels unsigned, as codes are */

INLINE lane_factors load_raised_factors(const pl_matrix *m, uint32_t row, uint32_t group) {
    lane_factors f = load_factors(m, row, group);
    f.zero += m->coding.table ? CODE_BIAS + LEVEL_OFFSET : CODE_BIAS;
    return f;
}

/* As pl_fp8_to_f32. */
INLINE vec from_fp8(vec_u32 codes) {
    vec normal = (vec)(((codes & 0x7FU) << 20) + (120U << 23));
    return (vec)((vec_u32)smaller(normal, normal + normal - 0x1p-6F) | (codes & 0x80U) << 24);
}

/* These are constants in each build of the loop. */
typedef struct {
    uint32_t bits;
    bool fp8, has_table;
} code_kind;

INLINE vec decode_column(const uint32_t *chunk, code_kind kind, vec_bytes levels, const lane_factors *f,
                         uint32_t lane, uint32_t col) {
    vec_u32 quad = load_quad(chunk, kind.bits, lane, col / 4);
    vec_u32 codes = (kind.has_table ? look_up(levels, quad) : quad) >> col % 4 * 8 & 0xFFU;
    return kind.fp8 ? from_fp8(codes) * f->scale
                    : multiply_add((vec)(codes | (vec_u32)splat(CODE_BIAS)) - f->zero, f->scale, f->shift);
}

/* This is the slow way, for the few chunks in which a group ends. */
static void decode_mixed_chunk(float *to, const pl_matrix *m, uint32_t row, uint32_t chunk) {
    const code_kind kind = {
        .bits = m->coding.bits, .fp8 = m->coding.form == PL_FLOAT8, .has_table = m->coding.table};
    const vec_bytes levels = load_levels(m->coding.table, LEVEL_OFFSET);
    for (uint32_t col = 0; col < PL_CODE_CHUNK; col++) {
        lane_factors f = load_raised_factors(m, row, pl_group_of_column(m, chunk * PL_CODE_CHUNK + col));
        store(to + (size_t)col * PL_CODE_LANES,
              decode_column(pl_chunk_place(m, row, chunk), kind, levels, &f, row % PL_CODE_LANES, col));
    }
}

INLINE void decode_lanes(float *restrict to, const pl_matrix *m, code_kind kind, uint32_t row, uint32_t first,
                         uint32_t chunks) {
    const vec_bytes levels = load_levels(m->coding.table, LEVEL_OFFSET);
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
                      decode_column(words, kind, levels, &f, row % PL_CODE_LANES, col));
        }
        to += (size_t)PL_CODE_CHUNK * PL_CODE_LANES;
        words += (size_t)kind.bits * (PL_CODE_LANES * PL_CODE_CHUNK / 32);
    }
}

static void decode_chunks(float *to, const pl_matrix *matrix, uint32_t panel, uint32_t first,
                          uint32_t chunks) {
    const pl_matrix m = *matrix; /* a copy, so that the compiler knows no store changes it */
    for (uint32_t lane = 0; lane < PL_CODE_LANES; lane += LANES) {
        uint32_t row = panel * PL_CODE_LANES + lane;
        if (m.coding.form == PL_FLOAT8) {
            decode_lanes(to + lane, &m, (code_kind){.bits = 8, .fp8 = true}, row, first, chunks);
        } else if (m.coding.table) {
            decode_lanes(to + lane, &m, (code_kind){.bits = 4, .has_table = true}, row, first, chunks);
        } else {
            UNROLLED for (uint32_t bits = 2; bits <= 8; bits++) if (bits == m.coding.bits && bits != 7)
                decode_lanes(to + lane, &m, (code_kind){.bits = bits}, row, first, chunks);
        }
    }
}
