"""What the tests add to tools/process.py and tools/server.py: defaults, skips and checks of the outcome.

    result = run("plan", model("tiny-llama"), "--json")
    answer = run_json("run", folder, "--prompt", "Hello", *emulated_gpu(), env={"EMULATED_GPUS": "1GiB"})
    with Server(folder, "--tp", 2) as server:
        (choice,) = server.generate(prompt="Hello", max_tokens=8)

Runs are on the CPU and on free ports, unless they name others. The emulated GPU skips the check of its
kernels at start, which takes it seconds, unless they give --check-kernels. It takes the likeliest kernels
without a trial, unless they give --gpu-kernels. A rank may stay stopped, so that tests can hold requests
where they are.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from tools import grpc_client, process
from tools.paths import BUILD
from tools.process import PATIENCE_S
from tools.server import ANY_PORTS

TEST_ALL = "TEST_ALL" in os.environ  # as ./dev test --all sets it
DEFAULTS = {
    "PLIMSOLL_DEVICE": "cpu",
    "PLIMSOLL_CHECK_KERNELS": "false",
    "PLIMSOLL_GPU_KERNELS": "likeliest",
    "PLIMSOLL_STOPPED_TIMEOUT": 600,
    **ANY_PORTS,
}


def slow(*values: object) -> Any:
    """A case of a parametrised test that only --all runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def tool(name: str) -> Path:
    """The path of another project's program. Skips the test without it."""
    path = shutil.which(name)
    if not path:
        pytest.skip(f"{name} is not on PATH; ./dev test installs it where it can")
    return Path(path)


def output_of(*command: object, **options: Any) -> str:
    """The output of another project's command, which must succeed."""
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


def _with_defaults(env: Mapping[str, object] | None) -> dict[str, object]:
    """The developer's own PLIMSOLL_ variables are removed, so that they cannot change a test."""
    removed = dict.fromkeys(name for name in os.environ if name.startswith("PLIMSOLL_"))
    return {**removed, **DEFAULTS, **(env or {})}


class Process(process.Process):
    def __init__(self, *args: object, env: Mapping[str, object] | None = None, **options: Any) -> None:
        super().__init__(*args, env=_with_defaults(env), **options)


class Server(grpc_client.GrpcServer):
    def __init__(self, *args: object, env: Mapping[str, object] | None = None, **options: Any) -> None:
        super().__init__(*args, env=_with_defaults(env), **options)


def run(
    *args: object, status: int | None = 0, timeout_s: float = PATIENCE_S, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, and checks its exit status unless that is None. Options are Process's."""
    with Process(*args, **options) as command:
        returncode = command.wait(timeout_s)
    assert status in (None, returncode), f"exit status {returncode}, not {status}:\n{command.stderr}"
    return subprocess.CompletedProcess(command.args, returncode, command.stdout, command.stderr)


def run_json(*args: object, **options: Any) -> Any:
    return json.loads(run(*args, "--json", **options).stdout)


def error_of(result: Any) -> str:
    """The run's one error message."""
    (message,) = re.findall(r"^plimsoll[^:]*: error: (.*)$", result.stderr, re.MULTILINE)
    return str(message)
