"""The gRPC API, as Python's grpcio and grpcurl see it on a real server."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import shlex
import shutil
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from harness import (
    BUILD,
    PATIENCE_S,
    ROOT,
    Process,
    Server,
    connect,
    join_replies,
    pb,
    pb_grpc,
    run,
    run_json,
    wait_for,
)
from make_model import BEGIN_ID, END_ID
from scripted_model import RECIPE, make_scripted_model
from tokenizers import Tokenizer

Code = grpc.StatusCode
Health = health_pb2.HealthCheckResponse
MIB = 1 << 20
CONTEXT = RECIPE.max_positions
REQUEST_LIMIT = 4 * MIB
GENERATE = "/plimsoll.v1.Inference/Generate"

# What the scripted model says after a prompt that ends in each chain's first token.
CHAINS = [
    b">go ENDxx",
    [*"!😊".encode(), END_ID],
    [*b"0\0z", END_ID],
    [*b"<", BEGIN_ID, *b"b", END_ID],
    [1, 5, 9, 5],
]
SCRIPT = dict(pair for chain in CHAINS for pair in pairwise(chain))
NOT_FINITE = "#"
ENDLESS = {"prompt": "x", "max_tokens": CONTEXT - 2}
FLAGS = ("--tp", 1, "--threads", 1, "--max-model-len", CONTEXT, "--served-model-name", "scripted")
SMALL_STEPS = ("--max-num-batched-tokens", 64, "--max-num-seqs", 8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return make_scripted_model(tmp_path_factory.mktemp("scripted"), SCRIPT, NOT_FINITE.encode())


@pytest.fixture(scope="module")
def shared_server(folder: Path) -> Iterator[Server]:
    with Server(folder, *FLAGS, *SMALL_STEPS, "--kv-tokens", 2 * CONTEXT) as server:
        yield server


@pytest.fixture
def server(shared_server: Server) -> Iterator[Server]:
    """Each test must leave it with no request open and no page held."""
    yield shared_server
    shared_server.wait_until_idle()


@pytest.fixture(scope="module")
def grpcurl() -> Path:
    path = shutil.which("grpcurl")
    if not path:
        pytest.skip("grpcurl is not on PATH; ./dev test installs it")
    return Path(path)


def assert_fails(code: grpc.StatusCode, pattern: str, call: Callable[[], object]) -> None:
    with pytest.raises(grpc.RpcError) as caught:
        call()
    assert caught.value.code() == code, caught.value.details()
    assert re.search(pattern, caught.value.details())


def assert_serves(server: Server) -> None:
    assert server.generate(prompt=">", max_tokens=6)[0].text == "go END"


def generate_raw(channel: grpc.Channel, request: bytes) -> list[Any]:
    call = channel.unary_stream(GENERATE, response_deserializer=pb.GenerateReply.FromString)
    return join_replies(call(request, timeout=PATIENCE_S))


def check_health(channel: grpc.Channel, service: str = "") -> int:
    request = health_pb2.HealthCheckRequest(service=service)
    return health_pb2_grpc.HealthStub(channel).Check(request, timeout=PATIENCE_S).status


def watch_health(channel: grpc.Channel, service: str = "") -> Any:
    request = health_pb2.HealthCheckRequest(service=service)
    return health_pb2_grpc.HealthStub(channel).Watch(request, timeout=PATIENCE_S)


@contextlib.contextmanager
def paused_workers(server: Server) -> Iterator[None]:
    """Holds every request where it is."""
    workers = server.pids()[1:]
    for pid in workers:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGCONT)


def wait_for_requests(server: Server, count: int) -> None:
    wait_for(lambda: server.memory().statistics.open_requests == count, f"{count} open requests")


class UnreadCall:
    """A long answer on a connection with a small window, of which only the start is read until `finish`."""

    TOKENS = 3000

    def __init__(self, server: Server) -> None:
        channel = server.connect(("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 4096))
        request = pb.GenerateRequest(prompt="x", max_tokens=self.TOKENS, logprobs=20)
        self.call = pb_grpc.InferenceStub(channel).Generate(request, timeout=PATIENCE_S)
        self.first = next(self.call)

    def finish(self) -> None:
        (choice,) = join_replies([self.first, *self.call])
        assert choice.text == "x" * self.TOKENS
        assert len(choice.logprobs) == self.TOKENS


# Generate


def test_grpcio_streams_a_completion(server: Server) -> None:
    replies = list(server.stream(prompt=">", max_tokens=200, model="scripted"))
    (choice,) = join_replies(replies)
    assert len(replies) > 1
    assert choice.text == "go END" + "x" * 194
    assert bytes(choice.token_ids) == choice.text.encode()
    assert choice.finish_reason == "length"
    assert (choice.usage.prompt_tokens, choice.usage.completion_tokens) == (2, 200)
    assert not choice.logprobs and not choice.prompt_logprobs
    assert not any(reply.HasField("usage") for reply in replies[:-1])


@pytest.mark.parametrize("schema", [[], ["-import-path", ROOT / "proto", "-proto", "plimsoll.proto"]])
def test_grpcurl_streams_a_completion(server: Server, grpcurl: Path, schema: list[object]) -> None:
    request = json.dumps({"prompt": ">", "max_tokens": 100, "temperature": 0, "logit_bias": {"69": -1}})
    output = run("-plaintext", *schema, "-d", request, server.address, GENERATE[1:], program=grpcurl).stdout
    replies = json.loads("[" + output.replace("}\n{", "},{") + "]")
    assert len(replies) > 1
    assert "".join(reply.get("text", "") for reply in replies) == "go END" + "x" * 94
    assert replies[-1]["finishReason"] == "length"


def test_a_random_model_answers_as_it_does_on_the_command_line(serve: Any, model: Any) -> None:
    options = ("--max-tokens", 12, "--temperature", 0.8, "--seed", 7, "--ignore-eos", "--logprobs", 2)
    expected = run_json("run", model(), "--tp", 2, "--prompt", "the tide", *options)
    (choice,) = serve(model(), "--tp", 2).generate(
        prompt="the tide", max_tokens=12, temperature=0.8, seed=7, ignore_eos=True, logprobs=2
    )
    assert (choice.text, choice.token_ids) == (expected["text"], expected["token_ids"])
    for ours, theirs in zip(choice.logprobs, expected["logprobs"], strict=True):
        assert ours.logprob == pytest.approx(theirs["logprob"], abs=1e-5)
        assert [top.token_id for top in ours.top_logprobs] == [top["token_id"] for top in theirs["top"]]


def test_a_batch_mixes_kinds_of_prompt_and_numbers_its_choices(server: Server) -> None:
    chat = {"messages": [{"role": "user", "content": "hi"}]}
    prompts = [{"prompt": "!"}, {"prompt_token_ids": list(b">")}, chat]
    choices = server.generate(prompts=prompts, n=2, best_of=3, max_tokens=5, temperature=0)
    # Nothing is scripted after the template's last newline, so the lowest id wins.
    assert [choice.text for choice in choices] == ["😊", "😊", "go EN", "go EN", "\0z", "\0z"]
    chat_tokens = len(server.stub.Tokenize(pb.TokenizeRequest(**chat)).token_ids)
    assert [choice.usage.prompt_tokens for choice in choices[::2]] == [2, 1, chat_tokens]


def test_an_option_set_to_zero_differs_from_one_left_unset(server: Server) -> None:
    def draws(**options: Any) -> list[int]:
        choices = server.generate(prompt="?", max_tokens=1, n=16, **options)
        return [choice.token_ids[0] for choice in choices]

    assert draws(temperature=0) == [0] * 16
    assert draws() != draws()
    assert draws(seed=0) == draws(seed=0) != draws(seed=-1)
    assert server.generate(prompt="!")[0].text == "😊"
    assert server.generate(prompt="!", max_tokens=0)[0].token_ids == []
    (entry,) = server.generate(prompt=">", max_tokens=1, logprobs=0)[0].logprobs
    assert entry.HasField("logprob") and entry.rank == 1 and not entry.top_logprobs


@pytest.mark.parametrize(
    ("request_fields", "text", "reason"),
    [
        ({"prompt": "<"}, "b", "stop"),
        ({"prompt": "<", "skip_special_tokens": False}, "<|begin|>b", "stop"),
        ({"prompt": "!", "ignore_eos": True, "max_tokens": 6}, "😊\0", "length"),
        ({"prompt": "!", "min_tokens": 5}, "😊\0z", "stop"),
        ({"prompt": ">", "stop_token_ids": list(b"N")}, "go E", "stop"),
        ({"prompt": ">", "logit_bias": {ord("g"): -100}}, "\0z", "stop"),
        ({"prompt": "0", "stop": ["\0z"]}, "", "stop"),
        ({"prompt": "0", "stop": ["\0y"]}, "\0z", "stop"),
        ({"prompt": "0\0>", "max_tokens": 2}, "go", "length"),
    ],
)
def test_options_shape_the_text(server: Server, request_fields: Any, text: str, reason: str) -> None:
    (choice,) = server.generate(temperature=0, **request_fields)
    assert (choice.text, choice.finish_reason) == (text, reason)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_any_of_a_list_of_end_tokens_ends_a_choice(
    folder: Path, tmp_path: Path, serve: Any, file: str
) -> None:
    path = shutil.copytree(folder, tmp_path / "model") / file
    settings = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps({**settings, "eos_token_id": [2, 7, 9]}))
    (choice,) = serve(path.parent, *FLAGS, *SMALL_STEPS).generate(prompt_token_ids=[1], max_tokens=10)
    assert (choice.token_ids, choice.text, choice.finish_reason) == ([5, 9], "\x05", "stop")


def test_no_part_of_a_stop_string_is_streamed(server: Server) -> None:
    (stopped,) = server.generate(prompt=">", stop=["END"], max_tokens=20)
    assert (stopped.text, stopped.finish_reason, bytes(stopped.token_ids)) == ("go ", "stop", b"go END")
    (cut,) = server.generate(prompt=">", stop=["END"], max_tokens=5)
    assert (cut.text, cut.finish_reason) == ("go EN", "length")


def test_a_character_is_streamed_whole_and_its_tokens_keep_their_bytes(server: Server) -> None:
    replies = list(server.stream(prompt="!", logprobs=1, max_tokens=4))
    assert [reply.text for reply in replies if reply.text] == ["\U0001f60a"]
    logprobs = join_replies(replies)[0].logprobs
    assert [entry.token_bytes for entry in logprobs] == [b"\xf0", b"\x9f", b"\x98", b"\x8a"]
    assert all(entry.top_logprobs[0].token_bytes == entry.token_bytes for entry in logprobs)
    assert server.generate(prompt="!", max_tokens=2)[0].text == "\ufffd"


def test_logprobs_are_taken_before_filtering(server: Server) -> None:
    (entry,) = server.generate(prompt="?", max_tokens=1, top_k=1, temperature=0.01, logprobs=3)[0].logprobs
    uniform = pytest.approx(-math.log(RECIPE.vocab), abs=1e-5)
    assert entry.logprob == uniform
    assert [(top.token_id, top.logprob) for top in entry.top_logprobs] == [(i, uniform) for i in range(3)]


@pytest.mark.parametrize("prompt", [[1, 5, 6], [1, 5, 6] * 20], ids=["short", "cached pages"])
def test_a_prompt_is_scored_without_generating(server: Server, prompt: list[int]) -> None:
    first, again = (
        server.generate(prompt_token_ids=prompt, max_tokens=0, prompt_logprobs=1)[0] for _ in "12"
    )
    scores = first.prompt_logprobs
    assert [entry.token_id for entry in scores] == prompt
    assert not scores[0].HasField("logprob") and not scores[0].top_logprobs
    assert (scores[1].rank, scores[1].logprob) == (1, pytest.approx(0, abs=1e-5))
    assert (scores[2].rank, scores[2].logprob) == (2, pytest.approx(-8 * math.sqrt(RECIPE.hidden), rel=0.01))
    assert scores[2].top_logprobs[0].token_id == 9
    assert (first.token_ids, first.usage.completion_tokens) == ([], 0)
    assert again.prompt_logprobs == scores


def test_a_long_prompts_logprobs_come_in_messages_that_a_default_client_takes(server: Server) -> None:
    prompt = [i % 200 + 40 for i in range(CONTEXT)]
    replies = list(server.stream(prompt_token_ids=prompt, max_tokens=0, prompt_logprobs=20))
    sizes = [reply.ByteSize() for reply in replies]
    assert sum(sizes) > 5_000_000 and max(sizes) <= 16384
    scores = [entry for reply in replies for entry in reply.prompt_logprobs]
    assert [entry.token_id for entry in scores] == prompt
    assert all(len(entry.top_logprobs) == 20 for entry in scores[1:])


def test_output_that_is_not_finite_fails_its_own_request_alone(server: Server) -> None:
    other = UnreadCall(server)
    for options in ({"temperature": 0}, {"top_p": 0.5}, {"max_tokens": 0, "prompt_logprobs": 1}):
        replies: list[Any] = []
        call = server.stream(prompt=f"a{NOT_FINITE}b", **options)
        assert_fails(Code.INTERNAL, "not finite", partial(replies.extend, call))
        assert not any(reply.token_ids for reply in replies)
    other.finish()
    assert_serves(server)  # on pages that held NaN


def test_a_model_without_a_tokenizer_serves_token_ids(serve: Any, model: Any) -> None:
    server = serve(model(tokenizer=False), "--tp", 1)
    (choice,) = server.generate(prompt_token_ids=[1, 2, 3], max_tokens=4, ignore_eos=True, logprobs=1)
    assert (len(choice.token_ids), choice.text, choice.logprobs[0].token_bytes) == (4, "", b"")
    for call in (
        lambda: server.generate(prompt="a"),
        lambda: server.stub.Tokenize(pb.TokenizeRequest(prompt="a")),
        lambda: server.stub.Detokenize(pb.DetokenizeRequest(token_ids=[1])),
    ):
        assert_fails(Code.INVALID_ARGUMENT, "needs a tokenizer", call)


# Bad requests


def encoded(**fields: Any) -> bytes:
    return pb.GenerateRequest(**fields).SerializeToString()


def option(**fields: Any) -> tuple[bytes, str]:
    """A request with bad options, and the name that its error must give."""
    return encoded(prompt="a", **fields), rf"\b{next(iter(fields))}\b"


BAD_REQUESTS = [
    (b"", "no prompt"),
    (encoded(prompt=""), "empty"),
    (encoded(prompt="a", prompt_token_ids=[1]), "more than one way"),
    (encoded(prompt="a", prompts=[{"prompt": "b"}]), "both a batch and"),
    (encoded(prompts=[{"prompt": "a"}, {}]), "no prompt"),
    (encoded(prompts=[{"prompt": "a"}, {"prompt_token_ids": [-1]}]), "token id -1.*index 1"),
    (encoded(prompt_token_ids=[RECIPE.vocab]), "vocabulary"),
    (encoded(prompt_token_ids=[1] * (CONTEXT + 1)), f"{CONTEXT + 1} tokens.*holds {CONTEXT}"),
    (encoded(prompt="?" * CONTEXT), f"{CONTEXT + 1} tokens.*holds {CONTEXT}"),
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
    assert_fails(Code.RESOURCE_EXHAUSTED, "over the limit", lambda: generate_raw(server.connect(), huge))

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
    with paused_workers(server):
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
    with paused_workers(server):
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
    with paused_workers(server):
        with Process("-plaintext", "-d", json.dumps(ENDLESS), server.address, GENERATE[1:], program=grpcurl):
            wait_for_requests(server, 1)
        wait_for_requests(server, 0)


def test_a_deadline_frees_its_request(server: Server) -> None:
    with paused_workers(server):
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


# The other methods


@pytest.mark.parametrize("text", ["", "the tide\0 rises 😊<|end|>", "sea " * 50000], ids=len)
def test_tokenize_agrees_with_tokenizers_and_detokenize_undoes_it(
    server: Server, folder: Path, text: str
) -> None:
    expected = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    reply = server.stub.Tokenize(pb.TokenizeRequest(prompt=text))
    assert (reply.token_ids, reply.max_model_len) == (expected, CONTEXT)
    bare = server.stub.Tokenize(pb.TokenizeRequest(prompt=text, add_special_tokens=False)).token_ids
    assert bare == expected[1:]
    assert server.stub.Detokenize(pb.DetokenizeRequest(token_ids=bare)).text == text
    plain = server.stub.Detokenize(pb.DetokenizeRequest(token_ids=expected, skip_special_tokens=True))
    assert plain.text == text.replace("<|end|>", "")


def test_tokenize_renders_a_conversation(server: Server) -> None:
    ids = server.stub.Tokenize(pb.TokenizeRequest(messages=[{"role": "user", "content": "a\0b"}])).token_ids
    text = server.stub.Detokenize(pb.DetokenizeRequest(token_ids=ids)).text
    assert text == "<|begin|><|turn|>user\na\0b<|end|><|turn|>assistant\n"


def test_tokenize_and_detokenize_check_their_input(server: Server) -> None:
    def detokenize(ids: list[int]) -> str:
        return server.stub.Detokenize(pb.DetokenizeRequest(token_ids=ids)).text

    assert detokenize([0xF0, 0x9F, ord("a")]) == "\ufffda"
    assert_fails(Code.INVALID_ARGUMENT, "token id -1", lambda: detokenize([-1]))
    assert_fails(Code.RESOURCE_EXHAUSTED, "in parts", lambda: detokenize([BEGIN_ID] * 500_000))
    assert_fails(Code.INVALID_ARGUMENT, "no prompt", lambda: server.stub.Tokenize(pb.TokenizeRequest()))
    elsewhere = pb.TokenizeRequest(prompt="a", model="other")
    assert_fails(Code.NOT_FOUND, "not served", lambda: server.stub.Tokenize(elsewhere))


def test_get_memory_gives_the_plan(server: Server, folder: Path) -> None:
    plan = run_json("plan", folder, *FLAGS, *SMALL_STEPS, "--kv-tokens", 2 * CONTEXT)
    memory = server.memory()
    for name in ("fits", "max_model_len", "kv_tokens", "host_bytes"):
        assert getattr(memory, name) == plan[name], name
    assert (memory.device, memory.dtype, memory.kv_cache_dtype) == ("cpu", "bfloat16", "bfloat16")
    assert (memory.max_num_batched_tokens, memory.max_num_seqs) == (64, 8)
    (rank,) = memory.ranks
    for part in ("reserve", "weights", "kv", "workspace", "total", "offloaded"):
        assert getattr(rank, f"{part}_bytes") == plan["ranks"][0][f"{part}_bytes"], part
    assert sum(workspace.bytes for workspace in rank.workspaces) == rank.workspace_bytes
    assert rank.budget_bytes >= rank.total_bytes and rank.device_name


def test_get_memory_counts_the_work(server: Server) -> None:
    before = server.memory().statistics
    assert before.pages * before.page_tokens == 2 * CONTEXT
    request = {"prompt_token_ids": list(b"count me" * 5 + b">"), "max_tokens": 3}
    with paused_workers(server):
        call = server.stream(**request)
        wait_for(lambda: server.memory().statistics.pages_held == 3, "the prompt's pages to be held")
    assert join_replies(call)[0].usage.cached_tokens == 0
    assert server.generate(**request)[0].usage.cached_tokens == 32
    after = server.memory().statistics
    names = ("prompt_tokens", "cached_tokens", "generated_tokens", "steps")
    assert [getattr(after, name) - getattr(before, name) for name in names] == [82, 32, 6, 6]


def test_reflection_gives_the_published_schema(server: Server) -> None:
    database = ProtoReflectionDescriptorDatabase(server.channel)
    pool = descriptor_pool.DescriptorPool(database)
    services = list(database.get_services())
    assert {"plimsoll.v1.Inference", "grpc.health.v1.Health"} < set(services)
    assert all(pool.FindServiceByName(name).methods for name in services)

    def outline(file: Any) -> list[Any]:
        fields = [(m.name, f) for m in file.message_type for f in m.field]
        return [(name, f.name, f.number, f.type, f.label, f.proto3_optional) for name, f in fields]

    published = descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    assert outline(database.FindFileByName("plimsoll.proto")) == outline(published)
    with pytest.raises(KeyError):
        database.FindFileContainingSymbol("plimsoll.v1.Inferenc")


def test_grpcurl_describes_and_probes(server: Server, grpcurl: Path) -> None:
    def output(*args: str) -> str:
        return run("-plaintext", server.address, *args, program=grpcurl).stdout

    assert "plimsoll.v1.Inference.Generate\n" in output("list", "plimsoll.v1.Inference")
    assert "// Text to continue." in output("describe", "plimsoll.v1.GenerateRequest")
    assert json.loads(output("grpc.health.v1.Health/Check")) == {"status": "SERVING"}


def test_health_knows_the_services(server: Server) -> None:
    assert check_health(server.channel, "plimsoll.v1.Inference") == Health.SERVING
    assert_fails(Code.NOT_FOUND, "no service", lambda: check_health(server.channel, "plimsoll"))
    watch = watch_health(server.channel, "plimsoll")
    assert next(watch).status == Health.SERVICE_UNKNOWN
    watch.cancel()


def test_the_manuals_examples_run(server: Server, grpcurl: Path, tmp_path: Path) -> None:
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)
    assert {language for language, _ in blocks} == {"sh", "python"}
    (tmp_path / "proto").symlink_to(ROOT / "proto")
    for language, text in blocks:
        (tmp_path / "example").write_text(text.replace("127.0.0.1:8001", server.address))
        shell = f"cd {shlex.quote(str(tmp_path))} && {'sh -e' if language == 'sh' else 'python3'} example"
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        run("-c", shell, program=Path("/bin/sh"), env={"PATH": path, "no_proxy": "127.0.0.1"})


# Starting and stopping


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_a_loading_server_answers_probes_and_refuses_work(folder: Path, tmp_path: Path, serve: Any) -> None:
    gate = tmp_path / "gate"
    worker = tmp_path / "plimsoll-worker-cpu"
    worker.write_text('#!/bin/sh\nuntil [ -e "$GATE" ]; do sleep 0.02; done\nexec "$WORKER" "$@"\n')
    worker.chmod(0o755)
    port = free_port()
    env = {"GATE": gate, "WORKER": BUILD / "bin" / worker.name}
    server = serve(folder, *FLAGS, "--grpc-port", port, "--worker-dir", tmp_path, env=env, ready=False)
    wait_for(lambda: len(server.pids()) > 1, "a worker to start")

    with connect(f"127.0.0.1:{port}") as channel:
        assert check_health(channel) == Health.NOT_SERVING
        watch = watch_health(channel)
        assert next(watch).status == Health.NOT_SERVING
        stub = pb_grpc.InferenceStub(channel)
        assert_fails(Code.UNAVAILABLE, "loading", lambda: list(stub.Generate(pb.GenerateRequest(prompt="a"))))
        assert_fails(Code.UNAVAILABLE, "loading", lambda: stub.Tokenize(pb.TokenizeRequest(prompt="a")))
        assert_fails(
            Code.UNAVAILABLE, "loading", lambda: stub.Detokenize(pb.DetokenizeRequest(token_ids=[1]))
        )
        assert_fails(Code.UNAVAILABLE, "loading", lambda: stub.GetMemory(pb.GetMemoryRequest()))
        gate.touch()
        assert next(watch).status == Health.SERVING
    server.wait_until_ready()
    assert_serves(server)


def test_a_drain_finishes_open_calls_and_refuses_new_ones(folder: Path, serve: Any) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS)
    watch = watch_health(server.channel)
    assert next(watch).status == Health.SERVING
    open_call = UnreadCall(server)
    server.send_signal(signal.SIGTERM)

    assert next(watch).status == Health.NOT_SERVING
    assert_fails(Code.UNAVAILABLE, "stopping", lambda: next(watch))
    assert check_health(server.connect()) == Health.NOT_SERVING
    assert_fails(Code.UNAVAILABLE, "stopping", lambda: server.generate(prompt="!"))
    assert server.memory().statistics.open_requests == 1
    open_call.finish()
    assert server.wait() == 0  # with its clients still connected
    assert not re.search("warning|error", server.stderr)

    assert_serves(serve(folder, *FLAGS, *SMALL_STEPS, "--grpc-port", server.port))


def test_a_taken_port_gives_one_message(server: Server, folder: Path) -> None:
    result = run("serve", folder, "--grpc-port", server.port, status=1)
    assert re.fullmatch(rf"plimsoll: error: port {server.port} .* in use; .*--grpc-port\n", result.stderr)
    assert_serves(server)


def test_a_client_that_is_not_grpc_leaves_no_noise_in_the_log(server: Server) -> None:
    log = server.stderr
    with socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE_S) as plain:
        plain.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        with contextlib.suppress(ConnectionResetError):
            while plain.recv(4096):
                pass
    assert_serves(server)
    assert server.stderr == log
