"""Runs the built `plimsoll` as a user would, and checks that each run leaves no process behind.

    result = run("plan", model("tiny-llama"), "--json")
    answer = run_json("run", folder, "--prompt", "Hello", *emulated_gpu(), env={"EMULATED_GPUS": "1GiB"})
    with Server(folder, "--tp", 2) as server:
        (choice,) = server.generate(prompt="Hello", max_tokens=8)

Runs are on the CPU and on free ports, unless they name others. The emulated GPU skips the check of its
kernels at start, which takes it seconds, unless they give --check-kernels. A rank may stay stopped, so that
tests can hold requests where they are.
PLIMSOLL_BUILD_DIR names the build folder, by default build/.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

# Read as gRPC loads. Its fork handlers only get in the way of starting programs.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc
import pytest
from grpc_tools import protoc

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build")).resolve()
PLIMSOLL = BUILD / "bin" / "plimsoll"
PATIENCE_S = 120.0  # only ends a hang; no test measures speed by it
TEST_ALL = "TEST_ALL" in os.environ  # as ./dev test --all sets it
ANY_PORTS = dict.fromkeys(("PLIMSOLL_GRPC_PORT", "PLIMSOLL_HTTP_PORT", "PLIMSOLL_METRICS_PORT"), 0)
DEFAULTS = {
    "PLIMSOLL_DEVICE": "cpu",
    "PLIMSOLL_CHECK_KERNELS": "false",
    "PLIMSOLL_STOPPED_TIMEOUT": 600,
    **ANY_PORTS,
}

T = TypeVar("T")


def _compile_schema() -> tuple[ModuleType, ModuleType]:
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
        assert protoc.main(["protoc", f"-I{ROOT / 'proto'}", *outputs, "plimsoll.proto"]) == 0
        sys.path.insert(0, folder)
        try:
            return importlib.import_module("plimsoll_pb2"), importlib.import_module("plimsoll_pb2_grpc")
        finally:
            sys.path.remove(folder)


pb, pb_grpc = _compile_schema()


def wait_for(condition: Callable[[], T], what: str, timeout_s: float = PATIENCE_S) -> T:
    """The condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s:g} s for {what}"
        time.sleep(0.005)
    return value


def slow(*values: object) -> Any:
    """A case of a parametrised test that only --all runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def tool(name: str) -> Path:
    """Another project's program. Skips the test without it."""
    path = shutil.which(name)
    if not path:
        pytest.skip(f"{name} is not on PATH; ./dev test installs it where it can")
    return Path(path)


def output_of(*command: object, **options: Any) -> str:
    """Of a command that is not ours, and must succeed."""
    result = subprocess.run(list(map(str, command)), check=False, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}:\n{result.stdout[-3000:]}{result.stderr[-3000:]}"
    return result.stdout


_PORTS = iter(range(10000, 20000))
_CLAIMS: list[socket.socket] = []


def free_port() -> int:
    """A port that nothing takes before it is used. It is below those that the kernel hands out, and an
    abstract socket named after it keeps other test processes away until this one ends."""
    for port in _PORTS:
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0plimsoll-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            _CLAIMS.append(claim)
            return port
    raise AssertionError("no port is free")


def emulated_gpu() -> list[str]:
    """The flags that select the emulated GPU. Skips the test in a build without one."""
    folder = BUILD / "emulator"
    if not (folder / "plimsoll-worker-cuda").exists():
        pytest.skip(f"{folder} has no emulated GPU; only a release build with the CUDA toolkit makes one")
    return ["--device", "cuda", "--worker-dir", str(folder)]


class Process:
    """One command, in a session of its own. `env` adds variables, or removes those set to None.
    `wrapper` is a command that executes the rest, such as ["taskset", "1"]."""

    def __init__(
        self,
        *args: object,
        env: Mapping[str, object] | None = None,
        stdin: str = "",
        wrapper: Iterable[object] = (),
        program: Path = PLIMSOLL,
    ) -> None:
        assert program.exists(), f"{program} is missing; run ./dev build, or set PLIMSOLL_BUILD_DIR"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PLIMSOLL_")}
        variables = {**inherited, **DEFAULTS, **(env or {})}
        self.args = [str(arg) for arg in (*wrapper, program, *args)]
        self._temporary = tempfile.TemporaryDirectory(prefix="plimsoll-test-")
        self._folder = Path(self._temporary.name)
        (self._folder / "in").write_text(stdin, encoding="utf-8")
        with (
            (self._folder / "in").open("rb") as given,
            (self._folder / "out").open("wb") as out,
            (self._folder / "log").open("wb") as log,
        ):
            self._popen = subprocess.Popen(
                self.args,
                stdin=given,
                stdout=out,
                stderr=log,
                env={name: str(value) for name, value in variables.items() if value is not None},
                start_new_session=True,
            )
        self.pid = self._popen.pid

    @property
    def stdout(self) -> str:
        return (self._folder / "out").read_bytes().decode(errors="backslashreplace")

    @property
    def stderr(self) -> str:
        return (self._folder / "log").read_bytes().decode(errors="backslashreplace")

    @property
    def returncode(self) -> int | None:
        return self._popen.poll()

    def pids(self) -> list[int]:
        """The live processes of the run: the coordinator, then its workers in the order of their start."""
        found = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):  # it has just ended
                if os.getsid(pid) == self.pid:
                    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                    if fields and fields[0] != b"Z":
                        # Within one tick of the clock, ids give the order, but they wrap around.
                        found.append((int(fields[19]), pid < self.pid, pid))
        return [pid for *_, pid in sorted(found)]

    def send_signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def wait_for_log(self, pattern: str, timeout_s: float = PATIENCE_S) -> re.Match[str]:
        def look() -> re.Match[str] | None:
            status = self.returncode
            match = re.search(pattern, self.stderr)
            assert match or status is None, f"exit status {status} before {pattern!r}:\n{self.stderr}"
            return match

        match = wait_for(look, f"{pattern!r} in the log", timeout_s)
        assert match
        return match

    def wait(self, timeout_s: float = PATIENCE_S) -> int:
        """The exit status, once the whole run has ended without a sanitizer's report."""
        try:
            wait_for(lambda: self.returncode is not None, "the command to end", timeout_s)
            wait_for(lambda: not self.pids(), "the workers to end", 5)
        except AssertionError as error:
            raise AssertionError(f"{error}: {' '.join(self.args)}\n{self.stderr}") from None
        finally:
            self.kill()
        assert not re.search(r"\w+Sanitizer|runtime error: ", self.stderr), self.stderr
        return self._popen.returncode

    def kill(self) -> None:
        if self.pids():
            os.killpg(self.pid, signal.SIGKILL)
        self._popen.wait()

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def run(
    *args: object, status: int | None = 0, timeout_s: float = PATIENCE_S, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, and checks its exit status unless that is None. Options are Process's."""
    with Process(*args, **options) as process:
        returncode = process.wait(timeout_s)
    assert status in (None, returncode), f"exit status {returncode}, not {status}:\n{process.stderr}"
    return subprocess.CompletedProcess(process.args, returncode, process.stdout, process.stderr)


def run_json(*args: object, **options: Any) -> Any:
    return json.loads(run(*args, "--json", **options).stdout)


def error_of(result: Any) -> str:
    """The run's one error message."""
    (message,) = re.findall(r"^plimsoll[^:]*: error: (.*)$", result.stderr, re.MULTILINE)
    return str(message)


def join_replies(replies: Iterable[Any]) -> list[Any]:
    """One GenerateReply for each choice, in order, holding the whole of its stream."""
    choices: dict[int, Any] = {}
    for reply in replies:
        choice = choices.setdefault(reply.index, pb.GenerateReply())
        assert not choice.finish_reason, f"choice {reply.index} went on after its end"
        text = choice.text + reply.text
        choice.MergeFrom(reply)
        choice.text = text
    assert sorted(choices) == list(range(len(choices)))
    assert all(choice.finish_reason for choice in choices.values())
    return [choices[index] for index in range(len(choices))]


class Server(Process):
    """`plimsoll serve` with a gRPC client. Leaving a `with` block stops it and expects exit status
    0, unless the test has already waited for its end. With ready=False, call wait_until_ready later."""

    def __init__(self, model: object, *flags: object, ready: bool = True, **options: Any) -> None:
        super().__init__("serve", model, *flags, **options)
        self._channels: list[grpc.Channel] = []
        self._waited = False
        if ready:
            self.wait_until_ready()

    def wait_until_ready(self, timeout_s: float = PATIENCE_S) -> None:
        self.wait_until("ready", timeout_s)

    def wait_until(self, state: str, timeout_s: float = PATIENCE_S) -> None:
        """Until it logs that it is "listening" or "ready"."""
        try:
            line = self.wait_for_log(rf"{state}: (\w+ on .*?)\"?}}?\n", timeout_s)[1]
        except BaseException:
            self.kill()
            raise
        addresses = dict(re.findall(r"(\w+?)S? on (\S+:\d+)", line))
        self.http_address, self.metrics_address = addresses.get("HTTP"), addresses.get("metrics")
        if "gRPC" not in addresses:
            return
        self.address = addresses["gRPC"]
        self.port = int(self.address.rpartition(":")[2])
        self.channel = self.connect()
        self.stub = pb_grpc.InferenceStub(self.channel)

    def connect(self, *options: tuple[str, object]) -> grpc.Channel:
        """A new connection, which shares nothing with the others."""
        self._channels.append(connect(self.address, *options))
        return self._channels[-1]

    def stream(self, timeout_s: float = PATIENCE_S, **fields: Any) -> Any:
        """A Generate call: iterate over its replies, or cancel() it."""
        return self.stub.Generate(pb.GenerateRequest(**fields), timeout=timeout_s)

    def generate(self, **fields: Any) -> list[Any]:
        return join_replies(self.stream(**fields))

    def memory(self) -> Any:
        return self.stub.GetMemory(pb.GetMemoryRequest(), timeout=PATIENCE_S)

    def wait_until_idle(self) -> None:
        def idle() -> bool:
            now = self.memory().statistics
            return not (now.open_requests or now.waiting_sequences or now.running_sequences or now.pages_held)

        wait_for(idle, "every request to end and every page to be free")

    def wait(self, timeout_s: float = PATIENCE_S) -> int:
        self._waited = True
        return super().wait(timeout_s)

    def stop(self) -> None:
        for channel in self._channels:
            channel.close()
        self.send_signal(signal.SIGTERM)
        status = self.wait()
        assert status == 0, f"exit status {status} after SIGTERM:\n{self.stderr}"

    def __enter__(self) -> Server:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type:
                print(f"The log of {' '.join(self.args)}:\n{self.stderr}")
            elif not self._waited:
                self.stop()
        finally:
            self.kill()
            for channel in self._channels:
                channel.close()


def connect(address: str, *options: tuple[str, object]) -> grpc.Channel:
    alone = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(address, [*alone, *options])
