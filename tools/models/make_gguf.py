"""Converts a folder of safetensors to GGUF with the `gguf` package, laid out as llama.cpp expects.

python3 -m tools.models.make_gguf FOLDER model-f16.gguf --pre smollm
"""

from __future__ import annotations

import argparse
import collections
import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from numpy.typing import NDArray

Array = NDArray[Any]
Type = gguf.GGMLQuantizationType
# Takes a matrix's name in GGUF and its values, and returns its stored form.
Encoder = Callable[[str, Array], tuple[Array, Type]]

# GGUF's name for each model_type, where it differs.
ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "qwen3_moe": "qwen3moe",
    "phi": "phi2",
    "gemma3_text": "gemma3",
}
# For each key of GGUF's, the keys of config.json that may hold its value.
SETTINGS = {
    "block_count": ("num_hidden_layers", "n_layer"),
    "embedding_length": ("hidden_size", "n_embd"),
    "context_length": ("max_position_embeddings", "n_positions"),
    "feed_forward_length": ("intermediate_size", "n_inner"),
    "attention.head_count": ("num_attention_heads", "n_head"),
    "attention.head_count_kv": ("num_key_value_heads",),
    "attention.key_length": ("head_dim",),
    "attention.value_length": ("head_dim",),
    "attention.layer_norm_rms_epsilon": ("rms_norm_eps",),
    "attention.layer_norm_epsilon": ("layer_norm_epsilon", "layer_norm_eps"),
    "attention.sliding_window": ("sliding_window",),
    "expert_count": ("num_experts", "num_local_experts"),
    "expert_used_count": ("num_experts_per_tok",),
    "expert_feed_forward_length": ("moe_intermediate_size",),
    "attn_logit_softcapping": ("attn_logit_softcapping",),
    "final_logit_softcapping": ("final_logit_softcapping",),
    "rope.scaling.original_context_length": ("original_max_position_embeddings",),
    "attention.sliding_window_pattern": ("sliding_window_pattern",),
    "rope.freq_base_swa": ("rope_local_base_freq",),
    "rope.freq_base": ("rope_theta",),
}
FLOAT_SETTING_ENDINGS = ("epsilon", "freq_base", "freq_base_swa", "softcapping")


def read_weights(folder: Path) -> dict[str, Array]:
    """Every tensor, in float32. They are sorted by name, since the library's order varies between runs."""
    weights = {}
    for path in sorted(folder.glob("*.safetensors")):
        for name, tensor in safetensors.deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
            raw = np.frombuffer(tensor["data"], np.uint8).reshape(*tensor["shape"][:-1], -1)
            weights[name] = gguf.dequantize(raw, getattr(Type, tensor["dtype"])).astype(np.float32)
    return dict(sorted(weights.items()))


def to_type(kind: Type) -> Encoder:
    return lambda _, values: (gguf.quantize(values, kind), kind)


def pair_neighbours(values: Array, heads: int) -> Array:
    """Reorders the rows of Q or K, so that the halves of each rotary pair are side by side."""
    return values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def llama3_divisors(config: dict[str, Any]) -> Array:
    """What Llama 3's scaling divides each rotary frequency by."""
    scaling, size = config["rope_scaling"], config["head_dim"]
    frequencies = config["rope_theta"] ** (-np.arange(0, size, 2) / size)
    turns = scaling["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return np.array(1 / (kept + (1 - kept) / scaling["factor"]), np.float32)


def add_settings(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    for name, keys in SETTINGS.items():
        for value in [config[key] for key in keys if config.get(key)][:1]:
            add = writer.add_float32 if name.endswith(FLOAT_SETTING_ENDINGS) else writer.add_uint32
            add(f"{writer.arch}.{name}", value)
    scaling = config.get("rope_scaling") or {}
    if scaling.get("rope_type") == "llama3":
        writer.add_tensor("rope_freqs.weight", llama3_divisors(config))
    elif "long_factor" in scaling:
        for kind in ("short", "long"):
            writer.add_tensor(f"rope_factors_{kind}.weight", np.array(scaling[f"{kind}_factor"], np.float32))
        original = config["original_max_position_embeddings"]
        stretch = max(config["max_position_embeddings"] / original, 1)
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + math.log(stretch) / math.log(original)))
    elif scaling:
        writer.add_rope_scaling_type(gguf.RopeScalingType(scaling["rope_type"]))
        writer.add_rope_scaling_factor(scaling["factor"])
        if "original_max_position_embeddings" in scaling:
            writer.add_rope_scaling_orig_ctx_len(scaling["original_max_position_embeddings"])
    if share := config.get("partial_rotary_factor", 0.5 if writer.arch in ("glm4", "phi2") else None):
        writer.add_rope_dimension_count(int(config["head_dim"] * share))


def set_keys(writer: gguf.GGUFWriter, keys: Mapping[str, object]) -> None:
    """Adds or replaces keys, or removes those that are None. A leading dot stands for the architecture."""
    for name, value in keys.items():
        key = writer.arch + name if name.startswith(".") else name
        writer.kv_data[0].pop(key, None)
        if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))


def stack_experts(weights: dict[str, Array]) -> dict[str, Array]:
    stacks = collections.defaultdict(list)
    for name in [name for name in weights if ".experts." in name]:
        stacks[re.sub(r"experts\.\d+", "experts", name)].append((int(name.split(".")[-3]), weights.pop(name)))
    return weights | {
        name: np.stack([values for _, values in sorted(stack)]) for name, stack in stacks.items()
    }


def add_byte_level_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int, pre: str) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokens = [(f"[PAD{i}]", gguf.TokenType.UNUSED) for i in range(size)]
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number] = (text, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = (
            added["content"],
            gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED,
        )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def make_gguf(
    folder: Path,
    path: Path,
    encode: Encoder,
    *,
    pre: str = "gpt-2",
    tensors_per_file: int = 0,
    keys: Mapping[str, object] | None = None,
    amend: Callable[[gguf.GGUFWriter], object] = lambda _: None,
) -> Path:
    """Returns the file, or the first file of a split. `keys` is as for set_keys, and `amend` may change
    anything just before it is written."""
    config = json.loads((folder / "config.json").read_text())
    family = config["model_type"]
    if family == "gpt2":
        config["n_inner"] = config.get("n_inner") or 4 * config["n_embd"]
    by_name = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
    architecture = by_name[ARCHITECTURES.get(family, family)]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture], split_max_tensors=tensors_per_file)
    add_settings(writer, config)
    if (folder / "tokenizer.json").exists():
        add_byte_level_tokenizer(writer, folder, config["vocab_size"], pre)
    names = gguf.get_tensor_name_map(architecture, config.get("num_hidden_layers") or config["n_layer"])
    for name, values in stack_experts(read_weights(folder)).items():
        endings = (".weight", ".bias")
        stored = names.get_name(name, endings) or names.get_name(f"transformer.{name}", endings)
        if not stored:
            continue
        if family.startswith("gemma") and stored.endswith("norm.weight"):
            values = values + 1
        if family == "gpt2" and stored.startswith("blk."):
            values = np.ascontiguousarray(values.T)
        if architecture == gguf.MODEL_ARCH.LLAMA and (".attn_q." in stored or ".attn_k." in stored):
            values = pair_neighbours(
                values, config["num_attention_heads" if ".attn_q." in stored else "num_key_value_heads"]
            )
        stays_float32 = values.ndim == 1 or re.search("position_embd|ffn_gate_inp", stored)
        data, kind = (values, Type.F32) if stays_float32 else encode(stored, values)
        writer.add_tensor(stored, data, raw_dtype=kind)
    set_keys(writer, keys or {})
    amend(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Convert a folder of safetensors to GGUF.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--type", choices=["F32", "F16", "BF16", "Q8_0", "Q4_0"], default="F16")
    parser.add_argument("--pre", default="gpt-2", help="llama.cpp's name for the pre-tokenizer")
    args = parser.parse_args()
    make_gguf(args.folder, args.file, to_type(getattr(Type, args.type)), pre=args.pre)


if __name__ == "__main__":
    main()
