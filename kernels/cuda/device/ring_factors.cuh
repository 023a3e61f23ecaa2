/* ring_factors.cuh: the kinds of factors in ring_coded.cuh's formats. Each lane copies its own, which lie
 * side by side in a panel. Branches on the coding are the same in all lanes. const Factors factors(matrix,
 * output);        // the first of the lane's four factors.copy(to, group, wanted);              // to
 * STAGED_BYTES of shared memory pl_lane_factors f = factors.read(from); A kind that has PAIRS may have two
 * groups in a lane's run, one for each chunk. If `are_paired`, the second's factors come by `copy_second` and
 * `read_second`. */
#pragma once

#include "common/tensor/codes.h"
#include "kernels/cuda/device/ring_stage.cuh"

/* Of a lane's four outputs. */
struct pl_lane_factors {
    float scales[4], shifts[4];
    uint32_t zeros; /* a byte each */
};

template <typename T>
__device__ __forceinline__ void pl_unpack_four(uint2 bits, float (&to)[4]) {
    float2 low = pl_unpack<T>(bits.x), high = pl_unpack<T>(bits.y);
    to[0] = low.x, to[1] = low.y, to[2] = high.x, to[3] = high.y;
}

/* Moves as much of each shift as is a whole number of steps into the zero. A weight near 0 would otherwise be
 * the difference of two large terms, each of which has been rounded to 16 bits. */
static __device__ __forceinline__ void pl_centre_shifts(pl_lane_factors &f) {
    uint32_t zeros[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float steps = fminf(fmaxf(-f.shifts[i] * pl_reciprocal(f.scales[i]), 0.0F), 127.0F); /* 0 for NaN */
        float raised = steps + 0x1p23F;
        zeros[i] = __float_as_uint(raised);
        f.shifts[i] = fmaf(raised - 0x1p23F, f.scales[i], f.shifts[i]);
    }
    f.zeros =
        __byte_perm(__byte_perm(zeros[0], zeros[1], 0x40U), __byte_perm(zeros[2], zeros[3], 0x40U), 0x5410U);
}

/* What most kinds lack. */
struct pl_single_factors {
    static constexpr bool PAIRS = false, HAS_ROW_SCALES = false;
};

/* PL_CENTRED, PL_ZEROED and PL_SHIFTED, with scales of any type. */
template <uint32_t BITS>
struct pl_plain_factors : pl_single_factors {
    static constexpr uint32_t EXTRAS = PL_OWN_BYTES, STAGED_BYTES = 2 * PL_OWN_BYTES;
    const pl_matrix &m;
    const char *scales, *extras;
    uint32_t scale_step, extra_step; /* from one group to the next */

    __device__ __forceinline__ pl_plain_factors(const pl_matrix &matrix, uint32_t output)
        : m(matrix), scales(pl_held(pl_panel_scale_place(&m, output, 0))),
          extras(pl_held(pl_extra_place(&m, output, 0))),
          scale_step(pl_held(PL_CODE_LANES * pl_scale_bytes(m.coding))),
          extra_step(pl_held(PL_CODE_LANES * pl_extra_bytes(m.coding))) {}

    __device__ __forceinline__ void copy(char *to, uint32_t group, bool wanted) const {
        const char *scale = scales + (size_t)group * scale_step, *extra = extras + (size_t)group * extra_step;
        if (m.coding.scale_dtype == PL_F32) {
            pl_copy_own<uint4>(to, scale, wanted);
        } else {
            pl_copy_own<uint2>(to, scale, wanted);
        }
        if (m.coding.form == PL_ZEROED) pl_copy_own<uint32_t>(to + EXTRAS, extra, wanted);
        if (BITS < 8 && m.coding.form == PL_SHIFTED) pl_copy_own<uint2>(to + EXTRAS, extra, wanted);
    }

    __device__ __forceinline__ pl_lane_factors read(const char *from) const {
        pl_lane_factors f = {{}, {}, 0x01010101U << (BITS - 1)};
        if (m.coding.scale_dtype == PL_F16) {
            pl_unpack_four<__half>(pl_read_own<uint2>(from), f.scales);
        } else if (m.coding.scale_dtype == PL_BF16) {
            pl_unpack_four<__nv_bfloat16>(pl_read_own<uint2>(from), f.scales);
        } else {
            float4 four = pl_read_own<float4>(from);
            f.scales[0] = four.x, f.scales[1] = four.y, f.scales[2] = four.z, f.scales[3] = four.w;
        }
        if (m.coding.form == PL_ZEROED) f.zeros = pl_read_own<uint32_t>(from + EXTRAS);
        if (BITS < 8 && m.coding.form == PL_SHIFTED) {
            pl_unpack_four<__half>(pl_read_own<uint2>(from + EXTRAS), f.shifts);
            pl_centre_shifts(f);
        }
        return f;
    }
};

/* PL_NESTED, or PL_NESTED_SHIFTED. */
template <uint32_t BITS, bool SHIFTED>
struct pl_nested_factors : pl_single_factors {
    static constexpr uint32_t BASES = sizeof(uint2),
                              HALF = PL_OWN_BYTES; /* the shifts have the second half */
    static constexpr uint32_t STAGED_BYTES = SHIFTED ? 2 * HALF : HALF;
    const char *multipliers[2];
    const uint16_t *bases;

    __device__ __forceinline__ pl_nested_factors(const pl_matrix &m, uint32_t output)
        : multipliers{pl_held(pl_panel_scale_place(&m, output, 0)), pl_held(pl_extra_place(&m, output, 0))},
          bases(pl_held(pl_base_place(&m, output, 0))) {}

    __device__ __forceinline__ void copy(char *to, uint32_t group, bool wanted) const {
        constexpr uint32_t NEST = 256 / (SHIFTED ? 32 : 16); /* in groups */
#pragma unroll
        for (uint32_t i = 0; i < 1 + SHIFTED; i++) {
            pl_copy_own<uint32_t>(to + i * HALF, multipliers[i] + (size_t)group * PL_CODE_LANES, wanted);
            pl_copy_own<uint2>(to + i * HALF + BASES,
                               bases + ((size_t)(group / NEST) * (1 + SHIFTED) + i) * PL_CODE_LANES, wanted);
        }
    }

    __device__ __forceinline__ pl_lane_factors read(const char *from) const {
        pl_lane_factors f = {{}, {}, 0x01010101U << (BITS - 1)};
        pl_unpack_four<__half>(pl_read_own<uint2>(from + BASES), f.scales);
        if (SHIFTED) pl_unpack_four<__half>(pl_read_own<uint2>(from + HALF + BASES), f.shifts);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            f.scales[i] *= pl_byte_less(pl_read_own<uint32_t>(from) ^ 0x80808080U, i, 128); /* signed */
            if (SHIFTED) f.shifts[i] *= -pl_byte_less(pl_read_own<uint32_t>(from + HALF), i, 0);
        }
        if (SHIFTED) pl_centre_shifts(f);
        return f;
    }
};

/* Those of Q2_K and Q3_K, whose groups are chunks. Q3_K's bases for shifts read as 0. */
struct pl_narrow_factors {
    static constexpr bool PAIRS = true, HAS_ROW_SCALES = false, are_paired = true;
    static constexpr uint32_t SECOND = sizeof(uint32_t), BASES = sizeof(uint2), SHIFT_BASES = PL_OWN_BYTES;
    static constexpr uint32_t STAGED_BYTES = 2 * PL_OWN_BYTES, NEST = 256 / 16; /* in groups */
    const char *multipliers;
    const uint16_t *bases;
    bool nibbles;

    __device__ __forceinline__ pl_narrow_factors(const pl_matrix &m, uint32_t output)
        : multipliers(pl_held(pl_panel_scale_place(&m, output, 0))),
          bases(pl_held(pl_base_place(&m, output, 0))), nibbles(m.coding.form == PL_NESTED_NIBBLES) {}

    __device__ __forceinline__ void copy(char *to, uint32_t group, bool wanted) const {
        const uint16_t *base = bases + (size_t)(group / NEST << nibbles) * PL_CODE_LANES;
        pl_copy_own<uint32_t>(to, multipliers + (size_t)group * PL_CODE_LANES, wanted);
        pl_copy_own<uint2>(to + BASES, base, wanted);
        pl_copy_own<uint2>(to + SHIFT_BASES, base + PL_CODE_LANES, wanted && nibbles);
    }

    /* A run starts at an even group, so both are of one nest. */
    __device__ __forceinline__ void copy_second(char *to, uint32_t group, bool wanted) const {
        pl_copy_own<uint32_t>(to + SECOND, multipliers + (size_t)group * PL_CODE_LANES, wanted);
    }

    /* With four levels, a shift is too few steps to be worth moving into the zero. */
    __device__ __forceinline__ pl_lane_factors read(const char *from, uint32_t place = 0) const {
        pl_lane_factors f = {{}, {}, nibbles ? 0 : 0x04040404U};
        pl_unpack_four<__half>(pl_read_own<uint2>(from + BASES), f.scales);
        pl_unpack_four<__half>(pl_read_own<uint2>(from + SHIFT_BASES), f.shifts);
        const uint32_t word = pl_read_own<uint32_t>(from + place), mask = nibbles ? 0x0F0F0F0FU : ~0U;
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            f.scales[i] *= pl_byte_less((word & mask) ^ 0x80808080U, i, 128); /* signed */
            f.shifts[i] *= -pl_byte_less(word >> 4 & 0x0F0F0F0FU, i, 0);
        }
        return f;
    }

    __device__ __forceinline__ pl_lane_factors read_second(const char *from) const {
        return read(from, SECOND);
    }
};

/* Those of IQ4_XS, which are nested, and of IQ4_NL, whose scales are read as if each were a base. */
struct pl_iq4_factors : pl_single_factors {
    static constexpr uint32_t BASES = sizeof(uint2), STAGED_BYTES = PL_OWN_BYTES;
    const char *multipliers, *bases;
    uint32_t nest_shift;

    __device__ __forceinline__ pl_iq4_factors(const pl_matrix &m, uint32_t output)
        : multipliers(pl_held(pl_panel_scale_place(&m, output, 0))),
          bases(pl_held(pl_is_nested(m.coding) ? reinterpret_cast<const char *>(pl_base_place(&m, output, 0))
                                               : multipliers)),
          nest_shift(pl_is_nested(m.coding) ? pl_nest_shift(m.coding) : 0) {}

    __device__ __forceinline__ void copy(char *to, uint32_t group, bool wanted) const {
        pl_copy_own<uint32_t>(to, multipliers + (size_t)group * PL_CODE_LANES, wanted && nest_shift);
        pl_copy_own<uint2>(to + BASES,
                           bases + (size_t)(group >> nest_shift) * PL_CODE_LANES * sizeof(uint16_t), wanted);
    }

    __device__ __forceinline__ pl_lane_factors read(const char *from) const {
        pl_lane_factors f = {};
        pl_unpack_four<__half>(pl_read_own<uint2>(from + BASES), f.scales);
        const uint32_t raised = pl_read_own<uint32_t>(from) ^ (nest_shift ? 0x80808080U : 0x81818181U);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) f.scales[i] *= pl_byte_less(raised, i, 128);
        return f;
    }
};

/* Four scales of a byte each, without signs. Their fields move to the low end of fp32's, and for E4M3 a
 * factor makes up for the exponents' different bias. */
static __device__ __forceinline__ pl_lane_factors pl_widen_scales(uint32_t bytes, bool e4m3) {
    pl_lane_factors f = {};
#pragma unroll
    for (uint32_t i = 0; i < 4; i++)
        f.scales[i] = __uint_as_float(__byte_perm(bytes, 0, 0x4440U + i) * (e4m3 ? 1U << 20 : 1U << 23)) *
                      (e4m3 ? 0x1p120F : 1.0F);
    return f;
}

/* MXFP4's E8M0 scales, or NVFP4's E4M3 ones. Either times an E2M1 number is exact in 16 bits, since the rows'
 * own scales are left for the sums. */
struct pl_byte_factors {
    static constexpr bool PAIRS = true, HAS_ROW_SCALES = true;
    static constexpr uint32_t SECOND = sizeof(uint32_t), STAGED_BYTES = PL_OWN_BYTES;
    const char *scales;
    bool e4m3, are_paired;
    float4 row_scales = {1, 1, 1, 1};

    __device__ __forceinline__ pl_byte_factors(const pl_matrix &m, uint32_t output)
        : scales(pl_held(pl_panel_scale_place(&m, output, 0))), e4m3(m.coding.scale_dtype == PL_E4M3),
          are_paired(1U << m.group_shift == PL_CODE_CHUNK) {
        if (m.coding.form == PL_ROW_SCALED)
            row_scales = pl_load_cached(reinterpret_cast<const float4 *>(pl_row_scale_place(&m, output)));
    }

    __device__ __forceinline__ void copy(char *to, uint32_t group, bool wanted) const {
        pl_copy_own<uint32_t>(to, scales + (size_t)group * PL_CODE_LANES, wanted);
    }

    __device__ __forceinline__ void copy_second(char *to, uint32_t group, bool wanted) const {
        copy(to + SECOND, group, wanted);
    }

    __device__ __forceinline__ pl_lane_factors read(const char *from) const {
        return pl_widen_scales(pl_read_own<uint32_t>(from), e4m3);
    }

    __device__ __forceinline__ pl_lane_factors read_second(const char *from) const {
        return read(from + SECOND);
    }
};

/* The scales of a row-major matrix, which are fp32 or E8M0. */
struct pl_fp8_factors : pl_single_factors {
    static constexpr uint32_t STAGED_BYTES = PL_OWN_BYTES;
    const char *scales;
    uint32_t step; /* from one group to the next */
    bool are_bytes;

    __device__ __forceinline__ pl_fp8_factors(const pl_matrix &m, uint32_t output)
        : scales(pl_held(pl_row_major_scale_place(&m, output, 0))),
          step(pl_held(m.scale_stride * pl_scale_bytes(m.coding))),
          are_bytes(m.coding.scale_dtype == PL_E8M0) {}

    __device__ __forceinline__ void copy(char *to, uint32_t group, bool wanted) const {
        const char *from = scales + (size_t)group * step;
        if (are_bytes) {
            pl_copy_own<uint32_t>(to, from, wanted);
        } else {
            pl_copy_own<uint4>(to, from, wanted);
        }
    }

    __device__ __forceinline__ pl_lane_factors read(const char *from) const {
        if (are_bytes) return pl_widen_scales(pl_read_own<uint32_t>(from), false);
        float4 four = pl_read_own<float4>(from);
        return {{four.x, four.y, four.z, four.w}, {}, 0};
    }
};
