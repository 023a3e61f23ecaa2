"""openai-agents at its defaults, over Responses and over chat. test_frameworks.py runs this."""

import asyncio

import pytest
from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    function_tool,
    set_default_openai_api,
)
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
from openai import AsyncOpenAI

TOOLS = [function_tool(tide)]


@pytest.fixture(autouse=True, params=["responses", "chat_completions"])
def api(request):
    set_default_openai_api(request.param)


def agent(**options):
    return Agent(**{"name": "clerk", "instructions": "Be brief.", "model": MODEL, "tools": TOOLS, **options})


def test_a_function_tool():
    result = Runner.run_sync(agent(), QUESTION)
    assert (result.final_output, ASKED) == (ANSWER, ["Leith"])
    assert result.context_wrapper.usage.output_tokens_details.reasoning_tokens > 0
    further = [*result.to_input_list(), {"role": "user", "content": "Are you sure?"}]
    assert Runner.run_sync(agent(), further).final_output == ANSWER


@pytest.mark.parametrize("replays", [None, lambda _: True])
def test_reasoning_goes_back_over_chat_only_when_asked(replays):
    client, sent = AsyncOpenAI(), []
    create = client.chat.completions.create
    client.chat.completions.create = lambda **request: sent.append(request["messages"]) or create(**request)
    model = OpenAIChatCompletionsModel(MODEL, client, should_replay_reasoning_content=replays)
    assert Runner.run_sync(agent(model=model), QUESTION).final_output == ANSWER
    assert (THOUGHTS[0] in str(sent[-1])) == bool(replays)


def test_two_calls_at_once():
    assert Runner.run_sync(agent(), ABOUT_TWO_PORTS).final_output == ANSWER
    assert sorted(ASKED) == ["Hull", "Leith"]


def test_an_output_type_after_a_tool():
    assert Runner.run_sync(agent(output_type=Report), FOR_A_REPORT).final_output == REPORT
    assert ASKED == ["Leith"]


def test_a_handoff():
    result = Runner.run_sync(agent(tools=[], handoffs=[agent(name="pilot")]), QUESTION)
    assert (result.last_agent.name, result.final_output, ASKED) == ("pilot", ANSWER, ["Leith"])


def test_a_stream():
    async def stream():
        result = Runner.run_streamed(agent(tools=[], handoffs=[agent(name="pilot")]), QUESTION)
        events = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
        return result, "".join(event.delta for event in events if event.type == "response.output_text.delta")

    # The framework keeps one client, whose connections belong to the loop that run_sync made.
    result, text = asyncio.get_event_loop_policy().get_event_loop().run_until_complete(stream())
    assert (text, result.final_output, ASKED) == (ANSWER, ANSWER, ["Leith"])


def test_a_real_model_calls_a_tool_and_reports():
    """A model so small must be made to call, and to stop. The framework lifts the choice after one call."""
    once = function_tool(tide, is_enabled=lambda *_: not ASKED)
    forced = agent(tools=[once], output_type=Verdict, model_settings=ModelSettings(tool_choice="tide"))
    assert Runner.run_sync(forced, QUESTION).final_output.port == ASKED[0] == "Leith"
