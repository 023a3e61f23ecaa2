/* dtype.h: number formats, and exact conversions between them that need no special instructions.
 * Narrowing rounds to nearest, ties to even, and keeps NaN and infinity. */
#pragma once

#include <stdbool.h>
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
    /* As types of KV these are symmetric, with one scale for each token's head. */
    PL_INT8,
    PL_E4M3,
    PL_E8M0, /* a power of two, which only scales weights */
} pl_dtype;

PL_INLINE bool pl_is_8_bit(pl_dtype dtype) {
    return dtype == PL_INT8 || dtype == PL_E4M3;
}

/* The scale of one token's head in an 8-bit cache, from its largest magnitude. A checkpoint's `calibrated`
 * scale (0 for none) is kept as long as it makes that a normal E4M3 number. So a head that calibration did
 * not foresee is neither clipped nor flushed to zero. */
PL_INLINE float pl_cache_scale(pl_dtype dtype, float largest, float calibrated) {
    if (dtype == PL_INT8) return largest / 127.0F;
    return largest >= calibrated * 0x1p-6F && largest <= calibrated * 448.0F ? calibrated : largest / 448.0F;
}

size_t pl_dtype_bytes(pl_dtype dtype);
const char *pl_dtype_name(pl_dtype dtype); /* as the flags spell it: "bfloat16" */

/* Element `index` of an array of PL_F32, PL_F16 or PL_BF16, which need not be aligned. */
float pl_dtype_load(const void *array, pl_dtype dtype, size_t index);
void pl_dtype_store(void *array, pl_dtype dtype, size_t index, float value);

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

PL_INLINE float pl_bf16_to_f32(uint16_t bits) {
    return pl_f32_from_bits((uint32_t)bits << 16);
}

PL_INLINE uint16_t pl_f32_to_bf16(float value) {
    uint32_t bits = pl_f32_bits(value);
    if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return (uint16_t)((bits >> 16) | 0x40U);
    return (uint16_t)((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

PL_INLINE float pl_f16_to_f32(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000U) << 16;
    uint32_t magnitude = bits & 0x7FFFU;
    if (magnitude >= 0x7C00U) return pl_f32_from_bits(sign | 0x7F800000U | (magnitude << 13));
    if (magnitude < 0x400U) return pl_f32_from_bits(sign | pl_f32_bits((float)magnitude * 0x1p-24F));
    return pl_f32_from_bits(sign | ((magnitude << 13) + ((127U - 15U) << 23)));
}

PL_INLINE uint16_t pl_f32_to_f16(float value) {
    uint32_t sign = (pl_f32_bits(value) >> 16) & 0x8000U;
    uint32_t magnitude = pl_f32_bits(value) & 0x7FFFFFFFU;
    if (magnitude > 0x7F800000U) return (uint16_t)(sign | 0x7E00U);
    if (magnitude >= 0x477FF000U) return (uint16_t)(sign | 0x7C00U); /* 65,520 rounds to infinity */
    if (magnitude < 0x38800000U) {
        /* Next to 0.5, floats are as far apart as subnormal halves, so the addition does the rounding. */
        return (uint16_t)(sign | (pl_f32_bits(pl_f32_from_bits(magnitude) + 0.5F) - pl_f32_bits(0.5F)));
    }
    magnitude += 0xFFFU + ((magnitude >> 13) & 1U);
    return (uint16_t)(sign | ((magnitude - ((127U - 15U) << 23)) >> 13));
}

/* E4M3, which has no infinity. Its NaN reads as 480: the loader refuses those. A subnormal is first read as
 * if it had a leading 1, which doubling and a subtraction then take away. For a normal value that correction
 * gives the larger number, so the minimum of the two is always right. */
PL_INLINE float pl_fp8_to_f32(uint32_t code) {
    float normal = pl_f32_from_bits(((code & 0x7FU) << 20) + (120U << 23));
    return pl_f32_from_bits(pl_f32_bits(PL_MIN(normal, normal + normal - 0x1p-6F)) | (code & 0x80U) << 24);
}

/* Saturates at the largest value, 448. */
PL_INLINE uint8_t pl_f32_to_fp8(float value) {
    uint32_t sign = pl_f32_bits(value) >> 24 & 0x80U;
    uint32_t magnitude = PL_MIN(pl_f32_bits(value) & 0x7FFFFFFFU, 0x43E00000U);
    if (magnitude < 0x3C800000U)
        return (uint8_t)(sign | (pl_f32_bits(pl_f32_from_bits(magnitude) + 0x1p14F) - pl_f32_bits(0x1p14F)));
    magnitude += 0x7FFFFU + (magnitude >> 20 & 1U);
    return (uint8_t)(sign | (magnitude - (120U << 23)) >> 20);
}

/* The least, 2^-127, reads as 0: tools give it to blocks of zeros, and a subnormal would slow a CPU down. The
 * NaN reads as infinity, and the loader refuses those. */
PL_INLINE float pl_e8m0_to_f32(uint32_t code) {
    return pl_f32_from_bits(code << 23);
}

PL_END_C
