/* tally.cuh: logprobs from logits that are seen once and in parts: a running log-sum-exp, the count of tokens
 * likelier than one in question, and the likeliest tokens. A warp holds a tally in its registers, and all
 * methods are warp-wide.
 *     pl_tally t;  t.walk(logits, ...);  t.store(part);       // each part of the vocabulary
 *     pl_tally all;  all.merge(part);  all.report(...);       // in a fixed order */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/layout.h"

class pl_tally {
  public:
    /* Adds `count` logits of the tokens from `first_token`. They are aligned to 16 bytes and can be read up
     * to the next multiple of four. `logit` is that of `token`, at least to within rounding. */
    __device__ __forceinline__ void walk(const float *logits, uint32_t count, uint32_t first_token,
                                         int32_t token, float logit) {
        constexpr uint32_t LOADS = 4;
        for (uint32_t first = 0; first < count; first += LOADS * 4 * PL_WARP) {
            float4 quads[LOADS] = {};
#pragma unroll
            for (uint32_t n = 0; n < LOADS; n++) {
                uint32_t i = first + 4 * (n * PL_WARP + pl_lane());
                if (i < count) quads[n] = *reinterpret_cast<const float4 *>(logits + i);
            }
#pragma unroll
            for (uint32_t n = 0; n < LOADS; n++) {
                uint32_t i = first + 4 * (n * PL_WARP + pl_lane());
                add_quad(quads[n], count - min(i, count), (int32_t)(first_token + i), token, logit);
            }
        }
    }

    __device__ __forceinline__ void merge(const pl_cuda_tally &part) {
        if (pl_lane() == 0) {
            raise_max(part.max);
            sum += part.sum * weight_of(part.max);
            chosen = fmaxf(chosen, part.chosen);
            likelier += part.likelier;
        }
        bool listed = pl_lane() < PL_MAX_LOGPROBS;
        offer(listed ? part.values[pl_lane()] : -INFINITY, listed ? part.tokens[pl_lane()] : NOBODY);
    }

    /* Goes on from what was stored. Cheaper than merging, since the list is in order already. */
    __device__ __forceinline__ void resume(const pl_cuda_tally &from) {
        if (pl_lane() == 0) {
            max = from.max;
            sum = from.sum;
            chosen = from.chosen;
            likelier = from.likelier;
        }
        if (pl_lane() < PL_MAX_LOGPROBS) {
            top_value = from.values[pl_lane()];
            top_token = from.tokens[pl_lane()];
        }
        cut = from.values[PL_MAX_LOGPROBS - 1];
    }

    /* Ends the tally. */
    __device__ __forceinline__ void store(pl_cuda_tally &to) {
        gather();
        if (pl_lane() == 0) {
            to.max = max;
            to.sum = sum;
            to.chosen = chosen;
            to.likelier = likelier;
        }
        if (pl_lane() < PL_MAX_LOGPROBS) {
            to.values[pl_lane()] = top_value;
            to.tokens[pl_lane()] = top_token;
        }
    }

    /* Ends the tally. NaN or +infinity among the logits has left the sum NaN. */
    __device__ __forceinline__ void report(int32_t token, int32_t alternatives, pl_score &to) {
        gather();
        bool listed = pl_lane() < PL_MAX_LOGPROBS && top_token != NOBODY;
        /* The list settles the rank of a token that could be in it, so that the two always agree. */
        uint32_t listed_above = pl_warp_reduce((uint32_t)(listed && top_value > chosen), pl_plus{});
        uint32_t above = listed_above < PL_MAX_LOGPROBS ? listed_above : PL_MAX(likelier, listed_above);
        float log_sum = logf(sum);
        if (pl_lane() == 0) {
            to.token = sum > 0.0F ? token : PL_NO_TOKEN;
            to.logprob = chosen - max - log_sum;
            to.rank = above + 1;
        }
        if (listed && (int32_t)pl_lane() < alternatives) {
            to.top_tokens[pl_lane()] = top_token;
            to.top_logprobs[pl_lane()] = top_value - max - log_sum;
        }
    }

  private:
    static constexpr int32_t NOBODY = INT32_MAX;

    /* Over this lane's tokens, until `gather`. */
    float max = -INFINITY, sum = 0, chosen = -INFINITY;
    uint32_t likelier = 0;
    /* Lane i holds entry i of the list, and all know the last value that counts. */
    float top_value = -INFINITY, cut = -INFINITY;
    int32_t top_token = NOBODY;

    static __device__ __forceinline__ bool beats(float value, int32_t token, float other,
                                                 int32_t other_token) {
        return value > other || (value == other && token < other_token);
    }

    __device__ __forceinline__ float weight_of(float logit) const {
        return pl_exp2((logit - pl_softmax_base(max)) * PL_LOG2_E);
    }

    __device__ __forceinline__ void raise_max(float candidate) {
        float old = max;
        max = fmaxf(max, candidate);
        sum *= weight_of(old);
    }

    __device__ __forceinline__ void gather() {
        raise_max(pl_warp_reduce(max, pl_larger{}));
        sum = pl_warp_reduce(sum, pl_plus{});
        chosen = pl_warp_reduce(chosen, pl_larger{});
        likelier = pl_warp_reduce(likelier, pl_plus{});
    }

    /* Each lane offers one token to the list. After the first few hundred, almost none gets in. */
    __device__ __forceinline__ void offer(float value, int32_t token) {
        int32_t cut_token = __shfl_sync(PL_ALL_LANES, top_token, PL_MAX_LOGPROBS - 1);
        uint32_t waiting = __ballot_sync(PL_ALL_LANES, beats(value, token, cut, cut_token));
        for (; waiting != 0; waiting &= waiting - 1) {
            int from = __ffs((int)waiting) - 1;
            float new_value = __shfl_sync(PL_ALL_LANES, value, from);
            int32_t new_token = __shfl_sync(PL_ALL_LANES, token, from);
            float above_value = __shfl_up_sync(PL_ALL_LANES, top_value, 1);
            int32_t above_token = __shfl_up_sync(PL_ALL_LANES, top_token, 1);
            if (!beats(new_value, new_token, top_value, top_token)) continue;
            bool shifted = pl_lane() > 0 && beats(new_value, new_token, above_value, above_token);
            top_value = shifted ? above_value : new_value;
            top_token = shifted ? above_token : new_token;
        }
        cut = __shfl_sync(PL_ALL_LANES, top_value, PL_MAX_LOGPROBS - 1);
    }

    /* Of the four logits, the first `live` count. */
    __device__ __forceinline__ void add_quad(float4 quad, uint32_t live, int32_t first_token, int32_t token,
                                             float logit) {
        float x[4] = {quad.x, quad.y, quad.z, quad.w}, largest = -INFINITY;
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            if (i >= live) x[i] = -INFINITY;
            largest = fmaxf(largest, x[i]);
        }
        raise_max(largest);
#pragma unroll
        for (int32_t i = 0; i < 4; i++) {
            sum += weight_of(x[i]);
            if (first_token + i == token) {
                chosen = fmaxf(chosen, x[i]);
            } else {
                likelier += x[i] > logit;
            }
        }
        if (!__any_sync(PL_ALL_LANES, live > 0 && largest >= cut)) return;
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) offer(x[i], i < live ? first_token + (int32_t)i : NOBODY);
    }
};
