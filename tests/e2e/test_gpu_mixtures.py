"""The families that put more around their experts, on the emulated GPU: a gated shared expert, sigmoid
scores in groups, biases, a latent space, and an MLP beside them."""

import math
import re
from dataclasses import replace

import pytest
from gpu_log import LIMITS, ROUNDING_NATS, decode_steps, distance, prompt_of
from harness import emulated_gpu, run, slow

from tools.models.families import tensors
from tools.models.recipes import PRESETS


def variant(name, keys=None, **sizes):
    return replace(PRESETS[name], keys=PRESETS[name].keys | (keys or {}), **sizes)


# Each one's last layer has experts.
MIXTURES = {
    "gated-shared": variant("tiny-qwen2-moe", layers=1, keys={"mlp_only_layers": []}),
    "grouped": variant("tiny-glm4.5", layers=2),
    "biased": variant("tiny-gpt-oss", layers=1),
    "latent": variant("tiny-nemotron3", layers=2, keys={"hybrid_override_pattern": "*E"}),
    "branches": variant("tiny-gemma4-moe", layers=1),
}
MLP, EXPERTS = "ring ring", "route ring ring mix"
BASELINE = {"PLIMSOLL_GPU_KERNELS": "baseline"}


def stems(step):
    return " ".join(re.search(r"(\w+)_kernel", name)[1] for event, _, name in step if event == "kernel")


@pytest.mark.parametrize(
    ("name", "flags", "streams", "launches"),
    [
        ("gated-shared", (), 1, f"{MLP} {EXPERTS}"),
        ("grouped", (), 3, f"{MLP} {EXPERTS}"),
        ("biased", (), 1, EXPERTS),
        ("latent", (), 1, f"{MLP} ring {EXPERTS} ring"),
        ("branches", (), 1, f"rescale {MLP} norm rescale {EXPERTS}"),
        # Rescaling rounds the inputs of each branch's first product.
        (
            "branches",
            ("--quantize", "fp8"),
            17,
            "rescale ring narrow ring norm rescale route ring narrow ring mix",
        ),
    ],
)
def test_the_launches_between_two_norms(model, served, name, flags, streams, launches):
    _, events = served(model(MIXTURES[name]), *flags, env=BASELINE, n=streams, temperature=1, max_tokens=4)
    assert f" norm {launches} norm " in stems(decode_steps(events)[-2])


def bytes_of_weights_used(recipe):
    """By one token, if each took 16 bits. An embedding is read whole only as the head."""
    total = 0
    for tensor in tensors(recipe):
        if re.search(r"mtp\.|vision|visual", tensor.name) or ("embed" in tensor.name and not recipe.tied):
            continue
        if (layer := re.search(r"layers\.(\d+)\.", tensor.name)) and int(layer[1]) >= recipe.layers:
            continue  # a drafter's
        total += (
            2
            * math.prod(tensor.shape)
            * (recipe.experts_used / recipe.experts if ".experts." in tensor.name else 1)
        )
    return total


@pytest.mark.parametrize("name", MIXTURES)
def test_a_decode_step_reads_little_more_than_its_weights(model, served, name):
    """The context is so short that the KV is left in the 5%, as are the router's further 16 bits."""
    keys = MIXTURES[name].keys | ({"moe_latent_size": 128} if name == "latent" else {})
    recipe = replace(MIXTURES[name], hidden=256, mlp_width=256, dense_width=256, keys=keys)
    _, events = served(model(recipe), env={"EMULATED_GPU_TRAFFIC": 1}, prompt_token_ids=prompt_of(2))
    read = max(sum(size for _, size, _ in step) for step in decode_steps(events))
    least = bytes_of_weights_used(recipe)
    print(f"{read / least:.3f} times the least")
    assert least <= read <= 1.05 * least


def test_a_rank_with_none_of_the_experts_still_gates_its_shared_columns(model, served):
    folder = model(replace(MIXTURES["gated-shared"], mlp_width=16, shared_experts=8))
    request = {"prompt_logprobs": 0, "max_tokens": 1}
    (one,), (two,) = (served(folder, "--dtype", "float16", "--tp", ranks, **request)[0] for ranks in (1, 2))
    assert distance(one.prompt_logprobs[1:], two.prompt_logprobs[1:]) <= ROUNDING_NATS


@pytest.mark.parametrize(
    ("name", "ranks"), [("biased", 1), ("latent", 1), slow("branches", 2), slow("gated-shared", 2)]
)
def test_trials_bar_no_candidate(model, tmp_path, name, ranks):
    env = {"PLIMSOLL_GPU_KERNELS": "auto", "XDG_CACHE_HOME": tmp_path}
    flags = (*emulated_gpu(), *LIMITS[:2], "--max-num-seqs", 2, "--max-num-batched-tokens", 48, "--tp", ranks)
    request = ("--prompt-token-ids", "5,6,7", "--max-tokens", 2)
    log = run("run", model(MIXTURES[name]), *flags, *request, "--log-level", "debug", env=env).stderr
    assert "chose its kernels" in log
    assert "barring" not in log
    assert "no candidate is tried" not in log
