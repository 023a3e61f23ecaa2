/* forward.c: the one forward pass, for every family and back end.
 * Attention and the MLP each leave a partial sum over this rank's heads or columns in `delta`. One collective
 * then adds the ranks' parts and the bias to the residual, and applies the norm of whatever comes next. */
#include "worker/offload.h"
#include "worker/worker.h"

static const pl_ops *const op = &pl_backend;

static void upload(pl_worker *w, void *to, const void *from, uint32_t count, size_t item_bytes) {
    if (count > 0) op->upload(w->device, to, from, count * item_bytes);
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
}

static void add_and_norm(pl_worker *w, const float *bias, const pl_norm *norm, bool first) {
    const pl_model *m = &w->assignment.settings.model;
    const pl_layout *l = &w->layout;
    op->reduce_norm(w->device, &l->batch,
                    &(pl_reduce_norm_args){.delta = l->delta,
                                           .bias = bias,
                                           .residual = l->residual,
                                           .first = first,
                                           .kind = m->norm,
                                           .epsilon = m->norm_epsilon,
                                           .norm = *norm,
                                           .out = l->normed});
}

static void embed(pl_worker *w) {
    const pl_layout *l = &w->layout;
    op->embed(w->device, &l->batch, &(pl_embed_args){l->embedding, l->positions, l->page_tokens, l->delta});
    add_and_norm(w, NULL, &l->layers[0].attention_norm, true);
    uint32_t pairs = pl_rope_pairs(&w->assignment.settings.model);
    if (pairs > 0) op->angles(w->device, &l->batch, &(pl_angles_args){l->frequencies, pairs, l->angles});
}

#ifdef PL_CHECKED
/* A page that starts a new life is filled with NaN, so that reading its last owner's KV shows. */
static void spoil_new_pages(pl_worker *w, const pl_batch *host, const pl_layer *layer) {
    size_t page_bytes = pl_sizes_of(w->layout.shape.device)->page_bytes(&w->layout.shape);
    for (uint32_t r = 0; r < host->header.count.rows && layer->kv.pages; r++)
        if (host->rows[r].position % PL_PAGE_TOKENS == 0)
            op->fill(w->device, (char *)layer->kv.pages + host->rows[r].page * page_bytes, 0xFF, page_bytes);
}
#endif

static void attention(pl_worker *w, const pl_layer *layer) {
    const pl_model *m = &w->assignment.settings.model;
    const pl_layout *l = &w->layout;
    for (int part = 0; part < 3; part++)
        if (layer->linears[PL_QKV_LINEAR + part].matrix.data)
            op->qkv(w->device, &l->batch,
                    &(pl_qkv_args){.in = l->normed,
                                   .weights = layer->linears[PL_QKV_LINEAR + part],
                                   .angles = l->angles,
                                   .pairs = pl_rope_pairs(m),
                                   .kv = layer->kv,
                                   .query = l->query,
                                   .first_head = pl_first_head(&l->shape, part)});
    op->attend(w->device, &l->batch, &(pl_attend_args){l->query, layer->kv, m->attention_scale, l->mixed});
    op->project(w->device, &l->batch,
                &(pl_project_args){l->mixed, layer->linears[PL_OUT_LINEAR].matrix, l->delta});
    add_and_norm(w, layer->linears[PL_OUT_LINEAR].bias, &layer->mlp_norm, false);
}

static void mlp(pl_worker *w, const pl_layer *layer, const pl_norm *next_norm) {
    const pl_layout *l = &w->layout;
    op->expand(w->device, &l->batch,
               &(pl_expand_args){l->normed, layer->linears[PL_UP_LINEAR],
                                 w->assignment.settings.model.activation, l->expanded});
    op->project(w->device, &l->batch,
                &(pl_project_args){l->expanded, layer->linears[PL_DOWN_LINEAR].matrix, l->delta});
    add_and_norm(w, layer->linears[PL_DOWN_LINEAR].bias, next_norm, false);
}

/* Every rank samples, so that each has the next step's tokens without a word from the host. */
static void answer(pl_worker *w, const pl_batch *host) {
    const pl_layout *l = &w->layout;
    const pl_batch *b = &l->batch;
    const pl_batch_size *count = &b->header.count;
    const pl_head_args head = {l->normed, l->head};
    bool reports = w->assignment.rank == 0;
    if (count->samplers > 0) {
        op->logits(w->device, b, &head, l->logits);
        op->sample(w->device, b, l->logits, l->page_tokens);
        if (reports) op->download(w->device, host->sampled, b->sampled, count->samplers * sizeof(pl_score));
    }
    if (count->targets > 0) {
        op->score(w->device, b, &head);
        if (reports) op->download(w->device, host->scored, b->scored, count->targets * sizeof(pl_score));
    }
}

void pl_forward(pl_worker *w, const pl_batch *host_batch) {
    const pl_layout *l = &w->layout;
    const pl_layer *end = l->layers + w->assignment.settings.model.layers;
    upload_batch(w, host_batch);
    pl_offload_begin_step(w, host_batch);
    embed(w);
    for (const pl_layer *layer = l->layers; layer < end; layer++) {
        pl_offload_before_layer(w, layer);
#ifdef PL_CHECKED
        spoil_new_pages(w, host_batch, layer);
#endif
        attention(w, layer);
        mlp(w, layer, layer + 1 < end ? &layer[1].attention_norm : &l->final_norm);
        pl_offload_after_layer(w, layer);
    }
    answer(w, host_batch);
    pl_offload_end_step(w);
}
