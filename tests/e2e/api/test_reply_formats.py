"""The server recognises each format, and a model that says what its template would write is understood."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import jinja_oracle
import pytest
from scripted_chat import Said, ask, make_chat_model
from small_templates import FAMILIES, Family
from tokenizers.pre_tokenizers import ByteLevel

from tools.models.recipes import END

ARGUMENTS = {"city": "São <b>Paulo</b>", "code": "2", "days": [1, 2], "exact": True}
TYPES = {"city": "string", "code": "string", "days": "array", "exact": "boolean"}
SCHEMA = {"type": "object", "properties": {key: {"type": name} for key, name in TYPES.items()}}
TOOLS = [{"type": "function", "function": {"name": "forecast", "parameters": SCHEMA, "strict": True}}]
THOUGHT = "They want the weather."


def pieces_of(text: str, special: list[str]) -> list[str]:
    """Cuts it at the special tokens, and elsewhere without regard for markup. The model needs each piece to
    differ from the others, and so their lengths do."""
    pieces: list[str] = []
    for part in re.split(f"({'|'.join(map(re.escape, special)) or '$^'})", text):
        while part not in special and len(part) > 2 * (size := 9 + len(pieces)):
            pieces, part = [*pieces, part[:size]], part[size:]
        pieces += [part] * bool(part)
    return pieces


def sort_tokens(path: Path, pieces: list[str], special: list[str]) -> None:
    """Makes each piece a special token or an ordinary one. As an added one it might pass for a marker."""
    tokenizer = json.loads(path.read_text())
    spell = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    for token in tokenizer["added_tokens"]:
        token["special"] |= token["content"] in special
        is_ordinary = token["content"] in pieces and not token["special"]
        tokenizer["model"]["vocab"][spell(token["content"])[0][0] if is_ordinary else token["content"]] = (
            token["id"]
        )
    tokenizer["added_tokens"] = [
        t for t in tokenizer["added_tokens"] if t["special"] or t["content"] not in pieces
    ]
    path.write_text(json.dumps(tokenizer))


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_call_in_the_templates_format(serve: Any, tmp_path: Path, family: Family) -> None:
    call = {"function": {"name": "forecast", "arguments": ARGUMENTS}}
    message = {"role": "assistant", "reasoning_content": THOUGHT, "tool_calls": [call]}
    turn = jinja_oracle.render(family.source, {"messages": [message]})
    text = turn.removeprefix("<|turn|>assistant:").removesuffix("<|stop|>")
    # A scripted token has one follower, so it can come only once, and a single character is a token already.
    alone = [token for token in family.tokens if text.count(token) == 1 and token != END]
    special = [token for token in alone if len(text.partition(token)[0].rpartition(">")[2]) != 1]
    # The cue hides the end of the generation prompt, so the model opens its reasoning itself.
    template = family.source.replace("{% if add_generation_prompt %}", "{% if false %}") + ":{{ cue }}"
    pieces = pieces_of(text, special)
    folder = make_chat_model(tmp_path, {"@call": pieces}, template)
    sort_tokens(folder / "tokenizer.json", pieces, special)

    server = serve(folder, "--tp", 1)
    reasoning = THOUGHT if family.think[0] else None
    expected = Said(None, reasoning, [("forecast", json.dumps(ARGUMENTS, ensure_ascii=False))], "tool_calls")
    for choice in ("auto", "required"):
        assert ask(server, "@call", tools=TOOLS, tool_choice=choice) == expected
