/* sample.h: the kernels that choose tokens, from whole rows of logits or from each rank's shard. */
#pragma once

#include "kernels/cuda/launch.h"

PL_BEGIN_C

/* Copies each sampler's row to scratch.picked. */
void pl_cuda_pick_samplers(const pl_cuda_queue *q, const pl_batch *b, const void *in);

/* From all the ranks' logits. */
void pl_cuda_sample(const pl_cuda_queue *q, const pl_batch *b, const float *logits,
                    const int32_t *page_tokens);

/* Each rank's best token for each sampler, with its merit. */
typedef struct {
    uint64_t *all; /* [ranks, stride] */
    uint32_t ranks, stride;
} pl_cuda_bids;

/* Fills own[samplers] from this rank's logits, [samplers, vocab_stride]. While `likeliest` is all zeros the
 * bids are for the largest logit. Given all the ranks' bids for that, they are for the draw. */
void pl_cuda_bid(const pl_cuda_queue *q, const pl_batch *b, const float *shard, const int32_t *page_tokens,
                 const pl_cuda_bids *likeliest, uint64_t *own);
/* Each sampler gets the token of its best bid. */
void pl_cuda_award(const pl_cuda_queue *q, const pl_batch *b, const pl_cuda_bids *bids);

PL_END_C
