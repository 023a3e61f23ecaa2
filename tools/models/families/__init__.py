"""Each family's tensors and config.json, as its published checkpoints have them."""

from __future__ import annotations

from tools.models.families import gemma4, glm4_moe, gpt_oss, llama, mimo, minimax, multimodal, nemotron, qwen
from tools.models.families.parts import Family, Keys, Tensor
from tools.models.recipes import BEGIN_ID, END_ID, Recipe

FAMILIES: dict[str, Family] = {
    model_type: family
    for module in (llama, qwen, gemma4, gpt_oss, glm4_moe, minimax, nemotron, mimo)
    for model_type, family in module.FAMILIES.items()
}


def _text_keys(recipe: Recipe) -> Keys:
    family = FAMILIES[recipe.family]
    return {
        "architectures": [family.architecture],
        **family.keys(recipe),
        "model_type": recipe.family,
        "vocab_size": recipe.vocab,
        "bos_token_id": BEGIN_ID,
        "eos_token_id": END_ID,
        "dtype" if recipe.new_spellings else "torch_dtype": recipe.dtype,
        **recipe.keys,
    }


def config(recipe: Recipe) -> Keys:
    """The contents of config.json."""
    text = _text_keys(recipe)
    return multimodal.config(recipe, text) if recipe.multimodal else text


def tensors(recipe: Recipe) -> list[Tensor]:
    """The checkpoint's tensors, in the order in which they are stored."""
    text = FAMILIES[recipe.family].tensors(recipe, _text_keys(recipe))
    return list(multimodal.tensors(recipe, text) if recipe.multimodal else text)
