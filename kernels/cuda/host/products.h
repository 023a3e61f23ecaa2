/* products.h: gives each matrix product to cuBLASLt or to one of our kernels. products.c has the table.
 *     pl_cuda_multiply(d, &product, max_rows); */
#pragma once

#include "kernels/cuda/host/device.h"

/* Rounds a row count up to one that cuBLASLt and NCCL were warmed with: from 256 rows, by under an eighth. */
static inline uint32_t pl_cuda_bucket(uint32_t rows, uint32_t limit) {
    if (rows <= PL_CUDA_OWN_ROWS) return rows;
    uint64_t unit = 16;
    while (rows > 16 * unit) unit *= 2;
    return (uint32_t)PL_MIN((rows + unit - 1) / unit * unit, limit);
}

/* for (uint32_t rows = 1; rows != 0; rows = pl_cuda_next_bucket(rows, limit)) visits them all. */
static inline uint32_t pl_cuda_next_bucket(uint32_t rows, uint32_t limit) {
    return rows < limit ? pl_cuda_bucket(rows + 1, limit) : 0;
}

static inline pl_cuda_product pl_cuda_product_of(const void *in, uint32_t rows, const pl_linear *weights,
                                                 pl_cuda_epilogue epilogue, void *out, uint32_t out_stride) {
    return (pl_cuda_product){.in = in,
                             .weights = weights->matrix,
                             .bias = weights->bias,
                             .rows = rows,
                             .outputs = weights->matrix.rows,
                             .depth = weights->matrix.cols,
                             .epilogue = epilogue,
                             .out = out,
                             .out_stride = out_stride};
}

/* The product's `in` and `out` have room for row_limit rows. It may change the product. */
void pl_cuda_multiply(pl_device *d, pl_cuda_product *p, uint32_t row_limit);
/* If the matrix is reordered, this copies the inputs in its order, and points the product at the copy. */
void pl_cuda_reorder_inputs(const pl_cuda_queue *q, pl_cuda_product *p);
