"""Constrained answers from models of random weights, which would write nothing valid by themselves.

The judges are Python's jsonschema, json and re.
"""

from __future__ import annotations

import json
import os
import re
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import jsonschema
import pytest
from downloads import SMOLLM2
from harness import Server, emulated_gpu, slow
from scripted_model import make_scripted_model
from tokenizers import Tokenizer
from web import begin, both_ways, fetch, metrics, openai_client, read_answer

from tools.models.make_model import make_model
from tools.models.recipes import END, END_ID, PRESETS, TOKENIZER_VOCAB
from tools.paths import ROOT
from tools.process import wait_for

MIB = 1 << 20
CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "When is high water?"}]


def closed(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    properties = {**required, **optional}
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": False,
    }


TIDE = closed(
    {"port": {"type": "string", "maxLength": 6}, "days": {"type": "integer", "minimum": 1, "maximum": 14}},
    units={"enum": ["m", "ft", None]},
    flags={"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
)
WIND = closed({"at": closed({"lat": {"type": "number", "minimum": -90, "maximum": 90}})})
SCHEMAS = [
    TIDE,
    WIND,
    {"type": "array", "items": {"type": "string", "pattern": "^[a-zé]{2,4}$"}, "minItems": 2, "maxItems": 3},
    {"anyOf": [{"type": "integer", "multipleOf": 7}, {"const": 'a "b"\n'}, {"type": "null"}]},
    {"type": "string", "format": "date"},
    {"$defs": {"node": closed({}, next={"$ref": "#/$defs/node"})}, "$ref": "#/$defs/node"},
    {"type": "object", "additionalProperties": {"type": "boolean"}, "maxProperties": 2},
]
TOOLS = [
    {"type": "function", "function": {"name": "tide", "parameters": TIDE, "strict": True}},
    {"type": "function", "function": {"name": "tide_wind", "parameters": WIND}},
]
# These make a random model close what it opens, so that most of its answers end.
HASTE = {**{str(ord(c)): 4 for c in '"}],'}, **{str(ord(c)): -3 for c in " \t\r\n"}, str(END_ID): 6}
DRAWN = {"temperature": 1, "seed": 1, "max_tokens": 300, "logit_bias": HASTE}

TEMPLATE = """{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}
{%- for m in messages %}<|turn|>{{ m.content }}{% endfor %}<|turn|>{% if opens %}<think>{% endif %}"""
MARKERS = """<think> </think> <tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>
<|channel|> <|message|> <|start|> <|end|> <|constrain|> <|call|> <|return|> <|open|> <|close|> <|sep|>
<|tool_calls_section_begin|> <|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|> ｜DSML｜
<|tool_calls_section_end|> <｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> <｜tool▁sep｜> <｜tool▁call▁end｜>
<｜tool▁calls▁end｜> ]<]minimax[>[ <minimax:tool_call> <|tool_call> <tool_call|> <|"|> <|tool_response>
[TOOL_CALLS] [ARGS] [CALL_ID] <|python_tag|> <|eom_id|>""".split()  # noqa: SIM905
STRADDLERS = ['":"', '"}', '{"', '",', "}}", "}\n", ">\n", "\n</", "null", "true,"]


def call_formats() -> list[str]:
    """The first name of each row of the server's table."""
    table = (ROOT / "coordinator/reply/table.c").read_text()
    names = re.findall(r'\.names = \{"(\w+)"', table[table.index("pl_call_formats[]") :])
    assert len(names) >= 10, "the table was not understood"
    return list(dict.fromkeys(names))


def make_agent_model(folder: Path, markers: list[str]) -> Path:
    """Its vocabulary also has ids without text, and tokens that straddle the parts of JSON."""
    make_model(replace(PRESETS["tiny-llama"], vocab=TOKENIZER_VOCAB + 96), folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):  # Harmony has another use for this text.
        (folder / name).write_text((folder / name).read_text().replace(END, "<|stop|>"))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(markers)
    tokenizer.add_tokens(STRADDLERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return make_agent_model(tmp_path_factory.mktemp("agent"), MARKERS)


FLAGS = (
    "--threads",
    1,
    "--max-model-len",
    512,
    "--tool-call-parser",
    "hermes",
    "--reasoning-parser",
    "qwen3",
)


@pytest.fixture(scope="module")
def shared_server(folder: Path) -> Iterator[Server]:
    with Server(folder, *FLAGS) as server:
        yield server


def held_to(schema: Any) -> dict[str, Any]:
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def chat(server: Server, **fields: Any) -> list[Any]:
    return fetch(server, CHAT, {"messages": QUESTION, **DRAWN, **fields}).json()["choices"]


def finished(choices: list[Any], reason: str = "stop") -> list[Any]:
    """Those that ended by themselves, which must be a fair share."""
    assert {choice["finish_reason"] for choice in choices} <= {reason, "length"}
    ended = [choice for choice in choices if choice["finish_reason"] == reason]
    assert len(ended) > len(choices) // 4
    return ended


def assert_valid(text: str, schema: Any) -> None:
    jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())


def assert_valid_calls(message: Any) -> None:
    assert message["tool_calls"]
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
    for call in message["tool_calls"]:
        assert_valid(call["function"]["arguments"], schemas[call["function"]["name"]])


@pytest.mark.parametrize("schema", SCHEMAS)
def test_every_answer_that_stops_is_valid_under_its_schema(server: Server, schema: Any) -> None:
    thinking = {"chat_template_kwargs": {"opens": True}, "thinking_token_budget": 5}
    for options in ({}, thinking, {"stop": ["\n", '"', "1"]}, {"ignore_eos": True, "min_tokens": 9}):
        choices = chat(server, n=8, **{"thinking_token_budget": 0, **options}, **held_to(schema))
        for choice in finished(choices):
            assert_valid(choice["message"]["content"], schema)


def test_json_object_gives_an_object(server: Server) -> None:
    for choice in finished(
        chat(server, n=16, thinking_token_budget=0, response_format={"type": "json_object"})
    ):
        assert isinstance(json.loads(choice["message"]["content"]), dict)


@pytest.mark.parametrize("pattern", [r"[A-Z]{2}-\d{3,5}(;[a-f]+)*", r"(yes|no)\. .{0,9}", r" [α-ω]{1,3}\n?"])
def test_completions_match_their_pattern_streamed_or_not(server: Server, pattern: str) -> None:
    request = {
        **DRAWN,
        "prompt": ["a", "bc"],
        "n": 4,
        "logprobs": 2,
        "structured_outputs": {"regex": pattern},
    }
    for options in ({}, {"stop": [";", "e"]}, {"stop": "1", "include_stop_str_in_output": True}):
        for choice in finished(both_ways(server, **request, **options)):
            assert re.fullmatch(pattern, choice["text"], re.ASCII)


def test_each_choice_can_be_drawn_and_nothing_else(server: Server) -> None:
    offered = ["the", "then", " <think>", "né\n"]
    choices = chat(
        server, n=64, logit_bias={}, thinking_token_budget=0, structured_outputs={"choice": offered}
    )
    assert {choice["message"]["content"] for choice in choices} == set(offered)


@pytest.mark.parametrize("has_markers", [True, slow(False)])
@pytest.mark.parametrize("name", call_formats())
def test_required_calls_are_valid_in_every_format(
    serve: Any, folder: Path, tmp_path: Path, name: str, has_markers: bool
) -> None:
    model = folder if has_markers else make_agent_model(tmp_path, [])
    server = serve(model, "--threads", 1, "--max-model-len", 1024, "--tool-call-parser", name)
    request = {"tools": TOOLS, "n": 12, "max_tokens": 900, "thinking_token_budget": 4}
    for choice in finished(chat(server, tool_choice="required", **request), "tool_calls"):
        assert_valid_calls(choice["message"])
        assert not choice["message"]["content"]
    for choice in finished(chat(server, **{**request, "tools": None}, **held_to(TIDE))):
        assert_valid(choice["message"]["content"], TIDE)
    assert metrics(server)["plimsoll_grammar_dead_ends_total"] == 0


def test_tools_under_auto_change_no_token_of_prose(server: Server) -> None:
    """tool_choice "none" shows the model the same prompt, and needs no grammar."""
    opening = str(TOKENIZER_VOCAB + MARKERS.index("<tool_call>"))
    request = {"tools": TOOLS, "n": 8, "max_tokens": 60, "logprobs": True, "logit_bias": {opening: -100}}
    before = metrics(server)["plimsoll_constrained_requests_total"]
    assert chat(server, **request, tool_choice="auto") == chat(server, **request, tool_choice="none")
    assert metrics(server)["plimsoll_constrained_requests_total"] == before + 1


def outcomes(server: Server, workers: int) -> list[Any]:
    requests = [{**held_to(schema), "n": 2} for schema in SCHEMAS]
    requests += [{"tools": TOOLS, "tool_choice": "required", "thinking_token_budget": 3}, {"max_tokens": 40}]
    requests += [{"structured_outputs": {"regex": "[0-9]{200}"}, "n": 4}]  # These alone overfill 512 tokens.
    history = [{"role": "user", "content": "Tides and winds. " * 12}]

    def outcome(request: Any) -> Any:
        choices = chat(server, messages=history, logprobs=True, top_logprobs=2, **request)
        return [(choice["logprobs"], choice["finish_reason"]) for choice in choices]

    with ThreadPoolExecutor(workers) as clients:
        return list(clients.map(outcome, requests))


def test_company_preemption_and_a_restart_change_no_bit(serve: Any, server: Server, folder: Path) -> None:
    alone = outcomes(server, 1)
    crowded = serve(
        folder, *FLAGS, "--kv-tokens", 512, "--max-num-batched-tokens", 13, "--no-enable-prefix-caching"
    )
    with ThreadPoolExecutor(1) as background:
        answers = background.submit(outcomes, crowded, 9)
        wait_for(lambda: metrics(crowded)["plimsoll_masks_total"] > 0, "the first mask")
        os.kill(crowded.pids()[1], signal.SIGKILL)
        assert answers.result() == alone
    wait_for(lambda: metrics(crowded)["plimsoll_restarts_total"] == 1, "the restart")
    assert metrics(crowded)["plimsoll_preemptions_total"] > 0


def test_two_emulated_gpus_follow_a_schema(serve: Any, folder: Path) -> None:
    server = serve(
        folder, "--tp", 2, "--max-model-len", 256, *emulated_gpu(), env={"EMULATED_GPUS": "2x1GiB"}
    )
    for choice in finished(chat(server, n=3, max_tokens=60, **held_to(WIND))):
        assert_valid(choice["message"]["content"], WIND)


def heavy_choices(salt: int) -> dict[str, Any]:
    choices = [f"{(salt + i) * 2654435761 % 2**32:08x}" for i in range(12000)]
    return {"structured_outputs": {"choice": choices}}


def test_a_stream_goes_on_beside_heavy_and_refused_schemas(server: Server) -> None:
    """The engine's own tests hold a compilation still, to show that nothing waits for it."""
    steady = {"prompt": "a", "max_tokens": 400, "temperature": 0, "ignore_eos": True}
    (expected,) = both_ways(server, **steady)
    too_heavy = {"structured_outputs": {"choice": [f"{i * 2654435761 % 2**32:x}" * 8 for i in range(50000)]}}
    requests = [{"prompt": "a", **fields} for fields in (heavy_choices(0), too_heavy, heavy_choices(1))]
    connections = [begin(server.http_address, "/v1/completions", {**r, "stream": True}) for r in requests]
    assert both_ways(server, **steady) == [expected]
    first, refused, second = map(read_answer, connections)
    refused.assert_error(400, "too large")
    for answer, request in ((first, requests[0]), (second, requests[2])):
        text = "".join(event["choices"][0]["text"] for event in answer.events()[:-1])
        assert text in request["structured_outputs"]["choice"]
    now = metrics(server)
    assert now["plimsoll_grammar_compile_seconds_count"] >= 3
    assert 0 < now["plimsoll_step_masks_seconds_count"] <= now["plimsoll_masks_total"]


def resident_bytes(server: Server, field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    assert found
    return int(found[1]) << 10


@pytest.mark.unsanitized
def test_grammars_that_come_and_go_stay_within_the_plan(serve: Any, folder: Path) -> None:
    server = serve(folder, *FLAGS, "--max-queued-bytes", "16MiB")
    at_ready = resident_bytes(server, "VmRSS")

    def ask(salt: int) -> int:
        return fetch(server, "/v1/completions", {"prompt": "a", "n": 4, **heavy_choices(salt)}).status

    peaks = []
    for salts in (range(12), range(12, 36)):
        with ThreadPoolExecutor(4) as clients:
            assert set(clients.map(ask, salts)) == {200}
        peaks.append(resident_bytes(server, "VmHWM"))
    assert metrics(server)["plimsoll_grammar_cache_hits_total"] == 0
    parts = {part["name"]: part["bytes"] for part in fetch(server, "/v1/memory").json()["hosts"][0]["parts"]}
    assert peaks[1] - at_ready < parts["queue"]
    assert peaks[1] - peaks[0] < 8 * MIB  # To keep them all would take over twice that.


def scripted(folder: Path, template: str, *pieces: str) -> Path:
    """A model that says the pieces in order, after a prompt that ends in the first."""
    tokens = [*range(TOKENIZER_VOCAB, TOKENIZER_VOCAB + len(pieces)), END_ID]
    make_scripted_model(folder, dict(pairwise(tokens)), phrases=pieces)
    (folder / "chat_template.jinja").write_text(template)
    return folder


def test_a_call_that_the_model_only_considers_is_not_made(serve: Any, tmp_path: Path) -> None:
    thought = '<tool_call>\n{"name": "tide", "arguments": {"port": "Hull", "days": 1}}\n</tool_call>'
    template = "{{ tools | tojson }}{# <think> <tool_call> #}{{ messages[0].content }}@go"
    pieces = ("@go", "<think>", "I could: ", thought, " But no.", "</think>", "\n\nI cannot say.")
    client = openai_client(serve(scripted(tmp_path, template, *pieces)))
    answer = client.chat.completions.create(model="", messages=QUESTION, tools=TOOLS)
    (choice,) = answer.choices
    assert (choice.finish_reason, choice.message.content) == ("stop", "I cannot say.")
    assert not choice.message.tool_calls
    assert choice.message.reasoning == f"I could: {thought} But no."
    assert answer.usage.completion_tokens_details.reasoning_tokens == 3


def test_a_template_that_opens_the_reasoning_itself(serve: Any, tmp_path: Path) -> None:
    """DeepSeek-R1's does."""
    template = "{{ messages[0].content }}{% if add_generation_prompt %}<think>\n{% endif %}"
    pieces = ("<think>\n", "Six", " hours", " on.", "</think>", "\n\nAt noon.")
    server = serve(scripted(tmp_path, template, *pieces))
    for options, reasoning in (({}, "Six hours on."), ({"thinking_token_budget": 2}, "Six hours")):
        (choice,) = chat(server, **options)
        assert (choice["message"]["reasoning"], choice["message"]["content"]) == (reasoning, "At noon.")
    (choice,) = chat(server, reasoning_effort="none")
    assert (choice["message"].get("reasoning"), choice["message"]["content"]) == (None, "At noon.")


HERMES_TEMPLATE = """<|im_start|>system
You may call these functions:
{% for tool in tools or [] %}{{ tool | tojson }}
{% endfor %}Write each call as <tool_call>
{"name": ..., "arguments": ...}
</tool_call><|im_end|>
{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
"""


@pytest.mark.unsanitized
def test_a_small_real_model_makes_valid_calls_when_it_must(
    serve: Any, real_model: Any, tmp_path: Path
) -> None:
    (tmp_path / "hermes.jinja").write_text(HERMES_TEMPLATE)
    server = serve(real_model(SMOLLM2), "--chat-template", tmp_path / "hermes.jinja", "--max-model-len", 1024)
    request = {"tools": TOOLS[:1], "tool_choice": "required", "parallel_tool_calls": False, "logit_bias": {}}
    choices = chat(server, n=6, temperature=0.7, **request)
    assert [choice["finish_reason"] for choice in choices] == ["tool_calls"] * 6
    for choice in choices:
        assert_valid_calls(choice["message"])
