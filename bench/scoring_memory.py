#!/usr/bin/env python3
"""Measures what scoring a long prompt adds to the resident memory of a server that has just started.

    .tools/venv/bin/python bench/scoring_memory.py [--tp 2]

The prompt has 16,384 tokens and the vocabulary 128,256, so its logits would take 7.8 GiB as one matrix.
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import tools_path

from tools.checks import report
from tools.grpc_client import pb
from tools.models.make_model import make_model
from tools.models.recipes import PRESETS
from tools.paths import PLIMSOLL
from tools.process import RunError

from measured_server import LONG_WAIT_S, MIB, MeasuredServer, mib, planned_bytes

TOKENS = 16384
VOCAB = 128256
ALTERNATIVES = 20
ALLOWED_RISE_BYTES = 32 * MIB


def measure(server: MeasuredServer) -> int:
    prompt = random.Random(1).choices(range(VOCAB), k=TOKENS)
    request = pb.GenerateRequest(prompt_token_ids=prompt, max_tokens=0, prompt_logprobs=ALTERNATIVES)
    scored: list[int] = []
    alternatives = 0
    server.reset_peaks()
    before = server.summed_peaks_bytes()
    start = time.monotonic()
    with server.watch_memory(0.1) as readings:
        for reply in server.stub.Generate(request, timeout=LONG_WAIT_S):
            scored += [entry.token_id for entry in reply.prompt_logprobs]
            alternatives += sum(len(entry.top_logprobs) for entry in reply.prompt_logprobs)
    seconds = time.monotonic() - start
    rise = server.summed_peaks_bytes() - before
    plan = planned_bytes(server.memory())
    complete = scored == prompt and alternatives == (TOKENS - 1) * ALTERNATIVES
    return report(
        [
            (complete, f"{len(scored)} tokens scored with {alternatives} alternatives in {seconds:.1f} s"),
            (
                rise < ALLOWED_RISE_BYTES,
                f"peak RSS rose by {mib(rise)} in all; the limit is {mib(ALLOWED_RISE_BYTES)}",
            ),
            (
                max(readings) <= plan,
                f"PSS went from {mib(readings[0])} to {mib(max(readings))}; the plan is {mib(plan)}",
            ),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the memory that scoring a long prompt takes.")
    parser.add_argument("--tp", type=int, default=2, help="ranks (default: %(default)s)")
    parser.add_argument("--program", type=Path, default=PLIMSOLL, help="the plimsoll program")
    args = parser.parse_args()
    recipe = replace(PRESETS["tiny-llama-tied"], vocab=VOCAB, max_positions=TOKENS)
    flags = f"--device cpu --tp {args.tp} --max-model-len {TOKENS} --kv-tokens {TOKENS}".split()
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            MeasuredServer(make_model(recipe, Path(folder)), *flags, program=args.program) as server,
        ):
            return measure(server)
    except (RunError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    sys.exit(main())
