"""Small GGUF files with keys present, absent and changed, on which llama.cpp's results are stored.

make_llama_cpp_values.py writes those results, and tests/e2e/formats/test_gguf_meaning.py compares ours.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import gguf
import numpy as np
from reference import VALUES

from tools.models.make_gguf import Type, make_gguf, to_type
from tools.models.make_model import byte_symbols
from tools.models.recipes import PRESETS, Recipe

LLAMA_CPP_VALUES = VALUES / "llama-cpp.json"
Kind = gguf.TokenType

PROMPT = random.Random(7).choices(range(320), k=48)
LENGTHS = [20, 34, 47]  # the logprobs of the likeliest tokens are stored after each of these
TOP = 3


@dataclass(frozen=True)
class Case:
    recipe: Recipe
    keys: dict[str, object] = field(default_factory=dict)
    without: tuple[str, ...] = ()  # tensors with these endings are left out
    more: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the shapes of further tensors
    rework: Callable[[gguf.GGUFWriter], None] | None = None  # changes the tensors in any other way
    # Where the manual says that we depart from llama.cpp, these make llama.cpp compute what we do.
    their_keys: dict[str, object] = field(default_factory=dict)
    their_flags: tuple[object, ...] = ()

    def write(self, folder: Path, path: Path, *, theirs: bool = False) -> Path:
        def change_tensors(writer):
            for name in [name for name in writer.tensors[0] if name.endswith(self.without)]:
                del writer.tensors[0][name]
            for name, shape in self.more.items():
                writer.add_tensor(name, np.ones(shape, np.float32))
            if self.rework:
                self.rework(writer)

        keys = self.keys | self.their_keys if theirs else self.keys
        return make_gguf(folder, path, to_type(Type.F32), keys=keys, amend=change_tensors)


def small(name: str, **changes) -> Recipe:
    shape = {"hidden": 64, "heads": 4, "kv_heads": 2, "head_size": 16, "mlp_width": 32}
    return replace(PRESETS[name], **shape | {"rope_scaling": None, "new_spellings": False} | changes)


LLAMA = small("tiny-llama", biases=False, rope_theta=500.0)
MIXTRAL = small("tiny-mixtral", experts=4, rope_theta=1e6)
QWEN2 = small("tiny-qwen2", keys={})
QWEN3 = small("tiny-qwen3", head_size=32, keys={})
QWEN3_MOE = small("tiny-qwen3-moe", experts=4, experts_used=2)
PHI2 = small("tiny-phi2", kv_heads=4, keys={"partial_rotary_factor": 0.5})
PHI3 = small("tiny-phi3-short", keys={})
FACTORS = {"type": "longrope", "short_factor": [1 + i / 4 for i in range(8)], "long_factor": [*range(1, 9)]}
PHI3_SHORT = replace(PHI3, rope_scaling=FACTORS, keys={"original_max_position_embeddings": 512})
PHI3_LONG = replace(PHI3_SHORT, keys={"original_max_position_embeddings": 16})
GLM4 = small("tiny-glm4")
GEMMA2 = small("tiny-gemma2", head_size=32)
GEMMA3 = small("tiny-gemma3", layers=6, head_size=32, keys={"sliding_window": 9})
DELTA_SIZES = {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
QWEN35 = small("tiny-qwen3.5", head_size=32, new_spellings=True, keys=DELTA_SIZES)
QWEN35_MOE = small("tiny-qwen3.5-moe", head_size=32, new_spellings=True, keys=DELTA_SIZES)
QWEN3_NEXT = small("tiny-qwen3-next", head_size=32, keys=DELTA_SIZES)
QWEN2_MOE = small("tiny-qwen2-moe", layers=2, keys={})
GPT_OSS = small("tiny-gpt-oss", layers=3)
GEMMA4 = small("tiny-gemma4")
GEMMA4_MOE = small("tiny-gemma4-moe")
GLM4_MOE = small("tiny-glm4.5")
MINIMAX = small("tiny-minimax-m2")
MAMBA_SIZES = {"mamba_head_dim": 16, "ssm_state_size": 32}
NEMOTRON = small("tiny-nemotron3", layers=4, keys=MAMBA_SIZES | {"moe_latent_size": 32})
NEMOTRON_DENSE = replace(NEMOTRON, keys=MAMBA_SIZES | {"hybrid_override_pattern": "M-*-"})
MIMO = small("tiny-mimo-v2-flash", head_size=192, kv_heads=1)
MINISTRAL = small("tiny-ministral3", new_spellings=True, rope_scaling=PRESETS["tiny-ministral3"].rope_scaling)
DEEP = {"hidden": 16, "heads": 2, "kv_heads": 1, "head_size": 16, "mlp_width": 16, "score_spread": 1.0}

YARN = {
    ".rope.scaling.type": "yarn",
    ".rope.scaling.factor": 4.0,
    ".rope.scaling.original_context_length": 256,
}
LINEAR = {".rope.scaling.type": "linear", ".rope.scaling.factor": 8.0}
NO_HEAD_SIZE = {".attention.key_length": None, ".attention.value_length": None}
QKV_BIASES = ("attn_q.bias", "attn_k.bias", "attn_v.bias")
# What Ollama's converter writes for the Gemma 3 models that see pictures, and what its engine then assumes.
OLLAMA_GEMMA3 = {
    ".attention.layer_norm_rms_epsilon": None,
    ".rope.freq_base": None,
    ".context_length": 131072,
    ".mm.tokens_per_image": 256,
    ".vision.block_count": 27,
    "tokenizer.ggml.add_padding_token": False,
    "tokenizer.ggml.add_unknown_token": False,
}
OLLAMA_ASSUMES = {".attention.layer_norm_rms_epsilon": 1e-6, ".rope.freq_base": 1e6, **LINEAR}
DRAFT_SHAPES = {"eh_proj": (64, 128), "enorm": (64,), "hnorm": (64,)}


def without_axes_of_one(writer: gguf.GGUFWriter) -> None:
    """ggml does not count the outermost axes of length 1."""
    for info in writer.tensors[0].values():
        info.shape = info.shape[1:] if len(info.shape) == 2 and info.shape[0] == 1 else info.shape


def with_gates_as_published(writer: gguf.GGUFWriter) -> None:
    """One tensor has q, k, v and the gate of one key head after another."""
    groups, tensors = QWEN3_NEXT.recurrent_groups, writer.tensors[0]
    keys = groups * DELTA_SIZES["linear_key_head_dim"]
    qkv, gate = (tensors.pop(f"blk.0.attn_{name}.weight").tensor for name in ("qkv", "gate"))
    parts = [part.reshape(groups, -1) for part in (*np.split(qkv, [keys, 2 * keys]), gate)]
    writer.add_tensor("blk.0.ssm_in.weight", np.concatenate(parts, axis=1).reshape(-1, QWEN3_NEXT.hidden))


MODELS = {
    "llama": Case(LLAMA),
    "llama with biases and rope_freqs": Case(replace(PRESETS["tiny-llama"], mlp_width=32)),
    "llama without its base": Case(LLAMA, {".rope.freq_base": None}),
    "llama without its head size or KV heads": Case(
        replace(LLAMA, kv_heads=4), NO_HEAD_SIZE | {".attention.head_count_kv": None}
    ),
    "llama with lists for its layers": Case(
        LLAMA,
        {
            ".attention.head_count": [4, 4],
            ".attention.head_count_kv": [2, 2],
            ".feed_forward_length": [32, 32],
        },
    ),
    "llama with an old converter's keys": Case(
        LLAMA,
        {".rope.scale_linear": 4.0, ".expert_count": 0, ".tensor_data_layout": "Meta AI original pth"},
    ),
    "llama with a factor of no type": Case(LLAMA, {".rope.scaling.factor": 2.0, ".rope.scale_linear": 4.0}),
    "llama with the scaling none": Case(LLAMA, LINEAR | {".rope.scaling.type": "none"}),
    "llama with the scaling longrope and no lists": Case(LLAMA, LINEAR | {".rope.scaling.type": "longrope"}),
    "llama with longrope": Case(
        replace(LLAMA, rope_scaling=FACTORS, keys=PHI3_LONG.keys), {".rope.scaling.type": "longrope"}
    ),
    "llama with attn_factor alone": Case(LLAMA, {".rope.scaling.attn_factor": 1.2}),
    "llama with a window": Case(LLAMA, {".attention.sliding_window": 9}),
    "mixtral without its base": Case(MIXTRAL, {".rope.freq_base": None, ".attention.sliding_window": 9}),
    "qwen2 of an old converter": Case(QWEN2, {".use_parallel_residual": True, ".pooling_type": 3}),
    "qwen2 without biases": Case(QWEN2, without=QKV_BIASES),
    "qwen2 with yarn": Case(QWEN2, YARN | {".rope.scaling.yarn_attn_factor": 1.0}),
    "qwen2 with yarn and attn_factor": Case(QWEN2, YARN | {".rope.scaling.attn_factor": 0.8}),
    "qwen2 with yarn's own magnitude stated": Case(QWEN2, YARN | {".rope.scaling.yarn_attn_factor": 1.13863}),
    "qwen2 with yarn and no original context": Case(
        QWEN2, YARN | {".rope.scaling.original_context_length": None}
    ),
    "qwen2 with yarn's betas": Case(
        QWEN2,
        YARN | {".rope.scaling.yarn_beta_fast": 8.0, ".rope.scaling.yarn_beta_slow": 4.0},
        their_flags=("--yarn-beta-fast", 8, "--yarn-beta-slow", 4),
    ),
    "qwen3": Case(QWEN3, {".rope.dimension_sections": [8, 4, 4, 0]}),
    "qwen3 without its head size": Case(replace(QWEN3, head_size=16), NO_HEAD_SIZE),
    "qwen3moe": Case(QWEN3_MOE, {".expert_shared_feed_forward_length": 0, ".expert_group_count": 1}),
    "qwen3moe without its experts' width": Case(
        QWEN3_MOE, {".expert_feed_forward_length": None, ".feed_forward_length": 64}
    ),
    "phi2": Case(PHI2),
    "phi2 without its rotary dimensions": Case(PHI2, {".rope.dimension_count": None}),
    "phi3 with a window": Case(PHI3, {".attention.sliding_window": 9}),
    "phi3 within its original context": Case(PHI3_SHORT),
    "phi3 beyond its original context": Case(PHI3_LONG),
    "phi3 without attn_factor": Case(PHI3_LONG, {".rope.scaling.attn_factor": None}),
    "glm4": Case(GLM4, {".rope.dimension_count": 8}),
    "glm4 without its rotary dimensions": Case(GLM4, {".rope.dimension_count": None}),
    "glm4 without biases": Case(GLM4, {".rope.dimension_count": 8}, without=QKV_BIASES),
    "glm4 with sections": Case(GLM4, {".rope.dimension_count": 8, ".rope.dimension_sections": [2, 1, 1, 0]}),
    "glm4 with empty sections": Case(GLM4, {".rope.dimension_count": 8, ".rope.dimension_sections": [0] * 4}),
    "glm4 with a draft head": Case(
        replace(GLM4, layers=3),
        {".nextn_predict_layers": 1},
        more={f"blk.2.nextn.{name}.weight": shape for name, shape in DRAFT_SHAPES.items()},
    ),
    "gemma2": Case(GEMMA2, {".attention.sliding_window": 9}),
    "gemma2 without its caps or window": Case(
        GEMMA2,
        dict.fromkeys((".attn_logit_softcapping", ".final_logit_softcapping", ".attention.sliding_window")),
    ),
    "gemma2 scaled": Case(GEMMA2, LINEAR | {".attention.sliding_window": 9}),
    "gemma2 with a base for its windows": Case(GEMMA2, {".rope.freq_base_swa": 100.0}),
    "gemma2 of 46 layers": Case(replace(GEMMA2, layers=46, **DEEP)),
    "gemma2 of 62 layers": Case(replace(GEMMA2, layers=62, **DEEP)),
    "gemma3": Case(GEMMA3, LINEAR),
    "gemma3 with yarn and a cap": Case(GEMMA3, YARN | {".final_logit_softcapping": 3.0}),
    "gemma3 without its base": Case(GEMMA3, {".rope.freq_base": None}),
    "gemma3 without a window": Case(GEMMA3, LINEAR | {".attention.sliding_window": None}),
    "gemma3 with a period and a base for its windows": Case(
        GEMMA3, {".attention.sliding_window_pattern": 2, ".rope.freq_base_swa": 100.0}
    ),
    "gemma3 with a flag for each layer": Case(
        GEMMA3,
        {".attention.sliding_window_pattern": [True, True, False] * 2},
        their_keys={".attention.sliding_window_pattern": 3},
    ),
    "gemma3 of 46 layers": Case(replace(GEMMA3, layers=46, **DEEP)),
    "gemma3 of 62 layers": Case(replace(GEMMA3, layers=62, **DEEP)),
    "gemma3 of Ollama's": Case(GEMMA3, OLLAMA_GEMMA3, their_keys=OLLAMA_ASSUMES),
    "gemma3 with Ollama's bases": Case(
        GEMMA3,
        {".rope.freq_base": None, ".rope.global.freq_base": 5000.0, ".rope.local.freq_base": 100.0},
        their_keys={".rope.freq_base": 5000.0, ".rope.freq_base_swa": 100.0},
    ),
    "gemma4": Case(GEMMA4),
    "gemma4 with experts": Case(GEMMA4_MOE),
    "gemma4 without its cap, its layers' scales or its windows' base": Case(
        GEMMA4, dict.fromkeys((".final_logit_softcapping", ".rope.freq_base_swa")), ("output_scale.weight",)
    ),
    "gemma4 with values of its own": Case(replace(GEMMA4, keys={"attention_k_eq_v": False})),
    "gemma4 scaled": Case(GEMMA4, LINEAR),
    "qwen2moe": Case(QWEN2_MOE),
    "qwen2moe without its experts' widths": Case(
        replace(QWEN2_MOE, shared_experts=3),
        dict.fromkeys((".expert_feed_forward_length", ".expert_shared_feed_forward_length")),
    ),
    "qwen3next": Case(QWEN3_NEXT),
    "qwen3next of the first converter": Case(QWEN3_NEXT, rework=with_gates_as_published),
    "qwen35": Case(QWEN35),
    "qwen35 without its period": Case(
        replace(QWEN35, layers=5, keys=DELTA_SIZES | {"full_attention_interval": 4}),
        {".full_attention_interval": None},
    ),
    "qwen35 with its layers listed": Case(
        QWEN35,
        {".attention.recurrent_layers": [True, False, True], ".full_attention_interval": 3},
        their_keys={".full_attention_interval": 2},
    ),
    "qwen35 with a draft head": Case(
        replace(QWEN35, layers=4),
        {".nextn_predict_layers": 1},
        more={f"blk.3.nextn.{name}.weight": shape for name, shape in DRAFT_SHAPES.items()},
    ),
    "qwen35 with yarn": Case(QWEN35, YARN),
    "qwen35moe": Case(QWEN35_MOE),
    "qwen35moe as llama-quantize writes it": Case(QWEN35_MOE, rework=without_axes_of_one),
    "gpt-oss": Case(GPT_OSS, YARN),
    "gpt-oss with a period": Case(GPT_OSS, {".attention.sliding_window_pattern": 3}),
    "glm4moe": Case(GLM4_MOE),
    "glm4moe of GLM-4.5-Air": Case(
        replace(GLM4_MOE, shared_experts=2, keys={"use_qk_norm": False}),
        {".rope.dimension_sections": [2, 1, 1, 0]},
    ),
    "glm4moe without its routing keys": Case(
        GLM4_MOE,
        {f".expert_{name}": None for name in ("weights_norm", "weights_scale", "gating_func", "group_count")}
        | {".expert_group_used_count": None},
    ),
    "minimax-m2": Case(MINIMAX),
    "nemotron_h": Case(NEMOTRON_DENSE),
    "nemotron_h_moe with latent experts": Case(NEMOTRON),
    "nemotron_h_moe as llama-quantize writes it": Case(
        replace(NEMOTRON, keys=MAMBA_SIZES), rework=without_axes_of_one
    ),
    "mimo2": Case(MIMO),
    "mimo2 fused": Case(replace(MIMO, family="mimo_v2", heads=8, kv_heads=2)),
    "mimo2 without its scale or its windows' base": Case(
        replace(MIMO, keys={"add_full_attention_sink_bias": True}),
        dict.fromkeys((".attention.value_scale", ".rope.freq_base_swa")),
    ),
    "mimo2 with yarn": Case(MIMO, YARN),
    "mistral3": Case(MINISTRAL),
    "mistral3 with half of yarn's magnitude": Case(MINISTRAL, {".rope.scaling.yarn_log_multiplier": 0.5}),
    "mistral3 without its own keys": Case(
        MINISTRAL, dict.fromkeys((".rope.scaling.yarn_log_multiplier", ".attention.temperature_scale"))
    ),
    "gpt2": Case(PRESETS["tiny-gpt2"]),
}

# The rest are vocabularies, each given as the tokenizer.* keys of a tiny model.

WORDS = (
    "It's I'LL camelCase HTTPServer 1234567 3.14 ٣٤٥½ a_b x+=`y`; </p>\n\n/ (né)… é ß Ωμέγα ქართ "
    "北京。，かな 한글 🙂  two\t\ttabs \r\n\r\n  $5|^5~5 #tag\u00a0\u00a0z \n"
)
WHOLE_WORD = "zq"  # a token that no merges lead to
PRE_TOKENIZER_TEXTS = [WORDS, WHOLE_WORD]
# fmt: off
PRE_TOKENIZERS = [
    None, "default", "falcon", "gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "a.x-4.0", "mellum",
    "trillion", "granite-docling", "exaone4", "smollm", "starcoder", "refact", "command-r", "codeshell",
    "exaone", "minerva-7b", "llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "pixtral",
    "midm-2.0", "lfm2", "dbrx", "smaug-bpe", "chatglm-bpe", "qwen2", "deepseek-r1-qwen", "stablelm2",
    "megrez", "kormo", "f2llmv2", "hunyuan", "solar-open", "grok-2", "bailingmoe", "bailingmoe2",
    "qwen35", "seed-coder", "tekken", "gpt-4o", "llama4", "kanana2", "minimax-m2", "poro-chat", "bloom",
    "gpt3-finnish", "viking", "deepseek-coder", "deepseek-llm", "deepseek-v3", "hunyuan-dense",
]
MARKERS = [
    "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_start|>", "<|im_end|>", "<|endoftext|>",
    "<|end|>", "<start_of_turn>", "<end_of_turn>", "<end_of_utterance>", "<eos>", "<EOT>", "_<EOT>",
    "[EOT]", "[EOS]", "<｜end▁of▁sentence｜>", "<turn|>", "<|user|>", "<|assistant|>", "<|fim_prefix|>",
    "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", "<think>",
]
HARMONY = ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|return|>", "<|call|>"]
# fmt: on
TEXTS = [
    "Hi there",
    " Hi  there\n",
    "<|user|>\n Hi<|end|>\n<|assistant|>\n",
    "<s> Hi</s> Hi<|endoftext|> Hi<unk> Hi",
    "Hi<think>Hi <think> Hi<|fim_prefix|>Hi<|im_end|>",
    "Hi   é🙂",
]
CHAT = [{"role": "user", "content": "Hi"}]
PHI3_TEMPLATE = (
    "{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content + '<|end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|assistant|>\n' }}{% endif %}"
)


def parts_of(text: str, longest: int) -> list[str]:
    """Every run of up to so many characters, the shorter first."""
    sizes = range(1, longest + 1)
    return list(dict.fromkeys(text[i : i + size] for size in sizes for i in range(len(text) - size + 1)))


def byte_level(text: str, extra: dict[str, Kind]) -> dict[str, object]:
    """Any word of up to ten characters in the text becomes one token, so the tokens show each split."""
    symbols = byte_symbols()

    def spelled(part: str) -> str:
        return "".join(symbols[byte] for byte in part.encode())

    parts = parts_of(text, 10)
    merges = [(s[:i], s[i]) for s in (spelled(p) for p in parts if len(p) == 1) for i in range(1, len(s))]
    merges += [(spelled(part[:i]), spelled(part[i:])) for part in parts for i in range(1, len(part))]
    tokens = dict.fromkeys([*symbols, *map("".join, merges)], Kind.NORMAL) | extra
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": list(tokens),
        "tokenizer.ggml.token_type": [int(kind) for kind in tokens.values()],
        "tokenizer.ggml.merges": list(dict.fromkeys(" ".join(merge) for merge in merges)),
    }


def pieces(extra: dict[str, Kind]) -> dict[str, object]:
    tokens = {"<unk>": Kind.UNKNOWN, "<s>": Kind.CONTROL, "</s>": Kind.CONTROL}
    tokens |= {f"<0x{byte:02X}>": Kind.BYTE for byte in range(256)}
    tokens |= dict.fromkeys(parts_of("▁Hi▁there", 6), Kind.NORMAL) | extra
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": list(tokens),
        "tokenizer.ggml.token_type": [int(kind) for kind in tokens.values()],
        "tokenizer.ggml.scores": [-float(i * 7 % 11) for i in range(len(tokens))],
    }


def characters(extra: dict[str, Kind]) -> dict[str, object]:
    """Gemma 4's kind: pieces that merge by a list, as byte-level ones do."""
    parts = [*parts_of("▁Hi▁▁there\n", 6), "\n\n"]
    merges = [f"{part[:i]} {part[i:]}" for part in parts for i in range(1, len(part))]
    keys = pieces(dict.fromkeys(parts, Kind.NORMAL) | extra)
    return keys | token_keys(model="gemma4", merges=merges, bos_token_id=1, add_space_prefix=False)


def markers(kind: Kind, *more: str) -> dict[str, Kind]:
    return dict.fromkeys([*MARKERS, *more], kind) | {"<think>": Kind.USER_DEFINED, "[PAD9]": Kind.UNUSED}


def token_keys(**keys: object) -> dict[str, object]:
    return {f"tokenizer.ggml.{name}": value for name, value in keys.items()}


def with_template(text: str) -> dict[str, object]:
    return {"tokenizer.chat_template": text}


PIECES = pieces(markers(Kind.CONTROL)) | with_template(PHI3_TEMPLATE)
BYTES = byte_level(" Hi  there", markers(Kind.CONTROL)) | with_template(PHI3_TEMPLATE)
LAST = len(BYTES["tokenizer.ggml.tokens"]) - 1
VOCABULARIES = {
    "pieces with no ids or flags": PIECES,
    "pieces of Phi-3": PIECES | {"general.name": "Phi-3 Mini"} | token_keys(add_bos_token=False),
    "pieces of Phi-3 with BOS": PIECES
    | {"general.name": "Phi3"}
    | with_template("{{ bos_token }}" + PHI3_TEMPLATE),
    "pieces with their flags": PIECES
    | token_keys(add_space_prefix=False, add_bos_token=False, remove_extra_whitespaces=True),
    "pieces with ids out of range": PIECES | token_keys(bos_token_id=2**32 - 1, eos_token_id=9999),
    "pieces that are user-defined": pieces(markers(Kind.USER_DEFINED, "▁▁", "   "))
    | with_template(PHI3_TEMPLATE),
    "pieces that end with EOS": PIECES | token_keys(add_eos_token=True),
    "bytes with no ids or flags": BYTES,
    "bytes of Llama 3": BYTES | token_keys(pre="llama-bpe", bos_token_id=LAST - 2, eos_token_id=LAST - 4),
    "bytes with their flags and ids": BYTES
    | token_keys(pre="tekken", add_bos_token=False, eos_token_id=LAST - 9, eot_token_id=40, eom_token_id=41)
    | token_keys(fim_pad_token_id=42, fim_rep_token_id=43, fim_sep_token_id=44, add_space_prefix=True),
    "bytes whose markers are normal tokens": byte_level(" Hi  there", markers(Kind.NORMAL, "</s>"))
    | with_template(PHI3_TEMPLATE),
    "bytes where <|end|> only ends a message": byte_level(
        " Hi  there", markers(Kind.USER_DEFINED, "<|return|>", "<|call|>")
    )
    | with_template(PHI3_TEMPLATE),
    "bytes of gpt-oss": byte_level(" Hi  there", markers(Kind.CONTROL, *HARMONY))
    | with_template(PHI3_TEMPLATE),
    "characters of Gemma 4": characters(markers(Kind.CONTROL, "<|tool_response>"))
    | with_template("{{ bos_token }}" + PHI3_TEMPLATE),
    "characters of Gemma 4's first files": characters(markers(Kind.CONTROL))
    | token_keys(add_bos_token=False, eos_token_id=2, pre="default")
    | with_template("{{ bos_token }}" + PHI3_TEMPLATE),
    "bytes without a template": BYTES | {"tokenizer.chat_template": None},
    "bytes with a template only for tools": BYTES
    | {"tokenizer.chat_template": None, "tokenizer.chat_template.tool_use": PHI3_TEMPLATE},
    "bytes that end with EOS": BYTES | token_keys(add_eos_token=True, eos_token_id=LAST - 2),
}


def tokens_to_try(keys: dict[str, object]) -> list[int]:
    """The tokens that may end an answer or be hidden in it: every marker, and a few ordinary tokens."""
    tokens = keys["tokenizer.ggml.tokens"]
    ordinary = [1, 2, 11, *range(40, 45)] if keys["tokenizer.ggml.model"] == "gpt2" else [0, 1, 2, 68]
    return [*ordinary, *range(tokens.index(MARKERS[0]), len(tokens))]


def pre_tokenizer_keys(name: str | None) -> dict[str, object]:
    return byte_level(WORDS, {WHOLE_WORD: Kind.NORMAL}) | token_keys(pre=name, bos_token_id=0)


def case_for_vocabulary(keys: dict[str, object]) -> Case:
    """The smallest model that can hold the vocabulary in these keys."""
    recipe = replace(
        LLAMA, layers=1, tokenizer=False, vocab=len(keys["tokenizer.ggml.tokens"]), tied=True, **DEEP
    )
    return Case(recipe, keys)
