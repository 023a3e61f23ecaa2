#!/usr/bin/env python3
"""Writes values/tokenizer-folders.json: what AutoTokenizer makes of the folders in tests/coordinator/text.

pip install -r tests/reference/requirements.txt
python3 tests/reference/make_tokenizer_values.py
"""

import json
import tempfile
from pathlib import Path

import tools_path

from tokenizer_folders import FOLDERS, TEXTS, VALUES, make
from transformers import AutoTokenizer


def describe(folder: Path) -> dict:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = [tokenizer.encode(text) for text in TEXTS]
    return {
        "id_count": len(tokenizer),
        "end_token": -1 if tokenizer.eos_token is None else tokenizer.eos_token_id,
        "special_tokens": tokenizer.special_tokens_map,
        "ids": ids,
        "texts": [tokenizer.decode(row, skip_special_tokens=True) for row in ids],
    }


def main() -> None:
    lines = []
    for name in FOLDERS:
        with tempfile.TemporaryDirectory() as folder:
            values = describe(make(name, Path(folder)))
        lines.append(f"{json.dumps(name)}: {json.dumps(values, separators=(',', ':'))}")
    VALUES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
