/* step.h: the scheduler's record of one step: what it has room for, how it is written out, and whose its
 * results are. Private to the scheduler.
 *     pl_step_begin(step, number);
 *     pl_step_add(step, seq, rows);  ...
 *     pl_step_write(step, pools, batch);
 *     while (pl_step_take_result(step, done, &result)) ... */
#pragma once

#include "coordinator/scheduler/pools.h"

/* One sequence's rows in a step, and the results that they yield. */
struct pl_step_chunk {
    pl_sequence *sequence; /* NULL once it has been removed */
    uint32_t first_position, row_count;
    pl_span_state state;
    uint32_t target_count;          /* on the rows just before the sampled one, or on the last rows */
    bool samples;                   /* from the last row */
    uint32_t first_target, sampler; /* indices in the batch */
    uint32_t mask;                  /* as in pl_sampler */
};

typedef struct {
    pl_batch_size limit;
    pl_step_chunk *chunks; /* [limit.spans] */
    uint64_t number;
    uint32_t chunk_count, row_count, bias_count, mask_shares;
    uint32_t chunks_masked;               /* how far pl_step_next_mask has come */
    uint32_t chunks_taken, targets_taken; /* how far pl_step_take_result has come */
} pl_step;

void pl_step_begin(pl_step *step, uint64_t number);
/* Adds as many of the sequence's next `rows` as fit, and returns their number. It may have rows in the step
 * already, unless it samples from them. */
uint32_t pl_step_add(pl_step *step, pl_sequence *seq, uint32_t rows);
void pl_step_write(pl_step *step, const pl_pools *pools, pl_batch *batch);
bool pl_step_next_mask(pl_step *step, pl_batch *batch, pl_wanted_mask *wanted);
/* Sets all of the result but `last`, and records it in the sequence. */
bool pl_step_take_result(pl_step *step, const pl_batch *done, pl_result *result);
void pl_step_forget(pl_sequence *seq); /* discards its results in every step */
