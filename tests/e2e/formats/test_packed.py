"""Checkpoints from each quantising tool give what their unpacked weights give."""

import json
import re
from dataclasses import replace

import numpy as np
import packing
import pytest
import reference
from harness import emulated_gpu, error_of, run, run_json
from packing import SCHEMES
from twins import EXACT, REORDERED_NATS, assert_close_on_gpu, assert_same_on_cpu, distance, logprobs, save

from tools.models.make_gguf import read_weights
from tools.models.recipes import PRESETS

# On three ranks, cuts fall inside groups.
RECIPE = replace(PRESETS["tiny-llama"], hidden=64, heads=8, kv_heads=4, head_size=16, mlp_width=192)
PADDED_HEADS = replace(RECIPE, head_size=24)
DOWN = "model.layers.1.mlp.down_proj"


@pytest.fixture
def checkpoints(model, tmp_path):
    def make(name, recipe=RECIPE, edit=lambda arrays: None, keep=(), **config):
        scheme, source = SCHEMES[name], model(recipe)
        arrays, twin = {}, read_weights(source)
        for key, values in twin.items():
            if not key.endswith(("_proj.weight", "router.weight")) or any(part in key for part in keep):
                arrays[key] = values
                continue
            q = packing.quantise(scheme, values, order_seed=re.findall(r"\d+", key))
            twin[key] = q.values
            arrays |= {
                key.removesuffix("weight") + suffix: a for suffix, a in packing.pack(scheme, q).items()
            }
        edit(arrays)
        settings = packing.quantization_config(scheme) | config
        return save(source, tmp_path / "packed", arrays, quantization_config=settings), save(
            source, tmp_path / "twin", twin
        )

    return make


def test_these_tests_pack_as_the_formats_own_tools_do():
    recorded = json.loads((reference.VALUES / "packing.json").read_text())
    schemes = SCHEMES | packing.EXPERT_SCHEMES
    assert len(recorded) == len(schemes) - 1
    for name, digests in recorded.items():
        sample = packing.sample(schemes[name])
        ours = packing.digest(packing.pack(schemes[name], sample) | {"values": sample.values + 0})
        assert {suffix: ours[suffix] for suffix in digests} == digests, name


@pytest.mark.parametrize("flags", [(), ("--tp", 3, "--staging", "48KiB")], ids=["whole", "cut"])
@pytest.mark.parametrize("name", SCHEMES)
def test_on_the_cpu(checkpoints, name, flags):
    """A scale that divides is kept as its reciprocal, which moves a weight by its last bit."""
    is_exact = not SCHEMES[name].reordered and name != "ct-nvfp4"
    assert_same_on_cpu(*checkpoints(name), *flags, nats=0 if is_exact else REORDERED_NATS)


@pytest.mark.parametrize("name", ["gptq-4-act-order", "awq", "fp8-blocks", "modelopt-nvfp4"])
def test_with_padded_heads_on_eight_ranks_through_the_group(checkpoints, name):
    flags = ("--tp", 8, "--load-via", "nccl")
    assert_same_on_cpu(
        *checkpoints(name, PADDED_HEADS), *flags, nats=REORDERED_NATS * SCHEMES[name].reordered
    )


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("gptq-4-act-order", ("--tp", 2, "--load-via", "nccl")),
        ("gptq-8-per-row", ()),
        ("awq", ("--tp", 3, "--staging", "48KiB")),
        ("fp8-blocks", ("--tp", 2)),
        ("ct-4-zeros", ()),
        ("modelopt-nvfp4", ("--tp", 2)),
        ("fp8-byte-scales", ()),
    ],
)
def test_on_the_emulated_gpu(checkpoints, name, flags):
    assert_close_on_gpu(*checkpoints(name, PADDED_HEADS), *flags, env={"EMULATED_GPUS": "3x64MiB"})


@pytest.mark.parametrize("uneven", [False, True])
def test_act_order_takes_the_fast_kernel_unless_its_groups_are_uneven(checkpoints, tmp_path, uneven):
    def move_columns(arrays):
        ids = arrays[f"{DOWN}.g_idx"]
        ids[np.flatnonzero(ids == 1)[: 21 * uneven]] = 4

    packed, _ = checkpoints("gptq-4-act-order", edit=move_columns)
    log = tmp_path / "gpu.log"
    assert_close_on_gpu(packed, packed, "--tp", 1, env={"EMULATED_GPU_LOG": log})
    assert "pl_integer_codes" in log.read_text()
    assert bool(re.search(r"\tkernel\t.*pl_decoded_rows", log.read_text())) == uneven


def test_quantised_layers_can_be_offloaded(checkpoints):
    packed, twin = checkpoints("gptq-4-act-order", replace(RECIPE, layers=4))
    flags = (
        "--dtype",
        "float16",
        "--max-num-batched-tokens",
        19,
        "--max-num-seqs",
        1,
        "--max-model-len",
        64,
        *emulated_gpu(),
    )
    roomy = run_json("plan", packed, *flags, "--memory", "4GiB", env={"EMULATED_GPUS": "8GiB"})["ranks"][0]
    tight = ("--memory", roomy["reserve_bytes"] + roomy["total_bytes"] - 60_000, "--offload", "auto")
    assert "weights of 0" not in run("plan", packed, *flags, *tight, env={"EMULATED_GPUS": "8GiB"}).stdout
    assert_close_on_gpu(packed, twin, *tight, env={"EMULATED_GPUS": "8GiB"})


@pytest.mark.parametrize("name", ["gptq-4-act-order", "awq", "fp8-blocks"])
def test_experts_and_their_router(checkpoints, name):
    """Every expert is used, so that rounding cannot change the choice."""
    made = checkpoints(
        name,
        replace(
            RECIPE,
            family="xverse",
            biases=False,
            layers=1,
            mlp_width=128,
            experts=8,
            experts_used=8,
            shared_experts=2,
        ),
    )
    assert_same_on_cpu(*made, "--tp", 3, nats=REORDERED_NATS * SCHEMES[name].reordered)
    assert_close_on_gpu(*made, "--tp", 2, "--load-via", "nccl")
    assert run_json("verify", made[0], "--tp", 8)["ok"]


def test_some_matrices_may_be_left_dense(checkpoints):
    assert_same_on_cpu(*checkpoints("awq", keep=("k_proj", "layers.0.mlp")), "--tp", 2)


def test_one_wrong_code_shows(checkpoints):
    def flip(arrays):
        arrays[f"{DOWN}.qweight"][3, 3] ^= 1

    packed, twin = checkpoints("gptq-4-act-order", edit=flip)
    assert distance(logprobs(packed, *EXACT), logprobs(twin, *EXACT)) > 10 * REORDERED_NATS


@pytest.mark.parametrize(
    "name", ["gptq-4", "awq", "fp8-blocks", "ct-4", *list(SCHEMES)[list(SCHEMES).index("auto-round") :]]
)
def test_the_config_alone_gives_the_plan(checkpoints, name):
    packed, twin = checkpoints(name)
    exact = run_json("plan", packed)
    (packed / "model.safetensors").unlink()
    assert run_json("plan", packed)["ranks"][0]["weights_bytes"] == exact["ranks"][0]["weights_bytes"]
    assert exact["ranks"][0]["weights_bytes"] < run_json("plan", twin)["ranks"][0]["weights_bytes"]
    assert exact["quantization"] == ("fp8" if "fp8" in name else "4-bit")


def setting(name, value):
    return lambda arrays: arrays.update({f"{DOWN}.{name}": value(arrays[f"{DOWN}.{name}"])})


def adding(name):
    return lambda arrays: arrays.update({f"{DOWN}.{name}": np.ones((), np.float32)})


def first_byte(value):
    def change(array):
        array.view(np.uint8).flat[0] = value
        return array

    return change


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("gptq-4", {"edit": lambda arrays: arrays.pop(f"{DOWN}.scales")}, "lacks its scales"),
        ("gptq-4", {"edit": setting("qzeros", lambda a: a[1:])}, "qzeros has the shape [5, 8]"),
        ("gptq-4", {"group_size": 64}, "implies"),
        ("gptq-4-act-order", {"desc_act": False}, "desc_act"),
        ("gptq-4-act-order", {"edit": setting("g_idx", lambda a: a + 1)}, "a group that does not exist"),
        ("gptq-4-act-order", {"edit": setting("g_idx", lambda a: a - 1)}, "a group that does not exist"),
        ("gptq-4", {"bits": 3}, '"bits": 3 is not supported'),
        ("awq", {"version": "gemv"}, "gemv"),
        ("awq", {"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ("ct-4", {"format": "marlin-24"}, "marlin-24"),
        ("ct-mxfp4", {"format": "mxfp6-pack-quantized"}, "mxfp6-pack-quantized"),
        ("ct-mxfp4", {"edit": setting("weight_scale", lambda a: a[:, 1:])}, "implies [64, 6]"),
        ("ct-nvfp4", {"edit": lambda arrays: arrays.pop(f"{DOWN}.weight_global_scale")}, "lacks its"),
        ("ct-nvfp4", {"edit": setting("weight_global_scale", np.zeros_like)}, "1 zero or negative"),
        ("modelopt-nvfp4", {"edit": setting("weight_scale", first_byte(0x7F))}, "1 NaN"),
        ("modelopt-nvfp4", {"edit": setting("weight_scale", first_byte(0x90))}, "1 zero or negative"),
        ("modelopt-nvfp4", {"quant_algo": "NVFP4_AWQ"}, "NVFP4_AWQ"),
        ("modelopt-nvfp4", {"group_size": 32}, '"group_size": 32'),
        ("modelopt-nvfp4", {"quant_algo": "FP8"}, "stored as U8"),
        ("modelopt-mxfp4", {"edit": setting("weight_scale", first_byte(255))}, "1 NaN"),
        ("modelopt-mxfp4", {"edit": setting("weight_scale", first_byte(161))}, "1 too large for a scale"),
        ("modelopt-mxfp4", {"edit": adding("weight_scale_2")}, "weight_scale_2, which the format"),
        ("fp8-byte-scales", {"scale_fmt": "e5m3"}, "e5m3"),
        ("fp8-byte-scales", {"store_dtype": "int4"}, "store_dtype"),
        ("auto-round", {"packing_format": "auto_round:llm_compressor"}, "llm_compressor"),
        ("auto-round", {"data_type": "mx_fp"}, "mx_fp"),
        ("auto-round", {"extra_config": {DOWN: {"bits": 2}}}, DOWN),
    ],
)
def test_refusals(checkpoints, name, changes, words):
    packed, _ = checkpoints(name, **changes)
    refusal = run("verify", packed, "--dtype", "bfloat16", status=2)
    message = error_of(refusal) + refusal.stdout
    assert words in message
    assert str(packed) in message


def test_the_flags_must_suit_the_checkpoint(checkpoints):
    packed, twin = checkpoints("awq")
    run("plan", packed, "--quantization", "awq_marlin")
    assert "the checkpoint's is awq" in error_of(run("plan", packed, "-q", "gptq", status=2))
    assert "quantised already" in error_of(run("plan", packed, "--quantize", "int8", status=2))
    assert "--quantize" in error_of(run("plan", twin, "--quantization", "awq", status=2))
    assert run_json("plan", twin, "--quantization", "fp8")["quantization"] == "fp8"


def test_a_byte_scale_beyond_float16_brings_bfloat16(checkpoints):
    packed, _ = checkpoints("ct-mxfp4", edit=setting("weight_scale", first_byte(127 + 9)))
    assert run_json("verify", packed)["dtype"] == "bfloat16"
    assert "too large for float16" in run("verify", packed, "--dtype", "float16", status=2).stdout


def test_verify_finds_a_scale_that_is_not_finite(checkpoints):
    packed, _ = checkpoints(
        "awq", edit=setting("scales", lambda a: np.where(a == a.max(), np.float16("inf"), a))
    )
    (flaw,) = run_json("verify", packed, "--tp", 2, status=2)["flaws"]
    assert flaw["tensor"] == f"{DOWN}.scales"
    assert flaw["infinities"] > 0
