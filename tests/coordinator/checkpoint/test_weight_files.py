"""Model folders: the tensors are found where they lie, and every kind of damage is named."""

import json
import os
import random
import shutil
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from inspector import BAD_INPUT, inspect

from tools.models.make_model import DTYPE_BYTES, make_model
from tools.models.recipes import PRESETS

SMALL = replace(PRESETS["tiny-llama-tied"], hidden=16, mlp_width=16, tokenizer=False)
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
SHARD = "model-00002-of-00003.safetensors"
NORM, EMBEDDING = "model.norm.weight", "model.embed_tokens.weight"


@pytest.fixture
def single(tmp_path) -> Path:
    return make_model(replace(SMALL, files=1), tmp_path / "a model")


@pytest.fixture
def indexed(tmp_path) -> Path:
    return make_model(SMALL, tmp_path / "a model")


def edit_tensors(path: Path, edit) -> None:
    tensors = safetensors.numpy.load(path.read_bytes())
    edit(tensors)
    path.write_bytes(safetensors.numpy.save(tensors))


def edit_header(path: Path, edit) -> None:
    data = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:end])
    edit(header)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data[end:])


def edit_json(path: Path, edit) -> None:
    value = json.loads(path.read_text())
    edit(value)
    path.write_text(json.dumps(value))


def stored_bytes(tensor: dict) -> bytes:
    with open(tensor["path"], "rb") as file:
        file.seek(tensor["offset"])
        return file.read(tensor["count"] * DTYPE_BYTES[tensor["dtype"]])


@pytest.mark.parametrize(
    "preset", ["tiny-llama-head-24", "tiny-llama-tied", "tiny-gpt2", "tiny-gpt2-indexed"]
)
def test_the_index_points_at_what_the_safetensors_library_reads(tmp_path, preset):
    folder = make_model(preset, tmp_path)
    files = [safetensors.deserialize(path.read_bytes()) for path in folder.glob("*.safetensors")]
    outcome = inspect(folder)
    tensors = outcome.found["tensors"]
    assert sorted(map(stored_bytes, tensors)) == sorted(bytes(t["data"]) for file in files for _, t in file)
    assert tensors == sorted(tensors, key=lambda t: (t["path"], t["offset"]))
    assert outcome.log == ""


def test_offsets_past_4_gib(single):
    """The file is sparse: a tensor that no model uses comes first, and is all holes."""
    path, hole = single / WEIGHTS, 5 << 30
    before = inspect(single).found["tensors"]
    expected = list(map(stored_bytes, before))

    def shift(header):
        del header["__metadata__"]
        for entry in header.values():
            entry["data_offsets"] = [offset + hole for offset in entry["data_offsets"]]
        header["vision_tower.hole"] = {"dtype": "U8", "shape": [hole], "data_offsets": [0, hole]}

    edit_header(path, shift)
    data = b"".join(expected)
    os.truncate(path, path.stat().st_size - len(data))
    with path.open("r+b") as file:
        file.seek(hole, os.SEEK_END)
        file.write(data)
    assert list(map(stored_bytes, inspect(single).found["tensors"])) == expected


def test_types_may_be_mixed(single):
    edit_tensors(single / WEIGHTS, lambda t: t.update({NORM: t[NORM].astype(np.float32)}))
    assert {t["dtype"] for t in inspect(single).found["tensors"]} == {"float16", "float32"}


@pytest.mark.parametrize("kept", [0, 7, 8, 100, -1000, -1])
def test_a_truncated_shard(indexed, kept):
    (indexed / SHARD).write_bytes((indexed / SHARD).read_bytes()[:kept])
    inspect(indexed).assert_refused(SHARD, "truncated", "again")


@pytest.mark.parametrize(
    ("put", "words"),
    [
        (lambda path: None, "is missing"),
        (lambda path: path.symlink_to("gone"), "link to a file that is missing"),
        (Path.mkdir, "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: path.write_text("<!DOCTYPE html><title>Sign in</title>"), "web page"),
        (lambda path: path.write_bytes(b"GGUF\3\0\0\0" + bytes(16)), "lacks tensor"),
        (lambda path: path.write_bytes(b"PK\3\4\0\0\10\10" + bytes(16)), "truncated"),
        (lambda path: path.write_bytes(bytes(4096)), "not a safetensors file"),
        (lambda path: path.write_bytes(b"\xff" * 4096), "not a safetensors file"),
        (lambda path: path.write_bytes(struct.pack("<Q", 4) + b'{"a"'), "not valid JSON"),
        (lambda path: path.write_bytes(struct.pack("<Q", 2) + b"{}"), "lacks tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_something_else_in_a_shards_place(indexed, put, words):
    (indexed / SHARD).unlink()
    put(indexed / SHARD)
    inspect(indexed).assert_refused(SHARD, words)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"shape": [4, 4]}, "shape [4, 4], but config.json implies [16]"),
        ({"shape": [-16]}, "no valid dtype, shape or offsets"),
        ({"dtype": None}, "no valid dtype, shape or offsets"),
        ({"data_offsets": [32, 0]}, "no valid dtype, shape or offsets"),
        ({"data_offsets": [2, 34]}, "overlaps"),
        ({"data_offsets": [2**63 - 33, 2**63 - 1]}, "gap"),
        ({"dtype": "F32"}, "has 32 bytes, but its shape needs 64"),
        ({"dtype": "I16"}, "stored as I16"),
    ],
)
def test_a_misshapen_tensor(single, fields, words):
    edit_header(single / WEIGHTS, lambda header: header[NORM].update(fields))
    inspect(single).assert_refused(WEIGHTS, NORM, words)


def test_bytes_after_the_last_tensor(single):
    with (single / WEIGHTS).open("ab") as file:
        file.write(b"again")
    inspect(single).assert_refused(WEIGHTS, "5 bytes follow")


def test_a_tensor_stored_twice(single):
    edit_tensors(single / WEIGHTS, lambda t: t.update({"norm.weight": t[NORM].copy()}))
    inspect(single).assert_refused("second copy", NORM)


def test_the_index_chooses_between_copies(indexed):
    edit_tensors(indexed / SHARD, lambda t: t.update({EMBEDDING: np.zeros(1, np.float16)}))
    (embedding,) = (t for t in inspect(indexed).found["tensors"] if t["embedding"])
    assert embedding["path"].endswith("model-00001-of-00003.safetensors")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"tie_word_embeddings": False}, "lacks tensor lm_head.weight"),
        ({"num_hidden_layers": 3}, "lacks tensor model.layers.2."),
        ({"vocab_size": 400}, "implies [400, 16]"),
    ],
)
def test_the_config_of_another_model(single, keys, words):
    edit_json(single / "config.json", lambda config: config.update(keys))
    inspect(single).assert_refused(words, "same model")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("../outside.safetensors", "outside its folder"),
        ("/outside", "outside its folder"),
        (7, "names no file"),
    ],
)
def test_an_index_names_only_files_in_its_folder(indexed, name, words):
    shutil.copy(indexed / SHARD, indexed.parent / "outside.safetensors")
    edit_json(indexed / INDEX, lambda index: index["weight_map"].update({NORM: name}))
    inspect(indexed).assert_refused(INDEX, words)


def test_an_index_without_a_map(indexed):
    edit_json(indexed / INDEX, dict.clear)
    inspect(indexed).assert_refused(INDEX, "weight_map")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("notes.txt", "has no model.safetensors, pytorch_model.bin or an index"),
        ("consolidated.00.pth", "Meta's own format"),
        ("adapter_model.safetensors", "merge it into its base model"),
        ("consolidated.safetensors", "Mistral's own format"),
        (SHARD, "and their index"),
        ("config.pbtxt", "that is Triton's"),
    ],
)
def test_a_folder_without_weights_says_what_it_has(single, name, words):
    (single / WEIGHTS).rename(single / name)
    inspect(single).assert_refused(words)
    assert inspect(single, "config").status == 0


def test_paths_that_are_no_model(single):
    inspect(single.parent).assert_refused("has no config.json")
    inspect(single / "typo").assert_refused("typo", "No such file", "Hugging Face name")
    inspect(single / WEIGHTS, "config").assert_refused("give the model's folder")
    inspect(single, revision="v2").assert_refused("--revision", "local path")
    inspect("").assert_refused("cannot open")
    inspect("/" + "long/" * 2000).assert_refused("cannot open", "too long")


def test_no_damage_to_a_header_leads_outside_the_file(single):
    rng = random.Random(1)
    path = single / WEIGHTS
    data = path.read_bytes()
    digits = [at for at in range(8 + struct.unpack_from("<Q", data)[0]) if at < 8 or chr(data[at]).isdigit()]
    for _ in range(200):
        damaged = bytearray(data)
        for at in rng.sample(digits, rng.randint(1, 2)):
            damaged[at] = rng.choice(b"0123456789-e.\0")
        path.write_bytes(damaged)
        outcome = inspect(single)
        if outcome.status != BAD_INPUT:
            assert all(t["offset"] + 2 * t["count"] <= len(data) for t in outcome.found["tensors"])
