/* routing.h: the kernels around the experts' grouped products. launch.h has the rules for such calls.
 *     pl_cuda_route(q, b, a, tiling);       // fills scratch.routing
 *     ... the products, which leave each slot's result in scratch.work ...
 *     pl_cuda_mix(q, rows, a); */
#pragma once

#include "kernels/cuda/launch.h"

PL_BEGIN_C

#define PL_CUDA_NO_SLOT UINT32_MAX /* in route_slots, for a row that only pads a recorded step */

typedef struct {
    uint32_t rows;  /* the most slots in a tile */
    uint32_t count; /* at least as many tiles as any routing needs */
} pl_cuda_tiling;

/* route.cu: chooses the routes unless they are given, and sorts them by expert into slots and tiles. A router
 * must name its inputs, in its own order if it is reordered. It spoils scratch.work. */
cudaError_t pl_cuda_load_route(pl_dtype dtype);
void pl_cuda_route(const pl_cuda_queue *q, const pl_batch *b, const pl_experts_args *a,
                   pl_cuda_tiling tiling);

/* mix.cu */
cudaError_t pl_cuda_load_mix(pl_dtype dtype);
void pl_cuda_mix(const pl_cuda_queue *q, uint32_t rows, const pl_experts_args *a);

PL_END_C
