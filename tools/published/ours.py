"""What Plimsoll makes of a folder, through tests/coordinator/node/model_probe.c."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Any

from tools.published.samples import Chat
from tools.published.verdicts import Refusal


def probe(program: Path, model: Path, request: dict[str, Any]) -> Any:
    """The probe's answer, with a Refusal in place of each part that was refused."""
    done = subprocess.run(
        [program, model], input=json.dumps(request).encode(), capture_output=True, check=False
    )
    if done.returncode != 0:
        return Refusal(f"the probe ended with status {done.returncode}: {done.stderr[-200:]!r}")
    return json.loads(
        done.stdout, object_hook=lambda part: Refusal(part["refused"]) if "refused" in part else part
    )


def part(answer: Any, *path: str | int) -> Any:
    """The part of an answer at a path of keys. If the whole was refused, so is each part."""
    for key in path:
        answer = answer if isinstance(answer, Refusal) else answer[key]
    return answer


def chat_request(chat: Chat) -> dict[str, Any]:
    fields = {
        "messages": chat.messages,
        "tools": chat.tools,
        "variables": chat.variables,
        "add_generation_prompt": not chat.continues,
        "continue_final_message": chat.continues,
    }
    return {key: value for key, value in fields.items() if value is not None}
