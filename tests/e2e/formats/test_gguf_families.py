"""The families with recurrent layers, sinks or unusual experts, from GGUF files and on several ranks."""

import re
import struct

import gguf
import gguf_cases as cases
import pytest
from harness import error_of, run
from twins import assert_close_on_gpu, assert_same_on_cpu

from tools.models.make_gguf import Type, make_gguf, to_type

# Some tensors are rounded once more in converting, and tiled heads are summed in another order.
NATS = 2e-5
# llama.cpp has no dense layers among the routed ones of Qwen2-MoE or Nemotron, so these have none.
FAMILIES = {
    "tiny-qwen2-moe": {"keys": {}},
    "tiny-nemotron3": {"layers": 4},
    "tiny-nemotron3-nano": {"keys": {"use_conv_bias": False}},
    "tiny-qwen3-next": {},
    "tiny-qwen3.5": {},
    "tiny-qwen3.5-moe": {},
    "tiny-gpt-oss": {},
    "tiny-gemma4": {},
    "tiny-gemma4-moe": {},
    "tiny-glm4.5": {},
    "tiny-minimax-m2": {},
    "tiny-mimo-v2": {},
    "tiny-ministral3": {},
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_converted_model_is_the_same_model(model, tmp_path, name):
    folder = model(name, **FAMILIES[name])
    converted = make_gguf(folder, tmp_path / "model.gguf", to_type(Type.F32))
    assert_same_on_cpu(converted, folder, "--tp", 3, nats=NATS)


def test_a_gpu_takes_tiled_heads_and_rates_as_they_are_stored(model, tmp_path):
    """The second rank's first head is not in the first group."""
    folder = model("tiny-qwen3.5", layers=2)
    assert_close_on_gpu(make_gguf(folder, tmp_path / "model.gguf", to_type(Type.F16)), folder, "--tp", 2)


@pytest.mark.parametrize(
    ("name", "ranks"), [("tiny-qwen3.5", 2), ("tiny-qwen3.5-moe", 3), ("tiny-gpt-oss", 2)]
)
def test_quantised_blocks_are_cut_among_ranks(model, tmp_path, name, ranks):
    """A rank's tiled heads are no single run of the output matrix's columns."""
    encode = to_type(Type.Q4_0)
    blocks = make_gguf(model(name), tmp_path / "blocks.gguf", encode)
    twin = make_gguf(
        model(name), tmp_path / "twin", lambda *given: (gguf.dequantize(*encode(*given)), Type.F32)
    )
    assert_same_on_cpu(blocks, twin, "--tp", ranks, nats=NATS)


def test_gpt_osss_experts_are_the_same_in_either_layout_of_mxfp4(model, tmp_path):
    folder = model("tiny-gpt-oss", keys={"quantization_config": {"quant_method": "mxfp4"}})
    converted = make_gguf(folder, tmp_path / "model.gguf", to_type(Type.F32))
    assert Type.MXFP4 in {tensor.tensor_type for tensor in gguf.GGUFReader(converted).tensors}
    assert_same_on_cpu(converted, folder, "--tp", 2, nats=NATS)


@pytest.mark.parametrize(
    "recipe",
    [cases.QWEN35_MOE, cases.QWEN3_NEXT, cases.NEMOTRON, cases.GEMMA4_MOE, cases.GPT_OSS],
    ids=lambda recipe: recipe.family,
)
def test_a_missing_tensor_is_named(model, tmp_path, recipe):
    """Each kind of tensor is hidden in turn, by a name that text does not pass through."""
    whole = make_gguf(model(recipe), tmp_path / "whole.gguf", to_type(Type.F16))
    names = [tensor.name for tensor in gguf.GGUFReader(whole).tensors if tensor.name.startswith("blk.")]
    for name in {name.split(".", 2)[2]: name for name in reversed(names)}.values():
        if (
            not re.search("ssm_|shexp|scale$|sinks|probs|latent|norm_[12]|_exps", name)
            or "conv1d.bias" in name
        ):
            continue
        file, length = tmp_path / "model.gguf", struct.pack("<Q", len(name))
        file.write_bytes(
            whole.read_bytes().replace(length + name.encode(), length + b"v.x" + name[3:].encode())
        )
        assert f"lacks tensor {name} " in error_of(run("verify", file, status=2))
