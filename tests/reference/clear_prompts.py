"""Searches for random prompts on which rounding cannot change a choice, of an expert or of the next token.
One changed choice would swamp the error that the tests measure."""

import copy
import random
from collections.abc import Iterator
from unittest import mock

import torch

# Each token of the continuation leads the next best by this many nats.
MARGIN = 0.3
# The last expert, or group of experts, that is chosen leads the next by this many standard deviations of the
# scores. A prompt's tokens can be picked one by one, so more can be asked of them.
PROMPT_ROUTING_MARGIN, OUTPUT_ROUTING_MARGIN = 0.12, 0.06
ENDING_TOKENS = 3  # those of the prompt that differ from one try to the next
TRIES_AT_ONCE, MOST_TRIES = 128, 1 << 18
BATCHES_FOR_EACH_VARIETY = 16


def _routing_lead(scores: torch.Tensor, count: int) -> torch.Tensor:
    """For each row of [rows, experts]. Experts outside the chosen groups score minus infinity."""
    if count >= scores.shape[-1]:
        return torch.full(scores.shape[:1], torch.inf)
    if torch.allclose(scores.sum(-1), torch.ones(1)):
        scores = scores.log()  # they are a softmax's, and rounding acts on its logits
    best = scores.topk(count + 1).values
    return (best[:, -2] - best[:, -1]) / scores[scores.isfinite()].std()


class Sequences:
    """Token sequences of one length, with transformers' cache of them."""

    def __init__(self, model):
        self.model, self.cache = model, None
        self.tokens = torch.zeros(1, 0, dtype=torch.long)
        self.logits = torch.zeros(1, 0)

    def keep(self, rows: torch.Tensor) -> None:
        """A row may be named more than once."""
        self.tokens, self.logits = self.tokens[rows], self.logits[rows]
        if self.cache is not None:
            self.cache.reorder_cache(rows)

    def branches(self, count: int) -> "Sequences":
        """That many copies of the first sequence."""
        other = copy.copy(self)
        other.cache = copy.deepcopy(self.cache)
        other.keep(torch.zeros(count, dtype=torch.long))
        return other

    def append(self, tokens: torch.Tensor, routing_margin: float) -> None:
        """Gives each sequence one more token, and drops those in which it is not clearly routed."""
        leads, topk = [torch.full(tokens.shape, torch.inf)], torch.topk

        def watch(scores, k, *args, **options):  # every family's router chooses through this function
            leads.append(_routing_lead(scores.reshape(len(tokens), -1), k))
            return topk(scores, k, *args, **options)

        with mock.patch("torch.topk", watch):
            result = self.model(tokens[:, None], cache=self.cache, use_cache=True)
        self.tokens = torch.cat([self.tokens, tokens[:, None]], 1)
        self.cache, self.logits = result.cache, result.logits[:, -1]
        self.keep((torch.stack(leads).amin(0) >= routing_margin).nonzero()[:, 0])

    def append_random(self, rng: random.Random) -> None:
        vocab = range(self.model.config.get_text_config().vocab_size)
        self.append(torch.tensor(rng.choices(vocab, k=len(self.tokens))), PROMPT_ROUTING_MARGIN)

    def append_likeliest(self) -> None:
        best = self.logits.topk(2).values
        self.keep((best[:, 0] - best[:, 1] >= MARGIN).nonzero()[:, 0])
        if len(self.tokens):
            self.append(self.logits.argmax(-1), OUTPUT_ROUTING_MARGIN)


def clear_prompts(model, seed: str, prompt_tokens: int, output_tokens: int) -> Iterator[list[int]]:
    rng, stem = random.Random(seed), Sequences(model)
    while stem.tokens.shape[1] < prompt_tokens - ENDING_TOKENS:
        tries = stem.branches(8)
        tries.append_random(rng)
        if len(tries.tokens):
            stem = tries
    for batch in range(MOST_TRIES // TRIES_AT_ONCE):
        tries = stem.branches(TRIES_AT_ONCE)
        while len(tries.tokens) and tries.tokens.shape[1] < prompt_tokens + output_tokens:
            if tries.tokens.shape[1] < prompt_tokens:
                tries.keep(torch.arange(TRIES_AT_ONCE) % len(tries.tokens))
                tries.append_random(rng)
            else:
                tries.append_likeliest()
        # A random model soon repeats one token, whose errors then all go the same way. So variety is asked
        # for, and less of it as the search goes on.
        variety = output_tokens * 3 // 4 - batch // BATCHES_FOR_EACH_VARIETY
        for tokens in tries.tokens.tolist():
            if len(set(tokens[prompt_tokens:])) >= variety:
                yield tokens[:prompt_tokens]
