/* recurrence.c: the gated delta rule and Mamba 2. The groups' queries and keys are convolved first, since
 * several heads read them. Each head of each span then takes its rows through its state, a chunk at a time.
 *
 * A slot has the heads' states, and then the convolution's past inputs, head by head in the channels' order.
 */
#include <math.h>
#include <string.h>

#include "kernels/cpu/device.h"

typedef struct {
    const pl_device *d;
    const pl_batch *b;
    const pl_recur_args *args;
} recur_job;

/* What one thread carries along a span: some floats of a slot. It works on them in the slot that they end in.
 */
typedef struct {
    size_t offset, count;
} slot_part;

static float *in_slot(const recur_job *j, uint32_t slot, slot_part part) {
    return (float *)((char *)j->args->states.pages + slot * pl_state_bytes(&j->args->shape)) + part.offset;
}

static slot_part past_inputs(const pl_recurrent_shape *s, size_t first_channel, size_t size) {
    return (slot_part){.offset = (size_t)pl_recurrent_width(s) * s->key_size + first_channel * PL_PAST_INPUTS,
                       .count = size * PL_PAST_INPUTS};
}

static float *take_up(const recur_job *j, const pl_span *span, slot_part part) {
    float *own = in_slot(j, span->state.to, part);
    if (span->first_position == 0) return memset(own, 0, part.count * sizeof *own);
    if (span->state.from != span->state.to)
        memcpy(own, in_slot(j, span->state.from, part), part.count * sizeof *own);
    return own;
}

static void save_if_due(const recur_job *j, const pl_span *span, uint32_t rows_done, slot_part part) {
    if (rows_done == span->state.saved_rows)
        memcpy(in_slot(j, span->state.saved, part), in_slot(j, span->state.to, part),
               part.count * sizeof(float));
}

/* A chunk ends where a state is to be saved. */
static uint32_t next_chunk(const pl_span *span, uint32_t rows_done, uint32_t most) {
    uint32_t end = rows_done < span->state.saved_rows ? span->state.saved_rows : span->row_count;
    return PL_MIN(end - rows_done, most);
}

static const float *at(pl_columns columns, size_t row, size_t column) {
    return (const float *)columns.data + row * columns.stride + column;
}

/* `rows`, `in` and `out` are left to the caller. */
static pl_convolution convolution_of(const recur_job *j, const pl_span *span, pl_columns in, size_t channel,
                                     uint32_t size) {
    const pl_recur_args *a = j->args;
    return (pl_convolution){.size = size,
                            .in_stride = in.stride,
                            .taps = a->taps + channel * PL_CONVOLUTION_TAPS,
                            .biases = a->tap_biases ? a->tap_biases + channel : NULL,
                            .past = take_up(j, span, past_inputs(&a->shape, channel, size))};
}

/* The convolved queries of each group, and then the keys of each, are [the step's rows, key_size]. */
static float *convolved(const recur_job *j, size_t block, size_t row) {
    return j->d->scratch.convolved + (block * j->b->header.count.rows + row) * j->args->shape.key_size;
}

static void convolve_group(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const recur_job *j = job;
    const pl_recurrent_shape *s = &j->args->shape;
    const pl_span *span = &j->b->spans[item % j->b->header.count.spans];
    const size_t block = item / j->b->header.count.spans, channel = block * s->key_size;
    const bool is_query = block < s->groups;
    const pl_columns in = is_query ? j->args->queries : j->args->keys;
    pl_convolution c = convolution_of(j, span, in, channel, s->key_size);
    if (s->rule == PL_DELTA_RULE) c.length = is_query ? 1 / sqrtf((float)s->key_size) : 1;
    for (uint32_t done = 0; done < span->row_count; done += c.rows) {
        c.rows = next_chunk(span, done, UINT32_MAX);
        c.in = at(in, span->first_row + done, block % s->groups * s->key_size);
        c.out = convolved(j, block, span->first_row + done);
        j->d->simd->convolve(&c);
        save_if_due(j, span, done + c.rows, past_inputs(s, channel, s->key_size));
    }
}

static float softplus(float x) {
    return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
}

/* A thread's buffers for one chunk of one head. */
typedef struct {
    float values[PL_RECURRENT_CHUNK * PL_MAX_STATE_SIZE];
    float decays[PL_RECURRENT_CHUNK], strengths[PL_RECURRENT_CHUNK];
} chunk_buffers;

_Static_assert(sizeof(chunk_buffers) <= PL_PRODUCT_SUMS * sizeof(float),
               "a thread has room for a product's sums");

static void find_factors(const pl_recur_args *a, uint32_t head, size_t first_row, uint32_t rows,
                         chunk_buffers *to) {
    const float rate = a->logarithmic_rates ? -expf(a->rates[head]) : a->rates[head];
    for (size_t i = 0; i < rows; i++) {
        float step = softplus(*at(a->steps, first_row + i, head) + a->step_biases[head]);
        to->decays[i] = expf(step * rate);
        to->strengths[i] =
            a->shape.rule == PL_MAMBA_2 ? step : 1 / (1 + expf(-*at(a->strengths, first_row + i, head)));
    }
}

/* Mamba's norm comes later, since it needs the group's other heads. */
static void write_outputs(const recur_job *j, uint32_t head, size_t first_row, uint32_t rows, float *values) {
    const pl_recur_args *a = j->args;
    const size_t size = a->shape.value_size;
    for (size_t row = first_row; row < first_row + rows; row++, values += size) {
        if (a->shape.rule == PL_DELTA_RULE)
            j->d->simd->normalise(values, values, PL_RMS_NORM, a->epsilon,
                                  &(pl_norm){.gain = (float *)a->gains}, size);
        const float *gates = at(a->gates, row, head * size);
        float *out = (float *)a->out + (row * a->shape.heads + head) * size;
        j->d->simd->multiply(out, values, gates, size);
        j->d->simd->gate(out, gates, size);
    }
}

/* Every thread's run of items has a like share of each span, however their lengths differ. */
static void run_head(const void *job, uint32_t item, uint32_t thread) {
    const recur_job *j = job;
    const pl_recur_args *a = j->args;
    const pl_recurrent_shape *s = &a->shape;
    const pl_span *span = &j->b->spans[item % j->b->header.count.spans];
    const uint32_t head = item / j->b->header.count.spans, group = pl_group_of_head(s, head);
    const size_t column = (size_t)head * s->value_size,
                 channel = (size_t)2 * s->groups * s->key_size + column;
    const slot_part state = {.offset = column * s->key_size, .count = (size_t)s->value_size * s->key_size};
    chunk_buffers *own = pl_thread_scratch(j->d, thread);
    pl_convolution c = convolution_of(j, span, a->values, channel, s->value_size);
    c.out = own->values;
    pl_state_update update = {.key_size = s->key_size,
                              .value_size = s->value_size,
                              .corrects = s->rule == PL_DELTA_RULE,
                              .state = take_up(j, span, state),
                              .decays = own->decays,
                              .strengths = own->strengths,
                              .skip = s->rule == PL_MAMBA_2 ? a->skips[head] : 0,
                              .values = own->values};
    for (uint32_t done = 0; done < span->row_count; done += c.rows) {
        const size_t row = span->first_row + done;
        update.rows = c.rows = next_chunk(span, done, PL_RECURRENT_CHUNK);
        c.in = at(a->values, row, column);
        j->d->simd->convolve(&c);
        find_factors(a, head, row, c.rows, own);
        update.queries = convolved(j, group, row);
        update.keys = convolved(j, s->groups + group, row);
        j->d->simd->update_state(&update);
        write_outputs(j, head, row, c.rows, own->values);
        save_if_due(j, span, done + c.rows, state);
        save_if_due(j, span, done + c.rows, past_inputs(s, channel, s->value_size));
    }
}

static void norm_groups(const void *job, uint32_t row, uint32_t thread) {
    (void)thread;
    const recur_job *j = job;
    const pl_recur_args *a = j->args;
    const size_t width = pl_recurrent_width(&a->shape), size = width / a->shape.groups;
    float *out = (float *)a->out + row * width;
    for (size_t first = 0; first < width; first += size)
        j->d->simd->normalise(out + first, out + first, PL_RMS_NORM, a->epsilon,
                              &(pl_norm){.gain = (float *)a->gains + first}, size);
}

void pl_cpu_recur(pl_device *d, const pl_batch *b, const pl_recur_args *a) {
    const recur_job job = {.d = d, .b = b, .args = a};
    if (a->shape.heads == 0) return;
    pl_thread_pool_run(d->pool, b->header.count.spans * 2 * a->shape.groups, convolve_group, &job);
    pl_thread_pool_run(d->pool, b->header.count.spans * a->shape.heads, run_head, &job);
    if (a->shape.rule == PL_MAMBA_2) pl_thread_pool_run(d->pool, b->header.count.rows, norm_groups, &job);
}
