"""The engine over real ranks on the CPU, where a request's output must not depend on its company."""

from __future__ import annotations

import collections
import contextlib
import os
import random
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from harness import Server
from web import begin

from tools.grpc_client import join_replies, pb, pb_grpc
from tools.models.recipes import END_ID, TOKENIZER_VOCAB
from tools.process import PATIENCE_S, wait_for

CONTEXT = 1024
SMALL = (
    "--max-model-len",
    CONTEXT,
    "--kv-tokens",
    CONTEXT,
    "--max-num-seqs",
    4,
    "--max-num-batched-tokens",
    64,
)
QUEUE = 6
ENDLESS = {"max_tokens": 1000, "ignore_eos": True, "logprobs": 20, "temperature": 0}


def tokens(count, seed=0, vocab=TOKENIZER_VOCAB):
    return random.Random(seed).choices(range(vocab), k=count)


def bits(choices):
    """Everything in the answers but how much of the prompt was cached."""
    for choice in choices:
        choice.usage.ClearField("cached_tokens")
    return [choice.SerializeToString() for choice in choices]


def together(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda fields: server.generate(**fields), requests))


def refusal(server, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        server.generate(**fields)
    return caught.value.code(), caught.value.details()


def stalled_call(server, **fields):
    """A call on a connection with a small window, so that not reading soon stops the server's writes."""
    channel = server.connect(("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024))
    return pb_grpc.InferenceStub(channel).Generate(pb.GenerateRequest(**fields), timeout=PATIENCE_S)


@pytest.fixture(scope="module")
def shared_server(model):
    with Server(model("tiny-llama"), "--tp", 2, *SMALL, "--max-queued-requests", QUEUE) as server:
        yield server


@pytest.fixture
def server(shared_server):
    yield shared_server
    shared_server.wait_until_idle()


def mixed_requests():
    samplings = [
        {"temperature": 0},
        {"temperature": 0.9, "top_p": 0.8, "prompt_logprobs": 3},
        {"top_k": 30, "min_p": 0.01, "repetition_penalty": 1.3, "n": 2},
        {"presence_penalty": 1, "frequency_penalty": 0.5, "logit_bias": {70: 4}},
    ]
    lengths = [1, 15, 16, 17, 33, 64, 100, 129, 150, 90, 48, 7]
    common = {"max_tokens": 100, "ignore_eos": True, "logprobs": 2}
    return [
        {"prompt_token_ids": tokens(length, seed=i % 3), "seed": i, **samplings[i % 4], **common}
        for i, length in enumerate(lengths)
    ]


@pytest.mark.parametrize(
    ("preset", "flags"),
    [
        ("tiny-llama", ("--tp", 1)),
        ("tiny-llama", ("--tp", 2, "--kv-cache-dtype", "int8")),
        ("tiny-llama", ("--tp", 2, "--kv-cache-dtype", "fp8")),
        ("tiny-gpt2", ("--tp", 2)),
    ],
)
def test_output_is_bit_equal_alone_and_under_batching_chunking_preemption_and_reuse(
    serve, model, preset, flags
):
    requests = mixed_requests()
    common = (model(preset), *flags, "--max-model-len", 256)
    roomy = serve(*common, "--kv-tokens", 1024, "--max-num-batched-tokens", 256, "--no-enable-prefix-caching")
    alone = [bits(roomy.generate(**fields)) for fields in requests]
    calm = roomy.memory().statistics
    assert (calm.preemptions, calm.cached_tokens) == (0, 0)

    tight = serve(*common, "--kv-tokens", 320, "--max-num-seqs", 6, "--max-num-batched-tokens", 23)
    assert [bits(choices) for choices in together(tight, requests)] == alone
    assert bits(tight.generate(**requests[8])) == alone[8]
    again = tight.generate(**requests[8])
    assert again[0].usage.cached_tokens == 144
    assert bits(again) == alone[8]
    assert tight.memory().statistics.preemptions > 0
    tight.wait_until_idle()


def test_every_kind_of_request_is_bit_equal_over_the_death_of_a_rank(serve, model):
    server = serve(model("tiny-llama"), "--tp", 2, *SMALL)
    requests = [{**fields, "max_tokens": 250, "logprobs": 20} for fields in mixed_requests()[4:]]
    contest = {**requests[2], "best_of": 3, "max_tokens": 40, "prompt_logprobs": 2}
    calm = [bits(server.generate(**fields)) for fields in [*requests, contest]]
    before = server.memory().statistics.generated_tokens

    streams = [stalled_call(server, **fields) for fields in requests]
    firsts = [next(stream) for stream in streams]
    worker = server.pids()[-1]
    os.kill(worker, signal.SIGSTOP)
    late = server.stream(**contest)
    wait_for(
        lambda: server.memory().statistics.open_requests == len(requests) + 1, "every request to be open"
    )
    assert server.memory().statistics.generated_tokens - before < 250 * len(requests)
    os.kill(worker, signal.SIGKILL)

    answers = [join_replies([first, *stream]) for first, stream in zip(firsts, streams, strict=True)]
    assert [bits(choices) for choices in [*answers, join_replies(late)]] == calm
    assert "restart 1 of" in server.stderr


@contextlib.contextmanager
def many_descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.mark.parametrize(
    ("count", "fields"),
    [(1024, {}), (256, {"logprobs": True, "top_logprobs": 20})],
    ids=["plain", "logprobs"],
)
def test_chats_with_no_max_tokens_on_a_long_context_are_all_accepted_and_answered(
    serve, model, count, fields
):
    server = serve(
        model("tiny-llama", max_positions=1 << 17), "--max-model-len", 1 << 17, "--kv-tokens", 1 << 17
    )
    chat = {"messages": [{"role": "user", "content": "Hello"}], "logit_bias": {END_ID: 100}, **fields}
    worker = server.pids()[-1]
    with many_descriptors(), contextlib.ExitStack() as stack:
        os.kill(worker, signal.SIGSTOP)
        try:
            connections = [
                stack.enter_context(
                    contextlib.closing(begin(server.http_address, "/v1/chat/completions", chat))
                )
                for _ in range(count)
            ]
            wait_for(lambda: server.memory().statistics.open_requests == count, "every chat to be accepted")
        finally:
            os.kill(worker, signal.SIGCONT)
        assert [connection.getresponse().status for connection in connections] == [200] * count


def test_an_answer_that_outgrows_its_room_again_and_again_is_what_its_tokens_would_score(serve, model):
    server = serve(
        model("tiny-gemma3", max_positions=2048), "--max-model-len", 2048, "--max-num-batched-tokens", 64
    )
    prompt = tokens(20)
    (made,) = server.generate(
        prompt_token_ids=prompt, max_tokens=1500, ignore_eos=True, logprobs=1, best_of=2, seed=1
    )
    (scored,) = server.generate(prompt_token_ids=[*prompt, *made.token_ids], max_tokens=0, prompt_logprobs=1)
    assert [entry.logprob for entry in made.logprobs] == pytest.approx(
        [entry.logprob for entry in scored.prompt_logprobs[20:]], abs=1e-5
    )


def test_generated_tokens_score_the_same_as_a_prompt(server):
    prompt = tokens(20)
    (made,) = server.generate(prompt_token_ids=prompt, max_tokens=60, ignore_eos=True, logprobs=5, seed=1)
    (scored,) = server.generate(prompt_token_ids=[*prompt, *made.token_ids], max_tokens=0, prompt_logprobs=5)
    for generated, score in zip(made.logprobs, scored.prompt_logprobs[20:], strict=True):
        assert (generated.token_id, generated.rank) == (score.token_id, score.rank)
        assert generated.logprob == pytest.approx(score.logprob, abs=1e-5)  # the sums differ in order
        assert [top.token_id for top in generated.top_logprobs] == [
            top.token_id for top in score.top_logprobs
        ]


def resident_bytes(server, measure="Pss"):
    total = 0
    for pid in server.pids():
        with open(f"/proc/{pid}/smaps_rollup") as file:
            total += sum(1024 * int(line.split()[1]) for line in file if line.startswith(f"{measure}:"))
    return total


def test_a_conversation_grows_to_the_limit_three_times_in_the_same_memory(serve, model):
    server = serve(model("tiny-llama"), "--tp", 2, *SMALL, "--kv-cache-dtype", "int8")
    resident = []
    for round_number in range(3):
        history = []
        while len(history) < CONTEXT:
            earlier = len(history)
            history += tokens(48, seed=round_number * CONTEXT + earlier)
            (choice,) = server.generate(prompt_token_ids=history, max_tokens=16, ignore_eos=True)
            assert choice.usage.cached_tokens == max(earlier - 16, 0)  # the last token has no KV yet
            history += choice.token_ids
            # PSS would move whenever another test's server, which shares our libraries, starts or ends.
            resident.append(resident_bytes(server, "Rss"))
    assert max(resident) - resident[0] < 2 << 20


def test_four_long_prompts_are_scored_at_once_over_a_large_vocabulary_in_the_planned_memory(serve, model):
    folder = model("tiny-llama-tied", vocab=150000, hidden=16, layers=1)
    flags = (folder, "--tp", 2, "--max-model-len", 1104, "--kv-tokens", 4 * 1104, "--max-num-seqs", 4)
    flags += ("--max-num-batched-tokens", 1024)
    with Server(*flags) as probe:
        budgets = [rank.total_bytes + rank.reserve_bytes for rank in probe.memory().ranks]
    server = serve(*flags, "--memory", ",".join(map(str, budgets)))
    plan = server.memory()
    assert [rank.total_bytes + rank.reserve_bytes for rank in plan.ranks] == budgets

    prompts = [tokens(1100, seed, vocab=150000) for seed in range(4)]
    answers = together(
        server, [{"prompt_token_ids": p, "max_tokens": 1, "prompt_logprobs": 20} for p in prompts]
    )
    for prompt, (choice,) in zip(prompts, answers, strict=True):
        first, *rest = choice.prompt_logprobs
        assert [entry.token_id for entry in choice.prompt_logprobs] == prompt
        assert not first.HasField("logprob") and not first.top_logprobs
        assert all(len(e.top_logprobs) == 20 and e.logprob <= e.top_logprobs[0].logprob < 0 for e in rest)
    assert resident_bytes(server) <= plan.host_bytes + sum(rank.total_bytes for rank in plan.ranks)


@pytest.mark.parametrize("prompt", [[1, 5, 6], [7], tokens(100, seed=21)], ids=len)
def test_scoring_without_generating_gives_the_same_when_the_prompt_is_cached(server, prompt):
    fields = {"prompt_token_ids": prompt, "max_tokens": 0, "prompt_logprobs": 1, "logprobs": 1}
    (first,) = server.generate(**fields)
    assert [entry.HasField("logprob") for entry in first.prompt_logprobs] == [False] + [True] * (
        len(prompt) - 1
    )
    assert (first.text, list(first.token_ids), first.usage.completion_tokens) == ("", [], 0)
    assert first.finish_reason == "length"
    assert bits(server.generate(**fields)) == bits([first])


def test_a_stalled_reader_stalls_only_itself_and_loses_nothing(server):
    fields = {"prompt_token_ids": tokens(10, seed=30), **ENDLESS}
    before = server.memory().statistics.generated_tokens
    stalled = stalled_call(server, **fields)
    first = next(stalled)

    expected = server.generate(**fields)  # it needs every page
    server.generate(prompt_token_ids=tokens(10, seed=31), **ENDLESS)
    assert server.memory().statistics.generated_tokens - before < 2000 + 500
    assert bits(join_replies([first, *stalled])) == bits(expected)


def test_a_full_queue_refuses_at_once_and_takes_requests_again_after_a_cancellation(server):
    calls = [stalled_call(server, prompt_token_ids=[i], **ENDLESS) for i in range(QUEUE)]
    wait_for(lambda: server.memory().statistics.open_requests == QUEUE, "the queue to fill")
    code, details = refusal(server, prompt="Hello", max_tokens=1)
    assert code == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "--max-queued-requests" in details

    calls[0].cancel()
    wait_for(lambda: server.memory().statistics.open_requests < QUEUE, "the cancellation")
    assert len(server.generate(prompt="Hello", max_tokens=1)[0].token_ids) == 1
    for call in calls:
        call.cancel()


def test_a_request_that_can_never_fit_is_told_the_flag_that_admits_it(server, serve, model):
    fields = {"prompt_token_ids": tokens(1020), "max_tokens": 10, "ignore_eos": True}
    code, details = refusal(server, **fields)
    assert code == grpc.StatusCode.INVALID_ARGUMENT
    assert "requested 1030 tokens" in details and f"length is {CONTEXT}" in details
    flags = details[details.index("--max-model-len") :].split()
    (choice,) = serve(model("tiny-llama"), *SMALL, *flags).generate(**fields)
    assert len(choice.token_ids) == 10


def test_a_batch_larger_than_the_queue_and_the_cache_completes_in_order(server):
    prompts = [tokens(1 + i % 50, seed=i) for i in range(200)]
    options = {"max_tokens": 4, "seed": 3, "logprobs": 0, "n": 2}
    choices = server.generate(prompts=[{"prompt_token_ids": p} for p in prompts], **options)
    assert [choice.usage.prompt_tokens for choice in choices[::2]] == [len(p) for p in prompts]
    for i in (0, 77, 199):
        alone = server.generate(prompt_token_ids=prompts[i], **options)
        assert [c.logprobs for c in alone] == [c.logprobs for c in choices[2 * i : 2 * i + 2]]


def test_choices_share_their_prompt_and_best_of_keeps_the_likeliest(server):
    fields = {"prompt_token_ids": tokens(900, seed=40), "max_tokens": 12, "seed": 5, "logprobs": 0}
    before = server.memory().statistics
    drawn = server.generate(**fields, n=4, ignore_eos=True)
    after = server.memory().statistics
    assert after.steps - before.steps <= 900 // 64 + 2 + 12  # side by side, though two copies would not fit
    assert len({tuple(choice.token_ids) for choice in drawn}) == 4

    drawn.sort(key=lambda choice: -sum(entry.logprob for entry in choice.logprobs))
    best = server.generate(**fields, n=2, best_of=4, ignore_eos=True)
    assert [choice.logprobs for choice in best] == [choice.logprobs for choice in drawn[:2]]


def test_presence_frequency_and_bias_choose_what_the_raw_logprobs_predict(server):
    bias = dict.fromkeys(range(65, 75), 30.0) | {65: 31.5}
    prompt = [65, 66, *tokens(30, seed=50)]
    options = {"presence_penalty": 0.7, "frequency_penalty": 0.4, "logit_bias": bias}
    (choice,) = server.generate(prompt_token_ids=prompt, max_tokens=30, temperature=0, **options)
    output = list(choice.token_ids)
    for i, chosen in enumerate(output):
        candidates = [{"prompt_token_ids": [*prompt, *output[:i], token]} for token in bias]
        scored = server.generate(prompts=candidates, max_tokens=0, prompt_logprobs=0)
        counts = collections.Counter(output[:i])
        values = {
            token: s.prompt_logprobs[-1].logprob
            + bias[token]
            - 0.7 * (counts[token] > 0)
            - 0.4 * counts[token]
            for token, s in zip(bias, scored, strict=True)
        }
        assert chosen == max(values, key=values.get)
    (plain,) = server.generate(prompt_token_ids=prompt, max_tokens=30, temperature=0, logit_bias=bias)
    assert list(plain.token_ids) != output


def test_a_high_repetition_penalty_avoids_the_prompt_and_the_output_even_when_cached(server):
    prompt = list(range(64))
    fields = {"prompt_token_ids": prompt, "max_tokens": 40, "temperature": 0, "ignore_eos": True}
    (plain,) = server.generate(**fields)
    assert set(plain.token_ids) & set(prompt)
    (penalised,) = server.generate(**fields, repetition_penalty=1000)
    assert penalised.usage.cached_tokens == 48
    assert len({*prompt, *penalised.token_ids}) == 64 + 40


def test_min_tokens_holds_off_an_end_token_and_ignore_eos_passes_it(server):
    fields = {"prompt": "Hello", "max_tokens": 8, "logit_bias": {END_ID: 100}}
    (ended,) = server.generate(**fields)
    assert (list(ended.token_ids), ended.text, ended.finish_reason) == ([END_ID], "", "stop")
    (held,) = server.generate(**fields, min_tokens=5)
    assert (list(held.token_ids).index(END_ID), len(held.token_ids), held.finish_reason) == (5, 6, "stop")
    (deaf,) = server.generate(**fields, ignore_eos=True)
    assert (list(deaf.token_ids), deaf.finish_reason) == ([END_ID] * 8, "length")


@pytest.mark.parametrize("narrowest", [{"top_k": 1}, {"top_p": 1e-9}, {"min_p": 1}], ids=str)
def test_the_narrowest_filters_are_greedy(server, narrowest):
    fields = {"prompt": "The sea", "max_tokens": 20, "logprobs": 3}
    assert bits(server.generate(**fields, **narrowest)) == bits(server.generate(**fields, temperature=0))
