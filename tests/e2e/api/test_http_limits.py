"""HTTP clients that send too much, too slowly or nonsense, or that go away."""

from __future__ import annotations

import contextlib
import http.client
import json
import random
import select
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
from harness import TEST_ALL, Server
from scripted_server import (
    CONTEXT,
    ENDLESS,
    FLAGS,
    MIB,
    REQUEST_LIMIT,
    SMALL_STEPS,
    assert_serves,
    wait_for_requests,
)
from triton_calls import as_vllm
from web import begin, begin_unread, complete, fetch, open_socket, read_all, read_answer

from tools.process import PATIENCE_S, wait_for

COMPLETIONS = "/v1/completions"


def head(length: int, *lines: str) -> bytes:
    return "\r\n".join(
        [f"POST {COMPLETIONS} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *lines, "", ""]
    ).encode()


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        (b"", "is empty"),
        (b"[]", "must be a JSON object"),
        (b'{"prompt": "a",}', "not valid JSON.*byte 16"),
        (b'{"prompt": "\xff"}', "UTF-8"),
        (b'{"prompt": "a", "temperature": NaN}', "temperature is nan"),
        (b'{"prompt": "a", "temperature": Inf}', "not valid JSON.*Inf is not a number"),
        (b'{"prompt": "a", "logit_bias": {"1": NaN}}', "logit_bias is nan"),
        (b'{"prompt": "a", "stop": NaN}', "stop must be a string"),
        (b'{"prompt": "a", "seed": 18446744073709551616}', "seed must be .* fits in 64 bits"),
        (b'{"prompt\\u0000": "a"}', "NUL"),
        (b'{"prompt": "a", "prompt": "b"}', "duplicate"),
        (b"[" * 100_000, "nests more than 64 deep"),
        (b'{"prompt": [' + b"{}," * MIB + b"{}]}", "too many values"),
        (json.dumps(dict.fromkeys(map(str, range(200)))).encode(), "200 fields"),
        (json.dumps({"prompt": ["a"] * 70_000}).encode(), "at most 65536"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused(server: Server, body: bytes, pattern: str) -> None:
    fetch(server, COMPLETIONS, body).assert_error(400, pattern)


def test_a_wrong_route_or_method_says_what_is_right(server: Server) -> None:
    fetch(server, "/v1/embeddings", {"input": "a" * 100_000}).assert_error(
        404, "/v1/embeddings.*/v1/completions"
    )
    fetch(server, "/%ff%0d%0a<b>").assert_error(404, "/\ufffd\r\n<b>")
    wrong = fetch(server, COMPLETIONS)
    wrong.assert_error(405, "takes POST")
    assert wrong.headers["Allow"] == "POST"
    fetch(server, COMPLETIONS, b"x", headers={"Content-Encoding": "gzip"}).assert_error(415, "uncompressed")
    assert (fetch(server, "/health", method="HEAD").body, fetch(server, "/v1/models/").status) == (b"", 200)


def test_the_body_limit_is_exact_and_its_refusal_is_heard(server: Server) -> None:
    request = b'{"prompt": "!"}'
    assert fetch(server, COMPLETIONS, request.ljust(REQUEST_LIMIT)).json()["choices"][0]["text"] == "😊"
    for size in (REQUEST_LIMIT + 1, 8 * REQUEST_LIMIT):
        fetch(server, COMPLETIONS, request.ljust(size)).assert_error(413, "--max-request-bytes")
    fetch(server, COMPLETIONS, iter([b" " * MIB] * 5)).assert_error(413, "--max-request-bytes")  # in chunks
    for refused in (head(1 << 40), head(5 * MIB, "Expect: 100-continue")):
        with open_socket(server.http_address) as plain:
            plain.sendall(refused)
            assert read_all(plain).startswith(b"HTTP/1.1 413")


def test_an_oversized_body_harms_only_its_sender(server: Server) -> None:
    request = b'{"prompt": "!"}'
    with server.paused_workers(), open_socket(server.http_address) as slow:
        streams = [begin(server.http_address, COMPLETIONS, {"prompt": "!", "stream": True}) for _ in range(8)]
        wait_for_requests(server, 8)
        slow.sendall(head(len(request), "Connection: close") + request[:6])
        fetch(server, COMPLETIONS, iter([b" " * MIB] * 60)).assert_error(413, "--max-request-bytes")
        with pytest.raises(ConnectionError):  # past 64 MiB it is not heard out
            fetch(server, COMPLETIONS, iter([b" " * MIB] * 200))
        slow.sendall(request[6:])
        wait_for_requests(server, 9)
    for stream in streams:
        assert "".join(event["choices"][0]["text"] for event in read_answer(stream).events()[:-1]) == "😊"


def test_a_prompt_of_128k_tokens_passes_every_limit(serve: Any, model: Any) -> None:
    tokens = 131_072
    server = serve(model(max_positions=tokens + 2, vocab=130_000, layers=1), "--max-model-len", tokens + 2)
    text = "😊" * (tokens // 4 - 20)  # three bytes of JSON for each token
    requests = [
        (COMPLETIONS, {"prompt": [129_999] * tokens, "max_tokens": 1}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": text}], "max_tokens": 1}),
        ("/v2/models/" + str(server.args[2]) + "/generate", {"text_input": text, "max_tokens": 1}),
    ]
    with server.paused_workers(), contextlib.ExitStack() as connections:
        for path, request in requests:
            connections.callback(begin(server.http_address, path, request).close)

        def scheduled() -> int:
            now = server.memory().statistics
            return now.waiting_sequences + now.running_sequences

        wait_for(lambda: scheduled() == 3, "each prompt to reach the scheduler")


@pytest.mark.parametrize("route", ["whole", "stream", "generate"])
@pytest.mark.parametrize("stage", ["queued", "prefill", "decode"])
def test_hanging_up_stops_the_work(server: Server, stage: str, route: str) -> None:
    long_prompt = {"prompt": f"{route} {stage}" + "x" * 20000, "max_tokens": 2000}
    fields = long_prompt if stage == "prefill" else ENDLESS
    path, request = COMPLETIONS, {**fields, "stream": route == "stream"}
    if route == "generate":
        path, request = (
            "/v2/models/scripted/generate",
            {"text_input": fields["prompt"], "max_tokens": fields["max_tokens"]},
        )
    if stage == "decode":
        made = server.memory().statistics.generated_tokens
        connection = begin(server.http_address, path, request)
        wait_for(lambda: server.memory().statistics.generated_tokens > made, "a first token")
    with server.paused_workers():
        ahead = []
        if stage == "queued":
            ahead = [server.stream(**long_prompt)]
            wait_for(lambda: server.memory().statistics.running_sequences == 1, "a request to fill the steps")
        if stage != "decode":
            connection = begin(server.http_address, path, request)
        counter = "waiting_sequences" if stage == "queued" else "running_sequences"
        wait_for(lambda: getattr(server.memory().statistics, counter) == 1, f"the request to be {stage}")
        connection.close()
        wait_for_requests(server, len(ahead))
        for other in ahead:
            other.cancel()
        wait_for_requests(server, 0)
        steps = server.memory().statistics.steps
    server.wait_until_idle()
    assert server.memory().statistics.steps <= steps + 2  # those in flight
    assert_serves(server)


def test_a_client_that_stops_reading_stalls_only_itself(server: Server) -> None:
    tokens, before = 8000, server.memory().statistics.generated_tokens
    with contextlib.closing(begin_unread(server, tokens)) as stalled:
        wait_for_requests(server, 1)
        assert len(complete(server, prompt="x", max_tokens=tokens)["choices"][0]["text"]) == tokens
        assert server.memory().statistics.generated_tokens - before < 1.8 * tokens
        *events, _ = read_answer(stalled).events()
    assert "".join(event["choices"][0]["delta"]["content"] for event in events) == "x" * tokens


def test_silent_and_slow_clients_are_dropped(serve: Any, folder: Any) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, "--http-idle-timeout", 1)
    with (
        contextlib.closing(begin_unread(server, CONTEXT - 100)),
        open_socket(server.http_address) as silent,
        open_socket(server.http_address) as unfinished,
    ):
        wait_for_requests(server, 1)
        unfinished.sendall(head(100) + b"{")
        assert (read_all(silent), read_all(unfinished)) == (b"", b"")
        wait_for_requests(server, 0)

    with server.paused_workers(), open_socket(server.http_address) as clock:
        waiting = begin(
            server.http_address, COMPLETIONS, {"prompt": "!"}
        )  # a wait for the model is no silence
        wait_for_requests(server, 1)
        read_all(clock)
        with open_socket(server.http_address) as later:
            read_all(later)
    assert read_answer(waiting).json()["choices"][0]["text"] == "😊"


def test_idle_connections_give_way_and_a_full_queue_refuses_at_once(serve: Any, folder: Any) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, "--max-queued-requests", 2)
    with contextlib.ExitStack() as stack, server.paused_workers():
        accepted = [begin(server.http_address, COMPLETIONS, {"prompt": "!"}) for _ in range(2)]
        wait_for_requests(server, 2)
        idle = [stack.enter_context(open_socket(server.http_address)) for _ in range(600)]
        assert fetch(server, "/health").status == 200
        assert read_all(idle[0]) == b""
        refused = fetch(server, COMPLETIONS, {"prompt": "!"})
        refused.assert_error(429, "--max-queued-requests")
        assert refused.headers["Retry-After"] == "1"
    assert [read_answer(connection).json()["choices"][0]["text"] for connection in accepted] == ["😊"] * 2


def test_unfinished_uploads_hold_up_neither_small_requests_nor_large_ones(server: Server) -> None:
    request = b'{"prompt": "!"}'.ljust(REQUEST_LIMIT)
    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(open_socket(server.http_address)) for _ in range(8)]  # the whole pool
        for upload in stalled:
            upload.sendall(head(REQUEST_LIMIT, "Connection: close") + request[:-1])
        assert complete(server, prompt="!")["choices"][0]["text"] == "😊"
        assert fetch(server, COMPLETIONS, request).json()["choices"][0]["text"] == "😊"
        for upload in stalled:
            upload.sendall(b" ")
        answers = [read_all(upload) for upload in stalled]
    assert {answer[9:12] for answer in answers} <= {b"200", b"408"}
    assert any(b"while others waited for its room" in answer for answer in answers)


@pytest.mark.parametrize(("count", "size", "chunked"), [(40, REQUEST_LIMIT, False), (24, 550_000, True)])
def test_more_large_bodies_than_the_pool_holds_wait_their_turn(
    server: Server, count: int, size: int, chunked: bool
) -> None:
    request, together = b'{"prompt": "!"}'.ljust(size), threading.Barrier(count)

    def answer(_: int) -> str:
        together.wait(PATIENCE_S)
        body = iter([request[:30_000], request[30_000:]]) if chunked else request
        return fetch(server, COMPLETIONS, body).json()["choices"][0]["text"]

    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(answer, range(count))) == ["😊"] * count


@pytest.mark.unsanitized
def test_48_chats_of_550_kb_at_once_are_all_accepted(serve: Any, model: Any) -> None:
    server = serve(model(max_positions=131_072, layers=1), "--max-model-len", 131_072)
    text = "a line of prose " * (550_000 // 16)
    chat = {"messages": [{"role": "user", "content": text}], "truncate_prompt_tokens": 125_000}

    def settled() -> bool:
        now = server.memory().statistics
        return now.waiting_sequences + now.running_sequences == 48 or bool(
            select.select(sockets, [], [], 0)[0]
        )

    body = json.dumps(chat).encode()
    request = head(len(body)).replace(COMPLETIONS.encode(), b"/v1/chat/completions") + body
    with server.paused_workers(), contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(open_socket(server.http_address)) for _ in range(48)]
        for part in (request[:-1], request[-1:]):  # so that all are arriving at once
            for each in sockets:
                each.sendall(part)
        wait_for(settled, "each chat to be scheduled, or one to be refused")
        assert [each.recv(1000) for each in select.select(sockets, [], [], 0)[0]] == []


def test_one_keys_stalled_uploads_do_not_put_anothers_behind_them(serve: Any, folder: Any) -> None:
    server = serve(folder, *FLAGS, "--api-key", "alice", "bob")
    with contextlib.ExitStack() as stack:
        for _ in range(400):  # fifty poolfuls, which would take longer to drop than a body may wait
            upload = stack.enter_context(open_socket(server.http_address))
            upload.sendall(head(REQUEST_LIMIT, "Authorization: Bearer alice") + b" " * 20_000)
        assert fetch(server, "/livez").status == 200
        request = b'{"prompt": "!"}'.ljust(REQUEST_LIMIT)
        assert fetch(server, COMPLETIONS, request, headers={"Authorization": "Bearer bob"}).status == 200
        server.stop()  # with most of them still waiting


LONG_TEXT = {"prompt": "x" * 950_000}  # whose tokens are 3.8 MB of JSON, so that four fill the replies' pool


def begin_long_reply(server: Server, stack: contextlib.ExitStack, key: str) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection(server.http_address)
    connection.sock = open_socket(server.http_address, receive_bytes=4096)
    stack.callback(connection.close)
    connection.request("POST", "/tokenize", json.dumps(LONG_TEXT), {"Authorization": f"Bearer {key}"})
    return connection.getresponse()


def is_whole(reply: http.client.HTTPResponse) -> bool:
    try:
        return len(json.loads(reply.read())["tokens"]) >= len(LONG_TEXT["prompt"])
    except (ConnectionResetError, http.client.IncompleteRead):
        return False


@pytest.mark.parametrize(("key", "pause_s"), [("bob", 0), ("alice", 4)], ids=["another key", "the same key"])
def test_large_replies_that_are_not_read_give_way_to_another(
    serve: Any, model: Any, key: str, pause_s: int
) -> None:
    """They do so at once for a key that holds less, and for their own once they have fallen behind."""
    server = serve(model(), "--api-key", "alice", "bob")
    with contextlib.ExitStack() as stack:
        unread = [begin_long_reply(server, stack, "alice") for _ in range(4)]
        assert [reply.status for reply in unread] == [200] * 4
        time.sleep(pause_s)
        newcomer = begin_long_reply(server, stack, key)
        assert newcomer.status == 200
        assert is_whole(newcomer)
        assert sorted(map(is_whole, unread)) == [False, True, True, True]


def test_one_connection_serves_many_requests_and_old_clients_are_served(server: Server) -> None:
    with contextlib.closing(http.client.HTTPConnection(server.http_address)) as connection:
        ports = set()
        for fields in (
            {"prompt": "!"},
            {"prompt": "!", "stream": True},
            {"prompt": ""},
            {"prompt": "!" * 30000},
        ):
            connection.request("POST", COMPLETIONS, json.dumps(fields))
            ports.add(connection.sock.getsockname())
            assert read_answer(connection).status == (200 if fields["prompt"] else 400)
        assert len(ports) == 1
    with open_socket(server.http_address) as plain:
        request = json.dumps({"prompt": "x", "stream": True, "max_tokens": 500}).encode()
        plain.sendall(head(len(request)).replace(b"1.1", b"1.0") + request)
        assert read_all(plain).endswith(b"data: [DONE]\n\n")


def test_many_streams_at_once_each_get_their_own_answer(server: Server) -> None:
    requests = [{"prompt": ">", "max_tokens": 1 + i % 40, "stream": True} for i in range(300)]
    connections = [begin(server.http_address, COMPLETIONS, request) for request in requests]
    for request, connection in zip(requests, connections, strict=True):
        with contextlib.closing(connection):
            text = "".join(event["choices"][0]["text"] for event in read_answer(connection).events()[:-1])
        assert text == ("go END" + "x" * 40)[: request["max_tokens"]]


def test_a_drain_finishes_open_requests_and_then_ends_the_rest(serve: Any, folder: Any) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS)
    with server.paused_workers():
        opened = begin(server.http_address, COMPLETIONS, {"prompt": "!"})
        wait_for_requests(server, 1)
        server.send_signal(signal.SIGTERM)
        wait_for(lambda: fetch(server, "/health").status == 503, "the drain to begin")
        assert (fetch(server, "/livez").status, fetch(server, "/v1/status").json()["state"]) == (
            200,
            "stopping",
        )
        fetch(server, COMPLETIONS, {"prompt": "!"}).assert_error(503, "stopping")
    assert read_answer(opened).json()["choices"][0]["text"] == "😊"
    assert server.wait() == 0

    server = serve(folder, *FLAGS, *SMALL_STEPS, "--drain-timeout", 0)
    streaming = begin(server.http_address, COMPLETIONS, {**ENDLESS, "stream": True}).getresponse()
    with contextlib.closing(begin_unread(server, CONTEXT - 100)), server.paused_workers():
        waiting = begin(server.http_address, COMPLETIONS, {"prompt": "!"})
        wait_for_requests(server, 3)
        server.send_signal(signal.SIGTERM)
        assert "stopping" in json.loads(streaming.read().split(b"data: ")[-1])["error"]["message"]
        read_answer(waiting).assert_error(503, "stopping")
    assert server.wait() == 0


def test_any_value_in_any_field_gets_an_answer_or_a_refusal(serve: Any, model: Any, tmp_path: Any) -> None:
    template = tmp_path / "tools.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.content }}{{ m.tool_calls|map(attribute='function.name')|join }}"
        "{% endfor %}{{ tools|map(attribute='function.name')|join }}"
    )
    tools = ("--chat-template", template, "--tool-call-parser", "hermes")
    server = serve(model(), "--served-model-name", "m", "--max-model-len", 64, *tools)
    shared = {
        "max_tokens": 2,
        "n": 2,
        "best_of": 2,
        "stop": ["q"],
        "logit_bias": {"5": 1},
        "seed": 1,
        "stream": False,
    }
    shared |= {"prompt_logprobs": 1, "stop_token_ids": [3], "stream_options": {"include_usage": True}}
    tool = {"type": "function", "function": {"name": "f", "arguments": "{}"}}
    message = {"role": "user", "content": [{"type": "text", "text": "a"}], "tool_calls": [tool]}
    inputs = [
        {"name": k, "datatype": "BYTES", "shape": [1], "data": v, "parameters": {}}
        for k, v in as_vllm("a", n=2).items()
    ]
    good = {
        COMPLETIONS: {**shared, "prompt": ["a", [1]], "logprobs": 1, "echo": True},
        "/v1/chat/completions": {
            **shared,
            "messages": [message],
            "tools": [tool],
            "tool_choice": tool,
            "logprobs": True,
        },
        "/tokenize": {"messages": [message], "chat_template_kwargs": {"a": 1}},
        "/v2/models/m/infer": {
            "id": "1",
            "inputs": inputs,
            "outputs": [{"name": "text_output"}],
            "parameters": {"logprobs": 1},
        },
        "/v2/models/m/generate_stream": {
            "text_input": ["a"],
            "stream": True,
            "end_id": 3,
            "return_log_probs": True,
            "parameters": {"n": 2},
        },
    }
    odd = [
        None,
        True,
        0,
        -1,
        3,
        2**63 - 1,
        -(2**63),
        1e308,
        "",
        "a\0é",
        "1",
        [],
        [[]],
        [0],
        ["a", 1],
        {},
        {"a": {}},
    ]

    def mutate(value: Any, draw: random.Random) -> Any:
        if not isinstance(value, dict | list) or not value or draw.random() < 0.1:
            return draw.choice(odd)
        copy = value.copy()
        key = draw.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        copy[key] = mutate(copy[key], draw)
        return copy

    def status_for(seed: int) -> int:
        draw = random.Random(seed)
        path = draw.choice(list(good))
        answer = fetch(server, path, json.dumps(mutate(good[path], draw)).encode())
        assert answer.events() if answer.body.startswith(b"data:") else answer.json(answer.status)
        return answer.status

    assert {fetch(server, path, request).status for path, request in good.items()} == {200}
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(status_for, range(2500 if TEST_ALL else 800))) == {200, 400}
    server.wait_until_idle()
