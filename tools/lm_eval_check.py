"""Checks that lm-evaluation-harness gets the same log-likelihoods from Plimsoll as from transformers.

    python3 -m venv /tmp/eval && /tmp/eval/bin/pip install 'lm_eval[api,hf]'
    .tools/venv/bin/python bench/lm_eval_check.py /tmp/eval/bin/lm_eval

It runs two small local tasks on GPT-2 in float32, through `local-completions` and through `hf`.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.checks import Check, report
from tools.paths import PLIMSOLL, ROOT
from tools.process import RunError
from tools.server import Server

MODEL = "openai-community/gpt2"
ALLOWED_SHARE = 1e-4  # of a log-likelihood: float32, summed in another order

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Iceland": "Reykjavík", "Peru": "Lima", "Kenya": "Nairobi"}
OPENINGS = [
    "The capital of {} is",
    "Q: What is the capital of {}?\nA:",
    "🚢 Sailing to {}, we made for its capital,",
]


def write_task(
    folder: Path, name: str, documents: list[dict[str, object]], settings: dict[str, object]
) -> None:
    data = folder / f"{name}.jsonl"
    data.write_text("".join(json.dumps(document) + "\n" for document in documents))
    source = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}},
        "test_split": "test",
    }
    (folder / f"{name}.yaml").write_text(json.dumps({"task": name, **source, **settings}))  # JSON is YAML


def write_tasks(folder: Path) -> None:
    questions = itertools.product(OPENINGS, enumerate(CAPITALS))
    choice = {"output_type": "multiple_choice", "doc_to_text": "text", "doc_to_target": "answer"}
    write_task(
        folder,
        "capitals",
        [{"text": opening.format(country), "answer": answer} for opening, (answer, country) in questions],
        {**choice, "doc_to_choice": list(CAPITALS.values()), "metric_list": [{"metric": "acc"}]},
    )
    write_task(
        folder,
        "prose",
        [{"text": page.read_text()[:1500]} for page in sorted((ROOT / "docs").glob("*.md"))[:4]],
        {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"},
    )


def evaluate(lm_eval: Path, tasks: Path, kind: str, arguments: str) -> dict[str, list[tuple[float, str]]]:
    """For each task, every log-likelihood, and whether its continuation was the greedy one."""
    results = tasks / kind
    command = [str(lm_eval), "--model", kind, "--model_args", arguments, "--device", "cpu"]
    command += ["--tasks", "capitals,prose", "--include_path", str(tasks), "--batch_size", "8"]
    command += ["--log_samples", "--output_path", str(results)]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "no_proxy": "127.0.0.1"}
    )
    if done.returncode != 0:
        raise RunError(f"lm_eval failed with {kind}:\n{done.stderr[-4000:]}")
    return {
        file.name.split("_")[1]: [
            (float(response[0]), response[1]) if isinstance(response, list) else (float(response), "")
            for line in file.read_text().splitlines()
            for response in json.loads(line)["filtered_resps"]
        ]
        for file in sorted(results.rglob("samples_*.jsonl"))
    }


def compare(name: str, ours: list[tuple[float, str]], theirs: list[tuple[float, str]]) -> Check:
    pairs = list(zip(ours, theirs, strict=True))
    worst = max(abs(a / b - 1) for (a, _), (b, _) in pairs)
    agreed = sum(a == b for (_, a), (_, b) in pairs)
    text = f"{name}: {len(pairs)} log-likelihoods differ by at most {worst:.1e} of their value"
    text += f"; {agreed} agree on greediness"
    return worst < ALLOWED_SHARE and agreed == len(pairs), text


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Compare lm-evaluation-harness's results with transformers'."
    )
    parser.add_argument("lm_eval", type=Path, help="the harness's program")
    parser.add_argument("--program", type=Path, default=PLIMSOLL, help="the plimsoll program")
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_tasks(folder)
            theirs = evaluate(args.lm_eval, folder, "hf", f"pretrained={MODEL},dtype=float32")
            flags = ("--device", "cpu", "--tp", 2, "--dtype", "float32")
            with Server(MODEL, *flags, program=args.program) as server:
                arguments = (
                    f"model={MODEL},base_url=http://{server.http_address}/v1/completions,max_length=1024"
                )
                ours = evaluate(args.lm_eval, folder, "local-completions", arguments)
        return report([compare(task, ours[task], theirs[task]) for task in ("capitals", "prose")])
    except (RunError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")
