"""The worked examples of docs/memory.md, scaled down with their emulated GPUs, and run."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, emulated_gpu

MIB = 1 << 20


def random_prompt(seed, tokens, vocab=250):
    return random.Random(seed).choices(range(vocab), k=tokens)


def test_a_prompt_is_scored_on_a_gpu_that_could_not_hold_its_logits(model):
    vocab, tokens, gpu_bytes = 32000, 320, 32 * MIB
    assert 4 * vocab * tokens > gpu_bytes
    folder = model("tiny-llama-tied", layers=1, hidden=32, vocab=vocab)
    request = {"prompt_token_ids": random_prompt(1, tokens, vocab), "max_tokens": 0, "prompt_logprobs": 20}
    with Server(folder, *emulated_gpu(), env={"EMULATED_GPUS": gpu_bytes}) as gpu, Server(folder) as cpu:
        ours, expected = (server.generate(**request)[0].prompt_logprobs[1:] for server in (gpu, cpu))
    assert [len(entry.top_logprobs) for entry in ours] == [20] * (tokens - 1)
    assert [entry.logprob for entry in ours] == pytest.approx([e.logprob for e in expected], abs=0.05)


@pytest.mark.parametrize("batch", [24, 32])
def test_two_v100s_start_at_any_batch_and_finish_more_than_their_cache_holds(model, batch):
    folder = model("tiny-llama-tied", layers=1, kv_heads=4)
    flags = ("--max-num-seqs", batch, "--max-model-len", 64, "--kv-tokens", 24 * 32)
    env = {"EMULATED_GPUS": "2x32MiB", "EMULATED_GPU_CAPABILITY": "7.0", "EMULATED_GPU_CODE": 75}
    with Server(folder, *emulated_gpu(), *flags, env=env) as server, ThreadPoolExecutor(batch) as clients:
        answers = clients.map(
            lambda seed: server.generate(
                prompt_token_ids=random_prompt(seed, 30), max_tokens=6, ignore_eos=True
            ),
            range(batch),
        )
        assert [len(choice.token_ids) for (choice,) in answers] == [6] * batch
        server.wait_until_idle()
