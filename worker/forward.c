/* forward.c: a loop over the rank's sublayers. Each reads `normed`, and leaves in `delta` a partial sum over
 * this rank's heads or columns. One collective then adds the ranks' parts to the residual, and applies the
 * input norm of whatever comes next. */
#include "worker/forward.h"

#include <math.h>

#include "worker/offload.h"

typedef struct {
    const pl_ops *op;
    pl_device *device;
    const pl_settings *settings;
    const pl_model *model;
    const pl_layout *layout;
    pl_batch *batch;
    bool has_angles;

    /* What the sublayers have made since the last all-reduce. */
    bool has_delta;    /* a rank with no part of a sublayer makes nothing */
    float scale;       /* of the sum */
    const float *bias; /* is added once, after the sum */
} pass;

/* All zeros if the sublayer has no weight in that role. */
static const pl_placed_weight *weight(const pass *p, const pl_placed_sublayer *s, pl_role role) {
    static const pl_placed_weight none;
    const pl_weight *w = pl_sublayer_weight(p->model, s->sublayer, role);
    return w ? &s->weights[w - p->model->weights - s->sublayer->first_weight] : &none;
}

static pl_linear linear(const pass *p, const pl_placed_sublayer *s, pl_role role) {
    const pl_placed_weight *w = weight(p, s, role);
    return (pl_linear){w->matrix, w->bias};
}

static pl_consumer sole_consumer(const pass *p, const pl_placed_sublayer *s, pl_role role) {
    return (pl_consumer){.matrix = &weight(p, s, role)->matrix, .alone = true};
}

/* The first product of a sublayer. K and V may be products of their own, a router reads what its experts do,
 * and a sublayer without a norm reads what the one before it read. */
static pl_consumer first_consumer(const pass *p, const pl_placed_sublayer *s) {
    switch (s->sublayer->kind) {
    case PL_ATTENTION_SUBLAYER:
        return (pl_consumer){.matrix = &weight(p, s, PL_QUERY)->matrix,
                             .alone = !weight(p, s, PL_KEY)->leads && !weight(p, s, PL_VALUE)->leads &&
                                      weight(p, s + 1, s[1].sublayer->input_norm)->vector};
    case PL_MLP_SUBLAYER:
        return (pl_consumer){.matrix = &weight(p, s, PL_UP)->matrix,
                             .alone = weight(p, s + 1, s[1].sublayer->input_norm)->vector != NULL};
    case PL_EXPERTS_SUBLAYER: return (pl_consumer){.matrix = &weight(p, s, PL_EXPERT_UP)->matrix};
    default: return (pl_consumer){0};
    }
}

/* The scale is rounded to the weights' type, as it was in training. */
static float embedding_scale(const pl_settings *s) {
    float stored = 0;
    pl_dtype_store(&stored, s->dtype, 0, sqrtf((float)s->model.hidden));
    return pl_dtype_load(&stored, s->dtype, 0);
}

static void embed(pass *p, const pl_placed_sublayer *s) {
    const pl_layout *l = p->layout;
    p->op->embed(p->device, p->batch,
                 &(pl_embed_args){.tokens = weight(p, s, PL_EMBEDDING)->matrix,
                                  .positions = weight(p, s, PL_POSITIONS)->matrix,
                                  .page_tokens = l->page_tokens,
                                  .out = l->delta});
    p->has_delta = true;
    if (s->sublayer->embedding.scaled) p->scale = embedding_scale(p->settings);
}

/* The first sublayer that rotates has the angles computed, and they serve all the rest. */
static void need_angles(pass *p) {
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

/* The product that ends a sublayer, of which the ranks divide the columns. */
static void project(pass *p, const void *in, pl_linear weights) {
    PL_ASSERT(!p->has_delta && !p->bias);
    p->bias = weights.bias;
    if (weights.matrix.cols == 0) return;
    p->op->project(p->device, p->batch,
                   &(pl_project_args){.in = in, .matrix = weights.matrix, .out = p->layout->delta});
    p->has_delta = true;
}

/* Q, K and V are one product, unless they are quantised differently. */
static void query_and_cache(pass *p, const pl_placed_sublayer *s, pl_attention_shape shape) {
    const pl_layout *l = p->layout;
    const struct {
        pl_role role;
        uint32_t first_head;
    } parts[] = {{PL_QUERY, 0}, {PL_KEY, shape.heads}, {PL_VALUE, shape.heads + shape.kv_heads}};
    need_angles(p);
    for (size_t i = 0; i < PL_COUNT(parts); i++) {
        if (!weight(p, s, parts[i].role)->leads) continue;
        p->op->qkv(p->device, p->batch,
                   &(pl_qkv_args){.shape = shape,
                                  .in = l->normed,
                                  .weights = linear(p, s, parts[i].role),
                                  .angles = l->ropes[s->sublayer->rope].angles,
                                  .pairs = p->model->ropes[s->sublayer->rope].pairs,
                                  .kv = s->kv,
                                  .query = l->query,
                                  .first_head = parts[i].first_head,
                                  .norm = {.gains = weight(p, s, PL_QUERY_NORM)->vector,
                                           .size = s->sublayer->attention.head_size,
                                           .epsilon = p->model->norm_epsilon},
                                  .scales = {.keys = weight(p, s, PL_KEY_SCALE)->vector,
                                             .values = weight(p, s, PL_VALUE_SCALE)->vector}});
    }
}

static bool has_last_cache(const pl_layout *l, const pl_placed_sublayer *s) {
    while (++s < l->sublayers + l->sublayer_count)
        if (s->sublayer->has_cache) return false;
    return true;
}

/* Once the last cache is written, a row matters only if it is sampled or scored. */
static void drop_finished_rows(pass *p, const pl_placed_sublayer *s, pl_attention_shape shape) {
    const pl_layout *l = p->layout;
    if (p->op->keep_last_rows && !p->batch->header.reads_inner_rows && has_last_cache(l, s))
        p->op->keep_last_rows(
            p->device, p->batch,
            &(pl_last_rows_args){
                .shape = shape, .query = l->query, .residual = l->residual, .normed = l->normed});
}

static void attention(pass *p, const pl_placed_sublayer *s) {
    const pl_layout *l = p->layout;
    const pl_attention_shape shape = pl_attention_shape_of(s->sublayer, s->ranges);
    if (shape.heads > 0) query_and_cache(p, s, shape);
    drop_finished_rows(p, s, shape);
    if (shape.heads > 0)
        p->op->attend(p->device, p->batch,
                      &(pl_attend_args){.shape = shape,
                                        .query = l->query,
                                        .kv = s->kv,
                                        .scale = s->sublayer->attention.scale,
                                        .out = l->mixed,
                                        .window = s->sublayer->attention.window,
                                        .cap = s->sublayer->attention.cap,
                                        .consumer = sole_consumer(p, s, PL_ATTENTION_OUT)});
    project(p, l->mixed, linear(p, s, PL_ATTENTION_OUT));
}

static void mlp(pass *p, const pl_placed_sublayer *s) {
    const pl_layout *l = p->layout;
    const pl_mlp_shape shape = pl_mlp_shape_of(s->sublayer, s->ranges);
    if (shape.width > 0)
        p->op->expand(p->device, p->batch,
                      &(pl_expand_args){.shape = shape,
                                        .in = l->normed,
                                        .weights = linear(p, s, PL_UP),
                                        .activation = s->sublayer->mlp.activation,
                                        .out = l->expanded,
                                        .consumer = sole_consumer(p, s, PL_DOWN)});
    project(p, l->expanded, linear(p, s, PL_DOWN));
}

static void experts(pass *p, const pl_placed_sublayer *s) {
    const pl_layout *l = p->layout;
    const pl_experts_shape shape = pl_experts_shape_of(s->sublayer, s->ranges);
    if (shape.width == 0) return;
    const pl_router router = {.matrix = weight(p, s, PL_ROUTER)->matrix,
                              .renormalises = s->sublayer->experts.renormalises,
                              .epsilon = s->sublayer->experts.epsilon};
    p->op->experts(p->device, p->batch,
                   &(pl_experts_args){.shape = shape,
                                      .in = l->normed,
                                      .router = &router,
                                      .routes = l->routes,
                                      .up = weight(p, s, PL_EXPERT_UP)->matrix,
                                      .down = weight(p, s, PL_EXPERT_DOWN)->matrix,
                                      .activation = s->sublayer->experts.activation,
                                      .first = !p->has_delta,
                                      .out = l->delta});
    p->has_delta = true;
}

/* Every rank samples, so that each has the next step's tokens without a word from the host. */
static void head(pass *p, const pl_placed_sublayer *s) {
    const pl_layout *l = p->layout;
    const pl_batch_size *count = &p->batch->header.count;
    const pl_head_args args = {
        .in = l->normed, .weights = linear(p, s, PL_HEAD), .cap = s->sublayer->head.cap};
    if (count->samplers > 0) {
        p->op->logits(p->device, p->batch, &args, l->logits);
        p->op->sample(p->device, p->batch, l->logits, l->page_tokens);
    }
    if (count->targets > 0) p->op->score(p->device, p->batch, &args);
}

/* This is the only place where a sublayer's output meets the residual. */
static void join_residual(pass *p, const pl_placed_sublayer *s, const pl_placed_sublayer *next) {
    const pl_layout *l = p->layout;
    if (!p->has_delta)
        p->op->fill(p->device, l->delta, 0,
                    pl_dtype_bytes(pl_activation_dtype(&l->shape)) * p->batch->header.count.rows *
                        p->model->hidden);
    const pl_placed_weight *norm = weight(p, next, next->sublayer->input_norm);
    p->op->reduce_norm(
        p->device, p->batch,
        &(pl_reduce_norm_args){.delta = l->delta,
                               .scale = p->scale,
                               .bias = p->bias,
                               .post_gain = weight(p, s, s->sublayer->output_norm)->vector,
                               .residual = l->residual,
                               .first = s == l->sublayers,
                               .kind = p->model->norm,
                               .epsilon = p->model->norm_epsilon,
                               .norm = {.gain = norm->vector, .bias = norm->bias},
                               .out = l->normed,
                               .consumer = norm->vector ? first_consumer(p, next) : (pl_consumer){0}});
    p->has_delta = false;
    p->scale = 1;
    p->bias = NULL;
}

static void run_sublayer(pass *p, const pl_placed_sublayer *s) {
    switch (s->sublayer->kind) {
    case PL_EMBEDDING_SUBLAYER: embed(p, s); break;
    case PL_ATTENTION_SUBLAYER: attention(p, s); break;
    case PL_MLP_SUBLAYER: mlp(p, s); break;
    case PL_EXPERTS_SUBLAYER: experts(p, s); break;
    case PL_HEAD_SUBLAYER: head(p, s); return;
    }
    if (!s->sublayer->joins_next) join_residual(p, s, s + 1);
}

void pl_forward_layers(pl_worker *w, const pl_placed_layer *layers, uint32_t count) {
    const pl_layout *l = &w->layout;
    pass p = {.op = w->op,
              .device = w->device,
              .settings = &w->assignment.settings,
              .model = &w->assignment.settings.model,
              .layout = l,
              .batch = &w->layout.batch,
              .scale = 1};
    for (const pl_placed_layer *layer = layers; layer < layers + count; layer++) {
        pl_offload_before_layer(w, layer);
        for (uint32_t i = 0; i < layer->count; i++) run_sublayer(&p, &layer->sublayers[i]);
        pl_offload_after_layer(w, layer);
    }
}

/* On several ranks a recorded step ends before the head, whose collectives depend on the step's samplers. */
static uint32_t recorded_layers(const pl_worker *w) {
    return w->layout.layer_count - (w->layout.shape.ranks > 1);
}

static void run_recorded_layers(void *worker) {
    pl_worker *w = worker;
    pl_forward_layers(w, w->layout.layers, recorded_layers(w));
}

/* Offload's copies differ from step to step, so they cannot be recorded. */
bool pl_forward_record(pl_worker *w) {
    return !w->op->record || w->op->record(w->device, &w->layout.batch, w->assignment.settings.max_model_len,
                                           w->offload.active ? NULL : run_recorded_layers, w, &w->status);
}

/* Inputs go to the device, and results come from it. */
static void copy_arrays(pl_worker *w, pl_batch_part part) {
    if (w->op->transfer && w->op->transfer(w->device, &w->layout.batch, w->host_batch, part)) return;
    const pl_batch_size *count = &w->host_batch->header.count;
    const pl_batch_arrays host = pl_batch_list(w->host_batch, count, part);
    const pl_batch_arrays device = pl_batch_list(&w->layout.batch, count, part);
    for (uint32_t i = 0; i < host.count; i++) {
        size_t bytes = host.of[i].bytes;
        if (bytes > 0 && part == PL_BATCH_INPUTS)
            w->op->upload(w->device, device.of[i].data, host.of[i].data, bytes);
        if (bytes > 0 && part == PL_BATCH_RESULTS)
            w->op->download(w->device, host.of[i].data, device.of[i].data, bytes);
    }
}

void pl_forward(pl_worker *w, const pl_batch *host_batch) {
    w->host_batch = host_batch;
    w->layout.batch.header = host_batch->header;
    copy_arrays(w, PL_BATCH_INPUTS);
    pl_offload_begin_step(w);
    bool replayed = w->op->replay && w->op->replay(w->device, &w->layout.batch);
    uint32_t done = replayed ? recorded_layers(w) : 0;
    pl_forward_layers(w, w->layout.layers + done, w->layout.layer_count - done);
    if (w->assignment.rank == 0) copy_arrays(w, PL_BATCH_RESULTS);
    pl_offload_end_step(w);
}
