"""Masks on their way from the engine to the samplers: on any ranks, on two hosts, and over a restart."""

import json
import re
import signal
import struct
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from cluster.nodes import SMALL, first_host, further_host, host_environment, kill_rank, metric
from gpu_log import events_in
from harness import Server, emulated_gpu, free_port, slow

from tools.gpu_check import constrained_load
from tools.gpu_check.programs import WITHOUT_PROXY, Failed
from tools.paths import BUILD
from tools.process import wait_for

# No token fits both halves of a pair, so a mask that is a step late gives a wrong answer at once.
PAIRS = "([0-9][A-F]){%d}"
WAYS_TO_SAMPLE = [
    {"temperature": 0},
    {"temperature": 1.5, "min_p": 0.02, "frequency_penalty": 1, "logit_bias": {str(ord("z")): 100}},
    {"temperature": 1, "top_k": 3, "top_p": 0.9, "logprobs": 2, "prompt_logprobs": 1},
]


def complete(server, pairs, **fields):
    """A free answer if `pairs` is 0."""
    body = {"prompt": "the sea", "seed": 5, "max_tokens": 2 * pairs + 1, "ignore_eos": not pairs, **fields}
    if pairs:
        body["structured_outputs"] = {"regex": PAIRS % pairs}
    answer = json.loads(constrained_load.post(server.http_address, "/v1/completions", body))
    for choice in answer["choices"] if pairs else ():
        assert re.fullmatch(PAIRS % pairs, choice["text"])
        assert choice["finish_reason"] == "stop"
    return answer["choices"]


def in_each_way(server, pairs):
    return [complete(server, pairs, **way) for way in WAYS_TO_SAMPLE]


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_on_the_cpu_masks_hold_and_company_changes_no_bit(serve, model, ranks):
    server = serve(model(vocab=333), "--tp", ranks, "--no-enable-prefix-caching")
    requests = [{"pairs": 9 + i, **way} for i, way in enumerate(WAYS_TO_SAMPLE)]
    requests += [{"pairs": 0, "max_tokens": 30, **way} for way in WAYS_TO_SAMPLE]
    alone = [complete(server, **request) for request in requests]
    with ThreadPoolExecutor(len(requests)) as clients:
        with server.paused_workers():
            calls = [clients.submit(complete, server, **request) for request in requests]
            wait_for(lambda: server.memory().statistics.open_requests == len(requests), "the requests")
        assert [call.result() for call in calls] == alone


def test_logprobs_are_those_of_the_model_and_not_of_the_mask(serve, model):
    server = serve(model())
    (held,), (free,) = (complete(server, pairs, temperature=0, logprobs=5) for pairs in (1, 0))
    assert not re.fullmatch("[0-9]", free["text"])
    assert free["logprobs"]["top_logprobs"][0].items() <= held["logprobs"]["top_logprobs"][0].items()
    assert held["logprobs"]["token_logprobs"][0] < free["logprobs"]["token_logprobs"][0]


def test_cpu_ranks_allocate_nothing_for_masks(serve, model, tmp_path):
    counter = BUILD / "tests/coordinator/ranks/libcount_allocations.so"
    if not counter.exists():
        pytest.skip("allocations cannot be counted in a build with sanitizers")
    server = serve(model(), "--tp", 2, env={"LD_PRELOAD": counter, "ALLOCATION_COUNTS": tmp_path})

    def counts():
        return [struct.unpack("Q", (tmp_path / str(pid)).read_bytes())[0] for pid in server.pids()[1:]]

    at_ready = counts()
    in_each_way(server, 5)
    assert min(at_ready) > 0
    assert counts() == at_ready


def test_a_masked_decode_step_is_one_graph_two_copies_and_the_sampler(serve, model, tmp_path):
    log = tmp_path / "gpu.log"
    server = serve(model(), *emulated_gpu(), "--tp", 1, *SMALL, env={"EMULATED_GPU_LOG": log})
    counted = []
    for pairs in (1, 3):
        before = len(events_in(log))
        complete(server, pairs, temperature=0)
        counted.append([name for event, _, name in events_in(log)[before:] if event in ("call", "allocate")])
    few, more = counted
    calls = ("cudaGraphLaunch", "cudaMemcpyAsync", "cudaLaunchKernel", "cudaStreamSynchronize")
    assert [(more.count(call) - few.count(call)) / 4 for call in calls] == [1, 2, 3, 0]


@pytest.mark.parametrize("flags", [("--tp", 1), ("--tp", 2), slow(("--tp", 1, "--enforce-eager"))])
def test_on_gpus_masks_hold_and_nothing_is_allocated(serve, model, tmp_path, flags):
    log = tmp_path / "gpu.log"
    server = serve(model(vocab=333), *emulated_gpu(), *SMALL, *flags, env={"EMULATED_GPU_LOG": log})
    at_ready = len(events_in(log))
    in_each_way(server, 2)
    complete(server, 2, n=3, temperature=1)
    assert not [name for event, _, name in events_in(log)[at_ready:] if event == "allocate"]


def test_two_hosts_give_the_constrained_answers_of_one(model):
    folder, port = model(vocab=333), free_port()
    with Server(folder, *emulated_gpu(), *SMALL, env=host_environment("0,1")) as server:
        expected = in_each_way(server, 2)
    with further_host(port) as follower:
        with first_host(folder, port) as server:
            server.wait_until_ready()
            assert in_each_way(server, 2) == expected
        assert follower.wait() == 0


def stream_of_pairs(server):
    """The events of an answer that is far longer than any test reads."""
    body = {"prompt": "a", "seed": 5, "max_tokens": 60000, "ignore_eos": True, "stream": True}
    body["structured_outputs"] = {"regex": "([0-9][A-F])+"}
    url, headers = f"http://{server.http_address}/v1/completions", {"Content-Type": "application/json"}
    return WITHOUT_PROXY.open(urllib.request.Request(url, json.dumps(body).encode(), headers))


def read_text(stream, length):
    text = ""
    while len(text) < length:
        if (line := stream.readline()).strip():
            text += json.loads(line[len("data: ") :])["choices"][0]["text"]
        assert line
    return text


def test_a_restart_in_mid_answer_changes_no_token(serve, model):
    server = serve(
        model("tiny-mistral", head_size=16, max_positions=65536), "--tp", 2, "--max-model-len", 65536
    )
    with stream_of_pairs(server) as stream:
        text = read_text(stream, 10)
        with server.paused_workers():
            kill_rank(server, 1, signal.SIGKILL)
            server.wait_for_log("restart 1 of")
        length = server.memory().statistics.generated_tokens + 50
        text += read_text(stream, length - len(text))
    assert re.fullmatch("([0-9][A-F])+[0-9]?", text)
    with stream_of_pairs(server) as stream:
        assert read_text(stream, length)[:length] == text[:length]


@pytest.mark.parametrize("drains", [True, False])
def test_a_server_stops_cleanly_with_masked_steps_in_flight(model, drains):
    with Server(model(), "--tp", 2, "--drain-timeout", 600 if drains else 0) as server:
        with ThreadPoolExecutor(1) as client, server.paused_workers():
            call = client.submit(complete, server, 20)
            wait_for(lambda: metric(server, "vllm:num_requests_running") == 1, "the request's steps")
            server.send_signal(signal.SIGTERM)
            if not drains:
                assert "status 503" in str(call.exception())
        if drains:
            call.result()
        assert server.wait() == 0


def test_the_benchmarks_loads_differ_only_in_their_masks(serve, model, tmp_path):
    server = serve(model(vocab=1000, spells_every_token=True), *constrained_load.template_flags(tmp_path))
    load = constrained_load.Load(streams=2, tokens=60, rounds=2)
    schema, tools = constrained_load.contests(server.http_address, 1000)
    for contest in (schema, tools):
        before = metric(server, "plimsoll_masks_total")
        assert len(constrained_load.measure(server.http_address, load, contest).ratios) == load.rounds
        assert metric(server, "plimsoll_masks_total") - before == load.streams * load.tokens * load.rounds
    with pytest.raises(Failed, match="the same prompts"):
        constrained_load.measure(server.http_address, load, replace(tools, free={}))
