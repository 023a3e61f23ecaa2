"""Loads a checkpoint in transformers. Those that it lacks are renamed for a class with the same maths."""

import json
import math
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from saves import NOT_TEXT, is_text

GLM_NAMES = {
    "transformer.embedding.word_embeddings": "model.embed_tokens",
    "transformer.encoder.final_layernorm": "model.norm",
    "transformer.output_layer": "lm_head",
    "transformer.encoder.": "model.",
    "self_attention.dense": "self_attn.o_proj",
    "dense_h_to_4h": "gate_up_proj",
    "dense_4h_to_h": "down_proj",
}


def renamed(name: str, changes: dict[str, str]) -> str:
    for old, new in changes.items():
        name = name.replace(old, new)
    return name


def as_glm(config: dict, weights: dict) -> tuple[dict, dict]:
    size, heads, kv_heads = (
        config["kv_channels"],
        config["num_attention_heads"],
        config["multi_query_group_num"],
    )
    out = {}
    for name, tensor in weights.items():
        name = renamed(name, GLM_NAMES)
        if "query_key_value" in name:
            parts = zip("qkv", tensor.split([heads * size, kv_heads * size, kv_heads * size]), strict=True)
            out |= {
                name.replace("self_attention.query_key_value", f"self_attn.{p}_proj"): t.clone()
                for p, t in parts
            }
        elif "inv_freq" not in name:
            out[name] = tensor
    keys = {
        "model_type": "glm",
        "num_hidden_layers": config["num_layers"],
        "intermediate_size": config["ffn_hidden_size"],
        "head_dim": size,
        "num_key_value_heads": kv_heads,
        "rms_norm_eps": config["layernorm_epsilon"],
        "attention_bias": True,
        "pad_token_id": 0,
        "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 0.5},
    }
    return config | keys, out


def as_qwen2_moe(config: dict, weights: dict) -> tuple[dict, dict]:
    """That class multiplies the shared expert by a sigmoid. A zero gate makes that a half, so the expert's
    output is doubled."""
    out = {
        renamed(name, {"mlp.router": "mlp.gate", "shared_experts": "shared_expert"}): t
        for name, t in weights.items()
    }
    for layer in range(config["num_hidden_layers"]):
        stem = f"model.layers.{layer}.mlp.shared_expert"
        out[f"{stem}.down_proj.weight"] *= 2
        out[f"{stem}_gate.weight"] = torch.zeros(1, config["hidden_size"])
    width = config["intermediate_size"]
    keys = {
        "model_type": "qwen2_moe",
        "qkv_bias": False,
        "norm_topk_prob": True,
        "num_experts_per_tok": config["moe_top_k"],
        "moe_intermediate_size": width,
        "shared_expert_intermediate_size": config["num_shared_experts"] * width,
    }
    return config | keys, out


def as_llama(config: dict, weights: dict) -> tuple[dict, dict]:
    return config | {"model_type": "llama"}, weights


def as_mimo_v2_flash(config: dict, weights: dict) -> tuple[dict, dict]:
    """That class has defaults in place of several of the published keys, so they are spelled its way."""
    chunks, size = config["num_key_value_heads"], config["head_dim"]
    out = {name: t for name, t in weights.items() if "qkv_proj" not in name and not NOT_TEXT.match(name)}
    for layer, windowed in enumerate(config["hybrid_layer_pattern"]):
        stem = f"model.layers.{layer}.self_attn"
        kv_heads = config["swa_num_key_value_heads"] if windowed else chunks
        rows = [config["num_attention_heads"] * size, kv_heads * size, kv_heads * config["v_head_dim"]]
        chunked = weights[f"{stem}.qkv_proj.weight"].unflatten(0, (chunks, -1))
        for part, tensor in zip("qkv", chunked.split([count // chunks for count in rows], 1), strict=True):
            out[f"{stem}.{part}_proj.weight"] = tensor.flatten(0, 1).clone()
    rope = {"rope_type": "default", "partial_rotary_factor": config["partial_rotary_factor"]}
    keys = {
        "model_type": "mimo_v2_flash",
        "rms_norm_eps": config["layernorm_epsilon"],
        "layer_types": [("full_attention", "sliding_attention")[i] for i in config["hybrid_layer_pattern"]],
        "mlp_layer_types": [("dense", "sparse")[i] for i in config["moe_layer_freq"]],
        "rope_parameters": {
            "full_attention": rope | {"rope_theta": config["rope_theta"]},
            "sliding_attention": rope | {"rope_theta": config["swa_rope_theta"]},
        },
    }
    return config | keys, out


def quieten() -> None:
    """`load` checks what transformers would warn of. One thread keeps the order of sums the same."""
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)


def check_loaded(model, folder: Path) -> None:
    """The text model must hold the files' values, no more and no fewer. transformers' own report leaves out
    the tensors that a class is told to ignore."""
    layers = model.config.get_text_config().num_hidden_layers

    def digest(tensors: dict) -> tuple[int, float]:
        distinct = {t.data_ptr(): t for name, t in tensors.items() if is_text(name, layers)}.values()
        return sum(t.numel() for t in distinct), sum(float(t.double().square().sum()) for t in distinct)

    stored = {name: t for path in folder.glob("*.safetensors") for name, t in load_file(path).items()}
    masks = {name for name in stored if name.endswith(".attn.bias")}  # GPT-2's, which are not weights
    count, squares = digest({name: t for name, t in stored.items() if name not in masks})
    held_count, held_squares = digest(model.state_dict())
    assert held_count == count and math.isclose(held_squares, squares, rel_tol=1e-9), folder


def load(folder: Path, dtype: torch.dtype):
    config = json.loads((folder / "config.json").read_text())
    family = config["model_type"]
    translations = {
        "chatglm": as_glm,
        "xverse": as_qwen2_moe if "num_experts" in config else as_llama,
        "mimo_v2": as_mimo_v2_flash,
    }
    if translate := translations.get(family):
        config, weights = translate(config, load_file(folder / "model.safetensors"))
        with tempfile.TemporaryDirectory() as scratch:
            (Path(scratch) / "config.json").write_text(json.dumps(config))
            save_file(weights, Path(scratch) / "model.safetensors")
            return load(Path(scratch), dtype)
    options = {"attn_implementation": "eager"} if family == "gemma2" else {}  # the only one that caps scores
    sees = "text_config" in config
    auto = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    model, report = auto.from_pretrained(folder, dtype=dtype, output_loading_info=True, **options)
    strays = [*report["missing_keys"], *report["unexpected_keys"]]
    assert not any(is_text(name, model.config.get_text_config().num_hidden_layers) for name in strays), report
    if dtype == torch.float32:
        check_loaded(model, folder)
    return model
