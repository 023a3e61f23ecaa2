"""What the well-behaved clients ask. A question depends on nothing but the seed and its number."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import Any

from tools.models.recipes import TOKENIZER_VOCAB

CONTEXT_TOKENS = 1024
KIND_SHARES = {"short": 88, "long": 2, "scored": 3, "several": 4, "cancelled": 2, "slow": 1}
ROUTE_SHARES = {"grpc": 2, "http": 1, "http stream": 1}
WORDS = ("the", "ship", "sits", "low", "in", "a", "northern", "sea", "déjà", "🚢")
SAMPLINGS: tuple[dict[str, Any], ...] = (
    {"temperature": 0},
    {"temperature": 0.8, "top_p": 0.9},
    {"top_k": 20, "min_p": 0.02, "repetition_penalty": 1.2},
    {"presence_penalty": 0.5, "frequency_penalty": 0.3, "logit_bias": {65: 3, 66: -100}},
)


@dataclass(frozen=True)
class Question:
    number: int
    kind: str
    route: str
    fields: dict[str, Any]  # of a GenerateRequest


def _tokens(draw: random.Random, shortest: int, longest: int) -> list[int]:
    """Half of all prompts begin with one of a few prefixes, for the prefix cache to find."""
    count = draw.randint(shortest, longest)
    shared = draw.choice((0, draw.randint(0, count)))
    prefix = random.Random(draw.randrange(4)).choices(range(TOKENIZER_VOCAB), k=shared)
    return prefix + draw.choices(range(TOKENIZER_VOCAB), k=count - shared)


def _shape(kind: str, draw: random.Random) -> dict[str, Any]:
    if kind == "short":
        text = " ".join(draw.choices(WORDS, k=draw.randint(1, 8)))
        prompt = draw.choice(({"prompt": text}, {"messages": [{"role": "user", "content": text}]}))
        return {**prompt, "max_tokens": draw.randint(1, 8), "stop": draw.choice(([], ["a", "th"]))}
    if kind == "scored":
        scores = {"prompt_logprobs": draw.choice((0, 1, 5)), "max_tokens": draw.randint(0, 4)}
        return {"prompt_token_ids": _tokens(draw, 1, 300), **scores}
    if kind == "several":
        prompts = [{"prompt_token_ids": _tokens(draw, 1, 100)} for _ in range(draw.randint(1, 3))]
        return {"prompts": prompts, "n": draw.randint(1, 3), "max_tokens": 6}
    lasting = {"ignore_eos": True, "max_tokens": draw.randint(30, 120)}
    if kind == "slow":
        lasting["logprobs"] = 5
    # Short prompts with long outputs outgrow the pages that they were admitted with.
    longest = draw.choice((50, 50, CONTEXT_TOKENS - lasting["max_tokens"]))
    return {"prompt_token_ids": _tokens(draw, longest // 2, longest), **lasting}


def invent(seed: int, number: int) -> Question:
    draw = random.Random(f"{seed} {number}")
    (kind,) = draw.choices(list(KIND_SHARES), list(KIND_SHARES.values()))
    (route,) = draw.choices(list(ROUTE_SHARES), list(ROUTE_SHARES.values()))
    if route == "http" and kind in ("cancelled", "slow"):
        route = "http stream"
    fields = {"seed": number, "logprobs": 0, **draw.choice(SAMPLINGS), **_shape(kind, draw)}
    return Question(number=number, kind=kind, route=route, fields=fields)


def as_openai(question: Question) -> tuple[str, dict[str, Any]]:
    """The path and the body of the same request in OpenAI's API."""
    body = {**question.fields, "stream": question.route == "http stream", "return_token_ids": True}
    if "messages" in body:
        return "/v1/chat/completions", {**body, "logprobs": True}
    if "prompts" in body:
        body["prompt"] = [prompt["prompt_token_ids"] for prompt in body.pop("prompts")]
    if "prompt_token_ids" in body:
        body["prompt"] = body.pop("prompt_token_ids")
    return "/v1/completions", body
