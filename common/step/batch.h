/* batch.h: one step's work, as the scheduler writes it and the kernels read it.
 * A step is a list of rows, one for each token to run. Rows of one sequence are consecutive and form a
 * span: one row in decode, a chunk of the prompt in prefill. A step describes its sequences in full,
 * so a worker keeps nothing between steps except the KV pages and the last step's sampled tokens. */
#pragma once

#include <stdint.h>

#include "common/base/arena.h"

PL_BEGIN_C

#define PL_PAGE_TOKENS 16 /* tokens in a KV page */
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
    uint32_t page;     /* where its K and V go, at offset position % PL_PAGE_TOKENS */
    uint32_t rope;     /* which of the tables of rotary frequencies it takes */
} pl_row;

/* Spans are in row order and cover every row. Those of one row come first. */
typedef struct {
    uint32_t first_row;
    uint32_t row_count;
    uint32_t first_position; /* the tokens before it are in the cache */
    uint32_t first_page;     /* index in `pages` of its page table, which covers its last row */
} pl_span;

/* Chooses the token that follows a span's last row. In this order:
 *   1. Biases are added.
 *   2. The repetition penalty divides positive logits, and multiplies negative ones, of tokens in the
 *      prompt or the output. Tokens in the output then lose presence + frequency * their count.
 *   3. At temperature 0, the largest logit wins, and the lowest id breaks a tie. Otherwise logits are
 *      divided by the temperature, and min_p, top_k and top_p each filter what the one before kept.
 *      A filter keeps every token that ties with the last that it needs.
 *   4. The largest logit - log(-log(pl_random_unit(pl_random_at(key, id)))) wins. This is an exact draw
 *      from the kept tokens (the Gumbel-max trick) that needs no sorting and no sum across ranks. */
typedef struct {
    uint64_t key; /* made from the request's seed and the position */
    uint32_t span;
    uint32_t prompt_tokens; /* positions from here on are output */
    float temperature;
    float top_p;              /* 1: off */
    float min_p;              /* 0: off */
    uint32_t top_k;           /* 0: off */
    float repetition_penalty; /* 1: off */
    float presence_penalty;
    float frequency_penalty;
    uint32_t first_bias; /* its entries in `biases`, no token twice */
    uint32_t bias_count;
    int32_t logprobs; /* alternatives wanted; -1 for no logprobs at all */
} pl_sampler;

typedef struct {
    int32_t token;
    float value; /* -INFINITY bans the token */
} pl_bias;

/* Asks how likely `token` is to follow a row: a prompt logprob. Targets are in row order. */
typedef struct {
    uint32_t row;
    int32_t token;
    int32_t logprobs; /* alternatives wanted */
} pl_target;

/* A sampler's or target's result. Figures come from the model's own logits, before penalties, biases,
 * temperature and filters. Only `token` is set for a sampler that wants no logprobs, and only the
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
    uint32_t rows;
    uint32_t spans;
    uint32_t pages;
    uint32_t samplers; /* at most one a span */
    uint32_t biases;
    uint32_t targets; /* at most one a row */
} pl_batch_size;

typedef struct {
    pl_batch_size count;
    uint32_t single_spans;    /* how many spans have one row */
    uint32_t longest_span;    /* in rows */
    uint32_t longest_context; /* the largest position, plus one */
} pl_batch_header;

/* A step's arrays, in a ring's slot or at fixed addresses on a device. */
typedef struct {
    pl_batch_header header;
    pl_row *rows;
    pl_span *spans;
    uint32_t *pages;
    pl_sampler *samplers;
    pl_bias *biases;
    pl_target *targets;
    pl_score *sampled; /* [samplers], the result */
    pl_score *scored;  /* [targets], the result */
    /* Where windowed layers have pages of their own: `rows` and `pages` for them. Those behind the window are
     * 0. */
    pl_row *window_rows;
    uint32_t *window_pages;
} pl_batch;

static inline pl_batch pl_batch_windowed(pl_batch b) {
    b.rows = b.window_rows;
    b.pages = b.window_pages;
    return b;
}

/* The first position that a row sees. A window of 0 is none. */
PL_INLINE uint32_t pl_window_start(uint32_t position, uint32_t window) {
    return window > 0 && position >= window ? position + 1 - window : 0;
}

/* A sequence holds at most this many window pages, and a step's sequences together this many more. */
static inline uint32_t pl_window_share(uint32_t window) {
    return (window + PL_PAGE_TOKENS - 2) / PL_PAGE_TOKENS + 2;
}

static inline uint32_t pl_window_slack(uint32_t max_rows) {
    return max_rows / PL_PAGE_TOKENS;
}

/* The limit of a node's steps. It always has room for every span's page table at full length, but not
 * for PL_MAX_BIASES in every sampler. */
pl_batch_size pl_batch_limit(uint32_t max_rows, uint32_t max_spans, uint32_t max_context);
void pl_batch_carve(pl_arena *a, const pl_batch_size *limit, pl_batch *b);
void pl_batch_carve_windows(pl_arena *a, const pl_batch_size *limit, pl_batch *b);
/* Derives the rest of the header from its counts and the spans, which must be on the host. */
void pl_batch_summarise(pl_batch *b);

PL_END_C
