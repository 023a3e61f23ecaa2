#include "coordinator/engine/scores.h"

typedef struct {
    int32_t token;
    float logprob;
} alternative;

typedef struct {
    alternative chosen;
    uint32_t rank;
    alternative top[];
} slot;

size_t pl_score_bytes(uint32_t alternatives) {
    return sizeof(slot) + alternatives * sizeof(alternative);
}

float pl_floored_logprob(float logprob) {
    return logprob > PL_LOGPROB_FLOOR ? logprob : PL_LOGPROB_FLOOR;
}

static slot *slot_at(const pl_score_ring *ring, uint32_t number) {
    return (slot *)(ring->slots + number % ring->capacity * pl_score_bytes(ring->alternatives));
}

void pl_scores_push(pl_score_ring *ring, const pl_score *score) {
    PL_ASSERT(ring->pushed - ring->popped < ring->capacity);
    slot *to = slot_at(ring, ring->pushed++);
    to->chosen = (alternative){score->token, pl_floored_logprob(score->logprob)};
    to->rank = score->rank;
    for (uint32_t i = 0; i < ring->alternatives; i++)
        to->top[i] = (alternative){score->top_tokens[i], pl_floored_logprob(score->top_logprobs[i])};
}

void pl_scores_pop(pl_score_ring *ring, pl_score *to) {
    PL_ASSERT(ring->popped < ring->pushed);
    const slot *from = slot_at(ring, ring->popped++);
    *to = (pl_score){.token = from->chosen.token, .logprob = from->chosen.logprob, .rank = from->rank};
    for (uint32_t i = 0; i < ring->alternatives; i++) {
        to->top_tokens[i] = from->top[i].token;
        to->top_logprobs[i] = from->top[i].logprob;
    }
}
