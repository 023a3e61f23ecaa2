#include <math.h>

#include "common/model/model.h"

uint32_t pl_rope_pairs(const pl_model *m) {
    return m->rope.kind == PL_ROPE_NONE ? 0 : m->head_size / 2;
}

/* Fast dimensions stay, slow ones are stretched by the factor, and those between are blended. */
static double llama3_frequency(const pl_rope *r, double frequency) {
    double turns = r->original_max_positions * frequency / (2 * M_PI);
    double kept = fmin(1, fmax(0, (turns - r->low_factor) / (r->high_factor - r->low_factor)));
    return frequency * (kept + (1 - kept) / r->factor);
}

float pl_rope_frequency(const pl_model *m, uint32_t pair) {
    double frequency = pow(m->rope.theta, -(double)pair / pl_rope_pairs(m));
    if (m->rope.kind == PL_ROPE_LINEAR) frequency /= m->rope.factor;
    if (m->rope.kind == PL_ROPE_LLAMA3) frequency = llama3_frequency(&m->rope, frequency);
    if (m->rope.divisors[pair] > 0) frequency /= m->rope.divisors[pair];
    return (float)frequency;
}
