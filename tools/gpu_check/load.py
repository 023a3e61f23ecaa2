"""The stage that watches the memory of a server under load."""

from __future__ import annotations

import http.client
import json
import random
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tools.gpu_check.accuracy import LLAMA
from tools.gpu_check.machine import used_mib
from tools.gpu_check.models import generate
from tools.gpu_check.programs import WITHOUT_PROXY, Failed, Programs, log
from tools.models.recipes import PRESETS

CLIENTS = 96
# Between them, these reach every operation and every path of the sampler.
SAMPLING_OPTIONS: list[dict[str, Any]] = [
    {"temperature": 0.0},
    {"temperature": 0.8, "top_p": 0.9, "top_k": 50, "logprobs": 20},
    {"prompt_logprobs": 20},
    {"n": 3, "min_p": 0.05, "repetition_penalty": 1.2},
]


def requests(count: int, vocab: int, longest: int, most_new: int) -> Iterator[dict[str, Any]]:
    """The first prompt has `longest` tokens, and the others have log-uniform lengths up to that."""
    draw = random.Random(1)
    for i in range(count):
        prompt = draw.choices(range(vocab), k=round(longest ** draw.random()) if i else longest)
        sizes = {"max_tokens": draw.randint(1, most_new), "seed": i, "ignore_eos": True}
        yield {"prompt": prompt, "stream": True, **sizes, **SAMPLING_OPTIONS[i % len(SAMPLING_OPTIONS)]}


def finishes(url: str, body: dict[str, Any]) -> bool:
    """Whether every choice of a streamed completion runs to its full length. The log gets any error."""
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        with WITHOUT_PROXY.open(request) as response:
            events = [json.loads(line[len("data: ") :]) for line in response if line.startswith(b"data: {")]
    except urllib.error.HTTPError as error:
        log(f"a request got status {error.code}: {error.read().decode(errors='replace')}")
        return False
    except (OSError, http.client.HTTPException) as error:
        log(f"a request failed: {error!r}")
        return False
    for event in events:
        if "error" in event:
            log(f"a request failed: {event['error']}")
    reasons = [choice["finish_reason"] for event in events for choice in event.get("choices", ())]
    return [reason for reason in reasons if reason] == ["length"] * int(body.get("n", 1))


def memory(programs: Programs, folder: Path) -> Iterator[str]:
    """The requests together need more than the KV cache holds, so some also wait and are preempted."""
    recipe = PRESETS["tiny-llama-tied"] if programs.emulated else LLAMA
    count, longest, most_new = (8, 40, 3) if programs.emulated else (400, 1900, 128)
    model = generate(recipe, folder / "model")
    limits = ["--max-model-len", 2048, "--kv-tokens", 8192, "--max-num-seqs", 64, *programs.shortcuts()]
    with (
        programs.serving(model, *programs.on_gpu(0), *limits) as address,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        url, readings = f"http://{address}/v1/completions", [used_mib()]
        calls = [clients.submit(finishes, url, r) for r in requests(count, recipe.vocab, longest, most_new)]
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
    (rank,) = programs.run_json("bench", model, *programs.on_gpu(0), *limits, *sizes)["ranks"]
    before, after = rank["free_bytes_at_ready"], rank["free_bytes_after"]
    yield f"by CUDA, {before} bytes were free at ready and {after} after one stream"
    if after < before:
        raise Failed("free memory fell after ready")
