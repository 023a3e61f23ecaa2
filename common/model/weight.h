/* weight.h: one row of a model's table of weights. The row is all that naming, checking, sharding, layout and
 * slicing know of a weight: none of them tests its role. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What a weight is for. A family's names, and the forward pass, find a weight by its role, which occurs at
 * most once in a layer. The order means nothing. */
typedef enum {
    PL_NO_ROLE,
    PL_EMBEDDING,
    PL_POSITIONS,
    PL_FINAL_NORM,
    PL_HEAD,

    PL_ATTENTION_NORM,
    PL_QUERY_NORM,
    PL_KEY_NORM,
    PL_QUERY,
    PL_KEY,
    PL_VALUE,
    PL_ATTENTION_OUT,
    PL_ATTENTION_POST_NORM,
    PL_KEY_SCALE,
    PL_VALUE_SCALE,
    PL_SINKS,
    PL_OUTPUT_GATE,

    /* A recurrent sublayer takes PL_ATTENTION_NORM as its input norm. */
    PL_RECURRENT_QUERY,
    PL_RECURRENT_KEY,
    PL_RECURRENT_VALUE,
    PL_RECURRENT_GATE,
    PL_STRENGTH,
    PL_STEP,
    PL_QUERY_TAPS,
    PL_KEY_TAPS,
    PL_VALUE_TAPS,
    PL_QUERY_TAP_BIAS,
    PL_KEY_TAP_BIAS,
    PL_VALUE_TAP_BIAS,
    PL_RATE,
    PL_STEP_BIAS,
    PL_SKIP,
    PL_RECURRENT_NORM,
    PL_RECURRENT_OUT,

    PL_MLP_NORM,
    PL_GATE,
    PL_UP,
    PL_DOWN,
    PL_MLP_POST_NORM,
    PL_MLP_BRANCH_NORM,
    PL_LAYER_SCALE,

    PL_SHARED_GATE,
    PL_SHARED_UP,
    PL_SHARED_DOWN,
    PL_SHARED_SHARE, /* the logit of the share of the shared experts' output that is kept */

    PL_EXPERTS_NORM,
    PL_EXPERTS_BRANCH_NORM,
    PL_ROUTER_NORM,
    PL_ROUTER,
    PL_CHOICE_BIAS,
    PL_EXPERT_SCALES,
    PL_TO_LATENT,
    PL_FROM_LATENT,
    PL_EXPERT_GATE,
    PL_EXPERT_UP,
    PL_EXPERT_DOWN,

    /* These name tensors in which a checkpoint has fused several weights. */
    PL_QKV,
    PL_KV_SCALE,
    PL_GATED_QUERY,
    PL_RECURRENT_IN,
    PL_STRENGTH_STEP,
    PL_TAPS,
    PL_TAP_BIAS,
    PL_GATE_UP,
    PL_SHARED_GATE_UP,
    PL_EXPERT_GATE_UP,

    PL_ROLE_COUNT,
} pl_role;

/* The dimensions of a sublayer that the ranks divide. A shard has a range of each. */
typedef enum {
    PL_NO_AXIS, /* has one item, which every rank holds */
    PL_HEADS_AXIS,
    PL_KV_HEADS_AXIS,
    PL_RECURRENT_HEADS_AXIS,
    PL_GROUPS_AXIS, /* of recurrent heads that share their queries and keys */
    PL_WIDTH_AXIS,  /* an MLP's columns, or each expert's */
    PL_EXPERTS_AXIS,
    PL_VOCAB_AXIS,
    PL_POSITIONS_AXIS,
    PL_AXES,
} pl_axis;

typedef enum {
    PL_COPIED,     /* whole, on each rank that has any of the axis */
    PL_BY_ROWS,    /* a rank computes its own outputs, so it has its own part of the bias */
    PL_BY_COLUMNS, /* a rank computes a partial sum, and the whole bias follows the all-reduce */
} pl_split;

/* Weights with one input share a matrix, so that one product serves them. */
typedef enum {
    PL_ALONE,
    PL_BELOW_PREVIOUS,   /* its rows follow those of the weight before it, if the two are quantised alike */
    PL_BETWEEN_PREVIOUS, /* its rows alternate with those of the weight before it, as up's do with gate's */
} pl_merge;

typedef struct {
    pl_role role;
    uint32_t rows, cols; /* outputs and inputs; a vector has no columns */
    bool has_bias;
    bool stacked; /* there is one for each item of the sublayer's PL_EXPERTS_AXIS */
    /* A checkpoint may instead have one tensor in this role, which holds the rows of all the consecutive
     * weights that name it. That tensor is so many like chunks, each with an equal part of every weight, and
     * this weight's part starts at row `fused_first` of each. */
    pl_role fused_role;
    uint32_t fused_chunks, fused_first;
    bool tied; /* it is the embedding's matrix, and has no tensor of its own */

    pl_split split;
    pl_axis axis;
    /* The rows, or the columns if those are split, come in heads of this size, which are padded to a size
     * that kernels exist for. With 0, each item of the axis is one row or column. */
    uint32_t head_size;
    uint32_t head_stride; /* that padded size, where it does not follow from `head_size` alone; or 0 */
    uint32_t taps; /* unless this is 0, each row of a vector is so many numbers, and `rows` counts those */
    /* So many pairs at the start of each head are stored as two halves, and are placed as neighbours.
     * Attention sees only dot products of Q and K, so an order that both share changes nothing. */
    uint32_t rotary_pairs;
    pl_merge merge;
    float addend;        /* is added to each of a vector's stored values, but not to its bias */
    bool full_precision; /* it stays in fp32, unless the checkpoint itself has quantised it */
    /* It is no parameter, but the scales that a checkpoint has calibrated for an fp8 cache, and only such a
     * cache gives it memory. The files may have one number for all of its rows. If they lack it, it is 0. */
    bool scales_cache;
} pl_weight;

static inline bool pl_is_vector(const pl_weight *w) {
    return w->cols == 0;
}
