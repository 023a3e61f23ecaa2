#include "common/model/rope.h"

#include <math.h>

uint32_t pl_rope_pairs(const pl_rope *r, uint32_t head_size) {
    if (r->kind == PL_ROPE_PROPORTIONAL) return head_size / 2;
    return r->kind == PL_ROPE_NONE ? 0 : (uint32_t)(head_size * r->partial_rotary_factor + 1e-6) / 2;
}

static bool positive(double value) {
    return isfinite(value) && value > 0;
}

bool pl_rope_check(const pl_rope *r, uint32_t head_size, pl_status *st) {
    if (r->kind == PL_ROPE_NONE) return true;
    if (!(r->partial_rotary_factor > 0 && r->partial_rotary_factor <= 1))
        return pl_fail(st, PL_INVALID, "partial_rotary_factor must be above 0 and at most 1, not %g",
                       r->partial_rotary_factor);
    double turning = r->kind == PL_ROPE_PROPORTIONAL ? head_size : head_size * r->partial_rotary_factor;
    if ((uint32_t)(turning + 1e-6) % 2 != 0 || pl_rope_pairs(r, head_size) == 0)
        return pl_fail(st, PL_INVALID, "a rotary embedding needs an even head size, not %g", turning);
    if (!positive(r->magnitude))
        return pl_fail(st, PL_INVALID, "the rope's attention_factor must be positive, not %g",
                       (double)r->magnitude);
    if (r->kind == PL_ROPE_YARN &&
        !(positive(r->low_factor) && positive(r->high_factor - r->low_factor) && r->theta > 1))
        return pl_fail(st, PL_INVALID, "YaRN needs 0 < beta_slow < beta_fast, and a rope_theta above 1");
    if (!positive(r->theta)) return pl_fail(st, PL_INVALID, "rope_theta must be positive, not %g", r->theta);
    if (r->kind != PL_ROPE_PLAIN && !positive(r->factor))
        return pl_fail(st, PL_INVALID, "the rope scaling factor must be positive, not %g", r->factor);
    if (r->kind == PL_ROPE_LLAMA3 &&
        !(positive(r->low_factor) && positive(r->high_factor - r->low_factor) && r->original_max_positions))
        return pl_fail(st, PL_INVALID,
                       "llama3 rope scaling needs 0 < low_freq_factor < high_freq_factor and a positive "
                       "original_max_position_embeddings");
    return true;
}

/* llama3 and YaRN keep the fast dimensions' frequencies, divide the slow ones' by the factor, and blend those
 * between. The kept_by functions give the weight of the unscaled frequency in that blend. */
static double kept_by_llama3(const pl_rope *r, double frequency) {
    double rotations = r->original_max_positions * frequency / (2 * M_PI);
    return (rotations - r->low_factor) / (r->high_factor - r->low_factor);
}

static double pair_with_rotations(const pl_rope *r, uint32_t pairs, double rotations) {
    return pairs * log(r->original_max_positions / (rotations * 2 * M_PI)) / log(r->theta);
}

static double kept_by_yarn(const pl_rope *r, uint32_t pairs, uint32_t pair) {
    double first = pair_with_rotations(r, pairs, r->high_factor),
           last = pair_with_rotations(r, pairs, r->low_factor);
    first = fmax(r->rounds_range ? floor(first) : first, 0);
    last = fmin(r->rounds_range ? ceil(last) : last, 2.0 * pairs - 1);
    return 1 - (pair - first) / (last == first ? 0.001 : last - first);
}

float pl_rope_frequency(const pl_rope *r, uint32_t pairs, pl_rope_table table, uint32_t pair) {
    double frequency = pow(r->theta, -(double)pair / pairs);
    if (r->kind == PL_ROPE_PROPORTIONAL && pair >= (uint32_t)(pairs * r->partial_rotary_factor + 1e-6))
        return 0;
    if (r->kind == PL_ROPE_LINEAR || r->kind == PL_ROPE_PROPORTIONAL) frequency /= r->factor;
    if (r->kind == PL_ROPE_LLAMA3 || r->kind == PL_ROPE_YARN) {
        double kept = fmin(1, fmax(0, r->kind == PL_ROPE_YARN ? kept_by_yarn(r, pairs, pair)
                                                              : kept_by_llama3(r, frequency)));
        frequency *= kept + (1 - kept) / r->factor;
    }
    float divisor = r->divisors[table][pair];
    return (float)(divisor > 0 ? frequency / divisor : frequency);
}
