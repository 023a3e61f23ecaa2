"""The stage that times a dense model's start, decode and prefill, in 16 bits, in fp8 and in 4 bits."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tools.gpu_check import targets
from tools.gpu_check.models import generate
from tools.gpu_check.programs import Programs
from tools.gpu_check.sizes import bench, choose_sizes, describe_profile
from tools.gpu_check.targets import Target, Verdicts


def _rate(work: Any) -> str:
    return f"{work['tokens_per_second']:.1f} tokens/s"


def _share(verdicts: Verdicts, name: str, target: Target, work: Any) -> Iterator[str]:
    yield verdicts.judge(name, target, work["share"], _rate(work))
    yield describe_profile(work)


def _gain(verdicts: Verdicts, name: str, target: Target, work: Any, plain: Any) -> Iterator[str]:
    yield verdicts.judge(name, target, work["tokens_per_second"] / plain["tokens_per_second"], _rate(work))
    yield describe_profile(work)


def _figure(name: str, work: Any) -> Iterator[str]:
    yield f"{name}: {_rate(work)}"
    yield describe_profile(work)


def _start(verdicts: Verdicts, name: str, target: Target, start: Any) -> str:
    beyond = start["seconds"] - start["streaming_seconds"]
    return verdicts.judge(f"{name} to ready, beyond reading the weights", target, beyond)


def speed(programs: Programs, folder: Path) -> Iterator[str]:
    """Every stage begins with no choices of kernels remembered, so the first start here is a first start."""
    sizes = choose_sizes(programs, folder)
    model, verdicts = generate(sizes.recipe, folder / sizes.name), Verdicts(sizes.has_targets)
    prefill, decode = f"prefill of {sizes.long_prompt}", f"decode, {sizes.streams} streams of {sizes.context}"

    def at_scale(*flags: object) -> Any:
        return bench(programs, sizes, model, *flags, prompt=sizes.long_prompt, streams=sizes.streams)

    alone = bench(programs, sizes, model, "--prompt-logprobs", 5, prompt=sizes.prompt)
    gigabytes, teraflops = alone["ceilings"]["bytes_per_second"] / 1e9, alone["ceilings"]["flops"] / 1e12
    yield (
        f"{sizes.name}'s shape in {alone['dtype']}; a copy moves {gigabytes:.0f} GB/s, "
        f"and a large product does {teraflops:.1f} TFLOP/s"
    )
    yield _start(verdicts, "a first start", targets.FIRST_START, alone["start"])
    yield from _share(verdicts, "decode, one stream", targets.DECODE, alone["decode"])
    yield from _share(verdicts, f"prefill of {sizes.prompt}", targets.PREFILL, alone["prefill"])
    slowdown = alone["prefill"]["tokens_per_second"] / alone["prefill"]["tokens_per_second_with_logprobs"]
    yield verdicts.judge("prompt logprobs", targets.PROMPT_LOGPROBS, slowdown - 1)

    plain = at_scale()
    yield _start(verdicts, "a later start", targets.LATER_START, plain["start"])
    yield from _share(verdicts, decode, targets.BATCHED_DECODE, plain["decode"])
    yield from _figure(prefill, plain["prefill"])

    fp8 = at_scale("--quantize", "fp8")
    yield from _gain(verdicts, f"fp8 {prefill}", targets.FP8_PREFILL, fp8["prefill"], plain["prefill"])
    yield from _figure(f"fp8 {decode}", fp8["decode"])

    int4 = at_scale("--quantize", "int4")
    yield from _gain(verdicts, f"int4 {prefill}", targets.INT4_PREFILL, int4["prefill"], plain["prefill"])
    yield from _gain(verdicts, f"int4 {decode}", targets.INT4_BATCHED_DECODE, int4["decode"], plain["decode"])
    int4 = bench(programs, sizes, model, "--quantize", "int4", prompt=sizes.context)
    yield from _share(verdicts, "int4 decode, one stream", targets.INT4_DECODE, int4["decode"])
    verdicts.conclude()
