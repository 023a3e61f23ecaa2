"""Chats as clients send them are fitted to what each template expects: ids, names, tools and thinking.

Each template here has the habit of a published one, which its comment names.
"""

import json
import re

import pytest

from tools.text_probe import RefusalError

ASK = {"role": "user", "content": "Tide?"}
SHOWS_TOOLS = "{% for t in tools or [] %}{{ t.function.name }}{% endfor %}|"


def load(probe, folder, source, variables=None):
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": source}))
    probe("load_template", folder=folder, variables=variables)


def calls(content="", **names):
    """The keywords are the ids."""
    listed = [{"id": id_, "function": {"name": name, "arguments": {"at": 1}}} for id_, name in names.items()]
    return {"role": "assistant", "content": content, "tool_calls": listed}


def result(id_):
    return {"role": "tool", "tool_call_id": id_, "content": "4 m"}


def loop_template(call, answer):
    return (
        "{% for m in messages %}{% for c in m.tool_calls %}" + call + "{% endfor %}"
        "{% if m.role == 'tool' %}" + answer + "{% endif %}{{ m.content }};{% endfor %}"
    )


# Calls and results

TWO_TURNS = [ASK, calls(a="tide", b="wind"), result("b"), result("a"), calls(a="sun"), result("a")]
OLDER_FORM = [
    {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "tide"}}]},
    {"role": "tool", "content": "4 m"},
]


def test_a_result_has_the_name_of_the_call_that_it_answers(probe, tmp_path):
    load(probe, tmp_path, loop_template("{{ c.function.name }}", "<{{ m.name }} {{ m.tool_call_id }}>"))
    found = re.findall("<(.*?)>", probe("chat", messages=[*TWO_TURNS, result("x"), *OLDER_FORM]))
    assert found == ["wind b", "tide a", "sun a", " x", "tide "]
    assert "<own a>" in probe("chat", messages=[calls(a="tide"), {**result("a"), "name": "own"}])


def test_mistral_gets_ids_of_nine_characters(probe, tmp_path):
    check = "{{{{ raise_exception('length 9!') if {0}|length != 9 }}}}<{{{{ {0} }}}}>"
    call, answer = "{{ c.function.name }}" + check.format("c.id"), check.format("m.tool_call_id")
    load(probe, tmp_path, loop_template(call, answer))

    def ids(messages):
        return re.findall("<(.*?)>", probe("chat", messages=messages))

    given = ["call_" + "0" * 24, "call_" + "0" * 23 + "1", "abcDEF123", "abc_EF123"]
    first = [calls(**dict.fromkeys(given, "tide")), *map(result, reversed(given))]
    found = ids(first)
    assert all(re.fullmatch("[0-9A-Za-z]{9}", id_) for id_ in found)
    assert len(set(found)) == 4 and found == found[::-1] and found[2] == "abcDEF123"
    assert ids(first + TWO_TURNS)[:8] == found
    one, its_result, other, _ = ids(OLDER_FORM * 2)
    assert one == its_result != other


def test_kimi_gets_ids_that_name_the_tool_and_count_the_calls(probe, tmp_path):
    load(probe, tmp_path, loop_template("({{ c.id }})<|tool_call_argument_begin|>", "({{ m.tool_call_id }})"))
    found = re.findall(r"\(functions\.(.*?)\)", probe("chat", messages=TWO_TURNS))
    assert found == ["tide:0", "wind:1", "wind:1", "tide:0", "sun:2", "sun:2"]


def test_calls_go_into_the_content_where_a_template_reads_nothing_else(probe, tmp_path):
    """SmolLM3"""
    load(probe, tmp_path, SHOWS_TOOLS + "Use <tool_call>.{% for m in messages %}{{ m.content }};{% endfor %}")
    written = [f'<tool_call>\n{{"name": "{name}", "arguments": {{"at": 1}}}}\n</tool_call>' for name in "fg"]
    prompt = probe("chat", messages=[calls("Wait.", a="f", b="g"), result("a"), calls(a="f")])
    assert prompt == f"|Use <tool_call>.Wait.\n{written[0]}\n{written[1]};4 m;{written[0]};"


def refusal(condition):
    return "{{ raise_exception('no') if " + condition + " }}"


@pytest.mark.parametrize(
    "second_call", [refusal("not loop.first"), "{% if not loop.first %}{% break %}{% endif %}"]
)
def test_each_call_comes_just_before_its_result(probe, tmp_path, second_call):
    """Llama 3.1 refuses a second call, and gpt-oss drops it."""
    load(probe, tmp_path, loop_template(second_call + "{{ m.role }} {{ c.function.name }}", "{{ m.name }} "))
    three = calls("!", a="tide", b="wind", c="sun")
    assert probe("chat", messages=[three, result("b"), result("a"), ASK, calls(a="f"), result("a")]) == (
        "assistant wind!;wind 4 m;assistant tide;tide 4 m;assistant sun;Tide?;assistant f;f 4 m;"
    )
    assert probe("chat", messages=[three, *map(result, "xyzw")]) == (
        "assistant tide!; 4 m;assistant wind; 4 m;assistant sun; 4 m; 4 m;"
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [({"at": 1}, "at=1"), ('{"at": "Lei', 'invalid_arguments={"at": "Lei'), (None, "")],
)
def test_a_call_that_was_cut_short_can_be_sent_back(probe, tmp_path, arguments, expected):
    """Qwen 3.5, GLM 5 and Gemma 4 take only objects, and Qwen 3 also takes a text."""
    messages = [{**calls(), "tool_calls": [{"function": {"name": "f", "arguments": arguments}}]}]
    each = "{% for k, v in c.function.arguments|items %}{{ k }}={{ v }}{% endfor %}"
    load(probe, tmp_path, loop_template("{{ c.function.name }} " + each, ""))
    assert probe("chat", messages=messages) == f"f {expected};"
    load(probe, tmp_path, loop_template("{{ c.function.name }} {{ c.function.arguments }}", ""))
    assert probe("chat", messages=messages) == f"f {arguments};"


def test_reasoning_outlasts_the_prose_beside_a_call(probe, tmp_path):
    """gpt-oss"""
    call = refusal("m.content and m.thinking") + "{{ c.function.name }}:{{ m.thinking }}"
    load(probe, tmp_path, loop_template(call, ""))
    messages = [{**calls(prose, a="f"), "reasoning": "Hmm"} for prose in ("Wait.", "")]
    assert probe("chat", messages=messages) == "f:Hmm\n\nWait.;f:Hmm;"


def test_prose_stays_before_its_calls_and_leaves_the_turn_open(probe, tmp_path):
    """Gemma 4 writes the results inside the message that called for them."""
    source = """{% for m in messages %}{% if m.role != 'tool' %}{{ m.reasoning }}
{%- for c in m.tool_calls %}<{{ c.function.name }}>{% endfor %}
{%- if m.tool_calls and loop.nextitem %}{{ loop.nextitem.content }}{% endif %}
{{- m.content }}{{ ' END' if m.content and m.tool_calls }};{% endif %}{% endfor %}"""
    load(probe, tmp_path, source)
    turn = [{**calls("Wait.", a="f"), "reasoning": "Hmm"}, result("a")]
    assert probe("chat", messages=turn * 2) == "HmmWait.;<f>4 m;" * 2
    assert probe("chat", messages=[calls(a="f"), result("a")]) == "<f>4 m;"


def test_the_user_may_speak_straight_after_a_result(probe, tmp_path):
    """Mistral Nemo"""
    check = refusal("m.role == 'user' and not loop.first and loop.previtem.role == 'tool'")
    source = "{% for m in messages %}" + check + "{{ m.role }} {{ m.content }};{% endfor %}"
    load(probe, tmp_path, source)
    assert probe("chat", messages=[result("a"), ASK] * 2) == "tool 4 m;assistant ;user Tide?;" * 2
    load(probe, tmp_path, source.replace(check, "{# tool #}"))
    assert "assistant" not in probe("chat", messages=[result("a"), ASK])


def test_a_system_message_outlasts_a_result(probe, tmp_path):
    """Mistral Nemo joins it to the user's message only if that comes last."""
    source = """{% for m in messages if m.role != 'system' %}
{{- messages[0].content + '\n\n' if loop.last and m.role == 'user' and messages[0].role == 'system' }}
{{- m.content }}{{ m.tool_calls|map(attribute='function.name')|join }};{% endfor %}"""
    load(probe, tmp_path, source)
    start = [{"role": "system", "content": "Be brief."}, ASK, {"role": "assistant", "content": "Where?"}, ASK]
    first = probe("chat", messages=start)
    assert first == "Tide?;Where?;Be brief.\n\nTide?;"
    assert probe("chat", messages=[*start, calls(a="tide"), result("a")]) == first + "tide;4 m;"
    prefill = {"role": "assistant", "content": "It is"}
    assert probe("chat", messages=[*start, prefill], continue_final_message=True) == first + "It is"


@pytest.mark.parametrize(
    ("each", "expected"),
    [
        (
            "{{ raise_exception('first') if m.role == 'system' and not loop.first }}{{ m.content }};",
            "a\n\nb;",
        ),
        ("{% if m.role != 'system' or loop.first %}{{ m.content }};{% endif %}", "a\n\nb;"),
        ("{{ m.content if m.role in ['system', 'user'] }};", "a;b;"),
    ],
)
def test_opening_system_messages_are_joined_where_only_one_is_taken(probe, tmp_path, each, expected):
    """Qwen3.5 refuses a second one, and gpt-oss drops it."""
    load(probe, tmp_path, "{% for m in messages %}" + each + "{% endfor %}")
    systems = [{"role": "system", "content": text} for text in "ab"]
    assert probe("chat", messages=[*systems, ASK]) == expected + "Tide?;"


def test_a_tool_gets_only_the_empty_parts_that_its_template_needs(probe, tmp_path):
    """gpt-oss"""
    plain = "{{ tools|map(attribute='function')|list|tojson }}{{ messages[0].content }}"
    each = "{% for t in tools %}{% set f = t.function %}"
    described = each + "{{ ('' + f.description)[:0] }}{% endfor %}"
    parameters = each + "{% for p in f.parameters.properties.values() %}{{ ('' + p.description)[:0] }}"

    def shown(source, function):
        load(probe, tmp_path, source)
        prompt = probe("chat", messages=[ASK], tools=[{"function": function}])
        return json.loads(prompt.removesuffix("Tide?"))[0]

    assert shown(plain, {"name": "f"}) == {"name": "f"}
    whole = {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}
    assert shown(described + plain, {"name": "f", "description": None}) == whole
    one = {**whole, "parameters": {"type": "object", "properties": {"a": {}}}}
    assert shown(described + plain, one) == one
    filled = shown(parameters + "{% endfor %}{% endfor %}" + plain, one)
    assert filled["parameters"]["properties"] == {"a": {"description": ""}}


@pytest.mark.parametrize(
    ("condition", "given", "expected"),
    [
        (
            "p.enum and p.default is not string",
            {"enum": [1], "default": None},
            {"enum": [1], "default": "null"},
        ),
        ("p.enum and p.default is not string", {"type": ["null"], "default": 1}, None),
        ("p.type is defined and p.type is not string", {"type": ["null"]}, {"anyOf": [{"type": "null"}]}),
        ("p.type is defined and p.type is not string", {"enum": [1], "default": 1}, None),
    ],
)
def test_a_parameter_is_respelled_where_its_template_would_fail(probe, tmp_path, condition, given, expected):
    """gpt-oss adds an enum's default to a text, and Hermes 3 recurses for ever on a list of types."""
    each = "{% for p in tools[0].function.parameters.properties.values() %}"
    rest = "{{ p|tojson }}{% endfor %}|{{ tools[0].function.name }}{{ messages[0].content }}"
    load(probe, tmp_path, each + refusal(condition) + rest)
    tool = {"function": {"name": "f", "parameters": {"properties": {"a": given}}}}
    assert probe("chat", messages=[ASK], tools=[tool]) == json.dumps(expected or given) + "|fTide?"


def test_a_template_that_loops_over_the_tools_serves_a_chat_without_any(probe, tmp_path):
    """Hermes 3"""
    load(probe, tmp_path, "{% for t in tools %}{% endfor %}{{ tools }}{{ messages[0].content }}")
    assert probe("chat", messages=[ASK]) == "[]Tide?"
    load(probe, tmp_path, "{{ tools }}{{ messages[0].content }}")
    assert probe("chat", messages=[ASK]) == "NoneTide?"


# Thinking

QUESTION = "{{ messages[0].content }} "
QWEN3 = QUESTION + "{{ 'off' if enable_thinking is false else 'on' }}"
GRANITE = QUESTION + "{{ 'on' if thinking else 'off' }}"
R1 = QUESTION + "on"
GPT_OSS = QUESTION + "{{ reasoning_effort|default('medium') }}"
GLM5 = QUESTION + "{{ reasoning_effort if reasoning_effort in ['low', 'high'] else 'max' }}"
NEMOTRON = QWEN3 + "{{ ' briefly' if low_effort }}"
QWEN38 = (
    QUESTION + "{% set effort = reasoning_effort|default('xhigh') %}{% if enable_thinking is false %}off"
    "{% elif effort in ['low', 'medium', 'xhigh'] %}{{ effort }}"
    "{% else %}{{ raise_exception('Unexpected effort') }}{% endif %}"
)
ON, OFF = {"enable_thinking": True}, {"enable_thinking": False}


@pytest.mark.parametrize(
    ("source", "servers", "own", "effort", "expected", "limit"),
    [
        (QWEN3, None, None, None, "on", -1),
        (QWEN3, None, None, "none", "off", 0),
        (QWEN3, None, None, "minimal", "on", 512),
        (QWEN3, None, None, "low", "on", 2048),
        (QWEN3, None, None, "medium", "on", -1),
        (QWEN3, None, {"thinking": False}, None, "off", 0),
        (QWEN3, None, OFF, "low", "off", 0),
        (QWEN3, None, ON, "none", "on", -1),
        (QWEN3, OFF, None, None, "off", 0),
        (QWEN3, OFF, None, "high", "on", -1),
        (QWEN3, OFF, ON, None, "on", -1),
        (QWEN3, OFF, {"thinking": True}, None, "on", -1),
        (GRANITE, None, None, None, "off", -1),
        (GRANITE, None, None, "high", "on", -1),
        (GRANITE, ON, None, None, "on", -1),
        (GRANITE, {"thinking": True}, OFF, None, "off", 0),
        (GRANITE, None, {**OFF, "thinking": True}, None, "on", -1),
        (R1, None, None, "none", "on", 0),
        (R1, OFF, None, None, "on", 0),
        (R1, OFF, None, "high", "on", -1),
        (GPT_OSS, None, None, "low", "low", -1),
        (GPT_OSS, {"reasoning_effort": "high"}, None, None, "high", -1),
        (GPT_OSS, {"reasoning_effort": "high"}, {"reasoning_effort": "low"}, None, "low", -1),
        (GPT_OSS, None, None, "none", "none", 0),
        (GLM5, None, None, "low", "low", -1),
        (GLM5, None, None, "minimal", "max", 512),
        (NEMOTRON, None, None, "low", "on briefly", -1),
        (NEMOTRON, {"low_effort": True}, None, "high", "on", -1),
        (QWEN38, None, None, "minimal", "low", -1),
        (QWEN38, None, None, "high", "xhigh", -1),
        (QWEN38, None, None, "max", "xhigh", -1),
        (QWEN38, None, None, "none", "off", 0),
    ],
)
def test_a_wish_about_thinking_reaches_the_template_or_becomes_a_limit(
    probe, tmp_path, source, servers, own, effort, expected, limit
):
    load(probe, tmp_path, source, servers)
    chat = {"messages": [ASK], "variables": own, "reasoning_effort": effort}
    assert (probe("chat", **chat), probe("thinking_limit", **chat)) == ("Tide? " + expected, limit)


def test_an_effort_that_is_given_as_a_variable_goes_to_the_template_as_it_is(probe, tmp_path):
    load(probe, tmp_path, QWEN38)
    with pytest.raises(RefusalError, match="Unexpected effort"):
        probe("chat", messages=[ASK], variables={"reasoning_effort": "high"})


def test_a_templates_own_variable_named_thinking_is_left_alone(probe, tmp_path):
    source = "{% for m in messages %}{% if m.reasoning %}{% set thinking = m.reasoning %}{% endif %}"
    source += "{{ thinking if m.role == 'assistant' }}{{ m.content }}{% endfor %}"
    load(probe, tmp_path, source)
    assert probe("chat", messages=[{"role": "assistant", "content": "a"}], reasoning_effort="high") == "a"
