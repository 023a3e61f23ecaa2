"""Where the soak's clients call, and the ways to connect there. Every address is on loopback."""

from __future__ import annotations

import functools
import http.client
import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.grpc_client import connect, grpc

from measured_server import LONG_WAIT_S

# With these, a client that does not read soon stops the server's writes.
SMALL_WINDOW = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024))


@functools.cache
def _tls_context(ca_file: Path, protocol: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    context.set_alpn_protocols([protocol])
    return context


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"}


@dataclass(frozen=True)
class Target:
    grpc_address: str
    http_address: str
    metrics_address: str
    ca_file: Path

    def channel(self, *options: tuple[str, int]) -> Any:
        """A new connection, which shares nothing with the others."""
        credentials = grpc.ssl_channel_credentials(self.ca_file.read_bytes())
        return connect(self.grpc_address, *options, credentials=credentials)

    def tls(self, address: str) -> ssl.SSLContext:
        return _tls_context(self.ca_file, "h2" if address == self.grpc_address else "http/1.1")

    def https(self, timeout_s: float = LONG_WAIT_S) -> http.client.HTTPSConnection:
        context = self.tls(self.http_address)
        return http.client.HTTPSConnection(self.http_address, timeout=timeout_s, context=context)

    def metrics(self) -> dict[str, float]:
        """Each sample, under its name and its labels other than the model's."""
        connection = http.client.HTTPConnection(self.metrics_address, timeout=LONG_WAIT_S)
        try:
            connection.request("GET", "/metrics")
            text = re.sub(r'model_name="[^"]*",?', "", connection.getresponse().read().decode())
        finally:
            connection.close()
        samples = re.findall(r"^plimsoll_(.*) (\S+)$", text.replace("{}", ""), re.MULTILINE)
        return {name: float(value) for name, value in samples}


def open_socket(address: str, source: str, timeout_s: float) -> socket.socket:
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout_s, (source, 0))
