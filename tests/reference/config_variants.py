"""Keys of config.json that can change a family's answer, away from their published values. Each must give
what transformers gives, as make_variant_values.py records it, or be refused by name."""

import json
import random
from dataclasses import dataclass, field, replace
from pathlib import Path

from saves import narrow

from tools.models.make_model import make_model

PROMPT = random.Random(1).choices(range(1, 256), k=49)
SCORED = range(6, len(PROMPT), 6)
ABSENT = "absent"  # as a key's value, takes the key out
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


@dataclass(frozen=True)
class Variant:
    preset: str
    keys: dict  # of the text model; its tensors follow them
    changes: dict = field(default_factory=dict)  # to the recipe

    def __str__(self) -> str:
        settings = [*self.keys.items(), *self.changes.items()]
        words = (f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in settings)
        return " ".join([self.preset, *words]).replace('"', "")

    def write(self, folder: Path, **changes) -> Path:
        recipe = replace(narrow(self.preset), **self.changes, **changes)
        present = {key: value for key, value in self.keys.items() if value != ABSENT}
        path = make_model(replace(recipe, keys=recipe.keys | present), folder) / "config.json"
        config = json.loads(path.read_text())
        for key in self.keys.keys() - present.keys():
            del config.get("text_config", config)[key]
        path.write_text(json.dumps(config))
        return folder


def each(preset: str, **keys: object) -> list[Variant]:
    """A variant for each key."""
    return [Variant(preset, {key: value}) for key, value in keys.items()]


def without(preset: str, *keys: str, **changes: object) -> Variant:
    return Variant(preset, dict.fromkeys(keys, ABSENT), changes)


def gemma_rope(**full: object) -> dict:
    return {SLIDING: {"rope_type": "default", "rope_theta": 500.0}, FULL: {"rope_theta": 1e4, **full}}


HONOURED = [
    *each(
        "tiny-gemma4",
        attention_k_eq_v=False,
        attention_bias=True,
        global_head_dim=128,
        rms_norm_eps=0.01,
        hidden_activation="silu",
        final_logit_softcapping=None,
        use_bidirectional_attention=None,
        use_double_wide_mlp=True,
        query_pre_attn_scalar=100,
        attn_logit_softcapping=2.0,
        rope_parameters=gemma_rope(rope_type="proportional", partial_rotary_factor=0.5, factor=4.0),
    ),
    Variant("tiny-gemma4", {"rope_parameters": gemma_rope(rope_type="default")}),
    Variant("tiny-gemma4", {"rope_parameters": gemma_rope(rope_type="proportional")}),
    Variant("tiny-gemma4", {"rope_parameters": gemma_rope(rope_type="linear", factor=8.0)}),
    Variant("tiny-gemma4", {"layer_types": [SLIDING] * 3}),
    Variant("tiny-gemma4", {}, {"tied": False}),
    without("tiny-gemma4", "rope_parameters", "global_head_dim", "head_dim", "final_logit_softcapping"),
    without("tiny-gemma4", "layer_types", "sliding_window", "hidden_activation", "rms_norm_eps", layers=2),
    Variant("tiny-gemma4", {"hidden_size_per_layer_input": ABSENT}, {"family": "gemma4_unified_text"}),
    without(
        "tiny-gemma4", "rope_parameters", "sliding_window", family="gemma4_unified_text", multimodal=False
    ),
    Variant("tiny-gemma4-moe", {"enable_moe_block": False}),
    *each(
        "tiny-glm4.5",
        use_qk_norm=False,
        attention_bias=False,
        first_k_dense_replace=0,
        norm_topk_prob=False,
        partial_rotary_factor=1.0,
        topk_group=1,
        num_nextn_predict_layers=0,
        hidden_act="gelu",
    ),
    Variant("tiny-glm4.5", {}, {"shared_experts": 2}),
    without("tiny-glm4.5", "n_group", "topk_group", "routed_scaling_factor", "norm_topk_prob"),
    without(
        "tiny-glm4.5", "partial_rotary_factor", "first_k_dense_replace", "n_shared_experts", "rope_theta"
    ),
    without("tiny-glm4.5", "num_nextn_predict_layers"),
    Variant("tiny-glm4.5", {}, {"family": "glm4v_moe_text", "multimodal": True}),
    without(
        "tiny-glm4.5", "attention_bias", "partial_rotary_factor", family="glm4v_moe_text", multimodal=True
    ),
    *each(
        "tiny-gpt-oss",
        swiglu_limit=3.0,
        attention_bias=False,
        hidden_act="gelu",
        experts_per_token=1,
        layer_types=[FULL, SLIDING],
        rope_scaling=YARN,
    ),
    Variant("tiny-gpt-oss", {"rope_scaling": None}),
    without("tiny-gpt-oss", "layer_types", "swiglu_limit", "attention_bias", "rope_theta", "head_dim"),
    without("tiny-gpt-oss", "rope_scaling", "sliding_window"),
    *each(
        "tiny-mimo-v2",
        layernorm_epsilon=0.01,
        swa_rope_theta=100,
        partial_rotary_factor=0.5,
        hybrid_layer_pattern=[1, 0],
        moe_layer_freq=[1, 0],
        attention_projection_layout="split",
        rope_parameters={"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.334},
    ),
    *each(
        "tiny-mimo-v2-flash",
        attention_value_scale=None,
        attention_bias=True,
        sliding_window_size=ABSENT,
        routed_scaling_factor=2.0,
        norm_topk_prob=False,
        rms_norm_eps=0.01,
    ),
    Variant("tiny-mimo-v2-flash", {"n_group": 2, "topk_group": 1}),
    without("tiny-mimo-v2-flash", "attention_value_scale", "partial_rotary_factor", "rope_theta"),
    without(
        "tiny-mimo-v2-flash",
        "hybrid_layer_pattern",
        "moe_layer_freq",
        "sliding_window",
        "sliding_window_size",
    ),
    Variant("tiny-mimo-v2-flash", {"v_head_dim": 64, "swa_v_head_dim": 64}),
    *each(
        "tiny-minimax-m2",
        rotary_dim=32,
        partial_rotary_factor=0.25,
        rope_scaling=YARN,
        rms_norm_eps=0.5,
        attn_type_list=[0, 1],
        routed_scaling_factor=2.0,
    ),
    without("tiny-minimax-m2", "rotary_dim", "rope_theta", "use_qk_norm", "scoring_func", "use_routing_bias"),
    *each("tiny-ministral3", sliding_window=8, rope_parameters=ABSENT),
    Variant("tiny-ministral3", {"rope_parameters": YARN | {"rope_theta": 1e4, "llama_4_scaling_beta": 0.0}}),
    *each("tiny-mistral3", sliding_window=8, model_type=ABSENT),
    without("tiny-mistral3", "tie_word_embeddings", "sliding_window"),
    *each(
        "tiny-nemotron3",
        time_step_min=0.05,
        use_conv_bias=False,
        ssm_state_size=64,
        mamba_head_dim=32,
        chunk_size=16,
        expand=3,
        layer_norm_epsilon=0.01,
        norm_eps=0.01,
        mlp_hidden_act="silu",
        norm_topk_prob=False,
        n_shared_experts=2,
        residual_in_fp32=True,
        layers_block_type=["mamba", "moe", "attention", "mamba", "mlp", "moe"],
    ),
    Variant("tiny-nemotron3", {"n_group": 2, "topk_group": 1}),
    Variant("tiny-nemotron3", {"n_groups": ABSENT, "mamba_n_groups": 3}),
    Variant("tiny-nemotron3", {"hybrid_override_pattern": "M-M*"}),
    Variant("tiny-nemotron3", {"hybrid_override_pattern": "M-M"}),
    without("tiny-nemotron3", "mlp_hidden_act", "use_conv_bias", "conv_kernel", "ssm_state_size", "head_dim"),
    without("tiny-nemotron3", "mamba_head_dim", "routed_scaling_factor", "norm_topk_prob", "time_step_limit"),
    *each("tiny-qwen2-moe", qkv_bias=False, norm_topk_prob=True, decoder_sparse_step=3),
    without("tiny-qwen2-moe", "norm_topk_prob", "rms_norm_eps", "rope_theta"),
    *each(
        "tiny-qwen3-next",
        norm_topk_prob=False,
        decoder_sparse_step=2,
        mlp_only_layers=[1],
        partial_rotary_factor=0.5,
        rope_scaling=YARN,
        layer_types=[FULL, LINEAR],
        linear_value_head_dim=64,
    ),
    without("tiny-qwen3-next", "norm_topk_prob", "partial_rotary_factor", "rope_theta", "head_dim"),
    *each(
        "tiny-qwen3.5",
        rms_norm_eps=0.01,
        attention_bias=True,
        linear_key_head_dim=64,
        linear_value_head_dim=64,
        layer_types=[FULL, LINEAR, LINEAR],
        partial_rotary_factor=0.5,
        rope_parameters=YARN | {"rope_theta": 1e4, "partial_rotary_factor": 0.5},
        output_gate_type="swish",
        sliding_window=8,
    ),
    Variant("tiny-qwen3.5", {"layer_types": ABSENT, "full_attention_interval": 3}),
    Variant("tiny-qwen3.5", {"rope_parameters": ABSENT, "rope_theta": 500, "partial_rotary_factor": 0.5}),
    Variant("tiny-qwen3.5", {}, {"tied": True}),
    Variant("tiny-qwen3.5", {"tie_word_embeddings": ABSENT}, {"tied": True}),
    without("tiny-qwen3.5", "rope_parameters", "rms_norm_eps", "head_dim", "hidden_act", "attn_output_gate"),
    without("tiny-qwen3.5", "linear_conv_kernel_dim", "linear_key_head_dim", "linear_value_head_dim"),
    *each("tiny-qwen3-moe", mlp_only_layers=[0], decoder_sparse_step=2),
    *each("tiny-qwen3.5-moe", norm_topk_prob=False, shared_expert_intermediate_size=40),
]
REFUSED = [
    *each(
        "tiny-gemma4",
        use_bidirectional_attention="all",
        num_kv_shared_layers=1,
        hidden_size_per_layer_input=8,
        per_layer_config={"1": {"sliding_window": 4}},
    ),
    without("tiny-gemma4", "hidden_size_per_layer_input"),
    Variant("tiny-gemma4", {"per_layer_config": {"0": {"head_dim": 512, "num_key_value_heads": 1}}}),
    *each("tiny-gpt-oss", swiglu_alpha=1.0),
    *each(
        "tiny-mimo-v2-flash",
        n_shared_experts=1,
        scoring_func="softmax",
        topk_method="greedy",
        swa_head_dim=128,
        swa_v_head_dim=64,
        swa_num_attention_heads=2,
    ),
    *each(
        "tiny-minimax-m2",
        use_qk_norm=False,
        qk_norm_type="per_head",
        scoring_func="softmax",
        use_routing_bias=False,
        shared_intermediate_size=32,
        sliding_window=8,
    ),
    *each("tiny-mistral3", model_type="mistral4"),
    *each(
        "tiny-nemotron3",
        time_step_limit=[0.05, 0.2],
        use_bias=True,
        mlp_bias=True,
        mamba_proj_bias=True,
        attention_bias=True,
        conv_kernel=2,
        mamba_hidden_act="gelu",
        sliding_window=8,
    ),
    Variant("tiny-nemotron3", {"time_step_limit": ABSENT, "mamba_dt_limit": [0.05, 0.2]}),
    *each("tiny-qwen2-moe", use_sliding_window=True),
    *each("tiny-qwen3.5", linear_conv_kernel_dim=3, hidden_act="gelu", attn_output_gate=False),
    *each("tiny-qwen3.5", output_gate_type="sigmoid"),
    Variant("tiny-qwen3.5-moe", {"mlp_only_layers": [0], "intermediate_size": 32}),
]
