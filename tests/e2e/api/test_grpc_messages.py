"""A gRPC message that is too large, stalled or damaged harms only its sender."""

from __future__ import annotations

import contextlib
import queue
import random
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import pytest
from grpc_callers import (
    CHECK,
    FILLER,
    SHORT,
    STREAM_INFER,
    WATCH,
    WORDY,
    Keep,
    assert_takes_newcomers,
)
from harness import Server
from raw_grpc import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    GOAWAY,
    HEADERS,
    PREFACE,
    RST_STREAM,
    SETTINGS,
    Connection,
    Frame,
    head,
    open_socket,
    prefix,
    string_size,
)
from scripted_server import (
    FLAGS,
    GENERATE,
    REQUEST_LIMIT,
    Code,
    UnreadCall,
    assert_fails,
    assert_serves,
    check_health,
    wait_for_requests,
)
from triton_calls import as_vllm, grpc_client, over_grpc, tensors
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tools.grpc_client import join_replies, pb
from tools.process import PATIENCE_S, wait_for

INDEXED, REPEAT = b"\x40\x01a\0", b"\xbe"  # a header that enters HPACK's table, and a byte that repeats it


def test_an_oversized_message_harms_only_its_sender(server: Server) -> None:
    replies: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in range(9)]
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(grpc_client(server)) for _ in replies]  # on one connection
        for client, heard in zip(clients, replies, strict=True):
            client.start_stream(lambda result, error, heard=heard: heard.put(error or result), PATIENCE_S)
        with server.paused_workers():
            for client in clients[1:]:
                client.async_stream_infer("", tensors(over_grpc, **as_vllm("<")))
            wait_for_requests(server, 8)
            clients[0].async_stream_infer("", tensors(over_grpc, **as_vllm("a" * 90_000_000)))
            refusal = replies[0].get(timeout=PATIENCE_S)
        assert refusal.status() == str(Code.RESOURCE_EXHAUSTED)
        assert f"the limit is {REQUEST_LIMIT}" in refusal.message()
        for heard in replies[1:]:
            assert heard.get(timeout=PATIENCE_S).as_numpy("text_output")[0] == b"<b"


def test_a_slow_small_request_is_served_beside_large_ones(server: Server) -> None:
    sent = threading.Event()

    def slowly() -> Iterator[bytes]:
        sent.wait()
        yield SHORT.SerializeToString()

    slow = server.channel.stream_stream(GENERATE, response_deserializer=pb.GenerateReply.FromString)(slowly())
    # Their tokens stay in the queue, so the server grows by some 40 MB while the small one is on its way.
    large = pb.GenerateRequest(prompts=[{"prompt_token_ids": [97] * 30_000}] * 4, max_tokens=1)
    try:
        with server.paused_workers():
            others = [server.stub.Generate(large, PATIENCE_S) for _ in range(80)]
            wait_for_requests(server, len(others))
            time.sleep(0.3)  # for several rounds of the server's deadlines
            assert all(call.cancel() for call in others)
    finally:
        sent.set()
    assert join_replies(slow)[0].text == "go END"


def takes_request(server: Server, size: int) -> bool:
    large = pb.GenerateRequest(prompt="a" * (size - 9)).SerializeToString() + SHORT.SerializeToString()
    call = server.channel.unary_stream(GENERATE)(large, PATIENCE_S)
    with contextlib.suppress(grpc.RpcError):
        list(call)
    assert call.code() == Code.OK or "requests that are arriving is in use" in call.details()
    return call.code() == Code.OK


def test_stalled_uploads_make_way(folder: Path, serve: Any, keep: Keep) -> None:
    limit = 60_000  # within a stream's first window
    server = serve(folder, *FLAGS, "--max-request-bytes", limit, "--http-idle-timeout", 1000)
    staller = keep(Connection(open_socket(server.address)))
    refused = []
    while not refused:
        staller.write(staller.begin(head(GENERATE)), prefix(limit) + bytes(limit - 1))
        refused = [frame for frame in staller.catch_up() if frame.ends_call]
    assert_serves(server)
    wait_for(lambda: takes_request(server, limit), "a stalled upload to be displaced")


def test_requests_that_wait_behind_an_unread_reply_make_way(folder: Path, serve: Any, keep: Keep) -> None:
    limit = 60_000
    server = serve(folder, *FLAGS, "--max-request-bytes", limit, "--http-idle-timeout", 1000)
    client = keep(Connection(open_socket(server.address), window=0))
    requests = [
        service_pb2.ModelInferRequest(
            model_name="absent", raw_input_contents=[bytes(size)]
        ).SerializeToString()
        for size in (0, limit // 3)
    ]
    refused = []
    while not refused:
        client.write(client.begin(head(STREAM_INFER)), b"".join(prefix(len(r)) + r for r in requests))
        refused = [frame for frame in client.catch_up() if frame.ends_call]
    wait_for(lambda: takes_request(server, limit), "a stream to be displaced")


@pytest.mark.parametrize("path", [GENERATE, WATCH])
def test_a_method_that_takes_one_request_keeps_no_second(server: Server, path: str) -> None:
    first = WORDY.SerializeToString() if path == GENERATE else b""
    with server.paused_workers():
        call = server.channel.stream_stream(path)(iter([first, b""]), PATIENCE_S)
        assert_fails(Code.INVALID_ARGUMENT, "takes one request", lambda: list(call))


def scatter(client: Connection, streams: list[int], rounds: int) -> None:
    """Bytes of requests, so far apart that each keeps one of gRPC's chunks of input in memory."""
    for stream in streams:
        client.write(stream, prefix(1000))
    for stream in streams * rounds:
        client.send(Frame(DATA, 0, stream, b"a"), *[FILLER] * 4)


@pytest.mark.parametrize("path", [GENERATE, CHECK])
def test_a_request_is_charged_for_the_memory_that_it_keeps(
    folder: Path, serve: Any, keep: Keep, path: str
) -> None:
    server = serve(folder, *FLAGS, "--max-request-bytes", "1KiB")
    client = keep(Connection(open_socket(server.address)))
    scatter(client, [client.begin(head(path)) for _ in range(10)], 20)
    assert any(frame.ends_call for frame in client.catch_up())
    assert_takes_newcomers(server.connect)


def test_a_stream_takes_requests_that_are_sent_ahead(server: Server) -> None:
    stub = service_pb2_grpc.GRPCInferenceServiceStub(server.channel)
    sizes = random.Random(1).choices([0, 10, 16_379, 70_000, 300_000], k=60)
    requests = [
        service_pb2.ModelInferRequest(id=str(number), model_name="absent", raw_input_contents=[bytes(size)])
        for number, size in enumerate(sizes)
    ]
    replies = stub.ModelStreamInfer(iter(requests), PATIENCE_S)
    assert [reply.infer_response.id for reply in replies] == [request.id for request in requests]


def test_a_probe_takes_only_a_short_request(server: Server) -> None:
    assert_fails(Code.RESOURCE_EXHAUSTED, "shorter name", lambda: check_health(server.channel, "a" * 2000))


def test_metadata_has_a_limit(server: Server, keep: Keep) -> None:
    def call(size: int) -> list[Any]:
        return list(server.stub.Generate(SHORT, PATIENCE_S, [("note", "a" * size)]))

    assert call(7000)
    assert_fails(Code.RESOURCE_EXHAUSTED, "", lambda: call(17_000))
    endless = keep(Connection(open_socket(server.address)))
    # One value that is never whole, so that gRPC has no cause of its own to end the connection.
    endless.send(Frame(HEADERS, 0, 1, head(CHECK) + b"\0\x04note" + string_size(1 << 24)))
    with pytest.raises(ConnectionError):
        endless.send(*[Frame(CONTINUATION, 0, 1, b"a" * 16000)] * 1000)
    assert_serves(server)


def is_exhausted(end: Frame) -> bool:
    return b"grpc-status\x01%d" % Code.RESOURCE_EXHAUSTED.value[0] in end.payload


def test_metadata_has_a_limit_before_a_client_acknowledges_it(server: Server, keep: Keep) -> None:
    client = keep(Connection(open_socket(server.address)))
    client.call(head(CHECK) + INDEXED + REPEAT * 15000, b"")
    assert is_exhausted(next(frame for frame in client.frames() if frame.ends_call))


def test_metadata_cannot_pass_its_limit_in_parts(server: Server, keep: Keep) -> None:
    part = REPEAT * 200  # within the limit, once
    first, last = (
        Frame(HEADERS, 0, 1, head(CHECK) + INDEXED + part),
        Frame(CONTINUATION, END_HEADERS, 1, part),
    )
    client = keep(Connection(open_socket(server.address)))
    client.send(first, last, Frame(DATA, 0, 1, prefix(0)))
    assert is_exhausted(next(frame for frame in client.frames() if frame.ends_call))
    in_three = [first, last._replace(flags=0), last]
    trailers = [first._replace(flags=END_HEADERS), Frame(HEADERS, END_HEADERS | END_STREAM, 1, part)]
    for frames in (in_three, trailers):
        client = keep(Connection(open_socket(server.address)))
        client.send(*frames)
        with pytest.raises(ConnectionError):
            client.catch_up()


def test_damaged_frames_disturb_no_other_client(server: Server) -> None:
    request = SHORT.SerializeToString()
    frames = [Frame(SETTINGS, 0, 0)]
    for stream, path in {
        1: GENERATE,
        3: STREAM_INFER,
        5: CHECK,
        7: "/plimsoll.v1.Inference/Tokenize",
    }.items():
        frames += [Frame(HEADERS, END_HEADERS, stream, head(path, grpc_timeout="9S"))]
        frames += [Frame(DATA, last, stream, prefix(len(request)) + request) for last in (0, 1)]
    sound = b"".join(frame.encode() for frame in frames)
    running, draw = UnreadCall(server), random.Random(1)
    for _ in range(1000):
        damaged = bytearray(sound)
        for _ in range(draw.randint(1, 3)):
            damaged[draw.randrange(len(damaged))] = draw.choice([0, 1, 3, 255, draw.randrange(256)])
        with open_socket(server.address) as client:
            client.sendall(PREFACE + damaged)
            client.recv(1)
    running.finish()


def test_thousands_of_cancellations_leave_a_connection_open(server: Server, keep: Keep) -> None:
    client = keep(Connection(open_socket(server.address)))
    for _ in range(3000):
        client.cancel(client.begin(head(GENERATE)))
    assert GOAWAY not in [frame.kind for frame in client.catch_up()]


def test_a_client_cannot_write_its_own_rpc_id(server: Server, keep: Keep) -> None:
    assert list(server.stub.Generate(SHORT, PATIENCE_S, [("plimsoll-rpc-id", "a" * 32)]))
    # A last header whose value is so long that it takes in the one that the proxy adds.
    client = keep(Connection(open_socket(server.address)))
    swallowing = head(GENERATE, plimsoll_rpc_id="a" * 32) + b"\0\x04note" + bytes([50])
    with server.paused_workers():
        stream = client.call(swallowing, SHORT.SerializeToString())
        assert any(
            frame.stream == stream and (frame.ends_call or frame.kind == RST_STREAM)
            for frame in client.frames()
        )
    assert_serves(server)
