"""Where the programs under test are, and how a stage runs them."""

from __future__ import annotations

import contextlib
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tools.gpu_check.machine import output_of
from tools.gpu_check.models import generate
from tools.process import RunError, describe_exit
from tools.server import Server

STAGE_LOG = Path("/proc/self/fd/2")  # the supervisor makes a stage's standard error a regular file
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))
UNTRIED = ("--no-check-kernels", "--gpu-kernels", "likeliest")
SMALL_STEPS = ("--max-num-seqs", 4, "--max-num-batched-tokens", 48)


class Failed(Exception):
    """The stage found something wrong."""


class Skipped(Exception):
    """The stage cannot run on this machine."""


@dataclass(frozen=True)
class Programs:
    plimsoll: Path
    worker: Path
    kernel_tests: Path
    emulated: bool
    smollm2: Path | None = None  # the folder that the user named
    # Describing the GPUs starts CUDA, so the first stage that does it leaves the answer here for the others.
    gpus_file: int = field(default_factory=lambda: os.memfd_create("gpus"))

    @staticmethod
    def find(root: Path, emulated: bool) -> Programs:
        """`root` is a bundle or a build folder."""
        worker = root / ("emulator" if emulated else "bin") / "plimsoll-worker-cuda"
        tests = root / ("libexec" if (root / "libexec").is_dir() else "tests/kernels")
        name = "test_kernels_emulated" if emulated else "test_kernels_cuda"
        return Programs(
            plimsoll=root / "bin/plimsoll", worker=worker, kernel_tests=tests / name, emulated=emulated
        )

    def missing(self) -> list[Path]:
        return [path for path in (self.plimsoll, self.worker, self.kernel_tests) if not path.is_file()]

    def origins(self) -> dict[str, str]:
        """What the programs were built from. A bundle records that, and a build folder is inside a clone."""
        root = self.plimsoll.parents[1]
        notes = {"Built from": root / "libexec/bundle-origin", "CUDA worker": root / "libexec/worker-origin"}
        found = {name: path.read_text().strip() for name, path in notes.items() if path.exists()}
        if not found:
            describe = ("describe", "--always", "--abbrev=12", "--exclude=*", "--dirty= with changes")
            commit = output_of("git", "-C", root, *describe).strip()
            found["Built from"] = f"a clone that is now at commit {commit}" if commit else "an unknown commit"
        return {"Programs": str(root), **found}

    def on_gpu(self, *ids: int) -> list[object]:
        """The flags for one rank on each of these GPUs."""
        listed = ",".join(map(str, ids))
        return [*self._cuda_flags(), "--tp", len(ids), "--device-ids", listed]

    def shortcuts(self) -> tuple[object, ...]:
        """Flags that spare the emulator minutes at each start. A real card gets none."""
        return (*UNTRIED, *SMALL_STEPS) if self.emulated else ()

    def _cuda_flags(self) -> list[object]:
        return ["--device", "cuda", "--worker-dir", self.worker.parent]

    def run_json(self, *args: object) -> Any:
        """The output of `plimsoll ARGS --json`. If that fails, so does the stage, with the same cause."""
        with tempfile.TemporaryFile() as answer:
            command = announce(self.plimsoll, *args, "--json")
            with subprocess.Popen(
                command, stdout=answer, stderr=subprocess.PIPE, text=True, errors="replace"
            ) as process:
                errors = "".join(map(_logged, process.stderr or ()))
            if process.returncode != 0:
                cause = errors.partition(": error")[2].partition("\n")[0]
                raise Failed(f"`plimsoll {args[0]}` {describe_exit(process.returncode)}{cause}")
            answer.seek(0)
            return json.load(answer)

    @contextlib.contextmanager
    def serving(self, *args: object) -> Iterator[str]:
        """Gives the HTTP address. The supervisor keeps the time, and kills the server with the stage."""
        flags = (*args, "--grpc-port", "off", "--http-port", 0, "--metrics-port", "off")
        announce(self.plimsoll, "serve", *flags)
        try:
            with Server(
                *flags, ready=False, program=self.plimsoll, log=STAGE_LOG, own_session=False
            ) as server:
                server.wait_until_ready(math.inf)
                yield server.http_address
        except RunError as error:
            raise Failed(error.reason) from None

    def describe_gpus(self, folder: Path) -> list[Any]:
        """Each visible GPU, as the plan describes the rank on it."""
        if not os.fstat(self.gpus_file).st_size:
            flags = [*self._cuda_flags(), *UNTRIED, *SMALL_STEPS]
            ranks = self.run_json("plan", generate("tiny-llama", folder / "tiny"), *flags)["ranks"]
            os.pwrite(self.gpus_file, json.dumps(ranks).encode(), 0)
        return list(json.loads(os.pread(self.gpus_file, os.fstat(self.gpus_file).st_size, 0)))


def announce(*command: object) -> list[str]:
    """Writes a command to the stage's log, and returns it ready to run."""
    words = [str(word) for word in command]
    log("$ " + shlex.join(word if len(word) < 200 else word[:40] + "..." for word in words))
    return words


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _logged(line: str) -> str:
    """Copies a line to the stage's log as it passes."""
    log(line.rstrip())
    return line


def run_logged(*command: object) -> tuple[int, str]:
    """Returns the exit status and the output. The log gets each line at once, to show any hang."""
    lines = []
    with subprocess.Popen(
        announce(*command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if not line.startswith("[       OK ]"):
                log(line.rstrip())
    return process.returncode, "".join(lines)
