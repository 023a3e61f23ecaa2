/* norm.h: the kernels that end a sublayer: the norm, alone or with the sum over the ranks. And the one
 * that gives a norm its gains afterwards. */
#pragma once

#include "kernels/cuda/exchange.h"
#include "kernels/cuda/fp8.h"

PL_BEGIN_C

PL_INLINE bool pl_cuda_writes_norm(const pl_reduce_norm_args *a) {
    return a->norm.gain || a->unweighted;
}

/* norm.cu. The delta is already summed over the ranks. */
void pl_cuda_norm(const pl_cuda_queue *q, uint32_t rows, const pl_reduce_norm_args *a,
                  const pl_cuda_narrowing *narrowing);

/* rescale.cu */
void pl_cuda_rescale(const pl_cuda_queue *q, uint32_t rows, const pl_rescale_args *a,
                     const pl_cuda_narrowing *narrowing);

/* What the kernels tell the host, through pinned memory. */
typedef struct {
    uint32_t missing; /* 1 + a rank that was waited for in vain */
    uint32_t wrong;   /* 1 + a round of the test whose result was wrong */
} pl_cuda_peer_faults;

typedef struct {
    pl_cuda_mail own;
    void *inboxes[PL_CUDA_MAX_PEERS]; /* every rank's, as this one has mapped them */
    pl_cuda_peer_faults *faults;
    uint32_t rank, ranks;
    uint32_t rows; /* that an inbox has; 0 unless the custom all-reduce can be used */
    uint64_t patience_ns;
} pl_cuda_mailboxes;

/* peer_norm.cu. Collective, for at most m->rows, on a card that can hold all the warps of one row. */
bool pl_cuda_holds_a_peer_row(const pl_cuda_queue *q);
void pl_cuda_peer_norm(const pl_cuda_queue *q, uint32_t rows, const pl_reduce_norm_args *a,
                       const pl_cuda_narrowing *narrowing, const pl_cuda_mailboxes *m);

/* peer_test.cu: a round of the test of the custom all-reduce. Dealing fills the delta and the gain, after a
 * delay, and judging reports a wrong residual or output in m->faults. */
typedef struct {
    uint32_t number, rows;
    uint32_t delay_ns;
    void *delta, *out;
    float *residual, *gain;
} pl_cuda_peer_round;

void pl_cuda_deal_round(const pl_cuda_queue *q, const pl_cuda_peer_round *round, const pl_cuda_mailboxes *m);
void pl_cuda_judge_round(const pl_cuda_queue *q, const pl_cuda_peer_round *round, const pl_cuda_mailboxes *m);

PL_END_C
