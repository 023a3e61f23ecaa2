/* weights.h: handles on weights in a rank's block, which the layout carves and the kernels read. */
#pragma once

#include <stdint.h>

#include "common/base/dtype.h"

/* Logically [rows, cols], one row for each output. The order in memory is the back end's own, but all
 * zero bytes mean all zeros. With no rows or no columns, `data` is NULL. */
typedef struct {
    void *data;
    pl_dtype dtype;
    uint32_t rows, cols;
} pl_matrix;

typedef struct {
    pl_matrix matrix;
    float *bias; /* [rows], or NULL */
} pl_linear;

typedef struct {
    float *gain; /* [hidden] */
    float *bias; /* [hidden], or NULL */
} pl_norm;

/* One layer's KV cache: pages of pl_sizes.page_bytes each, in the back end's own order within a page.
 * Slots that no row has written hold anything, NaN included. */
typedef struct {
    void *pages;
    uint32_t page_count;
} pl_kv;
