"""The stage that watches the memory of a server under load."""

from __future__ import annotations

import contextlib
import random
import re
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.gpu_check import client
from tools.gpu_check.accuracy import LLAMA
from tools.gpu_check.machine import used_mib
from tools.gpu_check.models import generate
from tools.gpu_check.programs import Failed, Programs, announce, ending, logged
from tools.models.recipes import PRESETS

# Between them, these reach every operation and every path of the sampler.
OPTIONS: list[dict[str, client.Value]] = [
    {"temperature": 0.0},
    {"temperature": 0.8, "top_p": 0.9, "top_k": 50, "logprobs": 20},
    {"prompt_logprobs": 20},
    {"n": 3, "min_p": 0.05, "repetition_penalty": 1.2},
]


@contextlib.contextmanager
def _serving(p: Programs, *args: object) -> Iterator[int]:
    """Gives the port."""
    ports = ("--grpc-port", 0, "--http-port", "off", "--metrics-port", "off")
    command = announce(p.plimsoll, "serve", *args, *ports)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as server:
        lines = map(logged, server.stderr or ())
        ready = next(filter(None, (re.search(r"ready: gRPC on \S+:(\d+)", line) for line in lines)), None)
        if not ready:
            raise Failed(f"the server {ending(server.wait())} before it was ready")
        reader = threading.Thread(target=list, args=(lines,))
        reader.start()
        try:
            yield int(ready[1])
        finally:
            server.terminate()
            reader.join()
    if server.returncode != 0:
        raise Failed(f"the server {ending(server.returncode)}")


def _requests(count: int, vocab: int, longest: int, most_new: int) -> Iterator[dict[str, client.Value]]:
    draw = random.Random(1)
    for i in range(count):
        prompt = draw.choices(range(vocab), k=round(longest ** draw.random()) if i else longest)
        sizes = {"max_tokens": draw.randint(1, most_new), "seed": i, "ignore_eos": 1}
        yield {"prompt_token_ids": prompt, **sizes, **OPTIONS[i % len(OPTIONS)]}


def _finishes(port: int, request: dict[str, client.Value]) -> bool:
    reasons = client.generate(port, request)
    return len(reasons) == request.get("n", 1) and set(reasons) == {"length"}


def memory(p: Programs, folder: Path) -> Iterator[str]:
    """More is asked for at once than the KV cache holds, so requests also wait and are preempted."""
    recipe = PRESETS["tiny-llama-tied"] if p.emulated else LLAMA
    count, longest, most_new = (8, 40, 3) if p.emulated else (400, 1900, 128)
    model = generate(recipe, folder / "model")
    limits = ["--max-model-len", 2048, "--kv-tokens", 8192, "--max-num-seqs", 4 if p.emulated else 64]
    if p.emulated:
        limits += ["--max-num-batched-tokens", 32]
    with _serving(p, model, *p.on_gpu(0), *limits) as port, ThreadPoolExecutor(96) as clients:
        readings = [used_mib()]
        calls = [
            clients.submit(_finishes, port, r) for r in _requests(count, recipe.vocab, longest, most_new)
        ]
        for call in calls[:: max(count // 8, 4)]:
            call.result()
            readings.append(used_mib())
        finished = sum(call.result() for call in calls)
        readings.append(used_mib())
    yield f"{finished} of {count} mixed requests finished"
    if finished < count:
        raise Failed("some requests did not finish")

    known = [reading for reading in readings if reading]
    if len(known) < len(readings):
        yield "nvidia-smi gave no readings, so memory under this load was not checked"
    else:
        growth = max(max(of_gpu) - of_gpu[0] for of_gpu in zip(*known, strict=True))
        yield f"by nvidia-smi, use was {sum(known[0])} MiB at ready and grew by {growth} MiB"
        if growth > 0:
            raise Failed(
                "memory use grew after ready; if other programs use these GPUs, try again without them"
            )

    sizes = ["--rounds", 1, "--prompt-tokens", longest, "--decode-tokens", most_new]
    (rank,) = p.ask("bench", model, *p.on_gpu(0), *limits, *sizes)["ranks"]
    before, after = rank["free_bytes_at_ready"], rank["free_bytes_after"]
    yield f"by CUDA, {before} bytes were free at ready and {after} after one stream"
    if after < before:
        raise Failed("free memory fell after ready")
