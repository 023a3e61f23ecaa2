"""The manual's examples, as a reader would run them."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openai
import pytest
import yaml
from harness import Server, run
from web import metrics

from tools.paths import BUILD, ROOT


@pytest.fixture(scope="module")
def server(model: Any) -> Iterator[Server]:
    """Not the scripted one, where unseeded sampling may draw the NaN token."""
    with Server(model(), "--served-model-name", "coder", "ensemble") as server:
        yield server


def examples(page: str, server: Server) -> list[tuple[str, str]]:
    text = (ROOT / "docs" / page).read_text()
    text = re.sub(
        r"127\.0\.0\.1:800([01])", lambda port: (server.http_address, server.address)[int(port[1])], text
    )
    return re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)


def outputs_of(page: str, server: Server, folder: Path, starting_with: str = "") -> list[str]:
    (folder / "proto").symlink_to(ROOT / "proto")
    (folder / "build").symlink_to(BUILD)
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    outputs = []
    for language, text in examples(page, server):
        # The agents need a model that calls tools, so the tests that have one run them.
        if not text.startswith(starting_with) or "How high is the tide at Leith?" in text:
            continue
        (folder / ("client.c" if language == "c" else "example")).write_text(text)
        if interpreter := {"sh": "sh -e", "python": "python3"}.get(language):
            shell = f"cd {shlex.quote(str(folder))} && {interpreter} example"
            outputs.append(run("-c", shell, program=Path("/bin/sh"), env=env).stdout)
    return outputs


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("grpc.md", "finishReason"),
        ("openai.md", '"chat.completion"'),
        ("responses.md", "response "),
        ("anthropic.md", "assistant "),
        ("open-inference.md", '"text_output":"The tide'),
    ],
)
def test_each_apis_commands_run(
    server: Server, grpcurl: Path, tmp_path: Path, page: str, expected: str
) -> None:
    assert expected in "".join(outputs_of(page, server, tmp_path))


def test_the_structured_answer_is_parsed(server: Server, tmp_path: Path) -> None:
    (trip,) = outputs_of("structured-outputs.md", server, tmp_path, "from typing")
    assert re.fullmatch(r"city='(Oslo|Leith)' days=\d+\n", trip)


def test_a_newcomers_first_chat_is_answered(server: Server, tmp_path: Path) -> None:
    (answer,) = outputs_of("getting-started.md", server, tmp_path, "curl --fail -d")
    assert json.loads(answer)["object"] == "chat.completion"


def test_a_newcomers_call_with_a_key_is_answered(model: Any, tmp_path: Path) -> None:
    (tmp_path / "api-key").write_text("the-readers-key\n")
    with Server(model(), "--api-key-file", tmp_path / "api-key") as guarded:
        (models,) = outputs_of("getting-started.md", guarded, tmp_path, "curl --fail -H")
    assert json.loads(models)["data"]


def test_the_python_clients_get_the_servers_answers(server: Server, tmp_path: Path) -> None:
    answer, _, totals = outputs_of("clients.md", server, tmp_path)
    question = [{"role": "user", "content": "What is a Plimsoll line?"}]
    (chat,) = server.generate(messages=question, max_tokens=64, seed=1, top_k=40)
    assert answer.splitlines() == chat.text.splitlines() != []
    (scored,) = server.generate(prompt="The ship flies.", max_tokens=0, prompt_logprobs=0)
    assert json.loads(totals)[1] == pytest.approx(sum(entry.logprob for entry in scored.prompt_logprobs))


def test_the_c_client_gets_the_servers_answer(server: Server, tmp_path: Path) -> None:
    (text,) = outputs_of("grpc-from-c.md", server, tmp_path)
    assert text == server.generate(prompt="The tide", max_tokens=32, seed=1)[0].text


def test_the_editors_settings_suit_the_server(server: Server) -> None:
    (settings,) = yaml.safe_load(dict(examples("clients.md", server))["yaml"])["models"]
    limits = settings["defaultCompletionOptions"]
    plain = openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(base_url=settings["apiBase"], api_key=settings["apiKey"], http_client=plain)
    assert client.models.retrieve(settings["model"]).max_model_len >= limits["contextLength"]
    request = {
        "model": settings["model"],
        "max_tokens": limits["maxTokens"],
        "stream": True,
        "temperature": 0.01,
    }
    chat = client.chat.completions.create(messages=[{"role": "user", "content": "Explain main()"}], **request)
    code = client.completions.create(
        prompt="<fim_prefix>int <fim_suffix>;<fim_middle>", stop=["\n\n", "```"], **request
    )
    assert all(list(stream)[-1].choices[0].finish_reason for stream in (chat, code))


def test_every_metric_is_listed(server: Server) -> None:
    names = {re.sub(r"^plimsoll_|(_bucket|_sum|_count)?(\{.*)?$", "", name) for name in metrics(server)}
    assert names <= set(re.findall(r"`([\w:]+)", (ROOT / "docs" / "operations.md").read_text()))
