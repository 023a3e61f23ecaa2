"""Connections and handshakes on the gRPC port have caps, deadlines and a line in the plan."""

from __future__ import annotations

import contextlib
import json
import os
import re
import resource
import socket
import ssl
from pathlib import Path
from typing import Any

import grpc
import pytest
from grpc_callers import (
    CHECK,
    CONNECTION_LIMIT,
    FILLER,
    IMPATIENT,
    KEY,
    SHORT,
    WATCH,
    WITH_KEY,
    Keep,
    answer,
    assert_takes_newcomers,
    wait_until_served,
)
from harness import Server, run, run_json
from raw_grpc import (
    CONTINUATION,
    GOAWAY,
    HEADERS,
    PREFACE,
    Connection,
    Frame,
    client_hello,
    head,
    open_socket,
    wait_until_closed,
)
from scripted_server import (
    ENDLESS,
    FLAGS,
    GENERATE,
    SMALL_STEPS,
    Code,
    Health,
    assert_fails,
    check_health,
    watch_health,
)
from tritonclient.grpc import service_pb2, service_pb2_grpc
from web import fetch

from tools.certificates import tls_flags
from tools.cgroup import CgroupError, MemoryCgroup
from tools.process import PATIENCE_S


def descriptors(server: Server) -> int:
    return len(os.listdir(f"/proc/{server.pid}/fd"))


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
