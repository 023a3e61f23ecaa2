"""Calls the text library through probe.c, and finds the published tokenizers."""

import json
import os
import subprocess
from pathlib import Path

from downloads import download

ROOT = Path(__file__).parents[3]
BUILD = Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build"))
GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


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


def published(name):
    """The folder with a model's tokenizer files. Skips the test if they cannot be had."""
    return download(name, ["tokenizer*.json", "special_tokens_map.json"])
