/* rows.h: what is done to one row at a time: conversions, activations, norms and softmax.
 * Order: a sum runs down each lane and then across the lanes, so it depends on the row's length alone. */
#pragma once

#include "kernels/cpu/simd.h"
#include "kernels/cpu/simd/vec.h"

static void widen(float *to, const void *from, pl_dtype dtype, size_t count) {
    if (dtype == PL_F32) {
        memcpy(to, from, count * sizeof *to);
        return;
    }
    for (size_t i = 0; i < count; i += LANES) {
        vec_u16 halves = load_halves((const char *)from + i * sizeof(uint16_t));
        store(to + i, dtype == PL_F16 ? from_f16(halves) : from_bf16(halves));
    }
}

static void narrow(void *to, pl_dtype dtype, const float *from, size_t count) {
    if (dtype == PL_F32) {
        memcpy(to, from, count * sizeof *from);
        return;
    }
    for (size_t i = 0; i < count; i += LANES) {
        vec v = load(from + i);
        store_halves((char *)to + i * sizeof(uint16_t), dtype == PL_F16 ? to_f16(v) : to_bf16(v));
    }
}

static void add(float *to, const float *a, const float *b, size_t count) {
    for (size_t i = 0; i < count; i += LANES) store(to + i, load(a + i) + load(b + i));
}

static void multiply(float *to, const float *a, const float *b, size_t count) {
    for (size_t i = 0; i < count; i += LANES) store(to + i, load(a + i) * load(b + i));
}

static void blend(float *to, const float *a, float a_share, const float *b, float b_share, size_t count) {
    for (size_t i = 0; i < count; i += LANES)
        store(to + i, multiply_add(load(a + i), splat(a_share), load(b + i) * b_share));
}

INLINE vec times_sigmoid(vec x, vec of) {
    return x / (1.0F + exponential(smaller(splat(88), -of)));
}

/* The normal distribution's integral up to x, within 2e-7 (Abramowitz and Stegun, formula 7.1.26). */
INLINE vec normal_integral(vec x) {
    static const float series[] = {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F};
    vec z = larger(x, -x) * (float)M_SQRT1_2;
    vec t = 1.0F / multiply_add(z, splat(0.3275911F), splat(1));
    vec sum = splat(1.061405429F);
    UNROLLED for (size_t i = 0; i < PL_COUNT(series); i++) sum = multiply_add(sum, t, splat(series[i]));
    vec tail = 0.5F * sum * t * exponential(-z * z);
    return choose(x < 0.0F, tail, 1.0F - tail);
}

INLINE vec activation(vec x, pl_activation kind) {
    const float tanh_scale = (float)(M_2_SQRTPI * M_SQRT2); /* 1 + tanh(u) is twice the sigmoid of 2u */
    switch (kind) {
    case PL_SILU: return times_sigmoid(x, x);
    case PL_GELU_TANH: return times_sigmoid(x, tanh_scale * multiply_add(0.044715F * x * x, x, x));
    case PL_GELU_ERF: return x * normal_integral(x);
    case PL_SQUARED_RELU: return larger(splat(0), x) * larger(splat(0), x);
    case PL_CLAMPED_SWIGLU: return times_sigmoid(x, 1.702F * x);
    case PL_RELU: break;
    }
    return larger(splat(0), x);
}

INLINE vec gated_activation(vec gate, vec up, pl_activation kind, float limit) {
    if (kind == PL_CLAMPED_SWIGLU) {
        gate = smaller(splat(limit), gate);
        up = smaller(splat(limit), larger(splat(-limit), up)) + 1.0F;
    }
    return activation(gate, kind) * up;
}

static void activate(float *to, const float *from, pl_activation kind, float limit, bool gated,
                     size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        if (gated) {
            vec low = load(from + 2 * i);
            vec high = load(from + 2 * i + LANES);
            store(to + i, gated_activation(evens(low, high), odds(low, high), kind, limit));
        } else {
            store(to + i, activation(load(from + i), kind));
        }
    }
}

static float mean_of(const float *x, size_t count) {
    vec sum = splat(0);
    for (size_t i = 0; i < count; i += LANES) sum += load(x + i);
    return sum_of_lanes(sum) / (float)count;
}

static void normalise(float *to, const float *from, pl_norm_kind kind, float epsilon, const pl_norm *norm,
                      size_t count) {
    float mean = kind == PL_LAYER_NORM ? mean_of(from, count) : 0;
    vec squares = splat(0);
    for (size_t i = 0; i < count; i += LANES) {
        vec centred = load(from + i) - mean;
        squares = multiply_add(centred, centred, squares);
    }
    float scale = 1.0F / sqrtf(sum_of_lanes(squares) / (float)count + epsilon);
    const float *gain = norm->gain;
    for (size_t i = 0; i < count; i += LANES)
        store(to + i, (load(from + i) - mean) * scale * (gain ? load(gain + i) : splat(1)));
    if (norm->bias) add(to, to, norm->bias, count);
}

static void gate(float *x, const float *gates, size_t count) {
    for (size_t i = 0; i < count; i += LANES) store(x + i, times_sigmoid(load(x + i), load(gates + i)));
}

static void cap(float *x, float limit, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        vec v = load(x + i), decay = exponential(choose(v < 0.0F, v, -v) * (2 / limit));
        vec size = (1.0F - decay) / (1.0F + decay) * limit;
        store(x + i, choose(v < 0.0F, -size, size));
    }
}

static pl_softmax weigh(float *scores, float scale, size_t count, size_t padded) {
    vec largest = splat(-INFINITY);
    for (size_t i = 0; i < count; i += LANES) {
        vec scaled = load(scores + i) * scale;
        if (count - i < LANES) scaled = choose(first_lanes(count - i), scaled, splat(-INFINITY));
        store(scores + i, scaled);
        largest = larger(largest, scaled);
    }
    float shift = largest_lane(largest);
    vec total = splat(0);
    size_t i = 0;
    for (; i < count; i += LANES) {
        vec weight = exponential(load(scores + i) - shift);
        store(scores + i, weight);
        total += weight;
    }
    for (; i < padded; i += LANES) store(scores + i, splat(0));
    return (pl_softmax){shift, sum_of_lanes(total)};
}
