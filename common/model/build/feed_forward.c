/* feed_forward.c: the rows of MLPs and of experts in a model's tables. */
#include "common/model/build/sublayers.h"

typedef struct {
    pl_role gate, up, gate_up, down;
} mlp_roles;

static const mlp_roles dense_roles = {.gate = PL_GATE, .up = PL_UP, .gate_up = PL_GATE_UP, .down = PL_DOWN};
static const mlp_roles shared_roles = {
    .gate = PL_SHARED_GATE, .up = PL_SHARED_UP, .gate_up = PL_SHARED_GATE_UP, .down = PL_SHARED_DOWN};
static const mlp_roles expert_roles = {
    .gate = PL_EXPERT_GATE, .up = PL_EXPERT_UP, .gate_up = PL_EXPERT_GATE_UP, .down = PL_EXPERT_DOWN};

static void add_matrices(const pl_hparams *h, pl_model *m, const pl_sublayer *s, mlp_roles roles) {
    const bool stacked = s->kind == PL_EXPERTS_SUBLAYER, has_bias = stacked ? h->expert_bias : h->mlp_bias;
    const uint32_t width = s->sizes[PL_WIDTH_AXIS],
                   outer = stacked && h->latent_size ? h->latent_size : h->hidden;
    pl_weight w = {.role = roles.gate,
                   .rows = width,
                   .cols = outer,
                   .has_bias = has_bias,
                   .stacked = stacked,
                   .split = PL_BY_ROWS,
                   .axis = PL_WIDTH_AXIS};
    if (h->gated_mlp) {
        pl_add_weight(m, w);
        w.merge = PL_BETWEEN_PREVIOUS;
    }
    w.role = roles.up;
    pl_add_weight(m, w);
    if (h->gated_mlp)
        PL_FUSE(m, roles.gate_up, stacked && h->alternating_experts ? width : 1, roles.gate, roles.up);
    pl_add_weight(m, (pl_weight){.role = roles.down,
                                 .rows = outer,
                                 .cols = width,
                                 .has_bias = has_bias,
                                 .stacked = stacked,
                                 .split = PL_BY_COLUMNS,
                                 .axis = PL_WIDTH_AXIS});
}

static pl_sublayer *add_mlp(const pl_hparams *h, pl_model *m, pl_layer *layer, uint32_t width,
                            mlp_roles roles) {
    pl_sublayer *s = pl_add_sublayer(m, layer,
                                     (pl_sublayer){.kind = PL_MLP_SUBLAYER,
                                                   .sizes = {[PL_WIDTH_AXIS] = width},
                                                   .mlp = {.activation = h->activation,
                                                           .limit = h->activation_limit,
                                                           .gated = h->gated_mlp,
                                                           .up = roles.up,
                                                           .down = roles.down}});
    if (!h->parallel_block) s->input_norm = pl_add_norm(h, m, PL_MLP_NORM);
    add_matrices(h, m, s, roles);
    return s;
}

/* Rounding the router would change choices that are close. A rank that has none of the experts' columns needs
 * the router only if that also gates the shared experts. */
static void add_router(const pl_hparams *h, pl_model *m) {
    const bool gates_shared = h->gates_shared && h->shared_experts_width > 0;
    const pl_axis axis = gates_shared ? PL_NO_AXIS : PL_WIDTH_AXIS;
    pl_add_weight(m, (pl_weight){.role = PL_ROUTER,
                                 .rows = h->experts,
                                 .cols = h->hidden,
                                 .has_bias = h->expert_bias,
                                 .axis = axis,
                                 .full_precision = true});
    if (gates_shared)
        pl_add_weight(m, (pl_weight){.role = PL_SHARED_SHARE,
                                     .rows = 1,
                                     .cols = h->hidden,
                                     .merge = PL_BELOW_PREVIOUS,
                                     .full_precision = true});
    if (h->choice_bias) pl_add_weight(m, (pl_weight){.role = PL_CHOICE_BIAS, .rows = h->experts});
    if (h->experts_beside_mlp) {
        pl_add_weight(m, (pl_weight){.role = PL_ROUTER_NORM, .rows = h->hidden});
        pl_add_weight(m, (pl_weight){.role = PL_EXPERT_SCALES, .rows = h->experts});
    }
}

/* Both latent projections are whole on every rank. The second is linear, so it can take a rank's partial sum.
 */
static pl_sublayer *add_experts(const pl_hparams *h, pl_model *m, pl_layer *layer) {
    pl_sublayer *s = pl_add_sublayer(
        m, layer,
        (pl_sublayer){.kind = PL_EXPERTS_SUBLAYER,
                      .sizes = {[PL_EXPERTS_AXIS] = h->experts, [PL_WIDTH_AXIS] = h->expert_width},
                      .experts = {.activation = h->activation,
                                  .limit = h->activation_limit,
                                  .gated = h->gated_mlp,
                                  .used = h->experts_used,
                                  .latent = h->latent_size,
                                  .routing = h->routing}});
    add_router(h, m);
    if (h->latent_size) {
        pl_add_weight(
            m, (pl_weight){
                   .role = PL_TO_LATENT, .rows = h->latent_size, .cols = h->hidden, .axis = PL_WIDTH_AXIS});
        pl_add_weight(
            m, (pl_weight){
                   .role = PL_FROM_LATENT, .rows = h->hidden, .cols = h->latent_size, .axis = PL_WIDTH_AXIS});
    }
    add_matrices(h, m, s, expert_roles);
    return s;
}

/* The shared experts are one MLP, which comes first and has the norm that both read. */
static pl_sublayer *add_mixture(const pl_hparams *h, pl_model *m, pl_layer *layer) {
    if (h->shared_experts_width > 0)
        add_mlp(h, m, layer, h->shared_experts_width, shared_roles)->joins_next = true;
    pl_sublayer *s = add_experts(h, m, layer);
    if (h->shared_experts_width == 0) s->input_norm = pl_add_norm(h, m, PL_MLP_NORM);
    return s;
}

static pl_sublayer *add_branches(const pl_hparams *h, pl_model *m, pl_layer *layer) {
    pl_sublayer *first = add_mlp(h, m, layer, h->mlp_width, dense_roles);
    first->branch = PL_FIRST_BRANCH;
    first->input_gain = first->input_norm;
    first->input_norm = PL_NO_ROLE;
    first->branch_norm = pl_add_norm(h, m, PL_MLP_BRANCH_NORM);
    pl_sublayer *second = add_experts(h, m, layer);
    second->branch = PL_SECOND_BRANCH;
    second->input_gain = pl_add_norm(h, m, PL_EXPERTS_NORM);
    second->branch_norm = pl_add_norm(h, m, PL_EXPERTS_BRANCH_NORM);
    return second;
}

void pl_add_feed_forward(const pl_hparams *h, pl_model *m, pl_layer *layer, bool routed) {
    pl_sublayer *last = NULL;
    if (!routed) {
        last = add_mlp(h, m, layer, h->mlp_width, dense_roles);
    } else {
        last = h->experts_beside_mlp ? add_branches(h, m, layer) : add_mixture(h, m, layer);
    }
    last->output_norm = pl_add_post_norm(h, m, PL_MLP_POST_NORM);
    if (h->layer_scales) pl_add_weight(m, (pl_weight){.role = PL_LAYER_SCALE, .rows = 1});
}
