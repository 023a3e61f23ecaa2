"""A large GPU's default step, where the memory that is free is known only once the ranks have started."""

import pytest
from harness import Server, emulated_gpu, run_json


@pytest.mark.slow
def test_a_large_card_that_others_have_filled_gets_a_smaller_step(model, tmp_path):
    env = {"EMULATED_GPUS": "80GiB", "EMULATED_GPU_LEDGER": tmp_path / "ledger", "EMULATED_GPU_OVERHEAD": 0}
    flags = (*emulated_gpu(), "--tp", 1, "--enforce-eager")
    folder = model(layers=1)
    alone = run_json("plan", folder, *flags, env=env)
    assert (alone["max_num_seqs"], alone["max_num_batched_tokens"]) == (512, 8192)

    wide = model(layers=16, hidden=16, heads=8, kv_heads=8, head_size=256, mlp_width=16)
    small = ("--max-num-seqs", 1, "--max-num-batched-tokens", 16)
    kv_tokens = (80 * 1024 - 256 - 64) * 8  # each takes 128 KiB, and the margin is 256 MiB
    with Server(wide, *flags, *small, "--kv-tokens", kv_tokens, env=env) as neighbour:
        crowded = run_json("plan", folder, *flags, env=env)
        usual = run_json(
            "plan", folder, *flags, "--max-num-seqs", 256, "--max-num-batched-tokens", 2048, env=env
        )
        neighbour.kill()  # the emulator takes longer to free so much than a worker has to stop
        neighbour.wait()
    assert crowded["max_num_batched_tokens"] < 8192
    assert crowded["kv_tokens"] >= usual["kv_tokens"] * 15 // 16
