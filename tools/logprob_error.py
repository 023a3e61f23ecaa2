"""Measures how far a completion's logprobs are from those of transformers in tests/reference/values."""

import math
from dataclasses import dataclass
from typing import Any

BOUND = 2  # the largest LogprobError.ratio that passes


@dataclass(frozen=True)
class LogprobError:
    rms: float  # in nats, against transformers in fp32
    ratio: float  # of that to the error of transformers itself in bf16


def compare(part: dict[str, Any], entries: list[dict[str, Any]]) -> LogprobError:
    """`part` is the values' "prefill" or "decode"; entries[i] is what `run --json` says of token i.

    A token that is not among the reported alternatives counts as at least one nat too unlikely.
    """
    squares = []
    for position, expected in part["logprobs"].items():
        entry = entries[int(position)]
        reported = {item["token_id"]: item["logprob"] for item in [*entry["top"], entry]}
        last = entry["top"][-1]["logprob"]
        for token, logprob in expected.items():
            squares.append((reported.get(int(token), min(last, logprob - 1)) - logprob) ** 2)
    rms = math.sqrt(sum(squares) / len(squares))
    return LogprobError(rms, rms / part["bf16_error"])
