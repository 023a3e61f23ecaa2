"""What a server shows to those who should see nothing: other sites' pages, and the port that has no TLS."""

from __future__ import annotations

import socket
from pathlib import Path
from typing import Any

import pytest
from harness import Server, run, tool
from scripted_server import FLAGS
from web import declared_routes, fetch, metrics

from tools.certificates import tls_flags

COMPLETIONS = "/v1/completions"


def as_page_of(server: Server, host: str, **headers: str) -> Any:
    """As a browser calls once `host` has been pointed at this machine."""
    headers |= {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    return fetch(server, COMPLETIONS, {"prompt": "!"}, headers=headers)


def test_a_loopback_server_with_no_key_refuses_a_foreign_name(server: Server) -> None:
    port = server.http_address.rpartition(":")[2]
    before = metrics(server)['plimsoll_refusals_total{port="http",reason="access"}']
    rebound = ("--noproxy", "*", "--resolve", f"other.example:{port}:127.0.0.1", "-w", "%{http_code}")
    shown = run(*rebound, f"http://other.example:{port}/v1/models", program=tool("curl")).stdout
    assert shown.endswith("403") and "--allowed-origins" in shown

    foreign = ["other.example", "other.example:80", "localhost.other.example", "127.0.0.1.other.example"]
    foreign += ["notlocalhost", "other.example.", "a" * 2000 + ".example"]
    for host in foreign:
        as_page_of(server, host).assert_error(403, "does not answer to the name")
    assert metrics(server)['plimsoll_refusals_total{port="http",reason="access"}'] == before + 1 + len(
        foreign
    )
    for path in ("/metrics", "/v1/memory"):
        assert fetch(server.metrics_address, path, headers={"Host": "other.example"}).status == 403
    for host in (
        "localhost",
        "LocalHost.:1",
        "app.localhost",
        "127.0.0.1:1",
        "[::1]:1",
        socket.gethostname(),
    ):
        assert as_page_of(server, host).status == 200, host


def test_a_proxy_may_pass_its_name_on_with_a_key_or_by_being_allowed(serve: Any, folder: Path) -> None:
    allowing = serve(folder, "--allowed-origins", "https://llm.example:8443")
    assert [as_page_of(allowing, host).status for host in ("llm.example", "other.example")] == [200, 403]
    keyed = serve(folder, "--api-key", "sesame")
    assert as_page_of(keyed, "llm.example", Authorization="Bearer sesame").status == 200


@pytest.mark.parametrize("guard", ["key", "certificate"])
def test_under_tls_the_metrics_port_asks_for_no_key_and_shows_nothing_that_one_guards(
    serve: Any, folder: Path, certificates: Path, guard: str
) -> None:
    flags = ("--api-key", "sesame") if guard == "key" else ("--ssl-ca-certs", certificates / "ca.pem")
    server = serve(folder, *FLAGS, *tls_flags(certificates), *flags)
    routes = declared_routes()
    assert {"/v1/memory", "/v1/status", "/metrics"} <= {path for _, path, _ in routes}
    for method, pattern, traits in [*routes, ("GET", "/unknown", "")]:
        for headers in ({}, {"Authorization": "Bearer sesame"}):
            answer = fetch(
                server.metrics_address, pattern.replace("*", "scripted"), method=method, headers=headers
            )
            assert answer.status == (200 if "PROBE" in traits else 404), pattern
            assert "WWW-Authenticate" not in answer.headers
