"""Tool calls in chats, from a scripted model whose tokens are pieces of them, and from a random one."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, Literal

import jsonschema
import openai
import pydantic
import pytest
from harness import Server
from scripted_chat import CHAT, Said, ask, make_chat_model, prompt_of, user
from web import fetch, openai_client

ANSWERS = {
    "@hermes": [
        "One moment.\n<tool",
        '_call>\n{"na',
        'me": "tide", "arguments": {"port": "Bris',
        'tol \\"é\\""}}\n</tool_call>',
        '\n<tool_call>\n{"name": "wind"',
        ', "arguments": {}}\n</tool_call>',
    ],
    "@llama": ['{"name": "tide", "parameters"', ': {"port": "Leith"}}'],
    "@prose": ["It is <tool", "> high."],
}
TEMPLATE = """
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}{# <tool_call> #}
{%- for m in messages %}{% for call in m.tool_calls or [] %}
{{- call.function.name + call.function.arguments.port|default('') }}{% endfor %}
{{- m.tool_call_id or '' }}{{ m.name or '' }}{{ mood or '' }}{{ m.content }}{% endfor %}:{{ cue }}"""
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("tide", "wind")]
CALLS = [("tide", '{"port": "Bristol \\"é\\""}'), ("wind", "{}")]


class Tide(pydantic.BaseModel):
    port: Literal["Hull", "Leith"]
    days: int = pydantic.Field(ge=1, le=7)


class Wind(pydantic.BaseModel):
    gusts: bool


STRICT_TOOLS = [openai.pydantic_function_tool(model) for model in (Tide, Wind)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Any:
    return make_chat_model(tmp_path_factory.mktemp("tools"), ANSWERS, TEMPLATE)


@pytest.fixture(scope="module")
def server(folder: Any) -> Iterator[Server]:
    with Server(folder, "--tp", 1, "--enable-auto-tool-choice") as server:
        yield server


@pytest.fixture(scope="module")
def random_server(model: Any, folder: Any) -> Iterator[Server]:
    with Server(model(), "--tp", 1, "--chat-template", folder / "chat_template.jinja") as server:
        yield server


def test_hermes_calls_come_in_openais_shape(server: Server) -> None:
    assert ask(server, "@hermes", tools=TOOLS, n=2) == Said("One moment.", calls=CALLS, finish="tool_calls")
    cut = Said("One moment.", calls=[("tide", '{"port": "Bris')], finish="length")
    assert ask(server, "@hermes", tools=TOOLS, max_tokens=3) == cut
    assert "reasoning none, tool calls hermes" in server.stderr


def test_without_parallel_calls_there_is_one(server: Server) -> None:
    said = ask(server, "@hermes", tools=TOOLS, parallel_tool_calls=False)
    assert (said.calls, said.finish) == (CALLS[:1], "tool_calls")


def test_llama_calls_come_in_openais_shape(serve: Any, folder: Any) -> None:
    server = serve(folder, "--tp", 1, "--tool-call-parser", "llama3_json")
    assert ask(server, "@llama", tools=TOOLS) == Said(
        calls=[("tide", '{"port": "Leith"}')], finish="tool_calls"
    )
    (choice,) = fetch(server, CHAT, {"messages": user("@llama"), "tools": TOOLS}).json()["choices"]
    assert choice["message"]["content"] is None


def test_what_is_no_call_stays_prose(server: Server) -> None:
    assert ask(server, "@prose", tools=TOOLS) == Said("It is <tool> high.")
    assert ask(server, "@hermes", tools=TOOLS, tool_choice="none") == Said("".join(ANSWERS["@hermes"]))


def named(name: str) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name}}


def allowed(mode: str, *names: str) -> dict[str, Any]:
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(map(named, names))}}


@pytest.mark.parametrize(
    ("choice", "names"),
    [("required", {"Tide", "Wind"}), (named("Wind"), {"Wind"}), (allowed("required", "Tide"), {"Tide"})],
)
def test_even_a_random_model_calls_what_it_must(random_server: Server, choice: Any, names: set[str]) -> None:
    request = {"model": "", "messages": user("Hi"), "tools": STRICT_TOOLS, "tool_choice": choice, "n": 12}
    request |= {"seed": 1, "max_tokens": 800, "parallel_tool_calls": False}
    client = openai_client(random_server)
    with client.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion().choices
    called = set()
    for answer in (*client.chat.completions.parse(**request).choices, *streamed):
        (call,) = answer.message.tool_calls
        assert (answer.finish_reason, answer.message.content or None) == ("tool_calls", None)
        assert type(call.function.parsed_arguments).__name__ == call.function.name
        called.add(call.function.name)
    assert called == names


def test_only_a_strict_tool_is_refused_for_what_cannot_be_enforced(random_server: Server) -> None:
    items = {"type": "array", "items": {"enum": [1, 2]}, "maxItems": 3}
    schema = {"properties": {"a": items}, "required": ["a"], "additionalProperties": False}
    unique = {**schema, "properties": {"a": {**items, "items": {"type": "object"}, "uniqueItems": True}}}

    def call(**function: Any) -> Any:
        tools = [{"type": "function", "function": {"name": "f", **function}}]
        request = {"messages": user("Hi"), "tools": tools, "tool_choice": named("f"), "seed": 1}
        return fetch(random_server, CHAT, {**request, "max_tokens": 400})

    def arguments(**function: Any) -> Any:
        (made,) = call(**function).json()["choices"][0]["message"]["tool_calls"]
        return made["function"]["arguments"]

    call(parameters=unique, strict=True).assert_error(400, "uniqueItems")
    assert arguments(parameters=unique).startswith("{")
    jsonschema.validate(json.loads(arguments(parameters=schema)), schema)
    assert json.loads(arguments()) == {}


def test_a_choice_leaves_the_prompt_alone_unless_it_allows_fewer_tools(server: Server) -> None:
    for choice in ("auto", "none", "required", named("wind")):
        prompt = prompt_of(server, user("a"), tools=TOOLS, tool_choice=choice)
        assert prompt == "".join(map(json.dumps, TOOLS)) + "a:"
    prompt = prompt_of(server, user("a"), tools=TOOLS, tool_choice=allowed("auto", "wind"))
    assert prompt == json.dumps(TOOLS[1]) + "a:"


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"tool_choice": named("sun")}, "tool_choice must be"),
        ({"tool_choice": "any"}, "tool_choice must be"),
        ({"tool_choice": allowed("auto", "sun")}, "allowed tools"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, 'type "custom" are not supported'),
        ({"tools": [{"function": {"name": "f", "strict": "yes"}}]}, "strict must be true or false"),
    ],
)
def test_bad_tools_are_refused_by_name(server: Server, fields: Any, pattern: str) -> None:
    fetch(server, CHAT, {"messages": user("a"), "tools": TOOLS, **fields}).assert_error(400, pattern)


def test_functions_are_tools_in_the_older_form(server: Server, random_server: Server) -> None:
    earlier = {"role": "assistant", "function_call": {"name": "tide", "arguments": '{"port": "Hull"}'}}
    messages = [earlier, {"role": "function", "name": "tide", "content": "@hermes"}]
    functions = [tool["function"] for tool in TOOLS]

    def call(server: Server, **options: Any) -> Any:
        request = {"model": "", "messages": messages, "functions": functions, "seed": 1, **options}
        client = openai_client(server)
        with client.chat.completions.stream(**request) as stream:
            (joined,) = stream.get_final_completion().choices
        (whole,) = client.chat.completions.create(**request).choices
        assert joined.message.function_call == whole.message.function_call
        assert joined.finish_reason == whole.finish_reason and not whole.message.tool_calls
        made = whole.message.function_call
        return made and (made.name, json.loads(made.arguments)), whole.finish_reason

    assert call(server) == (("tide", {"port": 'Bristol "é"'}), "function_call")
    assert call(server, function_call="none") == (None, "stop")
    bare = [{"name": "tide"}, {"name": "wind"}]
    assert call(random_server, functions=bare, function_call={"name": "wind"}) == (
        ("wind", {}),
        "function_call",
    )
    prompt = prompt_of(server, messages, functions=functions)
    assert prompt == "".join(map(json.dumps, TOOLS)) + "tideHulltide@hermes:@hermes"


def test_the_template_sees_the_clients_own_copy_of_a_call_and_its_result(server: Server) -> None:
    answer = openai_client(server).chat.completions.create(model="", messages=user("@hermes"), tools=TOOLS)
    message = answer.choices[0].message
    tide, wind = (call.id for call in message.tool_calls)
    results = [{"role": "tool", "tool_call_id": id_, "content": "4"} for id_ in (wind, tide)]
    request = {"messages": [message.model_dump(), *results], "tools": TOOLS[:1], "tool_choice": "required"}
    tokens = fetch(server, "/tokenize", {**request, "chat_template_kwargs": {"mood": "~"}}).json()["tokens"]
    prompt = fetch(server, "/detokenize", {"tokens": tokens}).json()["prompt"]
    assert prompt == json.dumps(TOOLS[0]) + f'tideBristol "é"wind~One moment.{wind}wind~4{tide}tide~4:'
