/* choice.cuh: a warp chooses one row's experts from its logits, as pl_router describes. An expert has a key,
 * by which it is ranked, and a score, of which its weight is made. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/launch.h"

constexpr uint32_t PL_MAX_LOGIT_SPLITS = 4;

/* A row's logits, as the parts that are still to be added up. Other blocks may have just written them. */
struct pl_split_logits {
    const float *first;
    size_t split_stride;
    uint32_t splits;

    /* Four from `index` on, or zeros if they are not wanted. */
    __device__ __forceinline__ float4 load(uint32_t index, bool wanted) const {
        float4 parts[PL_MAX_LOGIT_SPLITS] = {}, sum = {};
#pragma unroll
        for (uint32_t split = 0; split < PL_MAX_LOGIT_SPLITS; split++)
            if (split < splits && wanted)
                parts[split] =
                    __ldcg(reinterpret_cast<const float4 *>(first + (split * split_stride + index)));
#pragma unroll
        for (const float4 &part : parts)
            sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
        return sum;
    }
};

/* What a choice needs of a pl_router and of the experts' shape. */
struct pl_choice_rule {
    uint32_t count, used;
    pl_routing routing;
    uint32_t group_size;
    const float *bias, *choice_biases, *expert_scales;
};

/* Keys order as their values do, with NaN as -infinity. None is 0, which stands for an expert that is taken,
 * is in a group that was dropped, or does not exist. */
static __device__ __forceinline__ uint32_t pl_key_of(float value) {
    uint32_t bits = __float_as_uint(fmaxf(value, -INFINITY) + 0.0F); /* the sum turns -0 into +0 */
    return bits >> 31 ? ~bits : bits | 0x80000000U;
}

static __device__ __forceinline__ float pl_value_of(uint32_t key) {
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

/* A lane holds HELD experts, four adjacent ones of every 128. All that follows is warp-wide. */
template <uint32_t HELD>
class pl_ranking {
  public:
    static constexpr uint32_t EXPERTS = HELD * PL_WARP;

    /* Lane n gets the row's choice n, for n below rule.used. */
    static __device__ __forceinline__ pl_routed_expert choose(const pl_split_logits &from,
                                                              const pl_choice_rule &rule) {
        pl_ranking warp(rule);
        float total = warp.score(from);
        if (rule.routing.groups > 1) warp.keep_best_groups();
        uint32_t own = 0;
#pragma unroll 1
        for (uint32_t n = 0; n < rule.used; n++) {
            uint32_t expert = warp.take_best();
            if (n == pl_lane()) own = expert;
        }
        float score = warp.score_of(own), weight = pl_lane() < rule.used ? score / total : 0.0F;
        if (rule.routing.renormalises) weight /= pl_warp_reduce(weight, pl_plus{}) + rule.routing.epsilon;
        if (rule.routing.factor != 0) weight *= rule.routing.factor;
        return {own, rule.expert_scales ? weight * rule.expert_scales[own] : weight};
    }

  private:
    const pl_choice_rule &rule;
    uint32_t keys[HELD];
    float scores[HELD];

    __device__ __forceinline__ explicit pl_ranking(const pl_choice_rule &given) : rule(given) {}

    static __device__ __forceinline__ uint32_t expert_at(uint32_t i) {
        return i / 4 * 4 * PL_WARP + 4 * pl_lane() + i % 4;
    }

    __device__ __forceinline__ bool exists(uint32_t i) const {
        return expert_at(i) < rule.count;
    }

    static __device__ __forceinline__ void put(float (&to)[HELD], uint32_t i, float4 four) {
        to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
    }

    /* Zeros for NULL. */
    __device__ __forceinline__ void load(float (&to)[HELD], const float *vector) const {
#pragma unroll
        for (uint32_t i = 0; i < HELD; i += 4)
            put(to, i,
                vector && exists(i) ? *reinterpret_cast<const float4 *>(vector + expert_at(i)) : float4{});
    }

    /* This and the next fill the scores, and return this lane's part of what divides them. That is NaN if a
     * logit spoils the row, and so then is every weight. */
    __device__ __forceinline__ float score_by_softmax(const float (&logits)[HELD]) {
        float largest = pl_value_of(largest_key()), total = 0;
#pragma unroll
        for (uint32_t i = 0; i < HELD; i++)
            total += scores[i] = expf(exists(i) ? logits[i] - largest : -INFINITY);
        return total;
    }

    __device__ __forceinline__ float score_by_sigmoid(const float (&logits)[HELD]) {
        float total = 1.0F / PL_WARP;
#pragma unroll
        for (uint32_t i = 0; i < HELD; i++) {
            scores[i] = __fdividef(1.0F, 1.0F + expf(-logits[i]));
            total += 0 * (exists(i) ? logits[i] : 0.0F);
        }
        return total;
    }

    /* Fills the keys and the scores, and returns what divides the latter. Where nothing is added to the
     * scores, the logits rank as they do, and are told apart in all their bits. */
    __device__ __forceinline__ float score(const pl_split_logits &from) {
        float logits[HELD], biases[HELD];
#pragma unroll
        for (uint32_t i = 0; i < HELD; i += 4) put(logits, i, from.load(expert_at(i), exists(i)));
        /* With few experts there are registers for these to be in flight with the logits. */
        if (HELD == 4 || rule.bias) {
            load(biases, rule.bias);
#pragma unroll
            for (uint32_t i = 0; i < HELD; i++) logits[i] += biases[i];
        }
        load(biases, rule.choice_biases); /* which arrive while the scores are worked out */
#pragma unroll
        for (uint32_t i = 0; i < HELD; i++) keys[i] = exists(i) ? pl_key_of(logits[i]) : 0;
        const float total = pl_warp_reduce(
            rule.routing.sigmoid ? score_by_sigmoid(logits) : score_by_softmax(logits), pl_plus{});
        if (!rule.choice_biases && rule.routing.groups <= 1) return total;
        const float unit = __fdividef(1.0F, total);
#pragma unroll
        for (uint32_t i = 0; i < HELD; i++) keys[i] = exists(i) ? pl_key_of(scores[i] * unit + biases[i]) : 0;
        return total;
    }

    __device__ __forceinline__ uint32_t largest_key() const {
        uint32_t own = 0;
#pragma unroll
        for (uint32_t key : keys) own = max(own, key);
        return pl_largest_in_warp(own);
    }

    /* Removes the lowest expert that has the largest key, and returns it. */
    __device__ __forceinline__ uint32_t take_best() {
        uint32_t key = largest_key(), own = 0;
#pragma unroll
        for (uint32_t i = HELD; i-- > 0;) own = keys[i] == key ? ~expert_at(i) : own;
        uint32_t expert = ~pl_largest_in_warp(own);
#pragma unroll
        for (uint32_t i = 0; i < HELD; i++) keys[i] = expert_at(i) == expert ? 0 : keys[i];
        return expert;
    }

    /* Each lane may ask for another expert. */
    __device__ __forceinline__ float score_of(uint32_t expert) const {
        uint32_t place = expert / (4 * PL_WARP) * 4 + expert % 4;
        float found = 0;
#pragma unroll
        for (uint32_t i = 0; i < HELD; i++) {
            float score = __shfl_sync(PL_ALL_LANES, scores[i], (int)(expert / 4 % PL_WARP));
            found = i == place ? score : found;
        }
        return found;
    }

    __device__ __forceinline__ bool is_in_group(uint32_t i, uint32_t group) const {
        return expert_at(i) - group * rule.group_size < rule.group_size;
    }

    /* The key of the sum of a group's best two. One lane that has the best offers its own second instead. */
    __device__ __forceinline__ uint32_t key_of_group(uint32_t group) const {
        uint32_t first = 0, second = 0;
#pragma unroll
        for (uint32_t i = 0; i < HELD; i++) {
            uint32_t key = is_in_group(i, group) ? keys[i] : 0;
            second = max(second, min(first, key));
            first = max(first, key);
        }
        uint32_t best = pl_largest_in_warp(first);
        bool has_best = pl_lane() + 1 == (uint32_t)__ffs((int)__ballot_sync(PL_ALL_LANES, first == best));
        return pl_key_of(pl_value_of(best) + pl_value_of(pl_largest_in_warp(has_best ? second : first)));
    }

    /* Lane g has the key of group g. */
    __device__ __forceinline__ void keep_best_groups() {
        uint32_t own = 0;
#pragma unroll 1
        for (uint32_t group = 0; group < rule.routing.groups; group++) {
            uint32_t key = key_of_group(group);
            if (group == pl_lane()) own = key;
        }
#pragma unroll 1
        for (uint32_t group = 0; group < rule.routing.groups; group++) {
            uint32_t key = __shfl_sync(PL_ALL_LANES, own, (int)group);
            uint32_t better = __ballot_sync(PL_ALL_LANES, own > key || (own == key && pl_lane() < group));
            if ((uint32_t)__popc(better) < rule.routing.groups_used) continue;
#pragma unroll
            for (uint32_t i = 0; i < HELD; i++) keys[i] = is_in_group(i, group) ? 0 : keys[i];
        }
    }
};
