"""The stage that measures a server's output under a load that never lets its queue run empty.

It follows TensorRT-LLM's published figure: 3,000 requests of 1,000 random tokens in and exactly 1,000 out,
and all of their output divided by the time from the first request to the last answer. The beginning and the
end, when the card is not full, therefore count. Unlike there, every token is streamed as text over HTTP.
"""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tools.gpu_check import targets
from tools.gpu_check.flood import Flood
from tools.gpu_check.models import generate
from tools.gpu_check.programs import WITHOUT_PROXY, Failed, Programs, log
from tools.gpu_check.sizes import Sizes, choose_sizes
from tools.gpu_check.targets import Verdicts

REPORT_EVERY_S = 20


@dataclass(frozen=True)
class Load:
    requests: int = 3000
    clients: int = 1000  # about twice the seats of a large GPU, and within the default queue
    prompt: int = 1000
    output: int = 1000
    longest_s: float = 215  # a card that needs longer has missed the target by a tenth


def has_target(sizes: Sizes) -> bool:
    """The target is not a share of a ceiling, so it suits only the H100 SXM for which it was set."""
    return sizes.has_targets and not re.search("PCIe|NVL|MIG", sizes.card)


def bodies(load: Load, vocab: int) -> Iterator[dict[str, Any]]:
    draw = random.Random(1)
    for _ in range(load.requests):
        prompt = draw.choices(range(vocab), k=load.prompt)
        yield {"prompt": prompt, "max_tokens": load.output, "ignore_eos": True, "temperature": 0}


def read_counters(address: str) -> dict[str, float]:
    with WITHOUT_PROXY.open(f"http://{address}/metrics") as response:
        samples = re.findall(r"^plimsoll_(\w+)_total\{.*\} (\S+)$", response.read().decode(), re.MULTILINE)
    return {name: float(value) for name, value in samples}


def measure(address: str, load: Load, vocab: int, verdicts: Verdicts) -> Iterator[str]:
    with Flood(address, bodies(load, vocab), load.clients) as flood:
        made, since = 0.0, 0.0
        while True:
            ended = flood.run_for(min(REPORT_EVERY_S, load.longest_s - flood.seconds))
            counters = read_counters(address)
            if ended or flood.seconds >= load.longest_s:
                break
            rate = (counters["generated_tokens"] - made) / (flood.seconds - since)
            made, since = counters["generated_tokens"], flood.seconds
            if rate > 0:  # so that a server which makes nothing is found to hang
                log(f"after {since:.0f} s: {flood.finished} finished, {made:.0f} tokens, lately {rate:.0f}/s")

    if flood.output_tokens != flood.finished * load.output:
        raise Failed(f"{flood.finished} answers had {flood.output_tokens} tokens, and not {load.output} each")
    tokens = flood.output_tokens if ended else counters["generated_tokens"]
    name = f"{load.prompt} tokens in and {load.output} out, saturated"
    detail = f"{flood.finished} of {load.requests} requests in {flood.seconds:.1f} s"
    yield verdicts.judge(name, targets.SATURATION, tokens / flood.seconds, detail)
    yield (
        f"{counters['steps']:.0f} steps, {counters['preemptions']:.0f} preemptions, and "
        f"{counters['prefix_cache_hit_tokens']:.0f} tokens from the prefix cache; the client used "
        f"{flood.cpu_seconds / flood.seconds:.0%} of a processor"
    )


def saturation(programs: Programs, folder: Path) -> Iterator[str]:
    sizes = choose_sizes(programs, folder)
    verdicts = Verdicts(has_target(sizes))
    load = Load() if verdicts.has_targets else Load(longest_s=60)
    if programs.emulated:
        load = Load(requests=6, clients=4, prompt=20, output=3)
    recipe = replace(sizes.recipe, tokenizer=True, spells_every_token=True)
    model = generate(recipe, folder / sizes.name)
    flags = (*programs.on_gpu(0), *programs.shortcuts(), "--quantize", "fp8", "--kv-cache-dtype", "fp8")
    yield f"{sizes.name}'s shape with fp8 weights and KV, and the default limits"
    with programs.serving(model, *flags) as address:
        yield from measure(address, load, recipe.vocab, verdicts)
    verdicts.conclude()
