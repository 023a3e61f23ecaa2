"""Logprobs against transformers in fp32, from the values in tests/reference.

The baseline is the RMS error of transformers itself in bf16, with an fp32 head, on the same entries.
Prefill and decode are judged apart. `pytest -rP` shows the measured figures.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import reference
from harness import emulated_gpu, run_json, slow

from tools import logprob_error
from tools.models.recipes import FAMILY_PRESETS, PRESETS

BOUND = 2  # times the baseline
INT8_KV_BOUND = 3
# On normally distributed heads, as generated models have, E4M3 errs four times as much as int8. Published
# models' heads have outliers, which cost it nothing. test_kv_cache.py holds its rounding to an oracle.
FP8_KV_BOUND, PUBLISHED_FP8_KV_BOUND = 8, 4
FP32_BOUND_NATS = 1e-4  # with nothing rounded to 16 bits, the least slip in the maths shows

GENERATED = [name for name in PRESETS if name.startswith("tiny-")]
INSTRUCTION_SETS = {"portable": set(), "avx2": {"avx2", "fma", "f16c"}, "avx512": {"avx512bw", "avx512vl"}}
ROW_BY_ROW = ("--max-num-batched-tokens", 1, "--max-num-seqs", 1)  # the prompt takes decode's kernels
IN_CHUNKS = ("--max-num-batched-tokens", 23, "--max-num-seqs", 2)  # which end inside pages
INT8_KV = ("--kv-cache-dtype", "int8")
FP8_KV = ("--kv-cache-dtype", "fp8")


def flag_names(value: object) -> str | None:
    return "_".join(str(item).lstrip("-") for item in value) or "plain" if isinstance(value, tuple) else None


@pytest.fixture
def folder_of(model, real_model):
    def get(name: str) -> Path:
        if name in reference.PUBLISHED:
            return real_model(reference.PUBLISHED[name])
        folder = model(name)
        stale = f"the generator has changed; run tests/reference/make_values.py {name}"
        assert reference.fingerprint(folder) == reference.load(name)["fingerprint"], stale
        return folder

    return get


def complete(folder: Path, values: dict, *flags: object, **options) -> dict:
    return run_json(
        "run",
        folder,
        *("--prompt-token-ids", ",".join(map(str, values["prompt"])), "--max-tokens", len(values["output"])),
        *("--temperature", 0, "--ignore-eos", "--logprobs", 20, "--prompt-logprobs", 20),
        *("--max-model-len", len(values["prompt"]) + 32, "--kv-tokens", 1024, *flags),
        **options,
    )


@pytest.fixture
def errors(folder_of):
    """errors(name, *flags): those of prefill and of decode, once the greedy output is seen to be right."""

    def measure(name: str, *flags: object, **options) -> list[logprob_error.LogprobError]:
        values = reference.load(name)
        answer = complete(folder_of(name), values, *flags, **options)
        entries = answer["prompt_logprobs"] + answer["logprobs"]
        found = {part: logprob_error.compare(values[part], entries) for part in ("prefill", "decode")}
        print(*(f"{part}: {e.rms:.2g} nats, ratio {e.ratio:.2f}" for part, e in found.items()), sep="; ")
        assert answer["token_ids"] == values["output"]
        return list(found.values())

    return measure


def assert_within(bound: float, errors: list[logprob_error.LogprobError]) -> None:
    assert all(error.ratio <= bound for error in errors), errors


@pytest.mark.parametrize("tp", [slow(1), 2, slow(3), slow(4)])
@pytest.mark.parametrize("name", reference.PUBLISHED)
def test_published_models(errors, name, tp):
    assert_within(BOUND, errors(name, "--tp", tp))


@pytest.mark.parametrize("name", reference.PUBLISHED)
def test_published_models_with_int8_kv(errors, name):
    assert_within(INT8_KV_BOUND, errors(name, *INT8_KV))


@pytest.mark.parametrize("name", reference.PUBLISHED)
def test_published_models_with_fp8_kv(errors, name):
    assert_within(PUBLISHED_FP8_KV_BOUND, errors(name, *FP8_KV))


@pytest.mark.parametrize("tp", [1, 2])
@pytest.mark.parametrize("name", GENERATED)
def test_generated_models(errors, name, tp):
    assert_within(BOUND, errors(name, "--tp", tp))


@pytest.mark.parametrize("tp", [3, 8])
@pytest.mark.parametrize("name", FAMILY_PRESETS)
def test_each_family_on_more_ranks_in_chunks(errors, name, tp):
    assert_within(BOUND, errors(name, "--tp", tp, *IN_CHUNKS))


def each_family_one_way():
    """Every third family takes two ranks. The rest of the cross product is slow."""
    for number, name in enumerate(FAMILY_PRESETS):
        whole, split = (name, ("--tp", 1)), (name, ("--tp", 2, *IN_CHUNKS))
        yield from (split, slow(*whole)) if number % 3 == 2 else (whole, slow(*split))


@pytest.mark.parametrize(("name", "flags"), list(each_family_one_way()), ids=flag_names)
def test_each_family_on_the_emulated_gpu(errors, name, flags):
    assert_within(BOUND, errors(name, *emulated_gpu(), *flags))


def test_a_gpu_rounds_gpt2s_weights_as_the_cpu_does(folder_of):
    """They are stored in fp32, and rounding them to bf16 would by itself break the bound."""
    plan = run_json("plan", folder_of("gpt2"), "--device", "cuda", "--gpus", "A100-80GB")
    assert plan["dtype"] == "float16"


# Not GPT-2: its logits are about -130, so fp32's own rounding of their sums is as large as the bound.
@pytest.mark.parametrize("name", [*GENERATED, "smollm2"])
def test_fp32_agrees_closely(errors, name):
    found = errors(name, "--dtype", "float32", "--tp", 3)
    assert all(error.rms <= FP32_BOUND_NATS for error in found), found


@pytest.mark.parametrize("flags", [("--tp", 1), ("--tp", 2, *IN_CHUNKS), ("--tp", 8)], ids=flag_names)
@pytest.mark.parametrize("name", FAMILY_PRESETS)
def test_each_family_in_fp32(errors, name, flags):
    found = errors(name, "--dtype", "float32", *flags)
    assert all(error.rms <= FP32_BOUND_NATS for error in found), found


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("tiny-llama-12-heads", ("--tp", 3)),  # KV groups of 2, 1 and 1
        ("tiny-llama-12-heads", ("--tp", 8)),  # each KV head on two ranks
        ("tiny-llama", ("--tp", 4)),
        ("tiny-llama-head-128", ("--tp", 3)),  # a rank with no head
        ("tiny-gpt2-indexed", ("--tp", 6)),  # and one with no MLP column either
        ("tiny-llama", ("--dtype", "float16")),
        ("tiny-llama-tied", ("--dtype", "bfloat16")),
        ("tiny-llama-head-24", ("--tp", 2, "--staging", "64KiB")),
        ("tiny-llama", ("--tp", 2, "--staging", "64KiB")),
        ("tiny-gpt2", ("--tp", 3, "--staging", "64KiB")),
        ("tiny-llama-head-64", IN_CHUNKS),
        ("tiny-llama-head-64", ROW_BY_ROW),
        ("tiny-gpt2", ROW_BY_ROW),
    ],
    ids=flag_names,
)
def test_splits_types_and_chunks(errors, name, flags):
    assert_within(BOUND, errors(name, *flags))


@pytest.mark.parametrize(
    ("name", "flags", "bound"),
    [
        ("tiny-llama", (), BOUND),
        ("tiny-llama-tied", (), BOUND),
        ("tiny-llama-head-64", (), BOUND),
        ("tiny-gpt2", (), BOUND),
        ("tiny-gpt2-indexed", (), BOUND),
        ("tiny-gemma2", (), BOUND),
        ("tiny-xverse-moe", (), BOUND),
        ("tiny-llama-head-24", INT8_KV, INT8_KV_BOUND),
        ("tiny-llama-head-24", FP8_KV, FP8_KV_BOUND),
    ],
    ids=flag_names,
)
@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
def test_each_instruction_set(errors, isa, name, flags, bound):
    if not INSTRUCTION_SETS[isa] <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip(f"this processor lacks {isa}")
    assert_within(bound, errors(name, *flags, env={"PLIMSOLL_CPU_ISA": isa}))


@pytest.mark.parametrize("name", GENERATED)
def test_int8_kv(errors, name):
    assert_within(INT8_KV_BOUND, errors(name, *INT8_KV, "--tp", 2))


@pytest.mark.parametrize(
    ("name", "flags", "bound"),
    [
        ("tiny-gpt2-indexed", ("--tp", 1), BOUND),
        ("tiny-gpt2", ("--tp", 2, "--staging", "64KiB"), BOUND),
        ("tiny-llama-tied", ("--tp", 2, *IN_CHUNKS), BOUND),
        ("tiny-llama-head-24", ("--tp", 1), BOUND),
        ("tiny-llama-head-64", ("--tp", 1), BOUND),
        ("tiny-llama-head-128", ("--tp", 2, *INT8_KV), INT8_KV_BOUND),
        ("tiny-qwen3", INT8_KV, INT8_KV_BOUND),
        ("tiny-gemma2", INT8_KV, INT8_KV_BOUND),  # with a cap on scores
        ("tiny-phi2", ("--tp", 2, *FP8_KV), FP8_KV_BOUND),
    ],
    ids=flag_names,
)
def test_emulated_gpu_variants(errors, name, flags, bound):
    assert_within(bound, errors(name, *emulated_gpu(), *flags))


@pytest.mark.parametrize("tp", [1, 2])
def test_emulated_gpu(errors, tp):
    assert_within(BOUND, errors("tiny-llama", *emulated_gpu(), "--tp", tp))


def test_the_custom_all_reduce_on_uneven_ranks(errors):
    flags = (*emulated_gpu(), "--custom-all-reduce", *IN_CHUNKS)
    assert_within(BOUND, errors("tiny-llama-12-heads", *flags, env={"EMULATED_GPUS": "5x1GiB"}))


# The bounds can fail: each fault below is planted in a checkpoint, so that a sound server acts it out.


def with_keys(**keys):
    def plant(folder: Path) -> None:
        path = folder / "config.json"
        config = json.loads(path.read_text())
        config.get("text_config", config).update(keys)
        path.write_text(json.dumps(config))

    return plant


def with_zeros(name: str, part=slice(None)):
    def plant(folder: Path) -> None:
        data = np.memmap(folder / "model.safetensors", np.uint8, "r+")
        start = 8 + int(data[:8].view("<u8")[0])
        header = json.loads(data[8:start].tobytes())
        (tensor,) = (header[key] for key in header if key.endswith(name))
        first, end = tensor["data_offsets"]
        values = data[start + first : start + end].view("<u4" if tensor["dtype"] == "F32" else "<u2")
        values.reshape(tensor["shape"])[part] = 0

    return plant


def with_rope(name: str, key: str, **changes):
    """`key` is where that preset's config.json has the settings."""
    return name, with_keys(
        **{key: {**PRESETS[name].rope_scaling, "rope_theta": PRESETS[name].rope_theta, **changes}}
    )


FAULTS = {
    "no rotary step": ("tiny-llama", with_keys(rope_scaling={"type": "linear", "factor": 1e30})),
    "no llama3 scaling": ("tiny-llama", with_keys(rope_scaling=None)),
    "a window one token short": ("tiny-gemma3", with_keys(sliding_window=16)),
    "no cap on scores": ("tiny-gemma2", with_keys(attn_logit_softcapping=None)),
    "the wrong longrope factors": ("tiny-phi3-long", with_keys(original_max_position_embeddings=77)),
    "renormalised routing": ("tiny-qwen3-moe", with_keys(norm_topk_prob=True)),
    "no head bias": ("tiny-phi2", with_zeros("lm_head.bias")),
    "no QKV bias": ("tiny-gpt2", with_zeros("h.1.attn.c_attn.bias")),
    "no output bias": ("tiny-gpt2", with_zeros("h.1.attn.c_proj.bias")),
    "no norm bias": ("tiny-gpt2", with_zeros("h.1.ln_2.bias")),
    "no sinks": ("tiny-gpt-oss", with_zeros("layers.1.self_attn.sinks")),
    "no clamp": ("tiny-gpt-oss", with_keys(swiglu_limit=1000.0)),
    "no router bias": ("tiny-gpt-oss", with_zeros("layers.1.mlp.router.bias")),
    "no bias into experts": ("tiny-gpt-oss", with_zeros("layers.1.mlp.experts.gate_up_proj_bias")),
    "no bias out of experts": ("tiny-gpt-oss", with_zeros("layers.0.mlp.experts.down_proj_bias")),
    "truncated YaRN": with_rope("tiny-gpt-oss", "rope_scaling", truncate=True),
    "no scale by position": with_rope("tiny-ministral3", "rope_parameters", llama_4_scaling_beta=0.0),
    "no cap on logits": ("tiny-gemma4", with_keys(final_logit_softcapping=None)),
    "two experts' scales": ("tiny-gemma4-moe", with_zeros("layers.0.router.per_expert_scale", slice(2))),
    "no groups of experts": ("tiny-glm4.5", with_keys(topk_group=3)),
    "no scale on routed experts": ("tiny-glm4.5", with_keys(routed_scaling_factor=1.0)),
    "no bias in the choice": ("tiny-minimax-m2", with_zeros("1.block_sparse_moe.e_score_correction_bias")),
    "no gate on the shared expert": ("tiny-qwen2-moe", with_zeros("layers.2.mlp.shared_expert_gate.weight")),
    "no scale on values": ("tiny-mimo-v2", with_keys(attention_value_scale=1.0)),
    "a window without its own token": ("tiny-mimo-v2-flash", with_keys(sliding_window_size=17)),
    "one head's output gate": ("tiny-qwen3.5", with_zeros("self_attn.q_proj.weight", slice(256, 512))),
    "a fixed strength of writing": ("tiny-qwen3.5", with_zeros("layers.2.linear_attn.in_proj_b.weight")),
    "a decay that ignores the token": ("tiny-qwen3.5", with_zeros("layers.2.linear_attn.in_proj_a.weight")),
    "no oldest tap": ("tiny-qwen3-next", with_zeros("linear_attn.conv1d.weight", (..., 0))),
    "no skip round the state": ("tiny-nemotron3", with_zeros("layers.3.mixer.D")),
    "no rate of decay": ("tiny-nemotron3", with_zeros("layers.3.mixer.A_log")),
    "no convolution bias": ("tiny-nemotron3", with_zeros("layers.3.mixer.conv1d.bias")),
    # One rank of eight has one or two heads and 16 MLP columns. They are lost in the last layer alone.
    "one rank's head": (
        "tiny-llama-12-heads",
        with_zeros("model.layers.1.self_attn.o_proj.weight", (..., slice(-16, None))),
    ),
    "one rank's MLP columns": (
        "tiny-llama-12-heads",
        with_zeros("model.layers.1.mlp.down_proj.weight", (..., slice(-16, None))),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_breaks_every_bound(folder_of, tmp_path, fault):
    name, plant = FAULTS[fault]
    folder = shutil.copytree(folder_of(name), tmp_path / name)
    plant(folder)
    values = reference.load(name)
    error = logprob_error.compare(values["prefill"], complete(folder, values)["prompt_logprobs"])
    print(f"prefill: {error.rms:.2g} nats, ratio {error.ratio:.2f}")
    assert error.ratio > max(BOUND, INT8_KV_BOUND)
