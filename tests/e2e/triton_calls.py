"""Ways to call a server with tritonclient."""

from __future__ import annotations

import json
import queue
from typing import Any

import numpy as np
import tritonclient.grpc as over_grpc
import tritonclient.http as over_http
from harness import Server
from tritonclient.utils import np_to_triton_dtype

from tools.process import PATIENCE_S

NUMPY_TYPES = {str: object, bool: bool, int: np.int32, float: np.float32}


def grpc_client(server: Server, **options: Any) -> Any:
    return over_grpc.InferenceServerClient(
        server.address, channel_args=[("grpc.enable_http_proxy", 0)], **options
    )


def http_client(server: Server) -> Any:
    return over_http.InferenceServerClient(server.http_address, network_timeout=PATIENCE_S)


def tensors(module: Any, binary: bool = True, **values: Any) -> list[Any]:
    inputs = []
    for name, value in values.items():
        if not isinstance(value, np.ndarray):
            value = np.array(value, NUMPY_TYPES[type(np.array(value, object).flat[0])])
        inputs.append(module.InferInput(name, list(value.shape), np_to_triton_dtype(value.dtype)))
        inputs[-1].set_data_from_numpy(value, **({} if binary else {"binary_data": False}))
    return inputs


def as_vllm(prompt: str, stream: bool = False, **sampling: Any) -> dict[str, Any]:
    """The inputs as Triton's vLLM back end takes them."""
    return {"text_input": [prompt], "stream": [stream], "sampling_parameters": [json.dumps(sampling)]}


def as_tensorrt(prompt: str, **options: Any) -> dict[str, Any]:
    """The inputs as Triton's TensorRT-LLM ensemble takes them."""
    return {"text_input": [[prompt]], **{name: [[value]] for name, value in options.items()}}


def stream_infer(server: Server, *requests: dict[str, Any], headers: Any = None, **options: Any) -> list[Any]:
    """Sends the requests on one stream, numbered from 0, and half-closes it. Gives each result or error."""
    replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
    with grpc_client(server) as client:
        client.start_stream(lambda result, error: replies.put(error or result), PATIENCE_S, headers)
        for number, values in enumerate(requests):
            client.async_stream_infer("", tensors(over_grpc, **values), request_id=str(number), **options)
        client.stop_stream()
    return [replies.get() for _ in range(replies.qsize())]


def is_final(result: Any) -> bool:
    return result.get_response().parameters["triton_final_response"].bool_param
