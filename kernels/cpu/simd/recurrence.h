/* recurrence.h: a recurrent head's convolution and its state.
 * Order: each column of a state is a recurrence of its own, whose sums run over the keys' dimensions in turn.
 * Prefill does exactly what decode does, so a row's bits do not depend on where its sequence was cut. The
 * chunked form that a GPU uses could not promise that.
 * Bytes: a few columns stay in the L1 cache while a whole chunk of rows passes, and each row visits them
 * once: its update also sums what the next row will correct. Memory sees one read and one write of the state.
 */
#pragma once

#include "kernels/cpu/recurrence.h"
#include "kernels/cpu/simd/rows.h"

#define STRIP 16 /* columns of a state that lie together */
#define STRIP_VECTORS (STRIP / LANES)
#define MOST_STATE_VECTORS (LANES == 16 ? 2 : STRIP_VECTORS) /* enough sums to hide their latency */

/* From [size, 4] to [4, size]. */
INLINE void part_taps(float to[PL_CONVOLUTION_TAPS][PL_MAX_STATE_SIZE], const float *taps, size_t size) {
    _Static_assert(PL_CONVOLUTION_TAPS == 4, "two rounds of shuffles part four taps");
    for (size_t i = 0; i < size; i += LANES, taps += (size_t)4 * LANES) {
        vec in[4];
        UNROLLED for (size_t j = 0; j < 4; j++) in[j] = load(taps + j * LANES);
        const vec even[] = {evens(in[0], in[1]), evens(in[2], in[3])};
        const vec odd[] = {odds(in[0], in[1]), odds(in[2], in[3])};
        store(to[0] + i, evens(even[0], even[1]));
        store(to[1] + i, evens(odd[0], odd[1]));
        store(to[2] + i, odds(even[0], even[1]));
        store(to[3] + i, odds(odd[0], odd[1]));
    }
}

static void convolve(const pl_convolution *c) {
    enum { ROWS_AHEAD = 8 }; /* the rows are too far apart for the processor's own prefetching */
    const size_t size = c->size;
    _Alignas(64) float taps[PL_CONVOLUTION_TAPS][PL_MAX_STATE_SIZE];
    part_taps(taps, c->taps, size);
    const float *in[PL_CONVOLUTION_TAPS] = {c->past, c->past + size, c->past + 2 * size};
    for (size_t row = 0; row < c->rows; row++) {
        float *out = c->out + row * size;
        in[PL_PAST_INPUTS] = c->in + row * c->in_stride;
        vec squares = splat(0);
        for (size_t i = 0; i < size; i += LANES) {
            if (row + ROWS_AHEAD < c->rows) ask_for_line(in[PL_PAST_INPUTS] + ROWS_AHEAD * c->in_stride + i);
            vec sum = c->biases ? load(c->biases + i) : splat(0);
            UNROLLED for (size_t t = 0; t < PL_CONVOLUTION_TAPS; t++) sum =
                multiply_add(load(in[t] + i), load(taps[t] + i), sum);
            sum = times_sigmoid(sum, sum);
            squares = multiply_add(sum, sum, squares);
            store(out + i, sum);
        }
        if (c->length > 0) {
            float scale = c->length / sqrtf(sum_of_lanes(squares) + 1e-6F);
            for (size_t i = 0; i < size; i += LANES) store(out + i, load(out + i) * scale);
        }
        UNROLLED for (size_t t = 0; t < PL_PAST_INPUTS; t++) in[t] = in[t + 1];
    }
    for (size_t t = 0; t < PL_PAST_INPUTS; t++) memmove(c->past + t * size, in[t], size * sizeof(float));
}

/* Where one of a pass's vectors lies, for one dimension of the keys. */
INLINE float *state_at(float *strips, size_t key_size, size_t dimension, size_t vector) {
    return strips + (vector / STRIP_VECTORS * key_size + dimension) * STRIP + vector % STRIP_VECTORS * LANES;
}

/* One row's update of some columns. With `looks_ahead`, it leaves S'k for the next row in `recalled`. With
 * `prefetches`, it asks for the columns that follow these, which are the next head's after the last. */
INLINE void update_row(const pl_state_update *u, size_t row, size_t column, size_t vectors, bool looks_ahead,
                       bool prefetches, vec *recalled) {
    const size_t key_size = u->key_size;
    const float *key = u->keys + row * key_size, *query = u->queries + row * key_size;
    float *strips = u->state + column * key_size, *values = u->values + row * u->value_size + column;
    const vec decay = splat(u->decays[row]);
    vec written[MOST_STATE_VECTORS], out[MOST_STATE_VECTORS];
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        const vec value = load(values + v * LANES);
        written[v] = (value - decay * recalled[v]) * u->strengths[row];
        out[v] = value * u->skip;
        recalled[v] = splat(0);
    }
    for (size_t i = 0; i < key_size; i++) {
        const vec k = splat(key[i]), q = splat(query[i]), next = splat(looks_ahead ? key[key_size + i] : 0);
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            float *place = state_at(strips, key_size, i, v);
            if (prefetches && v % STRIP_VECTORS == 0)
                ask_for_line((const void *)((uintptr_t)place + vectors * LANES * key_size * sizeof(float)));
            const vec state = accumulate(load(place) * decay, k, written[v]);
            store(place, state);
            out[v] = accumulate(out[v], q, state);
            if (looks_ahead) recalled[v] = accumulate(recalled[v], next, state);
        }
    }
    UNROLLED for (size_t v = 0; v < vectors; v++) store(values + v * LANES, out[v]);
}

INLINE void update_columns(const pl_state_update *u, size_t column, size_t vectors, bool corrects) {
    vec recalled[MOST_STATE_VECTORS] = {0};
    for (size_t i = 0; corrects && i < u->key_size; i++)
        UNROLLED for (size_t v = 0; v < vectors; v++) recalled[v] =
            accumulate(recalled[v], splat(u->keys[i]),
                       load(state_at(u->state + column * u->key_size, u->key_size, i, v)));
    for (size_t row = 0; row + 1 < u->rows; row++)
        update_row(u, row, column, vectors, corrects, false, recalled);
    update_row(u, u->rows - 1, column, vectors, false, true, recalled);
}

static void update_state(const pl_state_update *update) {
    const pl_state_update u = *update; /* a copy, so that the compiler knows no store changes it */
    const size_t widest = (size_t)MOST_STATE_VECTORS * LANES;
    size_t column = 0;
    for (; u.corrects && column + widest <= u.value_size; column += widest)
        update_columns(&u, column, MOST_STATE_VECTORS, true);
    for (; column + widest <= u.value_size; column += widest)
        update_columns(&u, column, MOST_STATE_VECTORS, false);
    if (widest > STRIP && column < u.value_size) update_columns(&u, column, STRIP_VECTORS, u.corrects);
}
