"""Calls the text library through tests/coordinator/text/probe.c."""

import json
import subprocess

from tools.paths import BUILD


class RefusalError(Exception):
    def __init__(self, text, exhausted):
        super().__init__(text)
        self.exhausted = exhausted


class Probe:
    def __init__(self):
        self.process = subprocess.Popen(
            [BUILD / "tests/coordinator/text/text_probe"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __call__(self, operation, **fields):
        request = {key: value for key, value in fields.items() if value is not None}
        self.process.stdin.write(
            json.dumps({"operation": operation, **request}, default=str).encode() + b"\n"
        )
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, f"the probe died with status {self.process.wait()}"
        reply = json.loads(line)
        assert reply, "the reply held text that is not UTF-8"
        if "error" in reply:
            raise RefusalError(reply["error"], reply["exhausted"])
        return reply["result"]

    def close(self):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0
