/* layout.h: the one function that decides where everything lies in a rank's memory. The coordinator runs it
 * to count, and that is the plan. The rank runs it again over its blocks, and that is the allocation.
 *     pl_layout planned, real;
 *     pl_lay_out(&assignment, NULL, &planned);
 *     pl_blocks blocks = {allocate(planned.total_bytes), allocate_on_host(planned.host_bytes)};
 *     pl_lay_out(&assignment, &blocks, &real);
 * The result points into the assignment, which must stay where it is. */
#pragma once

#include "common/layout/placed_weight.h"
#include "common/layout/plan.h"
#include "common/layout/shape.h"
#include "kernels/ops.h"

/* One use of a sublayer, on this rank. */
typedef struct {
    const pl_sublayer *sublayer;
    const pl_range *ranges;    /* [PL_AXES], of the rank's shard */
    pl_placed_weight *weights; /* one for each of the sublayer's */
    pl_kv kv;
    size_t page_bytes;
    void *host_kv; /* if it is offloaded */
} pl_placed_sublayer;

/* What is offloaded lives on the host. Such layers take turns in two buffers on the device: one is in use
 * while the other is filled. Their matrices and KV point into that buffer. Vectors always stay on the device.
 */
typedef struct {
    uint32_t number; /* in the model */
    uint32_t count;
    pl_placed_sublayer *sublayers;
    bool weights_offloaded, kv_offloaded;
} pl_placed_layer;

/* Offloaded data goes through this much pinned memory, in halves, where its own memory cannot be pinned. */
#define PL_BOUNCE_BYTES ((size_t)4 << 20)

typedef struct {
    void *device; /* total_bytes; with NULL, so is every pointer into it */
    void *host;   /* host_bytes, zeroed */
} pl_blocks;

typedef struct {
    pl_shape shape;
    size_t weights_bytes, kv_bytes, state_bytes, workspace_bytes;
    size_t total_bytes; /* those four summed */
    pl_workspace_part workspaces[PL_MAX_WORKSPACES];
    /* What the back end takes for collectives, outside the block. Unless it is 0, `normed` and `delta` are
     * not carved, and the back end's `lend` gives them. */
    size_t exchange_bytes;
    size_t host_bytes;      /* the host block: the tables of layers, and what offload needs */
    size_t offloaded_bytes; /* the part of it that is offloaded layers */

    struct {
        float *frequencies; /* [tables, pairs] */
        float *angles;      /* [max_rows, pairs, 2] */
    } ropes[PL_MAX_ROPES];
    int32_t *page_tokens; /* [the main pool's pages, PL_PAGE_TOKENS] */

    pl_batch batch;
    float *residual;      /* [max_rows, hidden] */
    void *normed, *delta; /* [max_rows, hidden]: a sublayer's input, and this rank's part of its output */
    void *query;          /* [max_rows, heads, head_stride] */
    void *mixed;          /* [max_rows, heads, their stride]: the output of attention or of a recurrence */
    void *spare;          /* [pl_spare_rows, pl_spare_width], which each sublayer divides as it needs */
    float *held;          /* [max_rows, hidden], if the model has branches: the first one's output */
    void *expanded;       /* [max_rows, an MLP's width] */
    float *logits;        /* [ranks, max_spans, vocab_stride] */
    void *scratch;
    pl_routed_expert *routes; /* [max_rows, the experts that a row uses] */
    void *landing;            /* the settings' landing_bytes */

    /* The rest is in the host block. The embedding, the shard's layers and the head come in the order in
     * which they run, and so do all of their sublayers, in one array. */
    pl_placed_layer *layers;
    uint32_t layer_count;
    pl_placed_sublayer *sublayers;
    uint32_t sublayer_count;

    uint32_t *table_room; /* [4, pl_most_columns], for making a quantised matrix's tables */
    void *offloaded;      /* offloaded_bytes */
    void *bounce;         /* PL_BOUNCE_BYTES */
    uint8_t *page_marks;  /* one for each page of the largest pool */
    pl_range *pages_read[PL_MAX_POOLS], *pages_written[PL_MAX_POOLS]; /* room for every other page */
} pl_layout;

/* With so many rows, a part of `spare` of any padded width leaves the next part aligned. */
static inline size_t pl_spare_rows(const pl_shape *s) {
    return pl_padded(s->max_rows);
}

/* With NULL blocks it only counts, and every pointer in `out` is NULL. */
void pl_lay_out(const pl_assignment *a, const pl_blocks *blocks, pl_layout *out);

/* The layer with that number in the model, or NULL if the rank does not hold it. */
const pl_placed_layer *pl_placed_layer_of(const pl_layout *l, const pl_shard *shard, uint32_t number);
