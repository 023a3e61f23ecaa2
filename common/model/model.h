/* model.h: a model's shape and features. Plain data: the coordinator fills it from config.json and sends
 * it to the ranks, whose forward pass tests these features and never a family's name. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/status.h"
#include "common/tensor/functions.h"

#define PL_MAX_LAYERS 256
#define PL_MAX_ROPE_PAIRS 128
#define PL_MAX_EXPERTS 512

typedef enum {
    PL_ROPE_NONE,
    PL_ROPE_PLAIN,
    PL_ROPE_LINEAR,
    PL_ROPE_LLAMA3,
    PL_ROPE_YARN,
    PL_ROPE_LONG
} pl_rope_kind;

typedef struct {
    pl_rope_kind kind;
    double theta;
    double turned; /* the share of a head's dimensions, from the first */
    double factor;
    double low_factor,
        high_factor; /* llama3 and YaRN: turns in the original context, between which they blend */
    uint32_t original_max_positions;
    float magnitude;   /* of cosines and sines */
    bool rounds_range; /* YaRN */
    bool adjacent;     /* a head's pairs are dimensions 2i and 2i + 1, and not i and i + pairs */
    /* Of each pair's frequency, or 0: longrope's short and long factors, and GGUF's form of llama3
     * scaling. */
    float divisors[2][PL_MAX_ROPE_PAIRS];
} pl_rope;

typedef struct {
    uint32_t layers;
    uint32_t hidden;
    uint32_t heads, kv_heads, head_size;
    uint32_t mlp_width; /* beside experts, that of the shared ones together, or 0 */
    uint32_t vocab;
    uint32_t max_positions;

    pl_norm_kind norm; /* a layer norm has a bias */
    float norm_epsilon;
    float gain_offset; /* is added to the norms' stored gains */
    pl_activation activation;
    float attention_scale;
    float score_cap, logit_cap; /* x becomes cap * tanh(x / cap); 0 for none */
    pl_rope rope;

    uint32_t window; /* the tokens that a windowed layer's row sees, its own included; 0 if no layer is one */
    bool windowed[PL_MAX_LAYERS];
    double window_theta; /* gives those layers an unscaled rotary embedding of their own, unless 0 */

    /* A row goes through the experts with its largest softmax(router), weighted by that. */
    uint32_t experts, experts_used, expert_width;
    bool renormalises; /* the weights are divided by their sum plus routing_epsilon */
    float routing_epsilon;

    bool gated_mlp;
    bool parallel_block;   /* the MLP reads what attention reads */
    bool head_norms;       /* an RMS norm of each query and key, before it turns */
    bool post_norms;       /* and of attention's and the MLP's output, before it is added */
    bool scales_embedding; /* by the square root of `hidden` */
    bool learned_positions;
    bool tied_head;
    bool qkv_bias, out_bias, mlp_bias, head_bias;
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
    PL_QUERY_NORM,
    PL_KEY_NORM,
    PL_QUERY,
    PL_KEY,
    PL_VALUE,
    PL_QKV, /* all of Q's rows, then K's, then V's */
    PL_ATTENTION_OUT,
    PL_ATTENTION_POST_NORM,
    PL_MLP_NORM,
    PL_GATE,
    PL_UP,
    PL_GATE_UP, /* likewise */
    PL_DOWN,
    PL_MLP_POST_NORM,
    PL_ROUTER,
    PL_EXPERT_GATE, /* this role and those after it come once for each expert */
    PL_EXPERT_UP,
    PL_EXPERT_GATE_UP,
    PL_EXPERT_DOWN,
    PL_ROLE_COUNT,
} pl_role;

#define PL_EXPERT_ROLE_COUNT (PL_ROLE_COUNT - PL_EXPERT_GATE)

static inline bool pl_is_layer_role(pl_role role) {
    return role >= PL_ATTENTION_NORM;
}

static inline bool pl_is_expert_role(pl_role role) {
    return role >= PL_EXPERT_GATE;
}

/* The first of the roles that a fused one stands for, which run up to it; any other role is its own. */
static inline pl_role pl_first_part(pl_role role) {
    switch (role) {
    case PL_QKV: return PL_QUERY;
    case PL_GATE_UP: return PL_GATE;
    case PL_EXPERT_GATE_UP: return PL_EXPERT_GATE;
    default: return role;
    }
}

/* The fused role that a role is part of, or else itself. */
static inline pl_role pl_fused_role(pl_role role) {
    switch (role) {
    case PL_QUERY:
    case PL_KEY:
    case PL_VALUE: return PL_QKV;
    case PL_GATE:
    case PL_UP: return PL_GATE_UP;
    case PL_EXPERT_GATE:
    case PL_EXPERT_UP: return PL_EXPERT_GATE_UP;
    default: return role;
    }
}

typedef struct {
    pl_role role;
    uint32_t layer, expert;
    bool bias;           /* else the weight, or a norm's gain */
    bool vector;         /* stored with one dimension, `rows`; cols is 1 */
    bool transposed;     /* stored as [cols, rows] */
    uint32_t rows, cols; /* outputs and inputs */
} pl_tensor;

/* The weight or the bias in a role. False if the model has none. */
bool pl_model_tensor(const pl_model *m, pl_role role, bool bias, pl_tensor *t);

/* Walks the tensors that a model's checkpoint may hold: those that can be fused come both ways.
 *     for (pl_tensor_walk w = {.model = model}; pl_tensor_next(&w);) use(&w.tensor); */
typedef struct {
    const pl_model *model;
    bool transposed; /* the layers' matrices are stored as [in, out] */
    uint32_t cursor;
    pl_tensor tensor;
} pl_tensor_walk;

bool pl_tensor_next(pl_tensor_walk *w);

/* Parameters, with tied ones counted once. */
size_t pl_model_parameters(const pl_model *m);

uint32_t pl_windowed_layers(const pl_model *m);

typedef enum { PL_USUAL_ROPE, PL_LONG_ROPE, PL_WINDOW_ROPE, PL_ROPE_TABLES } pl_rope_table;

/* Pairs of a head's dimensions that turn, and the radians that each turns for one position. */
uint32_t pl_rope_pairs(const pl_model *m);
float pl_rope_frequency(const pl_model *m, pl_rope_table table, uint32_t pair);
/* The most tokens that a sequence may have with PL_USUAL_ROPE, after which it takes PL_LONG_ROPE. It is 0 for
 * a model that has no long table. */
uint32_t pl_rope_short_tokens(const pl_model *m);
