/* candidates.h: how an operation asks who is to do a call. The baseline can do every call. The operation says
 * which candidates could too, and is told which to use.
 *     pl_cuda_site site = {.operation = PL_CUDA_PRODUCT, .rows = rows, .outputs = n, .depth = k};
 *     if (planned) pl_cuda_offer(&site, PL_CUDA_CUBLASLT, rows > 64);
 *     if (pl_cuda_choose(d, &site) == PL_CUDA_CUBLASLT) ...
 * A candidate changes only the speed and the order of sums. It never changes the precision or the plan. */
#pragma once

#include "common/choice/candidates.h"

static inline void pl_cuda_offer(pl_cuda_site *site, pl_cuda_candidate candidate, bool likeliest) {
    site->offered |= PL_CUDA_BIT(candidate);
    if (likeliest) site->likeliest = candidate;
}
