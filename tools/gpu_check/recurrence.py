"""The stage that times the delta rule and Mamba 2, between their projections, against a large copy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tools.gpu_check import targets
from tools.gpu_check.programs import Programs
from tools.gpu_check.sizes import FEW_LAYERS, bench, choose_sizes, describe_profile, few_layers, one_step_of
from tools.gpu_check.targets import Verdicts
from tools.models.recipes import PRESETS, Recipe

ROWS = 6144
KEY_SIZE = 128


@dataclass(frozen=True)
class Mixer:
    """A published model's recurrent layers, in a preset whose other sizes stay small."""

    name: str
    preset: str
    heads: int
    groups: int
    value_size: int
    keys: dict[str, object]  # which make all but the last of FEW_LAYERS recurrent

    def recipe(self) -> Recipe:
        return replace(
            PRESETS[self.preset],
            layers=FEW_LAYERS,
            max_positions=4 * ROWS,
            recurrent_heads=self.heads,
            recurrent_groups=self.groups,
            keys=self.keys,
        )

    def state_bytes(self) -> int:
        """A token of decode reads a layer's state, and writes it."""
        return 2 * 4 * self.heads * self.value_size * KEY_SIZE

    def row_bytes(self) -> int:
        """A token of a prompt reads its queries, keys, values and gates, and writes its results."""
        return 2 * (2 * self.groups * KEY_SIZE + 3 * self.heads * self.value_size)


MIXERS = (
    Mixer("Qwen3.8-27B's delta rule", "tiny-qwen3.5", 48, 16, 128, {"full_attention_interval": FEW_LAYERS}),
    Mixer("Nemotron 3 Super's Mamba 2", "tiny-nemotron3", 128, 8, 64, {"hybrid_override_pattern": "MMM*"}),
)
LAYERS = FEW_LAYERS - 1


def recurrence(programs: Programs, folder: Path) -> Iterator[str]:
    sizes = choose_sizes(programs, folder)
    rows = sizes.long_prompt if programs.emulated else ROWS
    verdicts = Verdicts(sizes.has_targets)
    for published in MIXERS:
        mixer = replace(published, heads=1, groups=1) if programs.emulated else published
        _, model = few_layers(mixer.recipe(), folder / mixer.preset)
        found = bench(programs, sizes, model, *one_step_of(rows, sizes), prompt=rows, streams=sizes.streams)
        for phase, target, token_bytes in (
            ("decode", targets.RECURRENT_DECODE, mixer.state_bytes()),
            ("prefill", targets.RECURRENT_PREFILL, mixer.row_bytes()),
        ):
            profile = found[phase]["profile"]
            seconds = max(profile["seconds"]["recurrence"], 1e-9) / LAYERS
            share = profile["tokens"] * token_bytes / seconds / found["ceilings"]["bytes_per_second"]
            what = f"{mixer.name}, {phase} of {profile['tokens']} rows"
            yield verdicts.judge(what, target, share, f"{1e3 * seconds:.3f} ms a layer")
            yield describe_profile(found[phase])
    verdicts.conclude()
