"""Serves one request on the emulated GPU, and reads from its log what that took."""

import math
import random

from harness import Server, emulated_gpu

LIMITS = ("--max-model-len", 400, "--max-num-seqs", 32, "--max-num-batched-tokens", 320)
ROUNDING_NATS = 0.03  # RMS, between two orders of summing in bfloat16


def prompt_of(tokens, seed=0):
    return random.Random(seed).choices(range(256), k=tokens)


def events_in(log):
    return [(event, int(size), name) for _, gpu, event, size, name in map(_fields, log.open()) if gpu == "0"]


def _fields(line):
    return line.rstrip("\n").split("\t")


def decode_steps(events):
    """The work of each step that has no rows of a prompt."""
    steps = []
    for event, size, name in events:
        if "embed_kernel" in name and event == "kernel":
            steps.append([])
        if steps and event in ("kernel", "product", "collective") and "transfer_kernel" not in name:
            steps[-1].append((event, size, name))
    return [step for step in steps if not any("prefill_" in name for *_, name in step)]


def distance(ours, theirs):
    pairs = list(zip(ours, theirs, strict=True))
    assert all(a.token_id == b.token_id for a, b in pairs)
    return math.sqrt(sum((a.logprob - b.logprob) ** 2 for a, b in pairs) / len(pairs))


def serve_once(log, folder, *flags, env=None, **request):
    """The choices, and GPU 0's events since ready. Nothing may allocate by then."""
    log.unlink(missing_ok=True)
    env = {"EMULATED_GPU_LOG": log, **(env or {})}
    request = {"prompt_token_ids": prompt_of(20), "max_tokens": 3, "temperature": 0, **request}
    with Server(folder, *emulated_gpu(), "--tp", 1, *LIMITS, *flags, env=env) as server:
        at_ready = len(events_in(log))
        choices = server.generate(ignore_eos=True, **request)
        events = events_in(log)[at_ready:]
    assert not [name for event, _, name in events if event == "allocate"]
    return choices, events
