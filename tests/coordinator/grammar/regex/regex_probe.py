"""Asks probe.c, which describes the questions."""

import json
import subprocess

from tools.paths import BUILD

PROGRAM = BUILD / "tests" / "coordinator" / "grammar" / "regex" / "regex_probe"


def ask(questions):
    """An answer for each question, less its unfinished samples. The matcher must never have gone astray."""
    lines = "".join(json.dumps(question) + "\n" for question in questions)
    output = subprocess.run(
        [PROGRAM], input=lines, stdout=subprocess.PIPE, text=True, check=True, timeout=300
    ).stdout
    answers = [json.loads(line) for line in output.splitlines()]
    for question, answer in zip(questions, answers, strict=True):
        assert False not in answer.get("samples", []), f"a dead end in {question}"
        assert None not in answer.get("matches", []), f"lost track in {question}"
        answer["samples"] = [sample for sample in answer.get("samples", []) if sample is not None]
    return answers


def spelled(text):
    return json.dumps(text, ensure_ascii=False)[1:-1]


def unspelled(inside):
    text = json.loads(f'"{inside}"')
    assert spelled(text) == inside
    return text
