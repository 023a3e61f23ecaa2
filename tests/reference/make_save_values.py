#!/usr/bin/env python3
"""Writes values/saves.json: what transformers' save_pretrained makes of each family. See saves.py."""

import dataclasses
import json
import tempfile
from pathlib import Path

import tools_path

import safetensors.numpy
import torch
import transformers
from oracles import load, quieten
from reference import write_lines
from saves import CASES, NOT_TEXT, digest, narrow

from tools.models.make_model import make_model

ALWAYS_SAVED = {"architectures", "model_type", "dtype", "head_dim", "per_layer_config"}


def drop_unknown_keys(path: Path, text_class: type) -> None:
    known = ALWAYS_SAVED | {field.name for field in dataclasses.fields(text_class)}
    config = json.loads(path.read_text())
    text = config.get("text_config", config)
    for key in set(text) - known:
        del text[key]
    path.write_text(json.dumps(config))


def text_model(name: str, folder: Path):
    if name.startswith("tiny-qwen3.5"):  # the only text classes that read the multimodal files
        return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return load(make_model(dataclasses.replace(narrow(name), multimodal=False), folder), torch.float32)


def save(name: str, way: str, scratch: Path) -> dict:
    source, saved = make_model(narrow(name), scratch / "source"), scratch / "saved"
    model = load(source, torch.float32)
    (text_model(name, source) if way == "text" else model).save_pretrained(
        saved, save_original_format=way != "native"
    )
    if way == "native":
        drop_unknown_keys(saved / "config.json", type(model.config.get_text_config()))
    tokens = torch.arange(60)[None]
    assert torch.equal(load(saved, torch.float32)(tokens).logits, model(tokens).logits), (name, way)
    tensors = safetensors.numpy.load_file(saved / "model.safetensors")
    config = json.loads((saved / "config.json").read_text())
    if "vision_config" in config:
        config["vision_config"] = {}  # it is long, and nothing reads it
    return {"tensors": digest({k: v for k, v in tensors.items() if not NOT_TEXT.match(k)}), "config": config}


def main() -> None:
    quieten()
    values = {}
    for name, way in CASES:
        with torch.inference_mode(), tempfile.TemporaryDirectory() as scratch:
            values[f"{name} {way}"] = save(name, way, Path(scratch))
    write_lines("saves", values)


if __name__ == "__main__":
    main()
