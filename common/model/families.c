/* families.c: the table of model families. docs/contributing.md says how to add a row. */
#include "common/model/family.h"

/* What most families have from Llama. */
/* clang-format off */
#define RMS_GATED(epsilon) .norm = PL_RMS_NORM, .norm_epsilon = (epsilon), .gated_mlp = true
#define ROPE(base, share) .rope = {.kind = PL_ROPE_PLAIN, .theta = (base), .partial_rotary_factor = (share)}
#define SHAPE_KEYS                                                                                           \
    .layers = "num_hidden_layers", .hidden = "hidden_size", .heads = "num_attention_heads",                  \
    .vocab = "vocab_size", .max_positions = "max_position_embeddings", .kv_heads = "num_key_value_heads",    \
    .head_size = "head_dim"
#define RMS_KEYS SHAPE_KEYS, .norm_epsilon = "rms_norm_eps", .activation = "hidden_act"
#define LLAMA_KEYS RMS_KEYS, .mlp_width = "intermediate_size"

#define OUTER_NAMES [PL_EMBEDDING] = "embed_tokens", [PL_FINAL_NORM] = "norm", [PL_HEAD] = "lm_head"
#define NORM_NAMES [PL_ATTENTION_NORM] = "input_layernorm", [PL_MLP_NORM] = "post_attention_layernorm"
#define QKV_NAMES [PL_QUERY] = "self_attn.q_proj", [PL_KEY] = "self_attn.k_proj", [PL_VALUE] = "self_attn.v_proj"
#define ATTENTION_NAMES QKV_NAMES, [PL_ATTENTION_OUT] = "self_attn.o_proj"
#define HEAD_NORM_NAMES [PL_QUERY_NORM] = "self_attn.q_norm", [PL_KEY_NORM] = "self_attn.k_norm"
#define MLP_NAMES [PL_GATE] = "mlp.gate_proj", [PL_UP] = "mlp.up_proj", [PL_DOWN] = "mlp.down_proj"
#define FUSED_MLP_NAMES [PL_GATE_UP] = "mlp.gate_up_proj", [PL_DOWN] = "mlp.down_proj"
#define EXPERT_NAMES                                                                                         \
    [PL_EXPERT_GATE] = "mlp.experts.%u.gate_proj", [PL_EXPERT_UP] = "mlp.experts.%u.up_proj",                \
    [PL_EXPERT_DOWN] = "mlp.experts.%u.down_proj"
#define LLAMA_NAMES OUTER_NAMES, NORM_NAMES, ATTENTION_NAMES, MLP_NAMES
#define LLAMA_PATHS .prefix = "model.", .layer_prefix = "layers."

#define GLM_DEFAULTS                                                                                         \
    RMS_GATED(1.5625e-7F), .max_positions = 131072, .kv_heads = 2, .head_size = 128, .qkv_bias = true,       \
    .rope = {.kind = PL_ROPE_PLAIN, .theta = 10000, .partial_rotary_factor = 0.5, .adjacent = true}
#define PARTIAL_ROTARY_KEY .rotary_share = "partial_rotary_factor"
#define QWEN_WINDOW_KEYS .window = "sliding_window", .window_switch = "use_sliding_window"

#define GEMMA_DEFAULTS                                                                                       \
    RMS_GATED(1e-6F), .activation = PL_GELU_TANH, .heads = 8, .kv_heads = 4, .head_size = 256,               \
    .attention_scale = 1.0F / 16, .window = 4096, .tied_head = true, .post_norms = true, .gain_offset = 1,   \
    .scales_embedding = true
#define GEMMA_KEYS                                                                                           \
    SHAPE_KEYS, .mlp_width = "intermediate_size", .norm_epsilon = "rms_norm_eps",                            \
    .activation = "hidden_activation", .qkv_bias = "attention_bias", .out_bias = "attention_bias",           \
    .window = "sliding_window", .score_divisor = "query_pre_attn_scalar", .logit_cap = "final_logit_softcapping"
#define GEMMA_NAMES                                                                                          \
    OUTER_NAMES, ATTENTION_NAMES, MLP_NAMES, [PL_ATTENTION_NORM] = "input_layernorm",                        \
    [PL_ATTENTION_POST_NORM] = "post_attention_layernorm", [PL_MLP_NORM] = "pre_feedforward_layernorm",      \
    [PL_MLP_POST_NORM] = "post_feedforward_layernorm"
/* A saved "text_config" leaves out whatever has its default, even the shape. */
#define GEMMA3                                                                                               \
    .defaults = {GEMMA_DEFAULTS, ROPE(1e6, 1), .window_theta = 10000, .vocab = 262208,                       \
                 .layers = 26, .hidden = 2304, .mlp_width = 9216, .max_positions = 131072,                   \
                 .head_norms = true},                                                                        \
    .window_period = 6, .overflows_float16 = true,                                                           \
    .keys = {GEMMA_KEYS, .window_period = "sliding_window_pattern", .window_theta = "rope_local_base_freq"}, \
    .unset_keys = {"attn_logit_softcapping", "use_bidirectional_attention"},                                 \
    .names = {GEMMA_NAMES, HEAD_NORM_NAMES}, .layer_prefix = "layers."

const pl_family pl_families[] = {
    {
        .architectures = {"LlamaForCausalLM"}, .model_type = "llama",
        .gguf_architecture = "llama", .gguf_adjacent_rope = true,
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 2048},
        .keys = {LLAMA_KEYS, .qkv_bias = "attention_bias", .out_bias = "attention_bias", .mlp_bias = "mlp_bias"},
        .unset_keys = {"rope_interleaved"},
        .names = {LLAMA_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"MistralForCausalLM"}, .model_type = "mistral",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 131072, .kv_heads = 8, .window = 4096},
        .keys = {LLAMA_KEYS, .window = "sliding_window"},
        .names = {LLAMA_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"MixtralForCausalLM"}, .model_type = "mixtral",
        .gguf_architecture = "llama", .gguf_adjacent_rope = true,
        .defaults = {RMS_GATED(1e-5F), ROPE(1e6, 1), .max_positions = 131072, .kv_heads = 8, .experts = 8,
                     .experts_used = 2, .routing = {.renormalises = true}},
        .keys = {RMS_KEYS, .window = "sliding_window", .experts = "num_local_experts",
                 .experts_used = "num_experts_per_tok", .expert_width = "intermediate_size"},
        .aliases = {{"num_experts", "num_local_experts"}},
        .names = {OUTER_NAMES, NORM_NAMES, ATTENTION_NAMES, [PL_ROUTER] = "block_sparse_moe.gate",
                  [PL_EXPERT_GATE] = "block_sparse_moe.experts.%u.w1",
                  [PL_EXPERT_UP] = "block_sparse_moe.experts.%u.w3",
                  [PL_EXPERT_DOWN] = "block_sparse_moe.experts.%u.w2"}, LLAMA_PATHS,
    },
    {
        .architectures = {"Qwen2ForCausalLM"}, .model_type = "qwen2", .gguf_architecture = "qwen2",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 32768, .window = 4096, .qkv_bias = true},
        .first_windowed = 28,
        .keys = {LLAMA_KEYS, QWEN_WINDOW_KEYS, .first_windowed = "max_window_layers"},
        .names = {LLAMA_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"Qwen3ForCausalLM"}, .model_type = "qwen3", .gguf_architecture = "qwen3",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 32768, .head_size = 128, .window = 4096,
                     .head_norms = true},
        .first_windowed = 28,
        .keys = {LLAMA_KEYS, QWEN_WINDOW_KEYS, .first_windowed = "max_window_layers",
                 .qkv_bias = "attention_bias", .out_bias = "attention_bias"},
        .names = {LLAMA_NAMES, HEAD_NORM_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"Qwen3MoeForCausalLM", "Qwen3MoeModel"}, .model_type = "qwen3_moe",
        .gguf_architecture = "qwen3moe",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 32768, .kv_heads = 4, .window = 4096,
                     .head_norms = true, .experts = 128, .experts_used = 8},
        .keys = {RMS_KEYS, QWEN_WINDOW_KEYS, .qkv_bias = "attention_bias", .out_bias = "attention_bias",
                 .experts = "num_experts", .experts_used = "num_experts_per_tok",
                 .expert_width = "moe_intermediate_size", .renormalises = "norm_topk_prob"},
        .aliases = {{"num_local_experts", "num_experts"}},
        .unset_keys = {"mlp_only_layers"}, .unit_keys = {"decoder_sparse_step"},
        .names = {OUTER_NAMES, NORM_NAMES, ATTENTION_NAMES, HEAD_NORM_NAMES, EXPERT_NAMES, [PL_ROUTER] = "mlp.gate"},
        LLAMA_PATHS,
    },
    {
        .architectures = {"PhiForCausalLM"}, .model_type = "phi", .gguf_architecture = "phi2",
        .defaults = {.norm = PL_LAYER_NORM, .norm_epsilon = 1e-5F, .activation = PL_GELU_TANH, ROPE(10000, 0.5),
                     .max_positions = 2048, .parallel_block = true, .qkv_bias = true, .out_bias = true,
                     .mlp_bias = true, .head_bias = true},
        .keys = {SHAPE_KEYS, .mlp_width = "intermediate_size", .norm_epsilon = "layer_norm_eps",
                 .activation = "hidden_act", PARTIAL_ROTARY_KEY},
        .unset_keys = {"qk_layernorm"},
        .names = {[PL_EMBEDDING] = "embed_tokens", [PL_FINAL_NORM] = "final_layernorm", [PL_HEAD] = "lm_head",
                  [PL_ATTENTION_NORM] = "input_layernorm", QKV_NAMES, [PL_ATTENTION_OUT] = "self_attn.dense",
                  [PL_UP] = "mlp.fc1", [PL_DOWN] = "mlp.fc2"}, LLAMA_PATHS,
    },
    {
        .architectures = {"Phi3ForCausalLM"}, .model_type = "phi3", .gguf_architecture = "phi3",
        .defaults = {RMS_GATED(1e-5F), ROPE(10000, 1), .max_positions = 4096}, .original_positions = 4096,
        .keys = {LLAMA_KEYS, .window = "sliding_window", PARTIAL_ROTARY_KEY},
        .names = {OUTER_NAMES, NORM_NAMES, [PL_QKV] = "self_attn.qkv_proj", [PL_ATTENTION_OUT] = "self_attn.o_proj",
                  FUSED_MLP_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"ChatGLMModel", "ChatGLMForConditionalGeneration"}, .model_type = "chatglm",
        .custom_code = "chatglm",
        .defaults = {RMS_GATED(1e-5F), .rope = {.kind = PL_ROPE_PLAIN, .theta = 10000, .partial_rotary_factor = 0.5, .adjacent = true}},
        .keys = {.layers = "num_layers", .hidden = "hidden_size", .heads = "num_attention_heads",
                 .vocab = "padded_vocab_size", .max_positions = "seq_length", .kv_heads = "multi_query_group_num",
                 .head_size = "kv_channels", .mlp_width = "ffn_hidden_size", .norm_epsilon = "layernorm_epsilon",
                 .qkv_bias = "add_qkv_bias", .theta_ratio = "rope_ratio"},
        .required_key = "multi_query_attention", .unit_keys = {"rmsnorm", "post_layer_norm"},
        .unset_keys = {"add_bias_linear", "apply_residual_connection_post_layernorm", "pre_seq_len", "quantization_bit"},
        .names = {[PL_EMBEDDING] = "embedding.word_embeddings", [PL_FINAL_NORM] = "encoder.final_layernorm",
                  [PL_HEAD] = "output_layer", NORM_NAMES, [PL_QKV] = "self_attention.query_key_value",
                  [PL_ATTENTION_OUT] = "self_attention.dense", [PL_GATE_UP] = "mlp.dense_h_to_4h",
                  [PL_DOWN] = "mlp.dense_4h_to_h"},
        .prefix = "transformer.", .layer_prefix = "encoder.layers.", .head_is_prefixed = true,
    },
    {
        .architectures = {"GlmForCausalLM"}, .model_type = "glm",
        .defaults = {GLM_DEFAULTS},
        .keys = {LLAMA_KEYS, .qkv_bias = "attention_bias", PARTIAL_ROTARY_KEY},
        .names = {OUTER_NAMES, NORM_NAMES, ATTENTION_NAMES, FUSED_MLP_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"Glm4ForCausalLM"}, .model_type = "glm4", .gguf_architecture = "glm4",
        .defaults = {GLM_DEFAULTS, .post_norms = true}, .overflows_float16 = true,
        .keys = {LLAMA_KEYS, .qkv_bias = "attention_bias", PARTIAL_ROTARY_KEY},
        .names = {OUTER_NAMES, NORM_NAMES, ATTENTION_NAMES, FUSED_MLP_NAMES,
                  [PL_ATTENTION_POST_NORM] = "post_self_attn_layernorm", [PL_MLP_POST_NORM] = "post_mlp_layernorm"},
        LLAMA_PATHS,
    },
    {
        .architectures = {"XverseMoeForCausalLM", "XverseForCausalLM"}, .model_type = "xverse",
        .custom_code = "xverse", .distinguishing_key = "num_experts",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 8192,
                     .routing = {.renormalises = true, .epsilon = 1e-6F}},
        .keys = {RMS_KEYS, .experts = "num_experts", .experts_used = "moe_top_k", .expert_width = "intermediate_size",
                 .shared_experts = "num_shared_experts"},
        .names = {OUTER_NAMES, NORM_NAMES, ATTENTION_NAMES, EXPERT_NAMES, [PL_ROUTER] = "mlp.router",
                  [PL_SHARED_GATE] = "mlp.shared_experts.gate_proj", [PL_SHARED_UP] = "mlp.shared_experts.up_proj",
                  [PL_SHARED_DOWN] = "mlp.shared_experts.down_proj"}, LLAMA_PATHS,
    },
    {
        .architectures = {"XverseForCausalLM"}, .model_type = "xverse", .custom_code = "xverse",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 8192},
        .keys = {LLAMA_KEYS},
        .names = {LLAMA_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"Gemma2ForCausalLM"}, .model_type = "gemma2", .gguf_architecture = "gemma2",
        .defaults = {GEMMA_DEFAULTS, ROPE(10000, 1), .max_positions = 8192, .score_cap = 50, .logit_cap = 30},
        .window_period = 2, .overflows_float16 = true,
        .keys = {GEMMA_KEYS, .score_cap = "attn_logit_softcapping"},
        .unset_keys = {"use_bidirectional_attention"},
        .names = {GEMMA_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"Gemma3ForCausalLM", "Gemma3TextModel"}, .model_type = "gemma3_text", .gguf_architecture = "gemma3",
        GEMMA3, .prefix = "model.",
    },
    {
        .architectures = {"Gemma3ForConditionalGeneration"}, .model_type = "gemma3", .section = "text_config",
        GEMMA3, .prefix = "language_model.model.",
    },
    {
        .architectures = {"GPT2LMHeadModel"}, .model_type = "gpt2", .gguf_architecture = "gpt2",
        .defaults = {.norm = PL_LAYER_NORM, .norm_epsilon = 1e-5F, .activation = PL_GELU_TANH, .max_positions = 1024,
                     .learned_positions = true, .tied_head = true, .qkv_bias = true, .out_bias = true, .mlp_bias = true},
        .mlp_ratio = 4,
        .keys = {.layers = "n_layer", .hidden = "n_embd", .heads = "n_head", .vocab = "vocab_size",
                 .max_positions = "n_positions", .mlp_width = "n_inner", .norm_epsilon = "layer_norm_epsilon",
                 .activation = "activation_function"},
        .aliases = {{"num_hidden_layers", "n_layer"}, {"hidden_size", "n_embd"}, {"num_attention_heads", "n_head"},
                    {"max_position_embeddings", "n_positions"}},
        .unit_keys = {"scale_attn_weights"}, .unset_keys = {"scale_attn_by_inverse_layer_idx", "add_cross_attention"},
        .names = {[PL_EMBEDDING] = "wte", [PL_POSITIONS] = "wpe", [PL_FINAL_NORM] = "ln_f", [PL_HEAD] = "lm_head",
                  [PL_ATTENTION_NORM] = "ln_1", [PL_QKV] = "attn.c_attn", [PL_ATTENTION_OUT] = "attn.c_proj",
                  [PL_MLP_NORM] = "ln_2", [PL_UP] = "mlp.c_fc", [PL_DOWN] = "mlp.c_proj"},
        .prefix = "transformer.", .layer_prefix = "h.", .transposed = true,
    },
};
/* clang-format on */

const size_t pl_family_count = PL_COUNT(pl_families);
