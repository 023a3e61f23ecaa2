#include "coordinator/checkpoint/gguf/keys.h"

#include <float.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "common/tensor/functions.h"

typedef enum {
    REQUIRED,
    HONOURED,
    HARMLESS, /* it cannot change a token or a logit */
    NEUTRAL,  /* it is refused unless it has the value at which it does nothing */
    REFUSED,
} treatment;

typedef enum { ANY, FLAG, COUNT, NUMBER, TEXT, LIST, PER_LAYER } value_type;

/* The first row that fits a key and the architecture decides. */
typedef struct {
    const char *name; /* may have wildcards, unless the key is honoured */
    treatment treatment;
    value_type type;
    double usual;      /* what an honoured key means when absent, or the value of a neutral one */
    const char *only;  /* the architectures that the row is for, separated by spaces; NULL: all */
    const char *alias; /* the name in old files or in Ollama's, read if `name` is absent */
} row;

struct pl_gguf_table {
    const row *rows;
    size_t count;
    const char *remedy;
};

/* clang-format off */
#define KEY(key_name, key_treatment, ...) {.name = (key_name), .treatment = (key_treatment), .type = __VA_ARGS__}

static const row general_rows[] = {
    KEY("architecture",             REQUIRED, TEXT),
    KEY("type",                     HONOURED, TEXT),
    KEY("sampling.temp",            HONOURED, NUMBER),
    KEY("sampling.top_k",           HONOURED, NUMBER),
    KEY("sampling.top_p",           HONOURED, NUMBER),
    KEY("sampling.min_p",           HONOURED, NUMBER),
    KEY("sampling.penalty_repeat",  HONOURED, NUMBER, .usual = 1),
    KEY("sampling.penalty_last_n",  HONOURED, NUMBER, .usual = -1),
    KEY("sampling.mirostat",        HONOURED, NUMBER), /* these three are refused only if they would be used */
    KEY("sampling.xtc_probability", HONOURED, NUMBER),
    KEY("sampling.sequence",        HONOURED, ANY),
    KEY("sampling.mirostat_*",      HARMLESS, ANY),
    KEY("sampling.xtc_threshold",   HARMLESS, ANY),
    KEY("sampling.*",               REFUSED,  ANY),
    KEY("*",                        HARMLESS, ANY), /* names and licences; formats/ reads the alignment */
};

#define LAYER_NORMED "gpt2 phi2"
#define DELTA_NETS "qwen3next qwen35 qwen35moe"
#define MAMBAS "nemotron_h nemotron_h_moe"
#define GATED_SHARING "qwen2moe qwen3next qwen35moe" /* their shared experts have a gate */
#define WEIGHING "glm4moe nemotron_h_moe"            /* their files say how the chosen experts are weighed */
#define SIGMOID_ROUTED WEIGHING " minimax-m2 mimo2"

static const row model_rows[] = {
    KEY("block_count",                      REQUIRED, COUNT),
    KEY("nextn_predict_layers",             HONOURED, COUNT),
    KEY("context_length",                   REQUIRED, COUNT),
    KEY("embedding_length",                 REQUIRED, COUNT),
    KEY("embedding_length_out",             HONOURED, COUNT),
    KEY("feed_forward_length",              HONOURED, PER_LAYER),
    KEY("attention.head_count_kv",          REQUIRED, PER_LAYER, .only = MAMBAS),
    KEY("attention.head_count",             REQUIRED, PER_LAYER),
    KEY("attention.head_count_kv",          HONOURED, PER_LAYER),
    KEY("attention.key_length",             HONOURED, COUNT, .alias = "attention.head_dim"),
    KEY("attention.value_length",           HONOURED, COUNT),
    KEY("attention.key_length_swa",         HONOURED, COUNT),
    KEY("attention.value_length_swa",       HONOURED, COUNT),
    KEY("attention.causal",                 NEUTRAL,  FLAG, .usual = true),
    KEY("attention.value_scale",            HONOURED, NUMBER, .only = "mimo2"),
    KEY("attention.temperature_scale",      HONOURED, NUMBER, .only = "mistral3"),
    KEY("attention.value_scale",            NEUTRAL,  NUMBER, .usual = 1),
    KEY("attention.temperature_scale",      NEUTRAL,  NUMBER),
    KEY("attention.layer_norm_epsilon",     REQUIRED, NUMBER, .only = LAYER_NORMED),
    KEY("attention.layer_norm_epsilon",     HARMLESS, ANY),
    KEY("attention.layer_norm_rms_epsilon", HARMLESS, ANY, .only = LAYER_NORMED),
    KEY("attention.layer_norm_rms_epsilon", REQUIRED, NUMBER),

    KEY("attn_logit_softcapping",           HONOURED, NUMBER, .usual = 50, .only = "gemma2"),
    KEY("attn_logit_softcapping",           NEUTRAL,  NUMBER),
    KEY("final_logit_softcapping",          HONOURED, NUMBER, .usual = 30, .only = "gemma2 gemma4"),
    KEY("final_logit_softcapping",          HONOURED, NUMBER, .only = "gemma3"),
    KEY("final_logit_softcapping",          NEUTRAL,  NUMBER),

    /* llama.cpp gives only these a window. It reads the one that its converter writes for Phi-3, and then
     * turns it off. */
    KEY("attention.sliding_window",         REQUIRED, COUNT, .only = "gemma4 gpt-oss mimo2"),
    KEY("attention.sliding_window",         HONOURED, COUNT, .usual = 4096, .only = "gemma2"),
    KEY("attention.sliding_window",         HONOURED, COUNT, .only = "gemma3"),
    KEY("attention.sliding_window",         HARMLESS, ANY),
    KEY("attention.sliding_window_pattern", REQUIRED, LIST, .only = "gemma4 mimo2"),
    KEY("attention.sliding_window_pattern", HONOURED, ANY, .usual = 2, .only = "gemma2 gpt-oss"),
    KEY("attention.sliding_window_pattern", HONOURED, ANY, .usual = 6, .only = "gemma3"),
    KEY("attention.sliding_window_pattern", HARMLESS, ANY),
    KEY("rope.freq_base_swa",               HONOURED, NUMBER, .only = "gemma2 gpt-oss"),
    KEY("rope.freq_base_swa",               HONOURED, NUMBER, .usual = 10000, .only = "gemma3 gemma4 mimo2",
                                                              .alias = "rope.local.freq_base"),
    KEY("rope.freq_base_swa",               HARMLESS, ANY),

    KEY("rope.freq_base",                   HONOURED, NUMBER, .usual = 10000, .alias = "rope.global.freq_base"),
    KEY("rope.dimension_count",             HONOURED, COUNT),
    KEY("rope.dimension_count_swa",         HONOURED, COUNT),
    KEY("rope.dimension_sections",          HONOURED, LIST, .only = "glm4 glm4moe qwen35 qwen35moe"),
    KEY("rope.dimension_sections",          HARMLESS, ANY, .alias = "rope.mrope_section"), /* for pictures */
    KEY("rope.scaling.type",                HONOURED, TEXT),
    KEY("rope.scaling.factor",              HONOURED, NUMBER, .alias = "rope.scale_linear"),
    KEY("rope.scaling.original_context_length", HONOURED, COUNT),
    KEY("rope.scaling.attn_factor",         HONOURED, NUMBER, .usual = 1),
    KEY("rope.scaling.yarn_beta_fast",      HONOURED, NUMBER, .usual = 32, .alias = "rope.scaling.beta_fast"),
    KEY("rope.scaling.yarn_beta_slow",      HONOURED, NUMBER, .usual = 1, .alias = "rope.scaling.beta_slow"),
    KEY("rope.scaling.yarn_attn_factor",    HONOURED, NUMBER, .usual = 1),
    KEY("rope.scaling.yarn_ext_factor",     NEUTRAL,  NUMBER, .usual = 1,
                                                              .alias = "rope.scaling.extrapolation_factor"),
    KEY("rope.scaling.yarn_log_multiplier", HONOURED, NUMBER, .only = "mistral3"),
    KEY("rope.scaling.yarn_log_multiplier", NEUTRAL,  NUMBER),
    KEY("rope.scaling.yarn_mscale",         HONOURED, NUMBER),
    KEY("rope.scaling.yarn_truncate",       HONOURED, FLAG, .usual = true),
    KEY("rope.scaling.alpha",               NEUTRAL,  NUMBER, .usual = 1),
    KEY("rope.scaling.finetuned",           HARMLESS, ANY),

    KEY("expert_count",                     HONOURED, COUNT),
    KEY("expert_used_count",                HONOURED, PER_LAYER),
    KEY("expert_feed_forward_length",       HONOURED, PER_LAYER,
                                            .only = GATED_SHARING " " WEIGHING " qwen3moe gpt-oss mimo2 gemma4"),
    KEY("expert_feed_forward_length",       HARMLESS, ANY),
    KEY("expert_shared_feed_forward_length", HONOURED, COUNT, .only = GATED_SHARING " nemotron_h_moe"),
    KEY("expert_shared_feed_forward_length", HARMLESS, ANY), /* shared experts would be refused as tensors */
    KEY("expert_shared_count",              HONOURED, COUNT, .only = "glm4moe"),
    KEY("expert_shared_count",              HARMLESS, ANY, .only = GATED_SHARING " nemotron_h_moe"),
    KEY("expert_shared_count",              NEUTRAL,  NUMBER),
    KEY("expert_group_count",               HONOURED, COUNT, .only = SIGMOID_ROUTED),
    KEY("expert_group_count",               NEUTRAL,  NUMBER, .usual = 1),
    KEY("expert_group_used_count",          HONOURED, COUNT, .only = SIGMOID_ROUTED),
    KEY("expert_group_used_count",          NEUTRAL,  NUMBER, .usual = 1),
    KEY("expert_weights_scale",             HONOURED, NUMBER, .only = WEIGHING),
    KEY("expert_weights_scale",             NEUTRAL,  NUMBER, .usual = 1),
    KEY("expert_weights_norm",              HONOURED, FLAG, .only = WEIGHING, .alias = "norm_top_k_prob"),
    KEY("expert_weights_norm",              NEUTRAL,  FLAG, .only = "qwen2moe", .alias = "norm_top_k_prob"),
    KEY("expert_weights_norm",              NEUTRAL,  FLAG, .usual = true, .alias = "norm_top_k_prob"),
    KEY("expert_gating_func",               NEUTRAL,  NUMBER, .usual = 2, .only = SIGMOID_ROUTED),
    KEY("expert_gating_func",               NEUTRAL,  NUMBER, .usual = 1), /* softmax */
    KEY("leading_dense_block_count",        HONOURED, COUNT, .only = "glm4moe"),
    KEY("leading_dense_block_count",        NEUTRAL,  NUMBER),
    KEY("moe_latent_size",                  HONOURED, COUNT, .only = "nemotron_h_moe"),
    KEY("moe_latent_size",                  NEUTRAL,  NUMBER),

    KEY("full_attention_interval",          HONOURED, COUNT, .usual = 4, .only = DELTA_NETS),
    KEY("attention.recurrent_layers",       HONOURED, LIST, .only = DELTA_NETS),
    KEY("ssm.inner_size",                   REQUIRED, COUNT, .only = DELTA_NETS " " MAMBAS),
    KEY("ssm.state_size",                   REQUIRED, COUNT, .only = DELTA_NETS " " MAMBAS),
    KEY("ssm.time_step_rank",               REQUIRED, COUNT, .only = DELTA_NETS " " MAMBAS),
    KEY("ssm.group_count",                  REQUIRED, COUNT, .only = DELTA_NETS " " MAMBAS),
    KEY("ssm.conv_kernel",                  NEUTRAL,  NUMBER, .usual = PL_CONVOLUTION_TAPS),

    KEY("attention.shared_kv_layers",       NEUTRAL,  NUMBER),
    KEY("embedding_length_per_layer_input", NEUTRAL,  NUMBER),
    KEY("attention.scale",                  NEUTRAL,  NUMBER),
    KEY("attention.max_alibi_bias",         NEUTRAL,  NUMBER),
    KEY("attention.clamp_kqv",              NEUTRAL,  NUMBER),
    KEY("logit_scale",                      NEUTRAL,  NUMBER, .usual = 1),
    KEY("embedding_scale",                  NEUTRAL,  NUMBER, .usual = 1),
    KEY("residual_scale",                   NEUTRAL,  NUMBER, .usual = 1),
    KEY("classifier.output_labels",         REFUSED,  ANY),

    KEY("vocab_size",                       HARMLESS, ANY), /* the embedding's rows say it */
    KEY("pooling_type",                     HARMLESS, ANY), /* only for embeddings */
    KEY("tensor_data_layout",               HARMLESS, ANY),
    KEY("use_parallel_residual",            HARMLESS, ANY), /* Qwen1.5's files have it, to no effect */
    KEY("vision.*",                         HARMLESS, ANY), /* Ollama keeps a vision tower in the same file */
    KEY("mm.*",                             HARMLESS, ANY),
};

static const row tokenizer_rows[] = {
    KEY("ggml.model",                    REQUIRED, TEXT),
    KEY("ggml.pre",                      HONOURED, TEXT),
    KEY("ggml.tokens",                   REQUIRED, LIST),
    KEY("ggml.token_type",               HONOURED, LIST),
    KEY("ggml.scores",                   HONOURED, LIST),
    KEY("ggml.merges",                   HONOURED, LIST),
    KEY("ggml.bos_token_id",             HONOURED, COUNT),
    KEY("ggml.eos_token_id",             HONOURED, COUNT),
    KEY("ggml.eos_token_ids",            HONOURED, LIST), /* Ollama's */
    KEY("ggml.eot_token_id",             HONOURED, COUNT),
    KEY("ggml.eom_token_id",             HONOURED, COUNT),
    KEY("ggml.unknown_token_id",         HONOURED, COUNT),
    KEY("ggml.padding_token_id",         HONOURED, COUNT),
    KEY("ggml.fim_pre_token_id",         HONOURED, COUNT, .alias = "ggml.prefix_token_id"),
    KEY("ggml.fim_suf_token_id",         HONOURED, COUNT, .alias = "ggml.suffix_token_id"),
    KEY("ggml.fim_mid_token_id",         HONOURED, COUNT, .alias = "ggml.middle_token_id"),
    KEY("ggml.fim_pad_token_id",         HONOURED, COUNT),
    KEY("ggml.fim_rep_token_id",         HONOURED, COUNT),
    KEY("ggml.fim_sep_token_id",         HONOURED, COUNT),
    KEY("ggml.add_bos_token",            HONOURED, FLAG),
    KEY("ggml.add_eos_token",            HONOURED, FLAG),
    KEY("ggml.add_space_prefix",         HONOURED, FLAG),
    KEY("ggml.metaspace.prepend_scheme", HONOURED, TEXT),
    KEY("ggml.normalizer.nfc",           HONOURED, FLAG),
    KEY("chat_template",                 HONOURED, TEXT),
    KEY("chat_template.tool_use",        HONOURED, TEXT),

    KEY("ggml.normalizer.*",             NEUTRAL,  FLAG),
    KEY("ggml.suppress_tokens",          REFUSED,  ANY),

    /* llama.cpp uses these only in other kinds of tokenizer, or not at all. */
    KEY("ggml.*_token_id",               HARMLESS, ANY),
    KEY("ggml.*_token_ids",              HARMLESS, ANY),
    KEY("ggml.add_*_token",              HARMLESS, ANY),
    KEY("ggml.token_type_count",         HARMLESS, ANY),
    KEY("ggml.remove_extra_whitespaces", HARMLESS, ANY),
    KEY("ggml.clean_spaces",             HARMLESS, ANY), /* not in answers, only in its /detokenize */
    KEY("ggml.precompiled_charsmap",     HARMLESS, ANY),
    KEY("ggml.added_tokens",             HARMLESS, ANY),
    KEY("huggingface.json",              HARMLESS, ANY),
    KEY("chat_templates",                HARMLESS, ANY),
    KEY("chat_template.*",               HARMLESS, ANY),
};
/* clang-format on */

const pl_gguf_table pl_gguf_general_keys = {general_rows, PL_COUNT(general_rows),
                                            "remove the key with gguf-new-metadata --remove-metadata"};
const pl_gguf_table pl_gguf_model_keys = {model_rows, PL_COUNT(model_rows),
                                          "serve the model's safetensors, with --quantize if need be"};
const pl_gguf_table pl_gguf_tokenizer_keys = {tokenizer_rows, PL_COUNT(tokenizer_rows),
                                              "name the original model with --tokenizer"};

bool pl_gguf_is_among(const char *word, const char *words) {
    for (size_t length = 0; *words; words += length + strspn(words + length, " ")) {
        length = strcspn(words, " ");
        if (length == strlen(word) && memcmp(words, word, length) == 0) return true;
    }
    return false;
}

static const row *find_row(const pl_gguf_section *s, const char *name) {
    for (const row *r = s->table->rows; r < s->table->rows + s->table->count; r++)
        if ((!r->only || pl_gguf_is_among(s->prefix, r->only)) &&
            (fnmatch(r->name, name, 0) == 0 || (r->alias && strcmp(r->alias, name) == 0)))
            return r;
    return NULL;
}

static json_t *stored(const pl_gguf_section *s, const char *name) {
    char key[320];
    snprintf(key, sizeof key, "%s.%s", s->prefix, name);
    return json_object_get(s->metadata, key);
}

static const row *honoured_row(const pl_gguf_section *s, const char *name) {
    const row *r = find_row(s, name);
    PL_ASSERT(r);
    return r->treatment == REQUIRED || r->treatment == HONOURED ? r : NULL;
}

json_t *pl_gguf_value(const pl_gguf_section *s, const char *name) {
    const row *r = honoured_row(s, name);
    json_t *value = r ? stored(s, r->name) : NULL;
    return r && !value && r->alias ? stored(s, r->alias) : value;
}

double pl_gguf_number(const pl_gguf_section *s, const char *name) {
    const row *r = honoured_row(s, name);
    const json_t *value = pl_gguf_value(s, name);
    if (!value) return r ? r->usual : 0;
    return json_number_value(json_is_array(value) ? json_array_get(value, 0) : value);
}

uint32_t pl_gguf_count(const pl_gguf_section *s, const char *name) {
    return (uint32_t)fmin(fmax(pl_gguf_number(s, name), 0), UINT32_MAX);
}

uint32_t pl_gguf_count_or(const pl_gguf_section *s, const char *name, uint32_t otherwise) {
    return pl_gguf_value(s, name) ? pl_gguf_count(s, name) : otherwise;
}

bool pl_gguf_flag(const pl_gguf_section *s, const char *name) {
    const json_t *value = pl_gguf_value(s, name);
    return value ? json_is_true(value) : find_row(s, name)->usual != 0;
}

bool pl_gguf_honours(const pl_gguf_section *s, const char *name) {
    return honoured_row(s, name);
}

const char *pl_gguf_text(const pl_gguf_section *s, const char *name) {
    const char *text = json_string_value(pl_gguf_value(s, name));
    return text ? text : "";
}

static bool fail_key(const pl_gguf_section *s, const char *name, const char *fault, const char *when,
                     pl_status *st) {
    const json_t *value = stored(s, name);
    char *shown = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(7));
    pl_fail(st, PL_INVALID, "%s.%s is %.80s, %s%s%s; %s", s->prefix, name,
            !value || !shown ? "absent" : shown, fault, *when ? " " : "", when, s->table->remedy);
    free(shown);
    return false;
}

bool pl_gguf_refuse(const pl_gguf_section *s, const char *name, const char *when, pl_status *st) {
    const row *r = find_row(s, name);
    if (r && r->alias && !stored(s, name) && stored(s, r->alias)) name = r->alias;
    return fail_key(s, name, "which is not supported", when, st);
}

static bool is_count(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) >= 0 &&
           json_integer_value(value) <= UINT32_MAX;
}

static bool is_list_of_counts(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!is_count(json_array_get(value, i))) return false;
    return json_array_size(value) > 0;
}

static bool has_type(const json_t *value, value_type type) {
    switch (type) {
    case FLAG: return json_is_boolean(value);
    case COUNT: return is_count(value);
    case NUMBER: return json_is_number(value) && fabs(json_number_value(value)) <= (double)FLT_MAX;
    case TEXT: return json_is_string(value);
    case LIST: return json_is_array(value);
    case PER_LAYER: return is_count(value) || is_list_of_counts(value);
    default: return true;
    }
}

/* To llama.cpp, a number that is 0 has not been set. */
static bool is_neutral(const json_t *value, const row *r) {
    if (r->type == FLAG) return json_is_true(value) == (r->usual != 0);
    return json_number_value(value) == r->usual || json_number_value(value) == 0;
}

static bool check_key(const pl_gguf_section *s, const char *name, const json_t *value, pl_status *st) {
    static const char *const type_names[] = {
        [FLAG] = "true or false", [COUNT] = "a whole number", [NUMBER] = "a finite number",
        [TEXT] = "text",          [LIST] = "a list",          [PER_LAYER] = "a whole number"};
    const row *r = find_row(s, name);
    if (!r) return fail_key(s, name, "but that key is not known, and it may change the answers", "", st);
    if (!has_type(value, r->type)) return fail_key(s, name, "but must be", type_names[r->type], st);
    bool refused = r->treatment == REFUSED || (r->treatment == NEUTRAL && !is_neutral(value, r));
    return !refused || pl_gguf_refuse(s, name, "", st);
}

bool pl_gguf_check(const pl_gguf_section *s, pl_status *st) {
    size_t length = strlen(s->prefix);
    const char *key;
    json_t *value;
    json_object_foreach(s->metadata, key, value) {
        if (strncmp(key, s->prefix, length) == 0 && key[length] == '.' &&
            !check_key(s, key + length + 1, value, st))
            return false;
    }
    for (const row *r = s->table->rows; r < s->table->rows + s->table->count; r++)
        if (r->treatment == REQUIRED && find_row(s, r->name) == r && !pl_gguf_value(s, r->name))
            return pl_fail(st, PL_INVALID, "the key %s.%s is missing; convert the model again", s->prefix,
                           r->name);
    return true;
}

/* Takes the value's reference. */
static bool set_if_absent(json_t *metadata, const char *key, json_t *value) {
    bool ok = json_object_get(metadata, key) || json_object_set(metadata, key, value) == 0;
    json_decref(value);
    return ok;
}

bool pl_gguf_add_assumed_keys(json_t *metadata, pl_status *st) {
    if (!json_object_get(metadata, "gemma3.mm.tokens_per_image") &&
        !json_object_get(metadata, "gemma3.vision.block_count") &&
        !json_object_get(metadata, "gemma3.rope.local.freq_base"))
        return true;
    bool is_long = json_integer_value(json_object_get(metadata, "gemma3.context_length")) >= 131072;
    return (set_if_absent(metadata, "gemma3.attention.layer_norm_rms_epsilon", json_real(1e-6)) &&
            set_if_absent(metadata, "gemma3.rope.global.freq_base", json_real(1e6)) &&
            set_if_absent(metadata, "gemma3.rope.scaling.factor", json_real(is_long ? 8 : 1)) &&
            set_if_absent(metadata, "tokenizer.ggml.add_space_prefix", json_false())) ||
           pl_fail_memory(st);
}
