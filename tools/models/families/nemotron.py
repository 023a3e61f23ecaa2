"""Nemotron 3. A layer is one mixer: Mamba 2 (M), attention (*), experts (E) or an MLP (-)."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tools.models.families import parts
from tools.models.families.parts import Family, Keys, Tensor, linear, norm
from tools.models.recipes import Recipe

UNGATED = ("up_proj", "down_proj")
PATTERN = "ME*M-E"  # repeated as far as the layers go


def _keys(recipe: Recipe) -> Keys:
    return parts.size_keys(recipe) | {
        "hybrid_override_pattern": (PATTERN * recipe.layers)[: recipe.layers],
        "tie_word_embeddings": recipe.tied,
        "layer_norm_epsilon": 1e-5,
        "norm_eps": 1e-5,
        "residual_in_fp32": False,
        "attention_bias": False,
        "sliding_window": None,
        "rope_theta": 10000,  # though nothing rotates
        "partial_rotary_factor": 1.0,
        "mamba_num_heads": recipe.recurrent_heads,
        "n_groups": recipe.recurrent_groups,
        "mamba_head_dim": 64,
        "ssm_state_size": 128,
        "conv_kernel": 4,
        "chunk_size": 128,
        "expand": 2,
        "mamba_hidden_act": "silu",
        "mamba_proj_bias": False,
        "mamba_ssm_cache_dtype": "float32",
        "use_bias": False,
        "use_conv_bias": True,
        "time_step_floor": 0.0001,
        "time_step_min": 0.001,
        "time_step_max": 0.1,
        "time_step_limit": [0.0, math.inf],
        "mlp_hidden_act": recipe.activation,
        "mlp_bias": False,
        "intermediate_size": recipe.dense_width,
        "n_routed_experts": recipe.experts,
        "num_experts_per_tok": recipe.experts_used,
        "moe_intermediate_size": recipe.mlp_width,
        "n_shared_experts": 1,
        "moe_shared_expert_intermediate_size": recipe.shared_experts * recipe.mlp_width,
        "n_group": 1,
        "topk_group": 1,
        "norm_topk_prob": True,
        "routed_scaling_factor": 1.5,
        "num_nextn_predict_layers": 1,
        "mtp_hybrid_override_pattern": "*E",
    }


def _mamba(recipe: Recipe, keys: Keys, stem: str) -> Iterator[Tensor]:
    heads = keys["mamba_num_heads"]
    values = heads * keys["mamba_head_dim"]
    mixed = values + 2 * keys["n_groups"] * keys["ssm_state_size"]
    yield from linear(f"{stem}.in_proj", values + mixed + heads, recipe.hidden, bias=keys["use_bias"])
    yield from parts.convolution(f"{stem}.conv1d", mixed, keys["conv_kernel"], keys["use_conv_bias"])
    yield from parts.decays(stem, heads)
    yield Tensor(f"{stem}.D", (heads,), spread=1.5, mean=3.0, dtype="float32")  # to rival the state's share
    yield norm(f"{stem}.norm", values)
    yield from linear(f"{stem}.out_proj", recipe.hidden, values, bias=keys["use_bias"])


def _experts(recipe: Recipe, keys: Keys, stem: str) -> Iterator[Tensor]:
    latent = keys.get("moe_latent_size") or 0
    yield from parts.in_fp32(parts.sigmoid_router(recipe, f"{stem}.gate"))
    yield from parts.experts(recipe, f"{stem}.experts", UNGATED, latent)
    shared_width = keys["moe_shared_expert_intermediate_size"]
    yield from parts.mlp(f"{stem}.shared_experts", recipe.hidden, shared_width, UNGATED)
    if latent:
        yield from linear(f"{stem}.fc1_latent_proj", latent, recipe.hidden)
        yield from linear(f"{stem}.fc2_latent_proj", recipe.hidden, latent)


def _tensors(recipe: Recipe, keys: Keys) -> Iterator[Tensor]:
    yield parts.embedding(recipe, "backbone.embeddings", recipe.vocab, recipe.embedding_gain)
    for number, kind in enumerate(keys["hybrid_override_pattern"]):
        stem = f"backbone.layers.{number}.mixer"
        yield norm(f"backbone.layers.{number}.norm", recipe.hidden)
        yield from {
            "M": _mamba(recipe, keys, stem),
            "*": parts.attention(recipe, stem),
            "E": _experts(recipe, keys, stem),
            "-": parts.mlp(stem, recipe.hidden, keys["intermediate_size"], UNGATED),
        }[kind]
    yield norm("backbone.norm_f", recipe.hidden)
    if not recipe.tied:
        yield parts.embedding(recipe, "lm_head", recipe.vocab)
    yield from linear("mtp.layers.0.eh_proj", recipe.hidden, 2 * recipe.hidden)
    yield norm("mtp.layers.0.enorm", recipe.hidden)


FAMILIES = {"nemotron_h": Family("NemotronHForCausalLM", _keys, _tensors)}
