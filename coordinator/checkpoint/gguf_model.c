/* gguf_model.c: GGUF's names for a model's settings and tensors. */
#include <stdlib.h>

#include "common/base/json.h"
#include "coordinator/checkpoint/gguf.h"
#include "coordinator/checkpoint/path.h"

static const char *const tensor_names[PL_ROLE_COUNT] = {
    [PL_EMBEDDING] = "token_embd",
    [PL_POSITIONS] = "position_embd",
    [PL_FINAL_NORM] = "output_norm",
    [PL_HEAD] = "output",
    [PL_ATTENTION_NORM] = "attn_norm",
    [PL_QUERY] = "attn_q",
    [PL_KEY] = "attn_k",
    [PL_VALUE] = "attn_v",
    [PL_QKV] = "attn_qkv",
    [PL_ATTENTION_OUT] = "attn_output",
    [PL_MLP_NORM] = "ffn_norm",
    [PL_GATE] = "ffn_gate",
    [PL_UP] = "ffn_up",
    [PL_DOWN] = "ffn_down",
    [PL_GATE_UP] = "ffn_up",
    [PL_QUERY_NORM] = "attn_q_norm",
    [PL_KEY_NORM] = "attn_k_norm",
    [PL_ATTENTION_POST_NORM] = "post_attention_norm",
    [PL_MLP_POST_NORM] = "post_ffw_norm",
    [PL_ROUTER] = "ffn_gate_inp",
    [PL_EXPERT_GATE] = "ffn_gate_exps",
    [PL_EXPERT_UP] = "ffn_up_exps",
    [PL_EXPERT_DOWN] = "ffn_down_exps",
};

void pl_gguf_tensor_name(const pl_tensor *t, char *name, size_t size) {
    char layer[16] = "", expert[16] = "";
    if (t->role >= PL_ATTENTION_NORM) snprintf(layer, sizeof layer, "blk.%u.", t->layer);
    if (t->role >= PL_EXPERT_GATE) snprintf(expert, sizeof expert, "[%u]", t->expert);
    snprintf(name, size, "%s%s%s.%s", layer, tensor_names[t->role], expert, t->bias ? "bias" : "weight");
}

bool pl_gguf_paths(const char *path, json_t *paths, pl_status *st) {
    unsigned parts = 0;
    size_t stem = pl_path_split_stem(path, &parts);
    if (parts == 0) return json_array_append_new(paths, json_string_nocheck(path)) == 0 || pl_fail_memory(st);
    for (unsigned part = 1; part <= parts; part++) {
        char name[PATH_MAX];
        if (!pl_path_format(name, st, PL_SPLIT_FORMAT, (int)stem, path, part, parts)) return false;
        if (json_array_append_new(paths, json_string_nocheck(name)) != 0) return pl_fail_memory(st);
    }
    return true;
}

typedef struct {
    const json_t *metadata;
    const pl_family *family;
    json_t *config;
    bool failed; /* for want of memory */
} translation;

static json_t *setting(const translation *t, const char *name) {
    char key[128];
    snprintf(key, sizeof key, "%s.%s", t->family->gguf_architecture, name);
    return json_object_get(t->metadata, key);
}

/* A key that the family lacks, or a value that the file does, is left out. */
static void set(translation *t, const char *key, json_t *value) {
    if (key && value) t->failed |= json_object_set(t->config, key, value) != 0;
}

static void set_new(translation *t, const char *key, json_t *value) {
    t->failed |= json_object_set_new(t->config, key, value) != 0;
}

static const pl_family *find_family(const json_t *metadata, pl_status *st) {
    const char *name = json_string_value(json_object_get(metadata, "general.architecture"));
    pl_buffer supported = {0};
    for (const pl_family *f = pl_families; f < pl_families + pl_family_count; f++) {
        if (!f->gguf_architecture) continue;
        bool has_experts = json_integer_value(setting(&(translation){.metadata = metadata, .family = f},
                                                      "expert_count")) > 0;
        if (name && strcmp(name, f->gguf_architecture) == 0 && has_experts == (f->keys.experts != NULL)) {
            pl_buffer_free(&supported);
            return f;
        }
        if (!strstr(pl_buffer_text(&supported), f->gguf_architecture))
            pl_buffer_printf(&supported, "%s%s", supported.size ? ", " : "", f->gguf_architecture);
    }
    pl_fail(st, PL_INVALID, "the architecture \"%.100s\" is not supported; use a model with one of these: %s",
            name ? name : "", pl_buffer_text(&supported));
    pl_buffer_free(&supported);
    return NULL;
}

static double number(const translation *t, const char *name) {
    return json_number_value(setting(t, name));
}

/* The file leaves it out. As in llama.cpp, the largest Gemmas are known by their layers. */
static void translate_score_divisor(translation *t) {
    double heads = number(t, "attention.head_count"), layers = number(t, "block_count");
    bool largest = (layers == 46 || layers == 62) && heads > 0;
    set_new(t, t->family->keys.score_divisor,
            json_real(largest ? number(t, "embedding_length") / heads : number(t, "attention.key_length")));
}

static void translate_shape(translation *t) {
    const pl_config_keys *k = &t->family->keys;
    const char *const pairs[][2] = {
        {k->layers, "block_count"},
        {k->hidden, "embedding_length"},
        {k->heads, "attention.head_count"},
        {k->max_positions, "context_length"},
        {k->kv_heads, "attention.head_count_kv"},
        {k->head_size, "attention.key_length"},
        {k->mlp_width, "feed_forward_length"},
        {k->norm_epsilon, "attention.layer_norm_epsilon"},
        {k->norm_epsilon, "attention.layer_norm_rms_epsilon"},
        {k->experts, "expert_count"},
        {k->experts_used, "expert_used_count"},
        {k->expert_width, "feed_forward_length"},
        {k->expert_width, "expert_feed_forward_length"},
        {k->window, "attention.sliding_window"},
        {k->window_theta, "rope.freq_base_swa"},
        {k->score_cap, "attn_logit_softcapping"},
        {k->logit_cap, "final_logit_softcapping"},
        {"rope_theta", "rope.freq_base"},
        {"original_max_position_embeddings", "rope.scaling.original_context_length"}};
    for (size_t i = 0; i < PL_COUNT(pairs); i++) set(t, pairs[i][0], setting(t, pairs[i][1]));
    set_new(t, "architectures", json_pack("[s]", t->family->architectures[0]));
    set(t, k->renormalises, json_true());
    if (k->score_divisor) translate_score_divisor(t);

    json_t *ends = json_array();
    static const char *const end_keys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                           "tokenizer.ggml.eom_token_id"};
    for (size_t i = 0; i < PL_COUNT(end_keys); i++)
        if (json_object_get(t->metadata, end_keys[i]))
            pl_json_append(&ends, json_incref(json_object_get(t->metadata, end_keys[i])));
    set_new(t, "eos_token_id", ends);
}

static void translate_rope(translation *t) {
    double head_size = number(t, "attention.key_length"), heads = number(t, "attention.head_count"),
           turned = number(t, "rope.dimension_count");
    if (head_size == 0 && heads > 0) head_size = number(t, "embedding_length") / heads;
    if (turned > 0 && head_size > 0) set_new(t, "partial_rotary_factor", json_real(turned / head_size));

    json_t *factor = setting(t, "rope.scaling.factor") ? setting(t, "rope.scaling.factor")
                                                       : setting(t, "rope.scale_linear");
    const char *kind = json_string_value(setting(t, "rope.scaling.type"));
    json_t *short_factors = json_object_get(t->config, "rope_factors_short");
    if (short_factors) {
        set_new(t, "rope_scaling",
                json_pack("{ss sO sO* sO*}", "rope_type", "longrope", "short_factor", short_factors,
                          "long_factor", json_object_get(t->config, "rope_factors_long"), "attention_factor",
                          setting(t, "rope.scaling.attn_factor")));
    } else if (json_number_value(factor) != 0 && !(kind && strcmp(kind, "none") == 0)) {
        set_new(t, "rope_scaling",
                json_pack("{so sO sO* sO*}", "rope_type", json_string_nocheck(kind ? kind : "linear"),
                          "factor", factor, "beta_fast", setting(t, "rope.scaling.yarn_beta_fast"),
                          "beta_slow", setting(t, "rope.scaling.yarn_beta_slow")));
    }
}

static bool read_divisors(translation *t, const char *path, const pl_entry *e, const char *key,
                          pl_status *st) {
    float divisors[PL_MAX_ROPE_PAIRS];
    pl_file f;
    bool ok = pl_file_open(&f, path, st) &&
              ((strcmp(e->dtype, "F32") == 0 && e->bytes <= sizeof divisors) ||
               pl_file_damaged(&f, st, "%s is not a short list in F32", e->name)) &&
              pl_file_read(&f, e->offset, divisors, e->bytes, st);
    pl_file_close(&f);
    json_t *list = json_array();
    for (size_t i = 0; ok && i < e->bytes / sizeof *divisors; i++)
        pl_json_append(&list, json_real(divisors[i] > 0 && divisors[i] < 1e30F ? divisors[i] : 0));
    set_new(t, key, list);
    return ok;
}

/* Some settings show only in which tensors there are. */
static bool translate_tensors(translation *t, const char *path, pl_status *st) {
    const pl_config_keys *k = &t->family->keys;
    pl_contents c;
    bool ok = pl_contents_read(path, &c, st);
    for (const pl_entry *e = c.entries; ok && e < c.entries + c.count; e++) {
        if (strcmp(e->name, "token_embd.weight") == 0)
            set_new(t, k->vocab, json_integer((json_int_t)e->shape[0]));
        if (strcmp(e->name, "output.weight") == 0) set(t, "tie_word_embeddings", json_false());
        if (strcmp(e->name, "blk.0.attn_q.bias") == 0) set(t, k->qkv_bias, json_true());
        if (strcmp(e->name, "blk.0.ffn_up.bias") == 0) set(t, k->mlp_bias, json_true());
        if (strcmp(e->name, "blk.0.attn_output.bias") == 0) set(t, k->out_bias, json_true());
        static const char *const lists[] = {"rope_freqs", "rope_factors_short", "rope_factors_long"};
        for (size_t i = 0; i < PL_COUNT(lists); i++)
            if (strncmp(e->name, lists[i], strlen(lists[i])) == 0)
                ok = read_divisors(t, path, e, lists[i], st);
    }
    pl_contents_free(&c);
    return ok;
}

static bool translate(translation *t, const json_t *paths, pl_status *st) {
    json_int_t parts = json_integer_value(json_object_get(t->metadata, "split.count"));
    if (parts > 1 && (size_t)parts != json_array_size(paths))
        return pl_fail(
            st, PL_INVALID,
            "it is one of %d parts; name them as llama.cpp does, NAME-00001-of-%05d.gguf and so on",
            (int)parts, (int)parts);
    set(t, "tie_word_embeddings", json_true());
    translate_shape(t);
    for (size_t i = 0; i < json_array_size(paths); i++)
        if (!translate_tensors(t, json_string_value(json_array_get(paths, i)), st)) return false;
    translate_rope(t);
    if (t->failed) return pl_fail_memory(st);
    return json_object_get(t->config, t->family->keys.vocab) ||
           pl_fail(st, PL_INVALID, "it lacks tensor token_embd.weight, so it is no whole model");
}

json_t *pl_gguf_config(const char *path, pl_status *st) {
    json_t *metadata = pl_gguf_metadata(path, false, st), *paths = json_array();
    translation t = {.metadata = metadata, .config = json_object()};
    bool ok = metadata && pl_gguf_paths(path, paths, st) && (t.family = find_family(metadata, st)) &&
              translate(&t, paths, st);
    if (!ok && !strstr(st->text, path)) pl_while(st, "reading %s", path);
    json_decref(metadata);
    json_decref(paths);
    if (ok) return t.config;
    json_decref(t.config);
    return NULL;
}
