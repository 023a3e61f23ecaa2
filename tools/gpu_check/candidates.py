"""The stages that force one candidate through the kernel tests and through generated models.

A server checks a candidate only at its own shapes, and for a moment. These stages also show what the emulated
GPU cannot: NVIDIA's own kernels, and the order in which writes to memory become visible.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.gpu_check import accuracy, kernels
from tools.gpu_check.programs import Programs, Skipped

MOST_GPUS = 8


@dataclass(frozen=True)
class Candidate:
    name: str  # as --gpu-kernels takes it
    trials: tuple[str, ...]  # of accuracy.TRIALS, whose models it can serve
    between_ranks: bool = False

    def run(self, programs: Programs, folder: Path) -> Iterator[str]:
        gpus = min(len(programs.describe_gpus(folder)), MOST_GPUS) if self.between_ranks else 1
        if self.between_ranks and gpus < 2:
            raise Skipped("it needs two GPUs")
        forced = ("--gpu-kernels", self.name)
        yield from accuracy.compare(programs, folder, self.trials, tuple(range(gpus)), *forced)
        yield kernels.run_suite(programs, "quick", "--ranks", gpus, *forced)


CANDIDATES = [
    Candidate("baseline", ("Llama", "GPT-2 in 4 bits", "Llama in fp8", "Experts in fp8")),
    Candidate("dependent-launch", ("Llama", "Llama, fp8 KV", "Llama in fp8", "GPT-2 in 4 bits", "Experts")),
    Candidate("streamed", ("Llama",)),
    Candidate("cublaslt", ("Llama", "GPT-2 in fp16")),
    Candidate("cublaslt-fp8", ("Llama in fp8",)),
    Candidate("decoded-slab", ("GPT-2 in 4 bits",)),
    Candidate("cutlass-experts", ("Experts", "Experts in fp8")),
    Candidate("cutlass-attention", ("Llama", "Llama, fp8 KV")),
    Candidate("custom-all-reduce", ("Llama", "Gemma 3"), between_ranks=True),
    Candidate("symmetric-windows", ("Llama",), between_ranks=True),
    Candidate("scattered-norm", ("Llama", "Gemma 3"), between_ranks=True),
]
