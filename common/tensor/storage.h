/* storage.h: how a checkpoint stores a matrix. Each of its arrays is a grid of elements, and an element
 * stands for a rectangle of the matrix: one weight, several packed codes, a block, or a group's scale. */
#pragma once

#include <stdbool.h>

#include "common/tensor/weights.h"

PL_BEGIN_C

/* A matrix's arrays may arrive in any order, but for its group ids, which come first. */
typedef enum {
    PL_VALUES, /* floating-point weights */
    PL_BLOCKS, /* GGUF's, with codes and factors together */
    PL_CODES,
    PL_SCALES,
    PL_ZEROS,
    PL_TENSOR_SCALES, /* what all of a tensor's scales are multiples of, which each row keeps a copy of */
    PL_GROUP_IDS,     /* int32: each column's group, where groups follow the order of activations */
    PL_PART_COUNT,
} pl_part;

typedef enum {
    PL_Q4_0,
    PL_Q4_1,
    PL_Q5_0,
    PL_Q5_1,
    PL_Q8_0,
    PL_Q2_K,
    PL_Q3_K,
    PL_Q4_K,
    PL_Q5_K,
    PL_Q6_K,
    PL_IQ4_NL,
    PL_IQ4_XS,
    PL_MXFP4_BLOCK,
} pl_block_kind;

/* Where a block has its scale, or its scales' base. Its shift, or the shifts' base, comes next. */
PL_INLINE uint32_t pl_block_scale_offset(pl_block_kind kind) {
    return kind == PL_Q2_K ? 80 : kind == PL_Q3_K ? 108 : kind == PL_Q6_K ? 208 : 0;
}

typedef struct {
    pl_part part;
    pl_dtype dtype;      /* of values and scales */
    pl_block_kind block; /* of blocks */
    uint32_t row_span, col_span, element_bytes;
    uint32_t row_period; /* unless it is 0, the grid starts afresh after so many of the matrix's rows */
    bool transposed;     /* the grid is stored column by column */
    bool divides;        /* the tensor's scale is a divisor */
    /* Codes and zeros are fields of an element, from its low bits up. */
    bool shuffled; /* as AWQ has them: the even ones first */
    uint8_t bits;
    uint8_t addend; /* modulo 2^bits: 128 makes int8 unsigned, and GPTQ stores zeros less 1 */
} pl_storage;

/* The grid's row for one of the matrix's. */
PL_INLINE uint32_t pl_grid_row_of(const pl_storage *s, uint32_t row) {
    if (!s->row_period) return row / s->row_span;
    return row / s->row_period * ((s->row_period - 1) / s->row_span + 1) + row % s->row_period / s->row_span;
}

PL_INLINE pl_storage pl_values_storage(pl_dtype dtype, bool transposed) {
    pl_storage s;
    memset(&s, 0, sizeof s); /* CUDA's C++17 reads this header too, and has no named initialisers */
    s.part = PL_VALUES;
    s.dtype = dtype;
    s.row_span = s.col_span = 1;
    s.element_bytes = dtype == PL_F32 ? 4U : dtype == PL_F16 || dtype == PL_BF16 ? 2U : 1U;
    s.transposed = transposed;
    return s;
}

/* Part of a stored array, and where it goes in a quantised matrix that was zeroed. `data` is the element that
 * holds (0, 0), and the array reaches at least `width` columns from there. Values are quantised on the way,
 * in two pieces: first the factors, of whole groups, and then the codes. */
typedef struct {
    const void *data;
    pl_storage storage;
    size_t row_stride, col_stride; /* in bytes, between elements */
    uint32_t width;
    bool factors; /* otherwise the piece is codes */
    uint32_t row, rows, first_row, row_step;
    /* Stored columns from `col` become inputs from `first_col`. For factors, `cols` and `first_col` count
     * groups. */
    uint32_t col, cols, first_col;
} pl_coded_piece;

PL_END_C
