"""Every field that OpenAI's client or vLLM's server knows is served, accepted, or refused with a remedy."""

from __future__ import annotations

import re
from typing import Any

import openai
import pytest
from harness import Server
from openai.types import completion_create_params as completion
from openai.types.chat import completion_create_params as chat
from scripted_server import CONTEXT, Code, assert_fails
from web import fetch, openai_client

from tools.models.recipes import BEGIN_ID

CHAT, COMPLETION = "/v1/chat/completions", "/v1/completions"
# After ">" the scripted model says "go END".
REQUESTS = {
    CHAT: {"messages": [{"role": "assistant", "content": "a>"}], "continue_final_message": True},
    COMPLETION: {"prompt": ">"},
}

# Values that leave that answer as it is, each other than the default where there is such a value.
HARMLESS: dict[str, Any] = {
    "model": "scripted",
    "max_tokens": 2,
    "n": 1,
    "best_of": 2,
    "seed": 7,
    "stop": ["zz"],
    "stream": False,
    "temperature": 0.5,
    "top_p": 0.9,
    "frequency_penalty": 0.1,
    "presence_penalty": 0.1,
    "user": "u",
    "logit_bias": {"1": 1},
    "stream_options": {"include_obfuscation": False},
    "echo": False,
    "suffix": "",
    "metadata": {"a": "b"},
    "store": True,
    "service_tier": "flex",
    "safety_identifier": "u",
    "prompt_cache_key": "k",
    "prompt_cache_retention": "24h",
    "prompt_cache_options": {"ttl": "30m"},
    "verbosity": "medium",
    "modalities": ["text"],
    "response_format": {"type": "text"},
    "prediction": {"type": "content", "content": "go"},
    # vLLM's own
    "top_k": 5,
    "min_p": 0.1,
    "repetition_penalty": 1.1,
    "length_penalty": 2.0,
    "use_beam_search": False,
    "stop_token_ids": [1],
    "include_stop_str_in_output": True,
    "ignore_eos": True,
    "min_tokens": 1,
    "skip_special_tokens": False,
    "spaces_between_special_tokens": False,
    "add_special_tokens": True,
    "truncate_prompt_tokens": 2,
    "truncation_side": "left",
    "prompt_logprobs": 1,
    "bad_words": [],
    "priority": 1,
    "cache_salt": "s",
    "request_id": "r",
    "session_id": "s",
    "stream_interval": 4,
    "watermarking": False,
    "return_token_ids": True,
    "return_tokens_as_token_ids": True,
    "return_token_offsets": True,
    "return_mm_kwargs": False,
    "routed_experts_prompt_start": 1,
    "thinking_token_budget": -1,
    "kv_transfer_params": {},
    "ec_transfer_params": {},
    "vllm_xargs": {},
    "repetition_detection": {},
    "structured_outputs": {"disable_fallback": True},
}
HARMLESS_IN = {
    COMPLETION: {"logprobs": 1},
    CHAT: {
        "logprobs": True,
        "top_logprobs": 1,
        "max_completion_tokens": 2,
        "parallel_tool_calls": False,
        "tools": [],
        "tool_choice": "auto",
        "functions": [],
        "function_call": "none",
        "add_generation_prompt": False,
        "chat_template_kwargs": {"a": 1},
        "documents": [],
        "include_reasoning": False,
        "reasoning_effort": "low",
        "thinking_token_budget": 0,
        "return_prompt_text": True,
        "media_io_kwargs": {"video": {"fps": 1}},
        "mm_processor_kwargs": {"num_crops": 4},
    },
}
REFUSED = {
    "audio": {"voice": "alloy"},
    "modalities": ["text", "audio"],
    "moderation": {"model": "m"},
    "web_search_options": {},
    "verbosity": "low",
    "suffix": "}",
    "use_beam_search": True,
    "watermarking": True,
    "logprob_token_ids": [1],
    "allowed_token_ids": [1],
    "bad_words": ["go"],
    "chat_template": "x",
    "kv_transfer_params": {"a": 1},
    "ec_transfer_params": {"a": 1},
    "vllm_xargs": {"a": 1},
    "repetition_detection": {"max_pattern_size": 3},
    "prompt_embeds": "AAAA",
}


@pytest.mark.parametrize(
    ("path", "declared"),
    [(CHAT, chat.CompletionCreateParamsStreaming), (COMPLETION, completion.CompletionCreateParamsStreaming)],
)
def test_every_field_has_its_place(server: Server, path: str, declared: Any) -> None:
    harmless = {**REQUESTS[path], **HARMLESS, **HARMLESS_IN[path]}
    assert declared.__annotations__.keys() <= harmless.keys() | REFUSED.keys()
    (choice,) = fetch(server, path, harmless).json()["choices"]
    assert (choice["message"]["content"] if path == CHAT else choice["text"]) == "go"
    for name, value in REFUSED.items():
        fetch(server, path, {**REQUESTS[path], name: value}).assert_error(
            400, f"^{name} is not supported.*: ."
        )


def test_each_choice_opens_with_its_role_alone(server: Server) -> None:
    request = {"model": "", "n": 5, "logprobs": True, "max_tokens": 3, "messages": REQUESTS[CHAT]["messages"]}
    client, extra = openai_client(server), {"continue_final_message": True}
    with client.chat.completions.stream(**request, extra_body=extra) as stream:
        parts = [event.chunk.choices[0] for event in stream if event.type == "chunk"]
        joined = stream.current_completion_snapshot
    openings = [part for part in parts if part.delta.role]
    assert [(part.index, part.delta.content, part.logprobs) for part in openings] == [
        (i, "", None) for i in range(5)
    ]
    assert all(next(p for p in parts if p.index == part.index) is part for part in openings)
    assert [[entry.token for entry in c.logprobs.content] for c in joined.choices] == [["g", "o", " "]] * 5


def test_a_chat_gives_its_prompt_back(server: Server) -> None:
    request = {"messages": [{"role": "user", "content": 'é"😊' * 700}], "add_special_tokens": True}
    tokens = fetch(server, "/tokenize", request).json()["tokens"]
    assert tokens[:2] == [BEGIN_ID] * 2
    text = fetch(server, "/detokenize", {"tokens": tokens[1:]}).json()["prompt"]
    request |= {"return_token_ids": True, "return_prompt_text": True, "max_tokens": 2}
    first, *later, _ = fetch(server, CHAT, {**request, "stream": True}).events()
    for answer in (first, fetch(server, CHAT, request).json()):
        assert (answer["prompt_token_ids"], answer["prompt_text"]) == (tokens, text)
    assert later and not any("prompt_token_ids" in event for event in later)


def test_what_cannot_fit_is_refused_in_openais_words(server: Server) -> None:
    client = openai_client(server)
    opening = rf"This model's maximum context length is {CONTEXT} tokens\. However, "
    counts = opening + r"you requested (\d+) tokens \((\d+) in the messages, (\d+) in the completion\)"

    def refusal(content: str, **options: Any) -> str:
        with pytest.raises(openai.BadRequestError) as caught:
            client.chat.completions.create(
                model="", messages=[{"role": "user", "content": content}], **options
            )
        assert caught.value.code == "context_length_exceeded"
        return caught.value.body["message"]

    for content, options in (("?" * CONTEXT, {"stream": True}), ("?", {"max_tokens": CONTEXT})):
        total, prompt, output = map(int, re.match(counts, refusal(content, **options)).groups())
        assert (total, output) == (prompt + output, options.get("max_tokens", 1))
    assert re.match(opening, refusal("?" * (1 << 20)))
    assert (
        fetch(server, COMPLETION, {"prompt": "a", "top_k": -2}).json(400)["error"]["code"]
        == "invalid_request"
    )
    fetch(server, "/v2/models/scripted/generate", {"text_input": "?" * CONTEXT}).assert_error(400, opening)
    assert_fails(Code.INVALID_ARGUMENT, opening, lambda: server.generate(prompt="?" * CONTEXT))


def test_documents_that_the_template_ignores_are_refused(server: Server) -> None:
    answer = fetch(server, CHAT, {**REQUESTS[CHAT], "documents": [{"text": "High tide is at noon."}]})
    answer.assert_error(400, "would leave out the documents")
