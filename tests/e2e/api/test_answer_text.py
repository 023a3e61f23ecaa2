"""What an answer's text starts and ends with, where its tokens lie in it, and how prompts are cut."""

from __future__ import annotations

import json
import random
import shutil
import unicodedata
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest
from harness import Server, run_json
from scripted_model import make_scripted_model
from scripted_server import Code, assert_fails
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers
from web import both_ways, complete, fetch, openai_client

from tools.models.recipes import BEGIN, BEGIN_ID, END, END_ID
from tools.tokenizer_kinds import random_text, trained


def in_every_api(server: Server, prompt: str, **options: Any) -> str:
    """The text of a greedy completion, on which they must all agree."""
    options = {"max_tokens": 8, "temperature": 0, **options}
    (choice,) = both_ways(server, prompt=prompt, **options)
    inference = {"text_input": prompt, "exclude_input_in_output": True, "parameters": options}
    assert fetch(server, "/v2/models/scripted/generate", inference).json()["text_output"] == choice["text"]
    assert server.generate(prompt=prompt, **options)[0].text == choice["text"]
    return choice["text"]


@pytest.mark.parametrize(
    ("prompt", "options", "text"),
    [
        (">", {"stop": ["EN"], "include_stop_str_in_output": True}, "go EN"),
        (">", {"stop_token_ids": [ord("E")], "include_stop_str_in_output": True}, "go E"),
        ("!", {"include_stop_str_in_output": True}, "😊"),
        ("!", {"include_stop_str_in_output": True, "skip_special_tokens": False}, "😊" + END),
        # After "<" the model says BEGIN, which is special, and then "b".
        ("<", {"stop": [BEGIN]}, ""),
        ("<", {"stop": [BEGIN + "b"]}, ""),
        ("<", {"stop": [BEGIN + "c"]}, "b"),
        ("<", {"stop": [BEGIN], "min_tokens": 1}, "b"),
        ("<", {"stop": ["|", "egi"]}, "b"),
        ("<", {"stop": [BEGIN], "include_stop_str_in_output": True}, ""),
        ("<", {"stop": [BEGIN], "include_stop_str_in_output": True, "skip_special_tokens": False}, BEGIN),
    ],
)
def test_where_the_text_ends(server: Server, prompt: str, options: Any, text: str) -> None:
    assert in_every_api(server, prompt, **options) == text


def test_a_chat_loses_the_space_before_its_first_word(serve: Any, tmp_path: Path) -> None:
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | {BEGIN: BEGIN_ID, "▁Hi": 257, END: END_ID}
    vocabulary |= {"▁": 259, "▁you": 260}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_tokens([AddedToken(token, special=True, normalized=False) for token in (BEGIN, END)])
    folder = make_scripted_model(tmp_path, dict(pairwise([ord(":"), 257, 260, END_ID])))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    server = serve(folder)

    def chat(role: str, **options: Any) -> str:
        request = {"model": "", "messages": [{"role": role, "content": "A:"}], "extra_body": options}
        create = openai_client(server).chat.completions.create
        whole = create(**request).choices[0].message.content
        assert "".join(chunk.choices[0].delta.content for chunk in create(**request, stream=True)) == whole
        return whole

    assert chat("user") == tokenizer.decode([257, 260]) == "Hi you"
    assert server.generate(messages=[{"role": "user", "content": "A:"}])[0].text == "Hi you"
    assert chat("assistant", continue_final_message=True) == " Hi you"
    assert chat("assistant", continue_final_message=True, echo=True) == "A: Hi you"
    assert chat("user", echo=True) == "Hi you"
    (choice,) = both_ways(server, prompt="A:", echo=True, logprobs=0)
    assert (choice["text"], choice["logprobs"]["text_offset"]) == ("A: Hi you", [0, 0, 1, 2, 5, 9])
    assert complete(server, prompt="A:")["choices"][0]["text"] == " Hi you"


@pytest.mark.parametrize(
    ("fields", "text", "offsets"),
    [
        ({"prompt": "abc", "echo": True, "max_tokens": 0}, "abc", [0, 0, 1, 2]),
        ({"prompt": BEGIN + "a", "echo": True, "max_tokens": 0}, BEGIN + "a", [0, 0, 9]),
        ({"prompt": [BEGIN_ID, *b">"], "echo": True, "max_tokens": 2}, BEGIN + ">go", [0, 9, 10, 11]),
        ({"prompt": [0xC3, *b">"], "echo": True, "max_tokens": 1}, "\ufffd>g", [0, 1, 2]),
        ({"prompt": "é!", "echo": True}, "é!😊", [0, 0, 0, 1, 2, 2, 2, 2, 3]),
        ({"prompt": "<"}, "b", [0, 0, 1]),
        ({"prompt": "<", "skip_special_tokens": False}, BEGIN + "b", [0, 9, 10]),
        ({"prompt": ">", "stop": "ENx", "max_tokens": 6}, "go END", [0, 1, 2, 3, 4, 5]),
    ],
)
def test_offsets_point_into_the_text_returned(server: Server, fields: Any, text: str, offsets: Any) -> None:
    (choice,) = both_ways(server, **fields, logprobs=0)
    assert (choice["text"], choice["logprobs"]["text_offset"]) == (text, offsets)


def test_a_stop_strings_tokens_lie_at_the_end_of_the_text(server: Server) -> None:
    (choice,) = complete(server, prompt=">", stop="END", logprobs=0)["choices"]
    assert (choice["text"], choice["logprobs"]["text_offset"]) == ("go ", [0, 1, 2, 3, 3, 3])


@pytest.mark.parametrize(
    "kind", ["llama3", "qwen2", "falcon", "llama2", "mistral", "gemma", "metaspace", "unfused"]
)
def test_an_echos_offsets_are_those_of_tokenizers(serve: Any, model: Any, tmp_path: Path, kind: str) -> None:
    folder = shutil.copytree(model(vocab=1024, tokenizer=False), tmp_path / "model")
    (folder / "tokenizer.json").write_text(trained(kind))
    reference, rng = Tokenizer.from_str(trained(kind)), random.Random(1)
    texts = ["a" + random_text(rng, ["<s>", "</s>", "<mask>", "<|end|>!"]) for _ in range(150)]
    choices = complete(serve(folder), prompt=texts, echo=True, logprobs=0, max_tokens=0)["choices"]
    for text, choice in zip(texts, choices, strict=True):
        ours, encoding = choice["logprobs"]["text_offset"], reference.encode(text)
        assert ours == sorted(ours) and ours[-1] <= len(text)
        for offset, (start, _), added in zip(
            ours, encoding.offsets, encoding.special_tokens_mask, strict=True
        ):
            between = text[min(offset, start) : max(offset, start)]
            assert added or is_ambiguous(between), (json.dumps(text), ours, encoding.offsets)


def test_unknown_white_space_keeps_its_offsets(serve: Any, model: Any, tmp_path: Path) -> None:
    tokenizer = Tokenizer(models.BPE({"<unk>": 0, "a": 1, "b": 2}, [], unk_token="<unk>"))
    tokenizer.add_special_tokens(["<unk>", "<s>"])
    tokenizer.decoder = decoders.Fuse()
    folder = shutil.copytree(model(tokenizer=False), tmp_path / "model")
    tokenizer.save(str(folder / "tokenizer.json"))
    text = "a\t\t\tb\n\n<s>a\t\t\t\tb<s>\t\t"
    (choice,) = complete(serve(folder), prompt=text, echo=True, logprobs=0, max_tokens=0)["choices"]
    assert choice["logprobs"]["text_offset"] == [start for start, _ in tokenizer.encode(text).offsets]


def test_characters_that_a_vocabulary_drops_move_no_offset(serve: Any, model: Any, tmp_path: Path) -> None:
    """SmolLM2's has no token for some control characters, and no unknown token."""
    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1}, []))
    tokenizer.decoder = decoders.Fuse()
    folder = shutil.copytree(model(tokenizer=False), tmp_path / "model")
    tokenizer.save(str(folder / "tokenizer.json"))
    (choice,) = complete(serve(folder), prompt="a\x04\x06b中a", echo=True, logprobs=0, max_tokens=0)[
        "choices"
    ]
    assert choice["logprobs"]["text_offset"] == [0, 3, 5]


def is_ambiguous(between: str) -> bool:
    """White space that a token swallows, and the marks of a letter, may go with either neighbour."""
    return all(
        c.isspace() or c == "▁" or unicodedata.category(c)[0] == "M" or "\u1161" <= c <= "\u11c2"
        for c in between
    )


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"truncate_prompt_tokens": 3}, [BEGIN_ID, *b"45"]),
        ({"truncate_prompt_tokens": 3, "truncation_side": "right"}, [BEGIN_ID, *b"12"]),
        ({"truncate_prompt_tokens": 3, "add_special_tokens": False}, [*b"345"]),
        ({"truncate_prompt_tokens": 1}, [*b"5"]),
        ({"truncate_prompt_tokens": 6}, [BEGIN_ID, *b"12345"]),
        ({"truncate_prompt_tokens": -1}, [BEGIN_ID, *b"12345"]),
    ],
)
def test_a_text_is_truncated_and_keeps_its_bos(server: Server, options: Any, kept: list[int]) -> None:
    options = {"max_tokens": 1, "prompt_logprobs": 0, "seed": 1, **options}
    (choice,) = both_ways(server, prompt="12345", return_token_ids=True, **options)
    assert choice["prompt_token_ids"] == kept
    assert [s.token_id for s in server.generate(prompt="12345", **options)[0].prompt_logprobs] == kept
    request = {"text_input": "12345", "return_num_input_tokens": True, "parameters": options}
    reply = fetch(server, "/v2/models/scripted/generate", request).json()
    assert (reply["num_input_tokens"], reply["text_output"][:5]) == (len(kept), "12345")


def test_truncation_makes_any_kind_of_prompt_fit(serve: Any, folder: Path) -> None:
    server = serve(folder, "--max-model-len", 64)
    long, options = "1" * 99 + ">", {"truncate_prompt_tokens": -1, "return_token_ids": True}
    for prompt, first in ((long, BEGIN_ID), ([*long.encode()], ord("1"))):
        (choice,) = both_ways(server, prompt=prompt, max_tokens=4, **options)
        assert (choice["text"], choice["prompt_token_ids"]) == ("go E", [first, *long[-59:].encode()])
    assert complete(server, prompt=long, **options)["usage"]["completion_tokens"] == 16
    (echoed,) = both_ways(server, prompt=long, truncate_prompt_tokens=3, echo=True, logprobs=0, max_tokens=1)
    assert (echoed["text"], echoed["logprobs"]["text_offset"]) == (BEGIN + "1>g", [0, 9, 10, 11])

    chat = {"messages": [{"role": "user", "content": long}]}
    whole = fetch(server, "/tokenize", chat).json()["tokens"]
    answer = fetch(server, "/v1/chat/completions", {**chat, "max_tokens": 4, **options}).json()
    assert answer["prompt_token_ids"] == whole[-60:]
    assert server.generate(**chat, max_tokens=4, truncate_prompt_tokens=9)[0].usage.prompt_tokens == 9
    roomy = fetch(server, "/v1/completions", {"prompt": long, "truncate_prompt_tokens": 60})
    assert roomy.json()["usage"]["total_tokens"] == 64
    assert_fails(
        Code.INVALID_ARGUMENT, "left or right", lambda: server.generate(prompt="a", truncation_side="up")
    )


def test_the_command_line_truncates_and_keeps_a_stop_string(folder: Path) -> None:
    flags = ["--stop", "EN", "--include-stop-str-in-output", "--truncate-prompt-tokens", -1]
    answer = run_json(
        "run", folder, "--prompt", "1" * 99 + ">", "--max-model-len", 64, "--max-tokens", 8, *flags
    )
    assert answer["text"] == "go EN"


def test_a_bias_is_added_before_the_repetition_penalty(server: Server) -> None:
    """After "?" all logits are 0. Halving its bias of 4 puts "?" behind "A"; halving its 0 would not."""
    options = {"logit_bias": {ord("?"): 4, ord("A"): 3}, "max_tokens": 1}
    assert in_every_api(server, "?", **options) == "?"
    assert in_every_api(server, "?", **options, repetition_penalty=2) == "A"
