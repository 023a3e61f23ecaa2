"""MiniMax M2."""

from __future__ import annotations

from collections.abc import Iterator

from tools.models.families import parts
from tools.models.families.parts import Family, Keys, Tensor, norm
from tools.models.recipes import Recipe


def _keys(recipe: Recipe) -> Keys:
    return {
        **parts.usual_keys(recipe),
        "attn_type_list": [1] * recipe.layers,
        "rope_theta": recipe.rope_theta,
        "rotary_dim": recipe.head_size // 2,
        "use_qk_norm": True,
        "qk_norm_type": "per_layer",
        "rms_norm_eps": 1e-6,
        "num_local_experts": recipe.experts,
        "num_experts_per_tok": recipe.experts_used,
        "scoring_func": "sigmoid",
        "use_routing_bias": True,
        "shared_intermediate_size": 0,
        "use_mtp": True,
        "num_mtp_modules": 3,
        "mtp_transformer_layers": 1,
    }


def _tensors(recipe: Recipe, _: Keys) -> Iterator[Tensor]:
    def layer(name: str, _: int) -> Iterator[Tensor]:
        yield from parts.layer_norms(recipe, name)
        yield from parts.attention(recipe, f"{name}.self_attn")
        for part, heads in (("q_norm", recipe.heads), ("k_norm", recipe.kv_heads)):
            yield norm(f"{name}.self_attn.{part}", heads * recipe.head_size, parts.score_gain(recipe))
        stem = f"{name}.block_sparse_moe"
        yield from parts.in_fp32(parts.sigmoid_router(recipe, f"{stem}.gate", bias_stem=stem))
        yield from parts.experts(recipe, f"{stem}.experts", ("w1", "w3", "w2"))

    return parts.decoder(recipe, layer)


FAMILIES = {"minimax_m2": Family("MiniMaxM2ForCausalLM", _keys, _tensors)}
