/* job.h: the engine's own copy of a valid request, in the form in which sequences use it. It changes only
 * while its prompts are being tokenized, which one thread does.
 *     reserve(pl_job_bytes(request, served));
 *     pl_job *job = pl_job_create(request, served, nonce, prefix_caching, st);
 *     pl_job_set_tokens(job, i, ids, count, st);   // for each prompt that is not token ids yet
 *     pl_job_free(job); */
#pragma once

#include "coordinator/engine/validate.h"
#include "coordinator/scheduler/scheduler.h"
#include "coordinator/text/decoder.h"

typedef struct {
    pl_request request; /* without its lists, which are below */
    const pl_served_model *served;
    size_t block_bytes;

    pl_prompt *prompts;      /* [request.prompt_count] */
    int32_t **encoded;       /* [request.prompt_count]: the tokens of those that came as text, or NULL */
    pl_buffer rendered_chat; /* if the request keeps it */
    uint32_t n, best_of;     /* the choices that are sent, and that are generated, for each prompt */
    uint32_t alternatives;   /* reported with each token */
    uint32_t prompt_alternatives;

    pl_sampler sampler;
    pl_bias_list biases;
    pl_bias_list early_biases; /* the same with the end tokens banned, for use until min_tokens */
    int32_t *end_tokens;
    size_t end_token_count;
    pl_stops *stops; /* NULL without stop strings */

    pl_cache_scope cache_scope; /* a digest of the tenant and the salt */
    int64_t submitted_ns;
    uint64_t nonce; /* random, and different for each job */
    bool prefix_caching;
} pl_job;

size_t pl_job_bytes(const pl_request *r,
                    const pl_served_model *served); /* all that pl_job_create allocates */
pl_job *pl_job_create(const pl_request *r, const pl_served_model *served, uint64_t nonce, bool prefix_caching,
                      pl_status *st);
void pl_job_free(pl_job *job);

/* Makes a prompt one of tokens, with a copy of those that truncation keeps. Its `text` is then what an echo
 * repeats, or empty if an echo is to be decoded from the tokens. */
bool pl_job_set_tokens(pl_job *job, size_t prompt, const int32_t *tokens, size_t count, pl_status *st);

/* These need the prompt's tokens. The sequence still lacks its arrays, its sched_call and its owner. */
uint32_t pl_job_max_tokens(const pl_job *job, size_t prompt);
pl_sequence pl_job_sequence(const pl_job *job, size_t prompt, uint32_t choice);

/* With best_of above n, no choice can be sent until all have ended and the best are known. */
static inline bool pl_job_picks_best(const pl_job *job) {
    return job->best_of > job->n;
}

/* Whether all of a choice's scores stay in memory, and it runs without waiting for its reader. */
static inline bool pl_job_keeps_output(const pl_job *job) {
    return job->request.unstreamed || pl_job_picks_best(job);
}

static inline bool pl_job_keeps_end_token(const pl_job *job) {
    return job->request.keeps_end_token || job->request.sampling.include_stop_str_in_output;
}

bool pl_job_is_end_token(const pl_job *job, int32_t token);

/* These need a tokenizer. The first is for output, and the second for the echo of a prompt without text. */
pl_decoder pl_job_decoder(const pl_job *job, size_t prompt);
pl_decoder pl_job_echo_decoder(const pl_job *job);
