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
#include "common/tensor/functions.h"

PL_BEGIN_C

/* A matrix's rows and columns are multiples of this; the loader pads with zeros. */
#define PL_MATRIX_UNIT 16

#define PL_MAX_SHAPES 8 /* of one kind of sublayer, on a device */
#define PL_MAX_PROJECTIONS 16

/* In these four, a rank may be left with no heads, or with a width of 0. */

typedef struct {
    uint32_t heads;        /* a multiple of kv_heads; head h reads KV head h / (heads / kv_heads) */
    uint32_t kv_heads;     /* 0 only if heads is */
    uint32_t head_stride;  /* of queries and keys, from pl_key_stride */
    uint32_t value_stride; /* of values and outputs, if those are shorter than keys; otherwise 0 */
    bool norms_across;     /* its norms span all ranks' heads, so `finish_qkv` takes the place of `qkv` */
    /* V has no rows of its own. It is K's head before its norm and rotation, in which the first of every
     * rotary pair comes before all the second ones. */
    bool keys_are_values;
} pl_attention_shape;

typedef struct {
    uint32_t width; /* of the activation; padded */
    bool gated;     /* the up matrix has 2 * width rows */
} pl_mlp_shape;

typedef struct {
    uint32_t count;
    uint32_t used;  /* by each row */
    uint32_t width; /* of one expert, which is an MLP */
    bool ungated;
    uint32_t latent; /* the size of the experts' inputs and outputs, if that is not the hidden size; or 0 */
} pl_experts_shape;

#define PL_MAX_STATE_SIZE 128 /* of a head's keys, and of its values */

/* Each head has a state of [key_size, value_size], and shares the queries and keys of its group. */
typedef struct {
    pl_recurrence rule;
    uint32_t heads, groups;
    uint32_t key_size, value_size; /* pl_head_stride leaves both as they are */
    /* Head h is in group h / (heads / groups), or if they are tiled in group (first_head + h) % groups. Only
     * the delta rule's heads may be tiled, and their number is then any. */
    bool tiled;
    uint32_t first_head;
} pl_recurrent_shape;

/* A matrix for `project`, other than those that end attention and MLPs. */
typedef struct {
    uint32_t outputs, inputs;
} pl_projection_shape;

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
    pl_recurrent_shape recurrent[PL_MAX_SHAPES];
    pl_projection_shape projections[PL_MAX_PROJECTIONS];
    uint32_t attention_shapes, mlp_shapes, experts_shapes, recurrent_shapes, projection_shapes;
} pl_shape;

/* Each of these lists a shape if it is new. */
void pl_shape_add_attention(pl_shape *s, pl_attention_shape added);
void pl_shape_add_mlp(pl_shape *s, pl_mlp_shape added);
void pl_shape_add_experts(pl_shape *s, pl_experts_shape added);
void pl_shape_add_recurrent(pl_shape *s, pl_recurrent_shape added);
void pl_shape_add_projection(pl_shape *s, pl_projection_shape added);

/* The largest of each size over a device's shapes, for buffers that all of them use in turn. */
typedef struct {
    uint32_t heads, head_stride, query_width, qkv_width;
    uint32_t mlp_width, up_width;
    uint32_t experts, experts_used, expert_width, expert_size;
    uint32_t recurrent_width, channels;
    uint32_t projection_width; /* the outputs of one */
    uint32_t input_width;      /* of any product */
} pl_largest_sizes;

pl_largest_sizes pl_largest_sizes_of(const pl_shape *s);

/* A head is padded with zeros to a size that kernels exist for. The result is 0 if it is too large. */
static inline uint32_t pl_head_stride(uint32_t head_size) {
    static const uint32_t strides[] = {16, 32, 64, 80, 96, 128, 256, 512};
    for (size_t i = 0; i < PL_COUNT(strides); i++)
        if (head_size <= strides[i]) return strides[i];
    return 0;
}

/* Only keys of the first size have kernels for shorter values, of the second. Others share their stride. */
#define PL_LONG_KEYS 192U
#define PL_SHORT_VALUES 128U
#define PL_MAX_HEAD_STRIDE 512U

static inline uint32_t pl_key_stride(uint32_t key_size, uint32_t value_size) {
    bool suits = key_size > PL_SHORT_VALUES && key_size <= PL_LONG_KEYS && value_size <= PL_SHORT_VALUES;
    return suits ? PL_LONG_KEYS : pl_head_stride(PL_MAX(key_size, value_size));
}

static inline uint32_t pl_stride_of_values(uint32_t key_stride) {
    return key_stride == PL_LONG_KEYS ? PL_SHORT_VALUES : key_stride;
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

PL_INLINE uint32_t pl_value_stride(const pl_attention_shape *s) {
    return s->value_stride ? s->value_stride : s->head_stride;
}

static inline uint32_t pl_attended_width(const pl_attention_shape *s) {
    return s->heads * pl_value_stride(s);
}

static inline bool pl_has_attention_kernels(const pl_attention_shape *s) {
    return s->head_stride == pl_key_stride(s->head_stride, pl_value_stride(s)) &&
           pl_value_stride(s) == pl_stride_of_values(s->head_stride);
}

/* The QKV product numbers its heads through: the queries, then the keys, then from here the values. */
PL_INLINE uint32_t pl_first_value_head(const pl_attention_shape *s) {
    return s->heads + s->kv_heads;
}

/* Where one of those heads starts among the product's outputs. */
PL_INLINE uint32_t pl_head_column(const pl_attention_shape *s, uint32_t head) {
    uint32_t long_heads = PL_MIN(head, pl_first_value_head(s));
    return long_heads * s->head_stride + (head - long_heads) * pl_value_stride(s);
}

typedef struct {
    uint32_t head, element;
} pl_head_element;

PL_INLINE pl_head_element pl_head_element_at(const pl_attention_shape *s, uint32_t column) {
    uint32_t values_column = pl_first_value_head(s) * s->head_stride;
    bool is_value = column >= values_column;
    uint32_t stride = is_value ? pl_value_stride(s) : s->head_stride;
    if (is_value) column -= values_column;
    pl_head_element at = {(is_value ? pl_first_value_head(s) : 0) + column / stride, column % stride};
    return at;
}

/* With `keys_are_values`, the element of the key that one of the value's is. */
PL_INLINE uint32_t pl_key_element_of_value(uint32_t element, uint32_t pairs) {
    return element < pairs ? 2 * element : element < 2 * pairs ? 2 * (element - pairs) + 1 : element;
}

static inline uint32_t pl_qkv_width(const pl_attention_shape *s) {
    return pl_head_column(s, pl_first_value_head(s) + (s->keys_are_values ? 0 : s->kv_heads));
}

static inline uint32_t pl_up_width(const pl_mlp_shape *s) {
    return s->gated ? 2 * s->width : s->width;
}

static inline uint32_t pl_expert_up_width(const pl_experts_shape *s) {
    return s->ungated ? s->width : 2 * s->width;
}

/* Of an expert's input, and of its output. */
static inline uint32_t pl_expert_size(const pl_experts_shape *s, uint32_t hidden) {
    return s->latent ? s->latent : hidden;
}

PL_INLINE uint32_t pl_group_of_head(const pl_recurrent_shape *s, uint32_t head) {
    return s->tiled ? (s->first_head + head) % s->groups : head / (s->heads / s->groups);
}

PL_INLINE uint32_t pl_recurrent_width(const pl_recurrent_shape *s) {
    return s->heads * s->value_size;
}

/* What passes the convolution: the queries, the keys and the values, in that order. */
PL_INLINE uint32_t pl_channels(const pl_recurrent_shape *s) {
    return 2 * s->groups * s->key_size + pl_recurrent_width(s);
}

/* One slot of one sublayer holds the heads' states and the convolution's last inputs, in fp32 and in the back
 * end's own order. */
PL_INLINE size_t pl_state_bytes(const pl_recurrent_shape *s) {
    return sizeof(float) *
           ((size_t)pl_recurrent_width(s) * s->key_size + (size_t)pl_channels(s) * (PL_CONVOLUTION_TAPS - 1));
}

PL_END_C
