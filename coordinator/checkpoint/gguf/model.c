#include "coordinator/checkpoint/gguf/model.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/formats/gguf.h"
#include "coordinator/checkpoint/generation.h"
#include "coordinator/checkpoint/gguf/layers.h"
#include "coordinator/checkpoint/gguf/positions.h"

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

/* What a family's files never state. Its sizes come from the keys alone, and the converter has added any
 * offset to the norms' gains. Models with layer norms have all their biases, and in the others the tensors
 * that are there decide. */
static pl_hparams features_of(const pl_family *f) {
    const pl_hparams *d = &f->defaults;
    bool biased = d->norm == PL_LAYER_NORM;
    return (pl_hparams){.norm = d->norm,
                        .activation = d->activation,
                        .activation_limit = d->activation_limit,
                        .attention_scale = f->keys.score_divisor ? 0 : d->attention_scale,
                        .recurrent = d->recurrent,
                        .routing = d->routing,
                        .choice_bias = d->choice_bias,
                        .gates_shared = d->gates_shared,
                        .experts_beside_mlp = d->experts_beside_mlp,
                        .gated_mlp = d->gated_mlp,
                        .parallel_block = d->parallel_block,
                        .head_norms = d->head_norms,
                        .norms_across_heads = d->norms_across_heads,
                        .norms_values = d->norms_values,
                        .full_sinks = d->full_sinks,
                        .window_sinks = d->window_sinks,
                        .output_gate = d->output_gate,
                        .post_norms = d->post_norms,
                        .layer_scales = d->layer_scales,
                        .scales_embedding = d->scales_embedding,
                        .learned_positions = d->learned_positions,
                        .qkv_bias = biased,
                        .out_bias = biased,
                        .mlp_bias = biased,
                        .head_bias = d->head_bias,
                        .expert_bias = d->expert_bias};
}

static bool read_outer_shape(const pl_gguf_section *s, const pl_gguf_tensors *t, pl_hparams *h,
                             pl_status *st) {
    h->hidden = pl_gguf_count(s, "embedding_length");
    h->max_positions = pl_gguf_count(s, "context_length");
    h->vocab = t->vocab;
    h->tied_head = !pl_gguf_has(t, "output.weight");
    h->head_bias |= pl_gguf_has(t, "output.bias");
    return pl_gguf_count_or(s, "embedding_length_out", h->hidden) == h->hidden ||
           pl_gguf_refuse(s, "embedding_length_out", "unless it is the embedding_length", st);
}

/* At 0, such a number is not applied. */
static bool read_magnitude(const pl_gguf_section *s, const char *name, float *value, pl_status *st) {
    *value = (float)pl_gguf_number(s, name);
    return *value == 0 || (*value >= 1e-6F && *value <= 1e30F) || pl_gguf_refuse(s, name, "", st);
}

/* No key gives the scale of attention. The 27B Gemmas, whose scale is unusual, are recognised by their number
 * of layers. */
static bool read_constants(const pl_gguf_section *s, pl_hparams *h, pl_status *st) {
    bool is_27b = (strcmp(s->prefix, "gemma2") == 0 && h->layers == 46) ||
                  (strcmp(s->prefix, "gemma3") == 0 && h->layers == 62);
    uint32_t divisor = is_27b ? h->hidden / h->heads : h->head_size;
    if (h->attention_scale == 0) h->attention_scale = (float)(1 / sqrt(PL_MAX(divisor, 1U)));
    h->norm_epsilon = (float)pl_gguf_number(s, h->norm == PL_LAYER_NORM ? "attention.layer_norm_epsilon"
                                                                        : "attention.layer_norm_rms_epsilon");
    return read_magnitude(s, "attn_logit_softcapping", &h->score_cap, st) &&
           read_magnitude(s, "final_logit_softcapping", &h->logit_cap, st) &&
           read_magnitude(s, "attention.value_scale", &h->value_scale, st) &&
           read_magnitude(s, "attention.temperature_scale", &h->query_growth, st);
}

static bool read_model(const char *path, const pl_gguf_section *s, const pl_gguf_architecture *a,
                       pl_config *c, pl_status *st) {
    if (!pl_gguf_check(s, st)) return false;
    c->family = pl_gguf_family(a);
    pl_hparams *h = &c->hparams;
    *h = features_of(c->family);
    pl_gguf_tensors t;
    bool ok = pl_gguf_tensors_read(path, s->metadata, &t, st) && read_outer_shape(s, &t, h, st) &&
              pl_gguf_read_layers(s, a, &t, h, st) && read_constants(s, h, st) &&
              pl_gguf_read_rope(s, t.divisors, a, h, st) && pl_gguf_read_window(s, c->family, h, st) &&
              pl_hparams_check(h, st);
    pl_gguf_tensors_free(&t);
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
    const pl_gguf_architecture *a = pl_gguf_find_architecture(&model, st);
    c->scheme.method = PL_GGUF;
    return a && pl_gguf_add_assumed_keys(metadata, st) && read_model(path, &model, a, c, st) &&
           pl_generation_read_gguf(&general, c, st) && read_end_tokens(metadata, c, st);
}

bool pl_gguf_read_config(const char *path, pl_config *c, pl_status *st) {
    json_t *metadata = pl_gguf_metadata(path, PL_GGUF_SHORT_LISTS, st);
    bool ok = metadata && read_metadata(path, metadata, c, st);
    if (!ok && !strstr(st->text, path)) pl_while(st, "reading %s", path);
    json_decref(metadata);
    return ok;
}
