"""Calls the text library through tests/coordinator/text/probe.c, with a line of JSON each way."""

import json
import subprocess
from typing import Any

from tools.paths import BUILD


class RefusalError(Exception):
    """The library refused its input. `exhausted` says that the cause was one of its limits."""

    def __init__(self, text: str, exhausted: bool) -> None:
        super().__init__(text)
        self.exhausted = exhausted


class Probe:
    """probe("encode", text="the sea") gives that operation's result. Fields that are None are left out."""

    def __init__(self, program: str = "tests/coordinator/text/text_probe") -> None:
        self.process = subprocess.Popen([BUILD / program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, operation: str, **fields: object) -> Any:
        assert self.process.stdin and self.process.stdout
        given = {key: value for key, value in fields.items() if value is not None}
        self.process.stdin.write(json.dumps({"operation": operation, **given}, default=str).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, f"the probe died with status {self.process.wait()}"
        reply = json.loads(line)
        assert reply, "the reply held text that is not UTF-8"
        if "error" in reply:
            raise RefusalError(reply["error"], reply["exhausted"])
        return reply["result"]

    def close(self) -> None:
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0, f"the probe ended with status {self.process.returncode}"
