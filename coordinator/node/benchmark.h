/* benchmark.h: times a node's start, decode and prefill, and measures the machine's ceilings in turn with
 * them.
 *
 *     pl_node *n = pl_node_create(&node_config, st);
 *     pl_benchmark_result result;
 *     if (n && pl_benchmark_run(n, &config, &result, st)) report(&n->plan, &result);
 *     return pl_node_destroy(n, st); */
#pragma once

#include "coordinator/node/node.h"

typedef struct {
    uint32_t rounds;
    uint32_t prompt_tokens;                          /* of the prefill */
    uint32_t streams, context_tokens, decode_tokens; /* of the decode */
    bool times_scoring;                              /* A prefill with prompt logprobs is timed too. */
    int64_t prompt_logprobs;                         /* how many alternatives that one asks for */
    bool profiles;
} pl_benchmark_config;

typedef struct {
    pl_profile_step step;
    double seconds[PL_OPERATIONS];
} pl_step_profile;

typedef struct {
    pl_ceilings ceilings;
    /* Tokens a second, as the median of the rounds. The last is 0 unless scoring was timed. */
    double decode_rate, prefill_rate, scoring_rate;
    double decode_context;                   /* a stream's mean length while decode was timed */
    double start_seconds, streaming_seconds; /* until ready, and the weights' part of that */
    size_t free_at_ready[PL_MAX_RANKS], free_after[PL_MAX_RANKS]; /* SIZE_MAX on the CPU */
    pl_step_profile decode_profile, prefill_profile; /* The second is of the prefill's last step. */
} pl_benchmark_result;

/* Takes a node that has just been created. It refuses sizes that the plan cannot hold before it loads. */
bool pl_benchmark_run(pl_node *n, const pl_benchmark_config *config, pl_benchmark_result *result,
                      pl_status *st);
