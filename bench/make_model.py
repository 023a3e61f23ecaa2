#!/usr/bin/env python3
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
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

Dtype = Literal["bfloat16", "float16", "float32"]
DTYPE_TAGS = {"bfloat16": "BF16", "float16": "F16", "float32": "F32"}
DTYPE_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4}

# A larger tensor repeats a pool of this many values. It is prime, so fewer rows than this all differ.
POOL_VALUES = 262147
LOGIT_SPREAD = 2.0
BIAS_SPREAD = 0.3
GAIN_SPREAD = 0.2

# Ids 0 to 255 are the bytes; then come the special tokens, then the merges.
BEGIN, TURN, END = SPECIAL_TOKENS = ("<|begin|>", "<|turn|>", "<|end|>")
BEGIN_ID, END_ID = 256, 258
MERGES = [(left, right) for left in " thnsrld" for right in "aeiouyth"]
TOKENIZER_VOCAB = 256 + len(SPECIAL_TOKENS) + len(MERGES)
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<|turn|>{{ message['role'] }}\n{{ message['content'] }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


@dataclass(frozen=True)
class Recipe:
    """A model's shape, and how its files are written."""

    family: Literal["llama", "gpt2"]
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    vocab: int = TOKENIZER_VOCAB
    max_positions: int = 2048
    tied: bool = False  # GPT-2 always is
    biases: bool = False  # GPT-2 always has them
    activation: str = "silu"
    rope_theta: float = 10000.0
    rope_scaling: dict[str, str | float] | None = None
    score_spread: float = 2.5  # the standard deviation of attention scores
    dtype: Dtype = "bfloat16"
    files: int = 1  # more than one come with an index
    prefixed: bool = True  # names start with "model." or "transformer."
    new_spellings: bool = False  # config.json as transformers 5 writes it
    tokenizer: bool = True
    sparse: bool = False  # the weights are holes, which read as zeros and take no disk
    seed: int = 1


def llama3_scaling(factor: float, original_positions: int) -> dict[str, str | float]:
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": original_positions,
    }


_SMALL = Recipe("llama", layers=2, hidden=64, heads=4, kv_heads=2, head_size=16, mlp_width=128)
_GPT2 = replace(_SMALL, family="gpt2", kv_heads=4, mlp_width=256, max_positions=512, activation="gelu_new")
_LARGE = replace(
    _SMALL,
    heads=32,
    kv_heads=8,
    vocab=128256,
    max_positions=131072,
    rope_theta=500000.0,
    score_spread=1.0,
    tokenizer=False,
)

PRESETS: dict[str, Recipe] = {
    "tiny-llama": replace(
        _SMALL,
        hidden=144,
        heads=9,
        kv_heads=3,
        mlp_width=192,
        biases=True,
        rope_scaling=llama3_scaling(8, 32),
    ),
    "tiny-llama-tied": replace(
        _SMALL,
        tied=True,
        dtype="float16",
        files=3,
        new_spellings=True,
        rope_theta=500.0,
        rope_scaling={"rope_type": "linear", "factor": 2.0},
    ),
    "tiny-llama-12-heads": replace(_SMALL, hidden=96, heads=12, kv_heads=4, dtype="float32"),
    "tiny-llama-head-24": replace(_SMALL, head_size=24, mlp_width=100, biases=True),
    "tiny-llama-head-64": replace(_SMALL, head_size=64, kv_heads=1, new_spellings=True),
    "tiny-llama-head-128": replace(_SMALL, head_size=128, heads=2),
    "tiny-gpt2": replace(_GPT2, dtype="float32", prefixed=False),
    "tiny-gpt2-indexed": replace(_GPT2, mlp_width=72, activation="gelu", files=2, new_spellings=True),
    "llama-3.2-1b": replace(
        _LARGE,
        layers=16,
        hidden=2048,
        head_size=64,
        mlp_width=8192,
        tied=True,
        rope_scaling=llama3_scaling(32, 8192),
    ),
    "llama-3.1-8b": replace(
        _LARGE,
        layers=32,
        hidden=4096,
        head_size=128,
        mlp_width=14336,
        files=4,
        rope_scaling=llama3_scaling(8, 8192),
    ),
}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    spread: float  # standard deviation
    mean: float = 0.0

    @property
    def count(self) -> int:
        return math.prod(self.shape)


def _linear(r: Recipe, name: str, outputs: int, inputs: int, gain: float = 1.0) -> Iterator[Tensor]:
    shape = (inputs, outputs) if r.family == "gpt2" else (outputs, inputs)
    yield Tensor(f"{name}.weight", shape, gain / math.sqrt(inputs))
    if r.biases or r.family == "gpt2":
        yield Tensor(f"{name}.bias", (outputs,), BIAS_SPREAD)


def _norm(r: Recipe, name: str) -> Iterator[Tensor]:
    yield Tensor(f"{name}.weight", (r.hidden,), GAIN_SPREAD, mean=1.0)
    if r.family == "gpt2":
        yield Tensor(f"{name}.bias", (r.hidden,), BIAS_SPREAD)


def _table(r: Recipe, name: str, rows: int) -> Tensor:
    return Tensor(f"{name}.weight", (rows, r.hidden), LOGIT_SPREAD / math.sqrt(r.hidden))


def _llama_tensors(r: Recipe) -> Iterator[Tensor]:
    prefix = "model." if r.prefixed else ""
    queries, keys = r.heads * r.head_size, r.kv_heads * r.head_size
    yield _table(r, f"{prefix}embed_tokens", r.vocab)
    for layer in (f"{prefix}layers.{i}" for i in range(r.layers)):
        yield from _norm(r, f"{layer}.input_layernorm")
        yield from _linear(r, f"{layer}.self_attn.q_proj", queries, r.hidden, math.sqrt(r.score_spread))
        yield from _linear(r, f"{layer}.self_attn.k_proj", keys, r.hidden, math.sqrt(r.score_spread))
        yield from _linear(r, f"{layer}.self_attn.v_proj", keys, r.hidden)
        yield from _linear(r, f"{layer}.self_attn.o_proj", r.hidden, queries)
        yield from _norm(r, f"{layer}.post_attention_layernorm")
        yield from _linear(r, f"{layer}.mlp.gate_proj", r.mlp_width, r.hidden)
        yield from _linear(r, f"{layer}.mlp.up_proj", r.mlp_width, r.hidden)
        yield from _linear(r, f"{layer}.mlp.down_proj", r.hidden, r.mlp_width)
    yield from _norm(r, f"{prefix}norm")
    if not r.tied:
        yield _table(r, "lm_head", r.vocab)


def _gpt2_tensors(r: Recipe) -> Iterator[Tensor]:
    prefix = "transformer." if r.prefixed else ""
    yield _table(r, f"{prefix}wte", r.vocab)
    yield _table(r, f"{prefix}wpe", r.max_positions)
    for layer in (f"{prefix}h.{i}" for i in range(r.layers)):
        yield from _norm(r, f"{layer}.ln_1")
        yield from _linear(r, f"{layer}.attn.c_attn", 3 * r.hidden, r.hidden, math.sqrt(r.score_spread))
        yield from _linear(r, f"{layer}.attn.c_proj", r.hidden, r.hidden)
        yield from _norm(r, f"{layer}.ln_2")
        yield from _linear(r, f"{layer}.mlp.c_fc", r.mlp_width, r.hidden)
        yield from _linear(r, f"{layer}.mlp.c_proj", r.hidden, r.mlp_width)
    yield from _norm(r, f"{prefix}ln_f")


def tensors(r: Recipe) -> list[Tensor]:
    """The checkpoint's tensors, in the order in which they are stored."""
    return list(_gpt2_tensors(r) if r.family == "gpt2" else _llama_tensors(r))


def _draw(key: str, count: int, mean: float, spread: float, dtype: Dtype) -> bytes:
    """Bell-shaped values: each is the sum of three uniform 16-bit numbers, centred and scaled."""
    uniform = hashlib.shake_128(key.encode()).digest(6 * count)
    scale = spread / 32768
    values = [mean + (a + b + c) * scale for a, b, c in struct.iter_unpack("<3h", uniform)]
    packed = struct.pack(f"<{count}{'e' if dtype == 'float16' else 'f'}", *values)
    return memoryview(packed).cast("H")[1::2].tobytes() if dtype == "bfloat16" else packed


_draw_pool = functools.lru_cache(maxsize=16)(_draw)


def _pieces(r: Recipe, t: Tensor) -> Iterator[bytes | memoryview]:
    key = f"{r.seed} {t.name}"
    if t.count <= POOL_VALUES:
        yield _draw(key, t.count, t.mean, t.spread, r.dtype)
        return
    pool = memoryview(_draw_pool(f"{r.seed} {t.spread}", POOL_VALUES, t.mean, t.spread, r.dtype))
    size = DTYPE_BYTES[r.dtype]
    start = int.from_bytes(hashlib.shake_128(key.encode()).digest(8), "little") % POOL_VALUES
    left = t.count
    while left:
        count = min(left, POOL_VALUES - start)
        yield pool[start * size : (start + count) * size]
        start, left = 0, left - count


def _write_safetensors(r: Recipe, path: Path, contents: list[Tensor]) -> None:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for t in contents:
        start, end = end, end + t.count * DTYPE_BYTES[r.dtype]
        header[t.name] = {"dtype": DTYPE_TAGS[r.dtype], "shape": t.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        if r.sparse:
            file.truncate(file.tell() + end)
            return
        for t in contents:
            file.writelines(_pieces(r, t))


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def _write_weights(r: Recipe, folder: Path) -> None:
    everything = tensors(r)
    if r.files == 1:
        _write_safetensors(r, folder / "model.safetensors", everything)
        return
    weight_map = {}
    for i in range(r.files):
        name = f"model-{i + 1:05}-of-{r.files:05}.safetensors"
        contents = everything[len(everything) * i // r.files : len(everything) * (i + 1) // r.files]
        _write_safetensors(r, folder / name, contents)
        weight_map.update({t.name: name for t in contents})
    total_bytes = sum(t.count for t in everything) * DTYPE_BYTES[r.dtype]
    index = {"metadata": {"total_size": total_bytes}, "weight_map": weight_map}
    _write_json(folder / "model.safetensors.index.json", index)


def _llama_config(r: Recipe) -> dict[str, object]:
    rope: dict[str, object] = {"rope_theta": r.rope_theta, "rope_scaling": r.rope_scaling}
    if r.new_spellings:
        scaling = r.rope_scaling or {"rope_type": "default"}
        rope = {"rope_parameters": {"rope_theta": r.rope_theta, **scaling}}
    return {
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": r.layers,
        "hidden_size": r.hidden,
        "num_attention_heads": r.heads,
        "num_key_value_heads": r.kv_heads,
        "head_dim": r.head_size,
        "intermediate_size": r.mlp_width,
        "max_position_embeddings": r.max_positions,
        "rms_norm_eps": 1e-5,
        "hidden_act": r.activation,
        "attention_bias": r.biases,
        "mlp_bias": r.biases,
        "tie_word_embeddings": r.tied,
        **rope,
    }


def _gpt2_config(r: Recipe) -> dict[str, object]:
    return {
        "architectures": ["GPT2LMHeadModel"],
        "n_layer": r.layers,
        "n_embd": r.hidden,
        "n_head": r.heads,
        "n_inner": None if r.mlp_width == 4 * r.hidden else r.mlp_width,
        "n_positions": r.max_positions,
        "layer_norm_epsilon": 1e-5,
        "activation_function": r.activation,
    }


def config(r: Recipe) -> dict[str, object]:
    """The contents of config.json."""
    return {
        **(_gpt2_config(r) if r.family == "gpt2" else _llama_config(r)),
        "model_type": r.family,
        "vocab_size": r.vocab,
        "bos_token_id": BEGIN_ID,
        "eos_token_id": END_ID,
        "dtype" if r.new_spellings else "torch_dtype": r.dtype,
    }


def _byte_symbols() -> list[str]:
    """Byte-level BPE spells a printable byte as itself, and the others as U+0100 onwards."""
    spare = iter(range(256, 512))
    return [chr(b if b != 32 and chr(b).isprintable() else next(spare)) for b in range(256)]


def _write_tokenizer(folder: Path) -> None:
    symbols = _byte_symbols()
    merges = [(symbols[ord(left)], symbols[ord(right)]) for left, right in MERGES]
    vocab = {token: i for i, token in enumerate([*symbols, *SPECIAL_TOKENS, *map("".join, merges)])}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    matching = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": vocab[t], "content": t, "special": True, **matching} for t in SPECIAL_TOKENS],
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
    r = PRESETS[recipe] if isinstance(recipe, str) else recipe
    if r.vocab < TOKENIZER_VOCAB:
        raise ValueError(f"the vocabulary must have at least {TOKENIZER_VOCAB} tokens, not {r.vocab}")
    if r.family == "gpt2" and (r.kv_heads != r.heads or r.heads * r.head_size != r.hidden):
        raise ValueError("GPT-2 needs kv_heads equal to heads, and hidden equal to heads times head_size")
    folder.mkdir(parents=True, exist_ok=True)
    _write_weights(r, folder)
    if r.tokenizer:
        _write_tokenizer(folder)
    _write_json(folder / "config.json", config(r))  # last, so that it marks a whole folder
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


if __name__ == "__main__":
    main()
