"""Runs inspect_model, the checkpoint library as a program, with none of the user's Hugging Face settings."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ.get("PLIMSOLL_BUILD_DIR", Path(__file__).parents[3] / "build"))
PROGRAM = BUILD.absolute() / "tests/coordinator/checkpoint/inspect_model"
BAD_INPUT, FAILED = 2, 1


@dataclass
class Outcome:
    status: int
    stdout: str
    log: str

    @property
    def found(self) -> dict:
        assert self.status == 0, self.log
        return json.loads(self.stdout)

    def assert_refused(self, *words: str, status: int = BAD_INPUT) -> None:
        """There is one error, and it has all of the words."""
        assert self.status == status, self.log
        (message,) = (line for line in self.log.splitlines() if line.startswith("error: "))
        for word in words:
            assert word in message


def start(model, need="everything", *, revision="", download_dir="", env=None, **options) -> subprocess.Popen:
    """Offline, unless `env` names an endpoint."""
    env = {name: str(value) for name, value in (env or {}).items()}
    sanitizers = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
    offline = {} if "HF_ENDPOINT" in env else {"HF_HUB_OFFLINE": "1"}
    return subprocess.Popen(
        [PROGRAM, model, need, revision, download_dir],
        env={"HOME": "/nonexistent", **sanitizers, **offline, **env},
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace", **options},
    )


def finish(process: subprocess.Popen) -> Outcome:
    with process:
        try:
            stdout, log = process.communicate(timeout=60)
        finally:
            process.kill()
    return Outcome(process.returncode, stdout, log)


def inspect(model, need="everything", **options) -> Outcome:
    return finish(start(model, need, **options))
