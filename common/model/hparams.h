/* hparams.h: a model's hyperparameters, as config.json or a GGUF file states them. A family's row gives their
 * defaults, the checkpoint's readers fill in the rest, and pl_model_build turns them into the tables of
 * model.h. Only the coordinator has them. */
#pragma once

#include "common/model/model.h"

typedef struct {
    uint32_t layers;
    uint32_t hidden;
    uint32_t heads, kv_heads, head_size;
    uint32_t mlp_width; /* of the dense MLP; 0 in a model with experts */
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

    uint32_t experts, experts_used, expert_width;
    uint32_t shared_experts_width; /* of those that every token passes, together; or 0 */
    bool renormalises;             /* the routing weights are divided by their sum plus routing_epsilon */
    float routing_epsilon;

    bool gated_mlp;
    bool parallel_block;   /* the MLP reads what attention reads */
    bool head_norms;       /* each query and key has an RMS norm before it rotates */
    bool post_norms;       /* attention's and the MLP's output have one before they join the residual */
    bool scales_embedding; /* by the square root of `hidden` */
    bool learned_positions;
    bool tied_head;
    bool qkv_bias, out_bias, mlp_bias, head_bias;
} pl_hparams;

/* Refuses, by name, a shape that is inconsistent or that no kernel handles. The limits that it sets keep
 * every dimension, and the product of heads and head size, well inside 32 bits. */
bool pl_hparams_check(const pl_hparams *h, pl_status *st);

bool pl_hparams_has_windowed_layer(const pl_hparams *h);

/* `h` must have passed the check. */
void pl_model_build(const pl_hparams *h, pl_model *m);
