/* runs.h: the work of a kernel that multiplies a quantised matrix as it lies in memory. Such a kernel unpacks
 * a run of columns into registers, and passes all rows over it. A run lies within one of the matrix's groups.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/tensor/weights.h"

#define PL_RUN_ROWS 64     /* the most, whose sums leave room in the L1 cache */
#define PL_RUN_PANELS 4    /* the most */
#define PL_RUN_STRETCH 512 /* a product may pause at a multiple of this many columns, and keep its bits */

/* sums[r][16 p + lane] += the given columns of row r, times those of panel first_panel + p. */
typedef struct {
    const pl_matrix *matrix;
    uint32_t first_panel, panels;
    uint32_t first_col, cols, run_cols;
    const void *in; /* [runs, rows] */
    uint32_t rows;
    float *sums; /* with room for an even number of panels */
    size_t sums_stride;
    uintptr_t next; /* the first of the panels that the thread takes next, for prefetching */
    bool to_l1;     /* they are prefetched that far */
} pl_run_block;
