/* layout.h: how the CPU back end divides its scratch memory, its KV pages and the ranks' shared memory.
 * sizes.c counts with the same functions that the back end carves with. Scratch keeps nothing from one
 * operation to the next. */
#pragma once

#include "common/base/wait.h"
#include "common/step/batch.h"
#include "kernels/sizes.h"

#define PL_PRODUCT_SLAB 32768   /* floats in the widened weights that a thread works on */
#define PL_PRODUCT_SUMS 32768   /* floats in the block of sums that a thread works on */
#define PL_SEGMENT_TOKENS 256   /* attention takes a context in segments of this length */
#define PL_ATTENTION_QUERIES 96 /* that share one pass over a KV head; at least one row's do */
#define PL_WAVE_SEGMENTS 64     /* that threads may work on apart, before they are merged */
#define PL_SCORE_TILE 2048      /* tokens whose logits exist at once in scoring */
#define PL_SAMPLER_SLOTS 16     /* samplers that run at once */

/* One KV head's part of a page. Keys are a panel with a lane for each token. Values are a chunk for every 16
 * dimensions, with a column for each token. In 8 bits, the keys' and the values' scales follow. */
typedef struct {
    size_t values_offset;
    size_t scales_offset; /* float [2, PL_PAGE_TOKENS] */
    size_t head_bytes;
    size_t page_bytes;
} pl_page_layout;

pl_page_layout pl_page_layout_of(pl_dtype kv_dtype, const pl_attention_shape *s);

/* The ranks' shared memory is this header, then two slots for each rank. */
typedef struct {
    pl_counter arrivals; /* of a rank at a barrier */
    pl_counter barriers; /* that all ranks have reached */
} pl_cpu_comm_header;

size_t pl_cpu_comm_slot_bytes(const pl_shape *s);

/* Attention over part of a context, for one query, is this many floats: the weighted sum of values, then a
 * pl_softmax. */
static inline size_t pl_partial_floats(const pl_attention_shape *s) {
    return (size_t)pl_value_stride(s) + 16;
}

/* Consecutive rows of a span, which attend together. */
typedef struct {
    const uint32_t *pages;
    uint32_t first_row, rows;
    uint32_t first_position;
    uint32_t segment; /* the first to attend to; where threads share out one row's context, the only one */
} pl_attention_piece;

/* What is known of a row's logits, after any part of the vocabulary. */
typedef struct {
    double total;  /* of exp(logit - largest) */
    float largest; /* NaN once a logit was NaN or +infinity */
    uint32_t likelier;
    uint32_t top_count;
    int32_t top_tokens[PL_MAX_LOGPROBS];
    float top_logits[PL_MAX_LOGPROBS];
} pl_summary;

/* The offsets in bytes of a thread's own buffers for attention. Its products' sums use the same memory. */
typedef struct {
    size_t queries;   /* packed [queries, head_stride] */
    size_t running;   /* [queries] partials */
    size_t fresh;     /* [PL_TILE_ROWS] partials */
    size_t scores;    /* [PL_TILE_ROWS, PL_SEGMENT_TOKENS] */
    size_t weights;   /* the same, packed */
    size_t last_page; /* a head's values */
    size_t bytes;     /* of them all */
} pl_attention_buffers;

pl_attention_buffers pl_attention_buffers_of(const pl_attention_shape *s);

typedef struct {
    char *of_threads; /* [threads, thread_bytes]: each thread's own */
    size_t thread_bytes;

    float *packed;       /* a product's inputs */
    uint32_t *head_rows; /* [max_rows] those that the output head runs on */

    float *routing;        /* [max_rows, experts, padded]: the router's logits */
    uint32_t *expert_ends; /* [experts]: where each one's routes end in the next two */
    uint32_t *expert_rows; /* [max_rows * experts_used]: the routes' rows, sorted by expert */
    float *expert_weights; /* their weights */
    float *expert_outputs; /* [max_rows, expert_width]: the activations of a wave of experts */

    pl_attention_piece *pieces; /* [max_rows] */
    float *wave;                /* [PL_WAVE_SEGMENTS + 1, heads] partials; the last is the running one */

    float *convolved; /* [2, groups, max_rows, key_size]: a recurrence's queries and keys */

    uint32_t sampler_slots;
    float *candidate_logits;    /* [sampler_slots, vocab] */
    uint32_t *candidate_tokens; /* likewise */

    float *score_tile;     /* [max_rows, PL_SCORE_TILE or all of vocab_stride] */
    float *target_logits;  /* [max_rows] */
    pl_summary *summaries; /* [ranks, max_rows] */
} pl_cpu_scratch;

void pl_cpu_scratch_carve(pl_arena *a, const pl_shape *s, pl_cpu_scratch *scratch);
