"""Replays each fuzzer's seeds, and seeded damage to them. ./dev fuzz goes further."""

import os
import random
import subprocess

import pytest
import seeds
from harness import BUILD

SECONDS = os.environ.get("FUZZ_SECONDS")
MEMORY_MIB = 1024


def damaged(data, dice):
    data, at = bytearray(data), dice.randrange(len(data))
    data[at : at + dice.choice((0, 1, 1, 1, 4, 8))] = dice.choice((b"", b"\xff" * 4, b"9", dice.randbytes(1)))
    return data


@pytest.mark.parametrize("kind", seeds.KINDS_OF_INPUT, ids=lambda kind: kind.__name__)
def test_no_input_breaks_a_parser(kind, tmp_path):
    name, program = kind.__name__, BUILD / "tests" / "fuzz" / f"fuzz_{seeds.KINDS_OF_INPUT[kind]}"
    corpus = (BUILD if SECONDS else tmp_path) / "corpus" / name
    seeds.write(kind, corpus, tmp_path)
    if SECONDS:
        limits = [
            f"-max_total_time={SECONDS}",
            f"-rss_limit_mb={MEMORY_MIB}",
            "-malloc_limit_mb=256",
            "-timeout=20",
        ]
        command = [program, corpus, *limits, f"-artifact_prefix={corpus}-", "-print_final_stats=1"]
    else:
        dice, sound = random.Random(1), [file.read_bytes() for file in sorted(corpus.iterdir())]
        for number in range(200):
            (corpus / f"damaged-{number}").write_bytes(damaged(dice.choice(sound), dice))
        command = [program, *sorted(corpus.iterdir())]
    log = corpus.with_suffix(".log")
    with log.open("wb") as file:
        status = subprocess.run(command, stderr=file, check=False, timeout=int(SECONDS or 0) + 300).returncode
    assert status == 0, f"see {log}:\n{log.read_text(errors='replace')[-4000:]}"
