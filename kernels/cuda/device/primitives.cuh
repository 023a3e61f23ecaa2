/* primitives.cuh: all that the kernels need beyond ordinary CUDA C: inline PTX, launching, shared memory.
 * The emulated GPU supplies a twin of each. Older cards get variants of these, and the same kernels.
 *     __global__ void kernel(args a) { float *sums = PL_SHARED(float); ... }
 *     PL_LAUNCH(kernel, grid, threads, shared_bytes, stream, a);
 *
 * "Warp-wide" means that all 32 lanes make the call together. In layouts, g is lane / 4 and t is lane % 4,
 * and a register holds two adjacent 16-bit elements, the first in its low half. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <stdint.h>
#include <type_traits>

#include "common/tensor/dtype.h"

#ifdef PL_EMULATED
#include "tests/emulator/primitives.h"
#else

/* `kernel` is a __global__ function or a pointer to one, and `grid` and `block` are dim3 or integers.
 * A failure is left for cudaGetLastError. */
// clang-format off
#define PL_LAUNCH(kernel, grid, block, shared_bytes, stream, ...) \
    (kernel)<<<(grid), (block), (shared_bytes), (stream)>>>(__VA_ARGS__)
// clang-format on

/* With `early`, for code of sm_90 or later, the kernel may start once every block of the one before it has
 * called pl_release_next (programmatic dependent launch). Until it calls pl_await_inputs, which it must, it
 * may only read weights; and it may never take anything else through __ldg, which the compiler can move. */
template <typename... Parameters, typename... Arguments>
static inline void pl_launch_early(bool early, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                                   size_t shared_bytes, cudaStream_t stream, Arguments... arguments) {
    cudaLaunchAttribute overlap = {};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = block;
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream;
    config.attrs = &overlap;
    config.numAttrs = early ? 1U : 0U;
    (void)cudaLaunchKernelEx(&config, kernel, arguments...);
}

static __device__ __forceinline__ void pl_release_next() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

static __device__ __forceinline__ void pl_await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* The block's dynamic shared memory, aligned to 128 bytes. Kernels declare no other. */
extern __shared__ __align__(128) unsigned char pl_shared_memory[];
#define PL_SHARED(type) (reinterpret_cast<type *>(pl_shared_memory))

#include "kernels/cuda/device/volta.cuh"

static __device__ __forceinline__ uint32_t pl_shared_address(const void *shared) {
    return (uint32_t)__cvta_generic_to_shared(shared);
}

/* Warp-wide. c[16, 8] += a[16, 16] * b[16, 8], where T is __half or (from sm_80) __nv_bfloat16.
 *     a[0]: row g, columns 2t..     a[1]: row g + 8, columns 2t..
 *     a[2]: row g, columns 2t + 8.. a[3]: row g + 8, columns 2t + 8..
 *     b0: rows 2t.., column g       b1: rows 2t + 8.., column g
 *     c[0], c[1]: row g, columns 2t and 2t + 1; c[2], c[3]: the same of row g + 8 */
template <typename T>
__device__ __forceinline__ void pl_mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

template <>
__device__ __forceinline__ void pl_mma<__half>(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                               uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#elif __CUDA_ARCH__ < 750
    pl_volta_mma(c, a, b0, b1);
#else
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};\n"
                 "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

template <>
__device__ __forceinline__ void pl_mma<__nv_bfloat16>(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                                      uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    __trap(); /* opening the device refuses bfloat16 here */
#endif
}

/* Adds two pairs of 16-bit numbers. */
template <typename T>
__device__ __forceinline__ uint32_t pl_add_pairs(uint32_t a, uint32_t b);

template <>
__device__ __forceinline__ uint32_t pl_add_pairs<__half>(uint32_t a, uint32_t b) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

template <>
__device__ __forceinline__ uint32_t pl_add_pairs<__nv_bfloat16>(uint32_t a, uint32_t b) {
#if __CUDA_ARCH__ >= 800
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(0x3F803F80U), "r"(b));
#else
    __trap();
#endif
    return a;
}

/* a * b + c for pairs of 16-bit numbers, rounded once. Subnormal numbers count. */
template <typename T>
__device__ __forceinline__ uint32_t pl_fma_pairs(uint32_t a, uint32_t b, uint32_t c);

template <>
__device__ __forceinline__ uint32_t pl_fma_pairs<__half>(uint32_t a, uint32_t b, uint32_t c) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

template <>
__device__ __forceinline__ uint32_t pl_fma_pairs<__nv_bfloat16>(uint32_t a, uint32_t b, uint32_t c) {
#if __CUDA_ARCH__ >= 800
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
#else
    __trap();
#endif
    return a;
}

/* Bytes 2 * pair and 2 * pair + 1 of a word, each extended by its sign to 16 bits. */
static __device__ __forceinline__ uint32_t pl_extend_bytes(uint32_t word, uint32_t pair) {
    asm("prmt.b32 %0, %0, 0, %1;" : "+r"(word) : "r"(0x9180U + 0x2222U * pair));
    return word;
}

/* Warp-wide, from sm_89. As pl_mma, with a depth of 32 E4M3 numbers: a register holds four where it held two
 * 16-bit ones. */
static __device__ __forceinline__ void pl_mma_fp8(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                                  uint32_t b1) {
#if __CUDA_ARCH__ < 890
    __trap(); /* the plan has no fp8 products here */
#elif __CUDA_ARCH__ == 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
    asm volatile("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    /* Hopper has fp8 only in wgmma. Widening here, and not in ptxas, lets products share their operands. */
#pragma unroll
    for (int part = 0; part < 2; part++) {
        auto widen = [part](uint32_t word) {
            uint32_t pair;
            asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((uint16_t)(word >> 16 * part)));
            return pair;
        };
        pl_mma<__half>(c, {widen(a[0]), widen(a[1]), widen(a[2]), widen(a[3])}, widen(b0), widen(b1));
    }
#endif
}

/* Whether the card converts to and from fp8 in one instruction. */
static __device__ __forceinline__ bool pl_converts_fp8() {
#if __CUDA_ARCH__ >= 890
    return true;
#else
    return false;
#endif
}

/* Two E4M3 numbers, to the nearest and no further than the largest. The first is the low byte. */
static __device__ __forceinline__ uint32_t pl_pack_fp8(float low, float high) {
#if __CUDA_ARCH__ >= 890
    uint16_t pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return pl_f32_to_fp8(low) | (uint32_t)pl_f32_to_fp8(high) << 8;
#endif
}

/* Warp-wide (ldmatrix.x4). Loads four 8 x 8 matrices of 16-bit elements. Lane 8i + r names row r of matrix
 * i: 16 aligned bytes of shared memory. m[i] gets matrix i's row g, columns 2t and 2t + 1. */
static __device__ __forceinline__ void pl_load_matrices(uint32_t (&m)[4], const void *shared_row) {
#if __CUDA_ARCH__ < 750
    pl_volta_load_matrices(m, shared_row, false);
#else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(pl_shared_address(shared_row))
                 : "memory");
#endif
}

/* The same, but m[i] gets matrix i's rows 2t and 2t + 1, column g. */
static __device__ __forceinline__ void pl_load_matrices_transposed(uint32_t (&m)[4], const void *shared_row) {
#if __CUDA_ARCH__ < 750
    pl_volta_load_matrices(m, shared_row, true);
#else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(pl_shared_address(shared_row))
                 : "memory");
#endif
}

/* Reads 16 aligned bytes of weights, without keeping them in L1. This must not be a non-coherent load (`.nc`,
 * or __ldg): ptxas moves those past pl_await_inputs, and an early launch would then fetch nothing early. */
static __device__ __forceinline__ uint4 pl_load_streaming(const void *global) {
#if __CUDA_ARCH__ < 750
    return __ldg(static_cast<const uint4 *>(global));
#else
    uint4 v;
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(__cvta_generic_to_global(global)));
    return v;
#endif
}

/* Reads the scales, zeros or tables of quantised weights, which lanes share through L1. Where there are early
 * launches it is an ordinary load, for the same reason. */
template <typename V>
__device__ __forceinline__ V pl_load_cached(const V *global) {
#if __CUDA_ARCH__ < 900
    return __ldg(global);
#else
    __builtin_assume(__isGlobal(global));
    return *global;
#endif
}

/* Starts to copy 16 aligned bytes. Unless `wanted`, it writes zeros and does not read `global`. The bytes
 * land at any time from now (as on sm_75) until this thread's pl_copy_wait. Other threads may read them
 * after a barrier that follows the wait. */
static __device__ __forceinline__ void pl_copy_async(void *shared, const void *global, bool wanted) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :
                 : "r"(pl_shared_address(shared)), "l"(__cvta_generic_to_global(global)), "r"(wanted ? 16 : 0)
                 : "memory");
#else
    *static_cast<uint4 *>(shared) = wanted ? __ldg(static_cast<const uint4 *>(global)) : uint4{0, 0, 0, 0};
#endif
}

/* The same for 4, 8 or 16 aligned bytes. */
template <int BYTES>
__device__ __forceinline__ void pl_copy_some_async(void *shared, const void *global, bool wanted) {
    if constexpr (BYTES == 16) {
        pl_copy_async(shared, global, wanted);
    } else {
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;"
                     :
                     : "r"(pl_shared_address(shared)), "l"(__cvta_generic_to_global(global)), "n"(BYTES),
                       "r"(wanted ? BYTES : 0)
                     : "memory");
#else
        using word = std::conditional_t<BYTES == 8, uint2, uint32_t>;
        *static_cast<word *>(shared) = wanted ? __ldg(static_cast<const word *>(global)) : word{};
#endif
    }
}

/* The same for weights, which may be asked for before pl_await_inputs. */
template <int BYTES>
__device__ __forceinline__ void pl_copy_weights_async(void *shared, const void *global, bool wanted) {
    pl_copy_some_async<BYTES>(shared, global, wanted);
}

/* Closes a group, perhaps empty, of this thread's copies. */
static __device__ __forceinline__ void pl_copy_commit() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/* Waits for all of this thread's closed groups but the latest PENDING. */
template <int PENDING>
__device__ __forceinline__ void pl_copy_wait() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

/* Write and read 16 aligned bytes that another GPU reads or writes meanwhile. Each half arrives whole, since
 * PTX promises that of a vector's scalars, and these have 64 bits. */
static __device__ __forceinline__ void pl_post(uint4 *global, uint4 v) {
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(__cvta_generic_to_global(global)), "l"((uint64_t)v.y << 32 | v.x),
                   "l"((uint64_t)v.w << 32 | v.z)
                 : "memory");
}

static __device__ __forceinline__ uint4 pl_peek(const uint4 *global) {
    uint64_t low, high;
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(low), "=l"(high)
                 : "l"(__cvta_generic_to_global(global))
                 : "memory");
    return {(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)};
}

/* Between two looks at what another GPU is to write: whether there is time for one more. `since_ns` starts at
 * 0. */
static __device__ __forceinline__ bool pl_keep_waiting(uint64_t &since_ns, uint64_t patience_ns) {
    uint64_t now_ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_ns));
    if (since_ns == 0 || now_ns < since_ns) since_ns = now_ns;
    return now_ns - since_ns < patience_ns;
}

/* Hides a value's origin, so that it stays in a register. The compiler would rather work out every address
 * afresh in each trip of a loop, which can cost as many instructions as the loop's products do. */
template <typename V>
__device__ __forceinline__ V pl_held(V value) {
    if constexpr (sizeof(V) == 8) {
        asm volatile("" : "+l"(value));
    } else {
        asm volatile("" : "+r"(value));
    }
    return value;
}

/* Warp-wide. The same for a place in shared memory on which the lanes agree. Hopper would otherwise read the
 * memory's start from a special register each time. */
static __device__ __forceinline__ char *pl_held_shared(char *shared) {
    return static_cast<char *>(
        __cvta_shared_to_generic(__shfl_sync(UINT32_MAX, pl_shared_address(shared), 0)));
}

/* To 1 ulp in one instruction. A subnormal number counts as 0. */
static __device__ __forceinline__ float pl_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* 2 to the power x, to 2 ulp in one instruction. Exactly 1 at 0. Results below 2^-126 become 0. */
static __device__ __forceinline__ float pl_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

#endif
