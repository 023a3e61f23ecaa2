/* choice.cuh: a warp chooses one row's experts from its logits, as pl_router describes.
 * Ranking knows only keys, and weighing only what was chosen, so another kind of score needs only other keys
 * and weights. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/launch.h"

constexpr uint32_t PL_MAX_LOGIT_SPLITS = 4;

/* A row's logits, as the parts that are still to be added up. Other blocks may have just written them. */
struct pl_split_logits {
    const float *first;
    size_t split_stride;
    uint32_t splits;
};

/* Keys order as their scores do, with NaN as -infinity. None is 0, which stands for an expert that is taken
 * or does not exist. */
static __device__ __forceinline__ uint32_t pl_key_of(float score) {
    uint32_t bits = __float_as_uint(fmaxf(score, -INFINITY) + 0.0F); /* the sum turns -0 into +0 */
    return bits >> 31 ? ~bits : bits | 0x80000000U;
}

static __device__ __forceinline__ float pl_score_of(uint32_t key) {
    return __uint_as_float(key >> 31 ? key & 0x7FFFFFFFU : ~key);
}

/* Warp-wide. A row's choices follow one another, so each costs the latency of two of these. */
static __device__ __forceinline__ uint32_t pl_largest_in_warp(uint32_t value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    return __reduce_max_sync(PL_ALL_LANES, value);
#else
    return pl_warp_reduce(value, pl_larger{});
#endif
}

/* A lane holds HELD experts, four adjacent ones of every 128. */
template <uint32_t HELD>
struct pl_ranking {
    static constexpr uint32_t EXPERTS = HELD * PL_WARP;
    uint32_t keys[HELD];

    static __device__ __forceinline__ uint32_t expert_at(uint32_t i) {
        return i / 4 * 4 * PL_WARP + 4 * pl_lane() + i % 4;
    }

    __device__ __forceinline__ uint32_t largest_key() const {
        uint32_t own = 0;
#pragma unroll
        for (uint32_t key : keys) own = max(own, key);
        return pl_largest_in_warp(own);
    }

    /* Removes the lowest expert that has this key, and returns it. */
    __device__ __forceinline__ uint32_t take(uint32_t key) {
        uint32_t own = 0;
#pragma unroll
        for (uint32_t i = HELD; i-- > 0;) own = keys[i] == key ? ~expert_at(i) : own;
        uint32_t expert = ~pl_largest_in_warp(own);
#pragma unroll
        for (uint32_t i = 0; i < HELD; i++) keys[i] = expert_at(i) == expert ? 0 : keys[i];
        return expert;
    }
};

/* Warp-wide. Lane n gets the row's choice n, for n below shape.used. */
template <uint32_t HELD>
__device__ __forceinline__ pl_routed_expert pl_choose_experts(const pl_split_logits &from,
                                                              const pl_experts_shape &shape,
                                                              bool renormalises, float epsilon) {
    using ranking = pl_ranking<HELD>;
    float logits[HELD] = {};
#pragma unroll
    for (uint32_t i = 0; i < HELD; i += 4) {
        float4 parts[PL_MAX_LOGIT_SPLITS] = {};
#pragma unroll
        for (uint32_t split = 0; split < PL_MAX_LOGIT_SPLITS; split++)
            if (split < from.splits && ranking::expert_at(i) < shape.count)
                parts[split] = __ldcg(reinterpret_cast<const float4 *>(
                    from.first + (split * from.split_stride + ranking::expert_at(i))));
#pragma unroll
        for (const float4 &part : parts)
            logits[i] += part.x, logits[i + 1] += part.y, logits[i + 2] += part.z, logits[i + 3] += part.w;
    }
    ranking ranked;
#pragma unroll
    for (uint32_t i = 0; i < HELD; i++)
        ranked.keys[i] = ranking::expert_at(i) < shape.count ? pl_key_of(logits[i]) : 0;

    /* A NaN among the logits reaches every weight through the total. */
    float largest = pl_score_of(ranked.largest_key()), total = 0;
#pragma unroll
    for (uint32_t i = 0; i < HELD; i++)
        if (ranking::expert_at(i) < shape.count) total += expf(logits[i] - largest);
    total = pl_warp_reduce(total, pl_plus{});

    uint32_t own_expert = 0, own_key = 0;
#pragma unroll 1
    for (uint32_t n = 0; n < shape.used; n++) {
        uint32_t key = ranked.largest_key(), expert = ranked.take(key);
        if (n == pl_lane()) own_expert = expert, own_key = key;
    }
    float weight = pl_lane() < shape.used ? expf(pl_score_of(own_key) - largest) / total : 0.0F;
    if (renormalises) weight /= pl_warp_reduce(weight, pl_plus{}) + epsilon;
    return {own_expert, weight};
}
