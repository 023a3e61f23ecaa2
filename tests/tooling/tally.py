"""Sums up a run of `./dev test`: python3 tally.py FOLDER

FOLDER/steps has a line "NAME STATUS WALL USER SYSTEM" for each step, with times in seconds. A step that left
NAME.xml, in JUnit's format, counts as the tests in it, and any other step as one. The exit status is 0 only
if nothing failed. With CI=true, a skip is a failure unless ALLOWED_SKIPS has its reason.
"""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

# What CI's machines may lack, and no install could give them.
ALLOWED_SKIPS = (
    r"no GPU is visible",
    r"this processor lacks avx[\w-]+",
    r'PLIMSOLL_CPU_ISA is "avx[\w-]+", which is not an instruction set of this processor: .*',
    # A mirror of the hub need not carry this one. GPT-2 is required, so published weights are always tested.
    r"the hub does not offer HuggingFaceTB/SmolLM2-135M-Instruct \(HTTP 40[34]\)",
)
KINDS = ("passed", "failed", "skipped")
SKIPPED_STATUS = 77
COSTLIEST_SHOWN = 10


class Step(NamedTuple):
    name: str
    status: int
    wall_s: float
    cpu_s: float


class Result(NamedTuple):
    kind: str  # one of KINDS
    name: str
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}" if self.reason else self.name


def _read_steps(folder: Path) -> Iterator[Step]:
    for line in (folder / "steps").read_text().splitlines():
        name, status, wall, user, system = line.split()
        yield Step(name, status=int(status), wall_s=float(wall), cpu_s=float(user) + float(system))


def _cases(folder: Path, step: Step) -> list[ElementTree.Element]:
    report = folder / f"{step.name}.xml"
    return list(ElementTree.parse(report).iter("testcase")) if report.exists() else []


def _skip_reason(output: str) -> str:
    return output.strip().rpartition("\n")[2].removeprefix("skipped: ")


def _case_results(step: Step, case: ElementTree.Element) -> Iterator[Result]:
    name = f"{step.name}: {case.get('name')}"
    output = case.findtext("system-out") or ""
    skip = case.find("skipped")
    reason = "" if skip is None else skip.get("message", "")
    from_ctest = "status" in case.attrib
    if case.find("failure") is not None or case.find("error") is not None:
        yield Result("failed", name)
    elif skip is None:
        yield Result("passed", name)
        for inner in sorted(set(re.findall(r"^\[  SKIPPED \] ([^\s]+)$", output, re.MULTILINE))):  # cmocka's
            why = re.search(rf"^skipped: (.*)\n\[  SKIPPED \] {re.escape(inner)}$", output, re.MULTILINE)
            yield Result("skipped", f"{name}: {inner}", why[1] if why else "")
    elif not from_ctest:
        yield Result("skipped", name.partition("[")[0], reason)  # so that a test's cases share a line
    elif reason.startswith("SKIP_"):
        yield Result("skipped", name, _skip_reason(output))
    else:
        yield Result("failed", name, reason)  # ctest also calls it a skip when the program is missing


def _step_results(folder: Path, step: Step) -> list[Result]:
    if step.status == SKIPPED_STATUS:
        return [Result("skipped", step.name, _skip_reason((folder / f"{step.name}.log").read_text()))]
    results = [result for case in _cases(folder, step) for result in _case_results(step, case)]
    if step.status and not any(result.kind == "failed" for result in results):
        results.append(Result("failed", step.name, f"exit status {step.status}"))
    return results or [Result("passed", step.name)]


def _as_counted_in_ci(result: Result) -> Result:
    if result.kind != "skipped" or any(re.fullmatch(allowed, result.reason) for allowed in ALLOWED_SKIPS):
        return result
    return Result("failed", result.name, f"CI allows no such skip: {result.reason}")


def _costs(folder: Path, steps: list[Step]) -> Iterator[str]:
    """Steps run side by side, so their CPU time says more than the clock does."""
    yield f"{'CPU s':>7} {'wall s':>7}"
    for step in sorted(steps, key=lambda step: -step.cpu_s):
        yield f"{step.cpu_s:7.0f} {step.wall_s:7.0f}  {step.name}"
    yield f"{sum(step.cpu_s for step in steps):7.0f} {'':7}  in all"
    tests = [
        (float(cost.attrib["value"]), float(case.attrib["time"]), f"{step.name}: {case.get('name')}")
        for step in steps
        for case in _cases(folder, step)
        for cost in case.findall("properties/property[@name='cpu_seconds']")
    ]
    for cpu_s, wall_s, name in sorted(tests, reverse=True)[:COSTLIEST_SHOWN]:
        yield f"{cpu_s:7.1f} {wall_s:7.1f}  {name}"


def tally(folder: Path, in_ci: bool) -> tuple[str, bool]:
    """The summary, and whether the run passed."""
    steps = list(_read_steps(folder))
    results = [result for step in steps for result in _step_results(folder, step)]
    if in_ci:
        results = [_as_counted_in_ci(result) for result in results]
    named = {kind: [str(result) for result in results if result.kind == kind] for kind in KINDS}
    lines = ["", "== summary", *_costs(folder, steps)]
    for kind in ("skipped", "failed"):
        for text, count in Counter(named[kind]).items():
            lines.append(f"{kind.upper()} {text}" + (f" ({count} cases)" if count > 1 else ""))
    lines.append(", ".join(f"{len(named[kind])} {kind}" for kind in KINDS))
    return "\n".join(lines), bool(named["passed"]) and not named["failed"]


if __name__ == "__main__":
    summary, passed = tally(Path(sys.argv[1]), in_ci=os.environ.get("CI") == "true")
    print(summary)
    sys.exit(not passed)
