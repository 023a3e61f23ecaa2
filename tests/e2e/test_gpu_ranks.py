"""What passes between the ranks of emulated GPUs: each way to sum, the head's collectives, the memory that
they take, and what happens when a way cannot be had."""

import re

import pytest
from gpu_log import ROUNDING_NATS, distance, events_in, prompt_of
from harness import Server, emulated_gpu, error_of, run, run_json, slow

from tools.models.recipes import PRESETS

LIMITS = ("--max-model-len", 400, "--max-num-seqs", 8, "--max-num-batched-tokens", 256)
TINY = PRESETS["tiny-llama"]
SUMS = 2 * TINY.layers + 1  # in a step
ROW_BYTES = 2 * TINY.hidden
CUSTOM = {"PLIMSOLL_GPU_KERNELS": "custom-all-reduce"}
TRIED = ("--gpu-kernels", "auto", "--max-num-batched-tokens", 2, "--max-num-seqs", 1)


def steps_of(events):
    """Each step's kernels and collectives, as (bytes, name)."""
    steps = []
    for event, size, name in events:
        if event == "kernel" and "embed_kernel" in name:
            steps.append([])
        if steps and event in ("kernel", "collective"):
            steps[-1].append((size, name))
    return steps


def collectives(step):
    return [(size, name) for size, name in step if name.startswith("nccl")]


def launches(step, pattern):
    return sum(bool(re.search(pattern, name)) for _, name in step)


class Ranks:
    """A server whose requests also give GPU 0's steps, and must allocate nothing on any GPU."""

    def __init__(self, folder, log, ranks, *flags, kernels="baseline", **env):
        self.log = log
        log.unlink(missing_ok=True)
        env = {
            "EMULATED_GPUS": f"{ranks}x1GiB",
            "EMULATED_GPU_LOG": log,
            "PLIMSOLL_GPU_KERNELS": kernels,
            **env,
        }
        self.server = Server(folder, *emulated_gpu(), "--tp", ranks, *LIMITS, *flags, env=env)

    def __enter__(self):
        self.server.__enter__()
        self.at_ready = self.log.read_text().count("\tallocate\t")
        return self

    def __exit__(self, *error):
        allocations = self.log.read_text().count("\tallocate\t")
        self.server.__exit__(*error)
        assert allocations == self.at_ready

    def ask(self, tokens=20, **request):
        before = len(events_in(self.log))
        request = {"prompt_token_ids": prompt_of(tokens), "max_tokens": 3, "temperature": 0, **request}
        choices = self.server.generate(ignore_eos=True, **request)
        return choices, steps_of(events_in(self.log)[before:])


@pytest.fixture
def on_ranks(tmp_path):
    return lambda folder, *flags, **env: Ranks(folder, tmp_path / "gpu.log", *flags, **env)


def scored(ranks, tokens):
    """The scores of a prompt and of the tokens after it, the prompt's step, and a decode step."""
    (choice,), steps = ranks.ask(tokens, logprobs=0, prompt_logprobs=0)
    return [*choice.prompt_logprobs[1:], *choice.logprobs], steps[0], steps[-1]


def test_the_custom_all_reduce_takes_steps_of_up_to_128_rows(model, on_ranks):
    with on_ranks(model(), 3) as plain:
        theirs, _, _ = scored(plain, 128)
    outcomes = []
    for kib in (0, 65536):
        with on_ranks(
            model(), 3, kernels="custom-all-reduce", PLIMSOLL_GPU_TUNING=f"second_shot_kib={kib}"
        ) as custom:
            ours, prefill, decode = scored(custom, 128)
            _, (longer, *_) = custom.ask(129, prompt_token_ids=prompt_of(129, seed=1))
        assert launches(prefill, f"peer_norm_kernel<.*{'false' if kib else 'true'}>") == SUMS
        assert launches(decode, "peer_norm_kernel<.*false>") == SUMS == launches(decode, "norm_kernel")
        assert not launches(decode, "ncclAllReduce")
        assert collectives(longer)[:SUMS] == [(144 * ROW_BYTES, "ncclAllReduce")] * SUMS
        outcomes.append(ours)
    assert outcomes[0] == outcomes[1]
    assert distance(outcomes[0], theirs) <= ROUNDING_NATS


def test_windows_take_the_same_bytes_with_no_copy(model, on_ranks):
    with on_ranks(model(), 2) as plain:
        theirs, plain_prefill, _ = scored(plain, 150)
    with on_ranks(model(), 2, kernels="symmetric-windows") as windows:
        ours, prefill, decode = scored(windows, 150)
        assert (
            "cudaMemcpyAsync"
            not in windows.log.read_text().rsplit("\tallocate\t", 1)[1].split("embed_kernel", 1)[1]
        )
    assert collectives(plain_prefill)[:SUMS] == [(160 * ROW_BYTES, "ncclAllReduce")] * SUMS
    assert collectives(prefill)[:SUMS] == [(160 * ROW_BYTES, "ncclAllReduce (symmetric)")] * SUMS
    assert collectives(decode)[:SUMS] == [(ROW_BYTES, "ncclAllReduce (symmetric)")] * SUMS
    assert len(prefill) == len(plain_prefill)
    assert ours == theirs


@pytest.mark.parametrize(
    ("name", "kernels", "suffix"),
    [
        ("tiny-llama", "scattered-norm", ""),
        ("tiny-gemma3", "scattered-norm,symmetric-windows", " (symmetric)"),
        slow("tiny-gpt2", "scattered-norm", ""),
        slow("tiny-qwen3-moe", "scattered-norm,symmetric-windows", " (symmetric)"),
    ],
)
def test_each_rank_norms_its_own_rows_of_a_prompt(model, on_ranks, name, kernels, suffix):
    with on_ranks(model(name), 3) as plain:
        theirs, _, _ = scored(plain, 150)
    with on_ranks(model(name), 3, kernels=kernels) as scattered:
        ours, prefill, decode = scored(scattered, 150)
    share = 54 * 2 * PRESETS[name].hidden  # a third of the bucket of 160 rows, rounded up
    pair = [(3 * share, "ncclReduceScatter" + suffix), (share, "ncclAllGather" + suffix)]
    sums = 2 * PRESETS[name].layers + 1
    assert collectives(prefill)[: 2 * sums] == pair * sums
    assert not launches(decode, "ncclReduceScatter")
    assert distance(ours, theirs) <= ROUNDING_NATS


@pytest.mark.parametrize("kernels", ["custom-all-reduce", slow("baseline")])
def test_the_norm_rounds_to_fp8_on_its_way(model, on_ranks, kernels):
    """A scattered norm leaves the rounding to the product, which must come to the same."""
    folder = model(hidden=512, layers=1)
    with on_ranks(folder, 2, "--quantize", "fp8", kernels=kernels) as fused:
        ours, prefill, _ = scored(fused, 100 if kernels != "baseline" else 150)
    other = "baseline" if kernels != "baseline" else "scattered-norm"
    with on_ranks(folder, 2, "--quantize", "fp8", kernels=other) as apart:
        theirs, their_prefill, _ = scored(apart, 100 if kernels != "baseline" else 150)
    spared = launches(their_prefill, "narrow_kernel") - launches(prefill, "narrow_kernel")
    assert spared == (2 if other == "scattered-norm" else 0)
    assert distance(ours, theirs) <= ROUNDING_NATS


DRAW = {"temperature": 0.9, "seed": 7}
ADJUSTED = {"repetition_penalty": 1.3, "frequency_penalty": 0.5, "min_p": 0.02}


def test_logits_are_gathered_only_for_samplers_that_need_them(model, on_ranks):
    def head(steps):
        return collectives(steps[-1])[SUMS:]

    with on_ranks(model(), 3, "--no-enable-prefix-caching") as ranks:
        for options, rounds in (({}, 1), (DRAW, 2), ({**DRAW, **ADJUSTED, "n": 5}, 2)):
            by_bids, steps = ranks.ask(max_tokens=12, **options)
            assert set(head(steps[:-2])) == {(8 * options.get("n", 1), "ncclAllGather")}
            assert len(head(steps)) == rounds
            gathered, steps = ranks.ask(max_tokens=12, logprobs=0, **options)
            assert [c.token_ids for c in by_bids] == [c.token_ids for c in gathered]
            ((size, _),) = head(steps)
            assert 3 * size >= 4 * TINY.vocab
        for options in ({"top_k": 5}, {"top_p": 0.5}):
            ((size, _),) = head(ranks.ask(**DRAW, **options)[1])
            assert 3 * size >= 4 * TINY.vocab
            assert head(ranks.ask(**options)[1]) == [(8, "ncclAllGather")]


def two_ranks(model, *flags):
    return (
        "run",
        model(),
        "--prompt",
        "a",
        "--max-tokens",
        20,
        "--ignore-eos",
        "--temperature",
        0,
        *emulated_gpu(),
        "--tp",
        2,
        *LIMITS,
        *flags,
    )


@pytest.mark.parametrize("flags", [(), ("--disable-custom-all-reduce",)])
def test_the_plan_counts_the_exchange_exactly(model, tmp_path, flags):
    log = tmp_path / "gpu.log"
    # With no hidden costs, the log has each allocation's own size.
    run(*two_ranks(model, *flags), env={"EMULATED_GPU_LOG": log, "EMULATED_GPU_OVERHEAD": 0})
    taken = [size for event, size, name in events_in(log) if (event, name) == ("allocate", "cudaMalloc")]

    def planned(*more):
        plan = run_json(
            "plan", model(), "--device", "cuda", "--gpus", "2x1GiB", "--tp", 2, *LIMITS, *flags, *more
        )
        return plan["ranks"][0]

    rank, smaller = planned(), planned("--max-num-batched-tokens", 64)
    assert sum(taken[:2]) == rank["exchange_bytes"] > smaller["exchange_bytes"]
    assert (
        rank["reserve_bytes"] - rank["exchange_bytes"] == smaller["reserve_bytes"] - smaller["exchange_bytes"]
    )
    inbox_bytes = 0 if flags else 2 * 128 * 2 * ROW_BYTES
    assert 0 <= rank["exchange_bytes"] - 2 * 256 * ROW_BYTES - inbox_bytes < 16384


@pytest.fixture
def plain_answer(model):
    return run(*two_ranks(model, "--gpu-kernels", "baseline")).stdout


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("no-peer-access", "rank 0 cannot share memory"),
        ("fail:cudaIpcGetMemHandle:1@gpu1", "rank 1 cannot share memory"),
        ("corrupt:cudaIpcOpenMemHandle:1@gpu1", "rank 0 waited .* for rank 1's part"),
        ("skip:deal_kernel:3@gpu1", "rank 0 got a wrong result in round 3"),
    ],
)
def test_an_all_reduce_that_fails_its_test_is_named_and_the_start_goes_on(model, plain_answer, fault, reason):
    result = run(*two_ranks(model, "--custom-all-reduce"), env={"EMULATED_GPU_FAULTS": fault})
    assert re.search(f"custom-all-reduce is unavailable, since {reason}", result.stderr)
    assert result.stdout == plain_answer


def test_peers_are_left_alone_where_nccl_is_told_to(model):
    result = run(*two_ranks(model, "--custom-all-reduce"), env={"NCCL_P2P_DISABLE": 1})
    assert "custom-all-reduce is unavailable, since rank 0 has NCCL_P2P_DISABLE set" in result.stderr


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("fail:ncclMemAlloc:1@gpu1", "symmetric-windows is unavailable, since rank 1 cannot allocate"),
        ("fail:ncclCommWindowRegister:1", "symmetric-windows is unavailable, since rank 0 cannot register"),
        ("break:ncclCommWindowRegister:1@gpu1", "barring symmetric-windows"),
        ("wrong-windows", "barring symmetric-windows"),
    ],
)
def test_windows_that_fail_are_named_and_the_start_goes_on(model, plain_answer, tmp_path, fault, complaint):
    result = run(*two_ranks(model, *TRIED), env={"EMULATED_GPU_FAULTS": fault, "XDG_CACHE_HOME": tmp_path})
    assert complaint in result.stderr
    assert result.stdout == plain_answer


def test_an_nccl_without_windows_serves(model, tmp_path):
    log = tmp_path / "gpu.log"
    env = {"EMULATED_GPU_FAULTS": "old-nccl", "EMULATED_GPU_LOG": log, "XDG_CACHE_HOME": tmp_path}
    assert "unavailable" not in run(*two_ranks(model, *TRIED), env=env).stderr
    assert "peer_norm_kernel" in log.read_text()


def test_a_kernel_does_not_wait_for_ever_on_a_stalled_peer(model):
    env = {**CUSTOM, "EMULATED_GPU_FAULTS": "stall:cudaGraphLaunch:5@rank1"}
    result = run(*two_ranks(model, "--step-timeout", 6), env=env, status=1)
    assert "rank 1's part of an all-reduce did not arrive within 3 s" in error_of(result)


def test_the_rank_that_stalls_is_named_and_not_those_that_wait_for_it(model):
    """In two shots, ranks also wait for one another's sums."""
    env = {
        **CUSTOM,
        "EMULATED_GPU_FAULTS": "stall:cudaGraphLaunch:3@rank1",
        "EMULATED_GPUS": "3x1GiB",
        "PLIMSOLL_GPU_TUNING": "second_shot_kib=0",
    }
    sizes = ("--rounds", 1, "--prompt-tokens", 8, "--decode-tokens", 8, "--streams", 4, "--context-tokens", 8)
    result = run(
        "bench", model(), *emulated_gpu(), "--tp", 3, *LIMITS, *sizes, "--step-timeout", 8, env=env, status=1
    )
    assert "rank 1's part of an all-reduce did not arrive within 4 s" in error_of(result)
