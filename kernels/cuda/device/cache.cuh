/* cache.cuh: finding a slab in the KV cache, and its 8-bit forms. layout.h describes a page.
 *     const char *keys = pages + pl_keys_offset(page, kv_head, kv_heads, slab_bytes);
 *     uint4 eight = pl_read_cached<T>(keys, kv_dtype, head_stride, position % PL_PAGE_TOKENS, element); */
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

/* Eight elements of one token's key or value, from `element` on, in the model's type. `slab` is of any cache
 * type. A slot that no row has written may give NaN. */
template <typename T>
__device__ __forceinline__ uint4 pl_read_cached(const char *slab, pl_dtype kv_dtype, uint32_t head_stride,
                                                uint32_t slot, uint32_t element) {
    uint32_t octet = (slot * head_stride + element) / 8;
    if (!pl_is_8_bit(kv_dtype)) return reinterpret_cast<const uint4 *>(slab)[octet];
    uint2 codes = reinterpret_cast<const uint2 *>(slab)[octet];
    float scale = *reinterpret_cast<const float *>(slab + pl_scale_offset(head_stride, slot));
    pl_octet o;
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) {
        uint32_t word = i < 4 ? codes.x : codes.y;
        o.v[i] = (kv_dtype == PL_E4M3 ? pl_fp8_in(word, i % 4) : pl_byte_less(word, i % 4, 128.0F)) * scale;
    }
    return pl_pack_octet<T>(o);
}
