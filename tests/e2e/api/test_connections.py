"""The HTTP ports' connections: their caps, deadlines and buffers, and the room that probes keep."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import resource
import signal
import socket
import ssl
import struct
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from harness import Server, error_of, run, tool
from scripted_server import FLAGS, SMALL_STEPS, assert_serves, wait_for_requests
from web import (
    begin,
    begin_unread,
    complete,
    fetch,
    metrics,
    open_socket,
    openai_client,
    read_all,
    read_answer,
)

from tools.certificates import tls_flags
from tools.process import PATIENCE_S, wait_for

KEY = {"Authorization": "Bearer sesame"}
COMPLETIONS = "/v1/completions"
KIB = 1024
SO_TIMESTAMPNS = 35
TCP_LISTEN = "0A"


@pytest.fixture
def stack() -> Iterator[contextlib.ExitStack]:
    """Closes the test's sockets, of which there may be more than a shell's usual limit."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with contextlib.ExitStack() as sockets:
        yield sockets
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def ulimit(descriptors: int) -> dict[str, Any]:
    return {"wrapper": ["prlimit", f"--nofile={descriptors}"]}


def refusals(server: Server, reason: str, port: str = "http") -> float:
    return metrics(server.metrics_address)[f'plimsoll_refusals_total{{port="{port}",reason="{reason}"}}']


def connections(server: Server) -> float:
    return metrics(server.metrics_address)['plimsoll_connections{port="http"}']


def cap(server: Server, port: str = "http") -> int:
    return int(metrics(server.metrics_address)[f'plimsoll_connections_limit{{port="{port}"}}'])


def kernel_queues(address: str) -> list[int]:
    """The bytes that the kernel holds for each of a port's connections, those without an owner included.

    The kernel's table is no snapshot: it repeats rows while other processes open sockets. So a connection is
    known by its two ends.
    """
    port = f":{int(address.rpartition(':')[2]):04X}"
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    held = {
        (local, remote): sum(int(queue, 16) for queue in queues.split(":"))
        for _, local, remote, state, queues, *_ in rows
        if local.endswith(port) and state != TCP_LISTEN
    }
    return list(held.values())


def keep_alive(stack: contextlib.ExitStack, address: str, source: str = "127.0.0.1") -> Any:
    """Gives a function that calls on one connection, which is never opened again."""
    connection = http.client.HTTPConnection(address, timeout=PATIENCE_S, source_address=(source, 0))
    stack.callback(connection.close)
    connection.connect()
    connection.auto_open = 0

    def call(path: str, headers: Any = ()) -> Any:
        connection.request("GET", path, headers=dict(headers))
        return read_answer(connection)

    return call


def test_idle_connections_leave_descriptors_for_calls_probes_and_a_restart(
    serve: Any, folder: Path, stack: contextlib.ExitStack
) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, **ulimit(1024))
    server.wait_for_log("the limit on open files is 1024; raise ulimit -n to")
    planned = fetch(server, "/v1/memory").json()["limits"]["max_connections"]
    assert planned == {port: cap(server, port) for port in ("http", "grpc", "metrics")}
    assert sum(planned.values()) < 1024
    with server.paused_workers():
        waiting = begin(server.http_address, COMPLETIONS, {"prompt": "!"})
        wait_for_requests(server, 1)
        for address in (server.http_address, server.metrics_address):
            for _ in range(1100):
                stack.enter_context(open_socket(address))
            assert fetch(address, "/livez").status == 200
        assert connections(server) <= planned["http"]
        assert len(os.listdir(f"/proc/{server.pid}/fd")) < planned["http"] + planned["metrics"] + 64
        os.kill(server.pids()[1], signal.SIGKILL)
    assert read_answer(waiting).json()["choices"][0]["text"] == "😊"
    assert openai_client(server).completions.create(model="", prompt="!").choices[0].text == "😊"
    assert_serves(server)
    assert refusals(server, "connections") > 0 < refusals(server, "connections", "metrics")


def test_too_few_descriptors_are_refused_with_the_remedy(folder: Path) -> None:
    assert "raise ulimit -n" in error_of(run("serve", folder, status=2, **ulimit(100)))


def test_probes_are_answered_when_calls_have_taken_all_their_room(
    serve: Any, folder: Path, stack: contextlib.ExitStack
) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, **ulimit(256))
    calls = []
    with server.paused_workers():
        while refusals(server, "busy") == 0:
            assert len(calls) < cap(server)
            calls.append(begin(server.http_address, COMPLETIONS, {"prompt": "!"}))
            stack.callback(calls[-1].close)
            wait_for(
                lambda: server.memory().statistics.open_requests + refusals(server, "busy") == len(calls),
                "the call to be taken or refused",
            )
        read_answer(calls.pop()).assert_error(429, "raise its ulimit -n")
        for _ in range(2 * cap(server)):
            stack.enter_context(open_socket(server.http_address))
        for address in (server.http_address, server.metrics_address):
            assert [fetch(address, path).status for path in ("/livez", "/health", "/metrics")] == [200] * 3
    assert {read_answer(call).json()["choices"][0]["text"] for call in calls} == {"😊"}


@pytest.mark.parametrize("path", ["/", "/metrics", "/v1/models"])
def test_clients_with_no_key_that_never_read_cannot_lock_out_those_with_one(
    serve: Any, folder: Path, stack: contextlib.ExitStack, path: str
) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, "--api-key", "sesame", "--max-queued-requests", 1)
    known = keep_alive(stack, server.http_address)
    assert known("/version", KEY).status == 200
    for _ in range(cap(server) + 50):
        stranger = stack.enter_context(open_socket(server.http_address, receive_bytes=KIB))
        stranger.sendall(f"GET {path} HTTP/1.1\r\nHost: h\r\n\r\n".encode() * 20)
    wait_for(lambda: refusals(server, "connections") >= 50, "the port to be full")
    assert known("/version", KEY).status == fetch(server, "/livez").status == 200
    assert openai_client(server, "sesame").completions.create(model="", prompt="!").choices[0].text == "😊"


def test_a_flood_displaces_only_connections_from_its_own_address(
    serve: Any, folder: Path, stack: contextlib.ExitStack
) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS)
    scraper = keep_alive(stack, server.metrics_address, source="127.0.0.2")
    assert scraper("/livez").status == 200
    flood = [stack.enter_context(open_socket(server.metrics_address)) for _ in range(200)]
    assert read_all(flood[0]) == b""
    assert fetch(server.metrics_address, "/livez").status == scraper("/livez").status == 200


def test_idle_connections_with_a_key_leave_room_for_new_clients(
    serve: Any, folder: Path, stack: contextlib.ExitStack
) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, **ulimit(256))
    for _ in range(cap(server)):
        assert keep_alive(stack, server.http_address)("/version").status == 200
    newcomers = [keep_alive(stack, server.http_address) for _ in range(8)]
    assert fetch(server, "/livez").status == 200  # so all of those have been accepted
    assert [call("/version").status for call in newcomers] == [200] * 8


def trickle(plain: socket.socket) -> None:
    """Sends a byte now and then, until the server has had enough."""

    def is_cut() -> bool:
        try:
            plain.send(b"a")
        except OSError:
            return True
        time.sleep(0.1)
        return False

    wait_for(is_cut, "the connection to be cut")


@pytest.mark.parametrize(
    "opening",
    [
        b"GET /livez HTTP/1.1\r\nHost: ",
        b"GET /livez HTTP/1.1\r\nHost: h\r\n\r\nGET /livez HTTP/1.1\r\nHost: ",
        b"POST /v1/completions HTTP/1.1\r\nHost: h\r\nContent-Length: 9999\r\n\r\n",
    ],
    ids=["head", "second head", "refused body"],
)
def test_a_request_that_trickles_has_a_deadline(serve: Any, folder: Path, opening: bytes) -> None:
    server = serve(folder, *FLAGS, "--api-key", "sesame", "--http-idle-timeout", 1)
    with open_socket(server.http_address) as plain:
        plain.sendall(opening)
        trickle(plain)


def client_hello(declared_bytes: int, sent_bytes: int) -> bytes:
    message = b"\x01" + declared_bytes.to_bytes(3, "big") + bytes(sent_bytes)
    pieces = [message[start : start + 16000] for start in range(0, len(message), 16000)]
    return b"".join(b"\x16\x03\x01" + len(piece).to_bytes(2, "big") + piece for piece in pieces)


def test_a_handshake_that_trickles_has_a_deadline(serve: Any, folder: Path, certificates: Path) -> None:
    server = serve(folder, *FLAGS, *tls_flags(certificates), "--http-idle-timeout", 1)
    with open_socket(server.http_address) as plain:
        plain.sendall(client_hello(20000, 9000)[:100])
        trickle(plain)
    wait_for(lambda: connections(server) == 0, "the connection to be let go")


def test_handshakes_are_capped_in_number_and_in_size(
    serve: Any, folder: Path, certificates: Path, stack: contextlib.ExitStack
) -> None:
    server = serve(folder, *FLAGS, *tls_flags(certificates), **ulimit(256))
    with open_socket(server.http_address) as plain, contextlib.suppress(ConnectionError):
        plain.sendall(client_hello(16_000_000, 1_000_000))
        read_all(plain)
    assert refusals(server, "too_large") == 1

    for _ in range(300):
        with contextlib.suppress(ConnectionError):  # it has been displaced already
            stack.enter_context(open_socket(server.http_address)).sendall(client_hello(2000, 1000))
    curl = ("--noproxy", "*", "--fail", "--cacert", certificates / "ca.pem", "-d", '{"prompt": "!"}')
    assert "😊" in run(*curl, f"https://{server.http_address}{COMPLETIONS}", program=tool("curl")).stdout
    assert connections(server) <= cap(server)


def real_client_hello() -> bytes:
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(
            ssl.MemoryBIO(), sent, server_hostname="localhost"
        ).do_handshake()
    return sent.read()


def loop_state(server: Server) -> str:
    stats = (task.joinpath("stat").read_text() for task in Path(f"/proc/{server.pid}/task").iterdir())
    return next(stat.split()[2] for stat in stats if "(http-loop)" in stat)


@contextlib.contextmanager
def paused_loop(server: Server) -> Iterator[None]:
    """What clients send meanwhile is all there when the server next looks."""
    server.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: loop_state(server) == "T", "the server to pause")
        yield
    finally:
        server.send_signal(signal.SIGCONT)


def timed_clients(server: Server, stack: contextlib.ExitStack, sources: list[str]) -> list[socket.socket]:
    host, _, port = server.http_address.rpartition(":")
    clients = [
        stack.enter_context(socket.create_connection((host, int(port)), PATIENCE_S, (source, 0)))
        for source in sources
    ]
    for plain in clients:
        plain.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    wait_for(lambda: connections(server) == len(clients), "all to be accepted")
    return clients


def place_of(index: int, clients: list[socket.socket]) -> int:
    """How many of the clients were answered before this one."""
    stamps = [plain.recvmsg(1, socket.CMSG_SPACE(16))[1][0][2] for plain in clients]
    times = [struct.unpack("qq", stamp) for stamp in stamps]
    return sorted(times).index(times[index])


@pytest.mark.parametrize(("index", "source"), [(100, "127.0.0.2"), (0, "127.0.0.1")], ids=["apart", "first"])
def test_a_burst_of_handshakes_waits_for_another_addresss_or_an_earlier_one_and_then_costs_nothing(
    serve: Any, folder: Path, certificates: Path, stack: contextlib.ExitStack, index: int, source: str
) -> None:
    server, hello = serve(folder, *FLAGS, *tls_flags(certificates)), real_client_hello()
    clients = timed_clients(server, stack, [source if i == index else "127.0.0.1" for i in range(200)])
    with paused_loop(server):
        for plain in clients:
            plain.sendall(hello)
    assert place_of(index, clients) < 20
    wait_for(lambda: loop_state(server) == "S", "the loop to sleep")
    assert connections(server) == len(clients)
    server.stop()  # with each handshake half done


def test_a_handshake_that_was_answered_ends_before_new_ones_from_its_address(
    serve: Any, folder: Path, certificates: Path, stack: contextlib.ExitStack
) -> None:
    server, hello = serve(folder, *FLAGS, *tls_flags(certificates)), real_client_hello()
    clients = timed_clients(server, stack, ["127.0.0.1"] * 200)
    probe, received, sent = clients[100], ssl.MemoryBIO(), ssl.MemoryBIO()
    context = ssl.create_default_context(cafile=certificates / "ca.pem")
    tls = context.wrap_bio(received, sent, server_hostname="127.0.0.1")
    while not tls.version():
        try:
            tls.do_handshake()
        except ssl.SSLWantReadError:
            probe.sendall(sent.read())
            received.write(probe.recv(64 * KIB))
    tls.write(b"GET /livez HTTP/1.1\r\nHost: h\r\n\r\n")
    with paused_loop(server):
        for plain in clients:
            plain.sendall(sent.read() if plain is probe else hello)
    assert place_of(100, clients) < 40


@pytest.mark.unsanitized
def test_a_closed_connections_session_is_not_read_once_it_is_freed(
    serve: Any, folder: Path, certificates: Path
) -> None:
    """Such a read is inside GnuTLS, where no sanitizer sees it, so glibc spoils what is freed instead."""
    server = serve(folder, *FLAGS, *tls_flags(certificates), env={"MALLOC_PERTURB_": 165})
    context = ssl.create_default_context(cafile=certificates / "ca.pem")
    for _ in range(20):
        with open_socket(server.http_address) as plain:
            plain.sendall(b"this is no handshake")
            read_all(plain)
        assert fetch(server, "/livez", tls=context).status == 200


def test_unread_streams_hold_only_the_socket_buffers_that_were_planned(
    server: Server, stack: contextlib.ExitStack
) -> None:
    plan = fetch(server, "/v1/memory").json()
    (planned,) = (part["bytes"] for part in plan["hosts"][0]["parts"] if part["name"] == "socket buffers")
    streams = [begin_unread(server, 2000) for _ in range(20)]
    for stream in streams:
        stack.callback(stream.close)
    wait_for(lambda: sum(held > 8 * KIB for held in kernel_queues(server.http_address)) == 20, "the stalls")
    for stream in streams:  # and the other way: bytes that the server has no reason to read
        stream.sock.setblocking(False)
        stream.sock.send(bytes(1024 * KIB))
    complete(server, prompt="x", max_tokens=2000)  # time enough for each to have run to its end
    assert server.memory().statistics.open_requests == 20
    assert max(kernel_queues(server.http_address)) < planned / sum(plan["limits"]["max_connections"].values())


def test_a_closed_connection_is_counted_until_its_answer_is_delivered(serve: Any, folder: Path) -> None:
    def ask_for_page(server: Server) -> socket.socket:
        plain = open_socket(server.http_address, receive_bytes=KIB)
        plain.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert plain.recv(12, socket.MSG_WAITALL).endswith(b" 200")
        return plain

    server = serve(folder, *FLAGS, **ulimit(256))
    with ask_for_page(server) as late:
        assert connections(server) == 1
        assert read_all(late).endswith(fetch(server, "/").body)
        wait_for(lambda: connections(server) == 0, "the connection to be let go")
    with contextlib.ExitStack() as unread:
        for _ in range(4 * cap(server)):
            unread.enter_context(ask_for_page(server))
        assert sum(held > KIB for held in kernel_queues(server.http_address)) <= cap(server)


def test_a_slow_reader_is_served(serve: Any, folder: Path) -> None:
    """It reads as much in each timeout as one at 4 kB/s does in the default's."""
    timeout_s, tokens = 4, 6000
    server = serve(folder, *FLAGS, *SMALL_STEPS, "--http-idle-timeout", timeout_s)
    with contextlib.closing(begin_unread(server, tokens)) as connection:
        response, body = connection.getresponse(), b""
        for _ in range(100):
            body += response.read(4000)
            time.sleep(timeout_s / 75)
        body += response.read()
    assert body.count(b'"token":"x"') == 2 * tokens
    assert body.endswith(b"data: [DONE]\n\n")


@pytest.mark.slow
def test_curl_at_4_kb_a_second_outlasts_the_default_timeout(server: Server) -> None:
    request = json.dumps({"prompt": "x", "max_tokens": 30000, "logprobs": 20, "stream": True})
    command = [
        tool("curl"),
        "--noproxy",
        "*",
        "-sN",
        "-d",
        request,
        f"http://{server.http_address}{COMPLETIONS}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as curl:
        assert curl.stdout
        for _ in range(100):
            curl.stdout.read(4000)
            time.sleep(1)
        assert curl.stdout.read().endswith(b"data: [DONE]\n\n")


def test_a_port_that_cannot_accept_fails_the_probes_until_it_can(
    serve: Any, folder: Path, stack: contextlib.ExitStack
) -> None:
    server = serve(folder, *FLAGS)
    probe = keep_alive(stack, server.metrics_address)
    assert probe("/livez").status == 200
    limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        waiting = begin(server.http_address, "/version")
        wait_for(lambda: probe("/livez").status == 503, "liveness to fail")
        probe("/health").assert_error(503, "the http port takes no connections")
        server.wait_for_log("the http port cannot take connections: Too many open files")
    finally:
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
    assert read_answer(waiting).status == probe("/livez").status == 200


def test_a_step_that_is_far_overdue_fails_the_probes_until_it_ends(serve: Any, folder: Path) -> None:
    server = serve(folder, *FLAGS, "--step-timeout", 10)
    with server.paused_workers():
        waiting = begin(server.http_address, COMPLETIONS, {"prompt": "!"})
        wait_for(lambda: fetch(server.metrics_address, "/livez").status == 503, "liveness to fail")
        fetch(server, "/health").assert_error(503, "far overdue")
        assert metrics(server)["plimsoll_live"] == 0
    assert read_answer(waiting).status == 200
    wait_for(lambda: fetch(server, "/livez").status == 200, "liveness to come back")
