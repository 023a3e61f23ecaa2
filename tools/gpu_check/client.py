"""Just enough of protobuf, gRPC and HTTP/2 to call Generate, since a GPU machine may have no gRPC package.

Each call has a connection of its own. The reply's headers are not decoded, so a call that failed shows only
in its missing choices.
"""

from __future__ import annotations

import contextlib
import itertools
import socket
import struct
from collections.abc import Iterator, Mapping, Sequence

Value = int | float | Sequence[int]

# As in proto/plimsoll.proto.
REQUEST_FIELDS = {
    "prompt_token_ids": 2,
    "max_tokens": 10,
    "n": 12,
    "temperature": 20,
    "top_p": 21,
    "top_k": 22,
    "min_p": 23,
    "seed": 24,
    "repetition_penalty": 25,
    "ignore_eos": 42,
    "logprobs": 51,
    "prompt_logprobs": 52,
}
FINISH_REASON_FIELD = 4

VARINT, DOUBLE, BYTES, FLOAT = 0, 1, 2, 5
DATA, HEADERS, RESET, SETTINGS, PING, GO_AWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = 4
INITIAL_WINDOW_SETTING = 4
FRAME_BYTES = 16384
SEND_WINDOW_BYTES = 65535
RECEIVE_WINDOW_BYTES = 1 << 30


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _encode(name: str, value: Value) -> bytes:
    tag = REQUEST_FIELDS[name] << 3
    if isinstance(value, float):
        return _varint(tag | DOUBLE) + struct.pack("<d", value)
    if isinstance(value, int):
        return _varint(tag | VARINT) + _varint(value)
    packed = b"".join(map(_varint, value))
    return _varint(tag | BYTES) + _varint(len(packed)) + packed


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 128:
        return data[at], at + 1
    high, end = _read_varint(data, at + 1)
    return high << 7 | data[at] & 127, end


def _byte_fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        if tag & 7 in (DOUBLE, FLOAT):
            at += 8 if tag & 7 == DOUBLE else 4
            continue
        size, at = _read_varint(message, at)
        if tag & 7 == BYTES:
            yield tag >> 3, message[at : at + size]
            at += size


HEADER_BLOCK = b"".join(
    bytes([0, len(name)]) + name + bytes([len(value)]) + value
    for name, value in {
        b":method": b"POST",
        b":scheme": b"http",
        b":path": b"/plimsoll.v1.Inference/Generate",
        b":authority": b"localhost",
        b"content-type": b"application/grpc",
        b"te": b"trailers",
    }.items()
)


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


class Connection:
    """Makes one call at a time."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = self._socket.makefile("rb")
        self._streams = itertools.count(1, 2)
        window = _frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SETTING, RECEIVE_WINDOW_BYTES))
        window += _frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", RECEIVE_WINDOW_BYTES))
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + window)

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def call(self, message: bytes) -> Iterator[bytes]:
        """Sends a GenerateRequest, and gives the bytes of the replies as they arrive."""
        body, stream = struct.pack(">BI", 0, len(message)) + message, next(self._streams)
        if len(body) > SEND_WINDOW_BYTES:
            raise ValueError(f"a request of {len(body)} bytes would need flow control")
        frames = _frame(HEADERS, END_HEADERS, stream, HEADER_BLOCK)
        for at in range(0, len(body), FRAME_BYTES):
            frames += _frame(
                DATA, END_STREAM if at + FRAME_BYTES >= len(body) else 0, stream, body[at : at + FRAME_BYTES]
            )
        self._socket.sendall(frames)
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


def generate(port: int, request: Mapping[str, Value]) -> list[str]:
    """The finish reason of each choice that finished."""
    message = b"".join(_encode(name, value) for name, value in request.items())
    with contextlib.closing(Connection(port)) as connection:
        stream, at, reasons = b"".join(connection.call(message)), 0, list[str]()
    while at < len(stream):
        end = at + 5 + int.from_bytes(stream[at + 1 : at + 5], "big")
        fields = _byte_fields(stream[at + 5 : end])
        reasons += [value.decode() for number, value in fields if number == FINISH_REASON_FIELD]
        at = end
    return reasons
