"""Writes a model folder with random weights, laid out and named as published checkpoints are.

    python3 bench/make_model.py tiny-llama /tmp/tiny-llama
    make_model(replace(PRESETS["tiny-llama"], vocab=128256), folder)

The same recipe gives the same bytes everywhere: values come from SHAKE-128 through correctly rounded
arithmetic alone. Biases and gains are random, and the small models' attention is peaked, so that a
step missing from the forward pass shows in the logprobs.
"""

from __future__ import annotations

import argparse
import functools
import hashlib
import json
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tools.models.families import config, tensors
from tools.models.families.parts import StoredType, Tensor
from tools.models.recipes import BEGIN, END, MERGES, PRESETS, SPECIAL_TOKENS, TOKENIZER_VOCAB, Recipe

DTYPE_TAGS = {"bfloat16": "BF16", "float16": "F16", "float32": "F32", "uint8": "U8"}
DTYPE_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4, "uint8": 1}

# A larger tensor repeats a pool of this many values. The count is prime, so no two rows are the same
# in a matrix of fewer rows than that.
POOL_VALUES = 262147

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<|turn|>{{ message['role'] }}\n{{ message['content'] }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def _draw(key: str, count: int, mean: float, spread: float, dtype: StoredType) -> bytes:
    """Bell-shaped values: each is the sum of three uniform 16-bit numbers, centred and scaled."""
    uniform = hashlib.shake_128(key.encode()).digest(6 * count)
    scale = spread / 32768
    values = [mean + (a + b + c) * scale for a, b, c in struct.iter_unpack("<3h", uniform)]
    if dtype == "uint8":
        return bytes(round(value) % 256 for value in values)
    packed = struct.pack(f"<{count}{'e' if dtype == 'float16' else 'f'}", *values)
    return memoryview(packed).cast("H")[1::2].tobytes() if dtype == "bfloat16" else packed


_draw_pool = functools.lru_cache(maxsize=16)(_draw)


def _stored_type(recipe: Recipe, tensor: Tensor) -> StoredType:
    return tensor.dtype or recipe.dtype


def _stored_bytes(recipe: Recipe, tensor: Tensor) -> int:
    return tensor.count * DTYPE_BYTES[_stored_type(recipe, tensor)]


def _tensor_bytes(recipe: Recipe, tensor: Tensor) -> Iterator[bytes | memoryview]:
    key, dtype = f"{recipe.seed} {tensor.drawn_as or tensor.name}", _stored_type(recipe, tensor)
    if tensor.count <= POOL_VALUES:
        yield _draw(key, tensor.count, tensor.mean, tensor.spread, dtype)
        return
    pool = memoryview(
        _draw_pool(f"{recipe.seed} {tensor.spread}", POOL_VALUES, tensor.mean, tensor.spread, dtype)
    )
    size = DTYPE_BYTES[dtype]
    start = int.from_bytes(hashlib.shake_128(key.encode()).digest(8), "little") % POOL_VALUES
    left = tensor.count
    while left:
        count = min(left, POOL_VALUES - start)
        yield pool[start * size : (start + count) * size]
        start, left = 0, left - count


def _write_safetensors(recipe: Recipe, path: Path, contents: list[Tensor]) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for tensor in contents:
        start, end = end, end + _stored_bytes(recipe, tensor)
        header[tensor.name] = {
            "dtype": DTYPE_TAGS[_stored_type(recipe, tensor)],
            "shape": tensor.shape,
            "data_offsets": (start, end),
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        if recipe.sparse:
            file.truncate(file.tell() + end)
            return
        for tensor in contents:
            file.writelines(_tensor_bytes(recipe, tensor))


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def _write_weights(recipe: Recipe, folder: Path) -> None:
    everything = tensors(recipe)
    if recipe.files == 1:
        _write_safetensors(recipe, folder / "model.safetensors", everything)
        return
    weight_map = {}
    for i in range(recipe.files):
        name = f"model-{i + 1:05}-of-{recipe.files:05}.safetensors"
        contents = everything[len(everything) * i // recipe.files : len(everything) * (i + 1) // recipe.files]
        _write_safetensors(recipe, folder / name, contents)
        weight_map.update({tensor.name: name for tensor in contents})
    total_bytes = sum(_stored_bytes(recipe, tensor) for tensor in everything)
    index = {"metadata": {"total_size": total_bytes}, "weight_map": weight_map}
    _write_json(folder / "model.safetensors.index.json", index)


def byte_symbols() -> list[str]:
    """Byte-level BPE spells a printable byte as itself, and the others as U+0100 onwards."""
    spare = iter(range(256, 512))
    return [chr(b if b != 32 and chr(b).isprintable() else next(spare)) for b in range(256)]


def _write_tokenizer(recipe: Recipe, folder: Path) -> None:
    symbols = byte_symbols()
    merges = [(symbols[ord(left)], symbols[ord(right)]) for left, right in MERGES]
    vocab = {token: i for i, token in enumerate([*symbols, *SPECIAL_TOKENS, *map("".join, merges)])}
    if recipe.spells_every_token:
        vocab |= {f"{symbols[ord(' ')]}w{i:x}": i for i in range(len(vocab), recipe.vocab)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    matching = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": vocab[text], "content": text, "special": True, **matching} for text in SPECIAL_TOKENS
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": BEGIN,
        "eos_token": END,
        "chat_template": CHAT_TEMPLATE,
    }
    _write_json(folder / "tokenizer.json", tokenizer)
    _write_json(folder / "tokenizer_config.json", settings)


def make_model(recipe: Recipe | str, folder: Path) -> Path:
    """Writes a recipe, or the preset of that name, into `folder`, and returns the folder."""
    if isinstance(recipe, str):
        recipe = PRESETS[recipe]
    if recipe.tokenizer and recipe.vocab < TOKENIZER_VOCAB:
        raise ValueError(f"the vocabulary must have at least {TOKENIZER_VOCAB} tokens, not {recipe.vocab}")
    if recipe.family == "gpt2" and (
        recipe.kv_heads != recipe.heads or recipe.heads * recipe.head_size != recipe.hidden
    ):
        raise ValueError("GPT-2 needs kv_heads equal to heads, and hidden equal to heads times head_size")
    folder.mkdir(parents=True, exist_ok=True)
    _write_weights(recipe, folder)
    if recipe.tokenizer:
        _write_tokenizer(recipe, folder)
    _write_json(folder / "config.json", config(recipe))  # last, so that it marks a whole folder
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a model folder with seeded random weights.")
    parser.add_argument("preset", choices=PRESETS, metavar="PRESET", help=", ".join(PRESETS))
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--seed", type=int, default=Recipe.seed)
    args = parser.parse_args()
    try:
        make_model(replace(PRESETS[args.preset], seed=args.seed), args.folder)
    except OSError as error:
        parser.exit(1, f"{parser.prog}: cannot write {args.folder}: {error.strerror}\n")
