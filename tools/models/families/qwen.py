"""The Qwens that have a gated shared expert or a gated delta net: Qwen2-MoE, Qwen3-Next and Qwen 3.5."""

from __future__ import annotations

from collections.abc import Iterator

from tools.models.families import parts
from tools.models.families.parts import Family, Keys, Tensor, linear, norm
from tools.models.recipes import Recipe


def _expert_keys(recipe: Recipe) -> Keys:
    return {
        "num_experts": recipe.experts,
        "num_experts_per_tok": recipe.experts_used,
        "moe_intermediate_size": recipe.mlp_width,
        "shared_expert_intermediate_size": recipe.shared_experts * recipe.mlp_width,
    }


def _sparse_keys(recipe: Recipe, normalised: bool) -> Keys:
    """The keys of the families that may have dense layers among the routed ones."""
    return _expert_keys(recipe) | {
        "intermediate_size": recipe.dense_width,
        "decoder_sparse_step": 1,
        "mlp_only_layers": [],
        "norm_topk_prob": normalised,
        "use_sliding_window": False,
    }


def _delta_keys(recipe: Recipe) -> Keys:
    return parts.usual_keys(recipe) | {
        "rms_norm_eps": 1e-6,
        "attention_bias": False,
        "full_attention_interval": 2,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": recipe.recurrent_groups,
        "linear_num_value_heads": recipe.recurrent_heads,
    }


def _layer_types(keys: Keys) -> list[str]:
    kinds, interval = ("full_attention", "linear_attention"), keys["full_attention_interval"]
    return keys.get("layer_types") or [
        kinds[(i + 1) % interval > 0] for i in range(keys["num_hidden_layers"])
    ]


def _qwen2_moe_keys(recipe: Recipe) -> Keys:
    keys = parts.usual_keys(recipe) | parts.rope_keys(recipe) | _sparse_keys(recipe, normalised=False)
    return keys | {"rms_norm_eps": 1e-6, "sliding_window": 20, "max_window_layers": 1}


def _next_keys(recipe: Recipe) -> Keys:
    rope = parts.rope_keys(recipe, partial_rotary_factor=0.25)
    return _delta_keys(recipe) | rope | _sparse_keys(recipe, normalised=True)


def _qwen3_5_keys(recipe: Recipe) -> Keys:
    keys = _delta_keys(recipe) | {"attn_output_gate": True, "mamba_ssm_dtype": "float32"}
    keys |= {"layer_types": _layer_types(keys | recipe.keys), "mtp_num_hidden_layers": 1}
    keys |= parts.rope_keys(
        recipe, partial_rotary_factor=0.25, mrope_interleaved=True, mrope_section=[11, 11, 10]
    )
    if recipe.experts:
        del keys["intermediate_size"]
        keys |= _expert_keys(recipe)
    return keys


def _feed_forward(recipe: Recipe, keys: Keys, stem: str, number: int) -> Iterator[Tensor]:
    if parts.is_dense(keys, number) or not recipe.experts:
        yield from parts.mlp(stem, recipe.hidden, keys["intermediate_size"])
        return
    yield from linear(f"{stem}.gate", recipe.experts, recipe.hidden, parts.ROUTER_SPREAD)
    stacked = recipe.family == "qwen3_5_moe_text"
    yield from (parts.stacked_experts if stacked else parts.experts)(recipe, f"{stem}.experts")
    yield from parts.mlp(f"{stem}.shared_expert", recipe.hidden, keys["shared_expert_intermediate_size"])
    yield from linear(f"{stem}.shared_expert_gate", 1, recipe.hidden, gain=1.5)


def _gated_attention(recipe: Recipe, keys: Keys, stem: str) -> Iterator[Tensor]:
    queries, values = recipe.heads * recipe.head_size, recipe.kv_heads * recipe.head_size
    bias = keys["attention_bias"]
    yield from linear(f"{stem}.q_proj", 2 * queries, recipe.hidden, gain=1.5, bias=bias)  # with the gates
    yield from linear(f"{stem}.k_proj", values, recipe.hidden, bias=bias)
    yield from linear(f"{stem}.v_proj", values, recipe.hidden, bias=bias)
    yield from linear(f"{stem}.o_proj", recipe.hidden, queries, gain=1.5, bias=bias)
    for name in ("q_norm", "k_norm"):
        yield norm(f"{stem}.{name}", recipe.head_size, parts.score_gain(recipe) - 1)


def _delta_net(recipe: Recipe, keys: Keys, stem: str) -> Iterator[Tensor]:
    heads, value_size = keys["linear_num_value_heads"], keys["linear_value_head_dim"]
    values = heads * value_size
    mixed = 2 * keys["linear_num_key_heads"] * keys["linear_key_head_dim"] + values
    rows = {"qkv": mixed, "z": values, "b": heads, "a": heads}
    if recipe.family == "qwen3_next":
        rows = {"qkvz": mixed + values, "ba": 2 * heads}
    for name, count in rows.items():
        yield from linear(f"{stem}.in_proj_{name}", count, recipe.hidden)
    yield from parts.convolution(f"{stem}.conv1d", mixed, keys["linear_conv_kernel_dim"])
    yield from parts.decays(stem, heads)
    yield from parts.in_fp32([norm(f"{stem}.norm", value_size)])  # the one norm that does not add 1
    yield from linear(f"{stem}.out_proj", recipe.hidden, values)


def _qwen2_moe_tensors(recipe: Recipe, keys: Keys) -> Iterator[Tensor]:
    def layer(name: str, number: int) -> Iterator[Tensor]:
        yield from parts.layer_norms(recipe, name)
        yield from parts.attention(recipe, f"{name}.self_attn", keys.get("qkv_bias", True))
        yield from _feed_forward(recipe, keys, f"{name}.mlp", number)

    return parts.decoder(recipe, layer)


def _hybrid_tensors(recipe: Recipe, keys: Keys) -> Iterator[Tensor]:
    def layer(name: str, number: int) -> Iterator[Tensor]:
        yield from parts.layer_norms(recipe, name, mean=0)
        if _layer_types(keys)[number] == "full_attention":
            yield from _gated_attention(recipe, keys, f"{name}.self_attn")
        else:
            yield from _delta_net(recipe, keys, f"{name}.linear_attn")
        yield from _feed_forward(recipe, keys, f"{name}.mlp", number)

    yield from parts.decoder(recipe, layer, norm_mean=0)
    yield from linear("mtp.fc", recipe.hidden, 2 * recipe.hidden)
    yield norm("mtp.pre_fc_norm_hidden", recipe.hidden)
    yield from parts.layer_norms(recipe, "mtp.layers.0")


FAMILIES = {
    "qwen2_moe": Family("Qwen2MoeForCausalLM", _qwen2_moe_keys, _qwen2_moe_tensors),
    "qwen3_next": Family("Qwen3NextForCausalLM", _next_keys, _hybrid_tensors),
    "qwen3_5_text": Family("Qwen3_5ForCausalLM", _qwen3_5_keys, _hybrid_tensors),
    "qwen3_5_moe_text": Family("Qwen3_5MoeForCausalLM", _qwen3_5_keys, _hybrid_tensors),
}
