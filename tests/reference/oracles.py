"""Loads a checkpoint in transformers. ChatGLM and XVERSE are renamed for a class with the same maths."""

import json
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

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


def load(folder: Path, dtype: torch.dtype):
    config = json.loads((folder / "config.json").read_text())
    family = config["model_type"]
    if family in ("chatglm", "xverse"):
        translate = as_glm if family == "chatglm" else as_qwen2_moe if "num_experts" in config else as_llama
        config, weights = translate(config, load_file(folder / "model.safetensors"))
        with tempfile.TemporaryDirectory() as scratch:
            (Path(scratch) / "config.json").write_text(json.dumps(config))
            save_file(weights, Path(scratch) / "model.safetensors")
            return load(Path(scratch), dtype)
    options = {"attn_implementation": "eager"} if family == "gemma2" else {}  # the only one that caps scores
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True, **options
    )
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    return model
