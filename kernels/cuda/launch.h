/* launch.h: the kernels, as the back end's C code starts them. Each call queues work and returns; a failed
 * launch is left for cudaGetLastError. Callers pass no empty work.
 *
 * A launch's geometry and arguments depend only on shapes and the batch's header. Tokens, positions, page
 * tables and sampling options are read on the device, so a step can be captured as a graph. */
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/layout.h"
#include "kernels/cuda/ring.h"
#include "kernels/cuda/tuning.h"
#include "kernels/ops.h"

PL_BEGIN_C

typedef struct {
    pl_shape shape;
    cudaStream_t stream;
    uint32_t capability, multiprocessors;
    uint32_t shared_bytes; /* the most that a block may have */
    bool early;            /* a kernel may start before the one before it ends */
    pl_cuda_tuning tuning;
    pl_cuda_scratch scratch;
} pl_cuda_queue;

/* A rank's part of the embedding or the head. Kernels take this, since a whole pl_shape is large. */
typedef struct {
    uint32_t hidden, vocab_first, vocab_count;
} pl_cuda_vocab_shard;

static inline pl_cuda_vocab_shard pl_cuda_vocab_shard_of(const pl_shape *s) {
    pl_cuda_vocab_shard shard = {s->hidden, s->vocab_first, s->vocab_count};
    return shard;
}

/* What becomes of a product's sums, once the bias is added. */
typedef enum {
    PL_CUDA_STORE,        /* in the model's type */
    PL_CUDA_STORE_LOGITS, /* in fp32 */
    PL_CUDA_ADD,          /* to what `out` holds */
    PL_CUDA_ACTIVATE,
    PL_CUDA_GATE,  /* activation(even) * odd */
    PL_CUDA_CACHE, /* as pl_qkv_args describes; `out` takes the queries */
} pl_cuda_epilogue;

typedef struct {
    const pl_row *rows;
    const float *angles;
    uint32_t pairs;
    pl_attention_shape shape;
    void *pages;
    uint32_t first_column; /* of the outputs, among those of Q, K and V together */
    pl_head_norm norm;
    const float *squares; /* [rows, 2], for norms across heads: the queries' and the keys', over all ranks */
    pl_cache_scales scales;
    pl_query_growth growth;
} pl_cuda_cache_write;

/* out = epilogue(in[rows, depth] * weights[outputs, depth]' + bias). A reordered matrix's `in` is in its
 * order. */
typedef struct {
    const void *in;
    pl_cuda_fp8_rows
        fp8_in; /* takes the place of `in` if it has codes; its groups are those of the weights */
    pl_matrix weights;
    const float *bias;
    uint32_t rows, outputs, depth;
    pl_cuda_epilogue epilogue;
    void *out;
    uint32_t out_stride; /* in elements */
    pl_activation activation;
    float limit; /* of the activation */
    float cap;   /* of logits */
    pl_cuda_cache_write cache;
    pl_consumer consumer; /* of `out` */
    bool unscaled_sums;   /* those that are to be finished are bfloat16, and lack both operands' row scales */
    /* For experts. `rows` is then the most in a tile, `outputs` one expert's, and the rows of `out` are
     * slots. The bias has every expert's outputs. */
    const pl_cuda_tile *tiles;
    uint32_t tile_count;
    const uint32_t *slot_rows; /* of `in`; NULL if those are slots too */
} pl_cuda_product;

/* Whether the product's epilogue needs whole heads, for norms, an 8-bit cache, or keys that are values. */
static inline bool pl_cuda_needs_heads(const pl_shape *s, const pl_cuda_product *p) {
    return p->epilogue == PL_CUDA_CACHE && (pl_is_8_bit(s->kv_dtype) || p->cache.norm.gains ||
                                            p->cache.norm.of_values || p->cache.shape.keys_are_values);
}

/* These multiply and apply the epilogue, which must not need whole heads. ring.cu takes any product, once it
 * has loaded the kernels that the device may need. stream.cu takes up to PL_CUDA_STREAMED_ROWS of a dense
 * matrix that is not an expert's. */
cudaError_t pl_cuda_prepare_ring(const pl_cuda_queue *q);
void pl_cuda_own_product(const pl_cuda_queue *q, const pl_cuda_product *p);
void pl_cuda_stream_product(const pl_cuda_queue *q, const pl_cuda_product *p);

/* The size of ring.cu's tile for about this many of an expert's rows. */
static inline uint32_t pl_cuda_tile_rows(uint32_t rows) {
    return rows <= 8 ? PL_MAX(rows, 1U) : rows <= PL_RING_FEW_ROWS ? PL_RING_FEW_ROWS : PL_RING_MANY_ROWS;
}

/* slab.cu: decodes these rows of a quantised matrix to scratch.slab. */
void pl_cuda_decode_slab(const pl_cuda_queue *q, const pl_matrix *rows);

/* finish.cu: applies the epilogue to finished sums: [rows, outputs] of the model's type, or for logits `out`
 * itself. */
void pl_cuda_finish_product(const pl_cuda_queue *q, const pl_cuda_product *p, const void *sums);
/* heads.cu: what that calls for an epilogue that needs whole heads. */
void pl_cuda_finish_heads(const pl_cuda_queue *q, const pl_cuda_product *p, const void *sums);

/* transfer.cu: copies a step's arrays to or from mapped host memory. */
typedef struct {
    uint32_t count;
    struct {
        void *to; /* both are aligned to 16 bytes */
        const void *from;
        size_t bytes; /* a multiple of 4 */
    } arrays[PL_MAX_BATCH_ARRAYS];
    uint32_t padded_rows; /* a decode step is extended to this many, with rows that write no KV */
} pl_cuda_transfer;
void pl_cuda_transfer_step(const pl_cuda_queue *q, const pl_batch *b, const pl_cuda_transfer *t);

/* embed.cu */
void pl_cuda_embed(const pl_cuda_queue *q, const pl_batch *b, const pl_embed_args *a);
void pl_cuda_angles(const pl_cuda_queue *q, const pl_batch *b, const pl_angles_args *a);

/* score.cu, in the order of use, for at most scratch.score_rows targets. */
typedef struct {
    const pl_target *targets;
    uint32_t count;
    pl_cuda_tally *tallies; /* [count]: this rank's, within scratch.tallies as [ranks, rank_stride] */
    size_t rank_stride;
    pl_score *scores;
} pl_cuda_targets;
/* Fills scratch.picked and scratch.target_logits (0 for another rank's token), and starts the tallies. */
void pl_cuda_pick_targets(const pl_cuda_queue *q, const pl_cuda_targets *t, const pl_head_args *a);
/* Adds scratch.work, as logits [count, scratch.score_tokens] of the tokens from first_token. */
void pl_cuda_tally_tile(const pl_cuda_queue *q, const pl_cuda_targets *t, uint32_t first_token,
                        uint32_t tokens);
void pl_cuda_report_scores(const pl_cuda_queue *q, const pl_cuda_targets *t);

/* convert.cu: to[line * line_step + i * item_step] = from[line * from_step + i] + addend. */
typedef struct {
    const void *from;
    void *to;
    pl_dtype from_dtype, to_dtype;
    uint32_t lines, items;
    size_t from_step, line_step, item_step;
    float addend;
} pl_cuda_conversion;
void pl_cuda_convert(const pl_cuda_queue *q, const pl_cuda_conversion *c);
void pl_cuda_recode(const pl_cuda_queue *q, const pl_matrix *to, const pl_coded_piece *piece);
/* Fills scratch.reordered with a product's inputs, in its matrix's order. */
void pl_cuda_reorder(const pl_cuda_queue *q, const pl_cuda_product *p);

PL_END_C
