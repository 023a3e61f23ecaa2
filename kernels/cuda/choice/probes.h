/* probes.h: the kernels that trials use to make their data, to compare results, and to cool the cache. Each
 * call queues work and returns. */
#pragma once

#include "kernels/cuda/launch.h"

PL_BEGIN_C

/* What an operation has written: [rows, stride], of which `width` count. Both are multiples of 8. */
typedef struct {
    void *data;
    pl_dtype dtype;
    uint32_t rows, width, stride;
    float bound; /* on the length of the difference, as a share of the baseline's own, in any patch */
} pl_cuda_result;

/* It starts zeroed. */
typedef struct {
    uint32_t compared; /* nonzero if the baseline had any number but 0 */
    uint32_t wrong;    /* nonzero if a patch broke its bound. The rest then describes one that did. */
    uint32_t row, column;
    float share, bound;
} pl_cuda_verdict;

void pl_cuda_draw_matrix(const pl_cuda_queue *q, const pl_matrix *m, uint64_t seed);
/* Some experts get no row, and the others unequal shares. */
void pl_cuda_draw_routes(const pl_cuda_queue *q, uint32_t rows, const pl_experts_shape *shape,
                         pl_routed_expert *routes);

/* `baseline` is laid out as the result is. Wherever it is not finite, the result may hold anything. */
void pl_cuda_compare(const pl_cuda_queue *q, const pl_cuda_result *result, const void *baseline,
                     pl_cuda_verdict *verdict);

/* Reads `data` to push all else out of the L2 cache, and then keeps the card waiting for some 300 us. The
 * host queues what is to be timed meanwhile, so its own delays are not timed. */
void pl_cuda_cool(const pl_cuda_queue *q, void *data, size_t bytes);

PL_END_C
