/* forward.c: a loop over the rank's sublayers. Each reads `normed`, and leaves in `delta` a partial sum over
 * this rank's heads or columns. One collective then adds the ranks' parts to the residual, and applies the
 * input norm of whatever comes next. */
#include "worker/forward.h"

#include <math.h>

#include "worker/forward/sublayers.h"
#include "worker/offload.h"

/* Whether a sublayer reads a norm of its own, and not what the one before it read. */
static bool has_input_norm(const pl_placed_sublayer *s) {
    return s->sublayer->input_norm != PL_NO_ROLE || s->sublayer->branch == PL_FIRST_BRANCH;
}

/* The first product of a sublayer. K, V and gates may be products of their own, and a router reads what its
 * experts do. */
static pl_consumer first_consumer(const pl_pass *p, const pl_placed_sublayer *s) {
    switch (s->sublayer->kind) {
    case PL_ATTENTION_SUBLAYER:
        return (pl_consumer){.matrix = &pl_weight_in(p, s, PL_QUERY)->matrix,
                             .alone = !pl_weight_in(p, s, PL_KEY)->leads &&
                                      !pl_weight_in(p, s, PL_VALUE)->leads &&
                                      !pl_weight_in(p, s, PL_OUTPUT_GATE)->leads && has_input_norm(s + 1)};
    case PL_RECURRENT_SUBLAYER:
        return (pl_consumer){.matrix = &pl_weight_in(p, s, PL_RECURRENT_QUERY)->matrix};
    case PL_MLP_SUBLAYER:
        return (pl_consumer){.matrix = &pl_weight_in(p, s, s->sublayer->mlp.up)->matrix,
                             .alone = has_input_norm(s + 1)};
    case PL_EXPERTS_SUBLAYER:
        return (pl_consumer){
            .matrix = &pl_weight_in(p, s, s->sublayer->experts.latent ? PL_TO_LATENT : PL_EXPERT_UP)->matrix};
    default: return (pl_consumer){0};
    }
}

/* The scale is rounded to the weights' type, as it was in training. */
static float embedding_scale(const pl_settings *s) {
    float stored = 0;
    pl_dtype_store(&stored, s->dtype, 0, sqrtf((float)s->model.hidden));
    return pl_dtype_load(&stored, s->dtype, 0);
}

static void embed(pl_pass *p, const pl_placed_sublayer *s) {
    const pl_layout *l = p->layout;
    p->op->embed(p->device, p->batch,
                 &(pl_embed_args){.tokens = pl_weight_in(p, s, PL_EMBEDDING)->matrix,
                                  .positions = pl_weight_in(p, s, PL_POSITIONS)->matrix,
                                  .page_tokens = l->page_tokens,
                                  .out = l->delta});
    p->has_delta = true;
    if (s->sublayer->embedding.scaled) p->scale = embedding_scale(p->settings);
}

/* Every rank samples, so that each has the next step's tokens without a word from the host. A step with masks
 * samples later, in pl_forward_with_masks. */
static void head(pl_pass *p, const pl_placed_sublayer *s) {
    const pl_layout *l = p->layout;
    const pl_batch_size *count = &p->batch->header.count;
    const pl_head_args args = {
        .in = l->normed, .weights = pl_linear_in(p, s, PL_HEAD), .cap = s->sublayer->head.cap};
    if (count->samplers > 0) {
        p->op->logits(p->device, p->batch, &args, l->logits);
        if (p->batch->header.masks == 0) p->op->sample(p->device, p->batch, l->logits, l->page_tokens);
    }
    if (count->targets > 0) p->op->score(p->device, p->batch, &args);
}

/* This is the only place where a sublayer's output meets the residual. */
static void join_residual(pl_pass *p, const pl_placed_sublayer *s, const pl_placed_sublayer *next) {
    const pl_layout *l = p->layout;
    if (!p->has_delta)
        p->op->fill(p->device, l->delta, 0,
                    pl_dtype_bytes(pl_activation_dtype(&l->shape)) * p->batch->header.count.rows *
                        p->model->hidden);
    const pl_placed_weight *norm = pl_weight_in(p, next, next->sublayer->input_norm);
    const float *branch_gain = pl_weight_in(p, s, s->sublayer->branch_norm)->vector;
    pl_reduce_norm_args args = {.delta = l->delta,
                                .scale = p->scale,
                                .bias = p->bias,
                                .post_gain = pl_weight_in(p, s, s->sublayer->output_norm)->vector,
                                .residual = l->residual,
                                .first = s == l->sublayers,
                                .kind = p->model->norm,
                                .epsilon = p->model->norm_epsilon,
                                .norm = {.gain = norm->vector, .bias = norm->bias},
                                .out = l->normed,
                                .consumer = norm->vector ? first_consumer(p, next) : (pl_consumer){0},
                                .unweighted = next->sublayer->branch == PL_FIRST_BRANCH,
                                .residual_scale = pl_weight_in(p, s, PL_LAYER_SCALE)->vector};
    if (s->sublayer->branch == PL_FIRST_BRANCH) {
        args.post_gain = branch_gain;
        args.residual = l->held;
        args.first = true;
    } else if (s->sublayer->branch == PL_SECOND_BRANCH) {
        args.branch.gain = branch_gain;
        args.branch.held = l->held;
    }
    p->op->reduce_norm(p->device, p->batch, &args);
    p->has_delta = false;
    p->scale = 1;
    p->bias = NULL;
}

static void run_sublayer(pl_pass *p, const pl_placed_sublayer *s) {
    p->spare_bytes = 0;
    switch (s->sublayer->kind) {
    case PL_EMBEDDING_SUBLAYER: embed(p, s); break;
    case PL_ATTENTION_SUBLAYER: pl_run_attention(p, s); break;
    case PL_RECURRENT_SUBLAYER: pl_run_recurrence(p, s); break;
    case PL_MLP_SUBLAYER: pl_run_mlp(p, s); break;
    case PL_EXPERTS_SUBLAYER: pl_run_experts(p, s); break;
    case PL_HEAD_SUBLAYER: head(p, s); return;
    }
    if (!s->sublayer->joins_next) join_residual(p, s, s + 1);
}

void pl_forward_layers(pl_worker *w, const pl_placed_layer *layers, uint32_t count) {
    const pl_layout *l = &w->layout;
    pl_pass p = {.op = w->op,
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

static void end_step(pl_worker *w) {
    if (w->assignment.rank == 0) copy_arrays(w, PL_BATCH_RESULTS);
    pl_offload_end_step(w);
}

void pl_forward(pl_worker *w, const pl_batch *host_batch) {
    w->host_batch = host_batch;
    w->layout.batch.header = host_batch->header;
    copy_arrays(w, PL_BATCH_INPUTS);
    pl_offload_begin_step(w);
    bool replayed = w->op->replay && w->op->replay(w->device, &w->layout.batch);
    uint32_t done = replayed ? recorded_layers(w) : 0;
    pl_forward_layers(w, w->layout.layers + done, w->layout.layer_count - done);
    if (host_batch->header.masks == 0) end_step(w);
}

/* One copy takes all the masks from the first in force to the last. A call costs more than the bytes that a
 * copy for each would save. */
static void upload_masks(pl_worker *w) {
    const pl_masks *from = &w->host_batch->masks, *to = &w->layout.batch.masks;
    uint32_t first = 0, end = w->host_batch->header.masks;
    w->op->upload(w->device, to->in_force, from->in_force, end * sizeof *from->in_force);
    while (first < end && !from->in_force[first]) first++;
    while (first < end && !from->in_force[end - 1]) end--;
    if (first < end)
        w->op->upload(w->device, pl_mask_at(to, first), pl_mask_at(from, first),
                      (end - first) * pl_mask_bytes(from));
}

/* The main queue still has the step's layers, so the second queue brings the masks meanwhile. */
static void upload_masks_beside_layers(pl_worker *w) {
    w->op->use_copy_queue(w->device, true);
    upload_masks(w);
    w->op->mark(w->device, PL_FENCE_MASKS);
    w->op->use_copy_queue(w->device, false);
    w->op->await(w->device, PL_FENCE_MASKS);
}

void pl_forward_with_masks(pl_worker *w) {
    const pl_layout *l = &w->layout;
    if (w->op->use_copy_queue) {
        upload_masks_beside_layers(w);
    } else {
        upload_masks(w);
    }
    w->op->sample(w->device, &l->batch, l->logits, l->page_tokens);
    end_step(w);
}
