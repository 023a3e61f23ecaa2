"""Attention's variants on the emulated GPU: the bytes that they read, their launches, and their trials.
kernels/check holds their results to references, and test_accuracy.py to transformers."""

import pytest
from gpu_log import ROUNDING_NATS, decode_steps, distance, prompt_of
from harness import emulated_gpu, run, slow

CONTEXT = 300


def bytes_read_by_attention(served, folder, *flags):
    """By each layer, in the last decode step."""
    request = {"prompt_token_ids": prompt_of(CONTEXT - 2), "max_tokens": 3}
    _, events = served(folder, *flags, env={"EMULATED_GPU_TRAFFIC": 1}, **request)
    return [size for _, size, name in decode_steps(events)[-1] if "decode_attention" in name]


@pytest.mark.parametrize(
    ("name", "cache", "token_bytes"),
    [
        ("tiny-gemma4", "auto", 2 * (512 + 512)),
        slow("tiny-gemma4", "fp8", 512 + 512 + 8),
        slow("tiny-mimo-v2-flash", "auto", 2 * (192 + 128)),
        ("tiny-mimo-v2-flash", "int8", 192 + 128 + 8),
    ],
)
def test_decode_reads_each_key_and_value_once_and_no_padding(model, served, name, cache, token_bytes):
    """The layers without a window have one KV head."""
    read = max(bytes_read_by_attention(served, model(name), "--kv-cache-dtype", cache))
    assert 0.98 <= read / (CONTEXT * token_bytes) <= 1.05


def test_decode_reads_no_page_behind_a_window(model, served):
    folder = model("tiny-gpt-oss", kv_heads=1, keys={"sliding_window": 128})
    read = min(bytes_read_by_attention(served, folder))
    assert 0.98 * 128 <= read / (2 * (64 + 64)) <= 1.03 * (128 + 16)


def test_norms_across_heads_are_recorded_with_a_rank_that_has_none(model, served):
    folder = model("tiny-minimax-m2", heads=2, kv_heads=1, layers=1)
    request = {"n": 5, "temperature": 1, "seed": 1, "max_tokens": 4, "logprobs": 0}
    env = {"EMULATED_GPUS": "3x1GiB"}
    spread, events = served(folder, "--tp", 3, env=env, **request)
    alone, _ = served(folder, "--enforce-eager", **request)
    assert ("call", 0, "cudaGraphLaunch") in events
    assert sum("squares_kernel" in name for *_, name in decode_steps(events)[-1]) == 1
    for ours, theirs in zip(spread, alone, strict=True):
        assert distance(ours.logprobs[:1], theirs.logprobs[:1]) <= ROUNDING_NATS


@pytest.mark.parametrize(
    ("name", "changes", "flags"),
    [
        ("tiny-minimax-m2", {"heads": 2, "kv_heads": 1, "layers": 1}, ("--tp", 3)),
        slow("tiny-gemma4", {"layers": 2}, ("--tp", 1, "--kv-cache-dtype", "fp8")),
        slow("tiny-qwen3.5", {}, ("--tp", 1)),
    ],
)
def test_trials_bar_no_sound_candidate(model, tmp_path, name, changes, flags):
    limits = ("--max-model-len", 64, "--max-num-seqs", 2, "--max-num-batched-tokens", 40)
    request = ("--prompt-token-ids", "5,6,7", "--max-tokens", 2, "--log-level", "info")
    env = {"EMULATED_GPUS": "3x1GiB", "XDG_CACHE_HOME": tmp_path, "PLIMSOLL_GPU_KERNELS": None}
    result = run("run", model(name, **changes), *emulated_gpu(), *limits, *flags, *request, env=env)
    assert "chose its kernels" in result.stderr
    assert "barring" not in result.stderr
