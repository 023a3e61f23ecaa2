"""The stages that time PyTorch on the same card: its attention beside ours, and transformers."""

from __future__ import annotations

import importlib.util
import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tools.gpu_check import targets
from tools.gpu_check.models import generate
from tools.gpu_check.programs import Failed, Programs, Skipped, announce
from tools.gpu_check.sizes import bench, choose_sizes, few_layers, one_step_of
from tools.gpu_check.targets import Verdicts
from tools.process import describe_exit


def _require(*packages: str) -> None:
    if absent := [name for name in packages if not importlib.util.find_spec(name)]:
        raise Skipped(f"this Python has no {absent[0]}")


def _ask_pytorch(programs: Programs, *args: object) -> Any:
    script = Path(__file__).with_name("pytorch_peer.py")
    command = announce(sys.executable, "-I", script, "cpu" if programs.emulated else "cuda", *args)
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        raise Failed(f"PyTorch {describe_exit(done.returncode)}")
    return json.loads(done.stdout.splitlines()[-1])


def attention(programs: Programs, folder: Path) -> Iterator[str]:
    _require("torch")
    sizes = choose_sizes(programs, folder)
    recipe, model = few_layers(sizes.recipe, folder)
    prompt, verdicts = sizes.long_prompt, Verdicts(sizes.has_targets)
    theirs = _ask_pytorch(programs, "attention", model, sizes.streams, sizes.context, prompt)
    ours = bench(programs, sizes, model, *one_step_of(prompt, sizes), prompt=prompt, streams=sizes.streams)
    for work, name, target in (
        ("decode", f"decode, {sizes.streams} streams of {sizes.context}", targets.DECODE_ATTENTION),
        ("prefill", f"prefill of {prompt}", targets.PREFILL_ATTENTION),
    ):
        times = theirs[work]
        if not times:
            raise Failed(f"none of PyTorch's back ends can do {name}")
        yield f"{name}, PyTorch's us a layer: " + ", ".join(f"{k} {1e6 * v:.1f}" for k, v in times.items())
        own = max(ours[work]["profile"]["seconds"]["attention"] / recipe.layers, 1e-9)
        yield verdicts.judge(name, target, min(times.values()) / own, f"{1e6 * own:.1f} us")
    verdicts.conclude()


def transformers(programs: Programs, folder: Path) -> Iterator[str]:
    _require("torch", "transformers")
    sizes = choose_sizes(programs, folder)
    model = generate(replace(sizes.recipe, sparse=True), folder / sizes.name)  # only its config is read
    found = _ask_pytorch(programs, "model", model, sizes.prompt, sizes.decoded)
    yield (
        f"{sizes.name}'s shape in transformers {found['version']}, with a static cache: one stream decodes "
        f"{found['decode']:.1f} tokens/s, and a prefill of {sizes.prompt} runs at {found['prefill']:.0f}"
    )
