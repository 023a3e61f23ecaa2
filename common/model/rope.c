#include <math.h>

#include "common/model/model.h"

uint32_t pl_rope_pairs(const pl_model *m) {
    return m->rope.kind == PL_ROPE_NONE ? 0 : (uint32_t)(m->head_size * m->rope.turned + 1e-6) / 2;
}

/* In these two, fast dimensions stay, slow ones are stretched by the factor, and those between are
 * blended. */
static double kept_by_llama3(const pl_rope *r, double frequency) {
    double turns = r->original_max_positions * frequency / (2 * M_PI);
    return (turns - r->low_factor) / (r->high_factor - r->low_factor);
}

static double pair_that_turns(const pl_rope *r, uint32_t pairs, double turns) {
    return pairs * log(r->original_max_positions / (turns * 2 * M_PI)) / log(r->theta);
}

static double kept_by_yarn(const pl_rope *r, uint32_t pairs, uint32_t pair) {
    double first = pair_that_turns(r, pairs, r->high_factor), last = pair_that_turns(r, pairs, r->low_factor);
    first = fmax(r->rounds_range ? floor(first) : first, 0);
    last = fmin(r->rounds_range ? ceil(last) : last, 2.0 * pairs - 1);
    return 1 - (pair - first) / (last == first ? 0.001 : last - first);
}

float pl_rope_frequency(const pl_model *m, pl_rope_table table, uint32_t pair) {
    const pl_rope *r = &m->rope;
    uint32_t pairs = pl_rope_pairs(m);
    if (table == PL_WINDOW_ROPE && m->window_theta > 0)
        return (float)pow(m->window_theta, -(double)pair / pairs);
    double frequency = pow(r->theta, -(double)pair / pairs);
    if (r->kind == PL_ROPE_LINEAR) frequency /= r->factor;
    if (r->kind == PL_ROPE_LLAMA3 || r->kind == PL_ROPE_YARN) {
        double kept = fmin(1, fmax(0, r->kind == PL_ROPE_YARN ? kept_by_yarn(r, pairs, pair)
                                                              : kept_by_llama3(r, frequency)));
        frequency *= kept + (1 - kept) / r->factor;
    }
    float divisor = r->divisors[table == PL_LONG_ROPE][pair];
    return (float)(divisor > 0 ? frequency / divisor : frequency);
}

uint32_t pl_rope_short_tokens(const pl_model *m) {
    return m->rope.kind == PL_ROPE_LONG ? m->rope.original_max_positions : 0;
}
