"""litellm at its defaults, over each route that fits the server. test_frameworks.py runs this."""

import json

import litellm
import pytest
from harbour import (
    ABOUT_TWO_PORTS,
    ANSWER,
    ASKED,
    FOR_A_REPORT,
    HEIGHTS,
    MODEL,
    QUESTION,
    REPORT,
    THOUGHTS,
    Report,
    Verdict,
    tide,
)

PORT = {"type": "object", "properties": {"port": {"enum": list(HEIGHTS)}}, "required": ["port"]}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": tide.__doc__, "parameters": PORT}}]

pytestmark = pytest.mark.parametrize(
    "model", [f"{route}/{MODEL}" for route in ("openai", "hosted_vllm", "anthropic")]
)


def ask(model, messages, stream=False, **options):
    answer = litellm.completion(model, messages, stream=stream, **options)
    # Given no messages, this has no need of a tokenizer for them.
    return (litellm.stream_chunk_builder(list(answer)) if stream else answer).choices[0]


def with_results(question, message):
    calls = message.tool_calls
    heights = [tide(**json.loads(call.function.arguments)) for call in calls]
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": str(height)}
        for call, height in zip(calls, heights, strict=True)
    ]
    return [{"role": "user", "content": question}, message, *results]


@pytest.mark.parametrize("stream", [False, True])
def test_tools_and_reasoning(model, stream):
    first = ask(model, [{"role": "user", "content": QUESTION}], stream, tools=TOOLS)
    last = ask(model, with_results(QUESTION, first.message), stream, tools=TOOLS)
    assert (first.finish_reason, last.finish_reason) == ("tool_calls", "stop")
    assert (last.message.content, ASKED) == (ANSWER, ["Leith"])
    assert [first.message.reasoning_content, last.message.reasoning_content] == THOUGHTS


@pytest.mark.parametrize("stream", [False, True])
def test_two_calls_at_once(model, stream):
    first = ask(model, [{"role": "user", "content": ABOUT_TWO_PORTS}], stream, tools=TOOLS)
    assert ask(model, with_results(ABOUT_TWO_PORTS, first.message), tools=TOOLS).message.content == ANSWER
    assert ASKED == ["Leith", "Hull"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("response_format", [Report, {"type": "json_object"}], ids=["schema", "object"])
def test_a_response_format(model, response_format, stream):
    choice = ask(model, [{"role": "user", "content": FOR_A_REPORT}], stream, response_format=response_format)
    assert Report.model_validate_json(choice.message.content) == REPORT


def test_a_reasoning_effort(model):
    """litellm itself refuses these options for a model that is not in its table, unless they are allowed."""
    effort = {"reasoning_effort": "low"}
    if model.startswith("anthropic"):
        effort = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    effort["allowed_openai_params"] = list(effort)
    message = ask(model, [{"role": "user", "content": QUESTION}], **effort).message
    assert (message.reasoning_content, message.content) == (THOUGHTS[1], ANSWER)


def test_a_real_model_calls_a_tool_and_reports(model):
    named = {"type": "function", "function": {"name": "tide"}}
    first = ask(model, [{"role": "user", "content": QUESTION}], tools=TOOLS, tool_choice=named)
    last = ask(model, with_results(QUESTION, first.message), response_format=Verdict)
    assert Verdict.model_validate_json(last.message.content).port == ASKED[0] == "Leith"
