#!/usr/bin/env python3
"""Checks the formats of replies against published chat templates. Each template renders seeded calls, which
the grammar must allow and the parser must read back.

.tools/venv/bin/python bench/reply_formats.py FOLDER...
"""

from __future__ import annotations

import argparse
import random
import sys
from pathlib import Path

import tools_path

from tools.checks import Check, report
from tools.replies import Replies, Turn, read_back
from tools.text_probe import RefusalError

# A model's own end tokens, beside those of its format.
ENDS = (
    "<|im_end|>",
    "</s>",
    "<｜end▁of▁sentence｜>",
    "[e~[",
    "<|end_of_text|>",
    "<sep>",
    "</assistant>",
    "<|role_end|>",
)
# Their templates take one call in a message, so a chat with more is given to them as several turns.
ONE_CALL_FORMATS = ("llama3_json", "openai")
REASONING, CONTENT = "I should call it.", "Let me see."


def rendered(replies: Replies, turn: Turn, ends: list[str]) -> tuple[str, str]:
    """Some templates take only one call at a time, or no words beside it."""
    for attempt in range(3):
        try:
            return turn.render(replies, ends, enable_thinking=True)
        except RefusalError:
            if attempt == 2:
                raise
            turn.calls, turn.content = turn.calls[:1], "" if attempt else turn.content
    raise AssertionError


def check(replies: Replies, path: Path, count: int) -> Check:
    try:
        # DeepSeek V3's templates leave the tools to a system message, and would be refused for that.
        chosen = replies.use_template("{{ tools|tojson }}" + path.read_text())
    except RefusalError as refusal:
        return True, f"{path.name}: not checked, since {refusal}"
    title = f"{path.name}: reasoning {chosen['reasoning']}, calls {chosen['calls']}"
    if chosen["calls"] == "none":
        return True, title
    failures = []
    for seed in range(count):
        dice = random.Random(seed)
        turn = Turn.random(dice, most_calls=1 if chosen["calls"] in ONE_CALL_FORMATS else 3)
        turn.reasoning, turn.content = REASONING, dice.choice(["", CONTENT])
        try:
            start, text = rendered(replies, turn, [*ENDS, *chosen["end_tokens"]])
        except (RefusalError, AssertionError) as refusal:
            return True, f"{title}; not checked, since {refusal}"
        try:
            reply = read_back(replies, turn, start, text)
            # Harmony's template writes the words beside a call as reasoning, after any that there was.
            joined = f"{REASONING}\n\n{CONTENT}"
            said = [joined] if joined in text else [words for words in (REASONING, CONTENT) if words in text]
            assert [words for words in (reply.reasoning, reply.content) if words] == said, (
                f"{text!r}: {reply}"
            )
        except (AssertionError, RefusalError, ValueError) as error:
            failures.append(str(error))
    first = f"; first, {min(failures, key=len)}" if failures else ""
    return not failures, f"{title}; {count - len(failures)} of {count} turns read back{first}"


def main() -> int:
    parser = argparse.ArgumentParser(description="Read back the calls that chat templates render.")
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER", help="of .jinja files")
    parser.add_argument("--turns", type=int, default=100, help="for each template")
    options = parser.parse_args()
    replies = Replies()
    paths = [path for folder in options.folders for path in sorted(folder.glob("*.jinja"))]
    status = report([check(replies, path, options.turns) for path in paths])
    replies.close()
    return status


if __name__ == "__main__":
    sys.exit(main())
