"""A small chat template for each format of calls. They are written from the published ones' output, and not
from the table, so that each checks the other."""

from dataclasses import dataclass

BARE = "{{ v if v is string else v|tojson }}"
PYTHON = "{{ v|tojson if v is mapping or (v is sequence and v is not string) else v|string }}"
JSON = "{{ f.arguments|tojson }}"


def each_argument(text):
    return "{% for k, v in f.arguments|items %}" + text + "{% endfor %}"


@dataclass(frozen=True)
class Family:
    calls: str  # the names of the formats that are to be recognised
    reasoning: str
    call: str
    around: tuple[str, str] = ("", "")
    between: str = ""
    think: tuple[str, str] = ("<think>", "</think>")
    frame: tuple[str, str] = ("", "")
    opens: str = ""  # what the generation prompt ends with
    ending: str = ""
    preamble: str = ""
    most_calls: int = 3
    has_prose: bool = True  # beside calls
    marker: str = ""  # what no string can hold
    tokens: tuple[str, ...] = ()  # that are special

    @property
    def source(self):
        """The tests turn trim_blocks off by writing each line break as an expression."""
        opening, closing = self.think
        reasoning = f"{opening}{{{{ m.reasoning_content }}}}{closing}" if opening else ""
        text = (
            self.preamble + "{% if tools %}<|turn|>tools:{{ tools|tojson }}<|stop|>{% endif %}"
            "{% for m in messages %}<|turn|>{{ m.role }}:"
            f"{{% if m.reasoning_content %}}{reasoning}{{% endif %}}"
            f"{{% if m.content or {not self.has_frame_only_for_text} %}}"
            f"{self.frame[0]}{{{{ m.content or '' }}}}{self.frame[1]}{{% endif %}}"
            f"{{% if m.tool_calls %}}{self.around[0]}{{% for c in m.tool_calls %}}{{% set f = c.function %}}"
            f"{{% if not loop.first %}}{self.between}{{% endif %}}{self.call}{{% endfor %}}{self.around[1]}"
            f"{{% endif %}}{self.ending}<|stop|>{{% endfor %}}"
            f"{{% if add_generation_prompt %}}<|turn|>assistant:{self.opens}{{% endif %}}"
        )
        return text.replace("\n", "{{ '\\n' }}")

    @property
    def has_frame_only_for_text(self):
        return not self.ending


def dsml(name, space, block):
    def tag(text):
        return f"<{'/' * text.startswith('/')}｜DSML｜{space}{text.lstrip('/')}>"

    argument = tag('parameter name="{{ k }}" string="{{ (v is string)|tojson }}"') + BARE + tag("/parameter")
    return Family(
        calls=name,
        reasoning="deepseek_r1",
        around=("\n\n" + tag(block) + "\n", tag("/" + block)),
        call=tag('invoke name="{{ f.name }}"')
        + "\n"
        + each_argument(argument + "\n")
        + tag("/invoke")
        + "\n",
        opens="<think>",
        marker=tag("/parameter"),
        tokens=("｜DSML｜", "<think>", "</think>"),
    )


def deepseek(name, call, between):
    return Family(
        calls=name,
        reasoning="deepseek_r1",
        around=("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"),
        call=f"<｜tool▁call▁begin｜>{call}<｜tool▁call▁end｜>",
        between=between,
        think=("<think>\n", "\n</think>\n\n"),
        opens="<think>\n",
        tokens=("<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"),
    )


def glm(name, suffix, line_break, **fields):
    def tags(tag, inside):
        return f"<{tag}{suffix}>{inside}</{tag}{suffix}>{line_break}"

    arguments = each_argument(tags("arg_key", "{{ k }}") + tags("arg_value", BARE))
    return Family(
        calls=name,
        call=tags("tool_call", "{{ f.name }}" + line_break + arguments),
        think=(f"<think{suffix}>", f"</think{suffix}>{line_break}"),
        marker=f"</arg_value{suffix}>",
        tokens=tuple(
            f"<{tag}{suffix}>" for tag in ("tool_call", "arg_key", "/arg_key", "/arg_value", "/think")
        ),
        **fields,
    )


def block(name, attributes=""):
    return f"<|open|>{name}{attributes}<|sep|>", f"<|close|>{name}<|sep|>"


MARKED = (
    '{% macro value(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ "{" }}'
    "{% for k, w in v|dictsort %}{{ k }}:{{ value(w) }}{{ '' if loop.last else ',' }}{% endfor %}}"
    "{% elif v is sequence %}[{% for w in v %}{{ value(w) }}{{ '' if loop.last else ',' }}{% endfor %}]"
    "{% elif v is boolean %}{{ v|tojson }}{% else %}{{ v }}{% endif %}{% endmacro %}"
)
M = "]<]minimax[>["
ELEMENTS = (
    "{% macro value(v) %}{% if v is mapping %}{% for k, w in v|items %}"
    f"{M}<{{{{ k }}}}>{{{{ value(w) }}}}{M}</{{{{ k }}}}>{{% endfor %}}"
    "{% elif v is sequence and v is not string %}{% for w in v %}"
    f"{M}<item>{{{{ value(w) }}}}{M}</item>{{% endfor %}}{{% else %}}{BARE}{{% endif %}}{{% endmacro %}}"
)
TYPE_WORD = (
    "{{ 'boolean' if v is boolean else 'null' if v is none else 'number' if v is number else "
    "'string' if v is string else 'object' if v is mapping else 'array' }}"
)
HEAD = '{"name": {{ f.name|tojson }}, '

FAMILIES = {
    "hermes": Family(
        calls="hermes",
        reasoning="deepseek_r1",
        call="\n<tool_call>\n" + HEAD + '"arguments": ' + JSON + "}\n</tool_call>",
        think=("<think>\n", "\n</think>\n\n"),
        tokens=("<tool_call>", "</tool_call>", "<think>", "</think>"),
    ),
    "llama": Family(
        calls="llama3_json",
        reasoning="none",
        preamble="{# A tool's role is ipython. #}",
        call=HEAD + '"parameters": ' + JSON + "}",
        between="; ",
        think=("", ""),
        has_prose=False,
        tokens=("<|python_tag|>",),
    ),
    "mistral list": Family(
        calls="mistral",
        reasoning="none",
        around=("[TOOL_CALLS] [", "]"),
        call=HEAD + '"arguments": ' + JSON + ', "id": "abc123XYZ"}',
        between=", ",
        think=("", ""),
        tokens=("[TOOL_CALLS]",),
    ),
    "mistral": Family(
        calls="mistral",
        reasoning="mistral",
        call="[TOOL_CALLS]{{ f.name }}{% if loop.index == 2 %}[CALL_ID]abc123XYZ{% endif %}[ARGS]" + JSON,
        think=("[THINK]", "[/THINK]"),
        tokens=("[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"),
    ),
    "qwen": Family(
        calls="qwen3_coder",
        reasoning="deepseek_r1",
        call="\n<tool_call>\n<function={{ f.name }}>\n"
        + each_argument("<parameter={{ k }}>\n" + PYTHON + "\n</parameter>\n")
        + "</function>\n</tool_call>",
        think=("<think>\n", "\n</think>\n\n"),
        opens="<think>\n",
        marker="</parameter>",
        tokens=("<tool_call>", "</tool_call>", "<think>", "</think>"),
    ),
    "mimo": Family(
        calls="mimo",
        reasoning="deepseek_r1",
        call="<tool_call><function={{ f.name }}>"
        + each_argument("<parameter={{ k }}>" + PYTHON + "</parameter>")
        + "</function></tool_call>",
        marker="</parameter>",
        tokens=("<tool_call>", "</tool_call>"),
    ),
    "glm 4.5": glm("glm45", "", "\n", reasoning="deepseek_r1"),
    "glm 5": glm("glm45", "", "", reasoning="deepseek_r1", opens="<think>"),
    "hy4": glm(
        "hy_v4",
        ":opensource",
        "",
        reasoning="hy_v4",
        around=("<tool_calls:opensource>", "</tool_calls:opensource>"),
        opens="<think:opensource>",
    ),
    "gemma": Family(
        calls="gemma4",
        reasoning="gemma4",
        preamble=MARKED,
        call="<|tool_call>call:{{ f.name }}{{ value(f.arguments) }}<tool_call|>",
        think=("<|channel>thought\n", "\n<channel|>"),
        marker='<|"|>',
        tokens=("<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"),
    ),
    "harmony": Family(
        calls="openai",
        reasoning="openai_gptoss",
        call="{% if m.content %}<|channel|>commentary to=functions.{{ f.name }} <|constrain|>json"
        "{% else %} to=functions.{{ f.name }}<|channel|>commentary json{% endif %}<|message|>" + JSON,
        think=("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
        frame=(
            "{% if m.role == 'assistant' %}<|channel|>{{ 'commentary' if m.tool_calls else 'final' }}"
            "<|message|>{% endif %}",
            "{% if m.tool_calls %}<|end|><|start|>assistant{% endif %}",
        ),
        most_calls=1,
        tokens=("<|channel|>", "<|message|>", "<|end|>", "<|start|>", "<|constrain|>"),
    ),
    "minimax m2": Family(
        calls="minimax_m2",
        reasoning="deepseek_r1",
        around=("\n<minimax:tool_call>\n", "</minimax:tool_call>"),
        call='<invoke name="{{ f.name }}">\n'
        + each_argument('<parameter name="{{ k }}">' + BARE + "</parameter>\n")
        + "</invoke>\n",
        think=("<think>\n", "\n</think>\n\n"),
        opens="<think>\n",
        marker="</parameter>",
        tokens=("<minimax:tool_call>", "</minimax:tool_call>"),
    ),
    "minimax m3": Family(
        calls="minimax_m3",
        reasoning="minimax_m3",
        preamble=ELEMENTS,
        around=(f"{M}<tool_call>\n", f"{M}</tool_call>"),
        call=M + '<invoke name="{{ f.name }}">{{ value(f.arguments) }}' + M + "</invoke>\n",
        think=("<mm:think>", "</mm:think>"),
        marker=M,
        tokens=(M, "<mm:think>", "</mm:think>"),
    ),
    "kimi k2": Family(
        calls="kimi_k2",
        reasoning="deepseek_r1",
        around=("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
        call="<|tool_call_begin|>functions.{{ f.name }}:{{ loop.index0 }}<|tool_call_argument_begin|>"
        + JSON
        + "<|tool_call_end|>",
        tokens=("<|tool_calls_section_begin|>", "<|tool_call_begin|>", "<|tool_call_argument_begin|>"),
    ),
    "kimi k3": Family(
        calls="kimi_k3",
        reasoning="kimi_k3",
        around=block("tools"),
        call=each_argument(BARE.join(block("argument", f' key="{{{{ k }}}}" type="{TYPE_WORD}"'))).join(
            block("call", ' tool="{{ f.name }}" index="{{ loop.index }}"')
        ),
        think=block("think"),
        frame=block("response"),
        opens=block("think")[0],
        ending=block("message")[1],
        marker="<|close|>",
        tokens=("<|open|>", "<|sep|>", "<|close|>"),
    ),
    "deepseek v3": deepseek(
        "deepseek_v3", "function<｜tool▁sep｜>{{ f.name }}\n```json\n" + JSON + "\n```", "\n"
    ),
    "deepseek v3.1": deepseek("deepseek_v31", "{{ f.name }}<｜tool▁sep｜>" + JSON, ""),
    "deepseek v3.2": dsml("deepseek_v32", "", "function_calls"),
    "deepseek v4": dsml("deepseek_v4", "", "tool_calls"),
    "deepseek v4.1": dsml("deepseek_v41", " ", "calls"),
}
