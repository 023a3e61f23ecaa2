"""A model that transformers has saved again gives the bits that its published form gives."""

import json

import pytest
import reference
import safetensors.numpy
import saves
from harness import run_json

from tools.models.make_gguf import read_weights

PROMPT = ",".join(map(str, range(60)))


def logprobs(folder):
    flags = ("--dtype", "float32", "--tp", 2, "--max-model-len", 64, "--kv-tokens", 64, "--max-tokens", 1)
    answer = run_json("run", folder, "--prompt-token-ids", PROMPT, "--prompt-logprobs", 0, *flags)
    return [entry["logprob"] for entry in answer["prompt_logprobs"][1:]]


@pytest.mark.parametrize(("name", "way"), saves.CASES)
def test_a_save_gives_the_same_bits(model, tmp_path, name, way):
    source, recorded = model(saves.narrow(name), tokenizer=False), reference.load("saves")[f"{name} {way}"]
    tensors = saves.tensors_of(name, way, read_weights(source))
    assert saves.digest(tensors) == recorded["tensors"], "see tests/reference/make_save_values.py"
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(recorded["config"]))
    assert logprobs(tmp_path) == logprobs(source)
