/* ring_coded.cuh: the formats whose weights are decoded in registers, between shared memory and the tensor
 * cores. A lane takes a run of 16 or 32 adjacent columns of four outputs, all within one group, so it reads
 * and converts their factors once in a stage. That permutes the depth, which does no harm, since the lane
 * reads the same columns of the inputs.
 *
 * A format is a kind of codes, which says how to copy them and make 16-bit numbers of them, and a kind of
 * factors. To add a format, add whichever of the two is new, and a line to ring.cu's choice. */
#pragma once

#include <type_traits>

#include "common/tensor/codes.h"
#include "kernels/cuda/device/ring_stage.cuh"

/* Of a lane's four outputs. */
struct pl_lane_factors {
    float scales[4], shifts[4];
    uint32_t zeros; /* a byte each */
};

static __device__ __forceinline__ uint32_t pl_word_of(const uint4 &v, int i) {
    return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w;
}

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

/* Factors. Each lane copies its own, which lie side by side in a panel. */

/* PL_CENTRED, PL_ZEROED and PL_SHIFTED, with scales of any type. The branches are the same in all lanes. */
template <uint32_t BITS>
struct pl_plain_factors {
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
struct pl_nested_factors {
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

/* The fp32 scales of a row-major matrix. */
struct pl_fp8_factors {
    static constexpr uint32_t STAGED_BYTES = PL_OWN_BYTES;
    const float *scales;
    uint32_t stride;

    __device__ __forceinline__ pl_fp8_factors(const pl_matrix &m, uint32_t output)
        : scales(pl_held(pl_row_major_scales(&m) + output)), stride(m.scale_stride) {}

    __device__ __forceinline__ void copy(char *to, uint32_t group, bool wanted) const {
        pl_copy_own<uint4>(to, scales + (size_t)group * stride, wanted);
    }

    __device__ __forceinline__ pl_lane_factors read(const char *from) const {
        float4 four = pl_read_own<float4>(from);
        return {{four.x, four.y, four.z, four.w}, {}, 0};
    }
};

/* Codes. `own` is the first column of the lane's run, and `decode` gives one of the run's chunks as
 * w[octet][output]. */

/* Integers, in the panels of codes.h. A piece is one word of each of a lane's four outputs. Lanes copy for
 * one another, so that four neighbours read 64 adjacent bytes, to places from which eight neighbours can read
 * at once. */
template <typename T, uint32_t BITS>
struct pl_integer_codes {
    /* Longer runs would fill the shared memory with 8 bits, and span two groups with 6. */
    static constexpr uint32_t CHUNKS = BITS < 6 ? 2 : 1;
    static constexpr uint32_t ARRAYS = BITS / 2, ARRAY_BYTES = 64,
                              CHUNK_BYTES = BITS * ARRAY_BYTES / 2;         /* in a panel */
    static constexpr uint32_t STAGED_BYTES = (BITS + 1) / 2 * PL_OWN_BYTES; /* of a chunk */
    const char *words, *tops;                                               /* in the matrix's first chunk */
    uint32_t served_column, place;

    __device__ __forceinline__ pl_integer_codes(const pl_cuda_product &p, const pl_ring_warp &warp) {
        uint32_t g = pl_lane() / 4, t = pl_lane() % 4;
        const char *chunk =
            reinterpret_cast<const char *>(pl_chunk_place(&p.weights, pl_ring_output(p, warp, pl_lane()), 0));
        words = pl_held(chunk + (t ^ (g & 2)) * PL_PIECE_BYTES);
        tops = pl_held(chunk + ARRAYS * ARRAY_BYTES + g % 4 * sizeof(uint2));
        served_column = pl_held(g % 4 * CHUNKS * PL_CODE_CHUNK);
        place = pl_held((g / 4 * 16 + 4 * t + (g % 4 ^ (t & 2))) * PL_PIECE_BYTES);
    }

    __device__ __forceinline__ void copy(char *to, pl_ring_columns columns, int32_t own) const {
        auto at = [](const char *start, int32_t column) {
            return pl_held(start + (ptrdiff_t)column * (CHUNK_BYTES / PL_CODE_CHUNK));
        };
        int32_t served = columns.first + served_column;
        const char *from = at(words, served), *own_tops = BITS == 5 ? at(tops, own) : nullptr;
#pragma unroll
        for (uint32_t c = 0; c < CHUNKS; c++, to += STAGED_BYTES) {
#pragma unroll
            for (uint32_t a = 0; a < ARRAYS; a++)
                pl_copy_own<uint4>(to + a * PL_OWN_BYTES, from + (c * CHUNK_BYTES + a * ARRAY_BYTES),
                                   columns.has(served + c * PL_CODE_CHUNK));
            if (BITS == 5)
                pl_copy_own<uint2>(to + ARRAYS * PL_OWN_BYTES, own_tops + c * CHUNK_BYTES,
                                   columns.has(own + c * PL_CODE_CHUNK));
        }
    }

    __device__ __forceinline__ void decode(const char *chunk, const pl_lane_factors &f,
                                           uint4 (&w)[2][4]) const {
        uint4 arrays[ARRAYS];
#pragma unroll
        for (uint32_t a = 0; a < ARRAYS; a++)
            arrays[a] = *reinterpret_cast<const uint4 *>(chunk + place + a * PL_OWN_BYTES);
        uint2 fifths = BITS == 5 ? pl_read_own<uint2>(chunk + ARRAYS * PL_OWN_BYTES) : uint2{};
#pragma unroll
        for (uint32_t n = 0; n < 8; n++) {
            uint32_t octet = n / 4, i = n % 4;
            if constexpr (BITS == 8) {
                w[octet][i] = decode_bytes(
                    {pl_word_of(arrays[2 * octet], i), pl_word_of(arrays[2 * octet + 1], i)}, f, i);
            } else {
                uint32_t more = BITS == 5 ? (i < 2 ? fifths.x : fifths.y) >> i % 2 * 16 & 0xFFFFU
                                          : pl_word_of(arrays[ARRAYS - 1], i);
                w[octet][i] =
                    decode_in_pairs(pl_unpack_codes(BITS, octet, pl_word_of(arrays[octet], i), more), f, i);
            }
        }
    }

  private:
    /* A code of up to 7 bits, in the mantissa of a power of two, is a 16-bit number already. Taking away that
     * power and the zero is exact. The factors are rounded to T, which moves a weight as far as its own
     * rounding does. */
    static __device__ __forceinline__ uint4 decode_in_pairs(pl_code_octet codes, const pl_lane_factors &f,
                                                            uint32_t i) {
        constexpr uint32_t POWERS = std::is_same_v<T, __half> ? 0x64646464U : 0x43434343U; /* 1024, or 128 */
        /* The codes take their exponent from this too, since an instruction holds only one constant. */
        uint32_t raised_zero = __byte_perm(f.zeros, POWERS, 0x4040U + 0x0101U * i);
        uint32_t scale = pl_pack<T>(f.scales[i], f.scales[i]), shift = pl_pack<T>(f.shifts[i], f.shifts[i]);
        auto pair = [=](uint32_t word, uint32_t selector) {
            return pl_fma_pairs<T>(
                pl_add_pairs<T>(__byte_perm(word, raised_zero, selector), raised_zero ^ 0x80008000U), scale,
                shift);
        };
        return {pair(codes.first, 0x5150U), pair(codes.first, 0x5352U), pair(codes.second, 0x5150U),
                pair(codes.second, 0x5352U)};
    }

    /* bfloat16 has no room for 8 bits, so they go in the mantissa of an fp32 2^15. The one fused operation is
     * then off by at most 2^-9 of a step. */
    static __device__ __forceinline__ uint4 decode_bytes(pl_code_octet codes, const pl_lane_factors &f,
                                                         uint32_t i) {
        auto raised = [](uint32_t word, uint32_t byte) {
            return __uint_as_float(__byte_perm(word, 0x47000000U, 0x7404U + 0x10U * byte));
        };
        float offset = -raised(f.zeros, i) * f.scales[i];
        pl_octet o;
#pragma unroll
        for (uint32_t n = 0; n < 8; n++)
            o.v[n] = fmaf(raised(n < 4 ? codes.first : codes.second, n % 4), f.scales[i], offset);
        return pl_pack_octet<T>(o);
    }
};

/* E4M3 numbers in a row-major matrix, for 16-bit inputs. A piece is a chunk of one output. A number's fields
 * move to the low end of T's, and the scale makes up for the exponents' different bias. */
template <typename T>
struct pl_fp8_codes {
    static constexpr uint32_t CHUNKS = 1, STAGED_BYTES = 4 * PL_OWN_BYTES;
    const char *row;
    uint32_t row_bytes;

    __device__ __forceinline__ pl_fp8_codes(const pl_cuda_product &p, const pl_ring_warp &warp)
        : row(pl_held(static_cast<const char *>(p.weights.data) +
                      (size_t)pl_ring_output(p, warp, pl_lane() / 4 * 4) * p.depth)),
          row_bytes(p.depth) {}

    __device__ __forceinline__ void copy(char *to, pl_ring_columns columns, int32_t own) const {
        const char *from = pl_held(row + (uint32_t)own);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            pl_copy_own<uint4>(to + i * PL_OWN_BYTES, from + (size_t)i * row_bytes, columns.has(own));
    }

    __device__ __forceinline__ void decode(const char *chunk, const pl_lane_factors &f,
                                           uint4 (&w)[2][4]) const {
        constexpr bool HALF = std::is_same_v<T, __half>;
        constexpr uint32_t SHIFT = HALF ? 7 : 4, FIELDS = 0x80008000U | 0x007F007FU << SHIFT;
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            uint4 codes = pl_read_own<uint4>(chunk + i * PL_OWN_BYTES);
            float rebiased = f.scales[i] * (HALF ? 0x1p8F : 0x1p120F);
            uint32_t scale = pl_pack<T>(rebiased, rebiased);
            auto pair = [=](uint32_t word, uint32_t which) {
                return pl_fma_pairs<T>(pl_extend_bytes(word, which) << SHIFT & FIELDS, scale, 0);
            };
            w[0][i] = {pair(codes.x, 0), pair(codes.x, 1), pair(codes.y, 0), pair(codes.y, 1)};
            w[1][i] = {pair(codes.z, 0), pair(codes.z, 1), pair(codes.w, 0), pair(codes.w, 1)};
        }
    }
};

template <typename T, typename Codes, typename Factors>
struct pl_coded_format {
    static constexpr uint32_t RUN = Codes::CHUNKS * PL_CODE_CHUNK, COLUMNS = 4 * RUN, INPUT_BYTES = sizeof(T);
    static constexpr uint32_t FACTORS = Codes::CHUNKS * Codes::STAGED_BYTES; /* their place */
    static constexpr uint32_t WEIGHT_BYTES = FACTORS + Factors::STAGED_BYTES;
    static constexpr uint32_t INPUT_PIECES = COLUMNS / 8;
    static constexpr bool IS_ASYNC = true;
    const pl_matrix &m;
    Codes codes;
    Factors factors;
    uint32_t own_column, input_places[RUN / 8];

    __device__ __forceinline__ pl_coded_format(const pl_cuda_product &p, const pl_ring_warp &warp)
        : m(p.weights), codes(p, warp), factors(m, pl_ring_output(p, warp, pl_lane() / 4 * 4)),
          own_column(pl_held(pl_lane() % 4 * RUN)) {
#pragma unroll
        for (uint32_t i = 0; i < RUN / 8; i++)
            input_places[i] = pl_held(place_of_input(min(pl_lane() / 4, warp.last_row), own_column / 8 + i));
    }

    /* Eight lanes read together: the starts of four runs in each of two rows. */
    static __device__ __forceinline__ uint32_t place_of_input(uint32_t row, uint32_t piece) {
        return (row * INPUT_PIECES + (piece ^ piece / 8 * 2 ^ row % 2)) * PL_PIECE_BYTES;
    }

    /* A run starts before the matrix only by what its first group has there, so its group is always real. */
    __device__ __forceinline__ void copy(char *to, pl_ring_columns columns) const {
        int32_t own = columns.first + own_column;
        codes.copy(to, columns, own);
        factors.copy(to + FACTORS, (own + m.phase) >> m.group_shift, own < (int32_t)columns.end);
    }

    template <int ROW_TILES>
    __device__ __forceinline__ void multiply(const pl_ring_stage &s, pl_ring_sums<ROW_TILES> &sums) const {
        const pl_lane_factors f = factors.read(s.weights + FACTORS);
#pragma unroll
        for (uint32_t c = 0; c < Codes::CHUNKS; c++) {
            uint4 w[2][4];
            codes.decode(s.weights + c * Codes::STAGED_BYTES, f, w);
            pl_for_row_tiles<ROW_TILES>(s.rows, [&](int r) {
#pragma unroll
                for (uint32_t octet = 0; octet < 2; octet++) {
                    uint4 x = *reinterpret_cast<const uint4 *>(s.inputs + input_places[2 * c + octet] +
                                                               place_of_input(8 * r, 0));
#pragma unroll
                    for (int o = 0; o < 2; o++) {
                        const uint4 &top = w[octet][2 * o], &bottom = w[octet][2 * o + 1];
                        pl_mma<T>(sums[o][r], {top.x, bottom.x, top.y, bottom.y}, x.x, x.y);
                        pl_mma<T>(sums[o][r], {top.z, bottom.z, top.w, bottom.w}, x.z, x.w);
                    }
                }
            });
        }
    }
};

template <typename T, uint32_t BITS>
using pl_integer_format = pl_coded_format<T, pl_integer_codes<T, BITS>, pl_plain_factors<BITS>>;
template <typename T, uint32_t BITS, bool SHIFTED>
using pl_nested_format = pl_coded_format<T, pl_integer_codes<T, BITS>, pl_nested_factors<BITS, SHIFTED>>;
template <typename T>
using pl_widened_fp8_format = pl_coded_format<T, pl_fp8_codes<T>, pl_fp8_factors>;
