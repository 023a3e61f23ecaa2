"""Requests with what only Python's json writes: wide integers, Infinity, NUL keys, half a character."""

import json

import pytest
from harness import Server
from scripted_model import make_scripted_model
from web import complete, fetch

LARGEST = 2**64 - 1
TEMPLATE = """{# <tool_call> #}{{ tools | tojson }}
{%- for m in messages %}{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}
{{- m.content }}{% endfor %}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = make_scripted_model(tmp_path_factory.mktemp("python_json"), {})
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    with Server(folder, "--tp", 1, "--served-model-name", "m") as server:
        yield server


def prompt_of(server, request):
    tokens = fetch(server, "/tokenize", request).json()["tokens"]
    return fetch(server, "/detokenize", {"tokens": tokens}).json()["prompt"]


def test_a_seed_may_have_all_64_bits(server):
    def sampled(seed):
        return complete(server, prompt="?", max_tokens=16, seed=seed)["choices"][0]["text"]

    assert sampled(LARGEST) == sampled(-1) != sampled(LARGEST - 1)
    tensors = [
        {"name": "text_input", "datatype": "BYTES", "shape": [1], "data": ["?"]},
        {"name": "seed", "datatype": "UINT64", "shape": [1], "data": [LARGEST]},
    ]
    reply = fetch(server, "/v2/models/m/infer", {"inputs": tensors, "parameters": {"max_tokens": 16}}).json()
    assert reply["outputs"][0]["data"] == ["?" + sampled(LARGEST)]


def test_tools_and_calls_reach_the_prompt_as_they_were_sent(server):
    odd = {"maximum": LARGEST, "minimum": float("-inf"), "default": -(10**30), "a\0b": 1.0}
    tools = [{"type": "function", "function": {"name": "count", "parameters": odd}}]
    call = {"id": "c", "type": "function", "function": {"name": "count", "arguments": json.dumps(odd)}}
    messages = [{"role": "assistant", "content": "", "tool_calls": [call]}]
    expected = json.dumps(tools) + json.dumps({"name": "count", "arguments": odd})
    assert prompt_of(server, {"messages": messages, "tools": tools}) == expected


def test_half_of_a_surrogate_pair_is_the_replacement_character(server):
    assert prompt_of(server, {"prompt": "😊\ud83d!\ude0a", "add_special_tokens": False}) == "😊\ufffd!\ufffd"
