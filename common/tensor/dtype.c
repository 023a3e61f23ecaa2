#include "common/tensor/dtype.h"

#include "common/base/status.h"

static const struct {
    const char *name;
    size_t bytes;
} dtypes[] = {
    [PL_DTYPE_AUTO] = {"auto", 0}, [PL_F32] = {"float32", 4}, [PL_F16] = {"float16", 2},
    [PL_BF16] = {"bfloat16", 2},   [PL_INT8] = {"int8", 1},   [PL_E4M3] = {"fp8", 1},
    [PL_E8M0] = {"e8m0", 1},
};

size_t pl_dtype_bytes(pl_dtype dtype) {
    return dtypes[dtype].bytes;
}

const char *pl_dtype_name(pl_dtype dtype) {
    return dtypes[dtype].name;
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
