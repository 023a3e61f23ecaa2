"""Converts a folder of safetensors to GGUF with the `gguf` package, laid out as llama.cpp expects.

python3 -m tools.models.make_gguf FOLDER model-f16.gguf --pre smollm
"""

from __future__ import annotations

import argparse
import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors

from tools.models.gguf_families import (
    CONVERSIONS,
    Array,
    Config,
    Weights,
    architecture_of,
    renamed,
    rope_of,
    stack_experts,
)

Type = gguf.GGMLQuantizationType
# Takes a matrix's name in GGUF and its values, and returns its stored form.
Encoder = Callable[[str, Array], tuple[Array, Type]]

# For each key of GGUF's, the keys of config.json that may hold its value.
SETTINGS = {
    "embedding_length": ("hidden_size", "n_embd"),
    "context_length": ("max_position_embeddings", "n_positions"),
    "feed_forward_length": ("intermediate_size", "n_inner"),
    "attention.head_count": ("num_attention_heads", "n_head"),
    "attention.head_count_kv": ("num_key_value_heads",),
    "attention.key_length": ("head_dim",),
    "attention.value_length": ("head_dim",),
    "attention.layer_norm_rms_epsilon": ("rms_norm_eps", "layernorm_epsilon"),
    "attention.layer_norm_epsilon": ("layer_norm_epsilon", "layer_norm_eps"),
    "attention.sliding_window": ("sliding_window",),
    "expert_count": ("num_experts", "num_local_experts", "n_routed_experts"),
    "expert_used_count": ("num_experts_per_tok", "top_k_experts"),
    "expert_group_count": ("n_group",),
    "expert_group_used_count": ("topk_group",),
    "expert_shared_feed_forward_length": ("shared_expert_intermediate_size",),
    "expert_feed_forward_length": ("moe_intermediate_size",),
    "attn_logit_softcapping": ("attn_logit_softcapping",),
    "final_logit_softcapping": ("final_logit_softcapping",),
    "rope.scaling.original_context_length": ("original_max_position_embeddings",),
    "attention.sliding_window_pattern": ("sliding_window_pattern",),
    "rope.freq_base_swa": ("rope_local_base_freq",),
}
FLOAT_SETTING_ENDINGS = ("epsilon", "freq_base_swa", "softcapping")
# Draft heads, encoders of images and sound, and tables that follow from the config.
LEFT_OUT = re.compile(r"\bmtp\.|vis(ual|ion)|audio|speech|projector|inv_freq$|\.attn\.(masked_)?bias$")
STAYS_FLOAT32 = re.compile(r"position_embd|ffn_gate_inp|ssm_conv1d|norm\.weight$|(?<!\.weight)$")


def read_weights(folder: Path) -> dict[str, Array]:
    """Every tensor, in float32 unless it is bytes. They are sorted by name, since the library's order varies
    between runs."""
    weights = {}
    for path in sorted(folder.glob("*.safetensors")):
        for name, tensor in safetensors.deserialize(path.read_bytes()):  # type: ignore[no-untyped-call]
            raw = np.frombuffer(tensor["data"], np.uint8).reshape(*tensor["shape"][:-1], -1)
            if tensor["dtype"] == "U8":
                weights[name] = raw
            else:
                weights[name] = gguf.dequantize(raw, getattr(Type, tensor["dtype"])).astype(np.float32)
    return dict(sorted(weights.items()))


def to_type(kind: Type) -> Encoder:
    return lambda _, values: (gguf.quantize(values, kind), kind)


def llama3_divisors(rope: Mapping[str, Any], size: int) -> Array:
    """What Llama 3's scaling divides each rotary frequency by."""
    frequencies = rope["rope_theta"] ** (-np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return np.array(1 / (kept + (1 - kept) / rope["factor"]), np.float32)


def add_rope(writer: gguf.GGUFWriter, config: Config) -> None:
    rope = rope_of(config)
    if "rope_theta" in rope:
        writer.add_rope_freq_base(rope["rope_theta"])
    if "partial_rotary_factor" in rope:
        writer.add_rope_dimension_count(int(config["head_dim"] * rope["partial_rotary_factor"]))
    if "mrope_section" in rope:
        writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
    if rope.get("rope_type") == "llama3":
        writer.add_tensor("rope_freqs.weight", llama3_divisors(rope, config["head_dim"]))
    elif "long_factor" in rope:
        for kind in ("short", "long"):
            writer.add_tensor(f"rope_factors_{kind}.weight", np.array(rope[f"{kind}_factor"], np.float32))
        original = config["original_max_position_embeddings"]
        stretch = max(config["max_position_embeddings"] / original, 1)
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + math.log(stretch) / math.log(original)))
    elif "factor" in rope:
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
        if "original_max_position_embeddings" in rope:
            writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
        if "truncate" in rope:
            writer.add_bool(f"{writer.arch}.rope.scaling.yarn_truncate", rope["truncate"])


def add_settings(writer: gguf.GGUFWriter, config: Config) -> int:
    """Returns the number of blocks."""
    for name, keys in SETTINGS.items():
        for value in [config[key] for key in keys if config.get(key)][:1]:
            add = writer.add_float32 if name.endswith(FLOAT_SETTING_ENDINGS) else writer.add_uint32
            add(f"{writer.arch}.{name}", value)
    add_rope(writer, config)
    conversion = CONVERSIONS[config["model_type"]]
    drafts = conversion.drafts(config)
    blocks: int = (config.get("num_hidden_layers") or config["n_layer"]) + drafts
    own = conversion.keys(config) | {"block_count": blocks, "nextn_predict_layers": drafts or None}
    set_keys(writer, {f".{name}": value for name, value in own.items()})
    return blocks


def set_keys(writer: gguf.GGUFWriter, keys: Mapping[str, object]) -> None:
    """Adds or replaces keys, or removes those that are None. A leading dot stands for the architecture."""
    for name, value in keys.items():
        key = writer.arch + name if name.startswith(".") else name
        writer.kv_data[0].pop(key, None)
        if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))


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


def converted_weights(folder: Path, config: Config, architecture: str, blocks: int) -> Weights:
    """The text model's tensors, as GGUF names and shapes them."""
    weights = {name: values for name, values in read_weights(folder).items() if not LEFT_OUT.search(name)}
    weights = renamed(renamed(weights, r"language_model\.", ""), "correction_bias$", "correction.bias")
    weights = CONVERSIONS[config["model_type"]].tensors(config, stack_experts(weights))
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, endings = gguf.get_tensor_name_map(kind, blocks), (".weight", ".bias")

    def stored(name: str) -> str:
        found = names.get_name(name, endings) or names.get_name(f"transformer.{name}", endings)
        if not found and not name.startswith("blk."):
            raise ValueError(f"{architecture} has no name for the tensor {name}")
        return found or name

    return {stored(name): values for name, values in weights.items()}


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
    config = config.get("text_config", config)
    writer = gguf.GGUFWriter(path, architecture_of(config), split_max_tensors=tensors_per_file)
    blocks = add_settings(writer, config)
    if (folder / "tokenizer.json").exists():
        add_byte_level_tokenizer(writer, folder, config["vocab_size"], pre)
    for name, values in converted_weights(folder, config, writer.arch, blocks).items():
        if values.dtype == np.uint8:
            data, kind = values, Type.MXFP4
        elif values.ndim == 1 or STAYS_FLOAT32.search(name):
            data, kind = values, Type.F32
        else:
            data, kind = encode(name, values)
        writer.add_tensor(name, data, raw_dtype=kind)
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
