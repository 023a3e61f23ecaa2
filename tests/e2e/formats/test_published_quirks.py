"""What single published checkpoints do that their format does not foresee."""

import re
from dataclasses import replace

import numpy as np
import packing
import pytest
from harness import error_of, run
from packing import SCHEMES, quantization_config
from twins import assert_close_on_gpu, assert_same_on_cpu, save

from tools.models.make_gguf import read_weights

BLOCKS = replace(SCHEMES["fp8-blocks"], rows=128, group=32)


def pack_apart(matrices):
    """Quantises each in blocks. Returns their codes, their scales and their unpacked values, as lists."""
    parts = [packing.quantise(BLOCKS, matrix) for matrix in matrices]
    packed = [packing.pack(BLOCKS, part) for part in parts]
    return [[each[suffix] for each in packed] for suffix in ("weight", "weight_scale_inv")] + [
        [part.values for part in parts]
    ]


def test_mimo_flash_shares_a_block_between_keys_and_values(model, tmp_path):
    """Each of two chunks of [K|V] was quantised alone. A full layer's chunk has 192 + 128 rows, of whose
    three blocks K got two. A windowed layer's has twice as many, which are whole blocks."""
    source = model("tiny-mimo-v2-flash", layers=2, kv_heads=2)
    arrays, twin = read_weights(source), read_weights(source)
    for layer in range(2):
        k, v = (f"model.layers.{layer}.self_attn.{letter}_proj.weight" for letter in "kv")
        rows = len(twin[k]) // 2
        chunks = map(np.concatenate, zip(np.split(twin[k], 2), np.split(twin[v], 2), strict=True))
        places = [(arrays, "", rows), (arrays, "_scale_inv", -(-rows // BLOCKS.rows)), (twin, "", rows)]
        for parts, (tensors, suffix, cut) in zip(pack_apart(chunks), places, strict=True):
            tensors[k + suffix] = np.concatenate([part[:cut] for part in parts])
            tensors[v + suffix] = np.concatenate([part[cut:] for part in parts])
    packed = save(source, tmp_path / "packed", arrays, quantization_config=quantization_config(BLOCKS))
    assert_same_on_cpu(packed, save(source, tmp_path / "twin", twin), "--tp", 2)


def test_a_grid_that_restarts_at_an_unknown_row_is_refused(model, tmp_path):
    source = model("tiny-phi3-short", mlp_width=192)
    arrays, name = read_weights(source), "model.layers.0.mlp.gate_up_proj.weight"
    arrays[name], arrays[name + "_scale_inv"], _ = map(np.concatenate, pack_apart(np.split(arrays[name], 2)))
    packed = save(source, tmp_path / "packed", arrays, quantization_config=quantization_config(BLOCKS))
    assert "a scale for each block of 128 rows" in error_of(run("plan", packed, status=2))


@pytest.mark.parametrize("stacked", [True, False], ids=["gate_up_proj_packed", "moe.experts"])
def test_names_of_gemma_4s_quantised_experts(model, tmp_path, stacked):
    source = model("tiny-gemma4-moe", mlp_width=64)
    scheme = SCHEMES["ct-4" if stacked else "modelopt-nvfp4"]
    arrays, twin = read_weights(source), read_weights(source)
    for name in [name for name in twin if re.search(r"\.experts\.\w+_proj$", name)]:
        parts = [packing.quantise(scheme, expert) for expert in arrays.pop(name)]
        twin[name] = np.stack([part.values for part in parts])
        packed = [packing.pack(scheme, part) for part in parts]
        if stacked:
            for tail in ("_packed", "_scale"):
                arrays[name + tail] = np.stack([each["weight" + tail] for each in packed])
            continue
        layer, kinds = re.fullmatch(r"(.*)\.experts\.(\w+)_proj", name).groups()
        for number, each in enumerate(packed):
            for i, kind in enumerate(kinds.split("_")):
                for suffix, array in each.items():
                    own = np.split(array, kinds.count("_") + 1)[i] if array.ndim else array
                    arrays[f"{layer}.moe.experts.{number}.{kind}_proj.{suffix}"] = own
    packed = save(source, tmp_path / "packed", arrays, quantization_config=quantization_config(scheme))
    assert_same_on_cpu(packed, save(source, tmp_path / "twin", twin), "--tp", 2)


@pytest.mark.parametrize(
    ("quantised", "name"), [("gate", "auto-round-gptq"), ("shared_expert_gate", "ct-fp8")]
)
def test_a_router_that_is_quantised_unlike_the_shared_experts_gate(model, tmp_path, quantised, name):
    """AutoRound passes over a matrix of one row. Every expert is used, so that rounding cannot change the
    choice. The third rank has columns of the shared expert alone."""
    source = model("tiny-qwen3-next", experts=8, experts_used=8, mlp_width=32)
    scheme, arrays, twin = SCHEMES[name], read_weights(source), read_weights(source)
    for key in [key for key in twin if key.endswith(f".mlp.{quantised}.weight")]:
        matrix = packing.quantise(scheme, arrays.pop(key))
        twin[key] = matrix.values
        stem = key.removesuffix("weight")
        arrays |= {stem + suffix: array for suffix, array in packing.pack(scheme, matrix).items()}
    packed = save(source, tmp_path / "packed", arrays, quantization_config=quantization_config(scheme))
    twin = save(source, tmp_path / "twin", twin)
    assert_same_on_cpu(packed, twin, "--tp", 3)
    assert_close_on_gpu(packed, twin, "--tp", 2)
