"""Anthropic's Messages API. The types of Anthropic's client are its specification."""

from __future__ import annotations

import json
import signal
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import adapted
import anthropic
import jsonschema
import pytest
from adapted import (
    ANSWER,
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
from anthropic.types import Message, MessageTokensCount, ModelInfo, RawMessageStreamEvent
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from anthropic.types.shared import ErrorResponse
from harness import Server
from scripted_server import MIB, wait_for_requests
from web import Answer, begin, fetch, read_answer

from tools.grpc_client import pb, pb_grpc
from tools.process import PATIENCE_S

PATH = "/v1/messages"
CONTEXT = 2048
TIDE = {"name": "tide", "description": "The tide.", "input_schema": TIDE_SCHEMA}
WIND = {"type": "custom", "name": "wind", "input_schema": WIND_SCHEMA}
TOOLS = [TIDE, WIND]
CACHED = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return adapted.make_model(tmp_path_factory.mktemp("anthropic"))


@pytest.fixture(scope="module")
def shared_server(folder: Path) -> Iterator[Server]:
    with Server(folder, "--threads", 1, "--max-model-len", CONTEXT, "--served-model-name", "pilot") as server:
        yield server


def client_of(server: Server, **key: Any) -> anthropic.Anthropic:
    return anthropic.Anthropic(
        base_url=f"http://{server.http_address}",
        max_retries=0,
        timeout=PATIENCE_S,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        **(key or {"api_key": "unused"}),
    )


def user(content: Any) -> dict[str, Any]:
    return {"role": "user", "content": content}


def assistant(content: Any) -> dict[str, Any]:
    return {"role": "assistant", "content": content}


def text(words: str) -> dict[str, Any]:
    return {"type": "text", "text": words}


def asking(cue: str, **fields: Any) -> dict[str, Any]:
    return {"model": "pilot", "max_tokens": 100, "messages": [user(cue)], **fields}


def joined(answer: Answer) -> Any:
    """The message that a stream's events add up to."""
    start, *inner, delta, stop = (validate(RawMessageStreamEvent, event) for event in named_events(answer))
    assert (start["type"], delta["type"], stop["type"]) == ("message_start", "message_delta", "message_stop")
    assert start["message"]["usage"]["input_tokens"] == delta["usage"]["input_tokens"]
    blocks, block = [], None
    for event in inner:
        assert (event["index"], event["type"] == "content_block_start") == (len(blocks), block is None)
        if block is None:
            block = event["content_block"]
        elif event["type"] == "content_block_delta":
            ((key, piece),) = (item for item in event["delta"].items() if item[0] != "type")
            assert piece
            block[key] = piece if key == "signature" else block.get(key, "") + piece
        else:
            blocks.append(block)
            block = None
    assert block is None
    for block in blocks:
        arguments = block.pop("partial_json", "")
        if arguments.endswith("}"):
            block["input"] = json.loads(arguments)
    return {**start["message"], **delta["delta"], "content": blocks, "usage": delta["usage"]}


def create(server: Server, request: dict[str, Any]) -> Any:
    """The message, which must be the same whether it is streamed or not."""
    whole = validate(Message, fetch(server, PATH, {**request, "cache_salt": uuid.uuid4().hex}).json())
    streamed = joined(fetch(server, PATH, {**request, "cache_salt": uuid.uuid4().hex, "stream": True}))
    assert without_ids(streamed) == without_ids(whole)
    return whole


def summary(message: Any) -> list[Any]:
    return [(b["name"], b["input"]) if "name" in b else (b["type"], b[b["type"]]) for b in message["content"]]


# Output


def test_thinking_comes_apart_from_the_text(server: Server) -> None:
    message = create(server, asking("@answer"))
    assert summary(message) == [("thinking", THOUGHT), ("text", ANSWER)]
    assert (message["model"], message["stop_reason"], message["stop_sequence"]) == ("pilot", "end_turn", None)
    assert message["content"][0]["signature"]  # Clients send no thinking back without one.


def test_each_call_is_a_block(server: Server) -> None:
    message = create(server, asking("@calls", tools=TOOLS))
    before = [("thinking", "The table."), ("text", "One moment.")]
    assert summary(message) == [*before, ("tide", {"port": PORT}), ("wind", {})]
    assert message["stop_reason"] == "tool_use"
    assert len({block["id"] for block in message["content"][2:]}) == 2

    cut = create(server, asking("@calls", tools=TOOLS, max_tokens=2))
    assert (summary(cut), cut["stop_reason"]) == ([*before, ("tide", {})], "max_tokens")
    cut = create(server, asking("@calls", tools=TOOLS, max_tokens=3))
    assert summary(cut)[2] == ("tide", {"port": PORT})


def test_a_stop_sequence_is_named(server: Server) -> None:
    message = create(server, asking("@answer", stop_sequences=["tide", "ter, "]))
    assert (summary(message)[1], message["stop_reason"]) == (("text", "High wa"), "stop_sequence")
    assert message["stop_sequence"] == "ter, "


def test_max_tokens_is_a_ceiling_that_need_not_fit_the_context(server: Server) -> None:
    cue = "x" * (CONTEXT - 20) + "@digits"
    message = create(server, asking(cue, max_tokens=128_000))
    room = CONTEXT - message["usage"]["input_tokens"]
    assert (message["stop_reason"], message["usage"]["output_tokens"]) == (
        "model_context_window_exceeded",
        room,
    )
    assert create(server, asking(cue, max_tokens=room))["stop_reason"] == "max_tokens"
    empty = create(server, asking(cue, max_tokens=0))
    assert (empty["content"], empty["stop_reason"]) == ([], "max_tokens")


def test_input_tokens_leave_out_the_cached_ones(server: Server) -> None:
    request = asking("y" * 200 + "@answer")
    first, second = (fetch(server, PATH, request).json()["usage"] for _ in range(2))
    counted = validate(MessageTokensCount, fetch(server, f"{PATH}/count_tokens", request).json())
    assert first["input_tokens"] + first["cache_read_input_tokens"] == counted["input_tokens"]
    assert second["input_tokens"] + second["cache_read_input_tokens"] == counted["input_tokens"]
    assert second["cache_read_input_tokens"] > 150
    assert 0 < second["output_tokens_details"]["thinking_tokens"] < second["output_tokens"] == 7


def test_a_last_message_of_the_assistants_is_continued(server: Server) -> None:
    message = create(server, asking("", messages=[user("?"), assistant([text("Low water, ol")])]))
    assert summary(message) == [("text", "é")]
    assert summary(create(server, asking("", messages=[user("@answer"), assistant("")])))[1] == (
        "text",
        ANSWER,
    )


def test_a_budget_ends_the_thinking(server: Server) -> None:
    request = asking(
        "@ponder", max_tokens=30, temperature=0, thinking={"type": "enabled", "budget_tokens": 5}
    )
    assert summary(create(server, request))[0] == ("thinking", "Well" * 5)


# Anthropic's client


def test_the_client_accumulates_streams_and_parses(server: Server) -> None:
    client = client_of(server)
    request = asking("@calls", tools=TOOLS)
    with client.messages.stream(**request) as stream:
        assert "".join(stream.text_stream) == "One moment."
        streamed = stream.get_final_message()
    assert summary(streamed.to_dict()) == summary(client.messages.create(**request).to_dict())
    counted = client.messages.count_tokens(model="pilot", messages=request["messages"], tools=TOOLS)
    assert counted.input_tokens == streamed.usage.input_tokens + streamed.usage.cache_read_input_tokens

    report = Report(port="Leith", metres=4.2)
    assert client.messages.parse(**asking("@report"), output_format=Report).parsed_output == report
    with client.beta.messages.stream(**asking("@report"), output_format=Report) as stream:
        assert stream.get_final_message().parsed_output == report


@pytest.mark.parametrize("stream", [False, True])
def test_the_clients_runner_goes_through_a_tool_loop(server: Server, stream: bool) -> None:
    ports = []

    @anthropic.beta_tool
    def tide(port: str) -> str:
        """Gives the tide."""
        ports.append(port)
        return "4.2"

    @anthropic.beta_tool
    def wind() -> str:
        """Gives the wind."""
        return "@answer"

    runner = client_of(server).beta.messages.tool_runner(
        **asking("@calls"), tools=[tide, wind], stream=stream
    )
    assert (runner.until_done().content[-1].text, ports) == (ANSWER, [PORT])


def test_the_client_lists_the_models(server: Server) -> None:
    client = client_of(server)
    (listed,) = client.models.list()
    assert client.models.retrieve("pilot").id == listed.id == "pilot"
    assert ModelInfo.model_validate_json(listed.to_json(), strict=True).max_input_tokens == CONTEXT


def test_every_field_of_the_client_is_known(server: Server) -> None:
    headers = {"betas", "user_profile_id", "workspace_id"}
    for name in MessageCreateParamsStreaming.__annotations__.keys() - headers:
        assert b"is not an option here" not in fetch(server, PATH, asking("@answer", **{name: "?"})).body, (
            name
        )


# Input


def assert_same_prompt(server: Server, request: dict[str, Any], **chat: Any) -> None:
    adapted.assert_same_prompt(server, f"{PATH}/count_tokens?beta=true", request, **chat)


def thinking(words: str, signature: str = "EqQB") -> dict[str, Any]:
    return {"type": "thinking", "thinking": words, "signature": signature}


def test_a_coding_agents_request_becomes_a_chat(server: Server) -> None:
    uses = [
        {"type": "tool_use", "id": "a", "name": "tide", "input": {"port": "Leith"}},
        {"type": "tool_use", "id": "b", "name": "wind", "input": {}},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [text("4.2"), text("m")]},
        {"type": "tool_result", "tool_use_id": "b", "content": "No gauge", "is_error": True, **CACHED},
    ]
    request = {
        "system": [
            text("x-anthropic-billing-header: cch=1f;"),
            text("Be brief."),
            {**text("Mind."), **CACHED},
        ],
        "messages": [
            user([text("Leith?"), text("Quickly.")]),
            user("And the wind?"),
            assistant([{"type": "redacted_thinking", "data": "Em"}, thinking("Both."), text("Wait."), *uses]),
            user([*results, text("Go on.")]),
            {"role": "system", "content": "It is noon."},
        ],
        "tools": [{**TIDE, "input_examples": [{"port": "Hull"}], **CACHED}, WIND],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "metadata": {"user_id": "u"},
    }
    calls = [chat_call("a", "tide", {"port": "Leith"}), chat_call("b", "wind", {})]
    messages = [
        {"role": "system", "content": "Be brief.\nMind."},
        user("Leith?\nQuickly.\n\nAnd the wind?"),
        {**assistant("Wait."), "reasoning": "Both.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "4.2\nm"},
        {"role": "tool", "tool_call_id": "b", "content": "Error:\nNo gauge"},
        user("Go on.\n\nIt is noon."),
    ]
    about = 'The tide.\n\nExamples of its input: [{"port":"Hull"}]'
    tools = [chat_tool("tide", TIDE_SCHEMA, about), chat_tool("wind", WIND_SCHEMA)]
    assert_same_prompt(server, request, messages=messages, tools=tools, reasoning_effort="high")


def test_the_conversation_decides_which_tools_are_on_offer(server: Server) -> None:
    def change(kind: str, **tool: Any) -> dict[str, Any]:
        return {"role": "system", "content": [{"type": kind, "tool": tool}]}

    def assert_offered(names: str, *changes: Any) -> None:
        tools = [chat_tool(name, WIND_SCHEMA) for name in names.split()]
        assert_same_prompt(
            server, {"messages": [user("?"), *changes], "tools": given}, messages=[user("?")], tools=tools
        )

    given = [{**WIND, "name": "search"}, {**WIND, "defer_loading": True}]
    sun = change("tool_addition", type="tool_definition", definition={**WIND, "name": "sun"})
    assert_offered("search")
    assert_offered("search wind", change("tool_addition", type="tool_reference", name="wind"))
    assert_offered("sun", sun, change("tool_removal", type="tool_reference", name="search"))
    assert_offered("search", sun, change("tool_removal", type="tool_reference", name="sun"))

    found = {
        "type": "tool_result",
        "tool_use_id": "a",
        "content": [{"type": "tool_reference", "tool_name": "wind"}],
    }
    result = {"role": "tool", "tool_call_id": "a", "content": "This tool can now be called:\nwind"}
    tools = [chat_tool(name, WIND_SCHEMA) for name in ("search", "wind")]
    assert_same_prompt(server, {"messages": [user([found])], "tools": given}, messages=[result], tools=tools)


def test_a_system_message_may_lapse_and_may_change_the_effort(server: Server) -> None:
    note = {"role": "system", "content": "Note.", "clear_at": "next_user_message"}
    effort = {"role": "system", "output_config": {"effort": "low"}}
    request = {
        "messages": [user("?"), note, assistant("!"), effort, user("?"), note],
        "output_config": {"effort": "high"},
    }
    assert_same_prompt(
        server, request, messages=[user("?"), assistant("!"), user("?\n\nNote.")], reasoning_effort="low"
    )


def test_thinking_can_be_switched_off_whatever_the_effort(server: Server) -> None:
    request = asking("?", thinking={"type": "disabled"}, output_config={"effort": "low"})
    chat = {"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False}}
    assert_same_prompt(server, request, messages=[user("?")], **chat)


def test_omitted_thinking_comes_back_in_its_signature(server: Server) -> None:
    message = create(server, asking("@answer", thinking={"type": "adaptive", "display": "omitted"}))
    assert summary(message) == [("thinking", ""), ("text", ANSWER)]
    request = {"messages": [user("?"), assistant(message["content"]), user("!")]}
    assert_same_prompt(
        server, request, messages=[user("?"), {**assistant(ANSWER), "reasoning": THOUGHT}, user("!")]
    )


def test_earlier_thinking_can_be_cleared(server: Server) -> None:
    turns = [message for n in "123" for message in (assistant([thinking(n), text("!")]), user("?"))]
    for keep, kept in ((None, "3"), ({"type": "thinking_turns", "value": 2}, "23")):
        edits = [{"type": "clear_thinking_20251015", "keep": keep}]
        replies = ({**assistant("!"), "reasoning": n if n in kept else None} for n in "123")
        messages = [message for reply in replies for message in (reply, user("?"))]
        assert_same_prompt(
            server, {"messages": turns, "context_management": {"edits": edits}}, messages=messages
        )


def test_a_random_model_is_held_to_schemas_and_choices(serve: Any, model: Any, folder: Path) -> None:
    server = serve(model(), "--threads", 1, "--chat-template", folder / "chat_template.jinja")
    properties = {"port": {"enum": ["Leith", "Hull"]}, "high": {"type": "boolean"}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }
    tools = [{"name": name, "input_schema": schema, "strict": True} for name in ("tide", "wind")]
    for seed in range(4):
        request = asking("?", model=None, seed=seed, max_tokens=200, thinking={"type": "disabled"})
        config = {"format": {"type": "json_schema", "schema": schema}}
        ((_, answer),) = summary(create(server, {**request, "output_config": config}))
        jsonschema.validate(json.loads(answer), schema)
        for choice in ({"type": "tool", "name": "wind"}, {"type": "any", "disable_parallel_tool_use": True}):
            ((name, arguments),) = summary(create(server, {**request, "tools": tools, "tool_choice": choice}))
            assert name == choice.get("name", name)
            jsonschema.validate(arguments, schema)


def test_options_of_thinking_suit_a_model_that_does_not_think(serve: Any, folder: Path) -> None:
    server = serve(folder, "--threads", 1, "--reasoning-parser", "none", "--served-model-name", "pilot")
    options = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "output_config": {"effort": "high"}}
    assert summary(create(server, asking("@report", **options))) == [
        ("text", '{"port": "Leith", "metres": 4.2}')
    ]


# Refusals and failures


def assert_error(answer: Answer, status: int, kind: str, pattern: str) -> None:
    assert validate(ErrorResponse, answer.json(status))["error"]["type"] == kind
    answer.assert_error(status, pattern)


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
USE = {"type": "tool_use", "id": "a", "name": "tide", "input": {}}


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"messages": [user([IMAGE])]}, '"image" where only text'),
        ({"messages": [user([{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}])]}, '"image"'),
        ({"messages": [user([{"type": "tool_result", "tool_use_id": "a", "status": "running"}])]}, "status"),
        ({"messages": [user([USE])]}, '"tool_use" where only text'),
        ({"messages": [user("?"), assistant([USE])]}, "followed by .* tool_result"),
        ({"messages": [user("?"), assistant([thinking("Hm")])]}, "not only thinking"),
        ({"messages": [{"role": "tool", "content": "?"}]}, "the role user"),
        ({"messages": []}, "messages must be"),
        ({"system": 7}, "system must be"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, '"web_search_20250305" is not'),
        ({"tools": [{"name": "tide"}]}, "input_schema"),
        (
            {"messages": [{"role": "system", "content": [{"type": "tool_addition", "tool": {}}]}]},
            "tool_reference",
        ),
        ({"tools": TOOLS, "tool_choice": "auto"}, "tool_choice must be an object"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "sun"}}, "tool_choice"),
        ({"thinking": {"type": "between_tools"}}, "the type of thinking must be"),
        ({"output_config": {"task_budget": {"type": "tokens", "total": 9}}}, "task_budget"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "schema"),
        ({"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}, "clear_tool_uses"),
        ({"mcp_servers": [{"type": "url"}]}, "mcp_servers"),
        ({"container": "c"}, "container"),
        ({"resumption": {}}, "keeps nothing"),
        ({"top_logprobs": 1}, "logprobs"),
        ({"temperature": -1}, "temperature"),
        ({"messages": [user("x" * CONTEXT)]}, "^prompt is too long"),
    ],
)
def test_what_cannot_be_honoured_is_refused(server: Server, fields: Any, pattern: str) -> None:
    for stream in (False, True):
        answer = fetch(server, PATH, asking("@answer", stream=stream, **fields))
        assert_error(answer, 400, "invalid_request_error", pattern)


def test_the_transports_errors_have_anthropics_shape(server: Server) -> None:
    assert_error(fetch(server, PATH, asking("?", model="claude")), 404, "not_found_error", 'ask for "pilot"')
    assert_error(fetch(server, f"{PATH}/batches", {}), 404, "not_found_error", "keeps no batches")
    assert_error(fetch(server, PATH), 405, "invalid_request_error", "POST")
    assert_error(fetch(server, PATH, b"{"), 400, "invalid_request_error", "JSON")
    assert_error(
        fetch(server, PATH, asking("x" * 4 * MIB)), 413, "invalid_request_error", "max-request-bytes"
    )
    assert_error(fetch(server, PATH, asking("@fail")), 500, "api_error", "not finite")


def test_overload_and_a_drain_have_anthropics_shape(serve: Any, folder: Path) -> None:
    flags = ("--max-queued-requests", 2, "--drain-timeout", 0, "--served-model-name", "pilot")
    server = serve(folder, "--threads", 1, *flags)
    with adapted.stalled_stream(server, PATH, asking("@digits", max_tokens=10**6)) as finish:
        waiting = begin(server.http_address, PATH, asking("?", stream=True))
        wait_for_requests(server, 2)
        assert_error(fetch(server, PATH, asking("?")), 429, "rate_limit_error", "queue is full")
        server.send_signal(signal.SIGTERM)
        assert validate(ErrorResponse, named_events(finish())[-1])["error"]["type"] == "overloaded_error"
        assert_error(read_answer(waiting), 503, "overloaded_error", "stopping")
        waiting.close()
    assert server.wait() == 0


def test_a_key_works_in_either_header(serve: Any, folder: Path) -> None:
    server = serve(folder, "--threads", 1, "--api-key", "sesame", "other", "--served-model-name", "pilot")
    request = asking("z" * 200 + "@answer")

    def cached_tokens(**key: str) -> int:
        return client_of(server, **key).messages.create(**request).usage.cache_read_input_tokens

    assert cached_tokens(api_key="sesame") == cached_tokens(api_key="other") == 0
    assert cached_tokens(auth_token="sesame") > 0
    for bearer, key in (("placeholder", "sesame"), ("sesame", "placeholder")):
        answer = fetch(server, PATH, request, headers={"Authorization": f"Bearer {bearer}", "x-api-key": key})
        assert answer.json()["usage"]["cache_read_input_tokens"] > 0
    for headers in ({}, {"x-api-key": "sesam"}, {"x-api-key": "Bearer sesame"}):
        assert_error(fetch(server, PATH, request, headers=headers), 401, "authentication_error", "x-api-key")
    assert fetch(server, "/version", headers={"X-Api-Key": "sesame"}).status == 200
    generate = pb_grpc.InferenceStub(server.channel).Generate
    assert list(generate(pb.GenerateRequest(prompt="@answer"), PATIENCE_S, [("x-api-key", "sesame")]))
