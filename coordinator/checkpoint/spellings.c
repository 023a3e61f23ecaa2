#include "coordinator/checkpoint/spellings.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GGUF_LAYER_PREFIX "blk."

/* In a pattern, %u stands for an expert. A stacked weight's pattern without one names the whole stack. A list
 * ends with no pattern. */
typedef struct {
    pl_role role;
    const char *pattern;
} spelling;

/* Beside its family's own names, any checkpoint may use these: matrices fused or apart, and the experts as
 * transformers 5 and MLX hold them in memory. */
static const spelling shared_spellings[] = {
    {PL_HEAD, "lm_head"},
    {PL_GATED_QUERY, "self_attn.q_proj"},
    {PL_QUERY, "self_attn.q_proj"},
    {PL_KEY, "self_attn.k_proj"},
    {PL_VALUE, "self_attn.v_proj"},
    {PL_QKV, "self_attn.qkv_proj"},
    /* An fp8 cache's scales, as llm-compressor, early AutoFP8, vLLM and ModelOpt name them. */
    {PL_KEY_SCALE, "self_attn.k_scale"},
    {PL_VALUE_SCALE, "self_attn.v_scale"},
    {PL_KV_SCALE, "self_attn.kv_scale"},
    {PL_KEY_SCALE, "self_attn.attn.k_scale"},
    {PL_VALUE_SCALE, "self_attn.attn.v_scale"},
    {PL_KEY_SCALE, "self_attn.k_proj.k_scale"},
    {PL_VALUE_SCALE, "self_attn.v_proj.v_scale"},
    {PL_KEY_SCALE, "self_attn.qkv_proj.k_scale"},
    {PL_VALUE_SCALE, "self_attn.qkv_proj.v_scale"},
    {PL_KEY_SCALE, "self_attn.k_proj.output_scale"},
    {PL_VALUE_SCALE, "self_attn.v_proj.output_scale"},
    {PL_KEY_SCALE, "mixer.k_proj.k_scale"},
    {PL_VALUE_SCALE, "mixer.v_proj.v_scale"},
    {PL_KEY_SCALE, "mixer.k_scale"},
    {PL_VALUE_SCALE, "mixer.v_scale"},
    /* llm-compressor's, where attention is called as in GPT-2 or ChatGLM. */
    {PL_KEY_SCALE, "attn.k_scale"},
    {PL_VALUE_SCALE, "attn.v_scale"},
    {PL_KEY_SCALE, "self_attention.k_scale"},
    {PL_VALUE_SCALE, "self_attention.v_scale"},
    {PL_GATE, "mlp.gate_proj"},
    {PL_UP, "mlp.up_proj"},
    {PL_GATE_UP, "mlp.gate_up_proj"},
    {PL_SHARED_GATE_UP, "mlp.shared_experts.gate_up_proj"},
    {PL_SHARED_GATE_UP, "mlp.shared_expert.gate_up_proj"},
    {PL_SINKS, "self_attn.sinks"},
    {PL_ROUTER, "mlp.gate"},
    {PL_CHOICE_BIAS, "mlp.e_score_correction_bias"},
    {PL_EXPERT_GATE, "mlp.experts.%u.gate_proj"},
    {PL_EXPERT_UP, "mlp.experts.%u.up_proj"},
    {PL_EXPERT_GATE_UP, "mlp.experts.%u.gate_up_proj"},
    {PL_EXPERT_DOWN, "mlp.experts.%u.down_proj"},
    {PL_EXPERT_GATE, "mlp.experts.%u.w1"},
    {PL_EXPERT_UP, "mlp.experts.%u.w3"},
    {PL_EXPERT_DOWN, "mlp.experts.%u.w2"},
    {PL_EXPERT_GATE, "mlp.experts.gate_proj"},
    {PL_EXPERT_UP, "mlp.experts.up_proj"},
    {PL_EXPERT_GATE_UP, "mlp.experts.gate_up_proj"},
    {PL_EXPERT_DOWN, "mlp.experts.down_proj"},
    {PL_EXPERT_GATE_UP, "block_sparse_moe.experts.gate_up_proj"},
    {PL_EXPERT_DOWN, "block_sparse_moe.experts.down_proj"},
    {PL_EXPERT_GATE, "experts.%u.gate_proj"},
    {PL_EXPERT_UP, "experts.%u.up_proj"},
    {PL_EXPERT_DOWN, "experts.%u.down_proj"},
    {PL_EXPERT_GATE, "moe.experts.%u.gate_proj"},
    {PL_EXPERT_UP, "moe.experts.%u.up_proj"},
    {PL_EXPERT_DOWN, "moe.experts.%u.down_proj"},
    {PL_EXPERT_UP, "mixer.experts.up_proj"},
    {PL_EXPERT_DOWN, "mixer.experts.down_proj"},
    {PL_EXPERT_GATE, "mlp.switch_mlp.gate_proj"},
    {PL_EXPERT_UP, "mlp.switch_mlp.up_proj"},
    {PL_EXPERT_DOWN, "mlp.switch_mlp.down_proj"},
    {PL_EXPERT_GATE, "block_sparse_moe.switch_mlp.gate_proj"},
    {PL_EXPERT_UP, "block_sparse_moe.switch_mlp.up_proj"},
    {PL_EXPERT_DOWN, "block_sparse_moe.switch_mlp.down_proj"},
    {0},
};

/* Of two roles with one name, the first that the layer has is meant. Gate and up together are also called
 * ffn_up, so only the shape tells them from up alone. */
static const spelling gguf_spellings[] = {
    {PL_EMBEDDING, "token_embd"},
    {PL_POSITIONS, "position_embd"},
    {PL_FINAL_NORM, "output_norm"},
    {PL_HEAD, "output"},
    {PL_ATTENTION_NORM, "attn_norm"},
    {PL_QUERY_NORM, "attn_q_norm"},
    {PL_KEY_NORM, "attn_k_norm"},
    {PL_GATED_QUERY, "attn_q"},
    {PL_QUERY, "attn_q"},
    {PL_KEY, "attn_k"},
    {PL_VALUE, "attn_v"},
    {PL_QKV, "attn_qkv"},
    {PL_ATTENTION_OUT, "attn_output"},
    {PL_ATTENTION_POST_NORM, "post_attention_norm"},
    {PL_SINKS, "attn_sinks"},

    {PL_RECURRENT_IN, "ssm_in"},
    {PL_RECURRENT_IN, "attn_qkv"},
    {PL_RECURRENT_GATE, "attn_gate"},
    {PL_STRENGTH, "ssm_beta"},
    {PL_STEP, "ssm_alpha"},
    {PL_STRENGTH_STEP, "ssm_ba"},
    {PL_TAPS, "ssm_conv1d"},
    {PL_TAP_BIAS, "ssm_conv1d.bias"},
    {PL_RATE, "ssm_a"},
    {PL_STEP_BIAS, "ssm_dt.bias"},
    {PL_SKIP, "ssm_d"},
    {PL_RECURRENT_NORM, "ssm_norm"},
    {PL_RECURRENT_OUT, "ssm_out"},

    {PL_MLP_NORM, "ffn_norm"},
    {PL_MLP_NORM, "post_attention_norm"},
    {PL_MLP_NORM, "attn_norm"},
    {PL_GATE, "ffn_gate"},
    {PL_UP, "ffn_up"},
    {PL_GATE_UP, "ffn_up"},
    {PL_DOWN, "ffn_down"},
    {PL_MLP_POST_NORM, "post_ffw_norm"},
    {PL_MLP_BRANCH_NORM, "post_ffw_norm_1"},
    {PL_LAYER_SCALE, "layer_output_scale"},

    {PL_SHARED_GATE, "ffn_gate_shexp"},
    {PL_SHARED_UP, "ffn_up_shexp"},
    {PL_SHARED_DOWN, "ffn_down_shexp"},
    {PL_SHARED_SHARE, "ffn_gate_inp_shexp"},
    {PL_EXPERTS_NORM, "pre_ffw_norm_2"},
    {PL_EXPERTS_BRANCH_NORM, "post_ffw_norm_2"},
    {PL_ROUTER, "ffn_gate_inp"},
    {PL_ROUTER_NORM, "ffn_gate_inp.scale"},
    {PL_CHOICE_BIAS, "exp_probs_b.bias"},
    {PL_EXPERT_SCALES, "ffn_down_exps.scale"},
    {PL_TO_LATENT, "ffn_latent_down"},
    {PL_FROM_LATENT, "ffn_latent_up"},
    {PL_EXPERT_GATE, "ffn_gate_exps"},
    {PL_EXPERT_UP, "ffn_up_exps"},
    {PL_EXPERT_GATE_UP, "ffn_gate_up_exps"},
    {PL_EXPERT_DOWN, "ffn_down_exps"},
    /* Early converters wrote the experts one by one. */
    {PL_EXPERT_GATE, "ffn_gate.%u"},
    {PL_EXPERT_UP, "ffn_up.%u"},
    {PL_EXPERT_DOWN, "ffn_down.%u"},
    {0},
};

/* The remaining lists hold patterns for fnmatch, and end with NULL. */
/* clang-format off */

/* A trainer may wrap any module in one of these, which then shows in the names of all that is inside. */
static const char *const wrappers[] = {
    "_orig_mod",                            /* torch.compile */
    "module",                               /* DistributedDataParallel and DeepSpeed */
    "_fsdp_wrapped_module", "_fpw_module",  /* FSDP */
    "_checkpoint_wrapped_module",           /* activation checkpointing */
    "_forward_module", "_original_module",  /* Lightning */
    "base_layer",                           /* PEFT */
    NULL};

/* These hold the whole language model. Which of them a name starts with, and in what order, depends on the
 * class that saved it and on the version of transformers. PEFT adds base_model, and TRL pretrained_model. */
static const char *const containers[] = {
    "model", "transformer", "backbone", "language_model", "base_model", "pretrained_model", NULL};

/* Modules beside the language model: encoders of images and sound, and heads that score or draft. */
static const char *const other_parts[] = {
    "vision_*", "visual", "audio_*", "multi_modal_projector", "mm_projector", "image_newline",
    "embed_vision", "embed_audio", "speech_*",
    "*_head", "*_heads", "score", "classifier", "mtp", "mtp_*", NULL};
static const char *const gguf_other_parts[] = {"v", "a", "mm", "cls", NULL};

/* GGUF's rotary factors are read with the configuration. */
static const char *const buffers[] = {
    "*_emb.inv_freq", "*_emb.original_inv_freq", "*_emb.cos_cached", "*_emb.sin_cached", "*.attn.bias",
    "*.attn.masked_bias", "causal_mask", "*position_ids", "*._extra_state", "*.attn_rot_embd*",
    "rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight", NULL};

static const char *const draft_marks[] = {"*.nextn.*", "*.eh_proj.*", NULL};

static const char *const adapter_marks[] = {
    "*.lora_*", "*.ia3_l*", "*.modules_to_save.*", "*.original_module.*", "*.token_adapter.*",
    "prompt_encoder.*", NULL};
/* clang-format on */

static bool is_among(const char *text, const char *const *patterns) {
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, text, 0) == 0) return true;
    return false;
}

typedef struct {
    char text[256];
} bare_name;

/* Takes the wrappers out of a name, and the containers off its start. One that is too long becomes empty. */
static bare_name unwrap(const char *name) {
    bare_name bare = {""}, words;
    if ((size_t)snprintf(words.text, sizeof words.text, "%s", name) >= sizeof words.text) return bare;
    char *end = bare.text, *rest = words.text;
    for (const char *word; (word = strsep(&rest, "."));) {
        if (is_among(word, wrappers) || (end == bare.text && is_among(word, containers))) continue;
        if (end != bare.text) *end++ = '.';
        end = stpcpy(end, word);
    }
    return bare;
}

/* These three return what follows their part of the text, or NULL if it does not start with that. */
static const char *skip_text(const char *text, const char *start, size_t length) {
    return text && strncmp(text, start, length) == 0 ? text + length : NULL;
}

static const char *skip_number(const char *text, uint32_t *number) {
    size_t digits = text ? strspn(text, "0123456789") : 0;
    if (digits == 0 || digits > 9) return NULL;
    *number = (uint32_t)strtoul(text, NULL, 10);
    return text + digits;
}

static const char *skip_pattern(const char *text, const char *pattern, uint32_t *number) {
    const char *mark = strstr(pattern, "%u");
    if (mark) {
        text = skip_number(skip_text(text, pattern, (size_t)(mark - pattern)), number);
        pattern = mark + strlen("%u");
    }
    return skip_text(text, pattern, strlen(pattern));
}

/* A module's arrays follow its name after a dot. A bare parameter, such as a stack in transformers, has its
 * values under the name itself, and its other arrays under longer names. */
static const char *suffix_of(const char *tail) {
    static const char *const bare_tails[][2] = {{"", "weight"},
                                                {"_bias", "bias"},
                                                {"_scale", "weight_scale"},
                                                {"_scale_inv", "weight_scale_inv"},
                                                {"_activation_scale", "input_scale"},
                                                {"_blocks", "blocks"},
                                                {"_packed", "weight_packed"},
                                                {"_global_scale", "weight_global_scale"},
                                                {"_input_global_scale", "input_global_scale"},
                                                {"_scales", "scales"},
                                                {"_weight_scale", "weight_scale"},
                                                {"_weight_scale_2", "weight_scale_2"},
                                                {"_input_scale", "input_scale"}};
    for (size_t i = 0; i < PL_COUNT(bare_tails); i++)
        if (strcmp(tail, bare_tails[i][0]) == 0) return bare_tails[i][1];
    return *tail == '.' && !strchr(tail + 1, '.') ? tail + 1 : NULL;
}

static bool find_tensor(const pl_model *m, const pl_name_meaning *n, pl_role role, bool bias, pl_tensor *t) {
    if (n->in_layer) return n->layer < m->layer_count && pl_tensor_find(m, n->layer, role, bias, t);
    return pl_tensor_find(m, PL_EMBEDDING_LAYER, role, bias, t) ||
           pl_tensor_find(m, PL_HEAD_LAYER, role, bias, t);
}

typedef struct {
    const pl_model *model;
    const char *text;      /* what follows the layer's number, if there is one */
    const char *best_tail; /* what the best match so far leaves of it, or NULL */
} name_search;

/* One name may be the start of another, as a router's is of a parameter inside it, so the longest match
 * wins. */
static void try_spelling(name_search *search, spelling s, pl_name_meaning *n) {
    uint32_t expert = 0;
    const char *tail = s.pattern ? skip_pattern(search->text, s.pattern, &expert) : NULL;
    const char *suffix = tail && (!search->best_tail || tail > search->best_tail) ? suffix_of(tail) : NULL;
    pl_tensor t;
    if (!suffix || !find_tensor(search->model, n, s.role, strcmp(suffix, "bias") == 0, &t) ||
        expert >= PL_MAX(t.stack_size, 1U))
        return;
    search->best_tail = tail;
    n->tensor = t;
    n->tensor.expert = expert;
    n->is_whole_stack = t.stack_size > 0 && !strstr(s.pattern, "%u");
    snprintf(n->suffix, sizeof n->suffix, "%s", suffix);
}

static bool match_tensor(const pl_family *family, bool gguf, name_search search, pl_name_meaning *n) {
    for (pl_role role = 0; role < PL_ROLE_COUNT && !gguf; role++)
        try_spelling(&search, (spelling){role, family->names[role]}, n);
    for (const spelling *s = gguf ? gguf_spellings : shared_spellings; s->pattern; s++)
        try_spelling(&search, *s, n);
    return search.best_tail != NULL;
}

static pl_name_kind kind_without_role(bool gguf, const char *name) {
    bare_name module;
    snprintf(module.text, sizeof module.text, "%.*s", (int)strcspn(name, "."), name);
    if (strcmp(module.text, "lm_head") != 0 && is_among(module.text, gguf ? gguf_other_parts : other_parts))
        return PL_OTHER_PART_NAME;
    if (is_among(name, adapter_marks)) return PL_ADAPTER_NAME;
    if (is_among(name, buffers)) return PL_BUFFER_NAME;
    return is_among(name, draft_marks) ? PL_DRAFT_NAME : PL_UNKNOWN_NAME;
}

pl_name_meaning pl_tensor_name_parse(const pl_family *family, const pl_model *model, bool gguf,
                                     const char *name) {
    const bare_name bare = unwrap(name);
    const char *prefix = gguf ? GGUF_LAYER_PREFIX : family->layer_prefix;
    pl_name_meaning n = {0};
    const char *inside =
        skip_text(skip_number(skip_text(bare.text, prefix, strlen(prefix)), &n.layer), ".", 1);
    n.in_layer = inside != NULL;
    const name_search search = {.model = model, .text = inside ? inside : bare.text};
    n.kind = match_tensor(family, gguf, search, &n) ? PL_WEIGHT_NAME : kind_without_role(gguf, bare.text);
    return n;
}

static const char *usual_pattern(const pl_family *family, bool gguf, pl_role role) {
    if (!gguf && family->names[role]) return family->names[role];
    const spelling *s = gguf ? gguf_spellings : shared_spellings;
    while (s->pattern && s->role != role) s++;
    PL_ASSERT(s->pattern);
    return s->pattern;
}

/* Whether the pattern is the whole name, with no ".weight" after it. */
static bool is_bare(bool gguf, pl_role role) {
    switch (role) {
    case PL_RATE:
    case PL_STEP_BIAS:
    case PL_SKIP:
    case PL_TAP_BIAS:
    case PL_CHOICE_BIAS:
    case PL_ROUTER_NORM:
    case PL_EXPERT_SCALES: return true;
    case PL_SINKS:
    case PL_LAYER_SCALE: return !gguf;
    default: return false;
    }
}

pl_usual_name pl_tensor_usual_name(const pl_family *family, bool gguf, const pl_tensor *t) {
    char layer[40] = "", stem[56];
    if (!pl_is_outer_layer(t->layer))
        snprintf(layer, sizeof layer, "%s%u.", gguf ? GGUF_LAYER_PREFIX : family->layer_prefix, t->layer);
    snprintf(stem, sizeof stem, usual_pattern(family, gguf, t->role), t->expert);
    bool prefixed = !gguf && (t->role != PL_HEAD || family->head_is_prefixed);
    pl_usual_name name;
    const char *suffix = t->bias ? ".bias" : ".weight";
    snprintf(name.text, sizeof name.text, "%s%s%s%s", prefixed ? family->prefix : "", layer, stem,
             is_bare(gguf, t->role) ? "" : suffix);
    return name;
}
