/* recurrent_reference.h: the operation `recur` in plain double precision, one token at a time.
 *     ref_memory m = ref_new_memory(r, &layer.shape);
 *     ref_recur(&layer, &m, &token, room, out); */
#pragma once

#include "kernels/check/rig.h"

/* A row of what pl_recur_args takes. */
typedef struct {
    const float *queries, *keys, *values, *gates, *steps, *strengths;
} ref_token;

/* What is known of the part of a state that belongs to one element of a head's values. */
typedef struct {
    double state[PL_MAX_STATE_SIZE];
    double squares; /* of all that was added to it, each as it has decayed since */
    double written; /* the lengths of all that was added to its head, as if none had decayed */
    double drift;   /* a bound on the errors that add up in one direction */
} ref_column;

/* What a slot holds. All zeros are a sequence's start. */
typedef struct {
    uint32_t position;
    bool rounded;        /* the back end has been free to round the operands of its products to float16 */
    ref_column *columns; /* [heads, value_size] */
    float *inputs;       /* [PL_CONVOLUTION_TAPS - 1, channels], the oldest first */
} ref_memory;

ref_memory ref_new_memory(rig *r, const pl_recurrent_shape *s);
void ref_copy_memory(ref_memory *to, const ref_memory *from, const pl_recurrent_shape *s);

/* Of `layer` it reads the shape, the vectors, which are on the host, and the settings. `room` has an estimate
 * for each channel, and `out` gets [heads, value_size]. */
void ref_recur(const pl_recur_args *layer, ref_memory *m, const ref_token *token, estimate *room,
               estimate *out);
