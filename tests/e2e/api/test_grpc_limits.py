"""gRPC calls that never send or never read have caps and deadlines, and probes have room of their own."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import pytest
from grpc_callers import (
    CALL_LIMIT,
    CHECK,
    CONNECTION_LIMIT,
    IMPATIENT,
    KEY,
    SHORT,
    STREAM_INFER,
    WATCH,
    WORDY,
    Keep,
    assert_takes_newcomers,
    wait_until_served,
)
from harness import Server
from raw_grpc import (
    PING,
    Connection,
    Frame,
    head,
    open_socket,
    prefix,
)
from scripted_server import (
    FLAGS,
    GENERATE,
    SMALL_STEPS,
    Code,
    Health,
    UnreadCall,
    assert_fails,
    wait_for_requests,
    watch_health,
)

from tools.grpc_client import join_replies, pb, pb_grpc
from tools.process import PATIENCE_S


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
    with server.paused_workers():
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
