#include "coordinator/checkpoint/gguf/model.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/formats/gguf.h"
#include "coordinator/checkpoint/generation.h"
#include "coordinator/checkpoint/gguf/positions.h"
#include "coordinator/checkpoint/keys.h"
#include "coordinator/util/json.h"

static bool check_is_model(const pl_gguf_section *general, pl_status *st) {
    const char *type = pl_gguf_text(general, "type");
    if (strcmp(type, "adapter") == 0 || json_object_get(general->metadata, "adapter.type"))
        return pl_fail(st, PL_INVALID,
                       "it is an adapter, not a model; merge it into its base with llama-export-lora");
    return !*type || strcmp(type, "model") == 0 ||
           pl_fail(st, PL_INVALID,
                   "its general.type is \"%.40s\", so it is no language model; name the model's own file",
                   type);
}

/* Llama and Mixtral share an architecture, and only their experts tell them apart. */
static const pl_family *find_family(const pl_gguf_section *s, pl_status *st) {
    bool has_experts = pl_gguf_count(s, "expert_count") > 0, known = false;
    for (const pl_family *f = pl_families; f < pl_families + pl_family_count; f++) {
        if (!f->gguf_architecture || strcmp(s->prefix, f->gguf_architecture) != 0) continue;
        if (has_experts == (f->keys.experts != NULL)) return f;
        known = true;
    }
    if (known) {
        pl_gguf_refuse(s, "expert_count", "in this architecture", st);
        return NULL;
    }
    pl_buffer supported = {0};
    for (const pl_family *f = pl_families; f < pl_families + pl_family_count; f++)
        if (f->gguf_architecture && !strstr(pl_buffer_text(&supported), f->gguf_architecture))
            pl_buffer_printf(&supported, "%s%s", supported.size ? ", " : "", f->gguf_architecture);
    pl_fail_unsupported("architecture", s->prefix, &supported, st);
    return NULL;
}

/* Models with layer norms have all their biases. In the others, the tensors that are there decide. */
static pl_hparams features_of(const pl_family *f) {
    const pl_hparams *d = &f->defaults;
    bool biased = d->norm == PL_LAYER_NORM;
    return (pl_hparams){.norm = d->norm,
                        .activation = d->activation,
                        .gated_mlp = d->gated_mlp,
                        .parallel_block = d->parallel_block,
                        .head_norms = d->head_norms,
                        .post_norms = d->post_norms,
                        .scales_embedding = d->scales_embedding,
                        .learned_positions = d->learned_positions,
                        .tied_head = true,
                        .qkv_bias = biased,
                        .out_bias = biased,
                        .mlp_bias = biased,
                        .head_bias = d->head_bias};
}

static bool check_equals(const pl_gguf_section *s, const char *name, uint32_t wanted, const char *when,
                         pl_status *st) {
    return !pl_gguf_value(s, name) || pl_gguf_count(s, name) == wanted || pl_gguf_refuse(s, name, when, st);
}

static uint32_t count_or(const pl_gguf_section *s, const char *name, uint32_t otherwise) {
    return pl_gguf_value(s, name) ? pl_gguf_count(s, name) : otherwise;
}

static bool read_shape(const pl_gguf_section *s, pl_hparams *h, pl_status *st) {
    /* The last blocks may be a draft head, which the model's own answers do not pass through. */
    h->layers = (uint32_t)pl_sub(pl_gguf_count(s, "block_count"), pl_gguf_count(s, "nextn_predict_layers"));
    h->hidden = pl_gguf_count(s, "embedding_length");
    h->max_positions = pl_gguf_count(s, "context_length");
    h->mlp_width = pl_gguf_count(s, "feed_forward_length");
    h->heads = pl_gguf_count(s, "attention.head_count");
    if (h->heads == 0) return pl_gguf_refuse(s, "attention.head_count", "", st);
    h->kv_heads = count_or(s, "attention.head_count_kv", h->heads);
    h->head_size = count_or(s, "attention.key_length", h->hidden / h->heads);
    static const char *const head_sizes[] = {"attention.value_length", "attention.key_length_swa",
                                             "attention.value_length_swa"};
    for (size_t i = 0; i < PL_COUNT(head_sizes); i++)
        if (!check_equals(s, head_sizes[i], h->head_size, "unless all heads have one size", st)) return false;
    return check_equals(s, "embedding_length_out", h->hidden, "unless it is the embedding_length", st);
}

static void read_experts(const pl_gguf_section *s, pl_hparams *h) {
    h->experts = pl_gguf_count(s, "expert_count");
    if (h->experts == 0) return;
    h->experts_used = pl_gguf_count(s, "expert_used_count");
    h->expert_width = pl_gguf_count(s, "expert_feed_forward_length");
    /* Mixtral's feed_forward_length is one expert's, and Qwen's that of all those which a token uses. */
    bool shares_width = strcmp(s->prefix, "qwen3moe") == 0 && h->experts_used > 0;
    if (h->expert_width == 0) h->expert_width = shares_width ? h->mlp_width / h->experts_used : h->mlp_width;
    h->mlp_width = 0;
    h->routing.renormalises = true;
}

static bool read_cap(const pl_gguf_section *s, const char *name, float *cap, pl_status *st) {
    *cap = (float)pl_gguf_number(s, name);
    return *cap == 0 || (*cap >= 1e-6F && *cap <= 1e30F) || pl_gguf_refuse(s, name, "", st);
}

/* No key gives the scale of attention. The 27B Gemmas, whose scale is unusual, are recognised by their number
 * of layers. */
static bool read_constants(const pl_gguf_section *s, pl_hparams *h, pl_status *st) {
    bool is_27b = (strcmp(s->prefix, "gemma2") == 0 && h->layers == 46) ||
                  (strcmp(s->prefix, "gemma3") == 0 && h->layers == 62);
    uint32_t divisor = is_27b ? h->hidden / h->heads : h->head_size;
    h->attention_scale = (float)(1 / sqrt(PL_MAX(divisor, 1U)));
    h->norm_epsilon = (float)pl_gguf_number(s, h->norm == PL_LAYER_NORM ? "attention.layer_norm_epsilon"
                                                                        : "attention.layer_norm_rms_epsilon");
    return read_cap(s, "attn_logit_softcapping", &h->score_cap, st) &&
           read_cap(s, "final_logit_softcapping", &h->logit_cap, st);
}

/* Reads a short tensor of positive numbers into `lists`, under its name. Any other number becomes 0, which is
 * refused later. */
static bool read_short_tensor(const char *path, const pl_entry *e, json_t *lists, pl_status *st) {
    float values[PL_MAX_ROPE_PAIRS];
    pl_file f;
    bool ok = pl_file_open(&f, path, st) &&
              ((strcmp(e->dtype, "F32") == 0 && e->bytes <= sizeof values) ||
               pl_file_damaged(&f, st, "%s is not a short list in F32", e->name)) &&
              pl_file_read(&f, e->offset, values, e->bytes, st);
    pl_file_close(&f);
    if (!ok) return false;
    json_t *list = json_array();
    for (size_t i = 0; i < e->bytes / sizeof *values; i++)
        pl_json_append(&list, json_real(values[i] > 0 && values[i] < 1e30F ? values[i] : 0));
    return json_object_set_new(lists, e->name, list) == 0 || pl_fail_memory(st);
}

static bool is_named(const pl_entry *e, const char *name) {
    return strcmp(e->name, name) == 0;
}

/* Some settings show only in which tensors there are. */
static bool infer_from_tensors(const char *path, pl_hparams *h, json_t *divisors, pl_status *st) {
    pl_contents c;
    bool ok = pl_contents_read(path, &c, st);
    for (const pl_entry *e = c.entries; ok && e < c.entries + c.count; e++) {
        if (is_named(e, "token_embd.weight")) h->vocab = (uint32_t)PL_MIN(e->shape[0], UINT32_MAX);
        h->tied_head &= !is_named(e, "output.weight");
        h->head_bias |= is_named(e, "output.bias");
        h->qkv_bias |= is_named(e, "blk.0.attn_q.bias") || is_named(e, "blk.0.attn_qkv.bias");
        h->out_bias |= is_named(e, "blk.0.attn_output.bias");
        h->mlp_bias |= is_named(e, "blk.0.ffn_up.bias");
        if (is_named(e, "rope_freqs.weight") || is_named(e, "rope_factors_short.weight") ||
            is_named(e, "rope_factors_long.weight"))
            ok = read_short_tensor(path, e, divisors, st);
    }
    pl_contents_free(&c);
    return ok;
}

static bool read_parts(const char *path, const json_t *metadata, pl_hparams *h, json_t *divisors,
                       pl_status *st) {
    json_t *paths = json_array();
    json_int_t parts = json_integer_value(json_object_get(metadata, "split.count"));
    bool ok =
        pl_gguf_paths(path, paths, st) &&
        (parts <= 1 || (size_t)parts == json_array_size(paths) ||
         pl_fail(st, PL_INVALID,
                 "it is one of %d parts; name them as llama.cpp does, NAME-00001-of-%05d.gguf and so on",
                 (int)parts, (int)parts));
    for (size_t i = 0; ok && i < json_array_size(paths); i++)
        ok = infer_from_tensors(json_string_value(json_array_get(paths, i)), h, divisors, st);
    json_decref(paths);
    return ok && (h->vocab > 0 ||
                  pl_fail(st, PL_INVALID, "it lacks tensor token_embd.weight, so it is no whole model"));
}

static bool read_model(const char *path, const pl_gguf_section *s, pl_config *c, pl_status *st) {
    pl_hparams *h = &c->hparams;
    *h = features_of(c->family);
    if (!pl_gguf_check(s, st) || !read_shape(s, h, st) || !read_constants(s, h, st)) return false;
    read_experts(s, h);
    json_t *divisors = json_object();
    bool ok = read_parts(path, s->metadata, h, divisors, st) &&
              pl_gguf_read_rope(s, divisors, c->family, h, st) && pl_hparams_check(h, st) &&
              pl_gguf_read_window(s, c->family, h, st);
    json_decref(divisors);
    if (ok) pl_model_build(h, &c->model);
    return ok;
}

/* End tokens that are known only by their text are found later, when the vocabulary is read. */
static bool read_end_tokens(json_t *metadata, pl_config *c, pl_status *st) {
    const pl_gguf_section tokenizer = {metadata, &pl_gguf_tokenizer_keys, "tokenizer"};
    static const char *const keys[] = {"ggml.eos_token_id",     "ggml.eot_token_id",
                                       "ggml.eom_token_id",     "ggml.fim_pad_token_id",
                                       "ggml.fim_rep_token_id", "ggml.fim_sep_token_id"};
    for (size_t i = 0; i < PL_COUNT(keys); i++) {
        const json_t *id = pl_gguf_value(&tokenizer, keys[i]);
        if (json_is_integer(id) && !pl_add_end_token(c, json_integer_value(id), st)) return false;
    }
    const json_t *list = pl_gguf_value(&tokenizer, "ggml.eos_token_ids");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *id = json_array_get(list, i);
        if (json_is_integer(id) && !pl_add_end_token(c, json_integer_value(id), st)) return false;
    }
    return true;
}

static bool read_metadata(const char *path, json_t *metadata, pl_config *c, pl_status *st) {
    const pl_gguf_section general = {metadata, &pl_gguf_general_keys, "general"};
    if (!check_is_model(&general, st) || !pl_gguf_check(&general, st)) return false;
    const pl_gguf_section model = {metadata, &pl_gguf_model_keys, pl_gguf_text(&general, "architecture")};
    c->family = find_family(&model, st);
    c->scheme.method = PL_GGUF;
    return c->family && pl_gguf_add_assumed_keys(metadata, st) && read_model(path, &model, c, st) &&
           pl_generation_read_gguf(&general, c, st) && read_end_tokens(metadata, c, st);
}

bool pl_gguf_read_config(const char *path, pl_config *c, pl_status *st) {
    json_t *metadata = pl_gguf_metadata(path, PL_GGUF_SHORT_LISTS, st);
    bool ok = metadata && read_metadata(path, metadata, c, st);
    if (!ok && !strstr(st->text, path)) pl_while(st, "reading %s", path);
    json_decref(metadata);
    return ok;
}
