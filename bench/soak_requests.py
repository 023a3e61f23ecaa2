"""The soak's clients: what they ask, how they behave, and a compact record of what they were told."""

from __future__ import annotations

import itertools
import random
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from recipes import TOKENIZER_VOCAB
from served import PATIENCE_S, Served, grpc, pb, pb_grpc

CONTEXT_TOKENS = 1024
KIND_SHARES = {
    "short": 50,
    "long": 10,
    "scored": 12,
    "several": 8,
    "cancelled": 10,
    "abandoned": 5,
    "slow": 5,
}
STALL_S = 0.5
RETRY_S = 0.05
# With these, a client that does not read soon stops the server's writes.
SMALL_WINDOW = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024))
WORDS = ("the", "ship", "sits", "low", "in", "a", "northern", "sea", "déjà", "🚢")


def _tokens(draw: random.Random, shortest: int, longest: int) -> list[int]:
    """Half of all prompts begin with one of a few preambles, for the prefix cache to find."""
    count = draw.randint(shortest, longest)
    shared = draw.choice((0, draw.randint(0, count)))
    preamble = random.Random(draw.randrange(4)).choices(range(TOKENIZER_VOCAB), k=shared)
    return preamble + draw.choices(range(TOKENIZER_VOCAB), k=count - shared)


def _text(draw: random.Random) -> str:
    return " ".join(draw.choices(WORDS, k=draw.randint(1, 20)))


def _shape(kind: str, draw: random.Random) -> dict[str, Any]:
    if kind == "short":
        prompt = draw.choice(
            ({"prompt": _text(draw)}, {"messages": [{"role": "user", "content": _text(draw)}]})
        )
        return {**prompt, "max_tokens": draw.randint(1, 24), "stop": draw.choice(([], ["a", "th"]))}
    if kind == "scored":
        scores = {"prompt_logprobs": draw.choice((0, 1, 20)), "max_tokens": draw.randint(0, 4)}
        return {"prompt_token_ids": _tokens(draw, 1, 600), **scores}
    if kind == "several":
        n = draw.randint(1, 3)
        prompts = [{"prompt_token_ids": _tokens(draw, 1, 200)} for _ in range(draw.randint(1, 3))]
        return {"prompts": prompts, "n": n, "best_of": n + draw.randint(0, 2), "max_tokens": 12}
    lasting = {"ignore_eos": True, "max_tokens": draw.randint(50, 200)}
    if kind in ("slow", "abandoned"):
        lasting.update(logprobs=20, max_tokens=draw.randint(200, 300))
    # Short prompts with long outputs outgrow the pages that they were admitted with.
    longest = draw.choice((50, 50, CONTEXT_TOKENS - lasting["max_tokens"]))
    return {"prompt_token_ids": _tokens(draw, longest // 2, longest), **lasting}


def invent(seed: int, number: int) -> tuple[str, Any]:
    """A request's kind and its message. They depend on nothing but the arguments."""
    draw = random.Random(f"{seed} {number}")
    (kind,) = draw.choices(list(KIND_SHARES), list(KIND_SHARES.values()))
    sampling = draw.choice(
        (
            {"temperature": 0},
            {"temperature": 0.8, "top_p": 0.9},
            {"top_k": 20, "min_p": 0.02, "repetition_penalty": 1.2},
            {"presence_penalty": 0.5, "frequency_penalty": 0.3, "logit_bias": {65: 3, 66: -100}},
        )
    )
    return kind, pb.GenerateRequest(**{"seed": number, "logprobs": 0, **sampling, **_shape(kind, draw)})


@dataclass
class Answer:
    """For each choice and field, a hash of each entry. It does not depend on where replies were cut."""

    parts: defaultdict[tuple[int, str], array[int]] = field(
        default_factory=lambda: defaultdict(lambda: array("q"))
    )
    complete: bool = False
    refusals: int = 0
    error: str = ""

    def read(self, replies: Iterable[Any]) -> None:
        for reply in replies:
            entries = {
                "tokens": reply.token_ids,
                "text": reply.text,
                "logprobs": [entry.SerializeToString() for entry in reply.logprobs],
                "prompt_logprobs": [entry.SerializeToString() for entry in reply.prompt_logprobs],
                "finish": [reply.finish_reason] if reply.finish_reason else [],
            }
            for name, values in entries.items():
                if values:
                    self.parts[reply.index, name].extend(map(hash, values))

    def agrees_with(self, whole: Answer) -> bool:
        if not whole.complete:
            return False
        if self.complete:
            return self.parts == whole.parts
        return all(whole.parts[key][: len(values)] == values for key, values in self.parts.items())


def _converse(stub: Any, kind: str, request: Any, answer: Answer) -> None:
    call = stub.Generate(request, timeout=PATIENCE_S)
    if kind == "cancelled":
        answer.read(itertools.islice(call, request.seed % 8))
        call.cancel()
        return
    if kind in ("slow", "abandoned"):
        answer.read(itertools.islice(call, 1))
        time.sleep(STALL_S)
    if kind != "abandoned":
        answer.read(call)
        finished = sum(name == "finish" for _, name in answer.parts)
        answer.complete = finished == max(len(request.prompts), 1) * max(request.n, 1)
        answer.error = "" if answer.complete else "the stream ended early"


def ask(server: Served, kind: str, request: Any) -> Answer:
    """Behaves as `kind` says. A refusal for a full queue is retried, unless it came after a reply."""
    answer = Answer()
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            if kind in ("slow", "abandoned"):
                with server.connect(*SMALL_WINDOW) as channel:
                    _converse(pb_grpc.InferenceStub(channel), kind, request, answer)
            else:
                _converse(server.stub, kind, request, answer)
            return answer
        except grpc.RpcError as error:
            if (
                error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED
                or answer.parts
                or time.monotonic() > deadline
            ):
                answer.error = f"{error.code().name}: {error.details()}"
                return answer
        answer.refusals += 1
        time.sleep(RETRY_S)
