"""Choosing on the card: candidates are checked, timed and remembered, and one that fails is barred.

The emulated GPU's clock gives each piece of work 10 us, unless EMULATED_GPU_DURATIONS names it.
"""

import re
import signal

import pytest
from cluster.nodes import answer_of, first_host, further_host, kill_rank, wait_until_ready_again
from harness import Server, emulated_gpu, error_of, free_port, run, run_json, slow

from tools.process import wait_for

LIMITS = ("--max-model-len", 64, "--max-num-seqs", 2, "--max-num-batched-tokens", 48)
SHORT = ("--max-model-len", 64, "--max-num-seqs", 2, "--max-num-batched-tokens", 2)
PROMPT = ",".join(map(str, range(5, 45)))
FAST_LIBRARY = "cublasLtMatmul=1,epilogue_kernel=1"
CHOSE, RECALLED = "chose its kernels", "uses the kernels that it chose before"


class Card:
    """Starts plimsoll on the emulated GPU, with a cache folder and a log of its own."""

    def __init__(self, folder, tmp_path):
        self.folder, self.cache, self.log = folder, tmp_path / "cache", tmp_path / "gpu.log"

    def env(self, faults="", durations=FAST_LIBRARY, **more):
        self.log.unlink(missing_ok=True)
        return {
            "XDG_CACHE_HOME": self.cache,
            "PLIMSOLL_GPU_KERNELS": None,
            "EMULATED_GPU_LOG": self.log,
            "EMULATED_GPU_FAULTS": faults,
            "EMULATED_GPU_DURATIONS": durations,
            **more,
        }

    def flags(self, *flags, limits=LIMITS):
        return (self.folder, *emulated_gpu(), *limits, "--tp", 1, "--log-level", "info", *flags)

    def run(self, *flags, status=0, limits=LIMITS, **env):
        request = ("--prompt-token-ids", PROMPT, "--max-tokens", 3, "--ignore-eos", "--temperature", 0)
        return run("run", *self.flags(*flags, limits=limits), *request, env=self.env(**env), status=status)

    def serve(self, *flags, limits=LIMITS, **env):
        return Server(*self.flags(*flags, limits=limits), env=self.env(**env))

    def events(self):
        return [line.split("\t")[2::2] for line in self.log.read_text().splitlines()]

    def count(self, event, part):
        return sum(kind == event and part in name for kind, name in self.events())

    def files(self):
        return sorted((self.cache / "plimsoll/kernels").glob("*"))


@pytest.fixture
def card(model, tmp_path):
    return Card(model(layers=2), tmp_path)


def winners_of(result):
    return set(re.search(rf"(?:{CHOSE} in \S+ s|{RECALLED}): (.*)", result.stderr)[1].split(", "))


def served_events(card, server):
    """The answer to one request, and all that the GPUs did for it."""
    at_ready = len(card.events())
    answer = answer_of(server)
    return answer, card.events()[at_ready:]


def assert_same_answer(ours, theirs):
    assert ours[0] == theirs[0]
    assert ours[1] == pytest.approx(theirs[1], abs=0.1)


# Selection


def test_the_faster_one_serves_with_the_same_plan_and_allocates_nothing(card):
    outcomes = []
    for durations in (FAST_LIBRARY, "cublasLtMatmul=100", "cublasLtMatmul=100"):
        if len(outcomes) < 2:
            card.cache = card.cache / "anew"
        with card.serve(durations=durations) as server:
            answer, events = served_events(card, server)
            plan = [(rank.total_bytes, rank.reserve_bytes) for rank in server.memory().ranks]
        assert not [name for event, name in events if event == "allocate"]
        outcomes.append((any(event == "product" for event, _ in events), answer, plan))
    assert [uses_library for uses_library, *_ in outcomes] == [True, False, False]
    assert_same_answer(outcomes[0][1], outcomes[1][1])
    planned = run_json("plan", *card.flags(), env=card.env())["ranks"]
    assert [plan for *_, plan in outcomes] == [[(r["total_bytes"], r["reserve_bytes"]) for r in planned]] * 3


@pytest.mark.parametrize(("microseconds", "wins"), [(980, False), (960, True)])
def test_a_candidate_must_win_by_3_percent(card, microseconds, wins):
    durations = f"_kernel=1000,epilogue_kernel=0,cublasLtMatmul={microseconds}"
    assert ("cublaslt" in winners_of(card.run(durations=durations))) == wins


@pytest.mark.parametrize("algorithm", [0, 1])
def test_the_faster_of_cublaslts_algorithms_serves(card, algorithm):
    durations = f"epilogue_kernel=1,cublasLt-algorithm-{algorithm}=1"
    card.run(durations=durations)
    # A fault that does nothing to a product but leave a line shows each use of the other algorithm.
    with card.serve(durations=durations, faults=f"fail:cublasLt-algorithm-{1 - algorithm}:1+") as server:
        _, events = served_events(card, server)
    assert ["product", "cublasLtMatmul"] in events
    assert card.count("fault", "algorithm") > 0
    assert not [name for event, name in events if event == "fault"]


@pytest.mark.parametrize(
    ("durations", "wins"), [("dependent-launch=9", True), ("dependent-launch=10", False)]
)
def test_dependent_launch_is_on_where_whole_steps_gain(card, durations, wins):
    assert ("dependent-launch" in winners_of(card.run(limits=SHORT, durations=durations))) == wins


def test_trials_give_each_span_a_recurrent_state_of_its_own(model, tmp_path):
    card = Card(model("tiny-qwen3.5", layers=2, recurrent_heads=1, recurrent_groups=1), tmp_path)
    limits = ("--max-model-len", 64, "--max-num-seqs", 4, "--max-num-batched-tokens", 17)
    result = card.run("--gpu-kernels", "auto,no-streamed,no-cublaslt", limits=limits)
    assert card.count("kernel", "compare_kernel") > 0 and "barring" not in result.stderr


def test_unscaled_attention_does_not_magnify_a_candidates_rounding(model, tmp_path):
    """Gemma 4's scale is 1. The slab and the ring round quantised weights differently, and both rightly."""
    card = Card(model("tiny-gemma4", layers=2, heads=1, kv_heads=1, head_size=64), tmp_path)
    limits = ("--max-model-len", 160, "--max-num-seqs", 1, "--max-num-batched-tokens", 136)
    kernels = ("--gpu-kernels", "auto,no-streamed,no-cublaslt,no-dependent-launch")
    result = card.run("--quantize", "int4", "--kv-cache-dtype", "fp8", *kernels, limits=limits)
    assert card.count("kernel", "compare_kernel") > 0 and "barring" not in result.stderr


def test_ranks_agree_on_a_collective_though_their_clocks_do_not(card):
    durations = (
        "ncclAllReduce=100@gpu0,peer_norm_kernel=50@gpu0,ncclAllReduce=5@gpu1,peer_norm_kernel=60@gpu1"
    )
    flags = ("--tp", 2, "--gpu-kernels", "auto,no-symmetric-windows")
    assert "custom-all-reduce" not in winners_of(card.run(*flags, limits=SHORT, durations=durations))
    card.cache = card.cache / "anew"
    assert "custom-all-reduce" in winners_of(card.run(*flags, limits=SHORT, durations="ncclAllReduce=100"))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("tiny-qwen3-moe", ()),
        ("tiny-llama", ("--quantize", "fp8", "--kv-cache-dtype", "fp8")),
        slow("tiny-llama", ("--quantize", "int4", "--max-model-len", 256, "--max-num-batched-tokens", 256)),
        slow("tiny-qwen3.5", ()),
        slow("tiny-nemotron3", ("--quantize", "fp8", "--tp", 2)),
        slow("tiny-gemma3", ("--kv-cache-dtype", "int8")),
        slow("tiny-phi2", ("--enforce-eager",)),
        slow("tiny-gpt2", ("--tp", 2)),
        slow("tiny-llama-head-24", ("--tp", 3, "--max-model-len", 160, "--max-num-batched-tokens", 160)),
        slow("tiny-xverse-moe", ("--quantize", "fp8", "--tp", 2)),
    ],
)
def test_no_sound_candidate_is_barred(model, tmp_path, name, flags):
    result = Card(model(name), tmp_path).run(*flags, "--log-level", "debug", EMULATED_GPUS="3x1GiB")
    assert CHOSE in result.stderr
    assert not re.search("barring|no candidate is tried", result.stderr)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("tiny-llama", ("--quantize", "int4", "--gpu-kernels", "decoded-slab", "--max-num-seqs", 256)),
        ("tiny-qwen3-moe", ("--quantize", "fp8", "--gpu-kernels", "likeliest")),
        ("tiny-llama", ("--max-num-seqs", 48, "--max-num-batched-tokens", 48)),
    ],
)
def test_the_real_graphs_take_no_more_memory_than_was_measured(model, tmp_path, name, flags):
    card = Card(model(name), tmp_path)
    limits = ("--max-model-len", 64, "--max-num-seqs", 64, "--max-num-batched-tokens", 256)
    with card.serve(*flags, limits=limits, EMULATED_GPUS="4GiB", EMULATED_GPU_OVERHEAD=1):
        lines = [line.split("\t")[2:] for line in card.log.read_text().splitlines()]
    hidden, measured, has_graphs = 0, None, False
    for event, size, what in lines:
        if event in ("allocate", "free") and what != "cudaMalloc":
            hidden += int(size) if event == "allocate" else -int(size)
        has_graphs |= what == "graph"
        if what == "cudaMemGetInfo" and has_graphs and measured is None:
            measured = hidden
    assert hidden <= measured


# Bars

FAILURES = [
    ("skew:cublasLtMatmul:1+", r"cublaslt, which gave wrong results: .* is \d+\.\d% off"),
    ("corrupt:cublasLt-algorithm-1:1+", r"cublaslt, which gave wrong results: .*near row \d+"),
    ("skip:cublasLtMatmul:1+", "cublaslt, which gave wrong results: .*is not finite"),
    ("break:cublasLtMatmul:1+", "cublaslt.*, which crashed"),
    ("stall:cublasLtMatmul:1+", "cublaslt.*, which hung"),
]


@pytest.fixture
def baseline_answer(card):
    def answer(*flags, limits=LIMITS):
        with card.serve(*flags, "--gpu-kernels", "baseline", limits=limits) as server:
            return answer_of(server)

    return answer


@pytest.mark.parametrize(("fault", "verdict"), FAILURES)
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_server_starts_without_a_candidate_that_fails(card, baseline_answer, fault, verdict, ranks):
    flags = ("--tp", ranks, "--startup-timeout", 30, "--gpu-kernels", "auto,no-custom-all-reduce")
    with card.serve(*flags, "--max-restarts", 0, faults=f"{fault}@gpu{ranks - 1}") as server:
        answer, events = served_events(card, server)
        assert len(re.findall("barring", server.stderr)) == 1
        assert re.search(f"warning: rank {ranks - 1}: barring {verdict}", server.stderr)
    assert not [name for event, name in events if event == "product"]
    assert_same_answer(answer, baseline_answer("--tp", ranks))


@pytest.mark.parametrize(
    ("fault", "verdict"), [("skip", "gave wrong results"), ("break", "crashed"), slow("stall", "hung")]
)
def test_a_failure_in_a_whole_step_bars_dependent_launch(card, fault, verdict):
    result = card.run(limits=SHORT, faults=f"{fault}:dependent-launch:1+", durations="dependent-launch=1")
    assert f"barring dependent-launch, which {verdict}" in result.stderr
    assert result.stdout == card.run("--gpu-kernels", "baseline", limits=SHORT).stdout


def test_an_all_reduce_that_loses_writes_is_barred(card):
    flags = ("--tp", 2, "--startup-timeout", 40)
    result = card.run(
        *flags, limits=SHORT, faults="skip:peer_norm_kernel:3+@gpu1", durations="ncclAllReduce=100"
    )
    assert "barring custom-all-reduce" in result.stderr
    assert result.stdout == card.run(*flags, "--gpu-kernels", "baseline", limits=SHORT).stdout


def test_a_bar_lasts_until_its_file_is_deleted(card):
    card.run(faults="break:cublasLtMatmul:1+")
    again = card.run()
    assert ["call", "cublasLtMatmul"] not in card.events()
    (path,) = set(
        re.findall(r"is barred, since it crashed at an earlier start; .* delete (\S+)", again.stderr)
    )
    (file,) = card.files()
    assert path == str(file)
    file.unlink()
    assert "cublaslt" in winners_of(card.run())


def test_a_fault_of_the_baseline_bars_nothing(card):
    result = card.run(limits=SHORT, faults="break:norm_kernel:1", status=1)
    assert "barring" not in result.stderr
    assert not card.files()


def test_a_worker_that_is_killed_bars_nothing(card):
    flags = card.flags("--startup-timeout", 600)
    with Server(*flags, env=card.env(faults="stall:cublasLtMatmul:1"), ready=False) as server:
        wait_for(lambda: (card.log.exists() and card.count("fault", "cublasLtMatmul")) or None, "the stall")
        kill_rank(server, 0, signal.SIGKILL)
        server.wait_for_log("restart 1 of .*died of signal 9")
        assert "barring" not in server.stderr
        server.kill()
        server.wait()


def test_the_checks_at_start_leave_a_broken_candidate_to_its_trial(card):
    result = card.run("--check-kernels", faults="skew:cublasLtMatmul:1+")
    assert "barring cublaslt" in result.stderr


def test_bench_runs_without_a_candidate_that_crashes(card):
    sizes = (
        "--prompt-tokens",
        40,
        "--decode-tokens",
        2,
        "--context-tokens",
        8,
        "--streams",
        1,
        "--rounds",
        1,
    )
    result = run("bench", *card.flags(), *sizes, env=card.env(faults="break:cublasLtMatmul:1+"))
    assert "barring cublaslt" in result.stderr


def test_another_hosts_bar_and_choices_outlive_its_workers(card, baseline_answer):
    port = free_port()
    nowhere = {"XDG_CACHE_HOME": None, "HOME": None}
    with (
        first_host(card.folder, port, *LIMITS, env=card.env(**nowhere)) as server,
        further_host(port, env=card.env(faults="break:cublasLtMatmul:1+", **nowhere)) as follower,
    ):
        server.wait_until_ready()
        assert re.search(r"host 1.*: rank 1: barring cublaslt.*, which crashed", server.stderr)
        answer = answer_of(server)
        kill_rank(follower, 0, signal.SIGKILL)
        wait_until_ready_again(server, 2)
        assert answer_of(server) == answer
        assert [server.stderr.count(text) for text in ("barring", CHOSE, RECALLED)] == [1, 1, 1]
    assert_same_answer(answer, baseline_answer("--tp", 2))


# The cache


def test_the_second_start_times_nothing(card):
    first = card.run()
    assert card.count("call", "cudaEventElapsedTime") > 0
    second = card.run(durations="cublasLtMatmul=100")
    assert RECALLED in second.stderr
    assert card.count("call", "cudaEventElapsedTime") == card.count("kernel", "compare_kernel") == 0
    assert (winners_of(second), second.stdout) == (winners_of(first), first.stdout)


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        (("--max-num-seqs", 1), {}),
        (("--quantize", "int8"), {}),
        (("--no-dependent-launch",), {}),
        ((), {"EMULATED_GPU_CAPABILITY": "8.9"}),
        ((), {"PLIMSOLL_GPU_TUNING": "attention_fill=50"}),
    ],
)
def test_another_card_or_shape_is_tried_anew(card, flags, env):
    card.run(limits=SHORT)
    assert CHOSE in card.run(*flags, limits=SHORT, **env).stderr
    assert len(card.files()) == 2
    assert RECALLED in card.run(limits=SHORT).stderr


def test_a_damaged_or_foreign_file_is_made_anew(card):
    card.run("--max-num-seqs", 1, limits=SHORT)
    (other,) = card.files()
    card.run(limits=SHORT)
    (file,) = set(card.files()) - {other}
    whole = file.read_bytes()
    flipped = whole[:-1] + bytes([whole[-1] ^ 1])
    for damaged in (b"", whole[:-4], whole + b"\0", flipped, other.read_bytes()):
        file.write_bytes(damaged)
        assert CHOSE in card.run(limits=SHORT).stderr
    assert RECALLED in card.run(limits=SHORT).stderr
    assert set(card.files()) == {file, other}


def test_ranks_choose_again_unless_all_remember_one_trial(card):
    flags = ("--tp", 2, "--gpu-kernels", "auto,no-custom-all-reduce")
    card.run(*flags, limits=SHORT)
    file = card.files()[0]
    earlier = file.read_bytes()
    file.unlink()
    assert CHOSE in card.run(*flags, limits=SHORT).stderr
    assert RECALLED in card.run(*flags, limits=SHORT).stderr
    file.write_bytes(earlier)
    assert CHOSE in card.run(*flags, limits=SHORT).stderr


def test_without_a_folder_to_write_in_a_restart_still_reuses_the_choices(card):
    card.cache.write_text("a file, where a folder should be")
    with card.serve(limits=SHORT) as server:
        assert re.search("warning: .*will try its kernels again.*set XDG_CACHE_HOME", server.stderr)
        kill_rank(server, 0, signal.SIGKILL)
        wait_until_ready_again(server, 2)
        assert [server.stderr.count(text) for text in (CHOSE, RECALLED)] == [1, 1]


# The flags


def test_the_baseline_runs_no_candidate_and_keeps_no_file(card):
    candidates = ("cublasLtMatmul", "stream_kernel", "peer_norm_kernel", "dependent-launch")
    faults = ",".join(f"break:{name}:1+" for name in candidates)
    card.run("--gpu-kernels", "baseline", "--tp", 2, faults=faults)
    assert card.count("fault", "") == card.count("call", "cudaEventElapsedTime") == 0
    assert not card.cache.exists()


def test_a_name_forces_a_slow_candidate_and_no_name_forbids_a_fast_one(card):
    assert "cublaslt" in winners_of(
        card.run("--gpu-kernels", "auto,cublaslt", durations="cublasLtMatmul=100")
    )
    assert "cublaslt" not in winners_of(card.run("--gpu-kernels", "no-cublaslt"))


@pytest.mark.parametrize("kernels", ["cublaslt", "auto,cublaslt"])
def test_a_named_candidate_that_is_wrong_ends_the_start(card, kernels):
    flags = ("--gpu-kernels", kernels, "--check-kernels")
    result = card.run(*flags, faults="skew:cublasLtMatmul:1+", status=1)
    found = re.search(r"cublaslt gives wrong results on this GPU .* is (\S+)% off", error_of(result))
    # The first product must show it. A gated one doubles the error, which even a loose bound would catch.
    assert float(found[1]) == pytest.approx(8, abs=1)


@pytest.mark.parametrize(
    ("kernels", "complaint"),
    [
        (
            "cublas",
            "--gpu-kernels has 'cublas'; give auto, baseline or likeliest, or NAME or no-NAME for any of",
        ),
        ("auto,", "--gpu-kernels has ''"),
        ("auto,baseline", "has both auto and baseline"),
        ("streamed,no-streamed", "both asks for streamed and refuses it"),
        ("cutlass-experts,cublaslt", "cannot use cutlass-experts, which no operation of this model can take"),
        ("custom-all-reduce", "cannot use custom-all-reduce"),
    ],
)
def test_a_list_that_cannot_be_honoured_is_refused(card, kernels, complaint):
    assert complaint in error_of(card.run("--gpu-kernels", kernels, status=2))


def test_a_name_is_refused_on_the_cpu(card):
    assert "is for GPUs" in error_of(run("plan", card.folder, "--gpu-kernels", "cublaslt", status=2))
    run("plan", card.folder, "--gpu-kernels", "baseline")


def test_doctor_prints_the_table_and_the_bars(card):
    command = ("doctor", *card.flags())
    env = {"faults": "break:dependent-launch:1+", "EMULATED_GPU_CAPABILITY": "9.0"}
    text = run(*command, env=card.env(**env), timeout_s=600).stdout
    assert re.search(r"operation +rows +chosen +share of the baseline's time", text)
    assert re.search(r" 47 +cublaslt +[12]0%", text)
    assert "barred: dependent-launch, which crashed" in text

    (rank,) = run_json(*command, env=card.env(**env), timeout_s=600)["ranks"]
    assert rank["barred"] == [{"name": "dependent-launch", "reason": "crashed"}]
    products = [choice for choice in rank["choices"] if choice["rows"] == 47]
    assert len(products) >= 4
    for choice in products:
        assert (choice["operation"], choice["weights"], choice["chosen"]) == ("product", "16-bit", "cublaslt")
        assert choice["microseconds"]["cublaslt"] < choice["microseconds"]["baseline"]
    assert RECALLED in card.run().stderr
