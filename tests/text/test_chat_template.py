"""Chat templates: those of published models against jinja2, and how a model's folder gives one."""

import json

import jinja_oracle
import pytest
from text_probe import ROOT, SMOLLM2, RefusalError, published

TEMPLATES = sorted((ROOT.parent / "shared/templates").glob("*.jinja")) or [
    pytest.param(None, marks=pytest.mark.skip(reason="no folder of published templates is at hand"))
]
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


def compare(probe, source, tokens):
    """Renders every conversation in every way, and returns how many the template took."""
    rendered = 0
    for messages in CONVERSATIONS:
        for index, variables in enumerate(VARIABLES):
            for tools in (None, TOOLS):
                chat = {"messages": messages, "tools": tools, "add_generation_prompt": index != 3}
                context = {"documents": None, **tokens, **variables, **chat}
                before = jinja_oracle.outcome(source, context)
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


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path and path.stem)
def test_a_published_template_renders_as_in_jinja2(probe, tmp_path, path):
    configure(tmp_path, **TOKENS)
    probe("load_template", folder=tmp_path, file=path)
    assert compare(probe, path.read_text(), TOKENS) >= 24


def test_smollm2s_own_template_renders_as_in_jinja2(probe):
    folder = published(SMOLLM2)
    probe("load_template", folder=folder)
    assert (
        compare(probe, json.loads((folder / "tokenizer_config.json").read_text())["chat_template"], {}) >= 24
    )


def test_which_template_is_taken(probe, tmp_path):
    def chosen(file=None):
        probe("load_template", folder=tmp_path, file=file)
        return probe("chat", messages=[USER]), probe("chat", messages=[USER], tools=[])

    with pytest.raises(RefusalError, match="has no chat template"):
        chosen()
    configure(tmp_path, chat_template="config")
    assert chosen() == ("config", "config")
    configure(
        tmp_path, chat_template=[{"name": name, "template": name} for name in ("tool_use", "rag", "default")]
    )
    assert chosen() == ("default", "tool_use")
    (tmp_path / "chat_template.jinja").write_text("file\n")
    assert chosen() == ("file", "file")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("tool file")
    assert chosen() == ("file", "tool file")
    (tmp_path / "other").write_text("other")
    assert chosen(tmp_path / "other") == ("other", "other")
    with pytest.raises(RefusalError, match="absent is missing"):
        chosen(tmp_path / "absent")
    (tmp_path / "other").write_bytes(b"caf\xe9")
    with pytest.raises(RefusalError, match="not valid UTF-8 at byte 3"):
        chosen(tmp_path / "other")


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
    assert probe("chat", messages=[USER]) == "B/E/P//"
    assert probe("chat", messages=[USER], variables={"bos_token": "b"}) == "b/E/P//"


def test_messages_lose_null_fields_and_have_reasoning_under_both_names(probe, tmp_path):
    configure(tmp_path, chat_template="{{ messages|tojson }}")
    probe("load_template", folder=tmp_path)
    messages = [say("assistant", None, tool_calls=None), say("assistant", "a", reasoning="r")]
    assert json.loads(probe("chat", messages=messages)) == [
        {"role": "assistant"},
        say("assistant", "a", reasoning="r", thinking="r", reasoning_content="r"),
    ]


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
