"""Wraps a text model as the checkpoints that also see do. Only a few of the vision tower's tensors exist."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tools.models.families.parts import Keys, Tensor
from tools.models.recipes import Recipe

VISION = 16  # the tower's hidden size
VISION_KEYS = {"hidden_size": VISION, "intermediate_size": VISION, "patch_size": 2}


@dataclass(frozen=True)
class Wrapper:
    architecture: str
    model_type: str
    text_prefix: str  # in place of "model."
    head_prefix: str
    vision_keys: Keys
    vision_tensors: dict[str, tuple[int, ...]]  # a size of 0 stands for the text model's hidden size
    repeats_tie: bool = True  # tie_word_embeddings is at the top level too


def _qwen(architecture: str, model_type: str) -> Wrapper:
    return Wrapper(
        architecture,
        model_type,
        text_prefix="model.language_model.",
        head_prefix="",
        vision_keys={"model_type": model_type, "depth": 1, "num_heads": 1, "out_hidden_size": VISION},
        vision_tensors={
            "model.visual.patch_embed.proj.weight": (VISION, 3, 2, 2, 2),
            "model.visual.blocks.0.attn.qkv.weight": (3 * VISION, VISION),
            "model.visual.merger.norm.weight": (VISION,),
        },
    )


_ONE_LAYER = {"num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": VISION}
_MISTRAL = Wrapper(
    "Mistral3ForConditionalGeneration",
    "mistral3",
    text_prefix="language_model.model.",
    head_prefix="language_model.",
    vision_keys={"model_type": "pixtral", "image_size": 8, **_ONE_LAYER},
    vision_tensors={
        "vision_tower.patch_conv.weight": (VISION, 3, 2, 2),
        "vision_tower.transformer.layers.0.attention.q_proj.weight": (VISION, VISION),
        "multi_modal_projector.norm.weight": (VISION,),
    },
    repeats_tie=False,
)
WRAPPERS = {
    "qwen3_5_text": _qwen("Qwen3_5ForConditionalGeneration", "qwen3_5"),
    "qwen3_5_moe_text": _qwen("Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe"),
    "gemma4_text": Wrapper(
        "Gemma4ForConditionalGeneration",
        "gemma4",
        text_prefix="model.language_model.",
        head_prefix="",
        vision_keys={"model_type": "gemma4_vision", "num_key_value_heads": 1, **_ONE_LAYER},
        vision_tensors={
            "model.vision_tower.encoder.layers.0.self_attn.q_proj.linear.weight": (VISION, VISION),
            "model.vision_tower.encoder.layers.0.input_layernorm.weight": (VISION,),
            "model.embed_vision.embedding_projection.weight": (0, VISION),
        },
    ),
    "gemma4_unified_text": Wrapper(
        "Gemma4UnifiedForConditionalGeneration",
        "gemma4_unified",
        text_prefix="model.language_model.",
        head_prefix="",
        vision_keys={"mm_embed_dim": VISION, "output_proj_dims": VISION},
        vision_tensors={"model.vision_embedder.pos_norm.weight": (VISION,)},
    ),
    "glm4v_moe_text": Wrapper(
        "Glm4vMoeForConditionalGeneration",
        "glm4v_moe",
        text_prefix="model.language_model.",
        head_prefix="",
        vision_keys={"depth": 1, "num_heads": 1, "out_hidden_size": VISION},
        vision_tensors={"model.visual.blocks.0.attn.qkv.weight": (3 * VISION, VISION)},
    ),
    "mistral": _MISTRAL,
    "ministral3": _MISTRAL,
}


def config(recipe: Recipe, text: Keys) -> Keys:
    wrapper = WRAPPERS[recipe.family]
    repeated = ["dtype", "torch_dtype", *(["tie_word_embeddings"] if wrapper.repeats_tie else [])]
    return {
        "architectures": [wrapper.architecture],
        "model_type": wrapper.model_type,
        **{key: text[key] for key in repeated if key in text},
        "text_config": {key: value for key, value in text.items() if key != "architectures"},
        "vision_config": VISION_KEYS | wrapper.vision_keys,
    }


def tensors(recipe: Recipe, text: Iterable[Tensor]) -> Iterator[Tensor]:
    wrapper = WRAPPERS[recipe.family]
    for tensor in text:
        name = tensor.name
        if name.startswith("model."):
            name = wrapper.text_prefix + name.removeprefix("model.")
        elif name.startswith("lm_head."):
            name = wrapper.head_prefix + name
        yield replace(tensor, name=name, drawn_as=tensor.name)
    for name, shape in wrapper.vision_tensors.items():
        yield Tensor(name, tuple(size or recipe.hidden for size in shape), spread=1.0)
