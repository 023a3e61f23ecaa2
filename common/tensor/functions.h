/* functions.h: the kinds of norm, activation, routing and recurrence, which the model's description and the
 * kernels share. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum { PL_RMS_NORM, PL_LAYER_NORM } pl_norm_kind;

typedef enum {
    PL_SILU,
    PL_GELU_TANH,
    PL_GELU_ERF,
    PL_RELU,
    PL_SQUARED_RELU,
    /* It is always gated, and gives (up + 1) * gate * sigmoid(1.702 * gate). Before that, gate is clamped to
     * a limit from above, and up to it on both sides. */
    PL_CLAMPED_SWIGLU,
} pl_activation;

/* How a router's logits become a row's experts and their weights. */
typedef struct {
    bool sigmoid;      /* a score is the sigmoid of its logit, and otherwise the softmax of all */
    bool renormalises; /* the chosen scores are divided by their sum plus epsilon */
    float epsilon;
    float factor; /* then multiplies them, unless it is 0 */
    /* With more than 1 group of consecutive experts, only the best `groups_used` are chosen from. A group
     * counts as the sum of its best two, and the lowest comes first among equals. */
    uint32_t groups, groups_used;
} pl_routing;

#define PL_CONVOLUTION_TAPS 4 /* before a recurrence */

typedef enum { PL_DELTA_RULE, PL_MAMBA_2 } pl_recurrence;
