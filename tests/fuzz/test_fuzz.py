"""Replays each fuzzer's seeds, which must be accepted, and seeded damage to them. ./dev fuzz goes further."""

import os
import random
import subprocess

import pytest
import seeds

from tools.paths import BUILD

SECONDS = os.environ.get("FUZZ_SECONDS")
MEMORY_MIB = 1024


def damaged(data, dice):
    data, at = bytearray(data), dice.randrange(len(data))
    data[at : at + dice.choice((0, 1, 1, 1, 4, 8))] = dice.choice((b"", b"\xff" * 4, b"9", dice.randbytes(1)))
    return data


def run(command, log):
    """What the target printed."""
    with log.open("wb") as file:
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=file, check=False, timeout=int(SECONDS or 0) + 300
        )
    assert result.returncode == 0, f"see {log}:\n{log.read_text(errors='replace')[-4000:]}"
    return result.stdout.decode(errors="replace")


def fuzz(program, corpus):
    limits = [
        f"-max_total_time={SECONDS}",
        f"-rss_limit_mb={MEMORY_MIB}",
        "-malloc_limit_mb=256",
        "-timeout=20",
    ]
    command = [program, corpus, *limits, f"-artifact_prefix={corpus}-", "-print_final_stats=1"]
    run(command, corpus.with_suffix(".log"))


def replay(program, corpus, undamaged):
    dice, originals = random.Random(1), list(undamaged.values())
    copies = [corpus / f"damaged-{number}" for number in range(200)]
    for path in copies:
        path.write_bytes(damaged(dice.choice(originals), dice))
    *outcomes, _ = run([program, *undamaged, *copies], corpus.with_suffix(".log")).split("\0")
    outcome_of = dict(zip([*undamaged, *copies], outcomes, strict=True))
    surprises = [
        f"{path}: {outcome_of[path]}"
        for path, data in undamaged.items()
        if (outcome_of[path] == "accepted") == isinstance(data, seeds.Unsound)
    ]
    assert not surprises, "\n".join(surprises)
    assert any(outcome_of[path] != "accepted" for path in copies), "no damage was noticed"


@pytest.mark.parametrize("kind", seeds.KINDS_OF_INPUT, ids=lambda kind: kind.__name__)
def test_no_input_breaks_a_parser(kind, tmp_path):
    program = BUILD / "tests" / "fuzz" / f"fuzz_{seeds.KINDS_OF_INPUT[kind]}"
    corpus = (BUILD if SECONDS else tmp_path) / "corpus" / kind.__name__
    undamaged = seeds.write(kind, corpus, tmp_path)
    if SECONDS:
        fuzz(program, corpus)
    else:
        replay(program, corpus, undamaged)
