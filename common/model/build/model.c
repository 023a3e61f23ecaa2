/* model.c: writes a model's tables from its hyperparameters. */
#include <string.h>

#include "common/model/build/sublayers.h"

static void add_embedding(const pl_hparams *h, pl_model *m) {
    uint32_t positions = h->learned_positions ? h->max_positions : 0;
    pl_add_sublayer(m, &m->embedding,
                    (pl_sublayer){.kind = PL_EMBEDDING_SUBLAYER,
                                  .sizes = {[PL_VOCAB_AXIS] = h->vocab, [PL_POSITIONS_AXIS] = positions},
                                  .embedding = {.scaled = h->scales_embedding}});
    pl_add_weight(m, (pl_weight){.role = PL_EMBEDDING,
                                 .rows = h->vocab,
                                 .cols = h->hidden,
                                 .split = PL_BY_ROWS,
                                 .axis = PL_VOCAB_AXIS});
    if (h->learned_positions)
        pl_add_weight(m, (pl_weight){.role = PL_POSITIONS,
                                     .rows = positions,
                                     .cols = h->hidden,
                                     .split = PL_BY_ROWS,
                                     .axis = PL_POSITIONS_AXIS});
}

static void add_head(const pl_hparams *h, pl_model *m) {
    pl_sublayer *s = pl_add_sublayer(m, &m->head,
                                     (pl_sublayer){.kind = PL_HEAD_SUBLAYER,
                                                   .sizes = {[PL_VOCAB_AXIS] = h->vocab},
                                                   .head = {.cap = h->logit_cap}});
    s->input_norm = pl_add_norm(h, m, PL_FINAL_NORM);
    pl_add_weight(m, (pl_weight){.role = PL_HEAD,
                                 .rows = h->vocab,
                                 .cols = h->hidden,
                                 .has_bias = h->head_bias,
                                 .tied = h->tied_head,
                                 .split = PL_BY_ROWS,
                                 .axis = PL_VOCAB_AXIS});
}

static void append(pl_layer *layer, const pl_layer *part) {
    PL_ASSERT(layer->count + part->count <= PL_MAX_SUBLAYERS_IN_LAYER);
    memcpy(layer->sublayers + layer->count, part->sublayers, part->count);
    layer->count += part->count;
}

static void add_mixer(const pl_hparams *h, pl_model *m, pl_layer *half, pl_mixer mixer) {
    switch (mixer) {
    case PL_FULL_ATTENTION:
    case PL_WINDOWED_ATTENTION: pl_add_attention(h, m, half, mixer == PL_WINDOWED_ATTENTION); break;
    case PL_RECURRENCE: pl_add_recurrence(h, m, half); break;
    case PL_NO_MIXER: break;
    }
}

/* Each variant of a layer's two halves enters the tables when a layer first needs it. */
static void add_layers(const pl_hparams *h, pl_model *m) {
    pl_layer mixers[PL_NO_MIXER + 1] = {0}, dense = {0}, routed = {0};
    for (uint32_t number = 0; number < h->layers; number++) {
        pl_layer *layer = &m->layers[m->layer_count++], *mixer = &mixers[h->mixers[number]];
        if (mixer->count == 0) add_mixer(h, m, mixer, h->mixers[number]);
        append(layer, mixer);
        if (h->feed_forwards[number] == PL_NO_FEED_FORWARD) continue;
        pl_layer *second = h->experts && h->feed_forwards[number] == PL_USUAL_FEED_FORWARD ? &routed : &dense;
        if (second->count == 0) pl_add_feed_forward(h, m, second, second == &routed);
        append(layer, second);
    }
}

void pl_model_build(const pl_hparams *h, pl_model *m) {
    *m = (pl_model){.hidden = h->hidden,
                    .vocab = h->vocab,
                    .max_positions = h->max_positions,
                    .norm = h->norm,
                    .norm_epsilon = h->norm_epsilon};
    pl_add_pool(m, (pl_cache_pool){.keeps = PL_KEEPS_EVERY_TOKEN});
    if (h->rope.kind != PL_ROPE_NONE) pl_add_rope(m, &h->rope, h->head_size);
    add_embedding(h, m);
    add_layers(h, m);
    add_head(h, m);
}
