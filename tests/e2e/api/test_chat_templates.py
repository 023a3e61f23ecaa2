"""A server whose template comes from a JSON file, knows only some roles, and ignores tools."""

import json

import pytest
from harness import Server
from scripted_model import make_scripted_model
from web import fetch

TEMPLATE = """{% for m in messages if m.role in ['user', 'assistant'] %}
<|{{ m.role }}|>{{ m.content }}<|im_end|>
{%- endfor %}"""
HI = {"role": "user", "content": "Hi"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = make_scripted_model(tmp_path_factory.mktemp("templates"), {})
    file = tmp_path_factory.mktemp("given") / "chat_template.json"
    file.write_text(json.dumps({"chat_template": TEMPLATE}))
    with Server(folder, "--tp", 1, "--chat-template", file, "--tool-call-parser", "hermes") as server:
        yield server


@pytest.mark.parametrize("content", ["<", "|", ""])
def test_a_continued_prompt_ends_with_the_message(server, content):
    request = {"messages": [HI, {"role": "assistant", "content": content}], "continue_final_message": True}
    tokens = fetch(server, "/tokenize", request).json()["tokens"]
    prompt = fetch(server, "/detokenize", {"tokens": tokens}).json()["prompt"]
    assert prompt == "<|user|>Hi<|im_end|><|assistant|>" + content


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "lost"),
    [
        ({"messages": [{**HI, "role": "User"}]}, r'messages\[0\], whose role is "User"'),
        ({"messages": [HI], "tools": [{"type": "function", "function": {"name": "tide"}}]}, "the tools"),
    ],
)
def test_what_the_template_would_drop_is_a_400(server, fields, lost, stream):
    answer = fetch(server, "/v1/chat/completions", {**fields, "stream": stream})
    answer.assert_error(400, "would leave out " + lost)
