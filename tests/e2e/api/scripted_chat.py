"""A scripted chat model, and a way to ask it both whole and streamed through OpenAI's client."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness import Server
from scripted_model import make_scripted_model
from web import fetch, openai_client

from tools.models.recipes import END_ID, TOKENIZER_VOCAB

CHAT = "/v1/chat/completions"


def make_chat_model(
    folder: Path, answers: Mapping[str, Sequence[str]], template: str, more: Sequence[str] = ()
) -> Path:
    """After a prompt that ends in a cue, the model says that cue's answer, a token for each piece. The
    template may write `cue`, which is the last message if that is one. `more` are further tokens."""
    chains = [[cue, *pieces] for cue, pieces in answers.items()]
    phrases = list(dict.fromkeys([*(piece for chain in chains for piece in chain), *more]))
    ids = ([*(TOKENIZER_VOCAB + phrases.index(piece) for piece in chain), END_ID] for chain in chains)
    make_scripted_model(folder, dict(pair for chain in ids for pair in pairwise(chain)), phrases=phrases)
    cue = f"{{%- set cue = {list(answers)}|select('eq', messages[-1].content)|join %}}"
    (folder / "chat_template.jinja").write_text(cue + template)
    return folder


@dataclass
class Said:
    content: str | None = None
    reasoning: str | None = None
    calls: list[tuple[str, str]] = field(default_factory=list)
    finish: str = "stop"


def _said(choice: Any) -> Said:
    message, calls = choice.message, choice.message.tool_calls or []
    reasoning = getattr(message, "reasoning", None)
    assert getattr(message, "reasoning_content", None) == reasoning
    listed = [(call.function.name, call.function.arguments) for call in calls]
    return Said(message.content or None, reasoning, listed, choice.finish_reason)


def user(content: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": content}]


def ask(server: Server, content: str, **options: Any) -> Said:
    """What the client makes of the answer, which must be the same whole and streamed, in every choice."""
    client = openai_client(server)
    request = {"model": "", "messages": user(content), "temperature": 0, "max_tokens": 200}
    with client.chat.completions.stream(**request, extra_body=options) as stream:
        stream.until_done()
        joined = stream.current_completion_snapshot.choices
    whole = client.chat.completions.create(**request, extra_body=options).choices
    ids = [call.id for choice in (*joined, *whole) for call in choice.message.tool_calls or []]
    assert len(set(ids)) == len(ids)
    said = list(map(_said, whole))
    assert list(map(_said, joined)) == said == said[:1] * options.get("n", 1)
    return said[0]


def prompt_of(server: Server, messages: Sequence[Any], **options: Any) -> str:
    request = {"messages": messages, "max_tokens": 1, "return_prompt_text": True, **options}
    return str(fetch(server, CHAT, request).json()["prompt_text"])
