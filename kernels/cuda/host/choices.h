/* choices.h: which candidate each call uses. candidates.h has a sample of use. */
#pragma once

#include "kernels/cuda/candidates.h"
#include "kernels/cuda/host/device.h"

/* The baseline, or one of those that are offered. It never waits, so a step that is being recorded may ask.
 */
pl_cuda_candidate pl_cuda_choose(pl_device *d, const pl_cuda_site *site);
