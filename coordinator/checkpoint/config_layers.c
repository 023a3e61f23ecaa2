#include "coordinator/checkpoint/config_layers.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/keys.h"

#define PER_LAYER_KEY "per_layer_config"

/* The kinds of layer that have one sublayer. */
static const struct {
    char letter;
    const char *name, *older_name;
    pl_mixer mixer;
    pl_feed_forward feed_forward;
} blocks[] = {
    {'M', "linear_attention", "mamba", PL_RECURRENCE, PL_NO_FEED_FORWARD},
    {'*', "full_attention", "attention", PL_FULL_ATTENTION, PL_NO_FEED_FORWARD},
    {'E', "moe", "moe", PL_NO_MIXER, PL_USUAL_FEED_FORWARD},
    {'-', "mlp", "mlp", PL_NO_MIXER, PL_DENSE_FEED_FORWARD},
};

/* As in transformers, a list of blocks overrules the number of layers. */
bool pl_read_layer_count(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    const pl_config_keys *k = &f->keys;
    if (k->block_types) {
        const json_t *types = pl_key(root, k->block_types);
        size_t count = types ? json_array_size(types) : json_string_length(pl_key(root, k->block_letters));
        if (count == 0)
            return types ? pl_fail_key_type(k->block_types, "a list with an entry for each layer", st)
                         : pl_fail_key_type(k->block_letters, "a text with a letter for each layer", st);
        h->layers = (uint32_t)PL_MIN(count, UINT32_MAX);
    } else if (!pl_require_count(root, k->layers, &h->layers, st)) {
        return false;
    }
    return h->layers <= PL_MAX_LAYERS ||
           pl_fail(st, PL_INVALID, "the model's number of layers is %u, but only 1 to %d is supported",
                   h->layers, PL_MAX_LAYERS);
}

static bool is_text(const json_t *value, const char *text) {
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static bool fail_type(const json_t *type, const char *supported, pl_status *st) {
    return pl_fail(st, PL_INVALID, "the layer type \"%.100s\" is not supported; use a model with %s",
                   json_is_string(type) ? json_string_value(type) : "", supported);
}

static bool read_blocks(const json_t *root, const pl_config_keys *k, pl_hparams *h, pl_status *st) {
    const json_t *types = pl_key(root, k->block_types);
    const char *letters = json_string_value(pl_key(root, k->block_letters));
    for (uint32_t layer = 0; layer < h->layers; layer++) {
        const json_t *type = json_array_get(types, layer);
        size_t i = 0;
        while (i < PL_COUNT(blocks) &&
               !(types ? is_text(type, blocks[i].name) || is_text(type, blocks[i].older_name)
                       : letters[layer] == blocks[i].letter))
            i++;
        if (i == PL_COUNT(blocks))
            return types ? fail_type(type, "linear_attention, full_attention, moe or mlp", st)
                         : pl_fail_key_type(k->block_letters, "made of M, *, E and -", st);
        h->mixers[layer] = blocks[i].mixer;
        h->feed_forwards[layer] = blocks[i].feed_forward;
    }
    return true;
}

/* Leaves `list` NULL if the key is absent. */
static bool find_list(const json_t *root, const char *key, const pl_hparams *h, const json_t **list,
                      pl_status *st) {
    *list = pl_key(root, key);
    return !*list || json_array_size(*list) == h->layers ||
           pl_fail_key_type(key, "a list with an entry for each layer", st);
}

static bool read_flags(const json_t *root, const char *key, const pl_hparams *h, uint8_t if_0, uint8_t if_1,
                       uint8_t *kinds, pl_status *st) {
    const json_t *list = NULL;
    if (!find_list(root, key, h, &list, st)) return false;
    for (uint32_t layer = 0; list && layer < h->layers; layer++) {
        const json_t *flag = json_array_get(list, layer);
        double value = json_is_boolean(flag)  ? json_is_true(flag)
                       : json_is_number(flag) ? json_number_value(flag)
                                              : -1;
        if (value != 0 && value != 1) return pl_fail_key_type(key, "a list of 0 and 1", st);
        kinds[layer] = value == 1 ? if_1 : if_0;
    }
    return true;
}

/* A family's layers are either of full attention or of one other kind. */
static bool read_mixers(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    const pl_config_keys *k = &f->keys;
    const bool recurs = f->attention_period > 0;
    const pl_mixer other = recurs ? PL_RECURRENCE : PL_WINDOWED_ATTENTION;
    uint32_t first = f->first_is_full ? 1 : f->first_windowed,
             period = recurs ? f->attention_period : f->window_period;
    const json_t *types = NULL;
    if (!pl_read_count(root, k->first_windowed, 0, &first, st) ||
        !pl_read_count(root, recurs ? k->attention_period : k->window_period, 1, &period, st) ||
        !find_list(root, "layer_types", h, &types, st))
        return false;
    for (uint32_t layer = 0; layer < h->layers; layer++)
        h->mixers[layer] =
            layer >= first && (period == 0 || (layer + 1) % period != 0) ? other : PL_FULL_ATTENTION;
    if (!read_flags(root, k->window_flags, h, PL_FULL_ATTENTION, other, h->mixers, st)) return false;
    for (uint32_t layer = 0; types && layer < h->layers; layer++) {
        const json_t *type = json_array_get(types, layer);
        bool is_full = is_text(type, "full_attention");
        if (!is_full && !is_text(type, recurs ? "linear_attention" : "sliding_attention"))
            return fail_type(
                type, recurs ? "full_attention or linear_attention" : "full_attention or sliding_attention",
                st);
        h->mixers[layer] = is_full ? PL_FULL_ATTENTION : other;
    }
    if (f->last_is_full) h->mixers[h->layers - 1] = PL_FULL_ATTENTION;
    return true;
}

static bool read_dense_layers(const json_t *root, const char *key, pl_hparams *h, pl_status *st) {
    const json_t *list = pl_key(root, key);
    if (list && !json_is_array(list)) return pl_fail_key_type(key, "a list of layers", st);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!pl_is_whole(item) || json_number_value(item) < 0)
            return pl_fail_key_type(key, "a list of layers", st);
        if (json_number_value(item) < h->layers)
            h->feed_forwards[(size_t)json_number_value(item)] = PL_DENSE_FEED_FORWARD;
    }
    return true;
}

static bool read_feed_forwards(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    const pl_config_keys *k = &f->keys;
    uint32_t first = f->first_routed, period = 1;
    const json_t *types = NULL;
    if (!pl_read_count(root, k->first_routed, 0, &first, st) ||
        !pl_read_count(root, k->routed_period, 1, &period, st) ||
        !find_list(root, k->feed_forward_types, h, &types, st))
        return false;
    for (uint32_t layer = 0; layer < h->layers; layer++)
        h->feed_forwards[layer] =
            layer >= first && (layer + 1) % period == 0 ? PL_USUAL_FEED_FORWARD : PL_DENSE_FEED_FORWARD;
    if (!read_dense_layers(root, k->dense_layers, h, st) ||
        !read_flags(root, k->routed_flags, h, PL_DENSE_FEED_FORWARD, PL_USUAL_FEED_FORWARD, h->feed_forwards,
                    st))
        return false;
    for (uint32_t layer = 0; types && layer < h->layers; layer++) {
        const json_t *type = json_array_get(types, layer);
        if (!is_text(type, "dense") && !is_text(type, "sparse"))
            return fail_type(type, "dense or sparse MLPs", st);
        h->feed_forwards[layer] = is_text(type, "dense") ? PL_DENSE_FEED_FORWARD : PL_USUAL_FEED_FORWARD;
    }
    return true;
}

bool pl_read_layer_kinds(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    if (f->keys.block_types) return read_blocks(root, &f->keys, h, st);
    return read_mixers(root, f, h, st) && read_feed_forwards(root, f, h, st);
}

typedef struct {
    uint32_t size, kv_heads;
} heads;

static bool fail_per_layer(pl_status *st) {
    return pl_fail(st, PL_INVALID,
                   "\"" PER_LAYER_KEY
                   "\" is supported only where it gives all layers of one type the same head_dim and "
                   "num_key_value_heads; use a model whose layers differ in nothing else");
}

/* transformers 5 saves what differs from the model's own settings, under each layer's number. */
static bool read_per_layer(json_t *overrides, const pl_config_keys *k, pl_hparams *h, pl_status *st) {
    heads own[PL_MAX_LAYERS], of_kind[PL_NO_MIXER] = {0};
    for (uint32_t layer = 0; layer < PL_MAX_LAYERS; layer++)
        own[layer] = (heads){.size = h->head_size, .kv_heads = h->kv_heads};
    if (!json_is_object(overrides)) return pl_fail_key_type(PER_LAYER_KEY, "an object", st);
    const char *name = NULL;
    json_t *values = NULL;
    json_object_foreach(overrides, name, values) {
        char *end = NULL;
        unsigned long layer = strtoul(name, &end, 10);
        size_t known = (pl_key(values, k->head_size) != NULL) + (pl_key(values, k->kv_heads) != NULL);
        if (end == name || *end || layer >= h->layers || !json_is_object(values) ||
            json_object_size(values) != known)
            return fail_per_layer(st);
        if (!pl_read_count(values, k->head_size, 1, &own[layer].size, st) ||
            !pl_read_count(values, k->kv_heads, 1, &own[layer].kv_heads, st))
            return false;
    }
    for (uint32_t layer = 0; layer < h->layers; layer++) {
        heads *shared = &of_kind[h->mixers[layer]];
        if (shared->size == 0) *shared = own[layer];
        if (shared->size != own[layer].size || shared->kv_heads != own[layer].kv_heads)
            return fail_per_layer(st);
    }
    h->head_size = of_kind[PL_FULL_ATTENTION].size;
    h->kv_heads = of_kind[PL_FULL_ATTENTION].kv_heads;
    h->window_head_size = of_kind[PL_WINDOWED_ATTENTION].size;
    h->window_kv_heads = of_kind[PL_WINDOWED_ATTENTION].kv_heads;
    return true;
}

/* As in transformers, the full layers have KV heads of their own only if their keys are their values. */
static bool read_full_heads(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    if (pl_key(root, PER_LAYER_KEY)) return read_per_layer(pl_key(root, PER_LAYER_KEY), &f->keys, h, st);
    h->window_head_size = h->head_size;
    h->window_kv_heads = h->kv_heads;
    h->head_size = f->full_head_size;
    return pl_read_count(root, f->keys.full_head_size, 1, &h->head_size, st) &&
           (!h->keys_are_values || pl_read_count(root, f->keys.full_kv_heads, 1, &h->kv_heads, st));
}

bool pl_read_heads_by_layer(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    const pl_config_keys *k = &f->keys;
    if (f->full_head_size) return read_full_heads(root, f, h, st);
    h->window_kv_heads = (uint32_t)PL_MIN(pl_mul(f->window_kv_ratio, h->kv_heads), UINT32_MAX);
    if (f->chunks_qkv) h->qkv_chunks = h->kv_heads;
    return pl_read_count(root, k->value_size, 1, &h->value_size, st) &&
           pl_read_count(root, k->window_kv_heads, 1, &h->window_kv_heads, st);
}
