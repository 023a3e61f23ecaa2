#include "common/model/model.h"

#include "common/base/size.h"

const pl_layer *pl_layer_at(const pl_model *m, uint32_t number) {
    if (number == PL_EMBEDDING_LAYER) return &m->embedding;
    if (number == PL_HEAD_LAYER) return &m->head;
    PL_ASSERT(number < m->layer_count);
    return &m->layers[number];
}

uint32_t pl_next_layer(const pl_model *m, uint32_t number) {
    if (number == PL_HEAD_LAYER) return PL_NO_LAYER;
    uint32_t next = number == PL_EMBEDDING_LAYER ? 0 : number + 1;
    return next < m->layer_count ? next : PL_HEAD_LAYER;
}

uint32_t pl_sublayer_uses(const pl_model *m, const pl_sublayer *s) {
    uint32_t uses = 0;
    PL_FOR_EACH_LAYER(number, m) {
        const pl_layer *layer = pl_layer_at(m, number);
        for (uint32_t i = 0; i < layer->count; i++) uses += &m->sublayers[layer->sublayers[i]] == s;
    }
    return uses;
}

const pl_sublayer *pl_first_sublayer(const pl_model *m, pl_sublayer_kind kind) {
    for (const pl_sublayer *s = m->sublayers; s < m->sublayers + m->sublayer_count; s++)
        if (s->kind == kind) return s;
    return NULL;
}

const pl_weight *pl_sublayer_weight(const pl_model *m, const pl_sublayer *s, pl_role role) {
    PL_FOR_EACH_WEIGHT(w, m, s) {
        if (w->role == role) return w;
    }
    return NULL;
}

uint32_t pl_pool_layers(const pl_model *m, uint32_t pool) {
    uint32_t count = 0;
    for (const pl_sublayer *s = m->sublayers; s < m->sublayers + m->sublayer_count; s++)
        if (s->has_cache && s->pool == pool) count += pl_sublayer_uses(m, s);
    return count;
}

size_t pl_model_parameters(const pl_model *m) {
    size_t total = 0;
    for (const pl_sublayer *s = m->sublayers; s < m->sublayers + m->sublayer_count; s++) {
        uint32_t uses = pl_sublayer_uses(m, s);
        PL_FOR_EACH_WEIGHT(w, m, s) {
            if (w->scales_cache) continue;
            size_t per_row = (w->tied ? 0 : PL_MAX(w->cols, 1U)) + (size_t)w->has_bias;
            total = pl_add(total, pl_mul(pl_mul(w->rows, per_row), pl_mul(uses, pl_stack_size(s, w))));
        }
    }
    return total;
}

uint32_t pl_short_rope_tokens(const pl_model *m) {
    for (uint32_t i = 0; i < m->rope_count; i++)
        if (m->ropes[i].rope.kind == PL_ROPE_LONG) return m->ropes[i].rope.original_max_positions;
    return 0;
}
