"""Sends one small gRPC message straight to a socket, for serving.py's measurement of the first token.

grpcio takes longer over a call than the server does, so it would hide the delay that is being measured.
"""

from __future__ import annotations

import itertools
import socket
import struct
from collections.abc import Iterator

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RESET, SETTINGS, PING, GO_AWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = 4
RECEIVE_WINDOW_BYTES = 1 << 30  # of the connection; so large that it need never be renewed

REQUEST_HEADERS = {
    b":method": b"POST",
    b":scheme": b"http",
    b":path": b"/plimsoll.v1.Inference/Generate",
    b":authority": b"localhost",
    b"content-type": b"application/grpc",
    b"te": b"trailers",
}
HEADER_BLOCK = b"".join(  # as HPACK's literals, without indexing
    bytes([0, len(name)]) + name + bytes([len(value)]) + value for name, value in REQUEST_HEADERS.items()
)


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


class Connection:
    """Makes one call of Generate at a time. A request must fit in one frame, of 16 KiB."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")
        self._streams = itertools.count(1, 2)
        window = _frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", RECEIVE_WINDOW_BYTES))
        self._socket.sendall(PREFACE + _frame(SETTINGS, 0, 0, b"") + window)

    def call(self, message: bytes) -> Iterator[bytes]:
        """Sends a GenerateRequest, and gives the bytes of the replies as they arrive."""
        body, stream = struct.pack(">BI", 0, len(message)) + message, next(self._streams)
        self._socket.sendall(
            _frame(HEADERS, END_HEADERS, stream, HEADER_BLOCK) + _frame(DATA, END_STREAM, stream, body)
        )
        while len(head := self._replies.read(9)) == 9:
            kind, flags = head[3:5]
            payload = self._replies.read(int.from_bytes(head[:3], "big"))
            if kind == DATA:
                yield payload
            if kind in (SETTINGS, PING) and not flags & ACK:
                self._socket.sendall(_frame(kind, ACK, 0, payload if kind == PING else b""))
            ends = kind == RESET or (kind in (DATA, HEADERS) and flags & END_STREAM)
            if kind == GO_AWAY or (ends and int.from_bytes(head[5:], "big") == stream):
                return
