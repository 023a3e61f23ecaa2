"""Recurrent state in the engine: company, saved states, preemption, restarts, offload and several hosts."""

import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, emulated_gpu, free_port, run, run_json, slow
from nodes import SMALL, first_host, further_host, host_environment, kill_rank, metric

from tools.grpc_client import join_replies, pb, pb_grpc
from tools.process import PATIENCE_S

MODELS = ["tiny-qwen3.5", "tiny-nemotron3"]
NO_CACHE = "--no-enable-prefix-caching"


def tokens(seed, count):
    return random.Random(seed).choices(range(250), k=count)


def fields_of(prompt, max_tokens, **more):
    usual = {"temperature": 0.8, "seed": 5, "logprobs": 1, "ignore_eos": True}
    return {"prompt_token_ids": prompt, "max_tokens": max_tokens, **usual, **more}


def outcome(choices):
    return [
        (list(choice.token_ids), [entry.logprob for entry in (*choice.prompt_logprobs, *choice.logprobs)])
        for choice in choices
    ]


def memory_for(slots, *arguments, **options):
    """The flag for a budget with just so many slots, given arguments that fix the rest of the plan."""
    plan = run_json("plan", *arguments, **options)
    (rank,) = plan["ranks"]
    spared = rank["state_bytes"] * (plan["state_slots"] - slots - 0.5) / plan["state_slots"]
    return "--memory", rank["total_bytes"] + rank["reserve_bytes"] - int(spared)


def slow_call(server, fields):
    """Begins a call that stalls until it is read, and gives a function that reads the rest."""
    channel = server.connect(("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024))
    call = pb_grpc.InferenceStub(channel).Generate(pb.GenerateRequest(**fields), timeout=PATIENCE_S)
    first = next(call)
    return lambda: outcome(join_replies([first, *call]))


def converse(server, first_prompt=100, reply=20):
    """Two turns, the second of which rewrites the end of the first. Gives its outcome and cached tokens."""
    prompt = tokens(1, first_prompt)
    server.generate(**fields_of(prompt, 2))
    choices = server.generate(**fields_of(prompt[:-3] + tokens(2, 12), reply, n=2))
    return outcome(choices), choices[0].usage.cached_tokens


@pytest.mark.parametrize("name", MODELS)
def test_company_chunks_choices_and_preemption_change_no_bit(model, name):
    extras = [{}, {"n": 3}, {}, {"prompt_logprobs": 1}]
    requests = [
        fields_of(tokens(seed % 2, 90 + 50 * (seed % 3)) + tokens(seed, 3 * seed), 70, **extras[seed % 4])
        for seed in range(10)
    ]
    with Server(model(name), NO_CACHE, "--max-num-seqs", 1) as server:
        alone = [outcome(server.generate(**fields)) for fields in requests]
    tight = (model(name), "--kv-tokens", 512, "--max-model-len", 400, "--max-num-batched-tokens", 37)
    tight += ("--max-num-seqs", 5)
    with Server(*tight, *memory_for(8, *tight)) as server, ThreadPoolExecutor(len(requests)) as clients:
        assert list(clients.map(lambda fields: outcome(server.generate(**fields)), requests)) == alone
        server.wait_until_idle()
        after = server.memory().statistics
        assert (after.state_slots, after.state_slots_held) == (8, 0)
        assert after.preemptions > 0 and after.cached_tokens > 0


@pytest.mark.parametrize(
    ("name", "changes", "ranks"),
    [
        ("tiny-qwen3.5", {}, 2),
        ("tiny-nemotron3", {}, 1),
        ("tiny-nemotron3", {"layers": 3, "keys": {"hybrid_override_pattern": "MEM"}}, 1),
    ],
    ids=["delta rule", "Mamba 2", "no attention"],
)
def test_a_conversation_resumes_from_saved_states_with_the_same_bits(model, name, changes, ranks):
    flags = (model(name, **changes), "--tp", ranks, "--max-model-len", 512, "--max-num-seqs", 2)
    with Server(*flags) as server, Server(*flags, NO_CACHE) as uncached:

        def ask(prompt, max_tokens):
            (choice,) = server.generate(**fields_of(prompt, max_tokens))
            assert outcome([choice]) == outcome(uncached.generate(**fields_of(prompt, max_tokens)))
            return prompt + list(choice.token_ids), choice.usage.cached_tokens

        text, cached = ask(tokens(1, 150), 60)
        assert cached == 0
        text, cached = ask(text + tokens(2, 60), 30)  # a tool's result follows the output
        assert cached == 192
        text, cached = ask(text[:268] + tokens(3, 70), 5)  # the template strips the reasoning
        assert cached == 240
        assert ask(text[:100] + tokens(4, 60), 5)[1] == 0  # other conversations share the system prompt
        assert ask(text[:100] + tokens(5, 60), 5)[1] == 96
        assert metric(server, "plimsoll_saved_states") >= 4


def test_a_stalled_reader_lends_its_slot_and_a_restart_changes_no_bit(model):
    flags = (model("tiny-qwen3.5"), "--max-model-len", 512, "--kv-tokens", 2048, "--max-num-seqs", 2)
    flags += ("--max-num-batched-tokens", 64)
    fields = fields_of(tokens(1, 100), 400, logprobs=20)
    with Server(*flags, *memory_for(3, *flags)) as server:
        server.wait_for_log("at most 1 of the 2 sequences of --max-num-seqs run at once")
        expected = outcome(server.generate(**fields))
        read_rest = slow_call(server, fields)
        server.generate(**fields_of(tokens(2, 100), 4))
        assert server.memory().statistics.preemptions == 1
        assert read_rest() == expected
        read_rest = slow_call(server, fields)
        kill_rank(server, 0, signal.SIGKILL)
        assert read_rest() == expected
        assert metric(server, "plimsoll_restarts_total") == 1


def test_the_plan_shows_state_apart_from_kv(model):
    flags = (model("tiny-qwen3.5"), "--max-model-len", 512, "--max-num-seqs", 4)
    plan = run_json("plan", *flags)
    (rank,) = plan["ranks"]
    layers, heads, groups, size = 2, 6, 2, 128
    slot_bytes = layers * 4 * (heads * size * size + 3 * (heads + 2 * groups) * size)
    assert rank["state_bytes"] == pytest.approx(plan["state_slots"] * slot_bytes, abs=4096)
    assert (
        sum(rank[f"{part}_bytes"] for part in ("weights", "kv", "state", "workspace")) == rank["total_bytes"]
    )
    assert re.search(r"~ recurrent state .* 18 slots, for 2 of 3 layers", run("plan", *flags).stdout)
    with Server(*flags) as server:
        assert server.memory().ranks[0].state_bytes == rank["state_bytes"]
        assert metric(server, "plimsoll_state_slots") == plan["state_slots"] == 18


@pytest.mark.parametrize("name", ["tiny-qwen3.5", slow("tiny-nemotron3")])
def test_offloaded_states_give_the_bits_of_resident_ones(model, name):
    flags = (model(name, layers=8), *emulated_gpu(), *SMALL, "--kv-tokens", 512, "--enforce-eager")
    env = {"EMULATED_GPUS": "8GiB"}
    (roomy,) = run_json("plan", *flags, "--memory", "4GiB", env=env)["ranks"]
    budget = roomy["reserve_bytes"] + roomy["total_bytes"] - roomy["state_bytes"] * 7 // 8
    tight = ("--memory", budget, "--offload", "auto")
    (offloading,) = run_json("plan", *flags, *tight, env=env)["ranks"]
    assert offloading["offloaded_bytes"] > roomy["kv_bytes"] + offloading["state_bytes"] / 2
    with Server(*flags, "--memory", "4GiB", env=env) as server:
        expected = converse(server, 52, 3)
    with Server(*flags, *tight, env=env) as server:
        assert converse(server, 52, 3) == expected
    assert expected[1] == 32


def test_two_hosts_with_graphs_give_the_bits_of_one_without(model):
    folder, port = model("tiny-qwen3.5"), free_port()
    with Server(folder, *emulated_gpu(), *SMALL, "--enforce-eager", env=host_environment("0,1")) as server:
        expected = converse(server, 52, 16)
    with first_host(folder, port) as server, further_host(port):
        server.wait_until_ready()
        assert converse(server, 52, 16) == expected
    assert expected[1] == 32
