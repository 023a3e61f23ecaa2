"""The shapes of generated models. Those called tiny-* have reference values in tests/reference."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

Dtype = Literal["bfloat16", "float16", "float32"]

# Ids 0 to 255 are the bytes; then come the special tokens, then the merges.
BEGIN, TURN, END = SPECIAL_TOKENS = ("<|begin|>", "<|turn|>", "<|end|>")
BEGIN_ID, END_ID = 256, 258
MERGES = [(left, right) for left in " thnsrld" for right in "aeiouyth"]
TOKENIZER_VOCAB = 256 + len(SPECIAL_TOKENS) + len(MERGES)


@dataclass(frozen=True)
class Recipe:
    """A model's shape, and how its files are written."""

    family: str  # the text model's model_type in config.json
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int  # with experts, the width of one
    vocab: int = TOKENIZER_VOCAB
    max_positions: int = 2048
    tied: bool = False  # GPT-2 always is
    biases: bool = False  # GPT-2 always has them
    activation: str = "silu"
    rope_theta: float = 10000.0
    rope_scaling: dict[str, object] | None = None
    experts: int = 0
    experts_used: int = 0
    shared_experts: int = 0  # their width together, in that of one expert
    dense_width: int = 96  # that of the dense MLPs, in a model that also has experts
    recurrent_heads: int = 0  # the delta net's value heads, or Mamba's heads
    recurrent_groups: int = 0  # its key heads, or Mamba's groups
    keys: dict[str, object] = field(default_factory=dict)  # further keys for config.json
    score_spread: float = 2.5  # the standard deviation of attention scores
    embedding_gain: float = 1.0  # multiplies the input embedding, which a tied head shares
    dtype: Dtype = "bfloat16"
    files: int = 1  # several files come with an index
    prefixed: bool = True  # names start with "model." or "transformer."
    multimodal: bool = False  # the text model is nested beside a vision tower
    new_spellings: bool = False  # config.json as transformers 5 writes it
    tokenizer: bool = True
    spells_every_token: bool = False  # ids past the tokenizer's own decode to words, and not to nothing
    sparse: bool = False  # the weights are holes, which read as zeros and take no disk
    seed: int = 1


def llama3_scaling(factor: float, original_positions: int) -> dict[str, object]:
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
_GEMMA = replace(_SMALL, activation="gelu_pytorch_tanh", tied=True, heads=2, kv_heads=1, head_size=256)
_LONGROPE: dict[str, object] = {
    "type": "longrope",
    "short_factor": [1.1 + i / 24 for i in range(48)],
    "long_factor": [1.0 + i for i in range(48)],
}
_PHI3 = replace(_SMALL, family="phi3", hidden=192, heads=2, head_size=96, rope_scaling=_LONGROPE)
_WINDOWED_LAYERS: dict[str, object] = {
    "use_sliding_window": True,
    "sliding_window": 20,
    "max_window_layers": 1,
}
_YARN: dict[str, object] = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
_ROUTED = replace(_SMALL, mlp_width=64, experts=8, experts_used=3)
_QWEN3_5 = replace(
    _SMALL,
    family="qwen3_5_text",
    layers=3,
    head_size=256,
    rope_theta=1e7,
    recurrent_heads=6,
    recurrent_groups=2,
    multimodal=True,
    new_spellings=True,
)
_QWEN3_5_MOE = replace(
    _QWEN3_5,
    family="qwen3_5_moe_text",
    layers=2,
    kv_heads=1,
    recurrent_groups=3,
    mlp_width=32,
    experts=8,
    experts_used=3,
    shared_experts=2,
)
_GEMMA4 = replace(_GEMMA, family="gemma4_text", heads=4, kv_heads=2, multimodal=True, new_spellings=True)
_NEMOTRON = replace(
    _ROUTED, family="nemotron_h", head_size=128, activation="relu2", shared_experts=2, recurrent_heads=6
)
_MIMO = replace(_ROUTED, family="mimo_v2_flash", layers=3, kv_heads=1, head_size=192, rope_theta=5e6)
_GPT_OSS_MXFP4 = {
    "quant_method": "mxfp4",
    "modules_to_not_convert": [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ],
}
_MISTRAL3 = replace(_SMALL, family="mistral", head_size=128, multimodal=True)


def gpt_oss_scaling(factor: float, original_positions: int) -> dict[str, object]:
    return _YARN | {
        "factor": factor,
        "original_max_position_embeddings": original_positions,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "truncate": False,
    }


# These have the families' real head sizes. The reference prompts, of 77 tokens, outgrow the small windows.
FAMILY_PRESETS: dict[str, Recipe] = {
    "tiny-mistral": replace(_SMALL, family="mistral", head_size=128, keys={"sliding_window": 24}),
    "tiny-mixtral": replace(_SMALL, family="mixtral", head_size=128, mlp_width=80, experts=8, experts_used=2),
    "tiny-qwen2": replace(
        _SMALL,
        family="qwen2",
        heads=7,
        kv_heads=1,
        head_size=64,
        tied=True,
        rope_scaling=_YARN,
        keys=_WINDOWED_LAYERS,
    ),
    "tiny-qwen3": replace(
        _SMALL, family="qwen3", head_size=128, new_spellings=True, keys={"sliding_window": 20}
    ),
    "tiny-qwen3-moe": replace(
        _SMALL,
        family="qwen3_moe",
        head_size=128,
        mlp_width=24,
        experts=36,
        experts_used=8,
        keys={"norm_topk_prob": False},
    ),
    "tiny-phi2": replace(
        _SMALL,
        family="phi",
        hidden=160,
        heads=2,
        head_size=80,
        activation="gelu_new",
        dtype="float16",
        keys={"partial_rotary_factor": 0.4},
    ),
    # The first of these passes its original context during the answer, and the second during the prompt.
    "tiny-phi3-short": replace(_PHI3, keys={"original_max_position_embeddings": 82, "sliding_window": 47}),
    "tiny-phi3-long": replace(_PHI3, keys={"original_max_position_embeddings": 76, "sliding_window": 262144}),
    "tiny-chatglm": replace(_SMALL, family="chatglm", head_size=128, dtype="float16"),
    "tiny-glm": replace(_SMALL, family="glm", head_size=128),
    "tiny-glm4": replace(_SMALL, family="glm4", head_size=128),
    "tiny-xverse": replace(_SMALL, family="xverse", hidden=160, heads=2, head_size=80),
    "tiny-xverse-moe": replace(
        _SMALL,
        family="xverse",
        hidden=160,
        heads=2,
        head_size=80,
        mlp_width=40,
        experts=12,
        experts_used=6,
        shared_experts=2,
    ),
    "tiny-gemma2": replace(
        _GEMMA,
        family="gemma2",
        keys={
            "sliding_window": 32,
            "query_pre_attn_scalar": 144,
            "attn_logit_softcapping": 5.0,
            "final_logit_softcapping": 12.0,
        },
    ),
    "tiny-gemma3": replace(
        _GEMMA,
        family="gemma3_text",
        layers=3,
        rope_theta=1e6,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
        keys={"sliding_window": 17, "sliding_window_pattern": 3, "rope_local_base_freq": 100.0},
    ),
    "tiny-gemma4": replace(_GEMMA4, layers=3, score_spread=1.8),
    "tiny-gemma4-moe": replace(_GEMMA4, kv_heads=4, mlp_width=32, experts=8, experts_used=3),
    "tiny-qwen2-moe": replace(
        _ROUTED, family="qwen2_moe", layers=3, head_size=128, shared_experts=2, keys={"mlp_only_layers": [1]}
    ),
    "tiny-qwen3-next": replace(
        _QWEN3_5_MOE, family="qwen3_next", multimodal=False, new_spellings=False, seed=2
    ),
    "tiny-qwen3.5": _QWEN3_5,
    "tiny-qwen3.5-moe": _QWEN3_5_MOE,
    "tiny-gpt-oss": replace(
        _ROUTED,
        family="gpt_oss",
        heads=8,
        head_size=64,
        mlp_width=96,
        rope_theta=150000,
        rope_scaling=gpt_oss_scaling(4.0, 512),
    ),
    "tiny-glm4.5": replace(
        _ROUTED,
        family="glm4_moe",
        layers=3,
        heads=6,
        head_size=128,
        mlp_width=32,
        experts=12,
        shared_experts=1,
        rope_theta=1e6,
        keys={"n_group": 3, "topk_group": 2},
    ),
    "tiny-minimax-m2": replace(_ROUTED, family="minimax_m2", heads=6, head_size=128, rope_theta=5e6),
    "tiny-nemotron3": replace(_NEMOTRON, layers=6, recurrent_groups=3, keys={"moe_latent_size": 32}),
    "tiny-nemotron3-nano": replace(_NEMOTRON, layers=4, recurrent_groups=2, seed=2),
    "tiny-mimo-v2": replace(_MIMO, family="mimo_v2", layers=2, heads=8, kv_heads=2, rope_theta=1e7),
    "tiny-mimo-v2-flash": _MIMO,
    "tiny-mistral3": replace(_MISTRAL3, rope_theta=1e9, keys={"sliding_window": None}),
    "tiny-ministral3": replace(
        _MISTRAL3,
        family="ministral3",
        tied=True,
        new_spellings=True,
        rope_theta=1e6,
        rope_scaling=_YARN
        | {
            "type": "yarn",
            "factor": 64.0,
            "original_max_position_embeddings": 32,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "llama_4_scaling_beta": 0.25,
        },
        keys={"sliding_window": None},
    ),
}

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
    **FAMILY_PRESETS,
    "xverse-moe-a36b": replace(
        _LARGE,
        family="xverse",
        layers=50,
        hidden=6144,
        heads=48,
        kv_heads=16,
        head_size=128,
        mlp_width=4096,
        vocab=100534,
        max_positions=8192,
        experts=64,
        experts_used=6,
        shared_experts=2,
        files=51,
    ),
    # Random attention gives all rows much the same output, which would send them to the same few experts. So
    # the embeddings outweigh it, and the load is as even as that of a router which was trained to balance it.
    "qwen3-30b-a3b": replace(
        _LARGE,
        family="qwen3_moe",
        layers=48,
        hidden=2048,
        kv_heads=4,
        head_size=128,
        mlp_width=768,
        vocab=151936,
        max_positions=40960,
        rope_theta=1e6,
        experts=128,
        experts_used=8,
        embedding_gain=200.0,
        files=16,
        keys={"norm_topk_prob": True},
    ),
    "gpt-oss-120b": replace(
        _LARGE,
        family="gpt_oss",
        layers=36,
        hidden=2880,
        heads=64,
        head_size=64,
        mlp_width=2880,
        vocab=201088,
        rope_theta=150000,
        rope_scaling=gpt_oss_scaling(32.0, 4096),
        experts=128,
        experts_used=4,
        embedding_gain=200.0,
        files=15,
        keys={"sliding_window": 128, "quantization_config": _GPT_OSS_MXFP4},
    ),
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
