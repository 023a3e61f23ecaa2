"""What a running node holds is what its plan says, and it takes nothing more once it is ready."""

import mmap
import random
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import Server, emulated_gpu, error_of, run, run_json, slow

from tools.paths import BUILD

MIB = 1 << 20
PARTS = ("weights_bytes", "kv_bytes", "workspace_bytes", "total_bytes", "offloaded_bytes")
SMALL_STEPS = ("--max-num-batched-tokens", 32, "--max-num-seqs", 4)


def round_up(size, unit):
    return -(-size // unit) * unit


def random_case(model, seed, most_ranks):
    dice = random.Random(seed)
    kv_heads = dice.randint(1, 3)
    folder = model(
        dice.choice(["tiny-llama", "tiny-llama-tied"]),
        layers=dice.randint(1, 3),
        hidden=16 * dice.randint(1, 6),
        kv_heads=kv_heads,
        heads=kv_heads * dice.randint(1, 3),
        head_size=dice.choice([8, 16, 24, 64, 80]),
        mlp_width=dice.randint(1, 200),
        vocab=dice.randint(330, 900),
    )
    rows = dice.randint(8, 48)
    flags = ["--tp", dice.randint(1, most_ranks), "--max-num-batched-tokens", rows]
    flags += ["--max-num-seqs", dice.randint(1, 8), "--max-model-len", dice.randint(100, 700)]
    flags += [
        "--kv-cache-dtype",
        dice.choice(["auto", "int8", "fp8"]),
        "--dtype",
        dice.choice(["bf16", "fp16"]),
    ]
    return folder, flags


def work_hard(server):
    """Every kind of step: long prompts, scores, filters, penalties, and many sequences."""
    server.generate(prompt_token_ids=range(1, 71), max_tokens=3, prompt_logprobs=20, logprobs=20, n=3)
    server.generate(prompt_token_ids=[5], max_tokens=2, top_p=0.5, top_k=9, repetition_penalty=1.5, n=9)


def assert_same_plan(planned, live):
    assert [[rank[part] for part in PARTS] for rank in planned["ranks"]] == [
        [getattr(rank, part) for part in PARTS] for rank in live.ranks
    ]


def blocks_logged(server):
    found = re.findall(r"rank (\d+): debug: allocated a block of (\d+) bytes", server.stderr)
    return [int(size) for _, size in sorted(found)]


def resident_huge_mappings(pid):
    """The size and resident size of each mapping for which the process asked for huge pages."""
    maps = re.findall(
        r"^Size: +(\d+) kB.*?^Rss: +(\d+) kB.*?^VmFlags:([^\n]*)", read(pid, "smaps"), re.M | re.S
    )
    return [(int(size) << 10, int(resident) << 10) for size, resident, flags in maps if " hg" in flags]


def read(pid, name):
    return Path(f"/proc/{pid}/{name}").read_text()


@pytest.mark.parametrize("seed", range(8))
def test_on_the_cpu_the_plan_is_the_allocation_and_nothing_follows_it(model, tmp_path, seed):
    counter = BUILD / "tests/coordinator/ranks/libcount_allocations.so"
    if not counter.exists():
        pytest.skip("allocations cannot be counted in a build with sanitizers")
    folder, flags = random_case(model, seed, most_ranks=5)
    planned = run_json("plan", folder, *flags)
    env = {"LD_PRELOAD": counter, "ALLOCATION_COUNTS": tmp_path}
    with Server(folder, *flags, "--log-level", "debug", env=env) as server:
        workers = server.pids()[1:]

        def counts():
            return [struct.unpack("Q", (tmp_path / str(pid)).read_bytes())[0] for pid in workers]

        at_ready = counts()
        assert min(at_ready) > 0
        assert_same_plan(planned, server.memory())
        blocks = [rank["total_bytes"] for rank in planned["ranks"]]
        assert blocks_logged(server) == blocks
        if Path("/sys/kernel/mm/transparent_hugepage").exists():
            whole_pages = [round_up(block, mmap.PAGESIZE) for block in blocks]
            assert [resident_huge_mappings(pid) for pid in workers] == [
                [(size, size)] for size in whole_pages
            ]
        work_hard(server)
        assert counts() == at_ready


def events_in(log):
    return [line.split("\t") for line in log.read_text().splitlines()]


@pytest.mark.parametrize("seed", range(3))
def test_on_a_gpu_the_plan_is_the_allocation_and_nothing_follows_it(model, tmp_path, seed):
    folder, flags = random_case(model, 100 + seed, most_ranks=2)
    planned = run_json("plan", folder, *flags, "--gpus", "2x1GiB", "--device", "cuda")
    log = tmp_path / "gpu.log"
    with Server(
        folder, *flags, *emulated_gpu(), "--log-level", "debug", env={"EMULATED_GPU_LOG": log}
    ) as server:
        at_ready = events_in(log)
        assert_same_plan(planned, server.memory())
        blocks = [rank["total_bytes"] for rank in planned["ranks"]]
        assert blocks_logged(server) == blocks
        for gpu, block in enumerate(blocks):
            mine = [
                (event, int(size))
                for _, on, event, size, name in at_ready
                if (on, name) == (str(gpu), "cudaMalloc")
            ]
            held = sum(
                size if event == "allocate" else -size
                for event, size in mine
                if event in ("allocate", "free")
            )
            granule = 64 << 10  # of an emulated GPU of this size; the exchange is two allocations
            exchange = planned["ranks"][gpu]["exchange_bytes"]
            assert 0 <= held - round_up(block, granule) - exchange <= (2 * granule if exchange else 0)
        work_hard(server)
        later = {event for _, _, event, _, _ in events_in(log)[len(at_ready) :]}
        assert "kernel" in later
        assert later.isdisjoint({"allocate", "pin"})


def test_a_full_step_fills_the_gpus_scratch_where_a_product_is_its_largest_use(model):
    folder = model("tiny-llama-tied", layers=1, hidden=16, heads=1, kv_heads=1, mlp_width=2048)
    flags = ("--max-num-batched-tokens", 304, "--max-num-seqs", 1)
    gpu, cpu = (score_and_generate(folder, 304, *flags, *device, env={}) for device in (emulated_gpu(), ()))
    last = [[entry["logprob"] for entry in run["prompt_logprobs"][-8:]] for run in (gpu, cpu)]
    assert last[0] == pytest.approx(last[1], abs=0.05)


def test_four_ranks_pin_one_ring_of_the_size_that_was_asked_for(model, tmp_path):
    log = tmp_path / "gpu.log"
    flags = ("--prompt", "a", "--max-tokens", 1, "--staging", "65MiB", *SMALL_STEPS, *emulated_gpu())
    run("run", model("tiny-llama-12-heads"), *flags, env={"EMULATED_GPUS": "4x1GiB", "EMULATED_GPU_LOG": log})
    # Each rank registers the one shared mapping, and allocates no pinned memory of its own.
    pins = [
        (int(size), name) for _, _, event, size, name in events_in(log) if event == "pin" and int(size) > MIB
    ]
    assert len(pins) == 4
    assert all(name == "cudaHostRegister" and 65 * MIB - 65536 <= size <= 65 * MIB for size, name in pins)


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_a_tensor_larger_than_the_ring_loads_in_bounded_memory(model, ranks):
    folder = model(
        "tiny-llama", hidden=256, vocab=262144, layers=1, tokenizer=False
    )  # two tensors of 128 MiB
    with Server(
        folder, "--tp", ranks, "--staging", "16MiB", "--kv-tokens", 64, "--max-num-seqs", 1
    ) as server:
        plan = server.memory()
        peaks = [int(re.search(r"VmHWM:\s+(\d+)", read(pid, "status"))[1]) << 10 for pid in server.pids()]
        # Every process's peak counts the one ring and the shared libraries again.
        assert peaks[0] < 64 * MIB
        assert all(
            peak - rank.total_bytes < 24 * MIB for peak, rank in zip(peaks[1:], plan.ranks, strict=True)
        )
        assert sum(peaks) - ranks * 16 * MIB <= plan.host_bytes + sum(rank.total_bytes for rank in plan.ranks)


def score_and_generate(folder, tokens, *flags, env):
    prompt = ",".join(str(1 + 7 * i % 250) for i in range(tokens))
    options = ("--max-tokens", 4, "--ignore-eos", "--prompt-logprobs", 0, "--logprobs", 1)
    return run_json("run", folder, "--prompt-token-ids", prompt, *options, *flags, env=env)


@pytest.mark.parametrize(
    ("ranks", "pin_limit", "kv_dtype"),
    [slow(1, None, "auto"), (2, None, "int8"), (1, "5MiB", "auto"), slow(1, "0", "fp8")],
)
def test_offload_serves_a_sequence_whose_kv_is_larger_than_the_gpu(model, ranks, pin_limit, kv_dtype):
    folder = model("tiny-llama-head-128", layers=8, kv_heads=2, max_positions=65536)
    flags = (
        *emulated_gpu(),
        "--tp",
        ranks,
        "--kv-cache-dtype",
        kv_dtype,
        "--max-model-len",
        32768,
        *SMALL_STEPS,
    )
    small = {
        "EMULATED_GPUS": f"{ranks}x{128 // ranks if kv_dtype == 'auto' else 96 // ranks}MiB",
        "EMULATED_GPU_PIN_LIMIT": pin_limit,
    }
    refused = run_json("plan", folder, *flags, env=small, status=3)
    assert "--offload auto" in [suggestion["flags"] for suggestion in refused["suggestions"]]
    planned = run_json("plan", folder, *flags, "--offload", "auto", env=small)
    rank = planned["ranks"][0]
    assert rank["kv_bytes"] + rank["offloaded_bytes"] > rank["budget_bytes"]
    assert planned["offload_slowdown"] > 1
    offloaded = score_and_generate(folder, 50, *flags, "--offload", "auto", env=small)
    assert offloaded == score_and_generate(folder, 50, *flags, env={})


@pytest.mark.parametrize(("ranks", "pin_limit"), [(1, None), slow(2, "5MiB")])
def test_offload_serves_weights_that_are_larger_than_the_gpu(model, ranks, pin_limit):
    folder = model("tiny-llama-head-64", layers=12, hidden=128, mlp_width=4096)
    flags = (*emulated_gpu(), "--tp", ranks, "--max-model-len", 256, *SMALL_STEPS)
    small = {"EMULATED_GPUS": f"{ranks}x{32 // ranks}MiB", "EMULATED_GPU_PIN_LIMIT": pin_limit}
    rank = run_json("plan", folder, *flags, env=small, status=3)["ranks"][0]
    assert rank["weights_bytes"] > rank["budget_bytes"]
    offloaded = score_and_generate(folder, 20, *flags, "--offload", "auto", env=small)
    assert offloaded == score_and_generate(folder, 20, *flags, env={"EMULATED_GPU_MULTIPROCESSORS": 1})


def test_a_rank_without_heads_keeps_step_with_one_that_offloads_its_kv(model):
    folder = model("tiny-llama-head-128", layers=8, heads=1, kv_heads=1, max_positions=65536)
    flags = (*emulated_gpu(), "--tp", 2, "--max-model-len", 32768, *SMALL_STEPS)
    small = {"EMULATED_GPUS": "2x96MiB"}
    plan = run_json("plan", folder, *flags, "--offload", "auto", env=small)
    assert sorted(rank["offloaded_bytes"] > 0 for rank in plan["ranks"]) == [False, True]
    offloaded = score_and_generate(folder, 20, *flags, "--offload", "auto", env=small)
    assert offloaded["token_ids"] == score_and_generate(folder, 20, *flags, env={})["token_ids"]


def test_unequal_gpus_get_unequal_shares_and_the_same_answer(model):
    folder = model("tiny-llama-12-heads", max_positions=65536)
    flags = (*emulated_gpu(), *SMALL_STEPS, "--max-model-len", 60000)
    unequal = {"EMULATED_GPUS": "96MiB,40MiB"}
    assert [rank["heads"] for rank in run_json("plan", folder, *flags, env=unequal)["ranks"]] == [9, 3]
    ours = score_and_generate(folder, 20, *flags, env=unequal)["prompt_logprobs"][1:]
    cpus = score_and_generate(folder, 20, env={})["prompt_logprobs"][1:]
    assert [entry["logprob"] for entry in ours] == pytest.approx(
        [entry["logprob"] for entry in cpus], abs=0.3
    )


def test_two_servers_share_a_gpu(model, tmp_path):
    folder = model("tiny-llama-tied", max_positions=1 << 20)
    flags = (folder, *emulated_gpu(), *SMALL_STEPS)
    env = {"EMULATED_GPUS": "1GiB", "EMULATED_GPU_LEDGER": tmp_path / "ledger"}
    with Server(*flags, "--memory", "256MiB", env=env) as first:
        alone = first.memory()
        assert alone.ranks[0].kv_bytes > 128 * MIB
        with Server(*flags, "--memory", "256MiB", env=env) as second:
            assert second.memory() == alone
            greedy = ("--kv-tokens", 2_500_000)
            message = error_of(run("serve", *flags, "--memory", "900MiB", *greedy, env=env, status=3))
            assert re.search(r"needs \S+ MiB .* MiB of the device is free", message)

    with (
        Server(*flags, "--memory", "256MiB", env=env, ready=False) as one,
        Server(*flags, "--memory", "256MiB", env=env, ready=False) as other,
        ThreadPoolExecutor() as pool,
    ):
        one.wait_until_ready()
        other.wait_until_ready()
        assert one.memory() == other.memory() == alone
        answers = pool.map(
            lambda server: server.generate(prompt="hi", max_tokens=3, temperature=0), (one, other)
        )
        assert next(answers) == next(answers)


def test_without_a_budget_a_server_takes_only_what_is_free(model, tmp_path):
    flags = (model("tiny-llama-tied", max_positions=1 << 22), *emulated_gpu(), *SMALL_STEPS)
    env = {"EMULATED_GPUS": "512MiB", "EMULATED_GPU_LEDGER": tmp_path / "ledger"}
    with Server(*flags, "--gpu-memory-utilization", 0.5, env=env), Server(*flags, env=env) as second:
        assert 200 * MIB < second.memory().ranks[0].total_bytes < 290 * MIB
        assert "the context is" in second.stderr
        assert second.generate(prompt="hi", max_tokens=2, ignore_eos=True)[0].finish_reason == "length"
