/* plans.h: tells cuBLASLt at start every product that it may be given, since it takes memory when it first
 * meets a shape. A product that has no plan is left to our own kernels. */
#pragma once

#include "kernels/cuda/host/device.h"

bool pl_cuda_plan_products(pl_device *d, pl_status *st);
