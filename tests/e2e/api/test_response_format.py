"""Each spelling of a constraint holds a model of random weights, in chats and in completions."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

import pydantic
import pytest
from harness import Server
from scripted_chat import CHAT, user
from web import fetch, openai_client

COMPLETION = "/v1/completions"
PROMPTS = {CHAT: {"messages": user("Hi")}, COMPLETION: {"prompt": "Hi"}}
SCHEMA = {"type": "array", "items": {"enum": [0.1, 2**70]}, "minItems": 1, "maxItems": 1}
LISTED = r"\[\s*(0\.1|1180591620717411303424)\s*\]"
# What Triton sends for the members that are not set.
UNSET = dict.fromkeys(
    ("json", "regex", "choice", "grammar", "json_object", "whitespace_pattern", "structural_tag")
)
UNSET |= dict.fromkeys(("disable_fallback", "disable_any_whitespace", "disable_additional_properties"), False)


class Port(pydantic.BaseModel):
    name: Literal["Hull", "Leith"]
    open: bool


class Forecast(pydantic.BaseModel):
    port: Port
    days: int = pydantic.Field(ge=1, le=7)
    warning: Literal["gale"] | None = None


@pytest.fixture(scope="module")
def server(model: Any) -> Iterator[Server]:
    with Server(model(), "--tp", 1) as server:
        yield server


def test_the_clients_parse_gives_the_model_that_it_was_asked_for(server: Server) -> None:
    client = openai_client(server)
    request = {"model": "", "messages": user("Hi"), "response_format": Forecast, "n": 6, "seed": 1}
    whole = [choice.message.parsed for choice in client.chat.completions.parse(**request).choices]
    with client.chat.completions.stream(**request) as stream:
        assert [choice.message.parsed for choice in stream.get_final_completion().choices] == whole
    assert all(isinstance(forecast, Forecast) for forecast in whole) and len(set(map(repr, whole))) > 1


@pytest.mark.parametrize("path", PROMPTS)
@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
            LISTED,
        ),
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, LISTED),
        ({"structured_outputs": {"json": SCHEMA}, "response_format": {"type": "text"}}, LISTED),
        ({"structured_outputs": {**UNSET, "json": json.dumps(SCHEMA)}}, LISTED),
        ({"guided_json": SCHEMA, "guided_regex": "", "guided_decoding_backend": "outlines"}, LISTED),
        ({"structured_outputs": {"regex": r"\d{3}-é"}}, r"\d{3}-é"),
        ({"guided_regex": r"\d{3}-é"}, r"\d{3}-é"),
        ({"structured_outputs": {"choice": ["ebb", 'a "flood"']}}, 'ebb|a "flood"'),
        ({"guided_choice": ["ebb", 'a "flood"']}, 'ebb|a "flood"'),
    ],
)
def test_each_spelling_is_enforced(server: Server, path: str, fields: Any, pattern: str) -> None:
    request = {**PROMPTS[path], **fields, "n": 4, "seed": 1, "max_tokens": 200}
    for choice in fetch(server, path, request).json()["choices"]:
        assert choice["finish_reason"] == "stop"
        assert re.fullmatch(pattern, choice["message"]["content"] if path == CHAT else choice["text"])


@pytest.mark.parametrize(
    "fields", [{"response_format": {"type": "json_object"}}, {"structured_outputs": {"json_object": True}}]
)
def test_json_object_gives_an_object(server: Server, fields: Any) -> None:
    brief = {ord('"'): 4, ord("}"): 3}
    request = {**PROMPTS[CHAT], **fields, "n": 8, "seed": 1, "max_tokens": 300, "logit_bias": brief}
    ended = [c for c in fetch(server, CHAT, request).json()["choices"] if c["finish_reason"] == "stop"]
    assert ended and all(isinstance(json.loads(choice["message"]["content"]), dict) for choice in ended)


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"response_format": "json"}, "response_format must be an object"),
        ({"response_format": {"type": "structural_tag"}}, "type must be text, json_object or json_schema"),
        ({"response_format": {"type": "json_schema"}}, "json_schema must be given"),
        (
            {"response_format": {"type": "json_schema", "json_schema": SCHEMA}},
            "schema must be given, as a member",
        ),
        ({"response_format": {"type": "text", "schema": {}}}, '"schema" is not an option'),
        (
            {"response_format": {"type": "json_object"}, "guided_regex": "a"},
            "and guided_regex both constrain",
        ),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "both constrain"),
        ({"structured_outputs": {"choice": []}}, "choice must be a list of at least one string"),
        ({"structured_outputs": {"json": 1}}, "json must be a JSON schema"),
        ({"structured_outputs": {"json": "{"}}, "not valid JSON"),
        ({"structured_outputs": {"json": {"type": "array", "uniqueItems": True}}}, "uniqueItems"),
        ({"structured_outputs": {"grammar": 'root ::= "a"'}}, "grammar is not supported.*a regex"),
        (
            {"structured_outputs": {"json": {}, "disable_any_whitespace": True}},
            "disable_any_whitespace is not",
        ),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(server: Server, fields: Any, pattern: str) -> None:
    fetch(server, CHAT, {**PROMPTS[CHAT], **fields, "stream": True}).assert_error(400, pattern)
