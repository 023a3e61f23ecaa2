/* driver.h: what the driver says of the visible GPUs, and its errors in words that a user can act on. */
#pragma once

#include <cuda_runtime_api.h>

#include "common/base/device.h"
#include "common/base/status.h"

/* Neither creates a context. */
bool pl_cuda_list(pl_device_info *infos, uint32_t capacity, uint32_t *count, pl_status *st);
bool pl_cuda_describe(uint32_t ordinal, pl_device_info *info, pl_status *st);

/* True for cudaSuccess. `doing` completes "while ...". It clears the runtime's note of the error, so that a
 * failure which the caller survives is not taken for that of a later launch. */
bool pl_cuda_check(cudaError_t error, const char *doing, pl_status *st);
bool pl_cuda_check_launches(pl_status *st); /* those since the last check */
