"""The stage that runs SmolLM2's published weights on the GPU, against logprobs recorded from transformers."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path

from tools import logprob_error
from tools.gpu_check.programs import UNTRIED, Failed, Programs, Skipped
from tools.paths import ROOT

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
VALUES_FOLDERS = (ROOT / "libexec/values", ROOT / "tests/reference/values")  # in a bundle, and in a clone


def _hub_cache() -> Path:
    """Where `plimsoll` and the hub's own client keep models."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    home = Path(os.environ.get("HF_HOME") or caches / "huggingface")
    return Path(os.environ.get("HF_HUB_CACHE") or home / "hub")


# It is found now, since each stage gets an XDG_CACHE_HOME of its own.
SNAPSHOTS = _hub_cache() / f"models--{REPOSITORY.replace('/', '--')}" / "snapshots"


def smollm2(programs: Programs, folder: Path) -> Iterator[str]:
    name = "smollm2-short.json" if programs.emulated else "smollm2.json"
    values = json.loads(next(filter(Path.exists, (at / name for at in VALUES_FOLDERS))).read_text())
    model = programs.smollm2 or SNAPSHOTS / values["commit"]
    if not programs.smollm2 and not (model / "model.safetensors").exists():
        raise Skipped(f"{REPOSITORY} is not in the Hugging Face cache; give its folder with --smollm2")
    prompt, output = values["prompt"], values["output"]
    answer = programs.run_json(
        "run",
        model,
        *programs.on_gpu(0),
        *("--prompt-token-ids", ",".join(map(str, prompt)), "--max-tokens", len(output)),
        *("--temperature", 0, "--ignore-eos", "--logprobs", 20, "--prompt-logprobs", 20),
        *("--max-model-len", 256, "--kv-tokens", 256, "--max-num-seqs", 1),
        *(("--max-num-batched-tokens", 16, *UNTRIED) if programs.emulated else ()),
    )
    yield f"{len(prompt)} tokens of prompt and {len(output)} of output, against {values['made_with']} in fp32"
    if answer["token_ids"] != output:
        raise Failed(f"the greedy output is {answer['token_ids']}, where transformers gives {output}")
    yield "the greedy output is the same"
    entries = answer["prompt_logprobs"] + answer["logprobs"]
    errors = {part: logprob_error.compare(values[part], entries) for part in ("prefill", "decode")}
    for part, error in errors.items():
        yield f"{part}: RMS error {error.rms:.4f} nats, {error.ratio:.2f} times that of transformers in bf16"
    if not all(error.ratio <= logprob_error.BOUND for error in errors.values()):
        raise Failed(f"the error is over {logprob_error.BOUND} times that of transformers in bf16")
