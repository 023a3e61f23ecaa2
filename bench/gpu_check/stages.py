"""The stages, in their order. Each yields its findings as it goes, and raises Failed or Skipped."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpu_check import accuracy, kernels, load, opt_in, speed
from gpu_check.machine import libraries_of, query_gpus
from gpu_check.programs import Failed, Programs


@dataclass(frozen=True)
class Stage:
    run: Callable[[Programs, Path], Iterator[str]]  # gets an empty folder to work in
    deadline_s: int
    purpose: str


def machine(p: Programs, folder: Path) -> Iterator[str]:
    yield f"{platform.platform()}, {len(os.sched_getaffinity(0))} processors"
    for row in query_gpus("name,memory.total,compute_cap,driver_version"):
        yield "{}, {} MiB, compute capability {}, driver {}".format(*row)
    libraries = libraries_of(p.worker)
    for name, path in libraries.items():
        if path and name.startswith(("libnccl", "libcublasLt")):
            yield os.path.realpath(path)
    if lacking := [name for name, path in libraries.items() if not path]:
        raise Failed(
            f"cannot find {' or '.join(lacking)}; add its folder to LD_LIBRARY_PATH, or run this with "
            "a Python that has NVIDIA's packages for NCCL and cuBLAS"
        )


# NCCL comes last, since ranks that share a GPU could hang it.
STAGES = {
    "machine": Stage(machine, 10, "the GPUs, the driver and NVIDIA's libraries"),
    "kernels": Stage(kernels.kernels, 110, "every operation against its double-precision reference"),
    "accuracy": Stage(accuracy.accuracy, 45, "generated models on one rank, against the CPU back end"),
    "memory": Stage(load.memory, 45, "free device memory stays put under load"),
    "speed": Stage(speed.speed, 240, "decode, prefill and start against their targets, with profiles"),
    "attention": Stage(speed.attention, 60, "attention beside PyTorch's"),
    "transformers": Stage(speed.transformers, 180, "the speed of transformers, compiled, on the same shape"),
    "dependent-launch": Stage(
        opt_in.dependent_launch, 90, "kernels, models and speed with --dependent-launch"
    ),
    "sweep": Stage(speed.sweep, 400, "speed under each choice of tiles and splits; only when named"),
    "memcheck": Stage(kernels.memcheck, 45, "the kernel tests under compute-sanitizer, for bad accesses"),
    "racecheck": Stage(kernels.racecheck, 50, "the same, for races in shared memory"),
    "collectives": Stage(kernels.collectives, 35, "the kernel tests on two ranks, over NCCL"),
    "two-ranks": Stage(accuracy.two_ranks, 55, "generated models on two ranks, against the CPU back end"),
    "custom-all-reduce": Stage(opt_in.custom_all_reduce, 120, "kernels and models with --custom-all-reduce"),
}

# The deadlines of each of these add up to under ten minutes.
GROUPS = {
    "correctness": [
        "machine",
        "kernels",
        "accuracy",
        "memory",
        "memcheck",
        "racecheck",
        "collectives",
        "two-ranks",
        "custom-all-reduce",
    ],
    "performance": ["machine", "speed", "attention", "transformers", "dependent-launch"],
}
