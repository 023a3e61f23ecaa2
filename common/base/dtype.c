#include "common/base/dtype.h"

#include "common/base/status.h"

static const struct {
    const char *name;
    size_t bytes;
} dtypes[] = {
    [PL_DTYPE_AUTO] = {"auto", 0}, [PL_F32] = {"float32", 4}, [PL_F16] = {"float16", 2},
    [PL_BF16] = {"bfloat16", 2},   [PL_INT8] = {"int8", 1},
};

size_t pl_dtype_bytes(pl_dtype dtype) {
    return dtypes[dtype].bytes;
}

const char *pl_dtype_name(pl_dtype dtype) {
    return dtypes[dtype].name;
}

float pl_f16_to_f32(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000U) << 16;
    uint32_t magnitude = half & 0x7FFFU;
    if (magnitude >= 0x7C00U) return pl_f32_from_bits(sign | 0x7F800000U | (magnitude << 13));
    if (magnitude < 0x400U) return pl_f32_from_bits(sign | pl_f32_bits((float)magnitude * 0x1p-24F));
    return pl_f32_from_bits(sign | ((magnitude << 13) + ((127U - 15U) << 23)));
}

uint16_t pl_f32_to_f16(float value) {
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

float pl_dtype_load(const void *array, pl_dtype dtype, size_t index) {
    if (dtype == PL_F32) {
        float value = 0;
        memcpy(&value, (const char *)array + index * sizeof value, sizeof value);
        return value;
    }
    PL_ASSERT(dtype == PL_F16 || dtype == PL_BF16);
    uint16_t half = 0;
    memcpy(&half, (const char *)array + index * sizeof half, sizeof half);
    return dtype == PL_F16 ? pl_f16_to_f32(half) : pl_bf16_to_f32(half);
}

void pl_dtype_store(void *array, pl_dtype dtype, size_t index, float value) {
    if (dtype == PL_F32) {
        memcpy((char *)array + index * sizeof value, &value, sizeof value);
        return;
    }
    PL_ASSERT(dtype == PL_F16 || dtype == PL_BF16);
    uint16_t half = dtype == PL_F16 ? pl_f32_to_f16(value) : pl_f32_to_bf16(value);
    memcpy((char *)array + index * sizeof half, &half, sizeof half);
}
