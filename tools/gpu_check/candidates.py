"""The stages that force one candidate through the kernel tests and through generated models.

A server checks a candidate only at its own shapes, and for a moment. These stages also show what the emulated
GPU cannot: NVIDIA's own kernels, and the order in which writes to memory become visible.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.gpu_check import accuracy, families, kernels
from tools.gpu_check.programs import Programs, Skipped

MOST_GPUS = 8


@dataclass(frozen=True)
class Candidate:
    name: str  # as --gpu-kernels takes it
    trials: tuple[str, ...]  # of the trials in accuracy.py and families.py, whose models it can serve
    between_ranks: bool = False

    def run(self, programs: Programs, folder: Path) -> Iterator[str]:
        gpus = min(len(programs.describe_gpus(folder)), MOST_GPUS) if self.between_ranks else 1
        if self.between_ranks and gpus < 2:
            raise Skipped("it needs two GPUs")
        forced = ("--gpu-kernels", self.name)
        trials = {name: (accuracy.TRIALS | families.TRIALS)[name] for name in self.trials}
        yield from accuracy.compare(programs, folder, trials, tuple(range(gpus)), *forced)
        yield kernels.run_suite(programs, "quick", "--ranks", gpus, *forced)


CANDIDATES = [
    Candidate("baseline", ("Llama", "GPT-2 in 4 bits", "Llama in fp8", "Experts in fp8")),
    Candidate(
        "dependent-launch",
        ("Llama", "Llama, fp8 KV", "Llama in fp8", "GPT-2 in 4 bits", "Experts", "Qwen 3.5", "Nemotron 3"),
    ),
    Candidate("streamed", ("Llama",)),
    Candidate("cublaslt", ("Llama", "GPT-2 in fp16")),
    Candidate("cublaslt-fp8", ("Llama in fp8",)),
    Candidate("decoded-slab", ("GPT-2 in 4 bits",)),
    Candidate("cutlass-experts", ("Experts", "Experts in fp8", "gpt-oss", "Nemotron 3")),
    Candidate("cutlass-attention", ("Llama", "Llama, fp8 KV", "MiniMax M2")),
    Candidate("custom-all-reduce", ("Llama", "Gemma 3", "Gemma 4 with experts, in bf16"), between_ranks=True),
    Candidate("symmetric-windows", ("Llama",), between_ranks=True),
    Candidate("scattered-norm", ("Llama", "Gemma 3", "Gemma 4 with experts, in bf16"), between_ranks=True),
]
