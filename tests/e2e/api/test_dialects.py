"""A request means what it means to the server that it was written for."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

import pytest
from harness import Server
from scripted_server import Code, assert_fails
from triton_calls import as_tensorrt, stream_infer
from tritonclient.grpc import service_pb2
from web import fetch

from tools.process import PATIENCE_S

MODEL = "/v2/models/scripted/"
# After "?" all tokens are equally likely. Greedy choice takes the first, which the script follows with "z".
GREEDY = "?\0z"


def tensor(name: str, *data: Any, content_type: str = "str") -> Any:
    """As MLServer's codecs write one."""
    shape = [1] if content_type == "raw" else [len(data), 1]
    parameters = {"content_type": content_type, "headers": None}
    return {"name": name, "shape": shape, "datatype": "BYTES", "parameters": parameters, "data": data}


def mlserver_request(*inputs: Any, **extra: Any) -> Any:
    parameters = {"content_type": "hf", "headers": None, "extra": extra}
    return {"id": None, "parameters": parameters, "inputs": inputs, "outputs": None}


def results_of(reply: Any) -> list[Any]:
    (output,) = reply["outputs"]
    return list(map(json.loads, output["data"]))


def pipeline(server: Server, *inputs: Any, **extra: Any) -> list[Any]:
    return results_of(fetch(server, MODEL + "infer", mlserver_request(*inputs, **extra)).json())


def generated(server: Server, prompt: str, **extra: Any) -> str:
    (result,) = pipeline(server, tensor("args", prompt), **extra)
    return result["generated_text"]


@pytest.mark.parametrize(
    ("options", "greedy"),
    [
        ({"temperature": 1.0}, True),
        ({"temperature": 1.0, "top_k": 0, "top_p": 0.0}, True),
        ({"top_k": 1, "top_p": 0.9}, True),
        ({"top_k": 50, "top_p": 0.0}, False),
        ({"top_k": 0, "top_p": 1.0}, False),
    ],
)
def test_tensorrt_llm_samples_only_with_a_filter(server: Server, options: Any, greedy: bool) -> None:
    (reply,) = stream_infer(server, as_tensorrt("?", max_tokens=2, random_seed=1, **options))
    assert (reply.as_numpy("text_output")[0].decode() == GREEDY) == greedy
    flat = {"text_input": "?", "max_tokens": 2, "seed": 1, "num_draft_tokens": 4, **options}
    assert (fetch(server, "/v2/models/ensemble/generate", flat).json()["text_output"] == GREEDY) == greedy


def test_their_end_tokens_replace_the_models(server: Server) -> None:
    request = {"text_input": "0", "max_tokens": 9, "end_id": ord("a"), "return_num_output_tokens": True}
    assert fetch(server, MODEL + "generate", request).json()["num_output_tokens"] == 9
    assert generated(server, ">", eos_token_id=[ord("a"), ord("N")]) == ">go EN"
    assert generated(server, "0", eos_token_id=ord("a"), max_new_tokens=5) == "0\0z\0z"


def test_a_stop_word_is_left_out_unless_it_is_asked_for(server: Server) -> None:
    request = {"text_input": ">", "stop_words": ["EN"]}
    assert fetch(server, MODEL + "generate", request).json()["text_output"] == ">go "
    kept = {**request, "include_stop_str_in_output": True}
    assert fetch(server, MODEL + "generate", kept).json()["text_output"] == ">go EN"
    stops = tensor("stop_strings", "zz", "EN")
    assert pipeline(server, tensor("args", ">"), stops) == [{"generated_text": ">go "}]


def test_generation_config_gives_defaults_but_does_not_make_tensorrt_llm_sample(
    serve: Any, model: Any, tmp_path: Path
) -> None:
    folder = shutil.copytree(model(), tmp_path / "model")
    settings = {"do_sample": True, "temperature": 3.0, "repetition_penalty": 1.5, "max_new_tokens": 30}
    settings |= {"top_p": 0.99}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    server = serve(folder, "--served-model-name", "scripted", "vllm_model")

    def expected(**options: Any) -> str:
        return "tide" + server.generate(prompt="tide", seed=1, **options)[0].text

    def flat(name: str, **options: Any) -> str:
        request = {"text_input": "tide", "seed": 1, "max_tokens": 30, **options}
        return fetch(server, f"/v2/models/{name}/generate", request).json()["text_output"]

    answers = [
        generated(server, "tide", seed=1),
        flat("vllm_model"),
        flat("scripted"),
    ]
    assert answers == [
        expected(top_k=50),
        expected(),
        expected(temperature=0),
    ]
    assert len({*answers, expected(temperature=1, repetition_penalty=1, top_p=1)}) == 4


def test_the_pipelines_arguments(server: Server) -> None:
    assert generated(server, "?", temperature=1.0, top_k=5, seed=1) == GREEDY
    assert generated(server, "?", do_sample=True, seed=1, max_new_tokens=2) != GREEDY
    assert generated(server, ">", max_length=5) == ">go "  # BOS counts
    assert generated(server, ">", max_length=1, generate_kwargs={"max_new_tokens": 1}) == ">g"
    assert generated(server, "0", min_length=1 << 40, max_new_tokens=3) == "0\0z\0"
    assert generated(server, "0", min_length=5) == "0\0z\0z"
    assert generated(server, ">!", truncation=True, max_length=2, max_new_tokens=2) == ">!go"
    for extra, pattern in [
        ({"max_length": 2}, "max_length is 2, which the prompt's 2 tokens fill"),
        ({"handle_long_generation": "cut"}, 'must be "hole"'),
        ({"num_beams": 2}, "num_beams is not supported"),
    ]:
        fetch(server, MODEL + "infer", mlserver_request(tensor("args", ">"), **extra)).assert_error(
            400, pattern
        )
    encoded = mlserver_request(tensor("args", "Pg==", content_type="base64"))
    fetch(server, MODEL + "infer", encoded).assert_error(400, '"base64" is not supported.*input args')


def test_an_option_with_a_content_type_may_have_a_row_for_each_prompt(server: Server) -> None:
    lengths = {**tensor("max_new_tokens", 2, 2, content_type="np"), "datatype": "INT32"}
    assert lengths["shape"] == [2, 1]
    assert pipeline(server, tensor("args", ">", "g"), lengths) == [
        [{"generated_text": ">go"}],
        [{"generated_text": "go "}],
    ]


def test_text_inputs_is_a_text_a_list_or_a_chat(server: Server) -> None:
    result = {"generated_text": "!😊"}
    assert pipeline(server, tensor("text_inputs", "!", content_type="raw")) == [result]
    assert pipeline(server, tensor("text_inputs", "!")) == [[result]]
    assert pipeline(server, tensor("text_inputs", "!", "!")) == [[result]] * 2

    def chat(messages: list[Any], **extra: Any) -> Any:
        given = tensor("text_inputs", *map(json.dumps, messages), content_type="hg_jsonlist")
        return pipeline(server, given, max_new_tokens=4, **extra)[0]["generated_text"]

    question, begun = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": '"!'}
    assert chat([question]) == [question, {"role": "assistant", "content": "\0z"}]
    assert chat([question, begun]) == [question, {"role": "assistant", "content": '"!😊'}]
    assert chat([question, begun], return_full_text=False) == "😊"


@pytest.mark.parametrize("route", ["infer_stream", "versions/1/generate_stream"])
def test_mlservers_stream_joins_up_to_the_whole_answer(server: Server, route: str) -> None:
    events = fetch(server, MODEL + route, mlserver_request(tensor("args", "x"), max_new_tokens=200)).events()
    pieces = [result["generated_text"] for event in events for result in results_of(event)]
    assert len(pieces) > 2 and "".join(pieces) == "x" * 201


def test_mlservers_grpc_stream_has_bare_replies_in_order(server: Server) -> None:
    call = server.channel.stream_stream(
        "/inference.GRPCInferenceService/ModelStreamInfer",
        service_pb2.ModelInferRequest.SerializeToString,
        service_pb2.ModelInferResponse.FromString,
    )

    def request(prompt: bytes, name: str = "args", **parameters: Any) -> Any:
        given = {"name": name, "datatype": "BYTES", "shape": [1, 1], "contents": {"bytes_contents": [prompt]}}
        return service_pb2.ModelInferRequest(id=prompt, inputs=[given], parameters=parameters)

    def stream(*requests: Any) -> list[Any]:
        return list(call(iter(requests), timeout=PATIENCE_S))

    replies = stream(request(b"x"), request(b"!"))
    pieces = [json.loads(reply.outputs[0].contents.bytes_contents[0])["generated_text"] for reply in replies]
    assert "".join(pieces) == "x" * 257 + "!😊"
    assert (replies[0].model_name, replies[0].id, replies[-1].id) == ("scripted", "x", "!")
    other = request(b"x", "prompt", content_type={"string_param": "str"})
    assert_fails(Code.INVALID_ARGUMENT, "args, array_inputs or text_inputs", lambda: stream(other))
