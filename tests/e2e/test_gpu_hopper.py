"""The candidates that use Hopper's own instructions, in a whole server on the emulated GPU."""

import pytest
from cluster.nodes import answer_of
from harness import error_of
from test_gpu_choices import Card, assert_same_answer

from tools.paths import BUILD

BOTH = "cutlass-attention,cutlass-experts"
KERNELS = {"wgmma_prefill_kernel", "wgmma_experts_kernel"}


@pytest.fixture
def card(model, tmp_path):
    if not (BUILD / "kernels/cuda/hopper/libpl_hopper.a").exists():
        pytest.skip(f"{BUILD} has no kernels for Hopper; CMake says why")
    return Card(model("tiny-qwen3-moe", layers=1), tmp_path)


def serve_one(card, *flags, **env):
    """The answer, and which of the kernels gave it."""
    with card.serve(*flags, **env) as server:
        at_ready = len(card.events())
        answer = answer_of(server)
        events = card.events()[at_ready:]
    assert not [name for event, name in events if event == "allocate"]
    return answer, {kernel for kernel in KERNELS for event, name in events if kernel in name}


@pytest.mark.parametrize(
    "flags", [(), ("--quantize", "fp8", "--kv-cache-dtype", "fp8")], ids=["16-bit", "fp8"]
)
def test_they_pass_their_trials_and_serve_where_they_are_faster(card, flags):
    answer, used = serve_one(card, *flags, durations="wgmma=1")
    assert used == KERNELS
    plain, used = serve_one(card, *flags, PLIMSOLL_GPU_KERNELS="baseline")
    assert not used
    assert_same_answer(answer, plain)


@pytest.mark.parametrize("capability", ["8.9", "10.0"])
def test_no_other_card_loads_them(card, capability):
    result = card.run(status=2, PLIMSOLL_GPU_KERNELS=BOTH, EMULATED_GPU_CAPABILITY=capability)
    assert "cutlass-" in error_of(result)
    assert not [name for _, name in card.events() if "wgmma" in name]
