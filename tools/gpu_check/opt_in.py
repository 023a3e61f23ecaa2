"""The stages for the features that are off by default until real hardware has shown them to be right.

Both depend on the order in which writes to memory become visible, which the emulated GPU cannot show.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from tools.gpu_check import accuracy, kernels, speed
from tools.gpu_check.models import generate
from tools.gpu_check.programs import Programs, Skipped


def dependent_launch(programs: Programs, folder: Path) -> Iterator[str]:
    model = generate("tiny-llama", folder / "tiny")
    if reason := programs.logged_after(
        "--dependent-launch needs ", "plan", model, *programs.on_gpu(0), "--dependent-launch"
    ):
        raise Skipped(f"it needs {reason}")
    yield kernels.run_suite(programs, "quick", "--dependent-launch")
    yield from accuracy.compare(programs, folder, (0,), "--dependent-launch")
    yield from speed.dependent_launch_gain(programs, folder)


def custom_all_reduce(programs: Programs, folder: Path) -> Iterator[str]:
    gpus = min(len(programs.describe_gpus(folder)), 8)
    if gpus < 2:
        raise Skipped("it needs two GPUs")
    model = generate("tiny-llama", folder / "tiny")
    if reason := programs.logged_after(
        "through NCCL, since ", "plan", model, *programs.on_gpu(*range(gpus)), "--custom-all-reduce"
    ):
        raise Skipped(reason)
    yield f"on {gpus} GPUs"
    yield kernels.run_suite(programs, "quick", "--ranks", gpus, "--custom-all-reduce")
    yield from accuracy.compare(programs, folder, tuple(range(gpus)), "--custom-all-reduce")
