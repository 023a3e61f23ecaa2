"""Ways to call a server over HTTP: plainly, and with the real clients."""

from __future__ import annotations

import contextlib
import http.client
import json
import re
import socket
from dataclasses import dataclass
from typing import Any

import openai
from harness import Server

from tools.paths import ROOT
from tools.process import PATIENCE_S


def declared_routes() -> list[tuple[str, str, str]]:
    """Each row of the server's table of routes, as its method, its path and the text of its other fields."""
    table = (ROOT / "coordinator/api/routes/http_routes.c").read_text()
    routes = re.findall(r'\{\.method = "(\w+)",\s+\.path = "([^"]*)"([^}]*)', table)
    assert len(routes) == table.count(".receive ="), "a row of the table was not understood"
    return routes


def _refuse(constant: str) -> None:
    raise AssertionError(f"{constant} is not JSON")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    assert len(dict(pairs)) == len(pairs), f"a key is repeated in {pairs}"
    return dict(pairs)


def strict_json(data: bytes) -> Any:
    """Unlike json.loads, it refuses NaN, infinities and repeated keys."""
    return json.loads(data.decode(), parse_constant=_refuse, object_pairs_hook=_unique)


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self, status: int = 200) -> Any:
        assert self.status == status, self.body
        assert self.headers["Content-Type"] == "application/json"
        return strict_json(self.body)

    def events(self) -> list[Any]:
        assert self.status == 200, self.body
        assert self.headers["Content-Type"] == "text/event-stream; charset=utf-8"
        *events, rest = self.body.split(b"\n\n")
        assert rest == b""
        assert all(event.startswith(b"data: ") for event in events)
        return ["[DONE]" if event == b"data: [DONE]" else strict_json(event[6:]) for event in events]

    def assert_error(self, status: int, pattern: str) -> None:
        error = self.json(status)["error"]
        message = error if isinstance(error, str) else error["message"]
        assert re.search(pattern, message), message


def read_answer(connection: http.client.HTTPConnection) -> Answer:
    response = connection.getresponse()
    return Answer(response.status, response.headers, response.read())


def begin(
    address: str, path: str, body: Any = None, headers: Any = (), method: str = "", tls: Any = None
) -> Any:
    """Sends a request, and gives the connection. A body that is a dict goes as JSON."""
    if tls:
        connection = http.client.HTTPSConnection(address, timeout=PATIENCE_S, context=tls)
    else:
        connection = http.client.HTTPConnection(address, timeout=PATIENCE_S)
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(method or ("GET" if body is None else "POST"), path, data, dict(headers))
    return connection


def fetch(server: Server | str, path: str, body: Any = None, **options: Any) -> Answer:
    connection = begin(server if isinstance(server, str) else server.http_address, path, body, **options)
    try:
        return read_answer(connection)
    finally:
        connection.close()


def complete(server: Server, **fields: Any) -> Any:
    return fetch(server, "/v1/completions", fields).json()


def streamed(server: Server, **fields: Any) -> list[Any]:
    """The choices of a stream, joined into the form of a whole answer's."""
    *events, done = fetch(server, "/v1/completions", {**fields, "stream": True}).events()
    assert done == "[DONE]"
    assert len({event["id"] for event in events}) == 1
    choices: dict[int, Any] = {}

    def join(whole: Any, part: Any) -> None:
        for name, value in part.items():
            if isinstance(value, dict):
                join(whole.setdefault(name, {}), value)
            else:
                whole[name] = whole[name] + value if whole.get(name) and name != "index" else value

    for event in events:
        (part,) = event["choices"]
        whole = choices.setdefault(part["index"], {})
        assert not whole.get("finish_reason")
        join(whole, part)
    return [choices[index] for index in sorted(choices)]


def both_ways(server: Server, **fields: Any) -> list[Any]:
    """The choices of a completion, which must be the same whether it is streamed or not."""
    choices = complete(server, **fields)["choices"]
    assert streamed(server, **fields) == choices
    return choices


def open_socket(address: str, receive_bytes: int = 0) -> socket.socket:
    host, _, port = address.rpartition(":")
    connection = socket.socket()
    if receive_bytes:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_bytes)
    connection.settimeout(PATIENCE_S)
    connection.connect((host, int(port)))
    return connection


def read_all(connection: Any) -> bytes:
    with contextlib.suppress(ConnectionResetError):
        return b"".join(iter(lambda: connection.recv(1 << 16), b""))
    return b""


def begin_unread(server: Server, tokens: int) -> Any:
    """Starts a stream that has far more output than the kernel will buffer for it."""
    connection = http.client.HTTPConnection(server.http_address)
    connection.sock = open_socket(server.http_address, receive_bytes=4096)
    chat = {"messages": [{"role": "user", "content": "x"}], "continue_final_message": True, "stream": True}
    request = {**chat, "max_tokens": tokens, "logprobs": True, "top_logprobs": 20}
    connection.request("POST", "/v1/chat/completions", json.dumps(request))
    return connection


def openai_client(server: Server, key: str = "unused") -> openai.OpenAI:
    return openai.OpenAI(
        base_url=f"http://{server.http_address}/v1",
        api_key=key,
        max_retries=0,
        timeout=PATIENCE_S,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


def metrics(server: Server | str) -> dict[str, float]:
    """Each sample, under its name and its labels other than the model's."""
    lines = fetch(server, "/metrics").body.decode().splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {
        re.sub(r'model_name="[^"]*",?', "", name).replace("{}", ""): float(value)
        for name, _, value in samples
    }
