/* profile.h: a step whose operations are timed one kind at a time, for `plimsoll bench --profile`. */
#pragma once

#include <stdint.h>

typedef enum {
    PL_EMBED_OPERATION,
    PL_NORM_OPERATION, /* with its all-reduce */
    PL_QKV_OPERATION,
    PL_ATTEND_OPERATION,
    PL_PROJECT_OPERATION, /* a recurrence's inputs, attention's gates, and into and out of a latent space */
    PL_RECUR_OPERATION,
    PL_OUT_OPERATION,
    PL_UP_OPERATION,
    PL_DOWN_OPERATION,
    PL_EXPERTS_OPERATION, /* with their routing */
    PL_LOGITS_OPERATION,
    PL_SAMPLE_OPERATION,
    PL_OPERATIONS,
} pl_operation;

/* Each span has `rows`, which end a context of `context` tokens. */
typedef struct {
    uint32_t spans, rows, context;
} pl_profile_step;
