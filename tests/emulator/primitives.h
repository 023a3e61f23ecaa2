/* primitives.h: the emulated twin of everything in kernels/cuda/device/primitives.cuh, which describes each.
 */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "tests/emulator/device/code.h"
#include "tests/emulator/device/intrinsics.h"
#include "tests/emulator/doubles/launch.h"

#ifdef PL_EMU_DEVICE_CODE
__attribute__((constructor)) static void pl_emu_announce_device_code() {
    pl_emu_add_device_code(PL_EMU_DEVICE_CODE);
}
#endif

template <typename... Parameters>
void pl_launch_early(bool early, void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                     cudaStream_t stream, std::common_type_t<Parameters>... arguments) {
    auto call = [=] { kernel(arguments...); };
    using frozen = decltype(call);
    static_assert(std::is_trivially_copyable_v<frozen> && sizeof call <= PL_EMU_MAX_PARAMETER_BYTES);
    auto invoke = [](const void *parameters) { (*static_cast<const frozen *>(parameters))(); };
    pl_emu_launch launch = {};
    launch.function = reinterpret_cast<const void *>(kernel);
    launch.invoke = invoke;
    launch.grid = grid;
    launch.block = block;
    launch.shared_bytes = shared_bytes;
    launch.parameter_bytes = sizeof call;
    launch.early = early;
    pl_emu_submit(&launch, &call, stream);
}

#define PL_LAUNCH(...) pl_launch_early(false, __VA_ARGS__)
#define PL_SHARED(type) (reinterpret_cast<type *>(pl_emu_shared_memory))

inline void pl_release_next() {}

inline void pl_await_inputs() {
    pl_emu_await_inputs();
}

#include "kernels/cuda/device/volta.cuh"

template <typename T>
__forceinline__ void pl_mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                            int line = __builtin_LINE()) {
    static_assert(std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>);
    if (std::is_same_v<T, __half> && pl_emu_is_volta()) return pl_volta_mma(c, a, b0, b1);
    pl_emu_mma(std::is_same_v<T, __nv_bfloat16>, c, a, b0, b1, line);
}

template <typename T>
__forceinline__ uint32_t pl_add_pairs(uint32_t a, uint32_t b) {
    return pl_emu_add_pairs(std::is_same_v<T, __nv_bfloat16>, a, b);
}

template <typename T>
__forceinline__ uint32_t pl_fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
    return pl_emu_fma_pairs(std::is_same_v<T, __nv_bfloat16>, a, b, c);
}

__forceinline__ uint32_t pl_extend_bytes(uint32_t word, uint32_t pair) {
    return (uint16_t)(int8_t)(word >> 16 * pair) | (uint32_t)(int8_t)(word >> (16 * pair + 8)) << 16;
}

__forceinline__ void pl_mma_fp8(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                                int line = __builtin_LINE()) {
    pl_emu_mma_fp8(c, a, b0, b1, line);
}

inline bool pl_converts_fp8() {
    return pl_emu_has_fp8();
}

/* By the toolkit's own conversion for hosts. */
inline uint32_t pl_pack_fp8(float low, float high) {
    return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, __NV_E4M3);
}

inline void pl_load_matrices(uint32_t (&m)[4], const void *shared_row, int line = __builtin_LINE()) {
    if (pl_emu_is_volta()) return pl_volta_load_matrices(m, shared_row, false);
    pl_emu_load_matrices(m, shared_row, false, line);
}

inline void pl_load_matrices_transposed(uint32_t (&m)[4], const void *shared_row,
                                        int line = __builtin_LINE()) {
    if (pl_emu_is_volta()) return pl_volta_load_matrices(m, shared_row, true);
    pl_emu_load_matrices(m, shared_row, true, line);
}

inline uint4 pl_load_streaming(const void *global) {
    return __ldg(static_cast<const uint4 *>(global));
}

template <typename V>
V pl_load_cached(const V *global) {
    return __ldg(global);
}

inline void pl_copy_async(void *shared, const void *global, bool wanted) {
    pl_emu_copy_async(shared, global, 16, wanted, false);
}

template <int BYTES>
void pl_copy_some_async(void *shared, const void *global, bool wanted) {
    pl_emu_copy_async(shared, global, BYTES, wanted, false);
}

template <int BYTES>
void pl_copy_weights_async(void *shared, const void *global, bool wanted) {
    pl_emu_copy_async(shared, global, BYTES, wanted, true);
}

inline void pl_copy_commit() {
    pl_emu_copy_commit();
}

template <int PENDING>
void pl_copy_wait() {
    pl_emu_copy_wait(PENDING);
}

inline void pl_post(uint4 *global, uint4 v) {
    pl_emu_post(global, &v);
}

inline uint4 pl_peek(const uint4 *global) {
    uint4 v;
    pl_emu_peek(&v, global);
    return v;
}

inline bool pl_keep_waiting(uint64_t &since_ns, uint64_t patience_ns) {
    return pl_emu_give_way(&since_ns, patience_ns);
}

template <typename V>
__forceinline__ V pl_held(V value) {
    return value;
}

__forceinline__ char *pl_held_shared(char *shared) {
    return shared;
}

inline float pl_reciprocal(float x) {
    return 1 / (std::fabs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x);
}

inline float pl_exp2(float x) {
    return x < -126.0F ? 0.0F : std::exp2(x);
}
