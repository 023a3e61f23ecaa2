"""What makes the CUDA worker fast, as far as the emulated GPU can show: launches, bytes read, graphs
and dependent launch."""

import re

import pytest
from gpu_log import LIMITS, ROUNDING_NATS, decode_steps, distance, prompt_of
from harness import emulated_gpu, error_of, run, run_json, slow

from tools.paths import ROOT


@pytest.mark.parametrize(
    ("flags", "streams", "launches"),
    [
        ((), 1, 7),
        ((), 24, 7),
        slow(("--max-num-seqs", 64), 64, 7),
        slow(("--max-num-seqs", 128), 128, 8),
        (("--quantize", "int4"), 1, 7),
        (("--kv-cache-dtype", "int8"), 1, 8),
        (("--tp", 2, "--custom-all-reduce"), 1, 7),
    ],
)
def test_launches_in_a_dense_layer(model, served, flags, streams, launches):
    counts = []
    for layers in (1, 2):
        _, events = served(model(layers=layers), *flags, n=streams, temperature=1, max_tokens=4)
        counts.append(len(decode_steps(events)[-2]))
    assert counts[1] - counts[0] == launches
    # Around the layers. On several ranks a draw is two bids, their gatherings and the award.
    assert counts[0] - launches <= (9 if "--tp" in flags else 8)


def test_a_decode_step_is_one_graph_between_two_transfers(model, served):
    def launches(*flags):
        few, more = (served(model(), *flags, max_tokens=count)[1] for count in (2, 6))
        return [
            (sum(name == call for *_, name in more) - sum(name == call for *_, name in few)) / 4
            for call in (
                "cudaGraphLaunch",
                "cudaLaunchKernel",
                "cudaMemcpyAsync",
                "cudaStreamSynchronize",
                "cudaEventSynchronize",
            )
        ]

    assert launches() == [1, 2, 0, 0, 0]
    assert launches("--enforce-eager") == [0, 21, 0, 0, 0]


@pytest.mark.parametrize(
    ("flags", "streams", "weight_bits", "head_bits", "kv_bits"),
    [
        ((), 1, 16, 16, 16),
        slow((), 12, 16, 16, 16),
        slow((), 24, 16, 16, 16),
        (("--quantize", "int4"), 1, 4.5, 8.5, 16),
        slow(("--quantize", "fp8", "--kv-cache-dtype", "int8"), 8, 8, 16, 8.5),
    ],
)
def test_a_decode_step_reads_little_more_than_it_must(
    model, served, flags, streams, weight_bits, head_bits, kv_bits
):
    hidden, heads, kv_heads, size, width, vocab, context = 512, 8, 2, 64, 1024, 1024, 60
    shape = {"hidden": hidden, "heads": heads, "kv_heads": kv_heads, "head_size": size, "mlp_width": width}
    _, events = served(
        model(layers=2, vocab=vocab, **shape),
        *flags,
        env={"EMULATED_GPU_TRAFFIC": 1},
        prompt_token_ids=prompt_of(context),
        n=streams,
        temperature=1,
        max_tokens=4,
    )
    read = max(sum(size for _, size, _ in step) for step in decode_steps(events))
    layer = weight_bits * hidden * (2 * (heads + kv_heads) * size + 3 * width)
    layer += kv_bits * streams * context * 2 * kv_heads * size
    least = (2 * layer + head_bits * vocab * hidden) / 8
    print(f"{read / least:.3f} times the least")
    assert least <= read <= 1.05 * least


@pytest.mark.parametrize("name", [slow("tiny-llama"), "tiny-gemma3", "tiny-qwen3-moe"])
def test_rows_that_pad_a_graph_change_nothing(model, served, name):
    request = {"n": 5, "temperature": 1, "seed": 1, "max_tokens": 6, "logprobs": 0}
    padded, events = served(model(name), **request)
    eager, _ = served(model(name), "--enforce-eager", **request)
    assert ("call", 0, "cudaGraphLaunch") in events  # there is no graph of 5 rows
    for ours, theirs in zip(padded, eager, strict=True):
        assert distance(ours.logprobs, theirs.logprobs) <= ROUNDING_NATS


def test_a_ring_that_cannot_be_pinned_is_copied_and_still_padded(model, served):
    request = {"n": 5, "temperature": 1, "seed": 1, "max_tokens": 4, "logprobs": 0}
    mapped, _ = served(model(), **request)
    copied, events = served(model(), env={"EMULATED_GPU_PIN_LIMIT": 0}, **request)
    assert ("call", 0, "cudaMemcpyAsync") in events
    for ours, theirs in zip(copied, mapped, strict=True):
        assert distance(ours.logprobs, theirs.logprobs) <= ROUNDING_NATS


@pytest.mark.parametrize(
    "flags",
    [
        ("--dependent-launch",),
        ("--dependent-launch", "--quantize", "int4"),
        slow(("--custom-all-reduce", "--tp", 2)),
        ("--custom-all-reduce", "--dependent-launch", "--enforce-eager", "--tp", 2),
    ],
)
def test_the_overlaps_keep_the_bits(model, served, flags):
    request = {"max_tokens": 8, "logprobs": 0, "prompt_logprobs": 0}
    folder = model("tiny-qwen3-moe")
    (ours,), events = served(folder, *flags, **request)
    (theirs,), _ = served(folder, *flags, "--no-dependent-launch", "--disable-custom-all-reduce", **request)
    assert (ours.prompt_logprobs, ours.logprobs) == (theirs.prompt_logprobs, theirs.logprobs)
    assert not [name for *_, name in decode_steps(events)[-1] if "AllReduce" in name]


def short_run(model, *flags):
    return ("run", model(), "--prompt", "a", *emulated_gpu(), *LIMITS, *flags)


def test_the_overlaps_are_refused_where_they_cannot_be(model):
    older = {"EMULATED_GPU_CAPABILITY": "8.9"}
    assert "needs compute capability 9.0" in error_of(
        run(*short_run(model, "--dependent-launch"), env=older, status=2)
    )
    for flag in ("--dependent-launch", "--custom-all-reduce"):
        assert f"{flag} is for GPUs" in error_of(run("plan", model(), flag, status=2))


def test_tuning_changes_no_result(model, served):
    request = {"prompt_token_ids": prompt_of(270), "max_tokens": 2, "prompt_logprobs": 0}
    tuning = "stream_warps=1, tile_splits=1,attention_fill=800,algorithms=1"
    (tuned,), _ = served(model(), env={"PLIMSOLL_GPU_TUNING": tuning}, **request)
    (usual,), _ = served(model(), **request)
    assert distance(tuned.prompt_logprobs[1:], usual.prompt_logprobs[1:]) <= ROUNDING_NATS
    for item, remedy in (("tile_splits=17", "from 1 to 16"), ("tiles=2", "docs/gpu.md")):
        assert remedy in error_of(run(*short_run(model), env={"PLIMSOLL_GPU_TUNING": item}, status=2))
    manual = (ROOT / "docs/gpu.md").read_text()
    assert all(f"`{name}`" in manual for name in re.findall(r"(\w+)=", tuning))


def test_bench_times_streams_logprobs_and_each_operation(model):
    sizes = (
        "--rounds",
        1,
        "--prompt-tokens",
        24,
        "--decode-tokens",
        2,
        "--streams",
        3,
        "--context-tokens",
        20,
    )
    found = run_json("bench", model(), *emulated_gpu(), *LIMITS, *sizes, "--profile", "--prompt-logprobs", 1)
    assert (found["decode"]["profile"]["tokens"], found["prefill"]["profile"]["tokens"]) == (3, 24)
    assert found["decode"]["profile"]["seconds"]["attention"] > 0
    assert found["prefill"]["tokens_per_second_with_logprobs"] > 0
    assert found["start"]["seconds"] > found["start"]["streaming_seconds"] > 0
    assert "raise --max-num-seqs" in error_of(
        run("bench", model(), *LIMITS, "--streams", 33, *sizes[:4], status=2)
    )
