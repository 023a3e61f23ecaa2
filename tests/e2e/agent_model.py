"""A scripted model that acts as an agent would: it thinks, calls a tool, reads the result and answers.

A scripted model sees only its last token, so its template ends each prompt with a cue for what comes next.
The template fails unless a result follows the very call that the model made, with its id and arguments.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from scripted_model import make_scripted_model

from tools.models.recipes import END_ID, TOKENIZER_VOCAB

# ChatML with the Hermes format, as Qwen's models have it. It suits SmolLM2 too.
TEMPLATE = """
{%- if tools %}
    {{- '<|im_start|>system\\nYou may call these tools:\\n<tools>' }}
    {%- for tool in tools %}{{ '\\n' }}{{ tool | tojson }}{% endfor %}
    {{- '\\n</tools>\\nCall one like this:\\n<tool_call>\\n' }}
    {{- '{"name": <function-name>, "arguments": <args-json-object>}\\n</tool_call><|im_end|>\\n' }}
{%- endif %}
{%- if reasoning_effort is defined %}{{ 'Effort: ' + reasoning_effort + '\\n' }}{% endif %}
{%- if mood is defined %}{{ 'Mood: ' + mood + '\\n' }}{% endif %}
{%- for m in messages %}
    {{- '<|im_start|>' + ('user' if m.role == 'tool' else m.role) + '\\n' }}
    {%- if m.reasoning_content %}{{ '<think>\\n' + m.reasoning_content + '\\n</think>\\n\\n' }}{% endif %}
    {{- '<tool_response>\\n' + m.content + '\\n</tool_response>' if m.role == 'tool' else m.content }}
    {%- for call in m.tool_calls or [] %}
        {{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
        {{- call.function.arguments | tojson }}{{ '}\\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""

CUES = """
{%- set seen = namespace(calls=[], result=false, asked='') %}
{%- for m in messages %}
    {%- if m.role == 'user' %}{% set seen.asked = seen.asked + m.content %}{% endif %}
    {%- for call in m.tool_calls or [] if call.function.arguments.port == 'Leith' %}
        {%- set seen.calls = seen.calls + [call.id] %}
    {%- endfor %}
    {%- if m.role == 'tool' and '4.2' in m.content %}
        {%- if m.tool_call_id not in seen.calls %}{{ raise_exception('a result lacks its call') }}{% endif %}
        {%- set seen.result = true %}
    {%- endif %}
{%- endfor %}
{%- set names = (tools or []) | map(attribute='function') | map(attribute='name') | list %}
{%- if not add_generation_prompt %}
{%- elif 'transfer_to_pilot' in names %}@transfer_to_pilot
{%- elif 'tide' in names and not seen.result %}{{ '@both' if 'Hull' in seen.asked else '@tide' }}
{%- elif 'final_result' in names %}@final_result
{%- elif 'json_tool_call' in names %}@json_tool_call
{%- elif 'Report' in names %}@Report
{%- elif 'report' in seen.asked %}@report
{%- else %}@answer
{%- endif %}"""


def _opening(name: str) -> str:
    return f'<tool_call>\n{{"name": "{name}", "arguments": '


_REPORT_AND_CLOSING = '{"port": "Leith", "metres": 4.2}}\n</tool_call>'

# Each reply follows its cue, in these tokens. Some of them straddle a marker.
REPLIES = {
    "@tide": [
        "<think>\nThe table",
        " will say.\n</th",
        "ink>\n\n" + _opening("tide") + '{"po',
        'rt": "Leith"}}\n</tool_call>',
    ],
    "@both": [
        "One moment.\n" + _opening("tide") + '{"port": "Leith"}}\n</tool_call>',
        "\n" + _opening("tide") + '{"port',
        '": "Hull"}}\n</tool_call>',
    ],
    "@answer": ["<think>\nThat", " is enough.\n</think>\n\nHigh", " water is", " at 4.2 m."],
    "@report": ["<think>\nIn JSON, then.\n</think>\n\n", '{"port": "Leith",', ' "metres": 4.2}'],
    "@transfer_to_pilot": [_opening("transfer_to_pilot") + "{}}\n</tool_call>"],
    **{
        f"@{name}": [_opening(name), _REPORT_AND_CLOSING]
        for name in ("final_result", "json_tool_call", "Report")
    },
}


def make_agent_model(folder: Path, further_tokens: Sequence[str] = ()) -> Path:
    chains = [[cue, *pieces] for cue, pieces in REPLIES.items()]
    phrases = list(dict.fromkeys(piece for chain in chains for piece in chain)) + list(further_tokens)
    ids = ([*(TOKENIZER_VOCAB + phrases.index(piece) for piece in chain), END_ID] for chain in chains)
    make_scripted_model(folder, dict(pair for chain in ids for pair in pairwise(chain)), phrases=phrases)
    (folder / "chat_template.jinja").write_text(TEMPLATE + CUES)
    return folder
