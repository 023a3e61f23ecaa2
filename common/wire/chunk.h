/* chunk.h: what a slot of the staging ring holds: this header, then some lines of one tensor, exactly as the
 * file has them. A line is a row as stored: a matrix's row, a transposed one's column, a vector's element. */
#pragma once

#include "common/base/dtype.h"
#include "common/model/model.h"

typedef struct {
    pl_tensor tensor;
    pl_dtype dtype;
    uint32_t first_line;
    uint32_t line_count;  /* 0 ends the load */
    uint32_t data_offset; /* from the slot's start */
} pl_chunk;

static inline uint32_t pl_tensor_lines(const pl_tensor *t) {
    return t->transposed ? t->cols : t->rows;
}

static inline size_t pl_line_bytes(const pl_tensor *t, pl_dtype dtype) {
    return (t->transposed ? t->rows : t->cols) * pl_dtype_bytes(dtype);
}

/* A chunk starts at a multiple of this many lines, so that a cut through columns lands on a multiple of 16
 * in every rank's matrix, where heads of other sizes are padded. */
static inline uint32_t pl_chunk_granule(const pl_model *m, const pl_tensor *t) {
    if (!t->transposed) return 1;
    return t->role == PL_ATTENTION_OUT && m->head_size % 16 != 0 ? m->head_size : 16;
}
