"""Chosen cases for recognition, the place where a reply starts, the parser and the grammar."""

import json

import pytest
from small_templates import FAMILIES

from tools.replies import Reply
from tools.text_probe import RefusalError

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = {"f": CITY, "g": {"type": "object"}}
CALL = '<tool_call>\n{"name": "f", "arguments": {"city": "Oslo"}}\n</tool_call>'
PARSED = ("f", '{"city": "Oslo"}')


def use(replies, family, tools=TOOLS, **fields):
    replies.use_template(FAMILIES[family].source)
    replies.compile(tools, **fields)


def allowed(replies, text):
    assert replies.accepts(text), replies("match", text=text)
    return replies.parse(text)


# Choosing


def test_names_override_the_template_and_are_chosen_apart(replies):
    source = FAMILIES["qwen"].source
    chosen = replies("choose", source=source, calls="hermes")
    assert (chosen["calls"], chosen["reasoning"]) == ("hermes", "deepseek_r1")
    chosen = replies("choose", source=source, reasoning="none")
    assert (chosen["calls"], chosen["reasoning"], chosen["reasoning_end"]) == ("qwen3_coder", "none", "")
    assert replies("choose", source="{{ messages }}")["calls"] == "none"
    assert replies("choose", calls="llama3_json")["end_tokens"] == ["<|eom_id|>", "<|eot_id|>"]
    assert replies("choose", calls="openai")["reasoning"] == "openai_gptoss"


@pytest.mark.parametrize(
    ("name", "family", "expected"),
    [
        ("qwen3_xml", "mimo", "mimo"),
        ("qwen3_xml", "hermes", "qwen3_coder"),
        ("deepseek_v4", "deepseek v4.1", "deepseek_v41"),
        ("deepseek_v4", "hermes", "deepseek_v4"),
    ],
)
def test_the_template_tells_the_formats_of_one_name_apart(replies, name, family, expected):
    assert replies("choose", source=FAMILIES[family].source, calls=name)["calls"] == expected


def test_names_are_listed_once(replies):
    for names in replies("names").values():
        assert names[:2] == ["auto", "none"]
        assert len(set(names)) == len(names)


def test_bad_names_are_refused(replies):
    with pytest.raises(RefusalError, match="--reasoning-parser has no format named 'hermes'"):
        replies("choose", reasoning="hermes")
    with pytest.raises(RefusalError, match="'hermes' cannot go with reasoning in the format 'openai_gptoss'"):
        replies("choose", source=FAMILIES["harmony"].source, calls="hermes")


# Where a reply starts

PLAIN = "{% for m in messages %}<|turn|>{{ m.role }}:{{ m.content }}<|stop|>{% endfor %}{# <think> #}"


def start_of(replies, source, *contents, **fields):
    replies.use_template(source)
    roles = ("user", "assistant") * len(contents)
    messages = [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]
    return replies("render", messages=messages, **fields)["start"]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("<|turn|>assistant:", "before reasoning"),
        ("<|turn|>assistant:<think>\n", "at reasoning"),
        ("<|turn|>assistant:<think>\n\n</think>\n\n", "after reasoning"),
        ("<|turn|>assistant:</think>", "after reasoning"),
    ],
)
def test_the_generation_prompt_sets_the_start(replies, ending, expected):
    assert start_of(replies, PLAIN + ending, "Hi", "<think>cut short", "") == expected


@pytest.mark.parametrize(
    ("prefill", "expected"),
    [
        ("Well,", "in content"),
        ("<think>", "at reasoning"),
        ("<think>Maybe <tool_call> is", "in reasoning"),
        ("<think>Hm.</think>\n", "after reasoning"),
        ("<think>Hm.</think>Well,", "in content"),
    ],
)
def test_a_continued_message_sets_the_start(replies, prefill, expected):
    assert (
        start_of(replies, PLAIN, "Hi", "<think>cut", "Hi", prefill, continue_final_message=True) == expected
    )


@pytest.mark.parametrize("text", ["<think>", "</think>", "<think>a"])
def test_a_user_cannot_set_the_start(replies, text):
    assert start_of(replies, "User: {{ messages[0].content }}{# <think> #}", text) == "in content"


def test_frames_set_the_start(replies):
    harmony = "{{ messages[0].content }}<|end|><|start|>assistant{# <|channel|> <|message|> #}"
    assert start_of(replies, harmony, "Hi") == "before reasoning"
    assert start_of(replies, "{{ messages[0].content }}<|open|>response<|sep|>", "Hi") == "in content"


# Reasoning and content


def test_a_call_inside_reasoning_is_no_call(replies):
    use(replies, "hermes")
    assert allowed(replies, f"<think>{CALL}\n</think>\n\nNo.") == Reply(reasoning=CALL, content="No.")
    assert allowed(replies, "<think><tool_call>junk") == Reply(reasoning="<tool_call>junk")


def test_markers_stay_text_without_tools(replies):
    use(replies, "hermes", {})
    assert replies.parse(f"<think>a</think>{CALL} \n") == Reply(reasoning="a", content=CALL + " \n")


def test_reasoning_comes_only_first(replies):
    use(replies, "hermes", {})
    assert replies.parse("\nWrite <think>a</think>.") == Reply(content="\nWrite <think>a</think>.")
    use(replies, "hermes", {}, start="after reasoning")
    assert replies.parse("<think>a") == Reply(content="<think>a")


def test_a_model_may_close_reasoning_that_it_never_opened(replies):
    use(replies, "minimax m3")
    assert allowed(replies, "</mm:think>Hi") == Reply(content="Hi")


def test_a_model_may_repeat_the_prompts_opening(replies):
    use(replies, "qwen", start="at reasoning")
    assert allowed(replies, "<think>\na <think></think>b") == Reply(reasoning="a <think>", content="b")


def test_a_continued_text_keeps_its_first_space(replies):
    use(replies, "hermes", {}, start="in reasoning")
    assert replies.parse(" so.\n</think>\n\n    code") == Reply(reasoning=" so.", content="    code")


def test_no_format_changes_nothing(replies):
    replies("choose")
    replies.compile({})
    text = f"\n\n<think> {CALL}\x00\n"
    assert replies("parse", pieces=[text]) == [["content", 0, text], ["fed", False, False]]


@pytest.mark.parametrize(
    "kind", ["", " json", "<|constrain|>json", " <|constrain|>JSON", " <|constrain|>response"]
)
def test_a_channels_type_of_content_is_no_content(replies, kind):
    use(replies, "harmony", {})
    parts = replies("parse", pieces=[f"<|channel|>final{kind}<|message|>Hi"])
    assert parts == [["content", 0, "Hi"], ["fed", False, False]]


def test_the_parser_says_when_it_reasons(replies):
    use(replies, "harmony", {})
    pieces = ["<|channel|>", "analysis", "<|message|>", "Hm", "<|end|>", "<|start|>", "assistant"]
    states = [part[1] for part in replies("parse", pieces=pieces) if part[0] == "fed"]
    assert states == [False, False, True, True, False, False, False]


@pytest.mark.parametrize("family", [name for name in FAMILIES if FAMILIES[name].think[0]])
def test_reasoning_can_be_ended_for_the_model(replies, family):
    end = replies.use_template(FAMILIES[family].source)["reasoning_end"]
    replies.compile(TOOLS, start="in reasoning")
    assert allowed(replies, "a </thi" + end) == Reply(reasoning="a </thi")


def test_hidden_tokens_are_markup_or_nothing(replies):
    use(replies, "hermes")
    pieces = [["<think>"], "a</th", ["<|pad|>"], "ink>b", ["</think>"], "c ", ["<|pad|>"], "d"]
    assert replies.parse_pieces(pieces) == Reply(reasoning="a</think>b", content="c d")


# What the grammar holds a model to


def test_under_auto_prose_is_free_until_a_call_opens(replies):
    use(replies, "hermes")
    reply = allowed(replies, f"<tool> {{ \n{CALL}\n{CALL}\nDone")
    assert reply == Reply(content="<tool> {Done", calls=[PARSED] * 2)
    assert replies("match", text='<tool_call>{"name": "Jerry"')["good"] == '<tool_call>{"name": "'
    assert not replies.accepts(CALL.replace('"Oslo"', "7"))
    assert not replies.accepts(CALL.removesuffix("</tool_call>"))


def test_required_and_single(replies):
    use(replies, "hermes", required=True)
    assert replies.accepts(f"<think>Hm</think>\n\n{CALL}\n{CALL}")
    for text in ("", "<think>Hm", "Hi" + CALL, CALL + "Hi", " " * 40 + CALL):
        assert not replies.accepts(text)
    use(replies, "hermes", single=True)
    assert replies.accepts("Hi" + CALL)
    assert not replies.accepts(CALL + CALL)


def test_llamas_answer_may_begin_with_a_brace(replies):
    use(replies, "llama")
    call = '{"name": "f", "parameters": {"city": "Oslo"}}'
    for text in ('{"name": "f", "born": 1815}', call.replace('"f"', '"Ada"'), "Try " + call, '{"name": "f'):
        assert allowed(replies, text) == Reply(content=text)
    for text in (call, "<|python_tag|>" + call, '\n{"type": "function", ' + call[1:]):
        assert allowed(replies, text) == Reply(calls=[PARSED])
    assert not replies.accepts(call.replace('"Oslo"', "7"))


def test_constrained_json_cannot_pass_for_llamas_call(replies):
    use(replies, "llama", kind="json_object")
    assert allowed(replies, '{"name": "f", "parameters": [7]}').content
    assert not replies.accepts('{"name": "f", "parameters": {"city": 7}}')


def test_constrained_content_may_hold_markers(replies):
    use(replies, "hermes", kind="json_object")
    text = json.dumps({"a": "<tool_call>", "b": "</think>"})
    assert allowed(replies, "<think>a</think>\n" + text) == Reply(reasoning="a", content=text)
    assert allowed(replies, CALL) == Reply(calls=[PARSED])
    assert not replies.accepts(text + CALL)
    assert not replies.accepts("Hi")
    use(replies, "hermes", kind="regex", constraint=r"(.|\n)*")
    assert allowed(replies, "Say " + CALL) == Reply(content="Say " + CALL)


def test_constrained_content_keeps_its_own_line_breaks(replies):
    use(replies, "hermes", {}, start="at reasoning", kind="choice", constraint='["\\nyes ", "no"]')
    assert allowed(replies, "</think>\n\n\nyes ").content == "\nyes "
    assert allowed(replies, "</think>\nno").content == "no"
    assert not replies.accepts("</think>\nyes ")


@pytest.mark.parametrize(
    ("types", "text", "value"),
    [
        (["string"], "2", "2"),
        (["string"], "None", "None"),
        (["string"], '\n {"a": 1}\n', '\n {"a": 1}\n'),
        (["string"], "", ""),
        (["string", "integer"], "2", 2),
        (["string", "integer"], "2 ", "2 "),
        (["string", "integer"], "1" * 200 + "x", "1" * 200 + "x"),
        (["integer"], "1" * 90, int("1" * 90)),
        (["string", "null"], "None", None),
        (["string", "null"], "True", "True"),
        (["string", "array"], '["a"]', ["a"]),
        (["string", "array"], "{a}", "{a}"),
    ],
)
def test_the_schema_types_a_bare_value(replies, types, text, value):
    use(replies, "qwen", {"f": {"properties": {"a": {"type": types}}}})
    call = f"<tool_call>\n<function=f>\n<parameter=a>\n{text}\n</parameter>\n</function>\n</tool_call>"
    assert allowed(replies, call).values == [("f", {"a": value})]


# Tools


def test_names_that_json_can_write_are_served(replies):
    name = 'say "hi"\\ <tool_call>\n'
    use(replies, "hermes", {name: {}})
    call = f'<tool_call>{{"name": {json.dumps(name)}, "arguments": {{}}}}</tool_call>'
    assert allowed(replies, call).calls == [(name, "{}")]


@pytest.mark.parametrize(
    ("family", "name", "words"),
    [("qwen", "a>b", "cannot write the name"), ("hermes", "x" * 257, "too long"), ("hermes", "", "no name")],
)
def test_other_names_are_refused(replies, family, name, words):
    with pytest.raises(RefusalError, match=words):
        use(replies, family, {name: {}})


@pytest.mark.parametrize("family", ["qwen", "minimax m3"])
def test_a_required_key_that_no_tag_can_hold_is_not_passed_over(replies, family):
    tools = {"f": {"properties": {"a>b": {}}, "required": ["a>b"]}, "g": {}}
    with pytest.raises(RefusalError, match="the tool 'f'"):
        use(replies, family, tools)
    use(replies, family, {"f": tools["f"]}, strict=False, required=True)


def test_arguments_that_nest_too_deeply_stay_unfinished(replies):
    use(replies, "gemma")
    for depth, finished in ((62, True), (63, False)):
        reply = allowed(replies, "<|tool_call>call:g{a:" + "[" * depth + "]" * depth + "}<tool_call|>")
        assert (reply.content, reply.in_call) == ("", not finished)


@pytest.mark.parametrize(
    ("schema", "is_open"),
    [
        (CITY, False),
        ({**CITY, "additionalProperties": True}, True),
        ({**CITY, "required": ["city", "more"]}, True),
        ({**CITY, "allOf": [{"properties": {"more": {}}}]}, True),
        ({"type": "object", "properties": {}}, True),
    ],
)
def test_a_tool_that_only_lists_its_arguments_gets_no_others(replies, schema, is_open):
    use(replies, "hermes", {"f": schema}, strict=False)
    assert replies.accepts(CALL.replace('"Oslo"', '"Oslo", "more": 1')) == is_open


def test_a_tool_without_parameters_takes_none(replies):
    replies("choose", calls="hermes")
    replies("compile", tools=[{"name": "f"}], start="in content")
    assert replies.accepts('<tool_call>{"name": "f", "arguments": {}}</tool_call>')
    assert not replies.accepts(CALL)


def test_only_a_strict_tool_is_refused_for_its_schema(replies):
    schema = {"properties": {"city": {"type": "string", "pattern": r"(a)\1"}}}
    with pytest.raises(RefusalError, match=r"pattern.*the tool 'f'"):
        use(replies, "hermes", {"f": schema})
    use(replies, "hermes", {"f": schema}, strict=False)
    assert replies.accepts(CALL)
    assert not replies.accepts(CALL.replace('"Oslo"', "7"))


def test_tools_that_are_too_large_together_lose_their_schemas(replies):
    tools = {f"t{i}": {"properties": {f"k{i}_{j}": {"const": j} for j in range(100)}} for i in range(500)}
    with pytest.raises(RefusalError) as refusal:
        use(replies, "hermes", tools, strict=False, max_terms=1024)
    assert refusal.value.exhausted
    with pytest.raises(RefusalError, match="too large") as refusal:
        use(replies, "hermes", tools)
    assert not refusal.value.exhausted
    use(replies, "hermes", tools, strict=False)
    assert replies.accepts(CALL.replace('"f"', '"t499"'))
    assert not replies.accepts(CALL)


def test_tools_need_a_format(replies):
    replies("choose")
    with pytest.raises(RefusalError, match="--tool-call-parser"):
        replies.compile(TOOLS)


@pytest.mark.parametrize("choices", ["[]", '["a", 1]', '"a"'])
def test_choices_are_strings(replies, choices):
    with pytest.raises(RefusalError, match="one or more strings"):
        replies.compile({}, kind="choice", constraint=choices)
