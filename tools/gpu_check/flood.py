"""Keeps a server's queue full of streamed completions, from one thread and with only the standard library.

A card can send tens of thousands of events a second, so the client parses none but each answer's last, which
has the count of its tokens. It also pauses between its rounds, and so reads several events at once.
"""

from __future__ import annotations

import json
import re
import resource
import selectors
import socket
import time
from collections.abc import Iterable
from typing import Any

from tools.gpu_check.programs import Failed

PAUSE_S = 0.05
TAIL_BYTES = 2048  # holds an answer's last two events, or an error


class Answer:
    """Takes an HTTP response piece by piece, and keeps only its head and the end of its body. An answer
    that had ended before its first piece was sent is not chunked."""

    def __init__(self) -> None:
        self.head = self.tail = self.unread = b""

    def take(self, data: bytes) -> None:
        self.unread += data
        if not self.head:
            if b"\r\n\r\n" not in self.unread:
                return
            self.head, self.unread = self.unread.split(b"\r\n\r\n", 1)
        if not self.head.startswith(b"HTTP/1.1 200"):
            return
        if b"transfer-encoding: chunked" not in self.head.lower():
            self.tail, self.unread = (self.tail + self.unread)[-TAIL_BYTES:], b""
            return
        at = 0
        while (line_end := self.unread.find(b"\r\n", at)) >= 0:
            end = line_end + 2 + int(self.unread[at:line_end], 16)
            if end + 2 > len(self.unread):
                break
            self.tail += self.unread[line_end + 2 : end]
            at = end + 2
        self.tail, self.unread = self.tail[-TAIL_BYTES:], self.unread[at:]

    def output_tokens(self) -> int:
        """Call it once the server has closed the connection."""
        usage = re.search(rb'"completion_tokens": ?(\d+)', self.tail)
        if usage and self.tail.rstrip().endswith(b"data: [DONE]"):
            return int(usage[1])
        status, ending = self.head.partition(b"\r\n")[0], (self.tail + self.unread).strip()[-400:]
        raise Failed(f"a request did not finish: {(status + b' ' + ending).decode(errors='replace')!r}")


def encode(address: str, body: dict[str, Any]) -> bytes:
    text = json.dumps({**body, "stream": True, "stream_options": {"include_usage": True}}).encode()
    head = f"POST /v1/completions HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(text)}\r\nConnection: close\r\n\r\n".encode() + text


class Flood:
    """It has `clients` requests open at once, for as long as there are more to send.

    with Flood(address, bodies, clients=1000) as flood:
        while not flood.run_for(seconds=10): print(flood.finished)
    """

    def __init__(self, address: str, bodies: Iterable[dict[str, Any]], clients: int) -> None:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        host, _, port = address.rpartition(":")
        self._server, self._clients = (host, int(port)), clients
        self._unsent = [encode(address, body) for body in bodies][::-1]
        self._open = selectors.DefaultSelector()
        self.finished = self.output_tokens = 0  # of the requests that have ended
        self.seconds = self.cpu_seconds = 0.0  # since the first was sent
        self._start, self._cpu_start = time.monotonic(), time.process_time()

    def __enter__(self) -> Flood:
        return self

    def __exit__(self, *_: object) -> None:
        for key in list(self._open.get_map().values()):
            key.data[0].close()
        self._open.close()

    def _send_more(self) -> None:
        while self._unsent and len(self._open.get_map()) < self._clients:
            connection = socket.create_connection(self._server)
            self._open.register(connection, selectors.EVENT_READ, (connection, Answer()))
            connection.sendall(self._unsent.pop())

    def _read(self, connection: socket.socket, answer: Answer) -> None:
        if data := connection.recv(1 << 16):
            answer.take(data)
            return
        self.output_tokens += answer.output_tokens()
        self.finished += 1
        self._open.unregister(connection)
        connection.close()

    def run_for(self, seconds: float) -> bool:
        """Returns whether every request has ended."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                self._send_more()
                for key, _ in self._open.select(PAUSE_S):
                    self._read(*key.data)
            except OSError as error:
                raise Failed(f"a request failed: {error}") from None
            self.seconds = time.monotonic() - self._start
            self.cpu_seconds = time.process_time() - self._cpu_start
            ended = not self._unsent and not self._open.get_map()
            if ended or time.monotonic() >= deadline:
                return ended
            time.sleep(PAUSE_S)
