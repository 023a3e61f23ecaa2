/* layout.h: the one function that decides where everything lies in a rank's memory. The coordinator runs it
 * to count, and that is the plan; the rank runs it again over its block, and that is the allocation.
 *     pl_layout planned;  pl_lay_out(&assignment, NULL, &planned);
 *     pl_layout real;     pl_lay_out(&assignment, &(pl_blocks){allocate(planned.total_bytes), ...},
 * &real); */
#pragma once

#include "common/layout/plan.h"
#include "common/tensor/weights.h"
#include "kernels/sizes.h"

/* Q, K and V share the first. One that is quantised unlike the one before it begins a matrix of its own. */
enum {
    PL_QKV_LINEAR,
    PL_KEY_LINEAR,
    PL_VALUE_LINEAR,
    PL_OUT_LINEAR,
    PL_UP_LINEAR,
    PL_DOWN_LINEAR,
    PL_ROUTER_LINEAR,
    PL_EXPERT_UP_LINEAR,
    PL_EXPERT_DOWN_LINEAR,
    PL_LAYER_LINEARS
};

typedef enum { PL_MAIN_PAGES, PL_WINDOW_PAGES, PL_PAGE_KINDS } pl_page_kind;

/* Offloaded layers take turns in two places on the device: one is in use while the other is filled. Their
 * matrices and KV point at the place, and their homes are on the host. Vectors always stay on the device. */
typedef struct {
    pl_norm attention_norm, mlp_norm;
    float *attention_post_gain, *mlp_post_gain, *head_gains;
    pl_linear linears[PL_LAYER_LINEARS];
    pl_kv kv;
    uint32_t window; /* or 0 */
    pl_page_kind pages;
    bool weights_offloaded, kv_offloaded;
    void *matrix_homes[PL_LAYER_LINEARS];
    void *kv_home;
} pl_layer;

/* Offloaded data goes through this much pinned memory, in halves, where its homes cannot be pinned. */
#define PL_BOUNCE_BYTES ((size_t)4 << 20)

/* Where weights are discarded, every matrix has these first rows only, in the same memory. */
#define PL_SINK_ROWS 64

typedef struct {
    void *device; /* total_bytes */
    void *host;   /* host_bytes, zeroed */
} pl_blocks;

typedef struct {
    pl_shape shape;
    size_t weights_bytes, kv_bytes, workspace_bytes;
    size_t total_bytes; /* those three summed */
    pl_workspace_part workspaces[PL_MAX_WORKSPACES];
    size_t host_bytes;      /* the host block: the table of layers, and what offload needs */
    size_t offloaded_bytes; /* the part of it that is layers' homes */

    pl_matrix embedding, positions;
    pl_linear head;
    pl_norm final_norm;
    float *frequencies;   /* [PL_ROPE_TABLES, pairs] */
    int32_t *page_tokens; /* [page_count, PL_PAGE_TOKENS] */

    pl_batch batch;
    float *residual;      /* [max_rows, hidden] */
    void *normed, *delta; /* [max_rows, hidden] */
    void *query, *mixed;  /* [max_rows, heads, head_stride] */
    void *expanded;       /* [max_rows, mlp_width] */
    float *angles;        /* [max_rows, pairs, 2] */
    float *window_angles; /* the same, where windowed layers have their own */
    float *logits;        /* [ranks, max_spans, vocab_stride] */
    void *scratch;
    void *landing; /* the settings' landing_bytes */

    /* In the host block. */
    pl_layer *layers;
    uint32_t *table_room; /* [4, the most columns of any tensor], for making a quantised matrix's tables */
    void *homes;          /* offloaded_bytes */
    void *bounce;         /* PL_BOUNCE_BYTES */
    uint8_t *page_marks;  /* [page_count] */
    pl_range *pages_read[PL_PAGE_KINDS], *pages_written[PL_PAGE_KINDS]; /* room for every other page */
} pl_layout;

pl_shape pl_shape_of(const pl_assignment *a);

/* With NULL blocks it only counts, and every pointer in `out` is NULL. */
void pl_lay_out(const pl_assignment *a, const pl_blocks *blocks, pl_layout *out);

size_t pl_matrix_bytes(const pl_shape *s, const pl_matrix *m);

/* Of the rank's Q, K and V heads taken together, the first of those in PL_QKV_LINEAR + part. */
static inline uint32_t pl_first_head(const pl_shape *s, int part) {
    return part == 0 ? 0 : s->heads + (uint32_t)(part - 1) * s->kv_heads;
}

static inline uint32_t pl_pages_of(const pl_settings *s, pl_page_kind kind) {
    return kind == PL_WINDOW_PAGES ? s->window_page_count : s->page_count;
}

static inline uint32_t pl_most_columns(const pl_model *m) {
    return PL_MAX(PL_MAX(m->hidden, PL_MAX(m->mlp_width, m->expert_width) + PL_MATRIX_UNIT),
                  m->heads * pl_head_stride(m->head_size));
}
