"""The stages that compare a generated model's logprobs on the GPU with the CPU back end's in fp32."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tools.gpu_check.machine import free_mib
from tools.gpu_check.models import available_host_bytes, generate
from tools.gpu_check.programs import Failed, Programs
from tools.models.recipes import PRESETS, Recipe

# RMS errors in nats. On generated models transformers in bf16 is 0.02 to 0.03 from itself in fp32, and the
# first bound is twice that. fp16 has three more bits.
BF16_BOUND, FP16_BOUND, INT8_KV_BOUND = 0.06, 0.015, 0.09

TRIAL_MIB = 4096  # ample for one trial, on the GPU or on the host

LLAMA = replace(
    PRESETS["tiny-llama"], hidden=1024, heads=12, kv_heads=3, head_size=128, mlp_width=2816, vocab=32003
)
GPT2 = replace(
    PRESETS["tiny-gpt2"], hidden=768, heads=12, kv_heads=12, head_size=64, mlp_width=3072, vocab=50257
)


@dataclass(frozen=True)
class Trial:
    name: str
    recipe: Recipe
    bound: float
    gpu_flags: tuple[object, ...] = ()
    shared_flags: tuple[object, ...] = ()  # for both the GPU and the CPU


def _trials(programs: Programs) -> list[Trial]:
    if programs.emulated:
        return [Trial("Llama", replace(PRESETS["tiny-llama-12-heads"], dtype="bfloat16"), BF16_BOUND)]
    return [
        Trial("Llama", LLAMA, BF16_BOUND),
        Trial("Llama, 8-bit KV", recipe=LLAMA, bound=INT8_KV_BOUND, gpu_flags=("--kv-cache-dtype", "int8")),
        Trial("GPT-2 in fp16", replace(GPT2, dtype="float16"), FP16_BOUND),
        Trial(
            "GPT-2 in 4 bits", replace(GPT2, dtype="float16"), FP16_BOUND, shared_flags=("--quantize", "int4")
        ),
        # A GPU would run this family in bfloat16, which hides smaller errors.
        Trial(
            "Gemma 3",
            recipe=replace(PRESETS["tiny-gemma3"], dtype="float16", hidden=256),
            bound=FP16_BOUND,
            gpu_flags=("--dtype", "float16"),
        ),
        # Every expert is used, so that rounding cannot change the choice.
        Trial(
            "Experts",
            replace(PRESETS["tiny-xverse-moe"], dtype="float16", mlp_width=512, experts_used=12),
            FP16_BOUND,
        ),
    ]


def rms_error(got: list[Any], wanted: list[Any]) -> float:
    """The error over each entry's own token and its five likeliest. `wanted` lists more alternatives than
    that, and a token that it still lacks counts as an error of one nat."""
    squares = []
    for entry, reference in zip(got, wanted, strict=True):
        known = {item["token_id"]: item["logprob"] for item in [reference, *reference["top"]]}
        for item in [entry, *entry["top"][:5]]:
            squares.append((item["logprob"] - known.get(item["token_id"], item["logprob"] - 1)) ** 2)
    return math.sqrt(sum(squares) / len(squares))


def _measure(programs: Programs, trial: Trial, model: Path, gpus: tuple[int, ...]) -> tuple[float, float]:
    """The errors of prefill and decode. The CPU scores what the GPU chose, so the two cannot drift apart."""
    prompt_tokens, new_tokens = (20, 4) if programs.emulated else (400, 48)
    prompt = random.Random(1).choices(range(trial.recipe.vocab), k=prompt_tokens)

    def run(tokens: list[int], *flags: object) -> Any:
        return programs.run_json(
            *("run", model, "--prompt-token-ids", ",".join(map(str, tokens))),
            *("--max-model-len", 512, "--kv-tokens", 512, "--max-num-seqs", 4),
            *("--max-num-batched-tokens", 32 if programs.emulated else 256),
            *("--temperature", 0, "--ignore-eos", *trial.shared_flags, *flags),
        )

    asked = ["--max-tokens", new_tokens, "--logprobs", 5, "--prompt-logprobs", 5]
    gpu = run(prompt, *programs.on_gpu(*gpus), *trial.gpu_flags, *asked, "--no-check-kernels")
    on_cpu = ["--device", "cpu", "--tp", 1, "--dtype", "float32", "--max-tokens", 1, "--prompt-logprobs", 20]
    threads = min(len(os.sched_getaffinity(0)), 2)  # other trials run beside this one
    wanted = run(prompt + gpu["token_ids"], *on_cpu, "--threads", threads)["prompt_logprobs"]
    return (
        rms_error(gpu["prompt_logprobs"][1:], wanted[1:prompt_tokens]),
        rms_error(gpu["logprobs"], wanted[prompt_tokens:]),
    )


def _trials_at_once(gpus: tuple[int, ...]) -> int:
    """Starting CUDA takes longer than a trial, so trials overlap where there is room. Those with several
    ranks do not, since NCCL's kernels spin while they wait."""
    room_mib = min(free_mib(), available_host_bytes() >> 20)
    return max(1, min(room_mib // TRIAL_MIB, len(os.sched_getaffinity(0)) // 2)) if len(gpus) == 1 else 1


def compare(programs: Programs, folder: Path, gpus: tuple[int, ...], *flags: object) -> Iterator[str]:
    wrong, trials = [], [replace(trial, gpu_flags=(*trial.gpu_flags, *flags)) for trial in _trials(programs)]
    with ThreadPoolExecutor(_trials_at_once(gpus)) as pool:
        pending = [
            pool.submit(_measure, programs, trial, generate(trial.recipe, folder / trial.recipe.family), gpus)
            for trial in trials
        ]
        for trial, result in zip(trials, pending, strict=True):
            try:
                prefill, decode = result.result()
            except Failed:
                pool.shutdown(cancel_futures=True)
                raise
            errors = f"RMS error {prefill:.4f} in prefill, {decode:.4f} in decode"
            yield f"{trial.name}: {errors}; bound {trial.bound}"
            if not (prefill <= trial.bound and decode <= trial.bound):
                wrong.append(trial.name)
    if wrong:
        raise Failed(f"too far from the CPU: {'; '.join(wrong)}")


def accuracy(programs: Programs, folder: Path) -> Iterator[str]:
    yield from compare(programs, folder, (0,))


def two_ranks(programs: Programs, folder: Path) -> Iterator[str]:
    shared = len(programs.describe_gpus(folder)) < 2
    yield "the ranks share one GPU, so NCCL goes over loopback" if shared else "the ranks are on GPUs 0 and 1"
    yield from compare(programs, folder, (0, 0) if shared else (0, 1))
