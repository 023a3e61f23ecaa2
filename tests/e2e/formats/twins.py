"""Compares a checkpoint with its twin: the same weights, unpacked by another tool and saved in float32."""

import json
import random
import shutil
import struct
from pathlib import Path

import numpy as np
from harness import emulated_gpu, run_json

TAGS = {"float32": "F32", "float16": "F16", "int64": "I64", "int32": "I32", "int8": "I8", "uint8": "F8_E4M3"}
EXACT = ("--dtype", "float32")
# Reordered columns are summed in another order. One wrong code among thousands shows as ten times this.
REORDERED_NATS = 2e-5
GPU_NATS = 0.02  # float16 activations and weights, against float32


def save(source: Path, folder: Path, arrays: dict[str, np.ndarray], **config) -> Path:
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    header, end = {}, 0
    for name, a in arrays.items():
        header[name] = {
            "dtype": a.dtype.names[0] if a.dtype.names else TAGS[a.dtype.name],
            "shape": a.shape,
            "data_offsets": [end, end := end + a.nbytes],
        }
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(
        struct.pack("<Q", len(text)) + text + b"".join(a.tobytes() for a in arrays.values())
    )
    (folder / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | config))
    return folder


def logprobs(model: Path, *flags: object, tokens: int = 40, **options) -> np.ndarray:
    """Of a fixed prompt, whose last tokens go one by one, as in decode."""
    prompt = ",".join(map(str, random.Random(5).choices(range(320), k=tokens + 1)))
    steps = ("--max-num-batched-tokens", tokens - 1, "--max-num-seqs", 1, "--max-model-len", 64)
    answer = run_json(
        "run",
        model,
        "--prompt-token-ids",
        prompt,
        "--max-tokens",
        1,
        "--prompt-logprobs",
        3,
        *steps,
        *flags,
        **options,
    )
    return np.array(
        [[item["logprob"] for item in [entry, *entry["top"]]] for entry in answer["prompt_logprobs"][1:]]
    )


def distance(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.sqrt(np.mean((a - b) ** 2)))


def assert_same_on_cpu(model: Path, twin: Path, *flags: object, nats: float = 0) -> None:
    assert distance(logprobs(model, *EXACT, *flags), logprobs(twin, *EXACT, *flags)) <= nats


def assert_close_on_gpu(model: Path, twin: Path, *flags: object, **options) -> None:
    wide = ("--dtype", "float16", "--no-fp8-activations")
    ours = logprobs(model, *emulated_gpu(), *wide, *flags, tokens=20, **options)
    assert distance(ours, logprobs(twin, *EXACT, tokens=20)) <= GPU_NATS
