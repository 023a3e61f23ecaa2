"""The delta rule and Mamba 2 on the emulated GPU: launches, bytes read, graphs and profiles."""

import json
import math

import pytest
from gpu_log import LIMITS, ROUNDING_NATS, decode_steps, distance, prompt_of
from harness import emulated_gpu, run_json, slow

from tools.models.recipes import PRESETS

KEYS, KEPT_INPUTS = 128, 3
# One recurrent layer, an MLP, and one layer of attention.
FAMILIES = {
    "delta": ("tiny-qwen3.5", {"layers": 2, "multimodal": False}),
    "mamba": ("tiny-nemotron3", {"layers": 3, "keys": {"hybrid_override_pattern": "M-*"}}),
}


@pytest.fixture
def small(model):
    def make(rule, heads=2, groups=1, **changes):
        preset, layers = FAMILIES[rule]
        return model(
            preset, heads=1, kv_heads=1, recurrent_heads=heads, recurrent_groups=groups, **layers, **changes
        )

    return make


def weight_bytes(folder):
    """Of all that a step multiplies by, at 16 bits."""
    with (folder / "model.safetensors").open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    unread = ("__metadata__", "embed", "mtp.")
    return sum(
        2 * math.prod(entry["shape"])
        for name, entry in header.items()
        if not any(part in name for part in unread)
    )


@pytest.mark.parametrize(
    ("rule", "streams"), [("delta", 1), slow("delta", 24), slow("mamba", 1), slow("mamba", 24)]
)
def test_a_decode_step_reads_little_more_than_its_weights_kv_and_state(small, served, rule, streams):
    """Two groups of a model of some 4B parameters, with their share of its MLP and of an H100.
    The emulator has no L2, and so counts the taps and the norms' gains again for each block."""
    heads, value_size, multiprocessors, sizes = {
        "delta": (4, 128, 16, {"hidden": 2560, "mlp_width": 1152}),
        "mamba": (24, 64, 33, {"hidden": 3136, "dense_width": 3136}),
    }[rule]
    folder, context = small(rule, heads, groups=2, **sizes), 16
    _, events = served(
        folder,
        env={"EMULATED_GPU_TRAFFIC": 1, "EMULATED_GPU_MULTIPROCESSORS": multiprocessors},
        prompt_token_ids=prompt_of(context - 2),
        n=streams,
        temperature=1,
        max_tokens=3,
    )
    step = max(decode_steps(events), key=lambda step: sum(size for _, size, _ in step))
    (recurrent,) = (size for _, size, name in step if "recurrent" in name)  # it is one launch
    width = heads * value_size
    state = streams * (4 * width * KEYS + 2 * KEPT_INPUTS * (2 * 2 * KEYS + width))
    kv = streams * context * 2 * 2 * PRESETS[FAMILIES[rule][0]].head_size
    read, least = sum(size for _, size, _ in step), weight_bytes(folder) + kv + state
    print(f"{read / least:.3f} times the least, and the recurrence {recurrent / state:.3f} times its state")
    assert least <= read <= 1.05 * least


@pytest.mark.parametrize("rule", ["delta", slow("mamba")])
def test_graphs_and_dependent_launches_change_nothing(small, served, rule):
    request = {
        "prompt_token_ids": prompt_of(5),
        "n": 5,
        "temperature": 1,
        "seed": 1,
        "max_tokens": 4,
        "logprobs": 0,
    }
    padded, events = served(small(rule), "--dependent-launch", **request)
    eager, _ = served(small(rule), "--enforce-eager", "--no-dependent-launch", **request)
    assert ("call", 0, "cudaGraphLaunch") in events  # there is no graph of 5 rows
    for ours, theirs in zip(padded, eager, strict=True):
        assert distance(ours.logprobs, theirs.logprobs) <= ROUNDING_NATS


def test_bench_times_the_recurrence_apart(small):
    work = ("--rounds", 1, "--prompt-tokens", 5, "--decode-tokens", 2, "--streams", 2, "--context-tokens", 3)
    found = run_json("bench", small("mamba"), *emulated_gpu(), *LIMITS, *work, "--profile")
    for phase in ("decode", "prefill"):
        seconds = found[phase]["profile"]["seconds"]
        assert seconds["recurrence"] > 0 and seconds["projections"] > 0
