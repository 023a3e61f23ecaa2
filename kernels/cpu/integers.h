/* integers.h: products with a quantised matrix in integer arithmetic, of which each instruction set has its
 * own build. A row of inputs is rounded to 8 bits in runs of 16 or 32 columns, each within one of the
 * matrix's groups and with a scale of its own. A run's integer sum is exact, and runs are added in order, so
 * a row's bits depend on nothing but the row. */
#pragma once

#include "kernels/cpu/runs.h"

#define PL_RUN_COLS 32 /* the most */

typedef struct {
    int8_t codes[PL_RUN_COLS];
    float scale;
    float total; /* of the rounded inputs; if all groups have one zero, times minus that */
} pl_rounded_run;

typedef struct {
    /* Rounds the inputs that these columns of the matrix multiply. Their runs are stored `stride` apart. */
    void (*round)(pl_rounded_run *to, size_t stride, const float *row, const pl_matrix *m, uint32_t run_cols,
                  uint32_t first_col, uint32_t cols);
    void (*multiply)(const pl_run_block *b);
} pl_integers;
