/* recurrence.h: the inner loops of the gated delta rule and of Mamba 2, which simd/recurrence.h has for each
 * instruction set. Sizes are multiples of 16, and at most PL_MAX_STATE_SIZE. */
#pragma once

#include "kernels/shape.h"

#define PL_RECURRENT_CHUNK 64 /* rows that pass a part of a state before the next part is taken up */
#define PL_PAST_INPUTS (PL_CONVOLUTION_TAPS - 1)

/* Some rows of one head's channels pass the convolution and SiLU. */
typedef struct {
    uint32_t rows, size;
    const float *in; /* [rows, size] */
    size_t in_stride;
    const float *taps;   /* [size, PL_CONVOLUTION_TAPS] */
    const float *biases; /* [size], or NULL */
    float *past;         /* [PL_PAST_INPUTS, size], the oldest first; it moves on by the rows */
    float length;        /* each row of the result is scaled to this length, unless it is 0 */
    float *out;          /* [rows, size], dense */
} pl_convolution;

/* Some rows pass one head's state S, which is [value_size / 16, key_size, 16]. For each in turn,
 *     u = strength * v, or with `corrects` strength * (v - decay * S'k)
 *     S = decay * S + k u';  v = S'q + skip * v */
typedef struct {
    uint32_t rows, key_size, value_size;
    bool corrects;
    float *state;
    const float *queries, *keys;     /* [rows, key_size] */
    const float *decays, *strengths; /* [rows] */
    float skip;
    float *values; /* [rows, value_size] */
} pl_state_update;
