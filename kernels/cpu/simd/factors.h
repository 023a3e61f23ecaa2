/* factors.h: reads a vector's lanes of a quantised panel. */
#pragma once

#include "common/tensor/codes.h"
#include "kernels/cpu/simd/vec.h"

typedef struct {
    vec zero, scale, shift;
} lane_factors;

INLINE vec load_reals(const void *from, pl_dtype dtype) {
    return dtype == PL_F32   ? load(from)
           : dtype == PL_F16 ? from_f16(load_halves(from))
                             : from_bf16(load_halves(from));
}

INLINE vec load_uint8(const void *from) {
    vec value = load_int8(from);
    return choose(value < 0, value + 256, value);
}

INLINE lane_factors load_factors(const pl_matrix *m, uint32_t row, uint32_t group) {
    const char *scale = pl_panel_scale_place(m, row, group), *extra = pl_extra_place(m, row, group);
    lane_factors f = {.zero = splat(pl_fixed_zero(m->coding))};
    if (pl_is_nested(m->coding)) {
        const uint16_t *base = pl_base_place(m, row, group);
        f.scale = load_reals(base, PL_F16) * load_int8(scale);
        if (m->coding.form == PL_NESTED_SHIFTED)
            f.shift = -load_reals(base + PL_CODE_LANES, PL_F16) * load_int8(extra);
        return f;
    }
    f.scale = load_reals(scale, m->coding.scale_dtype);
    if (m->coding.form == PL_ZEROED) f.zero = load_uint8(extra);
    if (m->coding.form == PL_SHIFTED) f.shift = load_reals(extra, PL_F16);
    return f;
}

INLINE vec_u32 load_words(const uint32_t *chunk, uint32_t array, uint32_t lane) {
    return (vec_u32)load(chunk + (array * PL_CODE_LANES + lane));
}

/* Of a chunk of 5 or 6 bits. */
INLINE vec_u32 load_tops(const uint32_t *chunk, uint32_t bits, uint32_t lane) {
    if (bits == 6) return load_words(chunk, 2, lane);
    return __builtin_convertvector(load_halves((const uint16_t *)chunk + (4 * PL_CODE_LANES + lane)),
                                   vec_u32);
}
