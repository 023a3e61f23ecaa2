"""Whatever a client can hold on the gRPC port has a cap and a deadline, and probes have room of their own."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import random
import re
import resource
import signal
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc
import pytest
from authority import tls_flags
from cgroup import CgroupError, MemoryCgroup
from harness import PATIENCE_S, Server, join_replies, pb, pb_grpc, run, run_json, wait_for
from raw_grpc import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    GOAWAY,
    HEADERS,
    PING,
    PREFACE,
    RST_STREAM,
    SETTINGS,
    Connection,
    Frame,
    client_hello,
    head,
    open_socket,
    prefix,
    string_size,
    wait_until_closed,
)
from scripted_server import (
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
    paused_workers,
    wait_for_requests,
    watch_health,
)
from triton_calls import as_vllm, grpc_client, over_grpc, tensors
from tritonclient.grpc import service_pb2, service_pb2_grpc
from web import fetch

CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
STREAM_INFER = "/inference.GRPCInferenceService/ModelStreamInfer"
KEY = ("--api-key", "sesame")
WITH_KEY = {"authorization": "Bearer sesame"}
SHORT = pb.GenerateRequest(prompt=">", max_tokens=6)
WORDY = pb.GenerateRequest(**ENDLESS, logprobs=20)
IMPATIENT = ("--http-idle-timeout", 2)
FILLER = Frame(0x20, 0, 0, bytes(16000))  # of a kind that has no meaning
INDEXED, REPEAT = b"\x40\x01a\0", b"\xbe"  # a header that enters HPACK's table, and a byte that repeats it
# With the default queue.
CALL_LIMIT, CONNECTION_LIMIT = 1280, 1408

Keep = Callable[[Any], Any]


@pytest.fixture
def keep() -> Iterator[Keep]:
    """keep(client) gives it back, and closes it when the test ends. There may be thousands."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with contextlib.ExitStack() as stack:
        yield lambda client: stack.enter_context(contextlib.closing(client))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def descriptors(server: Server) -> int:
    return len(os.listdir(f"/proc/{server.pid}/fd"))


def answer(channel: grpc.Channel) -> str:
    call = pb_grpc.InferenceStub(channel).Generate(SHORT, PATIENCE_S, [*WITH_KEY.items()])
    return join_replies(call)[0].text


def assert_takes_newcomers(connect: Callable[[], grpc.Channel]) -> None:
    with connect() as channel:
        assert check_health(channel, "liveness") == Health.SERVING
    with connect() as channel:
        assert answer(channel) == "go END"


def wait_until_served(server: Server) -> None:
    def is_served() -> bool:
        try:
            return answer(server.channel) == "go END"
        except grpc.RpcError as error:
            assert error.code() == Code.RESOURCE_EXHAUSTED
            return False

    wait_for(is_served, "a call to be given room")


@contextlib.contextmanager
def silent_call(channel: grpc.Channel, path: str) -> Iterator[Any]:
    """A real client's call that sends no request."""
    over = threading.Event()

    def nothing() -> Iterator[bytes]:
        over.wait()
        yield from ()

    try:
        yield channel.stream_stream(path)(nothing())
    finally:
        over.set()


# Addresses


def is_open(host: str, address: str) -> bool:
    try:
        socket.create_connection((host, int(address.rpartition(":")[2])), PATIENCE_S).close()
    except OSError:
        return False
    return True


def has_ipv6() -> bool:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def test_a_host_means_the_same_for_grpc_as_for_http(folder: Path, serve: Any) -> None:
    reached = {"0.0.0.0": [True, False], **({"::": [True, True], "::1": [False, True]} if has_ipv6() else {})}
    for host, expected in reached.items():
        server = serve(folder, *FLAGS, *KEY, "--host", host)
        for address in (server.address, server.http_address):
            assert [is_open(own, address) for own in ("127.0.0.1", "::1")] == expected, address


# Connections


def secure_channel(server: Server, folder: Path) -> grpc.Channel:
    trust = grpc.ssl_channel_credentials((folder / "ca.pem").read_bytes())
    alone = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.secure_channel(server.address, trust, alone)


def leave_handshakes_unfinished(server: Server, folder: Path, count: int, keep: Keep) -> None:
    at_rest, hello = descriptors(server), client_hello()
    for number in range(count):
        keep(open_socket(server.address)).sendall(hello)
        assert number % 100 or descriptors(server) <= at_rest + CONNECTION_LIMIT
    assert_takes_newcomers(lambda: secure_channel(server, folder))


def test_unfinished_handshakes_are_capped_and_lock_nobody_out(
    folder: Path, serve: Any, certificates: Path, keep: Keep
) -> None:
    server = serve(folder, *FLAGS, *KEY, *tls_flags(certificates))
    leave_handshakes_unfinished(server, certificates, CONNECTION_LIMIT + 500, keep)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_12000_unfinished_handshakes_fit_a_cgroup_of_the_plans_size(
    folder: Path, certificates: Path, keep: Keep
) -> None:
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 13000:
        pytest.skip("the limit on open files is below 13,000")
    flags = (*FLAGS, *SMALL_STEPS, *KEY, *tls_flags(certificates))
    with contextlib.ExitStack() as stack:
        try:
            cgroup = stack.enter_context(MemoryCgroup(run_json("plan", folder, *flags)["host_bytes"]))
        except CgroupError as error:
            pytest.skip(str(error))
        server = stack.enter_context(Server(folder, *flags, wrapper=cgroup.wrapper))
        leave_handshakes_unfinished(server, certificates, 12000, keep)
        assert cgroup.kills() == 0


def test_a_handshake_has_a_deadline(folder: Path, serve: Any, certificates: Path, keep: Keep) -> None:
    plain = serve(folder, *FLAGS, *IMPATIENT)
    secure = serve(folder, *FLAGS, *IMPATIENT, *tls_flags(certificates))
    clients = []
    for server, start in [(plain, b""), (plain, PREFACE), (secure, b""), (secure, client_hello())]:
        clients.append(keep(open_socket(server.address)))
        clients[-1].sendall(start)
    stranger = keep(Connection(open_socket(plain.address)))
    for client in clients:
        wait_until_closed(client)
    assert [frame.kind for frame in stranger.frames()][-1] == GOAWAY


def test_a_handshake_has_a_size(folder: Path, serve: Any, certificates: Path, keep: Keep) -> None:
    server = serve(folder, *FLAGS, *tls_flags(certificates))
    client = keep(open_socket(server.address))
    record = b"\x16\x03\x01" + (16000).to_bytes(2, "big")
    with pytest.raises(ConnectionError):  # of a hello of 16 MB, which the sockets cannot hold
        client.sendall(record + b"\x01\xff\xff\xff" + bytes(15996) + (record + bytes(16000)) * 1000)
    assert_takes_newcomers(lambda: secure_channel(server, certificates))


def test_grpcurl_is_served_over_tls_with_a_certificate(
    folder: Path, serve: Any, certificates: Path, grpcurl: Path
) -> None:
    server = serve(folder, *FLAGS, *tls_flags(certificates), "--ssl-ca-certs", certificates / "ca.pem")
    flags = ["-cacert", certificates / "ca.pem", "-cert", certificates / "client.pem"]
    flags += ["-key", certificates / "client.key", "-d", json.dumps({"prompt": "x" * 30000, "max_tokens": 1})]
    assert json.loads(run(*flags, server.address, GENERATE[1:], program=grpcurl).stdout)["text"] == "x"


def test_tls_1_2_is_served(folder: Path, serve: Any, certificates: Path, keep: Keep) -> None:
    server = serve(folder, *FLAGS, *tls_flags(certificates))
    context = ssl.create_default_context(cafile=certificates / "ca.pem")
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols(["h2"])
    client = keep(Connection(context.wrap_socket(open_socket(server.address), server_hostname="127.0.0.1")))
    assert client.socket.selected_alpn_protocol() == "h2"
    stream = client.call(head(CHECK), b"")
    assert client.wait_for_ends(1) == [stream]


def test_connections_follow_the_limit_on_descriptors(folder: Path, serve: Any, keep: Keep) -> None:
    server = serve(folder, *FLAGS, *KEY, wrapper=["prlimit", "--nofile=1024:1024"])
    known = keep(Connection(open_socket(server.address)))
    known.call(head(GENERATE, **WITH_KEY), SHORT.SerializeToString())
    known.wait_for_ends(1)
    elsewhere = keep(Connection(open_socket(server.address, source="127.0.0.2")))

    idle = [keep(open_socket(server.address)) for _ in range(1100)]
    assert_takes_newcomers(server.connect)
    assert fetch(server, "/health").status == 200
    wait_until_closed(idle[0])
    # Strangers displace neither a client with a key, nor one from another address.
    assert GOAWAY not in [frame.kind for frame in known.catch_up() + elsewhere.catch_up()]
    assert "takes no connections" not in server.stderr


def test_connections_with_silent_calls_leave_room(folder: Path, serve: Any, keep: Keep) -> None:
    server = serve(folder, *FLAGS, "--http-idle-timeout", 1000, wrapper=["prlimit", "--nofile=400:400"])
    for _ in range(400):
        client = keep(Connection(open_socket(server.address)))
        client.begin(head(GENERATE))
        client.catch_up()
    assert check_health(server.connect(), "liveness") == Health.SERVING
    wait_until_served(server)


def test_a_listener_that_cannot_accept_fails_the_probes_until_it_can(
    folder: Path, serve: Any, keep: Keep
) -> None:
    server = serve(folder, *FLAGS)
    is_live = service_pb2_grpc.GRPCInferenceServiceStub(server.channel).ServerLive
    unread = server.stream(**ENDLESS, logprobs=20)
    next(unread)  # its connection now has work, and is not closed to make room
    watch = watch_health(server.channel, "liveness")
    assert next(watch).status == Health.SERVING
    limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    keep(open_socket(server.address))
    assert next(watch).status == Health.NOT_SERVING
    assert check_health(server.channel) == Health.NOT_SERVING
    assert not is_live(service_pb2.ServerLiveRequest()).live
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
    assert next(watch).status == Health.SERVING
    unread.cancel()
    assert_takes_newcomers(server.connect)


# Calls that never send


@pytest.mark.parametrize("path", [CHECK, WATCH])
def test_probes_with_no_message_lock_nobody_out(folder: Path, serve: Any, keep: Keep, path: str) -> None:
    server = serve(folder, *FLAGS, *KEY)
    watch = watch_health(server.channel)
    assert next(watch).status == Health.SERVING
    for count in (1344, 2 * CONNECTION_LIMIT):
        stranger = keep(Connection(open_socket(server.address)))
        for _ in range(count):
            stranger.begin(head(path))
        displaced = [frame for frame in stranger.catch_up() if frame.ends_call]
        assert_takes_newcomers(server.connect)
    assert displaced
    assert watch.is_active()


def test_calls_with_no_message_make_way(folder: Path, serve: Any, keep: Keep) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS)
    running = UnreadCall(server)
    greedy = keep(Connection(open_socket(server.address)))
    for _ in range(CALL_LIMIT + 64):
        greedy.begin(head(GENERATE))
    greedy.wait_for_ends(65)
    assert_takes_newcomers(server.connect)
    running.finish()


def test_a_request_has_a_deadline_but_a_stream_may_rest(folder: Path, serve: Any, keep: Keep) -> None:
    server = serve(folder, *FLAGS, *IMPATIENT)
    client = keep(Connection(open_socket(server.address)))
    resting = client.begin(head(STREAM_INFER))
    late = [client.begin(head(path)) for path in (CHECK, GENERATE, GENERATE, STREAM_INFER)]
    for stream in late[2:]:
        client.write(stream, prefix(10) + b"half")
    with silent_call(server.channel, CHECK) as call:
        assert_fails(Code.DEADLINE_EXCEEDED, "took over 2 s to arrive", lambda: list(call))
    assert sorted(client.wait_for_ends(len(late))) == late
    assert resting not in [frame.stream for frame in client.catch_up()]


def test_the_server_keeps_a_clients_own_deadline(server: Server, keep: Keep) -> None:
    client = keep(Connection(open_socket(server.address)))
    with paused_workers(server):
        client.call(head(GENERATE, grpc_timeout="99999999H"), SHORT.SerializeToString())
        hasty = client.call(head(GENERATE, grpc_timeout="50m"), SHORT.SerializeToString())
        assert client.wait_for_ends(1) == [hasty]
        wait_for_requests(server, 1)
    client.wait_for_ends(1)


# Calls that never read


def test_calls_that_are_never_read_time_out(folder: Path, serve: Any, keep: Keep) -> None:
    server = serve(folder, *FLAGS, *IMPATIENT, "--max-num-seqs", 128, "--kv-tokens", 1 << 17)
    client = keep(Connection(open_socket(server.address), window=0))
    streams = [client.call(head(GENERATE), WORDY.SerializeToString()) for _ in range(110)]
    assert_takes_newcomers(server.connect)
    assert sorted(client.wait_for_ends(len(streams))) == streams
    server.wait_until_idle()


def test_an_unread_call_gives_up_a_full_queue(folder: Path, serve: Any) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, *IMPATIENT, "--max-queued-requests", 1)
    # Otherwise it would have the minutes that a slow reader needs for such a window.
    wide = server.connect(("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 500_000))
    call = pb_grpc.InferenceStub(wide).Generate(WORDY, PATIENCE_S)
    wait_for_requests(server, 1)
    wait_until_served(server)
    assert_fails(Code.DEADLINE_EXCEEDED, "left unread for over 2 s", lambda: list(call))


def test_a_reader_at_4_kb_a_second_is_served(folder: Path, serve: Any) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, *IMPATIENT)
    channel = server.connect(("grpc.http2.bdp_probe", 0))
    request = pb.GenerateRequest(prompt="x", max_tokens=3000, logprobs=20)
    replies, read_bytes, start = [], 0, time.monotonic()
    for reply in pb_grpc.InferenceStub(channel).Generate(request, PATIENCE_S):
        replies.append(reply)
        read_bytes += reply.ByteSize()
        # For twice the server's patience, in which the client's library asks for nothing.
        time.sleep(max(start + min(read_bytes / 4000, 4) - time.monotonic(), 0))
    assert join_replies(replies)[0].text == "x" * 3000


def test_a_connection_that_is_not_read_is_closed(folder: Path, serve: Any, keep: Keep) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, *IMPATIENT)
    client = keep(Connection(open_socket(server.address), window=1 << 30))
    client.call(head(GENERATE), WORDY.SerializeToString())
    with pytest.raises(ConnectionError):  # it stays in touch, but the server stops listening
        while True:
            client.send(*[Frame(PING, 0, 0, bytes(8))] * 1000)
    server.wait_until_idle()


def test_a_connection_that_is_not_read_does_not_delay_the_exit(folder: Path, serve: Any, keep: Keep) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, "--drain-timeout", 0, "--http-idle-timeout", 1000)
    client = keep(Connection(open_socket(server.address), window=1 << 30))
    client.call(head(GENERATE), WORDY.SerializeToString())
    wait_for_requests(server, 1)
    UnreadCall(server).finish()  # a megabyte, by which time the other call has filled every buffer
    server.send_signal(signal.SIGTERM)
    assert server.wait(30) == 0  # sooner than gRPC's keepalive would give up on the connection


def test_unread_streams_hold_small_socket_buffers(server: Server, keep: Keep) -> None:
    clients = [keep(Connection(open_socket(server.address), window=1 << 30)) for _ in range(4)]
    for client in clients:
        client.call(head(GENERATE), WORDY.SerializeToString())
    wait_for_requests(server, len(clients))
    UnreadCall(server).finish()  # a megabyte, which each of the others could have made meanwhile
    rows = [line.split() for line in Path(f"/proc/{server.pid}/net/tcp").read_text().splitlines()]
    unsent = [int(row[4].split(":")[0], 16) for row in rows if row[1].endswith(f":{server.port:04X}")]
    assert 0 < max(unsent) <= 68 * 1024
    for client in clients:
        client.close()


# Messages


def test_an_oversized_message_harms_only_its_sender(server: Server) -> None:
    replies: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in range(9)]
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(grpc_client(server)) for _ in replies]  # on one connection
        for client, heard in zip(clients, replies, strict=True):
            client.start_stream(lambda result, error, heard=heard: heard.put(error or result), PATIENCE_S)
        with paused_workers(server):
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
        with paused_workers(server):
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
    with paused_workers(server):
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


def test_a_client_cannot_write_its_own_ticket(server: Server, keep: Keep) -> None:
    assert list(server.stub.Generate(SHORT, PATIENCE_S, [("plimsoll-ticket", "a" * 32)]))
    # A last header whose value is so long that it takes in the gate's.
    client = keep(Connection(open_socket(server.address)))
    swallowing = head(GENERATE, plimsoll_ticket="a" * 32) + b"\0\x04note" + bytes([50])
    with paused_workers(server):
        stream = client.call(swallowing, SHORT.SerializeToString())
        assert any(
            frame.stream == stream and (frame.ends_call or frame.kind == RST_STREAM)
            for frame in client.frames()
        )
    assert_serves(server)


# The plan


def resident_bytes(server: Server) -> int:
    match = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{server.pid}/status").read_text())
    assert match
    return int(match[1]) * 1024


@pytest.mark.unsanitized
def test_the_dearest_connections_fit_their_line_of_the_plan(
    folder: Path, serve: Any, certificates: Path, keep: Keep
) -> None:
    flags = (*FLAGS, *tls_flags(certificates), "--http-port", "off", "--metrics-port", "off")
    plan = run_json("plan", folder, *flags)
    (planned,) = [part["bytes"] for part in plan["hosts"][0]["parts"] if part["name"] == "connections"]
    server = serve(folder, *flags)
    context = ssl.create_default_context(cafile=certificates / "ca.pem")
    context.set_alpn_protocols(["h2"])
    # Enough to fill HPACK's table, and a call's metadata.
    indexed = b"".join(b"\x40\x02%c%c\0" % (97 + i // 26, 97 + i % 26) for i in range(215))
    unfinished = head(CHECK, note="a" * 40000)
    count, before = 100, resident_bytes(server)
    for _ in range(count):
        client = keep(
            Connection(context.wrap_socket(open_socket(server.address), server_hostname="127.0.0.1"))
        )
        client.call(head(WATCH) + indexed, b"")
        client.send(*[FILLER] * 10)
        client.catch_up()
        client.send(
            Frame(HEADERS, 0, 3, unfinished[:16000]), Frame(CONTINUATION, 0, 3, unfinished[16000:32000])
        )
    assert check_health(keep(secure_channel(server, certificates))) == Health.SERVING
    assert (resident_bytes(server) - before) / count <= planned / plan["limits"]["max_connections"]["grpc"]


# Health checking


def test_a_clients_own_health_checking_works_with_a_key(folder: Path, serve: Any) -> None:
    server = serve(folder, *FLAGS, *KEY)
    config = {"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}
    assert answer(server.connect(("grpc.service_config", json.dumps(config)))) == "go END"
    # The client does check: it sends nothing to a server that it finds unwell.
    config["healthCheckConfig"] = {"serviceName": "absent"}
    unwell = server.connect(("grpc.service_config", json.dumps(config)))
    assert_fails(Code.UNAVAILABLE, "unhealthy", lambda: answer(unwell))
