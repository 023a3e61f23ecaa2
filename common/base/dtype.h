/* dtype.h: number formats, and exact conversions between them that need no special instructions.
 * Narrowing rounds to nearest, ties to even, and keeps NaN and infinity. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/base/portable.h"

PL_BEGIN_C

typedef enum {
    PL_DTYPE_AUTO, /* in options only: not chosen yet */
    PL_F32,
    PL_F16,
    PL_BF16,
    PL_INT8, /* KV only: symmetric, with one scale for each token's head */
} pl_dtype;

size_t pl_dtype_bytes(pl_dtype dtype);
const char *pl_dtype_name(pl_dtype dtype); /* as PyTorch spells it: "bfloat16" */

/* Element `index` of an array of PL_F32, PL_F16 or PL_BF16, which need not be aligned. */
float pl_dtype_load(const void *array, pl_dtype dtype, size_t index);
void pl_dtype_store(void *array, pl_dtype dtype, size_t index, float value);

float pl_f16_to_f32(uint16_t half);
uint16_t pl_f32_to_f16(float value);

PL_INLINE uint32_t pl_f32_bits(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

PL_INLINE float pl_f32_from_bits(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PL_INLINE float pl_bf16_to_f32(uint16_t half) {
    return pl_f32_from_bits((uint32_t)half << 16);
}

PL_INLINE uint16_t pl_f32_to_bf16(float value) {
    uint32_t bits = pl_f32_bits(value);
    if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return (uint16_t)((bits >> 16) | 0x40U);
    return (uint16_t)((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

PL_END_C
