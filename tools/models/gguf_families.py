"""What llama.cpp's converter does for each family: the keys that it adds, and how it changes the tensors."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Config = dict[str, Any]  # the text model's part of config.json
Keys = dict[str, object]  # without the architecture's name. None removes a key
Weights = dict[str, Array]  # under their published names, or already under GGUF's

SIGMOID = int(gguf.ExpertGatingFuncType.SIGMOID)
NEVER_TURNS = 1e30  # as the divisor of a rotary frequency


@dataclass(frozen=True)
class Conversion:
    architecture: str
    keys: Callable[[Config], Keys] = lambda _: {}
    tensors: Callable[[Config, Weights], Weights] = lambda _, weights: weights
    drafts: Callable[[Config], int] = lambda _: 0  # the layers after the last, which predict further tokens


def rope_of(config: Config) -> dict[str, Any]:
    """The rotary settings of the layers without a window, however the config spells them."""
    rope: dict[str, Any] = config.get("rope_parameters") or config.get("rope_scaling") or {}
    outer = {key: config[key] for key in ("rope_theta", "partial_rotary_factor") if key in config}
    return outer | dict(rope.get("full_attention", rope))


def layer_of(name: str) -> int:
    return int(re.findall(r"layers\.(\d+)\.", name)[0])


def changed(weights: Weights, pattern: str, change: Callable[[Array], Array]) -> Weights:
    return {name: change(values) if re.search(pattern, name) else values for name, values in weights.items()}


def renamed(weights: Weights, pattern: str, replacement: str) -> Weights:
    return {re.sub(pattern, replacement, name): values for name, values in weights.items()}


def parted(weights: Weights, ending: str, part: Callable[[Array], Weights]) -> Weights:
    """Replaces each tensor whose name has the ending. `part` gives the new ones, by their own endings."""
    result: Weights = {}
    for name, values in weights.items():
        parts = part(values) if name.endswith(ending) else {"": values}
        stem = name.removesuffix(ending)
        result |= {stem + new: np.ascontiguousarray(each) for new, each in parts.items()}
    return result


def stack_experts(weights: Weights) -> Weights:
    stacks = collections.defaultdict(list)
    for name in [name for name in weights if re.search(r"\.experts\.\d", name)]:
        stacks[re.sub(r"experts\.\d+", "experts", name)].append((int(name.split(".")[-3]), weights.pop(name)))
    return weights | {
        name: np.stack([values for _, values in sorted(stack)]) for name, stack in stacks.items()
    }


def pair_neighbours(values: Array, heads: int) -> Array:
    """Reorders the rows of Q or K, so that the halves of each rotary pair are side by side."""
    return values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def _llama(config: Config, weights: Weights) -> Weights:
    weights = changed(weights, r"\.q_proj\.", lambda q: pair_neighbours(q, config["num_attention_heads"]))
    return changed(weights, r"\.k_proj\.", lambda k: pair_neighbours(k, config["num_key_value_heads"]))


def _ministral_keys(config: Config) -> Keys:
    rope = rope_of(config)
    return {
        "rope.scaling.yarn_log_multiplier": rope["mscale_all_dim"],
        "attention.temperature_scale": rope["llama_4_scaling_beta"],
    }


def _gpt2(_: Config, weights: Weights) -> Weights:
    return changed(weights, r"\bh\.\d", lambda values: np.ascontiguousarray(values.T))


def _half_rotary(config: Config) -> Keys:
    return {
        "rope.dimension_count": int(config["head_dim"] * rope_of(config).get("partial_rotary_factor", 0.5))
    }


def _gemma(_: Config, weights: Weights) -> Weights:
    return changed(weights, r"norm\.weight$", lambda gains: gains + 1)


def _gemma4_keys(config: Config) -> Keys:
    windowed = [kind == "sliding_attention" for kind in config["layer_types"]]
    full_kv_heads = config[
        "num_global_key_value_heads" if config["attention_k_eq_v"] else "num_key_value_heads"
    ]
    sizes = ("attention.key_length", "attention.value_length", "rope.dimension_count")
    return {
        **dict.fromkeys(sizes, config["global_head_dim"]),
        **{f"{name}_swa": config["head_dim"] for name in sizes},
        "attention.head_count_kv": [config["num_key_value_heads"] if w else full_kv_heads for w in windowed],
        "attention.sliding_window_pattern": windowed,
        "attention.shared_kv_layers": config["num_kv_shared_layers"],
        "embedding_length_per_layer_input": config["hidden_size_per_layer_input"],
        "rope.freq_base_swa": float(config["rope_parameters"]["sliding_attention"]["rope_theta"]),
    }


def _gemma4(config: Config, weights: Weights) -> Weights:
    pairs = config["global_head_dim"] // 2
    turns = np.arange(pairs) < int(pairs * rope_of(config)["partial_rotary_factor"])
    weights = renamed(weights, r"model\.layers\.(\d+)\.router\.scale", r"blk.\1.ffn_gate_inp.scale")
    weights = renamed(
        weights, r"model\.layers\.(\d+)\.router\.per_expert_scale", r"blk.\1.ffn_down_exps.scale"
    )
    weights = renamed(weights, r"(layer_scalar|experts\.\w+_proj)$", r"\1.weight")
    return weights | {"rope_freqs.weight": np.where(turns, 1, NEVER_TURNS).astype(np.float32)}


def _qwen_experts(_: Config, weights: Weights) -> Weights:
    def halves(both: Array) -> Weights:
        gate, up = np.split(both, 2, axis=1)
        return {"experts.gate_proj.weight": gate, "experts.up_proj.weight": up}

    return renamed(parted(weights, "experts.gate_up_proj", halves), r"experts\.down_proj$", r"\g<0>.weight")


def _recurrence(weights: Weights) -> Weights:
    weights = changed(weights, r"\.A_log$", lambda logs: -np.exp(logs))
    weights = changed(weights, r"\.conv1d\.weight$", lambda taps: taps.squeeze(1))
    return renamed(weights, r".*layers\.(\d+)\..*\.dt_bias$", r"blk.\1.ssm_dt.bias")


def _delta_keys(config: Config) -> Keys:
    return {
        "ssm.conv_kernel": config["linear_conv_kernel_dim"],
        "ssm.state_size": config["linear_key_head_dim"],
        "ssm.group_count": config["linear_num_key_heads"],
        "ssm.time_step_rank": config["linear_num_value_heads"],
        "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"],
        "full_attention_interval": config.get("full_attention_interval", 4),
    }


def _delta(config: Config, weights: Weights) -> Weights:
    weights = changed(weights, r"(?<!linear_attn\.)norm\.weight$", lambda gains: gains + 1)
    return _recurrence(_qwen_experts(config, weights))


def _qwen3_next(config: Config, weights: Weights) -> Weights:
    """The published tensor has q, k, v and the gate of one key head after another."""
    groups, key_size = config["linear_num_key_heads"], config["linear_key_head_dim"]
    values = config["linear_num_value_heads"] // groups * config["linear_value_head_dim"]

    def apart(fused: Array) -> Weights:
        by_group = fused.reshape(groups, -1, fused.shape[1])
        parts = np.split(by_group, np.cumsum([key_size, key_size, values]), axis=1)
        *qkv, gate = (part.reshape(-1, fused.shape[1]) for part in parts)
        return {"in_proj_qkv.weight": np.concatenate(qkv), "in_proj_z.weight": gate}

    return parted(_delta(config, weights), "in_proj_qkvz.weight", apart)


def _qwen3_5(config: Config, weights: Weights) -> Weights:
    """Value heads are reordered, so that consecutive ones have consecutive key heads, and not the same."""
    groups, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    order = np.arange(heads).reshape(groups, -1).T.ravel()
    first_value = 2 * groups * config["linear_key_head_dim"]

    def tiled(rows: Array) -> Array:
        return np.asarray(rows.reshape(heads, -1)[order].reshape(rows.shape))

    weights = changed(_delta(config, weights), r"in_proj_[zab]\.|A_log$|ssm_dt", tiled)
    weights = changed(weights, r"linear_attn\.out_proj\.", lambda out: np.ascontiguousarray(tiled(out.T).T))
    return changed(
        weights,
        r"in_proj_qkv\.|conv1d\.",
        lambda rows: np.concatenate([rows[:first_value], tiled(rows[first_value:])]),
    )


def _mxfp4_blocks(codes: Array, scales: Array) -> Array:
    """A published byte has two neighbouring codes. GGUF's has codes 16 apart, and the scale comes first."""
    apart = np.stack([codes & 15, codes >> 4], axis=-1).reshape(*codes.shape[:-1], 32)
    blocks = np.concatenate([scales[..., None], apart[..., :16] | apart[..., 16:] << 4], axis=-1)
    return blocks.reshape(*blocks.shape[:-2], -1)


def _gpt_oss(_: Config, weights: Weights) -> Weights:
    def alternate(suffix: str) -> Callable[[Array], Weights]:
        return lambda both: {f"gate_proj.{suffix}": both[:, ::2], f"up_proj.{suffix}": both[:, 1::2]}

    weights = changed(weights, r"experts\.\w+_proj$", lambda stack: stack.swapaxes(1, 2))
    for name in [name.removesuffix("_blocks") for name in weights if name.endswith("_blocks")]:
        weights[name] = _mxfp4_blocks(weights.pop(f"{name}_blocks"), weights.pop(f"{name}_scales"))
    weights = parted(weights, "gate_up_proj", alternate("weight"))
    weights = parted(weights, "gate_up_proj_bias", alternate("bias"))
    weights = parted(weights, "down_proj", lambda stack: {"down_proj.weight": stack})
    return renamed(renamed(weights, "down_proj_bias", "down_proj.bias"), "sinks$", "sinks.weight")


def _weighing_keys(config: Config) -> Keys:
    return {
        "expert_shared_count": config["n_shared_experts"],
        "expert_weights_norm": config["norm_topk_prob"],
        "expert_weights_scale": float(config["routed_scaling_factor"]),
    }


def _glm4_moe_keys(config: Config) -> Keys:
    dense = {"leading_dense_block_count": config["first_k_dense_replace"], "expert_gating_func": SIGMOID}
    return _half_rotary(config) | _weighing_keys(config) | dense


def _minimax_keys(config: Config) -> Keys:
    return {
        "rope.dimension_count": config["rotary_dim"],
        "expert_feed_forward_length": config["intermediate_size"],
        "expert_gating_func": SIGMOID,
    }


def _nemotron_keys(config: Config) -> Keys:
    """A layer with neither KV heads nor an MLP is Mamba's. A file has dense MLPs or experts, but not both."""
    pattern = config["hybrid_override_pattern"]
    width = config["moe_intermediate_size" if "E" in pattern else "intermediate_size"]
    keys = {
        "attention.head_count_kv": [config["num_key_value_heads"] * (kind == "*") for kind in pattern],
        "feed_forward_length": [width * (kind in "E-") for kind in pattern],
        "attention.layer_norm_rms_epsilon": config["layer_norm_epsilon"],
        "rope.scaling.finetuned": False,
        "ssm.conv_kernel": config["conv_kernel"],
        "ssm.state_size": config["ssm_state_size"],
        "ssm.group_count": config["n_groups"],
        "ssm.time_step_rank": config["mamba_num_heads"],
        "ssm.inner_size": config["mamba_num_heads"] * config["mamba_head_dim"],
    }
    if "E" not in pattern:
        counts = ("count", "used_count", "group_count", "group_used_count", "feed_forward_length")
        return keys | dict.fromkeys(f"expert_{name}" for name in counts)
    return (
        keys
        | _weighing_keys(config)
        | {
            "expert_shared_feed_forward_length": config["moe_shared_expert_intermediate_size"],
            "moe_latent_size": config.get("moe_latent_size"),
        }
    )


def _nemotron(config: Config, weights: Weights) -> Weights:
    weights = changed(_recurrence(weights), r"\.(A_log|D)$", lambda values: values.reshape(-1, 1))
    weights = changed(weights, r"mixer\.norm\.", lambda gains: gains.reshape(config["n_groups"], -1))
    return renamed(weights, r"backbone(\.layers\.\d+\.)mixer(\.experts\.)", r"model\1mlp\2")


def _mimo_kv_heads(config: Config) -> list[int]:
    kinds = ("num_key_value_heads", "swa_num_key_value_heads")
    return [config[kinds[windowed]] for windowed in config["hybrid_layer_pattern"]]


def _mimo_keys(config: Config) -> Keys:
    return {
        "attention.head_count_kv": _mimo_kv_heads(config),
        "attention.sliding_window": config["sliding_window_size"] + 1,  # as transformers reads that key
        "attention.sliding_window_pattern": config["hybrid_layer_pattern"],
        "attention.value_length": config["v_head_dim"],
        "attention.value_scale": config["attention_value_scale"],
        "rope.freq_base_swa": float(config["swa_rope_theta"]),
        "expert_gating_func": SIGMOID,
    }


def _mimo(config: Config, weights: Weights) -> Weights:
    """The chunks of [Q|K|V] become one."""
    chunks, size = config["num_key_value_heads"], config["head_dim"]
    for name in [name for name in weights if name.endswith("qkv_proj.weight")]:
        heads = [config["num_attention_heads"], _mimo_kv_heads(config)[layer_of(name)]]
        by_chunk = weights[name].reshape(chunks, -1, config["hidden_size"])
        parts = np.split(by_chunk, np.cumsum(heads) * size // chunks, axis=1)
        weights[name] = np.concatenate([part.reshape(-1, config["hidden_size"]) for part in parts])
    weights = renamed(weights, r"model\.layers\.(\d+)\.self_attn\.qkv_proj", r"blk.\1.attn_qkv")
    return renamed(weights, "attention_sink_bias$", r"\g<0>.weight")


CONVERSIONS = {
    "llama": Conversion("llama", tensors=_llama),
    "mistral": Conversion("llama", tensors=_llama),
    "mixtral": Conversion("llama", tensors=_llama),
    "ministral3": Conversion("mistral3", _ministral_keys, _llama),
    "gpt2": Conversion("gpt2", lambda c: {"feed_forward_length": c.get("n_inner") or 4 * c["n_embd"]}, _gpt2),
    "phi": Conversion("phi2", _half_rotary),
    "phi3": Conversion("phi3"),
    "glm4": Conversion("glm4", _half_rotary),
    "glm4_moe": Conversion("glm4moe", _glm4_moe_keys, drafts=lambda c: c.get("num_nextn_predict_layers", 0)),
    "gemma2": Conversion("gemma2", tensors=_gemma),
    "gemma3_text": Conversion("gemma3", tensors=_gemma),
    "gemma4_text": Conversion("gemma4", _gemma4_keys, _gemma4),
    "qwen2": Conversion("qwen2"),
    "qwen2_moe": Conversion("qwen2moe", tensors=_qwen_experts),
    "qwen3": Conversion("qwen3"),
    "qwen3_moe": Conversion("qwen3moe", tensors=_qwen_experts),
    "qwen3_next": Conversion("qwen3next", _delta_keys, _qwen3_next),
    "qwen3_5_text": Conversion("qwen35", _delta_keys, _qwen3_5),
    "qwen3_5_moe_text": Conversion("qwen35moe", _delta_keys, _qwen3_5),
    "gpt_oss": Conversion(
        "gpt-oss", lambda c: {"expert_feed_forward_length": c["intermediate_size"]}, _gpt_oss
    ),
    "minimax_m2": Conversion("minimax-m2", _minimax_keys),
    "nemotron_h": Conversion("nemotron_h", _nemotron_keys, _nemotron),
    "mimo_v2_flash": Conversion("mimo2", _mimo_keys, _mimo),
    "mimo_v2": Conversion("mimo2", _mimo_keys, _mimo),
}


def architecture_of(config: Config) -> str:
    name = CONVERSIONS[config["model_type"]].architecture
    return "nemotron_h_moe" if "E" in config.get("hybrid_override_pattern", "") else name
