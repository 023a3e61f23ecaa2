"""Gemma 4, dense and with experts beside its MLP."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tools.models.families import parts
from tools.models.families.parts import GAIN_SPREAD, Family, Keys, Tensor, linear, norm
from tools.models.recipes import Recipe

# Sublayers outweigh the scaled embedding. Otherwise the tied head would always predict the same token again.
OUT_GAIN = 3.0


def _keys(recipe: Recipe) -> Keys:
    kinds = ("full_attention", "sliding_attention")
    return parts.size_keys(recipe) | {
        "layer_types": [kinds[i % 2] for i in reversed(range(recipe.layers))],
        "sliding_window": 19,
        "global_head_dim": 2 * recipe.head_size,
        "num_global_key_value_heads": max(recipe.kv_heads // 2, 1),
        "attention_k_eq_v": True,
        "attention_bias": False,
        "rope_parameters": {
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
            "sliding_attention": {"rope_type": "default", "rope_theta": recipe.rope_theta},
        },
        "hidden_activation": recipe.activation,
        "rms_norm_eps": 1e-6,
        "final_logit_softcapping": 12.0,
        "tie_word_embeddings": recipe.tied,
        "use_bidirectional_attention": "vision",
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": recipe.vocab,
        "num_kv_shared_layers": 0,
        "use_double_wide_mlp": False,
        "pad_token_id": 0,
        "enable_moe_block": recipe.experts > 0,
        "num_experts": recipe.experts or None,
        "top_k_experts": recipe.experts_used or None,
        "intermediate_size": recipe.dense_width if recipe.experts else recipe.mlp_width,
        "moe_intermediate_size": recipe.mlp_width if recipe.experts else None,
    }


def _attention(recipe: Recipe, keys: Keys, stem: str, full: bool) -> Iterator[Tensor]:
    size = keys["global_head_dim"] if full else recipe.head_size
    shares_key = full and keys["attention_k_eq_v"]
    kv_heads = keys["num_global_key_value_heads"] if shares_key else recipe.kv_heads
    bias = keys["attention_bias"]
    yield from linear(f"{stem}.q_proj", recipe.heads * size, recipe.hidden, bias=bias)
    for name in ["k_proj"] if shares_key else ["k_proj", "v_proj"]:
        yield from linear(f"{stem}.{name}", kv_heads * size, recipe.hidden, bias=bias)
    yield from linear(f"{stem}.o_proj", recipe.hidden, recipe.heads * size, bias=bias)
    gain = math.sqrt(recipe.score_spread / math.sqrt(size))  # nothing else scales the scores
    for name in ("q_norm", "k_norm"):
        yield Tensor(f"{stem}.{name}.weight", (size,), GAIN_SPREAD * gain, gain)


def _experts(recipe: Recipe, layer: str) -> Iterator[Tensor]:
    yield from linear(f"{layer}.router.proj", recipe.experts, recipe.hidden, parts.ROUTER_SPREAD)
    gain = math.sqrt(recipe.hidden)  # which the router divides by
    yield Tensor(f"{layer}.router.scale", (recipe.hidden,), GAIN_SPREAD * gain, gain)
    yield Tensor(f"{layer}.router.per_expert_scale", (recipe.experts,), spread=0.4, mean=1.0)
    yield from parts.stacked_experts(recipe, f"{layer}.experts")
    for name in (
        "post_feedforward_layernorm_1",
        "pre_feedforward_layernorm_2",
        "post_feedforward_layernorm_2",
    ):
        yield norm(f"{layer}.{name}", recipe.hidden)


def _tensors(recipe: Recipe, keys: Keys) -> Iterator[Tensor]:
    def layer(name: str, number: int) -> Iterator[Tensor]:
        full = keys["layer_types"][number] == "full_attention" or number == recipe.layers - 1  # always
        yield norm(f"{name}.input_layernorm", recipe.hidden)
        yield from _attention(recipe, keys, f"{name}.self_attn", full)
        yield norm(f"{name}.pre_feedforward_layernorm", recipe.hidden)
        yield from parts.mlp(f"{name}.mlp", recipe.hidden, keys["intermediate_size"])
        if keys["enable_moe_block"]:
            yield from _experts(recipe, name)
        for sublayer in ("attention", "feedforward"):
            yield Tensor(
                f"{name}.post_{sublayer}_layernorm.weight", (recipe.hidden,), spread=0.5, mean=OUT_GAIN
            )
        yield Tensor(f"{name}.layer_scalar", (1,), spread=0.08, mean=0.5)

    return parts.decoder(recipe, layer)


FAMILIES = {
    "gemma4_text": Family("Gemma4ForCausalLM", _keys, _tensors),
    "gemma4_unified_text": Family("Gemma4UnifiedForCausalLM", _keys, _tensors),
}
