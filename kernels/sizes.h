/* sizes.h: how much memory each back end needs for a shard. Plain arithmetic with no device behind it,
 * so that the coordinator can plan without linking CUDA. Results saturate at SIZE_MAX. */
#pragma once

#include "common/tensor/codes.h"
#include "kernels/shape.h"

PL_BEGIN_C

/* Up to this many rows a product waits for its weights alone, so rounding its inputs would gain nothing. */
#define PL_FP8_PRODUCT_ROWS 16

/* How inputs are rounded for a matrix, where they are: they are grouped as its own columns are. */
static inline pl_fp8_scaling pl_fp8_scaling_of(const pl_matrix *m) {
    if (!m->row_major || m->coding.reordered || m->coding.scale_dtype != PL_F32) return PL_FP8_NEVER;
    if (m->groups == 1) return PL_FP8_BY_ROW;
    return m->group_shift == PL_FP8_BLOCK_SHIFT && m->phase == 0 ? PL_FP8_BY_BLOCK : PL_FP8_NEVER;
}

typedef struct {
    size_t (*matrix_bytes)(pl_dtype dtype, uint32_t rows, uint32_t cols);
    /* K and V of one page in one sublayer, over the rank's KV heads. */
    size_t (*page_bytes)(pl_dtype kv_dtype, const pl_attention_shape *s);
    /* Operations' private memory. It depends on neither the context length nor the number of pages. */
    size_t (*scratch_bytes)(const pl_shape *s);
    /* Host memory that all ranks share for collectives. It depends only on what all ranks agree on:
     * ranks, hidden, vocab, vocab_stride, max_rows and max_spans. */
    size_t (*comm_bytes)(const pl_shape *s);
    /* Device memory that the back end takes for collectives when it opens, which is part of the reserve. It
     * is the same on all ranks. */
    size_t (*exchange_bytes)(const pl_shape *s);
} pl_sizes;

extern const pl_sizes pl_cpu_sizes;  /* cpu/sizes.c */
extern const pl_sizes pl_cuda_sizes; /* cuda/sizes.c */

static inline const pl_sizes *pl_sizes_of(pl_device_kind device) {
    return device == PL_CPU ? &pl_cpu_sizes : &pl_cuda_sizes;
}

/* Some rows of a matrix, from a multiple of PL_MATRIX_UNIT. */
static inline pl_matrix pl_matrix_rows(pl_matrix m, uint32_t first, uint32_t count) {
    if (m.row_major) {
        m.data = (char *)m.data + (size_t)first * m.cols;
        m.scales_offset -= (size_t)first * (m.cols - pl_scale_bytes(m.coding));
    } else {
        m.data = m.coding.bits ? pl_code_panel(&m, first)
                               : (char *)m.data + (size_t)first * m.cols * pl_dtype_bytes(m.dtype);
    }
    m.rows = count;
    return m;
}

/* Experts' matrices lie one after another in one tall matrix. If they are reordered, so do their tables. */
static inline pl_matrix pl_with_tables_of(pl_matrix experts, uint32_t expert) {
    if (!experts.order) return experts;
    experts.order += (size_t)expert * experts.cols;
    experts.group_ids += (size_t)expert * experts.cols;
    return experts;
}

PL_END_C
