/* chooser.h: what the folder `choice`, which holds the trials of candidates, gives the back end. */
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/ops.h"

PL_BEGIN_C

extern const pl_chooser pl_cuda_chooser; /* as kernels/chooser.h describes */

/* Loads the kernels that only trials launch. */
cudaError_t pl_cuda_load_probes(pl_dtype dtype);

PL_END_C
