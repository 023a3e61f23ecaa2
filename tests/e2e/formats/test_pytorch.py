"""PyTorch's .bin files give what the same weights give as safetensors, and run nothing."""

import json
import os
import pickle
import random
import shutil
import zipfile

import numpy as np
import pytest
import reference
import torch_files
from harness import error_of, run
from twins import assert_same_on_cpu

from tools.models.make_gguf import read_weights

BIN = "pytorch_model.bin"
SAVED_BY_TORCH = reference.VALUES / "saved-by-torch.bin"


@pytest.fixture
def original(model):
    return model(reference.SMALLEST)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))


def test_a_file_that_pytorch_saved(original, folder):
    shutil.copy(SAVED_BY_TORCH, folder / BIN)
    assert_same_on_cpu(folder, original, "--tp", 2)
    assert "warning" not in run("verify", folder).stderr  # its tied head is the same storage


def test_zip64_shards_with_an_index_and_views(original, folder, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    weights = read_weights(original)
    homes = {name: f"pytorch_model-0000{i % 2 + 1}-of-00002.bin" for i, name in enumerate(weights)}
    for file in set(homes.values()):
        torch_files.save(
            folder / file, {name: weights[name] for name in homes if homes[name] == file}, first=3
        )
        assert b"PK\6\6" in (folder / file).read_bytes()
    (folder / f"{BIN}.index.json").write_text(json.dumps({"weight_map": homes}))
    assert_same_on_cpu(folder, original)


class Intruder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_that_names_anything_else_is_refused_and_not_run(folder, tmp_path, protocol):
    torch_files.save(folder / BIN, {}, pickled=pickle.dumps({"a": Intruder(tmp_path / "ran")}, protocol))
    assert f"{folder / BIN} names the Python object posix.mkdir" in error_of(run("verify", folder, status=2))
    assert not (tmp_path / "ran").exists()


def transposed(weights):
    name = "model.layers.0.mlp.up_proj.weight"
    return weights | {name: weights[name].T}


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (transposed, {}, "not contiguous"),
        (dict, {"compression": zipfile.ZIP_DEFLATED}, "compressed"),
        (dict, {"pickled": pickle.dumps({"epoch": 3}, 2)}, "not a dict of tensors"),
        (
            dict,
            {
                "pickled": b"\x80\x02}"
                + torch_files.text("a")
                + torch_files.tensor("0", np.ones(9, np.float32), 2**62)
                + b"s."
            },
            "passes the end",
        ),
    ],
)
def test_refusals(original, folder, change, options, words):
    torch_files.save(folder / BIN, change(read_weights(original)), **options)
    message = error_of(run("verify", folder, status=2))
    assert words in message
    assert BIN in message


def test_a_truncated_file(folder):
    (folder / BIN).write_bytes(SAVED_BY_TORCH.read_bytes()[:9000])
    message = error_of(run("verify", folder, status=2))
    assert BIN in message
    assert "truncated" in message


def test_no_damage_gives_anything_but_a_verdict(folder):
    rng, whole = random.Random(1), SAVED_BY_TORCH.read_bytes()
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[rng.randrange(-1200, 1500)] = rng.randrange(256)
        (folder / BIN).write_bytes(damaged)
        result = run("verify", folder, status=None)
        assert result.returncode == 0 or (result.returncode == 2 and BIN in error_of(result))
