"""Each family's tensors and config.json, as its published checkpoints have them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tools.models.recipes import BEGIN_ID, END_ID, Recipe

LOGIT_SPREAD = 2.0
BIAS_SPREAD = 0.3
GAIN_SPREAD = 0.2
ROUTER_SPREAD = 2.0

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "mixtral": "MixtralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "qwen3_moe": "Qwen3MoeForCausalLM",
    "phi": "PhiForCausalLM",
    "phi3": "Phi3ForCausalLM",
    "glm": "GlmForCausalLM",
    "glm4": "Glm4ForCausalLM",
    "xverse": "XverseForCausalLM",
    "gemma2": "Gemma2ForCausalLM",
    "gemma3_text": "Gemma3ForCausalLM",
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


def _linear(
    r: Recipe, name: str, outputs: int, inputs: int, gain: float = 1.0, bias: bool = False
) -> Iterator[Tensor]:
    shape = (inputs, outputs) if r.family == "gpt2" else (outputs, inputs)
    yield Tensor(f"{name}.weight", shape, gain / math.sqrt(inputs))
    if bias or r.biases or r.family in ("gpt2", "phi"):
        yield Tensor(f"{name}.bias", (outputs,), BIAS_SPREAD)


def _norm(r: Recipe, name: str, size: int = 0, mean: float = 1.0) -> Iterator[Tensor]:
    yield Tensor(f"{name}.weight", (size or r.hidden,), GAIN_SPREAD, mean - r.family.startswith("gemma"))
    if r.family in ("gpt2", "phi"):
        yield Tensor(f"{name}.bias", (r.hidden,), BIAS_SPREAD)


def _table(r: Recipe, name: str, rows: int) -> Tensor:
    return Tensor(f"{name}.weight", (rows, r.hidden), LOGIT_SPREAD / math.sqrt(r.hidden))


def _attention(r: Recipe, stem: str) -> Iterator[Tensor]:
    queries, keys, gain = r.heads * r.head_size, r.kv_heads * r.head_size, math.sqrt(r.score_spread)
    bias = r.family in ("qwen2", "glm", "glm4")
    if r.family == "phi3":
        yield from _linear(r, f"{stem}.qkv_proj", queries + 2 * keys, r.hidden, gain)
    else:
        yield from _linear(r, f"{stem}.q_proj", queries, r.hidden, gain, bias)
        yield from _linear(r, f"{stem}.k_proj", keys, r.hidden, gain, bias)
        yield from _linear(r, f"{stem}.v_proj", keys, r.hidden, bias=bias)
    yield from _linear(r, f"{stem}.{'dense' if r.family == 'phi' else 'o_proj'}", r.hidden, queries)
    if r.family in ("qwen3", "qwen3_moe", "gemma3_text"):
        yield from _norm(r, f"{stem}.q_norm", r.head_size, gain)
        yield from _norm(r, f"{stem}.k_norm", r.head_size, gain)


def _mlp(r: Recipe, stem: str, width: int) -> Iterator[Tensor]:
    *ups, down = {"phi": ["fc1", "fc2"], "mixtral": ["w1", "w3", "w2"]}.get(
        r.family, ["gate_proj", "up_proj", "down_proj"]
    )
    if r.family in ("phi3", "glm", "glm4"):
        yield from _linear(r, f"{stem}.gate_up_proj", 2 * width, r.hidden)
    else:
        for up in ups:
            yield from _linear(r, f"{stem}.{up}", width, r.hidden)
    yield from _linear(r, f"{stem}.{down}", r.hidden, width)


def _experts(r: Recipe, layer: str) -> Iterator[Tensor]:
    stem = f"{layer}.{'block_sparse_moe' if r.family == 'mixtral' else 'mlp'}"
    yield from _linear(
        r, f"{stem}.{'router' if r.family == 'xverse' else 'gate'}", r.experts, r.hidden, ROUTER_SPREAD
    )
    for expert in range(r.experts):
        yield from _mlp(r, f"{stem}.experts.{expert}", r.mlp_width)
    if r.shared_experts:
        yield from _mlp(r, f"{stem}.shared_experts", r.shared_experts * r.mlp_width)


def _later_norms(family: str) -> list[str]:
    if family.startswith("gemma"):
        return ["post_attention", "pre_feedforward", "post_feedforward"]
    return {"phi": [], "glm4": ["post_self_attn", "post_attention", "post_mlp"]}.get(
        family, ["post_attention"]
    )


def _llama_tensors(r: Recipe) -> Iterator[Tensor]:
    prefix = "model." if r.prefixed else ""
    yield _table(r, f"{prefix}embed_tokens", r.vocab)
    for layer in (f"{prefix}layers.{i}" for i in range(r.layers)):
        yield from _norm(r, f"{layer}.input_layernorm")
        yield from _attention(r, f"{layer}.self_attn")
        for norm in _later_norms(r.family):
            yield from _norm(r, f"{layer}.{norm}_layernorm")
        yield from _experts(r, layer) if r.experts else _mlp(r, f"{layer}.mlp", r.mlp_width)
    yield from _norm(r, f"{prefix}{'final_layernorm' if r.family == 'phi' else 'norm'}")
    if not r.tied:
        yield _table(r, "lm_head", r.vocab)
    if r.family == "phi":
        yield Tensor("lm_head.bias", (r.vocab,), BIAS_SPREAD)


def _chatglm_tensors(r: Recipe) -> Iterator[Tensor]:
    queries, keys = r.heads * r.head_size, r.kv_heads * r.head_size
    yield _table(r, "transformer.embedding.word_embeddings", r.vocab)
    yield Tensor("transformer.rotary_pos_emb.inv_freq", (r.head_size // 4,), 1.0)
    for layer in (f"transformer.encoder.layers.{i}" for i in range(r.layers)):
        yield from _norm(r, f"{layer}.input_layernorm")
        yield from _linear(
            r,
            f"{layer}.self_attention.query_key_value",
            queries + 2 * keys,
            r.hidden,
            math.sqrt(r.score_spread),
            bias=True,
        )
        yield from _linear(r, f"{layer}.self_attention.dense", r.hidden, queries)
        yield from _norm(r, f"{layer}.post_attention_layernorm")
        yield from _linear(r, f"{layer}.mlp.dense_h_to_4h", 2 * r.mlp_width, r.hidden)
        yield from _linear(r, f"{layer}.mlp.dense_4h_to_h", r.hidden, r.mlp_width)
    yield from _norm(r, "transformer.encoder.final_layernorm")
    yield _table(r, "transformer.output_layer", r.vocab)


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
    return list({"gpt2": _gpt2_tensors, "chatglm": _chatglm_tensors}.get(r.family, _llama_tensors)(r))


def _llama_config(r: Recipe) -> dict[str, object]:
    rope: dict[str, object] = {"rope_theta": r.rope_theta, "rope_scaling": r.rope_scaling}
    if r.new_spellings:
        scaling = r.rope_scaling or {"rope_type": "default"}
        rope = {"rope_parameters": {"rope_theta": r.rope_theta, **scaling}}
    return {
        "architectures": [ARCHITECTURES[r.family]],
        "num_hidden_layers": r.layers,
        "hidden_size": r.hidden,
        "num_attention_heads": r.heads,
        "num_key_value_heads": r.kv_heads,
        "head_dim": r.head_size,
        "intermediate_size": r.mlp_width,
        "max_position_embeddings": r.max_positions,
        "layer_norm_eps" if r.family == "phi" else "rms_norm_eps": 1e-5,
        "hidden_activation" if r.family.startswith("gemma") else "hidden_act": r.activation,
        **(
            {"attention_bias": r.biases, "mlp_bias": r.biases} if r.family == "llama" else {"pad_token_id": 0}
        ),
        "tie_word_embeddings": r.tied,
        **rope,
        **(_expert_keys(r) if r.experts else {}),
    }


def _expert_keys(r: Recipe) -> dict[str, object]:
    if r.family == "xverse":
        return {"num_experts": r.experts, "moe_top_k": r.experts_used, "num_shared_experts": r.shared_experts}
    if r.family == "mixtral":
        return {"num_local_experts": r.experts, "num_experts_per_tok": r.experts_used}
    return {
        "num_experts": r.experts,
        "num_experts_per_tok": r.experts_used,
        "moe_intermediate_size": r.mlp_width,
        "intermediate_size": 8 * r.mlp_width,
    }


def _chatglm_config(r: Recipe) -> dict[str, object]:
    return {
        "architectures": ["ChatGLMModel"],
        "num_layers": r.layers,
        "hidden_size": r.hidden,
        "num_attention_heads": r.heads,
        "multi_query_attention": True,
        "multi_query_group_num": r.kv_heads,
        "kv_channels": r.head_size,
        "ffn_hidden_size": r.mlp_width,
        "padded_vocab_size": r.vocab,
        "seq_length": r.max_positions,
        "layernorm_epsilon": 1e-5,
        "add_qkv_bias": True,
        "add_bias_linear": False,
        "rmsnorm": True,
        "tie_word_embeddings": False,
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
        **{"gpt2": _gpt2_config, "chatglm": _chatglm_config}.get(r.family, _llama_config)(r),
        "model_type": r.family,
        "vocab_size": r.vocab,
        "bos_token_id": BEGIN_ID,
        "eos_token_id": END_ID,
        "dtype" if r.new_spellings else "torch_dtype": r.dtype,
        **r.keys,
    }
