"""On the emulated GPU, the 4-bit floats, the tables and the narrow integers take the fast kernels, and are
read in their stored size."""

from dataclasses import replace

import packing
import pytest
from gpu_log import ROUNDING_NATS, decode_steps, distance, prompt_of
from harness import slow
from test_gguf import NARROW_AND_TABLES, RECIPE, encoder
from twins import save

from tools.models.make_gguf import make_gguf, read_weights

SMALL = replace(RECIPE, hidden=64, head_size=16, mlp_width=128)


@pytest.fixture
def quantised(model, tmp_path):
    def make(name, recipe=RECIPE):
        """`name` is of a scheme, or else it gives GGUF's types."""
        if name not in list(packing.SCHEMES):
            return make_gguf(model(recipe), tmp_path / "model.gguf", encoder(name))
        scheme, arrays = packing.SCHEMES[name], read_weights(model(recipe))
        for key in [key for key in arrays if key.endswith("_proj.weight")]:
            parts = packing.pack(scheme, packing.quantise(scheme, arrays.pop(key)))
            arrays |= {key.removesuffix("weight") + suffix: array for suffix, array in parts.items()}
        return save(
            model(recipe), tmp_path / name, arrays, quantization_config=packing.quantization_config(scheme)
        )

    return make


@pytest.mark.parametrize(
    ("name", "kernel", "bits"),
    [
        ("ct-mxfp4", "pl_e2m1_codes", 4.25),
        ("modelopt-nvfp4", "pl_e2m1_codes", 4.5),
        slow("ct-mxfp8", "pl_fp8_codes", 8.25),
        slow("IQ4_XS", "pl_iq4_codes", 4.25),
        slow("Q3_K", "pl_narrow_factors", 3.4375),
        ("Q2_K", "pl_narrow_factors", 2.625),
    ],
)
def test_a_decode_step_reads_the_stored_size(quantised, served, name, kernel, bits):
    recipe = replace(RECIPE, hidden=768, heads=8, head_size=96, mlp_width=768)
    counting = {"EMULATED_GPU_TRAFFIC": 1, "PLIMSOLL_GPU_KERNELS": "baseline"}
    _, events = served(quantised(name, recipe), env=counting, prompt_token_ids=prompt_of(2))
    products = [(size, what) for _, size, what in decode_steps(events)[-1] if "ring_kernel" in what][:4]
    assert all(kernel in what for _, what in products)
    weights = recipe.hidden * (2 * (recipe.heads + recipe.kv_heads) * recipe.head_size + 3 * recipe.mlp_width)
    assert 1 <= sum(size for size, _ in products) / (weights * bits / 8) <= 1.05


@pytest.mark.parametrize(
    ("name", "recipe"),
    [("ct-nvfp4", SMALL), ("fp8-byte-scales", SMALL), (NARROW_AND_TABLES, replace(RECIPE, mlp_width=256))],
    ids=["nvfp4", "fp8", "gguf"],
)
def test_slabs_pass_their_trials_and_agree_with_the_ring(quantised, served, name, recipe):
    """The ring runs under dependent launch, where only weights may be read early."""
    folder = quantised(name, recipe)
    request = {"prompt_token_ids": prompt_of(130), "max_tokens": 1, "prompt_logprobs": 0}
    flags = ("--dtype", "float16", "--max-num-batched-tokens", 144)
    (by_slabs,), events = served(folder, *flags, "--gpu-kernels", "decoded-slab", **request)
    (by_ring,), _ = served(folder, *flags, "--gpu-kernels", "baseline", "--dependent-launch", **request)
    assert sum("slab_kernel" in what for event, _, what in events if event == "kernel") >= 3
    assert distance(by_slabs.prompt_logprobs[1:], by_ring.prompt_logprobs[1:]) <= ROUNDING_NATS
