/* hparams.h: a model's hyperparameters, as config.json or a GGUF file states them. A family's row gives their
 * defaults, the checkpoint's readers fill in the rest, and pl_model_build turns them into the tables of
 * model.h. Only the coordinator has them. */
#pragma once

#include "common/model/model.h"

/* A layer has two halves: one that mixes tokens, and one that works on each token alone. */
typedef enum { PL_FULL_ATTENTION, PL_WINDOWED_ATTENTION, PL_RECURRENCE, PL_NO_MIXER } pl_mixer;
typedef enum {
    PL_USUAL_FEED_FORWARD, /* the experts if the model has any, and otherwise the MLP */
    PL_DENSE_FEED_FORWARD,
    PL_NO_FEED_FORWARD,
} pl_feed_forward;

typedef struct {
    pl_recurrence rule;
    uint32_t heads, groups, key_size, value_size;
    bool tap_bias;
    bool tiled_heads;  /* a head's group is its number modulo the groups, as GGUF files may have it */
    bool direct_rates; /* the files hold the rates themselves, as GGUF files do, and not A_log */
    /* The delta rule's tensors may be stored group by group: q, k, v and the gate in one, and the strengths
     * and the steps in another. */
    bool interleaved_gates, interleaved_steps;
} pl_recurrent_hparams;

typedef struct {
    uint32_t layers;
    uint32_t hidden;
    uint32_t heads, kv_heads, head_size;
    uint32_t value_size; /* 0 for the head size */
    uint32_t mlp_width;  /* of the dense MLP, if any layer has one */
    uint32_t vocab;
    uint32_t max_positions;
    uint8_t mixers[PL_MAX_LAYERS];        /* pl_mixer */
    uint8_t feed_forwards[PL_MAX_LAYERS]; /* pl_feed_forward */

    pl_norm_kind norm; /* a layer norm has a bias */
    float norm_epsilon;
    float gain_offset; /* is added to the norms' stored gains */
    pl_activation activation;
    float activation_limit; /* of PL_CLAMPED_SWIGLU */
    float attention_scale;
    float value_scale;          /* 0 for none */
    float score_cap, logit_cap; /* x becomes cap * tanh(x / cap); 0 for none */
    float query_growth;         /* and its period, as in pl_query_growth */
    uint32_t growth_period;
    pl_rope rope;

    uint32_t window; /* the tokens that a windowed layer's row sees, its own included; 0 if no layer is one */
    double window_theta; /* gives those layers an unscaled rotary embedding of their own, unless 0 */
    uint32_t window_kv_heads, window_head_size; /* 0 where they are as in the other layers */

    pl_recurrent_hparams recurrent;

    uint32_t experts, experts_used, expert_width;
    uint32_t shared_experts_width; /* of those that every token passes, together; or 0 */
    uint32_t latent_size;          /* of the experts' inputs and outputs; 0 for the hidden size */
    pl_routing routing;
    bool choice_bias;         /* is added to the scores to choose the experts, but not to weigh them */
    bool gates_shared;        /* the shared experts' output is multiplied by a sigmoid */
    bool experts_beside_mlp;  /* the two are branches. The router has a norm, and each expert a scale */
    bool alternating_experts; /* a tensor of gate and up has a row of each in turn */

    bool gated_mlp;
    bool parallel_block;     /* the MLP reads what attention reads */
    bool head_norms;         /* each query and key has an RMS norm before it rotates */
    bool norms_across_heads; /* but that is one norm for all of a token's queries, and one for its keys */
    bool norms_values;       /* each value has an RMS norm without gains */
    bool keys_are_values;    /* layers without a window take V from K's projection */
    bool full_sinks, window_sinks;
    bool output_gate;      /* each query's rows are followed by those of a gate on its head's output */
    uint32_t qkv_chunks;   /* a tensor of Q, K and V is so many chunks of all three; 0 for one */
    bool post_norms;       /* attention's and the MLP's output have one before they join the residual */
    bool layer_scales;     /* each layer ends by multiplying the residual by a number of its own */
    bool scales_embedding; /* by the square root of `hidden` */
    bool learned_positions;
    bool tied_head;
    bool qkv_bias, out_bias, mlp_bias, head_bias;
    bool expert_bias; /* the router has one too */
} pl_hparams;

/* Refuses, by name, a shape that is inconsistent or that no kernel handles. The limits that it sets keep
 * every dimension, and the product of heads and head size, well inside 32 bits. */
bool pl_hparams_check(const pl_hparams *h, pl_status *st);

bool pl_hparams_has_mixer(const pl_hparams *h, pl_mixer mixer);
bool pl_hparams_has_dense_mlp(const pl_hparams *h);
/* Turns every windowed layer into one that sees the whole context. */
void pl_hparams_drop_window(pl_hparams *h);

/* `h` must have passed the check. */
void pl_model_build(const pl_hparams *h, pl_model *m);
