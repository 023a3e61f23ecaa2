"""Runs one command in the background with its output in files, and sees that it leaves no process behind.

    with Process("verify", folder) as process:
        process.wait_for_log("reading")
        status = process.wait()

gpu-check uses this, so it needs only the standard library.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from tools.paths import PLIMSOLL

PATIENCE_S = 120.0  # only ends a hang; nothing measures speed by it
POLL_S = 0.005
WORKERS_END_S = 5.0  # how long the workers may outlive their coordinator

T = TypeVar("T")
AnyProcess = TypeVar("AnyProcess", bound="Process")


class RunError(Exception):
    """A program failed, or did not do in time what was awaited. `reason` is one line, without the log."""

    def __init__(self, reason: str, log: str = "") -> None:
        super().__init__(f"{reason}:\n{log}" if log else reason)
        self.reason = reason


def describe_exit(status: int) -> str:
    """`status` is as subprocess gives it: negative for a signal."""
    return f"died of signal {-status}" if status < 0 else f"exited with status {status}"


def wait_for(condition: Callable[[], T | None], what: str, timeout_s: float = PATIENCE_S) -> T:
    """Polls the condition, and returns its first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() >= deadline:
            raise RunError(f"waited {timeout_s:g} s for {what}")
        time.sleep(POLL_S)
    return value


class Process:
    """A running `plimsoll ARGS`, or another `program`. Leaving a `with` block kills what is left of it.

    env          adds variables to this process's, and removes those that are set to None.
    wrapper      is a command that executes the rest, such as ["taskset", "1"].
    log          is a file to which its standard error is appended, in place of a temporary one.
    own_session  is how its workers are found. Turn it off if the caller's process group must take it along
                 when that is killed; `pids` and `kill` then know only the first process.
    """

    def __init__(
        self,
        *args: object,
        program: Path = PLIMSOLL,
        env: Mapping[str, object] | None = None,
        stdin: str = "",
        wrapper: Iterable[object] = (),
        log: Path | None = None,
        own_session: bool = True,
    ) -> None:
        if not program.exists():
            raise RunError(f"{program} is missing; run ./dev build, or set PLIMSOLL_BUILD_DIR")
        variables = {**os.environ, **(env or {})}
        self.args = [str(arg) for arg in (*wrapper, program, *args)]
        self._own_session = own_session
        self.shares_log = log is not None
        self._temporary = tempfile.TemporaryDirectory(prefix="plimsoll-run-")
        folder = Path(self._temporary.name)
        self._out, self._log = folder / "out", log or folder / "log"
        (folder / "in").write_text(stdin, encoding="utf-8")
        with (folder / "in").open("rb") as given, self._out.open("wb") as out, self._log.open("ab") as errors:
            self._log_start = errors.tell()
            self._popen = subprocess.Popen(
                self.args,
                stdin=given,
                stdout=out,
                stderr=errors,
                env={name: str(value) for name, value in variables.items() if value is not None},
                start_new_session=own_session,
            )
        self.pid = self._popen.pid

    @property
    def stdout(self) -> str:
        return self._out.read_bytes().decode(errors="backslashreplace")

    @property
    def stderr(self) -> str:
        return self._log.read_bytes()[self._log_start :].decode(errors="backslashreplace")

    @property
    def returncode(self) -> int | None:
        return self._popen.poll()

    def pids(self) -> list[int]:
        """The live processes of the run: the coordinator, then its workers in the order of their start."""
        if not self._own_session:
            return [self.pid] if self.returncode is None else []
        found = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):  # it has just ended
                if os.getsid(pid) != self.pid:
                    continue
                fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                if fields and fields[0] != b"Z":
                    # Ids order the processes that started in one tick of the clock, but they wrap around.
                    start_tick, has_wrapped = int(fields[19]), pid < self.pid
                    found.append((start_tick, has_wrapped, pid))
        return [pid for *_, pid in sorted(found)]

    def send_signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def wait_for_log(self, pattern: str, timeout_s: float = PATIENCE_S) -> re.Match[str]:
        def look() -> re.Match[str] | None:
            status = self.returncode  # read first, so that the log is whole if the program has ended
            match = re.search(pattern, self.stderr)
            if not match and status is not None:
                raise RunError(f"it {describe_exit(status)} before it logged {pattern!r}", self.stderr)
            return match

        return wait_for(look, f"{pattern!r} in the log", timeout_s)

    def wait(self, timeout_s: float = PATIENCE_S) -> int:
        """The exit status, once the whole run has ended without a sanitizer's report."""
        try:
            wait_for(lambda: self.returncode is not None, "the command to end", timeout_s)
            wait_for(lambda: not self.pids(), "the workers to end", WORKERS_END_S)
        except RunError as error:
            raise RunError(f"{error.reason}: {' '.join(self.args)}", self.stderr) from None
        finally:
            self.kill()
        if re.search(r"\w+Sanitizer|runtime error: ", self.stderr):
            raise RunError("a sanitizer found an error", self.stderr)
        return self._popen.returncode

    def kill(self) -> None:
        """Returns only when all its processes are gone, so that their ports and their cgroup are free."""
        deadline = time.monotonic() + PATIENCE_S  # a frozen process cannot die
        while (pids := self.pids()) and time.monotonic() < deadline:
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(POLL_S)
        self._popen.wait()

    def __enter__(self: AnyProcess) -> AnyProcess:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.kill()
