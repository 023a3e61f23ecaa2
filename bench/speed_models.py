"""The generated GGUF files that cpu_speed.py measures. Most are a few layers of a published model's shape,
with a vocabulary that does not outweigh them."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np

from tools.models.gguf_families import Array
from tools.models.make_gguf import Type, make_gguf
from tools.models.make_model import make_model
from tools.models.recipes import PRESETS, Recipe

SMALL_VOCAB = 8192


def in_q4_k(values: Array) -> Array:
    """The `gguf` package cannot make this type. Here all groups of a block take the same steps, which is
    crude but keeps the model's activations and routes much as they were."""
    blocks, multiple = values.reshape(-1, 256), 63
    reach = np.abs(blocks).max(axis=1, keepdims=True) + 1e-12
    codes = np.rint((blocks / reach + 1) * 7.5).astype(np.uint8).reshape(-1, 4, 2, 32)
    bases = (np.hstack([reach / 7.5, reach]) / multiple).astype(np.float16).view(np.uint8)
    multiples = np.full((len(blocks), 12), 0xFF, np.uint8)
    nibbles = (codes[:, :, 0] | codes[:, :, 1] << 4).reshape(-1, 128)
    return np.hstack([bases, multiples, nibbles]).reshape(*values.shape[:-1], -1)


@dataclass(frozen=True)
class SpeedModel:
    name: str
    recipe: Recipe
    # The file has this many copies of the recipe's experts. Drawing them all would take many minutes.
    expert_copies: int = 1

    def _copy_experts(self, writer: gguf.GGUFWriter) -> None:
        """Each copy gets its own row of the router, so tokens spread over all of them."""
        tensors, random = writer.tensors[0], np.random.default_rng(self.recipe.seed)
        for name, info in list(tensors.items()):
            assert info.tensor is not None
            if name.endswith("_exps.weight"):
                data = np.tile(info.tensor, (self.expert_copies, 1, 1))
            elif name.endswith("ffn_gate_inp.weight"):
                data = random.permuted(np.tile(info.tensor, (self.expert_copies, 1)), axis=1)
            else:
                continue
            del tensors[name]
            writer.add_tensor(name, data, raw_dtype=info.dtype)
        writer.kv_data[0][f"{writer.arch}.expert_count"].value *= self.expert_copies

    def file(self, folder: Path, kind: str) -> Path:
        """Writes it unless it is there. Experts that the recipe has in MXFP4 stay so."""
        file, stored = folder / f"{self.name}-{kind}.gguf", getattr(Type, kind)
        if file.exists():
            return file

        def encode(_: str, values: Array) -> tuple[Array, Type]:
            return in_q4_k(values) if stored == Type.Q4_K else gguf.quantize(values, stored), stored

        amend = self._copy_experts if self.expert_copies > 1 else lambda _: None
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            made = make_model(self.recipe, Path(scratch))
            make_gguf(made, made / file.name, encode, amend=amend).rename(file)
        os.sync()  # or the writing would go on while we measure
        return file


LLAMA = SpeedModel("llama", replace(PRESETS["llama-3.2-1b"], tokenizer=True))
QWEN3_EXPERTS = SpeedModel(
    "qwen3-30b-a3b",
    Recipe(
        "qwen3_moe",
        layers=2,
        hidden=2048,
        heads=32,
        kv_heads=4,
        head_size=128,
        mlp_width=768,
        vocab=SMALL_VOCAB,
        max_positions=40960,
        experts=128,
        experts_used=8,
        keys={"norm_topk_prob": True},
    ),
)
# Three layers of the delta net and one of attention, as these models repeat them.
_QWEN3_5 = Recipe(
    "qwen3_5_text",
    layers=4,
    hidden=5120,
    heads=24,
    kv_heads=4,
    head_size=256,
    mlp_width=17408,
    vocab=SMALL_VOCAB,
    max_positions=262144,
    rope_theta=1e7,
    recurrent_heads=48,
    recurrent_groups=16,
    new_spellings=True,
    keys={"full_attention_interval": 4, "mtp_num_hidden_layers": 0},
)
QWEN3_5_DENSE = SpeedModel("qwen3.8-27b", _QWEN3_5)
QWEN3_5_EXPERTS = SpeedModel(
    "qwen3.6-35b-a3b",
    replace(
        _QWEN3_5,
        family="qwen3_5_moe_text",
        hidden=2048,
        heads=16,
        kv_heads=2,
        mlp_width=512,
        experts=8,
        experts_used=8,
        shared_experts=1,
        recurrent_heads=32,
    ),
    expert_copies=32,
)
GPT_OSS = SpeedModel(
    "gpt-oss-20b",
    replace(PRESETS["gpt-oss-120b"], layers=4, experts=32, vocab=SMALL_VOCAB, files=1, tokenizer=True),
)
