"""Runs a stage in a process group of its own, and ends the whole group at the deadline."""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from gpu_check.programs import Failed, Programs, Skipped, ending
from gpu_check.stages import Stage


@dataclass(frozen=True)
class Outcome:
    verdict: str  # "passed", "failed" or "skipped"
    reason: str
    findings: list[str]
    log: str
    seconds: float


def _in_child(stage: Stage, programs: Programs, folder: Path) -> None:
    os.setsid()
    with (folder / "log").open("ab") as log, open(os.devnull, "rb") as nothing:
        for stream, number in ((nothing, 0), (log, 1), (log, 2)):
            os.dup2(stream.fileno(), number)
    with (folder / "notes").open("a", buffering=1) as notes:
        try:
            for finding in stage.run(programs, folder / "work"):
                print(json.dumps(["finding", finding]), file=notes)
            last = ["passed", ""]
        except Skipped as reason:
            last = ["skipped", str(reason)]
        except Failed as reason:
            last = ["failed", str(reason)]
        except Exception as error:
            traceback.print_exc()
            last = ["failed", f"{type(error).__name__}: {error}"]
        print(json.dumps(last), file=notes)


def run_stage(stage: Stage, programs: Programs, deadline_s: float) -> Outcome:
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "work").mkdir()
        (folder / "log").touch()
        (folder / "notes").touch()
        sys.stdout.flush()
        child = multiprocessing.get_context("fork").Process(target=_in_child, args=(stage, programs, folder))
        child.start()
        assert child.pid
        try:
            child.join(deadline_s)
            status = child.exitcode
        finally:
            child.kill()  # in case it has no group yet
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.join(1)
        notes = [json.loads(line) for line in (folder / "notes").read_text().splitlines()]
        log = (folder / "log").read_text(errors="replace")

    if status is None:
        verdict, reason = "failed", f"not done in {deadline_s:g} s; --patience 3 allows three times as long"
    elif notes and notes[-1][0] != "finding":
        verdict, reason = notes[-1]
    else:
        verdict, reason = "failed", f"the stage {ending(status)}"
    findings = [text for kind, text in notes if kind == "finding"]
    return Outcome(verdict, reason, findings, log, time.monotonic() - start)
