"""OpenAI's Responses API. The types of OpenAI's client are its specification."""

from __future__ import annotations

import contextlib
import http.client
import json
import signal
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import adapted
import jsonschema
import openai
import pytest
from adapted import (
    ANSWER,
    DIGITS,
    PORT,
    THOUGHT,
    TIDE_SCHEMA,
    WIND_SCHEMA,
    Report,
    chat_call,
    chat_tool,
    named_events,
    validate,
    without_ids,
)
from harness import Server
from openai.types.responses import InputTokenCountResponse, Response, ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from scripted_server import CONTEXT, wait_for_requests
from web import Answer, begin, fetch, metrics, open_socket, openai_client, read_answer

from tools.process import wait_for

PATH = "/v1/responses"
TIDE = {"type": "function", "name": "tide", "description": "The tide.", "parameters": TIDE_SCHEMA}
WIND = {"type": "function", "name": "wind", "parameters": WIND_SCHEMA}
TOOLS = [TIDE, WIND]
CHAT_TOOLS = [chat_tool("tide", TIDE_SCHEMA, "The tide."), chat_tool("wind", WIND_SCHEMA)]
LARK = {"type": "grammar", "syntax": "lark", "definition": 'start: "a"'}
PATCH = {"type": "custom", "name": "apply_patch", "format": LARK}
EDIT = {"type": "namespace", "name": "edit", "description": "Files.", "tools": [PATCH]}
LOGPROBS = {"include": ["message.output_text.logprobs"], "top_logprobs": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return adapted.make_model(tmp_path_factory.mktemp("responses"))


@pytest.fixture(scope="module")
def shared_server(folder: Path) -> Iterator[Server]:
    with Server(folder, "--threads", 1, "--max-model-len", CONTEXT) as server:
        yield server


def brief(logprobs: list[Any]) -> list[Any]:
    def strip(entry: Any) -> Any:
        return {key: brief(v) if key == "top_logprobs" else v for key, v in entry.items() if key != "bytes"}

    return list(map(strip, logprobs))


def check_item_events(item: Any, events: list[Any]) -> None:
    """The events of an item must come in OpenAI's order, and add up to it."""
    part = item["content"][0] if "content" in item else None
    stem, key = {
        "message": ("output_text", "text"),
        "reasoning": ("reasoning_text", "text"),
        "function_call": ("function_call_arguments", "arguments"),
        "custom_tool_call": ("custom_tool_call_input", "input"),
    }[item["type"]]
    added, *inner, done = events
    assert (added["type"], done["type"]) == ("response.output_item.added", "response.output_item.done")
    assert (added["item"]["id"], done["item"]) == (item["id"], item)
    assert {event["item_id"] for event in inner} == {item["id"]}
    if part:
        opened, *inner, closed = inner
        assert (opened["type"], opened["part"]["text"]) == ("response.content_part.added", "")
        assert (closed["type"], closed["part"]) == ("response.content_part.done", part)
    *deltas, last = inner
    assert [event["type"] for event in inner] == [f"response.{stem}.delta"] * len(deltas) + [
        f"response.{stem}.done"
    ]
    assert "".join(event["delta"] for event in deltas) == last[key] == (part or item)[key]
    assert all(event["delta"] or event["logprobs"] for event in deltas)
    if item["type"] == "message":
        assert (
            [entry for e in deltas for entry in e["logprobs"]] == last["logprobs"] == brief(part["logprobs"])
        )


def joined(answer: Answer) -> Any:
    """The response that a stream ends with, once its other events have been checked against it."""
    events = [validate(ResponseStreamEvent, event) for event in named_events(answer)]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    created, in_progress, *inner, last = events
    response = last["response"]
    assert [event["type"] for event in (created, in_progress, last)] == [
        "response.created",
        "response.in_progress",
        f"response.{response['status']}",
    ]
    assert (created["response"]["id"], created["response"]["output"]) == (response["id"], [])
    by_item: list[list[Any]] = [[] for _ in response["output"]]
    for event in inner:
        by_item[event["output_index"]].append(event)
    assert [event for own in by_item for event in own] == inner
    for item, own in zip(response["output"], by_item, strict=True):
        check_item_events(item, own)
    assert len({item["id"] for item in response["output"]}) == len(by_item)
    return response


def respond(server: Server, **request: Any) -> Any:
    """The response, which must be the same whether it is streamed or not."""
    whole = validate(Response, fetch(server, PATH, {**request, "cache_salt": uuid.uuid4().hex}).json())
    streamed = joined(fetch(server, PATH, {**request, "cache_salt": uuid.uuid4().hex, "stream": True}))
    assert without_ids(streamed) == without_ids(whole)
    return whole


def summary(response: Any) -> list[Any]:
    return [
        (
            item.get("name", item["type"]),
            item["content"][0]["text"] if "content" in item else item["arguments"],
        )
        for item in response["output"]
    ]


# Output


def test_reasoning_comes_apart_from_the_message(server: Server) -> None:
    response = respond(server, input="@answer", instructions="Be brief.", metadata={"a": "b"}, top_p=0.9)
    assert summary(response) == [("reasoning", THOUGHT), ("message", ANSWER)]
    assert {item["status"] for item in response["output"]} == {response["status"]} == {"completed"}
    assert (response["instructions"], response["metadata"], response["top_p"]) == (
        "Be brief.",
        {"a": "b"},
        0.9,
    )
    assert "encrypted_content" not in response["output"][0]


def test_usage_is_that_of_the_same_chat(server: Server) -> None:
    text = "x" * 200 + "@answer"
    chat = fetch(server, "/v1/chat/completions", {"messages": [{"role": "user", "content": text}]}).json()[
        "usage"
    ]
    usage = fetch(server, PATH, {"input": text}).json()["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (
        chat["prompt_tokens"],
        chat["completion_tokens"],
    )
    assert usage["total_tokens"] == chat["total_tokens"]
    assert 150 < usage["input_tokens_details"]["cached_tokens"] < usage["input_tokens"]
    reasoning_tokens = usage["output_tokens_details"]["reasoning_tokens"]
    assert reasoning_tokens == chat["completion_tokens_details"]["reasoning_tokens"] > 0
    counted = openai_client(server).responses.input_tokens.with_raw_response.count(input=text).http_response
    assert validate(InputTokenCountResponse, counted.json())["input_tokens"] == usage["input_tokens"]


def test_each_call_is_an_item(server: Server) -> None:
    response = respond(server, input="@calls", tools=TOOLS)
    calls = [("tide", json.dumps({"port": PORT})), ("wind", "{}")]
    assert summary(response) == [("reasoning", "The table."), ("message", "One moment."), *calls]
    assert len({item["call_id"] for item in response["output"][2:]}) == 2
    assert response["tools"] == TOOLS


@pytest.mark.parametrize(
    ("cue", "tokens", "statuses"),
    [
        ("@answer", 1, ["incomplete"]),
        ("@answer", 4, ["completed", "incomplete"]),
        ("@calls", 2, ["completed", "completed", "incomplete"]),
        ("@calls", 4, ["completed"] * 4),
        ("@calls", 0, []),
    ],
)
def test_a_limit_leaves_the_response_incomplete(server: Server, cue: str, tokens: int, statuses: Any) -> None:
    response = respond(server, input=cue, tools=TOOLS, max_output_tokens=tokens)
    assert (response["status"], response["incomplete_details"]) == (
        "incomplete",
        {"reason": "max_output_tokens"},
    )
    assert [item["status"] for item in response["output"]] == statuses
    assert response["usage"]["output_tokens"] == tokens


def test_the_limit_need_not_fit_the_context(server: Server) -> None:
    assert respond(server, input="@answer", max_output_tokens=10**12)["status"] == "completed"


def test_logprobs_are_those_of_the_messages_tokens(server: Server) -> None:
    chat = {"messages": [{"role": "user", "content": "@answer"}], "logprobs": True, "top_logprobs": 2}
    expected = fetch(server, "/v1/chat/completions", chat).json()["choices"][0]["logprobs"]["content"]
    (part,) = respond(server, input="@answer", **LOGPROBS)["output"][1]["content"]
    assert part["logprobs"] == expected[2:]
    assert respond(server, input="@answer")["output"][1]["content"][0]["logprobs"] == []


def test_a_custom_tool_in_a_namespace_gets_plain_text(server: Server) -> None:
    (call,) = respond(server, input="@patch", tools=[TIDE, EDIT])["output"]
    assert (call["type"], call["namespace"], call["name"]) == ("custom_tool_call", "edit", "apply_patch")
    assert call["input"] == 'a\n😊 "b'
    # With logprobs, each token is a piece of its own, so pieces end within escapes.
    assert respond(server, input="@patch", tools=[EDIT], **LOGPROBS)["output"][0]["input"] == call["input"]
    assert respond(server, input="@patch", tools=[EDIT], max_output_tokens=2)["output"][0]["input"] == "a\n"


def test_many_items_and_long_settings_are_written_in_pieces(server: Server) -> None:
    tools = [{**WIND, "description": "é" * 9000}]
    response = respond(server, input="@winds", tools=tools, max_output_tokens=300)
    assert summary(response) == [("wind", "{}")] * 300
    assert response["tools"] == tools


# OpenAI's client


def test_the_client_runs_a_tool_loop(server: Server) -> None:
    client = openai_client(server)
    history: list[Any] = [{"role": "user", "content": "@calls"}]
    with client.responses.stream(model="", input=history, tools=TOOLS, store=False) as stream:
        snapshots = [e.snapshot for e in stream if e.type == "response.function_call_arguments.delta"]
        response = stream.get_final_response()
    tide, wind = response.output[2:]
    assert snapshots[-2:] == [tide.arguments, "{}"]
    history += response.output
    history.append({"type": "function_call_output", "call_id": tide.call_id, "output": "4.2"})
    history.append({"type": "function_call_output", "call_id": wind.call_id, "output": "@answer"})
    assert client.responses.create(model="", input=history, tools=TOOLS).output_text == ANSWER


def test_the_client_parses_answers_and_calls(server: Server) -> None:
    class Tide(openai.BaseModel):
        port: str

    client = openai_client(server)
    report = Report(port="Leith", metres=4.2)
    assert client.responses.parse(model="", input="@report", text_format=Report).output_parsed == report
    with client.responses.stream(model="", input="@report", text_format=Report) as stream:
        assert stream.get_final_response().output_parsed == report
    tools = [openai.pydantic_function_tool(Tide, name="tide"), WIND]
    assert (
        client.responses.parse(model="", input="@calls", tools=tools).output[2].parsed_arguments.port == PORT
    )


def test_every_field_of_the_client_is_known(server: Server) -> None:
    for name in ResponseCreateParamsStreaming.__annotations__:
        answer = fetch(server, PATH, {"input": "@answer", name: "?"})
        assert b"is not an option here" not in answer.body, name


# Input


def assert_same_prompt(server: Server, request: dict[str, Any], **chat: Any) -> None:
    adapted.assert_same_prompt(server, f"{PATH}/input_tokens", request, **chat)


def said(role: str, *texts: str) -> dict[str, Any]:
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text} for text in texts]}


def thought(text: str) -> dict[str, Any]:
    return {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": text}]}


def test_items_become_the_messages_of_a_chat(server: Server) -> None:
    items = [
        said("developer", "Mind", "the tide."),
        said("user", "Leith?"),
        {"role": "user", "content": "And the wind?"},
        thought("Both."),
        said("assistant", "One moment."),
        {"type": "function_call", "call_id": "a", "name": "tide", "arguments": '{"port": "Leith"}'},
        {"type": "function_call", "call_id": "b", "name": "wind", "arguments": ""},
        {"type": "function_call_output", "call_id": "a", "output": "4.2"},
        {"type": "function_call_output", "call_id": "b", "output": [{"type": "input_text", "text": "Calm"}]},
        said("developer", "Be quick."),
    ]
    calls = [chat_call("a", "tide", {"port": "Leith"}), chat_call("b", "wind", {})]
    messages = [
        {"role": "system", "content": "Be brief.\n\nMind\nthe tide."},
        {"role": "user", "content": "Leith?\n\nAnd the wind?"},
        {"role": "assistant", "content": "One moment.", "reasoning": "Both.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "4.2"},
        {"role": "tool", "tool_call_id": "b", "content": "Calm"},
        {"role": "user", "content": "Be quick."},
    ]
    request = {"instructions": "Be brief.", "input": items, "tools": TOOLS, "reasoning": {"effort": "low"}}
    assert_same_prompt(server, request, messages=messages, tools=CHAT_TOOLS, reasoning_effort="low")


def test_reasoning_comes_back_in_any_of_its_fields(server: Server) -> None:
    sealed = respond(server, input="@answer", include=["reasoning.encrypted_content"])["output"][0]
    user, reply = {"role": "user", "content": "?"}, {"role": "assistant", "content": "!"}
    for item, text in [
        (sealed, THOUGHT),
        ({**sealed, "content": None}, THOUGHT),
        ({"type": "reasoning", "summary": [{"type": "summary_text", "text": "So."}]}, "So."),
        ({"type": "reasoning", "summary": [], "encrypted_content": "gAAAAB"}, None),
    ]:
        messages = [user, {**reply, "reasoning": text}, user]
        assert_same_prompt(server, {"input": [user, item, reply, user]}, messages=messages)
    request = {"input": [user, thought("Old."), reply, user, thought("New."), reply]}
    messages = [user, reply, user, {**reply, "reasoning": "New."}]
    assert_same_prompt(server, {**request, "reasoning": {"context": "current_turn"}}, messages=messages)


def test_a_custom_tool_is_shown_as_a_function_of_one_string(server: Server) -> None:
    items = [
        {"type": "additional_tools", "role": "developer", "tools": [EDIT]},
        {
            "type": "custom_tool_call",
            "call_id": "a",
            "namespace": "edit",
            "name": "apply_patch",
            "input": "+",
        },
        {"type": "custom_tool_call_output", "call_id": "a", "output": "Done"},
    ]
    schema = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
    about = (
        'The input must follow this Lark grammar:\nstart: "a"\n\nAbout the tools with the same prefix: Files.'
    )
    tool = chat_tool("edit__apply_patch", {**schema, "additionalProperties": False}, about)
    messages = [
        {"role": "assistant", "tool_calls": [chat_call("a", "edit__apply_patch", {"input": "+"})]},
        {"role": "tool", "tool_call_id": "a", "content": "Done"},
    ]
    assert_same_prompt(server, {"input": items}, messages=messages, tools=[tool])


def test_only_allowed_tools_are_shown(server: Server) -> None:
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "wind"}]}
    request = {"input": "?", "tools": TOOLS, "tool_choice": choice}
    assert_same_prompt(server, request, messages=[{"role": "user", "content": "?"}], tools=CHAT_TOOLS[1:])


def test_only_an_explicit_strict_refuses_a_schema(server: Server) -> None:
    loose = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
    tool = {"type": "function", "name": "list", "parameters": loose}
    assert respond(server, input="@answer", tools=[tool])["status"] == "completed"
    fetch(server, PATH, {"input": "@answer", "tools": [{**tool, "strict": True}]}).assert_error(
        400, "uniqueItems"
    )


# A model of random weights


@pytest.fixture(scope="module")
def random_server(model: Any, folder: Path) -> Iterator[Server]:
    with Server(model(), "--threads", 1, "--chat-template", folder / "chat_template.jinja") as server:
        yield server


def test_a_random_model_is_held_to_schemas_and_choices(random_server: Server) -> None:
    properties = {"port": {"enum": ["Leith", "Hull"]}, "high": {"type": "boolean"}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }
    digits = {
        "type": "custom",
        "name": "dial",
        "format": {**LARK, "syntax": "regex", "definition": r"[0-9]{3}|\n"},
    }
    tools = [{**TIDE, "parameters": schema}, digits]
    for seed in range(4):
        request = {"input": "?", "seed": seed, "max_output_tokens": 200, "reasoning": {"effort": "none"}}
        text = {"format": {"type": "json_schema", "name": "tide", "schema": schema}}
        ((_, answer),) = summary(respond(random_server, **request, text=text))
        jsonschema.validate(json.loads(answer), schema)
        request["tools"] = tools
        ((name, arguments),) = summary(
            respond(random_server, **request, tool_choice={"type": "function", "name": "tide"})
        )
        jsonschema.validate(json.loads(arguments), schema)
        assert name == "tide"
        (call,) = respond(random_server, **request, tool_choice={"type": "custom", "name": "dial"})["output"]
        assert call["input"] == "\n" or (len(call["input"]) == 3 and call["input"].isdigit())
        response = respond(random_server, **request, tool_choice="required", parallel_tool_calls=False)
        assert [item["type"].endswith("call") for item in response["output"]] == [True]


def test_random_bytes_are_the_same_text_as_in_a_chat(random_server: Server) -> None:
    options = {"seed": 1, "ignore_eos": True, "top_logprobs": 2}
    chat = {"messages": [{"role": "user", "content": "?"}], "max_tokens": 150, "logprobs": True, **options}
    (choice,) = fetch(random_server, "/v1/chat/completions", chat).json()["choices"]
    (part,) = respond(random_server, input="?", max_output_tokens=150, **options)["output"][0]["content"]
    assert (part["text"], part["logprobs"]) == (choice["message"]["content"], choice["logprobs"]["content"])


# Refusals and failures


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id .* keeps no responses.*; send each"),
        ({"conversation": {"id": "c"}}, "conversation .* keeps no"),
        ({"store": True}, "store .* keeps no"),
        ({"background": True}, "background .* stream it"),
        ({"prompt": {"id": "p"}}, "prompt .* instructions"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference .* keeps no"),
        ({"input": [{"id": "msg_1"}]}, "item_reference"),
        ({"truncation": "auto"}, "truncation must be disabled"),
        ({"context_management": [{"type": "compaction"}]}, "context_management"),
        ({"prompt_cache_options": {"prewarm": True}}, "prewarm"),
        ({"tools": [{"type": "web_search"}]}, '"web_search" is not supported'),
        ({"tools": TOOLS, "tool_choice": {"type": "file_search"}}, '"file_search" is not supported'),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "sun"}}, "tool_choice"),
        ({"tools": [{**TIDE, "defer_loading": True}]}, "defer_loading"),
        ({"tools": [{**TIDE, "allowed_callers": ["programmatic"]}]}, "allowed_callers"),
        ({"tools": [{**TIDE, "name": "x" * 300}]}, "at most 256 bytes"),
        ({"tools": [{**PATCH, "name": "sql"}]}, "lark cannot be enforced"),
        ({"tools": [CHAT_TOOLS[0]]}, 'a tool must have a string in "name"'),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "x"}]}]},
            '"input_image"',
        ),
        ({"input": [{"type": "web_search_call", "id": "w"}]}, '"web_search_call"'),
        ({"input": [{"role": "pilot", "content": "?"}]}, "role must be"),
        ({"input": [{"type": "function_call_output", "output": "?"}]}, "call_id"),
        ({"input": []}, "input must be"),
        ({"input": 7, "instructions": "?"}, "input must be"),
        ({"messages": [{"role": "user", "content": "?"}]}, "messages must be left out"),
        ({"include": ["everything"]}, "each of include must be"),
        ({"reasoning": {"mode": "pro"}}, 'mode must be "standard"'),
        ({"reasoning": {"effrot": "low"}}, '"effrot" is not an option'),
        ({"text": {"verbosity": "low"}}, "verbosity"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "schema"),
        ({"max_output_tokens": -1}, "max_output_tokens must be"),
        ({"top_logprobs": 21}, "logprobs"),
        ({"metadata": {"a": 1}}, "metadata must be"),
        ({"tools": [{"type": "web_search", "external_web_access": False}]}, 'Codex .* "disabled"'),
        ({"n": 2}, "n must be left out"),
    ],
)
def test_what_cannot_be_honoured_is_refused(server: Server, fields: Any, pattern: str) -> None:
    for stream in (False, True):
        fetch(server, PATH, {"input": "@answer", "stream": stream, **fields}).assert_error(400, pattern)


def test_there_are_no_stored_responses(server: Server) -> None:
    client = openai_client(server)
    responses = client.responses
    for call in (responses.retrieve, responses.delete, responses.cancel, client.conversations.retrieve):
        with pytest.raises(openai.NotFoundError, match=r"keeps no responses.*; send each"):
            call("resp_1")


def test_a_prompt_that_is_too_long_has_openais_code(server: Server) -> None:
    error = fetch(server, PATH, {"input": "x" * CONTEXT, "stream": True}).json(400)["error"]
    assert error["code"] == "context_length_exceeded"


def test_a_conversation_that_would_take_too_much_memory_is_refused(server: Server) -> None:
    call = {"type": "function_call", "call_id": "", "name": "a", "arguments": ""}
    fetch(server, PATH, {"input": [call] * 20_000}).assert_error(400, "takes more than .* send fewer")


def begin_unread(server: Server, tokens: int) -> Any:
    """Starts a stream that has far more output than the kernel will buffer for it."""
    connection = http.client.HTTPConnection(server.http_address)
    connection.sock = open_socket(server.http_address, receive_bytes=4096)
    connection.request(
        "POST", PATH, json.dumps({"input": "@digits", "max_output_tokens": tokens, "stream": True})
    )
    return connection


def check_failure(events: list[Any], pattern: str) -> None:
    *_, error, failed = events
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert pattern in error.pop("error")["message"]
    assert validate(ResponseStreamEvent, error)["code"] == "server_error"
    assert validate(ResponseStreamEvent, failed)["type"] == "response.failed"
    assert failed["response"]["id"] == events[0]["response"]["id"]


def test_a_stream_that_outlasts_the_drain_fails_in_its_own_shape(serve: Any, folder: Path) -> None:
    server = serve(folder, "--threads", 1, "--drain-timeout", 0)
    with adapted.stalled_stream(server, PATH, {"input": "@digits"}) as finish:
        server.send_signal(signal.SIGTERM)
        check_failure(named_events(finish()), "stopping")
    assert server.wait() == 0


def test_an_error_is_not_written_into_the_midst_of_an_event(serve: Any, folder: Path) -> None:
    server = serve(folder, "--threads", 1, "--drain-timeout", 0)
    with contextlib.closing(begin_unread(server, 10_000)) as slow:
        response, body = slow.getresponse(), b""
        while b"response.output_text.done" not in body[-8192:]:
            body += response.read(4096)
        server.send_signal(signal.SIGTERM)
        wait_for(lambda: "stopping" in server.stderr, "the drain")
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)) as caught:
            while piece := response.read(4096):
                body += piece
                time.sleep(0.002)  # The event must outlast the server's next look at the drain.
    assert b"event: error" not in body + getattr(caught.value, "partial", b"")
    assert server.wait() == 0


def test_a_model_that_fails_gives_an_error(server: Server) -> None:
    fetch(server, PATH, {"input": "@fail"}).assert_error(500, "not finite")
    with pytest.raises(openai.APIError, match="not finite"):
        list(openai_client(server).responses.create(model="", input="@fail", stream=True))


def test_a_client_that_stops_reading_stalls_only_itself(server: Server) -> None:
    tokens, generated = 3000, "plimsoll_generated_tokens_total"
    before = metrics(server)[generated]
    slow = begin_unread(server, tokens)
    wait_for(lambda: metrics(server)[generated] == before + tokens, "the unread answer")
    assert summary(respond(server, input="@answer"))[1] == ("message", ANSWER)
    assert summary(joined(read_answer(slow))) == [("message", DIGITS * tokens)]
    slow.close()


def test_a_client_that_hangs_up_cancels_its_request(server: Server) -> None:
    with server.paused_workers():
        connection = begin(server.http_address, PATH, {"input": "@digits", "stream": True})
        wait_for_requests(server, 1)
        connection.close()
        wait_for_requests(server, 0)
