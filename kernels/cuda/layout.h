/* layout.h: how the CUDA back end arranges memory. It needs no CUDA header, since the planner links it.
 *
 * A dense or fp8 matrix is row-major, so that cuBLASLt and our own products read the same copy.
 * A KV page holds a slab of keys and then a slab of values for each KV head. A slab is [PL_PAGE_TOKENS,
 * its stride]. In 8 bits a float scale for each token follows it, and PL_INT8's bytes are offset by 128. */
#pragma once

#include "common/base/arena.h"
#include "common/step/batch.h"
#include "kernels/sizes.h"

PL_BEGIN_C

#define PL_CUDA_STREAMED_ROWS 16   /* the most in a product whose weights go straight to registers */
#define PL_CUDA_OWN_ROWS 32        /* dense products of more rows may go to cuBLASLt */
#define PL_CUDA_SLAB_ROWS 128      /* and so may quantised ones of more than this, through a decoded slab */
#define PL_CUDA_NO_PAGE UINT32_MAX /* of a row that only pads a recorded step */
#define PL_CUDA_MAX_SPLITS 128     /* blocks that share one row's context */
#define PL_CUDA_MAX_HIDDEN 18432   /* a norm keeps its row in one block's registers */
#define PL_CUDA_MAX_SPANS 65535    /* a grid's second dimension counts spans */
#define PL_CUDA_MAX_ROWS 1048576
#define PL_CUDA_MAX_EXPERTS 512      /* a warp ranks a row's in its registers */
#define PL_CUDA_MAX_EXPERTS_USED 32  /* a lane keeps each of a row's routes */
#define PL_CUDA_MAX_GROUPS 32        /* and the score of each group of experts */
#define PL_CUDA_ROUTED_AT_ONCE 512   /* up to this many rows, routing is one launch */
#define PL_CUDA_ROUTED_BLOCK_ROWS 16 /* whose experts one block chooses */

PL_INLINE uint32_t pl_cuda_slab_bytes(pl_dtype kv_dtype, uint32_t head_stride) {
    return PL_PAGE_TOKENS * (pl_is_8_bit(kv_dtype) ? head_stride + 4 : head_stride * 2);
}

PL_INLINE uint32_t pl_cuda_head_bytes(pl_dtype kv_dtype, uint32_t head_stride, uint32_t value_stride) {
    return pl_cuda_slab_bytes(kv_dtype, head_stride) + pl_cuda_slab_bytes(kv_dtype, value_stride);
}

/* What is known of one row's logits after part of the vocabulary. */
typedef struct {
    float max, sum;    /* the log-sum-exp is max + log(sum) */
    float chosen;      /* the logit of the token in question, or -infinity until it is met */
    uint32_t likelier; /* tokens with a larger one */
    float values[PL_MAX_LOGPROBS];
    int32_t tokens[PL_MAX_LOGPROBS];
} pl_cuda_tally;

/* Each of a row's experts gets a slot, and an expert's slots are consecutive. */
typedef struct {
    uint32_t expert, first_slot, slots; /* at most a product's tile of them; 0 in the spare ones at the end */
} pl_cuda_tile;

/* Rows of activations that are rounded to E4M3, as fp8 tensor cores take them. */
typedef struct {
    uint8_t *codes;        /* [rows, width]; NULL if there are none */
    float *scales;         /* [groups, scale_stride]: an element is its code times its group's scale */
    uint32_t group_shift;  /* a column's group is column >> group_shift: 7, or 31 for one scale in a row */
    uint32_t scale_stride; /* at least the rows */
} pl_cuda_fp8_rows;

/* Any routing fits, since the arrays are sized by the number of slots, and not by any one expert's share. */
typedef struct {
    uint32_t *route_slots;     /* [max_rows, experts_used] */
    uint32_t *slot_rows;       /* [slots] */
    uint32_t *first_slots;     /* [experts] */
    pl_cuda_tile *tiles;       /* [slots], of which a step has far fewer */
    float *shared_weights;     /* [max_rows] of the shared expert, if the router gates it */
    void *expanded;            /* [slots, expert_width] */
    pl_cuda_fp8_rows narrowed; /* room for the same in fp8, with any grouping */
} pl_cuda_routing;

typedef struct {
    /* Holds, for one operation at a time: a product before its epilogue, attention's partial results,
     * a router's logits, experts' outputs, samplers' adjusted logits, a tile of logits to score, or a piece
     * of a checkpoint. */
    void *work;
    size_t work_bytes;
    uint32_t partials;      /* of attention, each for one head of one row */
    uint32_t sampler_slots; /* samplers that run at once */
    uint32_t score_rows;    /* of a tile of logits */
    uint32_t score_tokens;

    void *blas; /* cuBLASLt's workspace, or the partial sums of a tiled product */
    size_t blas_bytes;
    void *slab; /* some of a quantised matrix's rows, decoded */
    size_t slab_bytes;
    uint32_t *arrivals; /* counters for blocks that share a result; all 0 between kernels */
    uint32_t arrival_count;
    pl_cuda_fp8_rows fp8; /* room for the inputs of one product, with any grouping */
    pl_cuda_routing routing;
    void *reordered;        /* [max_rows or slots, widest input], if the shape reorders */
    void *picked;           /* [max(max_spans, score_rows), hidden]: the rows that the head reads */
    float *target_logits;   /* [score_rows] */
    pl_cuda_tally *tallies; /* [ranks, score_rows] */
    uint64_t *bids;         /* [2, ranks, max_spans], on several ranks */
} pl_cuda_scratch;

void pl_cuda_carve_scratch(pl_arena *a, const pl_shape *s, pl_cuda_scratch *scratch);

/* The sizes of the matrices of attention, MLPs and other projections, for each of a device's shapes. */
typedef struct {
    uint32_t count;
    struct {
        uint32_t outputs, depth;
    } of[4 * PL_MAX_SHAPES + PL_MAX_PROJECTIONS];
} pl_cuda_layer_matrices;

pl_cuda_layer_matrices pl_cuda_list_layer_matrices(const pl_shape *s);

/* How many of a quantised matrix's rows are decoded and multiplied at once. */
uint32_t pl_cuda_slab_outputs(const pl_shape *s, uint32_t outputs, uint32_t depth);

/* The rows of the head's matrix. */
static inline uint32_t pl_cuda_head_width(const pl_shape *s) {
    return (s->vocab_count + PL_MATRIX_UNIT - 1) / PL_MATRIX_UNIT * PL_MATRIX_UNIT;
}

PL_END_C
