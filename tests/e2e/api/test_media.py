"""An image, a sound or a film is refused by name wherever a client may put it, and is never dropped."""

import json

import pytest
from web import fetch

URL = "data:image/png;base64,AAAA"
MESSAGES = [
    ({"content": [{"type": "image_url", "image_url": {"url": URL}}]}, "image_url"),
    ({"content": ["Look", {"type": "image", "url": URL, "text": "A caption"}]}, "image"),
    ({"content": [{"type": "input_audio", "input_audio": {"data": "AAAA"}}]}, "input_audio"),
    ({"content": [{"video_url": URL}]}, "video_url"),
    ({"content": [{"type": "text", "text": "Look", "image": URL}]}, "image"),
    ({"role": "tool", "content": [{"type": "file", "file": {"file_data": URL}}]}, "file"),
    ({"content": "Look", "images": ["AAAA"]}, "images"),
]


def pipeline_request(message):
    data = [json.dumps(message)]
    tensor = {"name": "text_inputs", "shape": [1, 1], "datatype": "BYTES", "data": data}
    return {"inputs": [tensor | {"parameters": {"content_type": "hg_jsonlist"}}]}


@pytest.mark.parametrize(("fields", "name"), MESSAGES)
def test_in_a_message(server, fields, name):
    message = {"role": "user"} | fields
    for path, body in (
        ("/v1/chat/completions", {"messages": [message]}),
        ("/tokenize", {"messages": [message]}),
        ("/v2/models/scripted/infer", pipeline_request(message)),
    ):
        fetch(server, path, body).assert_error(400, f'"{name}", but only text is supported')


@pytest.mark.parametrize("name", ["image", "images", "multi_modal_data", "video_data"])
def test_beside_a_prompt(server, name):
    for path, body in (
        ("/v1/completions", {"prompt": "a"}),
        ("/v2/models/scripted/generate", {"text_input": "a"}),
    ):
        fetch(server, path, body | {name: URL}).assert_error(400, f"{name} is not supported.*only text")


def test_fields_that_hold_none_are_accepted(server):
    plain = {"role": "user", "content": "a\nb"}
    parts = [{"type": "input_text", "text": "a", "image_url": None}, {"text": "b"}]
    spelled_out = {"role": "user", "content": parts, "images": [], "audio": None}
    first, second = (fetch(server, "/tokenize", {"messages": [each]}).json() for each in (plain, spelled_out))
    assert first == second
