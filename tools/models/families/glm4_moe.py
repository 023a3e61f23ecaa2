"""GLM-4.5 to 4.7. The file has a layer past the last, which predicts a further token."""

from __future__ import annotations

from collections.abc import Iterator

from tools.models.families import parts
from tools.models.families.parts import Family, Keys, Tensor, norm
from tools.models.recipes import Recipe


def _keys(recipe: Recipe) -> Keys:
    return {
        **parts.usual_keys(recipe),
        **parts.rope_keys(recipe, partial_rotary_factor=0.5),
        "attention_bias": True,
        "use_qk_norm": True,
        "rms_norm_eps": 1e-5,
        "first_k_dense_replace": 1,
        "intermediate_size": recipe.dense_width,
        "moe_intermediate_size": recipe.mlp_width,
        "n_routed_experts": recipe.experts,
        "n_shared_experts": recipe.shared_experts,
        "num_experts_per_tok": recipe.experts_used,
        "n_group": 1,
        "topk_group": 1,
        "norm_topk_prob": True,
        "routed_scaling_factor": 2.5,
        "num_nextn_predict_layers": 1,
    }


def _vision_keys(recipe: Recipe) -> Keys:
    """Those of the text model in GLM-4.5V and 4.6V. Its three kinds of position are the same for text."""
    pairs = recipe.head_size // 4
    sections = [pairs // 4, pairs * 3 // 8, pairs * 3 // 8]
    return _keys(recipe) | {
        "use_qk_norm": False,
        "num_nextn_predict_layers": 0,
        "rope_scaling": {"rope_type": "default", "mrope_section": sections},
    }


def _tensors(recipe: Recipe, keys: Keys) -> Iterator[Tensor]:
    def layer(name: str, number: int) -> Iterator[Tensor]:
        yield from parts.layer_norms(recipe, name)
        yield from parts.attention(recipe, f"{name}.self_attn", keys["attention_bias"])
        for part in ("q_norm", "k_norm") if keys["use_qk_norm"] else ():
            yield norm(f"{name}.self_attn.{part}", recipe.head_size, parts.score_gain(recipe))
        if number < keys["first_k_dense_replace"]:
            yield from parts.mlp(f"{name}.mlp", recipe.hidden, keys["intermediate_size"])
            return
        yield from parts.sigmoid_router(recipe, f"{name}.mlp.gate")
        yield from parts.experts(recipe, f"{name}.mlp.experts")
        shared_width = recipe.shared_experts * recipe.mlp_width
        yield from parts.mlp(f"{name}.mlp.shared_experts", recipe.hidden, shared_width)

    yield from parts.decoder(recipe, layer)
    for number in range(recipe.layers, recipe.layers + keys["num_nextn_predict_layers"]):
        name = f"model.layers.{number}"
        yield from layer(name, number)
        yield from (norm(f"{name}.{part}", recipe.hidden) for part in ("enorm", "hnorm", "shared_head.norm"))
        yield from parts.linear(f"{name}.eh_proj", recipe.hidden, 2 * recipe.hidden)
        yield parts.embedding(recipe, f"{name}.embed_tokens", recipe.vocab)
        yield parts.embedding(recipe, f"{name}.shared_head.head", recipe.vocab)


FAMILIES = {
    "glm4_moe": Family("Glm4MoeForCausalLM", _keys, _tensors),
    "glm4v_moe_text": Family("Glm4vMoeTextModel", _vision_keys, _tensors),
}
