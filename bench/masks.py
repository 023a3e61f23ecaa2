#!/usr/bin/env python3
"""Times token masks and the compiling of schemas beside llguidance, on one core and the same tokens.

.tools/venv/bin/python bench/masks.py SCHEMAS.jsonl.xz TOKENIZER_FOLDER

Each line of the first file has a "schema" and its "tests", as in MaskBench. The folder has a tokenizer.json.
Both engines are called from Python, in turn for each schema. A token's time is that of its mask and of
accepting it. Only valid instances that both engines accept are counted.
"""

from __future__ import annotations

import argparse
import ctypes
import gc
import json
import lzma
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import tools_path

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer

from tools.checks import report
from tools.paths import BUILD

LIBRARY = BUILD / "tests" / "coordinator" / "grammar" / "libmask_library.so"
POINTER = ctypes.c_void_p
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "load_vocabulary": (POINTER, ctypes.c_char_p, POINTER),
    "compile_schema": (POINTER, POINTER, ctypes.c_char_p, ctypes.c_size_t, POINTER),
    "pl_grammar_free": (None, POINTER),
    "pl_workspace_create": (POINTER, POINTER, ctypes.c_uint32, POINTER),
    "pl_matcher_start": (POINTER, POINTER, POINTER),
    "pl_matcher_fill_mask": (ctypes.c_int, POINTER, POINTER, POINTER),
    "pl_matcher_accept": (ctypes.c_int, POINTER, POINTER, ctypes.c_int32),
    "pl_matcher_may_end": (ctypes.c_bool, POINTER),
}
MATCHER_BYTES = 64 << 10


class Status(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("text", ctypes.c_char * 1020))


class Plimsoll:
    def __init__(self, folder: Path, mask: np.ndarray) -> None:
        self.library = ctypes.CDLL(str(LIBRARY))
        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(self.library, name)
            function.restype, function.argtypes = result, arguments
        status = Status()
        self.vocabulary = self.library.load_vocabulary(bytes(folder), ctypes.byref(status))
        self.workspace = self.vocabulary and self.library.pl_workspace_create(
            self.vocabulary, 1, ctypes.byref(status)
        )
        if not self.workspace:
            sys.exit(status.text.decode())
        self.block = np.zeros(MATCHER_BYTES // 8, np.uint64)
        self.mask = mask.ctypes.data
        self.grammar = self.matcher = None

    def compile(self, schema: str) -> bool:
        text = schema.encode()
        self.grammar = self.library.compile_schema(self.vocabulary, text, len(text), ctypes.byref(Status()))
        return bool(self.grammar)

    def start(self) -> None:
        self.matcher = self.library.pl_matcher_start(self.block.ctypes.data, self.grammar)

    def step(self, token: int) -> bool:
        self.library.pl_matcher_fill_mask(self.matcher, self.workspace, self.mask)
        return not self.library.pl_matcher_accept(self.matcher, self.workspace, token)

    def may_end(self) -> bool:
        return bool(self.library.pl_matcher_may_end(self.matcher))

    def free(self) -> None:
        self.library.pl_grammar_free(self.grammar)


class Llguidance:
    """It has the slices that its authors give for JSON, and keeps its caches between a schema's instances."""

    def __init__(self, folder: Path, mask: np.ndarray) -> None:
        self.tokenizer = LLTokenizer(
            (folder / "tokenizer.json").read_text(), slices=LLTokenizer.json_slices()
        )
        self.mask, self.mask_bytes = mask.ctypes.data, mask.nbytes

    def compile(self, schema: str) -> bool:
        self.compiled = LLMatcher(self.tokenizer, LLMatcher.grammar_from_json_schema(schema), log_level=0)
        return not self.compiled.is_error()

    def start(self) -> None:
        self.matcher = self.compiled.deep_copy()

    def step(self, token: int) -> bool:
        self.matcher.unsafe_compute_mask_ptr(self.mask, self.mask_bytes)
        return self.matcher.consume_token(token)

    def may_end(self) -> bool:
        return self.matcher.is_accepting()

    def free(self) -> None:
        self.__dict__.pop("matcher", None)
        del self.compiled


@dataclass
class Times:
    """In nanoseconds."""

    compiles: list[int] = field(default_factory=list)
    masks: list[int] = field(default_factory=list)

    def figures(self) -> dict[str, float]:
        """In microseconds."""
        masks, compiles = np.array(self.masks) / 1000, np.array(self.compiles) / 1000
        return {
            "mask, mean": float(masks.mean()),
            **{f"mask, percentile {p}": float(np.percentile(masks, p)) for p in (50, 99, 99.9)},
            "mask, longest": float(masks.max()),
            **{f"compile, percentile {p}": float(np.percentile(compiles, p)) for p in (50, 99)},
            "compile, longest": float(compiles.max()),
        }


TARGETS = ("mask, mean", "mask, percentile 99", "compile, percentile 50")


def time_instance(engine: Plimsoll | Llguidance, tokens: list[int], mask: np.ndarray) -> list[int] | None:
    """Returns None unless every token was in its mask and the text may end."""
    engine.start()
    times = []
    for token in tokens:
        start = perf_counter_ns()
        accepted = engine.step(token)
        times.append(perf_counter_ns() - start)
        if not accepted or not mask[token // 32] >> token % 32 & 1:
            return None
    return times if engine.may_end() else None


def time_schema(
    engine: Plimsoll | Llguidance, schema: str, instances: list[list[int]], mask: np.ndarray
) -> tuple[int | None, list[list[int] | None]]:
    start = perf_counter_ns()
    compiled = engine.compile(schema)
    elapsed = perf_counter_ns() - start
    masks = [time_instance(engine, tokens, mask) if compiled else None for tokens in instances]
    engine.free()
    return elapsed if compiled else None, masks


def measure(corpus: Path, folder: Path) -> tuple[Times, Times]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    mask = np.zeros(-(-tokenizer.get_vocab_size() // 32), np.uint32)
    engines = Plimsoll(folder, mask), Llguidance(folder, mask)
    totals = Times(), Times()
    with lzma.open(corpus, "rt") as lines:
        for case in map(json.loads, lines):
            texts = [json.dumps(test["data"], ensure_ascii=False) for test in case["tests"] if test["valid"]]
            instances = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
            schema = json.dumps(case["schema"])
            results = [time_schema(engine, schema, instances, mask) for engine in engines]
            if any(compile_time is None for compile_time, _ in results):
                continue
            shared = [i for i in range(len(instances)) if all(masks[i] for _, masks in results)]
            for total, (compile_time, masks) in zip(totals, results, strict=True):
                total.compiles.append(compile_time or 0)
                total.masks += [time for i in shared for time in masks[i] or ()]
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path)
    parser.add_argument("tokenizer_folder", type=Path)
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    gc.disable()
    our_times, their_times = measure(options.corpus, options.tokenizer_folder)
    ours, theirs = our_times.figures(), their_times.figures()
    print(f"{len(our_times.compiles):,} schemas and {len(our_times.masks):,} masks")
    print(f"{'microseconds':<26}{'Plimsoll':>12}{'llguidance':>12}")
    for name in ours:
        print(f"{name:<26}{ours[name]:>12,.1f}{theirs[name]:>12,.1f}")
    return report(
        [
            (ours[name] <= theirs[name], f"{name}: {ours[name] / theirs[name]:.2f} of llguidance's")
            for name in TARGETS
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
