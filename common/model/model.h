/* model.h: a model's shape and features. Plain data: the coordinator fills it from config.json and sends
 * it to the ranks, whose forward pass tests these features and never a family's name. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/layer.h"
#include "common/base/status.h"

#define PL_MAX_LAYERS 256
#define PL_MAX_ROPE_PAIRS 128

typedef enum { PL_ROPE_NONE, PL_ROPE_PLAIN, PL_ROPE_LINEAR, PL_ROPE_LLAMA3 } pl_rope_kind;

typedef struct {
    pl_rope_kind kind;
    double theta;
    double factor;                   /* linear and llama3 */
    double low_factor, high_factor;  /* llama3 */
    uint32_t original_max_positions; /* llama3 */
    bool adjacent; /* a head's pairs are dimensions 2i and 2i + 1, and not i and i + pairs */
    float divisors[PL_MAX_ROPE_PAIRS]; /* of each pair's frequency, or 0; GGUF stores its scaling so */
} pl_rope;

typedef struct {
    uint32_t layers;
    uint32_t hidden;
    uint32_t heads, kv_heads, head_size;
    uint32_t mlp_width;
    uint32_t vocab;
    uint32_t max_positions;

    pl_norm_kind norm; /* a layer norm has a bias */
    float norm_epsilon;
    pl_activation activation;
    float attention_scale;
    pl_rope rope;

    bool gated_mlp;
    bool learned_positions;
    bool tied_head;
    bool qkv_bias, out_bias, mlp_bias;
} pl_model;

/* Refuses, by name, a shape that is inconsistent or that no kernel handles. The limits that it sets keep
 * every dimension, and the product of heads and head size, well inside 32 bits. */
bool pl_model_check(const pl_model *m, pl_status *st);

/* What a checkpoint's tensor is for. */
typedef enum {
    PL_EMBEDDING,
    PL_POSITIONS,
    PL_FINAL_NORM,
    PL_HEAD,
    PL_ATTENTION_NORM, /* this role and those after it come once in each layer */
    PL_QUERY,
    PL_KEY,
    PL_VALUE,
    PL_QKV, /* all of Q's rows, then K's, then V's */
    PL_ATTENTION_OUT,
    PL_MLP_NORM,
    PL_GATE,
    PL_UP,
    PL_DOWN,
    PL_ROLE_COUNT,
} pl_role;

typedef struct {
    pl_role role;
    uint32_t layer;
    bool bias;           /* else the weight, or a norm's gain */
    bool vector;         /* stored with one dimension, `rows`; cols is 1 */
    bool transposed;     /* stored as [cols, rows] */
    uint32_t rows, cols; /* outputs and inputs */
} pl_tensor;

/* The weight or the bias in a role. False if the model has none. */
bool pl_model_tensor(const pl_model *m, pl_role role, bool bias, pl_tensor *t);

/* Parameters, with tied ones counted once. */
size_t pl_model_parameters(const pl_model *m);

/* Pairs of a head's dimensions that turn, and the radians that each turns for one position. */
uint32_t pl_rope_pairs(const pl_model *m);
float pl_rope_frequency(const pl_model *m, uint32_t pair);
