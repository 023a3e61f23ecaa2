"""Over gRPC, each key, certificate and salt has a prefix cache of its own, and priorities are honoured."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import grpc
from scripted_server import FLAGS, wait_for_requests
from triton_calls import as_vllm, grpc_client, over_grpc, stream_infer, tensors
from web import fetch

from tools.certificates import tls_flags
from tools.grpc_client import join_replies, pb, pb_grpc
from tools.process import PATIENCE_S, wait_for

SECRET = "a" * 200 + "!"


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"}


def is_cached(channel: grpc.Channel, key: str = "", **fields: Any) -> bool:
    request = pb.GenerateRequest(prompt=SECRET, **fields)
    call = pb_grpc.InferenceStub(channel).Generate(request, PATIENCE_S, [*bearer(key).items()])
    return join_replies(call)[0].usage.cached_tokens > 0


def test_every_method_that_generates_fills_only_its_own_keys_cache(folder: Path, serve: Any) -> None:
    server = serve(folder, *FLAGS, "--api-key", "http", "infer", "stream", "generate", "other")
    fetch(server, "/v1/completions", {"prompt": SECRET}, headers=bearer("http")).json()
    with grpc_client(server) as client:
        client.infer("scripted", tensors(over_grpc, **as_vllm(SECRET)), headers=bearer("infer"))
    stream_infer(server, as_vllm(SECRET), headers=bearer("stream"))
    assert not is_cached(server.channel, "generate")
    assert all(is_cached(server.channel, key) for key in ("http", "infer", "stream", "generate"))
    assert not is_cached(server.channel, "other")


def test_a_salt_parts_the_cache(server: Any) -> None:
    salts = ["one", "one", "two", "", "two"]
    assert [is_cached(server.channel, cache_salt=salt) for salt in salts] == [False, True, False, False, True]


def test_each_client_certificate_has_its_own_cache(folder: Path, serve: Any, certificates: Path) -> None:
    server = serve(folder, *FLAGS, *tls_flags(certificates), "--ssl-ca-certs", certificates / "ca.pem")

    def is_cached_for(name: str) -> bool:
        files = [certificates / file for file in ("ca.pem", f"{name}.key", f"{name}.pem")]
        credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
        with grpc.secure_channel(server.address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            return is_cached(channel)

    assert [is_cached_for(name) for name in ("client", "other-client", "client")] == [False, False, True]


def test_a_lower_priority_number_runs_sooner(folder: Path, serve: Any) -> None:
    server = serve(folder, *FLAGS, "--max-num-seqs", 1)
    # Of two requests with one prompt, the one that runs second finds it cached.
    calls = []
    with server.paused_workers():
        for prompt, priority in [("x", 0), (SECRET, 0), (SECRET, -1)]:
            calls.append(server.stream(prompt=prompt, max_tokens=20, priority=priority))
            wait_for_requests(server, len(calls))
        wait_for(lambda: server.memory().statistics.waiting_sequences >= 2, "the requests to be queued")
    assert [join_replies(call)[0].usage.cached_tokens > 0 for call in calls[1:]] == [True, False]
