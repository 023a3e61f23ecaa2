#!/usr/bin/env python3
"""Measures how much of the speed of free streams constrained ones keep, with a schema and with tools.

    .tools/venv/bin/python bench/constrained.py [--tokenizer FOLDER] [--layers N] [-- SERVE FLAGS]

The model has generated weights of Llama-3.2-1B's shape. The time for a mask depends on the vocabulary, so
name a published tokenizer of about 128,000 tokens if you have one. Fewer layers leave less time to hide it.
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import tools_path

from tools.gpu_check import constrained_load
from tools.gpu_check.programs import Failed
from tools.gpu_check.targets import CONSTRAINED
from tools.models.make_model import make_model
from tools.models.recipes import PRESETS, Recipe

from measured_server import MeasuredServer

MODEL = replace(PRESETS["llama-3.2-1b"], tokenizer=True, spells_every_token=True)


def make_model_with(tokenizer: Path | None, layers: int, folder: Path) -> Recipe:
    recipe = replace(MODEL, layers=layers)
    if not tokenizer:
        make_model(recipe, folder)
        return recipe
    spec = json.loads((tokenizer / "tokenizer.json").read_text())
    vocab = max(len(spec["model"]["vocab"]), *(token["id"] + 1 for token in spec["added_tokens"]), 0)
    recipe = replace(recipe, vocab=vocab, spells_every_token=False)
    make_model(recipe, folder)
    shutil.copyfile(tokenizer / "tokenizer.json", folder / "tokenizer.json")
    (folder / "tokenizer_config.json").unlink()  # it names the generated tokenizer's special tokens
    return recipe


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tokenizer", type=Path, help="a folder with a tokenizer.json")
    parser.add_argument("--layers", type=int, default=MODEL.layers)
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=128, help="of each answer")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("flags", nargs="*", help="for plimsoll serve")
    args = parser.parse_args()
    load = constrained_load.Load(args.streams, args.tokens, args.rounds)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        recipe = make_model_with(args.tokenizer, args.layers, folder)
        limits = ("--max-model-len", 2048, "--kv-tokens", 2048 * args.streams)
        with MeasuredServer(folder, *limits, *constrained_load.template_flags(folder), *args.flags) as server:
            outcomes = {
                contest.name: constrained_load.measure(server.http_address, load, contest)
                for contest in constrained_load.contests(server.http_address, recipe.vocab)
            }
    print(f"{load.streams} streams of {load.tokens} tokens, {recipe.layers} layers, {recipe.vocab:,} ids\n")
    print("| Constraint | Free tokens/s | Constrained tokens/s | Ratio | Its range | A step's masks |")
    print("|---|---|---|---|---|---|")
    for name, o in outcomes.items():
        ratios = f"{o.ratio:.1%} | {min(o.ratios):.1%} to {max(o.ratios):.1%}"
        print(f"| {name} | {o.free_rate:.1f} | {o.constrained_rate:.1f} | {ratios} | {o.masking_ms:.2f} ms |")
    return not all(CONSTRAINED.is_met(outcome.ratio) for outcome in outcomes.values())


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failed as failure:
        sys.exit(f"error: {failure}")
