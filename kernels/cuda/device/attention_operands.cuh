/* attention_operands.cuh: how queries, keys and values reach shared memory, and from there the tensor cores.
 *
 * An 8-bit page is copied as it is, and widened in registers without its scales. A word of four codes gives
 * one operand of its bytes 0 and 2, and one of 1 and 3. For keys, that reorders every 16 dimensions, so the
 * queries are stored in the same order. For values, which ldmatrix transposes as pairs of bytes, it gives one
 * tile of even dimensions and one of odd. */
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/device/attention_task.cuh"
#include "kernels/cuda/device/narrow.cuh"

namespace pl_attention {

/* A warp's scores, or their weights, and its weighted sums, laid out as the tensor cores' accumulators. */
template <typename Tile>
using scores = float[Tile::QUERY_TILES][2 * Tile::KEY_TILES][4];
template <typename Tile>
using weighted_values = float[Tile::QUERY_TILES][Tile::WARP_OCTETS][4];

/* The scales of the keys that a lane has scores for. */
template <typename Tile>
using token_scales = float[2 * Tile::KEY_TILES][2];

/* Pairs of float16: of a word's bytes 0 and 2, and of its bytes 1 and 3. */
struct widened {
    uint32_t even, odd;
};

/* What a widened code must be multiplied by, beside its scale. */
template <typename Tile>
__device__ __forceinline__ uint32_t code_unit_log2() {
    return Tile::CACHE == PL_E4M3 && !pl_converts_fp8() ? 8 : 0;
}

template <typename Tile>
__device__ __forceinline__ float code_unit() {
    return (float)(1U << code_unit_log2<Tile>());
}

template <typename Tile>
__device__ __forceinline__ widened widen(uint32_t codes) {
    if constexpr (Tile::CACHE == PL_INT8) {
        /* In the mantissa of 1024, a byte is a float16 already. */
        constexpr uint32_t HIGH_BYTES = 0x64646464U, LESS_1152 = 0xE480E480U;
        return {pl_add_pairs<__half>(__byte_perm(codes, HIGH_BYTES, 0x4240), LESS_1152),
                pl_add_pairs<__half>(__byte_perm(codes, HIGH_BYTES, 0x4341), LESS_1152)};
    } else if (pl_converts_fp8()) {
        auto convert = [](uint32_t two) {
            __half2_raw pair = __nv_cvt_fp8x2_to_halfraw2((__nv_fp8x2_storage_t)two, __NV_E4M3);
            uint32_t bits = 0;
            memcpy(&bits, &pair, sizeof bits);
            return bits;
        };
        codes = __byte_perm(codes, 0, 0x3120);
        return {convert(codes), convert(codes >> 16)};
    } else {
        /* The fields move to those of a float16, subnormals included. code_unit makes up for the bias. */
        auto spread = [](uint32_t word) { return (word & 0x80008000U) | (word >> 1 & 0x3F803F80U); };
        return {spread(codes << 8), spread(codes)};
    }
}

template <typename Tile>
__device__ __forceinline__ const uint4 *query_of(const arguments &a, const task &k, uint32_t query) {
    return static_cast<const uint4 *>(a.query) + index_of(a, place_of(a, k, query)) * Tile::QUERY_OCTETS;
}

template <typename Tile>
__device__ __forceinline__ void copy_queries(const arguments &a, const task &k) {
#pragma unroll 2
    for (uint32_t i = threadIdx.x; i < Tile::QUERIES * Tile::QUERY_OCTETS; i += Tile::THREADS) {
        uint32_t query = i / Tile::QUERY_OCTETS, chunk = i % Tile::QUERY_OCTETS;
        pl_copy_async(PL_SHARED(uint4) + Tile::QueryRows::at(query, chunk),
                      query_of<Tile>(a, k, query) + chunk, true);
    }
}

/* Stores the queries for an 8-bit cache, four lanes to each: in float16, and with the even ones of every 16
 * dimensions first. A power of two takes a query's largest element to just under 2^15, so a bfloat16 neither
 * overflows nor loses a bit that could matter. The query's factor undoes that. */
template <typename T, typename Tile>
__device__ __forceinline__ void convert_queries(const arguments &a, const task &k) {
    constexpr uint32_t UNITS = Tile::D / 16, HELD = pl_cover(UNITS, 4);
    auto unit_of = [](uint32_t n) { return min(4 * n + pl_lane() % 4, UNITS - 1); };
#pragma unroll 2
    for (uint32_t query = threadIdx.x / 4; query < Tile::QUERIES; query += Tile::THREADS / 4) {
        const uint4 *from = query_of<Tile>(a, k, query);
        uint4 held[HELD][2];
        uint32_t magnitude = 0;
#pragma unroll
        for (uint32_t i = 0; i < 2 * HELD; i++) {
            held[i / 2][i % 2] = from[2 * unit_of(i / 2) + i % 2];
            magnitude = max(magnitude, pl_magnitude(held[i / 2][i % 2]));
        }
        float largest = pl_unpack<T>(pl_warp_reduce<4>(magnitude, pl_larger{})).x;
        uint32_t exponent = min(max(__float_as_uint(largest) >> 23, 64U), 254U) - 14;
        float up = __uint_as_float((254 - exponent) << 23), down = __uint_as_float(exponent << 23);
        if (pl_lane() % 4 == 0)
            PL_SHARED(float)[4 * Tile::FACTORS_AT + query] = down * code_unit<Tile>() * a.scale_log2;
#pragma unroll
        for (uint32_t n = 0; n < HELD; n++) {
            if (4 * n + pl_lane() % 4 >= UNITS) continue;
            const pl_octet halves[2] = {pl_unpack_octet<T>(held[n][0]), pl_unpack_octet<T>(held[n][1])};
#pragma unroll
            for (uint32_t odd = 0; odd < 2; odd++) {
                pl_octet o;
#pragma unroll
                for (uint32_t i = 0; i < 8; i++) o.v[i] = halves[i / 4].v[i % 4 * 2 + odd] * up;
                PL_SHARED(uint4)[Tile::QueryRows::at(query, 2 * unit_of(n) + odd)] = pl_pack_octet<__half>(o);
            }
        }
    }
}

/* The page that this warp copies from, in the round that starts at `position`. */
template <typename Tile>
__device__ __forceinline__ uint32_t page_of(const arguments &a, const task &k, uint32_t position) {
    position += pl_warp() * Tile::COPIED_KEYS;
    return position < k.stop ? a.pages[k.span.first_page + position / PL_PAGE_TOKENS] : 0;
}

/* This warp's part of a round, in the cache. Slots past the end, and pages behind the window, may hold NaN,
 * which a weight of zero would not hide, so they become zeros without being read. */
struct source {
    bool exists;      /* the block has such a round */
    const char *keys; /* the page's slab */
    uint32_t wanted;  /* of the warp's slots, from its first */
};

template <typename Tile>
__device__ __forceinline__ source source_of(const arguments &a, const task &k, uint32_t position,
                                            uint32_t page) {
    uint32_t first = position + pl_warp() * Tile::COPIED_KEYS;
    uint32_t head_bytes = pl_cuda_head_bytes(Tile::CACHE, Tile::D, Tile::V);
    return {position < k.stop, a.cache + pl_keys_offset(page, k.kv_head, a.kv_heads, head_bytes),
            first + Tile::COPIED_KEYS <= k.begin ? 0 : k.end - min(first, k.end)};
}

/* Starts to copy its keys or its values. Scales come four at a time, so up to three past the end are read. */
template <typename Tile, bool VALUES>
__device__ __forceinline__ void copy_slab(const source &round, uint4 *to) {
    using Slab = std::conditional_t<VALUES, typename Tile::Values, typename Tile::Keys>;
    using Rows = typename Slab::Rows;
    constexpr uint32_t CHUNKS = Tile::COPIED_KEYS * Rows::CHUNKS;
    if (!round.exists) return;
    uint32_t first_key = pl_warp() * Tile::COPIED_KEYS, first_slot = first_key % PL_PAGE_TOKENS;
    const char *slab = round.keys + (VALUES ? pl_cuda_slab_bytes(Tile::CACHE, Tile::D) : 0);
    const uint4 *from = reinterpret_cast<const uint4 *>(slab) + (first_slot * Rows::CHUNKS + pl_lane());
    /* Where the warp takes whole rows, this form shows the compiler that only a constant changes. */
#pragma unroll
    for (uint32_t first = 0; first < CHUNKS; first += PL_WARP) {
        uint32_t i = first % Rows::CHUNKS + pl_lane(), key = first / Rows::CHUNKS + i / Rows::CHUNKS;
        if (first + PL_WARP <= CHUNKS || first + pl_lane() < CHUNKS)
            pl_copy_async(to + Rows::at(first_key + key, i % Rows::CHUNKS), from + first, key < round.wanted);
    }
    if (Tile::CODED && pl_lane() < Tile::COPIED_KEYS / 4)
        pl_copy_async(to + Slab::SCALES_AT + first_key / 4 + pl_lane(),
                      slab + pl_scale_offset(Slab::SIZE, first_slot + 4 * pl_lane()),
                      4 * pl_lane() < round.wanted);
}

template <typename Tile, typename Slab>
__device__ __forceinline__ void load_scales(const uint4 *slab, token_scales<Tile> &scales) {
    const float2 *from =
        reinterpret_cast<const float2 *>(slab + Slab::SCALES_AT) + Tile::warp_first_key() / 2 + pl_lane() % 4;
#pragma unroll
    for (int n = 0; n < 2 * Tile::KEY_TILES; n++) {
        float2 pair = from[4 * n];
        scales[n][0] = pair.x;
        scales[n][1] = pair.y;
    }
}

/* Loads a tile's queries, for 16 dimensions from `first` of the warp's slice. */
template <typename Tile>
__device__ __forceinline__ void load_queries(uint32_t first, uint32_t (&q)[Tile::QUERY_TILES][4]) {
    using Rows = typename Tile::QueryRows;
#pragma unroll
    for (int m = 0; m < Tile::QUERY_TILES; m++)
        pl_load_matrices(q[m], PL_SHARED(uint4) + (Tile::warp_first_query() + 16 * m) * Rows::PITCH +
                                   Tile::warp_first_chunk(Rows::CHUNKS) +
                                   Rows::at(pl_lane() % 16, first / 8 + pl_lane() / 16));
}

/* A warp's slice of its queries, as the left operand of each step of 16 dimensions. */
template <typename Tile, bool HOLDS = Tile::HOLDS_QUERIES>
struct query_operands {
    __device__ __forceinline__ void load(uint32_t step, uint32_t (&q)[Tile::QUERY_TILES][4]) const {
        load_queries<Tile>(16 * step, q);
    }
};

template <typename Tile>
struct query_operands<Tile, true> {
    uint4 held[Tile::HELD_STEPS];

    static __device__ __forceinline__ uint4 &parked(uint32_t step) {
        return PL_SHARED(uint4)[Tile::PARKED_AT + (step - Tile::HELD_STEPS) * Tile::THREADS + threadIdx.x];
    }

    /* Block-wide. It takes them from their rows in shared memory, which is free again on return. */
    __device__ __forceinline__ void take() {
        uint4 all[Tile::HELD_STEPS + Tile::PARKED_STEPS];
#pragma unroll
        for (uint32_t step = 0; step < PL_COUNT(all); step++) {
            uint32_t q[1][4];
            load_queries<Tile>(16 * step, q);
            all[step] = {q[0][0], q[0][1], q[0][2], q[0][3]};
        }
        __syncthreads();
#pragma unroll
        for (uint32_t step = 0; step < Tile::HELD_STEPS; step++) held[step] = all[step];
#pragma unroll
        for (uint32_t step = Tile::HELD_STEPS; step < PL_COUNT(all); step++) parked(step) = all[step];
    }

    __device__ __forceinline__ void load(uint32_t step, uint32_t (&q)[1][4]) const {
        uint4 own;
        if (step < Tile::HELD_STEPS) {
            own = held[step];
        } else {
            own = parked(step);
        }
        q[0][0] = own.x;
        q[0][1] = own.y;
        q[0][2] = own.z;
        q[0][3] = own.w;
    }
};

/* Matrices are loaded two chunks wide. Where a row of codes has an odd number, its last is loaded twice. */
template <typename Rows>
__device__ __forceinline__ uint32_t chunk_within_row(uint32_t first, uint32_t second) {
    return first + 1 < Rows::CHUNKS ? first + second : first;
}

template <typename Tile>
__device__ __forceinline__ void multiply_keys(const query_operands<Tile> &queries, const uint4 *slab,
                                              scores<Tile> &s) {
    using Rows = typename Tile::Keys::Rows;
    using T = typename Tile::Operand;
    uint32_t lane = pl_lane();
    const uint4 *keys = slab + Tile::warp_first_key() * Rows::PITCH + Tile::warp_first_chunk(Rows::CHUNKS);
#pragma unroll
    for (uint32_t chunk = 0; chunk < Rows::CHUNKS / Tile::SLICES; chunk += 2) {
        uint32_t key[Tile::KEY_TILES][4], q[Tile::QUERY_TILES][4];
#pragma unroll
        for (int n = 0; n < Tile::KEY_TILES; n++)
            pl_load_matrices(
                key[n], keys + 16 * n * Rows::PITCH +
                            Rows::at(lane % 8 + lane / 16 * 8, chunk_within_row<Rows>(chunk, lane / 8 % 2)));
        /* Two chunks have 16 dimensions, or 32 of codes. */
#pragma unroll
        for (uint32_t part = 0; part < (Tile::CODED ? 2 : 1) && chunk + part < Rows::CHUNKS; part++) {
            queries.load((chunk + part) * (Tile::D / Rows::CHUNKS) / 16, q);
#pragma unroll
            for (int n = 0; n < 2 * Tile::KEY_TILES; n++) {
                const uint32_t *eight = key[n / 2] + n % 2 * 2;
                widened b = {eight[0], eight[1]};
                if constexpr (Tile::CODED) b = widen<Tile>(eight[part]);
#pragma unroll
                for (int m = 0; m < Tile::QUERY_TILES; m++) pl_mma<T>(s[m][n], q[m], b.even, b.odd);
            }
        }
    }
    if constexpr (Tile::CODED) {
        token_scales<Tile> scales;
        load_scales<Tile, typename Tile::Keys>(slab, scales);
#pragma unroll
        for (auto &tiles : s)
#pragma unroll
            for (int i = 0; i < 8 * Tile::KEY_TILES; i++) tiles[i / 4][i % 4] *= scales[i / 4][i % 2];
    }
}

/* Two accumulators of weights side by side are laid out as the left operand of this product. */
template <typename Tile>
__device__ __forceinline__ void add_values(const scores<Tile> &s, const uint4 *slab,
                                           weighted_values<Tile> &sums) {
    using Rows = typename Tile::Values::Rows;
    using T = typename Tile::Operand;
    uint32_t lane = pl_lane();
    const uint4 *values = slab + Tile::warp_first_key() * Rows::PITCH + Tile::warp_first_chunk(Rows::CHUNKS);
#pragma unroll
    for (int n = 0; n < Tile::KEY_TILES; n++) {
        uint32_t weights[Tile::QUERY_TILES][4], v[4];
#pragma unroll
        for (int m = 0; m < Tile::QUERY_TILES; m++)
#pragma unroll
            for (int i = 0; i < 4; i++)
                weights[m][i] =
                    pl_pack<T>(s[m][2 * n + i / 2][i % 2 * 2], s[m][2 * n + i / 2][i % 2 * 2 + 1]);
        auto add = [&](uint32_t octet, uint32_t first_keys, uint32_t last_keys) {
#pragma unroll
            for (int m = 0; m < Tile::QUERY_TILES; m++)
                pl_mma<T>(sums[m][octet], weights[m], first_keys, last_keys);
        };
#pragma unroll
        for (uint32_t chunk = 0; chunk < Rows::CHUNKS / Tile::SLICES; chunk += 2) {
            /* Without this, ptxas starts all the loads at once, and on a T4 spills to make room. */
            if (Tile::HOLDS_QUERIES && chunk > 0 && chunk % 8 == 0) __syncwarp();
            pl_load_matrices_transposed(v, values + 16 * n * Rows::PITCH +
                                               Rows::at(lane % 16, chunk_within_row<Rows>(chunk, lane / 16)));
#pragma unroll
            for (uint32_t part = 0; part < 2 && chunk + part < Rows::CHUNKS; part++) {
                if constexpr (Tile::CODED) {
                    widened first = widen<Tile>(v[2 * part]), last = widen<Tile>(v[2 * part + 1]);
                    add(2 * (chunk + part), first.even, last.even);
                    add(2 * (chunk + part) + 1, first.odd, last.odd);
                } else {
                    add(chunk + part, v[2 * part], v[2 * part + 1]);
                }
            }
        }
    }
}

/* Calls use(pair, sums) for each pair of adjacent dimensions that a lane has of one query. */
template <typename Tile, typename Use>
__device__ __forceinline__ void for_each_pair(const float (&sums)[Tile::WARP_OCTETS][4], int half, Use use) {
    const uint32_t first = 4 * Tile::warp_first_chunk(Tile::OCTETS);
#pragma unroll
    for (uint32_t i = 0; i < Tile::WARP_OCTETS; i++) {
        if constexpr (Tile::CODED) {
            use(first + i / 2 * 8 + pl_lane() % 4 * 2 + i % 2,
                float2{sums[i & ~1U][2 * half + i % 2], sums[i | 1U][2 * half + i % 2]});
        } else {
            use(first + 4 * i + pl_lane() % 4, float2{sums[i][2 * half], sums[i][2 * half + 1]});
        }
    }
}

} // namespace pl_attention
