/* chunk.h: what a slot of the staging ring holds: this header, then some lines of one of a tensor's arrays,
 * exactly as the file has them. A line is a row of the array's grid, or a column of it if that is
 * transposed. */
#pragma once

#include "common/base/size.h"
#include "common/model/assignment.h"
#include "common/tensor/storage.h"

typedef struct {
    pl_tensor tensor;
    pl_storage storage;
    uint32_t first_line;
    uint32_t line_count;  /* 0 ends the load */
    uint32_t data_offset; /* from the slot's start */
} pl_chunk;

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

static inline size_t pl_chunk_bytes(const pl_chunk *c) {
    return c->line_count * pl_line_bytes(&c->tensor, &c->storage);
}

/* A chunk starts at a multiple of this many lines. That matters only for values that are stored by columns.
 * If they are being quantised, they are cut between groups. Otherwise a cut must fall on a multiple of 16 in
 * every rank's matrix, and where heads are padded, only their starts do. */
static inline uint32_t pl_chunk_granule(const pl_settings *settings, const pl_tensor *t,
                                        const pl_storage *s) {
    if (!s->transposed || s->part != PL_VALUES) return 1;
    pl_coding coding = pl_coding_of(&settings->codings, t->layer, t->weight);
    if (coding.bits) return coding.group;
    const pl_weight *w = &settings->model.weights[t->weight];
    return w->split == PL_BY_COLUMNS && w->head_size % 16 != 0 ? w->head_size : 16;
}
