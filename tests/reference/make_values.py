#!/usr/bin/env python3
"""Writes the reference values in tests/reference/values, so that the tests need no PyTorch.

    pip install -r tests/reference/requirements.txt
    python3 tests/reference/make_values.py [NAME ...]

Each file holds a prompt, its greedy continuation, and logprobs from transformers in fp32: at some of the
prompt's positions and at all of the continuation's, for the token there and for the likeliest few. Beside
them is the baseline: the RMS error of transformers in bf16, with an fp32 head, on the same entries.
"""

import argparse
import json
import tempfile
from pathlib import Path

import tools_path

import torch
import transformers
from clear_prompts import MARGIN, clear_prompts
from huggingface_hub import snapshot_download
from oracles import load, quieten
from reference import EXCERPTS, PUBLISHED, VALUES, fingerprint

from tools.models.make_model import make_model
from tools.models.recipes import PRESETS

PROMPT_TOKENS = 77  # ends inside a page, so that the continuation crosses into the next
LONG_PROMPTS = {"tiny-llama-head-64": 701}  # spans many of attention's blocks
SCORED_POSITIONS = 64
OUTPUT_TOKENS = 12
ROUTED_OUTPUT_TOKENS = 8  # a longer output whose routing is all clear takes too long to find
ALTERNATIVES = 4

PASSAGE = (
    "The harbour master walked along the quay at dawn and read the marks on every hull. A ship that sat too "
    "low in the water was not allowed to sail until its crew had carried some of the cargo ashore. In 1876, "
    "when the rule was new, owners complained bitterly; their sailors did not. Forty years later, his "
    "daughter kept the same habit. She walked along the quay at dawn and read the marks on every hull. A "
    "ship that sat too low"
)
EXCERPT = "The days of the week are Monday, Tuesday, Wednesday,"
EXCERPT_OUTPUT_TOKENS = 4


class Oracle:
    """One model in transformers, in both precisions."""

    def __init__(self, folder: Path):
        self.exact, self.rounded = (load(folder, dtype) for dtype in (torch.float32, torch.bfloat16))

    def logprobs(self, model, tokens: list[int]) -> torch.Tensor:
        """[tokens, vocabulary]; row i predicts token i + 1. The head is always the fp32 model's."""
        hidden = model.base_model(torch.tensor([tokens])).last_hidden_state[0]
        logits = self.exact.lm_head(hidden.float())
        cap = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
        return (cap * torch.tanh(logits / cap) if cap else logits).log_softmax(-1)

    def generated_logprobs(self, model, prompt: list[int], output: list[int]) -> torch.Tensor:
        """Like `logprobs`, with a pass for each new token, since longrope depends on the length so far."""
        later = [self.logprobs(model, prompt + output[:count])[-1:] for count in range(1, len(output))]
        return torch.cat([self.logprobs(model, prompt), *later])

    def continuation(self, prompt: list[int], count: int) -> list[int] | None:
        """The greedy output, or None if one of its choices is close."""
        output: list[int] = []
        for _ in range(count):
            best = self.logprobs(self.exact, prompt + output)[-1].topk(2)
            if best.values[0] - best.values[1] < MARGIN:
                return None
            output.append(int(best.indices[0]))
        return output


def measure(oracle: Oracle, prompt: list[int], output: list[int]) -> dict:
    tokens = prompt + output
    exact, rounded = (
        oracle.generated_logprobs(model, prompt, output) for model in (oracle.exact, oracle.rounded)
    )

    def part(positions: list[int]) -> dict:
        entries = [
            (at, token)
            for at in positions
            for token in dict.fromkeys([tokens[at], *exact[at - 1].topk(ALTERNATIVES).indices.tolist()])
        ]
        errors = torch.stack([rounded[at - 1, token] - exact[at - 1, token] for at, token in entries])
        logprobs: dict[int, dict[int, float]] = {at: {} for at in positions}
        for at, token in entries:
            logprobs[at][token] = round(float(exact[at - 1, token]), 6)
        return {"bf16_error": round(float(errors.square().mean().sqrt()), 6), "logprobs": logprobs}

    scored = torch.linspace(1, len(prompt) - 1, min(SCORED_POSITIONS, len(prompt) - 1)).round().int().tolist()
    return {
        "prompt": prompt,
        "output": output,
        "prefill": part(scored),
        "decode": part(list(range(len(prompt), len(tokens)))),
    }


def make_values(name: str, scratch: Path) -> dict:
    if repository := (PUBLISHED | EXCERPTS).get(name):
        folder = Path(snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"]))
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        oracle, origin = Oracle(folder), {"commit": folder.name}
        count = EXCERPT_OUTPUT_TOKENS if name in EXCERPTS else OUTPUT_TOKENS
        prompts = iter([tokenizer.encode(EXCERPT if name in EXCERPTS else PASSAGE)])
    else:
        folder = make_model(name, scratch / name)
        oracle, origin = Oracle(folder), {"fingerprint": fingerprint(folder)}
        count = ROUTED_OUTPUT_TOKENS if PRESETS[name].experts else OUTPUT_TOKENS
        prompts = clear_prompts(oracle.exact, name, LONG_PROMPTS.get(name, PROMPT_TOKENS), count)
    for prompt in prompts:
        if output := oracle.continuation(prompt, count):
            made_with = f"transformers {transformers.__version__}, torch {torch.__version__}"
            return {"made_with": made_with, **origin, **measure(oracle, prompt, output)}
    raise SystemExit(f"{name}: no prompt has a continuation with a margin of {MARGIN}; change the prompt")


def dump(value: object, indent: str = "") -> str:
    """JSON with a line for each position, so that a diff can be read."""
    if not isinstance(value, dict) or all(isinstance(item, float) for item in value.values()):
        return json.dumps(value)
    lines = (f'{indent} "{key}": {dump(item, indent + " ")}' for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def main() -> None:
    names = [*(name for name in PRESETS if name.startswith("tiny-")), *PUBLISHED, *EXCERPTS]
    parser = argparse.ArgumentParser(description="Write reference logprobs with transformers.")
    parser.add_argument("names", nargs="*", default=names, metavar="NAME", help=", ".join(names))
    chosen = parser.parse_args().names
    if unknown := set(chosen) - set(names):
        parser.error(f"no model is called {', '.join(sorted(unknown))}; see --help")
    quieten()
    VALUES.mkdir(exist_ok=True)
    with torch.inference_mode(), tempfile.TemporaryDirectory() as scratch:
        for name in chosen:
            values = make_values(name, Path(scratch))
            (VALUES / f"{name}.json").write_text(dump(values) + "\n")
            print(
                name, *(f"{part} {values[part]['bf16_error']}" for part in ("prefill", "decode")), flush=True
            )


if __name__ == "__main__":
    main()
