"""A server whose memory and processor time a benchmark can read from /proc."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tools.grpc_client import GrpcServer

MIB = 1 << 20
LONG_WAIT_S = 600  # only ends a hang, where a large model loads or a call waits behind many others


def mib(size_bytes: float) -> str:
    return f"{size_bytes / MIB:.1f} MiB"


def planned_bytes(plan: Any) -> int:
    """What a plan for the CPU, from GetMemory, allows all processes together."""
    return int(plan.host_bytes + sum(rank.total_bytes for rank in plan.ranks))


def _read_size_bytes(file: Path, name: str) -> int:
    match = re.search(rf"^{name}:\s+(\d+) kB", file.read_text(), re.MULTILINE)
    if not match:
        raise ProcessLookupError(f"{file} has no {name}")
    return int(match[1]) * 1024


def _processor_seconds(pid: int) -> float:
    """Summed over the process's live threads."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in threads) / 1e9


class MeasuredServer(GrpcServer):
    """It is ready when the constructor returns. The options are Process's."""

    def __init__(self, model: object, *flags: object, **options: Any) -> None:
        # A paused rank must not be taken for a hung one.
        super().__init__(model, *flags, ready=False, env={"PLIMSOLL_STOPPED_TIMEOUT": LONG_WAIT_S}, **options)
        self.wait_until_ready(LONG_WAIT_S)
        self._measured = self.pids()  # remembered, since a search of /proc would disturb a measurement

    def workers(self) -> list[int]:
        """Their process ids. After a restart, this also makes the measurements follow the new workers."""
        self._measured = self.pids()
        return [pid for pid in self._measured if pid != self.pid]

    def _files(self, name: str) -> list[Path]:
        return [Path(f"/proc/{pid}/{name}") for pid in self._measured]

    def resident_bytes(self) -> int:
        """PSS, summed over the processes, so that a page which they share counts once."""
        return sum(_read_size_bytes(file, "Pss") for file in self._files("smaps_rollup"))

    def reset_peaks(self) -> None:
        for file in self._files("clear_refs"):
            file.write_text("5")  # the kernel's code for resetting the peak RSS

    def summed_peaks_bytes(self) -> int:
        """The kernel's record of each process's highest RSS since reset_peaks, which misses no spike."""
        return sum(_read_size_bytes(file, "VmHWM") for file in self._files("status"))

    def coordinator_seconds(self) -> float:
        """The processor time of the coordinator alone."""
        return _processor_seconds(self.pid)

    def processor_seconds(self) -> float:
        """The processor time of the coordinator and the workers together."""
        return sum(map(_processor_seconds, self._measured))

    def descriptors(self) -> int:
        """How many file descriptors the coordinator has open."""
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    @contextlib.contextmanager
    def watch_memory(self, period_s: float) -> Iterator[list[int]]:
        """Gives a list that gains a reading of resident_bytes in each period."""
        readings = [self.resident_bytes()]
        done = threading.Event()

        def watch() -> None:
            with contextlib.suppress(OSError):  # a process has died, which stopping the server reports
                while not done.wait(period_s):
                    readings.append(self.resident_bytes())

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield readings
        finally:
            done.set()
            thread.join()
