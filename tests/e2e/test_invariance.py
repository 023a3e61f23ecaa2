"""On the CPU, no family's bits depend on how its rows are put into steps."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, slow

EACH_MECHANISM = (
    *("tiny-qwen3.5-moe", "tiny-nemotron3", "tiny-gemma4-moe", "tiny-gpt-oss", "tiny-glm4.5"),
    *("tiny-minimax-m2", "tiny-mimo-v2", "tiny-ministral3"),
)
OTHERS = ("tiny-qwen3.5", "tiny-qwen3-next", "tiny-qwen2-moe", "tiny-nemotron3-nano", "tiny-gemma4")
PROMPTS = [random.Random(length).choices(range(250), k=length) for length in (1, 2, 17, 64, 65, 150)]


def outcome(server, prompt, max_tokens=20):
    (choice,) = server.generate(
        prompt_token_ids=prompt, max_tokens=max_tokens, temperature=0, logprobs=1, ignore_eos=True
    )
    return [(token, entry.logprob) for token, entry in zip(choice.token_ids, choice.logprobs, strict=True)]


@pytest.mark.parametrize("name", [*EACH_MECHANISM, *map(slow, OTHERS)])
def test_batch_and_chunking_change_no_bit(model, name):
    flags = (
        model(name),
        "--tp",
        2,
        "--max-model-len",
        256,
        "--max-num-seqs",
        4,
        "--no-enable-prefix-caching",
    )
    with Server(*flags, "--max-num-batched-tokens", 256) as whole:
        alone = [outcome(whole, prompt) for prompt in PROMPTS]
        for prompt, output in zip(PROMPTS, alone, strict=True):  # what was decoded is now in the prompt
            assert outcome(whole, prompt + [token for token, _ in output[:-1]], 1) == output[-1:]
    with (
        Server(*flags, "--max-num-batched-tokens", 13) as chunked,
        ThreadPoolExecutor(len(PROMPTS)) as clients,
    ):
        assert list(clients.map(lambda prompt: outcome(chunked, prompt), PROMPTS)) == alone
