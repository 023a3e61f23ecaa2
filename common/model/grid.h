/* grid.h: the size of one of a tensor's stored arrays. A line is a row of the array's grid, or a column of it
 * if that is transposed. */
#pragma once

#include "common/base/size.h"
#include "common/model/tensor.h"
#include "common/tensor/storage.h"

static inline uint32_t pl_grid_rows(const pl_tensor *t, const pl_storage *s) {
    return pl_grid_row_of(s, t->rows - 1) + 1;
}

/* The first of the matrix's rows that a row of the grid stands for. */
static inline uint32_t pl_first_row_of(const pl_storage *s, uint32_t grid_row) {
    if (!s->row_period) return grid_row * s->row_span;
    uint32_t grid_period = pl_grid_row_of(s, s->row_period);
    return grid_row / grid_period * s->row_period + grid_row % grid_period * s->row_span;
}

static inline uint32_t pl_grid_cols(const pl_tensor *t, const pl_storage *s) {
    return (uint32_t)pl_ceil_div(t->cols, s->col_span);
}

static inline uint32_t pl_array_lines(const pl_tensor *t, const pl_storage *s) {
    return s->transposed ? pl_grid_cols(t, s) : pl_grid_rows(t, s);
}

static inline size_t pl_line_bytes(const pl_tensor *t, const pl_storage *s) {
    return (size_t)(s->transposed ? pl_grid_rows(t, s) : pl_grid_cols(t, s)) * s->element_bytes;
}
