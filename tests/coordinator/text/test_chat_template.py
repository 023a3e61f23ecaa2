"""Chat templates: whole conversations against jinja2, continued messages, and how a folder gives one."""

import json

import jinja_oracle
import pytest
from downloads import SMOLLM2, published_tokenizer

from tools.text_probe import RefusalError

# Together these use the constructs that published templates use. None of them drops a message.
TEMPLATES = {
    "headers": """{{- bos_token }}
{%- if date_string is not defined %}{% set date_string = strftime_now('%d %b %Y') %}{% endif %}
{%- if messages[0]['role'] == 'system' %}
    {%- set preamble, messages = messages[0]['content']|trim, messages[1:] %}
{%- endif %}
{{- '[' + date_string + '] ' + preamble|default('') }}
{%- if builtin_tools is defined %}{{ builtin_tools|reject('equalto', 'forecast')|join(', ') }}{% endif %}
{%- for tool in tools or [] %}{{ tool|tojson(indent=4) }}{% endfor %}
{%- for message in messages %}
    {%- if 'tool_calls' in message %}
        {%- if message.tool_calls|length != 1 %}{{ raise_exception('One call at a time') }}{% endif %}
        {{- message.tool_calls[0].function|tojson }}
    {%- elif message.content is mapping or message.content is not string %}{{ message.content|tojson }}
    {%- else %}{{ '<' ~ message.role|capitalize ~ '>\\n\\n' + message.content|trim + eos_token }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}<Assistant>{% endif %}
""",
    "reasoning": """{%- set state = namespace(last_question=-1, seen={}) %}
{%- for message in messages[::-1] %}
    {%- if message.role == 'user' %}{% set state.last_question = loop.revindex0 %}{% break %}{% endif %}
{%- endfor %}
{{- (tools or [])|map(attribute='function')|list|tojson(ensure_ascii=false) }}
{%- for message in messages %}
    {%- set state.seen = dict(state.seen, **{message.role: loop.index}) %}
    {%- set text = message.content if message.content is string else message.content|string %}
    {%- if message.role == 'assistant' and loop.index0 < state.last_question %}
        {%- set text = text.split('</think>')[-1].lstrip('\\n') %}
    {%- endif %}
    {%- if loop.first or loop.previtem.role != message.role %}<|{{ message.role }}|>{% endif %}
    {%- generation %}{{ text }}{% endgeneration %}
    {%- for call in message.tool_calls|default([])|selectattr('type', 'eq', 'function') %}
<call>{{ call.function.name }} {{ call.function.arguments|tojson }}</call>
    {% endfor %}
{%- endfor %}
{{- state.seen|dictsort }}
{%- if enable_thinking is defined and enable_thinking is false %}<think></think>{% endif %}
""",
    "schemas": """{%- macro type_of(schema) -%}
    {%- if schema.type == 'array' %}{{ type_of(schema['items']) }}[]
    {%- elif schema.type is string %}{{ {'integer': 'int'}.get(schema.type, schema.type)|upper }}
    {%- else %}{{ schema.type|map('upper')|join('|') }}{% endif %}
{%- endmacro %}
{%- for tool in tools or [] %}
{{ tool.function.name }}(
    {%- for name, schema in tool.function.parameters.properties|items %}
        {{- name + ('' if name in tool.function.parameters.required else '?') + ': ' + type_of(schema) }}
        {{- ' // ' + schema.description.strip() if schema.description }}{{ ', ' if not loop.last }}
    {%- endfor %})
{% endfor %}
{%- for document in documents or [] %}{{ document.doc_id|string + document.text }}{% endfor %}
{%- for message in messages %}
    {%- set body %}{{ message.content }}{{ message.get('tool_calls', '') }}{% endset %}
    {%- if not body %}{% continue %}{% endif %}
{{ message.role }}: {{ body|replace('\\n', ' ') }}
{% endfor %}
""",
}
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}

FORECAST = {
    "name": "forecast",
    "description": 'The weather in °C, <b>"soon"</b>',
    "parameters": {
        "type": "object",
        "properties": {
            "place": {"type": "string", "description": " A town "},
            "days": {"type": "array", "items": {"type": "integer"}, "description": "Which", "default": []},
            "margin": {"type": ["number", "string"], "minimum": 1e-05},
            "extra": {"type": "object", "additionalProperties": {"type": "boolean"}},
        },
        "required": ["place"],
    },
    "return": {"type": "number", "description": "Degrees"},
}
CLOCK = {"name": "clock", "description": "The time", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": function} for function in (FORECAST, CLOCK)]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def calls(arguments, count=1):
    call = {"id": "abcdefghi", "type": "function", "function": {"name": "forecast", "arguments": arguments}}
    return say("assistant", "", tool_calls=[call] * count)


USER = say("user", '  What\'s "naïve" in 中文? 😊\n{{ 7 * 7 }} {% raw %} \\n \0 ')
RESULT = say("tool", '{"degrees": 21.5}', tool_call_id="abcdefghi")
CONVERSATIONS = [
    [USER],
    [say("system", " Be brief.\n"), USER],
    [say("system", "Alone")],
    [USER, say("assistant", " Hello.\n"), say("user", "")],
    [USER, say("assistant", "<think>\nHm.\n</think>\n\nYes."), USER, say("assistant", "<think>a</think>b")],
    [USER, USER],
    [say("user", [{"type": "text", "text": " One "}, {"type": "image"}])],
    [
        USER,
        calls({"place": "Zürich", "days": [1, 2], "margin": 0.5}),
        RESULT,
        say("assistant", "Warm."),
        USER,
    ],
    [USER, calls('{"place": "Oslo"}', count=2), RESULT, RESULT],
    [USER, calls({}), say("tool", {"content": [21.5, None]}, tool_call_id="abcdefghi")],
    [say("system", "", tools=[*TOOLS, {"type": "python"}]), say("user", "Go", metadata="m")],
    [USER, say("assistant", "Fine.")] * 200,
]
VARIABLES = [
    {},
    {"enable_thinking": False, "thinking": True, "tools_in_user_message": False, "date_string": "1 May 2025"},
    {"builtin_tools": ["forecast", "code_interpreter"], "controls": {"citations": True}},
    {"documents": [{"doc_id": 1, "text": "A text"}], "controls": ["hallucinations"]},
]


def compare(probe, source, tokens, conversations=CONVERSATIONS, offers=(None, TOOLS)):
    """Renders every conversation in every way, and returns how many the template took."""
    rendered = 0
    for messages in conversations:
        for index, given in enumerate(VARIABLES):
            # A template is given documents only if it writes them, since losing them is refused.
            variables = {
                name: value for name, value in given.items() if name != "documents" or name in source
            }
            for tools in offers:
                chat = {"messages": messages, "tools": tools, "add_generation_prompt": index != 3}
                context = {"documents": None, **tokens, **variables, **chat}
                before = jinja_oracle.outcome(source, context)
                if isinstance(before, jinja_oracle.RaisedError) and str(before) == "One call at a time":
                    continue  # Such a chat is fitted to its template, which test_habits.py checks.
                try:
                    ours = probe("chat", variables=variables, **chat)
                except RefusalError as refusal:
                    assert isinstance(before, Exception), (refusal, chat)
                    assert not isinstance(before, jinja_oracle.RaisedError) or str(before) in str(refusal)
                    continue
                # The date in a prompt may change between two renderings.
                assert ours == before or ours == jinja_oracle.outcome(source, context), (before, chat)
                rendered += 1
    return rendered


def configure(folder, **config):
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("name", TEMPLATES)
def test_conversations_render_as_in_jinja2(probe, tmp_path, name):
    configure(tmp_path, chat_template=TEMPLATES[name], **TOKENS)
    probe("load_template", folder=tmp_path)
    assert compare(probe, TEMPLATES[name], TOKENS) >= 88


def test_smollm2s_own_template_renders_as_in_jinja2(probe):
    folder = published_tokenizer(SMOLLM2)
    probe("load_template", folder=folder)
    source = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    without_calls = [each for each in CONVERSATIONS if not any("tool_calls" in message for message in each)]
    assert compare(probe, source, {}, without_calls, offers=[None]) >= 24


def chosen(probe, folder, file=None):
    """The prompts without tools and with. The message is empty, so that a bare name serves as a template."""
    probe("load_template", folder=folder, file=file)
    return tuple(probe("chat", messages=[say("user", "")], tools=tools) for tools in (None, []))


def listed(*names, prefix=""):
    return [{"name": name, "template": prefix + name} for name in names]


def test_each_place_for_a_template_overrides_those_before(probe, tmp_path):
    with pytest.raises(RefusalError, match="has no chat template"):
        chosen(probe, tmp_path)
    (tmp_path / "additional_chat_templates").mkdir()
    for name, content, expected in [
        ("chat_template.json", {"chat_template": "legacy"}, ("legacy", "legacy")),
        ("processor_config.json", {"chat_template": None}, ("legacy", "legacy")),
        ("processor_config.json", {"chat_template": "processor"}, ("processor", "processor")),
        ("tokenizer_config.json", {"chat_template": None}, ("processor", "processor")),
        ("tokenizer_config.json", {"chat_template": "config"}, ("config", "config")),
        ("tokenizer_config.json", {"chat_template": {"default": "a", "tool_use": "b"}}, ("a", "b")),
        (
            "tokenizer_config.json",
            {"chat_template": listed("default", prefix="first ") + listed("tool_use", "rag", "default")},
            ("default", "tool_use"),
        ),
        ("chat_template.jinja", "file\n", ("file", "file")),
        ("additional_chat_templates/tool_use.jinja", "tool file", ("file", "tool file")),
        ("additional_chat_templates/default.jinja", "additional", ("additional", "tool file")),
    ]:
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        assert chosen(probe, tmp_path) == expected, name


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("other.jinja", "other", ("other", "other")),
        ("other.jinja", '{"role": {{ 1 }}}', ('{"role": 1}', '{"role": 1}')),
        ("chat_template.json", '{"chat_template": "inner"}', ("inner", "inner")),
        ("mounted", json.dumps({"chat_template": listed("default", "tool_use")}), ("default", "tool_use")),
    ],
)
def test_a_named_file_is_a_template_or_holds_one(probe, tmp_path, name, content, expected):
    configure(tmp_path, chat_template=listed("default", "tool_use", prefix="the model's "))
    (tmp_path / name).write_text(content)
    assert chosen(probe, tmp_path, tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent", None, "absent is missing"),
        ("latin", b"caf\xe9", "latin is not UTF-8 text at line 1; .*save it as UTF-8"),
        ("cut.json", b'{"chat_template": "a', "cut.json.*not valid JSON"),
        ("other.json", b'{"template": "a"}', 'other.json is JSON without a "chat_template"'),
        ("number.json", b'{"chat_template": 1}', "number.json must be a string"),
        ("tools.json", b'{"chat_template": {"default": "a", "tool_use": "{% if"}}', "line 1.*tools.json"),
    ],
)
def test_a_bad_named_file_is_refused_at_once(probe, tmp_path, name, content, cause):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(RefusalError, match=cause):
        probe("load_template", folder=tmp_path, file=tmp_path / name)


def test_a_model_serves_with_whichever_of_its_two_templates_works(probe, tmp_path):
    message = say("user", "")
    configure(tmp_path, chat_template={"default": "plain", "tool_use": "{% include 'x' %}"})
    probe("load_template", folder=tmp_path)
    assert probe("chat", messages=[message]) == "plain"
    with pytest.raises(RefusalError, match=r"'include' is not supported.*tokenizer_config\.json"):
        probe("chat", messages=[message], tools=[])

    configure(tmp_path, chat_template=listed("tool_use"))
    probe("load_template", folder=tmp_path)
    assert probe("chat", messages=[message], tools=[]) == "tool_use"
    with pytest.raises(RefusalError, match="only chat template is for tools"):
        probe("chat", messages=[message])


KEEPS_SPACES = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|im_end|>\n{% endfor %}"
TRIMS = KEEPS_SPACES.replace("m.content", "m.content|trim")


# What transformers 5.27.1 gives after "<|assistant|>".
@pytest.mark.parametrize(
    ("content", "kept", "trimmed"),
    [
        ("<", "\n<", "\n<"),
        ("|", "\n|", "\n|"),
        ("end", "\nend", "\nend"),
        ("Hi", "\nHi", "\nHi"),
        ("", "\n", ""),
        (" ", "\n ", ""),
        (" It is \u2003\n", "\n It is \u2003\n", "\nIt is"),
        ("CONTINUE_FINAL_MESSAGE_TAG", "\nCONTINUE_FINAL_MESSAGE_TAG", "\nCONTINUE_FINAL_MESSAGE_TAG"),
    ],
)
def test_a_continued_prompt_ends_with_the_last_message(probe, tmp_path, content, kept, trimmed):
    for source, ending in ((KEEPS_SPACES, kept), (TRIMS, trimmed)):
        configure(tmp_path, chat_template=source)
        probe("load_template", folder=tmp_path)
        prompt = probe(
            "chat", messages=[say("user", "Hi"), say("assistant", content)], continue_final_message=True
        )
        assert prompt == "<|user|>\nHi<|im_end|>\n<|assistant|>" + ending


@pytest.mark.parametrize(
    ("shown", "content", "cause"),
    [
        ("m.content|lower", "a", "changes it"),
        ("m.content|replace('a', 'b')", "a", "changes it"),
        ("m.content", None, "no text to continue"),
    ],
)
def test_a_message_that_cannot_be_continued_is_refused(probe, tmp_path, shown, content, cause):
    configure(tmp_path, chat_template="{% for m in messages %}{{ " + shown + " }}{% endfor %}")
    probe("load_template", folder=tmp_path)
    with pytest.raises(RefusalError, match=cause):
        probe("chat", messages=[say("assistant", content)], continue_final_message=True)


def test_special_tokens_come_from_either_file_in_either_spelling(probe, tmp_path):
    source = "{{ bos_token }}/{{ eos_token }}/{{ pad_token }}/{{ unk_token }}/{{ add_bos_token }}"
    configure(
        tmp_path,
        chat_template=source,
        bos_token={"content": "B"},
        eos_token="E",
        unk_token=None,
        add_bos_token=True,
    )
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"pad_token": {"content": "P"}}))
    probe("load_template", folder=tmp_path)
    assert probe("chat", messages=[say("user", "")]) == "B/E/P//"
    assert probe("chat", messages=[say("user", "")], variables={"bos_token": "b"}) == "b/E/P//"


def test_messages_lose_null_fields_and_have_reasoning_under_each_name(probe, tmp_path):
    configure(tmp_path, chat_template="{{ messages|tojson }}")
    probe("load_template", folder=tmp_path)
    messages = [say("assistant", None, tool_calls=None), say("assistant", "a", reasoning="r")]
    messages.append(say("assistant", "b", thinking="t", reasoning_content="r"))
    messages.append(say("assistant", "c", reasoning_content="", reasoning="r"))
    assert json.loads(probe("chat", messages=messages)) == [
        {"role": "assistant"},
        say("assistant", "a", reasoning="r", thinking="r", reasoning_content="r"),
        say("assistant", "b", thinking="t", reasoning_content="r", reasoning="r"),
        say("assistant", "c", thinking="r", reasoning_content="r", reasoning="r"),
    ]


def test_prose_beside_a_call_is_not_joined_by_thinking(probe, tmp_path):
    """gpt-oss's template writes either as the reasoning before a call, and refuses to choose between them."""
    template = """{% for m in messages %}{{ raise_exception('both') if m.content and m.thinking }}
{{- m.content or m.thinking }}:{{ m.tool_calls[0].function.name }};{% endfor %}"""
    configure(tmp_path, chat_template=template)
    probe("load_template", folder=tmp_path)
    fields = {"reasoning_content": "why", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}
    messages = [say("assistant", content, **fields) for content in ("look", "")]
    assert probe("chat", messages=messages) == "look:f;why:f;"


@pytest.mark.parametrize(
    ("chat", "cause"),
    [
        ({"messages": []}, "at least one message"),
        ({"messages": [USER, "text"]}, "message 1 is not an object"),
        ({"messages": [USER], "tools": {}}, "must be a list"),
        ({"messages": [USER], "variables": []}, "must be an object"),
        ({"messages": [USER], "limit": 4}, "shorten the conversation"),
    ],
)
def test_a_bad_conversation_is_refused(probe, tmp_path, chat, cause):
    configure(tmp_path, chat_template="{{ messages }}")
    probe("load_template", folder=tmp_path)
    with pytest.raises(RefusalError, match=cause):
        probe("chat", **chat)
