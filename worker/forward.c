/* forward.c: the one forward pass, for every family and back end.
 * Attention and the MLP each leave a partial sum over this rank's heads or columns in `delta`. One collective
 * then adds the ranks' parts and the bias to the residual, and applies the norm of whatever comes next. */
#include <math.h>

#include "worker/offload.h"
#include "worker/worker.h"

static const pl_ops *const op = &pl_backend;

static void upload(pl_worker *w, void *to, const void *from, uint32_t count, size_t item_bytes) {
    if (count > 0) op->upload(w->device, to, from, count * item_bytes);
}

static void download(pl_worker *w, pl_score *to, const pl_score *from, uint32_t count) {
    if (count > 0) op->download(w->device, to, from, count * sizeof *to);
}

static bool runs(const pl_worker *w, pl_operation operation) {
    return !(w->left_out >> operation & 1);
}

static void upload_batch(pl_worker *w, const pl_batch *host) {
    pl_batch *b = &w->layout.batch;
    const pl_batch_size *count = &host->header.count;
    b->header = host->header;
    upload(w, b->rows, host->rows, count->rows, sizeof *b->rows);
    upload(w, b->spans, host->spans, count->spans, sizeof *b->spans);
    upload(w, b->pages, host->pages, count->pages, sizeof *b->pages);
    upload(w, b->samplers, host->samplers, count->samplers, sizeof *b->samplers);
    upload(w, b->biases, host->biases, count->biases, sizeof *b->biases);
    upload(w, b->targets, host->targets, count->targets, sizeof *b->targets);
    if (!b->window_rows) return;
    upload(w, b->window_rows, host->window_rows, count->rows, sizeof *b->window_rows);
    upload(w, b->window_pages, host->window_pages, count->pages, sizeof *b->window_pages);
}

/* `a` says what is added, and which norm follows. */
static void add_and_norm(pl_worker *w, pl_reduce_norm_args a) {
    const pl_model *m = &w->assignment.settings.model;
    const pl_layout *l = &w->layout;
    a.delta = l->delta;
    a.residual = l->residual;
    a.kind = m->norm;
    a.epsilon = m->norm_epsilon;
    a.out = l->normed;
    if (runs(w, PL_NORM_OPERATION)) op->reduce_norm(w->device, &l->batch, &a);
}

/* Rounded to the weights' type, as it was in training. */
static float embedding_scale(const pl_settings *s) {
    float stored = 0;
    pl_dtype_store(&stored, s->dtype, 0, s->model.scales_embedding ? sqrtf((float)s->model.hidden) : 1);
    return pl_dtype_load(&stored, s->dtype, 0);
}

static void embed(pl_worker *w) {
    const pl_model *m = &w->assignment.settings.model;
    const pl_layout *l = &w->layout;
    if (runs(w, PL_EMBED_OPERATION))
        op->embed(w->device, &l->batch,
                  &(pl_embed_args){l->embedding, l->positions, l->page_tokens, l->delta});
    add_and_norm(w, (pl_reduce_norm_args){.scale = embedding_scale(&w->assignment.settings),
                                          .first = true,
                                          .norm = l->layers[0].attention_norm});
    uint32_t pairs = runs(w, PL_EMBED_OPERATION) ? pl_rope_pairs(m) : 0;
    if (pairs > 0)
        op->angles(w->device, &l->batch,
                   &(pl_angles_args){l->frequencies, pairs, l->angles, m->rope.magnitude});
    if (pairs > 0 && l->window_angles)
        op->angles(
            w->device, &l->batch,
            &(pl_angles_args){l->frequencies + (size_t)PL_WINDOW_ROPE * pairs, pairs, l->window_angles, 1});
}

#ifdef PL_CHECKED
/* A page that starts a new life is filled with NaN, so that reading its last owner's KV shows. */
static void spoil_new_pages(pl_worker *w, const pl_batch *host, const pl_layer *layer) {
    size_t page_bytes = pl_sizes_of(w->layout.shape.device)->page_bytes(&w->layout.shape);
    const pl_row *rows = layer->pages == PL_WINDOW_PAGES ? host->window_rows : host->rows;
    for (uint32_t r = 0; r < host->header.count.rows && layer->kv.pages; r++)
        if (rows[r].position % PL_PAGE_TOKENS == 0)
            op->fill(w->device, (char *)layer->kv.pages + rows[r].page * page_bytes, 0xFF, page_bytes);
}
#endif

static pl_batch batch_for(const pl_layout *l, const pl_layer *layer) {
    return layer->pages == PL_WINDOW_PAGES ? pl_batch_windowed(l->batch) : l->batch;
}

static void queries_and_cache(pl_worker *w, const pl_layer *layer) {
    const pl_model *m = &w->assignment.settings.model;
    const pl_layout *l = &w->layout;
    const pl_batch b = batch_for(l, layer);
    for (int part = 0; part < 3 && runs(w, PL_QKV_OPERATION); part++)
        if (layer->linears[PL_QKV_LINEAR + part].matrix.data)
            op->qkv(w->device, &b,
                    &(pl_qkv_args){.in = l->normed,
                                   .weights = layer->linears[PL_QKV_LINEAR + part],
                                   .angles = layer->window && l->window_angles ? l->window_angles : l->angles,
                                   .pairs = pl_rope_pairs(m),
                                   .kv = layer->kv,
                                   .query = l->query,
                                   .first_head = pl_first_head(&l->shape, part),
                                   .norm = {layer->head_gains, m->head_size, m->norm_epsilon}});
}

/* Once the last layer's KV is cached, a row matters only if it is sampled or scored. */
static void drop_finished_rows(pl_worker *w) {
    pl_layout *l = &w->layout;
    if (op->keep_last_rows && l->batch.header.count.targets == 0)
        op->keep_last_rows(w->device, &l->batch, &(pl_last_rows_args){l->query, l->residual, l->normed});
}

/* In a parallel block there is no MLP norm, so the MLP finds attention's input where it was. */
static void attention(pl_worker *w, const pl_layer *layer) {
    const pl_model *m = &w->assignment.settings.model;
    const pl_layout *l = &w->layout;
    const pl_batch b = batch_for(l, layer);
    if (runs(w, PL_ATTEND_OPERATION))
        op->attend(w->device, &b,
                   &(pl_attend_args){l->query, layer->kv, m->attention_scale, l->mixed, layer->window,
                                     m->score_cap});
    if (runs(w, PL_OUT_OPERATION))
        op->project(w->device, &b,
                    &(pl_project_args){l->mixed, layer->linears[PL_OUT_LINEAR].matrix, l->delta});
    add_and_norm(w, (pl_reduce_norm_args){.scale = 1,
                                          .bias = layer->linears[PL_OUT_LINEAR].bias,
                                          .post_gain = layer->attention_post_gain,
                                          .norm = layer->mlp_norm});
}

static void mlp(pl_worker *w, const pl_layer *layer, const pl_norm *next_norm) {
    const pl_model *m = &w->assignment.settings.model;
    const pl_layout *l = &w->layout;
    const pl_linear *linears = layer->linears;
    bool routes = l->shape.expert_width > 0, only_routes = routes && l->shape.mlp_width == 0;
    if (!only_routes && runs(w, PL_UP_OPERATION))
        op->expand(w->device, &l->batch,
                   &(pl_expand_args){l->normed, linears[PL_UP_LINEAR], m->activation, l->expanded});
    if (!only_routes && runs(w, PL_DOWN_OPERATION))
        op->project(w->device, &l->batch,
                    &(pl_project_args){l->expanded, linears[PL_DOWN_LINEAR].matrix, l->delta});
    if (routes && runs(w, PL_EXPERTS_OPERATION))
        op->experts(w->device, &l->batch,
                    &(pl_experts_args){l->normed, linears[PL_ROUTER_LINEAR].matrix,
                                       linears[PL_EXPERT_UP_LINEAR].matrix,
                                       linears[PL_EXPERT_DOWN_LINEAR].matrix, m->activation, m->renormalises,
                                       m->routing_epsilon, only_routes, l->delta});
    add_and_norm(w, (pl_reduce_norm_args){.scale = 1,
                                          .bias = linears[PL_DOWN_LINEAR].bias,
                                          .post_gain = layer->mlp_post_gain,
                                          .norm = *next_norm});
}

/* Every rank samples, so that each has the next step's tokens without a word from the host. */
static void answer(pl_worker *w) {
    const pl_layout *l = &w->layout;
    const pl_batch *b = &l->batch;
    const pl_head_args head = {l->normed, l->head, w->assignment.settings.model.logit_cap};
    if (b->header.count.samplers > 0 && runs(w, PL_LOGITS_OPERATION))
        op->logits(w->device, b, &head, l->logits);
    if (b->header.count.samplers > 0 && runs(w, PL_SAMPLE_OPERATION))
        op->sample(w->device, b, l->logits, l->page_tokens);
    if (b->header.count.targets > 0) op->score(w->device, b, &head);
}

/* All that a recording holds. */
static void compute(void *worker) {
    pl_worker *w = worker;
    const pl_layout *l = &w->layout;
    const pl_layer *end = l->layers + w->assignment.settings.model.layers;
    embed(w);
    for (const pl_layer *layer = l->layers; layer < end; layer++) {
        pl_offload_before_layer(w, layer);
#ifdef PL_CHECKED
        if (layer->kv_offloaded) spoil_new_pages(w, w->offload.host_batch, layer);
#endif
        queries_and_cache(w, layer);
        if (layer + 1 == end) drop_finished_rows(w);
        attention(w, layer);
        mlp(w, layer, layer + 1 < end ? &layer[1].attention_norm : &l->final_norm);
        pl_offload_after_layer(w, layer);
    }
    answer(w);
}

/* Offload's copies differ from step to step, so they cannot be recorded. */
bool pl_forward_record(pl_worker *w) {
    return !op->record || op->record(w->device, &w->layout.batch, w->assignment.settings.max_model_len,
                                     w->offload.active ? NULL : compute, w, &w->status);
}

void pl_forward(pl_worker *w, const pl_batch *host) {
    const pl_batch *b = &w->layout.batch;
    upload_batch(w, host);
    pl_offload_begin_step(w, host);
#ifdef PL_CHECKED
    for (uint32_t layer = 0; layer < w->assignment.settings.model.layers; layer++)
        if (!w->layout.layers[layer].kv_offloaded) spoil_new_pages(w, host, &w->layout.layers[layer]);
#endif
    if (!op->replay || !op->replay(w->device, b)) compute(w);
    if (w->assignment.rank == 0) {
        download(w, host->sampled, b->sampled, b->header.count.samplers);
        download(w, host->scored, b->scored, b->header.count.targets);
    }
    pl_offload_end_step(w);
}
