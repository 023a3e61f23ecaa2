"""Callers are apart: nobody learns of another's prompt from the prefix cache, and priorities are kept."""

from __future__ import annotations

import ssl
from pathlib import Path
from typing import Any

import grpc
import openai
import pytest
from harness import Server
from scripted_server import FLAGS, SMALL_STEPS
from triton_calls import as_vllm, grpc_client, http_client, over_grpc, over_http, stream_infer, tensors
from web import begin, fetch, metrics, openai_client, read_answer

from tools.certificates import tls_flags
from tools.grpc_client import join_replies, pb, pb_grpc
from tools.process import PATIENCE_S, wait_for

SECRET = "The combination of the safe is 31 41 59, and the key is under the mat. x"


def call(server: Server, api: str, key: str, **options: Any) -> None:
    headers = {"authorization": f"Bearer {key}"}
    inputs = as_vllm(SECRET, max_tokens=1, **options)
    client = openai_client(server, key)
    if api == "completions":
        client.completions.create(model="", prompt=SECRET, max_tokens=1, extra_body=options)
    elif api == "chat":
        messages: Any = [{"role": "user", "content": SECRET}]
        client.chat.completions.create(model="", messages=messages, max_tokens=1, extra_body=options)
    elif api == "generate":
        request = {"text_input": SECRET, "max_tokens": 1, **options}
        fetch(server, "/v2/models/scripted/generate", request, headers=headers).json()
    elif api == "infer":
        with http_client(server) as triton:
            triton.infer("scripted", tensors(over_http, **inputs), headers=headers)
    elif api == "ModelInfer":
        with grpc_client(server) as triton:
            triton.infer("scripted", tensors(over_grpc, **inputs), headers=headers)
    elif api == "ModelStreamInfer":
        (result,) = stream_infer(server, inputs, headers=headers)
        assert not isinstance(result, Exception), result
    else:
        request = pb.GenerateRequest(prompt=SECRET, max_tokens=1, **options)
        join_replies(server.stub.Generate(request, PATIENCE_S, [*headers.items()]))


def hits_cache(server: Server, api: str, key: str, **options: Any) -> bool:
    before = metrics(server)["plimsoll_prefix_cache_hit_tokens_total"]
    call(server, api, key, **options)
    return metrics(server)["plimsoll_prefix_cache_hit_tokens_total"] > before


@pytest.mark.parametrize(
    "api", ["completions", "chat", "generate", "infer", "ModelInfer", "ModelStreamInfer", "Generate"]
)
def test_keys_share_no_cache_and_a_salt_parts_it_further(serve: Any, folder: Path, api: str) -> None:
    server = serve(folder, *FLAGS, *SMALL_STEPS, "--api-key", "alice", "bob")
    for key, options in [
        ("alice", {}),
        ("bob", {}),
        ("alice", {"cache_salt": "one"}),
        ("alice", {"cache_salt": "two"}),
        ("bob", {"cache_salt": "one"}),
    ]:
        assert [hits_cache(server, api, key, **options) for _ in range(2)] == [False, True], (key, options)
    if api != "chat":  # a key has one cache, whichever way it calls
        assert hits_cache(server, "completions", "bob", cache_salt="one")


def test_without_keys_a_clients_placeholder_parts_nothing_and_a_salt_does(server: Server) -> None:
    def cached_tokens(key: str, **options: Any) -> int:
        answer = openai_client(server, key).completions.create(model="", prompt=SECRET, extra_body=options)
        return answer.usage.prompt_tokens_details.cached_tokens

    assert [cached_tokens("a"), cached_tokens("b"), cached_tokens("a", cache_salt="s")] == [0, 48, 0]
    with pytest.raises(openai.BadRequestError, match="cache_salt must be a string"):
        cached_tokens("a", cache_salt=7)


def test_client_certificates_share_no_cache(serve: Any, folder: Path, certificates: Path) -> None:
    authority = certificates / "ca.pem"
    server = serve(folder, *FLAGS, *tls_flags(certificates), "--ssl-ca-certs", authority)

    def over_https(client: str, prompt: str) -> int:
        context = ssl.create_default_context(cafile=authority)
        context.load_cert_chain(certificates / f"{client}.pem", certificates / f"{client}.key")
        answer = fetch(server, "/v1/completions", {"prompt": prompt}, tls=context).json()
        return answer["usage"]["prompt_tokens_details"]["cached_tokens"]

    def over_rpc(client: str, prompt: str) -> int:
        files = (authority, certificates / f"{client}.key", certificates / f"{client}.pem")
        credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
        with grpc.secure_channel(server.address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
            request = pb.GenerateRequest(prompt=prompt, max_tokens=1)
            return join_replies(pb_grpc.InferenceStub(channel).Generate(request, PATIENCE_S))[
                0
            ].usage.cached_tokens

    for first, second in ((over_https, over_rpc), (over_rpc, over_https)):
        prompt = first.__name__ + SECRET
        for client in ("client", "other-client"):
            assert first(client, prompt) == 0
            assert second(client, prompt) > 0


@pytest.mark.parametrize(
    ("path", "field"), [("/v1/completions", "prompt"), ("/v2/models/scripted/generate", "text_input")]
)
def test_a_request_of_a_lower_priority_waits_for_one_that_came_later(
    serve: Any, folder: Path, path: str, field: str
) -> None:
    server = serve(folder, *FLAGS, "--max-num-seqs", 1)

    def scheduled() -> int:
        now = server.memory().statistics
        return now.waiting_sequences + now.running_sequences

    with server.paused_workers():
        short = begin(server.http_address, path, {field: "x", "max_tokens": 20, "priority": 1})
        wait_for(lambda: scheduled() == 1, "the first request")
        long = begin(server.http_address, path, {field: "x", "max_tokens": 900, "priority": -1})
        wait_for(lambda: scheduled() == 2, "the second request")
    assert read_answer(short).status == 200
    assert server.memory().statistics.generated_tokens == 920
    assert read_answer(long).status == 200
