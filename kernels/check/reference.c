#include "kernels/check/reference.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/random.h"

#define F32_UNIT 0x1p-24
#define FUNCTION_ERROR 0x1p-19 /* of a fast exponential or error function, and the steps around it */

static double unit_of(pl_dtype dtype) {
    return dtype == PL_BF16 ? 0x1p-8 : dtype == PL_F16 ? 0x1p-11 : F32_UNIT;
}

static double sum_error(size_t terms, double magnitudes) {
    return F32_UNIT * (4 + sqrt((double)terms)) * magnitudes;
}

float ref_round(double value, pl_dtype dtype) {
    float stored = 0;
    pl_dtype_store(&stored, dtype, 0, (float)value);
    return pl_dtype_load(&stored, dtype, 0);
}

estimate ref_stored(estimate x, pl_dtype dtype) {
    double subnormal = dtype == PL_F16 ? 0x1p-25 : 0x1p-126;
    return (estimate){x.value, x.slack + unit_of(dtype) * (fabs(x.value) + x.slack) + subnormal};
}

estimate ref_add(estimate x, estimate y) {
    return (estimate){x.value + y.value, x.slack + y.slack + F32_UNIT * (fabs(x.value) + fabs(y.value))};
}

estimate ref_multiply(estimate x, estimate y) {
    double slack = fabs(x.value) * y.slack + fabs(y.value) * x.slack + x.slack * y.slack;
    return ref_stored((estimate){x.value * y.value, slack}, PL_F32);
}

estimate ref_dot(const float *x, const float *y, size_t count) {
    double sum = 0, magnitudes = 0;
    for (size_t i = 0; i < count; i++) {
        double term = (double)x[i] * y[i];
        sum += term;
        magnitudes += fabs(term);
    }
    return (estimate){sum, sum_error(count, magnitudes)};
}

static double activate(pl_activation activation, double x) {
    switch (activation) {
    case PL_SILU: return x / (1 + exp(-x));
    case PL_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case PL_GELU_ERF: return x / 2 * (1 + erf(x / M_SQRT2));
    case PL_CLAMPED_SWIGLU: return x / (1 + exp(-1.702 * x));
    default: return fmax(x, 0);
    }
}

estimate ref_activate(pl_activation activation, estimate x) {
    const double steepest = 1.13;
    const estimate positive = {fmax(x.value, 0), x.slack};
    if (activation == PL_SQUARED_RELU) return ref_multiply(positive, positive);
    return (estimate){activate(activation, x.value), steepest * x.slack + FUNCTION_ERROR * fabs(x.value)};
}

estimate ref_gate(pl_activation activation, double limit, estimate gate, estimate up) {
    if (activation == PL_CLAMPED_SWIGLU) {
        gate.value = fmin(gate.value, limit);
        up = ref_add((estimate){fmax(fmin(up.value, limit), -limit), up.slack}, (estimate){1, 0});
    }
    return ref_multiply(ref_activate(activation, gate), up);
}

void ref_rotate(estimate *head, const float *angles, size_t pairs) {
    for (size_t i = 0; i < 2 * pairs; i += 2) {
        estimate x = head[i], y = head[i + 1];
        estimate cosine = {angles[i], 0}, sine = {angles[i + 1], 0}, minus_sine = {-sine.value, 0};
        head[i] = ref_add(ref_multiply(x, cosine), ref_multiply(y, minus_sine));
        head[i + 1] = ref_add(ref_multiply(y, cosine), ref_multiply(x, sine));
    }
}

void ref_quantise(estimate *head, size_t size, pl_dtype dtype) {
    double largest = 0;
    for (size_t i = 0; i < size; i++) largest = fmax(largest, fabs(head[i].value) + head[i].slack);
    for (size_t i = 0; i < size; i++) {
        double half_step = dtype == PL_INT8
                               ? largest * 0.5 / INT8_MAX
                               : fmax((fabs(head[i].value) + head[i].slack) / 16, largest / 448 * 0x1p-10);
        head[i].slack += half_step + largest * 4 * F32_UNIT;
    }
}

double ref_e4m3(unsigned code) {
    int exponent = (int)(code >> 3 & 15), fraction = (int)(code & 7);
    return (code & 128 ? -1 : 1) * (exponent ? ldexp(8 + fraction, exponent - 10) : ldexp(fraction, -9));
}

double ref_nearest_e4m3(double x) {
    unsigned best = 0;
    for (unsigned code = 1; code < 127; code++) {
        double nearer = fabs(fabs(x) - ref_e4m3(best)) - fabs(fabs(x) - ref_e4m3(code));
        if (nearer > 0 || (nearer == 0 && code % 2 == 0)) best = code;
    }
    return copysign(ref_e4m3(best), x);
}

void ref_norm(estimate *out, const float *row, size_t size, pl_norm_kind kind, double epsilon,
              const float *gain, const float *bias) {
    estimate mean = {0, 0};
    for (size_t i = 0; i < size && kind == PL_LAYER_NORM; i++) {
        mean.value += row[i] / (double)size;
        mean.slack += sum_error(size, fabsf(row[i]) / (double)size);
    }
    double variance = 0;
    for (size_t i = 0; i < size; i++) variance += pow(row[i] - mean.value, 2) / (double)size;
    double factor = 1 / sqrt(variance + epsilon);
    estimate scale = {factor, factor * (sum_error(size, 2) + pow(mean.slack * factor, 2))};
    for (size_t i = 0; i < size; i++) {
        estimate centred = ref_add((estimate){row[i], 0}, (estimate){-mean.value, mean.slack});
        out[i] = ref_multiply(ref_multiply(centred, scale), (estimate){gain[i], 0});
        if (bias) out[i] = ref_add(out[i], (estimate){bias[i], 0});
    }
}

void ref_rms_norm(estimate *x, size_t count, double divisor, double epsilon, const float *gains) {
    double squares = 0, least = 0;
    for (size_t i = 0; i < count; i++) {
        squares += pow(x[i].value, 2);
        least += pow(fmax(fabs(x[i].value) - x[i].slack, 0), 2);
    }
    double factor = 1 / sqrt(squares / divisor + epsilon), largest = 1 / sqrt(least / divisor + epsilon);
    const estimate scale = {factor, largest - factor + largest * sum_error(count, 2)};
    for (size_t i = 0; i < count; i++)
        x[i] = ref_multiply(ref_multiply(x[i], scale), (estimate){gains ? gains[i] : 1, 0});
}

estimate ref_times_sigmoid(estimate x, double gate) {
    return ref_multiply(x, (estimate){1 / (1 + exp(-gate)), FUNCTION_ERROR});
}

/* The terms' errors are independent, so four times their root sum of squares is seven standard deviations. */
static estimate score(const float *query, const estimate *key, size_t size, double scale, pl_dtype working) {
    double sum = 0, magnitudes = 0, worst = 0, squares = 0, unit = unit_of(working);
    for (size_t i = 0; i < size; i++) {
        double term = scale * query[i] * key[i].value;
        double error = fabs(scale * query[i]) * key[i].slack + unit * fabs(term);
        sum += term;
        magnitudes += fabs(term);
        worst += error;
        squares += error * error;
    }
    return (estimate){sum, fmin(worst, 4 * sqrt(squares)) + sum_error(size, magnitudes) + FUNCTION_ERROR};
}

/* If score j is off by d[j], the output moves by sum(p[j] expm1(d[j]) (v[j] - out)) / sum(p[j] exp(d[j])). */
void ref_attend(estimate *out, const float *query, const ref_context *context, double scale,
                pl_dtype working) {
    const ref_context c = *context;
    estimate *weights = c.room;
    double largest = c.sink ? *c.sink : -INFINITY;
    for (size_t j = 0; j < c.count; j++) {
        weights[j] = score(query, c.keys + j * c.heads * c.key_size, c.key_size, scale, working);
        /* The cap's slope is at most 1, and a device works it out to a few units of fp32. */
        if (c.cap > 0)
            weights[j] =
                (estimate){c.cap * tanh(weights[j].value / c.cap), weights[j].slack + 0x1p-20 * c.cap};
        largest = fmax(largest, weights[j].value);
    }
    double sunk = c.sink ? exp(*c.sink - largest) : 0;
    double sink_slack = c.sink ? FUNCTION_ERROR + 4 * F32_UNIT * fabsf(*c.sink) : 0;
    double total = sunk, least_total = sunk * exp(-sink_slack);
    for (size_t j = 0; j < c.count; j++) {
        double weight = exp(weights[j].value - largest);
        total += weight;
        least_total += weight * exp(-weights[j].slack);
        weights[j] = (estimate){weight, weight * expm1(weights[j].slack)};
    }
    double rounding = unit_of(working) + sum_error(c.count, 2);
    double underflow = ref_stored((estimate){0, 0}, c.float16_weights ? PL_F16 : working).slack;
    for (size_t i = 0; i < c.value_size; i++) {
        const size_t stride = c.heads * c.value_size;
        double mixed = 0;
        for (size_t j = 0; j < c.count; j++) mixed += weights[j].value * c.values[j * stride + i].value;
        mixed /= total;
        double slack = sunk * expm1(sink_slack) * fabs(mixed);
        for (size_t j = 0; j < c.count; j++) {
            estimate v = c.values[j * stride + i], w = weights[j];
            slack += w.slack * fabs(v.value - mixed) + underflow * fabs(v.value) +
                     (w.value + w.slack) * (v.slack + rounding * fabs(v.value));
        }
        out[i] = (estimate){mixed, slack / least_total};
    }
}

static int by_likelihood(const void *left, const void *right) {
    const ref_candidate *a = left, *b = right;
    return a->logit > b->logit ? -1 : a->logit < b->logit ? 1 : a->token - b->token;
}

void ref_sort(ref_candidate *candidates, size_t count) {
    qsort(candidates, count, sizeof *candidates, by_likelihood);
}

double ref_log_sum_exp(const float *logits, size_t vocab) {
    double largest = -INFINITY, total = 0;
    for (size_t i = 0; i < vocab; i++) largest = PL_MAX(largest, logits[i]);
    for (size_t i = 0; i < vocab; i++) total += exp(logits[i] - largest);
    return largest + log(total);
}

void ref_adjust(ref_candidate *out, const float *logits, size_t vocab, const pl_sampler *sampler,
                const pl_bias *biases, const int32_t *history, size_t history_tokens) {
    for (size_t i = 0; i < vocab; i++) out[i] = (ref_candidate){(int32_t)i, logits[i]};
    for (size_t i = sampler->first_bias; i < (size_t)sampler->first_bias + sampler->bias_count; i++)
        out[biases[i].token].logit += biases[i].value;
    for (size_t i = 0; i < history_tokens; i++) {
        size_t first_use = 0;
        while (history[first_use] != history[i]) first_use++;
        if (first_use < i) continue; /* a token is penalised once */
        double logit = out[history[i]].logit, in_output = 0;
        for (size_t j = sampler->prompt_tokens; j < history_tokens; j++)
            in_output += history[j] == history[i];
        logit = logit > 0 ? logit / sampler->repetition_penalty : logit * sampler->repetition_penalty;
        if (in_output > 0) logit -= sampler->presence_penalty + sampler->frequency_penalty * in_output;
        out[history[i]].logit = logit;
    }
    ref_sort(out, vocab);
}

static size_t with_ties(const ref_candidate *sorted, size_t needed, size_t limit) {
    while (needed < limit && sorted[needed].logit == sorted[needed - 1].logit) needed++;
    return needed;
}

static double odds(const ref_candidate *sorted, size_t i, const pl_sampler *sampler) {
    return exp((sorted[i].logit - sorted[0].logit) / sampler->temperature);
}

size_t ref_kept(const ref_candidate *sorted, size_t vocab, const pl_sampler *sampler, double leeway) {
    if (sampler->temperature == 0) return 1;
    size_t kept = with_ties(sorted, 1, vocab);
    while (kept < vocab && isfinite(sorted[kept].logit) &&
           odds(sorted, kept, sampler) * (1 + leeway) >= sampler->min_p)
        kept++;
    if (sampler->top_k > 0 && sampler->top_k < kept) kept = with_ties(sorted, sampler->top_k, kept);
    if (sampler->top_p >= 1) return kept;
    double total = 0, mass = 1;
    for (size_t i = 0; i < kept; i++) total += odds(sorted, i, sampler);
    size_t needed = 1;
    while (needed < kept && mass < total * sampler->top_p * (1 + leeway))
        mass += odds(sorted, needed++, sampler);
    return with_ties(sorted, needed, kept);
}

double ref_gumbel_score(const ref_candidate *candidate, const pl_sampler *sampler) {
    double unit = pl_random_unit(pl_random_at(sampler->key, (uint64_t)candidate->token));
    return candidate->logit / sampler->temperature - log(-log(unit));
}
