/* weights.h: handles on weights in a rank's block, which the layout carves and the kernels read. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/tensor/dtype.h"

/* Which factors a group of codes has (codes.h). */
typedef enum {
    PL_CENTRED,        /* a scale; the zero is the middle code, unless there is a table */
    PL_ZEROED,         /* a scale and a zero */
    PL_SHIFTED,        /* a scale and a shift */
    PL_NESTED,         /* centred, with the scale as an 8-bit multiple of a base */
    PL_NESTED_SHIFTED, /* shifted, with both as such multiples */
    PL_NESTED_NIBBLES, /* the same, with the two multiples in one byte: Q2_K */
    PL_ROW_SCALED,     /* centred, with the scale as a multiple of the row's own, which is fp32: NVFP4 */
    PL_FLOAT8,         /* a scale; the codes are E4M3 numbers */
} pl_code_form;

/* What 4-bit codes stand for, where that is not themselves. */
typedef enum {
    PL_NO_TABLE,
    PL_E2M1_TABLE, /* the 4-bit floats of MXFP4 and NVFP4 */
    PL_IQ4_TABLE,  /* the uneven steps of IQ4_NL and IQ4_XS */
} pl_code_table;

/* How a matrix is quantised. All zeros mean that it is dense. It has no padding, so memcmp works. */
typedef struct {
    uint8_t bits;        /* 2 to 6, or 8 */
    uint8_t form;        /* pl_code_form */
    uint8_t table;       /* pl_code_table */
    uint8_t scale_dtype; /* pl_dtype; in the nested forms, that of the bases */
    uint32_t reordered;  /* a group's columns are anywhere in the row: GPTQ's act-order */
    uint32_t group;      /* columns */
} pl_coding;

/* Logically [rows, cols], one row for each output. A dense one's order in memory is the back end's own. All
 * zero bytes mean all zeros. With no rows or no columns, `data` is NULL. */
typedef struct {
    void *data;
    pl_dtype dtype; /* of a dense one */
    uint32_t rows, cols;

    /* The rest is for a quantised one. A rank has the factors of every group that it has a column of. */
    pl_coding coding;
    uint32_t first_group, groups;
    uint32_t phase, group_shift; /* give a column's group, unless the shift is 0 */
    uint16_t *group_ids;         /* [cols]: gives it then, or if reordered; ascending */
    uint32_t *order;             /* [cols] if reordered: the input that each column multiplies */
    uint32_t extras_offset, bases_offset, codes_offset, panel_bytes;
    /* A GPU keeps PL_FLOAT8 codes row by row, and not in panels. */
    bool row_major;
    size_t scales_offset; /* in bytes from `data`, to [groups, scale_stride] */
    uint32_t scale_stride;
} pl_matrix;

typedef struct {
    pl_matrix matrix;
    float *bias; /* [rows], or NULL */
} pl_linear;

typedef struct {
    float *gain; /* [hidden] */
    float *bias; /* [hidden], or NULL */
} pl_norm;

/* One sublayer's KV cache: pages of pl_sizes.page_bytes each, in the back end's own order within a page.
 * Slots that no row has written hold anything, NaN included. */
typedef struct {
    void *pages;
    uint32_t page_count;
    uint32_t pool; /* whose rows and page tables in the step number those pages */
} pl_kv;
