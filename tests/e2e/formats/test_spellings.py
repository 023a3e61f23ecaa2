"""Matrices fused or apart, and experts stacked or one by one, give the bits that the published form gives."""

import re

import numpy as np
import pytest
from twins import assert_close_on_gpu, assert_same_on_cpu, save

from tools.models.gguf_families import stack_experts
from tools.models.make_gguf import Type, make_gguf, read_weights, to_type

RANKS = ("--tp", 3, "--staging", "128KiB")


def fuse(tensors: dict, parts: list[str], whole: str, axis: int = 0) -> dict:
    """Joins the tensors whose names differ only in one of `parts`."""
    out = dict(tensors)
    for name in [name for name in tensors if parts[0] in name]:
        pieces = [out.pop(name.replace(parts[0], part)) for part in parts]
        out[name.replace(parts[0], whole)] = np.concatenate(pieces, axis)
    assert out.keys() != tensors.keys()
    return out


def part(tensors: dict, whole: str, shares: dict[str, int]) -> dict:
    """Cuts each fused tensor in the ratio of `shares`."""
    out = dict(tensors)
    for name in [name for name in tensors if whole in name]:
        ends = np.cumsum([*shares.values()]) * len(tensors[name]) // sum(shares.values())
        for own, piece in zip(shares, np.split(out.pop(name), ends[:-1]), strict=True):
            out[name.replace(whole, own)] = piece
    assert out.keys() != tensors.keys()
    return out


def all_fused(tensors: dict) -> dict:
    tensors = fuse(tensors, ["q_proj", "k_proj", "v_proj"], "qkv_proj")
    return fuse(tensors, ["gate_proj", "up_proj"], "gate_up_proj")


def all_apart(tensors: dict) -> dict:
    tensors = part(tensors, "qkv_proj", {"q_proj": 1, "k_proj": 1, "v_proj": 1})
    return part(tensors, "gate_up_proj", {"gate_proj": 1, "up_proj": 1})


def as_in_memory(tensors: dict) -> dict:
    """What transformers 5 saves with save_original_format=False."""
    for old, new in {
        "block_sparse_moe": "mlp",
        "w1": "gate_proj",
        "w3": "up_proj",
        "w2": "down_proj",
    }.items():
        tensors = {name.replace(old, new): values for name, values in tensors.items()}
    stacks = stack_experts(fuse(tensors, ["gate_proj", "up_proj"], "gate_up_proj"))
    return {re.sub(r"(experts\.\w+)\.weight", r"\1", name): values for name, values in stacks.items()}


def as_in_mlx(tensors: dict) -> dict:
    for old, new in {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}.items():
        tensors = {name.replace(old, new): values for name, values in tensors.items()}
    return {name.replace("experts", "switch_mlp"): values for name, values in stack_experts(tensors).items()}


@pytest.mark.parametrize(
    ("name", "respell"),
    [
        ("tiny-llama-head-24", all_fused),
        ("tiny-xverse-moe", all_fused),
        ("tiny-phi3-short", all_apart),
        ("tiny-mixtral", as_in_memory),
        ("tiny-qwen3-moe", as_in_memory),
        ("tiny-mixtral", as_in_mlx),
    ],
)
def test_safetensors(model, tmp_path, name, respell):
    folder = save(model(name), tmp_path / "model", respell(read_weights(model(name))))
    assert_same_on_cpu(folder, model(name), *RANKS)


def test_stacked_experts_can_be_quantised_while_loading(model, tmp_path):
    source = model("tiny-mixtral")
    folder = save(source, tmp_path / "model", as_in_memory(read_weights(source)))
    assert_same_on_cpu(folder, source, *RANKS, "--quantize", "int4")


def test_stacked_experts_in_fp8(model, tmp_path):
    source, random = model("tiny-mixtral"), np.random.default_rng(1)
    tensors = read_weights(source)
    for name in [name for name in tensors if ".experts." in name]:
        rows, columns = tensors[name].shape
        tensors[name] = random.integers(0x60, size=(rows, columns), dtype=np.uint8)
        tensors[name][:, ::2] |= 0x80
        tensors[f"{name}_scale_inv"] = random.random((rows // 16, columns // 16), np.float32) / 32
    scheme = {"quant_method": "fp8", "weight_block_size": [16, 16]}
    apart = save(source, tmp_path / "apart", tensors, quantization_config=scheme)
    assert_same_on_cpu(save(apart, tmp_path / "stacked", as_in_memory(tensors)), apart, *RANKS)


@pytest.mark.slow
def test_stacked_experts_on_the_emulated_gpu(model, tmp_path):
    source = model("tiny-mixtral")
    assert_close_on_gpu(
        save(source, tmp_path / "model", as_in_memory(read_weights(source))), source, "--tp", 2
    )


def test_a_stored_head_that_differs_from_the_embedding_is_used(model, tmp_path):
    source = model("tiny-llama")
    assert_same_on_cpu(
        save(source, tmp_path / "model", read_weights(source), tie_word_embeddings=True), source
    )


def gguf_fused(tensors: dict) -> dict:
    return fuse(gguf_fused_qkv(tensors), ["ffn_gate.", "ffn_up."], "ffn_up.")


def gguf_fused_qkv(tensors: dict) -> dict:
    return fuse(tensors, ["attn_q.", "attn_k.", "attn_v."], "attn_qkv.")


def gguf_apart(tensors: dict) -> dict:
    tensors = part(tensors, "attn_qkv.", {"attn_q.": 1, "attn_k.": 1, "attn_v.": 1})
    return part(tensors, "ffn_up.", {"ffn_gate.": 1, "ffn_up.": 1})


def gguf_fused_experts(tensors: dict) -> dict:
    return fuse(tensors, ["ffn_gate_exps", "ffn_up_exps"], "ffn_gate_up_exps", axis=1)


def gguf_experts_one_by_one(tensors: dict) -> dict:
    out = {name: values for name, values in tensors.items() if "_exps" not in name}
    for name in sorted(tensors.keys() - out.keys()):
        out |= {name.replace("_exps", f".{i}"): values for i, values in enumerate(tensors[name])}
    return out


def gguf_of_ollama(tensors: dict) -> dict:
    return tensors | {
        "v.patch_embedding.weight": np.ones((8, 3, 2, 2), np.float32),
        "v.blk.0.attn_q.weight": np.ones((8, 8), np.float32),
        "mm.mm_input_projection.weight": np.ones((8, 8), np.float32),
    }


def convert(folder, path, respell):
    def amend(writer):
        stored = {name: info.tensor for name, info in writer.tensors[0].items()}
        writer.tensors[0].clear()
        for name, values in respell(stored).items():
            writer.add_tensor(name, values)

    return make_gguf(folder, path, to_type(Type.F32), amend=amend)


@pytest.mark.parametrize(
    ("name", "respell"),
    [
        ("tiny-llama-12-heads", gguf_fused),
        ("tiny-llama-head-24", gguf_fused),
        ("tiny-phi2", gguf_fused_qkv),
        ("tiny-phi3-short", gguf_apart),
        ("tiny-mixtral", gguf_fused_experts),
        ("tiny-mixtral", gguf_experts_one_by_one),
        ("tiny-gemma3", gguf_of_ollama),
    ],
)
def test_gguf(model, tmp_path, name, respell):
    usual = convert(model(name), tmp_path / "usual.gguf", dict)
    assert_same_on_cpu(convert(model(name), tmp_path / "other.gguf", respell), usual, *RANKS)
