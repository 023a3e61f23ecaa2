"""A tensor is found under any of its names, and one that the model has no place for is refused unless it is
known to change nothing. tests/e2e/formats/test_spellings.py runs the forms that differ in more than names."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from inspector import inspect

from tools.models.make_model import make_model
from tools.models.recipes import PRESETS

SMALL = replace(PRESETS["tiny-llama-tied"], hidden=16, mlp_width=16, tokenizer=False, files=1)
EMBEDDING, HEAD, QUERY = "model.embed_tokens.weight", "lm_head.weight", "model.layers.1.self_attn.q_proj"
ONES = np.ones(16, np.float16)


class Checkpoint:
    def __init__(self, folder: Path, **changes) -> None:
        self.folder = make_model(replace(SMALL, **changes), folder)
        self.tensors = safetensors.numpy.load_file(folder / "model.safetensors")

    def inspect(self, tensors: dict, **config):
        safetensors.numpy.save_file(tensors, self.folder / "model.safetensors")
        path = self.folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | config))
        return inspect(self.folder)

    def contents(self, tensors: dict, **config) -> dict:
        """The bytes that the index gives each role of each layer."""
        found = self.inspect(tensors, **config).found["tensors"]
        data = (self.folder / "model.safetensors").read_bytes()
        return {t["place"]: data[t["offset"] :][: 2 * t["count"]] for t in found}


@pytest.fixture
def tied(tmp_path) -> Checkpoint:
    return Checkpoint(tmp_path)


@pytest.fixture
def untied(tmp_path) -> Checkpoint:
    return Checkpoint(tmp_path, tied=False)


RENAMINGS = {
    "base model": (r"^model\.", ""),
    "torch.compile": (r"^", "_orig_mod."),
    "compiled layers": (r"(layers\.\d+\.)", r"\1_orig_mod."),
    "DDP around torch.compile": (r"^", "module._orig_mod."),
    "FSDP and checkpointing": (
        r"^(model\.layers\.\d+\.)?",
        r"_fsdp_wrapped_module.\1_fsdp_wrapped_module._checkpoint_wrapped_module.",
    ),
    "Lightning": (r"^", "_forward_module.model."),
    "PEFT": (r"^(.*_proj)\.|^", lambda match: f"base_model.model.{match[1]}.base_layer." if match[1] else ""),
    "TRL": (r"^", "pretrained_model."),
    "multimodal, as published": (r"^", "language_model."),
    "multimodal, as in memory": (r"^model\.", "model.language_model."),
    "multimodal, half converted": (r"^model\.", "model.language_model.model."),
}


@pytest.mark.parametrize("saver", RENAMINGS)
def test_wrappers_change_no_tensors_place(untied, saver):
    renamed = {re.sub(*RENAMINGS[saver], name, count=1): values for name, values in untied.tensors.items()}
    assert renamed.keys() != untied.tensors.keys()
    assert untied.contents(renamed) == untied.contents(untied.tensors)


@pytest.mark.parametrize(
    "name",
    [
        "model.layers.0.self_attn.rotary_emb.inv_freq",
        "model.layers.0.self_attn.rotary_emb.cos_cached",
        "model.rotary_emb.inv_freq",
        "model.causal_mask",
        "model.layers.1.mlp._extra_state",
    ],
)
def test_buffers_are_passed_over_in_silence(tied, name):
    outcome = tied.inspect(tied.tensors | {name: ONES})
    assert (outcome.status, outcome.log) == (0, "")


@pytest.mark.parametrize(
    "name",
    [
        "v_head.summary.weight",
        "score.weight",
        "medusa_head.0.0.linear.weight",
        "model.mtp_layers.0.input_proj.weight",
        "vision_tower.vision_model.encoder.layers.0.self_attn.q_proj.weight",
        "model.multi_modal_projector.mm_input_projection_weight",
    ],
)
def test_modules_beside_the_language_model_are_passed_over(tied, name):
    assert name in tied.inspect(tied.tensors | {name: ONES}).log
    assert tied.contents(tied.tensors | {name: ONES}) == tied.contents(tied.tensors)


@pytest.mark.parametrize(
    "name",
    [
        f"{QUERY}.bias",
        f"{QUERY}.weight_g",
        "layers.1.self_attn.q_norm.weight",
        "model.layers.0.mlp.experts.0.up_proj.weight",
        "model.layers.999.input_layernorm.weight",
        "model.norm.bias",
        "model.embed_layernorm.weight",
        "lm_head.bias",
        "lm_head.dense.weight",
        "logit_scale",
    ],
)
def test_what_the_config_does_not_describe_is_refused(tied, name):
    tied.inspect(tied.tensors | {name: ONES}).assert_refused(name, "could change the output")


@pytest.mark.parametrize(
    "name", [f"base_model.model.{QUERY}.lora_A.default.weight", "lm_head.modules_to_save.default.weight"]
)
def test_an_adapter_among_the_weights_is_refused(tied, name):
    tied.inspect(tied.tensors | {name: ONES}).assert_refused(name, "merge_and_unload")


@pytest.mark.parametrize("file", ["adapter_model.safetensors", "adapter_model.bin"])
def test_an_adapter_beside_the_weights_is_refused(tied, file):
    (tied.folder / file).touch()
    inspect(tied.folder).assert_refused(file, "merge_and_unload")


def test_a_config_with_fewer_layers_is_refused(tied):
    tied.inspect(tied.tensors, num_hidden_layers=1).assert_refused(
        "model.layers.1.", 'has 2 layers, but "num_hidden_layers" is 1'
    )


def test_a_later_layer_may_be_a_draft_head(tmp_path):
    model = Checkpoint(tmp_path, layers=3)
    drafting = model.tensors | {"model.layers.2.eh_proj.weight": ONES, "model.layers.2.enorm.weight": ONES}
    assert len(model.contents(drafting, num_hidden_layers=2)) == 2 + 2 * 9
    model.inspect(drafting, num_hidden_layers=1).assert_refused("model.layers.1.", "has 2 layers")
    model.inspect(drafting, num_hidden_layers=3).assert_refused("model.layers.2.e", "could change")


def test_a_refusal_shows_a_name_that_the_file_has(tied):
    foreign = {f"trunk.{name}": values for name, values in tied.tensors.items()}
    tied.inspect(foreign).assert_refused(f"lacks tensor {EMBEDDING} (20 of 20", f"has trunk.{EMBEDDING}")
    compiled = {f"_orig_mod.{name}": values for name, values in tied.tensors.items()}
    misshapen = compiled | {f"_orig_mod.{QUERY}.weight": ONES}
    tied.inspect(misshapen).assert_refused(f"tensor _orig_mod.{QUERY}.weight has the shape [16]")
    del compiled[f"_orig_mod.{QUERY}.weight"]
    tied.inspect(compiled).assert_refused(f"lacks tensor {QUERY}.weight", "has _orig_mod.model.layers.1.")


def test_a_matrix_both_fused_and_apart_is_refused(tied):
    fused = {"model.layers.0.mlp.gate_up_proj.weight": np.ones((32, 16), np.float16)}
    tied.inspect(tied.tensors | fused).assert_refused("layers.0.mlp.gate_proj.weight", "fused and apart")


def test_a_stack_of_too_few_experts_is_refused(tmp_path):
    model = Checkpoint(tmp_path, family="qwen3_moe", experts=4, experts_used=2)
    stack = "model.layers.0.mlp.experts.down_proj"
    tensors = {name: values for name, values in model.tensors.items() if "down_proj" not in name}
    model.inspect(tensors | {stack: np.ones((3, 16, 16), np.float16)}).assert_refused(stack, "of 4 experts")


def test_a_tied_table_may_be_stored_as_the_head_or_twice(tied):
    expected = tied.contents(tied.tensors)
    twice = tied.tensors | {HEAD: tied.tensors[EMBEDDING].copy()}
    assert tied.contents(twice) == expected
    del twice[EMBEDDING]
    assert tied.contents(twice) == expected


def test_a_head_that_differs_in_its_last_value_is_not_tied(tmp_path):
    model = Checkpoint(tmp_path, vocab=70000)  # several pieces of the comparison
    head = model.tensors[EMBEDDING].copy()
    assert model.inspect(model.tensors | {HEAD: head}).found["model"]["tied_head"]
    head[-1, -1] += 1
    stored = model.tensors | {HEAD: head}
    assert model.contents(stored) == model.contents(stored, tie_word_embeddings=False)
