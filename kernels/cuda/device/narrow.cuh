/* narrow.cuh: rounds rows of activations to E4M3, in the kernel that makes them.
 *     if (n.to.codes) pl_narrow_held<T>(n.to, row, width, packed);   // a block has the row in registers
 *     if (!n.instead) out[...] = packed[i];
 * A group's scale is its largest magnitude over 448. Numbers first pass through the model's type T, so the
 * codes do not depend on which kernel made them. A NaN or an infinity reaches its group's scale. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/fp8.h"

constexpr uint32_t PL_FP8_BLOCK_LANES = PL_FP8_BLOCK / 8;

/* The largest magnitude of eight 16-bit numbers, as its bits. Those order as the magnitudes do, with NaN
 * above all, and pl_larger joins them. */
static __device__ __forceinline__ uint32_t pl_magnitude(const uint4 &packed) {
    const uint32_t pairs[4] = {packed.x, packed.y, packed.z, packed.w};
    uint32_t largest = 0;
#pragma unroll
    for (uint32_t pair : pairs) largest = max(largest, max(pair & 0x7FFFU, pair >> 16 & 0x7FFFU));
    return largest;
}

/* Stores the codes of a row's eight columns from `col`, given the magnitude of their whole group. The first
 * of the group stores its scale too. */
template <typename T>
__device__ __forceinline__ void pl_store_narrow(const pl_cuda_fp8_rows &to, uint32_t row, uint32_t width,
                                                uint32_t col, const uint4 &packed, uint32_t magnitude) {
    float largest = pl_unpack<T>(magnitude).x;
    float factor = largest > 1e-30F ? 448.0F / largest : 0.0F;
    pl_octet o = pl_unpack_octet<T>(packed);
    auto pair = [&](int i) { return pl_pack_fp8(o.v[i] * factor, o.v[i + 1] * factor); };
    *reinterpret_cast<uint2 *>(to.codes + ((size_t)row * width + col)) = {pair(0) | pair(2) << 16,
                                                                          pair(4) | pair(6) << 16};
    uint32_t group = col >> to.group_shift;
    if (col == group << to.group_shift)
        to.scales[(size_t)group * to.scale_stride + row] = largest * (1.0F / 448.0F);
}

/* Warp-wide, for scales by blocks. Each half of the warp has one block of one row, eight columns in a lane.
 * A lane whose `col` is not below `width` takes no part. */
template <typename T>
__device__ __forceinline__ void pl_narrow_block(const pl_cuda_fp8_rows &to, uint32_t row, uint32_t width,
                                                uint32_t col, const uint4 &packed) {
    uint32_t magnitude =
        pl_warp_reduce<PL_FP8_BLOCK_LANES>(col < width ? pl_magnitude(packed) : 0U, pl_larger{});
    if (col < width) pl_store_narrow<T>(to, row, width, col, packed, magnitude);
}

/* Block-wide, for either kind of scales. packed[n] has the columns from 8 * (n * blockDim.x + threadIdx.x),
 * and anything past the row's end. It takes the first PL_WARP words of shared memory. */
template <typename T, uint32_t HELD>
__device__ __forceinline__ void pl_narrow_held(const pl_cuda_fp8_rows &to, uint32_t row, uint32_t width,
                                               const uint4 (&packed)[HELD]) {
    auto column_of = [](uint32_t n) { return 8 * (n * blockDim.x + threadIdx.x); };
    if (pl_cuda_scales_blocks(&to)) {
#pragma unroll
        for (uint32_t n = 0; n < HELD; n++)
            if (8 * n * blockDim.x < width) pl_narrow_block<T>(to, row, width, column_of(n), packed[n]);
        return;
    }
    uint32_t magnitude = 0;
#pragma unroll
    for (uint32_t n = 0; n < HELD; n++)
        if (column_of(n) < width) magnitude = max(magnitude, pl_magnitude(packed[n]));
    magnitude = pl_block_reduce(magnitude, pl_larger{}, PL_SHARED(uint32_t));
#pragma unroll
    for (uint32_t n = 0; n < HELD; n++)
        if (column_of(n) < width) pl_store_narrow<T>(to, row, width, column_of(n), packed[n], magnitude);
}

/* Block-wide, for either kind of scales and a row of any width. `octet_at(col)` gives eight packed columns.
 * It is asked again for those that a thread cannot keep: beyond KEPT, with one scale in the row. It takes the
 * first PL_WARP words of shared memory. */
template <typename T, uint32_t KEPT, typename Source>
__device__ __forceinline__ void pl_narrow_row(const pl_cuda_fp8_rows &to, uint32_t row, uint32_t width,
                                              Source octet_at) {
    const uint32_t own = 8 * threadIdx.x, stride = 8 * blockDim.x;
    uint4 kept[KEPT];
#pragma unroll
    for (uint32_t n = 0; n < KEPT; n++)
        kept[n] = n * stride + own < width ? octet_at(n * stride + own) : uint4{0, 0, 0, 0};
    if (pl_cuda_scales_blocks(&to)) {
#pragma unroll
        for (uint32_t n = 0; n < KEPT; n++)
            if (n * stride < width) pl_narrow_block<T>(to, row, width, n * stride + own, kept[n]);
        for (uint32_t first = KEPT * stride; first < width; first += stride)
            pl_narrow_block<T>(to, row, width, first + own,
                               first + own < width ? octet_at(first + own) : uint4{0, 0, 0, 0});
        return;
    }
    uint32_t magnitude = 0;
#pragma unroll
    for (uint32_t n = 0; n < KEPT; n++) magnitude = max(magnitude, pl_magnitude(kept[n]));
    for (uint32_t col = KEPT * stride + own; col < width; col += stride)
        magnitude = max(magnitude, pl_magnitude(octet_at(col)));
    magnitude = pl_block_reduce(magnitude, pl_larger{}, PL_SHARED(uint32_t));
#pragma unroll
    for (uint32_t n = 0; n < KEPT; n++)
        if (n * stride + own < width)
            pl_store_narrow<T>(to, row, width, n * stride + own, kept[n], magnitude);
    for (uint32_t col = KEPT * stride + own; col < width; col += stride)
        pl_store_narrow<T>(to, row, width, col, octet_at(col), magnitude);
}
