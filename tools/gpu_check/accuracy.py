"""The stages that compare a generated model's logprobs on the GPU with the CPU back end's in fp32."""

from __future__ import annotations

import math
import os
import random
import re
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from tools.gpu_check.machine import free_mib
from tools.gpu_check.models import available_host_bytes, generate
from tools.gpu_check.programs import UNTRIED, Failed, Programs, Skipped
from tools.models.recipes import PRESETS, Recipe

# RMS errors in nats. On generated models transformers in bf16 is 0.02 to 0.03 from itself in fp32, and the
# first bound is twice that. fp16 has three more bits.
BF16_BOUND, FP16_BOUND, INT8_KV_BOUND = 0.06, 0.015, 0.09
# What fp8 costs depends on the model, so it is measured on the CPU. A GPU rounds its products' inputs too,
# which adds as much again in square.
FP8_ALLOWANCE = 2

NOT_OFFERED = re.compile(r"cannot use \S+, which no operation")  # of a candidate that was forced
TRIAL_MIB = 4096  # ample for one trial, on the GPU or on the host

LLAMA = replace(
    PRESETS["tiny-llama"], hidden=1024, heads=12, kv_heads=3, head_size=128, mlp_width=2816, vocab=32003
)
GPT2 = replace(
    PRESETS["tiny-gpt2"],
    dtype="float16",
    hidden=768,
    heads=12,
    kv_heads=12,
    head_size=64,
    mlp_width=3072,
    vocab=50257,
)

# Every expert is used, so that rounding cannot change the choice.
EXPERTS = replace(PRESETS["tiny-xverse-moe"], dtype="float16", hidden=256, mlp_width=512, experts_used=12)
GEMMA = replace(PRESETS["tiny-gemma3"], dtype="float16", hidden=256)


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    bound: float
    gpu_flags: tuple[object, ...] = ()
    shared_flags: tuple[object, ...] = ()  # for both the GPU and the CPU
    fp8_flags: tuple[object, ...] = ()  # for the GPU, and for a second run on the CPU that widens the bound
    emulated_recipe: Recipe | None = None  # where `_shrunk` would take out what the trial is for


TRIALS = {
    "Llama": Trial(LLAMA, BF16_BOUND),
    "Llama, int8 KV": Trial(LLAMA, INT8_KV_BOUND, gpu_flags=("--kv-cache-dtype", "int8")),
    "Llama, fp8 KV": Trial(LLAMA, BF16_BOUND, fp8_flags=("--kv-cache-dtype", "fp8")),
    "Llama in fp8": Trial(LLAMA, BF16_BOUND, fp8_flags=("--quantize", "fp8")),
    "GPT-2 in fp16": Trial(GPT2, FP16_BOUND),
    "GPT-2 in 4 bits": Trial(GPT2, FP16_BOUND, shared_flags=("--quantize", "int4")),
    # A GPU would run this family in bfloat16, which hides smaller errors.
    "Gemma 3": Trial(GEMMA, FP16_BOUND, gpu_flags=("--dtype", "float16")),
    "Experts": Trial(EXPERTS, FP16_BOUND),
    "Experts in fp8": Trial(EXPERTS, FP16_BOUND, fp8_flags=("--quantize", "fp8")),
}


def _shrunk(recipe: Recipe) -> Recipe:
    """What the emulator can run in seconds."""
    kv_heads = 2 if recipe.kv_heads == recipe.heads else 1
    return replace(
        recipe, layers=1, hidden=128, heads=2, kv_heads=kv_heads, head_size=64, mlp_width=128, vocab=384
    )


def rms_error(got: list[Any], wanted: list[Any]) -> float:
    """The error over each entry's own token and its five likeliest. `wanted` lists more alternatives than
    that, and a token that it still lacks counts as an error of one nat."""
    squares = []
    for entry, reference in zip(got, wanted, strict=True):
        known = {item["token_id"]: item["logprob"] for item in [reference, *reference["top"]]}
        for item in [entry, *entry["top"][:5]]:
            squares.append((item["logprob"] - known.get(item["token_id"], item["logprob"] - 1)) ** 2)
    return math.sqrt(sum(squares) / len(squares))


class Errors(NamedTuple):
    prefill: float
    decode: float
    bound: float


def _measure(programs: Programs, trial: Trial, model: Path, gpus: tuple[int, ...]) -> Errors:
    """The CPU scores what the GPU chose, so the two cannot drift apart."""
    prompt_tokens, new_tokens = (260, 4) if programs.emulated else (400, 48)
    prompt = random.Random(1).choices(range(trial.recipe.vocab), k=prompt_tokens)

    def run(tokens: list[int], *flags: object) -> Any:
        return programs.run_json(
            *("run", model, "--prompt-token-ids", ",".join(map(str, tokens))),
            *("--max-model-len", 512, "--kv-tokens", 512, "--max-num-seqs", 4),
            *("--max-num-batched-tokens", 256),
            *("--temperature", 0, "--ignore-eos", *trial.shared_flags, *flags),
        )

    asked = ["--max-tokens", new_tokens, "--logprobs", 5, "--prompt-logprobs", 5]
    on_gpu = [*programs.on_gpu(*gpus), *(UNTRIED if programs.emulated else ()), *trial.gpu_flags]
    gpu = run(prompt, *on_gpu, *trial.fp8_flags, *asked)
    threads = min(len(os.sched_getaffinity(0)), 2)  # other trials run beside this one
    on_cpu = ["--device", "cpu", "--tp", 1, "--threads", threads, "--dtype", "float32", "--max-tokens", 1]

    def score(*flags: object) -> Any:
        return run(prompt + gpu["token_ids"], *on_cpu, "--prompt-logprobs", 20, *flags)["prompt_logprobs"]

    wanted = score()
    loss = rms_error(score(*trial.fp8_flags)[1:], wanted[1:]) if trial.fp8_flags else 0
    return Errors(
        prefill=rms_error(gpu["prompt_logprobs"][1:], wanted[1:prompt_tokens]),
        decode=rms_error(gpu["logprobs"], wanted[prompt_tokens:]),
        bound=math.hypot(trial.bound, FP8_ALLOWANCE * loss),
    )


def _trials_at_once(gpus: tuple[int, ...]) -> int:
    """Starting CUDA takes longer than a trial, so trials overlap where there is room. Those with several
    ranks do not, since NCCL's kernels spin while they wait."""
    room_mib = min(free_mib(), available_host_bytes() >> 20)
    return max(1, min(room_mib // TRIAL_MIB, len(os.sched_getaffinity(0)) // 2)) if len(gpus) == 1 else 1


def compare(
    programs: Programs, folder: Path, trials: Mapping[str, Trial], gpus: tuple[int, ...], *flags: object
) -> Iterator[str]:
    wrong, unused, pending = [], [], {}
    with ThreadPoolExecutor(_trials_at_once(gpus)) as pool:
        for name, trial in trials.items():
            recipe = (trial.emulated_recipe or _shrunk(trial.recipe)) if programs.emulated else trial.recipe
            model = generate(recipe, folder / f"{recipe.family}-{zlib.crc32(repr(recipe).encode()):x}")
            forced = replace(trial, recipe=recipe, gpu_flags=(*trial.gpu_flags, *flags))
            pending[name] = pool.submit(_measure, programs, forced, model, gpus)
        for name, result in pending.items():
            try:
                prefill, decode, bound = result.result()
            except Failed as failure:
                if not NOT_OFFERED.search(str(failure)):
                    pool.shutdown(cancel_futures=True)
                    raise
                unused.append(name)
                yield f"{name}: no operation can take the candidate"
                continue
            yield f"{name}: RMS error {prefill:.4f} in prefill, {decode:.4f} in decode; bound {bound:.3f}"
            if not (prefill <= bound and decode <= bound):
                wrong.append(name)
    if wrong:
        raise Failed(f"too far from the CPU: {'; '.join(wrong)}")
    if len(unused) == len(pending):
        raise Skipped("this card, build or library cannot use the candidate")


def accuracy(programs: Programs, folder: Path) -> Iterator[str]:
    yield from compare(programs, folder, TRIALS, (0,))


def pair_of_gpus(programs: Programs, folder: Path) -> tuple[int, int]:
    return (0, 0) if len(programs.describe_gpus(folder)) < 2 else (0, 1)


def two_ranks(programs: Programs, folder: Path) -> Iterator[str]:
    gpus = pair_of_gpus(programs, folder)
    yield (
        "the ranks are on GPUs 0 and 1" if gpus[1] else "the ranks share one GPU, so NCCL goes over loopback"
    )
    yield from compare(programs, folder, TRIALS, gpus)
