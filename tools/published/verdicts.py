"""Judges one of our results against that of transformers."""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

RELATIVE_TOLERANCE = 2e-6  # transformers computes the rotary frequencies in float32


@dataclass(frozen=True)
class Refusal:
    message: str


class Verdict(enum.Enum):
    AGREE = "agree"
    BOTH_REFUSE = "both refuse"
    ONLY_WE_SERVE = "only we serve"
    WE_REFUSE_BY_NAME = "we refuse by name"
    DIFFER = "differ"


@dataclass(frozen=True)
class Finding:
    aspect: str
    verdict: Verdict
    detail: str = ""


def _common_length(ours: list[Any], theirs: list[Any]) -> int:
    shorter = min(len(ours), len(theirs))
    return next((i for i in range(shorter) if difference(ours[i], theirs[i])), shorter)


def difference(ours: Any, theirs: Any) -> str | None:
    """The first place at which two JSON values differ, in words."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        inner = ((key, difference(ours.get(key), theirs.get(key))) for key in {**theirs, **ours})
        return next((f"{key}: {found}" for key, found in inner if found), None)
    if isinstance(ours, list) and isinstance(theirs, list):
        at = _common_length(ours, theirs)
        if at == len(ours) == len(theirs):
            return None
        return f"from item {at}, ours {ours[at : at + 6]}, theirs {theirs[at : at + 6]}"
    if isinstance(ours, str) and isinstance(theirs, str) and ours != theirs:
        start = max(0, _common_length(list(map(ord, ours)), list(map(ord, theirs))) - 20)
        return f"ours {ours[start : start + 70]!r}, theirs {theirs[start : start + 70]!r}"
    if isinstance(ours, float) and isinstance(theirs, int | float):
        same = math.isclose(ours, theirs, rel_tol=RELATIVE_TOLERANCE)
    else:
        same = ours == theirs
    return None if same else f"ours {ours!r:.100}, theirs {theirs!r:.100}"


def judge(aspect: str, ours: Any, theirs: Any, phrases: Sequence[str] = ()) -> Finding:
    """We may refuse a chat as lossy only if the prompt of transformers lacks one of `phrases`."""
    if isinstance(theirs, Refusal):
        verdict = Verdict.BOTH_REFUSE if isinstance(ours, Refusal) else Verdict.ONLY_WE_SERVE
        return Finding(aspect, verdict, theirs.message)
    if isinstance(ours, Refusal):
        unsupported = re.search(r"(is|are) not supported", ours.message)
        lossy = "would leave out" in ours.message and any(phrase not in theirs for phrase in phrases)
        return Finding(
            aspect, Verdict.WE_REFUSE_BY_NAME if unsupported or lossy else Verdict.DIFFER, ours.message
        )
    found = difference(ours, theirs)
    return Finding(aspect, Verdict.DIFFER, found) if found else Finding(aspect, Verdict.AGREE)
