"""The model and the work that the stages time on the card at hand, and how they run `plimsoll bench`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tools.gpu_check.models import available_host_bytes, generate
from tools.gpu_check.programs import Programs
from tools.models.recipes import PRESETS, Recipe

LARGE_MODEL_BYTES = 38 << 30  # of GPU memory, with room for 64 streams
LARGE_MODEL_HOST_BYTES = 20 << 30  # for its weights, which are generated in memory, and for the worker
FEW_LAYERS = 4  # enough that their weights, and also their KV cache, are several times the size of L2
FEW_TOKENS = 4096  # of a vocabulary whose head takes little time


@dataclass(frozen=True)
class Sizes:
    """The prompts, `context` and `decoded` count tokens."""

    name: str
    recipe: Recipe
    card: str = ""
    prompt: int = 4096
    long_prompt: int = 8192
    streams: int = 64
    context: int = 1024
    decoded: int = 128
    rounds: int = 3

    @property
    def is_large(self) -> bool:
        return self.name == "llama-3.1-8b"

    @property
    def has_targets(self) -> bool:
        return self.is_large and "H100" in self.card


TINY = Sizes(
    "tiny-llama", PRESETS["tiny-llama"], prompt=24, long_prompt=40, streams=2, context=16, decoded=2, rounds=1
)


def choose_sizes(programs: Programs, folder: Path) -> Sizes:
    if programs.emulated:
        return TINY
    rank = programs.describe_gpus(folder)[0]
    large = rank["budget_bytes"] >= LARGE_MODEL_BYTES and available_host_bytes() >= LARGE_MODEL_HOST_BYTES
    name = "llama-3.1-8b" if large else "llama-3.2-1b"
    return Sizes(name, PRESETS[name], card=rank["device_name"])


def few_layers(recipe: Recipe, folder: Path) -> tuple[Recipe, Path]:
    recipe = replace(recipe, layers=min(recipe.layers, FEW_LAYERS), vocab=min(recipe.vocab, FEW_TOKENS))
    return recipe, generate(recipe, folder / "few-layers")


def bench(
    programs: Programs, sizes: Sizes, model: Path, *flags: object, prompt: int, streams: int = 1
) -> Any:
    """A step has the card's default size. The cache is small, to leave room for measuring the ceilings.
    Neither depends on `prompt` or `streams`, so a later start can use the choices of an earlier one."""
    spare = sizes.decoded + 128
    longest = max(sizes.long_prompt, sizes.context) + spare
    limits = [
        "--max-model-len",
        longest,
        "--kv-tokens",
        max(longest, sizes.streams * (sizes.context + spare)),
    ]
    work = ["--rounds", sizes.rounds, "--prompt-tokens", prompt, "--decode-tokens", sizes.decoded]
    batch = ["--streams", streams, "--context-tokens", sizes.context] if streams > 1 else []
    return programs.run_json(
        "bench",
        model,
        *programs.on_gpu(0),
        *programs.shortcuts(),
        *limits,
        *work,
        *batch,
        "--profile",
        *flags,
    )


def one_step_of(rows: int, sizes: Sizes) -> tuple[object, ...]:
    """The flags with which a prompt of so many tokens is one step on any card."""
    return ("--max-num-batched-tokens", rows, "--max-num-seqs", sizes.streams)


def describe_profile(work: Any) -> str:
    times = work["profile"]["seconds"].items()
    return "its step, in ms: " + ", ".join(
        f"{name} {1e3 * seconds:.3f}" for name, seconds in times if seconds
    )
