#!/usr/bin/env python3
"""Overloads and disturbs a server on the CPU, with TLS and keys on, in a memory cgroup of its plan's size.

    sudo .tools/venv/bin/python bench/soak.py [--requests 100000] [--kill-every 3000] [--tp 2]

A question is one distinct request. A few thousand are first answered alone, by a server without prefix
caching. Well-behaved clients then ask them over and over, over HTTP and gRPC: four clients for each sequence
that a step holds, and more than the queue admits. Each answer must have the bits that it had alone. Meanwhile
other clients stall, flood, send too much and vanish, liveness is probed on every port, and ranks are killed.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import itertools
import json
import multiprocessing
import os
import random
import secrets
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tools_path

from tools.certificates import make_certificates, tls_flags
from tools.cgroup import CgroupError, MemoryCgroup
from tools.checks import Check, report
from tools.models.make_model import make_model
from tools.paths import PLIMSOLL
from tools.process import RunError
from tools.server import ANY_PORTS

from measured_server import MIB, MeasuredServer, mib
from stress.clients import Answer, Client
from stress.misbehaving import misbehave
from stress.probes import ProbeResults, watch_liveness
from stress.questions import CONTEXT_TOKENS, Question, invent
from stress.target import Target

MAX_SEQUENCES = 16
CLIENTS = 4 * MAX_SEQUENCES
QUEUE = CLIENTS - 4
CHANNELS = 8
TENANTS = 3  # besides the misbehaving clients'
KV_TOKENS = CONTEXT_TOKENS + 256  # so that sequences are preempted often
WATCH_S = 0.25
LIVENESS_S = 1.0
SETTLE_S = 30.0
ALLOWED_GROWTH_BYTES = 2 * MIB


@dataclass
class Setup:
    program: Path
    model: Path
    certificates: Path
    keys: list[str]  # the first is the misbehaving clients'
    flags: list[str]

    def planned_bytes(self) -> int:
        command = [str(self.program), "plan", str(self.model), *self.flags, "--json"]
        plan = json.loads(
            subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | ANY_PORTS).stdout
        )
        return int(plan["host_bytes"] + sum(rank["total_bytes"] for rank in plan["ranks"]))

    @contextlib.contextmanager
    def serve(self, *flags: str, wrapper: Sequence[str] = ()) -> Iterator[tuple[MeasuredServer, Target]]:
        with MeasuredServer(self.model, *self.flags, *flags, program=self.program, wrapper=wrapper) as server:
            yield (
                server,
                Target(
                    grpc_address=server.address,
                    http_address=server.http_address,
                    metrics_address=server.metrics_address,
                    ca_file=self.certificates / "ca.pem",
                ),
            )


@dataclass
class Tally:
    """What came of the well-behaved clients' requests."""

    done: int = 0
    finished: collections.Counter[str] = field(default_factory=collections.Counter)  # by route
    retries: collections.Counter[str] = field(default_factory=collections.Counter)
    losses: collections.Counter[str] = field(default_factory=collections.Counter)
    different: list[int] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, question: Question, answer: Answer, alone: Answer) -> None:
        with self.lock:
            self.done += 1
            self.finished[question.route] += answer.complete
            self.retries += answer.retries
            if answer.error:
                self.losses[answer.error] += 1
            if not answer.agrees_with(alone):
                self.different.append(question.number)


def prepare(args: argparse.Namespace, folder: Path) -> Setup:
    certificates = make_certificates(folder)
    keys = [secrets.token_hex(16) for _ in range(1 + TENANTS)]
    (folder / "keys").write_text("\n".join(keys))
    flags = (
        f"--device cpu --tp {args.tp} --max-model-len {CONTEXT_TOKENS} --kv-tokens {KV_TOKENS} "
        f"--max-num-seqs {MAX_SEQUENCES} --max-num-batched-tokens 256 --max-queued-requests {QUEUE} "
        f"--max-queued-bytes 8MiB --max-request-bytes 64KiB --kv-cache-dtype {args.kv_cache_dtype} "
        f"--max-restarts {args.requests // args.kill_every}"
    ).split()
    flags += [*tls_flags(certificates), "--api-key-file", str(folder / "keys")]
    return Setup(
        program=args.program,
        model=make_model("tiny-llama", folder / "model"),
        certificates=certificates,
        keys=keys,
        flags=flags,
    )


def answer_alone(setup: Setup, questions: list[Question]) -> list[Answer]:
    with (
        setup.serve("--no-enable-prefix-caching") as (_, target),
        target.channel() as channel,
        contextlib.closing(Client(target, channel, setup.keys[1])) as client,
    ):
        answers = [client.ask(question, alone=True) for question in questions]
    for question, answer in zip(questions, answers, strict=True):
        if not answer.complete:
            raise RunError(f"even alone, {question} failed: {answer.error}")
    return answers


@contextlib.contextmanager
def background_clients(target: Target, key: str, seed: int) -> Iterator[tuple[Any, Any]]:
    """Gives futures for the results of the probes and of the misbehaving clients. Each runs in a process of
    its own, so that waiting for Python's interpreter lock is not mistaken for a delay of the server's."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(2, context) as processes:
        stop: Any = manager.Event()
        try:
            yield (
                processes.submit(watch_liveness, target, stop),
                processes.submit(misbehave, target, stop, key, seed),
            )
        finally:
            stop.set()


class Overload:
    def __init__(self, args: argparse.Namespace, server: MeasuredServer, target: Target) -> None:
        self._args, self._server, self._target = args, server, target
        self._numbers = itertools.count()
        self.tally = Tally()
        self.kills = 0
        self.readings: list[int] = []

    def _keep_asking(self, client: Client, known: list[tuple[Question, Answer]]) -> None:
        with contextlib.closing(client):
            while (number := next(self._numbers)) < self._args.requests and not client.gives_up:
                question, alone = random.Random(f"{self._args.seed} turn {number}").choice(known)
                self.tally.add(question, client.ask(question), alone)

    def _watch_and_kill(self) -> None:
        """Reads the server's memory, and kills a rank if one is due and the last has been replaced."""
        if self._server.returncode is not None:
            raise RunError("the server has ended")
        workers = self._server.workers()
        with contextlib.suppress(OSError):  # the ranks are restarting
            self.readings.append(self._server.resident_bytes())
        due = min(self.tally.done, self._args.requests - CLIENTS) // self._args.kill_every
        if due > self.kills and self._server.stderr.count("ready: ") > self.kills:
            os.kill(workers[self.kills % len(workers)], signal.SIGKILL)
            self.kills += 1
            print(
                f"{self.tally.done} requests, in {mib(self.readings[-1])}; kill {self.kills}", file=sys.stderr
            )

    def run(self, keys: list[str], known: list[tuple[Question, Answer]]) -> None:
        with contextlib.ExitStack() as cleanup:
            channels = [cleanup.enter_context(self._target.channel()) for _ in range(CHANNELS)]
            threads = cleanup.enter_context(ThreadPoolExecutor(CLIENTS))
            clients = [
                Client(self._target, channels[n % CHANNELS], keys[n % len(keys)]) for n in range(CLIENTS)
            ]
            for client in clients:
                cleanup.callback(setattr, client, "gives_up", True)
            jobs = [threads.submit(self._keep_asking, client, known) for client in clients]
            while wait(jobs, WATCH_S).not_done:
                self._watch_and_kill()
            for job in jobs:
                job.result()


def settled_metrics(server: MeasuredServer, target: Target, descriptors: int) -> dict[str, float]:
    """The metrics, once the server has noticed that the last clients have left."""
    deadline = time.monotonic() + SETTLE_S
    while (
        server.descriptors() > descriptors or target.metrics()["open_requests"]
    ) and time.monotonic() < deadline:
        time.sleep(WATCH_S)
    return target.metrics()


def listed(counts: collections.Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "none"


def judge_requests(tally: Tally, kills: int, now: dict[str, float]) -> list[Check]:
    lost, failed = tally.losses.total(), now['requests_total{outcome="failed"}']
    examples = f", such as questions {sorted(set(tally.different))[:5]}" if tally.different else ""
    left = now["open_requests"] + now["waiting_sequences"] + now["running_sequences"]
    cancelled = tally.done - tally.finished.total() - lost
    return [
        (lost == 0, f"{lost} requests lost, {cancelled} cancelled; finished: {listed(tally.finished)}"),
        *((False, f"{count} times: {error}") for error, count in tally.losses.most_common(5)),
        (failed == 0, f"the server counts {failed:.0f} requests as failed, of any client's"),
        (
            not tally.different,
            f"{len(tally.different)} of {tally.done} answers differ from theirs alone{examples}",
        ),
        (0 < kills == now["restarts_total"], f"{kills} ranks killed, {now['restarts_total']:.0f} restarts"),
        (
            now["preemptions_total"] > 0,
            f"the cache was overloaded: {now['preemptions_total']:.0f} preemptions",
        ),
        (
            tally.retries["a full queue"] > 0,
            f"the queue was overloaded; tries again: {listed(tally.retries)}",
        ),
        (
            left == now["kv_cache_usage_ratio"] == 0,
            f"{left:.0f} requests or sequences, and "
            f"{now['kv_cache_usage_ratio']:.0%} of the cache, still held at the end",
        ),
    ]


def judge_background_clients(
    probes: dict[str, ProbeResults], behaviours: dict[str, collections.Counter[str]]
) -> list[Check]:
    checks = []
    for port, results in probes.items():
        slowest = max(results.seconds, default=float("inf"))
        text = f"liveness on {port}: the slowest of {len(results.seconds)} took {slowest:.3f} s"
        checks.append(
            (slowest < LIVENESS_S and not results.failures, f"{text}; failures: {listed(results.failures)}")
        )
    for behaviour, ends in behaviours.items():
        checks.append((bool(ends) and not ends["ACCEPTED"], f"clients that {behaviour}: {listed(ends)}"))
    return checks


def judge_memory(readings: list[int], limit_bytes: int, cgroup: MemoryCgroup) -> list[Check]:
    """Floods swing the memory by megabytes, so two peaks say little. The first half warms the allocator's
    pools, and the usual level of the last quarter must not have climbed above all of it."""
    quarter = max(len(readings) // 4, 1)
    early, late = max(readings[: 2 * quarter]), statistics.median(readings[-quarter:])
    if peak := cgroup.peak_bytes():
        print(f"the cgroup peaked at {mib(peak)}, and PSS began at {mib(readings[0])}")
    return [
        (
            cgroup.kills() == 0,
            f"{cgroup.kills()} kills for memory in a v{cgroup.version} cgroup of {mib(limit_bytes)}",
        ),
        (max(readings) <= limit_bytes, f"PSS peaked at {mib(max(readings))} of {mib(limit_bytes)} planned"),
        (
            late - early <= ALLOWED_GROWTH_BYTES,
            f"PSS peaked at {mib(early)} in the first half; the last quarter's median is {mib(late)}",
        ),
    ]


def soak(args: argparse.Namespace, setup: Setup) -> int:
    start = time.monotonic()
    questions = [invent(args.seed, number) for number in range(min(args.questions, args.requests))]
    known = list(zip(questions, answer_alone(setup, questions), strict=True))
    print(f"{len(known)} questions were answered alone in {time.monotonic() - start:.0f} s", flush=True)
    limit_bytes = setup.planned_bytes()
    with (
        MemoryCgroup(limit_bytes, args.cgroup_parent) as cgroup,
        setup.serve(wrapper=cgroup.wrapper) as (server, target),
    ):
        start, before = time.monotonic(), server.descriptors()
        overload = Overload(args, server, target)
        with background_clients(target, setup.keys[0], args.seed) as (probes, behaviours):
            overload.run(setup.keys[1:], known)
        print(f"{overload.tally.done} requests took {time.monotonic() - start:.0f} s")
        status = report(judge_memory(overload.readings, limit_bytes, cgroup))
        status |= report(judge_background_clients(probes.result(), behaviours.result()))
        now = settled_metrics(server, target, before)
        status |= report(judge_requests(overload.tally, overload.kills, now))
        time.sleep(WATCH_S)  # for the connection that fetched the metrics to go
        after = server.descriptors()
        return status | report(
            [(after <= before, f"{before} descriptors at the start, and {after} at the end")]
        )


def main() -> int:
    parser = argparse.ArgumentParser(description="Overload a server inside a memory cgroup set to its plan.")
    parser.add_argument("--requests", type=int, default=100_000, help="(default: %(default)s)")
    parser.add_argument("--questions", type=int, default=5000, help="different ones (default: %(default)s)")
    parser.add_argument("--kill-every", type=int, default=3000, help="requests (default: %(default)s)")
    parser.add_argument("--tp", type=int, default=2, help="ranks (default: %(default)s)")
    parser.add_argument("--kv-cache-dtype", choices=("auto", "int8", "fp8"), default="auto")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--program", type=Path, default=PLIMSOLL, help="the plimsoll program")
    parser.add_argument("--cgroup-parent", type=Path, metavar="FOLDER", help="where to create the cgroup")
    args = parser.parse_args()
    if args.questions < 1 or not 0 < args.kill_every <= args.requests - CLIENTS:
        parser.error(f"it needs a question, and {CLIENTS} more --requests than --kill-every")
    try:
        with tempfile.TemporaryDirectory() as folder:
            return soak(args, prepare(args, Path(folder)))
    except CgroupError as error:
        sys.exit(f"{parser.prog}: {error}; run it as root, or name a delegated cgroup with --cgroup-parent")
    except (RunError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    sys.exit(main())
