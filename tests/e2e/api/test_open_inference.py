"""Open Inference, as the clients of Triton and MLServer use it."""

from __future__ import annotations

import json
import signal
import threading
from typing import Any

import numpy as np
import pytest
from harness import Server, run
from scripted_server import ENDLESS, FLAGS, NAMES, NOT_FINITE, Code, assert_fails, wait_for_requests
from triton_calls import (
    as_tensorrt,
    as_vllm,
    grpc_client,
    http_client,
    is_final,
    over_grpc,
    over_http,
    stream_infer,
    tensors,
)
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException
from web import complete, fetch

from tools.paths import ROOT
from tools.process import PATIENCE_S


@pytest.fixture(params=["grpc", "http", "http-json"])
def infer(request: Any, server: Server) -> Any:
    """infer(values, outputs): the outputs, as lists of numbers or of text."""
    module, binary = over_grpc if request.param == "grpc" else over_http, request.param != "http-json"

    def call(values: dict[str, Any], *names: str, model: str = "scripted", **options: Any) -> Any:
        outputs = [
            module.InferRequestedOutput(name, **({} if binary else {"binary_data": False})) for name in names
        ]
        with grpc_client(server) if module is over_grpc else http_client(server) as client:
            result = client.infer(
                model, tensors(module, binary, **values), outputs=outputs or None, **options
            )
        response = result.get_response(as_json=True) if module is over_grpc else result.get_response()
        assert (response["model_name"], response.get("id")) == (model, options.get("request_id"))
        decode = np.vectorize(lambda value: value.decode() if isinstance(value, bytes) else value, [object])
        return {out["name"]: decode(result.as_numpy(out["name"])).tolist() for out in response["outputs"]}

    return call


def test_health_and_metadata_agree_over_both_transports(server: Server) -> None:
    with grpc_client(server) as rpc, http_client(server) as web:
        for client in (rpc, web):
            assert client.is_server_live() and client.is_server_ready()
            assert client.is_model_ready("org/long name") and client.is_model_ready("ensemble", "1")
            assert not client.is_model_ready("other") and not client.is_model_ready("ensemble", "2")
            with pytest.raises(InferenceServerException, match=r"other.*scripted"):
                client.get_model_metadata("other")
        assert rpc.get_server_metadata(as_json=True) == web.get_server_metadata()
        index = web.get_model_repository_index()
        assert [(model["name"], model["state"]) for model in index] == [(name, "READY") for name in NAMES]
        assert [model.name for model in rpc.get_model_repository_index().models] == list(NAMES)

        for name, shape in (("scripted", [1]), ("ensemble", [-1, 1])):
            described = [
                {"name": t.name, "datatype": t.datatype, "shape": t.shape}
                for t in rpc.get_model_metadata(name).inputs
            ]
            assert described == web.get_model_metadata(name)["inputs"]
            assert described[0] == {"name": "text_input", "datatype": "BYTES", "shape": shape}
            config = rpc.get_model_config(name).config
            assert config.model_transaction_policy.decoupled and (config.max_batch_size > 0) == (
                name == "ensemble"
            )
            assert [t.name for t in config.input if not t.optional] == ["text_input"]
            assert (config.output[0].data_type, config.output[0].dims) == (13, [-1])
            assert web.get_model_config(name)["output"][0] == {
                "name": "text_output",
                "data_type": "TYPE_STRING",
                "dims": [-1],
            }

        before = rpc.get_inference_statistics("scripted").model_stats[0].inference_stats.success.count
        complete(server, prompt="!")
        server.wait_until_idle()
        assert web.get_inference_statistics()["model_stats"][0]["inference_count"] == before + 1


def test_every_declared_input_and_output_is_served(server: Server, infer: Any) -> None:
    types = {"BYTES": object, "BOOL": bool, "INT32": np.int32, "UINT64": np.uint64, "FP32": np.float32}
    texts = {"text_input": ">", "sampling_parameters": '{"max_tokens": 1}'}
    for name in NAMES[:2]:
        model = fetch(server, f"/v2/models/{name}").json()
        values = {}
        for t in model["inputs"]:
            value = texts.get(t["name"], "") if t["datatype"] == "BYTES" else t["name"] != "stream"
            values[t["name"]] = np.full(np.abs(t["shape"]), value, types[t["datatype"]])
        names = [t["name"] for t in model["outputs"]]
        outputs = infer(values, *names, model=name)
        assert (outputs["text_output"], sorted(outputs)) == (["g"], sorted(names))


def test_tensorrt_llms_inputs(infer: Any) -> None:
    request = as_tensorrt(">", max_tokens=5, bad_words="", stop_words="", beam_width=1, pad_id=2, top_p=0.0)
    assert infer(request, model="ensemble", request_id="r1") == {
        "text_output": [">go EN"],
        "batch_index": [[0]],
        "sequence_index": [[0]],
    }
    old = {"max_tokens": np.array([[20]], np.uint32), "random_seed": np.array([[2**63 - 1]], np.uint64)}
    old |= {
        "stop_words": [["nothing", "END"]],
        "min_length": [[1]],
        "temperature": np.array([[0.5]], np.float32),
    }
    assert infer({**request, **old, "exclude_input_in_output": [[True]]}, "text_output") == {
        "text_output": ["go "]
    }
    assert infer(as_tensorrt(">", max_tokens=9, end_id=32))["text_output"] == [">go"]
    assert infer(as_tensorrt("?", max_tokens=2))["text_output"] == ["?\0z"]  # greedy unless asked to sample

    batch = {"text_input": [["0"], [">"]], "max_tokens": [[4], [4]], "return_log_probs": [[True], [True]]}
    outputs = infer({**batch, "return_num_output_tokens": [[True], [True]]})
    assert (outputs["text_output"], outputs["batch_index"]) == (["0\0z", ">go E"], [[0], [1]])
    assert (np.shape(outputs["output_log_probs"]), outputs["num_output_tokens"]) == ((2, 1, 4), [[3], [4]])


def test_the_vllm_back_ends_inputs(infer: Any) -> None:
    assert infer({"text_input": [">"]}) == {"text_output": [">go END" + "x" * 10]}
    switches = ("finish_reason", "cumulative_logprob", "logprobs", "num_input_tokens", "num_output_tokens")
    request = as_vllm(
        "?", max_tokens="2", temperature="0", n=2, logprobs=0, prompt_logprobs=0, ignore_eos="True"
    )
    outputs = infer({**request, **{f"return_{name}": [True] for name in switches}})
    assert (outputs["text_output"], outputs["finish_reason"]) == (["?\0z"] * 2, ["length"] * 2)
    assert (outputs["num_input_tokens"], outputs["num_output_tokens"]) == ([2], [2, 2])
    first, second = json.loads(outputs["logprobs"][1])
    assert second == {"122": {"logprob": pytest.approx(0), "rank": 1, "decoded_token": "z"}}
    assert outputs["cumulative_logprob"] == pytest.approx([first["0"]["logprob"]] * 2)
    assert [entry and list(entry) for entry in json.loads(outputs["prompt_logprobs"][0])] == [None, ["63"]]

    assert infer(
        {"text_input": [">"], "return_logprobs": [True]}, parameters={"max_tokens": 2, "stop": "o"}
    ) == {
        "text_output": [">g"],
        "logprobs": ["null"],
    }


@pytest.mark.parametrize(
    ("values", "pattern"),
    [
        ({"max_tokens": [3]}, "text_input"),
        (as_vllm(">", stream=True), "stream must be false here"),
        (as_vllm(">", lora_name="a"), "lora_name is not supported"),
        (as_vllm(">", top_k=-2), "top_k is -2"),
        ({"text_input": [">"], "sampling_parameters": ["{"]}, "sampling_parameters is not valid JSON"),
        (as_tensorrt(">", max_tokens=2, beam_width=4), "beam_width is not supported"),
        (as_tensorrt(">", max_tokens=2, bad_words="go"), "bad_words is not supported"),
        (
            as_tensorrt(">", max_tokens=2, return_context_logits=True),
            "return_context_logits is not supported",
        ),
        (as_tensorrt(">", max_token=2), '"max_token" is not an option'),
        ({"text_input": [["a"], ["b"]], "max_tokens": [[1], [2]]}, "differs between the prompts.*max_tokens"),
        (as_vllm(NOT_FINITE), "not finite"),
    ],
)
def test_a_bad_request_is_refused_by_name(infer: Any, values: Any, pattern: str) -> None:
    with pytest.raises(InferenceServerException, match=pattern):
        infer(values)


def typed_request(raw: list[bytes] = (), **inputs: Any) -> Any:
    request = service_pb2.ModelInferRequest(model_name="scripted", raw_input_contents=raw)
    for name, (datatype, shape, contents) in inputs.items():
        request.inputs.add(name=name, datatype=datatype, shape=shape, contents=contents)
    return request


def test_typed_tensors_and_damaged_ones(server: Server) -> None:
    call = service_pb2_grpc.GRPCInferenceServiceStub(server.channel).ModelInfer
    text = ("BYTES", [1, 1], {"bytes_contents": [b">"]})
    options = {
        "max_tokens": ("INT64", [1, 1], {"int64_contents": [2]}),
        "top_p": ("FP64", [1], {"fp64_contents": [0.5]}),
    }
    assert call(typed_request(text_input=text, **options)).raw_output_contents[0] == b"\3\0\0\0>go"
    half = typed_request(
        [b"\1\0\0\0?", np.float16(0).tobytes(), b"\1"],
        text_input=("BYTES", [], None),
        temperature=("FP16", [1], None),
        max_tokens=("INT8", [1], None),
    )
    assert call(half).raw_output_contents[0] == b"\2\0\0\0?\0"

    bare = ("BYTES", [1], None)
    for request, pattern in [
        (typed_request([b">"], text_input=bare), "after its length.*text_input"),
        (typed_request([b"\xff\xff\xff\xff>"], text_input=bare), "ends within an element"),
        (typed_request([b"\0\0\0\0" * 2], text_input=bare), "more elements than"),
        (typed_request([b"\1\0\0\0\xff"], text_input=bare), "UTF-8"),
        (typed_request([b"", b""], text_input=bare), "2 entries for 1 inputs"),
        (typed_request([b"\1\0\0\0>"], text_input=text), "one or the other"),
        (typed_request(text_input=bare), "0 elements, but its shape has 1"),
        (typed_request(text_input=("BYTES", [1 << 62, 4], None)), "more than"),
        (typed_request(text_input=("BYTES", [-1], None)), "negative"),
        (typed_request(text_input=("TEXT", [1], None)), "not a datatype"),
        (typed_request(text_input=text, top_p=("FP32", [1], {"fp32_contents": [np.nan]})), "finite"),
    ]:
        assert_fails(Code.INVALID_ARGUMENT, pattern, lambda request=request: call(request))
    assert_fails(Code.NOT_FOUND, "version", lambda: call(service_pb2.ModelInferRequest(model_version="3")))


def test_mlservers_inputs(server: Server) -> None:
    def pipeline(path: str, *inputs: Any) -> Any:
        (output,) = fetch(server, f"/v2/models/scripted/{path}", {"inputs": inputs}).json()["outputs"]
        assert (output["name"], output["parameters"]) == ("output", {"content_type": "hg_jsonlist"})
        assert output["shape"] == [len(output["data"]), 1]
        return list(map(json.loads, output["data"]))

    def tensor(name: str, *data: Any, content_type: str = "str") -> Any:
        return {
            "name": name,
            "shape": [-1],
            "datatype": "BYTES",
            "data": data,
            "parameters": {"content_type": content_type},
        }

    short = tensor("max_new_tokens", 2, content_type="raw")
    assert pipeline("infer", tensor("args", "!")) == [{"generated_text": "!😊"}]
    assert pipeline("generate", tensor("array_inputs", ">", "?"), short) == [
        [{"generated_text": ">go"}],
        [{"generated_text": "?\0z"}],
    ]
    options = tensor(
        "generate_kwargs", '{"num_return_sequences": 2, "do_sample": true}', content_type="hg_json"
    )
    assert (
        pipeline("infer", tensor("args", ">"), short, options, tensor("return_full_text", "false"))
        == [{"generated_text": "go"}] * 2
    )

    call = service_pb2_grpc.GRPCInferenceServiceStub(server.channel).ModelInfer
    reply = call(typed_request(args=("BYTES", [1], {"bytes_contents": [b"!"]})))
    assert not reply.raw_output_contents
    assert reply.outputs[0].parameters["content_type"].string_param == "hg_jsonlist"
    assert json.loads(reply.outputs[0].contents.bytes_contents[0]) == {"generated_text": "!😊"}


def test_generate_takes_a_flat_object(server: Server) -> None:
    tensorrt = {"text_input": ">", "max_tokens": 2, "bad_words": "", "stop_words": "", "id": "7"}
    assert fetch(server, "/v2/models/ensemble/versions/1/generate", tensorrt).json() == {
        "model_name": "ensemble",
        "model_version": "1",
        "id": "7",
        "text_output": ">go",
        "batch_index": 0,
        "sequence_index": 0,
    }
    vllm = {"text_input": ">", "parameters": {"stream": False, "temperature": 0, "max_tokens": 2, "n": 2}}
    assert fetch(server, "/v2/models/org/long%20name/generate", vllm).json()["text_output"] == [">go", ">go"]

    path = "/v2/models/scripted/generate_stream"
    assert [event["text_output"] for event in fetch(server, path, {"text_input": "!"}).events()] == ["!😊"]
    events = fetch(
        server, path, {"text_input": "x", "stream": True, "parameters": {"max_tokens": 200}}
    ).events()
    assert len(events) > 1
    assert "".join(event["text_output"] for event in events) == "x" * 200
    late = {"text_input": ["x"] * 40 + [NOT_FINITE], "stream": True, "max_tokens": 4}
    assert "not finite" in fetch(server, path, late).events()[-1]["error"]
    assert fetch(server, "/v2/models/other/generate", vllm).json(404)["error"].startswith('the model "other"')
    fetch(server, "/v2/models/scripted/infer", vllm).assert_error(400, "goes to /generate")


def test_one_stream_carries_many_requests_and_outlives_a_failure(server: Server) -> None:
    long = {**as_vllm("x", stream=True, max_tokens=300, n=2), "return_finish_reason": [True]}
    replies = stream_infer(
        server, long, as_vllm(">", top_k=-2), as_tensorrt(">", max_tokens=6, stream=True), as_vllm("!")
    )
    (error,) = (reply for reply in replies if isinstance(reply, Exception))
    assert "top_k is -2" in str(error)
    by_id = {n: [r for r in replies if r is not error and r.get_response().id == n] for n in "023"}
    for results in by_id.values():
        assert [is_final(result) for result in results] == [False] * (len(results) - 1) + [True]
    assert [b"".join(r.as_numpy("text_output")[i] for r in by_id["0"]) for i in (0, 1)] == [b"x" * 300] * 2
    assert [by_id["0"][i].as_numpy("finish_reason").tolist() for i in (0, -1)] == [
        [b"None"] * 2,
        [b"length"] * 2,
    ]
    assert b"".join(result.as_numpy("text_output")[0] for result in by_id["2"]) == b"go END"
    assert [result.as_numpy("text_output")[0].decode() for result in by_id["3"]] == ["!😊"]


def test_a_stream_follows_tritons_switches(server: Server) -> None:
    answer, final = stream_infer(server, as_vllm("!"), enable_empty_final_response=True)
    assert (is_final(answer), is_final(final), final.as_numpy("text_output")) == (False, True, None)
    (error,) = stream_infer(server, as_vllm(">", top_k=-2), headers={"triton_grpc_error": "true"})
    assert error.status() == "StatusCode.INVALID_ARGUMENT"
    batch = stream_infer(server, {"text_input": [["!"], ["<"]], "max_tokens": [[9], [9]]})
    assert [(r.as_numpy("batch_index")[0][0], r.as_numpy("text_output")[0].decode()) for r in batch] == [
        (0, "!😊"),
        (1, "<b"),
    ]


def test_cancelling_a_stream_frees_all_its_requests(server: Server) -> None:
    with grpc_client(server) as client:
        client.start_stream(lambda result, error: None)
        for _ in range(3):
            client.async_stream_infer(
                "", tensors(over_grpc, **as_vllm("x", max_tokens=ENDLESS["max_tokens"]))
            )
        wait_for_requests(server, 3)
        client.stop_stream(cancel_requests=True)
    wait_for_requests(server, 0)


def test_an_idle_stream_does_not_hold_up_a_drain(serve: Any, folder: Any) -> None:
    server = serve(folder, *FLAGS, "--drain-timeout", 10 * PATIENCE_S)
    answered = threading.Event()
    with grpc_client(server) as client:
        client.start_stream(lambda result, error: answered.set())
        client.async_stream_infer("", tensors(over_grpc, **as_vllm("!")))
        assert answered.wait(PATIENCE_S)
        server.send_signal(signal.SIGTERM)
        assert server.wait() == 0


def test_grpcurl_calls_it_by_reflection(server: Server, grpcurl: Any) -> None:
    request = {
        "inputs": [
            {"name": "args", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": ["PA=="]}}
        ]
    }
    method = "inference.GRPCInferenceService/ModelInfer"
    reply = json.loads(
        run("-plaintext", "-d", json.dumps(request), server.address, method, program=grpcurl).stdout
    )
    assert reply["outputs"][0]["contents"]["bytesContents"] == ["eyJnZW5lcmF0ZWRfdGV4dCI6ICI8YiJ9"]


def test_the_schema_is_a_subset_of_tritons(tmp_path: Any) -> None:
    from google.protobuf import descriptor_pb2
    from grpc_tools import protoc

    assert protoc.main(["", f"-I{ROOT / 'proto'}", f"-o{tmp_path / 'set'}", "open_inference.proto"]) == 0
    (ours,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file

    def compare(scope: str, message: Any) -> int:
        theirs = service_pb2.DESCRIPTOR.pool.FindMessageTypeByName(f"{scope}.{message.name}")
        for field in message.field:
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.type, field.label == 3) == (
                other.number,
                other.type,
                other.is_repeated,
            ), other.full_name
        return len(message.field) + sum(compare(theirs.full_name, inner) for inner in message.nested_type)

    assert sum(compare("inference", message) for message in ours.message_type) > 90


@pytest.mark.parametrize(
    "sampling", [{"temperature": 0.0}, {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "seed": 5}]
)
def test_every_api_gives_the_same_tokens(serve: Any, model: Any, sampling: Any) -> None:
    server = serve(model(), "--tp", 2, "--served-model-name", "m")
    prompt, options = "the tide is", {"max_tokens": 40, "repetition_penalty": 1.1, **sampling}
    (expected,) = server.generate(prompt=prompt, **options)
    assert len(set(expected.token_ids)) > 10

    request = {"prompt": prompt, "return_token_ids": True, **options}
    assert complete(server, **request)["choices"][0]["token_ids"] == expected.token_ids
    events = fetch(server, "/v1/completions", {**request, "stream": True}).events()[:-1]
    assert [token for event in events for token in event["choices"][0]["token_ids"]] == expected.token_ids

    texts = []
    for stream in (False, True):
        manner = {"stream": stream, "exclude_input_in_output": True}
        for values in (
            as_tensorrt(prompt, **manner, **options),
            as_vllm(prompt, **options) | {k: [v] for k, v in manner.items()},
        ):
            texts.append(
                b"".join(r.as_numpy("text_output")[0] for r in stream_infer(server, values)).decode()
            )
        events = fetch(
            server, "/v2/models/m/generate_stream", {"text_input": prompt, **manner, **options}
        ).events()
        texts.append("".join(event["text_output"] for event in events))
    pipeline = {
        "args": [prompt],
        "return_full_text": [False],
        "do_sample": [True],
        **{name: [value] for name, value in options.items()},
    }
    for client, module in ((grpc_client(server), over_grpc), (http_client(server), over_http)):
        with client:
            texts.append(
                json.loads(client.infer("m", tensors(module, **pipeline)).as_numpy("output")[0][0])[
                    "generated_text"
                ]
            )
    assert texts == [expected.text] * 8
