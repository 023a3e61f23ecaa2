"""The report, in Markdown."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping

from gpu_check.stages import STAGES
from gpu_check.supervisor import Outcome

LOG_LINES = 150  # from each end of a failed stage's log
EMULATED = "**This ran on the emulated GPU. It says nothing about a real one, and its timings mean nothing.**"


def totals(outcomes: Mapping[str, Outcome]) -> str:
    verdicts = [outcome.verdict for outcome in outcomes.values()]
    return ", ".join(f"{verdicts.count(kind)} {kind}" for kind in ("passed", "failed", "skipped"))


def _excerpt(log: str) -> list[str]:
    """Of a run of tests that started and passed, only the last start is kept."""
    lines = log.splitlines()
    started = [line.startswith("[ RUN ") for line in [*lines, ""]]
    lines = [line for i, line in enumerate(lines) if not (started[i] and started[i + 1])]
    if len(lines) > 2 * LOG_LINES:
        lines[LOG_LINES:-LOG_LINES] = [f"... {len(lines) - 2 * LOG_LINES} lines left out ..."]
    return lines


def _lines(outcomes: Mapping[str, Outcome], emulated: bool) -> Iterator[str]:
    yield from ("# Plimsoll GPU check", "")
    if emulated:
        yield from (EMULATED, "")
    yield f"{time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime())}: {totals(outcomes)}."
    yield from ("", "| Stage | Result | Seconds | What it checks |", "|---|---|---|---|")
    for name, stage in STAGES.items():
        result = (
            f"{outcomes[name].verdict} | {outcomes[name].seconds:.0f}" if name in outcomes else "not run |"
        )
        yield f"| {name} | {result} | {stage.purpose} |"
    for name, outcome in outcomes.items():
        yield from ("", f"## {name}: {outcome.verdict}", "")
        yield from (f"- {line}" for line in [*outcome.findings, outcome.reason] if line)
        if outcome.verdict == "failed" and outcome.log:
            yield from ("", "Its log:", "")
            yield from (f"    {line}" for line in _excerpt(outcome.log))


def render(outcomes: Mapping[str, Outcome], emulated: bool) -> str:
    return "\n".join(_lines(outcomes, emulated)) + "\n"
