"""Llama, the families that differ from it by a few names, ChatGLM and GPT-2."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tools.models.families import parts
from tools.models.families.parts import BIAS_SPREAD, ROUTER_SPREAD, Family, Keys, Tensor, embedding
from tools.models.recipes import Recipe

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "ministral3": "Ministral3ForCausalLM",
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


def _linear(
    recipe: Recipe, name: str, outputs: int, inputs: int, gain: float = 1.0, bias: bool = False
) -> Iterator[Tensor]:
    shape = (inputs, outputs) if recipe.family == "gpt2" else (outputs, inputs)
    yield Tensor(f"{name}.weight", shape, gain / math.sqrt(inputs))
    if bias or recipe.biases or recipe.family in ("gpt2", "phi"):
        yield Tensor(f"{name}.bias", (outputs,), BIAS_SPREAD)


def _norm(recipe: Recipe, name: str, size: int = 0, mean: float = 1.0) -> Iterator[Tensor]:
    stored_mean = mean - 1 if recipe.family.startswith("gemma") else mean  # Gemma adds 1 to its gains
    yield parts.norm(name, size or recipe.hidden, stored_mean)
    if recipe.family in ("gpt2", "phi"):
        yield Tensor(f"{name}.bias", (recipe.hidden,), BIAS_SPREAD)


def _attention(recipe: Recipe, stem: str) -> Iterator[Tensor]:
    queries, keys, gain = (
        recipe.heads * recipe.head_size,
        recipe.kv_heads * recipe.head_size,
        math.sqrt(recipe.score_spread),
    )
    bias = recipe.family in ("qwen2", "glm", "glm4")
    if recipe.family == "phi3":
        yield from _linear(recipe, f"{stem}.qkv_proj", queries + 2 * keys, recipe.hidden, gain)
    else:
        yield from _linear(recipe, f"{stem}.q_proj", queries, recipe.hidden, gain, bias)
        yield from _linear(recipe, f"{stem}.k_proj", keys, recipe.hidden, gain, bias)
        yield from _linear(recipe, f"{stem}.v_proj", keys, recipe.hidden, bias=bias)
    yield from _linear(
        recipe, f"{stem}.{'dense' if recipe.family == 'phi' else 'o_proj'}", recipe.hidden, queries
    )
    if recipe.family in ("qwen3", "qwen3_moe", "gemma3_text"):
        yield from _norm(recipe, f"{stem}.q_norm", recipe.head_size, gain)
        yield from _norm(recipe, f"{stem}.k_norm", recipe.head_size, gain)


def _mlp(recipe: Recipe, stem: str, width: int) -> Iterator[Tensor]:
    own_names = {"phi": ["fc1", "fc2"], "mixtral": ["w1", "w3", "w2"]}
    *ups, down = own_names.get(recipe.family, ["gate_proj", "up_proj", "down_proj"])
    if recipe.family in ("phi3", "glm", "glm4"):
        yield from _linear(recipe, f"{stem}.gate_up_proj", 2 * width, recipe.hidden)
    else:
        for up in ups:
            yield from _linear(recipe, f"{stem}.{up}", width, recipe.hidden)
    yield from _linear(recipe, f"{stem}.{down}", recipe.hidden, width)


def _experts(recipe: Recipe, layer: str) -> Iterator[Tensor]:
    stem = f"{layer}.{'block_sparse_moe' if recipe.family == 'mixtral' else 'mlp'}"
    yield from _linear(
        recipe,
        f"{stem}.{'router' if recipe.family == 'xverse' else 'gate'}",
        recipe.experts,
        recipe.hidden,
        ROUTER_SPREAD,
    )
    for expert in range(recipe.experts):
        yield from _mlp(recipe, f"{stem}.experts.{expert}", recipe.mlp_width)
    if recipe.shared_experts:
        yield from _mlp(recipe, f"{stem}.shared_experts", recipe.shared_experts * recipe.mlp_width)


def _later_norms(family: str) -> list[str]:
    """The names of a layer's norms after its first."""
    if family.startswith("gemma"):
        return ["post_attention", "pre_feedforward", "post_feedforward"]
    if family == "glm4":
        return ["post_self_attn", "post_attention", "post_mlp"]
    return [] if family == "phi" else ["post_attention"]


def _llama_tensors(recipe: Recipe, keys: Keys) -> Iterator[Tensor]:
    prefix = "model." if recipe.prefixed else ""
    yield embedding(recipe, f"{prefix}embed_tokens", recipe.vocab, recipe.embedding_gain)
    for number in range(recipe.layers):
        layer = f"{prefix}layers.{number}"
        yield from _norm(recipe, f"{layer}.input_layernorm")
        yield from _attention(recipe, f"{layer}.self_attn")
        for norm in _later_norms(recipe.family):
            yield from _norm(recipe, f"{layer}.{norm}_layernorm")
        if recipe.experts and not parts.is_dense(keys, number):
            yield from _experts(recipe, layer)
        else:
            yield from _mlp(
                recipe, f"{layer}.mlp", keys["intermediate_size"] if recipe.experts else recipe.mlp_width
            )
    yield from _norm(recipe, f"{prefix}{'final_layernorm' if recipe.family == 'phi' else 'norm'}")
    if not recipe.tied:
        yield embedding(recipe, "lm_head", recipe.vocab)
    if recipe.family == "phi":
        yield Tensor("lm_head.bias", (recipe.vocab,), BIAS_SPREAD)


def _chatglm_tensors(recipe: Recipe, _: Keys) -> Iterator[Tensor]:
    queries, keys = recipe.heads * recipe.head_size, recipe.kv_heads * recipe.head_size
    yield embedding(recipe, "transformer.embedding.word_embeddings", recipe.vocab, recipe.embedding_gain)
    yield Tensor("transformer.rotary_pos_emb.inv_freq", (recipe.head_size // 4,), 1.0)
    for layer in (f"transformer.encoder.layers.{i}" for i in range(recipe.layers)):
        yield from _norm(recipe, f"{layer}.input_layernorm")
        yield from _linear(
            recipe,
            f"{layer}.self_attention.query_key_value",
            queries + 2 * keys,
            recipe.hidden,
            math.sqrt(recipe.score_spread),
            bias=True,
        )
        yield from _linear(recipe, f"{layer}.self_attention.dense", recipe.hidden, queries)
        yield from _norm(recipe, f"{layer}.post_attention_layernorm")
        yield from _linear(recipe, f"{layer}.mlp.dense_h_to_4h", 2 * recipe.mlp_width, recipe.hidden)
        yield from _linear(recipe, f"{layer}.mlp.dense_4h_to_h", recipe.hidden, recipe.mlp_width)
    yield from _norm(recipe, "transformer.encoder.final_layernorm")
    yield embedding(recipe, "transformer.output_layer", recipe.vocab)


def _gpt2_tensors(recipe: Recipe, _: Keys) -> Iterator[Tensor]:
    prefix = "transformer." if recipe.prefixed else ""
    yield embedding(recipe, f"{prefix}wte", recipe.vocab, recipe.embedding_gain)
    yield embedding(recipe, f"{prefix}wpe", recipe.max_positions)
    for layer in (f"{prefix}h.{i}" for i in range(recipe.layers)):
        yield from _norm(recipe, f"{layer}.ln_1")
        yield from _linear(
            recipe, f"{layer}.attn.c_attn", 3 * recipe.hidden, recipe.hidden, math.sqrt(recipe.score_spread)
        )
        yield from _linear(recipe, f"{layer}.attn.c_proj", recipe.hidden, recipe.hidden)
        yield from _norm(recipe, f"{layer}.ln_2")
        yield from _linear(recipe, f"{layer}.mlp.c_fc", recipe.mlp_width, recipe.hidden)
        yield from _linear(recipe, f"{layer}.mlp.c_proj", recipe.hidden, recipe.mlp_width)
    yield from _norm(recipe, f"{prefix}ln_f")


def _llama_config(recipe: Recipe) -> Keys:
    return {
        **parts.size_keys(recipe),
        "layer_norm_eps" if recipe.family == "phi" else "rms_norm_eps": 1e-5,
        "hidden_activation" if recipe.family.startswith("gemma") else "hidden_act": recipe.activation,
        **(
            {"attention_bias": recipe.biases, "mlp_bias": recipe.biases}
            if recipe.family == "llama"
            else {"pad_token_id": 0}
        ),
        "tie_word_embeddings": recipe.tied,
        **parts.rope_keys(recipe),
        **(_expert_keys(recipe) if recipe.experts else {}),
    }


def _expert_keys(recipe: Recipe) -> Keys:
    if recipe.family == "xverse":
        return {
            "num_experts": recipe.experts,
            "moe_top_k": recipe.experts_used,
            "num_shared_experts": recipe.shared_experts,
        }
    if recipe.family == "mixtral":
        return {"num_local_experts": recipe.experts, "num_experts_per_tok": recipe.experts_used}
    return {
        "num_experts": recipe.experts,
        "num_experts_per_tok": recipe.experts_used,
        "moe_intermediate_size": recipe.mlp_width,
        "intermediate_size": 8 * recipe.mlp_width,
    }


def _chatglm_config(recipe: Recipe) -> Keys:
    return {
        "num_layers": recipe.layers,
        "hidden_size": recipe.hidden,
        "num_attention_heads": recipe.heads,
        "multi_query_attention": True,
        "multi_query_group_num": recipe.kv_heads,
        "kv_channels": recipe.head_size,
        "ffn_hidden_size": recipe.mlp_width,
        "padded_vocab_size": recipe.vocab,
        "seq_length": recipe.max_positions,
        "layernorm_epsilon": 1e-5,
        "add_qkv_bias": True,
        "add_bias_linear": False,
        "rmsnorm": True,
        "tie_word_embeddings": False,
    }


def _gpt2_config(recipe: Recipe) -> Keys:
    return {
        "n_layer": recipe.layers,
        "n_embd": recipe.hidden,
        "n_head": recipe.heads,
        "n_inner": None if recipe.mlp_width == 4 * recipe.hidden else recipe.mlp_width,
        "n_positions": recipe.max_positions,
        "layer_norm_epsilon": 1e-5,
        "activation_function": recipe.activation,
    }


FAMILIES = {
    **{
        name: Family(architecture, _llama_config, _llama_tensors)
        for name, architecture in ARCHITECTURES.items()
    },
    "chatglm": Family("ChatGLMModel", _chatglm_config, _chatglm_tensors),
    "gpt2": Family("GPT2LMHeadModel", _gpt2_config, _gpt2_tensors),
}
