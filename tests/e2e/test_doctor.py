"""Kernels are held to their references: all by `doctor`, and those in use at a start."""

import re

import pytest
from harness import emulated_gpu, error_of, run, run_json

FAULTY = {"EMULATED_GPU_FAULTS": "wrong-mma"}


@pytest.mark.slow
def test_doctor_checks_each_cpu_rank_and_their_collectives():
    text = run("doctor", "--tp", 2).stdout
    assert len(re.findall(r"rank \d: CPU, .*\n  kernels: all \d{3} checks", text)) == 2
    assert text.endswith("collectives: passed\n")


@pytest.mark.slow  # the kernels' own tests run the same checks
def test_doctor_reaches_the_kernels_of_every_kind(tmp_path):
    log = tmp_path / "gpu.log"
    env = {"EMULATED_GPUS": "1GiB", "EMULATED_GPU_CAPABILITY": "7.5", "EMULATED_GPU_LOG": log}
    (rank,) = run_json("doctor", *emulated_gpu(), env=env)["ranks"]
    assert (rank["capability"], rank["checks_passed"] > 50) == (75, True)
    ran = set(re.findall(r"\tkernel\t\d+\t(.*)", log.read_text()))
    counts = [sum(f"{kind}_kernel" in name for name in ran) for kind in ("attention", "stream", "ring")]
    # Nine strides, three caches and two kinds of span; two tiles; two of each format but fp8 by fp8.
    assert counts == [9 * 3 * 2, 2, 2 * 12]


def test_doctor_names_a_wrong_kernel():
    message = error_of(run("doctor", *emulated_gpu(), env=FAULTY, status=1))
    assert re.search(
        r"a kernel gives wrong results on this Emulated GPU \(\w+/float16/\w+: .* is .*, not ", message
    )


def start(folder, *flags):
    return (
        "run",
        folder,
        "--prompt",
        "a",
        "--max-tokens",
        2,
        *emulated_gpu(),
        "--tp",
        1,
        "--max-num-seqs",
        2,
        *flags,
    )


def test_a_card_that_computes_wrongly_is_refused_by_default(model):
    result = run(*start(model()), env={**FAULTY, "PLIMSOLL_CHECK_KERNELS": None}, status=1)
    assert "a kernel gives wrong results" in error_of(result)
    assert result.stdout == ""
    run(*start(model(), "--no-check-kernels"), env=FAULTY)


@pytest.mark.parametrize(
    ("name", "flags", "checks"),
    [
        ("tiny-llama-head-128", ("--kv-cache-dtype", "int8"), 25),
        ("tiny-qwen3-moe", ("--quantize", "fp8"), 33),
    ],
)
def test_a_start_checks_what_the_model_uses(model, name, flags, checks):
    result = run(*start(model(name), *flags, "--check-kernels", "--log-level", "debug"))
    assert f"kernels passed {checks} checks" in result.stderr
