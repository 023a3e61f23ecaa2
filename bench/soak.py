#!/usr/bin/env python3
"""Overloads a server on the CPU, inside a memory cgroup whose limit is the plan's total.

    sudo .tools/venv/bin/python bench/soak.py [--requests 10000] [--tp 2]

There are four clients for each sequence that a step can hold, and more than the queue admits. They send
short, long and scored prompts, batches and several choices; some cancel, read slowly or walk away. Each
request is then run alone, on a second server without prefix caching, and must give the same bits.
"""

from __future__ import annotations

import argparse
import collections
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cgroup import CgroupError, MemoryCgroup
from make_model import make_model
from served import MIB, PROGRAM, Served, ServerError, mib, planned_bytes, report
from soak_requests import CONTEXT_TOKENS, Answer, ask, invent

SEATS = 16
CLIENTS = 4 * SEATS
QUEUE = CLIENTS - 4
KV_TOKENS = 2 * CONTEXT_TOKENS
FLAT_BYTES = 2 * MIB

Check = tuple[bool, str]


def progress(server: Served, what: str, done: int, total: int, start: float) -> None:
    if done % max(total // 10, 1) == 0:
        seconds, resident = time.monotonic() - start, mib(server.resident_bytes())
        print(f"{what}: {done} of {total} after {seconds:.0f} s, in {resident}", file=sys.stderr)


def overload(server: Served, seed: int, count: int) -> list[Answer]:
    answers = []
    start = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as clients:
        for answer in clients.map(lambda number: ask(server, *invent(seed, number)), range(count)):
            answers.append(answer)
            progress(server, "together", len(answers), count, start)
    return answers


def settled_statistics(server: Served) -> Any:
    """The server may take a moment to notice the last clients' leaving."""
    deadline = time.monotonic() + 10
    while (now := server.memory().statistics).open_requests and time.monotonic() < deadline:
        time.sleep(0.05)
    return now


def judge_requests(answers: list[Answer], now: Any) -> list[Check]:
    errors = collections.Counter(answer.error for answer in answers if answer.error)
    complete = sum(answer.complete for answer in answers)
    given_up = len(answers) - complete - errors.total()
    refusals = sum(answer.refusals for answer in answers)
    left = now.open_requests + now.waiting_sequences + now.running_sequences
    print(f"{now.steps} steps made {now.generated_tokens} tokens and reused {now.cached_tokens}")
    return [
        (not errors, f"{errors.total()} requests lost, {complete} finished, {given_up} given up by clients"),
        *((False, f"{count} times: {error}") for error, count in errors.most_common(5)),
        (now.preemptions > 0, f"the cache was overloaded: {now.preemptions} preemptions"),
        (refusals > 0, f"the queue was overloaded: {refusals} refusals, each retried"),
        (now.pages_held == 0, f"{now.pages_held} of {now.pages} pages still held at the end"),
        (left == 0, f"{left} requests or sequences still open at the end"),
    ]


def judge_memory(readings: list[int], limit_bytes: int, cgroup: MemoryCgroup) -> list[Check]:
    """The first half warms the allocator's pools, and the second must stay at that level."""
    half = max(len(readings) // 2, 1)
    early, late = max(readings[:half]), max(readings[-half:])
    if peak := cgroup.peak_bytes():
        print(f"the cgroup peaked at {mib(peak)}, and PSS began at {mib(readings[0])}")
    return [
        (cgroup.kills() == 0, f"{cgroup.kills()} kills in a v{cgroup.version} cgroup of {mib(limit_bytes)}"),
        (max(readings) <= limit_bytes, f"PSS peaked at {mib(max(readings))} of {mib(limit_bytes)} planned"),
        (late - early <= FLAT_BYTES, f"PSS peaked at {mib(early)} in the first half, then at {mib(late)}"),
    ]


def judge_outputs(server: Served, seed: int, answers: list[Answer]) -> Check:
    different = []
    start = time.monotonic()
    for number, answer in enumerate(answers):
        if not answer.agrees_with(ask(server, "alone", invent(seed, number)[1])):
            different.append(number)
        progress(server, "alone", number + 1, len(answers), start)
    examples = f", such as numbers {different[:5]}" if different else ""
    return (
        not different,
        f"{len(different)} of {len(answers)} outputs differ from the same request alone{examples}",
    )


def soak(args: argparse.Namespace, model: Path) -> int:
    flags = (
        f"--device cpu --tp {args.tp} --max-model-len {CONTEXT_TOKENS} --kv-tokens {KV_TOKENS} "
        f"--max-num-seqs {SEATS} --max-num-batched-tokens 256 --max-queued-requests {QUEUE} "
        f"--max-queued-bytes 8MiB --max-request-bytes 64KiB --kv-cache-dtype {args.kv_cache_dtype}"
    ).split()
    with Served(args.program, model, flags) as server:
        limit_bytes = planned_bytes(server.memory())
    with (
        MemoryCgroup(limit_bytes, args.cgroup_parent) as cgroup,
        Served(args.program, model, flags, cgroup.wrapper) as server,
    ):
        with server.watch_memory(0.25) as readings:
            answers = overload(server, args.seed, args.requests)
        status = report(judge_memory(readings, limit_bytes, cgroup))
        status |= report(judge_requests(answers, settled_statistics(server)))
    with Served(args.program, model, [*flags, "--no-enable-prefix-caching"]) as server:
        return status | report([judge_outputs(server, args.seed, answers)])


def main() -> int:
    parser = argparse.ArgumentParser(description="Overload a server inside a memory cgroup set to its plan.")
    parser.add_argument("--requests", type=int, default=10000, help="(default: %(default)s)")
    parser.add_argument("--tp", type=int, default=2, help="ranks (default: %(default)s)")
    parser.add_argument("--kv-cache-dtype", choices=("auto", "int8"), default="auto")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--program", type=Path, default=PROGRAM, help="the plimsoll program")
    parser.add_argument("--cgroup-parent", type=Path, metavar="FOLDER", help="where to create the cgroup")
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            return soak(args, make_model("tiny-llama", Path(folder)))
    except CgroupError as error:
        sys.exit(f"{parser.prog}: {error}; run it as root, or name a delegated cgroup with --cgroup-parent")
    except (ServerError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    sys.exit(main())
