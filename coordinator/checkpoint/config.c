/* config.c: reads config.json into hyperparameters, with the keys that the family's row names, and builds the
 * model. Where a setting has several spellings, their precedence is that of transformers. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/config_layers.h"
#include "coordinator/checkpoint/config_positions.h"
#include "coordinator/checkpoint/config_refusals.h"
#include "coordinator/checkpoint/generation.h"
#include "coordinator/checkpoint/gguf/model.h"
#include "coordinator/checkpoint/keys.h"
#include "coordinator/checkpoint/quantization_config.h"
#include "coordinator/util/json.h"
#include "coordinator/util/path.h"

#define CONFIG_MAX_BYTES (16 * PL_MIB)

static const pl_key_choice activations[] = {
    {"silu", PL_SILU},
    {"swish", PL_SILU},
    {"gelu", PL_GELU_ERF},
    {"gelu_python", PL_GELU_ERF},
    {"gelu_new", PL_GELU_TANH},
    {"gelu_fast", PL_GELU_TANH},
    {"gelu_accurate", PL_GELU_TANH},
    {"gelu_pytorch_tanh", PL_GELU_TANH},
    {"gelu_python_tanh", PL_GELU_TANH},
    {"relu", PL_RELU},
    {"relu2", PL_SQUARED_RELU},
    {0},
};
static const pl_key_choice dtypes[] = {{"bfloat16", PL_BF16},
                                       {"float16", PL_F16},
                                       {"half", PL_F16},
                                       {"float32", PL_F32},
                                       {"float", PL_F32},
                                       {"auto", PL_DTYPE_AUTO},
                                       {0}};

/* Early conversions say "LLaMAForCausalLM", and a model saved without its head's wrapper "GPT2Model". */
static bool is_architecture_of(const pl_family *f, const char *name) {
    size_t stem = strlen(f->model_type);
    for (size_t i = 0; i < PL_COUNT(f->architectures) && f->architectures[i]; i++)
        if (strcasecmp(name, f->architectures[i]) == 0) return true;
    return (strncasecmp(name, f->model_type, stem) == 0 && strcmp(name + stem, "Model") == 0);
}

static bool is_model_type_of(const pl_family *f, const char *name) {
    return strcmp(name, f->model_type) == 0;
}

static bool has_marks_of(const json_t *root, const pl_family *f) {
    const char *type = json_string_value(pl_key(pl_key(root, f->section), "model_type"));
    return (!f->distinguishing_key || pl_key(root, f->distinguishing_key)) &&
           (!f->section_type || (type && strcmp(type, f->section_type) == 0));
}

static const pl_family *family_named(const json_t *root, const char *name,
                                     bool (*is_name_of)(const pl_family *, const char *)) {
    for (const pl_family *f = pl_families; name && f < pl_families + pl_family_count; f++)
        if (is_name_of(f, name) && has_marks_of(root, f)) return f;
    return NULL;
}

/* Trainers save the name of their own wrapper, such as "FSDPQwen2ForCausalLM" or "PeftModelForCausalLM". With
 * "auto_map", such a name is that of the model's own code instead, which may compute anything. */
static bool is_wrapper(const json_t *root, const char *architecture, const pl_family *f) {
    return !pl_key(root, "auto_map") && (pl_path_ends_with(architecture, f->architectures[0]) ||
                                         pl_path_ends_with(architecture, "ModelForCausalLM"));
}

/* transformers goes by "model_type" alone. "architectures" is what tells a language model from a classifier,
 * and it stands in for a type that is absent or the publisher's own. */
static const pl_family *find_family(const json_t *root, pl_status *st) {
    const char *architecture = json_string_value(json_array_get(pl_key(root, "architectures"), 0));
    const char *model_type = json_string_value(pl_key(root, "model_type"));
    if (!architecture && !model_type) {
        pl_fail(st, PL_INVALID,
                "neither \"architectures\" nor \"model_type\" is given; check that this is the config.json "
                "of a model in Hugging Face's format");
        return NULL;
    }
    const pl_family *by_type = family_named(root, model_type, is_model_type_of);
    const pl_family *by_architecture = family_named(root, architecture, is_architecture_of);
    if (by_architecture)
        return by_type && (!by_type->section || pl_key(root, by_type->section)) ? by_type : by_architecture;
    if (by_type && (!architecture || is_wrapper(root, architecture, by_type))) return by_type;

    pl_buffer supported = {0};
    for (size_t i = 0; i < pl_family_count; i++)
        if (!pl_families[i].section_type)
            pl_buffer_printf(&supported, "%s%s", i ? ", " : "", pl_families[i].architectures[0]);
    pl_fail_unsupported("architecture", architecture ? architecture : model_type, &supported, st);
    return NULL;
}

static bool resolve_aliases(json_t *root, const pl_family *f, pl_status *st) {
    for (size_t i = 0; i < PL_COUNT(f->aliases); i++) {
        json_t *value = pl_key(root, f->aliases[i].alias);
        if (value && json_object_set(root, f->aliases[i].key, value) != 0) return pl_fail_memory(st);
    }
    return true;
}

static bool read_shape(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    const pl_config_keys *k = &f->keys;
    if (!pl_read_layer_count(root, f, h, st) || !pl_require_count(root, k->hidden, &h->hidden, st) ||
        !pl_require_count(root, k->heads, &h->heads, st) ||
        !pl_require_count(root, k->vocab, &h->vocab, st) ||
        !pl_require_count(root, k->max_positions, &h->max_positions, st))
        return false;
    if (!h->kv_heads || json_is_null(json_object_get(root, "num_key_value_heads"))) h->kv_heads = h->heads;
    if (!h->head_size && h->hidden % h->heads == 0) h->head_size = h->hidden / h->heads;
    if (!h->mlp_width) h->mlp_width = (uint32_t)PL_MIN(pl_mul(f->mlp_ratio, h->hidden), UINT32_MAX);
    if (!pl_read_count(root, k->kv_heads, 1, &h->kv_heads, st) ||
        !pl_read_count(root, k->head_size, 1, &h->head_size, st) ||
        !pl_read_count(root, k->mlp_width, 0, &h->mlp_width, st))
        return false;
    if (!h->head_size)
        return pl_fail(st, PL_INVALID, "\"%s\" (%u) is not a multiple of \"%s\" (%u); correct one of them",
                       k->hidden, h->hidden, k->heads, h->heads);
    return true;
}

/* An explicit null turns the setting off, whatever the family's default. */
static bool read_positive(const json_t *root, const char *key, float *out, pl_status *st) {
    double value = 0;
    if (key && json_is_null(json_object_get(root, key))) *out = 0;
    if (!pl_key(root, key) || !pl_read_number(root, key, &value, st)) return st->code == PL_OK;
    *out = (float)value;
    return (value >= 1e-6 && value <= 1e30) || pl_fail_key_type(key, "a positive number", st);
}

static bool read_experts(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    const pl_config_keys *k = &f->keys;
    pl_routing *r = &h->routing;
    uint32_t shared = f->shared_experts;
    bool enabled = k->experts && !k->experts_switch;
    if (!pl_read_flag(root, k->experts_switch, &enabled, st)) return false;
    if (!enabled) return true;
    if (!pl_require_count(root, k->experts, &h->experts, st) ||
        !pl_require_count(root, k->experts_used, &h->experts_used, st) ||
        !pl_require_count(root, k->expert_width, &h->expert_width, st) ||
        !pl_read_count(root, k->shared_experts, 0, &shared, st))
        return false;
    if (k->shared_experts)
        h->shared_experts_width = (uint32_t)PL_MIN(pl_mul(shared, h->expert_width), UINT32_MAX);
    r->groups_used = 1;
    return pl_read_count(root, k->shared_width, 0, &h->shared_experts_width, st) &&
           pl_read_count(root, k->latent_size, 1, &h->latent_size, st) &&
           pl_read_flag(root, k->renormalises, &r->renormalises, st) &&
           read_positive(root, k->routing_factor, &r->factor, st) &&
           pl_read_count(root, k->routing_groups, 1, &r->groups, st) &&
           pl_read_count(root, k->routing_groups_used, 1, &r->groups_used, st);
}

static bool read_recurrence(const json_t *root, const pl_config_keys *k, pl_recurrent_hparams *r,
                            pl_status *st) {
    return pl_read_count(root, k->recurrent_heads, 1, &r->heads, st) &&
           pl_read_count(root, k->recurrent_groups, 1, &r->groups, st) &&
           pl_read_count(root, k->recurrent_key_size, 1, &r->key_size, st) &&
           pl_read_count(root, k->recurrent_value_size, 1, &r->value_size, st) &&
           pl_read_flag(root, k->tap_bias, &r->tap_bias, st);
}

static bool read_scales(const json_t *root, const pl_config_keys *k, pl_hparams *h, pl_status *st) {
    float divisor = 0;
    bool ok = read_positive(root, k->score_divisor, &divisor, st) &&
              read_positive(root, k->score_cap, &h->score_cap, st) &&
              read_positive(root, k->value_scale, &h->value_scale, st) &&
              (!pl_key(root, k->activation_limit) ||
               read_positive(root, k->activation_limit, &h->activation_limit, st)) &&
              read_positive(root, k->logit_cap, &h->logit_cap, st);
    if (divisor > 0 || h->attention_scale == 0)
        h->attention_scale = (float)(1 / sqrt(divisor > 0 ? (double)divisor : h->head_size));
    return ok;
}

static bool read_features(const json_t *root, const pl_config_keys *k, pl_hparams *h, pl_status *st) {
    double epsilon = h->norm_epsilon;
    int activation = (int)h->activation;
    bool ok = pl_read_number(root, k->norm_epsilon, &epsilon, st) &&
              pl_read_choice(root, k->activation, "activation", activations, &activation, st) &&
              pl_read_flag(root, k->qkv_bias, &h->qkv_bias, st) &&
              pl_read_flag(root, k->out_bias, &h->out_bias, st) &&
              pl_read_flag(root, k->mlp_bias, &h->mlp_bias, st) &&
              pl_read_flag(root, k->head_norms, &h->head_norms, st) &&
              pl_read_flag(root, k->keys_are_values, &h->keys_are_values, st) &&
              pl_read_flag(root, k->full_sinks, &h->full_sinks, st) &&
              pl_read_flag(root, k->window_sinks, &h->window_sinks, st) &&
              pl_read_flag(root, "tie_word_embeddings", &h->tied_head, st);
    h->norm_epsilon = (float)epsilon;
    h->activation = (pl_activation)activation;
    return ok;
}

static bool read_hparams(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    *h = f->defaults;
    if (!pl_check_implemented(root, f, st) || !read_shape(root, f, h, st) || !read_experts(root, f, h, st) ||
        !read_recurrence(root, &f->keys, &h->recurrent, st) || !read_features(root, &f->keys, h, st) ||
        !pl_read_layer_kinds(root, f, h, st))
        return false;
    if (pl_hparams_has_dense_mlp(h) && !pl_require_count(root, f->keys.mlp_width, &h->mlp_width, st))
        return false;
    if (!pl_hparams_has_dense_mlp(h)) h->mlp_width = 0;
    return pl_read_heads_by_layer(root, f, h, st) && read_scales(root, &f->keys, h, st) &&
           pl_read_rope(root, f, h, st) && pl_hparams_check(h, st) && pl_read_window(root, f, h, st);
}

static bool read_model(const pl_source *source, json_t *root, pl_config *c, pl_status *st) {
    c->family = find_family(root, st);
    if (!c->family) return false;
    const pl_family *f = c->family;
    json_t *settings = f->section ? pl_key(root, f->section) : root;
    if (!json_is_object(settings)) return pl_fail_key_type(f->section, "an object", st);
    pl_hparams *h = &c->hparams;
    if (!resolve_aliases(settings, f, st) || !pl_check_file_keys(root, st) ||
        !read_hparams(settings, f, h, st) || !pl_read_flag(root, "tie_word_embeddings", &h->tied_head, st))
        return false;
    pl_model_build(h, &c->model);
    int dtype = PL_DTYPE_AUTO;
    const json_t *typed = pl_key(root, "dtype") || pl_key(root, "torch_dtype") ? root : settings;
    bool ok =
        pl_scheme_read(source, pl_key(root, "quantization_config") ? root : settings, c, st) &&
        pl_read_choice(typed, pl_key(typed, "dtype") ? "dtype" : "torch_dtype", "dtype", dtypes, &dtype, st);
    c->stored_dtype = (pl_dtype)dtype;
    return ok;
}

bool pl_config_read(const pl_source *source, pl_config *config, pl_status *st) {
    *config = (pl_config){0};
    if (source->gguf) return pl_gguf_read_config(source->config_path, config, st);
    json_t *root = pl_json_read_object(source->config_path, CONFIG_MAX_BYTES, st);
    if (!root) return false;
    bool ok = read_model(source, root, config, st) ? pl_generation_read_folder(source, root, config, st)
                                                   : pl_while(st, "reading %s", source->config_path);
    json_decref(root);
    return ok;
}
