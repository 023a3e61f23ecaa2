#include "common/model/family.h"

#include <stdio.h>

const pl_family pl_families[] = {
    {
        .architecture = "LlamaForCausalLM",
        .model_type = "llama",
        .gguf_architecture = "llama",
        .gguf_adjacent_rope = true,
        .defaults = {.max_positions = 2048,
                     .norm = PL_RMS_NORM,
                     .norm_epsilon = 1e-6F,
                     .activation = PL_SILU,
                     .rope = {.kind = PL_ROPE_PLAIN, .theta = 10000},
                     .gated_mlp = true},
        .keys = {.layers = "num_hidden_layers",
                 .hidden = "hidden_size",
                 .heads = "num_attention_heads",
                 .vocab = "vocab_size",
                 .max_positions = "max_position_embeddings",
                 .kv_heads = "num_key_value_heads",
                 .head_size = "head_dim",
                 .mlp_width = "intermediate_size",
                 .norm_epsilon = "rms_norm_eps",
                 .activation = "hidden_act",
                 .attention_bias = "attention_bias",
                 .mlp_bias = "mlp_bias"},
        .fixed_keys = {{"rope_interleaved", false}},
        .prefix = "model.",
        .names = {[PL_EMBEDDING] = "embed_tokens",
                  [PL_FINAL_NORM] = "norm",
                  [PL_HEAD] = "lm_head",
                  [PL_ATTENTION_NORM] = "layers.%u.input_layernorm",
                  [PL_QUERY] = "layers.%u.self_attn.q_proj",
                  [PL_KEY] = "layers.%u.self_attn.k_proj",
                  [PL_VALUE] = "layers.%u.self_attn.v_proj",
                  [PL_ATTENTION_OUT] = "layers.%u.self_attn.o_proj",
                  [PL_MLP_NORM] = "layers.%u.post_attention_layernorm",
                  [PL_GATE] = "layers.%u.mlp.gate_proj",
                  [PL_UP] = "layers.%u.mlp.up_proj",
                  [PL_DOWN] = "layers.%u.mlp.down_proj"},
    },
    {
        .architecture = "GPT2LMHeadModel",
        .model_type = "gpt2",
        .gguf_architecture = "gpt2",
        .defaults = {.max_positions = 1024,
                     .norm = PL_LAYER_NORM,
                     .norm_epsilon = 1e-5F,
                     .activation = PL_GELU_TANH,
                     .learned_positions = true,
                     .tied_head = true,
                     .qkv_bias = true,
                     .out_bias = true,
                     .mlp_bias = true},
        .mlp_ratio = 4,
        .keys = {.layers = "n_layer",
                 .hidden = "n_embd",
                 .heads = "n_head",
                 .vocab = "vocab_size",
                 .max_positions = "n_positions",
                 .mlp_width = "n_inner",
                 .norm_epsilon = "layer_norm_epsilon",
                 .activation = "activation_function"},
        .fixed_keys = {{"scale_attn_weights", true},
                       {"scale_attn_by_inverse_layer_idx", false},
                       {"add_cross_attention", false}},
        .prefix = "transformer.",
        .names = {[PL_EMBEDDING] = "wte",
                  [PL_POSITIONS] = "wpe",
                  [PL_FINAL_NORM] = "ln_f",
                  [PL_HEAD] = "lm_head",
                  [PL_ATTENTION_NORM] = "h.%u.ln_1",
                  [PL_QKV] = "h.%u.attn.c_attn",
                  [PL_ATTENTION_OUT] = "h.%u.attn.c_proj",
                  [PL_MLP_NORM] = "h.%u.ln_2",
                  [PL_UP] = "h.%u.mlp.c_fc",
                  [PL_DOWN] = "h.%u.mlp.c_proj"},
        .transposed = true,
    },
};

const size_t pl_family_count = PL_COUNT(pl_families);

bool pl_tensor_next(pl_tensor_walk *w) {
    while (w->cursor < w->model->layers * PL_ROLE_COUNT * 2) {
        uint32_t at = w->cursor++;
        bool bias = at % 2 != 0;
        pl_role role = (pl_role)(at / 2 % PL_ROLE_COUNT);
        uint32_t layer = at / 2 / PL_ROLE_COUNT;
        bool in_layer = role >= PL_ATTENTION_NORM;
        if (!w->family->names[role] || (layer > 0 && !in_layer)) continue;
        if (!pl_model_tensor(w->model, role, bias, &w->tensor)) continue;

        w->tensor.layer = layer;
        w->tensor.transposed = w->family->transposed && in_layer && !w->tensor.vector;
        char stem[80];
        snprintf(stem, sizeof stem, w->family->names[role], layer);
        snprintf(w->name, sizeof w->name, "%s%s.%s", role == PL_HEAD ? "" : w->family->prefix, stem,
                 bias ? "bias" : "weight");
        return true;
    }
    return false;
}
