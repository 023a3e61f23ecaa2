"""The stage that compares the plan's estimate of the reserve with what the GPUs really take."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tools.gpu_check.models import generate
from tools.gpu_check.programs import Failed, Programs
from tools.gpu_check.sizes import choose_sizes

MIB = 1 << 20


def reserve(programs: Programs, folder: Path) -> Iterator[str]:
    """A plan on real GPUs measures the reserve. With --gpu-memory-utilization it gives the estimate."""
    gpus = programs.describe_gpus(folder)
    sizes = choose_sizes(programs, folder)
    model = generate(replace(sizes.recipe, sparse=True), folder / sizes.name)  # a plan reads no weights
    limits = ["--max-model-len", 2048, "--no-check-kernels", *programs.shortcuts()]
    too_low = []
    for ranks in sorted({1, len(gpus)}):
        measured, estimated = (
            max(rank["reserve_bytes"] for rank in programs.run_json("plan", model, *limits, *flags)["ranks"])
            for flags in (
                programs.on_gpu(*range(ranks)),
                [*programs.on_gpu(*range(ranks)), "--gpu-memory-utilization", 1],
            )
        )
        where = "one GPU" if ranks == 1 else f"each of {ranks} GPUs, with NCCL"
        how = "as the emulator charges it" if programs.emulated else "measured"
        yield f"{sizes.name} on {where}: {measured / MIB:.0f} MiB {how}, {estimated / MIB:.0f} MiB estimated"
        if measured > estimated:
            too_low.append(where)
    if too_low:
        raise Failed(
            f"the estimate is too low on {' and on '.join(too_low)}; if other programs use these GPUs, try "
            "again without them"
        )
