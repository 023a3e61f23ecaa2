#!/usr/bin/env python3
"""Writes values/config-variants.json: transformers' logprobs in fp32 for each of config_variants.HONOURED."""

import tempfile
from pathlib import Path

import tools_path

import torch
from config_variants import HONOURED, PROMPT, SCORED, Variant
from oracles import load, quieten
from reference import write_lines


def logprobs(variant: Variant) -> list[float]:
    with torch.inference_mode(), tempfile.TemporaryDirectory() as scratch:
        model = load(variant.write(Path(scratch)), torch.float32)
        rows = model(torch.tensor([PROMPT]), use_cache=False).logits[0].log_softmax(-1)
    return [round(float(rows[at - 1, PROMPT[at]]), 5) for at in SCORED]


def main() -> None:
    quieten()
    write_lines("config-variants", {str(variant): logprobs(variant) for variant in HONOURED})


if __name__ == "__main__":
    main()
