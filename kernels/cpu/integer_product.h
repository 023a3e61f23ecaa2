/* integer_product.h: the part of product.h for matrices that integers.h can multiply. */
#pragma once

#include "kernels/cpu/product.h"

/* The length of the matrix's runs. 0 if it is multiplied in floating point: it is dense or FP8, a group ends
 * inside a chunk, or the model runs in float32, which rounds nothing. */
uint32_t pl_run_cols(const pl_matrix *m);

pl_packed_inputs pl_round_inputs(pl_device *d, const float *from, const uint32_t *chosen, uint32_t rows,
                                 const pl_matrix *matrix, uint32_t run_cols);
void pl_multiply_integers(pl_device *d, const pl_packed_inputs *in, const pl_product *product);
float pl_multiply_one_in_integers(const pl_device *d, const float *row, const pl_matrix *m, uint32_t run_cols,
                                  uint32_t output);
