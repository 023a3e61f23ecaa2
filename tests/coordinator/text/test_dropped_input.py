"""What a chat template would silently leave out is refused by name, and what it cuts on purpose is not."""

import json
import random

import jinja_oracle
import pytest

from tools.text_probe import RefusalError

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("tide", "wind")]


def each_message(body, before=""):
    return before + "{% for m in messages %}" + body + "{% endfor %}"


KNOWN_ROLES = each_message(
    "{% if m.role in ['user', 'assistant', 'observation'] %}{{ m.content }}{% endif %}"
)
CATCH_ALL = each_message("{{ {'user': 'Q', 'bot': 'B'}.get(m.role, 'A') }}: {{ m.content }}")
LAST_SYSTEM = "{{ (messages|selectattr('role', 'eq', 'system')|list|last).content }}"
FIRST_CALL = each_message("{{ m.tool_calls[0].function.name if m.tool_calls else m.content }}")
TWO_CALLS = each_message("{{ (m.tool_calls or [])[:2]|map(attribute='function.name')|join }}{{ m.content }}")


def say(role, content="Hi"):
    return {"role": role, "content": content}


def calls(*names, content=""):
    return {**say("assistant", content), "tool_calls": [{"function": {"name": name}} for name in names]}


def load(probe, folder, source):
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": source}))
    probe("load_template", folder=folder)


@pytest.mark.parametrize(
    ("source", "messages", "tools", "lost"),
    [
        (KNOWN_ROLES, [say("User")], None, r'messages\[0\], whose role is "User"; use the role'),
        (KNOWN_ROLES, [say("user"), say("human")], None, r'messages\[1\], whose role is "human"'),
        (KNOWN_ROLES, [say("system"), say("user")], None, r'role is "system"; move its text'),
        (KNOWN_ROLES, [say("user"), say("x" + "é" * 99)], None, '"x' + "é" * 29 + '"'),
        (KNOWN_ROLES, [say("user")], TOOLS, "the tools"),
        (KNOWN_ROLES, [calls("tide", content="Hi")], None, r'the call of "tide" in messages\[0\]'),
        (CATCH_ALL, [say("user"), say("human")], None, r'the role "human" of messages\[1\]'),
        (LAST_SYSTEM + KNOWN_ROLES, [say("system"), say("user"), say("system")], None, r"messages\[0\]"),
        (TWO_CALLS, [say("user"), calls("tide", "sun", "wind")], None, r'"wind" in messages\[1\]'),
        ("{{ messages[-1].content }}", [say("user"), say("assistant"), say("user")], None, r"messages\[0\]"),
    ],
)
def test_what_would_be_lost_is_named(probe, tmp_path, source, messages, tools, lost):
    load(probe, tmp_path, source)
    with pytest.raises(RefusalError, match="would leave out.*" + lost) as refusal:
        probe("chat", messages=messages, tools=tools)
    assert not refusal.value.exhausted


@pytest.mark.parametrize(
    ("source", "messages", "tools"),
    [
        (each_message("{{ m.content.split('</think>')[-1] }}"), [say("assistant", "<think>a</think>")], None),
        (each_message("{{ m.content if m.content != '/no_think' }}"), [say("system", "/no_think")], None),
        (each_message("{{ m.content }}"), [{**say("assistant"), "reasoning_content": "Hmm."}], None),
        (each_message("{{ m.content|title|tojson|e }}"), [say("user")], None),
        (each_message("{{ m.role }}: {{ m.content }}"), [say("narrator")], None),
        (each_message("{{ m.content if m.role|lower == 'user' }}"), [say("User")], None),
        ("{{ messages|reverse|list }}", [say("user"), say("assistant"), say("user")], None),
        (KNOWN_ROLES, [say("system", ""), say("observation")], []),
        (CATCH_ALL, [say("user"), say("bot")], None),
        (FIRST_CALL, [calls("tide", content="I will look.")], None),
        ("{{ tools[0] }}" + KNOWN_ROLES, [say("user")], TOOLS),
        ("{{ raise_exception('no') if messages[0].content != 'Hi' }}" + KNOWN_ROLES, [say("user")], None),
    ],
)
def test_what_is_kept_or_cut_on_purpose_renders_as_in_jinja2(probe, tmp_path, source, messages, tools):
    load(probe, tmp_path, source)
    expected = jinja_oracle.render(source, {"messages": messages, "tools": tools})
    assert probe("chat", messages=messages, tools=tools) == expected


@pytest.mark.parametrize("document", ["High tide", {"doc_id": 1, "title": "Tides", "text": "High tide"}])
def test_documents_need_a_template_that_writes_them(probe, tmp_path, document):
    chat = {"messages": [say("user")], "variables": {"documents": [document]}}
    load(probe, tmp_path, KNOWN_ROLES)
    with pytest.raises(RefusalError, match="would leave out the documents"):
        probe("chat", **chat)
    load(probe, tmp_path, "{% for d in documents %}{{ d.text or d }}. {% endfor %}" + KNOWN_ROLES)
    assert probe("chat", **chat) == "High tide. Hi"


def test_a_long_chat_may_be_written_in_any_order(probe, tmp_path):
    messages = [say("user", "a"), calls("b", "c"), say("tool", "d")] * 1000
    body = "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}{% endfor %}{% endfor %}"
    load(probe, tmp_path, "{% for m in messages|reverse %}" + body)
    assert probe("chat", messages=messages) == "dbca" * 1000
    load(probe, tmp_path, "{% for m in messages[:-1]|reverse %}" + body)
    with pytest.raises(RefusalError, match=r"would leave out messages\[2999\]"):
        probe("chat", messages=messages)


def test_a_random_chat_is_refused_exactly_if_jinja2_loses_a_message(probe, tmp_path):
    rng = random.Random(1)
    conditions = ["true", "true", "loop.first", "not loop.last", "loop.index is odd", "false"]
    roles = ["system", "user", "assistant", "tool"]
    outcomes = []
    for _ in range(100):
        cases = [f"m.role == '{role}' and {rng.choice(conditions)}" for role in roles]
        source = each_message("{% if " + " or ".join(cases) + " %}{{ m.content }}{% endif %}")
        messages = [say(rng.choice(roles), f"<{i}>") for i in range(rng.randint(1, 3))]
        expected = jinja_oracle.render(source, {"messages": messages})
        lost = [i for i, message in enumerate(messages) if message["content"] not in expected]
        load(probe, tmp_path, source)
        if lost:
            with pytest.raises(RefusalError, match=rf"messages\[{lost[0]}\]"):
                probe("chat", messages=messages)
        else:
            assert probe("chat", messages=messages) == expected
        outcomes.append(bool(lost))
    assert 20 < sum(outcomes) < 80
