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
from typing import Any, NamedTuple

from tools.gpu_check.models import available_host_bytes, generate
from tools.gpu_check.programs import Failed, Programs, Skipped, announce
from tools.models.recipes import PRESETS, Recipe
from tools.process import describe_exit

LARGE_MODEL_BYTES = 38 << 30  # of GPU memory, with room for 64 streams
LARGE_MODEL_HOST_BYTES = 20 << 30  # for its weights, which are generated in memory, and for the worker
FEW_LAYERS = 4  # enough that their weights, and also their KV cache, are several times the size of L2


@dataclass(frozen=True)
class Sizes:
    """The model and the work to time. `prompt`, `context` and `decoded` count tokens."""

    name: str
    recipe: Recipe
    prompt: int = 4096
    streams: int = 64
    context: int = 1024
    decoded: int = 128
    rounds: int = 3
    has_targets: bool = False  # true only for the large model on an H100


def choose_sizes(programs: Programs, folder: Path, gpus: list[Any] | None = None) -> Sizes:
    if programs.emulated:
        return Sizes(
            "tiny-llama", recipe=PRESETS["tiny-llama"], prompt=24, streams=2, context=16, decoded=2, rounds=1
        )
    rank = (gpus or programs.describe_gpus(folder))[0]
    large = rank["budget_bytes"] >= LARGE_MODEL_BYTES and available_host_bytes() >= LARGE_MODEL_HOST_BYTES
    name = "llama-3.1-8b" if large else "llama-3.2-1b"
    return Sizes(name, PRESETS[name], has_targets=large and "H100" in rank["device_name"])


def _few_layers(sizes: Sizes, folder: Path) -> tuple[Recipe, Path]:
    recipe = replace(
        sizes.recipe, layers=min(sizes.recipe.layers, FEW_LAYERS), vocab=min(sizes.recipe.vocab, 4096)
    )
    return recipe, generate(recipe, folder / "few-layers")


def _bench(programs: Programs, sizes: Sizes, model: Path, *flags: object, streams: int = 1) -> Any:
    longest = max(sizes.prompt, sizes.context) + sizes.decoded + 128
    limits = [
        "--max-model-len",
        longest,
        "--max-num-seqs",
        sizes.streams,
        "--max-num-batched-tokens",
        sizes.prompt,
    ]
    limits += ["--kv-tokens", max(longest, sizes.streams * (sizes.context + sizes.decoded + 128))]
    work = ["--rounds", sizes.rounds, "--prompt-tokens", sizes.prompt, "--decode-tokens", sizes.decoded]
    batch = ["--streams", streams, "--context-tokens", sizes.context] if streams > 1 else []
    checks = ["--no-check-kernels"] if programs.emulated else []  # they take the emulator seconds
    return programs.run_json(
        "bench", model, *programs.on_gpu(0), *limits, *work, *batch, "--profile", *checks, *flags
    )


@dataclass
class Targets:
    """Words each figure beside its target, and remembers those that were missed."""

    has_targets: bool
    missed: list[str] = field(default_factory=list)

    def note(self, name: str, figure: str, target: str, met: bool) -> str:
        if not self.has_targets:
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


def speed(programs: Programs, folder: Path) -> Iterator[str]:
    sizes = choose_sizes(programs, folder)
    model, targets = generate(sizes.recipe, folder / sizes.name), Targets(sizes.has_targets)
    found = _bench(programs, sizes, model, "--prompt-logprobs", 5)
    ceilings, prefill, start = found["ceilings"], found["prefill"], found["start"]
    gigabytes, teraflops = ceilings["bytes_per_second"] / 1e9, ceilings["flops"] / 1e12
    yield (
        f"{sizes.name}'s shape in {found['dtype']}; a copy moves {gigabytes:.0f} GB/s, "
        f"and a large product does {teraflops:.1f} TFLOP/s"
    )
    yield from (targets.share("decode, one stream", found["decode"], 0.88), _profile(found["decode"]))
    yield from (targets.share(f"prefill of {sizes.prompt}", prefill, 0.8), _profile(prefill))
    extra = prefill["tokens_per_second"] / prefill["tokens_per_second_with_logprobs"] - 1
    yield targets.note("prompt logprobs", f"{extra:+.1%} in time", "15%", extra <= 0.15)
    seconds = start["seconds"] - start["streaming_seconds"]
    yield targets.note("start to ready, beyond reading the weights", f"{seconds:.1f} s", "5 s", seconds <= 5)

    batched = _bench(programs, sizes, model, streams=sizes.streams)["decode"]
    yield from (
        targets.share(f"decode, {sizes.streams} streams of {sizes.context}", batched, 0.8),
        _profile(batched),
    )
    int4 = _bench(programs, sizes, model, "--quantize", "int4")
    yield from (targets.share("int4 decode, one stream", int4["decode"], 0.65), _profile(int4["decode"]))
    fp8 = _bench(programs, sizes, model, "--quantize", "fp8", streams=sizes.streams)
    for name, work in (
        ("int4 prefill", int4["prefill"]),
        ("fp8 prefill", fp8["prefill"]),
        (f"fp8 decode, {sizes.streams} streams", fp8["decode"]),
    ):
        yield f"{name}: {work['tokens_per_second']:.1f} tokens/s"
    targets.conclude()


def _ask_pytorch(programs: Programs, needs: str, *args: object) -> Any:
    if not importlib.util.find_spec("torch") or not importlib.util.find_spec(needs):
        raise Skipped(f"this Python has no {needs}")
    script = Path(__file__).with_name("pytorch_peer.py")
    command = announce(sys.executable, "-I", script, "cpu" if programs.emulated else "cuda", *args)
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        raise Failed(f"PyTorch {describe_exit(done.returncode)}")
    return json.loads(done.stdout.splitlines()[-1])


def attention(programs: Programs, folder: Path) -> Iterator[str]:
    sizes = choose_sizes(programs, folder)
    recipe, model = _few_layers(sizes, folder)
    theirs = _ask_pytorch(programs, "torch", "attention", model, sizes.streams, sizes.context, sizes.prompt)
    ours, targets = _bench(programs, sizes, model, streams=sizes.streams), Targets(sizes.has_targets)
    for work, name, target in (
        ("decode", f"decode, {sizes.streams} streams of {sizes.context}", 1.0),
        ("prefill", f"prefill of {sizes.prompt}", 0.9),
    ):
        times = theirs[work]
        yield f"{name}, PyTorch's us a layer: " + ", ".join(f"{k} {1e6 * v:.1f}" for k, v in times.items())
        baseline = "flash" if work == "prefill" and "flash" in times else min(times, key=times.get)
        own = max(ours[work]["profile"]["seconds"]["attention"] / recipe.layers, 1e-9)
        ratio = times[baseline] / own
        figure = f"{1e6 * own:.1f} us, {ratio:.2f} times the speed of {baseline}"
        yield targets.note(name, figure, f"{target:g}", ratio >= target)
    targets.conclude()


def transformers(programs: Programs, folder: Path) -> Iterator[str]:
    sizes = choose_sizes(programs, folder)
    model = generate(replace(sizes.recipe, sparse=True), folder / sizes.name)  # only its config is read
    found = _ask_pytorch(programs, "transformers", "model", model, sizes.prompt, sizes.decoded)
    yield (
        f"{sizes.name}'s shape in transformers {found['version']}, with a static cache: one stream decodes "
        f"{found['decode']:.1f} tokens/s, and a prefill of {sizes.prompt} runs at {found['prefill']:.0f}"
    )


def dependent_launch_gain(programs: Programs, folder: Path) -> Iterator[str]:
    sizes = choose_sizes(programs, folder)
    _, model = _few_layers(sizes, folder)
    plain, early = (
        _bench(programs, sizes, model, *flags)["decode"] for flags in ([], ["--dependent-launch"])
    )
    yield f"one stream decodes {early['tokens_per_second'] / plain['tokens_per_second']:.3f} times as fast"


class Knob(NamedTuple):
    """A setting of PLIMSOLL_GPU_TUNING, and the work whose speed it changes."""

    name: str
    values: list[int]
    streams_share: float  # of Sizes.streams; 0 means one stream
    quantize: str


SWEEP = [
    Knob("stream_warps", values=[2, 4, 8], streams_share=0, quantize="none"),
    Knob("stream_warps", values=[2, 4, 8], streams_share=0, quantize="int4"),
    Knob("tile_splits", values=[1, 4, 8, 16], streams_share=0.5, quantize="none"),
    Knob("tile_splits", values=[1, 4, 8, 16], streams_share=1, quantize="int4"),
    Knob("tile_rows", values=[32, 64], streams_share=1, quantize="int4"),
    Knob("fused_rows", values=[32, 64], streams_share=1, quantize="none"),
    Knob("fused_qkv_rows", values=[32, 256], streams_share=1, quantize="none"),
    Knob("attention_fill", values=[50, 100, 200, 400], streams_share=1, quantize="none"),
    Knob("algorithms", values=[1, 4, 8], streams_share=1, quantize="none"),
]


def sweep(programs: Programs, folder: Path) -> Iterator[str]:
    sizes = choose_sizes(programs, folder)
    _, model = _few_layers(sizes, folder)
    for choice, values, streams_share, weights in SWEEP:
        streams = max(1, round(streams_share * sizes.streams))
        for value in values[:1] if programs.emulated else values:
            os.environ["PLIMSOLL_GPU_TUNING"] = f"{choice}={value}"
            found = _bench(
                programs, sizes, model, "--quantize", weights, "--no-check-kernels", streams=streams
            )
            yield (
                f"{choice}={value}, --quantize {weights}: decode of {streams} at "
                f"{found['decode']['tokens_per_second']:.0f} tokens/s, prefill at "
                f"{found['prefill']['tokens_per_second']:.0f}; decode's {_profile(found['decode'])[4:]}"
            )
