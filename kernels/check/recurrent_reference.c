/* The bounds. Carried element by element, a bound would double at every few tokens of the delta rule, whose
 * errors in truth never grow: a token only shortens each column of the state. So a column's error is bounded
 * as a length. What a token adds passes at most nine roundings on its way to an output, each of which is off
 * by 0.4 u on average, where u is the unit roundoff. Together they come to 1.2 u, of which 8 u is nearly
 * seven standard deviations. Different tokens' errors are independent, unless the tokens are alike, and then
 * the column's own length bounds their sum.
 *
 * float16 also has a floor. With the largest that a state has been at the top of its range, the smallest step
 * is 2^-38 of that, and some tens of such errors may meet in one output. */
#include "kernels/check/recurrent_reference.h"

#include <math.h>

#define FLOAT16_BOUND (8 * 0x1p-11)
#define FLOAT32_BOUND (8 * 0x1p-20) /* its unit is that of a long sum, or of a fast exponential */
#define DECAY_ERROR 0x1p-22
#define SUBNORMAL_SHARE 0x1p-12 /* of a vector's length, below which float16 keeps fewer bits */
#define FLOAT16_FLOOR 0x1p-34
#define UNIT_EPSILON 1e-6

enum { KEPT_INPUTS = PL_CONVOLUTION_TAPS - 1 };

ref_memory ref_new_memory(rig *r, const pl_recurrent_shape *s) {
    return (ref_memory){.columns = rig_host(r, pl_recurrent_width(s), sizeof(ref_column)),
                        .inputs = rig_host(r, pl_channels(s), KEPT_INPUTS * sizeof(float))};
}

void ref_copy_memory(ref_memory *to, const ref_memory *from, const pl_recurrent_shape *s) {
    to->position = from->position;
    to->rounded = from->rounded;
    memmove(to->columns, from->columns, pl_recurrent_width(s) * sizeof *to->columns);
    memmove(to->inputs, from->inputs, (size_t)pl_channels(s) * KEPT_INPUTS * sizeof *to->inputs);
}

static void convolve(const pl_recur_args *layer, ref_memory *m, const ref_token *token, estimate *out) {
    size_t channels = pl_channels(&layer->shape), keys = (size_t)layer->shape.groups * layer->shape.key_size;
    for (size_t c = 0; c < channels; c++) {
        float window[PL_CONVOLUTION_TAPS];
        for (size_t i = 0; i < KEPT_INPUTS; i++) window[i] = m->inputs[i * channels + c];
        window[KEPT_INPUTS] = c < keys       ? token->queries[c]
                              : c < 2 * keys ? token->keys[c - keys]
                                             : token->values[c - 2 * keys];
        for (size_t i = 0; i < KEPT_INPUTS; i++) m->inputs[i * channels + c] = window[i + 1];
        estimate sum = ref_dot(window, layer->taps + c * PL_CONVOLUTION_TAPS, PL_CONVOLUTION_TAPS);
        if (layer->tap_biases) sum = ref_add(sum, (estimate){layer->tap_biases[c], 0});
        out[c] = ref_activate(PL_SILU, sum);
    }
}

static double length_of(const estimate *vector, size_t size) {
    double squares = 0;
    for (size_t i = 0; i < size; i++) squares += vector[i].value * vector[i].value;
    return sqrt(squares);
}

static void shorten(estimate *vector, size_t size, double to) {
    double factor = to / sqrt(pow(length_of(vector, size), 2) + UNIT_EPSILON);
    for (size_t i = 0; i < size; i++) vector[i].value *= factor;
}

/* What one token brings to one head. */
typedef struct {
    const estimate *query, *key; /* [size] */
    size_t size;
    double query_length, key_length, value_length;
    double log_decay, decay;
    double rate;   /* the delta rule's strength, or Mamba's step */
    bool corrects; /* it is the delta rule */
    double bound, floor;
} update;

static estimate advance(ref_column *c, const update *u, estimate value) {
    double predicted = 0, before = 0, after = 0, read = 0;
    for (size_t i = 0; i < u->size; i++) {
        c->state[i] *= u->decay;
        predicted += c->state[i] * u->key[i].value;
        before += c->state[i] * c->state[i];
    }
    double added = u->rate * (value.value - (u->corrects ? predicted : 0));
    for (size_t i = 0; i < u->size; i++) {
        c->state[i] += added * u->key[i].value;
        read += c->state[i] * u->query[i].value;
        after += c->state[i] * c->state[i];
    }
    double squares = pow(value.value, 2) + pow(SUBNORMAL_SHARE * u->value_length, 2);
    if (u->corrects) squares += predicted * predicted + before / (double)u->size;
    c->squares = u->decay * u->decay * c->squares + pow(u->rate * u->key_length, 2) * squares;
    c->drift = u->decay * c->drift + DECAY_ERROR * (1 - 8 * u->log_decay) * sqrt(before) +
               u->rate * u->key_length * value.slack;
    c->written += u->rate * u->key_length * u->value_length;
    double slack = u->bound * sqrt(c->squares + after) + c->drift + u->floor * c->written;
    return (estimate){read, u->query_length * slack};
}

static void run_head(const pl_recur_args *layer, ref_memory *m, const ref_token *token, uint32_t head,
                     const estimate *convolved, estimate *out) {
    const pl_recurrent_shape *s = &layer->shape;
    size_t keys = (size_t)s->groups * s->key_size, first = (size_t)head * s->value_size;
    const estimate *values = convolved + 2 * keys;
    double raw_step = (double)token->steps[head] + layer->step_biases[head];
    double step = fmax(raw_step, 0) + log1p(exp(-fabs(raw_step)));
    double stored_rate = layer->rates[head];
    update u = {.query = convolved + (size_t)pl_group_of_head(s, head) * s->key_size,
                .size = s->key_size,
                .value_length = length_of(values + first, s->value_size),
                .log_decay = step * (layer->logarithmic_rates ? -exp(stored_rate) : stored_rate),
                .corrects = s->rule == PL_DELTA_RULE,
                .bound = m->rounded ? FLOAT16_BOUND : FLOAT32_BOUND,
                .floor = m->rounded ? FLOAT16_FLOOR : 0};
    u.key = u.query + keys;
    u.query_length = length_of(u.query, u.size);
    u.key_length = length_of(u.key, u.size);
    u.decay = exp(u.log_decay);
    u.rate = u.corrects ? 1 / (1 + exp(-(double)token->strengths[head])) : step;
    for (size_t i = first; i < first + s->value_size; i++) {
        out[i] = advance(&m->columns[i], &u, values[i]);
        if (u.corrects) continue;
        estimate value = values[i];
        value.slack += u.bound * hypot(value.value, SUBNORMAL_SHARE * u.value_length);
        out[i] = ref_add(out[i], ref_multiply(value, (estimate){layer->skips[head], 0}));
    }
}

/* The elements' errors are independent, so they move the mean square far less than their sum could. */
static void normalise(estimate *x, size_t size, double epsilon) {
    double squares = epsilon * (double)size, moved = 0, slacks = 0;
    for (size_t i = 0; i < size; i++) {
        squares += x[i].value * x[i].value;
        moved += pow(x[i].value * x[i].slack, 2);
        slacks += x[i].slack * x[i].slack;
    }
    double factor = sqrt((double)size / squares);
    estimate scale = {factor, factor * ((sqrt(moved) + slacks / 2) / squares + FLOAT32_BOUND)};
    for (size_t i = 0; i < size; i++) x[i] = ref_multiply(x[i], scale);
}

static void gate(estimate *x, const float *gates, size_t size) {
    for (size_t i = 0; i < size; i++)
        x[i] = ref_multiply(x[i], ref_activate(PL_SILU, (estimate){gates[i], 0}));
}

void ref_recur(const pl_recur_args *layer, ref_memory *m, const ref_token *token, estimate *room,
               estimate *out) {
    const pl_recurrent_shape *s = &layer->shape;
    bool delta = s->rule == PL_DELTA_RULE;
    convolve(layer, m, token, room);
    for (size_t i = 0; i < 2 * (size_t)s->groups && delta; i++)
        shorten(room + i * s->key_size, s->key_size, i < s->groups ? 1 / sqrt(s->key_size) : 1);
    for (uint32_t head = 0; head < s->heads; head++) run_head(layer, m, token, head, room, out);
    m->position++;

    size_t width = pl_recurrent_width(s), normed = delta ? s->value_size : width / s->groups;
    if (!delta) gate(out, token->gates, width);
    for (size_t first = 0; first < width; first += normed) normalise(out + first, normed, layer->epsilon);
    for (size_t i = 0; i < width; i++)
        out[i] = ref_multiply(out[i], (estimate){layer->gains[delta ? i % normed : i], 0});
    if (delta) gate(out, token->gates, width);
}
