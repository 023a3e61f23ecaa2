#include "common/model/build/rows.h"

pl_sublayer *pl_add_sublayer(pl_model *m, pl_layer *layer, pl_sublayer s) {
    PL_ASSERT(m->sublayer_count < PL_MAX_SUBLAYERS && layer->count < PL_MAX_SUBLAYERS_IN_LAYER);
    s.sizes[PL_NO_AXIS] = 1;
    s.first_weight = m->weight_count;
    layer->sublayers[layer->count++] = (uint8_t)m->sublayer_count;
    m->sublayers[m->sublayer_count] = s;
    return &m->sublayers[m->sublayer_count++];
}

pl_role pl_add_weight(pl_model *m, pl_weight w) {
    PL_ASSERT(m->weight_count < PL_MAX_WEIGHTS);
    m->weights[m->weight_count++] = w;
    m->sublayers[m->sublayer_count - 1].weight_count++;
    return w.role;
}

pl_role pl_add_norm(const pl_hparams *h, pl_model *m, pl_role role) {
    return pl_add_weight(m, (pl_weight){.role = role,
                                        .rows = h->hidden,
                                        .has_bias = h->norm == PL_LAYER_NORM,
                                        .addend = h->gain_offset});
}

pl_role pl_add_post_norm(const pl_hparams *h, pl_model *m, pl_role role) {
    if (!h->post_norms) return PL_NO_ROLE;
    return pl_add_weight(m, (pl_weight){.role = role, .rows = h->hidden, .addend = h->gain_offset});
}

void pl_fuse(pl_model *m, pl_role fused_role, uint32_t chunks, const pl_role *roles) {
    for (uint32_t first = 0; *roles != PL_NO_ROLE; roles++) {
        const pl_weight *found = pl_sublayer_weight(m, &m->sublayers[m->sublayer_count - 1], *roles);
        if (!found) continue;
        pl_weight *w = &m->weights[found - m->weights];
        w->fused_role = fused_role;
        w->fused_chunks = chunks;
        w->fused_first = first;
        first += w->rows / chunks;
    }
}

uint32_t pl_add_rope(pl_model *m, const pl_rope *rope, uint32_t head_size) {
    PL_ASSERT(m->rope_count < PL_MAX_ROPES);
    m->ropes[m->rope_count].rope = *rope;
    m->ropes[m->rope_count].pairs = pl_rope_pairs(rope, head_size);
    return m->rope_count++;
}

uint32_t pl_add_pool(pl_model *m, pl_cache_pool pool) {
    PL_ASSERT(m->pool_count < PL_STATE_POOL);
    m->pools[m->pool_count] = pool;
    return m->pool_count++;
}
