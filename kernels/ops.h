/* ops.h: what a back end gives the worker: a device, its memory, and the operations of a forward pass.
 * A worker program links one back end, which defines pl_backend.
 *     pl_device *d = op->open(&config, st);        // with every other rank
 *     op->warm(d, st);                             // whatever allocates by itself, does so now
 *     void *block = op->allocate(d, bytes, st);    // once
 *     op->bind(d, scratch);
 *     op->embed(d, ...); ... op->mark(d, 0); op->reached(d, 0, &done, st);
 *
 * One thread calls a device. Operations run in order, perhaps later than the call, and allocate nothing.
 * They return nothing: the device keeps its first failure, and `reached` or `finish` reports it.
 *
 * Pointers are into the device's block and aligned to 256 bytes, unless named `host`. A pl_batch is on
 * the host and its arrays are on the device. Activations are dense, row-major, of pl_activation_dtype, and
 * have room for max_rows rows; an operation may read and spoil the rows past the step's. Sums are fp32.
 *
 * An operation takes its own sizes from the `shape` in its arguments, which must be one of those that the
 * device's pl_shape lists. The hidden size and the vocabulary are the device's.
 *
 * Every rank makes the same calls, also with an empty shard. A "collective" gives all ranks the same bits. */
#pragma once

#include "common/base/status.h"
#include "common/step/batch.h"
#include "common/tensor/functions.h"
#include "common/tensor/storage.h"
#include "kernels/sizes.h"

PL_BEGIN_C

#define PL_FENCES 8

typedef struct pl_device pl_device;
typedef struct pl_chooser pl_chooser; /* chooser.h */

typedef struct {
    pl_shape shape;
    uint32_t rank;
    uint32_t ordinal;                  /* GPU: which of the visible devices */
    uint8_t comm_id[PL_COMM_ID_BYTES]; /* from rank 0's make_comm_id */
    void *host_comm_memory;            /* CPU: pl_sizes.comm_bytes, zeroed and shared by all ranks */
    const uint32_t *host_cpus;         /* CPU: [threads] processors to pin threads to, or NULL */
    int64_t patience_ns;               /* how long start-up may wait for the other ranks */
    int64_t step_patience_ns;          /* how long a kernel may wait for them */
    struct pl_choice_board *choices;   /* GPU: borrowed; it is there if the shape's policy is timed */
    uint32_t barred;                   /* GPU: the candidates that any rank has barred */
} pl_device_config;

/* Part of a checkpoint's tensor, and where it goes. Element (r, c) is at host_data[r * row_stride +
 * c * col_stride], and becomes (first_row + r * row_step, first_col + c). One of the strides is 1.
 * The data need not be aligned. It is read until the next fence is reached. */
typedef struct {
    const void *host_data;
    pl_dtype dtype; /* PL_F32, PL_F16 or PL_BF16 */
    size_t row_stride, col_stride;
    uint32_t rows, cols;
    uint32_t first_row, row_step, first_col; /* first_col is a multiple of 16; row_step is 1 or 2 */
    bool landed;                             /* the data is already in the device's block, and aligned */
    float addend;                            /* is added to each element of a vector */
} pl_piece;

/* out[row] = the row's token's embedding if this rank has it, plus its position's if it has those, or zeros.
 * Resolves pending tokens from batch->sampled (PL_NO_TOKEN becomes 0) and records each token beside its
 * KV. */
typedef struct {
    pl_matrix tokens;     /* [vocab_count, padded; hidden] */
    pl_matrix positions;  /* [positions, padded; hidden], or empty */
    int32_t *page_tokens; /* [pages, PL_PAGE_TOKENS] */
    void *out;            /* [rows, hidden] */
} pl_embed_args;

/* angles[row][i] = cosine and sine of the fp32 product position * frequencies[the row's rope][i], to within
 * 1e-6, times `magnitude`. */
typedef struct {
    const float *frequencies; /* [tables, pairs], at any alignment */
    uint32_t pairs;
    float *angles; /* [rows, pairs, 2] */
    float magnitude;
} pl_angles_args;

/* The product that is the next to read an operation's output. If that rounds its inputs to fp8, a GPU may do
 * it on the way, to the same bits. The caller must then ask for that product before any other of a layer. */
typedef struct {
    const pl_matrix *matrix; /* on the host; NULL if it is not known */
    bool alone;              /* nothing else reads the output, so `out` may be left as it is */
} pl_consumer;

/* Collective. residual += scale * (the sum of delta over ranks) + bias; out = norm(residual). Spoils
 * delta. With the delta and the output that `lend` gives, a rank may keep only some rows of the residual.
 * Those depend on the step's number of rows alone. */
typedef struct {
    void *delta; /* [rows, hidden] */
    float scale;
    const float *bias;      /* [hidden], or NULL */
    const float *post_gain; /* [hidden] of an RMS norm of all that is added, or NULL */
    float *residual;        /* [rows, hidden] */
    bool first;             /* the residual counts as zero, and is not read */
    pl_norm_kind kind;
    float epsilon;
    pl_norm norm; /* with no gain, `out` is left as it is, unless the norm is `unweighted` */
    void *out;    /* [rows, hidden] */
    pl_consumer consumer;

    bool unweighted; /* it is an RMS norm whose gains are all 1 */
    /* For the second of two branches. What is added becomes held + its own RMS norm, before `post_gain`,
     * which there must be. The kind must be PL_RMS_NORM. */
    struct {
        const float *gain; /* [hidden], or NULL if there is one branch */
        const float *held; /* the `residual` of the first branch's call */
    } branch;
    const float *residual_scale; /* [1], which multiplies the new residual; or NULL */
} pl_reduce_norm_args;

/* out = in * gain * factor, column by column. */
typedef struct {
    const void *in;    /* [rows, hidden] */
    const float *gain; /* [hidden] */
    float factor;
    void *out; /* [rows, hidden] */
    /* A second result from the same input, unless it has no gain. */
    struct {
        const float *gain;
        float factor;
        void *out;
    } second;
    pl_consumer consumer; /* of `out` */
} pl_rescale_args;

/* An RMS norm of each query and key, over `size` elements. */
typedef struct {
    const float *gains; /* [2, head_stride]: the queries', then the keys'; NULL for no norm */
    uint32_t size;
    float epsilon;
    bool of_values; /* each value has one too, with no gains */
    /* For `finish_qkv`. One norm spans a row's `heads` queries on all ranks, and another its `kv_heads` keys.
     * The gains are then [the rank's heads + its KV heads, head_stride]. */
    struct {
        uint32_t heads, kv_heads;
        bool counts_keys; /* false where an earlier rank has the same KV head */
    } across;
} pl_head_norm;

/* A query is multiplied by 1 + rate * log(1 + position / period), where the quotient is rounded down. */
typedef struct {
    float rate; /* 0 for none */
    uint32_t period;
} pl_query_growth;

/* A checkpoint's scales for a PL_E4M3 cache, as pl_cache_scale takes them. */
typedef struct {
    const float *keys, *values; /* [kv_heads] each, or NULL */
} pl_cache_scales;

/* Projects to the rank's query heads, then its K heads, then its V heads, each padded to its stride. Rotates
 * the first `pairs` adjacent pairs of each Q and K head, (x, y) to (x cos - y sin, y cos + x sin): the loader
 * has reordered rows so that every family's pairs are adjacent. Writes K and V to the rows' pages. Where the
 * three are quantised differently, each call has the weights of some of those heads. */
typedef struct {
    pl_attention_shape shape;
    const void *in; /* [rows, hidden] */
    pl_linear weights;
    const float *angles;
    uint32_t pairs; /* 0 without a rotary embedding */
    pl_kv kv;
    void *query; /* [rows, heads, head_stride] */
    uint32_t first_head;
    pl_head_norm norm; /* comes before the rotation */
    pl_cache_scales scales;
    pl_query_growth growth;
} pl_qkv_args;

/* Collective, for norms that span the ranks' heads. It does all that `qkv` would do after each of these
 * products. A part's `in` is what `project` has made of its weights: [rows, their rows], with the bias. It is
 * spoilt. */
typedef struct {
    pl_qkv_args parts[3];
    uint32_t count; /* 0 on a rank with no heads */
} pl_finish_qkv_args;

/* Cuts each span down to its last row, in the batch and in all of these. The step must read no inner row. */
typedef struct {
    pl_attention_shape shape;
    void *query;
    float *residual;
    void *normed; /* [rows, hidden] */
} pl_last_rows_args;

/* Causal attention of each row over its sequence's cached K and V, its own included. */
typedef struct {
    pl_attention_shape shape;
    const void *query;
    pl_kv kv;
    float scale;
    void *out;       /* [rows, heads, the values' stride] */
    uint32_t window; /* as pl_window_start takes it. Pages wholly behind a span's windows are not read */
    float cap;       /* a scaled score x becomes cap * tanh(x / cap), unless this is 0 */
    pl_consumer consumer;
    const float *sinks; /* [heads]: a score with no value, which joins each softmax as it is; or NULL */
    const void *gates;  /* shaped as `out`, which is multiplied by their sigmoids; or NULL */
} pl_attend_args;

/* Some columns of activations, which start at a multiple of 16. */
typedef struct {
    const void *data;
    uint32_t stride; /* between rows, in elements */
} pl_columns;

/* A recurrent sublayer between its projections. The queries, keys and values first pass a causal depthwise
 * convolution, whose last tap meets the row itself, and then SiLU. For each of a span's rows in turn, each
 * head has step = softplus(its step + step_bias) and decay = exp(step * rate), and updates its state S.
 *
 * PL_DELTA_RULE. q and k are divided by sqrt(their sum of squares + 1e-6), and q by sqrt(key_size) too.
 *     S *= decay;  S += k (sigmoid(strength) * (v - S'k))';  out = rms(S'q) * gain * silu(gate)
 * PL_MAMBA_2, where q, k and v are called C, B and x. Its norm spans the heads of a group.
 *     S = decay * S + step * k v';  out = rms((S'q + skip * v) * silu(gate)) * gain */
typedef struct {
    pl_recurrent_shape shape;
    pl_columns queries, keys;    /* [rows, groups, key_size] */
    pl_columns values, gates;    /* [rows, heads, value_size] */
    pl_columns steps, strengths; /* [rows, heads]; only the delta rule has strengths */
    const float *taps;           /* [channels, PL_CONVOLUTION_TAPS] */
    const float *tap_biases;     /* [channels], or NULL */
    const float *rates;          /* [heads] */
    bool logarithmic_rates;      /* a rate is -exp of what is stored */
    const float *step_biases;    /* [heads] */
    const float *skips;          /* [heads], for Mamba */
    const float *gains;          /* [value_size] for the delta rule, and [heads, value_size] for Mamba */
    float epsilon;
    pl_kv states; /* its pages are slots of pl_state_bytes, and one that no span has written holds anything */
    void *out;    /* [rows, heads, value_size] */
    pl_consumer consumer;
} pl_recur_args;

/* out = activation(in * W' + bias). When gated, rows 2i and 2i + 1 of W are gate and up, and
 * out[i] = activation(gate) * up. */
typedef struct {
    pl_mlp_shape shape;
    const void *in; /* [rows, hidden] */
    pl_linear weights;
    pl_activation activation;
    void *out; /* [rows, width] */
    pl_consumer consumer;
    float limit; /* of PL_CLAMPED_SWIGLU */
} pl_expand_args;

/* out = in * W' + bias; zeros if W has no columns. */
typedef struct {
    const void *in; /* [rows, W's cols] */
    pl_matrix matrix;
    void *out;         /* [rows, W's rows] */
    const float *bias; /* [W's rows], or NULL */
    bool adds;         /* the product is added to what `out` holds */
} pl_project_args;

/* One of the experts that a row goes through. No row has an expert twice. */
typedef struct {
    uint32_t expert;
    float weight;
} pl_routed_expert;

/* Chooses each row's `used` best experts by their scores plus `choice_biases`: the best first, and the lowest
 * first among equals. The logits are in * matrix' + bias. A weight is made of the score alone, as `routing`
 * says, and is then multiplied by the expert's own scale. A row that is not finite still gets real experts,
 * with weights of NaN. */
typedef struct {
    pl_matrix matrix; /* [count, padded; hidden], quantised or in PL_F32 */
    pl_routing routing;
    const void *in;                                    /* [rows, hidden]; NULL for the experts' own inputs */
    const float *bias, *choice_biases, *expert_scales; /* [count, padded] each, or NULL */
    /* The matrix has 16 more rows. The sigmoid of the first one's logit multiplies what `out` holds. */
    bool gates_shared;
} pl_router;

/* out += the sum of weight * down(activation(gate) * up) over a row's routes. Choosing the routes is part of
 * the operation, so that a GPU can sort them by expert in the launch that chooses them. With a latent
 * size, that stands for `hidden` here. */
typedef struct {
    pl_experts_shape shape;
    const void *in;           /* [rows, hidden] */
    const pl_router *router;  /* on the host; it fills `routes`. With NULL, those are given */
    pl_routed_expert *routes; /* [rows, used] */
    pl_matrix up;             /* [count * 2 * width, hidden], interleaved as in pl_expand_args */
    pl_matrix down;           /* [count * hidden, width] */
    pl_activation activation;
    bool first;                       /* `out` counts as zero, and is not read */
    void *out;                        /* [rows, hidden] */
    float limit;                      /* of PL_CLAMPED_SWIGLU */
    const float *up_bias, *down_bias; /* one for each of the matrix's rows, or NULL */
} pl_experts_args;

typedef struct {
    const void *in;    /* [rows, hidden], after the final norm */
    pl_linear weights; /* [vocab_count, padded; hidden] */
    float cap;         /* limits the logits as pl_attend_args.cap does scores */
} pl_head_args;

typedef struct {
    /* Lists the devices that this process can see, without creating a context on any. Seeing none is no
     * failure. A driver that is too old or broken is one, and the message names what is needed. */
    bool (*list)(pl_device_info *host_infos, uint32_t capacity, uint32_t *count, pl_status *st);
    bool (*make_comm_id)(uint8_t id[PL_COMM_ID_BYTES], uint32_t ranks, pl_status *st);
    /* Collective. Refuses a shape or a device that this build cannot run. */
    pl_device *(*open)(const pl_device_config *config, pl_device_info *info, pl_status *st);
    /* Collective. Tests the collectives, and runs whatever allocates at first use (kernels, cuBLASLt's
     * shapes, NCCL's sizes) on a block of its own, which it frees. */
    bool (*warm)(pl_device *d, pl_status *st);
    bool (*free_bytes)(pl_device *d, size_t *bytes, pl_status *st); /* SIZE_MAX on the CPU */
    void (*close)(pl_device *d);                                    /* frees the block, and unpins */

    /* The one block, really backed by memory. A shortage is PL_NO_FIT. */
    void *(*allocate)(pl_device *d, size_t bytes, pl_status *st);
    bool starts_zeroed;                        /* otherwise the block's contents are undefined */
    void (*bind)(pl_device *d, void *scratch); /* pl_sizes.scratch_bytes of the block, contents undefined */
    /* Where pl_sizes.exchange_bytes is not 0: the two activations that reduce_norm is fastest on. They lie
     * outside the block, from `open` to `close`. NULL on the CPU. */
    void (*lend)(pl_device *d, void **delta, void **normed);
    /* Makes copies from or to host memory asynchronous. They still work if this fails. */
    bool (*pin)(pl_device *d, void *host, size_t bytes, pl_status *st);
    void (*unpin)(pl_device *d, void *host);

    /* These three take any alignment. */
    void (*fill)(pl_device *d, void *to, uint8_t byte, size_t bytes);
    void (*upload)(pl_device *d, void *to, const void *host_from, size_t bytes);
    void (*download)(pl_device *d, void *host_to, const void *from, size_t bytes);
    /* Convert and repack a piece of any size into a matrix that was zeroed. A vector's piece has one
     * column. */
    void (*place_matrix)(pl_device *d, const pl_matrix *to, const pl_piece *piece);
    void (*place_vector)(pl_device *d, float *to, const pl_piece *piece);
    /* The same for a quantised matrix, whose tables must be filled. On a GPU the data must have landed. */
    void (*place_coded)(pl_device *d, const pl_matrix *to, const pl_coded_piece *piece);
    /* Collective. Gives every rank the bytes that rank 0 has there. */
    void (*broadcast)(pl_device *d, void *data, size_t bytes);

    /* A fence is reached once all that was asked before its mark is done. `reached` never blocks. */
    void (*mark)(pl_device *d, uint32_t fence);
    bool (*reached)(pl_device *d, uint32_t fence, bool *done, pl_status *st);
    bool (*finish)(pl_device *d, pl_status *st); /* waits for everything, on both queues */

    /* These serve offload and masks, and are NULL on the CPU. A second queue lets copies overlap operations:
     * while it is in use, upload, download, mark and await go to it. `await` holds a queue until a fence's
     * latest mark. */
    void (*use_copy_queue)(pl_device *d, bool in_use);
    void (*await)(pl_device *d, uint32_t fence);

    /* These serve CUDA graphs, and are NULL on the CPU. `record` forgets the graphs that it has. Then, for
     * each of some sizes of decode step, it sets b's header to that size and calls `step`, which may only ask
     * for operations, and on several ranks for neither `logits` nor `sample`. With a NULL `step` it records
     * nothing. `replay` is true if a recording suits b, and has been queued. All ranks agree. */
    bool (*record)(pl_device *d, pl_batch *b, uint32_t longest_context, void (*step)(void *context),
                   void *context, pl_status *st);
    bool (*replay)(pl_device *d, const pl_batch *b);
    /* NULL on the CPU. Copies a step's inputs from the host's batch, or its results to it, and pads the
     * inputs for the recording that suits them. It is false, and only pads, if the host's arrays are not
     * pinned. */
    bool (*transfer)(pl_device *d, const pl_batch *b, const pl_batch *host_batch, pl_batch_part part);

    void (*embed)(pl_device *d, const pl_batch *b, const pl_embed_args *a);
    void (*angles)(pl_device *d, const pl_batch *b, const pl_angles_args *a);
    void (*reduce_norm)(pl_device *d, const pl_batch *b, const pl_reduce_norm_args *a);
    void (*qkv)(pl_device *d, const pl_batch *b, const pl_qkv_args *a);
    void (*finish_qkv)(pl_device *d, const pl_batch *b, const pl_finish_qkv_args *a);
    void (*keep_last_rows)(pl_device *d, pl_batch *b, const pl_last_rows_args *a); /* NULL on a GPU */
    void (*attend)(pl_device *d, const pl_batch *b, const pl_attend_args *a);
    void (*recur)(pl_device *d, const pl_batch *b, const pl_recur_args *a);
    void (*rescale)(pl_device *d, const pl_batch *b, const pl_rescale_args *a);
    void (*expand)(pl_device *d, const pl_batch *b, const pl_expand_args *a);
    void (*project)(pl_device *d, const pl_batch *b, const pl_project_args *a);
    void (*experts)(pl_device *d, const pl_batch *b, const pl_experts_args *a);

    /* Collective. Every rank's logits for each sampler's row, as [ranks, samplers,
     * vocab_stride] with room for max_spans samplers. Entries past the vocabulary hold anything, and so may
     * the other ranks' parts unless the header has PL_SAMPLES_WHOLE_ROWS. */
    void (*logits)(pl_device *d, const pl_batch *b, const pl_head_args *a, float *logits);
    /* Collective. Fills batch->sampled as pl_sampler describes. A token depends on its own sampler and logits
     * alone, whatever the header's `sampling` is. The logits are kept, so it may be asked for again. A
     * recording leaves out the samplers that have a mask, since it runs before their masks are there. */
    void (*sample)(pl_device *d, const pl_batch *b, const float *logits, const int32_t *page_tokens);
    /* Collective. Fills batch->scored. Walks the rank's vocabulary in tiles with a running log-sum-exp and
     * top-k, then merges the ranks', so that no [rows, vocabulary] buffer exists. */
    void (*score)(pl_device *d, const pl_batch *b, const pl_head_args *a);

    /* Measures the device for `plimsoll bench`. No step may be in flight. It takes memory of its own, which
     * it frees, and is collective only in that the ranks measure at the same time. */
    bool (*ceilings)(pl_device *d, pl_ceilings *ceilings, pl_status *st);

    const pl_chooser *chooser; /* NULL on the CPU, which has no candidates */
} pl_ops;

extern const pl_ops pl_backend;

PL_END_C
