/* numbers.cuh: what every kernel does with numbers: eight at a time between memory and fp32 registers, and
 * reductions in a fixed order. T is the model's type, __half or __nv_bfloat16. */
#pragma once

#include <math.h>

#include "common/tensor/dtype.h"
#include "kernels/cuda/device/primitives.cuh"

constexpr uint32_t PL_WARP = 32;
constexpr uint32_t PL_ALL_LANES = 0xFFFFFFFFU;
constexpr float PL_LOG2_E = 1.4426950408889634F;

/* The instance of a kernel template for the model's type. */
#define PL_FOR_DTYPE(dtype, kernel) ((dtype) == PL_BF16 ? kernel<__nv_bfloat16> : kernel<__half>)

static inline __host__ __device__ constexpr uint32_t pl_cover(uint32_t n, uint32_t unit) {
    return (n + unit - 1) / unit;
}

/* The threads of a block that has `items` things to do: whole warps, and at most `limit`. */
static inline uint32_t pl_threads_for(uint32_t items, uint32_t limit) {
    return PL_MIN(pl_cover(items, PL_WARP) * PL_WARP, limit);
}

static __device__ __forceinline__ uint32_t pl_lane() {
    return threadIdx.x % PL_WARP;
}

static __device__ __forceinline__ uint32_t pl_warp() {
    return threadIdx.x / PL_WARP;
}

static __device__ __forceinline__ uint32_t pl_thread_in_grid() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

template <typename T>
__device__ __forceinline__ uint32_t pl_pack(float low, float high);
template <typename T>
__device__ __forceinline__ float2 pl_unpack(uint32_t pair);

template <>
__device__ __forceinline__ uint32_t pl_pack<__half>(float low, float high) {
    __half2_raw pair = __floats2half2_rn(low, high);
    uint32_t bits = 0;
    memcpy(&bits, &pair, sizeof bits);
    return bits;
}

template <>
__device__ __forceinline__ uint32_t pl_pack<__nv_bfloat16>(float low, float high) {
    __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    uint32_t bits = 0;
    memcpy(&bits, &pair, sizeof bits);
    return bits;
}

template <>
__device__ __forceinline__ float2 pl_unpack<__half>(uint32_t pair) {
    __half_raw low, high;
    low.x = (uint16_t)pair;
    high.x = (uint16_t)(pair >> 16);
    return {__half2float(low), __half2float(high)};
}

template <>
__device__ __forceinline__ float2 pl_unpack<__nv_bfloat16>(uint32_t pair) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000U)};
}

/* Eight adjacent elements. Their address is a multiple of 16 bytes. */
struct pl_octet {
    float v[8];
};

static __device__ __forceinline__ pl_octet pl_load_octet(const float *from) {
    float4 a = reinterpret_cast<const float4 *>(from)[0], b = reinterpret_cast<const float4 *>(from)[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

template <typename T>
__device__ __forceinline__ pl_octet pl_unpack_octet(uint4 bits) {
    float2 a = pl_unpack<T>(bits.x), b = pl_unpack<T>(bits.y), c = pl_unpack<T>(bits.z),
           d = pl_unpack<T>(bits.w);
    return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

template <typename T>
__device__ __forceinline__ pl_octet pl_load_octet(const T *from) {
    return pl_unpack_octet<T>(*reinterpret_cast<const uint4 *>(from));
}

static __device__ __forceinline__ void pl_store_octet(float *to, const pl_octet &o) {
    reinterpret_cast<float4 *>(to)[0] = {o.v[0], o.v[1], o.v[2], o.v[3]};
    reinterpret_cast<float4 *>(to)[1] = {o.v[4], o.v[5], o.v[6], o.v[7]};
}

template <typename T>
__device__ __forceinline__ uint4 pl_pack_octet(const pl_octet &o) {
    return {pl_pack<T>(o.v[0], o.v[1]), pl_pack<T>(o.v[2], o.v[3]), pl_pack<T>(o.v[4], o.v[5]),
            pl_pack<T>(o.v[6], o.v[7])};
}

template <typename T>
__device__ __forceinline__ void pl_store_octet(T *to, const pl_octet &o) {
    *reinterpret_cast<uint4 *>(to) = pl_pack_octet<T>(o);
}

/* A word's byte, less a whole number. In the mantissa of 2^23 it is a float already, which spares the slow
 * conversion unit. */
static __device__ __forceinline__ float pl_byte_less(uint32_t word, uint32_t byte, float zero) {
    return __uint_as_float(__byte_perm(word, 0x4B000000U, 0x7440U + byte)) - (8388608.0F + zero);
}

static __device__ __forceinline__ void operator+=(pl_octet &sum, const pl_octet &more) {
#pragma unroll
    for (int i = 0; i < 8; i++) sum.v[i] += more.v[i];
}

struct pl_plus {
    template <typename V>
    __device__ V operator()(V a, V b) const {
        return a + b;
    }
};

struct pl_larger {
    __device__ float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
    template <typename V>
    __device__ V operator()(V a, V b) const {
        return a > b ? a : b;
    }
};

/* Warp-wide. Every lane gets the result for its group of LANES adjacent lanes. */
template <uint32_t LANES = PL_WARP, typename V, typename Join>
__device__ __forceinline__ V pl_warp_reduce(V value, Join join) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = join(value, __shfl_xor_sync(PL_ALL_LANES, value, distance));
    return value;
}

/* Block-wide, for a join whose identity is zero. Every thread gets the result. `shared` holds PL_WARP values,
 * and is free again on return. */
template <typename V, typename Join>
__device__ __forceinline__ V pl_block_reduce(V value, Join join, V *shared) {
    value = pl_warp_reduce(value, join);
    if (pl_lane() == 0) shared[pl_warp()] = value;
    __syncthreads();
    value = pl_lane() < blockDim.x / PL_WARP ? shared[pl_lane()] : V{};
    __syncthreads();
    return pl_warp_reduce(value, join);
}

/* Block-wide: true in the last of `blocks` to come here, which may then read the others' stores with __ldcg.
 * The counter is 0 before and after. It takes the first word of shared memory. */
static __device__ __forceinline__ bool pl_arrives_last(uint32_t *counter, uint32_t blocks) {
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) *PL_SHARED(uint32_t) = atomicAdd(counter, 1U);
    __syncthreads();
    if (*PL_SHARED(uint32_t) != blocks - 1) return false;
    if (threadIdx.x == 0) *counter = 0;
    __threadfence();
    return true;
}

/* What to subtract before exponentiating: the maximum, unless nothing has been seen. */
static __device__ __forceinline__ float pl_softmax_base(float max) {
    return max == -INFINITY ? 0.0F : max;
}

/* sigmoid(x) * y */
static __device__ __forceinline__ float pl_sigmoid_times(float x, float y) {
    return __fdividef(y, 1.0F + pl_exp2(fminf(-x * PL_LOG2_E, 126.0F)));
}

/* limit * tanh(x / limit) */
static __device__ __forceinline__ float pl_cap(float x, float limit) {
    float decay = pl_exp2(fabsf(x) * __fdividef(-2 * PL_LOG2_E, limit));
    return copysignf(limit * __fdividef(1.0F - decay, 1.0F + decay), x);
}
