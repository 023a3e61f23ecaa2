"""Drives the reply library through tests/coordinator/reply/probe.c, and checks that a call which a chat
template renders is allowed by the grammar and parsed back to the same call."""

from __future__ import annotations

import itertools
import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tools.text_probe import Probe

Schema = dict[str, Any]


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)  # each one's name, and its arguments' JSON
    in_call: bool = False  # at the end

    @property
    def values(self) -> list[tuple[str, Any]]:
        return [(name, json.loads(arguments)) for name, arguments in self.calls]


class Replies(Probe):
    def __init__(self) -> None:
        super().__init__("tests/coordinator/reply/reply_probe")

    def use_template(self, source: str) -> dict[str, Any]:
        """Returns what is recognised in it."""
        self("load_template", config={"chat_template": source, "bos_token": "<s>", "eos_token": "</s>"})
        chosen: dict[str, Any] = self("choose", source=source)
        return chosen

    def compile(self, tools: dict[str, Schema], strict: bool = True, **fields: object) -> None:
        listed = [{"name": name, "parameters": json.dumps(tools[name]), "strict": strict} for name in tools]
        self("compile", tools=listed, **{"start": "before reasoning", **fields})

    def accepts(self, text: str) -> bool:
        return bool(self("match", text=text)["accepted"])

    def parse_pieces(self, pieces: Sequence[object]) -> Reply:
        reply = Reply()
        for kind, number, text in self("parse", pieces=pieces):
            if kind == "fed":
                reply.in_call = text
            elif kind == "call":
                assert number == len(reply.calls)
                reply.calls.append((text, ""))
            elif kind == "arguments":
                assert number == len(reply.calls) - 1
                reply.calls[-1] = (reply.calls[-1][0], reply.calls[-1][1] + text)
            else:
                setattr(reply, kind, getattr(reply, kind) + text)
        return reply

    def parse(self, text: str) -> Reply:
        """Parses it whole and in seeded pieces, which must agree."""
        dice = random.Random(text)
        cuts = sorted({0, len(text), *(dice.randrange(len(text) + 1) for _ in range(len(text) // 3))})
        whole = self.parse_pieces([text])
        assert self.parse_pieces([text[a:b] for a, b in itertools.pairwise(cuts)]) == whole, text
        return whole


_REASONING_MARKER = re.compile(r"</?(mm:)?think|<\|channel>|<\|open\|>think")
TOOL_NAMES = ("get_weather", "get", "get_weather_2", "files.read", "mcp__a-b", "ns:run:1", "größe")
KEYS = ("city", "a", "ab", "item", "name", "max-count", "two words", "año", "x.y")
_FRAGMENTS = (
    *("Oslo", "2", "-1.5", "true", "null", "None", "é", "海", "😀", " ", "  ", "\n", "\n\n", "\t", "\x01"),
    *('"', "\\", "\\n", "'", "{", "}", "[", "]", ",", ":", "<", ">", "&amp;", "```", "<b>", "</par", "<|"),
    *("<tool_call>", "</tool_call>", "</think>", "[TOOL_CALLS]", "</function>", "<arg_key>", "]<]"),
)


def random_text(dice: random.Random, fragments: Sequence[str]) -> str:
    return "".join(dice.choices(fragments, k=dice.randrange(5)))


def random_value(dice: random.Random, fragments: Sequence[str], depth: int = 0) -> tuple[Schema, Any]:
    """A schema, and a value of it that no format could take for another."""
    kind = dice.choice(["string"] * 3 + ["enum", "integer", "number", "boolean", "several", "list", "object"])
    if kind == "string" or depth > 2:
        return {"type": "string"}, random_text(dice, fragments)
    if kind == "enum":
        words = ["None", "2", "a b", "true"]
        return {"type": "string", "enum": words}, dice.choice(words)
    if kind == "several":
        types = ["string", "integer", "boolean", "null"]
        return {"anyOf": [{"type": name} for name in types]}, dice.choice(["2 b", "nulls", 7, False, None])
    if kind == "list":
        schema, item = random_value(dice, fragments, depth + 1)
        return {"type": "array", "items": schema}, [item] * dice.randrange(3)
    if kind == "object":
        return random_object(dice, fragments, depth + 1)
    values = {"integer": [0, -12, 10**20], "number": [0.5, -3, 1e-7], "boolean": [True, False]}
    return {"type": kind}, dice.choice(values[kind])  # type: ignore[arg-type]


def random_object(dice: random.Random, fragments: Sequence[str], depth: int = 0) -> tuple[Schema, Any]:
    members = {key: random_value(dice, fragments, depth) for key in dice.sample(KEYS, dice.randrange(5))}
    given = dice.sample(list(members), dice.randint(len(members) // 2, len(members)))
    schema = {
        "type": "object",
        "properties": {key: {**schema, "description": "Some."} for key, (schema, _) in members.items()},
        "required": given[::2],
        "additionalProperties": dice.random() < 0.5,
    }
    return schema, {key: members[key][1] for key in given}


@dataclass
class Turn:
    """Tools, and what an assistant does with them."""

    tools: dict[str, Schema]
    calls: list[tuple[str, Any]]
    reasoning: str = ""
    content: str = ""

    @classmethod
    def random(cls, dice: random.Random, most_calls: int, fragments: Sequence[str] = _FRAGMENTS) -> Turn:
        drawn = {name: random_object(dice, fragments) for name in dice.sample(TOOL_NAMES, 3)}
        called = dice.choices(list(drawn), k=dice.randint(1, most_calls))
        return cls({name: drawn[name][0] for name in drawn}, [(name, drawn[name][1]) for name in called])

    def render(self, replies: Replies, ends: Sequence[str], **variables: object) -> tuple[str, str]:
        """Returns where the reply starts, and its text as far as the first of the end tokens."""
        tools = [
            {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": schema}}
            for name, schema in self.tools.items()
        ]
        calls = [
            {"id": f"call0000{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for i, (name, arguments) in enumerate(self.calls)
        ]
        question = {"role": "user", "content": "Go on."}
        answer: dict[str, Any] = {"role": "assistant", "content": self.content, "tool_calls": calls}
        if self.reasoning:
            answer["reasoning_content"] = self.reasoning
        shared = {"tools": tools, "variables": variables}
        prompt = replies("render", messages=[question], add_generation_prompt=True, **shared)
        whole = replies("render", messages=[question, answer], **shared)["text"]
        # Some templates show tools only beside the last message, and so only the ends are compared.
        opening, text = (each[each.rindex("Go on.") :] for each in (prompt["text"], whole))
        start = prompt["start"]
        if not text.startswith(
            opening
        ):  # The prompt opens or closes reasoning, and the finished turn does not.
            opening, start = _REASONING_MARKER.split(opening)[0], "before reasoning"
            opening = opening if text.startswith(opening) else opening.rstrip()
        assert text.startswith(opening), f"{text!r} does not go on from {opening!r}"
        text = text.removeprefix(opening)
        return start, text[: min((text.index(end) for end in ends if end in text), default=None)]


def read_back(replies: Replies, turn: Turn, start: str, text: str) -> Reply:
    """Asserts that the grammar allows the text, and that it holds the turn's calls."""
    replies.compile(turn.tools, start=start)
    matched = replies("match", text=text)
    assert matched["accepted"], f"the grammar stops after {matched['good']!r} in {text!r}"
    reply = replies.parse(text)
    assert _exact(reply.values) == _exact(turn.calls), f"{text!r} gave {reply.calls}"
    return reply


def _exact(value: object) -> str:
    """To Python, True is 1."""
    return json.dumps(value, sort_keys=True)
