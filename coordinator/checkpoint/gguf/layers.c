#include "coordinator/checkpoint/gguf/layers.h"

#include "common/base/size.h"

typedef struct {
    const pl_gguf_section *keys;
    const pl_gguf_tensors *tensors;
    /* Where the family has a key in config.json for a feature, its models differ in that feature. */
    const pl_config_keys *varying;
    pl_hparams *h;
    pl_status *st;
} reader;

/* Kinds of layer, as bits of a set. The first are those of pl_mixer. */
enum {
    FULL = 1 << PL_FULL_ATTENTION,
    WINDOWED = 1 << PL_WINDOWED_ATTENTION,
    RECURRENT = 1 << PL_RECURRENCE,
    ATTENDING = FULL | WINDOWED,
    FEEDING = 2 << PL_NO_MIXER,
};

static bool is_of_kind(const pl_hparams *h, uint32_t layer, unsigned kinds) {
    return kinds & 1U << h->mixers[layer] ||
           (kinds & FEEDING && h->feed_forwards[layer] != PL_NO_FEED_FORWARD);
}

static bool any_has(const reader *r, unsigned kinds, const char *tensor) {
    for (uint32_t layer = 0; layer < r->h->layers; layer++)
        if (is_of_kind(r->h, layer, kinds) && pl_gguf_layer_has(r->tensors, layer, tensor)) return true;
    return false;
}

static bool refuse(const reader *r, const char *name, const char *when) {
    return pl_gguf_refuse(r->keys, name, when, r->st);
}

static bool check_list(const reader *r, const char *name) {
    const json_t *value = pl_gguf_value(r->keys, name);
    return !json_is_array(value) || json_array_size(value) >= r->h->layers ||
           refuse(r, name, "unless it has an item for each layer");
}

/* A single value holds for every layer. A flag counts as 0 or 1. */
static uint32_t count_in(const reader *r, const char *name, uint32_t layer) {
    const json_t *value = pl_gguf_value(r->keys, name);
    if (json_is_array(value)) value = json_array_get(value, layer);
    return json_is_true(value) ? 1 : (uint32_t)json_integer_value(value);
}

/* Leaves `count` as it is if the key is absent, or no layer is of those kinds. */
static bool read_count(const reader *r, const char *name, unsigned kinds, uint32_t *count) {
    if (!pl_gguf_value(r->keys, name)) return true;
    if (!check_list(r, name)) return false;
    bool found = false;
    for (uint32_t layer = 0; layer < r->h->layers; layer++) {
        if (!is_of_kind(r->h, layer, kinds)) continue;
        if (found && count_in(r, name, layer) != *count) return refuse(r, name, "since its layers differ");
        *count = count_in(r, name, layer);
        found = true;
    }
    return true;
}

/* The kinds */

/* The last blocks may be a draft head, which the model's own answers do not pass through. */
static bool read_depth(const reader *r) {
    size_t layers =
        pl_sub(pl_gguf_count(r->keys, "block_count"), pl_gguf_count(r->keys, "nextn_predict_layers"));
    if (layers == 0) return refuse(r, "block_count", "since that leaves no layers but a draft head's");
    if (layers > PL_MAX_LAYERS) return refuse(r, "block_count", "since that is too many layers");
    r->h->layers = (uint32_t)layers;
    return true;
}

/* The pattern is a flag for each layer, or a period in which the last layer has full attention. */
static bool read_windowed_layers(const reader *r) {
    static const char key[] = "attention.sliding_window_pattern";
    if (pl_gguf_count(r->keys, "attention.sliding_window") == 0) return true;
    const json_t *pattern = pl_gguf_value(r->keys, key);
    if (pattern && !json_is_integer(pattern) && json_array_size(pattern) < r->h->layers)
        return refuse(r, key, "unless it is a period, or a flag for each layer");
    uint32_t period = pl_gguf_count(r->keys, key);
    for (uint32_t layer = 0; layer < r->h->layers; layer++)
        if (json_is_array(pattern) ? count_in(r, key, layer) : period == 0 || (layer + 1) % period != 0)
            r->h->mixers[layer] = PL_WINDOWED_ATTENTION;
    return true;
}

/* Unless they are listed, all layers recur but the last of each period. */
static bool read_recurrent_layers(const reader *r) {
    static const char key[] = "attention.recurrent_layers";
    bool listed = pl_gguf_value(r->keys, key);
    uint32_t period = pl_gguf_count(r->keys, "full_attention_interval");
    if (!listed && period == 0) return refuse(r, "full_attention_interval", "");
    if (!check_list(r, key)) return false;
    for (uint32_t layer = 0; layer < r->h->layers; layer++)
        if (listed ? count_in(r, key, layer) : (layer + 1) % period != 0) r->h->mixers[layer] = PL_RECURRENCE;
    return true;
}

/* Each layer is one sublayer: an MLP or experts if it has a width, else attention if it has KV heads, and
 * else a recurrence. */
static bool read_single_sublayers(const reader *r) {
    if (!check_list(r, "feed_forward_length") || !check_list(r, "attention.head_count_kv")) return false;
    for (uint32_t layer = 0; layer < r->h->layers; layer++) {
        if (count_in(r, "feed_forward_length", layer) > 0) {
            r->h->mixers[layer] = PL_NO_MIXER;
        } else {
            r->h->feed_forwards[layer] = PL_NO_FEED_FORWARD;
            if (count_in(r, "attention.head_count_kv", layer) == 0) r->h->mixers[layer] = PL_RECURRENCE;
        }
    }
    return true;
}

/* Most architectures have no key for their dense layers, which show by having an MLP and no router. */
static void find_dense_layers(const reader *r) {
    uint32_t leading = pl_gguf_count(r->keys, "leading_dense_block_count");
    for (uint32_t layer = 0; layer < r->h->layers; layer++)
        if (is_of_kind(r->h, layer, FEEDING) &&
            (layer < leading || (pl_gguf_layer_has(r->tensors, layer, "ffn_up.weight") &&
                                 !pl_gguf_layer_has(r->tensors, layer, "ffn_gate_inp.weight"))))
            r->h->feed_forwards[layer] = PL_DENSE_FEED_FORWARD;
}

static bool read_kinds(const reader *r) {
    if (r->varying->block_types) return read_single_sublayers(r);
    return r->varying->attention_period ? read_recurrent_layers(r) : read_windowed_layers(r);
}

/* Attention */

static bool check_equals(const reader *r, const char *name, uint32_t wanted) {
    return pl_gguf_count_or(r->keys, name, wanted) == wanted ||
           refuse(r, name, "unless all heads have one size");
}

static bool read_head_counts(const reader *r) {
    pl_hparams *h = r->h;
    h->heads = pl_gguf_count(r->keys, "attention.head_count");
    if (!read_count(r, "attention.head_count", ATTENDING, &h->heads)) return false;
    if (h->heads == 0) return refuse(r, "attention.head_count", "");
    h->kv_heads = h->heads;
    if (!r->varying->window_kv_heads && !r->varying->full_kv_heads)
        return read_count(r, "attention.head_count_kv", ATTENDING, &h->kv_heads);
    return read_count(r, "attention.head_count_kv", FULL, &h->kv_heads) &&
           read_count(r, "attention.head_count_kv", WINDOWED, &h->window_kv_heads);
}

static bool read_head_sizes(const reader *r) {
    pl_hparams *h = r->h;
    h->head_size = pl_gguf_count_or(r->keys, "attention.key_length", h->hidden / h->heads);
    if (r->varying->full_head_size) h->window_head_size = pl_gguf_count(r->keys, "attention.key_length_swa");
    if (r->varying->value_size) h->value_size = pl_gguf_count(r->keys, "attention.value_length");
    uint32_t window_size = h->window_head_size ? h->window_head_size : h->head_size;
    return check_equals(r, "attention.value_length", h->value_size ? h->value_size : h->head_size) &&
           check_equals(r, "attention.key_length_swa", window_size) &&
           check_equals(r, "attention.value_length_swa", h->value_size ? h->value_size : window_size);
}

static void find_attention_features(const reader *r) {
    pl_hparams *h = r->h;
    h->qkv_bias |= any_has(r, ATTENDING, "attn_q.bias") || any_has(r, ATTENDING, "attn_qkv.bias");
    h->out_bias |= any_has(r, ATTENDING, "attn_output.bias");
    if (r->varying->head_norms) h->head_norms = any_has(r, ATTENDING, "attn_q_norm.weight");
    if (r->varying->full_sinks) h->full_sinks = any_has(r, FULL, "attn_sinks.weight");
    if (r->varying->window_sinks) h->window_sinks = any_has(r, WINDOWED, "attn_sinks.weight");
    h->keys_are_values = r->varying->keys_are_values && any_has(r, FULL, "attn_k.weight") &&
                         !any_has(r, FULL, "attn_v.weight");
}

/* Recurrences */

/* The keys are those of the first Mamba, so their names mislead. The earliest files of Qwen3-Next have q, k,
 * v and the gate in one tensor, as they were published. */
static bool read_recurrence(const reader *r, const pl_gguf_architecture *a) {
    if (!pl_hparams_has_mixer(r->h, PL_RECURRENCE)) return true;
    pl_recurrent_hparams *p = &r->h->recurrent;
    uint32_t values = pl_gguf_count(r->keys, "ssm.inner_size");
    p->heads = pl_gguf_count(r->keys, "ssm.time_step_rank");
    if (p->heads == 0 || values % p->heads != 0)
        return refuse(r, "ssm.time_step_rank", "unless it divides ssm.inner_size");
    p->groups = pl_gguf_count(r->keys, "ssm.group_count");
    p->key_size = pl_gguf_count(r->keys, "ssm.state_size");
    p->value_size = values / p->heads;
    p->tiled_heads = a->tiled_heads;
    p->direct_rates = true;
    p->tap_bias &= any_has(r, RECURRENT, "ssm_conv1d.bias");
    p->interleaved_gates &= any_has(r, RECURRENT, "ssm_in.weight");
    return true;
}

/* MLPs and experts */

static bool read_routing(const reader *r) {
    pl_routing *routing = &r->h->routing;
    routing->renormalises = pl_gguf_flag(r->keys, "expert_weights_norm");
    routing->factor = (float)pl_gguf_number(r->keys, "expert_weights_scale");
    routing->groups = pl_gguf_count(r->keys, "expert_group_count");
    routing->groups_used = pl_gguf_count(r->keys, "expert_group_used_count");
    return routing->factor >= 0 || refuse(r, "expert_weights_scale", "");
}

/* Where an architecture has a key for an expert's width, feed_forward_length stands in for it as the width of
 * all the experts that a token uses. In the others it is the width of one. */
static bool read_expert_widths(const reader *r) {
    static const char own[] = "expert_feed_forward_length", shared[] = "expert_shared_feed_forward_length";
    pl_hparams *h = r->h;
    if (!read_count(r, own, FEEDING, &h->expert_width)) return false;
    if (h->expert_width == 0)
        h->expert_width = h->mlp_width / (pl_gguf_honours(r->keys, own) ? PL_MAX(h->experts_used, 1U) : 1);
    if (pl_gguf_honours(r->keys, shared)) {
        h->shared_experts_width = pl_gguf_count(r->keys, shared);
        if (h->shared_experts_width == 0 && h->gates_shared) h->shared_experts_width = h->mlp_width;
    } else {
        size_t width = pl_mul(pl_gguf_count(r->keys, "expert_shared_count"), h->expert_width);
        h->shared_experts_width = (uint32_t)PL_MIN(width, UINT32_MAX);
    }
    h->latent_size = pl_gguf_count(r->keys, "moe_latent_size");
    return true;
}

static bool read_feed_forward(const reader *r) {
    pl_hparams *h = r->h;
    if (!read_count(r, "feed_forward_length", FEEDING, &h->mlp_width)) return false;
    h->mlp_bias |= any_has(r, FEEDING, "ffn_up.bias");
    h->layer_scales &= any_has(r, FEEDING, "layer_output_scale.weight");
    h->experts = pl_gguf_count(r->keys, "expert_count");
    if (h->experts == 0) return true;
    find_dense_layers(r);
    if (!read_count(r, "expert_used_count", FEEDING, &h->experts_used) || !read_expert_widths(r))
        return false;
    if (!pl_hparams_has_dense_mlp(h)) h->mlp_width = 0;
    return read_routing(r);
}

bool pl_gguf_read_layers(const pl_gguf_section *s, const pl_gguf_architecture *a, const pl_gguf_tensors *t,
                         pl_hparams *h, pl_status *st) {
    const reader r = {.keys = s, .tensors = t, .varying = &pl_gguf_family(a)->keys, .h = h, .st = st};
    if (!read_depth(&r) || !read_kinds(&r) || !read_head_counts(&r) || !read_head_sizes(&r)) return false;
    find_attention_features(&r);
    return read_recurrence(&r, a) && read_feed_forward(&r);
}
