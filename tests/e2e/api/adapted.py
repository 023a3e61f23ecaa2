"""For the tests of the Responses and Messages APIs: a scripted model, and strict readers of answers."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import pydantic
from harness import Server
from scripted_model import make_scripted_model
from web import Answer, begin, fetch, strict_json

from tools.models.recipes import END_ID, TOKENIZER_VOCAB

WIND_CALL = '<tool_call>\n{"name": "wind", "arguments": {}}\n</tool_call>\n'
DIGITS = "0123456789" * 10
# The tokens that follow a conversation which ends in each cue. Many of them straddle a marker.
SCRIPTS: dict[str, list[str | int]] = {
    "@answer": ["<think>\nThat is", " enough.\n</th", "ink>\n\nHigh", " water, ol", *"é".encode(), END_ID],
    "@calls": [
        "<think>\nThe table.\n</think>\n\nOne moment.\n<tool",
        '_call>\n{"name": "tide", "arguments": {"port": "Bris',
        'tol \\"}\\""}}\n</tool_call>\n<tool_call>\n{"name": "wind"',
        ', "arguments": {}}\n</tool_call>',
        END_ID,
    ],
    "@report": ['{"port": "Leith",', ' "metres": 4.2}', END_ID],
    "@patch": [
        '<tool_call>\n{"name": "edit__apply_patch", "arguments": {"input": "a\\',
        "n\\ud83d",
        '\\ude0a \\"b"}}\n</tool_call>',
        END_ID,
    ],
    "@winds": [WIND_CALL, WIND_CALL],
    "@digits": [DIGITS, DIGITS],
    "@ponder": ["<think>\n", "Well", "Well"],
    "@fail": ["Hm", ord("#")],
}
THOUGHT, ANSWER, PORT = "That is enough.", "High water, olé", 'Bristol "}"'

# The prompt ends in the last message's cue. If the request says what to expect, no other prompt will do.
TEMPLATE = """
{%- set prompt %}
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- if reasoning_effort is defined %}[effort {{ reasoning_effort }}]{% endif %}
{%- if enable_thinking is defined %}[thinking {{ enable_thinking }}]{% endif %}
{%- for m in messages %}[{{ m.role }}{{ m.tool_call_id }}]
    {%- if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
    {%- for call in m.tool_calls or [] %}<tool_call>{"name": "{{ call.function.name }}", "arguments":
        {{- call.function.arguments | tojson }}}</tool_call>{{ call.id }}
    {%- endfor %}
    {{- m.content }}
{%- endfor %}
{%- for cue in CUES if messages[-1].content.endswith(cue) %}{{ cue }}{% endfor %}
{%- endset %}
{%- if expected is defined and prompt != expected %}{{ raise_exception(prompt[-180:]) }}{% endif %}
{{- prompt }}""".replace("CUES", str([*SCRIPTS]))

TIDE_SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
WIND_SCHEMA = {"type": "object", "properties": {}}


class Report(pydantic.BaseModel):
    port: str
    metres: float


def make_model(folder: Path) -> Path:
    chains = [[cue, *pieces] for cue, pieces in SCRIPTS.items()]
    phrases = list(dict.fromkeys(piece for chain in chains for piece in chain if isinstance(piece, str)))
    ids = [
        [TOKENIZER_VOCAB + phrases.index(p) if isinstance(p, str) else p for p in chain] for chain in chains
    ]
    make_scripted_model(folder, dict(pair for chain in ids for pair in pairwise(chain)), b"#", phrases)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def chat_tool(name: str, parameters: Any, description: str = "") -> dict[str, Any]:
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def chat_call(call_id: str, name: str, arguments: Any) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def assert_same_prompt(server: Server, path: str, request: dict[str, Any], **chat: Any) -> None:
    """The route that counts tokens must make the very prompt that this chat does."""
    answer = fetch(
        server, "/v1/chat/completions", {**chat, "max_tokens": 1, "return_prompt_text": True}
    ).json()
    expected = answer["prompt_text"]
    counted = fetch(server, path, {**request, "chat_template_kwargs": {"expected": expected}})
    assert counted.status == 200, (counted.body, expected)
    assert counted.json()["input_tokens"] == answer["usage"]["prompt_tokens"]
    fetch(server, path, {**request, "chat_template_kwargs": {"expected": "another"}}).json(400)


def validate(kind: Any, value: Any) -> Any:
    """Checks a value against a client's type, or its union of types. No member may be unknown to it."""
    while not isinstance(kind, type):
        members = [member for member in get_args(kind) if isinstance(member, type) or get_args(member)]
        named = [m for m in members if isinstance(m, type) and _type_name(m) == value["type"]]
        (kind,) = named or members
    kind.model_validate_json(json.dumps(value), strict=True, extra="forbid")
    return value


def _type_name(model: Any) -> str:
    return get_args(model.model_fields["type"].annotation)[0]


def named_events(answer: Answer) -> list[Any]:
    """The events of a stream in which each is named after its type."""
    assert answer.status == 200, answer.body
    assert answer.headers["Content-Type"] == "text/event-stream; charset=utf-8"
    *texts, rest = answer.body.split(b"\n\n")
    assert rest == b""
    events = []
    for text in texts:
        name, data = text.split(b"\n")
        assert data.startswith(b"data: ")
        events.append(strict_json(data.removeprefix(b"data: ")))
        assert name.decode() == f"event: {events[-1]['type']}"
    return events


def without_ids(answer: Any) -> Any:
    """The answer without what differs from one request to the next."""
    text = re.sub(r'"([a-z]+)_[0-9A-Za-z]{24}"', r'"\1"', json.dumps(answer))
    return json.loads(re.sub(r'("(?:created_at|completed_at)": )\d+', r"\g<1>0", text))


@contextlib.contextmanager
def stalled_stream(server: Server, path: str, request: dict[str, Any]) -> Iterator[Callable[[], Answer]]:
    """Begins an endless stream, and pauses the model in its midst. What it gives reads the rest."""
    with contextlib.closing(begin(server.http_address, path, {**request, "stream": True})) as connection:
        response = connection.getresponse()
        with server.paused_workers():
            yield lambda: Answer(response.status, response.headers, response.read())
