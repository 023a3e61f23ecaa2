"""The stage that times the experts of Qwen3-30B-A3B, with their routing, against a large dense product."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tools.gpu_check import targets
from tools.gpu_check.programs import Programs
from tools.gpu_check.sizes import bench, choose_sizes, describe_profile, few_layers, one_step_of
from tools.gpu_check.targets import Verdicts
from tools.models.recipes import PRESETS, Recipe

ROWS = 2048


def flops_a_row(recipe: Recipe) -> int:
    """Of the three matrices of each expert that a row uses, in all layers. The router's do not count."""
    return 2 * recipe.layers * recipe.experts_used * 3 * recipe.hidden * recipe.mlp_width


def experts(programs: Programs, folder: Path) -> Iterator[str]:
    sizes = choose_sizes(programs, folder)
    name, rows = ("tiny-qwen3-moe", sizes.long_prompt) if programs.emulated else ("qwen3-30b-a3b", ROWS)
    recipe = PRESETS[name] if sizes.is_large else replace(PRESETS[name], layers=1)
    recipe, model = few_layers(recipe, folder)
    verdicts = Verdicts(sizes.has_targets)
    for weights, quantize, ceiling in (("16 bits", "none", "flops"), ("fp8", "fp8", "fp8_flops")):
        flags = ("--quantize", quantize, *one_step_of(rows, sizes))
        found = bench(programs, sizes, model, *flags, prompt=rows, streams=sizes.streams)
        profile, dense = found["prefill"]["profile"], found["ceilings"].get(ceiling)
        seconds = max(profile["seconds"]["experts"], 1e-9)
        flops = profile["tokens"] * flops_a_row(recipe) / seconds
        what = f"{name}'s experts in {weights}, {profile['tokens']} rows"
        detail = f"{1e3 * seconds / recipe.layers:.3f} ms a layer, {flops / 1e12:.1f} TFLOP/s"
        if dense:
            yield verdicts.judge(what, targets.EXPERTS, flops / dense, f"{detail} beside {dense / 1e12:.1f}")
        else:
            yield f"{what}: {detail}; cuBLASLt has no product in that type here"
            verdicts.missed += [what] if verdicts.has_targets else []
        yield f"decode of {sizes.streams} streams; {describe_profile(found['decode'])}"
    verdicts.conclude()
