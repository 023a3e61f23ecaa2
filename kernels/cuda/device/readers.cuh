/* readers.cuh: a warp's weights on their way from memory to the tensor cores, a run of 64 columns at a time.
 * They are the large operand and never pass through shared memory: a lane's eight adjacent columns serve as
 * its part of two fragments. That permutes the depth, which does no harm, since the inputs are permuted
 * alike.
 *     Reader reader(p, expert, first_output);
 *     typename Reader::run weights = reader.load(first_column, end_column);   // only starts the loads
 *     reader.multiply(weights, first_column, inputs, sums);
 * `inputs(step, r)` gives the eight columns from Reader::column(step) of row 8r + g, for steps 0 and 1.
 * sums[o][r][i] is for row 8r + 2t + i % 2 and output OUTPUTS * g + 2o + i / 2. Outputs past the end
 * repeat the last ones, and columns past the end are zeros. */
#pragma once

#include <type_traits>

#include "kernels/cuda/device/weights.cuh"
#include "kernels/cuda/launch.h"

constexpr uint32_t PL_RUN = 64;

/* The matrix's row that is a lane's first output. */
template <uint32_t OUTPUTS>
__device__ __forceinline__ uint32_t pl_lane_output(const pl_cuda_product &p, uint32_t expert,
                                                   uint32_t first) {
    return expert * p.outputs + min(first + pl_lane() / 4 * OUTPUTS, p.outputs - OUTPUTS);
}

static __device__ __forceinline__ uint32_t pl_word_of(const uint4 &v, int i) {
    return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w;
}

static __device__ __forceinline__ uint32_t pl_half_of(uint32_t low, uint32_t high, int i) {
    return (i < 2 ? low : high) >> i % 2 * 16 & 0xFFFFU;
}

static __device__ __forceinline__ float pl_real_of(uint32_t bits, pl_dtype dtype) {
    return dtype == PL_BF16 ? pl_unpack<__nv_bfloat16>(bits).x : pl_unpack<__half>(bits).x;
}

/* Warp-wide. Eight columns of two outputs and of one row. */
template <typename T>
__device__ __forceinline__ void pl_multiply_octets(float (&sums)[4], const uint4 &top, const uint4 &bottom,
                                                   const uint4 &x) {
    const uint32_t early[4] = {top.x, bottom.x, top.y, bottom.y},
                   late[4] = {top.z, bottom.z, top.w, bottom.w};
    pl_mma<T>(sums, early, x.x, x.y);
    pl_mma<T>(sums, late, x.z, x.w);
}

template <typename T, int PAIRS, int ROW_TILES, typename Inputs>
__device__ __forceinline__ void pl_multiply_step(const uint4 (&w)[2 * PAIRS], int step, Inputs inputs,
                                                 float (&sums)[PAIRS][ROW_TILES][4]) {
#pragma unroll
    for (int r = 0; r < ROW_TILES; r++) {
        uint4 x = inputs(step, r);
#pragma unroll
        for (int o = 0; o < PAIRS; o++) pl_multiply_octets<T>(sums[o][r], w[2 * o], w[2 * o + 1], x);
    }
}

template <typename T, int OUTPUTS_>
struct pl_dense_reader {
    static constexpr int OUTPUTS = OUTPUTS_; /* of a lane */
    struct run {
        uint4 w[2][OUTPUTS];
    };
    const T *row;
    uint32_t depth;

    __device__ __forceinline__ pl_dense_reader(const pl_cuda_product &p, uint32_t expert, uint32_t first)
        : row(static_cast<const T *>(p.weights.data) +
              (size_t)pl_lane_output<OUTPUTS>(p, expert, first) * p.depth),
          depth(p.depth) {}

    static __device__ __forceinline__ uint32_t column(int step) {
        return 32 * step + pl_lane() % 4 * 8;
    }

    __device__ __forceinline__ run load(uint32_t first, uint32_t end) const {
        run r = {};
#pragma unroll
        for (int step = 0; step < 2; step++) {
            if (first + column(step) >= end) continue;
#pragma unroll
            for (int i = 0; i < OUTPUTS; i++)
                r.w[step][i] = pl_load_streaming(row + (i * depth + first + column(step)));
        }
        return r;
    }

    template <typename Inputs, typename Sums>
    __device__ __forceinline__ void multiply(const run &r, uint32_t, Inputs inputs, Sums &sums) const {
#pragma unroll
        for (int step = 0; step < 2; step++) pl_multiply_step<T>(r.w[step], step, inputs, sums);
    }
};

/* Any coding. A lane takes one chunk of four outputs, whose words lie side by side. It decodes them in fp32
 * and rounds each weight once. */
template <typename T>
struct pl_coded_reader {
    static constexpr int OUTPUTS = 4;
    struct run {
        uint4 codes[4];
        uint4 wide;   /* scales, or the nested forms' bases */
        uint2 narrow; /* zeros or shifts, or the nested forms' multipliers */
        bool mixed;   /* a group ends within the chunk, as seldom happens */
    };
    const pl_matrix &m;
    uint32_t output, tables;

    __device__ __forceinline__ pl_coded_reader(const pl_cuda_product &p, uint32_t expert, uint32_t first)
        : m(p.weights), output(pl_lane_output<OUTPUTS>(p, expert, first)),
          tables(p.weights.order ? expert * p.depth : 0) {}

    static __device__ __forceinline__ uint32_t column(int step) {
        return pl_lane() % 4 * PL_CODE_CHUNK + 8 * step;
    }

    __device__ __forceinline__ run load(uint32_t first, uint32_t end) const {
        run r = {};
        uint32_t col = first + column(0), lane = output % PL_CODE_LANES, bits = m.coding.bits;
        if (col >= end) return r;
        const uint32_t *chunk = pl_chunk_place(&m, output, col / PL_CODE_CHUNK);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            if (i < bits / 2)
                r.codes[i] = pl_load_streaming(m.row_major ? pl_byte_codes_place(&m, output + i, col)
                                                           : chunk + i * PL_CODE_LANES + lane);
        if (bits == 5) {
            uint2 tops =
                pl_load_cached(reinterpret_cast<const uint2 *>(chunk + 2 * PL_CODE_LANES + lane / 2));
            r.codes[2] = {tops.x, tops.y, 0, 0};
        }
        uint32_t group =
            m.group_ids ? pl_load_cached(m.group_ids + tables + col) : (col + m.phase) >> m.group_shift;
        r.mixed = m.group_ids && pl_load_cached(m.group_ids + tables + col + PL_CODE_CHUNK - 1) != group;
        load_factors(group, r);
        return r;
    }

    template <typename Inputs, typename Sums>
    __device__ __forceinline__ void multiply(const run &r, uint32_t first, Inputs inputs, Sums &sums) const {
        pl_factors factors[OUTPUTS];
#pragma unroll
        for (int i = 0; i < OUTPUTS; i++) factors[i] = factors_of(r, i);
#pragma unroll
        for (int step = 0; step < 2; step++) {
            uint4 w[OUTPUTS];
#pragma unroll
            for (int i = 0; i < OUTPUTS; i++) w[i] = decode(codes_of(r, step, i), factors[i]);
            if (r.mixed) decode_slowly(first + column(step), w);
            pl_multiply_step<T>(w, step, inputs, sums);
        }
    }

  private:
    __device__ __forceinline__ void load_factors(uint32_t group, run &r) const {
        const char *scale = pl_scale_place(&m, output, group), *extra = pl_extra_place(&m, output, group);
        auto word = [](const void *at) { return pl_load_cached(static_cast<const uint32_t *>(at)); };
        auto pair = [](const void *at) { return pl_load_cached(static_cast<const uint2 *>(at)); };
        if (pl_is_nested(m.coding)) {
            const uint16_t *base = pl_base_place(&m, output, group);
            uint2 of_scale = pair(base), of_shift = pair(base + PL_CODE_LANES);
            r.wide = {of_scale.x, of_scale.y, of_shift.x, of_shift.y};
            r.narrow.y = word(scale);
        } else if (m.coding.scale_dtype == PL_F32) {
            r.wide = pl_load_cached(reinterpret_cast<const uint4 *>(scale));
        } else {
            uint2 halves = pair(scale);
            r.wide = {halves.x, halves.y, 0, 0};
        }
        if (pl_extra_bytes(m.coding) == 1) r.narrow.x = word(extra);
        if (pl_extra_bytes(m.coding) == 2) r.narrow = pair(extra);
    }

    __device__ __forceinline__ pl_factors factors_of(const run &r, int i) const {
        pl_coding c = m.coding;
        pl_factors f = {pl_fixed_zero(c), 0, 0};
        uint32_t bits = pl_half_of(r.wide.x, r.wide.y, i);
        float extra = (float)(r.narrow.x >> 8 * i & 0xFFU);
        if (pl_is_nested(c)) {
            f.scale = pl_real_of(bits, PL_F16) * (float)(int8_t)(r.narrow.y >> 8 * i);
            if (c.form == PL_NESTED_SHIFTED)
                f.shift = -pl_real_of(pl_half_of(r.wide.z, r.wide.w, i), PL_F16) * extra;
            return f;
        }
        f.scale = c.scale_dtype == PL_F32 ? __uint_as_float(pl_word_of(r.wide, i))
                                          : pl_real_of(bits, (pl_dtype)c.scale_dtype);
        if (c.form == PL_ZEROED) f.zero = extra;
        if (c.form == PL_SHIFTED) f.shift = pl_real_of(pl_half_of(r.narrow.x, r.narrow.y, i), PL_F16);
        return f;
    }

    __device__ __forceinline__ pl_code_octet codes_of(const run &r, int step, int i) const {
        uint32_t bits = m.coding.bits;
        if (m.row_major) return {pl_word_of(r.codes[i], 2 * step), pl_word_of(r.codes[i], 2 * step + 1)};
        if (bits == 8) return {pl_word_of(r.codes[2 * step], i), pl_word_of(r.codes[2 * step + 1], i)};
        uint32_t tops = bits == 5 ? pl_half_of(r.codes[2].x, r.codes[2].y, i) : pl_word_of(r.codes[2], i);
        return pl_unpack_codes(bits, step, pl_word_of(r.codes[step], i), tops);
    }

    __device__ __forceinline__ uint4 decode(pl_code_octet codes, const pl_factors &f) const {
        pl_octet o;
        if (m.coding.form == PL_FLOAT8) {
#pragma unroll
            for (uint32_t i = 0; i < 8; i++) o.v[i] = pl_fp8_in(i < 4 ? codes.first : codes.second, i % 4);
        } else {
#pragma unroll
            for (uint32_t i = 0; i < 8; i++)
                o.v[i] = pl_byte_less(i < 4 ? codes.first : codes.second, i % 4, f.zero);
        }
#pragma unroll
        for (float &weight : o.v) weight = weight * f.scale + f.shift;
        return pl_pack_octet<T>(o);
    }

    __device__ __forceinline__ void decode_slowly(uint32_t col, uint4 (&w)[OUTPUTS]) const {
#pragma unroll 1
        for (uint32_t i = 0; i < OUTPUTS; i++) {
            uint4 octet = pl_decode_octet<T>(m, output + i, tables + col, pl_load_codes(&m, output + i, col));
#pragma unroll
            for (uint32_t j = 0; j < OUTPUTS; j++)
                if (i == j) w[j] = octet; /* an index would leave the registers */
        }
    }
};

/* 4-bit codes in whole groups of 32, as most quantised models have, for a few rows. A nibble in the mantissa
 * of a power of two, less that power and the zero, is an exact 16-bit number, made two at a time. The tensor
 * cores multiply those, and the scales apply to their sums. */
template <typename T>
struct pl_nibble_reader {
    static constexpr int OUTPUTS = 4;
    struct run {
        uint4 codes[2];
        uint2 scales[2];
        uint32_t zeros[2];
    };
    const pl_matrix &m;
    const char *panel;
    uint32_t lane; /* of the panel: its first output's */

    static bool suits(const pl_matrix &m) {
        pl_coding c = m.coding;
        return c.bits == 4 && (c.form == PL_CENTRED || c.form == PL_ZEROED) && c.scale_dtype != PL_F32 &&
               !m.group_ids && (m.groups == 1 || (c.group | m.phase) % 32 == 0);
    }

    __device__ __forceinline__ pl_nibble_reader(const pl_cuda_product &p, uint32_t expert, uint32_t first)
        : m(p.weights) {
        uint32_t output = pl_lane_output<OUTPUTS>(p, expert, first);
        lane = output % PL_CODE_LANES;
        panel = pl_code_panel(&m, output);
    }

    static __device__ __forceinline__ uint32_t column(int step) {
        return 32 * step + pl_lane() % 4 * 8;
    }

    __device__ __forceinline__ run load(uint32_t first, uint32_t end) const {
        run r = {};
#pragma unroll
        for (int step = 0; step < 2; step++) {
            uint32_t start = first + 32 * step, col = first + column(step);
            if (start >= end) continue;
            uint32_t item = ((start + m.phase) >> m.group_shift) * PL_CODE_LANES + lane;
            if (col < end) r.codes[step] = pl_load_streaming(panel + (m.codes_offset + 8 * col + 4 * lane));
            r.scales[step] = pl_load_cached(reinterpret_cast<const uint2 *>(panel + 2 * item));
            r.zeros[step] =
                m.coding.form == PL_ZEROED
                    ? pl_load_cached(reinterpret_cast<const uint32_t *>(panel + (m.extras_offset + item)))
                    : 0x08080808U;
        }
        return r;
    }

    template <typename Inputs, int ROW_TILES>
    __device__ __forceinline__ void multiply(const run &r, uint32_t, Inputs inputs,
                                             float (&sums)[2][ROW_TILES][4]) const {
#pragma unroll
        for (int step = 0; step < 2; step++) {
            uint4 w[OUTPUTS];
#pragma unroll
            for (int i = 0; i < OUTPUTS; i++)
                w[i] = levels(pl_word_of(r.codes[step], i),
                              __byte_perm(r.zeros[step], 0, 0x4040U + 0x0101U * i));
            float parts[2][ROW_TILES][4] = {};
            pl_multiply_step<T>(w, step, [&](int s, int row) { return paired(inputs(s, row)); }, parts);
#pragma unroll
            for (int i = 0; i < OUTPUTS; i++) {
                float scale = pl_real_of(pl_half_of(r.scales[step].x, r.scales[step].y, i),
                                         (pl_dtype)m.coding.scale_dtype);
#pragma unroll
                for (int j = 0; j < 2 * ROW_TILES; j++)
                    sums[i / 2][j / 2][i % 2 * 2 + j % 2] += scale * parts[i / 2][j / 2][i % 2 * 2 + j % 2];
            }
        }
    }

  private:
    /* Columns 0 and 2, 1 and 3, 4 and 6, and 5 and 7, less the zero, which is in both halves of `zeros`. */
    static __device__ __forceinline__ uint4 levels(uint32_t word, uint32_t zeros) {
        constexpr uint32_t POWER = std::is_same_v<T, __half> ? 0x64006400U : 0x43004300U; /* 1024, or 128 */
        auto pair = [=](int shift) {
            return pl_add_pairs<T>((word >> shift & 0x000F000FU) | POWER, zeros | POWER | 0x80008000U);
        };
        return {pair(0), pair(8), pair(4), pair(12)};
    }

    static __device__ __forceinline__ uint4 paired(const uint4 &x) {
        return {__byte_perm(x.x, x.y, 0x5410U), __byte_perm(x.x, x.y, 0x7632U),
                __byte_perm(x.z, x.w, 0x5410U), __byte_perm(x.z, x.w, 0x7632U)};
    }
};
