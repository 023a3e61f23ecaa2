/* routing.h: the kernels around the experts' grouped products. launch.h has the rules for such calls. */
#pragma once

#include "kernels/cuda/launch.h"

PL_BEGIN_C

/* experts.cu. Sorting fills scratch.routing with the tiles of the product `grouped`, and mixing sums each
 * row's slots of scratch.work. */
cudaError_t pl_cuda_load_routing(pl_dtype dtype);
void pl_cuda_route(const pl_cuda_queue *q, uint32_t rows, const pl_experts_args *a);
void pl_cuda_sort_routes(const pl_cuda_queue *q, uint32_t rows, const pl_experts_args *a,
                         const pl_cuda_product *grouped);
void pl_cuda_mix(const pl_cuda_queue *q, uint32_t rows, const pl_experts_args *a);

PL_END_C
