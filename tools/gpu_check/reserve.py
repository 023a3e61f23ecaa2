"""The stage that holds the plan's estimate of the reserve to what the GPUs really take."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tools.gpu_check.models import generate
from tools.gpu_check.programs import Failed, Programs
from tools.gpu_check.speed import choose_sizes

MIB = 1 << 20


def reserve(p: Programs, folder: Path) -> Iterator[str]:
    """A live plan measures the reserve, unless it is given a budget, and then it shows the estimate."""
    gpus = p.describe_gpus(folder)
    sizes = choose_sizes(p, folder, gpus)
    model = generate(replace(sizes.recipe, sparse=True), folder / sizes.name)  # a plan reads no weights
    limits = ["--max-model-len", 2048, "--no-check-kernels"]
    if p.emulated:
        limits += ["--max-num-seqs", 2, "--max-num-batched-tokens", 16]
    short = []
    for ranks in sorted({1, len(gpus)}):
        measured, estimated = (
            max(rank["reserve_bytes"] for rank in p.ask("plan", model, *limits, *flags)["ranks"])
            for flags in (p.on_gpu(*range(ranks)), [*p.on_gpu(*range(ranks)), "--gpu-memory-utilization", 1])
        )
        where = "one GPU" if ranks == 1 else f"each of {ranks} GPUs, with NCCL"
        how = "as the emulator charges it" if p.emulated else "measured"
        yield f"{sizes.name} on {where}: {measured / MIB:.0f} MiB {how}, {estimated / MIB:.0f} MiB estimated"
        if measured > estimated:
            short.append(where)
    if short:
        raise Failed(
            f"the estimate is too low on {' and on '.join(short)}; if other programs use these GPUs, try "
            "again without them"
        )
