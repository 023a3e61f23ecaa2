/* scores.h: a ring of logprobs that wait for their reader. It keeps only the alternatives that were asked
 * for, in memory that it borrows, and makes every figure finite.
 *     pl_score_ring ring = {.slots = memory, .capacity = n, .alternatives = k};   // n * pl_score_bytes(k)
 *     pl_scores_push(&ring, score);
 *     pl_scores_pop(&ring, &score); */
#pragma once

#include "coordinator/engine/engine.h"

typedef struct {
    char *slots;
    uint32_t capacity, alternatives;
    uint32_t pushed, popped; /* totals, which never wrap with the ring */
} pl_score_ring;

size_t pl_score_bytes(uint32_t alternatives);
void pl_scores_push(pl_score_ring *ring, const pl_score *score); /* there must be room */
void pl_scores_pop(pl_score_ring *ring, pl_score *to);

float pl_floored_logprob(float logprob); /* never below PL_LOGPROB_FLOOR, and never NaN */
