"""Asks each port whether the server is alive, on a new connection each time, as a kubelet does."""

from __future__ import annotations

import collections
import contextlib
import http.client
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.synchronize import Event

from tools.grpc_client import grpc

from stress.target import Target

PERIOD_S = 0.2
GIVE_UP_S = 10.0
LIVENESS, SERVING = b"\x0a\x08liveness", b"\x08\x01"  # a HealthCheckRequest and its answer, in protobuf


@dataclass
class ProbeResults:
    seconds: list[float] = field(default_factory=list)
    failures: collections.Counter[str] = field(default_factory=collections.Counter)


def _over_http(connection: http.client.HTTPConnection) -> str:
    with contextlib.closing(connection):
        connection.request("GET", "/livez")
        status = connection.getresponse().status
    return "" if status == http.HTTPStatus.OK else f"status {status}"


def _over_grpc(target: Target) -> str:
    with target.channel() as channel:
        answer = channel.unary_unary("/grpc.health.v1.Health/Check")(LIVENESS, GIVE_UP_S)
    return "" if answer == SERVING else "not serving"


def watch_liveness(target: Target, stop: Event) -> dict[str, ProbeResults]:
    def repeat(probe: Callable[[], str]) -> ProbeResults:
        results = ProbeResults()
        while not stop.wait(PERIOD_S):
            start = time.monotonic()
            try:
                failure = probe()
            except (OSError, http.client.HTTPException) as error:
                failure = repr(error)
            except grpc.RpcError as error:
                failure = f"{error.code().name}: {error.details()}"
            results.seconds.append(time.monotonic() - start)
            if failure:
                results.failures[failure] += 1
        return results

    probes: dict[str, Callable[[], str]] = {
        "gRPC": lambda: _over_grpc(target),
        "HTTPS": lambda: _over_http(target.https(GIVE_UP_S)),
        "the metrics port": lambda: _over_http(
            http.client.HTTPConnection(target.metrics_address, timeout=GIVE_UP_S)
        ),
    }
    with ThreadPoolExecutor(len(probes)) as threads:
        return dict(zip(probes, threads.map(repeat, probes.values()), strict=True))
