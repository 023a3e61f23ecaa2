"""Guided decoding in Open Inference, as the clients of Triton's two back ends ask for it."""

from __future__ import annotations

import json
import re
from typing import Any

import jsonschema
import pytest
import tritonclient.grpc as over_grpc
import tritonclient.http as over_http
from harness import Server
from triton_calls import as_tensorrt, as_vllm, grpc_client, http_client, stream_infer, tensors
from web import fetch

SCHEMA = {
    "type": "object",
    "properties": {"year": {"type": "integer", "minimum": 2000, "maximum": 2099}},
    "required": ["year"],
    "additionalProperties": False,
}
# After "?" all tokens are equally likely, so only a guide can make an answer right.
FREE = {"max_tokens": 400, "top_p": 1.0, "seed": 1, "exclude_input_in_output": True}
GENERATE = "/v2/models/ensemble/generate"
# The members that Triton's own front end sends with any guide, from each of vLLM's two classes.
UNSET = {
    **dict.fromkeys(
        ("json", "regex", "choice", "grammar", "json_object", "whitespace_pattern", "structural_tag")
    ),
    **dict.fromkeys(("disable_fallback", "disable_any_whitespace", "disable_additional_properties"), False),
}
MEMBERS = {
    "structured_outputs": {**UNSET, "_backend": None, "_backend_was_auto": False},
    "guided_decoding": {**UNSET, "backend": "xgrammar", "backend_was_auto": False},
}


def answers(server: Server, inputs: dict[str, Any]) -> list[str]:
    """The same request's answer by each of tritonclient's ways."""
    with grpc_client(server) as one, http_client(server) as other:
        whole = [one.infer("ensemble", tensors(over_grpc, **inputs))]
        whole.append(other.infer("ensemble", tensors(over_http, **inputs)))
    stream = [[True]] if isinstance(inputs["text_input"][0], list) else [True]
    pieces = stream_infer(server, {**inputs, "stream": stream})
    return [
        b"".join(r.as_numpy("text_output")[0] for r in rs).decode() for rs in (whole[:1], whole[1:], pieces)
    ]


def guided(kind: str, guide: str = "") -> dict[str, str]:
    return {"guided_decoding_guide_type": kind, "guided_decoding_guide": guide}


def test_tensorrt_llms_guides_are_followed(server: Server) -> None:
    for text in answers(server, as_tensorrt("?", **FREE, **guided("json_schema", json.dumps(SCHEMA)))):
        jsonschema.validate(json.loads(text), SCHEMA)
    for text in answers(server, as_tensorrt("?", **FREE, **guided("regex", r"20[0-9]{2}"))):
        assert re.fullmatch(r"20[0-9]{2}", text)


@pytest.mark.parametrize("text", ["[]", "{}"])
def test_its_json_is_a_list_or_an_object_and_ends_at_its_end_id(server: Server, text: str) -> None:
    bias = {ord('"'): 30, ord(text[0]): 10, ord(text[1]): 50, 2: 100}
    request = {
        "text_input": "?",
        "max_tokens": 20,
        "bad_words": "",
        "stop_words": "",
        "pad_id": 2,
        "end_id": 2,
    }
    request |= {"guided_decoding_guide_type": "json", "logit_bias": bias, "return_finish_reason": True}
    reply = fetch(server, GENERATE, request).json()
    assert (reply["text_output"], reply["finish_reason"]) == ("?" + text, "stop")


def test_an_empty_guide_is_none(server: Server) -> None:
    request = {
        "text_input": ">",
        "max_tokens": 2,
        **guided(""),
        "guided_decoding": "",
        "structured_outputs": "{}",
    }
    assert fetch(server, GENERATE, request).json()["text_output"] == ">go"


@pytest.mark.parametrize("name", MEMBERS)
def test_vllms_guides_are_followed(server: Server, name: str) -> None:
    def asking(**guide: Any) -> list[str]:
        return answers(server, as_vllm("?", **FREE, **{name: json.dumps({**MEMBERS[name], **guide})}))

    for text in asking(json=json.dumps(SCHEMA)) + asking(json=SCHEMA):
        jsonschema.validate(json.loads(text), SCHEMA)
    assert all(re.fullmatch("[a-c]{5}", text) for text in asking(regex="[a-c]{5}"))
    assert asking(choice=["ebb"]) == ["ebb"] * 3


def test_the_generate_routes_take_a_guide_as_an_object_or_its_text(server: Server) -> None:
    guide = {"choice": ["flood"]}
    for parameters in (
        {"structured_outputs": json.dumps(guide)},
        {"sampling_parameters": {"guided_decoding": guide}},
        {"guided_choice": ["flood"]},
    ):
        request = {"text_input": "?", "parameters": parameters}
        assert fetch(server, "/v2/models/scripted/generate", request).json()["text_output"] == "?flood"
        events = fetch(server, "/v2/models/scripted/generate_stream", {**request, "stream": True}).events()
        assert "".join(event["text_output"] for event in events) == "flood"


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        (guided("ebnf_grammar", "root ::= [0-9]+"), '"ebnf_grammar" is not supported'),
        (guided("structural_tag", "{}"), '"structural_tag" is not supported'),
        (guided("", "a"), "guided_decoding_guide_type must be given"),
        (guided("regex"), "guided_decoding_guide must be given"),
        (guided("json", "{}"), "use json_schema"),
        (guided("json_schema", '{"uniqueItems": true}'), "uniqueItems"),
        ({**guided("json"), "structured_outputs": {"regex": "a"}}, "beside another constraint"),
        ({"structured_outputs": json.dumps({**UNSET, "grammar": "root ::= [0-9]+"})}, "grammar"),
        ({"guided_decoding": json.dumps({**UNSET, "structural_tag": "{}"})}, "structural_tag"),
        ({"guided_decoding": "{"}, "guided_decoding"),
        ({"structured_outputs": "[]"}, "structured_outputs must be a JSON object"),
        ({name: {"regex": "a"} for name in MEMBERS}, "give only one"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(server: Server, options: Any, pattern: str) -> None:
    assert re.search(pattern, fetch(server, GENERATE, {"text_input": "?", **options}).json(400)["error"])


def test_only_tensorrt_llms_models_declare_the_inputs(server: Server) -> None:
    with grpc_client(server) as client:
        declared = {i.name: (i.datatype, list(i.shape)) for i in client.get_model_metadata("ensemble").inputs}
        optional = {i.name for i in client.get_model_config("ensemble").config.input if i.optional}
        others = {i.name for i in client.get_model_metadata("scripted").inputs}
    for name in guided(""):
        assert declared[name] == ("BYTES", [-1, 1]) and name in optional - others
