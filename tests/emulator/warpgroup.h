/* warpgroup.h: the emulated twin of everything in kernels/cuda/hopper/warpgroup.cuh, which describes each. */
#pragma once

#include <cuda_fp8.h>

#include "tests/emulator/device/mbarrier.h"
#include "tests/emulator/device/wgmma.h"
#include "tests/emulator/primitives.h"

/* It skips as much as it may, so that a launch which asks for too little overruns. */
template <typename V>
V *pl_tile_memory() {
    return reinterpret_cast<V *>(pl_emu_shared_memory + PL_EMU_TILE_ALIGNMENT -
                                 (uintptr_t)pl_emu_shared_memory % PL_EMU_TILE_ALIGNMENT);
}

/* Registers are not emulated. A test on the machine code checks that these add up. */
template <uint32_t REGISTERS>
void pl_lower_registers() {}

template <uint32_t REGISTERS>
void pl_raise_registers() {}

inline void pl_mbarrier_init(uint64_t *barrier, uint32_t arrivals) {
    pl_emu_mbarrier_init(barrier, arrivals);
}

inline void pl_mbarrier_arrive(uint64_t *barrier) {
    pl_emu_mbarrier_arrive(barrier);
}

inline void pl_mbarrier_arrive_after_copies(uint64_t *barrier) {
    pl_emu_mbarrier_arrive_after_copies(barrier);
}

inline void pl_mbarrier_wait(uint64_t *barrier, uint32_t parity) {
    if (pl_emu_mbarrier_wait(barrier, parity)) pl_emu_need_tile_fence(true);
}

inline void pl_fence_tiles() {
    pl_emu_need_tile_fence(false);
}

template <typename V, int COUNT>
void pl_pin(V (&)[COUNT]) {}

template <typename E, int N, int K>
pl_emu_wgmma pl_emu_describe_wgmma(float *sums, const void *a, const void *b) {
    pl_emu_wgmma product = {};
    product.dtype = sizeof(E) == 1 ? PL_E4M3 : std::is_same_v<E, __half> ? PL_F16 : PL_BF16;
    product.columns = N;
    product.depth = K;
    product.sums = sums;
    product.a = a;
    product.b = b;
    return product;
}

template <typename E, int N, int K>
void pl_wgmma(float (&sums)[N / 2], const uint4 *a, const uint4 *b, bool adds, int line = __builtin_LINE()) {
    pl_emu_wgmma product = pl_emu_describe_wgmma<E, N, K>(sums, a, b);
    product.adds = adds;
    pl_emu_start_wgmma(&product, line);
}

template <typename E, int N, int K>
void pl_wgmma_from_registers(float (&sums)[N / 2], uint32_t (&a)[K / 4], const uint4 *b,
                             int line = __builtin_LINE()) {
    pl_emu_wgmma product = pl_emu_describe_wgmma<E, N, K>(sums, a, b);
    product.adds = product.from_registers = true;
    pl_emu_start_wgmma(&product, line);
}

template <int PENDING>
void pl_wgmma_wait(int line = __builtin_LINE()) {
    pl_emu_await_wgmma(PENDING, line);
}
