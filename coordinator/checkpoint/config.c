/* config.c: config.json, through the family table, into a pl_model. A key that is null counts as absent.
 * Where a setting has several spellings, their precedence is that of transformers. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "common/base/json.h"
#include "common/base/size.h"
#include "coordinator/checkpoint/arrays.h"
#include "coordinator/checkpoint/gguf.h"
#include "coordinator/checkpoint/path.h"

#define CONFIG_MAX_BYTES (16 * PL_MIB)

typedef struct {
    const char *name;
    int value;
} choice;

static const choice activations[] = {
    {"silu", PL_SILU},           {"swish", PL_SILU},
    {"gelu", PL_GELU_ERF},       {"gelu_new", PL_GELU_TANH},
    {"gelu_fast", PL_GELU_TANH}, {"gelu_pytorch_tanh", PL_GELU_TANH},
    {"relu", PL_RELU},           {0},
};
static const choice rope_kinds[] = {
    {"default", PL_ROPE_PLAIN}, {"linear", PL_ROPE_LINEAR}, {"llama3", PL_ROPE_LLAMA3}, {0}};
static const choice dtypes[] = {
    {"bfloat16", PL_BF16}, {"float16", PL_F16}, {"float32", PL_F32}, {"auto", PL_DTYPE_AUTO}, {0}};

static json_t *get(const json_t *object, const char *key) {
    json_t *value = key ? json_object_get(object, key) : NULL;
    return json_is_null(value) ? NULL : value;
}

static bool fail_type(const char *key, const char *expected, pl_status *st) {
    return pl_fail(st, PL_INVALID, "\"%s\" must be %s; correct it", key, expected);
}

static bool fail_missing(const char *key, pl_status *st) {
    return pl_fail(st, PL_INVALID, "\"%s\" is missing; add it, or download the file again", key);
}

/* Some tools write 4096 as 4096.0. */
static bool is_whole(const json_t *value) {
    return json_is_number(value) && json_number_value(value) == floor(json_number_value(value));
}

/* These readers leave `out` as it is when the key is absent. */
static bool read_count(const json_t *object, const char *key, uint32_t *out, pl_status *st) {
    const json_t *value = get(object, key);
    if (!value) return true;
    if (!is_whole(value) || json_number_value(value) < 1 || json_number_value(value) > UINT32_MAX)
        return fail_type(key, "a whole number from 1 to 4294967295", st);
    *out = (uint32_t)json_number_value(value);
    return true;
}

static bool read_number(const json_t *object, const char *key, double *out, pl_status *st) {
    const json_t *value = get(object, key);
    if (!value) return true;
    if (!json_is_number(value)) return fail_type(key, "a number", st);
    *out = json_number_value(value);
    return true;
}

static bool read_flag(const json_t *object, const char *key, bool *out, pl_status *st) {
    const json_t *value = get(object, key);
    if (!value) return true;
    if (!json_is_boolean(value)) return fail_type(key, "true or false", st);
    *out = json_is_true(value);
    return true;
}

static bool fail_unsupported(const char *what, const char *name, pl_buffer *supported, pl_status *st) {
    pl_fail(st, PL_INVALID, "the %s \"%.100s\" is not supported; use a model with one of these: %s", what,
            name, pl_buffer_text(supported));
    pl_buffer_free(supported);
    return false;
}

static bool read_choice(const json_t *object, const char *key, const char *what, const choice *choices,
                        int *out, pl_status *st) {
    const json_t *value = get(object, key);
    if (!value) return true;
    if (!json_is_string(value)) return fail_type(key, "a string", st);
    for (const choice *c = choices; c->name; c++) {
        if (strcmp(c->name, json_string_value(value)) != 0) continue;
        *out = c->value;
        return true;
    }
    pl_buffer supported = {0};
    for (const choice *c = choices; c->name; c++)
        pl_buffer_printf(&supported, "%s%s", c == choices ? "" : ", ", c->name);
    return fail_unsupported(what, json_string_value(value), &supported, st);
}

static bool require_count(const json_t *object, const char *key, uint32_t *out, pl_status *st) {
    return read_count(object, key, out, st) && (*out != 0 || fail_missing(key, st));
}

static bool require_number(const json_t *object, const char *key, double *out, pl_status *st) {
    return get(object, key) ? read_number(object, key, out, st) : fail_missing(key, st);
}

/* Early conversions say "LLaMAForCausalLM", and a model saved without its head's wrapper "GPT2Model". */
static bool is_architecture_of(const pl_family *f, const char *name) {
    size_t stem = strlen(f->model_type);
    return strcasecmp(name, f->architecture) == 0 ||
           (strncasecmp(name, f->model_type, stem) == 0 && strcmp(name + stem, "Model") == 0);
}

static const pl_family *find_family(const json_t *root, pl_status *st) {
    const char *architecture = json_string_value(json_array_get(get(root, "architectures"), 0));
    const char *model_type = json_string_value(get(root, "model_type"));
    if (!architecture && !model_type) {
        pl_fail(st, PL_INVALID,
                "neither \"architectures\" nor \"model_type\" is given; check that this is the config.json "
                "of a model in Hugging Face's format");
        return NULL;
    }
    for (const pl_family *f = pl_families; f < pl_families + pl_family_count; f++)
        if (architecture ? is_architecture_of(f, architecture) : strcmp(model_type, f->model_type) == 0)
            return f;
    pl_buffer supported = {0};
    for (size_t i = 0; i < pl_family_count; i++)
        pl_buffer_printf(&supported, "%s%s", i ? ", " : "", pl_families[i].architecture);
    fail_unsupported("architecture", architecture ? architecture : model_type, &supported, st);
    return NULL;
}

static bool check_fixed(const json_t *root, const pl_fixed_key *fixed, pl_status *st) {
    bool value = fixed->value;
    if (!read_flag(root, fixed->key, &value, st)) return false;
    return value == fixed->value ||
           pl_fail(st, PL_INVALID, "\"%s\": %s is not supported; use a model in which it is %s", fixed->key,
                   value ? "true" : "false", value ? "false" : "true");
}

static bool check_implemented(const json_t *root, const pl_family *f, pl_status *st) {
    for (size_t i = 0; i < PL_COUNT(f->fixed_keys); i++)
        if (!check_fixed(root, &f->fixed_keys[i], st)) return false;
    return check_fixed(root, &(pl_fixed_key){"is_causal", true}, st);
}

static bool read_shape(const json_t *root, const pl_family *f, pl_model *m, pl_status *st) {
    const pl_config_keys *k = &f->keys;
    if (!require_count(root, k->layers, &m->layers, st) || !require_count(root, k->hidden, &m->hidden, st) ||
        !require_count(root, k->heads, &m->heads, st) || !require_count(root, k->vocab, &m->vocab, st) ||
        !require_count(root, k->max_positions, &m->max_positions, st))
        return false;
    if (!m->kv_heads) m->kv_heads = m->heads;
    if (!m->head_size && m->hidden % m->heads == 0) m->head_size = m->hidden / m->heads;
    if (!m->mlp_width) m->mlp_width = (uint32_t)PL_MIN(pl_mul(f->mlp_ratio, m->hidden), UINT32_MAX);
    if (!read_count(root, k->kv_heads, &m->kv_heads, st) ||
        !read_count(root, k->head_size, &m->head_size, st) ||
        !require_count(root, k->mlp_width, &m->mlp_width, st))
        return false;
    if (!m->head_size)
        return pl_fail(st, PL_INVALID, "\"%s\" (%u) is not a multiple of \"%s\" (%u); correct one of them",
                       k->hidden, m->hidden, k->heads, m->heads);
    m->attention_scale = (float)(1 / sqrt(m->head_size));
    return true;
}

static bool read_features(const json_t *root, const pl_config_keys *k, pl_model *m, pl_status *st) {
    double epsilon = m->norm_epsilon;
    int activation = (int)m->activation;
    bool ok = read_number(root, k->norm_epsilon, &epsilon, st) &&
              read_choice(root, k->activation, "activation", activations, &activation, st) &&
              read_flag(root, k->attention_bias, &m->qkv_bias, st) &&
              read_flag(root, k->attention_bias, &m->out_bias, st) &&
              read_flag(root, k->mlp_bias, &m->mlp_bias, st) &&
              read_flag(root, "tie_word_embeddings", &m->tied_head, st);
    m->norm_epsilon = (float)epsilon;
    m->activation = (pl_activation)activation;
    return ok;
}

static bool read_rope_scaling(const json_t *root, const json_t *nested, pl_model *m, pl_status *st) {
    pl_rope *r = &m->rope;
    if (r->kind == PL_ROPE_PLAIN) return true;
    if (!require_number(nested, "factor", &r->factor, st)) return false;
    if (r->kind != PL_ROPE_LLAMA3) return true;
    r->original_max_positions = m->max_positions;
    return require_number(nested, "low_freq_factor", &r->low_factor, st) &&
           require_number(nested, "high_freq_factor", &r->high_factor, st) &&
           read_count(nested, "original_max_position_embeddings", &r->original_max_positions, st) &&
           read_count(root, "original_max_position_embeddings", &r->original_max_positions, st);
}

/* transformers 4 writes rope_theta beside rope_scaling; version 5 writes both into rope_parameters. */
static bool read_rope(const json_t *root, pl_model *m, pl_status *st) {
    if (m->rope.kind == PL_ROPE_NONE) return true;
    const json_t *scaling = get(root, "rope_scaling");
    const json_t *parameters = get(root, "rope_parameters");
    if (scaling && !json_is_object(scaling)) return fail_type("rope_scaling", "an object", st);
    if (parameters && !json_is_object(parameters)) return fail_type("rope_parameters", "an object", st);

    double partial = 1;
    const json_t *places[] = {root, parameters, scaling}; /* the last wins */
    for (size_t i = 0; i < PL_COUNT(places); i++)
        if (!read_number(places[i], "rope_theta", &m->rope.theta, st) ||
            !read_number(places[i], "partial_rotary_factor", &partial, st))
            return false;
    if (partial != 1)
        return pl_fail(st, PL_INVALID,
                       "\"partial_rotary_factor\": %g is not supported; use a model that turns whole heads",
                       partial);

    const json_t *nested = json_object_size(scaling) ? scaling : parameters;
    const char *kind_key = get(nested, "type") && !get(nested, "rope_type") ? "type" : "rope_type";
    if (get(nested, "factor") && !get(nested, kind_key)) return fail_missing(kind_key, st);
    int kind = PL_ROPE_PLAIN;
    if (!read_choice(nested, kind_key, "rope type", rope_kinds, &kind, st)) return false;
    m->rope.kind = (pl_rope_kind)kind;
    return read_rope_scaling(root, nested, m, st);
}

static bool add_end_token(const json_t *value, pl_config *c, pl_status *st) {
    if (!is_whole(value)) return fail_type("eos_token_id", "a token id, or a list of them", st);
    double id = json_number_value(value);
    if (id < 0 || id >= c->model.vocab) return true; /* a way to say "none": it can never be sampled */
    for (uint32_t i = 0; i < c->end_token_count; i++)
        if (c->end_tokens[i] == (int32_t)id) return true;
    if (c->end_token_count == PL_MAX_END_TOKENS)
        return pl_fail(st, PL_INVALID, "\"eos_token_id\" lists more than %d tokens; shorten it",
                       PL_MAX_END_TOKENS);
    c->end_tokens[c->end_token_count++] = (int32_t)id;
    return true;
}

static bool read_end_tokens(const json_t *root, pl_config *c, pl_status *st) {
    const json_t *value = get(root, "eos_token_id");
    if (value && !json_is_array(value)) return add_end_token(value, c, st);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!add_end_token(json_array_get(value, i), c, st)) return false;
    return true;
}

static bool read_advice(const json_t *root, const char *key, double least, double most, double *advice,
                        pl_status *st) {
    const json_t *value = get(root, key);
    if (!value) return true;
    *advice = json_number_value(value);
    return (json_is_number(value) && *advice >= least && *advice <= most) ||
           pl_fail(st, PL_INVALID, "%s must be a number from %g to %g; correct it, or remove it", key, least,
                   most);
}

static bool read_generation(const json_t *root, pl_config *c, pl_status *st) {
    pl_sampling_advice *a = &c->advice;
    return read_end_tokens(root, c, st) && read_advice(root, "temperature", 0, 1000, &a->temperature, st) &&
           read_advice(root, "top_p", 0, 1, &a->top_p, st) &&
           read_advice(root, "top_k", -1, 1e9, &a->top_k, st) &&
           read_advice(root, "min_p", 0, 1, &a->min_p, st) &&
           read_advice(root, "repetition_penalty", 0.001, 1000, &a->repetition_penalty, st) &&
           read_advice(root, "max_new_tokens", 0, 1e9, &a->max_new_tokens, st);
}

static bool read_model(const json_t *root, pl_config *c, pl_status *st) {
    c->family = find_family(root, st);
    if (!c->family) return false;
    c->model = c->family->defaults;
    int dtype = PL_DTYPE_AUTO;
    bool ok = check_implemented(root, c->family, st) && read_shape(root, c->family, &c->model, st) &&
              read_features(root, &c->family->keys, &c->model, st) && read_rope(root, &c->model, st) &&
              pl_model_check(&c->model, st) && read_end_tokens(root, c, st) && pl_scheme_read(root, c, st) &&
              read_choice(root, get(root, "dtype") ? "dtype" : "torch_dtype", "dtype", dtypes, &dtype, st);
    c->stored_dtype = (pl_dtype)dtype;
    return ok;
}

static bool read_file(const char *path, bool (*reader)(const json_t *, pl_config *, pl_status *),
                      pl_config *c, pl_status *st) {
    json_t *root = pl_json_read_object(path, CONFIG_MAX_BYTES, st);
    if (!root) return false;
    bool ok = reader(root, c, st) || pl_while(st, "reading %s", path);
    json_decref(root);
    return ok;
}

static bool read_divisors(const json_t *list, pl_model *m, pl_status *st) {
    bool valid = !list || json_array_size(list) == pl_rope_pairs(m);
    for (size_t i = 0; valid && i < json_array_size(list); i++) {
        m->rope.divisors[i] = (float)json_number_value(json_array_get(list, i));
        valid = m->rope.divisors[i] > 0;
    }
    return valid ||
           pl_fail(st, PL_INVALID, "its rope factors are not %u positive numbers; convert the model again",
                   pl_rope_pairs(m));
}

static bool read_gguf(const char *path, pl_config *c, pl_status *st) {
    json_t *root = pl_gguf_config(path, st);
    if (!root) return false;
    bool ok = (read_model(root, c, st) && read_divisors(get(root, "rope_divisors"), &c->model, st)) ||
              pl_while(st, "reading %s", path);
    json_decref(root);
    c->model.rope.adjacent = ok && c->family->gguf_adjacent_rope;
    c->scheme.method = PL_GGUF;
    return ok;
}

bool pl_config_read(const pl_source *source, pl_config *config, pl_status *st) {
    *config = (pl_config){.advice = {NAN, NAN, NAN, NAN, NAN, NAN}};
    if (source->gguf) return read_gguf(source->config_path, config, st);
    if (!read_file(source->config_path, read_model, config, st)) return false;
    /* A configuration under another name stands alone: what lies beside it is not its own. */
    if (!pl_path_ends_with(source->config_path, "/config.json")) return true;
    char path[PATH_MAX];
    return pl_path_format(path, st, "%s/generation_config.json", source->folder) &&
           (!pl_file_exists(path) || read_file(path, read_generation, config, st));
}
