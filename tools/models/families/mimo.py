"""MiMo V2. mimo_v2_flash has a tensor each for Q, K and V. The later mimo_v2 joins them, in as many chunks of
[Q|K|V] as its full layers have KV heads."""

from __future__ import annotations

from collections.abc import Iterator

from tools.models.families import parts
from tools.models.families.parts import Family, Keys, Tensor, linear, norm
from tools.models.recipes import Recipe

WINDOW = 18


def _flash_keys(recipe: Recipe) -> Keys:
    value_size = recipe.head_size * 2 // 3
    return parts.usual_keys(recipe) | {
        "hybrid_layer_pattern": [int(i > 0 and i % 6 != 5) for i in range(recipe.layers)],  # 1 has a window
        "sliding_window": WINDOW,
        "sliding_window_size": WINDOW,
        "attention_chunk_size": WINDOW,
        "v_head_dim": value_size,
        "swa_num_attention_heads": recipe.heads,
        "swa_num_key_value_heads": 2 * recipe.kv_heads,
        "swa_head_dim": recipe.head_size,
        "swa_v_head_dim": value_size,
        "add_swa_attention_sink_bias": True,
        "add_full_attention_sink_bias": False,
        "attention_bias": False,
        "attention_value_scale": 0.707,
        "partial_rotary_factor": 0.334,
        "rope_theta": recipe.rope_theta,
        "swa_rope_theta": 10000,
        "layernorm_epsilon": 1e-5,
        "moe_layer_freq": [int(i > 0) for i in range(recipe.layers)],
        "intermediate_size": recipe.dense_width,
        "moe_intermediate_size": recipe.mlp_width,
        "n_routed_experts": recipe.experts,
        "num_experts_per_tok": recipe.experts_used,
        "n_shared_experts": None,
        "n_group": 1,
        "topk_group": 1,
        "norm_topk_prob": True,
        "routed_scaling_factor": None,
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
    }


def _keys(recipe: Recipe) -> Keys:
    return _flash_keys(recipe) | {
        "attention_projection_layout": "fused_qkv",
        "layernorm_epsilon": 1e-6,
        "moe_router_dtype": "bfloat16",
        "num_nextn_predict_layers": 3,
    }


def _attention(recipe: Recipe, keys: Keys, stem: str, windowed: bool) -> Iterator[Tensor]:
    kv_heads = keys["swa_num_key_value_heads"] if windowed else recipe.kv_heads
    value_size, gain = keys["v_head_dim"], parts.score_gain(recipe)
    rows = {
        "q": recipe.heads * recipe.head_size,
        "k": kv_heads * recipe.head_size,
        "v": kv_heads * value_size,
    }
    for name, count in ({"qkv": sum(rows.values())} if recipe.family == "mimo_v2" else rows).items():
        yield from linear(f"{stem}.{name}_proj", count, recipe.hidden, gain, keys["attention_bias"])
    yield from linear(f"{stem}.o_proj", recipe.hidden, recipe.heads * value_size)
    if keys["add_swa_attention_sink_bias" if windowed else "add_full_attention_sink_bias"]:
        yield parts.sinks(recipe, f"{stem}.attention_sink_bias")


def _tensors(recipe: Recipe, keys: Keys) -> Iterator[Tensor]:
    def layer(name: str, number: int) -> Iterator[Tensor]:
        yield from parts.layer_norms(recipe, name)
        yield from _attention(recipe, keys, f"{name}.self_attn", keys["hybrid_layer_pattern"][number])
        if keys["moe_layer_freq"][number]:
            yield from parts.sigmoid_router(recipe, f"{name}.mlp.gate")
            yield from parts.experts(recipe, f"{name}.mlp.experts")
        else:
            yield from parts.mlp(f"{name}.mlp", recipe.hidden, keys["intermediate_size"])

    yield from parts.decoder(recipe, layer)
    yield from linear("model.mtp.layers.0.eh_proj", recipe.hidden, 2 * recipe.hidden)
    if recipe.family == "mimo_v2":  # which also sees and hears, with no text_config and no prefix
        yield norm("visual.merger.ln_q", 16)
        yield norm("audio_encoder.input_local_transformer.norm", 16)
        yield parts.embedding(recipe, "speech_embeddings.0", 16)


FAMILIES = {
    "mimo_v2_flash": Family("MiMoV2FlashForCausalLM", _flash_keys, _tensors),
    "mimo_v2": Family("MiMoV2ForCausalLM", _keys, _tensors),
}
