"""Sums up a run of `./dev test`: python3 tally.py FOLDER

FOLDER/steps has a line "NAME STATUS SECONDS" for each step. A step that left NAME.xml, in JUnit's format,
counts as the tests in it, and any other step as one. The exit status is 0 only if nothing failed.
"""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

KINDS = ("passed", "failed", "skipped")
Result = tuple[str, str]  # one of KINDS, and what to say of it


def _case_results(step: str, case: ElementTree.Element) -> Iterator[Result]:
    name = f"{step}: {case.get('name')}"
    output = case.findtext("system-out") or ""
    skip = case.find("skipped")
    reason = "" if skip is None else skip.get("message", "")
    from_ctest = "status" in case.attrib
    if case.find("failure") is not None or case.find("error") is not None:
        yield "failed", name
    elif skip is None:
        yield "passed", name
        for inner in sorted(set(re.findall(r"^\[  SKIPPED \] ([^\s]+)$", output, re.MULTILINE))):  # cmocka's
            yield "skipped", f"{name}: {inner}"
    elif not from_ctest:
        yield "skipped", f"{name.partition('[')[0]}: {reason}"  # so that a test's cases share a line
    elif reason.startswith("SKIP_"):
        last_words = output.strip().rpartition("\n")[2].removeprefix("skipped: ")
        yield "skipped", f"{name}: {last_words}"
    else:
        yield "failed", f"{name}: {reason}"  # ctest also calls it a skip when the program is missing


def _step_results(folder: Path, step: str, status: int) -> list[Result]:
    report = folder / f"{step}.xml"
    if not report.exists():
        return [("failed" if status else "passed", step)]
    results = [r for case in ElementTree.parse(report).iter("testcase") for r in _case_results(step, case)]
    if status and not any(outcome == "failed" for outcome, _ in results):
        results.append(("failed", f"{step}: exit status {status}"))
    return results


def tally(folder: Path) -> tuple[str, bool]:
    """The summary, and whether the run passed."""
    steps = [line.split() for line in (folder / "steps").read_text().splitlines()]
    results = [result for name, status, _ in steps for result in _step_results(folder, name, int(status))]
    lines = ["", "== summary", ", ".join(f"{name} {seconds} s" for name, _, seconds in steps)]
    named = {kind: [text for outcome, text in results if outcome == kind] for kind in KINDS}
    for kind in ("skipped", "failed"):
        for text, count in Counter(named[kind]).items():
            lines.append(f"{kind.upper()} {text}" + (f" ({count} cases)" if count > 1 else ""))
    lines.append(", ".join(f"{len(named[kind])} {kind}" for kind in KINDS))
    return "\n".join(lines), bool(named["passed"]) and not named["failed"]


if __name__ == "__main__":
    summary, passed = tally(Path(sys.argv[1]))
    print(summary)
    sys.exit(not passed)
