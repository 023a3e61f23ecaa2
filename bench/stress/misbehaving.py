"""Clients that stall, flood, send too much and vanish.

Each behaviour repeats in a thread of its own until it is told to stop. Floods come from several of loopback's
addresses, but never from that of the well-behaved clients.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import json
import queue
import random
import resource
import socket
import ssl
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.synchronize import Event
from typing import Any

from tools.grpc_client import grpc, pb, pb_grpc

from measured_server import LONG_WAIT_S, MIB
from stress.target import SMALL_WINDOW, Target, bearer, open_socket

FLOOD = 600  # more connections than a port takes
CONNECT_S = 5.0
HOLDS_S = (1, 1, 3, 3, 15, 90)  # the longer ones outlast the server's deadlines
LONG_ANSWER = {"prompt": "the sea", "max_tokens": 900, "ignore_eos": True, "logprobs": 20}
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"


class MisbehavingClients:
    """Each behaviour returns a word for its outcome."""

    def __init__(self, target: Target, key: str, stop: Event, draw: random.Random) -> None:
        self._target, self._key, self._stop, self._draw = target, key, stop, draw
        self._metadata = [*bearer(key).items()]

    def _hold(self) -> None:
        self._stop.wait(self._draw.choice(HOLDS_S))

    def _open(self, address: str, held: contextlib.ExitStack) -> socket.socket:
        return held.enter_context(open_socket(address, f"127.0.0.{self._draw.randint(2, 9)}", CONNECT_S))

    def _secure(self, address: str, held: contextlib.ExitStack) -> ssl.SSLSocket:
        plain = self._open(address, held)
        return held.enter_context(self._target.tls(address).wrap_socket(plain, server_hostname="127.0.0.1"))

    def _head(self, body_bytes: int) -> bytes:
        lines = ["POST /v1/completions HTTP/1.1", "Host: localhost", f"Authorization: Bearer {self._key}"]
        return "\r\n".join([*lines, f"Content-Length: {body_bytes}", "", ""]).encode()

    def _post_long_answer(self, held: contextlib.ExitStack) -> ssl.SSLSocket:
        body = json.dumps({**LONG_ANSWER, "stream": True}).encode()
        connection = self._secure(self._target.http_address, held)
        connection.sendall(self._head(len(body)) + body)
        return connection

    def _client_hello(self, address: str) -> bytes:
        written = ssl.MemoryBIO()
        with contextlib.suppress(ssl.SSLWantReadError):
            self._target.tls(address).wrap_bio(ssl.MemoryBIO(), written, server_hostname="a").do_handshake()
        return written.read()

    def flood(self, address: str) -> str:
        """Opens connections that say nothing, leave a handshake unfinished, or send rubbish."""
        hello = self._client_hello(address)
        with contextlib.ExitStack() as held:
            for _ in range(FLOOD):
                opening = self._draw.choice((b"", hello[:20], hello, self._draw.randbytes(200)))
                with contextlib.suppress(OSError):
                    self._open(address, held).sendall(opening)
            self._stop.wait(self._draw.choice((5, 15)))
        return "done"

    def stall_after_the_handshake(self) -> str:
        openings = [
            (self._target.grpc_address, HTTP2_PREFACE),
            (self._target.grpc_address, HTTP2_PREFACE[:10]),
            (self._target.http_address, self._head(100)[:40]),
            (self._target.http_address, self._head(60_000) + b" " * 30_000),
        ]
        with contextlib.ExitStack() as held:
            for address, opening in openings * 10:
                with contextlib.suppress(OSError):
                    self._secure(address, held).sendall(opening)
            self._hold()
        return "done"

    def call_and_never_send(self) -> str:
        nothing: queue.Queue[None] = queue.Queue()
        with self._target.channel() as channel:
            calls = [
                channel.stream_stream(method)(iter(nothing.get, None), metadata=metadata)
                for method, metadata in [("/grpc.health.v1.Health/Check", [])] * 100
                + [("/plimsoll.v1.Inference/Generate", self._metadata)] * 20
            ]
            self._hold()
            for call in calls:
                call.cancel()
                nothing.put(None)
        return "done"

    def call_and_never_read(self) -> str:
        with self._target.channel(*SMALL_WINDOW) as channel, contextlib.ExitStack() as held:
            request = pb.GenerateRequest(**LONG_ANSWER)
            for _ in range(2):
                held.callback(pb_grpc.InferenceStub(channel).Generate(request, None, self._metadata).cancel)
                self._post_long_answer(held)
            self._hold()
        return "done"

    def vanish(self) -> str:
        """Resets the connection in the middle of an answer."""
        with contextlib.ExitStack() as held:
            connection = self._post_long_answer(held)
            connection.settimeout(LONG_WAIT_S)
            connection.recv(self._draw.randint(1, 4000))
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with self._target.channel() as channel:
            call = pb_grpc.InferenceStub(channel).Generate(
                pb.GenerateRequest(**LONG_ANSWER), None, self._metadata
            )
            next(call)
        self._stop.wait(1)
        return "done"

    def send_too_much_over_grpc(self) -> str:
        self._stop.wait(2)
        with self._target.channel() as channel:
            request = pb.GenerateRequest(prompt="x" * self._draw.choice((MIB, 90 * MIB)), max_tokens=1)
            try:
                list(pb_grpc.InferenceStub(channel).Generate(request, LONG_WAIT_S, self._metadata))
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                    raise
                return "refused"
        return "ACCEPTED"

    def send_too_much_over_http(self) -> str:
        self._stop.wait(2)
        with contextlib.closing(self._target.https()) as connection:
            # The body either has a Content-Length or comes in chunks.
            pieces = [b'{"max_tokens": 1, "prompt": "x"', *[b" " * 65536] * 64, b"}"]
            body: Any = self._draw.choice((b"".join(pieces), iter(pieces)))
            connection.request("POST", "/v1/completions", body, bearer(self._key))
            return "ACCEPTED" if connection.getresponse().status == 200 else "refused"

    def guess_keys(self) -> str:
        self._stop.wait(1)
        with contextlib.closing(self._target.https()) as connection:
            for _ in range(50):
                connection.request("POST", "/v1/completions", b"{}", bearer(self._draw.randbytes(16).hex()))
                with connection.getresponse() as response:
                    response.read()
                    if response.status != 401:
                        return "ACCEPTED"
        return "refused"

    def behaviours(self) -> dict[str, Callable[[], str]]:
        return {
            "flood gRPC": functools.partial(self.flood, self._target.grpc_address),
            "flood HTTP": functools.partial(self.flood, self._target.http_address),
            "flood the metrics port": functools.partial(self.flood, self._target.metrics_address),
            "stall after the handshake": self.stall_after_the_handshake,
            "call and never send": self.call_and_never_send,
            "call and never read": self.call_and_never_read,
            "vanish": self.vanish,
            "send too much over gRPC": self.send_too_much_over_grpc,
            "send too much over HTTP": self.send_too_much_over_http,
            "guess keys": self.guess_keys,
        }


def misbehave(target: Target, stop: Event, key: str, seed: int) -> dict[str, collections.Counter[str]]:
    """How often each behaviour had each outcome."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def repeat(behaviour: Callable[[], str]) -> collections.Counter[str]:
        ends: collections.Counter[str] = collections.Counter()
        while not stop.is_set():
            try:
                ends[behaviour()] += 1
            except (OSError, grpc.RpcError):
                ends["cut off"] += 1
                stop.wait(1)
        return ends

    behaviours = MisbehavingClients(target, key, stop, random.Random(seed)).behaviours()
    with ThreadPoolExecutor(len(behaviours)) as threads:
        return dict(zip(behaviours, threads.map(repeat, behaviours.values()), strict=True))
