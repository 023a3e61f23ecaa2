"""What the families' checkpoints are put together from: tensors, and the spread of their random values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tools.models.recipes import Dtype, Recipe

# Standard deviations of the random values.
LOGIT_SPREAD = 2.0
BIAS_SPREAD = 0.3
GAIN_SPREAD = 0.2
ROUTER_SPREAD = 2.0
SIGMOID_ROUTER_SPREAD = 1.0  # more would saturate the best scores, and the bias alone would choose
CHOICE_BIAS_SPREAD = 0.15

Keys = dict[str, Any]  # the text model's part of config.json
StoredType = Dtype | Literal["uint8"]
GATED = ("gate_proj", "up_proj", "down_proj")


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    spread: float  # standard deviation
    mean: float = 0.0
    dtype: StoredType | None = None  # where it is not the recipe's
    drawn_as: str = ""  # the name that seeds its values, where that is not its own

    @property
    def count(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Family:
    """`tensors` is given what `keys` returned, with the recipe's own keys on top, so that the two agree."""

    architecture: str
    keys: Callable[[Recipe], Keys]
    tensors: Callable[[Recipe, Keys], Iterable[Tensor]]


def in_fp32(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    return (replace(tensor, dtype="float32") for tensor in tensors)


def linear(name: str, outputs: int, inputs: int, gain: float = 1.0, bias: bool = False) -> Iterator[Tensor]:
    yield Tensor(f"{name}.weight", (outputs, inputs), gain / math.sqrt(inputs))
    if bias:
        yield Tensor(f"{name}.bias", (outputs,), BIAS_SPREAD)


def norm(name: str, size: int, mean: float = 1.0) -> Tensor:
    return Tensor(f"{name}.weight", (size,), GAIN_SPREAD, mean)


def embedding(recipe: Recipe, name: str, rows: int, gain: float = 1.0) -> Tensor:
    return Tensor(f"{name}.weight", (rows, recipe.hidden), gain * LOGIT_SPREAD / math.sqrt(recipe.hidden))


def decoder(
    recipe: Recipe, layer: Callable[[str, int], Iterable[Tensor]], norm_mean: float = 1.0
) -> Iterator[Tensor]:
    """A whole model under Llama's names. `layer` is given each layer's name and number."""
    yield embedding(recipe, "model.embed_tokens", recipe.vocab, recipe.embedding_gain)
    for i in range(recipe.layers):
        yield from layer(f"model.layers.{i}", i)
    yield norm("model.norm", recipe.hidden, norm_mean)
    if not recipe.tied:
        yield embedding(recipe, "lm_head", recipe.vocab)


def layer_norms(recipe: Recipe, layer: str, mean: float = 1.0) -> Iterator[Tensor]:
    yield norm(f"{layer}.input_layernorm", recipe.hidden, mean)
    yield norm(f"{layer}.post_attention_layernorm", recipe.hidden, mean)


def score_gain(recipe: Recipe) -> float:
    """What queries and keys are each multiplied by, so that scores have the recipe's spread."""
    return math.sqrt(recipe.score_spread)


def attention(recipe: Recipe, stem: str, qkv_bias: bool = False, out_bias: bool = False) -> Iterator[Tensor]:
    queries, keys = recipe.heads * recipe.head_size, recipe.kv_heads * recipe.head_size
    yield from linear(f"{stem}.q_proj", queries, recipe.hidden, score_gain(recipe), qkv_bias)
    yield from linear(f"{stem}.k_proj", keys, recipe.hidden, score_gain(recipe), qkv_bias)
    yield from linear(f"{stem}.v_proj", keys, recipe.hidden, bias=qkv_bias)
    yield from linear(f"{stem}.o_proj", recipe.hidden, queries, bias=out_bias)


def sinks(recipe: Recipe, name: str) -> Tensor:
    """They are about as large as the best of twenty scores, so each takes a fair share of its softmax."""
    return Tensor(name, (recipe.heads,), spread=1.0, mean=1.6 * recipe.score_spread)


def decays(stem: str, heads: int) -> Iterator[Tensor]:
    """A recurrent head's state then lasts from a few tokens to a few hundred."""
    yield Tensor(f"{stem}.A_log", (heads,), spread=1.0, mean=-1.0, dtype="float32")
    yield Tensor(f"{stem}.dt_bias", (heads,), spread=1.0, mean=-2.0)


def convolution(name: str, channels: int, taps: int, bias: bool = False) -> Iterator[Tensor]:
    yield Tensor(f"{name}.weight", (channels, 1, taps), 1 / math.sqrt(taps))
    if bias:
        yield Tensor(f"{name}.bias", (channels,), BIAS_SPREAD)


def mlp(stem: str, hidden: int, width: int, names: Sequence[str] = GATED) -> Iterator[Tensor]:
    *ups, down = names
    for up in ups:
        yield from linear(f"{stem}.{up}", width, hidden)
    yield from linear(f"{stem}.{down}", hidden, width)


def experts(recipe: Recipe, stem: str, names: Sequence[str] = GATED, hidden: int = 0) -> Iterator[Tensor]:
    for expert in range(recipe.experts):
        yield from mlp(f"{stem}.{expert}", hidden or recipe.hidden, recipe.mlp_width, names)


def stacked_experts(recipe: Recipe, stem: str) -> Iterator[Tensor]:
    count, hidden, width = recipe.experts, recipe.hidden, recipe.mlp_width
    yield Tensor(f"{stem}.gate_up_proj", (count, 2 * width, hidden), 1 / math.sqrt(hidden))
    yield Tensor(f"{stem}.down_proj", (count, hidden, width), 1 / math.sqrt(width))


def is_dense(keys: Keys, layer: int) -> bool:
    """Whether Qwen's keys give this layer an MLP in place of experts."""
    return layer in keys.get("mlp_only_layers", []) or (layer + 1) % keys.get("decoder_sparse_step", 1) != 0


def sigmoid_router(recipe: Recipe, name: str, bias_stem: str = "") -> Iterator[Tensor]:
    yield from linear(name, recipe.experts, recipe.hidden, SIGMOID_ROUTER_SPREAD)
    bias = f"{bias_stem or name}.e_score_correction_bias"
    yield Tensor(bias, (recipe.experts,), CHOICE_BIAS_SPREAD, dtype="float32")


def size_keys(recipe: Recipe) -> Keys:
    """The keys that most families spell alike."""
    return {
        "num_hidden_layers": recipe.layers,
        "hidden_size": recipe.hidden,
        "num_attention_heads": recipe.heads,
        "num_key_value_heads": recipe.kv_heads,
        "head_dim": recipe.head_size,
        "intermediate_size": recipe.mlp_width,
        "max_position_embeddings": recipe.max_positions,
    }


def usual_keys(recipe: Recipe) -> Keys:
    return size_keys(recipe) | {"hidden_act": recipe.activation, "tie_word_embeddings": recipe.tied}


def rope_keys(recipe: Recipe, **more: object) -> Keys:
    """`more` goes where the recipe's version of transformers keeps it."""
    if not recipe.new_spellings:
        return {"rope_theta": recipe.rope_theta, "rope_scaling": recipe.rope_scaling, **more}
    scaling = recipe.rope_scaling or {"rope_type": "default"}
    return {"rope_parameters": {"rope_theta": recipe.rope_theta, **scaling, **more}}
