/* reduce.h: the ways to sum the ranks' parts of a sublayer. operations.h has the operation itself. */
#pragma once

#include "kernels/cuda/host/device.h"

/* Collective. Tests the custom all-reduce, and runs every size of the other candidates' collectives once. */
bool pl_cuda_warm_reductions(pl_device *d);
