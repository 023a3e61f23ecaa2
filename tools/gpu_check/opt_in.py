"""The stages for what stays off by default until real hardware has shown it to be right. Both rest on
the order in which memory is seen to change, of which the emulated GPU can say nothing."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from tools.gpu_check import accuracy, kernels, speed
from tools.gpu_check.models import generate
from tools.gpu_check.programs import Programs, Skipped


def dependent_launch(p: Programs, folder: Path) -> Iterator[str]:
    model = generate("tiny-llama", folder / "tiny")
    if reason := p.warning("--dependent-launch needs ", "plan", model, *p.on_gpu(0), "--dependent-launch"):
        raise Skipped(f"it needs {reason}")
    yield kernels.run_suite(p, "quick", "--dependent-launch")
    yield from accuracy.compare(p, folder, (0,), "--dependent-launch")
    yield from speed.overlap(p, folder)


def custom_all_reduce(p: Programs, folder: Path) -> Iterator[str]:
    gpus = min(len(p.describe_gpus(folder)), 8)
    if gpus < 2:
        raise Skipped("it needs two GPUs")
    model = generate("tiny-llama", folder / "tiny")
    if reason := p.warning(
        "through NCCL, since ", "plan", model, *p.on_gpu(*range(gpus)), "--custom-all-reduce"
    ):
        raise Skipped(reason)
    yield f"on {gpus} GPUs"
    yield kernels.run_suite(p, "quick", "--ranks", gpus, "--custom-all-reduce")
    yield from accuracy.compare(p, folder, tuple(range(gpus)), "--custom-all-reduce")
