"""Tool calls, from a scripted model whose tokens are pieces of them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import pytest
from harness import Server
from scripted_model import make_scripted_model
from web import fetch, openai_client

from tools.models.recipes import END_ID, TOKENIZER_VOCAB

# Each answer follows the prompt that ends in its first piece.
ANSWERS = [
    [
        "@hermes",
        "One moment.\n<tool",
        '_call>\n{"na',
        'me": "tide", "arguments": {"port": "Bris',
        'tol \\"é\\""}}\n</tool_call>\n<tool_call>\n{"name": "wind"',
        ', "arguments": {}}\n</tool_call>',
    ],
    ["@llama", '{"name": "tide", "parameters"', ': {"port": "Leith"}}'],
    ["@prose", "It is <tool", "> high."],
    ['"wind", "arguments":', ' {"knots": 3}}\n</tool_call>'],
]
PHRASES = [piece for answer in ANSWERS for piece in answer]
TEMPLATE = """
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}{# <tool_call> #}
{%- for m in messages %}{% for call in m.tool_calls or [] %}
{{- call.function.name + call.function.arguments.port }}{% endfor %}
{{- m.tool_call_id or '' }}{{ mood or '' }}{{ m.content }}{% endfor %}"""
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("tide", "wind")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Any:
    chains = ([*(TOKENIZER_VOCAB + PHRASES.index(piece) for piece in answer), END_ID] for answer in ANSWERS)
    script = dict(pair for chain in chains for pair in pairwise(chain))
    folder = make_scripted_model(tmp_path_factory.mktemp("tools"), script, phrases=PHRASES)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def server(folder: Any) -> Iterator[Server]:
    with Server(folder, "--enable-auto-tool-choice") as server:
        yield server


def ask(server: Server, content: str, **options: Any) -> Any:
    """What the client makes of the answer, which must be the same whole and streamed."""
    client = openai_client(server)
    request = {"model": "", "messages": [{"role": "user", "content": content}], "tools": TOOLS, **options}
    with client.chat.completions.stream(**request) as stream:
        stream.until_done()
        joined = stream.current_completion_snapshot

    def summary(choice: Any) -> Any:
        calls = choice.message.tool_calls or []
        assert len({call.id for call in calls}) == len(calls)
        listed = [(call.function.name, call.function.arguments) for call in calls]
        return choice.message.content or None, listed, choice.finish_reason

    whole = list(map(summary, client.chat.completions.create(**request).choices))
    assert list(map(summary, joined.choices)) == whole == whole[:1] * options.get("n", 1)
    return whole[0]


def test_hermes_calls_come_in_openais_shape(server: Server) -> None:
    calls = [("tide", '{"port": "Bristol \\"é\\""}'), ("wind", "{}")]
    assert ask(server, "@hermes", n=2) == ("One moment.", calls, "tool_calls")
    assert ask(server, "@hermes", parallel_tool_calls=False) == ("One moment.", calls[:1], "tool_calls")
    assert ask(server, "@hermes", max_tokens=3) == ("One moment.", [("tide", '{"port": "Bris')], "length")


def test_llama_calls_come_in_openais_shape(serve: Any, folder: Any) -> None:
    server = serve(folder, "--tool-call-parser", "llama3_json")
    assert ask(server, "@llama") == (None, [("tide", '{"port": "Leith"}')], "tool_calls")


def test_only_allowed_tools_are_shown(server: Server) -> None:
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[1:]}}
    request = {"messages": [{"role": "user", "content": "@prose"}], "tools": TOOLS, "tool_choice": choice}
    answer = fetch(server, "/v1/chat/completions", {**request, "return_prompt_text": True}).json()
    assert answer["prompt_text"] == json.dumps(TOOLS[1]) + "@prose"
    fetch(server, "/v1/chat/completions", {**request, "tools": TOOLS[:1]}).assert_error(400, "allowed tools")


def test_functions_are_tools_in_the_older_form(server: Server) -> None:
    client = openai_client(server)
    earlier = {"role": "assistant", "function_call": {"name": "tide", "arguments": '{"port": "Hull"}'}}
    messages = [earlier, {"role": "function", "name": "tide", "content": "@hermes"}]
    request = {"model": "", "messages": messages, "functions": [tool["function"] for tool in TOOLS]}

    def call(**options: Any) -> Any:
        with client.chat.completions.stream(**request, **options) as stream:
            (joined,) = stream.get_final_completion().choices
        (whole,) = client.chat.completions.create(**request, **options).choices
        assert (joined.message.function_call, joined.finish_reason) == (
            whole.message.function_call,
            whole.finish_reason,
        )
        assert not whole.message.tool_calls
        return whole.message.function_call and whole.message.function_call.to_dict(), whole.finish_reason

    assert call() == ({"name": "tide", "arguments": '{"port": "Bristol \\"é\\""}'}, "function_call")
    assert call(function_call={"name": "wind"}) == (
        {"name": "wind", "arguments": '{"knots": 3}'},
        "function_call",
    )
    assert call(function_call="none") == (None, "stop")
    answer = fetch(server, "/v1/chat/completions", {**request, "return_prompt_text": True}).json()
    assert answer["prompt_text"] == "".join(map(json.dumps, TOOLS)) + "tideHull@hermes"


def test_what_is_no_call_stays_prose(server: Server) -> None:
    assert ask(server, "@prose") == ("It is <tool> high.", [], "stop")
    assert ask(server, "@hermes", tool_choice="none") == ("".join(ANSWERS[0][1:]), [], "stop")


def test_a_named_tool_is_called(server: Server) -> None:
    choice = {"type": "function", "function": {"name": "wind"}}
    assert ask(server, "@prose", tool_choice=choice) == (None, [("wind", '{"knots": 3}')], "tool_calls")
    request = {"messages": [{"role": "user", "content": "a"}], "tools": TOOLS[:1], "tool_choice": choice}
    fetch(server, "/v1/chat/completions", request).assert_error(400, "tool_choice must be")


def test_the_template_sees_tools_calls_and_results(server: Server) -> None:
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"port": "Hull"}'}}
    messages = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "4 m"},
    ]
    request = {"messages": messages, "tools": TOOLS[:1], "chat_template_kwargs": {"mood": "~"}}
    tokens = fetch(server, "/tokenize", request).json()["tokens"]
    assert (
        fetch(server, "/detokenize", {"tokens": tokens}).json()["prompt"]
        == json.dumps(TOOLS[0]) + "tideHull~c1~4 m"
    )
