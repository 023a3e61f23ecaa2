/* job.h: the engine's own copy of a valid request, in the form in which sequences use it. It changes only
 * while its prompts are being tokenized and its rules compiled, which one thread at a time does.
 *     reserve(pl_job_bytes(request, served));
 *     pl_job *job = pl_job_create(request, served, nonce, prefix_caching, st);
 *     pl_job_set_tokens(job, i, ids, count, st);   // for each prompt that is not token ids yet
 *     pl_job_free(job); */
#pragma once

#include "coordinator/engine/validate.h"
#include "coordinator/reply/rules.h"
#include "coordinator/scheduler/scheduler.h"
#include "coordinator/text/decoder.h"

enum { PL_REPLY_STARTS = PL_AFTER_REASONING + 1 };

typedef struct {
    pl_request request; /* without its prompts and the lists of its sampling options, which are below */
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
    size_t early_ban_count; /* of `end_tokens`, with those that ignore_eos leaves out of the other count */
    pl_stops *stops;        /* NULL without stop strings */
    bool has_own_stops;

    pl_reply_format format; /* zeroed unless it splits its replies */
    uint8_t *starts; /* [request.prompt_count]: each pl_reply_start; NULL unless it splits its replies */
    /* These are borrowed from its call, for the starts that its prompts have, if it needs rules. */
    const pl_reply_rules *rules[PL_REPLY_STARTS];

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
uint32_t pl_job_min_tokens(const pl_job *job, size_t prompt);
pl_sequence pl_job_sequence(const pl_job *job, size_t prompt, uint32_t choice);

static inline bool pl_job_needs_rules(const pl_job *job) {
    return pl_reply_needs_rules(job->request.tool_use, job->request.constraint);
}

static inline pl_reply_start pl_job_start(const pl_job *job, size_t prompt) {
    return job->starts ? (pl_reply_start)job->starts[prompt] : PL_IN_CONTENT;
}

static inline const pl_reply_rules *pl_job_rules(const pl_job *job, size_t prompt) {
    return job->rules[pl_job_start(job, prompt)];
}

/* Its runs stay open after they have been read, so that they can be read again. */
static inline bool pl_job_keeps_runs(const pl_job *job) {
    return job->request.unstreamed || job->request.replayable;
}

/* With best_of above n, no choice can be sent until all have ended and the best are known. */
static inline bool pl_job_picks_best(const pl_job *job) {
    return job->best_of > job->n;
}

/* Whether all of a choice's scores stay in memory, and it runs without waiting for its reader. */
static inline bool pl_job_keeps_output(const pl_job *job) {
    return pl_job_keeps_runs(job) || pl_job_picks_best(job);
}

/* An end token's text would make a constrained answer invalid, and is no part of the middle of a text. */
static inline bool pl_job_keeps_end_token(const pl_job *job) {
    const pl_request *r = &job->request;
    return (r->keeps_end_token || r->sampling.include_stop_str_in_output) && !pl_constrains_content(r) &&
           r->suffix.size == 0;
}

bool pl_job_is_end_token(const pl_job *job, int32_t token);

/* These need a tokenizer. The first is for output, and the second for the echo of a prompt without text. */
pl_decoder pl_job_decoder(const pl_job *job, size_t prompt);
pl_decoder pl_job_echo_decoder(const pl_job *job);
