"""A model that says what a test tells it to: each token is followed by the one that a script names.

Its layers add nothing, so the logits depend on the last token alone. After a token that the script does not
name, they are all zero. The tokenizer is make_model's, where ids 0 to 255 are the bytes, and adds BOS.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, processors

from tools.models.make_model import make_model
from tools.models.recipes import BEGIN, BEGIN_ID, TOKENIZER_VOCAB, Recipe

RECIPE = Recipe(
    "llama", layers=1, hidden=32, heads=1, kv_heads=1, head_size=16, mlp_width=16, max_positions=32768
)


def _tensors(path: Path) -> dict[str, np.ndarray]:
    """The bf16 tensors of a file, as writable views of their bits."""
    data = np.memmap(path, np.uint8)
    start = 8 + struct.unpack("<Q", data[:8].tobytes())[0]
    header = json.loads(data[8:start].tobytes())
    del header["__metadata__"]
    return {
        name: data[start:][slice(*entry["data_offsets"])].view(np.uint16).reshape(entry["shape"])
        for name, entry in header.items()
    }


def _bf16(value: float) -> int:
    return struct.unpack("<I", struct.pack("<f", value))[0] >> 16


def make_scripted_model(
    folder: Path, script: Mapping[int, int], not_finite: Iterable[int] = (), phrases: Sequence[str] = ()
) -> Path:
    """`not_finite` are tokens whose values overflow. `phrases` become tokens, from TOKENIZER_VOCAB on."""
    assert len(script) < RECIPE.hidden  # the last dimension is kept for `not_finite`
    make_model(replace(RECIPE, vocab=TOKENIZER_VOCAB + len(phrases)), folder)
    tensors = _tensors(folder / "model.safetensors")
    for name, tensor in tensors.items():
        tensor[:] = _bf16(1 if "norm" in name else 0)
    for dimension, (token, follower) in enumerate(script.items()):
        tensors["model.embed_tokens.weight"][token, dimension] = _bf16(1)
        tensors["lm_head.weight"][follower, dimension] = _bf16(8)  # a logit of 45: certain at temperature 1
    for token in not_finite:
        tensors["model.embed_tokens.weight"][token, -1] = _bf16(1)
        tensors["model.layers.0.self_attn.v_proj.weight"][0, -1] = _bf16(3e38)

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(f"{BEGIN} $A", None, [(BEGIN, BEGIN_ID)])
    tokenizer.add_tokens(list(phrases))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
