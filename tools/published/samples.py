"""The texts and the chats that both sides are given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

TEXTS = (
    "",
    " ",
    "Hello world",
    " Hello  world ",
    "\n\nthe end.\r\n\t tab\n",
    "I'm sure they'LL say it's 1234567.89 , isn't it ?",
    "def f(x):\n        return x**2  # squares\n",
    "naïve café, e\u0301 and ﬁ, Ångström",
    "你好，世界。こんにちは 안녕하세요",
    "Привет, мир! مرحبا नमस्ते ๑๒๓",
    "👩‍👩‍👧 🙂\u00a0\u2003\u200b▁x",
    "<s> </s><unk> <|endoftext|> <0x41>",
)


def texts_around(tokens: Sequence[str]) -> list[str]:
    """Added tokens differ in what they do to the spaces and the words beside them."""
    return [text for token in tokens for text in (f"{token}Hi", f"a {token} b{token}\n c")]


@dataclass(frozen=True)
class Chat:
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None = None
    continues: bool = False
    variables: dict[str, Any] | None = None

    def phrases(self) -> list[str]:
        """The texts that a prompt has if its template lost nothing. It may drop reasoning, and prose
        beside tool calls."""
        found = [tool["function"]["description"] for tool in self.tools or []]
        for message in self.messages:
            calls = [call["function"]["arguments"]["city"] for call in message.get("tool_calls", [])]
            found += calls or [message["content"].rpartition("</think>")[2].strip()]
            found += (
                [message["role"]] if message["role"] not in ("system", "user", "assistant", "tool") else []
            )
        return found

    def is_intact_in(self, prompt: str) -> bool:
        """Whether the prompt has every phrase, and no prose from beside calls after their first result."""
        return all(phrase in prompt for phrase in self.phrases()) and all(
            prompt.find(message["content"]) < prompt.find(result["content"])
            for message, result in pairwise(self.messages)
            if message.get("tool_calls")
        )


def _say(role: str, content: str, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def _call(call_id: str, city: str) -> dict[str, Any]:
    arguments = {"city": city, "days": 2, "metric": True, "fields": ["wind", "rain"], "at": {"hour": 1.5}}
    return {"id": call_id, "type": "function", "function": {"name": "get_weather", "arguments": arguments}}


def _result(call_id: str, content: str) -> dict[str, Any]:
    return _say("tool", content, tool_call_id=call_id, name="get_weather")


_PROPERTIES = {
    "city": {"type": "string", "description": "Its name, such as <Zürich>"},
    "days": {"type": "integer", "description": "How far ahead", "minimum": 1, "default": 1},
    "metric": {"type": "boolean", "description": "Whether to use °C"},
    "fields": {
        "type": "array",
        "description": "Columns",
        "items": {"type": "string", "enum": ["wind", "rain"]},
    },
    "at": {"type": "object", "description": "When", "properties": {"hour": {"type": "number"}}},
}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": ["city"]}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": "get_weather", "description": "Gives a forecast", "parameters": _PARAMETERS},
    }
]
_SYSTEM = _say("system", "Answer in few words.")
_QUESTION = _say("user", " Will it rain? 会下雨吗\n")
_FOLLOW_UP = _say("user", "And the day after?")
_ONE_CALL = [_say("assistant", "", tool_calls=[_call("abcdefgh1", "Oslo")]), _result("abcdefgh1", "Drizzle")]
_TWO_CALLS = [
    _say("assistant", "I will look.", tool_calls=[_call("abcdefgh1", "Oslo"), _call("abcdefgh2", "Lima")]),
    _result("abcdefgh1", "Drizzle"),
    _result("abcdefgh2", "Cloudless"),
]

CHATS = {
    "plain": Chat([_QUESTION]),
    "system": Chat([_SYSTEM, _QUESTION, _say("assistant", "Not today. "), _FOLLOW_UP]),
    "reasoning": Chat(
        [_QUESTION, _say("assistant", "<think>\nHmm.\n</think>\n\nNot today."), _FOLLOW_UP],
        variables={"enable_thinking": False},
    ),
    "reasoning field": Chat(
        [_QUESTION, _say("assistant", "Not today.", reasoning_content="Hmm."), _FOLLOW_UP]
    ),
    "unknown role": Chat([_say("human", "Will it snow?")]),
    "tools": Chat([_SYSTEM, _QUESTION], _TOOLS),
    "tool result": Chat([_QUESTION, *_ONE_CALL], _TOOLS),
    "tool results": Chat([_SYSTEM, _QUESTION, *_TWO_CALLS, _say("assistant", "In one."), _FOLLOW_UP], _TOOLS),
    "continued": Chat([_QUESTION, _say("assistant", "It may well ")], continues=True),
    "continued markup": Chat([_QUESTION, _say("assistant", "<")], continues=True),
    "continued empty": Chat([_QUESTION, _say("assistant", "")], continues=True),
}

# Shows the special tokens that a template sees.
NAMING_TEMPLATE = "{{ messages[0].content }}" + "".join(
    f" {name}={{{{ {name}_token }}}}" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
)
