"""Finds the committed reference values, which make_values.py writes."""

import hashlib
import json
from pathlib import Path

from tools.models.recipes import Recipe

VALUES = Path(__file__).with_name("values")
PUBLISHED = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
EXCERPTS = {"smollm2-short": PUBLISHED["smollm2"]}  # a few tokens, for the emulated GPU
SMALLEST = Recipe("llama", layers=1, hidden=16, heads=2, kv_heads=1, head_size=8, mlp_width=16, tied=True)


def load(name: str) -> dict:
    return json.loads((VALUES / f"{name}.json").read_text())


def write_lines(name: str, values: dict) -> None:
    """Gives each entry a line, so that a diff can be read."""
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in values.items())
    (VALUES / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def fingerprint(folder: Path) -> str:
    """A digest of a generated model. It shows when the generator has changed since values were made."""
    digest = hashlib.sha256()
    for path in [folder / "config.json", *sorted(folder.glob("*.safetensors"))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
