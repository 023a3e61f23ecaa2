/* ring_codes.cuh: the kinds of codes in ring_coded.cuh's formats. A lane's run is CHUNKS chunks, each with
 * STAGED_BYTES of shared memory.
 *     const Codes codes(p, warp);
 *     codes.copy(to, columns, own);                 // `own` is the first column of the lane's run
 *     codes.decode(chunk, factors, w);              // as w[octet][output], in the model's type T */
#pragma once

#include <type_traits>

#include "kernels/cuda/device/ring_factors.cuh"

static __device__ __forceinline__ uint32_t pl_word_of(const uint4 &v, int i) {
    return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w;
}

/* Copies codes from the panels of codes.h. A piece is one word of each of a lane's four outputs. Lanes copy
 * for one another, so that four neighbours read 64 adjacent bytes, to places from which eight neighbours can
 * read at once. With a BITS of 3 it also takes codes of 2 bits, whose top bits read as 0. */
template <uint32_t BITS>
struct pl_panel_codes {
    /* Longer runs would fill the shared memory with 8 bits, and span two groups with 6. */
    static constexpr uint32_t CHUNKS = BITS < 6 ? 2 : 1;
    static constexpr uint32_t ARRAYS = BITS / 2, ARRAY_BYTES = 64;
    static constexpr uint32_t STAGED_BYTES = (BITS + 1) / 2 * PL_OWN_BYTES;
    const char *words, *tops; /* in the matrix's first chunk */
    uint32_t served_column, place, stored_bits;

    __device__ __forceinline__ pl_panel_codes(const pl_cuda_product &p, const pl_ring_warp &warp)
        : stored_bits(BITS == 3 ? p.weights.coding.bits : BITS) {
        uint32_t g = pl_lane() / 4, t = pl_lane() % 4;
        const char *chunk =
            reinterpret_cast<const char *>(pl_chunk_place(&p.weights, pl_ring_output(p, warp, pl_lane()), 0));
        words = pl_held(chunk + (t ^ (g & 2)) * PL_PIECE_BYTES);
        tops = pl_held(chunk + ARRAYS * ARRAY_BYTES + g % 4 * sizeof(uint2));
        served_column = pl_held(g % 4 * CHUNKS * PL_CODE_CHUNK);
        place = pl_held((g / 4 * 16 + 4 * t + (g % 4 ^ (t & 2))) * PL_PIECE_BYTES);
    }

    __device__ __forceinline__ void copy(char *to, pl_ring_columns columns, int32_t own) const {
        const uint32_t column_bytes = stored_bits * (PL_CODE_LANES / 8),
                       chunk_bytes = column_bytes * PL_CODE_CHUNK;
        auto at = [=](const char *start, int32_t column) {
            return pl_held(start + (ptrdiff_t)column * (int32_t)column_bytes);
        };
        int32_t served = columns.first + served_column;
        const char *from = at(words, served), *own_tops = BITS % 2 ? at(tops, own) : nullptr;
#pragma unroll
        for (uint32_t c = 0; c < CHUNKS; c++, to += STAGED_BYTES) {
#pragma unroll
            for (uint32_t a = 0; a < ARRAYS; a++)
                pl_copy_own<uint4>(to + a * PL_OWN_BYTES, from + (c * chunk_bytes + a * ARRAY_BYTES),
                                   columns.has(served + c * PL_CODE_CHUNK));
            if (BITS % 2)
                pl_copy_own<uint2>(to + ARRAYS * PL_OWN_BYTES, own_tops + c * chunk_bytes,
                                   stored_bits == BITS && columns.has(own + c * PL_CODE_CHUNK));
        }
    }

  protected:
    __device__ __forceinline__ uint4 read_array(const char *chunk, uint32_t array) const {
        return *reinterpret_cast<const uint4 *>(chunk + place + array * PL_OWN_BYTES);
    }
};

/* Codes that are their own levels. */
template <typename T, uint32_t BITS>
struct pl_integer_codes : pl_panel_codes<BITS> {
    using pl_panel_codes<BITS>::pl_panel_codes;
    using pl_panel_codes<BITS>::ARRAYS;

    __device__ __forceinline__ void decode(const char *chunk, const pl_lane_factors &f,
                                           uint4 (&w)[2][4]) const {
        uint4 arrays[ARRAYS];
#pragma unroll
        for (uint32_t a = 0; a < ARRAYS; a++) arrays[a] = this->read_array(chunk, a);
        uint2 top_bits = BITS % 2 ? pl_read_own<uint2>(chunk + ARRAYS * PL_OWN_BYTES) : uint2{};
#pragma unroll
        for (uint32_t n = 0; n < 8; n++) {
            uint32_t octet = n / 4, i = n % 4;
            if constexpr (BITS == 8) {
                w[octet][i] = decode_bytes(
                    {pl_word_of(arrays[2 * octet], i), pl_word_of(arrays[2 * octet + 1], i)}, f, i);
            } else {
                uint32_t more = BITS % 2 ? (i < 2 ? top_bits.x : top_bits.y) >> i % 2 * 16 & 0xFFFFU
                                         : pl_word_of(arrays[ARRAYS - 1], i);
                w[octet][i] = decode_in_pairs(
                    pl_unpack_codes(BITS, octet, pl_word_of(arrays[BITS / 4 * octet], i), more), f, i);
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

/* E2M1 numbers. A number's fields move to the low end of T's, which makes it 2^14 or 2^126 times too small. A
 * scale that made up for all of that could overflow, so the weights stay SHRINKAGE times too small, and the
 * sums make up for that. The loader refuses the scales that overflow even so. */
template <typename T>
struct pl_e2m1_codes : pl_panel_codes<4> {
    static constexpr bool HALF = std::is_same_v<T, __half>;
    static constexpr float SHRINKAGE = HALF ? 0x1p7F : 0x1p32F;
    using pl_panel_codes::pl_panel_codes;

    __device__ __forceinline__ void decode(const char *chunk, const pl_lane_factors &f,
                                           uint4 (&w)[2][4]) const {
        constexpr uint32_t SHIFT = HALF ? 5 : 2, FIELDS = 0x80008000U | 0x00700070U << SHIFT;
        const uint4 arrays[2] = {read_array(chunk, 0), read_array(chunk, 1)};
#pragma unroll
        for (uint32_t n = 0; n < 8; n++) {
            uint32_t octet = n / 4, i = n % 4, word = pl_word_of(arrays[octet], i);
            float rebiased = f.scales[i] * ((HALF ? 0x1p14F : 0x1p126F) / SHRINKAGE);
            uint32_t scale = pl_pack<T>(rebiased, rebiased);
            auto pair = [=](uint32_t high_nibbles, uint32_t which) {
                return pl_fma_pairs<T>(pl_extend_bytes(high_nibbles, which) << SHIFT & FIELDS, scale, 0);
            };
            w[octet][i] = {pair(word << 4, 0), pair(word << 4, 1), pair(word, 0), pair(word, 1)};
        }
    }
};

/* IQ4's levels, which two permutations look up among eight each, for a third to choose between. They come
 * raised by 128. In float16 such a byte fits in the mantissa of 1024. In bfloat16 it is read as a multiple of
 * the least number, and becomes a 64th of its level. Either way the level is exact. */
template <typename T>
struct pl_iq4_codes : pl_panel_codes<4> {
    static constexpr bool HALF = std::is_same_v<T, __half>;
    static constexpr uint64_t RAISE = 0x8080808080808080U;
    uint32_t low_levels[2], exponent;

    /* An instruction holds one constant, and ptxas would make a second one afresh for each use. It cannot see
     * that `zero` is, so these stay in registers. */
    __device__ __forceinline__ pl_iq4_codes(const pl_cuda_product &p, const pl_ring_warp &warp)
        : pl_panel_codes(p, warp) {
        const uint32_t zero = (pl_lane() + p.depth) >> 31;
        low_levels[0] = pl_held((uint32_t)(pl_table_levels(PL_IQ4_TABLE, false) ^ RAISE) + zero);
        low_levels[1] = pl_held((uint32_t)(pl_table_levels(PL_IQ4_TABLE, true) ^ RAISE) + zero);
        exponent = HALF ? pl_held(0x64U + zero) : 0;
    }

    __device__ __forceinline__ void decode(const char *chunk, const pl_lane_factors &f,
                                           uint4 (&w)[2][4]) const {
        const uint4 arrays[2] = {read_array(chunk, 0), read_array(chunk, 1)};
#pragma unroll
        for (uint32_t n = 0; n < 8; n++) {
            uint32_t octet = n / 4, i = n % 4, word = pl_word_of(arrays[octet], i);
            /* These are of columns 0, 4, 1 and 5, and of 2, 6, 3 and 7. */
            uint32_t first = look_up(word), second = look_up(word >> 16);
            float factor = f.scales[i] * (HALF ? 1.0F : 64.0F);
            uint32_t scale = pl_pack<T>(factor, factor);
            auto pair = [&](uint32_t levels, uint32_t selector) {
                return pl_fma_pairs<T>(lower(__byte_perm(levels, exponent, selector)), scale, 0);
            };
            w[octet][i] = {pair(first, 0x4240U), pair(second, 0x4240U), pair(first, 0x4341U),
                           pair(second, 0x4341U)};
        }
    }

  private:
    /* Of the four codes in the low half of a word. */
    __device__ __forceinline__ uint32_t look_up(uint32_t codes) const {
        auto among = [&](bool upper) {
            return __byte_perm(low_levels[upper],
                               (uint32_t)((pl_table_levels(PL_IQ4_TABLE, upper) ^ RAISE) >> 32),
                               codes & 0x7777U);
        };
        return __byte_perm(among(false), among(true), (codes >> 1 & 0x4444U) + 0x3210U);
    }

    static __device__ __forceinline__ uint32_t lower(uint32_t raised) {
        return HALF ? pl_add_pairs<T>(raised, 0xE480E480U)               /* less 1024 + 128 */
                    : pl_fma_pairs<T>(raised, 0x7F007F00U, 0xC000C000U); /* times 2^127, less 2 */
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
