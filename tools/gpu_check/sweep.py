"""The stage that times a few layers under each value of the settings in PLIMSOLL_GPU_TUNING."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tools.gpu_check.programs import Programs
from tools.gpu_check.sizes import bench, choose_sizes, describe_profile, few_layers, one_step_of


class Knob(NamedTuple):
    """A setting of PLIMSOLL_GPU_TUNING, and the work whose speed it changes."""

    name: str
    values: list[int]
    streams_share: float  # of Sizes.streams; 0 means one stream
    quantize: str
    between_ranks: bool = False


SWEEP = [
    Knob("stream_warps", values=[2, 4, 8], streams_share=0, quantize="none"),
    Knob("stream_warps", values=[2, 4, 8], streams_share=0, quantize="int4"),
    Knob("tile_splits", values=[1, 4, 8, 16], streams_share=0.5, quantize="none"),
    Knob("tile_splits", values=[1, 4, 8, 16], streams_share=1, quantize="int4"),
    Knob("attention_fill", values=[50, 100, 200, 400], streams_share=1, quantize="none"),
    Knob("algorithms", values=[1, 4, 8], streams_share=1, quantize="none"),
    Knob("second_shot_kib", values=[0, 768, 65536], streams_share=0.5, quantize="none", between_ranks=True),
]


def sweep(programs: Programs, folder: Path) -> Iterator[str]:
    sizes = choose_sizes(programs, folder)
    _, model = few_layers(sizes.recipe, folder)
    for choice, values, streams_share, weights, between_ranks in SWEEP:
        gpus = len(programs.describe_gpus(folder)) if between_ranks else 1
        if between_ranks and gpus < 2:
            continue
        streams = max(1, round(streams_share * sizes.streams))
        for value in values[:1] if programs.emulated else values:
            os.environ["PLIMSOLL_GPU_TUNING"] = f"{choice}={value}"
            flags = ("--quantize", weights, *programs.on_gpu(*range(gpus)), *one_step_of(sizes.prompt, sizes))
            found = bench(programs, sizes, model, *flags, prompt=sizes.prompt, streams=streams)
            yield (
                f"{choice}={value}, --quantize {weights}: prefill at "
                f"{found['prefill']['tokens_per_second']:.0f} tokens/s, decode of {streams} at "
                f"{found['decode']['tokens_per_second']:.0f}; {describe_profile(found['decode'])}"
            )
