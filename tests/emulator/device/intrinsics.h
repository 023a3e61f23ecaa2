/* intrinsics.h: the parts of CUDA C that the toolkit's headers leave to nvcc, for the host's C++ compiler.
 * A kernel that needs another fails to compile until it is added here. */
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <cuda_runtime.h>
#include <type_traits>

#include "tests/emulator/device/block.h"
#include "tests/emulator/device/instructions.h"

/* A static array would carry one block's values to the next, and hide overruns. */
#undef __shared__
#define __shared__ static_assert(false, "use PL_SHARED");

#ifndef __launch_bounds__
#define __launch_bounds__(...)
#endif

inline void __syncthreads(int line = __builtin_LINE()) {
    pl_emu_barrier(line);
}

inline void __syncwarp(uint32_t mask = UINT32_MAX) {
    pl_emu_sync_warp(mask);
}

[[noreturn]] inline void __trap() {
    pl_emu_trap();
}

template <typename To, typename From>
__forceinline__ To pl_emu_bits_as(From from) {
    To to{};
    memcpy(&to, &from, PL_MIN(sizeof to, sizeof from));
    return to;
}

/* `place(own)` is the source within the caller's group of `width` lanes. Outside it, the caller is its
 * own. */
template <typename V, typename Place>
__forceinline__ V pl_emu_shuffle_within(uint32_t mask, V value, uint32_t width, Place place) {
    static_assert(sizeof value <= sizeof(uint64_t));
    uint32_t lane = pl_emu_this_thread() % PL_EMU_WARP, own = lane % width, source = place(own);
    if (source >= width) source = own;
    return pl_emu_bits_as<V>(pl_emu_shuffle(mask, pl_emu_bits_as<uint64_t>(value), lane - own + source));
}

template <typename V>
__forceinline__ V __shfl_sync(uint32_t mask, V value, int lane, uint32_t width = PL_EMU_WARP) {
    return pl_emu_shuffle_within(mask, value, width, [=](uint32_t) { return (uint32_t)lane % width; });
}

template <typename V>
__forceinline__ V __shfl_up_sync(uint32_t mask, V value, uint32_t delta, uint32_t width = PL_EMU_WARP) {
    return pl_emu_shuffle_within(mask, value, width, [=](uint32_t own) { return own - delta; });
}

template <typename V>
__forceinline__ V __shfl_down_sync(uint32_t mask, V value, uint32_t delta, uint32_t width = PL_EMU_WARP) {
    return pl_emu_shuffle_within(mask, value, width, [=](uint32_t own) { return own + delta; });
}

template <typename V>
__forceinline__ V __shfl_xor_sync(uint32_t mask, V value, int bits) {
    return pl_emu_shuffle_within(mask, value, PL_EMU_WARP,
                                 [=](uint32_t own) { return own ^ (uint32_t)bits; });
}

inline uint32_t __ballot_sync(uint32_t mask, int vote) {
    return pl_emu_ballot(mask, vote != 0);
}

inline int __any_sync(uint32_t mask, int vote) {
    return pl_emu_ballot(mask, vote != 0) != 0;
}

inline int __all_sync(uint32_t mask, int vote) {
    return pl_emu_ballot(mask, vote == 0) == 0;
}

template <typename V>
__forceinline__ V __ldg(const V *global) {
    V value;
    pl_emu_load_read_only(&value, global, sizeof value);
    return value;
}

/* One thread runs at a time, and there are no caches. */
template <typename V>
__forceinline__ V __ldcg(const V *global) {
    return *global;
}

inline void __threadfence() {}

/* Time means nothing here, so a wait for the clock ends at its second look. */
inline long long clock64() {
    static thread_local long long cycles;
    return cycles += 1LL << 30;
}

template <typename V>
__forceinline__ V atomicExch(V *address, std::common_type_t<V> value) {
    V old = *address;
    *address = value;
    return old;
}

template <typename V>
__forceinline__ V atomicAdd(V *address, std::common_type_t<V> value) {
    return atomicExch(address, *address + value);
}

template <typename V>
__forceinline__ V atomicOr(V *address, std::common_type_t<V> value) {
    return atomicExch(address, *address | value);
}

/* Mixed signedness gives unsigned, and floats ignore a NaN, as in CUDA's overloads. */
template <typename A, typename B, typename V = std::common_type_t<A, B>>
__forceinline__ V min(A a, B b) {
    if constexpr (std::is_floating_point_v<V>) return std::fmin(a, b);
    return (V)a < (V)b ? (V)a : (V)b;
}

template <typename A, typename B, typename V = std::common_type_t<A, B>>
__forceinline__ V max(A a, B b) {
    if constexpr (std::is_floating_point_v<V>) return std::fmax(a, b);
    return (V)a > (V)b ? (V)a : (V)b;
}

inline float __uint_as_float(uint32_t bits) {
    return pl_emu_bits_as<float>(bits);
}

inline uint32_t __float_as_uint(float x) {
    return pl_emu_bits_as<uint32_t>(x);
}

inline float __fmul_rn(float a, float b) {
    return a * b;
}

inline int __float2int_rn(float x) {
    if (std::isnan(x)) return 0;
    return x >= 0x1p31F ? INT32_MAX : x <= -0x1p31F ? INT32_MIN : (int)std::nearbyint(x);
}

/* The instruction multiplies by a reciprocal, which is 0 for a divisor above 2^126. */
inline float __fdividef(float x, float y) {
    return x * (std::fabs(y) > 0x1p126F ? std::copysign(0.0F, y) : 1.0F / y);
}

inline float pl_emu_rsqrtf(float x) {
    return 1.0F / std::sqrt(x);
}
#define rsqrtf pl_emu_rsqrtf /* newer C libraries declare one too */

inline int __ffs(int x) {
    return __builtin_ffs(x);
}

inline int __popc(uint32_t x) {
    return __builtin_popcount(x);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
    uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t result = 0;
    for (int i = 0; i < 4; i++) result |= (uint32_t)(bytes >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
    return result;
}
