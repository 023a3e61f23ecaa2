#include "common/model/hparams.h"

#include <math.h>

static bool check_ranges(const pl_hparams *h, pl_status *st) {
    const struct {
        const char *name;
        uint32_t value, limit;
    } ranges[] = {
        {"number of layers", h->layers, PL_MAX_LAYERS},
        {"hidden size", h->hidden, 1U << 16},
        {"number of attention heads", h->heads, 1024},
        {"number of KV heads", h->kv_heads, 1024},
        {"head size", h->head_size, 256},
        {"MLP width", h->experts ? PL_MAX(h->shared_experts_width, 1U) : h->mlp_width, 1U << 20},
        {"number of experts", h->experts ? h->experts : 1, PL_MAX_EXPERTS},
        {"number of experts for a token", h->experts ? h->experts_used : 1,
         PL_MIN(PL_MAX(h->experts, 1U), 32U)},
        {"expert width", h->experts ? h->expert_width : 1, 1U << 18},
        {"vocabulary size", h->vocab, 1U << 22},
        {"context length", h->max_positions, 1U << 24},
    };
    for (size_t i = 0; i < PL_COUNT(ranges); i++)
        if (ranges[i].value == 0 || ranges[i].value > ranges[i].limit)
            return pl_fail(st, PL_INVALID, "the model's %s is %u, but only 1 to %u is supported",
                           ranges[i].name, ranges[i].value, ranges[i].limit);
    return true;
}

bool pl_hparams_check(const pl_hparams *h, pl_status *st) {
    if (!check_ranges(h, st) || !pl_rope_check(&h->rope, h->head_size, st)) return false;
    if (h->heads % h->kv_heads != 0)
        return pl_fail(st, PL_INVALID, "the model's %u attention heads are not a multiple of its %u KV heads",
                       h->heads, h->kv_heads);
    if (h->hidden % 16 != 0)
        return pl_fail(st, PL_INVALID,
                       "the model's hidden size is %u, but only multiples of 16 are supported", h->hidden);
    if (!isfinite(h->norm_epsilon) || h->norm_epsilon < 0)
        return pl_fail(st, PL_INVALID, "the norms' epsilon must not be negative, but is %g",
                       (double)h->norm_epsilon);
    return true;
}

bool pl_hparams_has_windowed_layer(const pl_hparams *h) {
    for (uint32_t layer = 0; layer < h->layers; layer++)
        if (h->windowed[layer]) return true;
    return false;
}
