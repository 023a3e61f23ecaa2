"""gRPC as HTTP/2's frames, for what no real client does: stall halfway, lie about a size, or read slowly."""

from __future__ import annotations

import itertools
import socket
import ssl
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tools.process import PATIENCE_S

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM = ACK = 1
END_HEADERS = 4
INITIAL_WINDOW_SIZE = 4
CANCEL = 8
FRAME_BYTES = 16384


class Frame(NamedTuple):
    kind: int
    flags: int
    stream: int
    payload: bytes = b""

    def encode(self) -> bytes:
        return len(self.payload).to_bytes(3, "big") + struct.pack(">BBI", *self[:3]) + self.payload

    @property
    def ends_call(self) -> bool:
        return self.kind == HEADERS and bool(self.flags & END_STREAM)


def string_size(size: int) -> bytes:
    """As HPACK writes it."""
    if size < 127:
        return bytes([size])
    rest, digits = size - 127, [127]
    while rest >= 128:
        digits.append(128 + rest % 128)
        rest //= 128
    return bytes([*digits, rest])


def head(path: str, **more: str) -> bytes:
    """A call's headers, as HPACK's literals. An underscore in a name stands for a hyphen."""
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "test"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    fields |= {name.replace("_", "-"): value for name, value in more.items()}
    return b"".join(
        b"\0" + b"".join(string_size(len(text)) + text.encode() for text in field) for field in fields.items()
    )


def prefix(size: int) -> bytes:
    return struct.pack(">BI", 0, size)


def open_socket(address: str, source: str = "127.0.0.1") -> socket.socket:
    host, _, port = address.rpartition(":")
    plain = socket.create_connection((host, int(port)), PATIENCE_S, (source, 0))
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return plain


def client_hello() -> bytes:
    """What a client sends first in TLS."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["h2"])
    written = ssl.MemoryBIO()
    try:
        context.wrap_bio(ssl.MemoryBIO(), written, server_hostname="test").do_handshake()
    except ssl.SSLWantReadError:
        return written.read()
    raise AssertionError("a handshake cannot finish without a server")


def wait_until_closed(client: socket.socket) -> None:
    try:
        while client.recv(65536):
            pass
    except ConnectionResetError:
        pass


class Connection:
    """`window` is what each call's replies may take before the client asks for more."""

    def __init__(self, plain: socket.socket, window: int = 65535) -> None:
        self.socket = plain
        self._reader = plain.makefile("rb")
        self._streams = itertools.count(1, 2)
        plain.sendall(PREFACE)
        self.send(Frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, window)))
        self.allow(0, 1 << 30)

    def send(self, *frames: Frame) -> None:
        self.socket.sendall(b"".join(frame.encode() for frame in frames))

    def begin(self, headers: bytes) -> int:
        stream = next(self._streams)
        self.send(Frame(HEADERS, END_HEADERS, stream, headers))
        return stream

    def write(self, stream: int, data: bytes, last: bool = False) -> None:
        pieces = [data[at : at + FRAME_BYTES] for at in range(0, len(data), FRAME_BYTES)]
        self.send(*(Frame(DATA, 0, stream, piece) for piece in pieces))
        if last:
            self.send(Frame(DATA, END_STREAM, stream))

    def call(self, headers: bytes, request: bytes) -> int:
        stream = self.begin(headers)
        self.write(stream, prefix(len(request)) + request, last=True)
        return stream

    def cancel(self, stream: int) -> None:
        self.send(Frame(RST_STREAM, 0, stream, struct.pack(">I", CANCEL)))

    def allow(self, stream: int, size: int) -> None:
        self.send(Frame(WINDOW_UPDATE, 0, stream, struct.pack(">I", size)))

    def frames(self) -> Iterator[Frame]:
        """Until the server hangs up."""
        while len(start := self._reader.read(9)) == 9:
            kind, flags, stream = struct.unpack(">BBI", start[3:])
            if kind == SETTINGS and not flags & ACK:
                self.send(Frame(SETTINGS, ACK, 0))
            yield Frame(kind, flags, stream, self._reader.read(int.from_bytes(start[:3], "big")))

    def catch_up(self) -> list[Frame]:
        """Waits until the server has read all that was sent, and gives what it has sent meanwhile."""
        self.send(Frame(PING, 0, 0, bytes(8)))
        seen = []
        for frame in self.frames():
            if frame.kind == PING and frame.flags & ACK:
                return seen
            seen.append(frame)
        raise ConnectionError("the server hung up")

    def wait_for_ends(self, count: int) -> list[int]:
        """The next calls to get a status."""
        ended = list(itertools.islice((frame.stream for frame in self.frames() if frame.ends_call), count))
        assert len(ended) == count, "the server hung up"
        return ended

    def close(self) -> None:
        self._reader.close()
        self.socket.close()
