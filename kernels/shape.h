/* shape.h: the sizes of one rank's work, as far as kernels care.
 * Layers may differ, so each kind of sublayer has a small shape of its own, which an operation takes in its
 * arguments. The device's pl_shape holds what all operations share, and lists the shapes that they will be
 * given. A back end reads those lists only to size its scratch memory, to warm up, and to refuse what it
 * cannot run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/device.h"
#include "common/tensor/dtype.h"

PL_BEGIN_C

/* A matrix's rows and columns are multiples of this; the loader pads with zeros. */
#define PL_MATRIX_UNIT 16

#define PL_MAX_SHAPES 8 /* of one kind of sublayer, on a device */

/* In these three, a rank may be left with no heads, or with a width of 0. */

typedef struct {
    uint32_t heads;       /* a multiple of kv_heads; head h reads KV head h / (heads / kv_heads) */
    uint32_t kv_heads;    /* 0 only if heads is */
    uint32_t head_stride; /* from pl_head_stride */
} pl_attention_shape;

typedef struct {
    uint32_t width; /* of the activation; padded */
    bool gated;     /* the up matrix has 2 * width rows */
} pl_mlp_shape;

typedef struct {
    uint32_t count;
    uint32_t used;  /* by each row */
    uint32_t width; /* of one expert, which is a gated MLP */
} pl_experts_shape;

/* Which columns of a product's inputs share a scale, if they are rounded to fp8. */
typedef enum { PL_FP8_NEVER, PL_FP8_BY_ROW, PL_FP8_BY_BLOCK, PL_FP8_SCALINGS } pl_fp8_scaling;

typedef struct {
    pl_device_kind device;
    pl_dtype dtype;    /* of matrices: PL_BF16, PL_F16, or on the CPU PL_F32 */
    pl_dtype kv_dtype; /* dtype, PL_INT8 or PL_E4M3 */
    uint32_t ranks;
    uint32_t threads; /* CPU only */
    pl_gpu_features gpu;
    /* For checks. A product's depth is not shared out, so that a short one goes round a kernel's ring. */
    bool undivided;
    bool coded;    /* some matrix is quantised */
    bool reorders; /* some quantised matrix takes its inputs in an order of its own */
    /* A GPU starts sooner by not preparing for kinds of matrix that neither attention nor an MLP has. */
    bool all_layers_coded;
    bool unused_scalings[PL_FP8_SCALINGS];

    uint32_t hidden;
    uint32_t vocab;        /* over all ranks */
    uint32_t vocab_stride; /* padded; rank r has the tokens from r * vocab_stride that are below vocab */
    uint32_t vocab_first;
    uint32_t vocab_count; /* may be 0 */

    uint32_t max_rows;  /* in a step */
    uint32_t max_spans; /* in a step; at most max_rows */

    /* The distinct shapes. */
    pl_attention_shape attention[PL_MAX_SHAPES];
    pl_mlp_shape mlp[PL_MAX_SHAPES];
    pl_experts_shape experts[PL_MAX_SHAPES];
    uint32_t attention_shapes, mlp_shapes, experts_shapes;
} pl_shape;

/* Each of these lists a shape if it is new. */
void pl_shape_add_attention(pl_shape *s, pl_attention_shape added);
void pl_shape_add_mlp(pl_shape *s, pl_mlp_shape added);
void pl_shape_add_experts(pl_shape *s, pl_experts_shape added);

/* The largest of each size over a device's shapes, for buffers that all of them use in turn. */
typedef struct {
    uint32_t heads, head_stride, query_width, qkv_width;
    uint32_t mlp_width, up_width;
    uint32_t experts, experts_used, expert_width; /* among the shapes that have a width */
    uint32_t input_width;                         /* of any product */
} pl_largest_sizes;

pl_largest_sizes pl_largest_sizes_of(const pl_shape *s);

/* A head is padded with zeros to a size that kernels exist for. The result is 0 if it is too large. */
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

static inline uint32_t pl_heads_per_kv_head(const pl_attention_shape *s) {
    return s->kv_heads ? s->heads / s->kv_heads : 0;
}

static inline uint32_t pl_query_width(const pl_attention_shape *s) {
    return s->heads * s->head_stride;
}

static inline uint32_t pl_qkv_width(const pl_attention_shape *s) {
    return (s->heads + 2 * s->kv_heads) * s->head_stride;
}

static inline uint32_t pl_up_width(const pl_mlp_shape *s) {
    return s->gated ? 2 * s->width : s->width;
}

PL_END_C
