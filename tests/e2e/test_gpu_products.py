"""Quantised products on the emulated GPU: which kernel takes them, and that each gives what the others do."""

import pytest
from gpu_log import ROUNDING_NATS, distance, events_in, prompt_of
from harness import slow


def ran(events, kernel):
    return sum(event == "kernel" and kernel in name for event, _, name in events)


@pytest.mark.parametrize(
    ("name", "changes", "slabs"),
    [
        ("tiny-gpt2", {}, 4),
        # Its gate and up matrix is larger than a slab, and does not divide evenly.
        slow("tiny-llama", {"hidden": 128, "mlp_width": 6480}, 5),
    ],
)
def test_a_long_prompt_decodes_each_matrix_once(model, served, name, changes, slabs):
    def score(tokens, kernels):
        (choice,), events = served(
            model(name, layers=1, **changes),
            *("--quantize", "int4", "--max-num-batched-tokens", 200),
            env={"PLIMSOLL_GPU_KERNELS": kernels},
            prompt_token_ids=prompt_of(tokens),
            max_tokens=1,
            prompt_logprobs=0,
        )
        return choice.prompt_logprobs[1:], ran(events, "slab_kernel")

    by_slabs, decoded = score(140, "decoded-slab")
    assert decoded == slabs
    by_ring, decoded = score(140, "baseline")
    assert decoded == 0
    assert distance(by_slabs, by_ring) <= ROUNDING_NATS
    assert score(20, "decoded-slab")[1] == 0


def test_a_quantised_model_warms_no_dense_product_of_its_layers(model, served, tmp_path):
    def warmed(*flags):
        # Steps of 64 rows are too small for slabs.
        served(model(layers=1), "--max-num-batched-tokens", 64, *flags, max_tokens=1)
        return sum(event == "product" for event, *_ in events_in(tmp_path / "gpu.log"))

    matrices, buckets, algorithms = 4, 2, 2
    assert warmed() - warmed("--quantize", "int4") == matrices * buckets * algorithms
