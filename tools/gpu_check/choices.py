"""The stage that reports which kernels a start chooses on this card, and fails if it had to bar any."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from tools.gpu_check.models import generate
from tools.gpu_check.programs import Failed, Programs
from tools.gpu_check.sizes import choose_sizes
from tools.models.recipes import PRESETS


def _site(choice: Any) -> tuple[object, ...]:
    return tuple(choice.get(key) for key in ("operation", "outputs", "depth", "weights", "variant", "chosen"))


def table(choices: list[Any]) -> Iterator[str]:
    """Neighbouring sizes of step with the same winner share a line, which has the times of the largest."""
    yield "| Operation | Shape | Weights | Rows | Chosen | Microseconds at the most rows |"
    yield "|---|---|---|---|---|---|"
    for _, run in groupby(choices, _site):
        first, *others = run
        last = others[-1] if others else first
        rows = f"{first['rows']} to {last['rows']}" if others else last["rows"]
        times = ", ".join(f"{name} {time:.1f}" for name, time in last["microseconds"].items())
        shape, weights = f"{last['outputs']} x {last['depth']}", last.get("weights", "")
        yield f"| {last['operation']} | {shape} | {weights} | {rows} | {last['chosen']} | {times} |"


def choices(programs: Programs, folder: Path) -> Iterator[str]:
    sizes = choose_sizes(programs, folder)
    experts = "tiny-qwen3-moe" if programs.emulated else "qwen3-30b-a3b"
    cases = [(sizes.name, "none"), (sizes.name, "fp8"), (sizes.name, "int4"), (experts, "fp8")]
    barred = set()
    for name, quantize in cases[:1] if programs.emulated else cases:
        # Layers that are alike make the same choices, and only the configuration is read.
        model = generate(replace(PRESETS[name], layers=1, sparse=True), folder / name)
        limits = ("--max-num-seqs", 1, "--max-num-batched-tokens", 2) if programs.emulated else ()
        (rank,) = programs.run_json("doctor", model, *programs.on_gpu(0), "--quantize", quantize, *limits)[
            "ranks"
        ]
        yield f"{name}'s shape, with --quantize {quantize}:"
        yield from table(rank["choices"])
        for candidate in rank["barred"]:
            barred.add(candidate["name"])
            yield f"{candidate['name']} is barred: {candidate['reason']}"
    if barred:
        raise Failed(f"a server would start, but without {', '.join(sorted(barred))}")
