"""The task that every framework is given, and what agent_model.py makes of it. It is a pytest plugin."""

from typing import Literal

import pytest
from pydantic import BaseModel, Field

MODEL = "agent"
QUESTION = "How high is the tide at Leith?"
FOR_A_REPORT = "How high is the tide at Leith? Give me a report."
ABOUT_TWO_PORTS = "How high is the tide at Leith and at Hull?"
THOUGHTS = ["The table will say.", "That is enough."]
ANSWER = "High water is at 4.2 m."
HEIGHTS = {"Leith": 4.2, "Hull": 6.9}

ASKED = []  # the ports that the tool was called with, in the current test


def tide(port: Literal["Leith", "Hull"]) -> float:
    """Gives the height of high water, in metres.

    Args:
        port: The name of the port.
    """
    ASKED.append(port)
    return HEIGHTS[port]


class Report(BaseModel):
    """The height of the tide at a port."""

    port: Literal["Leith", "Hull"]
    metres: float = Field(ge=0, le=20)


# This is for the real model, which is so small that it may never end a number.
class Verdict(BaseModel):
    """Whether the tide at a port is high."""

    port: Literal["Leith", "Hull"]
    is_high: bool


REPORT = Report(port="Leith", metres=4.2)


@pytest.fixture(autouse=True)
def _forget_calls():
    ASKED.clear()
