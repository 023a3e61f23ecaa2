#!/usr/bin/env python3
"""Measures what fairness costs and what it gives, against a build that serves requests in order of arrival.

    .tools/venv/bin/python bench/fairness.py --baseline OLD/bin/plimsoll

Commit 9312d1c is the last such build. Both servers get the same saturating load at once, and their ranks take
turns of 40 ms, because a shared machine's speed varies from second to second by far more than the cost that
is being measured. Each is charged for its own turns, and the cost is the median of the rounds' ratios. Then
each is asked for one token behind a large request.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tools_path

from tools.checks import Check, report
from tools.grpc_client import pb
from tools.models.make_model import make_model
from tools.models.recipes import PRESETS
from tools.paths import PLIMSOLL
from tools.process import RunError

from measured_server import LONG_WAIT_S, MeasuredServer

# Large enough that the ranks, and not this client, are the limit.
MODEL = replace(PRESETS["tiny-llama"], hidden=512, mlp_width=1536, layers=4, max_positions=1 << 15)
LONG_PROMPT_TOKENS = 24000
TURN_S = 0.04
ALLOWED_COST = 0.03
ALLOWED_STEPS = 8  # the scheduler's bound of 6, and the steps that pass while this client sends and reads


@dataclass(frozen=True)
class Load:
    """Each client sends its next call when its last has ended. Lengths are log-uniform in their ranges. There
    are enough calls that the end, when the batch is no longer full, is a small part of the time."""

    name: str
    clients: int
    calls: int
    prompt_tokens: tuple[int, int]
    output_tokens: tuple[int, int]
    choices: int = 1
    first_call_prompts: int = 1
    kv_tokens: int = 65536


LOADS = (
    Load("even requests", clients=64, calls=256, prompt_tokens=(128, 128), output_tokens=(64, 64)),
    Load("mixed lengths", clients=64, calls=160, prompt_tokens=(16, 2000), output_tokens=(8, 300)),
    Load(
        "mixed lengths in a full cache",
        clients=64,
        calls=160,
        prompt_tokens=(16, 2000),
        output_tokens=(8, 300),
        kv_tokens=4096,
    ),
    Load(
        "eight choices each",
        clients=16,
        calls=48,
        prompt_tokens=(128, 1000),
        output_tokens=(32, 100),
        choices=8,
    ),
    Load(
        "eight choices each in a full cache",
        clients=16,
        calls=48,
        prompt_tokens=(128, 1000),
        output_tokens=(32, 100),
        choices=8,
        kv_tokens=4096,
    ),
    Load(
        "four choices of mixed lengths in a full cache",
        clients=32,
        calls=320,
        prompt_tokens=(16, 2000),
        output_tokens=(8, 300),
        choices=4,
        kv_tokens=6144,
    ),
    Load(
        "chats beside a batch",
        clients=5,
        calls=40,
        prompt_tokens=(16, 500),
        output_tokens=(32, 64),
        first_call_prompts=256,
    ),
)


def log_uniform(rng: random.Random, span: tuple[int, int]) -> int:
    return round(float(span[0] * (span[1] / span[0]) ** rng.random()))


def some_tokens(rng: random.Random, count: int) -> list[int]:
    return rng.choices(range(256), k=count)


def requests_of(load: Load, scale: float, seed: int) -> list[Any]:
    rng = random.Random(seed)
    sizes = [max(round(load.first_call_prompts * scale), 1)] + [1] * round(load.calls * scale)
    return [
        pb.GenerateRequest(
            prompts=[
                {"prompt_token_ids": some_tokens(rng, log_uniform(rng, load.prompt_tokens))}
                for _ in range(size)
            ],
            max_tokens=log_uniform(rng, load.output_tokens),
            n=load.choices,
            seed=seed,
            ignore_eos=True,
        )
        for size in sizes
    ]


def finish(server: MeasuredServer, request: Any) -> None:
    for _ in server.stub.Generate(request, timeout=LONG_WAIT_S):
        pass


def finish_all(server: MeasuredServer, requests: Sequence[Any], clients: int) -> None:
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda request: finish(server, request), requests))


def signal_all(workers: Sequence[int], number: signal.Signals) -> None:
    for worker in workers:
        os.kill(worker, number)


def seconds_in_turns(servers: Sequence[MeasuredServer], requests: Sequence[Any], clients: int) -> list[float]:
    """For each server, how long its ranks had to run to finish the requests."""
    workers, seconds = [server.workers() for server in servers], [0.0] * len(servers)
    with ThreadPoolExecutor(len(servers)) as pool, contextlib.ExitStack() as pauses:
        for server in servers:
            pauses.enter_context(server.paused_workers())
        jobs = [pool.submit(finish_all, server, requests, clients) for server in servers]
        while unfinished := [index for index, job in enumerate(jobs) if not job.done()]:
            for index in unfinished:
                start = time.perf_counter()
                signal_all(workers[index], signal.SIGCONT)
                wait([jobs[index]], TURN_S)
                signal_all(workers[index], signal.SIGSTOP)
                seconds[index] += time.perf_counter() - start
    for job in jobs:
        job.result()
    return seconds


def flags_for(args: argparse.Namespace, kv_tokens: int) -> list[str]:
    context = min(kv_tokens, MODEL.max_positions)
    # One thread leaves a core to the coordinator and the clients, even on a machine of two.
    return f"--device {args.device} --threads 1 --kv-tokens {kv_tokens} --max-model-len {context}".split()


def cost_of(load: Load, folder: Path, args: argparse.Namespace) -> Check:
    flags, ratios = flags_for(args, load.kv_tokens), []
    with (
        MeasuredServer(folder, *flags, program=args.program) as fair,
        MeasuredServer(folder, *flags, program=args.baseline) as baseline,
    ):
        for server in (fair, baseline):  # so that both have touched their memory
            finish_all(server, requests_of(load, args.scale / 4, seed=0), load.clients)
        for number in range(1, args.rounds + 1):
            requests = requests_of(load, args.scale, seed=number)
            fair_seconds, baseline_seconds = seconds_in_turns((fair, baseline), requests, load.clients)
            ratios.append(baseline_seconds / fair_seconds)
    ratio = statistics.median(ratios)
    text = (
        f"{load.name}: {ratio:.3f} of the baseline's throughput (from {min(ratios):.3f} to {max(ratios):.3f})"
    )
    return ratio > 1 - ALLOWED_COST, text


def steps_behind(program: Path, folder: Path, args: argparse.Namespace, large: Any) -> int:
    """How many steps a request for one token takes while the large request runs."""
    with MeasuredServer(folder, *flags_for(args, 65536), program=program) as server:
        call = server.stub.Generate(large, timeout=LONG_WAIT_S)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(list, call)
            while (before := server.memory().statistics.steps) < 5:
                time.sleep(0.001)
            finish(server, pb.GenerateRequest(prompt_token_ids=[1, 2, 3], max_tokens=1))
            steps = int(server.memory().statistics.steps - before)
            call.cancel()
    return steps


def waits(folder: Path, args: argparse.Namespace) -> list[Check]:
    long_prompt = some_tokens(random.Random(0), LONG_PROMPT_TOKENS)
    large = {
        "128 choices": pb.GenerateRequest(prompt_token_ids=[5, 6], n=128, max_tokens=500, ignore_eos=True),
        f"a prompt of {LONG_PROMPT_TOKENS:,} tokens": pb.GenerateRequest(
            prompt_token_ids=long_prompt, max_tokens=1
        ),
    }
    results = []
    for name, request in large.items():
        fair, baseline = (
            steps_behind(program, folder, args, request) for program in (args.program, args.baseline)
        )
        results.append((fair <= ALLOWED_STEPS, f"one token behind {name}: {fair} steps, against {baseline}"))
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the cost and the gain of fair scheduling.")
    parser.add_argument("--program", type=Path, default=PLIMSOLL, help="the plimsoll program")
    parser.add_argument("--baseline", type=Path, required=True, help="one that serves in order of arrival")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of calls in each load")
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            folder = make_model(MODEL, Path(scratch))
            statuses = [report([cost_of(load, folder, args)]) for load in LOADS]
            return max(*statuses, report(waits(folder, args)))
    except (RunError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    sys.exit(main())
