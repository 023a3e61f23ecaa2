"""The pass marks for one H100, and a stage's verdict on them. docs/gpu-check.md lists them too."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tools.gpu_check.programs import Failed


class Target(NamedTuple):
    mark: float
    form: str  # words a figure, or the mark
    is_ceiling: bool = False  # the figure may be at most the mark, and not at least

    def is_met(self, figure: float) -> bool:
        return figure <= self.mark if self.is_ceiling else figure >= self.mark


DECODE = Target(0.90, "{:.1%} of the copy rate")
INT4_DECODE = Target(0.65, "{:.1%} of the copy rate")
BATCHED_DECODE = Target(0.80, "{:.1%} of the copy rate")
PREFILL = Target(0.80, "{:.1%} of a large product's rate")
PROMPT_LOGPROBS = Target(0.15, "{:.1%} more time", is_ceiling=True)
FP8_PREFILL = Target(1.5, "{:.2f} times bfloat16's speed")
INT4_PREFILL = Target(0.85, "{:.2f} times bfloat16's speed")
INT4_BATCHED_DECODE = Target(1.5, "{:.2f} times bfloat16's speed")
FIRST_START = Target(8, "{:.1f} s", is_ceiling=True)
LATER_START = Target(5, "{:.1f} s", is_ceiling=True)
SATURATION = Target(15500, "{:.0f} output tokens/s")
CONSTRAINED = Target(0.95, "{:.1%} of the speed of free streams")
EXPERTS = Target(0.45, "{:.1%} of a large product's rate in that type")
RECURRENT_DECODE = Target(0.75, "{:.1%} of the copy rate")
RECURRENT_PREFILL = Target(0.15, "{:.1%} of the copy rate")
DECODE_ATTENTION = Target(1.0, "{:.2f} times the speed of PyTorch's fastest")
PREFILL_ATTENTION = Target(0.9, "{:.2f} times the speed of PyTorch's fastest")


@dataclass
class Verdicts:
    """Words each figure beside its target, and remembers those that were missed."""

    has_targets: bool
    missed: list[str] = field(default_factory=list)

    def judge(self, name: str, target: Target, figure: float, detail: str = "") -> str:
        finding = f"{name}: {detail}{', ' if detail else ''}{target.form.format(figure)}"
        if not self.has_targets:
            return finding
        if not target.is_met(figure):
            self.missed.append(name)
        mark = target.form.format(target.mark).split()[0]
        return f"{finding}; the target of {mark} is {'met' if target.is_met(figure) else 'missed'}"

    def conclude(self) -> None:
        if self.missed:
            raise Failed(f"targets missed: {'; '.join(self.missed)}")
