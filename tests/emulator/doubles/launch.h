/* launch.h: the double of kernel<<<...>>>(...). Logs and faults know it as cudaLaunchKernel. */
#pragma once

#include <cuda_runtime_api.h>

#include "tests/emulator/device/block.h"

PL_BEGIN_C

cudaError_t pl_emu_submit(const pl_emu_launch *launch, const void *parameters, cudaStream_t stream);

PL_END_C
