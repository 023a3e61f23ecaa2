/* scans.h: passes over logits, from which sampling and scoring are built. */
#pragma once

#include "common/base/random.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/simd/vec.h"

/* The vector at x[i], with -infinity past the end. */
INLINE vec load_logits(const float *x, size_t i, size_t count) {
    if (__builtin_expect(count - i >= LANES, 1)) return load(x + i);
    float last[LANES];
    for (size_t lane = 0; lane < LANES; lane++) last[lane] = i + lane < count ? x[i + lane] : -INFINITY;
    return load(last);
}

static float largest(const float *x, size_t count) {
    vec best = splat(-INFINITY);
    uint32_t finite = (1U << LANES) - 1;
    for (size_t i = 0; i < count; i += LANES) {
        vec v = load_logits(x, i, count);
        best = larger(best, v);
        finite &= lanes_at_least(splat(__FLT_MAX__), v);
    }
    return finite == (1U << LANES) - 1 ? largest_lane(best) : NAN;
}

static size_t find_from(const float *x, float least, size_t first, size_t count) {
    for (size_t i = first; i < count; i += LANES) {
        uint32_t found = lanes_at_least(load_logits(x, i, count), splat(least));
        if (found) return i + (size_t)__builtin_ctz(found);
    }
    return count;
}

static size_t count_above(const float *x, float bar, size_t count) {
    vec_mask counts = {0};
    for (size_t i = 0; i < count; i += LANES) counts -= load_logits(x, i, count) > bar;
    size_t total = 0;
    for (size_t lane = 0; lane < LANES; lane++) total += (size_t)counts[lane];
    return total;
}

static double mass_above(const float *x, float bar, float shift, size_t count) {
    const size_t run = (size_t)32 * LANES; /* short enough to sum in floats */
    double total = 0;
    for (size_t first = 0; first < count; first += run) {
        vec sum = splat(0);
        for (size_t i = first; i < PL_MIN(first + run, count); i += LANES) {
            vec v = load_logits(x, i, count);
            sum += choose(v > bar, exponential(v - shift), splat(0));
        }
        total += sum_of_lanes(sum);
    }
    return total;
}

static void temper(float *x, float shift, float temperature, size_t count) {
    for (size_t i = 0; i < count; i++) x[i] = (x[i] - shift) / temperature;
}

/* -log(-log(u)) is below -log(1 - u), and a float's bits, read as a number, are just below its logarithm. */
static void bound_draws(float *restrict to, const float *x, const uint32_t *tokens, uint64_t key,
                        size_t count) {
    const float slack = 0.001F; /* for rounding, here and in the exact draw */
    for (size_t i = 0; i < count; i++) {
        float complement = 1.0F - pl_random_unit(pl_random_at(key, tokens[i]));
        int32_t below_one = (int32_t)(pl_f32_bits(1.0F) - pl_f32_bits(complement));
        to[i] = x[i] + ((float)below_one * (float)(M_LN2 * 0x1p-23) + slack);
    }
}
