"""Real ranks, given their masks as late as tests/coordinator/ranks/late_masks.c likes."""

import os
import re
import subprocess

import pytest
from gpu_log import events_in
from harness import DEFAULTS, emulated_gpu, slow

from tools.paths import BUILD
from tools.process import PATIENCE_S

LIMITS = ("--max-model-len", 32, "--max-num-seqs", 6, "--max-num-batched-tokens", 24)


@pytest.fixture
def late_masks(model):
    """Runs the program's tests whose names match, on a vocabulary that neither ranks nor words divide."""

    def run_tests(pattern, *flags, shape=None, **env):
        folder = model(vocab=333, **(shape or {}))
        command = [BUILD / "tests/coordinator/ranks/late_masks", pattern, folder, *LIMITS]
        command += ["--worker-dir", BUILD / "bin", *flags]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PLIMSOLL_")}
        result = subprocess.run(
            list(map(str, command)),
            env={name: str(value) for name, value in {**inherited, **DEFAULTS, **env}.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_S,
            check=False,
        )
        assert result.returncode == 0, result.stdout
        assert re.search(r"PASSED  \] [1-9]", result.stdout), result.stdout
        return result.stdout

    return run_tests


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_cpu_ranks_obey_masks(late_masks, ranks):
    late_masks("the_likeliest*", "--tp", ranks)
    late_masks("ranks_*", "--tp", ranks)


def test_late_masks_neither_count_against_the_ranks_nor_keep_them_busy(late_masks):
    late_masks("waiting_ranks*", "--tp", 1, "--step-timeout", 2)


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [
        (1, ["--dependent-launch"]),
        (2, []),
        slow(1, ["--enforce-eager"]),
        slow(2, ["--enforce-eager", "--dependent-launch"]),
    ],
)
def test_gpus_obey_masks(late_masks, ranks, flags):
    late_masks("the_likeliest*", *emulated_gpu(), "--tp", ranks, *flags)
    late_masks("ranks_*", *emulated_gpu(), "--tp", ranks, *flags)


@pytest.mark.parametrize("ranks", [1, slow(2)])
def test_masks_reach_a_gpu_from_a_ring_that_is_not_pinned(late_masks, ranks):
    log = late_masks("the_likeliest*", *emulated_gpu(), "--tp", ranks, EMULATED_GPU_PIN_LIMIT=0)
    assert "will be slower" in log


def test_the_layers_and_the_head_run_before_the_masks_come(late_masks, tmp_path):
    late_masks("ranks_can_be_ended*", *emulated_gpu(), "--tp", 1, EMULATED_GPU_LOG=tmp_path / "log")
    work = [name for event, _, name in events_in(tmp_path / "log") if event in ("kernel", "product")]
    last_step = " ".join(work).rpartition("embed_kernel")[2]
    assert "pick_kernel" in last_step
    assert "sample_kernel" not in last_step


def test_masks_share_the_second_queue_with_offload(late_masks):
    """The KV of this context is larger than the GPU."""
    shape = {"layers": 6, "heads": 1, "kv_heads": 1, "head_size": 128, "max_positions": 65536}
    flags = (*emulated_gpu(), "--tp", 1, "--max-model-len", 32768, "--offload", "auto")
    late_masks("the_likeliest*", *flags, shape=shape, EMULATED_GPUS="80MiB")
