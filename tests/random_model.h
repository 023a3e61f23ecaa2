/* random_model.h: seeded model shapes, for property tests. */
#pragma once

#include "common/base/random.h"
#include "common/model/family.h"

typedef struct {
    uint64_t seed, draws;
} dice;

static inline uint32_t roll(dice *d, uint32_t least, uint32_t most) {
    return least + (uint32_t)(pl_random_at(d->seed, d->draws++) % (most - least + 1));
}

static inline pl_model random_model(dice *d) {
    pl_model m = pl_families[roll(d, 0, (uint32_t)pl_family_count - 1)].defaults;
    m.layers = roll(d, 1, 6);
    m.hidden = 16 * roll(d, 1, 20);
    m.kv_heads = roll(d, 1, 8);
    m.heads = m.kv_heads * roll(d, 1, 5);
    m.head_size = 8 * roll(d, 1, 32);
    m.mlp_width = roll(d, 1, 700);
    m.vocab = roll(d, 2, 3000);
    m.max_positions = roll(d, 16, 5000);
    m.tied_head = roll(d, 0, 1);
    m.qkv_bias = m.out_bias = m.mlp_bias = roll(d, 0, 1);
    m.rope.turned = 1;
    if (m.experts) {
        m.experts = roll(d, 2, 9);
        m.experts_used = roll(d, 1, m.experts);
        m.expert_width = roll(d, 1, 200);
        m.mlp_width *= roll(d, 0, 1);
    }
    m.window = m.window ? roll(d, 1, m.max_positions) : 0;
    for (uint32_t layer = 0; layer < m.layers && m.window; layer++)
        m.windowed[layer] = layer == 0 || roll(d, 0, 2);
    return m;
}
