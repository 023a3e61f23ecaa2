"""The stages, in their order. Each yields its findings as it goes, and raises Failed or Skipped."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.gpu_check import (
    accuracy,
    against_pytorch,
    choices,
    constraints,
    experts,
    families,
    kernels,
    load,
    published,
    recurrence,
    reserve,
    saturation,
    speed,
    sweep,
)
from tools.gpu_check.candidates import CANDIDATES
from tools.gpu_check.machine import libraries_of
from tools.gpu_check.programs import Failed, Programs


@dataclass(frozen=True)
class Stage:
    run: Callable[[Programs, Path], Iterator[str]]  # gets an empty folder to work in
    purpose: str
    silence_s: int = 90  # a stage that logs nothing for this long has hung
    uses_nccl: bool = False
    share: float = 1 / 2  # of the budget that is left, which it may take unless it is the last


def machine(programs: Programs, folder: Path) -> Iterator[str]:
    yield f"{platform.platform()}, {len(os.sched_getaffinity(0))} processors"
    libraries = libraries_of(programs.worker)
    for name, path in libraries.items():
        if path and name.startswith(("libnccl", "libcublasLt")):
            yield os.path.realpath(path)
    if lacking := [name for name, path in libraries.items() if not path]:
        raise Failed(
            f"cannot find {' or '.join(lacking)}; add its folder to LD_LIBRARY_PATH, or run this with "
            "a Python that has NVIDIA's packages for NCCL and cuBLAS"
        )


# The most informative come first: whether the card computes correctly, whether the plan holds, and its speed.
STAGES = {
    "machine": Stage(machine, "the system and NVIDIA's libraries"),
    "quick-kernels": Stage(kernels.quick_kernels, "every kernel against its reference, on small shapes"),
    "smollm2": Stage(published.smollm2, "SmolLM2's published weights against transformers"),
    "accuracy": Stage(accuracy.accuracy, "generated models on one rank, against the CPU back end"),
    "families": Stage(families.families, "each family's own mechanisms, against the CPU back end"),
    "reserve": Stage(reserve.reserve, "the memory that CUDA and NCCL take, beside the plan's estimate"),
    "speed": Stage(speed.speed, "decode, prefill and start against their targets, with profiles"),
    "memory": Stage(load.memory, "free device memory stays put under load"),
    "constraints": Stage(constraints.constraints, "constrained answers obey their masks, beside free ones"),
    "collectives": Stage(kernels.collectives, "the kernel tests on two ranks, over NCCL", uses_nccl=True),
    "two-ranks": Stage(
        accuracy.two_ranks, "generated models on two ranks, against the CPU back end", uses_nccl=True
    ),
    "split-families": Stage(families.split_families, "some of the families on two ranks", uses_nccl=True),
    "split-constraints": Stage(constraints.split_constraints, "masks on two ranks", uses_nccl=True),
    "kernels": Stage(kernels.kernels, "every kernel in every type, on shapes that fill the card"),
    **{
        candidate.name: Stage(
            candidate.run, "kernels and models with only this candidate", uses_nccl=candidate.between_ranks
        )
        for candidate in CANDIDATES
    },
    "saturation": Stage(
        saturation.saturation, "output tokens a second over HTTP in fp8, with a full queue", share=3 / 4
    ),
    "constrained-speed": Stage(constraints.constrained_speed, "constrained streams beside free ones"),
    "experts": Stage(experts.experts, "Qwen3-30B-A3B's experts beside a dense product"),
    "recurrence": Stage(recurrence.recurrence, "the delta rule and Mamba 2 beside a large copy"),
    "attention": Stage(against_pytorch.attention, "attention beside PyTorch's"),
    "choices": Stage(choices.choices, "the kernels that a start chooses, and any that it bars"),
    "memcheck": Stage(kernels.memcheck, "the kernel tests under compute-sanitizer, for bad accesses"),
    "racecheck": Stage(kernels.racecheck, "the same, for races in shared memory"),
    "transformers": Stage(
        against_pytorch.transformers, "the speed of transformers, compiled, on the same shape", silence_s=240
    ),
    "sweep": Stage(sweep.sweep, "speed under each choice of tiles and splits; only when named"),
}

_PERFORMANCE = [
    "speed",
    "saturation",
    "constrained-speed",
    "experts",
    "recurrence",
    "attention",
    "choices",
    "transformers",
]
STAGE_SETS = {
    "correctness": [name for name in STAGES if name not in (*_PERFORMANCE, "sweep")],
    "performance": ["machine", *_PERFORMANCE],
}


def in_order(names: Iterable[str], gpus: int) -> list[str]:
    """With one GPU, NCCL's stages go last, since ranks that share a card could hang it."""
    order = list(STAGES)
    return sorted(set(names), key=lambda name: (gpus < 2 and STAGES[name].uses_nccl, order.index(name)))
