"""Quantised checkpoints laid out as today's families publish them, where formats are mixed, experts are
stacked, and settings name modules. Each gives what its unpacked weights give, and its settings alone give its
plan."""

import json
import re
from dataclasses import replace

import numpy as np
import packing
import pytest
from harness import error_of, run, run_json
from packing import EXPERT_SCHEMES, SCHEMES, quantization_config
from twins import REORDERED_NATS, assert_close_on_gpu, assert_same_on_cpu, save

from tools.models.make_gguf import read_weights

NVFP4, FP8 = SCHEMES["modelopt-nvfp4"], SCHEMES["modelopt-fp8"]


def pack_matrix(scheme, values, chunks=1):
    """A stack is quantised expert by expert, and a matrix of several chunks chunk by chunk."""
    parts = [
        packing.quantise(scheme, part) for part in (values if values.ndim == 3 else np.split(values, chunks))
    ]
    packed = [packing.pack(scheme, part) for part in parts]
    join = np.stack if values.ndim == 3 else np.concatenate if chunks > 1 else lambda arrays: arrays[0]
    return {suffix: join([each[suffix] for each in packed]) for suffix in packed[0]}, join(
        [part.values for part in parts]
    )


@pytest.fixture
def checkpoints(tmp_path):
    def make(source, schemes, chunks=lambda name: 1, **config):
        """`schemes` maps a pattern of tensors' names to their scheme. The first that matches counts."""
        arrays, twin, used = {}, read_weights(source), set()
        for key, values in twin.items():
            pattern = next((pattern for pattern in schemes if re.search(pattern, key)), None)
            if pattern is None or values.ndim == 1:
                arrays[key] = values
                continue
            used.add(pattern)
            is_gpt_oss = schemes[pattern].method == "mxfp4"
            turn = (lambda a: a.swapaxes(1, 2)) if is_gpt_oss else (lambda a: a)
            packed, unpacked = pack_matrix(schemes[pattern], turn(values), chunks(key))
            twin[key] = turn(unpacked)
            stem = key.removesuffix(".weight") + ("_" if is_gpt_oss else ".")
            arrays |= {stem + suffix: array for suffix, array in packed.items()}
        assert used == set(schemes)
        return save(source, tmp_path / "packed", arrays, **config), save(source, tmp_path / "twin", twin)

    return make


def assert_settings_give_the_plan(folder):
    def weights_bytes():
        return [rank["weights_bytes"] for rank in run_json("plan", folder, "--tp", 2)["ranks"]]

    exact = weights_bytes()
    (folder / "model.safetensors").unlink()
    assert weights_bytes() == exact


def test_gpt_oss(model, checkpoints):
    """Every expert is used, so that rounding cannot change the choice. A GPU's ranks cut a block in two."""
    scheme = EXPERT_SCHEMES["mxfp4"]
    packed, twin = checkpoints(
        model("tiny-gpt-oss", mlp_width=96, experts=4, experts_used=4),
        {"experts.*_proj$": scheme},
        quantization_config=quantization_config(scheme),
    )
    assert_same_on_cpu(packed, twin, "--tp", 3, "--staging", "128KiB")
    assert_close_on_gpu(packed, twin, "--tp", 2)
    run("plan", packed, "--quantization", "mxfp4")
    assert_settings_give_the_plan(packed)


def test_modelopt_turns_gpt_oss_back_and_gives_a_stack_one_scale(model, tmp_path):
    source = model("tiny-gpt-oss", experts=4, experts_used=4)
    arrays, twin = read_weights(source), read_weights(source)
    for key in [key for key in twin if re.search("experts.*_proj$", key)]:
        stack = twin[key].swapaxes(1, 2)
        quantised = packing.quantise(NVFP4, np.concatenate(stack))
        twin[key] = quantised.values.reshape(stack.shape).swapaxes(1, 2)
        for suffix, array in packing.pack(NVFP4, quantised).items():
            turned = array.reshape(*stack.shape[:2], -1).swapaxes(1, 2) if array.ndim else array
            arrays[f"{key}_{suffix}".removesuffix("_weight")] = turned
    packed = save(source, tmp_path / "packed", arrays, quantization_config=quantization_config(NVFP4))
    twin = save(source, tmp_path / "twin", twin)
    assert_same_on_cpu(packed, twin, "--tp", 2)
    assert_close_on_gpu(packed, twin)


def test_a_grid_of_scales_on_a_transposed_stack_is_refused(model, checkpoints):
    """Nothing says which way it lies."""
    scheme = SCHEMES["fp8-byte-scales"]
    packed, _ = checkpoints(
        model("tiny-gpt-oss"), {"experts.down_proj$": scheme}, quantization_config=quantization_config(scheme)
    )
    assert "is transposed and has a grid" in error_of(run("plan", packed, status=2))


def test_the_cpu_cuts_experts_between_blocks(model):
    folder = model("gpt-oss-120b", layers=1, experts=4, vocab=320, sparse=True)
    ranks = run_json("plan", folder, "--tp", 4, "--device", "cpu", "--max-model-len", 64)["ranks"]
    sizes = [rank["weights_bytes"] for rank in ranks]
    assert len(set(sizes)) == 2  # 23, 23, 22 and 22 blocks, where even cuts would take 22.5


def test_mimo_restarts_its_grid_in_each_chunk_of_qkv(model, checkpoints):
    """No chunk is whole blocks. The experts are in MXFP4, though the checkpoint says fp8."""
    source = model("tiny-mimo-v2", kv_heads=2, hidden=128)
    blocks = replace(SCHEMES["fp8-blocks"], rows=80, group=64)
    settings = quantization_config(blocks) | {"store_dtype": "mxfp4", "mxfp4_block_size": 32}
    layers = json.loads((source / "config.json").read_text())["num_hidden_layers"]
    settings["ignored_layers"] = [f"model.layers.{i}.self_attn.o_proj" for i in range(layers)]
    packed, twin = checkpoints(
        source,
        {r"experts\.": EXPERT_SCHEMES["fp4"], r"qkv_proj|mlp\.\w+_proj": blocks},
        chunks=lambda name: 2 if "qkv_proj" in name else 1,
        quantization_config=settings,
    )
    assert_same_on_cpu(packed, twin, "--tp", 1)
    assert_settings_give_the_plan(packed)


def test_nemotron_in_mixed_precision_with_settings_in_their_own_file(model, checkpoints):
    source = model("tiny-nemotron3")
    schemes = {r"\.experts\.": NVFP4, r"mixer\.(in|out)_proj|shared_experts": FP8}
    packed, twin = checkpoints(source, schemes)
    assert "does not describe" in error_of(run("verify", packed, status=2))
    layers = {
        name.removesuffix(".weight"): {"quant_algo": scheme.format, "group_size": scheme.group or None}
        for name in read_weights(source)
        for pattern, scheme in schemes.items()
        if re.search(pattern, name) and name.startswith("backbone.")
    }
    settings = {"quant_algo": "MIXED_PRECISION", "kv_cache_quant_algo": "FP8", "quantized_layers": layers}
    (packed / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
    assert_same_on_cpu(packed, twin, "--tp", 3, "--kv-cache-dtype", "float32")
    assert run_json("plan", packed, "--quantization", "modelopt_mixed")["kv_cache_dtype"] == "fp8"
    assert_settings_give_the_plan(packed)


@pytest.mark.parametrize(
    ("name", "exclusions"),
    [
        (
            "modelopt-nvfp4",
            {"ignore": ["model.language_model.layers.0.linear_attn*", "*self_attn*", "*shared_expert.*"]},
        ),
        ("ct-nvfp4", {"ignore": ["re:.*_attn.*", r"re:.*shared_expert\.", "re:model.visual.*"]}),
        ("fp8-byte-scales", {"modules_to_not_convert": ["linear_attn", "self_attn", "mlp.shared_expert"]}),
        ("awq", {"modules_to_not_convert": ["model.layers.0.linear_attn", "self_attn", "shared_expert"]}),
        ("gptq-4", {"dynamic": {"lm_head": {}, "-:.*attn.*": {}, "-:.*shared_expert.*": {}}}),
    ],
)
def test_stacked_experts_alone_in_each_format(model, checkpoints, name, exclusions):
    packed, twin = checkpoints(
        model("tiny-qwen3.5-moe", mlp_width=64),
        {r"layers\.\d\.mlp\.experts": SCHEMES[name]},
        quantization_config=quantization_config(SCHEMES[name]) | exclusions,
    )
    assert_same_on_cpu(packed, twin, "--tp", 2, nats=REORDERED_NATS * (name == "ct-nvfp4"))
    assert_settings_give_the_plan(packed)


def test_auto_round_with_settings_for_some_modules(model, checkpoints):
    """The groups of 128 leave a short one, so the shapes alone would suggest 96."""
    usual = SCHEMES["auto-round-gptq"]
    extras = {
        "lm_head": {"bits": 8, "data_type": "int"},
        "model.layers.1.mlp.down_proj": {"group_size": 128},
        r".*self_attn\.v_proj.*": {"bits": 8},
        "model.layers.0.self_attn.o_proj": {"bits": 16, "data_type": "float"},
    }
    packed, twin = checkpoints(
        model("tiny-llama", mlp_width=192, tied=False, vocab=352),
        {
            "lm_head|v_proj": replace(usual, bits=8),
            "1.mlp.down_proj": replace(usual, group=128),
            "mlp|[qk]_proj|1.self_attn.o_proj": usual,
        },
        quantization_config=quantization_config(usual) | {"extra_config": extras},
    )
    assert_same_on_cpu(packed, twin, "--tp", 2)
    assert run_json("plan", packed, "-q", "auto-round")["quantization"] == "4- to 8-bit"
    assert_settings_give_the_plan(packed)
