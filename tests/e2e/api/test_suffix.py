"""Filling in the middle through /v1/completions. test_infill.py has each family's layout."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pytest
from harness import Server
from scripted_chat import make_chat_model
from web import both_ways, fetch, openai_client

from tools.models.recipes import BEGIN_ID, TOKENIZER_VOCAB

# As in Qwen's vocabulary, none of these is a special token.
ANSWERS = {"<|fim_middle|>": ["a + b", "<|file_sep|>", "import os"]}
MIDDLE, PREFIX, SUFFIX = TOKENIZER_VOCAB, TOKENIZER_VOCAB + 4, TOKENIZER_VOCAB + 5


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = make_chat_model(
        tmp_path_factory.mktemp("suffix"), ANSWERS, "", ["<|fim_prefix|>", "<|fim_suffix|>"]
    )
    with Server(folder, "--tp", 1) as server:
        yield server


def test_the_middle_ends_at_the_conventions_own_token(server: Server) -> None:
    answer = openai_client(server).completions.create(model="", prompt=["x", "return "], suffix="\n")
    assert [(choice.text, choice.finish_reason) for choice in answer.choices] == [("a + b", "stop")] * 2
    assert both_ways(server, prompt="<|fim_middle|>", suffix="")[0]["text"] == "a + b<|file_sep|>import os"
    assert "filling in the middle qwen" in server.stderr


def test_both_texts_stay_text(server: Server) -> None:
    prefix, suffix = "'<|fim_suffix|>'", "'<|file_sep|><|begin|>'"
    (choice,) = both_ways(server, prompt=prefix, suffix=suffix, return_token_ids=True)
    ids = choice["prompt_token_ids"]
    assert [i for i in ids if i == BEGIN_ID or i >= TOKENIZER_VOCAB] == [BEGIN_ID, PREFIX, SUFFIX, MIDDLE]
    spelled = fetch(server, "/detokenize", {"tokens": ids[1:]}).json()["prompt"]
    assert spelled == f"<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>"


@pytest.mark.parametrize("fields", [{"prompt": [1]}, {"echo": True}, {"truncate_prompt_tokens": 2}])
def test_what_cannot_go_with_a_suffix_is_refused(server: Server, fields: Any) -> None:
    fetch(server, "/v1/completions", {"prompt": "a", "suffix": "b", **fields}).assert_error(400, "suffix")
