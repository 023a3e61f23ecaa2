/* summary.h: logprobs from logits that are seen a stretch at a time, in the order of their tokens.
 * Sampling and scoring both use it, so a token has the same logprob as output and as part of a prompt.
 *     pl_summary s = pl_summary_start();
 *     pl_summary_add(simd, &s, &query, logits, first_token, count);   // for each stretch
 *     pl_summary_report(&s, &query, &score); */
#pragma once

#include "kernels/cpu/layout.h"
#include "kernels/cpu/simd.h"

typedef struct {
    int32_t token;
    float logit;
    uint32_t alternatives;
} pl_logprob_query;

pl_logprob_query pl_logprob_query_of(int32_t token, float logit, int32_t logprobs);

pl_summary pl_summary_start(void);
/* Sums are cut every PL_SCORE_TILE logits, so calls for one tile each give the bits of one call for all. */
void pl_summary_add(const pl_simd *simd, pl_summary *s, const pl_logprob_query *q, const float *logits,
                    uint32_t first_token, size_t count);
void pl_summary_merge(pl_summary *s, const pl_logprob_query *q, const pl_summary *later);
void pl_summary_report(const pl_summary *s, const pl_logprob_query *q, pl_score *score);
