/* bench_report.h: sets what `plimsoll bench` timed against the machine's measured ceilings, and prints it.
 * A step of decode must read every matrix and each stream's KV once, so its ceiling is memory bandwidth.
 * Prefill must do two operations for each weight and token, and causal attention's, so its ceiling is
 * arithmetic. Only that necessary work is counted. */
#pragma once

#include "coordinator/node/node.h"
#include "coordinator/options/options.h"

typedef struct {
    const pl_options *options;
    pl_node *node;

    pl_ceilings ceilings;
    double decode_rate, prefill_rate, scoring_rate; /* tokens a second; the last is a prefill with logprobs */
    double decode_context;                          /* a stream's mean length while decode was timed */
    double start_seconds, streaming_seconds;        /* until ready, and the weights' part of that */
    size_t free_at_ready[PL_MAX_RANKS], free_after[PL_MAX_RANKS];
    pl_trial_step trials[2]; /* for --profile: a step of decode, and the last of the prefill */
    double operation_seconds[2][PL_OPERATIONS];
} pl_bench;

bool pl_bench_print(const pl_bench *b, pl_status *st);
