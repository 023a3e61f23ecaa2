"""Bad requests, and clients that leave or stop reading, disturb no other call."""

from __future__ import annotations

import contextlib
import json
import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import pytest
from harness import Process, Server
from scripted_model import RECIPE
from scripted_server import (
    CONTEXT,
    ENDLESS,
    FLAGS,
    GENERATE,
    REQUEST_LIMIT,
    SMALL_STEPS,
    Code,
    Health,
    UnreadCall,
    assert_fails,
    assert_serves,
    check_health,
    generate_raw,
    wait_for_requests,
)

from tools.grpc_client import join_replies, pb, pb_grpc
from tools.process import PATIENCE_S, wait_for

# Bad requests


def encoded(**fields: Any) -> bytes:
    return pb.GenerateRequest(**fields).SerializeToString()


def option(**fields: Any) -> tuple[bytes, str]:
    """A request with bad options, and the name that its error must give."""
    return encoded(prompt="a", **fields), rf"\b{next(iter(fields))}\b"


TOO_LONG = f"length is {CONTEXT} tokens.*{CONTEXT + 1} in the prompt"
BAD_REQUESTS = [
    (b"", "no prompt"),
    (encoded(prompt=""), "empty"),
    (encoded(prompt="a", prompt_token_ids=[1]), "more than one way"),
    (encoded(prompt="a", prompts=[{"prompt": "b"}]), "both a batch and"),
    (encoded(prompts=[{"prompt": "a"}, {}]), "no prompt"),
    (encoded(prompts=[{"prompt": "a"}, {"prompt_token_ids": [-1]}]), "token id -1.*index 1"),
    (encoded(prompt_token_ids=[RECIPE.vocab]), "vocabulary"),
    (encoded(prompt_token_ids=[1] * (CONTEXT + 1)), TOO_LONG),
    (encoded(prompt="?" * CONTEXT), TOO_LONG),
    option(max_tokens=-1),
    option(max_tokens=2**31 - 1),
    option(min_tokens=5, max_tokens=4),
    option(n=0),
    option(n=2**31 - 1),
    option(best_of=1, n=2),
    option(temperature=-1),
    option(temperature=math.nan),
    option(top_p=0),
    option(top_p=1.5),
    option(top_k=-2),
    option(min_p=2),
    option(repetition_penalty=0),
    option(presence_penalty=3),
    option(frequency_penalty=math.inf),
    option(logit_bias={RECIPE.vocab: 1}),
    option(logit_bias={1: math.nan}),
    option(stop=[""]),
    option(stop=["a"] * 1000),
    option(stop_token_ids=[-1]),
    option(logprobs=21),
    option(prompt_logprobs=-1),
    # What no generated client sends: field 99, at the top and in a message; bytes that are not UTF-8 as the
    # prompt, a message's content and a stop string; a number as the prompt; and half a message.
    (encoded(prompt="a") + b"\x98\x06\x01", "GenerateRequest has no field number 99"),
    (b"\x1a\x03\x98\x06\x01", "ChatMessage has no field number 99"),
    (b"\x0a\x02a\xff", "UTF-8"),
    (b"\x1a\x09\x0a\x04user\x12\x01\xff", "UTF-8"),
    (encoded(prompt="a", max_tokens=1) + b"\xc2\x02\x01\xf0", "UTF-8"),
    (b"\x08\x01", "not a valid plimsoll.v1.GenerateRequest"),
    (encoded(prompt="abc")[:-1], "not a valid plimsoll.v1.GenerateRequest"),
]


def test_each_bad_request_is_refused_by_name_and_disturbs_no_other(server: Server, subtests: Any) -> None:
    other = UnreadCall(server)
    for request, pattern in BAD_REQUESTS:
        with subtests.test(request=request[:40]):
            assert_fails(Code.INVALID_ARGUMENT, pattern, partial(generate_raw, server.channel, request))
    other.finish()


def test_calls_that_cannot_be_served_say_why(server: Server) -> None:
    assert_fails(Code.NOT_FOUND, '"%s é".*"scripted"', lambda: server.generate(prompt="a", model="%s é"))
    assert_fails(Code.NOT_FOUND, "not served", lambda: server.generate(prompt="a", model="scripted\0"))
    assert_fails(Code.NOT_FOUND, "not served", lambda: server.generate(prompt="a", model="a" + "é" * 999))
    assert_fails(Code.UNIMPLEMENTED, "reflection", lambda: server.channel.unary_unary(GENERATE + "s")(b""))
    silent = server.channel.stream_stream(GENERATE)
    assert_fails(Code.INVALID_ARGUMENT, "no request", lambda: list(silent(iter([]))))
    request = pb.GenerateRequest(prompt="a" * 1000, max_tokens=1)
    gzipped = server.stub.Generate(request, compression=grpc.Compression.Gzip)
    assert_fails(Code.UNIMPLEMENTED, "gzip", lambda: list(gzipped))
    assert_serves(server)


def request_of_size(size: int) -> bytes:
    """A good request, after a first value of `prompt` that the second replaces."""
    good = encoded(prompt=">", max_tokens=2)
    request = encoded(prompt="a" * (size - len(good) - 5)) + good
    assert len(request) == size
    return request


def test_a_request_may_reach_the_size_limit_but_not_pass_it(server: Server) -> None:
    assert generate_raw(server.channel, request_of_size(REQUEST_LIMIT))[0].text == "go"
    too_large = request_of_size(REQUEST_LIMIT + 1)
    pattern = f"{REQUEST_LIMIT + 1} bytes.*{REQUEST_LIMIT}"
    assert_fails(Code.RESOURCE_EXHAUSTED, pattern, lambda: generate_raw(server.channel, too_large))
    empty_messages = b"\x1a\x00" * (REQUEST_LIMIT // 2)
    assert_fails(Code.RESOURCE_EXHAUSTED, "fewer items", lambda: generate_raw(server.channel, empty_messages))
    assert_serves(server)


def peak_bytes(server: Server) -> int:
    match = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{server.pid}/status").read_text())
    assert match
    return int(match[1]) * 1024


def test_huge_requests_disturb_no_other_and_stay_within_the_plan(folder: Path, serve: Any) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS)
    other = UnreadCall(server)
    huge = bytes(400_000_002)
    assert_fails(Code.RESOURCE_EXHAUSTED, "400000002 bytes", lambda: generate_raw(server.connect(), huge))

    large = request_of_size(REQUEST_LIMIT)
    burst = [server.connect().unary_stream(GENERATE)(large, timeout=PATIENCE_S) for _ in range(64)]
    outcomes = set()
    for call in burst:
        with contextlib.suppress(grpc.RpcError):
            list(call)
        outcomes.add(call.code())
    assert outcomes - {Code.RESOURCE_EXHAUSTED} == {Code.OK}

    other.finish()
    sanitized = re.search(r"lib[at]san", Path(f"/proc/{server.pid}/maps").read_text())
    assert sanitized or peak_bytes(server) <= server.memory().host_bytes


def test_a_full_queue_refuses_at_once(folder: Path, serve: Any) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, "--max-queued-requests", 2)
    with server.paused_workers():
        accepted = [server.stream(prompt="!") for _ in range(2)]
        wait_for_requests(server, 2)
        assert_fails(Code.RESOURCE_EXHAUSTED, "--max-queued-requests", lambda: server.generate(prompt="!"))
        assert check_health(server.channel) == Health.SERVING
    assert [join_replies(call)[0].text for call in accepted] == ["😊", "😊"]
    assert_serves(server)


# Clients that leave, or stop reading


@pytest.mark.parametrize("stage", ["queued", "prefill", "decode"])
@pytest.mark.parametrize("hang_up", ["cancel", "close"])
def test_hanging_up_stops_the_work(server: Server, stage: str, hang_up: str) -> None:
    channel = server.connect()
    long_prompt = {"prompt": f"{hang_up} {stage}" + "x" * 20000, "max_tokens": 2000}
    request = pb.GenerateRequest(**(long_prompt if stage == "prefill" else ENDLESS))
    generate = pb_grpc.InferenceStub(channel).Generate
    if stage == "decode":
        call = generate(request)
        next(call)
    with server.paused_workers():
        ahead = []
        if stage == "queued":
            ahead = [server.stream(**long_prompt)]
            wait_for(lambda: server.memory().statistics.running_sequences == 1, "a request to fill the steps")
        if stage != "decode":
            call = generate(request)
        counter = "waiting_sequences" if stage == "queued" else "running_sequences"
        wait_for(lambda: getattr(server.memory().statistics, counter) == 1, f"the request to be {stage}")

        call.cancel() if hang_up == "cancel" else channel.close()
        wait_for_requests(server, len(ahead))
        assert server.memory().statistics.waiting_sequences == 0
        for other in ahead:
            other.cancel()
        wait_for_requests(server, 0)
        steps = server.memory().statistics.steps
    server.wait_until_idle()
    assert server.memory().statistics.steps <= steps + 2  # those in flight
    assert_serves(server)


def test_a_client_that_is_killed_frees_its_request(server: Server, grpcurl: Path) -> None:
    with server.paused_workers():
        with Process("-plaintext", "-d", json.dumps(ENDLESS), server.address, GENERATE[1:], program=grpcurl):
            wait_for_requests(server, 1)
        wait_for_requests(server, 0)


def test_a_deadline_frees_its_request(server: Server) -> None:
    with server.paused_workers():
        assert_fails(Code.DEADLINE_EXCEEDED, "", lambda: server.generate(timeout_s=0.2, **ENDLESS))
        wait_for_requests(server, 0)


def test_a_client_that_stops_reading_stalls_only_itself(server: Server) -> None:
    before = server.memory().statistics.generated_tokens
    stalled = UnreadCall(server)
    # In the steps that this takes, the stalled request would have finished if it had kept running.
    assert len(server.generate(prompt="x", max_tokens=UnreadCall.TOKENS)[0].text) == UnreadCall.TOKENS
    made = server.memory().statistics.generated_tokens - before - UnreadCall.TOKENS
    assert made < UnreadCall.TOKENS / 3
    stalled.finish()


def test_many_streams_at_once_each_get_their_own_answer(server: Server) -> None:
    calls = [server.stream(prompt=">", max_tokens=1 + i % 40) for i in range(200)]
    for call in calls[::3]:
        call.cancel()
    for i, call in enumerate(calls):
        assert i % 3 == 0 or join_replies(call)[0].text == ("go END" + "x" * 40)[: 1 + i % 40]
