/* cache.cuh: finding a slab in the KV cache, and its 8-bit form. layout.h describes a page. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/layout.h"

/* From the first page to a head's keys. Its values are one slab further. */
static __device__ __forceinline__ size_t pl_keys_offset(uint32_t page, uint32_t kv_head, uint32_t kv_heads,
                                                        uint32_t slab_bytes) {
    return ((size_t)page * kv_heads + kv_head) * 2 * slab_bytes;
}

/* From the start of an 8-bit slab to a token's scale. */
static __device__ __forceinline__ uint32_t pl_scale_offset(uint32_t head_stride, uint32_t slot) {
    return PL_PAGE_TOKENS * head_stride + slot * (uint32_t)sizeof(float);
}

static __device__ __forceinline__ uint2 pl_quantise(const pl_octet &o, float scale) {
    float inverse = scale > 1e-37F ? 1.0F / scale : 0.0F;
    uint32_t words[2] = {0, 0};
#pragma unroll
    for (int i = 0; i < 8; i++)
        words[i / 4] |= (((uint32_t)__float2int_rn(o.v[i] * inverse) + 128U) & 0xFFU) << (i % 4 * 8);
    return {words[0], words[1]};
}

static __device__ __forceinline__ pl_octet pl_dequantise(uint2 bytes, float scale) {
    pl_octet o;
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) o.v[i] = pl_byte_less(i < 4 ? bytes.x : bytes.y, i % 4, 128.0F) * scale;
    return o;
}
