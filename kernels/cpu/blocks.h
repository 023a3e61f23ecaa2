/* blocks.h: one thread's share of a product, and the two ways to multiply it. Only product.c calls them. */
#pragma once

#include "kernels/cpu/product.h"

typedef struct {
    const pl_device *d;
    const pl_packed_inputs *in;
    const pl_product *product;
    uint32_t first_row, rows; /* whole tiles */
    uint32_t first_output, outputs;
    float *sums; /* [rows, sums_stride], at the start of the thread's scratch memory */
    uint32_t sums_stride;
    uintptr_t next; /* the first of the panels that the thread takes next, for prefetching */
    bool to_l1;     /* they are prefetched that far */
} pl_block;

/* Hands some of the block's rows, counted from its first, to the epilogue. */
static inline void pl_finish_rows(const pl_block *b, uint32_t first, uint32_t rows) {
    const pl_product *p = b->product;
    for (uint32_t row = first; row < first + rows; row++) {
        float *sums = b->sums + (size_t)row * b->sums_stride;
        if (p->weights.bias) b->d->simd->add(sums, sums, p->weights.bias + b->first_output, b->outputs);
        p->epilogue(p->job, b->first_row + row, b->first_output, b->outputs, sums);
    }
}

/* run_product.c, for the quantised matrices that have runs. A block is one tile of rows. */

/* The length of the matrix's runs, or 0 if it has none: it is dense, a group ends inside a chunk, or the
 * model runs in float32, where a quantised matrix gives the bits that its decoded weights would. */
uint32_t pl_run_cols(const pl_matrix *m);
/* What the inputs of a matrix with runs are rounded to. */
pl_dtype pl_run_input_dtype(const pl_simd *simd, const pl_matrix *m);
void pl_multiply_runs(const pl_block *b);
float pl_multiply_one_by_runs(const pl_device *d, const float *row, const pl_matrix *m, uint32_t output);

/* slab_product.c, for all others. */

pl_dtype pl_slab_input_dtype(const pl_simd *simd, const pl_matrix *m);
uint32_t pl_slab_tile_rows(const pl_simd *simd, uint32_t rows);
void pl_multiply_slabs(const pl_block *b);
float pl_multiply_one_by_slabs(const pl_simd *simd, const float *row, const pl_matrix *m, uint32_t output);
