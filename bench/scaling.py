#!/usr/bin/env python3
"""Gives the server each job at a usual size and at ten times that, and compares processor time and memory.

    .tools/venv/bin/python bench/scaling.py

The model is tiny, so that Plimsoll's own bookkeeping shows. Its layers have a sliding window, without which
attention would rightly take a hundred times as long on ten times the tokens.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import tools_path

from tools.grpc_client import pb
from tools.models.make_model import make_model
from tools.models.recipes import PRESETS

from measured_server import MeasuredServer, mib, planned_bytes

MODEL = replace(PRESETS["tiny-mistral"], head_size=16, max_positions=1 << 18)
FLAGS = ("--device", "cpu", "--threads", "1")
LONG_CONTEXT = ("--max-model-len", "200000", "--kv-tokens", "200000")
ROOMY_QUEUE = ("--max-queued-requests", "4096", "--max-queued-bytes", "1GiB")
ALLOWED_RATIO = 15


def generate(server: MeasuredServer, **fields: object) -> None:
    for _ in server.stub.Generate(pb.GenerateRequest(**{"max_tokens": 1, "ignore_eos": True, **fields})):
        pass


def requests_at_once(server: MeasuredServer, count: int) -> None:
    requests = (
        pb.GenerateRequest(prompt=f"the sea {i}", max_tokens=32, ignore_eos=True) for i in range(count)
    )
    for call in [server.stub.Generate(request) for request in requests]:
        list(call)


JOBS: dict[str, tuple[int, Callable[[MeasuredServer, int], None]]] = {
    "tokens in a prompt": (16000, lambda s, n: generate(s, prompt=" the sea" * (n // 5))),
    "tokens scored": (16000, lambda s, n: generate(s, prompt_token_ids=[5] * n, prompt_logprobs=5)),
    "tokens generated": (4000, lambda s, n: generate(s, prompt="a", max_tokens=n, stop=["never said"])),
    "messages": (500, lambda s, n: generate(s, messages=[{"role": "user", "content": "the sea"}] * n)),
    "prompts in a request": (
        2000,
        lambda s, n: generate(s, prompts=[{"prompt": f"a {i}"} for i in range(n)]),
    ),
    "requests at once": (400, requests_at_once),
}


class Cost(NamedTuple):
    processor_s: float
    added_bytes: int  # to the peak of resident memory
    spare_bytes: int  # that the plan allows beyond that peak


def cost_of_job(folder: Path, job: Callable[[MeasuredServer, int], None], size: int) -> Cost:
    with MeasuredServer(folder, *FLAGS, *LONG_CONTEXT, *ROOMY_QUEUE) as server:
        generate(server, prompt="warm")
        server.reset_peaks()
        seconds, before = server.processor_seconds(), server.summed_peaks_bytes()
        job(server, size)
        peak = server.summed_peaks_bytes()
        return Cost(
            server.processor_seconds() - seconds, peak - before, planned_bytes(server.memory()) - peak
        )


def cost_of_start(folder: Path, tensors: int) -> Cost:
    layers = tensors // (3 * 128)
    recipe = replace(
        PRESETS["tiny-mixtral"], layers=layers, experts=128, mlp_width=16, head_size=16, sparse=True
    )
    with MeasuredServer(make_model(recipe, folder / str(tensors)), *FLAGS) as server:
        plan, peak = server.memory(), server.summed_peaks_bytes()
        return Cost(server.processor_seconds(), peak - plan.ranks[0].total_bytes, planned_bytes(plan) - peak)


def main() -> int:
    passed = True
    print("| Job | Sizes | Processor seconds | Ratio | Memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = make_model(MODEL, Path(scratch) / "model")
        rows = [
            (name, n, [cost_of_job(folder, job, k * n) for k in (1, 10)]) for name, (n, job) in JOBS.items()
        ]
        rows.append(("tensors, until ready", 3840, [cost_of_start(Path(scratch), k * 3840) for k in (1, 10)]))
    for name, size, (usual, large) in rows:
        ratio = large.processor_s / usual.processor_s
        passed &= ratio <= ALLOWED_RATIO and large.spare_bytes >= 0
        seconds = f"{usual.processor_s:.2f} and {large.processor_s:.2f}"
        memory = f"{mib(usual.added_bytes)} and {mib(large.added_bytes)}"
        verdict = "" if large.spare_bytes >= 0 else ", over the plan"
        print(f"| {name} | {size:,} and {10 * size:,} | {seconds} | {ratio:.1f} | {memory}{verdict} |")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
