"""Reasoning in chats: its fields, its count, its limits, and its way back to the template."""

from __future__ import annotations

import os
import pty
import subprocess
from collections.abc import Iterator
from typing import Any

import pytest
from harness import Server, error_of, run
from scripted_chat import CHAT, Said, ask, make_chat_model, prompt_of, user
from web import fetch

from tools.paths import PLIMSOLL
from tools.process import PATIENCE_S

CONSIDERED = '<tool_call>\n{"name": "tide", "arguments": {}}\n</tool_call>'
ANSWERS = {
    "@think": ["<think>", "\nIt is", " noon. ", CONSIDERED, " No need.\n", "</think>", "\n\nHigh", " water."],
    "@plain": ["Low water."],
}
THOUGHT = f"It is noon. {CONSIDERED} No need."
# Like DeepSeek-R1's, it has no switch.
TEMPLATE = """{{ tools|tojson if tools }}{# <tool_call> #}{{ mood }}{{ [more, s]|tojson if more }}
{%- for m in messages %}{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{- m.content }};{% endfor %}:{{ cue }}"""
TOOLS = [{"type": "function", "function": {"name": "tide"}}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Any:
    return make_chat_model(tmp_path_factory.mktemp("reasoning"), ANSWERS, TEMPLATE)


@pytest.fixture(scope="module")
def server(folder: Any) -> Iterator[Server]:
    with Server(folder, "--tp", 1) as server:
        yield server


def test_reasoning_comes_apart_and_a_call_in_it_is_no_call(server: Server) -> None:
    assert ask(server, "@think", n=2) == Said("High water.", THOUGHT)
    assert ask(server, "@think", tools=TOOLS) == Said("High water.", THOUGHT)
    assert ask(server, "@think", max_tokens=2) == Said(None, "It is", finish="length")
    assert ask(server, "@plain") == Said("Low water.")
    assert "formats: reasoning deepseek_r1, tool calls hermes, filling in the middle none" in server.stderr


def test_an_event_has_reasoning_or_content_and_usage_counts_it(server: Server) -> None:
    request = {"messages": user("@think"), "n": 2}
    options = {"include_usage": True, "continuous_usage_stats": True}
    *events, last, _ = fetch(server, CHAT, {**request, "stream": True, "stream_options": options}).events()
    for event in events:
        delta = event["choices"][0]["delta"]
        assert delta.get("reasoning", "?") and not ("reasoning" in delta and delta["content"] == "")
    assert events[-1]["usage"]["completion_tokens_details"] == {"reasoning_tokens": 4}
    for usage in (last["usage"], fetch(server, CHAT, request).json()["usage"]):
        assert (usage["completion_tokens"], usage["completion_tokens_details"]) == (
            18,
            {"reasoning_tokens": 8},
        )


def test_hidden_reasoning_is_still_counted(server: Server) -> None:
    assert ask(server, "@think", include_reasoning=False) == Said("High water.")
    request = {"messages": user("@think"), "include_reasoning": False}
    assert fetch(server, CHAT, request).json()["usage"]["completion_tokens_details"]["reasoning_tokens"] == 4
    *events, _ = fetch(server, CHAT, {**request, "stream": True}).events()
    assert all(event["choices"][0]["delta"]["content"] is not None for event in events)


@pytest.mark.parametrize(
    ("options", "reasoning"),
    [
        ({"thinking_token_budget": 2}, "It is noon."),
        ({"thinking_token_budget": 0}, None),
        ({"thinking_token_budget": -1}, THOUGHT),
        ({"reasoning_effort": "none"}, None),
        ({"reasoning_effort": "none", "thinking_token_budget": 2}, None),
        ({"chat_template_kwargs": {"enable_thinking": False}}, None),
        ({"reasoning_effort": "high"}, THOUGHT),
    ],
)
def test_reasoning_ends_where_the_request_says(server: Server, options: Any, reasoning: str | None) -> None:
    assert ask(server, "@think", **options) == Said("High water.", reasoning)


def test_a_light_effort_is_a_budget_where_the_template_reads_none(server: Server) -> None:
    def thought_tokens(**options: Any) -> Any:
        """Nothing follows "x" in the script, so the bias keeps the model on it until it is stopped."""
        messages = [*user("a"), {"role": "assistant", "content": "<think>x"}]
        request = {"messages": messages, "continue_final_message": True, "logit_bias": {ord("x"): 20}}
        usage = fetch(server, CHAT, {**request, "max_tokens": 600, "seed": 1, **options}).json()["usage"]
        return usage["completion_tokens_details"]["reasoning_tokens"]

    assert thought_tokens(reasoning_effort="minimal") == 512
    assert thought_tokens(reasoning_effort="minimal", thinking_token_budget=-1) == 600


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": "Hmm"},
        {"reasoning_content": "Hmm", "reasoning": None},
        {"thinking": "Hmm"},
        {"reasoning": "Hmm", "reasoning_details": [{"type": "reasoning.text", "text": "Hmm"}]},
        {"reasoning_details": [{"type": "reasoning.encrypted"}, {"type": "reasoning.text", "text": "Hmm"}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Hmm", "signature": ""}]},
        {"content": [{"type": "thinking", "thinking": "Hmm"}, {"type": "text", "text": "No"}]},
        {"content": [{"type": "reasoning", "reasoning": "Hmm"}, "No"]},
    ],
)
def test_reasoning_comes_back_in_any_clients_form(server: Server, fields: Any) -> None:
    messages = [{"role": "assistant", "content": "No", **fields}, *user("a")]
    assert prompt_of(server, messages) == "<think>Hmm</think>No;a;:"


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"reasoning_effort": "extreme"}, "reasoning_effort must be none, minimal"),
        ({"thinking_token_budget": -2}, "thinking_token_budget must be 0 or more"),
        ({"reasoning": {"effort": "low"}}, "use reasoning_effort"),
        ({"enable_thinking": False}, "use reasoning_effort"),
        ({"messages": [{"role": "assistant", "reasoning": {}}]}, "reasoning must be a string"),
    ],
)
def test_bad_fields_are_refused_by_name(server: Server, fields: Any, pattern: str) -> None:
    fetch(server, CHAT, {"messages": user("a"), **fields}).assert_error(400, pattern)


def test_the_servers_variables_yield_to_a_requests(serve: Any, folder: Any, tmp_path: Any) -> None:
    config = tmp_path / "server.yaml"
    config.write_text(
        "default-chat-template-kwargs:\n  enable_thinking: False\n  mood: calm\n  more: 1\n  s: '2'\n"
    )
    server = serve(folder, "--tp", 1, "--config", config)
    assert ask(server, "@think") == Said("High water.")
    assert ask(server, "@think", reasoning_effort="high") == Said("High water.", THOUGHT)
    assert prompt_of(server, user("a")) == 'calm[1, "2"]a;:'
    assert prompt_of(server, user("a"), chat_template_kwargs={"mood": "rough", "more": 0}) == "rougha;:"


def test_the_splitting_can_be_switched_off(serve: Any, folder: Any) -> None:
    server = serve(folder, "--tp", 1, "--reasoning-parser", "none", "--tool-call-parser", "none")
    assert ask(server, "@think", reasoning_effort="low") == Said("".join(ANSWERS["@think"]))
    fetch(server, CHAT, {"messages": user("a"), "tools": TOOLS}).assert_error(400, "tools cannot be used")


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--reasoning-parser", "qwen9", "does not know 'qwen9'"),
        ("--default-chat-template-kwargs", "[1]", "needs a JSON object"),
        ("--default-chat-template-kwargs", '{"tools": []}', "sets tools, which only a request can give"),
        ("--structured-outputs-config", '{"backend": "xgrammar"}', "one back end"),
    ],
)
def test_a_bad_flag_stops_the_start(folder: Any, flag: str, value: str, cause: str) -> None:
    result = run("plan", folder, flag, value, status=None)
    assert result.returncode != 0 and cause in error_of(result)


def test_the_terminal_shows_reasoning_apart_and_sends_it_back_as_such(folder: Any, tmp_path: Any) -> None:
    template = tmp_path / "quoting.jinja"
    quote = "{{ raise_exception(messages[1].reasoning ~ '|' ~ messages[1].content ~ mood) if messages[2] }}"
    template.write_text(quote + (folder / "chat_template.jinja").read_text())
    command = [PLIMSOLL, "run", folder, "--device", "cpu", "--tp", "1", "--chat-template", template]
    command += ["--default-chat-template-kwargs", '{"mood": "~"}']
    ours, theirs = pty.openpty()
    os.write(ours, b"@think\nagain\n\x04")
    result = subprocess.run(
        command, stdin=theirs, capture_output=True, text=True, timeout=PATIENCE_S, check=True
    )
    os.close(ours)
    os.close(theirs)
    assert f"Thinking: {THOUGHT}\n\nHigh water.\n" in result.stdout
    assert "No need.|High water.~" in result.stderr
