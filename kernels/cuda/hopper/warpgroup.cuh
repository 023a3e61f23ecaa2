/* warpgroup.cuh: Hopper's own instructions, through CUTLASS. The emulated GPU supplies a twin of each.
 *     pl_wgmma<T, 128, 64>(sums, a, b);     // starts
 *     pl_wgmma_wait<0>();
 *     pl_pin(sums);                         // only now may they be read
 *
 * A warpgroup is four adjacent warps. "Group-wide" means that all of its threads make the call together.
 * A tile is a matrix in shared memory, aligned to 1,024 bytes, whose rows are a multiple of 128 bytes wide.
 * pl_tile_place gives its order. As in primitives.cuh, g is lane / 4 and t is lane % 4. */
#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/device/numbers.cuh"

constexpr uint32_t PL_WARPGROUP = 128, PL_WARPGROUP_WARPS = 4;
constexpr uint32_t PL_WGMMA_ROWS = 64;
constexpr uint32_t PL_TILE_ALIGNMENT = 1024;

/* Where a row's 16-byte chunk lies in a tile. The first 128 bytes of all rows come first, and then the next
 * 128. Within those, chunks are permuted so that eight rows fall in different banks. */
template <uint32_t ROWS>
__host__ __device__ constexpr uint32_t pl_tile_place(uint32_t row, uint32_t chunk) {
    return (chunk / 8 * ROWS + row) * 8 + (chunk ^ row) % 8;
}

/* Unlike threadIdx.x / 128, the compiler knows that a warp agrees on this, and so keeps what follows from it
 * in the uniform registers that wgmma takes. */
static __device__ __forceinline__ uint32_t pl_warpgroup() {
    return __shfl_sync(PL_ALL_LANES, threadIdx.x / PL_WARPGROUP, 0);
}

/* Inside a loop, hiding a value's origin makes the compiler work out what follows from it there, and not
 * before the loop in registers of its own. */
static __device__ __forceinline__ uint32_t pl_afresh(uint32_t value) {
    return pl_held(value);
}

#ifdef PL_EMULATED
#include "tests/emulator/warpgroup.h"
#else

#include "kernels/cuda/hopper/atoms.cuh"
/* These need CuTe's headers before them. */
#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>

/* The block's shared memory from its first place that suits a tile, which may be PL_TILE_ALIGNMENT in. */
template <typename V>
__device__ __forceinline__ V *pl_tile_memory() {
    return reinterpret_cast<V *>(pl_shared_memory + -pl_shared_address(pl_shared_memory) % PL_TILE_ALIGNMENT);
}

/* Group-wide. These move registers between a block's warpgroups: the second waits for the first. */
template <uint32_t REGISTERS>
__device__ __forceinline__ void pl_lower_registers() {
    cutlass::arch::warpgroup_reg_dealloc<REGISTERS>();
}

template <uint32_t REGISTERS>
__device__ __forceinline__ void pl_raise_registers() {
    cutlass::arch::warpgroup_reg_alloc<REGISTERS>();
}

/* An mbarrier is 8 bytes of shared memory. A phase of it ends at the last of its arrivals, and the next
 * begins. __syncthreads must come between this call and the others. */
static __device__ __forceinline__ void pl_mbarrier_init(uint64_t *barrier, uint32_t arrivals) {
    cutlass::arch::ClusterBarrier::init(barrier, arrivals);
}

/* Whoever waits for the phase sees what this thread did before. */
static __device__ __forceinline__ void pl_mbarrier_arrive(uint64_t *barrier) {
    cutlass::arch::ClusterBarrier::arrive(barrier);
}

/* Returns at once. The arrival comes when all of this thread's pl_copy_async so far have landed. */
static __device__ __forceinline__ void pl_mbarrier_arrive_after_copies(uint64_t *barrier) {
    cutlass::arch::cpasync_barrier_arrive_noinc(barrier);
}

/* Warp-wide. Waits until the current phase's parity is not `parity`. The first phase has parity 0. */
static __device__ __forceinline__ void pl_mbarrier_wait(uint64_t *barrier, uint32_t parity) {
    cutlass::arch::ClusterBarrier::wait(barrier, parity);
}

/* wgmma reads shared memory through another proxy than stores and copies write it. So this must come between
 * learning that a tile has been written, and multiplying it. */
static __device__ __forceinline__ void pl_fence_tiles() {
    cutlass::arch::fence_view_async_shared();
}

/* The compiler does not know when wgmma uses its registers. This keeps it from moving their other uses past
 * this point, in either direction. */
template <typename V, int COUNT>
__device__ __forceinline__ void pl_pin(V (&registers)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) cute::warpgroup_fence_operand(registers[i]);
}

template <typename Mma, typename A, typename B, int COUNT>
__device__ __forceinline__ void pl_issue_wgmma(Mma mma, float (&sums)[COUNT], const A &a, const B &b,
                                               bool adds) {
    auto c = cute::make_tensor(cute::make_rmem_ptr(&sums[0]),
                               cute::partition_shape_C(mma, cute::Shape<cute::_64, cute::Int<2 * COUNT>>{}));
    mma.accumulate_ = adds ? cute::GMMA::ScaleOut::One : cute::GMMA::ScaleOut::Zero;
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < cute::size<2>(b); k++) {
        cute::gemm(mma, a(cute::_, cute::_, k), b(cute::_, cute::_, k), c);
        mma.accumulate_ = cute::GMMA::ScaleOut::One;
    }
    cute::warpgroup_commit_batch();
}

template <typename Element, typename Layout>
__device__ __forceinline__ auto pl_tile_tensor(const uint4 *tile, Layout layout) {
    return cute::make_tensor(cute::make_smem_ptr(reinterpret_cast<const Element *>(tile)), layout);
}

/* Group-wide. Starts sums[64, N] = a[64, K] * b[N, K]' for two tiles of E, or with `adds` adds that. E is
 * __half, __nv_bfloat16 or __nv_fp8_e4m3. Warp w has rows 16w on, and sums[4j..4j + 3] are laid out as
 * pl_mma's, for columns 8j on. Neither the sums nor the operands may be touched until pl_wgmma_wait. */
template <typename E, int N, int K>
__device__ __forceinline__ void pl_wgmma(float (&sums)[N / 2], const uint4 *a, const uint4 *b, bool adds) {
    using atoms = pl_wgmma_atoms<E, N, K>;
    using element = typename atoms::element;
    auto mma = atoms::of_tiles();
    auto group = mma.get_slice(0); /* all threads have the same descriptors */
    pl_issue_wgmma(mma, sums,
                   group.partition_fragment_A(pl_tile_tensor<element>(a, atoms::template tile<64>())),
                   group.partition_fragment_B(pl_tile_tensor<element>(b, atoms::template tile<N>())), adds);
}

/* The same for sums[64, N] += a[64, K] * b[K, N], with a 16-bit `a` in registers. a[4j..4j + 3] are laid out
 * as pl_mma's, for columns 16j on. */
template <typename E, int N, int K>
__device__ __forceinline__ void pl_wgmma_from_registers(float (&sums)[N / 2], uint32_t (&a)[K / 4],
                                                        const uint4 *b) {
    using atoms = pl_wgmma_atoms<E, N, K>;
    using element = typename atoms::element;
    auto mma = atoms::of_registers_and_transposed_tile();
    auto left =
        cute::make_tensor<element>(cute::partition_shape_A(mma, cute::Shape<cute::_64, cute::Int<K>>{}));
    auto pairs = cute::recast<uint32_t>(left);
#pragma unroll
    for (int i = 0; i < K / 4; i++) pairs(i) = a[i];
    auto right = mma.get_slice(0).partition_fragment_B(pl_tile_tensor<element>(b, atoms::transposed_tile()));
    pl_issue_wgmma(mma, sums, left, right, true);
}

/* Group-wide. Waits for this warp's part of all products but the latest PENDING. The other warps may still be
 * reading the tiles. */
template <int PENDING>
__device__ __forceinline__ void pl_wgmma_wait() {
    cute::warpgroup_wait<PENDING>();
}

#endif
