#!/usr/bin/env python3
"""Compares the tokenizer with `tokenizers` and `sentencepiece` on many seeded strings, and times it.

.tools/venv/bin/python bench/tokenizers_check.py
"""

from __future__ import annotations

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import tools_path

import sentencepiece
import tokenizers
from huggingface_hub import hf_hub_download

from tools import tokenizer_kinds as kinds
from tools.checks import Check, report
from tools.text_probe import Probe

os.environ["TOKENIZERS_PARALLELISM"] = "false"

PUBLISHED = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROSE = "\n".join(topics.values())


def count_mismatches(probe: Any, encode: Callable[[str], list[int]], added: list[str], strings: int) -> int:
    rng = random.Random(1)
    wrong = 0
    for index in range(strings):
        anything = [
            chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x20000)])) for _ in range(9)
        ]
        start = rng.randrange(len(PROSE))
        text = kinds.random_text(rng, [added, [PROSE[start : start + 80]] * 9, anything * 3][index % 3])
        wrong += probe("encode", text=text) != encode(text)
    return wrong


def best_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def check_json(probe: Any, folder: Path, name: str, strings: int) -> Check:
    text = (
        kinds.trained(name)
        if name in kinds.KINDS
        else Path(hf_hub_download(name, "tokenizer.json")).read_text()
    )
    (folder / "tokenizer.json").write_text(text)
    probe("load_tokenizer", folder=folder)
    library = tokenizers.Tokenizer.from_str(text)
    added = [token.content for token in library.get_added_tokens_decoder().values()][:10]
    wrong = count_mismatches(
        probe, lambda each: library.encode(each, add_special_tokens=False).ids, added, strings
    )
    # Ours includes the pipe and the JSON on both sides, and theirs leaves out offsets.
    ours, theirs = (
        best_seconds(lambda: probe("encode", text=PROSE)),
        best_seconds(lambda: library.encode_batch_fast([PROSE])[0].ids),
    )
    return wrong == 0 and ours <= theirs, f"{name}: {wrong} mismatches; {theirs / ours:.1f} times as fast"


def check_pieces(probe: Any, folder: Path, name: str, strings: int) -> Check:
    (folder / "tokenizer.json").unlink(missing_ok=True)
    (folder / "tokenizer.model").write_bytes(kinds.trained_pieces(name))
    probe("load_tokenizer", folder=folder)
    library = sentencepiece.SentencePieceProcessor(model_proto=kinds.trained_pieces(name))
    wrong = count_mismatches(probe, library.encode, ["<sep>"], strings)
    return wrong == 0, f"{name}'s tokenizer.model: {wrong} mismatches"


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare the tokenizer with the libraries.")
    parser.add_argument("--strings", type=int, default=100_000, help="for each tokenizer")
    strings = parser.parse_args().strings
    probe = Probe()
    with tempfile.TemporaryDirectory() as folder:
        status = 0
        for name in (*PUBLISHED, *kinds.KINDS):
            status |= report([check_json(probe, Path(folder), name, strings)])
        for name in kinds.PIECE_KINDS:
            status |= report([check_pieces(probe, Path(folder), name, strings)])
    probe.close()
    return status


if __name__ == "__main__":
    sys.exit(main())
