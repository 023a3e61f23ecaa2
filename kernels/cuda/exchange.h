/* exchange.h: the device memory through which ranks exchange rows. It needs no CUDA header, since the planner
 * links it.
 *
 * It cannot be part of the block. A peer maps a whole allocation or none of it, NCCL does so at the size of
 * its own, and the ranks' blocks differ. So the back end takes it when it opens, and the plan counts it in
 * the reserve. Its size depends only on what all ranks agree on. */
#pragma once

#include "common/base/arena.h"
#include "kernels/shape.h"

PL_BEGIN_C

#define PL_CUDA_MAX_PEERS 8
#define PL_CUDA_PEER_ROWS 128U    /* the most in a custom all-reduce */
#define PL_CUDA_PIECE_COLUMNS 256 /* of a row, for one warp of it */
#define PL_CUDA_ROW_TOTALS 4      /* the most that a norm takes over a row */
#define PL_CUDA_NOTE_BYTES 256

/* The two activations that collectives touch. Each has max_rows, rounded up to a multiple of the ranks. */
typedef struct {
    void *delta, *normed;
} pl_cuda_shared_rows;

/* device/peers.cuh describes all but the notes. */
typedef struct {
    void *inbox;      /* [2, rows, ranks, hidden]; it starts the allocation */
    uint32_t *epochs; /* [rows, pieces] */
    void *totals;     /* [rows, PL_CUDA_ROW_TOTALS, pieces] of 16 bytes */
    void *gave_up;    /* 16 bytes */
    void *notes;      /* [ranks, PL_CUDA_NOTE_BYTES], which the ranks gather while they start */
} pl_cuda_mail;

/* Of the inbox: 0 where there is to be no custom all-reduce. */
static inline uint32_t pl_cuda_peer_rows(const pl_shape *s) {
    bool wanted = s->gpu.peer_sums && s->ranks > 1 && s->ranks <= PL_CUDA_MAX_PEERS;
    return wanted ? PL_MIN(s->max_rows, PL_CUDA_PEER_ROWS) : 0;
}

PL_INLINE uint32_t pl_cuda_row_pieces(uint32_t hidden) {
    return (hidden + PL_CUDA_PIECE_COLUMNS - 1) / PL_CUDA_PIECE_COLUMNS;
}

/* Each is an allocation of its own, and is empty with one rank. */
void pl_cuda_carve_shared_rows(pl_arena *a, const pl_shape *s, pl_cuda_shared_rows *rows);
void pl_cuda_carve_mail(pl_arena *a, const pl_shape *s, pl_cuda_mail *mail);

size_t pl_cuda_exchange_bytes(const pl_shape *s); /* of both */

/* What the sums need of scratch.work: for NCCL's result, and for the test of the custom all-reduce. */
size_t pl_cuda_sum_work_bytes(const pl_shape *s);

PL_END_C
