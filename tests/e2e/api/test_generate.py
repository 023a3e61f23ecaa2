"""Generate, as Python's grpcio and grpcurl see it on a real server."""

from __future__ import annotations

import json
import math
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from harness import Server, run, run_json
from scripted_model import RECIPE
from scripted_server import (
    CONTEXT,
    FLAGS,
    GENERATE,
    NOT_FINITE,
    SMALL_STEPS,
    Code,
    UnreadCall,
    assert_fails,
    assert_serves,
)

from tools.grpc_client import join_replies, pb
from tools.paths import ROOT


def test_grpcio_streams_a_completion(server: Server) -> None:
    replies = list(server.stream(prompt=">", max_tokens=200, model="scripted"))
    (choice,) = join_replies(replies)
    assert len(replies) > 1
    assert choice.text == "go END" + "x" * 194
    assert bytes(choice.token_ids) == choice.text.encode()
    assert choice.finish_reason == "length"
    assert (choice.usage.prompt_tokens, choice.usage.completion_tokens) == (2, 200)
    assert not choice.logprobs and not choice.prompt_logprobs
    assert not any(reply.HasField("usage") for reply in replies[:-1])


@pytest.mark.parametrize("schema", [[], ["-import-path", ROOT / "proto", "-proto", "plimsoll.proto"]])
def test_grpcurl_streams_a_completion(server: Server, grpcurl: Path, schema: list[object]) -> None:
    request = json.dumps({"prompt": ">", "max_tokens": 100, "temperature": 0, "logit_bias": {"69": -1}})
    output = run("-plaintext", *schema, "-d", request, server.address, GENERATE[1:], program=grpcurl).stdout
    replies = json.loads("[" + output.replace("}\n{", "},{") + "]")
    assert len(replies) > 1
    assert "".join(reply.get("text", "") for reply in replies) == "go END" + "x" * 94
    assert replies[-1]["finishReason"] == "length"


def test_a_random_model_answers_as_it_does_on_the_command_line(serve: Any, model: Any) -> None:
    options = ("--max-tokens", 12, "--temperature", 0.8, "--seed", 7, "--ignore-eos", "--logprobs", 2)
    expected = run_json("run", model(), "--tp", 2, "--prompt", "the tide", *options)
    (choice,) = serve(model(), "--tp", 2).generate(
        prompt="the tide", max_tokens=12, temperature=0.8, seed=7, ignore_eos=True, logprobs=2
    )
    assert (choice.text, choice.token_ids) == (expected["text"], expected["token_ids"])
    for ours, theirs in zip(choice.logprobs, expected["logprobs"], strict=True):
        assert ours.logprob == pytest.approx(theirs["logprob"], abs=1e-5)
        assert [top.token_id for top in ours.top_logprobs] == [top["token_id"] for top in theirs["top"]]


def test_a_batch_mixes_kinds_of_prompt_and_numbers_its_choices(server: Server) -> None:
    chat = {"messages": [{"role": "user", "content": "hi"}]}
    prompts = [{"prompt": "!"}, {"prompt_token_ids": list(b">")}, chat]
    choices = server.generate(prompts=prompts, n=2, best_of=3, max_tokens=5, temperature=0)
    # Nothing is scripted after the template's last newline, so the lowest id wins.
    assert [choice.text for choice in choices] == ["😊", "😊", "go EN", "go EN", "\0z", "\0z"]
    chat_tokens = len(server.stub.Tokenize(pb.TokenizeRequest(**chat)).token_ids)
    assert [choice.usage.prompt_tokens for choice in choices[::2]] == [2, 1, chat_tokens]


def test_an_option_set_to_zero_differs_from_one_left_unset(server: Server) -> None:
    def draws(**options: Any) -> list[int]:
        choices = server.generate(prompt="?", max_tokens=1, n=16, **options)
        return [choice.token_ids[0] for choice in choices]

    assert draws(temperature=0) == [0] * 16
    assert draws() != draws()
    assert draws(seed=0) == draws(seed=0) != draws(seed=-1)
    assert server.generate(prompt="!")[0].text == "😊"
    assert server.generate(prompt="!", max_tokens=0)[0].token_ids == []
    (entry,) = server.generate(prompt=">", max_tokens=1, logprobs=0)[0].logprobs
    assert entry.HasField("logprob") and entry.rank == 1 and not entry.top_logprobs


@pytest.mark.parametrize(
    ("request_fields", "text", "reason"),
    [
        ({"prompt": "<"}, "b", "stop"),
        ({"prompt": "<", "skip_special_tokens": False}, "<|begin|>b", "stop"),
        ({"prompt": "!", "ignore_eos": True, "max_tokens": 6}, "😊\0", "length"),
        ({"prompt": "!", "min_tokens": 5}, "😊\0z", "stop"),
        ({"prompt": ">", "stop_token_ids": list(b"N")}, "go E", "stop"),
        ({"prompt": ">", "logit_bias": {ord("g"): -100}}, "\0z", "stop"),
        ({"prompt": "0", "stop": ["\0z"]}, "", "stop"),
        ({"prompt": "0", "stop": ["\0y"]}, "\0z", "stop"),
        ({"prompt": "0\0>", "max_tokens": 2}, "go", "length"),
    ],
)
def test_options_shape_the_text(server: Server, request_fields: Any, text: str, reason: str) -> None:
    (choice,) = server.generate(temperature=0, **request_fields)
    assert (choice.text, choice.finish_reason) == (text, reason)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_any_of_a_list_of_end_tokens_ends_a_choice(
    folder: Path, tmp_path: Path, serve: Any, file: str
) -> None:
    path = shutil.copytree(folder, tmp_path / "model") / file
    settings = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps({**settings, "eos_token_id": [2, 7, 9]}))
    (choice,) = serve(path.parent, *FLAGS, *SMALL_STEPS).generate(prompt_token_ids=[1], max_tokens=10)
    assert (choice.token_ids, choice.text, choice.finish_reason) == ([5, 9], "\x05", "stop")


def test_no_part_of_a_stop_string_is_streamed(server: Server) -> None:
    (stopped,) = server.generate(prompt=">", stop=["END"], max_tokens=20)
    assert (stopped.text, stopped.finish_reason, bytes(stopped.token_ids)) == ("go ", "stop", b"go END")
    (cut,) = server.generate(prompt=">", stop=["END"], max_tokens=5)
    assert (cut.text, cut.finish_reason) == ("go EN", "length")


def test_a_character_is_streamed_whole_and_its_tokens_keep_their_bytes(server: Server) -> None:
    replies = list(server.stream(prompt="!", logprobs=1, max_tokens=4))
    assert [reply.text for reply in replies if reply.text] == ["\U0001f60a"]
    logprobs = join_replies(replies)[0].logprobs
    assert [entry.token_bytes for entry in logprobs] == [b"\xf0", b"\x9f", b"\x98", b"\x8a"]
    assert all(entry.top_logprobs[0].token_bytes == entry.token_bytes for entry in logprobs)
    assert server.generate(prompt="!", max_tokens=2)[0].text == "\ufffd"


def test_logprobs_are_taken_before_filtering(server: Server) -> None:
    (entry,) = server.generate(prompt="?", max_tokens=1, top_k=1, temperature=0.01, logprobs=3)[0].logprobs
    uniform = pytest.approx(-math.log(RECIPE.vocab), abs=1e-5)
    assert entry.logprob == uniform
    assert [(top.token_id, top.logprob) for top in entry.top_logprobs] == [(i, uniform) for i in range(3)]


@pytest.mark.parametrize("prompt", [[1, 5, 6], [1, 5, 6] * 20], ids=["short", "cached pages"])
def test_a_prompt_is_scored_without_generating(server: Server, prompt: list[int]) -> None:
    first, again = (
        server.generate(prompt_token_ids=prompt, max_tokens=0, prompt_logprobs=1)[0] for _ in "12"
    )
    scores = first.prompt_logprobs
    assert [entry.token_id for entry in scores] == prompt
    assert not scores[0].HasField("logprob") and not scores[0].top_logprobs
    assert (scores[1].rank, scores[1].logprob) == (1, pytest.approx(0, abs=1e-5))
    assert (scores[2].rank, scores[2].logprob) == (2, pytest.approx(-8 * math.sqrt(RECIPE.hidden), rel=0.01))
    assert scores[2].top_logprobs[0].token_id == 9
    assert (first.token_ids, first.usage.completion_tokens) == ([], 0)
    assert again.prompt_logprobs == scores


def test_a_long_prompts_logprobs_come_in_messages_that_a_default_client_takes(server: Server) -> None:
    prompt = [i % 200 + 40 for i in range(CONTEXT)]
    replies = list(server.stream(prompt_token_ids=prompt, max_tokens=0, prompt_logprobs=20))
    sizes = [reply.ByteSize() for reply in replies]
    assert sum(sizes) > 5_000_000 and max(sizes) <= 16384
    scores = [entry for reply in replies for entry in reply.prompt_logprobs]
    assert [entry.token_id for entry in scores] == prompt
    assert all(len(entry.top_logprobs) == 20 for entry in scores[1:])


def test_output_that_is_not_finite_fails_its_own_request_alone(server: Server) -> None:
    other = UnreadCall(server)
    for options in ({"temperature": 0}, {"top_p": 0.5}, {"max_tokens": 0, "prompt_logprobs": 1}):
        replies: list[Any] = []
        call = server.stream(prompt=f"a{NOT_FINITE}b", **options)
        assert_fails(Code.INTERNAL, "not finite", partial(replies.extend, call))
        assert not any(reply.token_ids for reply in replies)
    other.finish()
    assert_serves(server)  # on pages that held NaN


def test_a_model_without_a_tokenizer_serves_token_ids(serve: Any, model: Any) -> None:
    server = serve(model(tokenizer=False), "--tp", 1)
    (choice,) = server.generate(prompt_token_ids=[1, 2, 3], max_tokens=4, ignore_eos=True, logprobs=1)
    assert (len(choice.token_ids), choice.text, choice.logprobs[0].token_bytes) == (4, "", b"")
    for call in (
        lambda: server.generate(prompt="a"),
        lambda: server.stub.Tokenize(pb.TokenizeRequest(prompt="a")),
        lambda: server.stub.Detokenize(pb.DetokenizeRequest(token_ids=[1])),
    ):
        assert_fails(Code.INVALID_ARGUMENT, "needs a tokenizer", call)
