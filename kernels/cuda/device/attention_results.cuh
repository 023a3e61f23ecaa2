/* attention_results.cuh: merging the results for parts of a context, and storing the whole. A thread has
 * eight adjacent elements, as rounding to fp8 wants them. */
#pragma once

#include "kernels/cuda/device/attention_ending.cuh"
#include "kernels/cuda/device/attention_task.cuh"
#include "kernels/cuda/device/narrow.cuh"

namespace pl_attention {

/* A result over some of the keys: the sums of 2^(score - max), alone and times the values. */
struct partial {
    float max = -INFINITY, sum = 0;
    pl_octet values = {};
};

__device__ __forceinline__ void merge(partial &total, const partial &more) {
    float max = fmaxf(total.max, more.max), base = pl_softmax_base(max);
    float u = pl_exp2(total.max - base), v = pl_exp2(more.max - base);
    total.max = max;
    total.sum = total.sum * u + more.sum * v;
#pragma unroll
    for (int i = 0; i < 8; i++) total.values.v[i] = total.values.v[i] * u + more.values.v[i] * v;
}

/* Where a query's partial results start, if each query has room for `slots`. */
__device__ __forceinline__ size_t first_slot_of(const arguments &a, place at, uint32_t slots) {
    return index_of(a, {at.row - a.first_row, at.head}) * slots;
}

/* Merges what other blocks have stored for one query, in `splits` slots from `first_slot`. */
__device__ __forceinline__ partial merge_splits(const arguments &a, size_t first_slot, uint32_t splits,
                                                uint32_t value_stride, uint32_t element) {
    constexpr uint32_t LOADS = 8;
    const float *values = a.partial_values + first_slot * value_stride + element;
    partial total;
#pragma unroll 1
    for (uint32_t first = 0; first < splits; first += LOADS) {
        float2 weight[LOADS];
        float4 low[LOADS], high[LOADS];
#pragma unroll
        for (uint32_t n = 0; n < LOADS; n++) {
            uint32_t split = min(first + n, splits - 1);
            weight[n] = __ldcg(a.partial_weights + first_slot + split);
            low[n] = __ldcg(reinterpret_cast<const float4 *>(values + split * value_stride));
            high[n] = __ldcg(reinterpret_cast<const float4 *>(values + split * value_stride) + 1);
        }
#pragma unroll
        for (uint32_t n = 0; n < LOADS; n++)
            merge(total,
                  {first + n < splits ? weight[n].x : -INFINITY,
                   weight[n].y,
                   {{low[n].x, low[n].y, low[n].z, low[n].w, high[n].x, high[n].y, high[n].z, high[n].w}}});
    }
    return total;
}

/* Warp-wide. Stores eight finished elements of each lane that is `live`. */
template <typename T>
__device__ __forceinline__ void store_result(const arguments &a, place at, uint32_t value_stride,
                                             uint32_t element, const uint4 &packed, bool live) {
    uint32_t width = a.heads * value_stride, col = at.head * value_stride + element;
    if (a.rounds == rounding::IN_REGISTERS) {
        pl_narrow_block<T>(a.narrowing.to, at.row, width, live ? col : width, packed);
        if (a.narrowing.instead) return;
    }
    if (live) *reinterpret_cast<uint4 *>(static_cast<T *>(a.out) + ((size_t)at.row * width + col)) = packed;
}

/* The gates of eight results, or zeros if there are none to read. */
__device__ __forceinline__ uint4 load_gates(const arguments &a, place at, uint32_t value_stride,
                                            uint32_t element, bool live) {
    return a.gates && live ? a.gates[index_of(a, at) * (value_stride / 8) + element / 8] : uint4{0, 0, 0, 0};
}

/* What multiplies the weighted values of a query's whole context. Only here does its sink join the sum, so it
 * counts once however the context was split. */
__device__ __forceinline__ float inverse_of_sum(const arguments &a, uint32_t head, float max, float sum) {
    return __fdividef(1.0F, a.sinks ? sum + pl_sink_weight(a.sinks[head], max) : sum);
}

template <typename T>
__device__ __forceinline__ uint4 conclude(const arguments &a, place at, partial whole, const uint4 &gates) {
    float inverse = inverse_of_sum(a, at.head, whole.max, whole.sum);
#pragma unroll
    for (float &x : whole.values.v) x *= inverse;
    return pl_pack_octet<T>(a.gates ? pl_apply_gates<T>(whole.values, gates) : whole.values);
}

} // namespace pl_attention
