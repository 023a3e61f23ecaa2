/* pipeline.cuh: a ring of stages in shared memory, which one warpgroup fills and others multiply. Each side
 * walks all of the stages in the same order, with a cursor of its own.
 *     pipeline.await_empty(at);                       pipeline.await_full(at);
 *     pl_copy_async(stages[at.stage], ...);           pl_fence_tiles();
 *     pipeline.fill_by_copies(at);                    ... stages[at.stage] ...
 *     at.advance();                                   pipeline.release(at);
 *                                                     at.advance(); */
#pragma once

#include "kernels/cuda/hopper/warpgroup.cuh"

constexpr uint32_t PL_HOPPER_SHARED_BYTES = 227 * 1024; /* the most that a block may have */

/* The first of a thread's two rows among those of all the consumers, which follow the producer's warpgroup.
 * The second is eight further. */
static __device__ __forceinline__ uint32_t pl_consumer_row() {
    return (pl_warp() - PL_WARPGROUP_WARPS) * 16 + pl_lane() / 4;
}

/* Warp-wide. One arrival, for all that the warp's lanes have done. */
static __device__ __forceinline__ void pl_warp_arrives(uint64_t *barrier) {
    __syncwarp();
    if (pl_lane() == 0) pl_mbarrier_arrive(barrier);
}

template <uint32_t STAGES>
struct pl_pipeline {
    uint64_t full[STAGES], empty[STAGES];

    struct cursor {
        uint32_t stage = 0, lap = 0; /* of the laps, only the parity is kept */

        __device__ __forceinline__ void advance() {
            if (++stage < STAGES) return;
            stage = 0;
            lap ^= 1;
        }
    };

    /* For one thread to call. Every one of the `writers` threads fills each stage, and every one of the
     * `readers` warps releases it. */
    __device__ __forceinline__ void init(uint32_t writers, uint32_t readers) {
        for (uint32_t stage = 0; stage < STAGES; stage++) {
            pl_mbarrier_init(&full[stage], writers);
            pl_mbarrier_init(&empty[stage], readers);
        }
    }

    /* The waits, and `release`, are warp-wide. */
    __device__ __forceinline__ void await_empty(cursor at) {
        pl_mbarrier_wait(&empty[at.stage], at.lap ^ 1);
    }
    __device__ __forceinline__ void fill_by_copies(cursor at) {
        pl_mbarrier_arrive_after_copies(&full[at.stage]);
    }
    __device__ __forceinline__ void fill_by_stores(cursor at) {
        pl_mbarrier_arrive(&full[at.stage]);
    }
    __device__ __forceinline__ void await_full(cursor at) {
        pl_mbarrier_wait(&full[at.stage], at.lap);
    }
    __device__ __forceinline__ void release(cursor at) {
        pl_warp_arrives(&empty[at.stage]);
    }
};

/* A thread must not end while its copies still owe an arrival. */
static __device__ __forceinline__ void pl_finish_copies() {
    pl_copy_commit();
    pl_copy_wait<0>();
}

/* What a launch asks for, so that pl_tile_memory has room for a V. */
template <typename V>
constexpr uint32_t pl_tile_memory_bytes() {
    static_assert(sizeof(V) + PL_TILE_ALIGNMENT <= PL_HOPPER_SHARED_BYTES);
    return sizeof(V) + PL_TILE_ALIGNMENT;
}

/* An instance of a kernel template. */
template <typename Arguments>
struct pl_hopper_kernel {
    void (*function)(Arguments);
    uint32_t shared_bytes;

    cudaError_t load() const {
        const void *kernel = reinterpret_cast<const void *>(function);
        cudaFuncAttributes attributes = {};
        cudaError_t error = cudaFuncGetAttributes(&attributes, kernel);
        if (error != cudaSuccess) return error;
        return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)shared_bytes);
    }
};
