/* volta.cuh: the matrix primitives for the V100, which has neither ldmatrix nor their shape of mma. They
 * keep the layouts that primitives.cuh describes, in ordinary CUDA C, so the emulator runs them as they are.
 * Products of many rows do not come here: cuBLASLt runs those on the tensor cores. */
#pragma once

#include <cuda_fp16.h>
#include <stdint.h>
#include <string.h>

static __device__ __forceinline__ float2 pl_volta_pair_from(uint32_t pair, uint32_t lane) {
    uint32_t bits = __shfl_sync(UINT32_MAX, pair, (int)lane);
    return make_float2(__half2float(__ushort_as_half((unsigned short)bits)),
                       __half2float(__ushort_as_half((unsigned short)(bits >> 16))));
}

static __device__ __forceinline__ void pl_volta_mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                                    uint32_t b1) {
    uint32_t g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
#pragma unroll 1 /* or the shuffles are hoisted, and their results spill */
    for (uint32_t k = 0; k < 4; k++) {
        for (uint32_t part = 0; part < 2; part++) {
            float2 rows[2], columns[2];
            for (uint32_t i = 0; i < 2; i++) {
                rows[i] = pl_volta_pair_from(a[2 * part + i], 4 * g + k);
                columns[i] = pl_volta_pair_from(part ? b1 : b0, 4 * (2 * t + i) + k);
            }
            for (uint32_t i = 0; i < 4; i++)
                c[i] = fmaf(rows[i / 2].y, columns[i % 2].y, fmaf(rows[i / 2].x, columns[i % 2].x, c[i]));
        }
    }
}

static __device__ __forceinline__ void pl_volta_load_matrices(uint32_t (&m)[4], const void *shared_row,
                                                              bool transposed) {
    uint32_t g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const uint16_t *shared = PL_SHARED(uint16_t);
    uint32_t own_row = (uint32_t)(static_cast<const uint16_t *>(shared_row) - shared);
    auto row = [&](uint32_t lane) { return shared + __shfl_sync(UINT32_MAX, own_row, (int)lane); };
    __syncwarp();
    for (uint32_t i = 0; i < 4; i++) {
        if (transposed) {
            uint32_t low = row(8 * i + 2 * t)[g], high = row(8 * i + 2 * t + 1)[g];
            m[i] = low | high << 16;
        } else {
            memcpy(&m[i], __builtin_assume_aligned(row(8 * i + g) + 2 * t, sizeof m[i]), sizeof m[i]);
        }
    }
    __syncwarp(); /* as after ldmatrix, every lane has read before any goes on to overwrite */
}
