"""Runs ik_llama.cpp's own benchmark programs, and reads their tokens a second."""

from __future__ import annotations

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tools.process import RunError
from tools.streams import Speeds, Workload


@dataclass(frozen=True)
class IkLlama:
    folder: Path
    threads: int

    def _run(self, tool: str, model: Path, *words: object) -> subprocess.CompletedProcess[str]:
        command = [str(word) for word in (self.folder / tool, "-m", model, "-t", self.threads, *words)]
        # Some of its programs leave a log where they run.
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=model.parent)
        if done.returncode != 0:
            raise RunError(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
        return done

    def one_stream(self, model: Path, prompt: int, output: int) -> Speeds:
        """Times the prefill of random tokens, and decode from an empty context."""
        done = self._run("llama-bench", model, "-rtr", 1, "-p", prompt, "-n", output, "-r", 1, "-o", "json")
        prefill, decode = json.loads(done.stdout[done.stdout.index("[\n") :])
        return Speeds(prefill=prefill["avg_ts"], decode=decode["avg_ts"])

    def batched(self, model: Path, work: Workload) -> Speeds:
        """Times prefill, and then decode where that ended."""
        context = work.streams * (work.prompt + work.output)
        sizes = ("-npp", work.prompt, "-ntg", work.output, "-npl", work.streams, "-c", context)
        done = self._run("llama-batched-bench", model, "-rtr", *sizes)
        table = [line.split("|") for line in (done.stdout + done.stderr).splitlines() if line.startswith("|")]
        row = dict(zip(map(str.strip, table[0]), table[-1], strict=True))
        return Speeds(prefill=float(row["S_PP t/s"]), decode=float(row["S_TG t/s"]))
