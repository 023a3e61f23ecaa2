"""bench/gpu-check keeps to its budget and leaves a report, whatever the programs that it tests may do."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
import reference
from harness import Process, emulated_gpu, output_of, run

from tools.gpu_check import load
from tools.gpu_check.main import share_of
from tools.gpu_check.models import generate
from tools.gpu_check.stages import STAGE_SETS, STAGES, in_order
from tools.paths import BUILD, ROOT
from tools.process import wait_for

PASSES = 'echo "[  PASSED  ] 7 test(s)."'
HANGS = 'echo $$ >"$0.pid"; echo "[ RUN      ] tiny/float16/stuck"; exec sleep 100'


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class Machine:
    """A bundle of shell scripts, and a driver that lists one card. The kernel tests do as they are told on
    small shapes, and pass on large ones."""

    def __init__(self, folder, quick_tests, nvidia_smi='echo "Mock 80GB, 81559, 3, 9.0, 580.1"'):
        self.folder, self.report = folder, folder / "report.md"
        script(folder / "bin/plimsoll", "exit 1")
        script(folder / "bin/plimsoll-worker-cuda", "exit 1")
        script(folder / "libexec/test_kernels_cuda", f'if [ "$2" = quick ]; then {quick_tests}; fi; {PASSES}')
        script(folder / "driver/nvidia-smi", nvidia_smi)
        (folder / "libexec/bundle-origin").write_text("commit 0123456789ab\n")
        (folder / "tmp").mkdir()

    def start(self, *flags):
        env = {"PATH": f"{self.folder}/driver:{os.environ['PATH']}", "TMPDIR": self.folder / "tmp"}
        words = ("kernels", "quick-kernels", "--programs", self.folder, "--report", self.report, *flags)
        return Process(ROOT / "bench/gpu-check", *words, program=Path(sys.executable), env=env)

    def verdicts(self):
        return re.findall(r"^\| ([a-z-]+) \| ([a-z ]+) \|", self.report.read_text(), re.MULTILINE)

    def wait_until_clean(self, program="libexec/test_kernels_cuda"):
        stat = Path(f"/proc/{(self.folder / f'{program}.pid').read_text().strip()}/stat")

        def ended():
            try:
                return stat.read_text().split()[2] == "Z"
            except OSError:
                return True

        wait_for(lambda: ended() and not any((self.folder / "tmp").iterdir()), "the stage to end", 30)


def test_a_report_names_the_card_and_the_commit(tmp_path):
    machine = Machine(tmp_path, "true")
    assert machine.start().wait() == 0
    assert machine.verdicts() == [("quick-kernels", "passed"), ("kernels", "passed")]
    for fact in ("Mock 80GB, 81559 MiB", "capability 9.0", "commit 0123456789ab", "The run is complete"):
        assert fact in machine.report.read_text()


@pytest.mark.parametrize(
    ("misbehaviour", "cause"),
    [
        ("kill -SEGV $$", "the tests died of signal 11"),
        ("kill -KILL $PPID", "the stage died of signal 9"),
        ('echo "[  FAILED  ] tiny/float16/wrong"', "1 failed, starting with tiny/float16/wrong"),
        (HANGS, "it hung"),
    ],
    ids=["crash", "killed stage", "wrong result", "hang"],
)
def test_a_stage_that_goes_wrong_fails_alone(tmp_path, misbehaviour, cause):
    machine = Machine(tmp_path, misbehaviour)
    assert machine.start("--patience", 0.03 if misbehaviour == HANGS else 1).wait() == 1
    assert machine.verdicts() == [("quick-kernels", "failed"), ("kernels", "passed")]
    assert cause in machine.report.read_text()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_run_that_is_killed_leaves_a_report_and_nothing_else(tmp_path, number):
    machine = Machine(tmp_path, HANGS)
    with machine.start() as process:
        wait_for(lambda: machine.report.exists() and "stuck" in machine.report.read_text(), "the stage's log")
        process.send_signal(number)
        assert process.wait() == (130 if number == signal.SIGTERM else -number)
    assert machine.verdicts() == [("quick-kernels", "unfinished"), ("kernels", "not run")]
    machine.wait_until_clean()


@pytest.mark.parametrize("driver", ["true", "exec sleep 100"], ids=["in a stage", "in the driver"])
def test_the_budget_ends_a_run_that_has_shown_nothing(tmp_path, driver):
    machine = Machine(tmp_path, HANGS, driver)
    assert machine.start("--budget", 1.5).wait() == 3
    assert "The budget was too short" in machine.report.read_text()
    assert "passed" not in dict(machine.verdicts()).values()


def test_the_report_gives_the_cause_that_plimsoll_gave(tmp_path):
    machine = Machine(tmp_path, "true")
    script(tmp_path / "bin/plimsoll", "echo 'plimsoll: error: no GPU is visible' >&2; exit 1")
    assert machine.start("reserve").wait() == 1
    assert "- `plimsoll plan` exited with status 1: no GPU is visible" in machine.report.read_text()


def test_a_server_that_does_not_start_leaves_its_log_in_the_report(tmp_path):
    machine = Machine(tmp_path, "true")
    script(tmp_path / "bin/plimsoll", "echo 'plimsoll: error: no GPU is visible' >&2; exit 1")
    assert machine.start("memory").wait() == 1
    assert "- the server exited with status 1 before it was ready" in machine.report.read_text()
    assert machine.report.read_text().count("plimsoll: error: no GPU is visible") == 1


def test_a_server_is_killed_with_its_stage(tmp_path):
    machine = Machine(tmp_path, "true")
    script(tmp_path / "bin/plimsoll", 'echo $$ >"$0.pid"; echo stuck >&2; exec sleep 100')
    with machine.start("memory") as process:
        wait_for(
            lambda: machine.report.exists() and "stuck" in machine.report.read_text(), "the server's log"
        )
        process.send_signal(signal.SIGKILL)
    machine.wait_until_clean("bin/plimsoll")


def test_the_load_finishes_over_http_and_a_refused_request_does_not(serve, model, capfd):
    server = serve(model(), "--grpc-port", "off")
    url = f"http://{server.http_address}/v1/completions"
    bodies = list(load.requests(count=len(load.SAMPLING_OPTIONS), vocab=256, longest=40, most_new=3))
    assert all(load.finishes(url, body) for body in bodies)
    assert not load.finishes(url, {**bodies[0], "top_p": 7})
    assert "a request got status 400" in capfd.readouterr().err


def test_a_bundles_scripts_need_only_the_standard_library(tmp_path):
    bundle = tmp_path / "a bundle"
    output_of("bash", "-ec", 'ROOT=$0; source "$0/scripts/bundle.sh"; carry_python "$1"', ROOT, bundle)
    machine = Machine(bundle, "true")
    bare_python = (sys.executable, "-E", "-S")
    output_of(*bare_python, bundle / "bench/gpu-check", "kernels", "--report", machine.report, cwd=tmp_path)
    assert machine.verdicts() == [("kernels", "passed")]
    assert not list(bundle.rglob("__pycache__"))
    output_of(*bare_python, bundle / "bench/make_model.py", "tiny-llama", "model", cwd=tmp_path)
    assert reference.fingerprint(tmp_path / "model") == reference.load("tiny-llama")["fingerprint"]


def test_missing_programs_are_in_the_report_too(tmp_path):
    machine = Machine(tmp_path, "true")
    (tmp_path / "bin/plimsoll-worker-cuda").unlink()
    assert machine.start().wait() == 2
    assert "plimsoll-worker-cuda is missing" in machine.report.read_text()


def test_no_stage_can_starve_the_next_or_outlast_the_budget():
    cases = [(500, 0.5, 3), (500, 0.75, 3), (500, 0.5, 0), (6, 0.5, 3), (2, 0.5, 3)]
    assert [share_of(*case) for case in cases] == [250, 375, 500, 5, 2]


def test_ranks_share_a_card_only_when_all_else_is_done():
    alone, several = (in_order(STAGES, gpus) for gpus in (1, 8))
    assert alone[-7:-2] == [
        "collectives",
        "two-ranks",
        "split-families",
        "split-constraints",
        "custom-all-reduce",
    ]
    assert several.index("two-ranks") < several.index("kernels")
    assert {*STAGE_SETS["correctness"], *STAGE_SETS["performance"], "sweep"} == set(STAGES)


def on_the_emulator(tmp_path, *args, status=0, **env):
    emulated_gpu()
    report = tmp_path / "report.md"
    words = (ROOT / "bench/gpu-check", "--emulated", "--programs", BUILD, "--report", report, *args)
    run(*words, "--patience", 10, program=Path(sys.executable), env=env, status=status, timeout_s=6000)
    print(report.read_text())
    assert "This ran on the emulated GPU" in report.read_text()
    return report.read_text()


def test_weights_are_generated_in_memory(tmp_path):
    folder = generate("tiny-llama", tmp_path / "model")
    assert os.readlink(os.readlink(folder / "model.safetensors")).startswith("/memfd:")
    assert reference.fingerprint(folder) == reference.load("tiny-llama")["fingerprint"]
    run("verify", folder)


@pytest.mark.slow
def test_an_estimate_below_the_measured_reserve_fails(tmp_path):
    report = on_the_emulator(tmp_path, "reserve", status=1, EMULATED_GPUS="1GiB", EMULATED_GPU_OVERHEAD=1)
    measured, estimated = map(int, re.findall(r"(\d+) MiB as .*, (\d+) MiB estimated", report)[0])
    assert measured > 400 > estimated


@pytest.mark.slow
def test_every_stage_runs_on_the_emulated_gpu(tmp_path):
    report = on_the_emulator(tmp_path, HF_HUB_CACHE=tmp_path)
    skipped = set(re.findall(r"^## (\S+): skipped", report, re.MULTILINE))
    needs_a_card = {"memcheck", "racecheck", "cutlass-experts", "cutlass-attention"}
    assert skipped <= {"smollm2", "attention", "transformers", *needs_a_card}
    assert "The run is complete" in report


@pytest.mark.slow
def test_smollm2s_published_weights_agree_with_transformers_through_the_cuda_worker(tmp_path, real_model):
    folder = real_model(reference.PUBLISHED["smollm2"])
    assert "## smollm2: passed" in on_the_emulator(tmp_path, "smollm2", "--smollm2", folder)
