/* reference.h: the operations in plain double precision. Each result comes with a bound on how far a right
 * implementation may be from it, derived from the roundings that it is allowed. No tolerance is tuned. */
#pragma once

#include <stdbool.h>

#include "common/step/batch.h"
#include "common/tensor/dtype.h"
#include "common/tensor/functions.h"

typedef struct {
    double value;
    double slack;
} estimate;

float ref_round(double value, pl_dtype dtype);
estimate ref_stored(estimate x, pl_dtype dtype); /* after one more rounding */
estimate ref_add(estimate x, estimate y);
estimate ref_multiply(estimate x, estimate y);
estimate ref_dot(const float *x, const float *y, size_t count); /* summed in fp32, in any order */
estimate ref_activate(pl_activation activation, estimate x);
estimate ref_gate(pl_activation activation, double limit, estimate gate, estimate up);
void ref_rotate(estimate *head, const float *angles /* [pairs, 2] */, size_t pairs);
void ref_quantise(estimate *head, size_t size, pl_dtype dtype); /* to 8 bits, with a scale of its own */
/* E4M3 by its definition: a code's value, and the value nearest to x, with ties going to the even code. */
double ref_e4m3(unsigned code);
double ref_nearest_e4m3(double x);
void ref_norm(estimate *out, const float *row, size_t size, pl_norm_kind kind, double epsilon,
              const float *gain, const float *bias /* or NULL */);
/* In place. The sum of squares is divided by `divisor`, and the gains may be NULL. */
void ref_rms_norm(estimate *x, size_t count, double divisor, double epsilon, const float *gains);
estimate ref_times_sigmoid(estimate x, double gate);

typedef struct {
    const estimate *keys, *values; /* the first of [count, heads, their size] */
    size_t count, heads, key_size, value_size;
    const float *sink;    /* a score with no value, or NULL */
    estimate *room;       /* [count], to work in */
    double cap;           /* of the scaled scores, or 0 */
    bool float16_weights; /* the probabilities have that type's range, whatever `working` is */
} ref_context;

/* The scaled query and the probabilities may be rounded to `working`. */
void ref_attend(estimate *out, const float *query, const ref_context *context, double scale,
                pl_dtype working);

typedef struct {
    int32_t token;
    double logit;
} ref_candidate;

/* Likeliest first, and lowest id first among equals. */
void ref_sort(ref_candidate *candidates, size_t count);
double ref_log_sum_exp(const float *logits, size_t vocab);

/* Steps 1 and 2 of pl_sampler: `out` gets every token, sorted. */
void ref_adjust(ref_candidate *out, const float *logits, size_t vocab, const pl_sampler *sampler,
                const pl_bias *biases, const int32_t *history, size_t history_tokens);
/* Step 3: how many of those the filters keep, with min_p and top_p loosened by the factor 1 + leeway. */
size_t ref_kept(const ref_candidate *sorted, size_t vocab, const pl_sampler *sampler, double leeway);
/* Step 4: the largest wins. */
double ref_gumbel_score(const ref_candidate *candidate, const pl_sampler *sampler);
