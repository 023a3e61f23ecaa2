"""OpenAI's API, through its own client where that can say what is meant."""

from __future__ import annotations

import json
import math
import shutil
from pathlib import Path
from typing import Any

import openai
import pytest
from harness import Server
from openai.types import Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from scripted_server import CONTEXT, NAMES, NOT_FINITE
from web import both_ways, complete, fetch, openai_client

from tools.models.recipes import BEGIN_ID, END_ID, TOKENIZER_VOCAB

HELLO = [{"role": "user", "content": "Hello"}]
UNIFORM = -math.log(TOKENIZER_VOCAB)


def test_the_client_completes_and_streams(server: Server) -> None:
    client = openai_client(server)
    answer = client.completions.create(model="scripted", prompt=">")
    assert (answer.object, answer.model, answer.id[:5]) == ("text_completion", "scripted", "cmpl-")
    assert [(c.text, c.finish_reason, c.logprobs) for c in answer.choices] == [
        ("go END" + "x" * 10, "length", None)
    ]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens, answer.usage.total_tokens) == (
        2,
        16,
        18,
    )

    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.completions.create(model="ensemble", prompt="!", **options)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "😊"
    assert [chunk.choices[0].finish_reason for chunk in chunks if chunk.choices[0].finish_reason] == ["stop"]
    assert all(chunk.usage is None and chunk.model == "ensemble" for chunk in chunks)
    assert (last.choices, last.usage.completion_tokens) == ([], 5)


def test_the_client_chats_and_streams(serve: Any, model: Any) -> None:
    server = serve(model())
    client = openai_client(server)
    request = {"model": "", "messages": HELLO, "max_completion_tokens": 20, "seed": 3, "n": 2}
    request |= {"logprobs": True, "top_logprobs": 3}
    whole = ChatCompletion.model_validate(client.chat.completions.create(**request).model_dump())
    expected = server.generate(messages=HELLO, max_tokens=20, seed=3, n=2, logprobs=3)
    for choice, other in zip(whole.choices, expected, strict=True):
        assert (choice.message.role, choice.message.content) == ("assistant", other.text)
        for entry, score in zip(choice.logprobs.content, other.logprobs, strict=True):
            assert (bytes(entry.bytes), entry.logprob) == (
                score.token_bytes,
                pytest.approx(score.logprob, rel=1e-8),
            )
            assert [bytes(top.bytes) for top in entry.top_logprobs] == [
                top.token_bytes for top in score.top_logprobs
            ]
    assert whole.usage.prompt_tokens == expected[0].usage.prompt_tokens

    with client.chat.completions.stream(**request) as stream:
        chunks = [
            ChatCompletionChunk.model_validate(e.chunk.model_dump()) for e in stream if e.type == "chunk"
        ]
        joined = stream.current_completion_snapshot
    assert [chunk.choices[0].delta.role for chunk in chunks].count("assistant") == 2
    for choice, other in zip(sorted(joined.choices, key=lambda c: c.index), whole.choices, strict=True):
        assert (choice.message.content, choice.finish_reason) == (other.message.content, other.finish_reason)


def test_models_are_listed_under_every_name(server: Server) -> None:
    client = openai_client(server)
    listed = [Model.model_validate(model.model_dump()) for model in client.models.list()]
    assert [(model.id, model.max_model_len) for model in listed] == [(name, CONTEXT) for name in NAMES]
    assert client.models.retrieve("org/long name").id == "org/long name"
    with pytest.raises(openai.NotFoundError, match=r"gpt-4.*scripted"):
        client.completions.create(model="gpt-4", prompt="a")


def test_a_batch_keeps_its_order_and_counts_each_prompt_once(server: Server) -> None:
    request = {"prompt": ["!", [ord(">")], "0"] * 30, "n": 2, "max_tokens": 6}
    choices = both_ways(server, **request)
    assert [choice["text"] for choice in choices] == ["😊", "😊", "go END", "go END", "\0z", "\0z"] * 30
    usage = complete(server, **request)["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (30 * 5, 60 * (5 + 6 + 3))


def test_a_stop_string_across_tokens_is_never_streamed(server: Server) -> None:
    (stopped,) = both_ways(server, prompt=">", stop="END")
    assert (stopped["text"], stopped["finish_reason"]) == ("go ", "stop")
    (cut,) = both_ways(server, prompt=">", stop=["END"], max_tokens=5)
    assert (cut["text"], cut["finish_reason"]) == ("go EN", "length")


def test_a_character_in_several_tokens_comes_whole_with_each_tokens_bytes(server: Server) -> None:
    chat = {
        "messages": [{"role": "assistant", "content": "!"}],
        "continue_final_message": True,
        "logprobs": True,
    }
    events = fetch(server, "/v1/chat/completions", {**chat, "stream": True, "max_tokens": 4}).events()
    parts = [event["choices"][0] for event in events[:-1]]
    assert [part["delta"]["content"] for part in parts if part["delta"]["content"]] == ["😊"]
    assert [entry["bytes"] for part in parts[1:] for entry in part["logprobs"]["content"]] == [
        [240],
        [159],
        [152],
        [138],
    ]

    (cut,) = both_ways(server, prompt="!", max_tokens=2, logprobs=0)
    assert (cut["text"], cut["logprobs"]["tokens"]) == ("\ufffd", ["bytes:\\xf0", "bytes:\\x9f"])


def test_logprobs_are_finite_and_taken_before_filters(server: Server) -> None:
    (choice,) = complete(server, prompt="?", max_tokens=1, top_k=1, temperature=0.01, logprobs=3, seed=1)[
        "choices"
    ]
    (top,) = choice["logprobs"]["top_logprobs"]
    assert [*choice["logprobs"]["token_logprobs"], *top.values()] == pytest.approx([UNIFORM] * (1 + len(top)))
    assert choice["logprobs"]["tokens"][0] in top


def test_scoring_without_generation_gives_the_same_when_cached(server: Server) -> None:
    for prompt in ([1, 5, 6], [1, 5, 6] * 40):
        first, second = (
            complete(server, prompt=prompt, echo=True, logprobs=1, max_tokens=0) for _ in range(2)
        )
        (choice,) = first["choices"]
        assert second["choices"] == [choice]
        assert choice["text"] == bytes(prompt).decode()
        scores = choice["logprobs"]
        assert {len(column) for column in scores.values()} == {len(prompt)}
        assert scores["token_logprobs"][:3] == [None, pytest.approx(0), pytest.approx(-45.25, abs=0.1)]
        assert scores["top_logprobs"][:2] == [None, {"\5": scores["token_logprobs"][1]}]
        assert list(scores["top_logprobs"][2]) == ["\t", "\6"]
        assert (first["usage"]["completion_tokens"], choice["finish_reason"]) == (0, "length")


def test_an_echo_is_the_prompt_as_it_was_sent(server: Server) -> None:
    prompt = "é😊" * 1500 + ">"
    (choice,) = both_ways(
        server, prompt=prompt, echo=True, max_tokens=2, logprobs=0, add_special_tokens=False
    )
    assert choice["text"] == prompt + "go"
    assert choice["logprobs"]["text_offset"][-3:] == [3000, 3001, 3002]
    assert [
        c["text"]
        for c in both_ways(server, prompt=[BEGIN_ID, *prompt.encode()], echo=True, max_tokens=2, n=2)
    ] == ["<|begin|>" + prompt + "go"] * 2
    twice = complete(server, prompt="a>", echo=True, max_tokens=1, logprobs=0, n=2, best_of=3)["choices"]
    assert [c["logprobs"]["tokens"] for c in twice] == [["<|begin|>", "a", ">", "g"]] * 2


def test_prompt_logprobs_have_vllms_shape(server: Server) -> None:
    (choice,) = both_ways(server, prompt=">gx", max_tokens=1, prompt_logprobs=0)
    assert choice["prompt_logprobs"] == [
        None,
        {"62": {"logprob": pytest.approx(-45.25, abs=0.1), "rank": 2, "decoded_token": ">"}},
        {"103": {"logprob": pytest.approx(0), "rank": 1, "decoded_token": "g"}},
        {"120": {"logprob": pytest.approx(-45.25, abs=0.1), "rank": 2, "decoded_token": "x"}},
    ]
    (choice,) = complete(server, prompt=">gx", max_tokens=0, prompt_logprobs=1)["choices"]
    assert [list(entry) for entry in choice["prompt_logprobs"][2:]] == [["103"], ["120", "111"]]
    chat = fetch(
        server, "/v1/chat/completions", {"messages": HELLO, "max_tokens": 1, "prompt_logprobs": 0}
    ).json()
    assert len(chat["prompt_logprobs"]) == chat["usage"]["prompt_tokens"]


def test_an_answer_larger_than_the_queue_is_written_in_pieces(serve: Any, folder: Path) -> None:
    server = serve(folder, "--max-queued-bytes", "4MiB")
    answer = fetch(
        server, "/v1/completions", {"prompt": [120] * 8000, "max_tokens": 0, "prompt_logprobs": 20}
    )
    assert len(answer.body) > 8 << 20
    assert [len(entry) for entry in answer.json()["choices"][0]["prompt_logprobs"][1:]] == [20] * 7999
    too_much = {"prompt": [[120] * 8000] * 4, "max_tokens": 0, "prompt_logprobs": 20}
    fetch(server, "/v1/completions", too_much).assert_error(400, "stream the answer.*--max-queued-bytes")


def test_a_batch_is_scored_through_a_cache_that_holds_one_prompt(serve: Any, folder: Path) -> None:
    server = serve(folder, "--max-model-len", 128, "--kv-tokens", 128, "--max-num-seqs", 2)
    prompts = [[40 + i] * 100 for i in range(20)] + [[7]] * 9
    choices = complete(server, prompt=prompts, max_tokens=0, echo=True, logprobs=0)["choices"]
    assert [len(choice["logprobs"]["tokens"]) for choice in choices] == list(map(len, prompts))


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        ({"prompt": "!", "ignore_eos": True, "temperature": 0, "max_tokens": 6}, [*"😊".encode(), END_ID, 0]),
        ({"prompt": "0", "min_tokens": 3, "temperature": 0, "max_tokens": 3}, [0, ord("z"), 0]),
        ({"prompt": ">", "stop_token_ids": [32]}, [*b"go "]),
        ({"prompt": "?", "logit_bias": {"65": 100}, "max_tokens": 1}, [65]),
        (
            {"prompt": "x", "repetition_penalty": 1000, "logit_bias": {"66": 1}, "top_k": 1, "max_tokens": 1},
            [66],
        ),
        ({"prompt": "?", "logit_bias": {"67": 1}, "min_p": 0.9, "max_tokens": 1.0}, [67]),
    ],
)
def test_vllms_options_take_effect(server: Server, fields: Any, tokens: list[int]) -> None:
    assert both_ways(server, **fields, return_token_ids=True)[0]["token_ids"] == tokens


def test_neutral_values_change_nothing(server: Server) -> None:
    neutral = {"top_k": -1, "use_beam_search": False, "spaces_between_special_tokens": False, "user": "u"}
    neutral |= {"suffix": None, "stop": [], "length_penalty": 1.0, "response_format": {"type": "text"}}
    neutral |= {"best_of": 1, "logit_bias": {}, "bad_words": [], "seed": None, "a_future_option": None}
    assert complete(server, prompt="<", **neutral)["choices"][0]["text"] == "b"
    assert complete(server, prompt="<", skip_special_tokens=False)["choices"][0]["text"] == "<|begin|>b"


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"use_beam_search": True}, "use_beam_search is not supported.*best_of"),
        ({"suffix": "}"}, "suffix is not supported"),
        ({"reasoning_effort": "low"}, "reasoning_effort is not supported.*chat"),
        ({"truncate_prompt_tokens": -2}, "truncate_prompt_tokens is -2"),
        ({"temprature": 0}, '"temprature" is not an option'),
        ({"stream_options": {"include_all": True}}, '"include_all" is not an option'),
        ({"temperature": "0"}, "temperature must be a number"),
        ({"temperature": -1}, "temperature is -1"),
        ({"max_tokens": 1.5}, "max_tokens must be a whole number"),
        ({"max_tokens": CONTEXT}, f"context length is {CONTEXT}.*lower max_tokens"),
        ({"prompt": "?" * CONTEXT, "stream": True}, f"context length is {CONTEXT}.*shorten the prompt"),
        ({"prompt": None}, "prompt must be"),
        ({"prompt": []}, "empty"),
        ({"prompt": [1, "a"]}, "list of token ids"),
        ({"prompt": [1 << 32]}, "list of token ids"),
        ({"prompt": [[1], [9999]]}, "9999.*index 1"),
        ({"n": 1 << 40}, "n is"),
        ({"stop": [1]}, "stop must be"),
        ({"logit_bias": {"a": 1}}, "logit_bias must be"),
        ({"logprobs": 21}, "logprobs is 21"),
        ({"stream": True, "echo": True, "logprobs": 0, "n": 2}, "n must be 1"),
    ],
)
def test_a_bad_completion_is_refused_by_name(server: Server, fields: Any, pattern: str) -> None:
    answer = fetch(server, "/v1/completions", {"prompt": "a", **fields})
    answer.assert_error(400, pattern)
    assert answer.json(400)["error"].keys() == {"message", "type", "param", "code"}


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"messages": []}, "at least one message"),
        ({"messages": ["hi"]}, "role"),
        ({"messages": [{"role": "user", "content": 3}]}, "content must be"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
        ({"top_logprobs": 2}, "logprobs must be true"),
        ({"function_call": {"name": "f"}}, "function_call must be used with functions"),
        (
            {"tools": [{"type": "function", "function": {"name": "f"}}]},
            "tools cannot be used with this model",
        ),
        ({"tool_choice": "required"}, "tool_choice"),
        (
            {"continue_final_message": True, "add_generation_prompt": True},
            "add_generation_prompt must be false",
        ),
    ],
)
def test_a_bad_chat_is_refused_by_name(server: Server, fields: Any, pattern: str) -> None:
    fetch(server, "/v1/chat/completions", {"messages": HELLO, **fields}).assert_error(400, pattern)


def test_a_failure_is_a_status_before_the_first_token_and_an_event_after(server: Server) -> None:
    client = openai_client(server)
    for stream in (False, True):
        with pytest.raises(openai.InternalServerError, match="not finite"):
            client.completions.create(model="", prompt=NOT_FINITE, stream=stream)
    late = ["x"] * 40 + [NOT_FINITE]  # a batch opens only so many prompts at a time
    events = fetch(server, "/v1/completions", {"prompt": late, "stream": True}).events()
    assert "choices" in events[0]
    assert "not finite" in events[-1]["error"]["message"]
    with pytest.raises(openai.APIError, match="not finite"):
        list(client.completions.create(model="", prompt=late, stream=True))


def test_tokenize_and_detokenize(server: Server) -> None:
    tokens = fetch(
        server, "/tokenize", {"model": "scripted", "prompt": "the é", "return_token_strs": True}
    ).json()
    assert tokens["token_strs"] == ["<|begin|>", "th", "e", " ", "bytes:\\xc3", "bytes:\\xa9"]
    assert (tokens["count"], tokens["max_model_len"]) == (6, CONTEXT)
    assert fetch(server, "/detokenize", {"tokens": tokens["tokens"]}).json() == {"prompt": "<|begin|>the é"}
    assert fetch(server, "/tokenize", {"prompt": "a", "add_special_tokens": False}).json()["tokens"] == [97]

    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    tokens = fetch(server, "/tokenize", {"messages": [{"role": "developer", "content": parts}]}).json()[
        "tokens"
    ]
    text = fetch(server, "/detokenize", {"tokens": tokens}).json()["prompt"]
    assert text == "<|begin|><|turn|>system\na\nb<|end|><|turn|>assistant\n"
    fetch(server, "/tokenize", {}).assert_error(400, "prompt or messages")
    fetch(server, "/detokenize", {"tokens": [-1]}).assert_error(400, "token id -1")


def test_generation_config_gives_requests_their_defaults(serve: Any, model: Any, tmp_path: Path) -> None:
    folder = shutil.copytree(model(), tmp_path / "model")
    (folder / "generation_config.json").write_text(
        json.dumps({"top_k": 1, "max_new_tokens": 7, "min_p": None})
    )
    server = serve(folder)
    assert "top_k 1, max_tokens 7" in server.stderr
    (greedy,) = server.generate(messages=HELLO, temperature=0, top_k=0, max_tokens=7)
    assert server.generate(messages=HELLO)[0].token_ids == greedy.token_ids
    assert server.generate(messages=HELLO, top_k=0, seed=1)[0].token_ids != greedy.token_ids
    chat = {"messages": HELLO, "return_token_ids": True, "seed": 1}
    assert fetch(server, "/v1/chat/completions", chat).json()["choices"][0]["token_ids"] == greedy.token_ids

    plain = serve(folder, "--generation-config", "vllm")
    assert plain.generate(messages=HELLO, seed=1, max_tokens=7)[0].token_ids != greedy.token_ids
