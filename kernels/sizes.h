/* sizes.h: how much memory each back end needs for a shard. Plain arithmetic with no device behind it,
 * so that the coordinator can plan without linking CUDA. Results saturate at SIZE_MAX. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/device.h"
#include "common/tensor/codes.h"

PL_BEGIN_C

/* A matrix's rows and columns are multiples of this; the loader pads with zeros. */
#define PL_MATRIX_UNIT 16

/* Where fp8 products are used, it is above this many rows: below, repacking would cost more than they
 * save. */
#define PL_FP8_PRODUCT_ROWS 256

/* One rank's work, as far as kernels care. A rank may have no heads, MLP columns or vocabulary. */
typedef struct {
    pl_device_kind device;
    pl_dtype dtype;    /* of matrices: PL_BF16, PL_F16, or on the CPU PL_F32 */
    pl_dtype kv_dtype; /* dtype, or PL_INT8 */
    uint32_t ranks;
    uint32_t threads; /* CPU only */
    pl_gpu_features gpu;

    uint32_t layers;
    uint32_t hidden;
    uint32_t heads;       /* a multiple of kv_heads; head h reads KV head h / (heads / kv_heads) */
    uint32_t kv_heads;    /* 0 only if heads is */
    uint32_t head_stride; /* from pl_head_stride */
    uint32_t mlp_width;   /* of the activation; padded */
    uint32_t experts, experts_used;
    uint32_t expert_width; /* like mlp_width; experts are gated */
    bool reorders;         /* some quantised matrix takes its inputs in an order of its own */
    bool gated;            /* the up matrix has 2 * mlp_width rows */

    uint32_t vocab;        /* over all ranks */
    uint32_t vocab_stride; /* padded; rank r has the tokens from r * vocab_stride that are below vocab */
    uint32_t vocab_first;
    uint32_t vocab_count;

    uint32_t max_rows;  /* in a step */
    uint32_t max_spans; /* in a step; at most max_rows */
} pl_shape;

/* A head is padded with zeros to a size that kernels exist for. 0: it is too large. */
static inline uint32_t pl_head_stride(uint32_t head_size) {
    static const uint32_t strides[] = {16, 32, 64, 80, 96, 128, 256};
    for (size_t i = 0; i < PL_COUNT(strides); i++)
        if (head_size <= strides[i]) return strides[i];
    return 0;
}

/* The type of what passes between operations. The residual and the logits are always PL_F32. */
static inline pl_dtype pl_activation_dtype(const pl_shape *s) {
    return s->device == PL_CPU ? PL_F32 : s->dtype;
}

typedef struct {
    size_t (*matrix_bytes)(pl_dtype dtype, uint32_t rows, uint32_t cols);
    size_t (*page_bytes)(const pl_shape *s); /* K and V of one page in one layer, over the rank's KV heads */
    /* Operations' private memory. It depends on neither the context length nor the number of pages. */
    size_t (*scratch_bytes)(const pl_shape *s);
    /* Host memory that all ranks share for collectives. It depends only on what all ranks agree on:
     * ranks, hidden, vocab, vocab_stride, max_rows and max_spans. */
    size_t (*link_bytes)(const pl_shape *s);
} pl_sizes;

extern const pl_sizes pl_cpu_sizes;  /* cpu/sizes.c */
extern const pl_sizes pl_cuda_sizes; /* cuda/sizes.c */

static inline const pl_sizes *pl_sizes_of(pl_device_kind device) {
    return device == PL_CPU ? &pl_cpu_sizes : &pl_cuda_sizes;
}

/* Some rows of a matrix, from a multiple of PL_MATRIX_UNIT. */
static inline pl_matrix pl_matrix_rows(pl_matrix m, uint32_t first, uint32_t count) {
    m.data = m.coding.bits ? pl_code_panel(&m, first)
                           : (char *)m.data + (size_t)first * m.cols * pl_dtype_bytes(m.dtype);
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

/* A layer's matrices as the kernels see them. */
static inline uint32_t pl_query_width(const pl_shape *s) {
    return s->heads * s->head_stride;
}

static inline uint32_t pl_qkv_width(const pl_shape *s) {
    return (s->heads + 2 * s->kv_heads) * s->head_stride;
}

static inline uint32_t pl_up_width(const pl_shape *s) {
    return s->gated ? 2 * s->mlp_width : s->mlp_width;
}

static inline uint32_t pl_widest_input(const pl_shape *s) {
    return PL_MAX(PL_MAX(s->hidden, s->mlp_width), PL_MAX(s->expert_width, pl_query_width(s)));
}

PL_END_C
