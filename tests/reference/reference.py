"""The committed reference values, and how far a completion lies from them. make_values.py writes them."""

import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path

from make_model import Recipe

VALUES = Path(__file__).with_name("values")
PUBLISHED = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
SMALLEST = Recipe("llama", layers=1, hidden=16, heads=2, kv_heads=1, head_size=8, mlp_width=16, tied=True)


def load(name: str) -> dict:
    return json.loads((VALUES / f"{name}.json").read_text())


def fingerprint(folder: Path) -> str:
    """Of a generated model, so that values which its generator has left behind are seen to be stale."""
    digest = hashlib.sha256()
    for path in [folder / "config.json", *sorted(folder.glob("*.safetensors"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Error:
    rms: float  # in nats, against transformers in fp32
    ratio: float  # to that of transformers in bf16


def error(part: dict, entries: list[dict]) -> Error:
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
