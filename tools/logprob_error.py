"""How far a completion lies from the logprobs of transformers that tests/reference/values holds."""

import math
from dataclasses import dataclass
from typing import Any

BOUND = 2  # on Error.ratio


@dataclass(frozen=True)
class Error:
    rms: float  # in nats, against transformers in fp32
    ratio: float  # to that of transformers in bf16


def error(part: dict[str, Any], entries: list[dict[str, Any]]) -> Error:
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
    return Error(rms, rms / part["bf16_error"])
