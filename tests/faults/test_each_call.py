"""Fails the first call that can fail, then the second, and so on until the server is ready. Each must end it
with that cause and no process or leak left, or else do no harm. ./dev test --all fails every call, and not
only the first from each place."""

import itertools
import os
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from gguf import GGMLQuantizationType as Type
from harness import TEST_ALL, Server, emulated_gpu, error_of
from reference import SMALLEST, VALUES

from tools.models.make_gguf import make_gguf, to_type
from tools.models.make_model import make_model
from tools.paths import BUILD
from tools.process import wait_for

SMALL = (
    "--tp",
    2,
    "--max-model-len",
    32,
    "--max-num-seqs",
    1,
    "--max-num-batched-tokens",
    48,
    "--max-restarts",
    0,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_model(SMALLEST, tmp_path_factory.mktemp("faults") / "model")


def start(folder, *flags, **options):
    """The log up to ready or to the end, and the answer or else the exit status and the error."""
    with Server(folder, *SMALL, *flags, ready=False, **options) as server:
        wait_for(lambda: server.returncode is not None or "ready: " in server.stderr, "ready or an end")
        log = server.stderr.partition("ready: ")[0]
        if server.returncode is not None:
            return log, (server.wait(), error_of(server))
        server.wait_until_ready()
        if "injected" not in log and "FAULT_AT" in options["env"]:
            server.kill()  # the fault is still to come
            server.wait()
            return log, None
        (choice,) = server.generate(messages=[{"role": "user", "content": "the"}], max_tokens=2, seed=1)
        return log, choice.text


def in_parallel(attempt, cases):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(attempt, cases))


def judge(verdicts, fewest):
    print(f"{verdicts.count('reported')} faults were reported, and {verdicts.count('harmless')} did no harm")
    if wrong := [verdict for verdict in verdicts if verdict not in ("reported", "harmless", None)]:
        pytest.fail("\n".join(wrong), pytrace=False)
    assert verdicts.count("reported") > fewest


def as_gguf(folder, scratch):
    return make_gguf(folder, scratch / "model.gguf", to_type(Type.F16))


def as_pytorch(folder, scratch):
    copy = shutil.copytree(folder, scratch / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    shutil.copy(VALUES / "saved-by-torch.bin", copy / "pytorch_model.bin")
    return copy


@pytest.mark.parametrize(
    ("program", "convert"),
    [
        ("plimsoll", None),
        ("plimsoll-worker-cpu", None),
        *(pytest.param("plimsoll", convert, marks=pytest.mark.slow) for convert in (as_gguf, as_pytorch)),
    ],
)
def test_the_systems_calls(folder, tmp_path, program, convert):
    folder = convert(folder, tmp_path) if convert else folder
    faulty = {"program": BUILD / "tests" / "faults" / "plimsoll"}
    _, right = start(folder, "--threads", 4, env={}, **faulty)

    def attempt(number):
        env = {"FAULT_PROGRAM": program, "FAULT_AT": number, "FAULT_PLACES": None if TEST_ALL else 1}
        try:
            log, outcome = start(folder, "--threads", 4, env=env, **faulty)
        except Exception as error:
            return f"call {number}: {' '.join(str(error).split())[-600:]}"
        if outcome is None:
            return None
        # Each rank has a fault of its own, at a call that need not be the same, and either may be the first.
        calls, causes = zip(*re.findall(r"injected into (\w+): (.*)", log), strict=True)
        call = " and ".join(calls)
        if isinstance(outcome, str):
            return "harmless" if outcome == right else f"call {number}, {call}: the answer is {outcome!r}"
        status, message = outcome
        named = any(cause in message for cause in causes) or (
            "Cannot allocate memory" in causes and "out of memory" in message
        )
        return (
            "reported" if status in (1, 3) and named else f"call {number}, {call}: status {status}, {message}"
        )

    verdicts = []
    for first in itertools.count(1, 16):
        verdicts += in_parallel(attempt, range(first, first + 16))
        if None in verdicts[-16:]:
            break
    judge(verdicts, 5)


@pytest.mark.unsanitized  # the emulated GPU's worker has AddressSanitizer in any build
def test_the_calls_of_cuda_cublaslt_and_nccl(folder, tmp_path):
    flags = (*emulated_gpu(), "--startup-timeout", 20)
    with Server(folder, *SMALL, *flags, env={"EMULATED_GPU_LOG": tmp_path / "log"}) as server:
        lines = [line.split("\t") for line in (tmp_path / "log").read_text().splitlines()]
        calls = Counter(line[4] for line in lines if line[0] == str(server.pids()[2]) and line[2] == "call")
    _, right = start(folder, *flags, env={})
    cases = [(call, n) for call, total in calls.items() for n in range(1, total + 1) if TEST_ALL or n == 1]

    def attempt(case):
        try:
            _, outcome = start(folder, *flags, env={"EMULATED_GPU_FAULTS": "fail:{}:{}@gpu1".format(*case)})
        except Exception as error:
            return f"{case}: {str(error)[-1500:]}"
        if isinstance(outcome, str):
            return "harmless" if outcome == right else f"{case}: the answer is {outcome!r}"
        named = re.search(r"(^|rank 1: ).*(failed while|out of memory|NCCL's version)", outcome[1])
        return (
            "reported"
            if outcome[0] in (1, 3) and named and "rank 0:" not in outcome[1]
            else f"{case}: {outcome}"
        )

    judge(in_parallel(attempt, cases), 30)
