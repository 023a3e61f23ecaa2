"""langchain-openai at its defaults, and over Responses. test_frameworks.py runs this."""

import functools
import operator

import pytest
from harbour import (
    ABOUT_TWO_PORTS,
    ANSWER,
    ASKED,
    FOR_A_REPORT,
    MODEL,
    QUESTION,
    REPORT,
    Report,
    Verdict,
    tide,
)
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

TIDE = tool(tide)
METHODS = ["json_schema", "function_calling", "json_mode"]


@pytest.fixture(params=[{}, {"use_responses_api": True}], ids=["chat", "responses"])
def llm(request):
    return ChatOpenAI(model=MODEL, **request.param)


def loop(ask, question):
    """Runs the model's calls until it answers."""
    messages = [("user", question)]
    for _ in range(3):
        reply = ask(messages)
        assert not reply.invalid_tool_calls
        if not reply.tool_calls:
            return reply
        messages += [reply, *map(TIDE.invoke, reply.tool_calls)]
    raise AssertionError(f"no answer came: {messages}")


@pytest.mark.parametrize("options", [{}, {"strict": True}], ids=["plain", "strict"])
def test_bound_tools(llm, options):
    reply = loop(llm.bind_tools([TIDE], **options).invoke, QUESTION)
    assert (reply.text, ASKED) == (ANSWER, ["Leith"])
    assert reply.usage_metadata["output_tokens"] > 0


def test_streamed_calls(llm):
    bound = llm.bind_tools([TIDE])
    reply = loop(lambda messages: functools.reduce(operator.add, bound.stream(messages)), ABOUT_TWO_PORTS)
    assert (reply.text, ASKED) == (ANSWER, ["Leith", "Hull"])


@pytest.mark.parametrize(
    "options", [{}, *({"method": method} for method in METHODS)], ids=["default", *METHODS]
)
def test_structured_output(llm, options):
    structured = llm.with_structured_output(Report, **options)
    assert structured.invoke(FOR_A_REPORT) == REPORT
    assert list(structured.stream(FOR_A_REPORT))[-1] == REPORT


@pytest.mark.parametrize("method", METHODS[:2])
def test_a_real_model_calls_a_tool_and_reports(llm, method):
    call = llm.bind_tools([TIDE], tool_choice="tide").invoke(QUESTION)
    messages = [("user", QUESTION), call, *map(TIDE.invoke, call.tool_calls)]
    assert llm.with_structured_output(Verdict, method=method).invoke(messages).port == ASKED[0] == "Leith"
