"""Times streams of tokens as a gRPC client sees them."""

from __future__ import annotations

import random
import time
from typing import NamedTuple

from tools.grpc_client import GrpcServer, pb
from tools.models.recipes import TOKENIZER_VOCAB


class Workload(NamedTuple):
    """Each stream's numbers of tokens, and how many streams run at once."""

    prompt: int
    output: int
    streams: int = 1


class Speeds(NamedTuple):
    """Tokens a second, over all streams."""

    prefill: float
    decode: float


def measure(server: GrpcServer, work: Workload) -> Speeds:
    """Prefill lasts until every stream has a token, and decode from then until the first stream ends."""
    prompts = [
        pb.Prompt(prompt_token_ids=random.choices(range(TOKENIZER_VOCAB), k=work.prompt))
        for _ in range(work.streams)
    ]
    request = pb.GenerateRequest(prompts=prompts, max_tokens=work.output + 1, temperature=0, ignore_eos=True)
    counts = [0] * work.streams
    readings: list[tuple[float, int]] = []
    start = time.perf_counter()
    for reply in server.stub.Generate(request):
        counts[reply.index] += len(reply.token_ids)
        # A reading counts only when all the replies of a step have come, and while every stream still runs.
        ended = any(count > work.output for count in counts[:-1]) and counts[-1] <= work.output
        if reply.index == work.streams - 1 and min(counts) > 0 and not ended:
            readings.append((time.perf_counter(), sum(counts)))
    (first_at, first_count), (last_at, last_count) = readings[0], readings[-1]
    decode = (last_count - first_count) / (last_at - first_at) if last_count > first_count else 0
    return Speeds(prefill=work.streams * work.prompt / (first_at - start), decode=decode)
