"""The stages for constrained decoding: whether masks reach the samplers of the right step, and their cost."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from tools.gpu_check import constrained_load, targets
from tools.gpu_check.accuracy import LLAMA, pair_of_gpus
from tools.gpu_check.models import generate
from tools.gpu_check.programs import Failed, Programs
from tools.gpu_check.sizes import choose_sizes
from tools.gpu_check.targets import Verdicts
from tools.models.recipes import PRESETS

# Each token must be of another class than the one before it, so a mask that is a step late shows at once.
PATTERNS = ("([0-9][A-F]){%d}", "([G-Z][!#%%&]){%d}")
# Each list runs alone, since the most demanding sampler of a step decides how ranks compare their logits.
WAYS_TO_SAMPLE: dict[str, list[dict[str, Any]]] = {
    "greedily": [{"temperature": 0}, {"temperature": 0, "repetition_penalty": 1.3}],
    "by draws": [{"temperature": 1}, {"temperature": 2, "min_p": 0.05, "logit_bias": {"97": 100}}],
    "with filters": [{"top_k": 50, "top_p": 0.9, "logprobs": 5}, {"top_k": 2, "prompt_logprobs": 1}],
}


def complete(address: str, index: int, pairs: int, options: dict[str, Any]) -> None:
    """Every third request is free. Their lengths differ, so that the steps take many sizes."""
    pattern = PATTERNS[index // 3 % len(PATTERNS)] % (pairs + index)
    body = {"prompt": f"the sea {index}", "max_tokens": 2 * (pairs + index) + 1, "seed": index, **options}
    if index % 3 == 2:
        constrained_load.post(address, "/v1/completions", {**body, "ignore_eos": True})
        return
    answer = constrained_load.post(
        address, "/v1/completions", {**body, "structured_outputs": {"regex": pattern}}
    )
    (choice,) = json.loads(answer)["choices"]
    if choice["finish_reason"] != "stop" or not re.fullmatch(pattern, choice["text"]):
        raise Failed(
            f"with {options}, {pattern} gave {choice['text']!r} and ended in {choice['finish_reason']}"
        )


def obey(programs: Programs, folder: Path, gpus: tuple[int, ...]) -> Iterator[str]:
    recipe = PRESETS["tiny-llama"] if programs.emulated else replace(LLAMA, spells_every_token=True)
    count, pairs = (3, 1) if programs.emulated else (48, 40)
    model = generate(recipe, folder / "model")
    limits = ("--max-model-len", 512, "--kv-tokens", 16384, *programs.shortcuts())
    with programs.serving(model, *programs.on_gpu(*gpus), *limits) as address:
        for way, options in WAYS_TO_SAMPLE.items():
            with ThreadPoolExecutor(count) as clients:
                for call in [
                    clients.submit(complete, address, i, pairs, options[i % 2]) for i in range(count)
                ]:
                    call.result()
            yield f"of {count} requests that sampled {way}, each that had an expression matched it"


def constraints(programs: Programs, folder: Path) -> Iterator[str]:
    yield from obey(programs, folder, (0,))


def split_constraints(programs: Programs, folder: Path) -> Iterator[str]:
    yield from obey(programs, folder, pair_of_gpus(programs, folder))


def constrained_speed(programs: Programs, folder: Path) -> Iterator[str]:
    sizes = choose_sizes(programs, folder)
    verdicts = Verdicts(sizes.has_targets)
    load = (
        constrained_load.Load(streams=2, tokens=3, rounds=1) if programs.emulated else constrained_load.Load()
    )
    recipe = replace(sizes.recipe, tokenizer=True, spells_every_token=True)
    model = generate(recipe, folder / sizes.name)
    flags = (*programs.on_gpu(0), *programs.shortcuts(), "--max-model-len", 2048)
    yield f"{sizes.name}'s shape, {load.streams} streams of {load.tokens} tokens"
    with programs.serving(model, *flags, *constrained_load.template_flags(folder)) as address:
        for contest in constrained_load.contests(address, recipe.vocab):
            outcome = constrained_load.measure(address, load, contest)
            yield verdicts.judge(contest.name, targets.CONSTRAINED, outcome.ratio, str(outcome))
    verdicts.conclude()
