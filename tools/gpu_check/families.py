"""The stages that compare each family with mechanisms of its own with the CPU back end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tools.gpu_check.accuracy import FP16_BOUND, Trial, compare, pair_of_gpus
from tools.gpu_check.programs import Programs
from tools.models.recipes import PRESETS

# On these models transformers in bf16 is up to 0.05 nats from itself in fp32, and this is twice that.
BF16_BOUND = 0.1


def _trial(preset: str, dtype: str = "float16", **changes: Any) -> Trial:
    """The preset, wide enough for the card's usual kernels. Every expert is used, so that rounding cannot
    change the choice, which the kernel tests check."""
    tiny = PRESETS[preset]
    keys = {**tiny.keys, **changes.pop("keys", {})}
    small = replace(tiny, experts_used=tiny.experts, keys=keys)
    wide_keys = keys | ({"moe_latent_size": 256} if "moe_latent_size" in keys else {})
    wide = replace(small, keys=wide_keys, hidden=1024, mlp_width=384, dense_width=1024, vocab=8003, **changes)
    bound = FP16_BOUND if dtype == "float16" else BF16_BOUND
    return Trial(wide, bound, gpu_flags=("--dtype", dtype), emulated_recipe=small)


_QWEN: dict[str, Any] = {"heads": 12, "kv_heads": 2, "recurrent_heads": 24, "recurrent_groups": 8}
_NEMOTRON: dict[str, Any] = {"heads": 16, "kv_heads": 1, "recurrent_heads": 32, "recurrent_groups": 2}
TRIALS = {
    "Qwen 3.5": _trial("tiny-qwen3.5", **_QWEN),
    "Qwen 3.5 with experts, in bf16": _trial("tiny-qwen3.5-moe", "bfloat16", **_QWEN),
    "gpt-oss": _trial("tiny-gpt-oss", heads=16),
    "gpt-oss in MXFP4": _trial(
        "tiny-gpt-oss", "bfloat16", keys={"quantization_config": {"quant_method": "mxfp4"}}, heads=16
    ),
    "Gemma 4": _trial("tiny-gemma4", heads=8),
    "Gemma 4 with experts, in bf16": _trial("tiny-gemma4-moe", "bfloat16", heads=16),
    "Nemotron 3": _trial("tiny-nemotron3", **_NEMOTRON),
    "Nemotron 3 Nano, in bf16": _trial("tiny-nemotron3-nano", "bfloat16", **_NEMOTRON),
    "GLM-4.5": _trial("tiny-glm4.5", keys={"topk_group": 3}, heads=24),
    "MiniMax M2": _trial("tiny-minimax-m2", heads=12),
    "MiMo V2": _trial("tiny-mimo-v2", heads=32),
    "Ministral 3": _trial("tiny-ministral3", heads=8),
}
# These split their state, or add up something more over the ranks.
SPLIT = ("Qwen 3.5", "gpt-oss in MXFP4", "Gemma 4 with experts, in bf16", "Nemotron 3", "MiniMax M2")


def families(programs: Programs, folder: Path) -> Iterator[str]:
    yield from compare(programs, folder, TRIALS, (0,))


def split_families(programs: Programs, folder: Path) -> Iterator[str]:
    yield from compare(
        programs, folder, {name: TRIALS[name] for name in SPLIT}, pair_of_gpus(programs, folder)
    )
