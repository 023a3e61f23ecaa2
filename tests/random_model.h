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

static inline pl_hparams random_hparams(dice *d) {
    pl_hparams h = pl_families[roll(d, 0, (uint32_t)pl_family_count - 1)].defaults;
    h.layers = roll(d, 1, 6);
    h.hidden = 16 * roll(d, 1, 20);
    h.kv_heads = roll(d, 1, 8);
    h.heads = h.kv_heads * roll(d, 1, 5);
    h.head_size = 8 * roll(d, 1, 32);
    h.value_size = h.value_size ? 8 * roll(d, 1, h.head_size / 8) : 0;
    h.mlp_width = roll(d, 1, 700);
    h.vocab = roll(d, 2, 3000);
    h.max_positions = roll(d, 16, 5000);
    h.tied_head = roll(d, 0, 1);
    h.qkv_bias = h.out_bias = h.mlp_bias = roll(d, 0, 1);
    h.rope.partial_rotary_factor = 1;
    if (h.experts || h.experts_beside_mlp) {
        h.experts = roll(d, 2, 9);
        h.experts_used = roll(d, 1, h.experts);
        h.expert_width = roll(d, 1, 200);
        h.shared_experts_width = h.mlp_width * roll(d, 0, 1);
        h.latent_size = h.gated_mlp ? 0 : 16 * roll(d, 0, h.hidden / 16);
        h.feed_forwards[0] = roll(d, 0, 2) ? PL_USUAL_FEED_FORWARD : PL_DENSE_FEED_FORWARD;
    }
    h.window = h.window ? roll(d, 1, h.max_positions) : 0;
    for (uint32_t layer = 0; layer < h.layers && h.window; layer++)
        h.mixers[layer] = layer == 0 || roll(d, 0, 2) ? PL_WINDOWED_ATTENTION : PL_FULL_ATTENTION;
    return h;
}

static inline pl_model model_of(pl_hparams h) {
    pl_model m;
    pl_model_build(&h, &m);
    return m;
}

static inline pl_model random_model(dice *d) {
    return model_of(random_hparams(d));
}

/* It may have recurrent layers whatever its family, so its tensors may have no names. */
static inline pl_model random_hybrid_model(dice *d) {
    pl_hparams h = random_hparams(d);
    if (!h.window && !h.parallel_block && roll(d, 0, 3) == 0) {
        uint32_t groups = roll(d, 1, 6);
        h.recurrent = (pl_recurrent_hparams){.rule = roll(d, PL_DELTA_RULE, PL_MAMBA_2),
                                             .groups = groups,
                                             .heads = groups * roll(d, 1, 3),
                                             .key_size = 16U << roll(d, 0, 3),
                                             .value_size = 16U << roll(d, 0, 3)};
        for (uint32_t layer = 0; layer < h.layers; layer++)
            h.mixers[layer] = layer == 0 || roll(d, 0, 2) ? PL_RECURRENCE : PL_FULL_ATTENTION;
    }
    return model_of(h);
}
