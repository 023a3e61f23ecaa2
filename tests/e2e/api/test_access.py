"""Keys, TLS, client certificates and other sites' pages."""

from __future__ import annotations

import http.client
import re
import ssl
from pathlib import Path
from typing import Any

import grpc
import openai
import pytest
from harness import Server, error_of, run
from scripted_server import FLAGS, Code, assert_fails
from triton_calls import as_vllm, grpc_client, over_grpc, tensors
from web import declared_routes, fetch, openai_client

from tools.certificates import tls_flags
from tools.grpc_client import join_replies, pb, pb_grpc
from tools.process import PATIENCE_S

KEYLESS_ROUTES = {
    "/health",
    "/ping",
    "/livez",
    "/metrics",
    "/v2/health/live",
    "/v2/health/ready",
    "/v2/models/*/ready",
}
KEYLESS_METHODS = {"Check", "Watch", "ServerLive", "ServerReady", "ModelReady"}


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"}


def test_a_key_guards_every_route_but_probes_and_metrics(serve: Any, folder: Path) -> None:
    server = serve(folder, *FLAGS, "--api-key", "sesame")
    routes = [(method, path) for method, path, _ in declared_routes()]
    assert len(routes) > 20
    for method, pattern in [*routes, ("GET", "/unknown")]:
        path, body = pattern.replace("*", "scripted"), b"{}" if method == "POST" else None
        for port in (server.http_address, server.metrics_address):
            assert fetch(port, path, body).status == (200 if pattern in KEYLESS_ROUTES else 401), path
        assert fetch(server, path, body, headers=bearer("sesame")).status != 401, path
    for header in (
        "sesame",
        "Bearer",
        "Bearer ",
        "Bearer sesam",
        "Bearer sesame!",
        "Bearer SESAME",
        "Basic sesame",
    ):
        fetch(server, "/v1/models", headers={"Authorization": header}).assert_error(
            401, "authorization: Bearer"
        )
    assert fetch(server, "/v1/models", headers={"Authorization": "bearer  sesame"}).status == 200

    assert openai_client(server, "sesame").completions.create(model="", prompt="!").choices[0].text == "😊"
    with pytest.raises(openai.AuthenticationError):
        openai_client(server, "other").completions.create(model="", prompt="!" * 1_000_000)


def test_a_key_guards_every_method_but_probes(serve: Any, folder: Path, grpcurl: Path) -> None:
    server = serve(folder, *FLAGS, "--api-key", "sesame")

    def listed(*service: str) -> list[str]:
        flags = ("-plaintext", "-H", "authorization: Bearer sesame")
        return run(*flags, server.address, "list", *service, program=grpcurl).stdout.split()

    methods = [name.rpartition(".") for service in listed() for name in listed(service)]
    assert len(methods) > 15
    for service, _, method in [*methods, ("no", ".", "Such")]:
        call = server.channel.unary_stream(f"/{service}/{method}")
        if method in KEYLESS_METHODS:
            assert next(call(b"", PATIENCE_S)) is not None
        else:
            for headers in ({}, bearer("other")):
                assert_fails(
                    Code.UNAUTHENTICATED,
                    "Bearer",
                    lambda c=call, h=headers: list(c(b"", PATIENCE_S, [*h.items()])),
                )
    with grpc_client(server) as client:
        result = client.infer("scripted", tensors(over_grpc, **as_vllm("<")), headers=bearer("sesame"))
    assert result.as_numpy("text_output")[0] == b"<b"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_keys_come_from_a_file_and_from_flags(
    serve: Any, folder: Path, tmp_path: Path, encoding: str
) -> None:
    (tmp_path / "keys").write_bytes("one\r\n\r\n# rotated monthly\r  two  ".encode(encoding))
    server = serve(folder, "--api-key-file", tmp_path / "keys", "--api-key", "three", "four")
    keys = ("one", "two", "three", "four", "#", "")
    assert [fetch(server, "/version", headers=bearer(key)).status for key in keys] == [200] * 4 + [401] * 2


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("flag", ["--api-key-file", "--ssl-certfile"])
def test_a_secret_in_utf16_is_refused(folder: Path, tmp_path: Path, flag: str, encoding: str) -> None:
    (tmp_path / "keys").write_bytes("sesame-sesame-sesame\r\n".encode(encoding))
    message = error_of(run("serve", folder, flag, tmp_path / "keys", status=2))
    assert re.search("keys is not UTF-8 text.*save it as UTF-8", message) and "sesame" not in message


def test_other_users_cannot_read_keys_in_the_list_of_processes(serve: Any, folder: Path) -> None:
    server = serve(folder, "--api-key", "sesame", "sesame2", "--join-secret=sesame for the hosts")
    shown = Path(f"/proc/{server.pid}/cmdline").read_text()
    assert "--api-key" in shown
    assert "sesame" not in shown
    keys = ("sesame", "sesame2", "******")
    assert [fetch(server, "/version", headers=bearer(key)).status for key in keys] == [200, 200, 401]


def test_vllms_variable_guards_the_server_too(serve: Any, folder: Path) -> None:
    server = serve(folder, env={"VLLM_API_KEY": "old"})
    assert [fetch(server, "/version", headers=bearer(key)).status for key in ("old", "")] == [200, 401]


def test_a_key_that_would_guard_nothing_is_refused(folder: Path, tmp_path: Path) -> None:
    (tmp_path / "empty").write_text("\n# none\n")
    for flags, pattern in [
        (("--api-key-file", tmp_path / "empty"), "there is no key"),
        (("--api-key-file", tmp_path / "missing"), "is missing"),
        (("--api-key", ""), "needs a value"),
        (("--api-key", "sesame seed"), "without spaces"),
    ]:
        message = error_of(run("serve", folder, *flags, status=2))
        assert re.search(pattern, message) and "sesame" not in message


def test_other_sites_pages_are_refused_unless_allowed(serve: Any, folder: Path) -> None:
    server = serve(folder, "--allowed-origins", "https://app.example", "--api-key", "k")

    def post(origin: str) -> Any:
        return fetch(server, "/v1/completions", {"prompt": "!"}, headers={"Origin": origin, **bearer("k")})

    post("https://other.example").assert_error(403, "--allowed-origins")
    assert post(f"http://{server.http_address}").status == 200
    assert post("https://app.example").headers["Access-Control-Allow-Origin"] == "https://app.example"
    asking = {"Origin": "https://app.example", "Access-Control-Request-Headers": "authorization"}
    preflight = fetch(server, "/v1/completions", method="OPTIONS", headers=asking)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    assert "'*'" in error_of(run("serve", folder, "--allowed-origins", '["*"]', status=2))


def over_tls(server: Server, certificates: Path, client: str | None) -> tuple[Any, Any]:
    """Functions that complete a prompt over HTTPS and over gRPC."""
    context = ssl.create_default_context(cafile=certificates / "ca.pem")
    pair = [certificates / f"{client}.{kind}" for kind in ("key", "pem")] if client else []
    if pair:
        context.load_cert_chain(pair[1], pair[0])
    credentials = grpc.ssl_channel_credentials(
        *(path.read_bytes() for path in [certificates / "ca.pem", *pair])
    )

    def over_grpc() -> str:
        with grpc.secure_channel(server.address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            return join_replies(
                pb_grpc.InferenceStub(channel).Generate(pb.GenerateRequest(prompt="!"), PATIENCE_S)
            )[0].text

    return lambda **fields: fetch(
        server, "/v1/completions", {"prompt": "!", **fields}, tls=context
    ), over_grpc


def test_tls_covers_http_and_grpc_and_leaves_the_metrics_port_plain(
    serve: Any, folder: Path, certificates: Path
) -> None:
    server = serve(folder, *tls_flags(certificates))
    https, rpc = over_tls(server, certificates, None)
    assert https().json()["choices"][0]["text"] == rpc() == "😊"
    events = https(prompt="x" * 20000, max_tokens=300, stream=True).events()[:-1]
    assert "".join(event["choices"][0]["text"] for event in events) == "x" * 300
    assert fetch(server.metrics_address, "/health").status == 200
    assert_fails(Code.UNAVAILABLE, "", lambda: server.generate(prompt="!"))
    with pytest.raises((OSError, http.client.HTTPException)):
        fetch(server, "/health")


def test_client_certificates_are_checked_on_both(serve: Any, folder: Path, certificates: Path) -> None:
    server = serve(folder, *tls_flags(certificates), "--ssl-ca-certs", certificates / "ca.pem")
    https, rpc = over_tls(server, certificates, "client")
    assert https().json()["choices"][0]["text"] == rpc() == "😊"
    for client in (None, "stranger"):
        https, rpc = over_tls(server, certificates, client)
        https().assert_error(403, "client certificate")
        assert_fails(Code.UNAVAILABLE, "", rpc)
    assert [fetch(server.metrics_address, path).status for path in ("/metrics", "/v1/memory")] == [200, 404]


def test_bad_certificates_are_named(folder: Path, certificates: Path) -> None:
    good = tls_flags(certificates)
    for flags, pattern in [
        ((*good, "--ssl-keyfile", certificates / "client.key"), "matching pair"),
        (good[:2], "matching pair"),
        (good[2:], "add --ssl-certfile"),
        ((*good, "--ssl-ca-certs", certificates / "ca.key"), "holds no certificate"),
    ]:
        assert re.search(pattern, error_of(run("serve", folder, *flags, status=2)))
