"""gpt-oss. Its experts are in MXFP4 if the recipe's keys have a quantization_config, as published."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tools.models.families import parts
from tools.models.families.parts import BIAS_SPREAD, Family, Keys, Tensor
from tools.models.recipes import Recipe

# One gate in twenty-five then passes the limit of 7, and the experts' outputs are about 1 again.
UP_GAIN, DOWN_GAIN = 4.0, 0.125
MXFP4_BLOCK, MXFP4_CODES_RMS, MXFP4_SCALE_OF_ONE = 32, 2.93, 127


def _keys(recipe: Recipe) -> Keys:
    return {
        **parts.usual_keys(recipe),
        **parts.rope_keys(recipe),
        "layer_types": [("sliding_attention", "full_attention")[i % 2] for i in range(recipe.layers)],
        "sliding_window": 21,
        "attention_bias": True,
        "rms_norm_eps": 1e-5,
        "num_local_experts": recipe.experts,
        "num_experts_per_tok": recipe.experts_used,
        "experts_per_token": recipe.experts_used,
        "swiglu_limit": 7.0,
    }


def _stack(name: str, shape: tuple[int, int, int], gain: float, packed: bool) -> Iterator[Tensor]:
    count, outputs, inputs = shape
    spread = gain / math.sqrt(inputs)
    if packed:
        blocks = (count, outputs, inputs // MXFP4_BLOCK)
        exponent = MXFP4_SCALE_OF_ONE + math.frexp(spread / MXFP4_CODES_RMS)[1] - 1
        # Bytes wrap round, so a wide spread makes every code as likely.
        yield Tensor(f"{name}_blocks", (*blocks, MXFP4_BLOCK // 2), spread=1000.0, dtype="uint8")
        yield Tensor(f"{name}_scales", blocks, spread=0.5, mean=exponent, dtype="uint8")
    else:
        yield Tensor(name, (count, inputs, outputs), spread)
    yield Tensor(f"{name}_bias", (count, outputs), BIAS_SPREAD * max(gain, 1))


def _tensors(recipe: Recipe, keys: Keys) -> Iterator[Tensor]:
    count, hidden, width = recipe.experts, recipe.hidden, recipe.mlp_width
    packed, bias = "quantization_config" in keys, keys["attention_bias"]

    def layer(name: str, _: int) -> Iterator[Tensor]:
        yield from parts.layer_norms(recipe, name)
        yield from parts.attention(recipe, f"{name}.self_attn", bias, bias)
        yield parts.sinks(recipe, f"{name}.self_attn.sinks")
        yield from parts.linear(f"{name}.mlp.router", count, hidden, parts.ROUTER_SPREAD)
        yield Tensor(f"{name}.mlp.router.bias", (count,), spread=1.0)
        yield from _stack(f"{name}.mlp.experts.gate_up_proj", (count, 2 * width, hidden), UP_GAIN, packed)
        yield from _stack(f"{name}.mlp.experts.down_proj", (count, hidden, width), DOWN_GAIN, packed)

    return parts.decoder(recipe, layer)


FAMILIES = {"gpt_oss": Family("GptOssForCausalLM", _keys, _tensors)}
