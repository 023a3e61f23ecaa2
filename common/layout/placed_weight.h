/* placed_weight.h: what a row of the model's weights becomes on one rank: the matrix or vector that holds the
 * rank's part of it, and where in that its rows lie. */
#pragma once

#include "common/model/assignment.h"
#include "common/tensor/weights.h"
#include "kernels/sizes.h"

/* Weights that share a matrix have the same handle on it and on its bias. */
typedef struct {
    pl_matrix matrix; /* a vector has only `rows`; a stack is one tall matrix, expert after expert */
    float *vector;
    float *bias;
    void *host_matrix;            /* if it is offloaded */
    uint32_t first_row, row_step; /* within one expert's rows */
    bool leads;                   /* it is the first of those that share the matrix */
} pl_placed_weight;

/* The rows or columns from one of a weight's heads to the next. */
static inline uint32_t pl_item_stride(const pl_weight *w) {
    if (w->head_stride) return w->head_stride;
    return w->taps ? w->head_size : pl_head_stride(w->head_size);
}

/* Fills in the sizes and codings of a sublayer's weights in one layer, but gives them no memory. */
void pl_describe_weights(const pl_assignment *a, uint32_t layer, const pl_sublayer *s, pl_placed_weight *out);

/* Whether a quantised matrix finds each column's group in `group_ids`, because arithmetic may not give it. */
static inline bool pl_needs_group_ids(const pl_matrix *m) {
    return m->coding.bits && (m->group_shift == 0 || m->coding.reordered);
}

size_t pl_matrix_bytes(pl_device_kind device, const pl_matrix *m);

/* No matrix of the model has more columns on any rank, padding included. */
uint32_t pl_most_columns(const pl_model *m);
