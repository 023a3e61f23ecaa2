/* functions.h: the kinds of norm and activation, which the model's description and the kernels share. */
#pragma once

typedef enum { PL_RMS_NORM, PL_LAYER_NORM } pl_norm_kind;
typedef enum { PL_SILU, PL_GELU_TANH, PL_GELU_ERF, PL_RELU } pl_activation;
