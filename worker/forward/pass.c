#include "worker/forward/pass.h"

const pl_placed_weight *pl_weight_in(const pl_pass *p, const pl_placed_sublayer *s, pl_role role) {
    static const pl_placed_weight none;
    const pl_weight *w = pl_sublayer_weight(p->model, s->sublayer, role);
    return w ? &s->weights[w - p->model->weights - s->sublayer->first_weight] : &none;
}

pl_linear pl_linear_in(const pl_pass *p, const pl_placed_sublayer *s, pl_role role) {
    const pl_placed_weight *w = pl_weight_in(p, s, role);
    return (pl_linear){w->matrix, w->bias};
}

pl_consumer pl_sole_consumer(const pl_pass *p, const pl_placed_sublayer *s, pl_role role) {
    return (pl_consumer){.matrix = &pl_weight_in(p, s, role)->matrix, .alone = true};
}

void *pl_take_spare(pl_pass *p, uint32_t width) {
    const pl_shape *shape = &p->layout->shape;
    void *room = (char *)p->layout->spare + p->spare_bytes;
    p->spare_bytes += pl_spare_rows(shape) * width * pl_dtype_bytes(pl_activation_dtype(shape));
    return room;
}

const void *pl_project_input(pl_pass *p, pl_linear weights) {
    void *out = pl_take_spare(p, weights.matrix.rows);
    p->op->project(p->device, p->batch,
                   &(pl_project_args){
                       .in = p->layout->normed, .matrix = weights.matrix, .out = out, .bias = weights.bias});
    return out;
}

void pl_project_output(pl_pass *p, const void *in, pl_linear weights) {
    PL_ASSERT(!p->has_delta && !p->bias);
    p->bias = weights.bias;
    if (weights.matrix.cols == 0) return;
    p->op->project(p->device, p->batch,
                   &(pl_project_args){.in = in, .matrix = weights.matrix, .out = p->layout->delta});
    p->has_delta = true;
}
