#include "worker/forward/sublayers.h"

/* The first sublayer that rotates has the angles computed, and they serve all the rest. */
static void need_angles(pl_pass *p) {
    const pl_layout *l = p->layout;
    if (p->has_angles) return;
    p->has_angles = true;
    for (uint32_t i = 0; i < p->model->rope_count; i++)
        p->op->angles(p->device, p->batch,
                      &(pl_angles_args){.frequencies = l->ropes[i].frequencies,
                                        .pairs = p->model->ropes[i].pairs,
                                        .angles = l->ropes[i].angles,
                                        .magnitude = p->model->ropes[i].rope.magnitude});
}

static pl_head_norm head_norm(const pl_pass *p, const pl_placed_sublayer *s) {
    const pl_sublayer *row = s->sublayer;
    pl_head_norm norm = {.gains = pl_weight_in(p, s, PL_QUERY_NORM)->vector,
                         .size = row->attention.head_size,
                         .epsilon = p->model->norm_epsilon,
                         .of_values = row->attention.norms_values};
    if (!row->attention.norms_across_heads) return norm;
    norm.across.heads = row->sizes[PL_HEADS_AXIS];
    norm.across.kv_heads = row->sizes[PL_KV_HEADS_AXIS];
    norm.across.counts_keys =
        s->ranges[PL_HEADS_AXIS].first % (norm.across.heads / norm.across.kv_heads) == 0;
    return norm;
}

/* Q, K and V are one product, unless they are quantised differently. Norms that span the heads need all of
 * the products first, and then every rank, even one with no heads. */
static void query_and_cache(pl_pass *p, const pl_placed_sublayer *s, pl_attention_shape shape) {
    const pl_layout *l = p->layout;
    const struct {
        pl_role role;
        uint32_t first_head;
    } parts[] = {{PL_QUERY, 0}, {PL_KEY, shape.heads}, {PL_VALUE, shape.heads + shape.kv_heads}};
    pl_finish_qkv_args unfinished = {0};
    need_angles(p);
    for (size_t i = 0; i < PL_COUNT(parts) && shape.heads > 0; i++) {
        if (!pl_weight_in(p, s, parts[i].role)->leads) continue;
        pl_qkv_args part = {.shape = shape,
                            .in = l->normed,
                            .weights = pl_linear_in(p, s, parts[i].role),
                            .angles = l->ropes[s->sublayer->rope].angles,
                            .pairs = p->model->ropes[s->sublayer->rope].pairs,
                            .kv = s->kv,
                            .query = l->query,
                            .first_head = parts[i].first_head,
                            .norm = head_norm(p, s),
                            .growth = {.rate = s->sublayer->attention.query_growth,
                                       .period = s->sublayer->attention.growth_period},
                            .scales = {.keys = pl_weight_in(p, s, PL_KEY_SCALE)->vector,
                                       .values = pl_weight_in(p, s, PL_VALUE_SCALE)->vector}};
        if (shape.norms_across) {
            part.in = pl_project_input(p, part.weights);
            unfinished.parts[unfinished.count++] = part;
        } else {
            p->op->qkv(p->device, p->batch, &part);
        }
    }
    if (shape.norms_across) p->op->finish_qkv(p->device, p->batch, &unfinished);
}

static bool has_last_cache(const pl_layout *l, const pl_placed_sublayer *s) {
    while (++s < l->sublayers + l->sublayer_count)
        if (s->sublayer->has_cache) return false;
    return true;
}

/* Once the last cache is written, a row matters only if it is sampled or scored. */
static void drop_finished_rows(pl_pass *p, const pl_placed_sublayer *s, pl_attention_shape shape) {
    const pl_layout *l = p->layout;
    if (p->op->keep_last_rows && !p->batch->header.reads_inner_rows && has_last_cache(l, s))
        p->op->keep_last_rows(
            p->device, p->batch,
            &(pl_last_rows_args){
                .shape = shape, .query = l->query, .residual = l->residual, .normed = l->normed});
}

void pl_run_attention(pl_pass *p, const pl_placed_sublayer *s) {
    const pl_layout *l = p->layout;
    const pl_attention_shape shape = pl_attention_shape_of(s->sublayer, s->ranges);
    if (shape.heads > 0 || shape.norms_across) query_and_cache(p, s, shape);
    drop_finished_rows(p, s, shape);
    const pl_linear gate = pl_linear_in(p, s, PL_OUTPUT_GATE);
    const void *gates = gate.matrix.rows > 0 ? pl_project_input(p, gate) : NULL;
    if (shape.heads > 0)
        p->op->attend(p->device, p->batch,
                      &(pl_attend_args){.shape = shape,
                                        .query = l->query,
                                        .kv = s->kv,
                                        .scale = s->sublayer->attention.scale,
                                        .out = l->mixed,
                                        .window = s->sublayer->attention.window,
                                        .cap = s->sublayer->attention.cap,
                                        .consumer = pl_sole_consumer(p, s, PL_ATTENTION_OUT),
                                        .sinks = pl_weight_in(p, s, PL_SINKS)->vector,
                                        .gates = gates});
    p->scale = s->sublayer->attention.value_scale; /* all that follows the values is linear in them */
    pl_project_output(p, l->mixed, pl_linear_in(p, s, PL_ATTENTION_OUT));
}
