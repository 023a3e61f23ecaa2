"""`plimsoll serve` for the length of a `with` block, with a gRPC client and a view of its memory."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = ROOT / "build" / "bin" / "plimsoll"
MIB = 1 << 20
ANY_PORTS = ("--grpc-port", "0", "--http-port", "0", "--metrics-port", "0")
PATIENCE_S = 600.0  # only ends a hang

# gRPC reads this as it loads. Its fork handlers only get in the way of starting programs.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
grpc: Any = importlib.import_module("grpc")


def _compile_schema() -> Any:
    sys.path.insert(0, str(ROOT / "proto"))
    try:
        return grpc.protos_and_services("plimsoll.proto")
    finally:
        sys.path.pop(0)


pb, pb_grpc = _compile_schema()


class ServerError(Exception):
    pass


def mib(size_bytes: float) -> str:
    return f"{size_bytes / MIB:.1f} MiB"


def planned_bytes(plan: Any) -> int:
    """What a plan for the CPU, from GetMemory, allows all processes together."""
    return int(plan.host_bytes + sum(rank.total_bytes for rank in plan.ranks))


def _kib_field(file: Path, name: str) -> int:
    match = re.search(rf"^{name}:\s+(\d+) kB", file.read_text(), re.MULTILINE)
    if not match:
        raise ProcessLookupError(f"{file} has no {name}")
    return int(match[1]) * 1024


class Served:
    """`wrapper` is a command that executes the rest."""

    def __init__(self, program: Path, model: Path, flags: Sequence[str], wrapper: Sequence[str] = ()) -> None:
        self._command = [*wrapper, str(program), "serve", str(model), *ANY_PORTS, *flags]
        self._environment = {
            **os.environ,
            "PLIMSOLL_STOPPED_TIMEOUT": f"{PATIENCE_S:.0f}",
        }  # for paused_workers

    def __enter__(self) -> Served:
        with contextlib.ExitStack() as cleanup:
            self._log = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "log"
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    self._command, stdout=log, stderr=log, env=self._environment, start_new_session=True
                )
            cleanup.callback(self._end)
            self.address, self.http_address, self.metrics_address = self._wait_for_addresses()
            self.stub = pb_grpc.InferenceStub(cleanup.enter_context(self.connect()))
            self._folders = self._process_folders()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        log = self.log()
        self._cleanup.close()
        if self._process.returncode != 0 and error_type is not KeyboardInterrupt:
            raise ServerError(f"the server ended with status {self._process.returncode}:\n{log}")

    def log(self) -> str:
        return self._log.read_text(errors="backslashreplace")

    def _wait_for_addresses(self) -> tuple[str, str, str]:
        deadline = time.monotonic() + PATIENCE_S
        while not (
            match := re.search(r"ready: gRPC on (\S+), HTTPS? on (\S+), metrics on (\S+)\n", self.log())
        ):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise ServerError(f"the server did not start:\n{self.log()}")
            time.sleep(0.02)
        return match[1], match[2], match[3]

    def _process_folders(self) -> list[Path]:
        folders = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):  # it may have just ended
                fields = stat.read_bytes().rpartition(b")")[2].split()
                if fields and int(fields[3]) == self._process.pid and fields[0] != b"Z":
                    folders.append(stat.parent)
        return folders

    def _end(self) -> None:
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(60)
        while self._process_folders():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            time.sleep(0.02)
        self._process.wait()

    def connect(self, *options: tuple[str, int]) -> Any:
        """A new connection, which shares nothing with the others."""
        alone = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        return grpc.insecure_channel(self.address, [*alone, *options])

    def memory(self) -> Any:
        return self.stub.GetMemory(pb.GetMemoryRequest(), timeout=PATIENCE_S)

    def resident_bytes(self) -> int:
        """PSS, summed over the processes, so that a page which they share counts once."""
        return sum(_kib_field(folder / "smaps_rollup", "Pss") for folder in self._folders)

    def coordinator_seconds(self) -> float:
        """Processor time, over its threads."""
        threads = Path(f"/proc/{self._process.pid}/task").glob("*/schedstat")
        return sum(int(file.read_text().split()[0]) for file in threads) / 1e9

    def processor_seconds(self) -> float:
        """Over the live threads of all processes."""
        tasks = (task for folder in self._folders for task in (folder / "task").iterdir())
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    def reset_peaks(self) -> None:
        for folder in self._folders:
            (folder / "clear_refs").write_text("5")

    def summed_peaks_bytes(self) -> int:
        """The kernel's record of each process's highest RSS since reset_peaks, which misses no spike."""
        return sum(_kib_field(folder / "status", "VmHWM") for folder in self._folders)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def workers(self) -> list[int]:
        """Their process ids. After a restart, this also makes the measures above follow the new ones."""
        self._folders = self._process_folders()
        return [int(folder.name) for folder in self._folders if int(folder.name) != self._process.pid]

    def descriptors(self) -> int:
        """How many the coordinator has open."""
        return len(os.listdir(f"/proc/{self._process.pid}/fd"))

    @contextlib.contextmanager
    def paused_workers(self) -> Iterator[None]:
        """Holds every request where it is."""
        workers = self.workers()
        for pid in workers:
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in workers:
                os.kill(pid, signal.SIGCONT)

    @contextlib.contextmanager
    def watch_memory(self, period_s: float) -> Iterator[list[int]]:
        """A list that gains a reading of resident_bytes in each period."""
        readings = [self.resident_bytes()]
        done = threading.Event()

        def watch() -> None:
            with contextlib.suppress(OSError):  # a process has died, which __exit__ reports
                while not done.wait(period_s):
                    readings.append(self.resident_bytes())

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield readings
        finally:
            done.set()
            thread.join()


def report(checks: Sequence[tuple[bool, str]]) -> int:
    """Prints each check, and returns the exit status."""
    for held, text in checks:
        print(f"{'ok    ' if held else 'FAILED'}  {text}", flush=True)
    return 0 if all(held for held, _ in checks) else 1
