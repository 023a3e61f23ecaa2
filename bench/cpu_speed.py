#!/usr/bin/env python3
"""Measures the CPU back end through its gRPC API, in turns with ik_llama.cpp on the same files and cores.

    .tools/venv/bin/python bench/cpu_speed.py /path/to/ik_llama.cpp/build/bin --models /tmp/models

ik_llama.cpp's folder needs llama-bench, built for this processor, and for several streams or a long context
llama-batched-bench. The models take 24 GiB.
"""

from __future__ import annotations

import argparse
import collections
import functools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import tools_path

from tools.chart import Series, line_chart
from tools.paths import PLIMSOLL
from tools.process import RunError
from tools.streams import Speeds, Workload, measure

from ik_llama import IkLlama
from measured_server import MeasuredServer
from speed_models import GPT_OSS, LLAMA, QWEN3_5_DENSE, QWEN3_5_EXPERTS, QWEN3_EXPERTS, SpeedModel

PREFILL, DECODE, STREAMS, LONG = (
    Workload(prompt=512, output=0),
    Workload(prompt=1, output=48),
    Workload(prompt=8, output=24, streams=16),
    Workload(prompt=8192, output=32),
)
CURVE_STREAMS = (1, 2, 4, 8, 16, 32)
# Each part's name in the table, its model, and the type of the matrices that are not in MXFP4.
FAMILIES = {
    "gpt-oss": ("gpt-oss-20b in MXFP4,", GPT_OSS, "Q8_0"),
    "qwen-4-bit": ("Qwen3.6-35B-A3B in Q4_K,", QWEN3_5_EXPERTS, "Q4_K"),
    "qwen-8-bit": ("Qwen3.6-35B-A3B in Q8_0,", QWEN3_5_EXPERTS, "Q8_0"),
    "qwen-bf16": ("Qwen3.6-35B-A3B in BF16,", QWEN3_5_EXPERTS, "BF16"),
    "qwen-dense": ("Qwen3.8-27B in Q4_K,", QWEN3_5_DENSE, "Q4_K"),
}


@dataclass(frozen=True)
class Reading:
    name: str
    ours: float
    theirs: float
    target: float  # for ours / theirs


class Comparison:
    def __init__(self, program: Path, peer: IkLlama, models: Path) -> None:
        self.program, self.peer, self.models = program, peer, models

    def model(self, kind: str, model: SpeedModel = LLAMA) -> Path:
        return model.file(self.models, kind)

    def serve(self, model: Path, *flags: object) -> MeasuredServer:
        sizes = ("--max-model-len", 8256, "--kv-tokens", 8256, "--no-enable-prefix-caching")
        words = ("--device", "cpu", "--threads", self.peer.threads, "--tp", 1, *sizes, *flags)
        return MeasuredServer(model, *words, program=self.program)

    def ours(self, model: Path, works: list[Workload], *flags: object) -> list[Speeds]:
        with self.serve(model, *flags) as server:
            measure(server, Workload(prompt=2, output=2))
            return [measure(server, work) for work in works]

    def one_stream(self, name: str, model: Path, targets: Speeds) -> Iterator[Reading]:
        prefill, decode = self.ours(model, [PREFILL, DECODE])
        theirs = self.peer.one_stream(model, PREFILL.prompt, DECODE.output)
        yield Reading(f"{name} decode", ours=decode.decode, theirs=theirs.decode, target=targets.decode)
        yield Reading(f"{name} prefill", ours=prefill.prefill, theirs=theirs.prefill, target=targets.prefill)

    def family(self, part: str) -> Iterator[Reading]:
        name, model, kind = FAMILIES[part]
        return self.one_stream(name, self.model(kind, model), Speeds(prefill=1.3, decode=1))

    def streams(self) -> Iterator[Reading]:
        (ours,) = self.ours(self.model("BF16"), [STREAMS])
        theirs = self.peer.batched(self.model("BF16"), STREAMS)
        yield Reading("BF16 decode, 16 streams", ours=ours.decode, theirs=theirs.decode, target=2)

    def long(self) -> Iterator[Reading]:
        (ours,), theirs = self.ours(self.model("BF16"), [LONG]), self.peer.batched(self.model("BF16"), LONG)
        yield Reading("BF16 decode after 8,192 tokens", ours=ours.decode, theirs=theirs.decode, target=1.3)
        yield Reading("BF16 prefill of 8,192 tokens", ours=ours.prefill, theirs=theirs.prefill, target=1.3)

    def ranks(self) -> Iterator[Reading]:
        two, one = (self.ours(self.model("BF16"), [PREFILL, DECODE], "--tp", tp) for tp in (2, 1))
        yield Reading("Two ranks against one, decode", ours=two[1].decode, theirs=one[1].decode, target=0.95)
        yield Reading(
            "Two ranks against one, prefill", ours=two[0].prefill, theirs=one[0].prefill, target=0.95
        )

    def parts(self) -> dict[str, Callable[[], Iterator[Reading]]]:
        return {
            "bf16": lambda: self.one_stream("BF16", self.model("BF16"), Speeds(prefill=1.7, decode=1.15)),
            "f16": lambda: self.one_stream("F16", self.model("F16"), Speeds(prefill=1.7, decode=1.15)),
            "streams": self.streams,
            "8-bit": lambda: self.one_stream("Q8_0", self.model("Q8_0"), Speeds(prefill=2, decode=1.3)),
            "4-bit": lambda: self.one_stream("Q4_0", self.model("Q4_0"), Speeds(prefill=1.7, decode=1.4)),
            "experts": lambda: self.one_stream(
                "Experts in Q4_0,", self.model("Q4_0", QWEN3_EXPERTS), Speeds(prefill=1, decode=1)
            ),
            **{part: functools.partial(self.family, part) for part in FAMILIES},
            "long": self.long,
            "ranks": self.ranks,
        }

    def coordinator_share(self) -> float:
        """The coordinator's processor time as a share of wall time, in the dense model's fastest steps."""
        with self.serve(self.model("Q4_0")) as server:
            used, start = server.coordinator_seconds(), time.perf_counter()
            measure(server, Workload(prompt=1, output=200))
            return (server.coordinator_seconds() - used) / (time.perf_counter() - start)

    def curves(self) -> str:
        works = [Workload(prompt=8, output=16, streams=streams) for streams in CURVE_STREAMS]
        lines: list[Series] = []
        for kind in ("BF16", "Q4_0"):
            model = self.model(kind)
            both = {
                "Plimsoll": self.ours(model, works),
                "ik_llama.cpp": [self.peer.batched(model, w) for w in works],
            }
            for name, speeds in both.items():
                points = [
                    (1000 * n / s.decode, s.decode, str(n))
                    for n, s in zip(CURVE_STREAMS, speeds, strict=True)
                ]
                lines.append(
                    Series(f"{name}, {kind}", points, dashed=name != "Plimsoll", colour=len(lines) // 2)
                )
        return line_chart(
            lines, "Milliseconds between a stream's tokens", "Tokens a second, over all streams"
        )


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_table(rounds: dict[str, list[Reading]]) -> bool:
    """Each ratio is between two runs that followed each other. Returns whether all targets were met."""
    print("| Work | Plimsoll, tokens/s | Peer, tokens/s | Ratio | Target |\n|---|---|---|---|---|")
    met = []
    for name, readings in rounds.items():
        ratios, target = [r.ours / r.theirs for r in readings], readings[0].target
        met.append(statistics.median(ratios) >= target)
        ours, theirs = spread([r.ours for r in readings], 1), spread([r.theirs for r in readings], 1)
        verdict = "" if met[-1] else ", missed"
        print(f"| {name} | {ours} | {theirs} | {spread(ratios, 2)} | {target:g}{verdict} |")
    return all(met)


def run(comparison: Comparison, args: argparse.Namespace) -> bool:
    rounds = collections.defaultdict(list)
    for index in range(args.rounds):
        for name, part in comparison.parts().items():
            if name not in args.only or (name == "long" and index >= args.long_rounds):
                continue
            for reading in part():
                print(f"{reading.name}: {reading.ours:.1f} and {reading.theirs:.1f}", file=sys.stderr)
                rounds[reading.name].append(reading)
    met = print_table(rounds)
    if "coordinator" in args.only:
        share = comparison.coordinator_share()
        print(
            f"\nThe coordinator takes {share:.1%} of a step in Q4_0 decode; the target is under 2%.",
            flush=True,
        )
        met &= share < 0.02
    if args.plot:
        args.plot.write_text(comparison.curves())
    return met


def main() -> int:
    parts = ["bf16", "f16", "streams", "8-bit", "4-bit", "experts", *FAMILIES, "long", "ranks", "coordinator"]
    parser = argparse.ArgumentParser(description="Measure the CPU back end beside ik_llama.cpp.")
    parser.add_argument("peer", type=Path, help="the folder of its programs")
    parser.add_argument("--models", type=Path, help="a folder that keeps the generated models for later runs")
    parser.add_argument("--program", type=Path, default=PLIMSOLL)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--long-rounds", type=int, default=3, help="for the long context, which takes minutes"
    )
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--plot", type=Path, help="an SVG file for throughput against latency")
    args = parser.parse_args()
    batches = args.plot or {"streams", "long"} & set(args.only)
    for tool in ("llama-bench", "llama-batched-bench") if batches else ("llama-bench",):
        if not (args.peer / tool).exists():
            parser.error(f"{args.peer} has no {tool}; build that target of ik_llama.cpp")
    with tempfile.TemporaryDirectory() as scratch:
        models = Path(args.models or scratch).resolve()
        models.mkdir(parents=True, exist_ok=True)
        try:
            return (
                0
                if run(Comparison(args.program, IkLlama(args.peer.resolve(), args.threads), models), args)
                else 1
            )
        except RunError as error:
            parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
