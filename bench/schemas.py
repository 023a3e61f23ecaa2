#!/usr/bin/env python3
"""Compiles a corpus of JSON Schemas, matches its instances, and has jsonschema judge random answers.

.tools/venv/bin/python bench/schemas.py CORPUS.jsonl.xz

As in MaskBench, each line is {"name": ..., "schema": ..., "tests": [{"valid": true, "data": ...}]}.
"""

from __future__ import annotations

import argparse
import json
import lzma
import re
import statistics
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import tools_path

from tools.checks import report
from tools.schema_probe import SchemaProbe, spell, validator_of

TARGET_PERCENT = 85


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.microseconds: list[float] = []
        self.refusals: Counter[str] = Counter()
        self.details: defaultdict[str, list[str]] = defaultdict(list)

    def note(self, what: str, name: str, detail: str) -> None:
        self.counts[what] += 1
        self.details[what].append(f"{name}: {detail[:400]}")


def judge_walks(row: dict[str, Any], walks: list[str], tally: Tally) -> None:
    validator = validator_of(row["schema"], formats=True)
    for text in walks:
        try:
            error = next(validator.iter_errors(json.loads(text)), None)
        except (re.error, OverflowError):  # Python cannot read one of the patterns, or divide such a number.
            tally.counts["random answers that jsonschema cannot judge"] += 1
            continue
        tally.counts["random answers judged"] += 1
        if error:
            tally.note("invalid random answers", row["name"], f"{error.json_path}: {error.message[-300:]}")


def run_schema(probe: SchemaProbe, row: dict[str, Any], options: argparse.Namespace, tally: Tally) -> None:
    texts = [spell(test["data"]) for test in row["tests"]]
    compiled = probe.compile(row["schema"], texts, walks=options.walks, any_order=options.any_order)
    tally.counts["schemas"] += 1
    tally.microseconds.append(compiled.microseconds)
    if compiled.refusal:
        keyword = re.match(r'"(.*?)" at ', compiled.refusal)
        tally.refusals[keyword[1] if keyword else compiled.refusal.split(";")[0]] += 1
        tally.note("schemas refused", row["name"], compiled.refusal)
        return
    passed = True
    for test, text, accepted in zip(row["tests"], texts, compiled.accepted, strict=True):
        tally.counts["instances"] += 1
        if accepted != test["valid"]:
            passed = False
            tally.note(
                "invalid instances accepted" if accepted else "valid instances rejected", row["name"], text
            )
    tally.counts["schemas passed" if passed else "schemas with a wrong verdict"] += 1
    judge_walks(row, compiled.walks, tally)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--walks", type=int, default=5, help="random answers for each schema (default 5)")
    parser.add_argument("--any-order", action="store_true", help="of properties, as for tools' arguments")
    parser.add_argument("--verbose", action="store_true", help="list each refusal and wrong verdict")
    options = parser.parse_args()

    tally, probe = Tally(), SchemaProbe()
    with lzma.open(options.corpus) if options.corpus.suffix == ".xz" else options.corpus.open("rb") as lines:
        for line in lines:
            run_schema(probe, json.loads(line), options, tally)
    probe.close()

    for what, details in tally.details.items():
        if options.verbose or what.startswith("invalid"):
            print(f"{what}:", *details, sep="\n  ")
    for what, count in tally.counts.items():
        print(f"{count:7} {what}")
    print("refused for:", ", ".join(f"{keyword} {count}" for keyword, count in tally.refusals.most_common()))
    percentiles = statistics.quantiles(tally.microseconds, n=100)
    print(
        f"time to compile: median {percentiles[49]:.0f} us, 99th percentile {percentiles[98]:.0f} us, "
        f"longest {max(tally.microseconds):.0f} us"
    )
    percent = 100 * tally.counts["schemas passed"] / tally.counts["schemas"]
    wrong = ["invalid instances accepted", "invalid random answers"]
    checks = [(percent >= TARGET_PERCENT, f"{percent:.1f}% of schemas pass; the target is {TARGET_PERCENT}%")]
    return report(checks + [(tally.counts[what] == 0, f"{tally.counts[what]} {what}") for what in wrong])


if __name__ == "__main__":
    sys.exit(main())
