/* attention_ending.cuh: the sinks and the gate, with which both our attention and Hopper's end. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"

/* A sink's term in a sum of 2^(score - max_log2). If that overflows, the results are rightly zero. */
static __device__ __forceinline__ float pl_sink_weight(float sink, float max_log2) {
    return pl_exp2(fmaf(sink, PL_LOG2_E, -max_log2));
}

template <typename T>
__device__ __forceinline__ pl_octet pl_apply_gates(pl_octet results, const uint4 &packed_gates) {
    const pl_octet gates = pl_unpack_octet<T>(packed_gates);
#pragma unroll
    for (int i = 0; i < 8; i++) results.v[i] = pl_sigmoid_times(gates.v[i], results.v[i]);
    return results;
}
