"""What clients see while a server starts and stops."""

from __future__ import annotations

import contextlib
import re
import signal
import socket
from pathlib import Path
from typing import Any

from harness import Server, free_port, run
from scripted_server import (
    FLAGS,
    SMALL_STEPS,
    Code,
    Health,
    UnreadCall,
    assert_fails,
    assert_serves,
    check_health,
    wait_for_requests,
    watch_health,
)

from tools.grpc_client import connect, pb, pb_grpc
from tools.paths import BUILD
from tools.process import PATIENCE_S, wait_for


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


def test_a_call_that_outlasts_the_drain_is_told_why(folder: Path, serve: Any) -> None:
    server = serve(folder, *FLAGS, "--drain-timeout", 0)
    with server.paused_workers():
        stub = pb_grpc.InferenceStub(server.channel)
        call = stub.Generate(pb.GenerateRequest(prompt="!"), timeout=PATIENCE_S)
        wait_for_requests(server, 1)
        server.send_signal(signal.SIGTERM)
        assert_fails(Code.UNAVAILABLE, "stopping", lambda: list(call))
    assert server.wait() == 0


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
