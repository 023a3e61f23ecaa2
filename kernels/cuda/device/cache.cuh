/* cache.cuh: finding a slab in the KV cache, and rounding to its 8-bit forms. layout.h describes a page. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/layout.h"

/* From the first page to a head's keys. Its values are one slab further. */
static __device__ __forceinline__ size_t pl_keys_offset(uint32_t page, uint32_t kv_head, uint32_t kv_heads,
                                                        uint32_t head_bytes) {
    return ((size_t)page * kv_heads + kv_head) * head_bytes;
}

/* From the start of an 8-bit slab to a token's scale. */
static __device__ __forceinline__ uint32_t pl_scale_offset(uint32_t head_stride, uint32_t slot) {
    return PL_PAGE_TOKENS * head_stride + slot * (uint32_t)sizeof(float);
}

/* The codes of eight elements, none of which is beyond what `scale` can reach. */
static __device__ __forceinline__ uint2 pl_quantise(const pl_octet &o, float scale, pl_dtype kv_dtype) {
    float inverse = scale > 1e-37F ? 1.0F / scale : 0.0F;
    uint32_t words[2] = {0, 0};
    if (kv_dtype == PL_E4M3) {
#pragma unroll
        for (int i = 0; i < 8; i += 2)
            words[i / 4] |= pl_pack_fp8(o.v[i] * inverse, o.v[i + 1] * inverse) << (i % 4 * 8);
    } else {
#pragma unroll
        for (int i = 0; i < 8; i++)
            words[i / 4] |= (((uint32_t)__float2int_rn(o.v[i] * inverse) + 128U) & 0xFFU) << (i % 4 * 8);
    }
    return {words[0], words[1]};
}
