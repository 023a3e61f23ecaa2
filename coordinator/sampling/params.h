/* params.h: the options with which a request says how to generate. They have the names and meanings that they
 * have in OpenAI's API and in vLLM's SamplingParams. table.h describes each field. Lists and texts are
 * borrowed.
 *     pl_sampling_params p = pl_sampling_params_default();
 *     p.temperature = 0;
 *     if (!pl_sampling_check(&p, st)) return false; */
#pragma once

#include "common/base/slice.h"
#include "common/base/status.h"
#include "common/step/batch.h"

#define PL_MAX_CHOICES 128 /* n and best_of */
#define PL_MAX_STOPS 256   /* strings, and likewise token ids */

typedef struct {
    const pl_slice *items;
    size_t count;
} pl_sampling_strings;

typedef struct {
    const int32_t *items;
    size_t count;
} pl_sampling_tokens;

typedef struct {
    const pl_bias *items;
    size_t count;
} pl_sampling_biases;

typedef enum { PL_TRUNCATE_LEFT, PL_TRUNCATE_RIGHT } pl_truncation_side;

typedef struct {
    double temperature, top_p, min_p;
    int64_t top_k;
    int64_t seed;
    double repetition_penalty, presence_penalty, frequency_penalty;
    pl_sampling_biases logit_bias;

    int64_t n, best_of;
    int64_t max_tokens, min_tokens;
    pl_sampling_strings stop;
    pl_sampling_tokens stop_token_ids;
    bool ignore_eos, include_stop_str_in_output, skip_special_tokens;
    int64_t logprobs, prompt_logprobs;

    int64_t truncate_prompt_tokens;
    pl_truncation_side truncation_side;
    pl_slice cache_salt;
    int64_t priority;

    /* These options are off until they are given, and have no value that means off. */
    bool has_seed, has_max_tokens, has_logprobs, has_prompt_logprobs;
    /* The model's or the API's limit for a request without max_tokens, or 0 for none. Unlike max_tokens, it
     * is lowered to what the context has room for. */
    uint32_t default_max_tokens;
} pl_sampling_params;

pl_sampling_params pl_sampling_params_default(void);

/* Checks everything that does not depend on the model. A failure is PL_INVALID, and its message names the
 * option and its range. */
bool pl_sampling_check(const pl_sampling_params *p, pl_status *st);
