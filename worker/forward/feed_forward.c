/* feed_forward.c: MLPs and experts. */
#include <math.h>

#include "worker/forward/sublayers.h"

typedef struct {
    const void *products, *router;
} inputs;

/* What a sublayer reads. A branch first applies its own gains to the norm that both branches share, and its
 * router has others. */
static inputs inputs_of(pl_pass *p, const pl_placed_sublayer *s, pl_role first_product) {
    const float *gain = pl_weight_in(p, s, s->sublayer->input_gain)->vector;
    if (!gain) return (inputs){.products = p->layout->normed, .router = p->layout->normed};
    pl_rescale_args args = {.in = p->layout->normed,
                            .gain = gain,
                            .factor = 1,
                            .out = pl_take_spare(p, p->model->hidden),
                            .second = {.gain = pl_weight_in(p, s, PL_ROUTER_NORM)->vector,
                                       .factor = 1 / sqrtf((float)p->model->hidden)},
                            .consumer = pl_sole_consumer(p, s, first_product)};
    if (args.second.gain) args.second.out = pl_take_spare(p, p->model->hidden);
    p->op->rescale(p->device, p->batch, &args);
    return (inputs){.products = args.out, .router = args.second.out};
}

void pl_run_mlp(pl_pass *p, const pl_placed_sublayer *s) {
    const pl_layout *l = p->layout;
    const pl_sublayer *row = s->sublayer;
    const pl_mlp_shape shape = pl_mlp_shape_of(row, s->ranges);
    if (shape.width > 0)
        p->op->expand(p->device, p->batch,
                      &(pl_expand_args){.shape = shape,
                                        .in = inputs_of(p, s, row->mlp.up).products,
                                        .weights = pl_linear_in(p, s, row->mlp.up),
                                        .activation = row->mlp.activation,
                                        .out = l->expanded,
                                        .consumer = pl_sole_consumer(p, s, row->mlp.down),
                                        .limit = row->mlp.limit});
    pl_project_output(p, l->expanded, pl_linear_in(p, s, row->mlp.down));
}

static pl_router router_of(const pl_pass *p, const pl_placed_sublayer *s, const void *in) {
    const pl_placed_weight *share = pl_weight_in(p, s, PL_SHARED_SHARE);
    return (pl_router){.matrix = pl_weight_in(p, s, PL_ROUTER)->matrix,
                       .routing = s->sublayer->experts.routing,
                       .in = in,
                       .bias = pl_weight_in(p, s, PL_ROUTER)->bias,
                       .choice_biases = pl_weight_in(p, s, PL_CHOICE_BIAS)->vector,
                       .expert_scales = pl_weight_in(p, s, PL_EXPERT_SCALES)->vector,
                       .gates_shared = share->matrix.rows > 0 && !share->leads};
}

/* The shared experts' gate is the end of the router, unless the two are quantised differently. It is then a
 * router of its own, for experts that have no columns. */
static void gate_shared_apart(pl_pass *p, const pl_placed_sublayer *s) {
    const pl_placed_weight *share = pl_weight_in(p, s, PL_SHARED_SHARE);
    if (!share->leads || !p->has_delta) return;
    const pl_router router = {.matrix = share->matrix, .gates_shared = true};
    p->op->experts(p->device, p->batch,
                   &(pl_experts_args){.shape = {.count = 1, .used = 1},
                                      .in = p->layout->normed,
                                      .router = &router,
                                      .routes = p->layout->routes,
                                      .out = p->layout->delta});
}

static void run_in_latent_space(pl_pass *p, const pl_placed_sublayer *s, pl_experts_args args) {
    args.in = pl_project_input(p, pl_linear_in(p, s, PL_TO_LATENT));
    args.out = pl_take_spare(p, args.shape.latent);
    args.first = true;
    p->op->experts(p->device, p->batch, &args);
    p->op->project(p->device, p->batch,
                   &(pl_project_args){.in = args.out,
                                      .matrix = pl_weight_in(p, s, PL_FROM_LATENT)->matrix,
                                      .out = p->layout->delta,
                                      .adds = p->has_delta});
}

/* The ranks' outputs are summed, so only the rank with the experts' first columns adds their last bias. */
void pl_run_experts(pl_pass *p, const pl_placed_sublayer *s) {
    const pl_layout *l = p->layout;
    const pl_sublayer *row = s->sublayer;
    const pl_experts_shape shape = pl_experts_shape_of(row, s->ranges);
    gate_shared_apart(p, s);
    if (shape.width == 0 && !(p->has_delta && pl_sublayer_weight(p->model, row, PL_SHARED_SHARE))) return;
    const pl_linear up = pl_linear_in(p, s, PL_EXPERT_UP), down = pl_linear_in(p, s, PL_EXPERT_DOWN);
    const inputs in = inputs_of(p, s, PL_EXPERT_UP);
    const pl_router router = router_of(p, s, in.router);
    const pl_experts_args args = {.shape = shape,
                                  .in = in.products,
                                  .router = &router,
                                  .routes = l->routes,
                                  .up = up.matrix,
                                  .down = down.matrix,
                                  .activation = row->experts.activation,
                                  .first = !p->has_delta,
                                  .out = l->delta,
                                  .limit = row->experts.limit,
                                  .up_bias = up.bias,
                                  .down_bias = s->ranges[PL_WIDTH_AXIS].first == 0 ? down.bias : NULL};
    if (shape.latent) {
        run_in_latent_space(p, s, args);
    } else {
        p->op->experts(p->device, p->batch, &args);
    }
    p->has_delta = true;
}
