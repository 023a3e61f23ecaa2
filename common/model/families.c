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
#define GEMMA4(positions, window_tokens)                                                                     \
    .defaults = {RMS_GATED(1e-6F), .activation = PL_GELU_TANH, ROPE(1e6, 1), .window_theta = 10000,          \
                 .vocab = 262144, .layers = 30, .hidden = 2304, .mlp_width = 9216, .heads = 8,               \
                 .kv_heads = 4, .head_size = 256, .max_positions = (positions), .window = (window_tokens),   \
                 .attention_scale = 1, .tied_head = true, .scales_embedding = true, .post_norms = true,      \
                 .head_norms = true, .norms_values = true, .layer_scales = true,                             \
                 .experts_beside_mlp = true, .routing = {.renormalises = true}},                             \
    .window_period = 6, .last_is_full = true, .full_head_size = 512, .overflows_float16 = true,              \
    .default_rope = "{\"full_attention\": {\"rope_type\": \"proportional\", \"partial_rotary_factor\": 0.25}}", \
    .keys = {SHAPE_KEYS, .mlp_width = "intermediate_size", .norm_epsilon = "rms_norm_eps",                   \
             .activation = "hidden_activation", .qkv_bias = "attention_bias", .out_bias = "attention_bias",  \
             .window = "sliding_window", .logit_cap = "final_logit_softcapping", PARTIAL_ROTARY_KEY,         \
             .window_theta = "rope_local_base_freq", .keys_are_values = "attention_k_eq_v",                  \
             .full_head_size = "global_head_dim", .full_kv_heads = "num_global_key_value_heads",             \
             .experts_switch = "enable_moe_block", .experts = "num_experts", .experts_used = "top_k_experts", \
             .expert_width = "moe_intermediate_size"},                                                       \
    .aliases = {{"expert_intermediate_size", "moe_intermediate_size"}},                                      \
    .unset_keys = {"num_kv_shared_layers", "hidden_size_per_layer_input"},                                   \
    .fixed_keys = {{"use_bidirectional_attention", "\"vision\""}},                                           \
    .names = {GEMMA_NAMES, HEAD_NORM_NAMES, [PL_LAYER_SCALE] = "layer_scalar",                               \
              [PL_MLP_BRANCH_NORM] = "post_feedforward_layernorm_1",                                         \
              [PL_EXPERTS_NORM] = "pre_feedforward_layernorm_2",                                             \
              [PL_EXPERTS_BRANCH_NORM] = "post_feedforward_layernorm_2", [PL_ROUTER] = "router.proj",        \
              [PL_ROUTER_NORM] = "router.scale", [PL_EXPERT_SCALES] = "router.per_expert_scale",             \
              [PL_EXPERT_GATE_UP] = "experts.gate_up_proj", [PL_EXPERT_DOWN] = "experts.down_proj"},         \
    .layer_prefix = "layers."

#define MISTRAL_KEYS LLAMA_KEYS, .window = "sliding_window"
#define MISTRAL                                                                                              \
    .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 131072, .kv_heads = 8, .window = 4096},  \
    .keys = {MISTRAL_KEYS}, .names = {LLAMA_NAMES}, .layer_prefix = "layers."
#define MINISTRAL3(tied)                                                                                     \
    .defaults = {RMS_GATED(1e-5F), ROPE(1e6, 1), .max_positions = 262144, .kv_heads = 8, .head_size = 128,   \
                 .tied_head = (tied)},                                                                       \
    .default_rope = "{\"rope_type\": \"yarn\", \"factor\": 16, \"original_max_position_embeddings\": 16384," \
                    " \"mscale\": 1, \"mscale_all_dim\": 1, \"llama_4_scaling_beta\": 0.1}",                 \
    .keys = {MISTRAL_KEYS, .query_growth = "llama_4_scaling_beta"}, .names = {LLAMA_NAMES},                  \
    .layer_prefix = "layers."

#define QWEN_EXPERT_KEYS                                                                                     \
    .experts = "num_experts", .experts_used = "num_experts_per_tok", .expert_width = "moe_intermediate_size"
#define QWEN_ROUTED_LAYER_KEYS                                                                               \
    .renormalises = "norm_topk_prob", .routed_period = "decoder_sparse_step", .dense_layers = "mlp_only_layers"
#define QWEN_SHARED_KEY .shared_width = "shared_expert_intermediate_size"
#define QWEN_SHARED_NAMES                                                                                    \
    [PL_ROUTER] = "mlp.gate", [PL_SHARED_SHARE] = "mlp.shared_expert_gate",                                  \
    [PL_SHARED_GATE] = "mlp.shared_expert.gate_proj", [PL_SHARED_UP] = "mlp.shared_expert.up_proj",          \
    [PL_SHARED_DOWN] = "mlp.shared_expert.down_proj"

/* Qwen3-Next, and Qwen 3.5 and later. */
#define DELTA_DEFAULTS(interleaved)                                                                          \
    RMS_GATED(1e-6F), ROPE(10000, 0.25), .max_positions = 32768, .head_size = 256, .gain_offset = 1,         \
    .head_norms = true, .output_gate = true,                                                                 \
    .recurrent = {.rule = PL_DELTA_RULE, .heads = 32, .groups = 16, .key_size = 128, .value_size = 128,      \
                  .interleaved_gates = (interleaved), .interleaved_steps = (interleaved)}
#define DELTA_EXPERT_DEFAULTS                                                                                \
    .kv_heads = 2, .expert_width = 512, .shared_experts_width = 512, .gates_shared = true,                   \
    .routing = {.renormalises = true}
#define DELTA_KEYS                                                                                           \
    RMS_KEYS, PARTIAL_ROTARY_KEY, .qkv_bias = "attention_bias", .out_bias = "attention_bias",                \
    .attention_period = "full_attention_interval", .recurrent_heads = "linear_num_value_heads",              \
    .recurrent_groups = "linear_num_key_heads", .recurrent_key_size = "linear_key_head_dim",                 \
    .recurrent_value_size = "linear_value_head_dim"
#define DELTA_SETTINGS                                                                                       \
    .attention_period = 4, .layer_prefix = "layers.",                                                        \
    .aliases = {{"num_local_experts", "num_experts"}}, .unit_keys = {"attn_output_gate"},                    \
    .fixed_keys = {{"linear_conv_kernel_dim", "4"}, {"hidden_act", "\"silu\""}, {"output_gate_type", "\"swish\""}}
#define DELTA_NAMES                                                                                          \
    OUTER_NAMES, NORM_NAMES, HEAD_NORM_NAMES, MLP_NAMES, [PL_GATED_QUERY] = "self_attn.q_proj",              \
    [PL_KEY] = "self_attn.k_proj", [PL_VALUE] = "self_attn.v_proj", [PL_ATTENTION_OUT] = "self_attn.o_proj", \
    [PL_TAPS] = "linear_attn.conv1d", [PL_RATE] = "linear_attn.A_log", [PL_STEP_BIAS] = "linear_attn.dt_bias", \
    [PL_RECURRENT_NORM] = "linear_attn.norm", [PL_RECURRENT_OUT] = "linear_attn.out_proj"
#define QWEN3_5_NAMES                                                                                        \
    DELTA_NAMES, [PL_RECURRENT_IN] = "linear_attn.in_proj_qkv", [PL_RECURRENT_GATE] = "linear_attn.in_proj_z", \
    [PL_STRENGTH] = "linear_attn.in_proj_b", [PL_STEP] = "linear_attn.in_proj_a"
#define QWEN3_5                                                                                              \
    .defaults = {DELTA_DEFAULTS(false), .kv_heads = 4}, DELTA_SETTINGS,                                      \
    .keys = {DELTA_KEYS, .mlp_width = "intermediate_size"}, .names = {QWEN3_5_NAMES}
#define QWEN3_5_MOE                                                                                          \
    .defaults = {DELTA_DEFAULTS(false), DELTA_EXPERT_DEFAULTS, .experts = 256, .experts_used = 8},           \
    DELTA_SETTINGS, .keys = {DELTA_KEYS, QWEN_EXPERT_KEYS, QWEN_SHARED_KEY}, .unset_keys = {"mlp_only_layers"}, \
    .names = {QWEN3_5_NAMES, QWEN_SHARED_NAMES, [PL_EXPERT_GATE_UP] = "mlp.experts.gate_up_proj",            \
              [PL_EXPERT_DOWN] = "mlp.experts.down_proj"}

/* The routing of DeepSeek V3, which many later families took up. */
#define SIGMOID_ROUTING .choice_bias = true, .routing = {.sigmoid = true, .renormalises = true, .epsilon = 1e-20F}
#define SIGMOID_ROUTING_KEYS                                                                                 \
    .experts = "n_routed_experts", .experts_used = "num_experts_per_tok",                                    \
    .expert_width = "moe_intermediate_size", .renormalises = "norm_topk_prob",                               \
    .routing_factor = "routed_scaling_factor", .routing_groups = "n_group", .routing_groups_used = "topk_group"
#define SIGMOID_ROUTER_NAMES [PL_ROUTER] = "mlp.gate", [PL_CHOICE_BIAS] = "mlp.gate.e_score_correction_bias"
#define SIGMOID_ROUTER_SETTINGS {"scoring_func", "\"sigmoid\""}, {"topk_method", "\"noaux_tc\""}
#define SHARED_EXPERT_NAMES                                                                                  \
    [PL_SHARED_GATE] = "mlp.shared_experts.gate_proj", [PL_SHARED_UP] = "mlp.shared_experts.up_proj",        \
    [PL_SHARED_DOWN] = "mlp.shared_experts.down_proj"
#define MIXTRAL_EXPERT_NAMES                                                                                 \
    [PL_ROUTER] = "block_sparse_moe.gate", [PL_EXPERT_GATE] = "block_sparse_moe.experts.%u.w1",              \
    [PL_EXPERT_UP] = "block_sparse_moe.experts.%u.w3", [PL_EXPERT_DOWN] = "block_sparse_moe.experts.%u.w2"
#define MIXTRAL_EXPERT_KEYS                                                                                  \
    .experts = "num_local_experts", .experts_used = "num_experts_per_tok", .expert_width = "intermediate_size"

#define GLM4_MOE(positions, bias)                                                                            \
    .defaults = {RMS_GATED(1e-5F), ROPE(10000, 0.5), .max_positions = (positions), .kv_heads = 8,            \
                 .qkv_bias = (bias), .experts = 128, .experts_used = 8, SIGMOID_ROUTING},                    \
    .first_routed = 1, .shared_experts = 1,                                                                  \
    .keys = {LLAMA_KEYS, SIGMOID_ROUTING_KEYS, PARTIAL_ROTARY_KEY, .qkv_bias = "attention_bias",             \
             .head_norms = "use_qk_norm", .shared_experts = "n_shared_experts",                              \
             .first_routed = "first_k_dense_replace"},                                                       \
    .aliases = {{"num_local_experts", "n_routed_experts"}}, .fixed_keys = {SIGMOID_ROUTER_SETTINGS},         \
    .names = {LLAMA_NAMES, HEAD_NORM_NAMES, EXPERT_NAMES, SIGMOID_ROUTER_NAMES, SHARED_EXPERT_NAMES},        \
    .layer_prefix = "layers."

#define MIMO                                                                                                 \
    .defaults = {RMS_GATED(1e-5F), ROPE(5e6, 0.334), .window_theta = 10000, .max_positions = 131072,         \
                 .kv_heads = 4, .head_size = 192, .value_size = 128, .value_scale = 0.707F, .window = 129,   \
                 .window_sinks = true, .experts = 256, .experts_used = 8, SIGMOID_ROUTING},                  \
    .window_period = 6, .first_is_full = true, .first_routed = 1, .window_kv_ratio = 2, .chunks_qkv = true,  \
    .keys = {SHAPE_KEYS, SIGMOID_ROUTING_KEYS, PARTIAL_ROTARY_KEY, .qkv_bias = "attention_bias",             \
             .mlp_width = "intermediate_size", .norm_epsilon = "layernorm_epsilon", .activation = "hidden_act",\
             .window = "sliding_window", .window_behind = "sliding_window_size",                             \
             .window_theta = "swa_rope_theta", .window_kv_heads = "swa_num_key_value_heads",                 \
             .value_size = "v_head_dim", .value_scale = "attention_value_scale",                             \
             .full_sinks = "add_full_attention_sink_bias",                                                   \
             .window_sinks = "add_swa_attention_sink_bias", .window_flags = "hybrid_layer_pattern",          \
             .routed_flags = "moe_layer_freq", .feed_forward_types = "mlp_layer_types"},                     \
    .aliases = {{"rms_norm_eps", "layernorm_epsilon"}, {"num_local_experts", "n_routed_experts"}},           \
    .unset_keys = {"n_shared_experts"}, .fixed_keys = {SIGMOID_ROUTER_SETTINGS},                             \
    .equal_keys = {{"swa_num_attention_heads", "num_attention_heads"}, {"swa_head_dim", "head_dim"},         \
                   {"swa_v_head_dim", "v_head_dim"}},                                                        \
    .names = {LLAMA_NAMES, EXPERT_NAMES, SIGMOID_ROUTER_NAMES, [PL_SINKS] = "self_attn.attention_sink_bias"}, \
    LLAMA_PATHS

const pl_family pl_families[] = {
    {
        .architectures = {"LlamaForCausalLM"}, .model_type = "llama",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 2048},
        .keys = {LLAMA_KEYS, .qkv_bias = "attention_bias", .out_bias = "attention_bias", .mlp_bias = "mlp_bias"},
        .unset_keys = {"rope_interleaved"},
        .names = {LLAMA_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"MistralForCausalLM"}, .model_type = "mistral",
        MISTRAL, .prefix = "model.",
    },
    {
        .architectures = {"Ministral3ForCausalLM"}, .model_type = "ministral3",
        MINISTRAL3(false), .prefix = "model.",
    },
    {
        .architectures = {"Mistral3ForConditionalGeneration"}, .model_type = "mistral3", .section = "text_config",
        .section_type = "ministral3",
        MINISTRAL3(true), .prefix = "language_model.model.",
    },
    {
        .architectures = {"Mistral3ForConditionalGeneration"}, .model_type = "mistral3", .section = "text_config",
        MISTRAL, .fixed_keys = {{"model_type", "\"mistral\""}}, .prefix = "language_model.model.",
    },
    {
        .architectures = {"MixtralForCausalLM"}, .model_type = "mixtral",
        .defaults = {RMS_GATED(1e-5F), ROPE(1e6, 1), .max_positions = 131072, .kv_heads = 8, .experts = 8,
                     .experts_used = 2, .routing = {.renormalises = true}},
        .keys = {RMS_KEYS, .window = "sliding_window", MIXTRAL_EXPERT_KEYS},
        .aliases = {{"num_experts", "num_local_experts"}},
        .names = {OUTER_NAMES, NORM_NAMES, ATTENTION_NAMES, MIXTRAL_EXPERT_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"Qwen2ForCausalLM"}, .model_type = "qwen2",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 32768, .window = 4096, .qkv_bias = true},
        .first_windowed = 28,
        .keys = {LLAMA_KEYS, QWEN_WINDOW_KEYS, .first_windowed = "max_window_layers"},
        .names = {LLAMA_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"Qwen3ForCausalLM"}, .model_type = "qwen3",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 32768, .head_size = 128, .window = 4096,
                     .head_norms = true},
        .first_windowed = 28,
        .keys = {LLAMA_KEYS, QWEN_WINDOW_KEYS, .first_windowed = "max_window_layers",
                 .qkv_bias = "attention_bias", .out_bias = "attention_bias"},
        .names = {LLAMA_NAMES, HEAD_NORM_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"Qwen3MoeForCausalLM", "Qwen3MoeModel"}, .model_type = "qwen3_moe",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 32768, .kv_heads = 4, .window = 4096,
                     .head_norms = true, .experts = 128, .experts_used = 8},
        .keys = {LLAMA_KEYS, QWEN_WINDOW_KEYS, .qkv_bias = "attention_bias", .out_bias = "attention_bias",
                 QWEN_EXPERT_KEYS, QWEN_ROUTED_LAYER_KEYS},
        .aliases = {{"num_local_experts", "num_experts"}},
        .names = {LLAMA_NAMES, HEAD_NORM_NAMES, EXPERT_NAMES, [PL_ROUTER] = "mlp.gate"}, LLAMA_PATHS,
    },
    {
        .architectures = {"Qwen2MoeForCausalLM"}, .model_type = "qwen2_moe",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 32768, .kv_heads = 16, .qkv_bias = true,
                     .experts = 60, .experts_used = 4, .expert_width = 1408, .shared_experts_width = 5632,
                     .gates_shared = true},
        .keys = {LLAMA_KEYS, .qkv_bias = "qkv_bias", QWEN_EXPERT_KEYS, QWEN_ROUTED_LAYER_KEYS, QWEN_SHARED_KEY},
        .unset_keys = {"use_sliding_window"},
        .names = {LLAMA_NAMES, EXPERT_NAMES, QWEN_SHARED_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"Qwen3NextForCausalLM"}, .model_type = "qwen3_next",
        .defaults = {DELTA_DEFAULTS(true), DELTA_EXPERT_DEFAULTS, .experts = 512, .experts_used = 10},
        DELTA_SETTINGS,
        .keys = {DELTA_KEYS, .mlp_width = "intermediate_size", QWEN_EXPERT_KEYS, QWEN_ROUTED_LAYER_KEYS,
                 QWEN_SHARED_KEY},
        .names = {DELTA_NAMES, EXPERT_NAMES, QWEN_SHARED_NAMES, [PL_RECURRENT_IN] = "linear_attn.in_proj_qkvz",
                  [PL_STRENGTH_STEP] = "linear_attn.in_proj_ba"}, .prefix = "model.",
    },
    {
        .architectures = {"Qwen3_5ForCausalLM", "Qwen3_5TextModel"}, .model_type = "qwen3_5_text",
        QWEN3_5, .prefix = "model.",
    },
    {
        .architectures = {"Qwen3_5ForConditionalGeneration"}, .model_type = "qwen3_5", .section = "text_config",
        QWEN3_5, .prefix = "model.language_model.",
    },
    {
        .architectures = {"Qwen3_5MoeForCausalLM", "Qwen3_5MoeTextModel"}, .model_type = "qwen3_5_moe_text",
        QWEN3_5_MOE, .prefix = "model.",
    },
    {
        .architectures = {"Qwen3_5MoeForConditionalGeneration"}, .model_type = "qwen3_5_moe",
        .section = "text_config",
        QWEN3_5_MOE, .prefix = "model.language_model.",
    },
    {
        .architectures = {"PhiForCausalLM"}, .model_type = "phi",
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
        .architectures = {"Phi3ForCausalLM"}, .model_type = "phi3",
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
        .architectures = {"Glm4ForCausalLM"}, .model_type = "glm4",
        .defaults = {GLM_DEFAULTS, .post_norms = true}, .overflows_float16 = true,
        .keys = {LLAMA_KEYS, .qkv_bias = "attention_bias", PARTIAL_ROTARY_KEY},
        .names = {OUTER_NAMES, NORM_NAMES, ATTENTION_NAMES, FUSED_MLP_NAMES,
                  [PL_ATTENTION_POST_NORM] = "post_self_attn_layernorm", [PL_MLP_POST_NORM] = "post_mlp_layernorm"},
        LLAMA_PATHS,
    },
    {
        .architectures = {"Glm4MoeForCausalLM"}, .model_type = "glm4_moe",
        GLM4_MOE(131072, false), .prefix = "model.",
    },
    {
        .architectures = {"Glm4vMoeForConditionalGeneration"}, .model_type = "glm4v_moe", .section = "text_config",
        GLM4_MOE(65536, true), .prefix = "model.language_model.",
    },
    {
        .architectures = {"GptOssForCausalLM"}, .model_type = "gpt_oss",
        .defaults = {RMS_GATED(1e-5F), ROPE(150000, 1), .max_positions = 131072, .kv_heads = 8, .head_size = 64,
                     .window = 128, .full_sinks = true, .window_sinks = true, .qkv_bias = true, .out_bias = true,
                     .activation = PL_CLAMPED_SWIGLU, .activation_limit = 7, .experts = 128, .experts_used = 4,
                     .routing = {.renormalises = true}, .expert_bias = true, .alternating_experts = true},
        .window_period = 2, .transposed_stacks = true, .overflows_float16 = true,
        .default_rope = "{\"rope_type\": \"yarn\", \"factor\": 32, \"original_max_position_embeddings\": 4096,"
                        " \"truncate\": false}",
        .keys = {SHAPE_KEYS, MIXTRAL_EXPERT_KEYS, .norm_epsilon = "rms_norm_eps", .qkv_bias = "attention_bias",
                 .out_bias = "attention_bias", .window = "sliding_window", .activation_limit = "swiglu_limit"},
        .aliases = {{"num_experts", "num_local_experts"}}, .fixed_keys = {{"swiglu_alpha", "1.702"}},
        .names = {OUTER_NAMES, NORM_NAMES, ATTENTION_NAMES, [PL_SINKS] = "self_attn.sinks",
                  [PL_ROUTER] = "mlp.router", [PL_EXPERT_GATE_UP] = "mlp.experts.gate_up_proj",
                  [PL_EXPERT_DOWN] = "mlp.experts.down_proj"}, LLAMA_PATHS,
    },
    {
        .architectures = {"MiniMaxM2ForCausalLM"}, .model_type = "minimax_m2",
        .defaults = {RMS_GATED(1e-6F), ROPE(5e6, 1), .max_positions = 196608, .kv_heads = 8, .head_size = 128,
                     .head_norms = true, .norms_across_heads = true, .experts = 256, .experts_used = 8,
                     SIGMOID_ROUTING},
        .keys = {RMS_KEYS, MIXTRAL_EXPERT_KEYS, PARTIAL_ROTARY_KEY, .rotary_size = "rotary_dim"},
        .aliases = {{"num_experts", "num_local_experts"}},
        .unset_keys = {"shared_intermediate_size", "sliding_window"}, .unit_keys = {"use_qk_norm", "use_routing_bias"},
        .fixed_keys = {SIGMOID_ROUTER_SETTINGS, {"qk_norm_type", "\"per_layer\""}},
        .names = {OUTER_NAMES, NORM_NAMES, ATTENTION_NAMES, HEAD_NORM_NAMES, MIXTRAL_EXPERT_NAMES,
                  [PL_CHOICE_BIAS] = "block_sparse_moe.e_score_correction_bias"}, LLAMA_PATHS,
    },
    {
        .architectures = {"MiMoV2FlashForCausalLM"}, .model_type = "mimo_v2_flash", MIMO,
    },
    {
        .architectures = {"MiMoV2ForCausalLM"}, .model_type = "mimo_v2", MIMO,
    },
    {
        .architectures = {"NemotronHForCausalLM"}, .model_type = "nemotron_h",
        .defaults = {.norm = PL_RMS_NORM, .norm_epsilon = 1e-5F, .activation = PL_SQUARED_RELU,
                     .max_positions = 4096, .kv_heads = 8, .head_size = 128, .experts = 8, .experts_used = 2,
                     .expert_width = 7688, .shared_experts_width = 7688, SIGMOID_ROUTING,
                     .recurrent = {.rule = PL_MAMBA_2, .heads = 128, .groups = 8, .key_size = 128, .value_size = 64,
                                   .tap_bias = true}},
        .keys = {SHAPE_KEYS, SIGMOID_ROUTING_KEYS, .mlp_width = "intermediate_size",
                 .norm_epsilon = "layer_norm_epsilon", .activation = "mlp_hidden_act",
                 .shared_width = "moe_shared_expert_intermediate_size", .latent_size = "moe_latent_size",
                 .recurrent_heads = "mamba_num_heads", .recurrent_groups = "n_groups",
                 .recurrent_key_size = "ssm_state_size", .recurrent_value_size = "mamba_head_dim",
                 .tap_bias = "use_conv_bias", .step_limits = "time_step_limit",
                 .block_types = "layers_block_type", .block_letters = "hybrid_override_pattern"},
        .aliases = {{"layer_types", "layers_block_type"}, {"num_local_experts", "n_routed_experts"},
                    {"mamba_n_groups", "n_groups"}, {"mamba_d_conv", "conv_kernel"},
                    {"mamba_dt_limit", "time_step_limit"}, {"mamba_conv_bias", "use_conv_bias"}},
        .unset_keys = {"use_bias", "mamba_proj_bias", "mlp_bias", "attention_bias", "sliding_window"},
        .fixed_keys = {{"conv_kernel", "4"}, {"mamba_hidden_act", "\"silu\""}},
        .names = {[PL_EMBEDDING] = "embeddings", [PL_FINAL_NORM] = "norm_f", [PL_HEAD] = "lm_head",
                  [PL_ATTENTION_NORM] = "norm", [PL_MLP_NORM] = "norm", [PL_QUERY] = "mixer.q_proj",
                  [PL_KEY] = "mixer.k_proj", [PL_VALUE] = "mixer.v_proj", [PL_ATTENTION_OUT] = "mixer.o_proj",
                  [PL_RECURRENT_IN] = "mixer.in_proj", [PL_TAPS] = "mixer.conv1d",
                  [PL_TAP_BIAS] = "mixer.conv1d.bias", [PL_RATE] = "mixer.A_log", [PL_STEP_BIAS] = "mixer.dt_bias",
                  [PL_SKIP] = "mixer.D", [PL_RECURRENT_NORM] = "mixer.norm", [PL_RECURRENT_OUT] = "mixer.out_proj",
                  [PL_UP] = "mixer.up_proj", [PL_DOWN] = "mixer.down_proj", [PL_ROUTER] = "mixer.gate",
                  [PL_CHOICE_BIAS] = "mixer.gate.e_score_correction_bias",
                  [PL_SHARED_UP] = "mixer.shared_experts.up_proj", [PL_SHARED_DOWN] = "mixer.shared_experts.down_proj",
                  [PL_TO_LATENT] = "mixer.fc1_latent_proj", [PL_FROM_LATENT] = "mixer.fc2_latent_proj",
                  [PL_EXPERT_UP] = "mixer.experts.%u.up_proj", [PL_EXPERT_DOWN] = "mixer.experts.%u.down_proj"},
        .prefix = "backbone.", .layer_prefix = "layers.",
    },
    {
        .architectures = {"XverseMoeForCausalLM", "XverseForCausalLM"}, .model_type = "xverse",
        .custom_code = "xverse", .distinguishing_key = "num_experts",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 8192,
                     .routing = {.renormalises = true, .epsilon = 1e-6F}},
        .keys = {RMS_KEYS, .experts = "num_experts", .experts_used = "moe_top_k", .expert_width = "intermediate_size",
                 .shared_experts = "num_shared_experts"},
        .names = {OUTER_NAMES, NORM_NAMES, ATTENTION_NAMES, EXPERT_NAMES, [PL_ROUTER] = "mlp.router",
                  SHARED_EXPERT_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"XverseForCausalLM"}, .model_type = "xverse", .custom_code = "xverse",
        .defaults = {RMS_GATED(1e-6F), ROPE(10000, 1), .max_positions = 8192},
        .keys = {LLAMA_KEYS},
        .names = {LLAMA_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"Gemma2ForCausalLM"}, .model_type = "gemma2",
        .defaults = {GEMMA_DEFAULTS, ROPE(10000, 1), .max_positions = 8192, .score_cap = 50, .logit_cap = 30},
        .window_period = 2, .overflows_float16 = true,
        .keys = {GEMMA_KEYS, .score_cap = "attn_logit_softcapping"},
        .unset_keys = {"use_bidirectional_attention"},
        .names = {GEMMA_NAMES}, LLAMA_PATHS,
    },
    {
        .architectures = {"Gemma3ForCausalLM", "Gemma3TextModel"}, .model_type = "gemma3_text",
        GEMMA3, .prefix = "model.",
    },
    {
        .architectures = {"Gemma3ForConditionalGeneration"}, .model_type = "gemma3", .section = "text_config",
        GEMMA3, .prefix = "language_model.model.",
    },
    {
        .architectures = {"Gemma4ForCausalLM", "Gemma4TextModel"}, .model_type = "gemma4_text",
        GEMMA4(131072, 512), .zero_key = "hidden_size_per_layer_input", .prefix = "model.",
    },
    {
        .architectures = {"Gemma4ForConditionalGeneration"}, .model_type = "gemma4", .section = "text_config",
        GEMMA4(131072, 512), .zero_key = "hidden_size_per_layer_input", .prefix = "model.language_model.",
    },
    {
        .architectures = {"Gemma4UnifiedForCausalLM", "Gemma4UnifiedTextModel"}, .model_type = "gemma4_unified_text",
        GEMMA4(262144, 1024), .prefix = "model.",
    },
    {
        .architectures = {"Gemma4UnifiedForConditionalGeneration"}, .model_type = "gemma4_unified",
        .section = "text_config",
        GEMMA4(262144, 1024), .prefix = "model.language_model.",
    },
    {
        .architectures = {"GPT2LMHeadModel"}, .model_type = "gpt2",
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
