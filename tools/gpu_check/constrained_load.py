"""Compares the speed of constrained streams with that of free ones, on one server and in alternating rounds.

Both kinds have the same prompts and make the same number of tokens. They sample at a temperature that makes
any model's choices nearly even, so the answers wander through their grammar whatever the weights are.
"""

from __future__ import annotations

import json
import math
import re
import statistics
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.gpu_check.programs import WITHOUT_PROXY, Failed, log

TEMPERATURE = 8
STRING_TOKENS = 6  # the mean length of a string in a constrained answer

TEMPLATE = """\
{%- if tools %}system: Call a function as <tool_call>
{"name": NAME, "arguments": ARGUMENTS}
</tool_call>
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}{% endif %}
{%- for message in messages %}{{ message.role }}: {{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{{ call.function | tojson }}
</tool_call>{% endfor %}
{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"""


def _object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


_TEXT = {"type": "string"}
_ADDRESS = _object(street=_TEXT, city=_TEXT, postcode={"type": "string", "pattern": "^[0-9]{5}$"})
_ITEM = _object(
    name=_TEXT,
    quantity={"type": "integer", "minimum": 1, "maximum": 999},
    note={"type": ["string", "null"], "maxLength": 80},
)
_ORDER = _object(
    customer=_TEXT,
    placed={"type": "string", "format": "date"},
    status={"enum": ["open", "paid", "shipped", "cancelled"]},
    is_gift={"type": "boolean"},
    address=_ADDRESS,
    items={"type": "array", "items": _ITEM, "minItems": 1, "maxItems": 4},
)
# There are so many orders that no answer ends before its last token.
SCHEMA = _object(orders={"type": "array", "items": _ORDER, "minItems": 20})
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": parameters}}
    for name, parameters in {"find_order": _object(query=_TEXT), "add_item": _ITEM, "ship": _ADDRESS}.items()
]


def template_flags(folder: Path) -> list[object]:
    """For a server of any model, so that it offers tools."""
    (folder / "tools.jinja").write_text(TEMPLATE)
    return ["--chat-template", folder / "tools.jinja", "--tool-call-parser", "hermes"]


def post(address: str, route: str, body: dict[str, Any]) -> bytes:
    request = urllib.request.Request(
        f"http://{address}{route}", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    try:
        with WITHOUT_PROXY.open(request) as response:
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        raise Failed(f"a request got status {error.code}: {error.read().decode(errors='replace')}") from None
    except OSError as error:
        raise Failed(f"a request failed: {error}") from None


@dataclass(frozen=True)
class Contest:
    """The fields by which the two kinds of request differ."""

    name: str
    free: dict[str, Any]
    constrained: dict[str, Any]


def contests(address: str, vocab: int) -> list[Contest]:
    """An even choice would hardly ever end a string, so the schema's answers have a bias for the quote."""
    quote = json.loads(post(address, "/tokenize", {"prompt": 'a"', "add_special_tokens": False}))["tokens"][
        -1
    ]
    bias = {str(quote): min(100, TEMPERATURE * math.log(vocab / STRING_TOKENS))}
    schema = {"type": "json_schema", "json_schema": {"name": "orders", "schema": SCHEMA}}
    return [
        Contest("a JSON schema", {}, {"response_format": schema, "logit_bias": bias}),
        Contest("tools under auto", {"tools": TOOLS, "tool_choice": "none"}, {"tools": TOOLS}),
    ]


@dataclass(frozen=True)
class Load:
    streams: int = 16
    tokens: int = 256
    rounds: int = 5


@dataclass(frozen=True)
class Outcome:
    """The rates are medians, in tokens a second of all the streams. A ratio is that of one round."""

    free_rate: float
    constrained_rate: float
    ratios: list[float]
    masking_ms: float  # the coordinator's mean time for the masks of one step

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    def __str__(self) -> str:
        rates = f"{self.constrained_rate:.1f} tokens/s against {self.free_rate:.1f}"
        extremes = f"rounds from {min(self.ratios):.1%} to {max(self.ratios):.1%}"
        return f"{rates} ({extremes}; a step's masks took {self.masking_ms:.2f} ms)"


def _stream(address: str, body: dict[str, Any]) -> int:
    """Returns the length of the prompt. The events are not parsed, so that the client costs little."""
    events = post(address, "/v1/chat/completions", body)
    usage = dict(re.findall(rb'"(prompt|completion)_tokens": ?(\d+)', events[-2048:]))
    if int(usage.get(b"completion", 0)) != body["max_tokens"]:
        raise Failed(f"an answer did not have {body['max_tokens']} tokens: {events[-400:]!r}")
    return int(usage[b"prompt"])


def _run_round(address: str, load: Load, number: int, fields: dict[str, Any]) -> tuple[float, list[int]]:
    """Each round has new seeds, so that it does not meet just the masks of the round before."""
    common = {"max_tokens": load.tokens, "temperature": TEMPERATURE, "top_p": 1, "top_k": 0, **fields}
    common |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    bodies = [
        {"messages": [{"role": "user", "content": f"List {i}."}], "seed": number * load.streams + i, **common}
        for i in range(load.streams)
    ]
    with ThreadPoolExecutor(load.streams) as clients:
        start = time.monotonic()
        prompts = list(clients.map(lambda body: _stream(address, body), bodies))
        return load.streams * load.tokens / (time.monotonic() - start), prompts


def _masking_so_far(address: str) -> tuple[float, float]:
    """The seconds spent on masks, and the steps that had any."""
    with WITHOUT_PROXY.open(f"http://{address}/metrics") as response:
        found = dict(
            re.findall(r"^plimsoll_step_masks_seconds_(sum|count)\S* (\S+)$", response.read().decode(), re.M)
        )
    return float(found["sum"]), float(found["count"])


def measure(address: str, load: Load, contest: Contest) -> Outcome:
    """A free round comes first to fill the prefix cache. Grammars are compiled within the timed rounds."""
    _, prompts = _run_round(address, Load(load.streams, tokens=1), 0, contest.free)
    rates: dict[bool, list[float]] = {False: [], True: []}
    seconds_before, steps_before = _masking_so_far(address)
    for number in range(load.rounds):
        for constrained in (False, True) if number % 2 else (True, False):
            rate, lengths = _run_round(
                address, load, number, contest.constrained if constrained else contest.free
            )
            if lengths != prompts:
                raise Failed(f"with {contest.name}, the two kinds of request do not have the same prompts")
            rates[constrained].append(rate)
        log(f"{contest.name}: {rates[True][-1]:.1f} tokens/s against {rates[False][-1]:.1f}")
    seconds, steps = _masking_so_far(address)
    if steps == steps_before:
        raise Failed(f"with {contest.name}, no step had masks")
    masking_ms = 1e3 * (seconds - seconds_before) / (steps - steps_before)
    ratios = [held / free for free, held in zip(rates[False], rates[True], strict=True)]
    return Outcome(statistics.median(rates[False]), statistics.median(rates[True]), ratios, masking_ms)
