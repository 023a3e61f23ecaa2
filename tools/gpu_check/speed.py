"""The stages that time the GPU: the targets, PyTorch beside them, and a sweep of the tiles and splits."""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tools.gpu_check.models import available_host_bytes, generate
from tools.gpu_check.programs import Failed, Programs, Skipped, announce
from tools.models.recipes import PRESETS, Recipe
from tools.process import describe_exit

LARGE_MODEL_BYTES = 38 << 30  # of GPU memory, with room for 64 streams
LARGE_MODEL_HOST_BYTES = 20 << 30  # for its weights, which are generated in memory, and for the worker
FEW_LAYERS = 4  # whose weights, and whose KV, are still several times the size of L2


@dataclass(frozen=True)
class Sizes:
    name: str
    recipe: Recipe
    prompt: int = 4096
    streams: int = 64
    context: int = 1024
    decoded: int = 128
    rounds: int = 3
    judged: bool = False  # the targets are for this model on this card


def choose_sizes(p: Programs, folder: Path, gpus: list[Any] | None = None) -> Sizes:
    if p.emulated:
        return Sizes("tiny-llama", PRESETS["tiny-llama"], 24, 2, 16, 2, 1)
    rank = (gpus or p.describe_gpus(folder))[0]
    large = rank["budget_bytes"] >= LARGE_MODEL_BYTES and available_host_bytes() >= LARGE_MODEL_HOST_BYTES
    name = "llama-3.1-8b" if large else "llama-3.2-1b"
    return Sizes(name, PRESETS[name], judged=large and "H100" in rank["device_name"])


def _few_layers(s: Sizes, folder: Path) -> tuple[Recipe, Path]:
    recipe = replace(s.recipe, layers=min(s.recipe.layers, FEW_LAYERS), vocab=min(s.recipe.vocab, 4096))
    return recipe, generate(recipe, folder / "few-layers")


def _bench(p: Programs, s: Sizes, model: Path, *flags: object, streams: int = 1) -> Any:
    longest = max(s.prompt, s.context) + s.decoded + 128
    limits = ["--max-model-len", longest, "--max-num-seqs", s.streams, "--max-num-batched-tokens", s.prompt]
    limits += ["--kv-tokens", max(longest, s.streams * (s.context + s.decoded + 128))]
    sizes = ["--rounds", s.rounds, "--prompt-tokens", s.prompt, "--decode-tokens", s.decoded]
    crowd = ["--streams", streams, "--context-tokens", s.context] if streams > 1 else []
    checks = ["--no-check-kernels"] if p.emulated else []  # which take the emulator seconds
    return p.ask("bench", model, *p.on_gpu(0), *limits, *sizes, *crowd, "--profile", *checks, *flags)


@dataclass
class Targets:
    judged: bool
    missed: list[str] = field(default_factory=list)

    def note(self, name: str, figure: str, target: str, met: bool) -> str:
        if not self.judged:
            return f"{name}: {figure}"
        if not met:
            self.missed.append(name)
        return f"{name}: {figure}; the target of {target} is {'met' if met else 'missed'}"

    def share(self, name: str, work: Any, target: float) -> str:
        figure = f"{work['tokens_per_second']:.1f} tokens/s, {work['share']:.1%} of its ceiling"
        return self.note(name, figure, f"{target:.0%}", work["share"] >= target)

    def conclude(self) -> None:
        if self.missed:
            raise Failed(f"targets missed: {'; '.join(self.missed)}")


def _profile(work: Any) -> str:
    times = work["profile"]["seconds"]
    return "its step, in ms: " + ", ".join(f"{name} {1e3 * seconds:.3f}" for name, seconds in times.items())


def speed(p: Programs, folder: Path) -> Iterator[str]:
    s = choose_sizes(p, folder)
    model, targets = generate(s.recipe, folder / s.name), Targets(s.judged)
    found = _bench(p, s, model, "--prompt-logprobs", 5)
    ceilings, prefill, start = found["ceilings"], found["prefill"], found["start"]
    yield (
        f"{s.name}'s shape in {found['dtype']}; a copy moves {ceilings['bytes_per_second'] / 1e9:.0f} GB/s, "
        f"and a large product does {ceilings['flops'] / 1e12:.1f} TFLOP/s"
    )
    yield from (targets.share("decode, one stream", found["decode"], 0.88), _profile(found["decode"]))
    yield from (targets.share(f"prefill of {s.prompt}", prefill, 0.8), _profile(prefill))
    extra = prefill["tokens_per_second"] / prefill["tokens_per_second_with_logprobs"] - 1
    yield targets.note("prompt logprobs", f"{extra:+.1%} in time", "15%", extra <= 0.15)
    seconds = start["seconds"] - start["streaming_seconds"]
    yield targets.note("start to ready, beyond reading the weights", f"{seconds:.1f} s", "5 s", seconds <= 5)

    crowd = _bench(p, s, model, streams=s.streams)["decode"]
    yield from (targets.share(f"decode, {s.streams} streams of {s.context}", crowd, 0.8), _profile(crowd))
    int4 = _bench(p, s, model, "--quantize", "int4")
    yield from (targets.share("int4 decode, one stream", int4["decode"], 0.65), _profile(int4["decode"]))
    fp8 = _bench(p, s, model, "--quantize", "fp8", streams=s.streams)
    for name, work in (
        ("int4 prefill", int4["prefill"]),
        ("fp8 prefill", fp8["prefill"]),
        (f"fp8 decode, {s.streams} streams", fp8["decode"]),
    ):
        yield f"{name}: {work['tokens_per_second']:.1f} tokens/s"
    targets.conclude()


def _ask_pytorch(p: Programs, needs: str, *args: object) -> Any:
    if not importlib.util.find_spec("torch") or not importlib.util.find_spec(needs):
        raise Skipped(f"this Python has no {needs}")
    script = Path(__file__).with_name("pytorch_peer.py")
    command = announce(sys.executable, "-I", script, "cpu" if p.emulated else "cuda", *args)
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        raise Failed(f"PyTorch {describe_exit(done.returncode)}")
    return json.loads(done.stdout.splitlines()[-1])


def attention(p: Programs, folder: Path) -> Iterator[str]:
    s = choose_sizes(p, folder)
    recipe, model = _few_layers(s, folder)
    theirs = _ask_pytorch(p, "torch", "attention", model, s.streams, s.context, s.prompt)
    ours, targets = _bench(p, s, model, streams=s.streams), Targets(s.judged)
    for work, name, target in (
        ("decode", f"decode, {s.streams} streams of {s.context}", 1.0),
        ("prefill", f"prefill of {s.prompt}", 0.9),
    ):
        times = theirs[work]
        yield f"{name}, PyTorch's us a layer: " + ", ".join(f"{k} {1e6 * v:.1f}" for k, v in times.items())
        rival = "flash" if work == "prefill" and "flash" in times else min(times, key=times.get)
        own = max(ours[work]["profile"]["seconds"]["attention"] / recipe.layers, 1e-9)
        ratio = times[rival] / own
        figure = f"{1e6 * own:.1f} us, {ratio:.2f} times the speed of {rival}"
        yield targets.note(name, figure, f"{target:g}", ratio >= target)
    targets.conclude()


def transformers(p: Programs, folder: Path) -> Iterator[str]:
    s = choose_sizes(p, folder)
    model = generate(replace(s.recipe, sparse=True), folder / s.name)  # only its config is read
    found = _ask_pytorch(p, "transformers", "model", model, s.prompt, s.decoded)
    yield (
        f"{s.name}'s shape in transformers {found['version']}, with a static cache: one stream decodes "
        f"{found['decode']:.1f} tokens/s, and a prefill of {s.prompt} runs at {found['prefill']:.0f}"
    )


def overlap(p: Programs, folder: Path) -> Iterator[str]:
    """What --dependent-launch gains."""
    s = choose_sizes(p, folder)
    _, model = _few_layers(s, folder)
    plain, early = (_bench(p, s, model, *flags)["decode"] for flags in ([], ["--dependent-launch"]))
    yield f"one stream decodes {early['tokens_per_second'] / plain['tokens_per_second']:.3f} times as fast"


# Each with the number of streams that it bears on, as a share of the most, and the weights.
SWEEP: list[tuple[str, list[int], float, str]] = [
    ("stream_warps", [2, 4, 8], 0, "none"),
    ("stream_warps", [2, 4, 8], 0, "int4"),
    ("tile_splits", [1, 4, 8, 16], 0.5, "none"),
    ("tile_splits", [1, 4, 8, 16], 1, "int4"),
    ("tile_rows", [32, 64], 1, "int4"),
    ("fused_rows", [32, 64], 1, "none"),
    ("fused_qkv_rows", [32, 256], 1, "none"),
    ("attention_fill", [50, 100, 200, 400], 1, "none"),
    ("algorithms", [1, 4, 8], 1, "none"),
]


def sweep(p: Programs, folder: Path) -> Iterator[str]:
    s = choose_sizes(p, folder)
    _, model = _few_layers(s, folder)
    for choice, values, crowd, weights in SWEEP:
        streams = max(1, round(crowd * s.streams))
        for value in values[:1] if p.emulated else values:
            os.environ["PLIMSOLL_GPU_TUNING"] = f"{choice}={value}"
            found = _bench(p, s, model, "--quantize", weights, "--no-check-kernels", streams=streams)
            yield (
                f"{choice}={value}, --quantize {weights}: decode of {streams} at "
                f"{found['decode']['tokens_per_second']:.0f} tokens/s, prefill at "
                f"{found['prefill']['tokens_per_second']:.0f}; decode's {_profile(found['decode'])[4:]}"
            )
