"""The report, in Markdown. It is saved at every change, so that even a run that is killed leaves one."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from tools.gpu_check.stages import STAGES
from tools.gpu_check.supervisor import Outcome

LOG_LINES = 150  # from each end of the log of a stage that failed or did not finish
EMULATED = "**This ran on the emulated GPU. It says nothing about a real one, and its timings mean nothing.**"


def _excerpt(log: str) -> list[str]:
    """Shortens a log. Consecutive "[ RUN ]" lines are tests that passed, so only the last of them is kept."""
    lines = log.splitlines()
    started = [line.startswith("[ RUN ") for line in [*lines, ""]]
    lines = [line for i, line in enumerate(lines) if not (started[i] and started[i + 1])]
    if len(lines) > 2 * LOG_LINES:
        lines[LOG_LINES:-LOG_LINES] = [f"... {len(lines) - 2 * LOG_LINES} lines left out ..."]
    return lines


def _listed(findings: list[str]) -> Iterator[str]:
    """Each finding is an item of a list, unless it is a row of a table."""
    for is_table, run in groupby(filter(None, findings), lambda line: line.startswith("|")):
        lines = list(run)
        yield from ("", *lines, "") if is_table else (f"- {line}" for line in lines)


@dataclass
class Report:
    path: Path
    emulated: bool
    outcomes: dict[str, Outcome]  # of the stages that were asked for, in their order
    facts: dict[str, str] = field(default_factory=dict)  # such as the card and the commit
    ending: str = "The run had not ended when this was written."

    def totals(self) -> str:
        counts = Counter[str](outcome.verdict for outcome in self.outcomes.values())
        rare = [verdict for verdict in ("unfinished", "not run") if counts[verdict]]
        return ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("passed", "failed", "skipped", *rare))

    def _lines(self) -> Iterator[str]:
        yield from ("# Plimsoll GPU check", "")
        if self.emulated:
            yield from (EMULATED, "")
        now = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
        yield from (f"{now}: {self.totals()}. {self.ending}", "")
        yield from (f"- {name}: {fact}" for name, fact in self.facts.items())
        yield from ("", "| Stage | Result | Seconds | What it checks |", "|---|---|---|---|")
        for name, outcome in self.outcomes.items():
            yield f"| {name} | {outcome.verdict} | {outcome.seconds:.0f} | {STAGES[name].purpose} |"
        for name, outcome in self.outcomes.items():
            if outcome.verdict == "not run":
                continue
            yield from ("", f"## {name}: {outcome.verdict}", "")
            yield from _listed([*outcome.findings, outcome.reason])
            if outcome.verdict in ("failed", "unfinished") and outcome.log:
                yield from ("", "Its log:", "")
                yield from (f"    {line}" for line in _excerpt(outcome.log))

    def save(self) -> None:
        """Replaces the file by a rename, so that a kill cannot leave half of it. A link or a device must not
        be replaced, so it is written in place."""
        text = "\n".join(self._lines()) + "\n"
        if self.path.is_symlink() or (self.path.exists() and not self.path.is_file()):
            self.path.write_text(text)
            return
        draft = self.path.with_name(f".{self.path.name}.new")
        draft.write_text(text)
        draft.replace(self.path)
