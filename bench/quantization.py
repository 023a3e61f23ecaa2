#!/usr/bin/env python3
"""Measures what quantising costs a real model, beside llama.cpp on the same tokens.

    .tools/venv/bin/python bench/quantization.py FOLDER --pre smollm --llama-cpp /path/to/llama.cpp/bin

The text is the language reference that comes with Python. As in llama-perplexity, it is cut into contexts of
512 tokens, and the second half of each is scored.
"""

from __future__ import annotations

import argparse
import math
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import tools_path

import gguf
import numpy as np

from tools.checks import Check, report
from tools.grpc_client import pb
from tools.models.make_gguf import Type, make_gguf, to_type
from tools.paths import PLIMSOLL

from measured_server import MeasuredServer

CONTEXT = 512
OWN_KERNELS = ("--ubatch-size", 16)  # a build with BLAS unpacks the weights for larger steps


class Comparison:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.text = " ".join(" ".join(topics.values()).split())[: 8 * CONTEXT * args.contexts]
        (scratch / "text").write_text(self.text)
        self.f16 = make_gguf(args.folder, scratch / "f16.gguf", to_type(Type.F16), pre=args.pre)

    def scores(self, model: Path, *flags: str) -> list[Any]:
        with MeasuredServer(model, "--device", "cpu", *flags, program=self.args.program) as server:
            tokens = server.stub.Tokenize(pb.TokenizeRequest(prompt=self.text)).token_ids
            found = []
            for first in range(0, CONTEXT * self.args.contexts, CONTEXT):
                request = pb.GenerateRequest(
                    prompt_token_ids=tokens[first : first + CONTEXT], max_tokens=0, prompt_logprobs=20
                )
                found += [
                    entry for reply in server.stub.Generate(request) for entry in reply.prompt_logprobs
                ][CONTEXT // 2 + 1 :]
            return found

    def llama(self, tool: str, *words: object) -> str:
        done = subprocess.run(
            [self.args.llama_cpp / tool, *map(str, words)],
            check=True,
            capture_output=True,
            text=True,
            errors="replace",
        )
        return done.stdout + done.stderr

    def llama_figure(self, pattern: str, model: Path, *words: object) -> float:
        text = ("-f", self.scratch / "text", "-c", CONTEXT, "--chunks", self.args.contexts)
        log = self.llama("llama-perplexity", "-m", model, *text, *words)
        return float(re.findall(pattern + r"\s*(-?[\d.]+)", log)[-1])

    def llama_top_logprobs(self, model: Path) -> Iterator[dict[int, float]]:
        """llama.cpp's likeliest tokens. It saves logprobs as a step, a floor, and step counts."""
        file = self.scratch / "logits"
        self.llama_figure("Final estimate: PPL =", model, "--kl-divergence-base", file, *OWN_KERNELS)
        context, vocab, contexts = map(int, np.fromfile(file, np.int32, 3, offset=8))
        rows = np.fromfile(file, np.uint16, offset=20 + 4 * context * contexts)
        for row in rows.reshape(-1, 4 + vocab + vocab % 2):
            (step, floor), counts = row[:4].view(np.float32), row[4:]
            yield {
                int(t): float(floor) + float(step) * int(counts[t])
                for t in np.argpartition(counts, -20)[-20:]
            }

    def quantised(self, kind: str) -> Path:
        self.llama("llama-quantize", self.f16, self.scratch / f"{kind}.gguf", kind)
        return self.scratch / f"{kind}.gguf"

    def unpacked(self, file: Path) -> Path:
        """A file with the same weights as the quantised one, in float32."""
        stored = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(file).tensors}
        return make_gguf(
            self.args.folder,
            self.scratch / "f32.gguf",
            lambda name, _: (stored[name], Type.F32),
            pre=self.args.pre,
        )


def perplexity(scores: list[Any]) -> float:
    return math.exp(-statistics.fmean(entry.logprob for entry in scores))


def top_logprobs(entry: Any) -> dict[int, float]:
    return {top.token_id: top.logprob for top in entry.top_logprobs}


def divergence(exact: dict[int, float], other: dict[int, float]) -> float:
    """The KL divergence over the likeliest tokens that both list, with all other tokens counted as one."""
    pairs = [(math.exp(exact[token]), math.exp(other[token])) for token in exact.keys() & other.keys()]
    pairs.append((max(1 - sum(p for p, _ in pairs), 1e-9), max(1 - sum(q for _, q in pairs), 1e-9)))
    return sum(p * math.log(p / q) for p, q in pairs)


def check_modes(comparison: Comparison) -> list[Check]:
    ours = {
        mode: perplexity(comparison.scores(comparison.args.folder, "--quantize", mode))
        for mode in ("none", "int8", "fp8", "int4")
    }
    f16, q4 = (
        comparison.llama_figure("Final estimate: PPL =", file)
        for file in (comparison.f16, comparison.quantised("Q4_0"))
    )
    return [
        (
            abs(ours["none"] / f16 - 1) < 0.005,
            f"perplexity in 16 bits is {ours['none']:.3f}, and llama.cpp's {f16:.3f}",
        ),
        (ours["int8"] <= 1.01 * ours["none"], f"int8 gives {ours['int8']:.3f}, and fp8 {ours['fp8']:.3f}"),
        (ours["int4"] <= q4, f"int4 gives {ours['int4']:.3f}, and llama.cpp's Q4_0 {q4:.3f}"),
    ]


def check_file(comparison: Comparison, kind: str) -> Check:
    file = comparison.quantised(kind)
    exact = [
        top_logprobs(entry) for entry in comparison.scores(comparison.unpacked(file), "--dtype", "float32")
    ]
    ours, theirs = (
        statistics.fmean(divergence(*pair) for pair in zip(exact, lists, strict=True))
        for lists in (map(top_logprobs, comparison.scores(file)), comparison.llama_top_logprobs(file))
    )
    return (
        ours <= 1.2 * theirs,
        f"{kind}: divergence from its weights in fp32 is {ours:.1e}, and llama.cpp's {theirs:.1e}",
    )


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure perplexity and divergence beside llama.cpp.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of its programs")
    parser.add_argument("--pre", default="gpt-2", help="llama.cpp's name for the pre-tokenizer")
    parser.add_argument("--program", type=Path, default=PLIMSOLL)
    parser.add_argument("--contexts", type=int, default=16)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(args, Path(scratch))
        return report(check_modes(comparison)) | report(
            [check_file(comparison, kind) for kind in ("Q8_0", "Q4_K_M")]
        )


if __name__ == "__main__":
    sys.exit(main())
