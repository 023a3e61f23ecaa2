/* device.h: one GPU, as the back end's files share it. The functions with an operation's name implement
 * ops.h, which describes them.
 *
 *     device.c      the table; opening, memory, copies and fences
 *     forward.c     the operations of a step, over launch.h and group.h
 *     products.c    which kernel takes a product
 *     graphs.c      recorded decode steps
 *     peers.c       memory that the ranks map from one another
 *     place.c       weights' way from the staging ring
 *     warm.c        first uses, and the test of the collectives
 *     ceilings.c    the card's measured limits */
#pragma once

#include "kernels/cuda/blas.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/group.h"
#include "kernels/cuda/launch.h"

#define PL_CUDA_MAX_PINS 16
#define PL_CUDA_MAX_RECORDED_ROWS 512U

typedef struct {
    uint32_t rows, longest_context;
    cudaGraphExec_t graph;
} pl_cuda_graph;

struct pl_device {
    pl_cuda_queue queue; /* the main one */
    cudaStream_t aside;
    cudaStream_t chosen; /* of the two, the one that copies and fences go to */
    cudaEvent_t fences[PL_FENCES];
    pl_cuda_blas blas;
    pl_cuda_group group;
    pl_cuda_mailboxes peers;  /* with no rows, they are not used */
    pl_cuda_graph graphs[32]; /* by their rows */
    uint32_t graph_count;

    uint32_t ordinal;
    void *block;
    void *pins[PL_CUDA_MAX_PINS];
    pl_status failure; /* the first; nothing is queued after it */
};

static inline bool pl_cuda_healthy(const pl_device *d) {
    return d->failure.code == PL_OK;
}

/* False, with the cause, if the device has failed. */
bool pl_cuda_report(const pl_device *d, pl_status *st);

/* Rounds a row count up to one that cuBLASLt and NCCL were warmed with: from 256 rows, by under an eighth. */
static inline uint32_t pl_cuda_bucket(uint32_t rows, uint32_t limit) {
    if (rows <= PL_CUDA_OWN_ROWS) return rows;
    uint64_t unit = 16;
    while (rows > 16 * unit) unit *= 2;
    return (uint32_t)PL_MIN((rows + unit - 1) / unit * unit, limit);
}

/* for (uint32_t rows = 1; rows != 0; rows = pl_cuda_next_bucket(rows, limit)) visits them all. */
static inline uint32_t pl_cuda_next_bucket(uint32_t rows, uint32_t limit) {
    return rows < limit ? pl_cuda_bucket(rows + 1, limit) : 0;
}

/* Plans every product that the operations will give to cuBLASLt. */
bool pl_cuda_plan_products(pl_device *d, pl_status *st);
/* `in` and `out` have room for row_limit rows. Both of these may change the product. */
void pl_cuda_multiply(pl_device *d, pl_cuda_product *p, uint32_t row_limit);
void pl_cuda_reorder_inputs(const pl_cuda_queue *q, pl_cuda_product *p);

/* Waits for the main queue within the group's patience, and then copies to pageable memory. */
bool pl_cuda_fetch(pl_device *d, void *host_to, const void *from, size_t bytes);

/* Collective, but for the last two. GPUs that cannot reach each other are no failure: the user is told. The
 * test's buffers have the mailboxes' rows. */
bool pl_cuda_peers_open(pl_device *d, int64_t patience_ns);
bool pl_cuda_peers_test(pl_device *d, void *delta, float *residual);
bool pl_cuda_peers_check(const pl_cuda_mailboxes *m, pl_status *st); /* false if a kernel has given up */
void pl_cuda_peers_close(pl_cuda_mailboxes *m);

void pl_cuda_forget_graphs(pl_device *d);
bool pl_cuda_op_record(pl_device *d, pl_batch *b, uint32_t longest_context, void (*step)(void *context),
                       void *context, pl_status *st);
bool pl_cuda_op_replay(pl_device *d, const pl_batch *b);

void pl_cuda_op_embed(pl_device *d, const pl_batch *b, const pl_embed_args *a);
void pl_cuda_op_angles(pl_device *d, const pl_batch *b, const pl_angles_args *a);
void pl_cuda_op_reduce_norm(pl_device *d, const pl_batch *b, const pl_reduce_norm_args *a);
void pl_cuda_op_qkv(pl_device *d, const pl_batch *b, const pl_qkv_args *a);
void pl_cuda_op_attend(pl_device *d, const pl_batch *b, const pl_attend_args *a);
void pl_cuda_op_expand(pl_device *d, const pl_batch *b, const pl_expand_args *a);
void pl_cuda_op_project(pl_device *d, const pl_batch *b, const pl_project_args *a);
void pl_cuda_op_route(pl_device *d, const pl_batch *b, const pl_route_args *a);
void pl_cuda_op_experts(pl_device *d, const pl_batch *b, const pl_experts_args *a);
void pl_cuda_op_logits(pl_device *d, const pl_batch *b, const pl_head_args *a, float *logits);
void pl_cuda_op_sample(pl_device *d, const pl_batch *b, const float *logits, const int32_t *page_tokens);
void pl_cuda_op_score(pl_device *d, const pl_batch *b, const pl_head_args *a);

void pl_cuda_op_place_matrix(pl_device *d, const pl_matrix *to, const pl_piece *piece);
void pl_cuda_op_place_vector(pl_device *d, float *to, const pl_piece *piece);
void pl_cuda_op_place_coded(pl_device *d, const pl_matrix *to, const pl_coded_piece *piece);
void pl_cuda_op_broadcast(pl_device *d, void *data, size_t bytes);
bool pl_cuda_op_warm(pl_device *d, pl_status *st);
bool pl_cuda_op_ceilings(pl_device *d, pl_ceilings *ceilings, pl_status *st);
