"""Tools, reasoning and constraints in plimsoll.v1."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
import pytest
from agent_model import make_agent_model
from harness import Server, output_of
from scripted_server import MIB, Code, assert_fails, generate_raw
from tokenizers import Tokenizer
from web import fetch

from tools.grpc_client import pb
from tools.paths import ROOT
from tools.process import PATIENCE_S, wait_for

PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
KNOTS = {
    "type": "object",
    "properties": {"knots": {"type": "integer", "minimum": 0, "maximum": 99}, "gusty": {"type": "boolean"}},
    "required": ["knots", "gusty"],
    "additionalProperties": False,
}
TIDE = {"name": "tide", "description": "The height of high water.", "parameters": json.dumps(PORT)}
WIND = {"name": "wind", "parameters": json.dumps(KNOTS), "strict": True}
QUESTION = {"role": "user", "content": "How high is the tide at Leith?"}
ANSWER = "High water is at 4.2 m."
BOTH = {"role": "user", "content": "And at Leith and Hull?"}
CALL = {"id": "a", "name": "tide", "arguments": '{"port": "Leith"}'}
HISTORY = [
    QUESTION,
    {"role": "assistant", "reasoning": "Look it up.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "4.2"},
]
INFILL = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return make_agent_model(tmp_path_factory.mktemp("agent"))


@pytest.fixture(scope="module")
def shared_server(folder: Path) -> Iterator[Server]:
    with Server(folder, "--served-model-name", "agent", "pilot", "--max-model-len", 4096) as server:
        yield server


def chat(server: Server, *messages: Any, request: Any = None, **options: Any) -> Any:
    (choice,) = server.generate(
        messages=messages, chat_options=options, **{"max_tokens": 400, **(request or {})}
    )
    return choice


def calls_of(choice: Any) -> list[tuple[str, Any]]:
    return [(call.name, json.loads(call.arguments)) for call in choice.tool_calls]


def tokenize(server: Server, **fields: Any) -> list[int]:
    return list(server.stub.Tokenize(pb.TokenizeRequest(**fields), timeout=PATIENCE_S).token_ids)


def rendered(server: Server, *messages: Any, **options: Any) -> str:
    request = pb.DetokenizeRequest(token_ids=tokenize(server, messages=messages, chat_options=options))
    return server.stub.Detokenize(request, timeout=PATIENCE_S).text


def test_a_call_and_its_result_lead_to_an_answer(server: Server) -> None:
    first = chat(server, QUESTION, tools=[TIDE, WIND])
    assert (first.reasoning, first.text, first.finish_reason) == ("The table will say.", "", "tool_calls")
    assert calls_of(first) == [("tide", {"port": "Leith"})]
    assert 0 < first.usage.reasoning_tokens < first.usage.completion_tokens == len(first.token_ids)

    (call,) = first.tool_calls
    made = {"id": call.id, "name": call.name, "arguments": call.arguments}
    turn = {"role": "assistant", "reasoning": first.reasoning, "tool_calls": [made]}
    result = {"role": "tool", "tool_call_id": call.id, "content": "4.2"}
    last = chat(server, QUESTION, turn, result, tools=[TIDE, WIND])
    assert (last.text, last.finish_reason, calls_of(last)) == (ANSWER, "stop", [])


def test_every_call_of_a_batch_has_an_id_of_its_own(server: Server) -> None:
    prompts = [{"messages": [BOTH]}, {"messages": [QUESTION]}, {"messages": HISTORY}]
    choices = server.generate(prompts=prompts, n=2, chat_options={"tools": [TIDE]})
    leith, hull = (("tide", {"port": port}) for port in ("Leith", "Hull"))
    assert list(map(calls_of, choices)) == [[leith, hull]] * 2 + [[leith]] * 2 + [[]] * 2
    assert [choice.text for choice in choices[::2]] == ["One moment.", "", ANSWER]
    again = chat(server, QUESTION, tools=[TIDE])
    assert len({call.id for choice in [*choices, again] for call in choice.tool_calls}) == 7


def test_a_call_that_is_cut_short_ends_with_length_and_may_come_back(server: Server) -> None:
    cut = chat(server, QUESTION, tools=[TIDE], request={"max_tokens": 3})
    assert ([call.arguments for call in cut.tool_calls], cut.finish_reason) == (['{"po'], "length")
    turn = {"role": "assistant", "tool_calls": [{**CALL, "arguments": '{"po'}, {"name": "wind"}]}
    text = rendered(server, QUESTION, turn, QUESTION)
    assert '"arguments": "{\\"po"}' in text and '"wind", "arguments": {}}' in text


def test_the_choice_of_tools_is_followed(server: Server) -> None:
    """The script never calls `wind`, so there the model writes at random."""
    seeded = {"seed": 1}
    at_once = {"thinking_token_budget": 0, "request": seeded}
    required = chat(server, QUESTION, tools=[WIND], tool_choice={"mode": "MODE_REQUIRED"}, **at_once)
    named = chat(server, BOTH, tools=[TIDE, WIND], tool_choice={"name": "wind"}, **at_once)
    assert (required.text, named.text, len(named.tool_calls)) == ("", "", 1) and required.tool_calls
    for name, arguments in calls_of(required) + calls_of(named):
        assert name == "wind"
        jsonschema.validate(arguments, KNOTS)
    assert len(chat(server, BOTH, tools=[TIDE], parallel_tool_calls=False, request=seeded).tool_calls) == 1
    assert len(chat(server, BOTH, tools=[TIDE], tool_choice={"mode": "MODE_UNSPECIFIED"}).tool_calls) == 2
    none = chat(server, QUESTION, tools=[TIDE], tool_choice={"mode": "MODE_NONE"})
    assert (calls_of(none), none.finish_reason) == ([], "stop")


def test_reasoning_leaves_the_text_only_if_every_prompt_is_a_chat(server: Server) -> None:
    (split,) = server.generate(messages=[QUESTION])
    assert (split.reasoning, split.text, split.finish_reason) == ("That is enough.", ANSWER, "stop")
    for whole in server.generate(prompts=[{"messages": [QUESTION]}, {"prompt": "@answer"}]):
        assert (whole.reasoning, whole.text) == ("", f"<think>\nThat is enough.\n</think>\n\n{ANSWER}")


def test_the_budget_ends_reasoning(server: Server) -> None:
    choice = chat(
        server, QUESTION, tools=[TIDE], thinking_token_budget=0, request={"seed": 1, "max_tokens": 30}
    )
    assert choice.reasoning == "The table"


def test_the_servers_default_for_thinking_holds_for_a_bare_chat(serve: Any, folder: Path) -> None:
    server = serve(folder, "--default-chat-template-kwargs", '{"enable_thinking": false}')
    (bare,) = server.generate(messages=[QUESTION], max_tokens=20, seed=1)
    assert bare.token_ids == chat(server, QUESTION, request={"max_tokens": 20, "seed": 1}).token_ids
    assert chat(server, QUESTION, reasoning_effort="high").reasoning == "That is enough." != bare.reasoning


def test_the_demonstration_shows_reasoning(serve: Any, folder: Path) -> None:
    server = serve(folder, "--demo")
    wait_for(lambda: f"That is enough.\n\n{ANSWER}\n" in server.stdout, "the demonstration")


def test_a_chat_is_the_prompt_that_openais_api_makes_of_it(server: Server) -> None:
    tool = {"type": "function", "function": {**TIDE, "parameters": PORT}}
    call = {"id": "a", "type": "function", "function": {"name": "tide", "arguments": CALL["arguments"]}}
    theirs = {
        "messages": [QUESTION, {**HISTORY[1], "tool_calls": [call]}, HISTORY[2]],
        "tools": [tool],
        "reasoning_effort": "low",
        "chat_template_kwargs": {"mood": "calm"},
    }
    ours = {"tools": [TIDE], "reasoning_effort": "low", "chat_template_kwargs": '{"mood": "calm"}'}
    tokens = tokenize(server, messages=HISTORY, chat_options=ours)
    assert tokens == fetch(server, "/tokenize", theirs).json()["tokens"]
    scored = chat(server, *HISTORY, request={"max_tokens": 0, "prompt_logprobs": 0}, **ours)
    assert [entry.token_id for entry in scored.prompt_logprobs] == tokens
    text = rendered(server, *HISTORY, **ours)
    assert all(part in text for part in (json.dumps(tool), "Effort: low", "Mood: calm", "Look it up."))


def test_options_that_are_empty_change_nothing(server: Server) -> None:
    assert tokenize(server, messages=[QUESTION], chat_options={}) == tokenize(server, messages=[QUESTION])


def test_the_last_message_can_be_continued(server: Server) -> None:
    begun = {"role": "assistant", "content": "Well, water is"}
    assert chat(server, QUESTION, begun, continue_final_message=True).text == " at 4.2 m."


def test_answers_keep_to_each_kind_of_constraint(server: Server) -> None:
    def answers(**constraint: Any) -> list[str]:
        """After this prompt every token is as likely as any other."""
        choices = server.generate(prompt="?", n=4, seed=1, max_tokens=400, constraint=constraint)
        assert {choice.finish_reason for choice in choices} == {"stop"}
        return [choice.text for choice in choices]

    for text in answers(json_schema=json.dumps(KNOTS)):
        jsonschema.validate(json.loads(text), KNOTS)
    assert all(re.fullmatch(r"[0-9]{2}:[0-9]{2} é", text) for text in answers(regex=r"[0-9]{2}:[0-9]{2} é"))
    texts = ['say "ebb"\n', "flood \\ é"]
    assert set(answers(choice={"texts": texts})) <= set(texts)
    begun = server.generate(prompt="?", n=4, seed=1, max_tokens=1, constraint={"json_object": {}})
    assert all(choice.text.lstrip()[:1] in ("{", "") for choice in begun)


def test_a_constraint_starts_after_the_reasoning(server: Server) -> None:
    question = {"role": "user", "content": "Give me a report."}
    (choice,) = server.generate(messages=[question], constraint={"json_object": {}})
    assert (choice.reasoning, json.loads(choice.text)) == ("In JSON, then.", {"port": "Leith", "metres": 4.2})


def asking(**options: Any) -> dict[str, Any]:
    return {"messages": [QUESTION], "chat_options": options}


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"prompt": "a", "chat_options": {}}, "need every prompt to be messages"),
        ({"prompts": [{"prompt": "a"}, {"messages": HISTORY}]}, "need every prompt to be messages"),
        ({"messages": [QUESTION, HISTORY[2]]}, "a result lacks its call"),
        (asking(tools=[TIDE, {"name": "f", "parameters": "{"}]), "parameters.*tool at index 1"),
        (asking(tools=[{"description": "nameless"}]), "name"),
        (
            asking(tools=[{**WIND, "parameters": '{"properties": {"a": {"uniqueItems": true}}}'}]),
            "uniqueItems",
        ),
        (asking(tools=[TIDE], tool_choice={"name": "wind"}), "tool_choice"),
        (asking(tool_choice={"mode": "MODE_REQUIRED"}), "tool_choice"),
        (asking(tools=[TIDE], tool_choice={"mode": 4}), "no mode 4"),
        (asking(tools=[TIDE], tool_choice={"mode": -1}), "no mode -1"),
        (asking(chat_template_kwargs="[]"), "chat_template_kwargs must be an object"),
        (asking(chat_template_kwargs="[" * 100), "chat_template_kwargs"),
        (asking(thinking_token_budget=-2), "budget"),
        ({"prompt": "a", "constraint": {}}, "the constraint is empty"),
        ({"prompt": "a", "constraint": {"json_schema": "{"}}, "schema"),
        ({"prompt": "a", "constraint": {"json_schema": '{"uniqueItems": true}'}}, "uniqueItems"),
        ({"prompt": "a", "constraint": {"regex": "("}}, "regex|pattern|expression"),
        ({"prompt": "a", "constraint": {"choice": {}}}, "choice"),
        ({"prompt": "a", "suffix": "b"}, "suffix"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(server: Server, fields: Any, pattern: str) -> None:
    assert_fails(Code.INVALID_ARGUMENT, pattern, lambda: server.generate(**fields))


@pytest.mark.parametrize(
    "fields",
    [
        asking(tools=[{"name": "f", "description": "BAD"}]),
        asking(tools=[{"name": "f", "parameters": '{"title": "BAD"}'}]),
        {"messages": [{"role": "assistant", "reasoning": "BAD"}]},
        {"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": "BAD"}]}]},
        *({"prompt": "a", "constraint": c} for c in ({"regex": "BAD"}, {"choice": {"texts": ["BAD"]}})),
    ],
)
def test_text_that_is_not_utf8_is_refused(server: Server, fields: Any) -> None:
    request = pb.GenerateRequest(**fields).SerializeToString().replace(b"BAD", b"B\xffD")
    assert_fails(Code.INVALID_ARGUMENT, "UTF-8|encoding", lambda: generate_raw(server.channel, request))


@pytest.mark.parametrize(
    "make",
    [
        lambda: asking(tools=[{"name": "f"}] * 40000),
        lambda: asking(tools=[{"name": "f", "parameters": json.dumps({"enum": [{}] * 200000})}]),
        lambda: asking(tools=[{"name": "f", "description": "\1" * (2 * MIB)}]),
        lambda: {"messages": [{"role": "assistant", "tool_calls": [{}] * 40000}]},
        lambda: {"prompt": "a", "constraint": {"choice": {"texts": [""] * 100000}}},
        lambda: {
            "prompts": [{"messages": [QUESTION]}] * 100,
            "chat_options": {"tools": [{"name": "f", "description": "a" * (MIB // 2)}]},
        },
    ],
    ids=["tools", "schema", "escapes", "calls", "choices", "batch"],
)
def test_a_small_message_cannot_take_much_memory(server: Server, make: Any) -> None:
    assert_fails(Code.RESOURCE_EXHAUSTED, "to handle; send fewer", lambda: server.generate(**make()))


def test_a_batch_needs_room_for_only_one_tree_at_a_time(server: Server) -> None:
    messages = [{"role": "user"}] * 100
    prompts = [{"messages": messages}] * 300  # 23 MB of trees in all
    assert (
        len(server.generate(prompts=prompts, chat_options={}, max_tokens=0, truncate_prompt_tokens=1)) == 300
    )


def describe(server: Server, **fields: Any) -> Any:
    return server.stub.GetModel(pb.GetModelRequest(**fields), timeout=PATIENCE_S)


def test_the_model_says_what_it_supports(server: Server, serve: Any, model: Any) -> None:
    agent = describe(server, model="pilot")
    assert (list(agent.names), agent.max_model_len) == (["agent", "pilot"], 4096)
    assert agent.tool_call_parser == "hermes" and agent.reasoning_parser != "none"
    assert agent.capabilities == pb.Capabilities(
        text=True, chat=True, tools=True, reasoning=True, constraints=True
    )
    assert_fails(Code.NOT_FOUND, "not served", lambda: describe(server, model="other"))

    bare = serve(model(tokenizer=False))
    said = describe(bare)
    assert (said.capabilities, said.tool_call_parser, said.reasoning_parser) == (
        pb.Capabilities(),
        "none",
        "none",
    )
    held = {"prompt_token_ids": [1], "constraint": {"regex": "a"}}
    assert_fails(Code.INVALID_ARGUMENT, "tokenizer", lambda: bare.generate(**held))


def test_a_suffix_goes_between_the_models_own_tokens(serve: Any, tmp_path: Path) -> None:
    folder = make_agent_model(tmp_path / "coder", INFILL)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    server = serve(folder)
    assert describe(server).capabilities.suffix
    (choice,) = server.generate(
        prompt="a", suffix="b", max_tokens=0, prompt_logprobs=0, add_special_tokens=False
    )
    prefix, suffix, middle = map(tokenizer.token_to_id, INFILL)
    assert [entry.token_id for entry in choice.prompt_logprobs] == [
        prefix,
        ord("a"),
        suffix,
        ord("b"),
        middle,
    ]


def test_grpcurl_forces_a_call_by_reflection(server: Server, grpcurl: Path) -> None:
    request = json.dumps(asking(tools=[TIDE], tool_choice={"mode": "MODE_REQUIRED"}))
    output = output_of(grpcurl, "-plaintext", "-d", request, server.address, "plimsoll.v1.Inference/Generate")
    replies = json.loads("[" + output.replace("}\n{", "},{") + "]")
    pieces = [piece for reply in replies for piece in reply.get("toolCalls", [])]
    assert pieces[0]["name"] == "tide" and replies[-1]["finishReason"] == "tool_calls"
    assert json.loads("".join(piece.get("arguments", "") for piece in pieces)) == {"port": "Leith"}


def test_the_manuals_loop_gets_an_answer(server: Server, tmp_path: Path) -> None:
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/grpc.md").read_text(), re.DOTALL)
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    output_of(sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", *outputs, "plimsoll.proto")
    program = example.replace("127.0.0.1:8001", server.address)
    assert output_of(sys.executable, "-c", program, cwd=tmp_path, env={}) == f"{ANSWER}\n"
