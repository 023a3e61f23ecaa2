/* batch.h: one step's work, as the scheduler writes it and the kernels read it.
 * A step is a list of rows, one for each token to run. Rows of one sequence are consecutive and form a
 * span: one row in decode, a chunk of the prompt in prefill. A step describes its sequences in full,
 * so a worker keeps nothing between steps except its caches and the last step's sampled tokens. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/arena.h"
#include "common/step/pool.h"

PL_BEGIN_C

/* A step is queued while the one before it runs, so that the device never waits for the host. It is a
 * power of two. The scheduler's simulation is also built with another, to show that nothing else assumes
 * this. */
#ifndef PL_STEPS_IN_FLIGHT
#define PL_STEPS_IN_FLIGHT 2
#endif

#define PL_MAX_RANKS 64
#define PL_MAX_LOGPROBS 20 /* alternatives reported for a token */
#define PL_MAX_BIASES 1024 /* of one sampler, banned tokens included */

/* A row's token may still be on its way: the result of sampler `index` of the step just before. */
#define PL_PENDING_TOKEN(index) (-1 - (int32_t)(index))
/* In pl_score: the row's logits held NaN or +infinity, or no token was left to choose. */
#define PL_NO_TOKEN (-1)

typedef struct {
    int32_t token;     /* an id, or PL_PENDING_TOKEN */
    uint32_t position; /* in its sequence, from 0 */
    uint32_t page;     /* where its K and V go in this array's pool, at offset position % PL_PAGE_TOKENS */
    uint32_t rope;     /* which table of rotary frequencies it takes: 1 is longrope's long one */
} pl_row;

/* A span's slots in the state pool. No span writes a slot that another span of its step reads or writes. */
typedef struct {
    uint32_t from;       /* has the state before the span. At position 0 that is zeros, and it is not read */
    uint32_t to;         /* gets the state after the span, and may be `from` */
    uint32_t saved;      /* gets the state after `saved_rows` of the span's rows, and is a third slot */
    uint32_t saved_rows; /* 0 if nothing is saved */
} pl_span_state;

/* Spans are in row order and cover every row. Those of one row come first. */
typedef struct {
    uint32_t first_row;
    uint32_t row_count;
    uint32_t first_position; /* the tokens before it are in the cache */
    uint32_t first_page;     /* index in `pages` of its page table, which covers its last row */
    pl_span_state state;     /* in a model that has recurrent sublayers */
} pl_span;

/* Chooses the token that follows a row. Samplers are in row order, and a span may have several. In this
 * order:
 *   1. The tokens that its mask bans get -infinity, and biases are added.
 *   2. The repetition penalty divides positive logits, and multiplies negative ones, of tokens in the
 *      prompt or the output. Tokens in the output then lose presence + frequency * their count.
 *   3. At temperature 0, the largest logit wins, and the lowest id breaks a tie. Otherwise logits are
 *      divided by the temperature, and min_p, top_k and top_p each filter what the one before kept.
 *      A filter keeps every token that ties with the last that it needs.
 *   4. The largest logit - log(-log(pl_random_unit(pl_random_at(key, id)))) wins. This is an exact draw
 *      from the kept tokens (the Gumbel-max trick) that needs no sorting and no sum across ranks. */
typedef struct {
    uint64_t key; /* made from the request's seed and the position */
    uint32_t row;
    uint32_t span;          /* the row's, whose page table leads to the tokens that are penalised */
    uint32_t prompt_tokens; /* positions from here on are output */
    float temperature;
    float top_p;              /* 1: off */
    float min_p;              /* 0: off */
    uint32_t top_k;           /* 0: off */
    float repetition_penalty; /* 1: off */
    float presence_penalty;
    float frequency_penalty;
    uint32_t first_bias; /* its entries in `biases`, no token twice */
    uint16_t bias_count;
    int16_t logprobs; /* alternatives wanted; -1 for no logprobs at all */
    uint32_t mask;    /* 1 + its index in `masks`; 0 if it has none */
} pl_sampler;

typedef struct {
    int32_t token;
    float value; /* -INFINITY bans the token */
} pl_bias;

/* The tokens that some of a step's samplers may choose. A mask depends on the token before, which may be
 * pending, so masks are written while the step's layers run, and only its samplers wait for them. A mask has
 * a bit for each id of the vocabulary, the lowest bit of a word first, which is 1 if the token is allowed. */
typedef struct {
    uint32_t *in_force; /* [masks]: 0 if the mask allows every token, and its words are then not read */
    uint32_t *words;    /* [masks, mask_words] */
    uint32_t mask_words;
} pl_masks;

/* Asks how likely `token` is to follow a row: a prompt logprob. Targets are in row order. */
typedef struct {
    uint32_t row;
    int32_t token;
    int32_t logprobs; /* alternatives wanted */
} pl_target;

/* A sampler's or target's result. Figures come from the model's own logits, before masks, penalties,
 * biases, temperature and filters. Only `token` is set for a sampler that wants no logprobs, and only the
 * wanted alternatives (at most the vocabulary), likeliest first and lowest id first among equals. */
typedef struct {
    int32_t token; /* or PL_NO_TOKEN */
    float logprob;
    uint32_t rank; /* 1 + the number of likelier tokens */
    int32_t top_tokens[PL_MAX_LOGPROBS];
    float top_logprobs[PL_MAX_LOGPROBS];
} pl_score;

/* The lengths of a step's arrays. As a limit, it is the most that a step may hold. */
typedef struct {
    uint32_t pools; /* that have their own `rows` and `pages` */
    uint32_t rows;
    uint32_t spans;
    uint32_t pages;
    uint32_t samplers;
    uint32_t biases;
    uint32_t targets;
} pl_batch_size;

/* The most that any of a step's samplers needs to see of its logits. Masks, biases, penalties and min_p need
 * no more than the first two give. */
typedef enum {
    PL_SAMPLES_GREEDILY,   /* the best of each rank's part */
    PL_SAMPLES_DRAWS,      /* that, and then the best of each part after the noise */
    PL_SAMPLES_WHOLE_ROWS, /* all of them: for top_k, top_p or logprobs */
} pl_sampling_need;

typedef struct {
    pl_batch_size count;
    uint32_t single_spans;     /* how many spans have one row */
    uint32_t longest_span;     /* in rows */
    uint32_t longest_context;  /* the largest position, plus one */
    uint32_t reads_inner_rows; /* nonzero if there is a target, or a sampler before its span's last row */
    uint32_t sampling;         /* a pl_sampling_need */
    uint32_t masks;            /* how many samplers have one */
} pl_batch_header;

/* A step's arrays, in a ring's slot or at fixed addresses on a device. */
typedef struct {
    pl_batch_header header;
    pl_row *rows[PL_MAX_POOLS]; /* the pools' copies differ only in `page` */
    pl_span *spans;
    uint32_t *pages[PL_MAX_POOLS]; /* the spans' page tables; an entry that is behind a pool's window is 0 */
    pl_sampler *samplers;
    pl_bias *biases;
    pl_target *targets;
    pl_score *sampled; /* [samplers], the result */
    pl_score *scored;  /* [targets], the result */
    pl_masks masks;    /* they come later than the rest, so masks.h carves and copies them */
} pl_batch;

/* The limit of a node's steps. It has room for as many samplers as spans, and for every span's page table at
 * full length, but not for PL_MAX_BIASES in every sampler. */
pl_batch_size pl_batch_limit(uint32_t max_rows, uint32_t max_spans, uint32_t max_context, uint32_t pools);
bool pl_batch_is_within(const pl_batch_size *size, const pl_batch_size *limit);
void pl_batch_carve(pl_arena *a, const pl_batch_size *limit, pl_batch *b);

/* Derives the rest of the header from its counts and the arrays, which must be on the host. */
void pl_batch_summarise(pl_batch *b);

#define PL_MAX_BATCH_ARRAYS 24

typedef enum { PL_BATCH_INPUTS, PL_BATCH_RESULTS } pl_batch_part;

typedef struct {
    uint32_t count;
    struct {
        void *data;
        size_t bytes; /* may be 0 */
    } of[PL_MAX_BATCH_ARRAYS];
} pl_batch_arrays;

/* Lists a batch's inputs or results at the lengths in `size`, always in the same order, for copying them. */
pl_batch_arrays pl_batch_list(const pl_batch *b, const pl_batch_size *size, pl_batch_part part);

PL_END_C
