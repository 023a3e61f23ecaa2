"""pydantic-ai at its defaults, over each of the three APIs. test_frameworks.py runs this."""

import asyncio

import pytest
from harbour import (
    ABOUT_TWO_PORTS,
    ANSWER,
    ASKED,
    FOR_A_REPORT,
    MODEL,
    QUESTION,
    REPORT,
    THOUGHTS,
    Report,
    Verdict,
    tide,
)
from pydantic_ai import Agent, NativeOutput, PromptedOutput, Tool
from pydantic_ai.capabilities import PrepareOutputTools
from pydantic_ai.messages import ThinkingPart

MODELS = [f"{route}:{MODEL}" for route in ("openai-chat", "openai-responses", "vllm", "anthropic")]


@pytest.fixture(params=MODELS)
def model(request):
    return request.param


def thoughts(messages):
    parts = [part for message in messages for part in message.parts if isinstance(part, ThinkingPart)]
    return [part.content or "".join(part.provider_details["raw_content"]) for part in parts]


def test_a_plain_tool(model):
    agent = Agent(model, instructions="Be brief.", tools=[tide])
    result = agent.run_sync(QUESTION)
    assert (result.output, ASKED, thoughts(result.all_messages())) == (ANSWER, ["Leith"], THOUGHTS)
    assert agent.run_sync("Are you sure?", message_history=result.all_messages()).output == ANSWER


def test_two_calls_at_once(model):
    assert Agent(model, tools=[tide]).run_sync(ABOUT_TWO_PORTS).output == ANSWER
    assert sorted(ASKED) == ["Hull", "Leith"]


@pytest.mark.parametrize("output_type", [Report, PromptedOutput(Report)], ids=["tool", "prompted"])
def test_an_output_type_after_a_tool(model, output_type):
    assert Agent(model, tools=[tide], output_type=output_type).run_sync(FOR_A_REPORT).output == REPORT
    assert ASKED == ["Leith"]


@pytest.mark.parametrize("model", MODELS[:3])  # It asks this only of those Anthropic models that it knows.
def test_native_output_after_a_tool(model):
    assert (
        Agent(model, tools=[tide], output_type=NativeOutput(Report)).run_sync(FOR_A_REPORT).output == REPORT
    )
    assert ASKED == ["Leith"]


def test_streamed_text_after_a_tool(model):
    async def stream():
        async with Agent(model, tools=[tide]).run_stream(QUESTION) as result:
            return [piece async for piece in result.stream_text(delta=True)], result.all_messages()

    pieces, messages = asyncio.run(stream())
    assert ("".join(pieces), ASKED, thoughts(messages)) == (ANSWER, ["Leith"], THOUGHTS)


def test_a_streamed_output_type(model):
    async def stream():
        async with Agent(model, tools=[tide], output_type=Report).run_stream(QUESTION) as result:
            return [report async for report in result.stream_output()]

    assert asyncio.run(stream())[-1] == REPORT


def test_a_real_model_calls_a_tool_and_reports(model):
    """A model so small cannot choose, so it is offered the tool first, and the output only after that."""
    agent = Agent(
        model,
        tools=[Tool(tide, prepare=lambda _, tool: None if ASKED else tool)],
        output_type=Verdict,
        capabilities=[PrepareOutputTools(lambda _, tools: tools if ASKED else [])],
    )
    assert agent.run_sync(QUESTION).output.port == ASKED[0] == "Leith"
