"""A mixture of experts on the emulated GPU: its launches, the bytes and tensor-core instructions that it
spends, and its results beside the CPU's."""

import re
from dataclasses import replace

import pytest
from gpu_log import decode_steps, distance, prompt_of
from harness import Server, slow
from twins import EXACT, GPU_NATS

from tools.models.recipes import PRESETS

MIXTURE = replace(
    PRESETS["tiny-qwen3-moe"], layers=1, hidden=128, head_size=16, mlp_width=128, experts=24, experts_used=2
)
EXPERT_WEIGHTS = 3 * MIXTURE.hidden * MIXTURE.mlp_width
MMA_WEIGHTS = 16 * 16  # that one instruction multiplies by 8 rows
LONG = ("--max-model-len", 640, "--max-num-batched-tokens", 640)
COUNTING = {"EMULATED_GPU_TRAFFIC": 1, "PLIMSOLL_GPU_KERNELS": "baseline"}
SAMPLED = {"temperature": 1, "seed": 1, "max_tokens": 4}


def stem(name):
    return re.search(r"(\w+)_kernel", name)[1]


def mixtures(events):
    """What ran for each sublayer with experts, as (event, amount, the kernel's stem)."""
    found, inside = [], False
    for event, amount, name in events:
        if event not in ("kernel", "mma"):
            continue
        if event == "kernel" and stem(name) in ("route", "router"):
            found.append([])
            inside = True
        if inside:
            found[-1].append((event, amount, stem(name)))
        inside &= stem(name) != "mix"
    return found


def launches(mixture):
    return [name for event, _, name in mixture if event == "kernel"]


def spent_on_products(mixture, wanted):
    """Bytes for "kernel", and tensor-core instructions for "mma"."""
    return sum(amount for event, amount, name in mixture if (event, name) == (wanted, "ring"))


@pytest.mark.parametrize(
    ("flags", "streams", "rounds"),
    [
        ((), 1, False),
        ((), 24, False),
        slow(("--max-num-seqs", 128), 128, False),
        slow(("--quantize", "int4"), 24, False),
        (("--quantize", "fp8"), 16, False),
        (("--quantize", "fp8"), 17, True),
        slow(("--quantize", "fp8", "--no-fp8-activations"), 17, False),
    ],
)
def test_a_decode_step_routes_in_one_launch(model, served, flags, streams, rounds):
    _, events = served(model(MIXTURE), *flags, env=COUNTING, n=streams, **SAMPLED)
    step = [stem(name) for event, _, name in decode_steps(events)[-2] if event == "kernel"]
    first = step.index("route")
    # In fp8 the norm has rounded the first product's inputs.
    wanted = ["norm", "route", "ring", *["narrow"] * rounds, "ring", "mix", "norm"]
    assert step[first - 1 :][: len(wanted)] == wanted


@pytest.mark.parametrize(("tokens", "routing"), [(512, ["route"]), (513, ["router", "sort", "slots"])])
def test_only_the_longest_steps_route_in_several_launches(model, served, tokens, routing):
    small = model(MIXTURE, hidden=32, mlp_width=16)
    _, events = served(small, *LONG, env=COUNTING, prompt_token_ids=prompt_of(tokens), max_tokens=1)
    assert launches(mixtures(events)[0]) == [*routing, "ring", "ring", "mix"]


@pytest.mark.parametrize(("flags", "bits"), [((), 16), (("--quantize", "fp8"), 8.25)])
def test_one_row_reads_and_multiplies_only_its_own_experts(model, served, flags, bits):
    _, events = served(model(MIXTURE), *flags, env=COUNTING)
    last, weights = mixtures(events)[-1], MIXTURE.experts_used * EXPERT_WEIGHTS
    assert weights * bits / 8 <= spent_on_products(last, "kernel") <= 1.02 * weights * bits / 8
    assert spent_on_products(last, "mma") == weights / MMA_WEIGHTS


def test_rows_that_pad_a_graph_cost_the_products_nothing(model, served):
    """Nine rows are padded to twelve. Both sizes have tiles of 16 rows, and so the same blocks."""
    sparse, costs = model(MIXTURE, mlp_width=16, experts=200, experts_used=4), []
    for flags in ((), ("--enforce-eager",)):
        _, events = served(sparse, *flags, env=COUNTING, n=9, **SAMPLED)
        assert any(name == "cudaGraphLaunch" for *_, name in events) == (not flags)
        last = mixtures(events)[-3:]
        costs.append([[spent_on_products(mixture, what) for what in ("kernel", "mma")] for mixture in last])
    assert costs[0] == costs[1]


def test_a_prompt_multiplies_few_empty_rows(model, served):
    """The mean expert has 24 slots in a tile of 64, whose rows are multiplied 16 at a time."""
    rows = 288
    _, events = served(model(MIXTURE), env=COUNTING, prompt_token_ids=prompt_of(rows), max_tokens=1)
    (prompt,) = mixtures(events)
    slots = rows * MIXTURE.experts_used
    multiplied = 8 * spent_on_products(prompt, "mma") * MMA_WEIGHTS / EXPERT_WEIGHTS
    reads = spent_on_products(prompt, "kernel") / (2 * EXPERT_WEIGHTS * MIXTURE.experts)
    print(f"{multiplied} rows multiplied for {slots} slots; each expert was read {reads:.2f} times")
    assert slots <= multiplied <= slots + 15 * MIXTURE.experts
    assert reads <= 1.15


def scored(tokens):
    return {"prompt_token_ids": prompt_of(tokens), "max_tokens": 4, "prompt_logprobs": 0, "logprobs": 0}


def scores_of(choice):
    return [*choice.prompt_logprobs[1:], *choice.logprobs]


@pytest.mark.parametrize("tokens", [60, 600])
def test_the_gpu_agrees_with_the_cpu_whatever_order_its_blocks_run_in(model, served, tokens):
    folder = model(MIXTURE, hidden=64, mlp_width=32, experts_used=4)
    with Server(folder, "--device", "cpu", *EXACT, *LONG) as server:
        (on_cpu,) = server.generate(temperature=0, ignore_eos=True, **scored(tokens))
    first, second = (
        served(folder, *LONG, "--dtype", "float16", env={"EMULATED_GPU_SEED": seed}, **scored(tokens))[0][0]
        for seed in (1, 2)
    )
    assert scores_of(first) == scores_of(second)
    assert distance(scores_of(first), scores_of(on_cpu)) <= GPU_NATS


def test_rounding_the_experts_inputs_costs_no_more_than_rounding_their_weights(model, served):
    """Every expert is used, so that rounding cannot change the choice."""

    def score(*flags):
        (choice,), _ = served(model(MIXTURE, experts=4, experts_used=4), *flags, **scored(100))
        return choice.prompt_logprobs[1:]

    wide = score("--quantize", "fp8", "--no-fp8-activations")
    assert 0 < distance(score("--quantize", "fp8"), wide) <= 1.5 * distance(wide, score())
