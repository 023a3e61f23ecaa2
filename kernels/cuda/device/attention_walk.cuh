/* attention_walk.cuh: a block's loop over its keys, with a running softmax. Slabs of keys and of values take
 * turns in shared memory, and each is asked for again as soon as it has been used. */
#pragma once

#include "kernels/cuda/device/attention_operands.cuh"

namespace pl_attention {

/* A warp's results so far: for each query, the sums of 2^(score - max), alone and times the values. Any `max`
 * would give the same quotient, and it only keeps the weights in range. A lane sums only its own columns. */
template <typename Tile>
struct accumulators {
    weighted_values<Tile> values;
    float max[Tile::QUERY_TILES][2], sum[Tile::QUERY_TILES][2];
};

/* What takes the scores of a lane's queries to powers of two. */
template <typename Tile>
using query_factors = float[Tile::QUERY_TILES][2];

/* They are read again in each round, since prefill has no registers to keep them in. */
template <typename Tile>
__device__ __forceinline__ void load_factors(const arguments &a, query_factors<Tile> &factors) {
    const float *own = PL_SHARED(float) + 4 * Tile::FACTORS_AT;
#pragma unroll
    for (int i = 0; i < 2 * Tile::QUERY_TILES; i++)
        factors[i / 2][i % 2] = Tile::CODED ? own[Tile::lane_query(i / 2, i % 2)] : a.scale_log2;
}

template <typename Tile>
__device__ __forceinline__ void hide_unseen(const arguments &a, const task &k, uint32_t position,
                                            scores<Tile> &s, token_scales<Tile> &value_scales) {
    auto position_at = [=](int i) {
        return position + Tile::warp_first_key() + pl_lane() % 4 * 2 + i / 2 * 8 + i % 2;
    };
#pragma unroll
    for (int m = 0; m < Tile::QUERY_TILES; m++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            uint32_t query = Tile::lane_query(m, half);
            /* A card that widens fp8 by shifts has no registers to keep the second tile's positions in. */
            if (m > 0 && Tile::CACHE == PL_E4M3 && !pl_converts_fp8()) query = pl_held(query);
            uint32_t own = Tile::DECODE ? k.end - 1 : position_of(a, k, query);
#pragma unroll
            for (int i = 0; i < 4 * Tile::KEY_TILES; i++) /* a later key's distance wraps */
                if (own - position_at(i) >= a.window) s[m][i / 2][2 * half + i % 2] = -INFINITY;
        }
    }
#pragma unroll
    for (int i = 0; i < 4 * Tile::KEY_TILES; i++)
        if (Tile::CODED && position_at(i) >= k.end) value_scales[i / 2][i % 2] = 0;
}

template <typename Tile>
__device__ __forceinline__ void cap_scores(float cap_log2, const query_factors<Tile> &factors,
                                           scores<Tile> &s) {
#pragma unroll
    for (int m = 0; m < Tile::QUERY_TILES; m++)
#pragma unroll
        for (int i = 0; i < 8 * Tile::KEY_TILES; i++) {
            float &score = s[m][i / 4][i % 4];
            score = pl_cap(score, __fdividef(cap_log2, factors[m][i % 4 / 2]));
        }
}

/* With codes, `max` stays until a score passes it by this much, so the results are seldom rescaled. That
 * would cost a 16-bit cache some accuracy, since its largest weight is otherwise exactly 1. */
constexpr float LAG_LOG2 = 4;

/* A value's scale goes into its weight, and that product must suit float16 however large or small the values
 * are. Adding this to the round's largest score keeps every product below 2^15. */
template <typename Tile>
__device__ __forceinline__ float room_for_scales(const token_scales<Tile> &scales) {
    float largest = 0x1p-60F; /* or the sum of the weights could overflow */
#pragma unroll
    for (auto &pair : scales) largest = fmaxf(largest, fmaxf(pair[0], pair[1]));
    return (float)(__float_as_uint(pl_warp_reduce<4>(largest, pl_larger{})) >> 23) - (126 + 15 - LAG_LOG2);
}

/* Turns scores into weights, and rescales the results so far to the new maximum. */
template <typename Tile>
__device__ __forceinline__ void weigh(const query_factors<Tile> &factors,
                                      const token_scales<Tile> &value_scales, scores<Tile> &s,
                                      accumulators<Tile> &p) {
    float decays[Tile::QUERY_TILES][2], room = Tile::CODED ? room_for_scales<Tile>(value_scales) : 0;
    bool any_grows = false;
#pragma unroll
    for (int m = 0; m < Tile::QUERY_TILES; m++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float max = -INFINITY;
#pragma unroll
            for (auto &tile : s[m]) max = fmaxf(max, fmaxf(tile[2 * half], tile[2 * half + 1]));
            max = fmaf(pl_warp_reduce<4>(max, pl_larger{}), factors[m][half], room);
            bool grows = max > (Tile::CODED ? p.max[m][half] + LAG_LOG2 : p.max[m][half]);
            any_grows |= grows;
            max = grows ? max : p.max[m][half];
            float base = pl_softmax_base(max);
            decays[m][half] = pl_exp2(p.max[m][half] - base);
            p.max[m][half] = max;
            p.sum[m][half] *= decays[m][half];
#pragma unroll
            for (int i = 0; i < 4 * Tile::KEY_TILES; i++) {
                float &weight = s[m][i / 2][2 * half + i % 2];
                weight = pl_exp2(fmaf(weight, factors[m][half], -base));
                p.sum[m][half] += weight;
                if constexpr (Tile::CODED) weight *= value_scales[i / 2][i % 2];
            }
        }
    }
    /* With the lag, among decode's few queries or in short rounds, a new maximum soon becomes rare. */
    if ((Tile::CODED || Tile::DECODE || Tile::SLICED) && !__any_sync(PL_ALL_LANES, any_grows)) return;
#pragma unroll
    for (int m = 0; m < Tile::QUERY_TILES; m++)
#pragma unroll
        for (uint32_t i = 0; i < 4 * Tile::WARP_OCTETS; i++)
            p.values[m][i / 4][i % 4] *= decays[m][i % 4 / 2];
}

/* The warps of a group each have part of every score. The two barriers of a round, or in decode its four,
 * keep one round's parts from the next's. */
template <typename Tile>
struct slices {
    static_assert(Tile::QUERY_TILES == 1 && Tile::KEY_TILES == 1, "a lane has two tiles of four scores");

    static __device__ __forceinline__ float4 &part(uint32_t warp, uint32_t tile) {
        return PL_SHARED(float4)[Tile::SCORES_AT + (2 * warp + tile) * PL_WARP + pl_lane()];
    }

    static __device__ __forceinline__ void share(const scores<Tile> &s) {
#pragma unroll
        for (uint32_t n = 0; n < 2; n++)
            part(pl_warp(), n) = {s[0][n][0], s[0][n][1], s[0][n][2], s[0][n][3]};
    }

    /* All add in one order, so that they agree on each maximum and sum. */
    static __device__ __forceinline__ void add_up(scores<Tile> &s) {
#pragma unroll
        for (uint32_t i = 0; i < 2 * Tile::SLICES; i++) {
            const float4 more = part(Tile::group() * Tile::SLICES + i / 2, i % 2);
            const float terms[4] = {more.x, more.y, more.z, more.w};
#pragma unroll
            for (uint32_t n = 0; n < 4; n++) s[0][i % 2][n] = i < 2 ? terms[n] : s[0][i % 2][n] + terms[n];
        }
    }
};

/* Waits for the warps that read what this one copies. In decode those are its own group. */
template <typename Tile>
__device__ __forceinline__ void meet_readers() {
    if constexpr (Tile::DECODE && !Tile::SLICED) {
        __syncwarp();
    } else {
        __syncthreads();
    }
}

/* Starts to fill the slab that has just been used, and waits for the next. Decode asks before it waits, and
 * so has every slab in flight meanwhile. In prefill, one barrier shows both that all warps are done with the
 * one and that the other has come. */
template <typename Tile, bool VALUES>
__device__ __forceinline__ void turn(const source &ahead, uint4 *used) {
    if constexpr (!Tile::DECODE) pl_copy_wait<2 * Tile::STAGES - 2>();
    meet_readers<Tile>();
    copy_slab<Tile, VALUES>(ahead, used);
    pl_copy_commit();
    if constexpr (Tile::DECODE) {
        pl_copy_wait<2 * Tile::STAGES - 1>();
        meet_readers<Tile>();
    }
}

template <typename Tile>
__device__ __forceinline__ uint4 *keys_of_stage(uint32_t stage) {
    return PL_SHARED(uint4) + Tile::SLABS_AT + stage * Tile::STAGE_CHUNKS;
}

template <typename Tile>
__device__ __forceinline__ void bring_queries(const arguments &a, const task &k) {
    if constexpr (Tile::CODED) {
        with_model_type<Tile>(a, [&](auto type) { convert_queries<decltype(type), Tile>(a, k); });
    } else {
        copy_queries<Tile>(a, k);
    }
}

/* The queries pass through the memory of the slabs, which is free again on return. */
template <typename Tile>
__device__ __forceinline__ void hold_queries(const arguments &a, const task &k,
                                             query_operands<Tile> &queries) {
    bring_queries<Tile>(a, k);
    pl_copy_commit();
    pl_copy_wait<0>();
    __syncthreads();
    queries.take();
}

/* Asks for the first rounds, and waits for the queries and the first keys. Queries that are copied share a
 * group of copies with those keys, and those that are converted fill the time until the keys come. */
template <typename Tile>
__device__ __forceinline__ void fill_stages(const arguments &a, const task &k,
                                            query_operands<Tile> &queries) {
    uint32_t pages[Tile::STAGES];
#pragma unroll
    for (uint32_t stage = 0; stage < Tile::STAGES; stage++)
        pages[stage] = page_of<Tile>(a, k, k.start + stage * Tile::KEYS);
    if constexpr (Tile::HOLDS_QUERIES) {
        hold_queries<Tile>(a, k, queries);
    } else if constexpr (!Tile::CODED) {
        bring_queries<Tile>(a, k);
    }
#pragma unroll
    for (uint32_t stage = 0; stage < Tile::STAGES; stage++) {
        const source round = source_of<Tile>(a, k, k.start + stage * Tile::KEYS, pages[stage]);
        copy_slab<Tile, false>(round, keys_of_stage<Tile>(stage));
        pl_copy_commit();
        copy_slab<Tile, true>(round, keys_of_stage<Tile>(stage) + Tile::Keys::CHUNKS);
        pl_copy_commit();
    }
    if constexpr (Tile::CODED && !Tile::HOLDS_QUERIES) bring_queries<Tile>(a, k);
    pl_copy_wait<2 * Tile::STAGES - 1>();
    __syncthreads();
}

/* Block-wide. On return no copy is in flight, and each of a query's lanes has its whole sum. */
template <typename Tile>
__device__ __forceinline__ void walk_keys(const arguments &a, const task &k, accumulators<Tile> &p) {
    constexpr uint32_t AHEAD = Tile::STAGES * Tile::KEYS;
    uint32_t next_page = page_of<Tile>(a, k, k.start + AHEAD);
    query_operands<Tile> queries;
    fill_stages<Tile>(a, k, queries);

    p = {};
#pragma unroll
    for (auto &max : p.max) max[0] = max[1] = -INFINITY;
    uint32_t seen_by_all = Tile::DECODE ? k.end : position_of(a, k, 0) + 1;
#pragma unroll 1
    for (uint32_t position = k.start, stage = 0; position < k.stop;
         position += Tile::KEYS, stage = (stage + 1) % Tile::STAGES) {
        uint4 *keys = keys_of_stage<Tile>(stage), *values = keys + Tile::Keys::CHUNKS;
        uint32_t page = next_page; /* it was read a round ago, so no copy waits for it */
        next_page = page_of<Tile>(a, k, position + AHEAD + Tile::KEYS);
        scores<Tile> s = {};
        multiply_keys<Tile>(queries, keys, s);
        if constexpr (Tile::SLICED) slices<Tile>::share(s);
        turn<Tile, false>(source_of<Tile>(a, k, position + AHEAD, page), keys);
        if constexpr (Tile::SLICED) slices<Tile>::add_up(s);

        query_factors<Tile> factors;
        load_factors<Tile>(a, factors);
        token_scales<Tile> value_scales = {};
        if constexpr (Tile::CODED) load_scales<Tile, typename Tile::Values>(values, value_scales);
        if (a.cap_log2 > 0) cap_scores<Tile>(a.cap_log2, factors, s);
        if (position + Tile::KEYS > seen_by_all || position + a.window < k.end)
            hide_unseen<Tile>(a, k, position, s, value_scales);
        weigh<Tile>(factors, value_scales, s, p);
        add_values<Tile>(s, values, p.values);
        turn<Tile, true>(source_of<Tile>(a, k, position + AHEAD, page), values);
    }
    /* The weighted values lack the codes' unit, so `max` takes it, and the sums give it up. */
#pragma unroll
    for (int i = 0; i < 2 * Tile::QUERY_TILES; i++) {
        float &sum = p.sum[i / 2][i % 2];
        sum = pl_warp_reduce<4>(sum, pl_plus{}) * (1 / code_unit<Tile>());
        if (code_unit_log2<Tile>() > 0) p.max[i / 2][i % 2] += (float)code_unit_log2<Tile>();
    }
}

} // namespace pl_attention
