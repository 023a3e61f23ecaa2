"""A GPU's trials make random weights in every coding, on which the baseline's results are finite."""

import re

import pytest
from harness import emulated_gpu, run
from test_gguf import MIXED, files  # noqa: F401
from test_packed import checkpoints  # noqa: F401


def assert_trials_hold(checkpoint, tmp_path):
    """Dependent launch is entered only if a whole step's results could be compared."""
    limits = ("--max-model-len", 32, "--max-num-seqs", 1, "--max-num-batched-tokens", 2, "--tp", 1)
    env = {"XDG_CACHE_HOME": tmp_path / "cache", "EMULATED_GPU_DURATIONS": "dependent-launch=1"}
    request = ("--prompt-token-ids", "5,6", "--max-tokens", 1, "--gpu-kernels", "auto", "--log-level", "info")
    result = run("run", checkpoint, *emulated_gpu(), *limits, *request, env=env)
    assert "barring" not in result.stderr
    assert re.search("chose its kernels .*dependent-launch", result.stderr)


@pytest.mark.parametrize("name", ["gptq-4-act-order", "fp8-blocks"])
def test_packed_weights(checkpoints, tmp_path, name):  # noqa: F811
    assert_trials_hold(checkpoints(name)[0], tmp_path)


def test_a_gguf_file_of_mixed_types(files, tmp_path):  # noqa: F811
    assert_trials_hold(files(MIXED | {"attn_q": "Q5_1"})[0], tmp_path)
