"""Runs a stage in a session of its own, so that its hang or crash cannot stop the run."""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tools.gpu_check.programs import Failed, Programs, Skipped
from tools.gpu_check.stages import Stage
from tools.process import describe_exit

POLL_S = 0.1

# A stage is "unfinished" from its start until it has a verdict of its own, and stays so if it is cut short.
Verdict = Literal["passed", "failed", "skipped", "unfinished", "not run"]


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    reason: str = ""
    findings: list[str] = field(default_factory=list)
    log: str = ""
    seconds: float = 0


def _end_with_supervisor(supervisor: int, folder: Path) -> None:
    """Ends the stage if the supervisor is killed, or the stage would keep the GPU and its files."""
    while os.getppid() == supervisor:
        time.sleep(POLL_S)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _in_child(stage: Stage, programs: Programs, folder: Path, supervisor: int) -> None:
    """Output goes to folder/log. folder/notes gets a line of JSON for each finding and for the verdict."""
    os.setsid()
    tempfile.tempdir = str(folder)  # so that a stage which is killed leaves no temporary files
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")  # where a start remembers its choices of kernels
    threading.Thread(target=_end_with_supervisor, args=(supervisor, folder), daemon=True).start()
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


def _read_outcome(folder: Path, seconds: float, verdict: Verdict, reason: str) -> Outcome:
    """`verdict` and `reason` apply unless the stage has written its own."""
    notes = [json.loads(line) for line in (folder / "notes").read_text().split("\n")[:-1]]
    if notes and notes[-1][0] != "finding":
        verdict, reason = notes[-1]
    findings = [text for kind, text in notes if kind == "finding"]
    return Outcome(
        verdict,
        reason=reason,
        findings=findings,
        log=(folder / "log").read_text(errors="replace"),
        seconds=seconds,
    )


def run_stage(
    stage: Stage, programs: Programs, allowed_s: float, silence_s: float
) -> Generator[Outcome, None, None]:
    """Yields the outcome so far whenever the stage has written more, and the final one last."""
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "work").mkdir()
        (folder / "log").touch()
        (folder / "notes").touch()
        sys.stdout.flush()
        arguments = (stage, programs, folder, os.getpid())
        child = multiprocessing.get_context("fork").Process(target=_in_child, args=arguments)
        child.start()
        assert child.pid
        verdict: Verdict = "failed"
        written_bytes, last_output_s = -1, 0.0
        try:
            while True:
                seconds = time.monotonic() - start
                if child.exitcode is not None:
                    reason = f"the stage {describe_exit(child.exitcode)}"
                    break
                size = sum((folder / part).stat().st_size for part in ("log", "notes"))
                if size != written_bytes:
                    written_bytes, last_output_s = size, seconds
                    yield _read_outcome(folder, seconds, "unfinished", "the run ended during this stage")
                if seconds - last_output_s > silence_s:
                    reason = f"it hung: nothing happened for {silence_s:g} s; --patience allows longer"
                    break
                if seconds > allowed_s:
                    verdict, reason = "unfinished", f"its share of the budget, {allowed_s:.0f} s, ran out"
                    break
                child.join(POLL_S)
        finally:
            child.kill()  # in case it has not yet called setsid
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.join(1)
        yield _read_outcome(folder, seconds, verdict, reason)
