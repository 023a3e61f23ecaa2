#include "common/model/hparams.h"

#include <math.h>
#include <string.h>

bool pl_hparams_has_dense_mlp(const pl_hparams *h) {
    for (uint32_t layer = 0; layer < h->layers && layer < PL_MAX_LAYERS; layer++)
        if (h->feed_forwards[layer] == PL_DENSE_FEED_FORWARD ||
            (h->feed_forwards[layer] == PL_USUAL_FEED_FORWARD && (!h->experts || h->experts_beside_mlp)))
            return true;
    return false;
}

static bool check_ranges(const pl_hparams *h, pl_status *st) {
    const bool recurs = pl_hparams_has_mixer(h, PL_RECURRENCE);
    const struct {
        const char *name;
        uint32_t value, limit;
        bool unused;
    } ranges[] = {
        {"number of layers", h->layers, PL_MAX_LAYERS, false},
        {"hidden size", h->hidden, 1U << 16, false},
        {"number of attention heads", h->heads, 1024, false},
        {"number of KV heads", h->kv_heads, 1024, false},
        {"number of KV heads in windowed layers", h->window_kv_heads, 1024, !h->window_kv_heads},
        {"head size", h->head_size, 512, false},
        {"head size in windowed layers", h->window_head_size, 512, !h->window_head_size},
        {"size of a head's values", h->value_size,
         h->window_head_size ? PL_MIN(h->head_size, h->window_head_size) : h->head_size, !h->value_size},
        {"MLP width", h->mlp_width, 1U << 20, !pl_hparams_has_dense_mlp(h)},
        {"shared experts' width", h->shared_experts_width, 1U << 20, !h->shared_experts_width},
        {"number of experts", h->experts, PL_MAX_EXPERTS, !h->experts},
        {"number of experts for a token", h->experts_used, PL_MIN(h->experts, 32U), !h->experts},
        {"expert width", h->expert_width, 1U << 18, !h->experts},
        {"experts' latent size", h->latent_size, h->hidden, !h->latent_size},
        {"number of recurrent heads", h->recurrent.heads, 1024, !recurs},
        {"number of groups of recurrent heads", h->recurrent.groups, h->recurrent.heads, !recurs},
        {"vocabulary size", h->vocab, 1U << 22, false},
        {"context length", h->max_positions, 1U << 24, false},
    };
    for (size_t i = 0; i < PL_COUNT(ranges); i++)
        if (!ranges[i].unused && (ranges[i].value == 0 || ranges[i].value > ranges[i].limit))
            return pl_fail(st, PL_INVALID, "the model's %s is %u, but only 1 to %u is supported",
                           ranges[i].name, ranges[i].value, ranges[i].limit);
    return true;
}

static bool check_divides(uint32_t whole, const char *items, uint32_t parts, const char *groups,
                          pl_status *st) {
    return parts == 0 || whole % parts == 0 ||
           pl_fail(st, PL_INVALID, "the model's %u %s are not a multiple of its %u %s", whole, items, parts,
                   groups);
}

static bool check_multiple_of_16(uint32_t size, const char *name, pl_status *st) {
    return size % 16 == 0 ||
           pl_fail(st, PL_INVALID, "the model's %s is %u, but only multiples of 16 are supported", name,
                   size);
}

static bool fail_state_size(uint32_t size, const char *name, const char *supported, pl_status *st) {
    return pl_fail(st, PL_INVALID, "the size of the model's recurrent %s is %u, but only %s are supported",
                   name, size, supported);
}

static bool is_key_size(uint32_t size) {
    return size == 16 || size == 32 || size == 64 || size == 128;
}

static bool check_recurrence(const pl_recurrent_hparams *r, pl_status *st) {
    if (!is_key_size(r->key_size)) return fail_state_size(r->key_size, "keys", "16, 32, 64 and 128", st);
    if (!is_key_size(r->value_size) && r->value_size != 80 && r->value_size != 96)
        return fail_state_size(r->value_size, "values", "16, 32, 64, 80, 96 and 128", st);
    return check_divides(r->heads, "recurrent heads", r->groups, "groups of them", st);
}

static bool check_routing(const pl_hparams *h, pl_status *st) {
    const pl_routing *r = &h->routing;
    if (!h->experts || r->groups <= 1) return true;
    uint32_t size = h->experts / r->groups;
    return check_divides(h->experts, "experts", r->groups, "groups of them", st) &&
           ((r->groups <= 32 && size >= 2 && r->groups_used <= r->groups &&
             r->groups_used * size >= h->experts_used) ||
            pl_fail(st, PL_INVALID,
                    "the model takes %u experts from %u of %u groups of %u, but there may be at most 32 "
                    "groups, of 2 or more, and the chosen ones must have enough experts",
                    h->experts_used, r->groups_used, r->groups, size));
}

bool pl_hparams_check(const pl_hparams *h, pl_status *st) {
    if (!check_ranges(h, st) || !pl_rope_check(&h->rope, h->head_size, st)) return false;
    if (h->window_head_size && !pl_rope_check(&h->rope, h->window_head_size, st)) return false;
    if (!check_divides(h->heads, "attention heads", h->kv_heads, "KV heads", st) ||
        !check_divides(h->heads, "attention heads", h->window_kv_heads, "KV heads in windowed layers", st) ||
        !check_divides(h->kv_heads, "KV heads", h->qkv_chunks, "chunks of Q, K and V", st) ||
        !check_divides(h->window_kv_heads, "KV heads in windowed layers", h->qkv_chunks,
                       "chunks of Q, K and V", st) ||
        !check_multiple_of_16(h->hidden, "hidden size", st) ||
        !check_multiple_of_16(h->latent_size, "experts' latent size", st) || !check_routing(h, st) ||
        (pl_hparams_has_mixer(h, PL_RECURRENCE) && !check_recurrence(&h->recurrent, st)))
        return false;
    if (h->keys_are_values && pl_rope_pairs(&h->rope, h->head_size) * 2 != h->head_size)
        return pl_fail(st, PL_INVALID,
                       "values are taken from keys only where the rotary embedding pairs the whole head");
    if (!isfinite(h->norm_epsilon) || h->norm_epsilon < 0)
        return pl_fail(st, PL_INVALID, "the norms' epsilon must not be negative, but is %g",
                       (double)h->norm_epsilon);
    return true;
}

bool pl_hparams_has_mixer(const pl_hparams *h, pl_mixer mixer) {
    return memchr(h->mixers, mixer, PL_MIN(h->layers, (uint32_t)PL_MAX_LAYERS)) != NULL;
}

void pl_hparams_drop_window(pl_hparams *h) {
    h->window = 0;
    h->window_theta = 0;
    for (uint32_t layer = 0; layer < PL_MAX_LAYERS; layer++)
        if (h->mixers[layer] == PL_WINDOWED_ATTENTION) h->mixers[layer] = PL_FULL_ATTENTION;
}
